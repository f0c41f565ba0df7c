"""A model call: its request, its response, and readers for the JSON that servers send.

A call is a pure question: all that the agent knows is in the request.
"""

import json
import re
from base64 import b64encode
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import pairwise, zip_longest
from typing import Any, Protocol

from parcelrun.evidence.events import Json, Outcome, Usage, sha256

# The formats of a helper call, each known by its path.
CHAT = "chat/completions"
RESPONSES = "responses"
EMBEDDINGS = "embeddings"
MESSAGES = "messages"
# In JSON, an id may follow an escape such as \n, so only hex digits rule a neighbour out.
ID = re.compile(r"(?<![0-9a-f])[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}(?![0-9a-f])")
DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?")
PICTURE = re.compile(r"data:image/\w+;base64,[\w+/=-]*")
ANTHROPIC_PICTURE = re.compile(r'(?<="data": ")[\w+/=-]+(?=", "media_type": "image/)')
EVENT = re.compile(r"^data: ?(.*?)\r?$", re.M)
# The fields that a stream sends in pieces.
GROWING = frozenset(
    {"content", "refusal", "arguments", "reasoning", "reasoning_content"}
    | {"text", "thinking", "partial_json"}
)
LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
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
        digests = list(map(_text_sha256, parts))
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


@lru_cache(maxsize=8)  # the system prompt and the schema are in every request
def _text_sha256(text: str) -> str:
    return sha256(text.encode())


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
    """A plug-in's call. `text` is its body, masked, with its pictures in `images`."""

    path: str = CHAT
    body: dict[str, Any] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)  # those that choose an API's version

    @property
    def offers_tools(self) -> bool:
        """Whether the reply may call a tool."""
        return bool(self.body.get("tools")) and self.body.get("tool_choice") != "none"

    @property
    def demands_a_form(self) -> bool:
        """Whether prose cannot pass for its reply."""
        return self.path == EMBEDDINGS or bool(self.required_tools or self.json_format)

    @property
    def required_tools(self) -> list[dict[str, Any]]:
        """The tools of which the reply must call one. There are none if it need not."""
        tools = [dig(tool, "function") or tool for tool in items(self.body, "tools")]
        choice = self.body.get("tool_choice")
        if named := dig(choice, "function", "name") or dig(choice, "name"):
            return [tool for tool in tools if dig(tool, "name") == named]
        return tools if choice == "required" or dig(choice, "type") == "any" else []

    @property
    def json_format(self) -> Any:
        """The form of JSON that the reply must have, with any `schema`. Null if it may be prose."""
        for place in (["response_format"], ["text", "format"], ["output_config", "format"]):
            form = dig(self.body, *place)
            if dig(form, "type") in ("json_object", "json_schema"):
                return form.get("json_schema") or form
        return None


def helper_request(helper: str, path: str, body: dict[str, Any]) -> HelperRequest:
    """The request for a body that a plug-in posted to this helper.

    Libraries put today's date and fresh ids into their prompts, so it is hashed without them.
    """
    text = json.dumps(body, sort_keys=True)
    picture = ANTHROPIC_PICTURE if path == MESSAGES else PICTURE
    pictures = [url.encode() for url in picture.findall(text)]
    numbers = {id: number for number, id in enumerate(_ids_in(body))}
    text = picture.sub("<picture>", text)
    text = ID.sub(lambda found: f"<id {numbers[found[0]]}>", text)
    text = DATE.sub("<date>", text)
    # Requests with the same tools are of one kind, whose token counts can be compared.
    name = ("function", "name") if path == CHAT else ("name",)
    tools = [str(dig(tool, *name)) for tool in items(body, "tools")]
    images = tuple(Screenshot(sha256(url), url) for url in pictures)
    return HelperRequest(" ".join([helper, path, *tools]), text, images, "", path, body)


def with_tool_required(helper: str, request: HelperRequest) -> HelperRequest:
    """The same request, whose reply must call one of its tools."""
    choice = {"type": "any"} if request.path == MESSAGES else "required"
    return helper_request(helper, request.path, request.body | {"tool_choice": choice})


def tool_calls(body: Any) -> list[str]:
    """Each tool call in a reply of any format, as a line of text."""
    calls = [dig(call, "function") for call in items(body, "choices", 0, "message", "tool_calls")]
    for part in items(body, "output") + items(body, "content"):
        if dig(part, "call_id") or dig(part, "type") == "tool_use":
            calls.append(part)
    lines = []
    for call in calls:
        arguments = string(call, "arguments") or json.dumps(dig(call, "input"))
        lines.append(f"{string(call, 'name')}({arguments})")
    return lines


def with_new_ids(reply: str, asked: dict[str, Any], asked_again: dict[str, Any]) -> str:
    """A recorded reply, citing the ids of the request that it answers this time."""
    new = dict(zip(_ids_in(asked), _ids_in(asked_again), strict=True))
    if list(new) == list(new.values()):
        return reply
    if is_stream(reply):  # which may split an id between two events
        reply = json.dumps(read_body(reply))
    return ID.sub(lambda found: new.get(found[0], found[0]), reply)


def _ids_in(body: dict[str, Any]) -> list[str]:
    """The UUIDs in a body, in order of first appearance."""
    text = PICTURE.sub("", json.dumps(body, sort_keys=True))
    return list(dict.fromkeys(ID.findall(text)))


def parse_json(text: str | bytes) -> Any:
    """The value that a text holds. Null if it is not JSON."""
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None


def format_of(reply: Any) -> str:
    """The path at which a reply like this one is served."""
    if dig(reply, "object") == "response":
        return RESPONSES
    if dig(reply, "content") is not None:
        return MESSAGES
    return CHAT if dig(reply, "choices") else EMBEDDINGS


def is_stream(raw: str) -> bool:
    """Whether a body is a stream of events."""
    return re.match(r"\s*(data|event|id|retry|):", raw) is not None


def read_body(raw: str) -> Any:
    """A reply's JSON. A stream gives what would have come in one piece, or null if it was cut."""
    if not is_stream(raw):
        return parse_json(raw)
    whole: dict[str, Any] = {}
    blocks: dict[int | None, dict[str, Any]] = {}
    for data in EVENT.findall(raw):
        if data == "[DONE]":
            return _joined_chat(whole)
        event = parse_json(data)
        kind = dig(event, "type")
        if kind == "error" or dig(event, "error"):
            return {"error": event.get("error") or event}
        if kind in LAST_EVENTS:
            return event.get("response")
        if kind == "message_stop":
            return whole | {"content": list(map(_joined_block, blocks.values()))}
        if kind in ("content_block_start", "content_block_delta"):
            block = blocks.setdefault(count(event, "index"), {})
            _grow(block, event.get("content_block") or event.get("delta"))
        elif kind in ("message_start", "message_delta"):
            _grow(whole, event.get("message") or event.get("delta"))
            _grow(whole, {"usage": event.get("usage")})  # its counts are totals so far
        elif kind is None:
            _grow(whole, event)
    has_ended = dig(whole, "choices", 0, "finish_reason") and whole.get("usage")
    return _joined_chat(whole) if has_ended else None


def _grow(whole: dict[str, Any], piece: Any) -> None:
    """Add a piece of a stream to what has come before it."""
    for name, value in piece.items() if isinstance(piece, dict) else ():
        before = whole.get(name)
        if isinstance(value, dict) and isinstance(before, dict):
            _grow(before, value)
        elif isinstance(value, list) and isinstance(before, list):
            for item in value:
                index = dig(item, "index")
                begun = [old for old in before if index is not None and dig(old, "index") == index]
                if begun:
                    _grow(begun[0], item)
                else:
                    before.append(item)
        elif name in GROWING and isinstance(value, str) and isinstance(before, str):
            whole[name] += value
        elif before is None or (value and name != "type"):
            whole[name] = value


def _joined_chat(whole: dict[str, Any]) -> dict[str, Any]:
    choices = []
    for choice in items(whole, "choices"):
        ending = dig(choice, "finish_reason")
        choices.append({"index": 0, "message": dig(choice, "delta"), "finish_reason": ending})
    return whole | {"choices": choices}


def _joined_block(block: dict[str, Any]) -> dict[str, Any]:
    if arguments := block.pop("partial_json", None):
        block["input"] = parse_json(str(arguments))
    return block


def as_stream(path: str, reply: dict[str, Any]) -> str:
    """A reply that came in one piece, as the events of its format."""
    if path == CHAT:
        return f"data: {json.dumps(_chat_chunk(reply))}\n\ndata: [DONE]\n\n"
    events = _response_events(reply) if path == RESPONSES else _message_events(reply)
    lines = []
    for number, (kind, fields) in enumerate(events):
        event = {"type": kind, "sequence_number": number, **fields}
        lines.append(f"event: {kind}\ndata: {json.dumps(event)}\n\n")
    return "".join(lines)


def _chat_chunk(reply: dict[str, Any]) -> dict[str, Any]:
    choice = reply["choices"][0]
    choice["delta"] = choice.pop("message")
    for index, call in enumerate(items(choice, "delta", "tool_calls")):
        call["index"] = index
    return reply | {"object": "chat.completion.chunk", "choices": [choice | {"index": 0}]}


def _response_events(reply: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    yield "response.created", {"response": reply | {"output": [], "status": "in_progress"}}
    for index, item in enumerate(items(reply, "output")):
        place = {"output_index": index, "item_id": item.get("id")}
        empty = {name: type(item[name])() for name in GROWING.intersection(item)}
        yield "response.output_item.added", place | {"item": item | empty}
        if arguments := item.get("arguments"):
            yield "response.function_call_arguments.delta", place | {"delta": arguments}
        for number, part in enumerate(items(item, "content")):
            within = place | {"content_index": number}
            if part.get("type") == "output_text":
                yield "response.content_part.added", within | {"part": part | {"text": ""}}
                yield "response.output_text.delta", within | {"delta": part["text"]}
        yield "response.output_item.done", place | {"item": item}
    yield f"response.{reply.get('status') or 'completed'}", {"response": reply}


def _message_events(reply: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    yield "message_start", {"message": reply | {"content": [], "stop_reason": None}}
    for index, block in enumerate(items(reply, "content")):
        delta = None
        if "text" in block:
            delta = {"type": "text_delta", "text": block["text"]}
            block["text"] = ""
        elif "input" in block:
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
            block["input"] = {}
        yield "content_block_start", {"index": index, "content_block": block}
        if delta:
            yield "content_block_delta", {"index": index, "delta": delta}
        yield "content_block_stop", {"index": index}
    ending = {"stop_reason": reply.get("stop_reason")}
    yield "message_delta", {"delta": ending, "usage": reply.get("usage") or {}}
    yield "message_stop", {}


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
    if isinstance(found, str):
        return found.encode(errors="replace").decode()
    return None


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
