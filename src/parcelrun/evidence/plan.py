"""A study's plan: everything that is fixed before the first call, and the contrasts it implies."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal, get_args

from pydantic import Field

from parcelrun.evidence.events import Digest, Edit, Json, Record, sha256
from parcelrun.manifest.load import Identifier, Settings
from parcelrun.manifest.model import ModelSettings, Price, Services
from parcelrun.manifest.study import (
    AgentSettings,
    AnalysisSettings,
    BudgetSettings,
    Button,
    Design,
    Environment,
    Milestone,
    Predicate,
    PrimaryMetric,
    Timing,
    Trials,
)

Varied = Literal["memory", "model", "agent", "nothing"]
FrameCount = Annotated[int, Field(ge=0, le=10_000_000)]
Inputs = list[tuple[Button, FrameCount]]  # what is held, and for how long
# The two conditions of a fork.
INTACT = "intact"
EDITED = "edited"


class Traits(Record):
    """What a game says of itself, for all the code that must treat games differently."""

    generated: bool = False  # it builds a cartridge from each pair's seed, and takes no ROM
    publishable: bool = False  # a bundle may hold its ROMs and frames
    player: str | None = None  # the scripted player that can finish it from the screen
    reads_screens: bool = False  # its oracle tells one kind of screen from another
    reads_position: bool = False  # its oracle gives the map and the coordinates
    scenarios: list[str] = []  # the names that `environment.scenario` may have
    caveat: str = ""  # a sentence for the report's limitations


class Choices(Settings):
    """The choices with which a scenario tests memory. Each has one right option."""

    # A trial's first record lists each `TargetFact`. A `Question` is in its choice's reading.
    kind: Literal["secret", "question"] = "secret"
    count: int  # in one world
    options: int  # at each, all equally likely to be the right one
    after_night: bool  # each is one press after a night, so that a chance bound can be certified
    cue: Literal["once", "visible", "never"] = "once"  # how the game gives the answer
    names_recur: bool = False  # a target fact's options are also named apart from its cue

    @property
    def chance(self) -> float:
        """The share of choices that a guess gets right."""
        return 1 / self.options


class Scenario(Settings):
    """The task that the agent is given, and how its progress is scored."""

    version: int = 1  # raised whenever a seed would give another world, mission or reading
    task: str  # shown to the agent
    milestones: list[Milestone]
    milestones_in_brief: str | None = None  # told to the agent in place of their list
    choices: Choices | None = None
    ends_when: Predicate | None = None  # play is over, even with milestones missed
    starter_species: int | None = None  # the companion that the task names
    primary_metric: PrimaryMetric = "progress_area"
    max_actions: int = 1500  # the budget where the manifest gives none
    # What the action WAIT holds down. A game that counts presses names a button that it has no
    # other use for, since it could not tell one WAIT from two by the time that passes.
    wait_button: Button = "WAIT"
    night_every: int | None = Field(None, exclude_if=lambda presses: presses is None)

    @property
    def listed_milestones(self) -> list[Milestone]:
        """Those that the agent is told of one by one, and may claim."""
        return [] if self.milestones_in_brief else self.milestones

    @property
    def has_deliveries(self) -> bool:
        """Whether its milestones are the days of a `Region`, and so have a path efficiency."""
        return self.primary_metric == "path_efficiency"

    def held_for(self, action: Button) -> Button:
        """The button that an action holds down."""
        return self.wait_button if action == "WAIT" else action


class PriceEntry(Record):
    """A price, and where it came from."""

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
    """One start, which every condition plays once."""

    number: int  # from 1
    seed: int
    order: list[str]  # condition ids, in the order of play
    rom_sha256: Digest
    inputs: Inputs  # after the study's start, or from power-on if it has none
    first_frame: Digest


class Check(Record):
    """A preflight check. One that fails stops the study, so it is never stored."""

    name: str
    passed: bool  # false: it was skipped, or does not apply
    detail: str


class FrozenHashes(Record):
    """frozen/hashes.json. Its own hash identifies the study."""

    format: int
    version: str  # of Parcelrun
    core: str
    time: datetime
    blind_order: list[str]  # the condition ids, shuffled: X, Y and so on while the study is blind
    files: dict[str, Digest]
    # What the release that froze it puts in trials.csv. No report of the study can be older.
    formulas: dict[str, int] | None = None  # null up to release 0.2.0
    columns: list[str] = []


class Rules(Record):
    """How a study is played, where releases differ. A study keeps its rules for good."""

    layout: int  # the version of the request layout
    rerun: Literal["trial", "pair"]  # what is played again after a technical stop
    # What follows a bad reply whose repairs are bad too.
    bad_decision: Literal["lost", "ends_trial"]
    # What drops the rest of a list of presses: any new kind of screen or page of dialog, or only
    # a boundary that the game declares.
    lists_end_at: Literal["new_screen", "boundary"]
    # What a report gives until `unblind`: no result, or each with its condition called by a letter.
    blind_report: Literal["withheld", "by_letter"]


class PlannedHelper(Record):
    """A helper model, which a condition's plug-ins may call through the metering endpoint."""

    model: ModelSettings
    pricing: PriceEntry | None  # null: no price is known

    @property
    def price(self) -> Price | None:
        """Its frozen price, if one is known."""
        return self.pricing.price if self.pricing else None


class PlannedCondition(Record):
    """A condition, with all that was fixed for it."""

    id: Identifier
    memory: str
    memory_options: Json
    policy_version: int | None  # null for a plug-in
    model: ModelSettings
    pricing: PriceEntry | None  # null: no price is known
    prompt: str  # the fixed text of its requests
    reply_schema: str  # JSON Schema, as JSON
    helpers: dict[str, PlannedHelper] = {}  # by name; none unless a plug-in could call them
    stateful: bool = False  # whether its memory keeps state outside the store
    services: Services | None = Field(None, exclude_if=lambda services: services is None)

    @property
    def price(self) -> Price | None:
        """The model's frozen price, if one is known."""
        return self.pricing.price if self.pricing else None

    @property
    def has_store(self) -> bool:
        """Whether anything but the working window passes between its decisions."""
        return self.memory != "window"

    @property
    def has_private_store(self) -> bool:
        """Whether it may hold things that were never logged, as a plug-in, agent or service may."""
        is_apart = self.model.is_outside or self.services is not None
        return is_apart or (self.stateful and self.policy_version is None)


class Moment(Record):
    """How far a trial had got before one of its steps."""

    step: int = Field(ge=0)
    actions: int  # with one for each lost decision, as the budget counts them
    decisions: int
    reached: list[str]  # milestones
    closed_choices: list[
        str
    ]  # the target facts, questions and days that were settled, or had passed


class Fork(Record):
    """The trial that a study continues, the moment at which it does, and the edit."""

    experiment_id: str  # this and the next two are the parent's
    study_sha256: Digest
    trial: str
    trace_sha256: Digest  # of the parent's trace up to the moment
    moment: Moment
    edit: Edit | None

    def edit_for(self, condition: PlannedCondition) -> Edit | None:
        """The edit with which a condition plays on."""
        return self.edit if condition.id == EDITED else None


@dataclass(frozen=True)
class Slot:
    """One trial's place in the schedule."""

    pair: Pair
    condition: PlannedCondition
    rerun: int = 0

    @property
    def id(self) -> str:
        """The name of the trial's folder, such as p03-facts or p03r1-facts."""
        return self.name(self.condition.id)

    def name(self, condition: str) -> str:
        """The trial's name, with this word for its condition."""
        rerun = f"r{self.rerun}" if self.rerun else ""
        return f"p{self.pair.number:02}{rerun}-{condition}"


class Plan(Record):
    """A study as it is stored. No setting is left to a default, which a release might change."""

    experiment_id: str
    design: Design
    environment: Environment
    agent: AgentSettings
    budget: BudgetSettings
    trials: Trials
    analysis: AnalysisSettings
    conditions: list[PlannedCondition]  # the first is the baseline
    rules: Rules
    scenario: Scenario
    start: Start | None  # null for a generated game
    schedule: list[Pair]
    checks: list[Check]
    fork: Fork | None = None
    # Only a plug-in's are stored, since a built-in game's can be looked up safely.
    traits: Traits | None = Field(None, exclude_if=lambda traits: traits is None)

    @property
    def built_in(self) -> bool:
        """Whether the study holds its own ROMs, and they and its frames may be published."""
        return self.start is None or bool(self.traits and self.traits.publishable)

    @property
    def timing(self) -> Timing:
        """How an action is played."""
        return Timing(**self.environment.model_dump(include=set(Timing.model_fields)))

    @property
    def max_actions(self) -> int:
        """A trial's budget of actions."""
        return self.budget.max_actions or self.scenario.max_actions

    @property
    def max_decisions(self) -> int:
        """A trial's budget of decisions."""
        return self.budget.max_decisions or self.max_actions

    @property
    def last_action(self) -> int:
        """The count of actions at which a trial stops, with any that it inherits."""
        return self.max_actions + (self.fork.moment.actions if self.fork else 0)

    @property
    def last_decision(self) -> int:
        """The count of decisions at which a trial stops, with any that it inherits."""
        return self.max_decisions + (self.fork.moment.decisions if self.fork else 0)

    @property
    def primary_metric(self) -> PrimaryMetric:
        """The metric that was chosen in advance to decide the result."""
        return self.analysis.primary_metric or self.scenario.primary_metric

    def scored(self) -> "Plan":
        """The plan to score by. A fork's has only the milestones and choices still open."""
        if self.fork is None:
            return self
        moment = self.fork.moment
        settled = set(moment.reached)
        choices = self.scenario.choices
        # A day's delivery, or a choice after a night, is a milestone that comes only once.
        if self.scenario.has_deliveries or (choices and choices.after_night):
            settled.update(moment.closed_choices)
        if choices:
            left = choices.count - len(moment.closed_choices)
            choices = choices.model_copy(update={"count": left}) if left > 0 else None
        milestones = [each for each in self.scenario.milestones if each.id not in settled]
        scenario = self.scenario.model_copy(update={"milestones": milestones, "choices": choices})
        return self.model_copy(update={"scenario": scenario})

    def condition(self, id: str) -> PlannedCondition:
        """The condition with this id."""
        return next(condition for condition in self.conditions if condition.id == id)

    def models(self) -> list[ModelSettings]:
        """Every model that the study may call, with the helper models."""
        models = []
        for condition in self.conditions:
            models.append(condition.model)
            models += [helper.model for helper in condition.helpers.values()]
        return models

    def world(self, pair: Pair) -> str:
        """A name for where a pair begins. It is equal in any study with the same ROM and start."""
        save = self.start.save_sha256 if self.start else None
        opening = self.start.inputs if self.start else []
        digest = sha256(repr((pair.rom_sha256, save, opening, pair.inputs)).encode())
        if self.fork:
            digest = self.fork.trace_sha256
        return f"w{digest[:16]}"  # the letter keeps a spreadsheet from reading it as a number


def balanced_order(ids: list[str], number: int) -> list[str]:
    """The order of play in one pair: a row of Williams' Latin square. For two, AB, BA, AB.

    Over a square, each condition takes each place once. It also follows each other condition
    equally often, which for an odd count takes a second, mirrored square.
    """
    count = len(ids)
    square, row = divmod(number - 1, count)
    # The first row is 0, 1, -1, 2, -2 and so on. Each later one adds 1 to the row before.
    offsets = [(place + 1) // 2 if place % 2 else -(place // 2) for place in range(count)]
    order = [ids[(row + offset) % count] for offset in offsets]
    mirrored = count % 2 == 1 and square % 2 == 1
    return order[::-1] if mirrored else order


@dataclass(frozen=True)
class Contrast:
    """Two conditions to compare, by their ids, and the one thing in which they differ."""

    condition: str
    baseline: str
    varied: Varied
    planned: bool = True  # false: only a joint report brought the two together


@dataclass(frozen=True, order=True)
class GridCell:
    """Where a condition stands in a grid. Rows and columns count from 0, as first listed."""

    row: int  # its model
    column: int  # its memory


def planned_contrasts(design: Design, conditions: Sequence[PlannedCondition]) -> list[Contrast]:
    """Each condition against the first; in a grid, against the first of its row and its column."""
    if design == "grid":
        return grid_contrasts(grid_cells(conditions))
    kinds: dict[str, Varied] = {"memory": "memory", "models": "model"}
    varied = kinds.get(design, "nothing")
    baseline, *others = conditions
    contrasts = []
    for other in others:
        is_mixed = other.model.is_outside != baseline.model.is_outside
        contrasts.append(Contrast(other.id, baseline.id, "agent" if is_mixed else varied))
    return contrasts


def grid_cells(conditions: Sequence[PlannedCondition]) -> dict[str, GridCell]:
    """Each condition's cell, by its id."""
    models = []
    memories = []
    found = {}
    for condition in conditions:
        memory = (condition.memory, condition.memory_options, condition.policy_version)
        if condition.model not in models:
            models.append(condition.model)
        if memory not in memories:
            memories.append(memory)
        found[condition.id] = GridCell(models.index(condition.model), memories.index(memory))
    return found


def grid_contrasts(grid: dict[str, GridCell]) -> list[Contrast]:
    """The comparisons within rows, then those within columns.

    Joined studies can leave a cell empty, or fill it twice. A second condition in one cell is
    compared with the first there.
    """
    ids = sorted(grid, key=grid.__getitem__)
    contrasts = []
    for id in ids:
        cell = grid[id]
        first_of_row = next(other for other in ids if grid[other].row == cell.row)
        first_of_column = next(other for other in ids if grid[other].column == cell.column)
        first_here = next(other for other in ids if grid[other] == cell)
        if grid[first_of_row] != cell:
            contrasts.append(Contrast(id, first_of_row, "memory"))
        if grid[first_of_column] != cell:
            contrasts.append(Contrast(id, first_of_column, "model"))
        if first_here != id:
            contrasts.append(Contrast(id, first_here, "nothing"))
    return sorted(contrasts, key=lambda contrast: get_args(Varied).index(contrast.varied))
