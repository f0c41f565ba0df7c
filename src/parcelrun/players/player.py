"""What the scripted players share: the Model protocol, and the form of a reply."""

import json
import math
import re
import struct
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from random import Random
from typing import Any, Literal

from pydantic import ValidationError

from parcelrun.errors import BadInput
from parcelrun.evidence.events import Json, Usage, compact
from parcelrun.manifest.load import Settings, explain
from parcelrun.manifest.model import ModelSettings
from parcelrun.memory.facts import Operation
from parcelrun.memory.notes import Files, StateRecord
from parcelrun.models.protocol import Request, Response

# What a request's schema and prompt allow in the reply.

Schema = dict[str, Any]
KnownPart = Literal["facts", "state", "notes"]
_EMPTY = {"string": "", "number": 0, "integer": 0, "boolean": False}


@dataclass(frozen=True)
class Form:
    """The shape of the reply that a request asks for."""

    schema: Schema
    buttons: list[str]  # none if the request is a policy's own question
    milestones: list[str]
    more_presses: int  # that `then` may hold
    store: KnownPart | None  # the `memory` part, if it is one that we know
    store_chars: int  # that a `state` record may hold; 0 under another policy
    has_lookups: bool

    def blank(self) -> dict[str, Any]:
        """A valid reply with every field empty."""
        reply: dict[str, Any] = _empty(self.schema)
        return reply


@lru_cache(maxsize=16)
def read_form(schema_text: str, system: str) -> Form:
    """Work out the form from a request's schema and system prompt."""
    schema = json.loads(schema_text)
    fields = schema["properties"]
    memory = fields.get("memory", {}).get("properties", {})
    operation = memory.get("operations", {}).get("items", {}).get("properties", {})
    is_facts = set(memory) == {"used", "operations"} and set(operation) == {*Operation.model_fields}
    is_state = set(memory) == set(StateRecord.model_fields)
    store: KnownPart | None = None
    if is_facts:
        store = "facts"
    elif is_state:
        store = "state"
    elif set(memory) == set(Files.model_fields):
        store = "notes"
    # Only the prompt states this limit: not every provider takes lengths in a schema.
    limit = re.search(r"`then` may list up to (\d+)", system)
    size = re.search(r"A record over (\d+) characters", system)
    return Form(
        schema=schema,
        buttons=fields.get("action", {}).get("enum", []),
        milestones=fields.get("completed_milestones", {}).get("items", {}).get("enum", []),
        more_presses=int(limit[1]) if limit and "then" in fields else 0,
        store=store,
        store_chars=int(size[1]) if size else 0,
        has_lookups="lookup" in fields,
    )


def _empty(schema: Schema) -> Any:
    """The emptiest value that a schema allows."""
    if "enum" in schema:
        return schema["enum"][0]
    if "anyOf" in schema:
        return _empty(schema["anyOf"][-1])  # null, where that is allowed
    if schema.get("type") == "object":
        return {name: _empty(part) for name, part in schema.get("properties", {}).items()}
    if schema.get("type") == "array":
        return []
    return _EMPTY.get(schema.get("type", "null"))


# What the scripted players share: the Model protocol, and the rule by which they count tokens.

# Each count of tokens is rounded up.
CHARACTERS_PER_TOKEN = 4
PIXELS_PER_TOKEN = 750

_PNG_SIZE_OFFSET = 16


class Player(ABC):
    """A scripted model. Its reply is a function of the request and the seed alone."""

    Options: type[Settings] = Settings

    def __init__(self, settings: ModelSettings) -> None:
        self.name = settings.name
        if settings.options and not self.Options.model_fields:
            raise BadInput(f"The scripted player '{self.name}' takes no options; remove them.")
        try:
            self.options = self.Options.model_validate(settings.options)
        except ValidationError as error:
            raise BadInput(f"The options do not fit '{self.name}': {explain(error)}") from None

    @abstractmethod
    def play(self, request: Request, form: Form, random: Random) -> dict[str, Any]:
        """The reply to a decision."""

    def answer(self, question: str) -> str:
        """The reply to a memory policy's own question."""
        return "Nothing to note."

    @property
    def sent(self) -> Json:
        """The player's name and options, for the record."""
        return {"model": self.name, **self.options.model_dump()}

    def ask(self, request: Request, seed: int) -> Response:
        """Answer one call, and count its tokens by the fixed rule."""
        form = read_form(request.schema, request.system)
        if form.buttons:
            text = compact(self.play(request, form, Random(seed)))
        else:
            text = compact({"answer": self.answer(request.text)})
        image = sum(_image_tokens(screenshot.png) for screenshot in request.images)
        prompt = _tokens(request.system + request.text)
        usage = Usage(input=prompt + image, cached_input=0, image=image, output=_tokens(text))
        return Response(text=text, usage=usage, served_model=f"scripted/{self.name}")


class RandomPlayer(Player):
    """Presses a random button. It never looks, so it gives the floor for any game."""

    def play(self, request: Request, form: Form, random: Random) -> dict[str, Any]:
        """A blank reply with a random button."""
        reply = form.blank()
        reply["observation"]["screen"] = "unknown"
        reply |= {"reason": "A random press.", "action": random.choice(form.buttons)}
        if form.has_lookups:  # so that the free checks reach a policy's search in any game
            reply["lookup"] = random.choice(["", "", "", "door"])
        return reply


def _tokens(text: str) -> int:
    return math.ceil(len(text) / CHARACTERS_PER_TOKEN)


def _image_tokens(png: bytes) -> int:
    width, height = struct.unpack_from(">II", png, _PNG_SIZE_OFFSET)
    pixels: int = width * height
    return math.ceil(pixels / PIXELS_PER_TOKEN)
