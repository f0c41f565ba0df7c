"""What the scripted players share: the Model protocol, and the form of a reply."""

import json
import math
import re
import struct
from abc import ABC, abstractmethod
from functools import lru_cache
from random import Random
from typing import Any, Literal

from pydantic import ValidationError

from parcelrun.errors import BadInput
from parcelrun.evidence.events import Json, Usage, compact
from parcelrun.manifest.load import Settings, explain
from parcelrun.manifest.model import ModelSettings
from parcelrun.memory.facts import FactsPart, Operation
from parcelrun.memory.notes import File, Files, StateRecord
from parcelrun.memory.protocol import Part
from parcelrun.models.protocol import Request, Response, dig, example_of, items

ReplyJson = dict[str, Any]

# Each count of tokens is rounded up.
CHARACTERS_PER_TOKEN = 4
PIXELS_PER_TOKEN = 750
PNG_SIZE_OFFSET = 16
# A format 1 schema has no lengths, so there the limit is read from the prompt, which is frozen.
FORMAT_1_THEN_LIMIT = "`then` may list up to {limit}"


class Form:
    """The shape of the reply that a request asks for."""

    def __init__(self, schema: str, system: str) -> None:
        self._schema = json.loads(schema)
        fields = self._schema["properties"]
        self.buttons: list[str] = items(fields, "action", "enum")  # none in a memory's question
        self.milestones: list[str] = items(fields, "completed_milestones", "items", "enum")
        self.has_lookups = "lookup" in fields
        self.store = _known_part(fields.get("memory"))
        limit = dig(fields, "then", "maxItems") or stated_limit(FORMAT_1_THEN_LIMIT, system)
        self.more_presses: int = limit or 0  # that `then` may hold

    def blank(self) -> ReplyJson:
        """A valid reply with every field empty, whatever its `memory` part is."""
        reply: ReplyJson = example_of(self._schema)
        return reply


_form_of = lru_cache(maxsize=16)(Form)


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
    def play(self, request: Request, form: Form, random: Random) -> ReplyJson:
        """The reply to a decision."""

    def answer(self, question: str) -> str:
        """The reply to a memory's own question."""
        return "Nothing to note."

    @property
    def sent(self) -> Json:
        """The player's name and options, for the record."""
        return {"model": self.name, **self.options.model_dump()}

    def ask(self, request: Request, seed: int) -> Response:
        """Answer one call, and count its tokens by the fixed rule."""
        form = _form_of(request.schema, request.system)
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

    def play(self, request: Request, form: Form, random: Random) -> ReplyJson:
        """A blank reply with a random button."""
        reply = form.blank()
        reply["observation"]["screen"] = "unknown"
        reply |= {"reason": "A random press.", "action": random.choice(form.buttons)}
        if form.has_lookups:  # so that the free checks reach a memory's search in any game
            reply["lookup"] = random.choice(["", "", "", "door"])
        return reply


def stated_limit(wording: str, text: str) -> int | None:
    """The number that stands for `{limit}` where a text has this wording.

    A request holds some limits only in words. Pass the constant that the text was written from,
    so that the two cannot drift apart.
    """
    found = re.search(re.escape(wording).replace(r"\{limit\}", r"(\d+)"), text)
    return int(found[1]) if found else None


def _known_part(part: Any) -> Literal["facts", "state", "notes", "table"] | None:
    """The memory whose reply part has this schema. The players leave any other blank."""

    def has_fields(model: type[Part], *path: str) -> bool:
        return set(dig(part, *path, "properties") or ()) == set(model.model_fields)

    if has_fields(FactsPart) and has_fields(Operation, "properties", "operations", "items"):
        return "facts"
    if has_fields(Files) and has_fields(File, "properties", "files", "items"):
        return "notes"
    row = dig(part, "properties", "rows", "items", "properties") or ()
    if set(row) == {"text", "subject", "value"} and set(part["properties"]) == {"day", "rows"}:
        return "table"  # as in examples/tally.py
    return "state" if has_fields(StateRecord) else None


def _tokens(text: str) -> int:
    return math.ceil(len(text) / CHARACTERS_PER_TOKEN)


def _image_tokens(png: bytes) -> int:
    width, height = struct.unpack_from(">II", png, PNG_SIZE_OFFSET)
    pixels: int = width * height
    return math.ceil(pixels / PIXELS_PER_TOKEN)
