"""Everything that is fixed before the first call."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

from pydantic import Field

from parcelrun.evidence.events import Digest
from parcelrun.evidence.readings import Record
from parcelrun.manifest.environment import Button, Timing
from parcelrun.manifest.milestones import Scenario
from parcelrun.manifest.model import Price
from parcelrun.manifest.study import Condition, Manifest

Inputs = list[
    tuple[Button, Annotated[int, Field(ge=0, le=10_000_000)]]
]  # held, and for how many frames


class PriceEntry(Record):
    price: Price
    source: str


class Start(Record):
    """The way from power-on to a study's start, which any owner of the ROM can replay."""

    rom_sha256: Digest
    save_sha256: Digest | None = None  # of the flash at power-on; null if blank
    inputs: Inputs
    frame: Digest
    canonical: bool = False  # made by the game's own boot, with no save


class Pair(Record):
    number: int  # from 1
    seed: int
    order: list[str]  # condition ids
    rom_sha256: Digest
    inputs: Inputs  # after the study's start, or from power-on if it has none
    first_frame: Digest


class Check(Record):
    """A preflight check. One that fails stops the study, so it is never stored."""

    name: str
    passed: bool  # false: it was skipped, or does not apply
    detail: str


class Seal(Record):
    """frozen/hashes.json. Its own hash identifies the study."""

    format: int
    version: str  # of Parcelrun
    core: str
    time: datetime
    blind_order: list[str]  # the conditions that are called X and Y
    files: dict[str, Digest]


@dataclass(frozen=True)
class Slot:
    """One trial's place in the schedule."""

    pair: Pair
    condition: Condition
    rerun: int = 0

    def name(self, condition: str) -> str:
        return f"p{self.pair.number:02}{f'r{self.rerun}' if self.rerun else ''}-{condition}"

    @property
    def id(self) -> str:
        return self.name(self.condition.id)


class Plan(Record):
    manifest: Manifest  # with every default filled in
    scenario: Scenario
    start: Start | None  # null for a built-in game
    schedule: list[Pair]
    prices: dict[str, PriceEntry | None]  # by condition, as are the next two
    prompts: dict[str, str]
    schemas: dict[str, str]
    checks: list[Check] = []

    @property
    def built_in(self) -> bool:
        return self.start is None

    @property
    def timing(self) -> Timing:
        return Timing(**self.manifest.environment.model_dump(include=set(Timing.model_fields)))

    @property
    def max_actions(self) -> int:
        return self.manifest.budget.max_actions or self.scenario.max_actions

    @property
    def max_decisions(self) -> int:
        return self.manifest.budget.max_decisions or self.max_actions

    def price(self, condition: str) -> Price | None:
        entry = self.prices[condition]
        return entry.price if entry else None

    def slots(self, pair: Pair, rerun: int = 0) -> list[Slot]:
        return [Slot(pair, self.manifest.condition(id), rerun) for id in pair.order]
