"""The records of a trace, and the oracle's readings in them. No reading may reach an agent.

A step is a decision's index, from 0. Money is in US dollars.
"""

import hashlib
import json
import math
import os
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache, cached_property
from typing import Annotated, Literal
from urllib.parse import quote

from pydantic import BaseModel, ConfigDict, Field, JsonValue, StringConstraints

from parcelrun.manifest.study import Button, Skill

Screen = Literal["overworld", "battle", "dialog", "menu", "unknown"]
Facing = Literal["up", "down", "left", "right"]
BattleResult = Literal["won", "lost", "draw", "ran", "caught", "other"]
NEVER_SHOWN = "never shown"  # the option that says so
Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]  # SHA-256
Json = dict[str, JsonValue]
compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
StopReason = Literal[
    "SUCCESS",
    "MISSION_ENDED",
    "ACTION_BUDGET_EXHAUSTED",
    "DECISION_BUDGET_EXHAUSTED",
    "COST_BUDGET_EXHAUSTED",
    "TIME_BUDGET_EXHAUSTED",
    "INVALID_MODEL_OUTPUT",
    "LOOP_DETECTED",
    "MODEL_API_FAILURE",
    "EMULATOR_FAILURE",
    "CONVERSATION_LOST",
    "MANUAL_ABORT",
]
TECHNICAL_STOPS = frozenset(
    {"MODEL_API_FAILURE", "EMULATOR_FAILURE", "CONVERSATION_LOST", "MANUAL_ABORT"}
)

Outcome = Literal[
    # The model's own result.
    "answered",
    "refused",
    "truncated",
    "context_overflow",  # in format 1 only; it is a fault, recorded as "denied"
    # Faults that are retried.
    "busy",  # an error status that may pass
    "unreachable",  # nothing was sent
    "lost",  # a timeout, disconnect or unreadable body
    "schema_unsupported",  # sent again without its length limits, or with none enforced
    "limit_unsupported",  # sent again with an output limit that the server takes
    "interrupted",  # the process ended in mid-call
    # Faults that halt the study.
    "denied",
    "model_changed",
    "prompt_cut",
]
MODEL_OUTCOMES = frozenset({"answered", "refused", "truncated", "context_overflow"})
# Words, since a server can enforce an enum but not a range, and small models overshoot a range.
Certainty = Literal["low", "medium", "high"]
# A "lookup" call is a decision's request again, with the results of a lookup.
Purpose = Literal["decision", "lookup", "repair", "memory", "control"]


class Record(BaseModel):
    """Base for all that is stored: unchangeable, and with no unknown fields."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def model_post_init(self, _context: object) -> None:
        """Share pydantic's set of the fields that were given, which is half a record's memory."""
        given = _shared(frozenset(self.__pydantic_fields_set__))
        object.__setattr__(self, "__pydantic_fields_set__", given)


@cache
def _shared(names: frozenset[str]) -> set[str]:
    """The one set of these names. No record can change it, and a copy of a record copies it."""
    return set(names)


class TargetFact(Record):
    """Something that the game says once and asks about later."""

    id: str
    subject: str  # the word on screen that tells this fact from the others
    answer: str  # after any correction
    options: list[str]  # the look-alikes, answer included
    delay: int | None = None  # screens between cue and night; null if the player sets the pace


class Clue(Record):
    """One thing that a page showed, and that a question's answer needs."""

    page: int
    subject: str  # any note of it has to name this
    tied_to: str | None  # the person or trade that it gives the subject, if that is all it says
    note: str | None  # all of it in words, with its day; null if it is in pixels
    timed: bool  # the answer depends on when it was shown


class Question(Record):
    """What a choice tests, in a world whose target facts are too many to list at its start."""

    skill: Skill
    subjects: list[str]  # the item, people or towns that it is about
    answer: str  # one of the choice's options, which may be NEVER_SHOWN
    pages: list[int]  # that showed its evidence, from 1. Their readings have it in `cues`
    clues: list[Clue]  # the evidence, less any that a later page made void
    delay: int | None  # screens between the last page and the night; null if never shown
    # Its words, unless its skill and subjects give them.
    text: str | None = Field(None, exclude_if=lambda text: text is None)


class Choice(Record):
    """The screen on which a target fact is due."""

    secret: str
    options: dict[Button, str]  # the option that each press picks; empty if it takes a walk
    question: Question | None = None  # null if the trial's first record lists the fact


class Delivery(Record):
    """One day's job in a region."""

    start: int
    goal: int
    route: list[Button]  # a shortest one, over the roads that are open that day


class Washout(Record):
    """A road that is closed both ways, for good."""

    day: int  # the first on which it is closed, from 1
    ends: tuple[int, int]


class Region(Record):
    """The world of `rounds`. Its places are numbered from 0, along the rows of a grid."""

    width: int  # of the grid
    roads: list[dict[Button, int]]  # for each place, where each press leads
    washouts: list[Washout]
    deliveries: list[Delivery]  # for each day

    def map(self, place: int) -> tuple[int, int]:
        """A place's `map` in a reading, which is its column and row."""
        return place % self.width, place // self.width

    def place(self, map: tuple[int, int]) -> int:
        """The number of the place that has this `map`."""
        column, row = map
        return row * self.width + column

    def way_back(self, origin: int, place: int) -> Button:
        """The press that leads from a place to the neighbour from which it was entered."""
        return next(button for button, there in self.roads[place].items() if there == origin)

    def washed_out_on(self, *ends: int) -> int | None:
        """The day on which the road between two places is lost. Null if it never is."""
        return next((each.day for each in self.washouts if set(each.ends) == set(ends)), None)

    def open_roads(self, place: int, day: int) -> dict[Button, int]:
        """The roads of a place that can be walked on this day."""
        roads = {}
        for button, there in self.roads[place].items():
            if day < (self.washed_out_on(place, there) or math.inf):
                roads[button] = there
        return roads


def delivery_id(day: int) -> str:
    """The id of the milestone for a day's delivery."""
    return f"day_{day}"


class Reading(Record):
    """The game at one frame. Null means that the oracle cannot tell."""

    screen: Screen = "unknown"
    awaits_input: bool | None = None
    map: tuple[int, int] | None = None  # group, number
    x: int | None = None  # tiles
    y: int | None = None
    facing: Facing | None = None
    bag: list[tuple[int, int]] | None = None  # item, count
    party_species: list[int] | None = None
    battles: int = 0  # finished since the start
    battle_result: BattleResult | None = None  # of the last one
    # Any boundary ends a decision's presses. A night also clears the working window and goal. An
    # added one is the study's, by `environment.night_every`, and the game knows nothing of it.
    boundary: Literal["screen", "night", "added night"] | None = None
    cues: dict[str, str] = {}  # fact id: the option, or the evidence, that this screen gives
    choice: Choice | None = None
    # Fact id: the option chosen first. It has the latest pick, and may have earlier ones too.
    picks: dict[str, str] = {}
    day: int | None = Field(None, exclude_if=lambda day: day is None)  # whose delivery is under way

    @property
    def is_night(self) -> bool:
        """Whether a night of either kind has just fallen."""
        return self.boundary in ("night", "added night")


class Usage(Record):
    """Tokens. The totals include their parts; null means not reported."""

    input: int | None = Field(None, ge=0)  # images and cached tokens included
    cached_input: int | None = Field(None, ge=0)
    cache_write: int | None = Field(None, ge=0)
    image: int | None = Field(None, ge=0)
    output: int | None = Field(None, ge=0)  # reasoning included
    reasoning: int | None = Field(None, ge=0)


class Cost(Record):
    """What one call cost, and how that is known."""

    source: Literal["reported", "derived", "free", "unknown"]
    total: float | None = Field(None, ge=0)  # null: unknown
    # From usage and the frozen prices, even beside a reported total. Null without either.
    input: float | None = None  # images included
    image: float | None = None
    output: float | None = None
    uncached: float | None = None  # the total had no token been cached


FREE = Cost(source="free", total=0, input=0, output=0, uncached=0)


class Observation(Record):
    """What the agent says that it sees."""

    screen: Screen
    landmarks: list[str]
    change: str
    place: str
    certainty: Certainty


class Reply(Record):
    """A reply that passed validation."""

    observation: Observation
    goal: str
    completed_milestones: list[str]  # a claim; it never scores
    reason: str
    action: Button
    then: list[Button] = []
    memory: Json | None = None  # the memory's own part

    @property
    def buttons(self) -> list[Button]:
        """Every press that it asks for, in order."""
        return [self.action, *self.then]


class Entry(Record):
    """One record in a memory store."""

    content: Json  # what the agent is shown when the entry is read
    hidden: Json = {}  # the memory's bookkeeping
    screenshot: Digest | None = None  # shown with it; a frame that the agent has been shown

    @cached_property
    def text(self) -> str:
        """The content as it stands in a prompt."""
        return compact(self.content)


class MemoryChange(Record):
    """One write to a store, or the rejection of one."""

    operation: str  # the memory's own word: add, confirm, supersede, complete, evict...
    key: str
    entry: Entry | None = None  # the new value; null removes the key
    rejected: str | None = None  # why the store was left as it was


class Reached(Record):
    """A milestone that an action reached."""

    milestone: str
    after_frames: int  # into the action


class Action(Record):
    """One press, and the game after it."""

    button: Button
    frames: int  # emulated: hold, release and settle
    frame: Digest  # of the pixels afterwards; the evidence for any milestone here
    reading: Reading
    reached: list[Reached] = []


def now() -> datetime:
    """The time in UTC."""
    return datetime.now(UTC)


class Event(Record):
    """Base for a line of a trace."""

    time: datetime = Field(default_factory=now)  # UTC
    step: int = Field(ge=0)


class TrialStarted(Event):
    """The first line of a trial: the game before any press."""

    event: Literal["trial_started"] = "trial_started"
    trial: str
    study_sha256: Digest  # of frozen/hashes.json
    frame: Digest
    reading: Reading
    secrets: list[TargetFact] = []
    region: Region | None = Field(None, exclude_if=lambda region: region is None)
    version: str  # of Parcelrun
    hardware: str | None = None  # null unless the model is served on this machine


class Edit(Record):
    """What a fork does to an agent's memory."""

    wipe: bool  # all is forgotten, even what is kept outside the store
    changes: list[MemoryChange]


class Forked(Event):
    """A fork's trial begins. The lines before this one are those of the trial that it continues."""

    event: Literal["forked"] = "forked"
    trial: str
    study_sha256: Digest
    version: str
    hardware: str | None
    edit: Edit | None  # made before this step's request


class CallStarted(Event):
    """A call that is about to be sent. It is on the disk before that."""

    event: Literal["call_started"] = "call_started"
    call: int  # counted from 0 within the trial
    purpose: Purpose
    prompt_sha256: Digest
    settings: Json  # all that was sent beside the prompt
    reserve: float | None  # the most that it should cost; null without a price
    prompt: str | None = None  # a memory's own question; null where the record rebuilds it
    helper: str | None = None  # the helper model that is called; those calls are counted apart
    # The hash of the earlier study that bought the reply. Nothing is sent, and nothing spent.
    reused: Digest | None = Field(None, exclude_if=lambda study: study is None)


class CallFinished(Event):
    """How a call ended, and what it cost."""

    event: Literal["call_finished"] = "call_finished"
    call: int
    helper: str | None = None
    outcome: Outcome
    text: str | None = None  # null: no reply, or one over the limit
    problem: str | None = None  # why the reply is invalid, or what the fault was
    status: int | None = None  # HTTP
    served_model: str | None = None
    response_id: str | None = None
    fingerprint: str | None = None
    service_tier: str | None = None
    off_price: str | None = None  # what was billed at other rates than the frozen price
    usage: Usage = Usage()
    cost: Cost
    latency: float | None = None  # seconds; null if interrupted
    backoff: float = 0  # seconds to wait before the retry
    raw_sha256: Digest | None = None  # of the line in raw.jsonl; null with no response
    elapsed: float  # seconds charged to the time budget so far


class Charge(Event):
    """Money that a memory system spends on its own."""

    event: Literal["charge"] = "charge"
    label: str
    cost: float = Field(ge=0)


class LookedUp(Event):
    """A lookup that a reply asked for in place of a press, and what the agent was then shown."""

    event: Literal["lookup"] = "lookup"
    call: int  # whose reply asked for it
    query: str
    found: list[Entry]
    left_out: int = Field(ge=0)  # further matches, past the caps or the memory's own limit
    lookups_left: int = Field(ge=0)  # for this step


class Decision(Event):
    """A valid reply, with what it changed in the store and in the game."""

    event: Literal["decision"] = "decision"
    frame_before: Digest
    prompt_sha256: Digest  # of the request with all of the step's lookups
    reads: list[str]  # memory keys in the prompt, in order
    reply: Reply
    changes: list[MemoryChange] = []
    actions: list[Action] = Field(min_length=1)  # a stop or boundary may cut the reply's short
    elapsed: float

    @property
    def ends_in_night(self) -> bool:
        """Whether a night fell after it, which clears the working window."""
        return self.actions[-1].reading.is_night


class DecisionLost(Event):
    """A bad reply whose repairs were bad too. Nothing is pressed, and it costs one action.

    The step stays as it is, since the same screen is asked about again.
    """

    event: Literal["decision_lost"] = "decision_lost"
    elapsed: float


class Paused(Event):
    """Work stops for a cause that is no result, and can be resumed."""

    event: Literal["paused"] = "paused"
    cause: str  # as the terminal gave it
    # The server had not shown that it could give a good reply, so the last bad ones do not count.
    excuses: bool = False


class Resumed(Event):
    """Work goes on after an interruption."""

    event: Literal["resumed"] = "resumed"
    stopped_seconds: float
    torn_bytes: int = 0  # of an unfinished last line that was dropped
    version: str | None = None  # of the Parcelrun that went on; null in format 1


class Stop(Event):
    """The last line of a trial."""

    event: Literal["stop"] = "stop"
    reason: StopReason
    detail: str = Field("", max_length=2000)
    elapsed: float
    ended_before: int = Field(0, ge=0)  # trials of its pair, so that none can be cut short later

    @property
    def technical(self) -> bool:
        """Whether something other than the model's play ended the trial."""
        return self.reason in TECHNICAL_STOPS


class Closed(Event):
    """The last line of a log of calls that belong to no trial, such as a probe set's."""

    event: Literal["closed"] = "closed"
    given_up: bool  # by the user, before every call was made
    elapsed: float


AnyEvent = Annotated[
    TrialStarted
    | Forked
    | CallStarted
    | CallFinished
    | Charge
    | LookedUp
    | Decision
    | DecisionLost
    | Paused
    | Resumed
    | Stop
    | Closed,
    Field(discriminator="event"),
]


def dollars(amount: float) -> float:
    """Drops binary rounding noise, so that a sum of prices equals the sum by hand."""
    return round(amount, 12)


def sha256(data: bytes) -> str:
    """The SHA-256 of these bytes, in hex."""
    return hashlib.sha256(data).hexdigest()


def derive_seed(*parts: int | str) -> int:
    """A seed for the stream that `parts` name. It is below 2**53, so any JSON reader keeps it."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) >> 11


def sum_if_known(values: Sequence[float | None]) -> float | None:
    """The sum of some amounts. Null if any value is unknown."""
    return None if None in values else dollars(math.fsum(filter(None, values)))


def spellings(key: str) -> set[str]:
    """The ways in which a key may be written in text, in JSON and in a URL."""
    escaped = json.dumps(key)[1:-1]
    return {key, escaped, escaped.replace("/", "\\/"), quote(os.fsencode(key), safe="")}
