"""A game. Put this file beside a manifest, and write `environment: {game: safe:Safe}`."""

from random import Random

from parcelrun.evidence.events import Reading
from parcelrun.evidence.plan import Scenario, Traits
from parcelrun.games.console import Oracle
from parcelrun.games.courier.script import BOX_LAYER, KEYS, Op, Script, panel
from parcelrun.games.protocol import Game
from parcelrun.manifest.study import Milestone, Predicate

ARROWS = ["UP", "DOWN", "LEFT", "RIGHT"]
STATUS = 0x0300_0000  # where the engine keeps its variables, two bytes each
READY, PRESSED, PAGE, RIGHT = 1, 5, 20, 21  # the last two are this game's own


class SafeOracle(Oracle):
    def variable(self, number):
        return self.ram.u16(STATUS + 2 * number)

    def read(self):  # a night clears the agent's window, so only its memory keeps the code
        return Reading(screen="dialog", boundary="night" if self.variable(PAGE) == 1 else None)

    def tests(self):
        return {
            "open": lambda: self.variable(RIGHT) == 3,
            "over": lambda: self.variable(PAGE) == 4 and self.variable(READY) == 1,
        }


class Safe(Game):
    """Shows a code of three arrows, and asks for it after a night."""

    traits = Traits(generated=True, publishable=True)

    def scenario(self, environment):
        opened = Milestone(id="open", description="Open the safe.", when=Predicate(oracle="open"))
        task = "Read the code and press A. Then enter the code, one arrow at a time."
        over = Predicate(oracle="over")
        return Scenario(task=task, milestones=[opened], ends_when=over, max_actions=20)

    def cartridge(self, environment, seed, rom):
        code = Random(seed).choices(ARROWS, k=3)
        texts = [" ".join(code), "First arrow?", "Second arrow?", "Third arrow?", "Done."]
        script = Script()
        script.label("start")
        script.actor(0, "hero", 112, 40)
        for page, (text, wanted) in enumerate(zip(texts, [None, *code, None], strict=True)):
            script.draw(panel([text], 30), 0, 8, BOX_LAYER)
            script.do(Op.SET, PAGE, page)
            script.do(Op.FADE, 0)
            script.do(Op.KEY, sum(KEYS.values()) if page < 4 else 0)  # the last waits for ever
            with script.when(PRESSED, KEYS.get(wanted, 0)):
                script.do(Op.ADD, RIGHT, 1)
        return script.pack([])

    def oracle(self, ram, rom):
        return SafeOracle(ram)
