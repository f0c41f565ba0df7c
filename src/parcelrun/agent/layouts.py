"""How a request is laid out, and how the JSON is taken out of a reply.

`verify` rebuilds every stored request with the layout that its plan names. So not one byte of a
released layout may change: a change is a new class, under the next number.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

from parcelrun.agent.parsing import offers_lookups, read_answer, read_query, read_reply
from parcelrun.errors import BadInput
from parcelrun.evidence.context import PastDecision, WorkingWindow
from parcelrun.evidence.events import Entry, LookedUp, MemoryChange, Observation, Reply, compact
from parcelrun.evidence.plan import Plan, PlannedCondition
from parcelrun.models.protocol import Blocks, Request, Screenshot

QUESTION_SYSTEM = 'Return one JSON object and nothing else: {"answer": "<your text>"}'
QUESTION_SCHEMA = (
    '{"type":"object","properties":{"answer":{"type":"string"}},'
    '"required":["answer"],"additionalProperties":false}'
)
MAX_LANDMARKS = 8
MAX_NAME = 80  # characters
MAX_SENTENCE = 400
MAX_REJECTIONS = 8  # that one request reports
MAX_PROBLEM = 200  # characters
BEFORE_SCHEMA = " The schema:\n"  # in the fixed text

# Only in layout 1:
QUOTED_CHARS = 4000  # of a rejected reply
FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


class LayoutTwo:
    """The fixed text, one JSON object of `memory`, `recent` and `goal`, then the screenshots.

    It is strict about what a reply presses, and lenient about all else. A request's screenshots
    have only their hashes, until they are loaded.
    """

    strict = False

    def decision(
        self,
        condition: PlannedCondition,
        window: WorkingWindow,
        memory: Iterable[Entry],
        lookups: Sequence[LookedUp] = (),
        must_press: bool = False,
    ) -> Request:
        """A decision's request, once these lookups have been answered.

        With `must_press`, an agent that could look things up is told that no lookup is left.
        """
        if condition.model.is_outside:  # it is given the screen, and keeps all else itself
            screen = Screenshot(window.frames[-1], b"")
            return Request(condition.prompt, "", (screen,), condition.reply_schema)
        remembered: list[str] = []  # the frames of the entries, in order
        entries = list(memory)
        records = _records(entries, remembered)
        text = '{"memory":['
        memory_ends = _ends(records, len(text))
        text += f'{",".join(records)}],"recent":['
        recaps = [_recap(past) for past in window.recent]
        recent_ends = _ends(recaps, len(text))
        text += f'{",".join(recaps)}],"goal":{compact(window.goal[:MAX_SENTENCE])}'
        if window.rejected:
            notices = [_notice(change) for change in window.rejected[:MAX_REJECTIONS]]
            text += f',"memory_rejected":{compact(notices)}'
        if lookups or (must_press and offers_lookups(condition.reply_schema)):
            results = ",".join(_result(lookup, remembered) for lookup in lookups)
            left = 0 if must_press else lookups[-1].lookups_left
            text += f',"lookups":[{results}],"lookups_left":{left}'
        images = tuple(Screenshot(frame, b"") for frame in (*remembered, *window.frames))
        labels = _labels(len(remembered), len(window.frames))
        pictured = [end for end, each in zip(memory_ends, entries, strict=True) if each.screenshot]
        return Request(
            condition.prompt,
            text + "}",
            images,
            condition.reply_schema,
            labels=labels,
            blocks=Blocks(memory_ends, recent_ends, tuple(pictured)),
            bare_system=_without_schema(condition.prompt, condition.reply_schema),
        )

    def repair(self, request: Request, reply: str | None, problem: str) -> Request:
        """The request, with the problem as `rejected`. A model that saw its reply would copy it."""
        if not request.text:  # an outside agent is only started again
            return request
        rejected = compact({"problem": problem[:MAX_PROBLEM]})
        return replace(request, text=f'{request.text[:-1]},"rejected":{rejected}}}')

    def question(self, text: str) -> Request:
        """A memory's own question."""
        return Request(QUESTION_SYSTEM, text, (), QUESTION_SCHEMA)

    def unwrap(self, text: str, schema: str) -> str:
        """The one reply in a model's text, as the JSON of a `Reply`. Raises ValueError."""
        return compact(read_reply(text, schema))

    def query(self, text: str, schema: str) -> str:
        """What a model's reply asks to look up, truncated. Empty if nothing."""
        return read_query(text, schema)[:MAX_SENTENCE]

    def unwrap_answer(self, text: str) -> str:
        """The one answer in a model's text, as JSON. Raises ValueError."""
        return compact({"answer": read_answer(text)})

    def kept(self, reply: Reply, pressed: int) -> Reply:
        """The reply as a memory is given it: truncated, with only the buttons that were pressed."""
        changes = {
            "observation": _truncated(reply.observation),
            "goal": reply.goal[:MAX_SENTENCE],
            "reason": reply.reason[:MAX_SENTENCE],
            "then": reply.buttons[1:pressed],
        }
        return reply.model_copy(update=changes)


class LayoutOne:
    """The layout of format 1 studies. A reply must fit its whole schema, memory part included."""

    strict = True

    def decision(
        self,
        condition: PlannedCondition,
        window: WorkingWindow,
        memory: Iterable[Entry],
        lookups: Sequence[LookedUp] = (),
        must_press: bool = False,
    ) -> Request:
        """The first request of a decision. It has no lookups, and no pictures from memory."""
        records = ",".join(entry.text for entry in memory)
        recent = ",".join(map(_whole_recap, window.recent))
        text = f'{{"memory":[{records}],"recent":[{recent}],"goal":{compact(window.goal)}}}'
        images = tuple(Screenshot(frame, b"") for frame in window.frames)
        return Request(condition.prompt, text, images, condition.reply_schema)

    def repair(self, request: Request, reply: str | None, problem: str) -> Request:
        """The request, with the bad reply and its problem added as `rejected`."""
        rejected = compact({"reply": (reply or "")[:QUOTED_CHARS], "problem": problem})
        return replace(request, text=f'{request.text[:-1]},"rejected":{rejected}}}')

    def question(self, text: str) -> Request:
        """A memory's own question."""
        return Request(QUESTION_SYSTEM, text, (), QUESTION_SCHEMA)

    def unwrap(self, text: str, schema: str) -> str:
        """The whole reply, or what is inside the one code fence around it."""
        fenced = FENCED.fullmatch(text.strip())
        return fenced[1] if fenced else text

    def query(self, text: str, schema: str) -> str:
        """Nothing, since a reply cannot ask for a lookup."""
        return ""

    def unwrap_answer(self, text: str) -> str:
        """The same, for the reply to a memory's own question."""
        return self.unwrap(text, QUESTION_SCHEMA)

    def kept(self, reply: Reply, pressed: int) -> Reply:
        """The reply as it is, with every button that it asked for."""
        return reply


Layout = LayoutOne | LayoutTwo
LAYOUTS: dict[int, Layout] = {1: LayoutOne(), 2: LayoutTwo()}
NEWEST = max(LAYOUTS)


def layout_of(plan: Plan) -> Layout:
    """The layout that a study was frozen with."""
    if plan.rules.layout not in LAYOUTS:
        raise BadInput(f"The study uses request layout {plan.rules.layout}. Upgrade Parcelrun.")
    return LAYOUTS[plan.rules.layout]


def recorded_reply(plan: Plan, condition: PlannedCondition, text: str | None) -> Reply | None:
    """The reply in a call's text, by the frozen layout and schema alone. Null if it holds none."""
    try:
        return Reply.model_validate_json(layout_of(plan).unwrap(text or "", condition.reply_schema))
    except (ValueError, RecursionError):
        return None


def _records(entries: Iterable[Entry], remembered: list[str]) -> list[str]:
    """The entries as JSON items. Each screenshot joins `remembered`, and is numbered by that."""
    records = []
    for entry in entries:
        if entry.screenshot is None:
            records.append(entry.text)
        else:
            remembered.append(entry.screenshot)
            records.append(f'{{"screenshot":{len(remembered)},"entry":{entry.text}}}')
    return records


def _ends(items: list[str], start: int) -> tuple[int, ...]:
    """Where each item ends, in a text that lists them from `start` with commas between."""
    ends = []
    for item in items:
        ends.append(start + len(item))
        start += len(item) + 1
    return tuple(ends)


@lru_cache(maxsize=64)
def _without_schema(prompt: str, schema: str) -> str:
    return prompt.replace(BEFORE_SCHEMA + schema, "")


def _result(lookup: LookedUp, remembered: list[str]) -> str:
    found = ",".join(_records(lookup.found, remembered))
    text = f'"query":{compact(lookup.query)},"found":[{found}]'
    if lookup.left_out:
        text += f',"left_out":{lookup.left_out}'
    return f"{{{text}}}"


def _labels(remembered: int, in_window: int) -> tuple[str, ...]:
    """The words before each picture. They are needed only where memory adds some."""
    if not remembered:
        return ()
    labels = [f"Screenshot {number}, from memory:" for number in range(1, remembered + 1)]
    labels += ["A recent screenshot:"] * (in_window - 1)
    return (*labels, "The current screenshot:")


def _truncated(seen: Observation) -> Observation:
    return Observation(
        screen=seen.screen,
        landmarks=[name[:MAX_NAME] for name in seen.landmarks[:MAX_LANDMARKS]],
        change=seen.change[:MAX_SENTENCE],
        place=seen.place[:MAX_NAME],
        certainty=seen.certainty,
    )


@lru_cache(maxsize=256)  # a decision stays in the window for many requests
def _recap(past: PastDecision) -> str:
    reply = past.reply
    recap = {
        "observation": _truncated(reply.observation).model_dump(),
        "actions": reply.buttons[: past.pressed],
    }
    if dropped := reply.buttons[past.pressed :]:
        recap["not_pressed"] = dropped
    recap["completed_milestones"] = [name[:MAX_NAME] for name in reply.completed_milestones]
    return compact(recap)


def _notice(change: MemoryChange) -> dict[str, str]:
    return {
        "operation": change.operation[:MAX_NAME],
        "key": change.key[:MAX_NAME],
        "problem": (change.rejected or "")[:MAX_PROBLEM],
    }


@lru_cache(maxsize=256)  # a decision stays in the window for many requests
def _whole_recap(past: PastDecision) -> str:
    reply = past.reply
    return compact({"observation": reply.observation.model_dump(), "actions": reply.buttons})
