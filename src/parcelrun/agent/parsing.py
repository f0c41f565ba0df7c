"""Finds a reply's JSON object and reads it by its schema. It is as frozen as layout 2.

Only what would be pressed can make a reply bad. What merely describes is taken as it comes.
"""

import json
import math
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from parcelrun.evidence.events import compact

JsonObject = dict[str, Any]

_THINKING = "(?:seed:)?(?:think|thinking|thought|thoughts|reasoning|analysis|scratchpad)"
_OPENS = (
    rf"<{_THINKING}>|\[THINK\]|◁think▷|<\|begin_of_thought\|>"
    r"|<\|channel\|>analysis|<\|channel>thought"
)
_CLOSES = (
    rf"</{_THINKING}>|\[/THINK\]|◁/think▷|<\|end_of_thought\|>"
    r"|<\|channel\|>final|<channel\|>"
)
CLOSING_TAG = re.compile(_CLOSES, re.IGNORECASE)
MARK = re.compile(rf"""(?P<opens>{_OPENS})|(?P<closes>{_CLOSES})|\{{\s*["']""", re.IGNORECASE)
# These tell a broken reply from braces in prose.
REPLY_KEY = re.compile(r"""["'](?:observation|action|then|memory|answer)["']\s*:""")
CLOSED_EARLY = re.compile(r'\s*,\s*"\w+"\s*:')
HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
MAX_FALSE_STARTS = 200  # each can cost a pass over the text
BROKEN = "the JSON is broken"
_DECODER = json.JSONDecoder()

# An unknown key with one of these words in it asks for something, unless it only talks about it.
COMMAND_WORD = re.compile(
    r"(action|button|press|presses|command|cmd|then|input|move|hold|repeat|frame|duration|wait"
    r"|reset|restart|load|save|savestate|tool|function|emulator|macro|sequence|cheat|exec|execute"
    r"|shell)s?|keys|times"
)
TALKING_WORD = re.compile(
    r"(last|previous|reason|reasoning|rationale|explanation|description|effect|result|note"
    r"|plan|history|summary|thought|confidence|certainty|justification|outcome|purpose)s?"
)
WORD = re.compile(r"[a-z]+")
# What models write in a text field that they mean to leave empty.
NOTHING = re.compile(r"\W*(none|null|nil|no|n/?a|nothing|empty|false|no lookup)?\W*", re.IGNORECASE)
MAX_DEPTH = 32  # of the memory part
QUOTED_CHARS = 40  # of an unknown key


def read_reply(text: str, schema: str) -> JsonObject:
    """The fields of a `Reply`. Raises ValueError, with the problem, if the reply is bad."""
    fields = _fields_of(schema)
    may_look_up = offers_lookups(schema)
    sent = _find_object(text, _asks_or_looks_up if may_look_up else _asks_for_something)
    for key, value in sent.items():
        if key not in fields and value and _is_command(key):
            raise ValueError(f"{key[:QUOTED_CHARS]}: there is no such command")
    # A reply with a lookup is read as a press only once the lookups are used up.
    if may_look_up and _query(sent) and _option(sent.get("action"), fields["action"]) is None:
        buttons = ", ".join(fields["action"]["enum"])
        raise ValueError(f"no lookup is left, so press a button: as action, give one of {buttons}")
    return {
        "observation": _observation(sent.get("observation"), fields["observation"]["properties"]),
        "goal": _text(sent.get("goal")),
        "completed_milestones": _claims(
            sent.get("completed_milestones"), fields["completed_milestones"]
        ),
        "reason": _text(sent.get("reason")),
        "action": _button("action", sent.get("action"), fields["action"]),
        "then": _further_buttons(sent.get("then"), fields.get("then")),
        "memory": _memory(sent.get("memory"), fields.get("memory")),
    }


def offers_lookups(schema: str) -> bool:
    """Whether a reply with this schema may ask for a lookup."""
    return "lookup" in _fields_of(schema)


def read_query(text: str, schema: str) -> str:
    """What a reply asks to look up. Empty if nothing. Such a reply needs no other field."""
    if not offers_lookups(schema):
        return ""
    try:
        return _query(_find_object(text, _asks_or_looks_up))
    except ValueError:
        return ""


def read_answer(text: str) -> str:
    """The reply to a memory's own question. Raises ValueError if it is bad."""
    answer = _find_object(text, lambda found: "answer" in map(_plain_key, found)).get("answer")
    if answer is None:
        raise ValueError("answer: it is missing")
    return _text(answer)


@lru_cache(maxsize=64)
def _fields_of(schema: str) -> JsonObject:
    fields: JsonObject = json.loads(schema)["properties"]
    return fields


@lru_cache(maxsize=1)  # a reply is read for its lookup, and then for its press
def _find_object(text: str, is_candidate: Callable[[JsonObject], bool]) -> JsonObject:
    """The one candidate outside any thinking, with plain keys. Raises ValueError."""
    sources = _whole_objects(text)
    candidates = sources
    if len(sources) > 1:
        candidates = [source for source in sources if is_candidate(json.loads(source))]
    if len(candidates) > 1:
        raise ValueError("it holds more than one JSON object; send one")
    if not sources:
        raise ValueError("it holds no JSON object, or has one only in its thinking")
    # With no candidate, the caller says what the last object lacks.
    return _load((candidates or sources)[-1])


@lru_cache(maxsize=64)  # every reply has the same few keys
def _plain_key(key: str) -> str:
    """A key in lower case, with `_` between the words of camelCase."""
    return HUMP.sub("_", key.strip()).lower()


def _whole_objects(text: str) -> list[str]:
    """The source of each outermost object. Raises ValueError if a reply among them is broken."""
    sources: list[str] = []
    broken = False
    after_false_start = False
    false_starts = 0
    position = 0
    while True:
        mark = MARK.search(text, position)
        prose_ends = mark.start() if mark else len(text)
        if after_false_start and REPLY_KEY.search(text, position, prose_ends):
            broken = True
        if mark is None or false_starts > MAX_FALSE_STARTS:
            break
        if mark["opens"]:
            closing = CLOSING_TAG.search(text, mark.end())
            position = closing.end() if closing else len(text)
        elif mark["closes"]:  # the server's template opened it, so all before was thinking
            sources = []
            broken = False
            after_false_start = False
            position = mark.end()
        elif end := _end_of_object(text, mark.start()):
            sources.append(text[mark.start() : end])
            broken = broken or bool(CLOSED_EARLY.match(text, end))
            position = end
        else:
            false_starts += 1
            after_false_start = True
            position = mark.start() + 1
    if broken or false_starts > MAX_FALSE_STARTS:
        raise ValueError(BROKEN)
    return sources


def _end_of_object(text: str, start: int) -> int | None:
    try:
        return _DECODER.raw_decode(text, start)[1]
    except (ValueError, RecursionError):
        return None


def _load(source: str) -> JsonObject:
    """The object, with nothing in it that a trace could not hold."""
    try:
        loaded = json.loads(
            source, object_pairs_hook=_without_twins, parse_float=_finite, parse_constant=_refuse
        )
        if "\\u" in source:  # an escape can stand for half a character
            loaded = json.loads(compact(loaded).encode("utf-8", "replace"))
    except RecursionError:
        raise ValueError(BROKEN) from None
    return _without_twins([(_plain_key(key), value) for key, value in loaded.items()])


def _without_twins(pairs: list[tuple[str, Any]]) -> JsonObject:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("a key is given twice")
    return fields


def _finite(digits: str) -> float | None:
    number = float(digits)
    return number if math.isfinite(number) else None


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def _query(sent: JsonObject) -> str:
    """The words in a reply's `lookup`. Empty if it has none, or only a way of saying so."""
    words = " ".join(_words_in(sent.get("lookup"), MAX_DEPTH))
    return "" if NOTHING.fullmatch(words[:QUOTED_CHARS]) else words


def _words_in(value: Any, levels: int) -> list[str]:
    """The texts in a value, which a model may wrap in a list or in `{"query": ...}`."""
    if isinstance(value, str):
        return [value.strip()] if value.strip() else []
    if type(value) in (int, float) and value:  # a house number, say; true and 0 name nothing
        return [str(value)]
    if isinstance(value, dict):
        value = list(value.values())
    words = []
    if isinstance(value, list) and levels:
        for item in value:
            words += _words_in(item, levels - 1)
    return words


def _asks_for_something(found: JsonObject) -> bool:
    return any(map(_is_command, found))


def _asks_or_looks_up(found: JsonObject) -> bool:
    sent = {_plain_key(key): value for key, value in found.items()}
    return _asks_for_something(sent) or bool(_query(sent))


def _is_command(key: str) -> bool:
    words = WORD.findall(_plain_key(key))
    if any(map(TALKING_WORD.fullmatch, words)):
        return False
    return any(map(COMMAND_WORD.fullmatch, words))


def _button(field: str, value: Any, node: JsonObject) -> str:
    button = _option(value, node)
    if button is None:
        raise ValueError(f"{field}: give one of {', '.join(node['enum'])}")
    return button


def _further_buttons(value: Any, node: JsonObject | None) -> list[str]:
    if not value or node is None:
        return []
    if not isinstance(value, list) or len(value) > node["maxItems"]:
        raise ValueError(f"then: give a list of at most {node['maxItems']} buttons")
    return [_button("then", item, node["items"]) for item in value]


def _observation(value: Any, fields: JsonObject) -> JsonObject:
    seen = value if isinstance(value, dict) else {"change": value}
    seen = {_plain_key(key): item for key, item in seen.items()}
    return {
        "screen": _option(seen.get("screen"), fields["screen"]) or "unknown",
        "landmarks": _texts(seen.get("landmarks")),
        "change": _text(seen.get("change")),
        "place": _text(seen.get("place")),
        "certainty": _option(seen.get("certainty"), fields["certainty"]) or "low",
    }


def _claims(value: Any, node: JsonObject) -> list[str]:
    """Each claimed milestone once. A name that the study does not list claims nothing."""
    names = list(dict.fromkeys(_texts(value)))
    if "enum" not in node["items"]:
        return names[: node["maxItems"]]
    known = [_option(name, node["items"]) for name in names]
    return list(dict.fromkeys(filter(None, known)))


def _memory(value: Any, node: JsonObject | None) -> Any:
    """The memory's part, sound or not. Null if there is no such object."""
    if node is None or not isinstance(value, dict) or _is_deeper(value, MAX_DEPTH):
        return None
    return _respelled(value, node)


def _is_deeper(value: Any, levels: int) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    if not isinstance(value, list):
        return False
    return levels == 0 or any(_is_deeper(item, levels - 1) for item in value)


def _respelled(value: Any, node: JsonObject) -> Any:
    """The value, with each enum in it spelled as the schema has it."""
    for alternative in node.get("anyOf", []):
        value = _respelled(value, alternative)
    if "enum" in node:
        return _option(value, node) or value
    if isinstance(value, list) and "items" in node:
        return [_respelled(item, node["items"]) for item in value]
    if isinstance(value, dict) and "properties" in node:
        fields = node["properties"]
        return {key: _respelled(item, fields.get(key, {})) for key, item in value.items()}
    return value


def _option(value: Any, node: JsonObject) -> str | None:
    """The option of an enum that a value names, whatever its case and outer spaces."""
    if not isinstance(value, str):
        return None
    if value in node["enum"]:
        return value
    wanted = value.strip().lower()
    for option in node["enum"]:
        if isinstance(option, str) and option.lower() == wanted:
            return option
    return None


def _texts(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [_text(item) for item in items if item is not None]


def _text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else compact(value)
