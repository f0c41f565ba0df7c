"""Courier as a Game: a fresh cartridge for each seed."""

from collections.abc import Sequence

from parcelrun.emulator import Machine, Ram
from parcelrun.errors import BadInput, CheckFailed
from parcelrun.evidence.plan import Scenario, Traits
from parcelrun.games.courier.errands import ErrandsScenario
from parcelrun.games.courier.oracle import CourierOracle
from parcelrun.games.courier.parcel import ParcelScenario
from parcelrun.games.courier.phrases import COMPANIONS
from parcelrun.games.courier.season import SeasonScenario
from parcelrun.games.courier.world import CourierScenario, Rng
from parcelrun.games.protocol import WALKING_CONTROLS, Game
from parcelrun.manifest.load import suggestion
from parcelrun.manifest.study import Environment, Timing

SCENARIOS: dict[str, CourierScenario] = {
    "parcel": ParcelScenario(),
    "errands": ErrandsScenario(),
    "season": SeasonScenario(),
}
BOOT_FRAMES = 120  # at most


class Courier(Game):
    """The game `courier`, whose cartridges Parcelrun makes itself."""

    traits = Traits(
        generated=True,
        publishable=True,
        player="reader",
        reads_screens=True,
        reads_position=True,
        scenarios=list(SCENARIOS),
    )
    timing = Timing(hold_frames=4, release_frames=4, settle="ready", settle_cap=600)

    def scenario(self, environment: Environment) -> Scenario:
        """The named scenario's task and milestones. Raises BadInput."""
        if environment.scenario not in SCENARIOS:
            hint = suggestion(environment.scenario, list(SCENARIOS))
            raise BadInput(f"Courier has no scenario '{environment.scenario}'; {hint}")
        story = SCENARIOS[environment.scenario]
        for button in story.buttons:
            if button not in environment.buttons:
                raise BadInput(f"Courier cannot be finished without {button}; add it to buttons.")
        starter = environment.starter or COMPANIONS[0]
        if starter.capitalize() not in COMPANIONS:
            hint = suggestion(starter, list(COMPANIONS))
            raise BadInput(f"Courier has no starter '{starter}'; {hint}")
        return story.mission(environment, starter.capitalize())

    def cartridge(
        self,
        environment: Environment,
        seed: int,
        rom: bytes | None,
        answers: Sequence[int] | None = None,
    ) -> bytes:
        """The ROM of the world that the seed picks.

        `answers` gives the index of each choice's right option. No choice looks different for it.
        """
        choices = self.scenario(environment).choices
        assert choices, "each of Courier's scenarios has choices"
        if rom is not None:
            raise BadInput("Courier makes its own ROMs. Remove the ROM, or choose another game.")
        if answers is None:
            rng = Rng(seed, "secrets")
            answers = [rng.below(choices.options) for _ in range(choices.count)]
        if len(answers) != choices.count:
            raise BadInput(f"This world needs {choices.count} answers, not {len(answers)}.")
        for answer in answers:
            if not 0 <= answer < choices.options:
                last = choices.options - 1
                raise BadInput(f"This world needs answers from 0 to {last}, not {answer}.")
        return SCENARIOS[environment.scenario].cartridge(environment, Rng(seed, "world"), answers)

    def with_answers(self, environment: Environment, seed: int, answers: Sequence[int]) -> bytes:
        """The seed's world with these right options."""
        return self.cartridge(environment, seed, None, answers)

    def check_save(self, save: bytes) -> bytes:
        """Raise BadInput: Courier has no saves."""
        raise BadInput("Courier has no save files: the seed makes its start. Remove the save.")

    def boot(self, machine: Machine, rom: bytes, from_save: bool) -> None:
        """Wait from power-on until the first screen takes input."""
        oracle = self.oracle(machine.ram, rom)
        for _ in range(BOOT_FRAMES):
            machine.hold("WAIT", 1)
            if oracle.awaits_input():
                return
        raise CheckFailed(f"Courier did not reach its first screen in {BOOT_FRAMES} frames.")

    def oracle(self, ram: Ram, rom: bytes) -> CourierOracle:
        """A fresh oracle for the world in this ROM."""
        return CourierOracle(ram, rom)

    def controls(self, environment: Environment) -> str:
        """Only `parcel` is walked through. The other scenarios turn pages and ask."""
        return WALKING_CONTROLS if environment.scenario == "parcel" else ""
