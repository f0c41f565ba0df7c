"""A small episode loop in memory, shared by Courier's tests and benchmark."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from random import Random

from parcelrun.agent.contract import default_template, make_contract
from parcelrun.agent.layouts import layout_of
from parcelrun.emulator import Emulator
from parcelrun.evidence.context import AgentContext
from parcelrun.evidence.events import Action, Decision, MemoryChange, Reading, Reply, TargetFact
from parcelrun.evidence.plan import Plan
from parcelrun.games.console import Console
from parcelrun.games.courier.game import Courier
from parcelrun.manifest.study import Manifest
from parcelrun.memory.protocol import Turn
from parcelrun.memory.registry import make_memory
from parcelrun.models.protocol import Request
from parcelrun.players.reader import make_player
from parcelrun.study.planning import plan_for
from parcelrun.study.progress import drops_later_presses

GAME = Courier()


def study(memory="facts", player="reader", options=None, agent=None, **environment) -> Plan:
    model = {"provider": "scripted", "name": player, "options": options or {}}
    condition = {"id": "only", "memory": memory, "model": model}
    blocks = {"environment": environment, "agent": agent or {}, "conditions": [condition]}
    return plan_for(Manifest.model_validate(blocks | {"design": "single"}), default_template())


@contextmanager
def booted(plan: Plan, seed: int, answers=None) -> Iterator[Console]:
    environment = plan.environment
    if answers is None:
        rom = GAME.cartridge(environment, seed, None)
    else:
        rom = GAME.with_answers(environment, seed, answers)
    with Emulator(rom) as machine:
        GAME.boot(machine, rom, False)
        timing, scenario = environment.timing(GAME.timing), GAME.scenario(environment)
        yield Console(machine, GAME.oracle(machine.ram, rom), timing, scenario)


@dataclass
class Step:
    before: Reading
    request: Request
    reply: Reply
    changes: list[MemoryChange]
    actions: list[Action]
    reached: list[str]  # before the decision


@dataclass
class Episode:
    steps: list[Step]
    reached: list[str]
    secrets: list[TargetFact]
    over: bool

    @property
    def actions(self) -> list[Action]:
        return [action for step in self.steps for action in step.actions]

    @property
    def picks(self) -> dict[str, str]:
        picks = {}
        for action in self.actions:
            picks |= action.reading.picks
        return picks


def play(plan: Plan, seed: int, answers=None, **how) -> Episode:
    with booted(plan, seed, answers) as console:
        return play_on(console, plan, seed, **how)


def play_on(console: Console, plan: Plan, seed: int, limit=None, nights=True) -> Episode:
    """With `nights` off the window is never cleared, which shows what the night prevents."""
    [condition] = plan.conditions
    player = make_player(condition.model)
    policy = make_memory(condition, plan.agent)
    contract = make_contract(plan, policy)
    layout = layout_of(plan)
    seeds = Random(f"calls {seed}")
    pngs = {}

    def look() -> str:
        frame = console.machine.frame()
        if frame.sha256 not in pngs:
            pngs[frame.sha256] = frame.png(plan.environment.scale)
        return frame.sha256

    def ask(text: str) -> str:
        return contract.parse_answer(player.ask(layout.question(text), seeds.getrandbits(63)).text)

    def over() -> bool:
        return console.succeeded or console.ended

    context = AgentContext(plan.agent, look())
    steps = []
    reading = console.oracle.read()
    left = limit or console.scenario.max_actions
    while left and not over():
        frame = context.window.frames[-1]
        reads = policy.read(context.store)
        request = layout.decision(condition, context.window, map(context.store.get, reads))
        request = request.with_pictures(pngs.get)
        reply = contract.parse(player.ask(request, seeds.getrandbits(63)).text)
        step = Step(reading, request, reply, [], [], [*console.reached])
        for button in reply.buttons[:left]:
            step.actions.append(console.press(button))
            before = reading
            reading = step.actions[-1].reading
            left -= 1
            if drops_later_presses(plan.rules, before, reading) or over():
                break
        look()
        turn = Turn(len(steps), frame, reply, ask, print)
        step.changes = contract.write(policy, context.store, turn, len(step.actions))
        actions = step.actions
        if not nights:
            actions = [action.model_copy(update={"reading": Reading()}) for action in actions]
        asked = {"frame_before": frame, "prompt_sha256": request.sha256, "reads": reads}
        done = {"reply": reply, "changes": step.changes, "actions": actions, "elapsed": 0}
        context.follow(Decision(step=len(steps), **asked, **done))
        steps.append(step)
    return Episode(steps, console.reached, console.oracle.secrets, over())
