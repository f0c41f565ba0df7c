"""The manifest: the game, the conditions to compare, and all that they share."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, JsonValue, StringConstraints, field_validator, model_validator

from parcelrun import limits
from parcelrun.manifest.load import Identifier, Settings, Sha256
from parcelrun.manifest.model import ModelSettings

Button = Literal["UP", "DOWN", "LEFT", "RIGHT", "A", "B", "START", "SELECT", "WAIT"]
SettleMode = Literal["ready", "fixed", "still"]
BasicSkill = Literal["recall", "update", "link", "order", "count", "look", "place"]
Skill = Literal[BasicSkill, "total", "before", "sights"]
BASIC_SKILLS: list[Skill] = list(get_args(BasicSkill))
SKILLS: list[Skill] = list(get_args(Skill))
HARDER_LOAD = 128  # the least for the other skills, whose questions each take up to 24 days
DEFAULT_BUTTONS: list[Button] = ["UP", "DOWN", "LEFT", "RIGHT", "A", "B", "START", "WAIT"]
MODEL_FIELDS = list(ModelSettings.model_fields)
MEMORY_FIELDS = ["memory", "memory_options"]
FEWEST_PAIRS = 6  # for a test, since five can never reach p < 0.05
MOST_INTERIM_ANALYSES = 20
Design = Literal["memory", "models", "grid", "same", "single"]
PrimaryMetric = Literal["progress_area", "progress", "weighted_progress", "path_efficiency"]
ACTIONS_A_DAY = 30  # in `rounds`
PLUG_IN = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*", re.ASCII)  # module:Class
RAM_RANGES = (range(0x0200_0000, 0x0204_0000), range(0x0300_0000, 0x0300_8000))
KINDS = ("map", "flag", "var", "item", "address", "oracle", "all", "any", "not_")


class Predicate(Settings):
    """Exactly one test. `var` and `address` also take a comparison."""

    map: tuple[int, int] | None = None  # group, number
    flag: int | None = Field(None, ge=0, lt=0x900)
    var: int | None = Field(None, ge=0x4000, lt=0x4100)
    item: int | None = Field(None, gt=0, le=0xFFFF)
    address: int | None = None
    oracle: str | None = Field(None, exclude_if=lambda name: name is None)  # a game's own test
    all: list["Predicate"] | None = Field(None, min_length=1)
    any: list["Predicate"] | None = Field(None, min_length=1)
    not_: "Predicate | None" = Field(None, alias="not")

    size: Literal[1, 2, 4] = 1  # bytes read at `address`
    mask: int | None = None
    equals: int | None = None
    at_least: int | None = None
    at_most: int | None = None

    @model_validator(mode="before")
    @classmethod
    def _absent_oracle_is_null(cls, data: Any) -> Any:
        """The key is stored only where it is used, so that other studies' files stay the same."""
        return {"oracle": None} | data if isinstance(data, dict) else data

    @model_validator(mode="after")
    def _one_complete_test(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in KINDS) != 1:
            kinds = ", ".join(KINDS).removesuffix("_")
            raise ValueError(f"give exactly one of {kinds}")
        numeric = self.var is not None or self.address is not None
        compared = (self.equals, self.at_least, self.at_most) != (None, None, None)
        if numeric and not compared:
            raise ValueError("var and address need equals, at_least or at_most")
        if not numeric and (compared or self.mask is not None):
            raise ValueError("only var and address take equals, at_least, at_most or mask")
        if self.address is not None and not any(
            self.address in ram and self.address + self.size - 1 in ram for ram in RAM_RANGES
        ):
            raise ValueError(
                f"address {self.address:#x} is outside RAM "
                "(0x02000000-0x0203FFFF and 0x03000000-0x03007FFF)"
            )
        return self

    def leaves(self) -> Iterator["Predicate"]:
        """The plain tests inside any `all`, `any` and `not`."""
        children = [self.not_] if self.not_ else self.all or self.any or []
        if not children:
            yield self
        for child in children:
            yield from child.leaves()


class Milestone(Settings):
    """One thing to achieve. It scores once, when `when` first holds."""

    id: Identifier
    description: str = ""  # shown to the agent
    weight: float = Field(1, gt=0)
    when: Predicate | None = None  # null: raters label it


class Timing(Settings):
    """One action, in frames: hold, release, then settle for at most `settle_cap` more."""

    hold_frames: int = Field(ge=1, le=600)
    release_frames: int = Field(ge=1, le=3600)
    settle: SettleMode
    settle_cap: int = Field(ge=0, le=36_000)


class Errands(Settings):
    """The parameters of Courier's `errands` scenario."""

    count: int = Field(8, ge=1, le=24)
    recipients: int = Field(4, ge=2, le=4)
    delays: list[int] = Field([0, 2, 4, 8], min_length=1)  # screens from cue to night, in turn
    held: int = Field(1, ge=1, le=8)  # errands given before the first is due
    distractors: int = Field(0, ge=0, le=8)  # irrelevant names heard per errand
    corrections: int = Field(0, ge=0)  # errands whose recipient is changed later
    cue: Literal["once", "visible", "never"] = "once"

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.corrections > self.count:
            raise ValueError("corrections cannot exceed count")
        if not all(0 <= delay <= 64 for delay in self.delays):
            raise ValueError("each delay must be from 0 to 64")
        return self


class Season(Settings):
    """The parameters of Courier's `season` scenario."""

    load: int = Field(256, ge=16, le=2048)  # things shown
    questions: int = Field(40, ge=1, le=200)  # fewer where the load cannot supply them
    skills: list[Skill] = Field(BASIC_SKILLS, min_length=1)

    @field_validator("skills")
    @classmethod
    def _each_once(cls, skills: list[Skill]) -> list[Skill]:
        """In one order, so that the same skills give the same worlds however they are listed."""
        return [skill for skill in SKILLS if skill in skills]

    @model_validator(mode="after")
    def _enough_days(self) -> Self:
        for skill in self.skills:
            if skill not in BASIC_SKILLS and self.load < HARDER_LOAD:
                raise ValueError(f"the skill {skill} needs a load of at least {HARDER_LOAD}")
        return self


class Rounds(Settings):
    """The parameters of Courier's `rounds` scenario."""

    places: int = Field(49, ge=16, le=400)
    days: int = Field(12, ge=4, le=100)


class Environment(Settings):
    """The manifest's `environment`: the game, its scenario, the screen and the controls."""

    game: str = "courier"  # a built-in game, or module:Class
    scenario: Annotated[str, StringConstraints(to_lower=True)] = "parcel"
    starter: str | None = None  # null: the game's default
    task: str | None = None  # replaces the scenario's
    milestones: list[Milestone] | None = Field(None, max_length=200)  # replace the scenario's
    errands: Errands = Errands()
    season: Season = Season()
    rounds: Rounds = Rounds()
    # Presses after which a night is added, if the game has had none. Stored only where it is used.
    night_every: int | None = Field(None, ge=1, exclude_if=lambda presses: presses is None)
    scale: int = Field(2, ge=1, le=6)  # times 240×160
    buttons: list[Button] = Field(DEFAULT_BUTTONS, min_length=1)
    # Null timing takes the game's default.
    hold_frames: int | None = Field(None, ge=1, le=600)
    release_frames: int | None = Field(None, ge=1, le=3600)
    settle: SettleMode | None = None
    settle_cap: int | None = Field(None, ge=0, le=36_000)
    # Optional pins.
    emulator_version: str | None = None
    game_revision: str | None = None  # the ROM's SHA-1 or SHA-256
    save_sha256: Sha256 | None = None

    @field_validator("game")
    @classmethod
    def _built_in_or_plug_in(cls, game: str) -> str:
        if ":" not in game:
            return game.lower()
        if not PLUG_IN.fullmatch(game):
            raise ValueError("name a plug-in as module:Class")
        return game

    @model_validator(mode="after")
    def _distinct_milestones(self) -> Self:
        ids = [milestone.id for milestone in self.milestones or []]
        if repeated := sorted({id for id in ids if ids.count(id) > 1}):
            raise ValueError(f"milestone id '{repeated[0]}' is used twice")
        return self

    def timing(self, default: Timing) -> Timing:
        """The game's default timing, with whatever this block sets in its place."""
        given = self.model_dump(include=set(Timing.model_fields), exclude_none=True)
        return default.model_copy(update=given)


class AgentSettings(Settings):
    """The manifest's `agent`: what a request holds and a decision may do, in every condition."""

    max_actions_per_decision: int = Field(1, ge=1, le=32)
    invalid_output_retries: int = Field(1, ge=0, le=10)
    max_lost_decisions: int = Field(3, ge=1, le=100)  # in a row; the last ends the trial
    technical_retries: int = Field(5, ge=0, le=20)
    window_frames: int = Field(1, ge=1, le=16)
    window_decisions: int = Field(12, ge=0, le=200)
    window_drop: int = Field(1, ge=1, le=200)  # decisions that leave a full window at once
    memory_max_records: int = Field(64, ge=1, le=2000)
    memory_max_chars: int = Field(12_000, ge=500, le=500_000)  # as JSON in the prompt
    memory_max_images: int = Field(16, ge=1, le=2000)
    max_lookups: int = Field(2, ge=1, le=16)  # for one decision
    context_decisions: int = Field(64, ge=1, le=2000)  # the only cap of the `context` memory
    summary_interval: int = Field(12, ge=1, le=200)  # decisions


class BudgetSettings(Settings):
    """The manifest's `budget`: what one trial may use."""

    max_actions: int | None = Field(None, ge=1)  # null: the scenario's
    max_decisions: int | None = Field(None, ge=1)  # null: as many as actions
    max_wall_time_seconds: float = Field(365 * 86_400, gt=0)  # a year: speed is not scored
    max_cost: float | None = Field(None, gt=0)  # US dollars
    stop_on_loop: bool = False


class Trials(Settings):
    """The manifest's `trials`: how many pairs are played, and from which seed."""

    pairs: int = Field(12, ge=1, le=10_000)
    seed: int = 1
    max_reruns: int = Field(2, ge=0, le=10)  # of a trial, after technical failures


class AnalysisSettings(Settings):
    """The manifest's `analysis`: what is decided about the results before there are any."""

    hypothesis: str = ""
    primary_metric: PrimaryMetric | None = None  # null: the scenario's
    loop_threshold: int = Field(4, ge=2, le=100)  # transitions in a repeated route
    raters: list[Identifier] = []  # any: output is blind until `unblind`
    # The numbers of pairs after which the study may stop early. The last is `trials.pairs`.
    looks: list[int] = Field([], max_length=MOST_INTERIM_ANALYSES)

    @field_validator("looks")
    @classmethod
    def _rising(cls, looks: list[int]) -> list[int]:
        if len(looks) == 1 or looks != sorted(set(looks)):
            raise ValueError("give two or more rising numbers of pairs, such as [8, 16, 24]")
        if looks and looks[0] < FEWEST_PAIRS:
            raise ValueError(f"a test needs {FEWEST_PAIRS} pairs, so no look can come sooner")
        return looks


class Condition(Settings):
    """One model under one memory system."""

    id: Identifier
    memory: str = "window"  # a built-in memory, or module:Class
    memory_options: dict[str, JsonValue] = {}  # for a plug-in
    model: ModelSettings

    @field_validator("memory")
    @classmethod
    def _any_case(cls, memory: str) -> str:
        return memory if ":" in memory else memory.lower()


class Manifest(Settings):
    """A study as its user writes it. The first condition is the baseline."""

    experiment_id: str = Field("study", min_length=1, max_length=200)
    design: Design = "memory"
    environment: Environment = Environment()
    agent: AgentSettings = AgentSettings()
    budget: BudgetSettings = BudgetSettings()
    trials: Trials = Trials()
    analysis: AnalysisSettings = AnalysisSettings()
    helpers: dict[Identifier, ModelSettings] = {}  # models that plug-ins may call, by name
    conditions: list[Condition]

    def models(self) -> dict[str, ModelSettings]:
        """The model of each condition and then each helper, by a name for its place."""
        models = {f"the model of {each.id}": each.model for each in self.conditions}
        return models | {f"helpers.{name}": model for name, model in self.helpers.items()}

    @model_validator(mode="after")
    def _fits_the_design(self) -> Self:
        count = len(self.conditions)
        if self.design == "single" and count != 1:
            raise ValueError(f"design 'single' needs 1 condition, not {count}")
        if self.design != "single" and not 2 <= count <= limits.CONDITIONS:
            raise ValueError(
                f"design '{self.design}' needs 2 to {limits.CONDITIONS} conditions, not {count}"
            )
        for index, condition in enumerate(self.conditions):
            for earlier in self.conditions[:index]:
                _require_comparable(self.design, earlier, condition)
        if self.design == "grid":
            _require_every_combination(self.conditions)
        return self

    @model_validator(mode="after")
    def _can_stop_early(self) -> Self:
        looks = self.analysis.looks
        if not looks:
            return self
        if self.design == "single":
            raise ValueError("analysis.looks needs a comparison, and design 'single' has none")
        if self.analysis.raters:
            raise ValueError(
                "analysis.looks cannot be used with analysis.raters: a look needs the results, "
                "which stay withheld until the raters have finished. Remove one of the two"
            )
        if looks[-1] != self.trials.pairs:
            raise ValueError(
                f"analysis.looks ends at {looks[-1]}, but trials.pairs is {self.trials.pairs}. "
                "The last look is the end of the study, so make them equal"
            )
        return self


def _require_comparable(design: Design, a: Condition, b: Condition) -> None:
    """Two conditions must differ in what the design varies, and in nothing else."""
    if a.id.lower() == b.id.lower():  # an id names a folder, and some disks ignore case
        raise ValueError(f"two conditions have the id '{a.id}'")
    if a.model.is_outside != b.model.is_outside and design in ("memory", "models"):
        return  # an outside agent brings both its own, so it may stand beside any of ours
    differences = {
        "memory": _unequal(a, b, MEMORY_FIELDS),
        "models": [f"model.{name}" for name in _unequal(a.model, b.model, MODEL_FIELDS)],
    }
    if design == "grid":
        if not any(differences.values()):
            raise ValueError(
                f"'{a.id}' and '{b.id}' have equal model and memory; a grid has each combination "
                "once"
            )
        return
    for varied, fields in differences.items():
        if fields and varied != design:
            raise ValueError(
                f"design '{design}' needs equal {', '.join(fields)} in '{a.id}' and '{b.id}'"
                + ("; to vary both, use design: grid" if all(differences.values()) else "")
            )
        if not fields and varied == design:
            raise ValueError(
                f"'{a.id}' and '{b.id}' have equal {design}; to see the noise, use design: same"
            )


def _require_every_combination(conditions: list[Condition]) -> None:
    """Each model of a grid must play under each of its memories."""
    for of_model in conditions:
        row = [other for other in conditions if other.model == of_model.model]
        for of_memory in conditions:
            if all(_unequal(other, of_memory, MEMORY_FIELDS) for other in row):
                raise ValueError(
                    f"design 'grid' needs every combination, and none has the model of "
                    f"'{of_model.id}' ({of_model.model.provider}:{of_model.model.name}) with the "
                    f"memory of '{of_memory.id}' ({of_memory.memory})"
                    f"{_near_miss(conditions, of_model, of_memory)}"
                )


def _near_miss(conditions: list[Condition], of_model: Condition, of_memory: Condition) -> str:
    """What sets apart a condition that has the wanted model and memory by name, if one does."""
    wanted = (of_model.model.provider, of_model.model.name, of_memory.memory)
    for other in conditions:
        if (other.model.provider, other.model.name, other.memory) == wanted:
            in_model = _unequal(other.model, of_model.model, MODEL_FIELDS)
            fields = [f"model.{name}" for name in in_model]
            fields += _unequal(other, of_memory, MEMORY_FIELDS)
            return f"; '{other.id}' differs from that in {', '.join(fields)}"
    return ""


def _unequal(a: Settings, b: Settings, fields: list[str]) -> list[str]:
    return [name for name in fields if getattr(a, name) != getattr(b, name)]
