"""The one JSON object that a model must return, and its local validation."""

import re
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, ValidationError, create_model

from parcelrun.evidence.events import Certainty, Reply, compact
from parcelrun.evidence.readings import Screen
from parcelrun.manifest.environment import Button
from parcelrun.manifest.load import explain
from parcelrun.memory.protocol import Part

MAX_LANDMARKS, MAX_NAME, MAX_SENTENCE = 8, 80, 400
# The keywords that every provider accepts. Lengths and ranges are checked here instead.
SHARED_KEYWORDS = ("type", "enum", "description")
FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)

Shape = TypeVar("Shape", bound=Part)
Name = Annotated[str, Field(max_length=MAX_NAME)]
Sentence = Annotated[str, Field(max_length=MAX_SENTENCE)]


class InvalidReply(Exception):
    """The message is sent back to the model in the repair request."""


class ObservationPart(Part):
    screen: Screen
    landmarks: list[Name] = Field(max_length=MAX_LANDMARKS)
    change: Sentence
    place: Name
    certainty: Certainty


class Answer(Part):
    """The reply to a memory policy's own question."""

    answer: str


class Contract:
    def __init__(
        self,
        buttons: list[Button],
        milestones: list[str],
        max_actions: int,
        memory: type[Part] | None,
    ) -> None:
        button: Any = Literal[tuple(buttons)]
        milestone: Any = Literal[tuple(milestones)] if milestones else Name
        fields: dict[str, Any] = {
            "observation": ObservationPart,
            "goal": Sentence,
            "completed_milestones": (list[milestone], Field(max_length=200)),
            "reason": Sentence,
            "action": button,
        }
        if max_actions > 1:
            fields["then"] = (list[button], Field(max_length=max_actions - 1))
        if memory:
            fields["memory"] = memory
        self._shape: type[Part] = create_model("Reply", __base__=Part, **fields)
        self.schema = portable_schema(self._shape)

    def parse(self, text: str) -> Reply:
        return Reply.model_validate(parse(text, self._shape).model_dump(mode="json", by_alias=True))


def unfenced(text: str) -> str:
    """A server that cannot enforce a schema often wraps sound JSON in a code fence."""
    return fenced[1] if (fenced := FENCED.fullmatch(text.strip())) else text


def parse(text: str, shape: type[Shape]) -> Shape:
    try:
        return shape.model_validate_json(unfenced(text))
    except ValidationError as error:
        raise InvalidReply(explain(error)[:1000]) from None


def portable_schema(shape: type[Part]) -> str:
    """Closed objects, every field required, no references: one schema for all providers."""
    full = shape.model_json_schema()

    def reduce(node: dict[str, Any]) -> dict[str, Any]:
        if "$ref" in node:
            node = dict(full["$defs"][node["$ref"].rpartition("/")[2]], description=None)
        plain = {key: node[key] for key in SHARED_KEYWORDS if node.get(key)}
        if "const" in node:
            plain["enum"] = [node["const"]]
        if "items" in node:
            plain["items"] = reduce(node["items"])
        if "anyOf" in node:
            plain["anyOf"] = [reduce(option) for option in node["anyOf"]]
        if "properties" in node:
            plain["properties"] = {name: reduce(part) for name, part in node["properties"].items()}
            plain |= {"required": list(node["properties"]), "additionalProperties": False}
        return plain

    return compact(reduce(full | {"description": None}))
