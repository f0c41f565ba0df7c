"""Courier as a Game: a fresh cartridge for each seed."""

from collections.abc import Sequence

from parcelrun.emulator import Machine, Ram
from parcelrun.errors import BadInput, CheckFailed
from parcelrun.evidence.plan import Scenario, Traits
from parcelrun.games.courier.errands import ErrandsStory
from parcelrun.games.courier.oracle import CourierOracle
from parcelrun.games.courier.parcel import ParcelStory
from parcelrun.games.courier.phrases import COMPANIONS
from parcelrun.games.courier.rounds import RoundsStory
from parcelrun.games.courier.season import SeasonStory
from parcelrun.games.courier.world import Rng, Story
from parcelrun.games.protocol import Game
from parcelrun.manifest.load import suggestion
from parcelrun.manifest.study import Environment, Timing

SCENARIOS: dict[str, type[Story]] = {
    "parcel": ParcelStory,
    "errands": ErrandsStory,
    "season": SeasonStory,
    "rounds": RoundsStory,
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
        story = SCENARIOS[environment.scenario]
        for button in story.buttons:
            if button not in environment.buttons:
                raise BadInput(f"Courier cannot be finished without {button}; add it to buttons.")
        starter = environment.starter or COMPANIONS[0]
        if starter.capitalize() not in COMPANIONS:
            hint = suggestion(starter, list(COMPANIONS))
            raise BadInput(f"Courier has no starter '{starter}'; {hint}")
        return story.mission(environment, starter.capitalize())

    def check_timing(self, environment: Environment) -> None:
        """Raise BadInput if a new study's timing would lose presses that its score counts."""
        timing = environment.timing(self.timing)
        settling = 0 if timing.settle == "fixed" else timing.settle_cap
        frames = timing.hold_frames + timing.release_frames + settling
        shortest = SCENARIOS[environment.scenario].shortest_action
        if frames < shortest:
            raise BadInput(
                f"An action of {frames} frames ends while {environment.scenario} fades, so the "
                "next press would be lost and still be scored. Use the default timing, or let "
                f"hold_frames and release_frames add up to {shortest} or more."
            )

    def cartridge(self, environment: Environment, seed: int, rom: bytes | None) -> bytes:
        """The ROM of the world that the seed picks."""
        choices = self.scenario(environment).choices
        rng = Rng(seed, "secrets")
        answers = [rng.below(choices.options) for _ in range(choices.count)] if choices else []
        return self.with_answers(environment, seed, answers)

    def with_answers(self, environment: Environment, seed: int, answers: Sequence[int]) -> bytes:
        """The seed's world with these right options, by index. No choice looks different for it."""
        story = SCENARIOS[environment.scenario](Rng(seed, "world"))
        return story.pack(story.tell(environment, answers))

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
        """What the buttons do. Nothing is said of a scenario that only turns pages and asks."""
        return SCENARIOS[environment.scenario].controls
