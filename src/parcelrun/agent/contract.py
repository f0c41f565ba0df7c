"""What a model is told, and the one JSON object that it must return.

The prompt is frozen as text with each study, so its wording is free to change.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from importlib.resources import files
from string import Template
from typing import Annotated, Any, Literal, get_origin

from pydantic import Field, ValidationError, create_model
from pydantic_core import ErrorDetails

from parcelrun import limits
from parcelrun.agent.layouts import (
    BEFORE_SCHEMA,
    MAX_LANDMARKS,
    MAX_NAME,
    MAX_SENTENCE,
    Layout,
    layout_of,
)
from parcelrun.errors import BadInput
from parcelrun.evidence.context import dropped_at_once
from parcelrun.evidence.events import Certainty, Json, MemoryChange, Reply, Screen, compact
from parcelrun.evidence.plan import Plan
from parcelrun.manifest.load import explain
from parcelrun.manifest.study import Button
from parcelrun.memory.protocol import (
    MemorySystem,
    Part,
    Searchable,
    Store,
    Turn,
    advised,
    shared_caps,
)

Node = dict[str, Any]
# Lengths stop a small model's list from running on. A provider drops those that it cannot take.
SHARED_KEYWORDS = ("type", "enum", "description", "maxItems", "maxLength")
MAX_LOGGED = 32  # rejections of one part; its reply is in the trace whole
MAX_PLACE = 80  # characters
PROBLEMS = {  # by pydantic's type of error
    "missing": "it is missing",
    "extra_forbidden": "there is no such field, so it was left out",
    "literal_error": "it is none of the values that the schema lists",
}
_DROPPED = object()  # holds a list item's place, so that later errors keep their indexes
MAX_UNLISTED_CLAIMS = 8  # where a study lists no milestones

Name = Annotated[str, Field(max_length=MAX_NAME)]
Sentence = Annotated[str, Field(max_length=MAX_SENTENCE)]

REPLY = f"""\
Return one JSON object and nothing else. In `observation`, `screen` is the kind of screen, \
`landmarks` lists at most {MAX_LANDMARKS} things that you see, `change` says what your last action \
did, `place` is where you think you are, and `certainty` is how sure you are. \
`completed_milestones` lists the milestones that you believe are done. `place` and each landmark \
hold at most {MAX_NAME} characters; `change`, `goal` and `reason` at most {MAX_SENTENCE}. Anything \
longer is cut. If the input has `rejected`, your last reply had that problem and nothing was \
pressed: reply again without it. """
MEMORY_REJECTED = (
    " If the input has `memory_rejected`, it lists what was not stored from your last reply, "
    "and why."
)
LOOKUPS = (
    " To search your memory, put a few words in `lookup`. Nothing is then pressed or stored, and "
    "you are asked again, with the results under `lookups`. A lookup costs no action, and you may "
    "make {most} before each press. To press, leave `lookup` empty. Always give `action`: when "
    "`lookups_left` is 0, it is pressed whatever `lookup` holds."
)
SCORING = {
    "progress": (
        "Your score is the share of the milestones that you reach. Speed does not count, but "
        "your actions are limited."
    ),
    "weighted_progress": (
        "Your score is the share of the milestones' points that you earn. Speed does not count, "
        "but your actions are limited."
    ),
    "path_efficiency": (
        "A delivery scores the length of the shortest route, divided by the actions that you took "
        "that day. A day with no delivery scores 0. Your score is the mean over the days."
    ),
    "progress_area": (
        "A milestone earns its points, and the fewer actions you take to reach it, the better it "
        "scores. Your actions are limited."
    ),
}


class InvalidReply(Exception):
    """A reply that cannot be used. The message goes back to the model in the repair request."""


class ObservationPart(Part):
    """A reply's `observation`, with its limits."""

    screen: Screen
    landmarks: list[Name] = Field(max_length=MAX_LANDMARKS)
    change: Sentence
    place: Name
    certainty: Certainty


class AnswerPart(Part):
    """The reply to a memory system's own question."""

    answer: str


class Contract:
    """What a valid reply is, under one study's settings and one memory system."""

    def __init__(
        self,
        layout: Layout,
        buttons: list[Button],
        milestones: list[str],
        max_actions: int,
        memory: type[Part] | None,
        has_lookups: bool = False,
    ) -> None:
        button: Any = Literal[tuple(buttons)]
        milestone: Any = Literal[tuple(milestones)] if milestones else Name
        claims = Annotated[list[milestone], advised(items=len(milestones) or MAX_UNLISTED_CLAIMS)]
        fields: dict[str, Any] = {
            "observation": ObservationPart,
            "goal": Sentence,
            "completed_milestones": (claims, Field(max_length=200)),
            "reason": Sentence,
        }
        if has_lookups and not layout.strict:
            fields["lookup"] = Sentence
        fields["action"] = button
        if max_actions > 1:
            fields["then"] = (list[button], Field(max_length=max_actions - 1))
        if memory:
            fields["memory"] = memory
        self._layout = layout
        self._shape: type[Part] = create_model("Reply", __base__=Part, **fields)
        full = self._shape.model_json_schema()
        self.schema = compact(_portable(full | {"description": None}, full.get("$defs", {})))

    def parse(self, text: str) -> Reply:
        """The reply to a decision. Raises InvalidReply."""
        with _as_invalid_reply():
            unwrapped = self._layout.unwrap(text, self.schema)
            if not self._layout.strict:
                return Reply.model_validate_json(unwrapped)
            valid = self._shape.model_validate_json(unwrapped)
        return Reply.model_validate(valid.model_dump(mode="json", by_alias=True))

    def parse_answer(self, text: str) -> str:
        """The reply to a memory system's own question. Raises InvalidReply."""
        with _as_invalid_reply():
            return AnswerPart.model_validate_json(self._layout.unwrap_answer(text)).answer

    def write(
        self, memory: MemorySystem, store: Store, turn: Turn, pressed: int
    ) -> list[MemoryChange]:
        """The changes after a decision. The memory is given only what is sound in the reply."""
        reply = self._layout.kept(turn.reply, pressed)
        if memory.part is None or self._layout.strict:
            return memory.write(store, replace(turn, reply=reply))
        sifted = sift(reply.memory, memory.part)
        if sifted.sound is None:
            return sifted.rejections
        reply = reply.model_copy(update={"memory": sifted.sound})
        return [*sifted.rejections, *memory.write(store, replace(turn, reply=reply))]


@contextmanager
def _as_invalid_reply() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise InvalidReply(explain(error)[:1000]) from None
    except ValueError as error:
        raise InvalidReply(str(error)) from None
    except RecursionError:
        raise InvalidReply("the JSON is nested too deeply") from None


def make_contract(plan: Plan, memory: MemorySystem) -> Contract:
    """The contract for a study's conditions that use this memory system."""
    return Contract(
        layout_of(plan),
        plan.environment.buttons,
        [milestone.id for milestone in plan.scenario.listed_milestones],
        plan.agent.max_actions_per_decision,
        memory.part,
        has_lookups=isinstance(memory, Searchable),
    )


@dataclass(frozen=True)
class Sifted:
    """What is sound in a reply's `memory`, and the rejections of the rest."""

    sound: Json | None  # null: nothing can be used
    rejections: list[MemoryChange]


def sift(sent: Json | None, part: type[Part]) -> Sifted:
    """Leave out each malformed list item and unknown key. Other faults reject the whole part.

    A part that holds only lists is a set of operations, and there each list stands alone too.
    """
    if sent is None:
        missing = "it is missing, or is not an object"
        return Sifted(None, [MemoryChange(operation="write", key="memory", rejected=missing)])
    try:
        return Sifted(_validated(sent, part), [])
    except ValidationError as invalid:
        errors = invalid.errors(include_url=False, include_input=False)
    rejections = [_rejection(error) for error in errors[:MAX_LOGGED]]
    only_lists = all(get_origin(f.annotation) is list for f in part.model_fields.values())
    rest = deepcopy(sent)
    for error in errors:
        _leave_out(rest, error, only_lists)
    rest = _without_dropped(rest)
    try:
        sound = _validated(rest, part)
    except ValidationError:
        sound = {}
    return Sifted(sound if any(sound.values()) else None, rejections)


def _validated(value: Json, part: type[Part]) -> Json:
    return part.model_validate_json(compact(value)).model_dump(mode="json", by_alias=True)


def _leave_out(memory: Json, error: ErrorDetails, only_lists: bool) -> None:
    """Take out the smallest piece around an error that can stand alone, if there is one."""
    path = error["loc"]
    holder: Any = memory
    for depth, key in enumerate(path, start=1):
        is_last = depth == len(path)
        if isinstance(holder, list) and isinstance(key, int) and key < len(holder):
            if error["type"] != "extra_forbidden":
                holder[key] = _DROPPED
                return
            holder = holder[key]
        elif not isinstance(holder, dict):
            return
        elif is_last and error["type"] == "extra_forbidden":
            holder.pop(key, None)
        elif is_last and error["type"] == "too_long" and isinstance(holder.get(key), list):
            del holder[key][error["ctx"]["max_length"] :]
        elif is_last and only_lists:
            holder[key] = []
        else:
            holder = holder.get(key)


def _without_dropped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_dropped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_dropped(item) for item in value if item is not _DROPPED]
    return value


def _rejection(error: ErrorDetails) -> MemoryChange:
    """In our own words wherever a built-in memory can meet it, since `verify` compares them."""
    steps = [f"[{key}]" if isinstance(key, int) else f".{key}" for key in error["loc"]]
    place = f"memory{''.join(steps)}"[:MAX_PLACE]
    problem = PROBLEMS.get(error["type"], error["msg"])
    if error["type"].endswith("_type") or error["type"] == "finite_number":
        problem = "it is not of the type that the schema gives"
    return MemoryChange(operation="write", key=place, rejected=problem)


def _portable(node: Node, definitions: dict[str, Node]) -> Node:
    """A JSON Schema as providers accept it: closed objects, all fields required, no references."""
    if "$ref" in node:
        name = node["$ref"].rpartition("/")[2]
        node = definitions[name] | {"description": None}  # a docstring is not for the model
    plain = {key: node[key] for key in SHARED_KEYWORDS if node.get(key)}
    if "const" in node:
        plain["enum"] = [node["const"]]
    if "items" in node:
        plain["items"] = _portable(node["items"], definitions)
    if "anyOf" in node:
        plain["anyOf"] = [_portable(option, definitions) for option in node["anyOf"]]
    if "properties" in node:
        fields = node["properties"]
        plain["properties"] = {name: _portable(fields[name], definitions) for name in fields}
        plain["required"] = list(fields)
        plain["additionalProperties"] = False
    return plain


def default_template() -> str:
    """The prompt that `init` writes, with its `$names` still to be filled in."""
    return files(__package__).joinpath("prompt.md").read_text("utf-8")


def fixed_prompt(
    template: str, plan: Plan, memory: MemorySystem, controls: str, reads_screens: bool
) -> str:
    """The template, filled in for one memory system. Raises BadInput if it misuses a `$name`.

    The game says what its `controls` do, and whether its oracle tells kinds of screen apart.
    """
    screenshots = "the current screenshot"
    if plan.agent.window_frames > 1:
        screenshots = f"up to {plan.agent.window_frames} screenshots, the current one last"
    values = {
        "task": plan.scenario.task,
        "milestones": _milestones(plan),
        "buttons": ", ".join(plan.environment.buttons),
        "scoring": _scoring(plan),
        "controls": _controls(plan, controls),
        "actions": _actions(plan.agent.max_actions_per_decision, reads_screens),
        "screenshots": screenshots,
        "window": plan.agent.window_decisions,
        "memory": _memory(plan, memory),
        "reply": REPLY + _losing(plan) + BEFORE_SCHEMA + make_contract(plan, memory).schema,
    }
    prompt = Template(template)
    used = prompt.get_identifiers()
    for name in used:
        if name not in values:
            raise BadInput(f"The prompt uses ${name}; it may use ${', $'.join(values)}.")
    for name in ("memory", "reply"):
        if name not in used:
            raise BadInput(f"The prompt must contain ${name}, which states the model's limits.")
    return prompt.safe_substitute(values)


def outside_prompt(plan: Plan, memory: MemorySystem | None, controls: str) -> str:
    """What an outside agent is told. It has no `memory` if its folder is emptied each night."""
    template = Template(files(__package__).joinpath("outside.md").read_text("utf-8"))
    return template.substitute(
        task=plan.scenario.task,
        milestones=plan.scenario.milestones_in_brief or _milestones(plan),
        scoring=_scoring(plan),
        buttons=", ".join(plan.environment.buttons),
        controls=_controls(plan, controls),
        memory=memory.instructions if memory else "Your working folder is emptied each night.",
        calls=limits.CALLS_A_PRESS,
        losing=_losing(plan),
    )


def _controls(plan: Plan, controls: str) -> str:
    if "WAIT" in plan.environment.buttons:
        controls += " WAIT presses nothing, and counts as an action."
    return controls.strip()


def _milestones(plan: Plan) -> str:
    if brief := plan.scenario.milestones_in_brief:
        return f"{brief} They are not listed, so leave `completed_milestones` empty."
    lines = []
    for milestone in plan.scenario.milestones:
        line = f"- {milestone.id}: {milestone.description}".removesuffix(": ")
        if plan.primary_metric != "progress":
            line += f" (points: {milestone.weight:g})"
        lines.append(line)
    return "\n".join(lines) or "(none are listed)"


def _scoring(plan: Plan) -> str:
    if not plan.scenario.milestones:
        return "Get as far with the task as you can. Your actions are limited."
    text = f"{SCORING[plan.primary_metric]} Claiming a milestone earns nothing."
    if plan.max_decisions < plan.max_actions:
        text += " So few replies are allowed that they can run out before your actions do."
    if plan.budget.stop_on_loop:
        text += " Play ends if you keep repeating one route without progress."
    return text


def _actions(most: int, reads_screens: bool) -> str:
    text = "Give one button in `action`."
    if most > 1:
        text += f" `then` may list up to {most - 1} more, each counted as an action."
    if most > 1 and reads_screens:
        text += (
            " When a press leads to a page of dialog or to another kind of screen, the rest are "
            "dropped at no cost, and `recent` lists them as `not_pressed`."
        )
    return text


def _memory(plan: Plan, memory: MemorySystem) -> str:
    text = memory.instructions
    if isinstance(memory, Searchable):
        text += LOOKUPS.format(most=shared_caps(plan.agent).lookups)
    if memory.part is not None:
        text += MEMORY_REJECTED
    if (dropped := dropped_at_once(plan.agent)) != 1:
        text += f" When `recent` is full, its oldest {dropped} decisions are dropped at once."
    return text


def _losing(plan: Plan) -> str:
    """What bad replies cost."""
    replies = plan.agent.invalid_output_retries + 1
    cause = "An unusable reply" if replies == 1 else f"A row of {replies} unusable replies"
    most = plan.agent.max_lost_decisions
    if most == 1:
        return f"{cause} ends the game."
    return f"{cause} costs one action, and the game ends if that happens {most} times running."
