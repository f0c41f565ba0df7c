"""A model call: its request, its response, and readers for the JSON that servers send.

A call is a pure question: all that the agent knows is in the request.
"""

import json
import re
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise, zip_longest
from typing import Any, Protocol

from parcelrun.evidence.events import Json, Outcome, Usage, sha256

CHAT = "chat/completions"
EMBEDDINGS = "embeddings"
# In JSON, an id may follow an escape such as \n, so only hex digits rule a neighbour out.
ID = re.compile(r"(?<![0-9a-f])[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}(?![0-9a-f])")
DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?")
PICTURE = re.compile(r"data:image/\w+;base64,[\w+/=-]*")
LARGEST_AMOUNT = 1e12  # more than any real count of tokens or dollars


@dataclass(frozen=True)
class Screenshot:
    """One picture in a request."""

    sha256: str  # of its pixels
    png: bytes

    @cached_property
    def base64(self) -> str:
        """The PNG as a provider takes it."""
        return b64encode(self.png).decode()


Part = str | Screenshot  # of a message


@dataclass(frozen=True)
class Blocks:
    """Where a request's text may be split, so that a cache can match its start.

    Each number is a place in the text, in characters.
    """

    memory: tuple[int, ...]  # the end of each entry
    recent: tuple[int, ...]  # the end of each past decision
    pictures: tuple[int, ...]  # the ends of those entries that the first pictures belong to


@dataclass(frozen=True)
class Request:
    """All that a model is shown in one call.

    It is sent in this order, so that a provider can cache the part that never changes.
    """

    system: str
    text: str
    images: tuple[Screenshot, ...]  # those from memory, then the window's; the current one last
    schema: str  # JSON Schema of the reply, as JSON
    # The words before each picture. There are none unless memory adds pictures.
    labels: tuple[str, ...] = field(default=(), kw_only=True)
    blocks: Blocks | None = field(default=None, kw_only=True)
    # `system` without its copy of the schema, for a provider that shows the model its own.
    bare_system: str | None = field(default=None, kw_only=True)

    @cached_property
    def sha256(self) -> str:
        """The hash of the texts, their blocks, the schema and the pictures' pixels."""
        parts = [self.system, self.text, self.schema, *self.labels]
        if blocks := self.blocks:
            parts.append(json.dumps([blocks.memory, blocks.recent, blocks.pictures]))
        if self.bare_system:
            parts.append(self.bare_system)
        digests = [sha256(part.encode()) for part in parts]
        digests += [image.sha256 for image in self.images]
        return sha256(" ".join(digests).encode())

    @property
    def plain_parts(self) -> tuple[Part, ...]:
        """The message as one text, and then all the pictures."""
        return self._split((), ())

    @property
    def joined_parts(self) -> tuple[Part, ...]:
        """The message in the order of `parts`, with its text split only at pictures."""
        pictures = self.blocks.pictures if self.blocks else ()
        return self._split(pictures, pictures)

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        """The message in blocks. A picture that memory always shows follows its own entry."""
        if self.blocks is None:
            return self.plain_parts
        return self._split((*self.blocks.memory, *self.blocks.recent), self.blocks.pictures)

    @property
    def section_ends(self) -> tuple[int, int]:
        """How many of `parts` reach to the end of memory, and to that of the past decisions."""
        if self.blocks is None:
            return 0, 0
        memory = len(self.blocks.memory) + 2 * len(self.blocks.pictures)  # each has a label
        return memory, memory + len(self.blocks.recent)

    def _split(self, ends: tuple[int, ...], pictures_at: tuple[int, ...]) -> tuple[Part, ...]:
        """The text, split at `ends`. The first pictures go at `pictures_at`, and the rest last."""
        pictures: list[list[Part]] = []
        for label, image in zip_longest(self.labels, self.images):
            pictures.append([label, image] if label else [image])
        within = dict(zip(pictures_at, pictures, strict=False))
        parts: list[Part] = []
        for start, end in pairwise((0, *ends, len(self.text))):
            parts.append(self.text[start:end])
            parts += within.get(end, [])
        for picture in pictures[len(within) :]:
            parts += picture
        return tuple(parts)

    def with_pictures(self, png_of: Callable[[str], bytes]) -> "Request":
        """The same request, with each screenshot loaded by its hash."""
        images = tuple(Screenshot(image.sha256, png_of(image.sha256)) for image in self.images)
        return replace(self, images=images)


@dataclass(frozen=True)
class Response:
    """What one call gave: a reply or a fault, and what it used. Unknown is None."""

    text: str | None = None
    outcome: Outcome = "answered"
    usage: Usage = field(default_factory=Usage)
    cost: float | None = None  # US dollars, only if the provider says so
    served_model: str | None = None
    response_id: str | None = None
    fingerprint: str | None = None
    service_tier: str | None = None
    off_price: str | None = None  # what was billed at other rates than the study's price
    status: int | None = None  # HTTP
    error: str | None = None
    retry_after: float | None = None  # seconds
    raw: str | None = None  # the provider's whole body


class Model(Protocol):
    """Whatever answers calls. It is built with one argument, the condition's ModelSettings."""

    @property
    def sent(self) -> Json:
        """The settings that go with the next request, for the record."""

    def ask(self, request: Request, seed: int) -> Response:
        """Make exactly one attempt and keep nothing. A fault is an outcome, not an exception.

        `seed` is fresh for each call, for a model that samples in this process.
        """


@dataclass(frozen=True)
class HelperRequest(Request):
    """A body in OpenAI's format. `text` is that body, masked, with its pictures in `images`."""

    path: str = CHAT
    body: dict[str, Any] = field(default_factory=dict)


def helper_request(helper: str, path: str, body: dict[str, Any]) -> HelperRequest:
    """The request for a body that a plug-in posted to this helper.

    Libraries put today's date and fresh ids into their prompts, so it is hashed without them.
    """
    text = json.dumps(body, sort_keys=True)
    pictures = [url.encode() for url in PICTURE.findall(text)]
    numbers = {id: number for number, id in enumerate(_ids_in(body))}
    text = PICTURE.sub("<picture>", text)
    text = ID.sub(lambda found: f"<id {numbers[found[0]]}>", text)
    text = DATE.sub("<date>", text)
    # Requests with the same tools are of one kind, whose token counts can be compared.
    tools = [str(dig(tool, "function", "name")) for tool in items(body, "tools")]
    images = tuple(Screenshot(sha256(url), url) for url in pictures)
    return HelperRequest(" ".join([helper, path, *tools]), text, images, "", path, body)


def with_new_ids(reply: str, asked: dict[str, Any], asked_again: dict[str, Any]) -> str:
    """A recorded reply, citing the ids of the request that it answers this time."""
    new = dict(zip(_ids_in(asked), _ids_in(asked_again), strict=True))
    if not new:
        return reply
    return ID.sub(lambda found: new.get(found[0], found[0]), reply)


def _ids_in(body: dict[str, Any]) -> list[str]:
    """The UUIDs in a body, in order of first appearance."""
    text = PICTURE.sub("", json.dumps(body, sort_keys=True))
    return list(dict.fromkeys(ID.findall(text)))


def dig(value: Any, *path: str | int) -> Any:
    """The value at this path in JSON of any shape, or None. Like those below, it never raises."""
    for step in path:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and step < len(value):
            value = value[step]
        else:
            return None
    return value


def items(value: Any, *path: str | int) -> list[Any]:
    """The list at this path, or an empty one."""
    found = dig(value, *path)
    return found if isinstance(found, list) else []


def amount(value: Any, *path: str | int) -> float | None:
    """The number at this path, if it could be a count or a cost."""
    found = dig(value, *path)
    return found if type(found) in (int, float) and 0 <= found < LARGEST_AMOUNT else None


def count(value: Any, *path: str | int) -> int | None:
    """The number at this path as an integer, if it could be a count."""
    found = amount(value, *path)
    return None if found is None else int(found)


def string(value: Any, *path: str | int) -> str | None:
    """The text at this path."""
    found = dig(value, *path)
    # JSON can carry half a surrogate pair, which cannot be written to a file.
    return found.encode(errors="replace").decode() if isinstance(found, str) else None


def given(**fields: Any) -> dict[str, Any]:
    """The fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}


def example_of(schema: Any, text: str = "") -> Any:
    """A minimal value that a JSON schema without references allows. Its strings are `text`."""
    if choices := items(schema, "enum"):
        return choices[0]
    if choices := items(schema, "anyOf"):
        return example_of(choices[-1], text)  # null, where that is allowed
    kind = str(dig(schema, "type") or "object")
    if kind != "object":
        return {"string": text, "number": 0, "integer": 0, "boolean": False, "array": []}.get(kind)
    names = items(schema, "required")
    return {name: example_of(dig(schema, "properties", name), text) for name in names}
