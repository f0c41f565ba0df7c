"""From a YAML or JSON file to validated settings, or to one clear message."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from pydantic import (
    BaseModel,
    ConfigDict,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from parcelrun import limits
from parcelrun.errors import BadInput

# What every block of settings shares.

# Safe as a file name on every platform.
Identifier = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-fA-F]{64}$", to_lower=True)]
STORED = "stored"  # the validation context of settings that are read from a frozen study


def is_stored(info: ValidationInfo) -> bool:
    """Whether these settings were frozen earlier, so that today's rules for input must not bind."""
    return bool(info.context == STORED)


def suggestion(word: str, known: list[str]) -> str:
    """Advice for a mistyped word: the nearest known one, or else all of them."""
    close = difflib.get_close_matches(word.lower(), [name.lower() for name in known], n=1)
    spelling = {name.lower(): name for name in known}
    return f"did you mean '{spelling[close[0]]}'?" if close else f"use one of {', '.join(known)}"


class Settings(BaseModel):
    """A block that a person types. It forgives case, names a mistyped key and fills a blank."""

    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        str_strip_whitespace=True,
        serialize_by_alias=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _catch_slips(cls, data: Any, info: ValidationInfo) -> Any:
        if not isinstance(data, dict):
            return data
        known = {field.alias or name: field.annotation for name, field in cls.model_fields.items()}
        for key, value in data.items():
            if key not in known:
                raise ValueError(f"unknown key '{key}'; {suggestion(str(key), list(known))}")
            if isinstance(value, bool) and known[key] is not bool:
                raise ValueError(f"{key} cannot be true or false")  # it would pass as 1 or 0
        if not is_stored(info):
            data = {key: value for key, value in data.items() if value is not None}
        return {key: respell(value, _keywords(known[key])) for key, value in data.items()}


def respell(value: Any, keywords: list[str]) -> Any:
    """The value, or each item of a list, spelt as the keyword that it equals but for case."""
    if isinstance(value, list) and keywords:
        return [respell(item, keywords) for item in value]
    typed = value.strip().lower() if isinstance(value, str) else None
    return next((word for word in keywords if word.lower() == typed), value)


def _keywords(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return [word for word in get_args(annotation) if isinstance(word, str)]
    return [word for part in get_args(annotation) for word in _keywords(part)]


# Finds typing slips that are valid YAML, and so would silently drop or change a setting.

FREE_FORM = ("options", "memory_options")  # no list of known keys guards what is in these
NEVER_BLANK = ("max_cost", "base_url", "api_key_env")  # a default here risks money or a key
NAMES = ("name", "id", "experiment_id")

SQUEEZED = re.compile(r"(?:^|\s)([A-Za-z_]\w*) ?[:=][^/]")  # max_cost:5, but no URL
COMMA_NUMBER = re.compile(r"-?\d+(,\d+)+(\.\d+)?")
THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[,.]\d{3}(\.\d+)?")
COUNT_KEY = re.compile(r"pairs|(\w+_)?max_(?!cost)\w+")
NEEDLESS_ZERO = re.compile(r"0\d+|\d+\.\d+0")
YES_OR_NO = re.compile(r"yes|no|on|off", re.IGNORECASE)


@dataclass(frozen=True)
class Slip:
    """A likely slip. Its message names a key and never a value, which may be a secret."""

    node: Node
    message: str


@dataclass(frozen=True)
class _Place:
    """A value, and the key that it is under."""

    node: Node
    key: str
    free_form: bool


def find_slips(document: Node) -> Iterator[Slip]:
    """The slips in a parsed file."""
    places = [_Place(document, "the file", free_form=False)]
    seen = set()  # an alias repeats a node
    while places:
        place = places.pop()
        if place in seen:
            continue
        seen.add(place)
        if isinstance(place.node, MappingNode):
            yield from _mapping_slips(place)
            for key, value in place.node.value:
                holds_options = key.value in FREE_FORM and not isinstance(value, ScalarNode)
                places.append(_Place(value, _name(key), place.free_form or holds_options))
        elif isinstance(place.node, SequenceNode):
            yield from _list_slips(place)
            places += [_Place(item, place.key, place.free_form) for item in place.node.value]
        elif problem := _value_problem(place):
            yield Slip(place.node, f"{place.key} {problem}")


def _mapping_slips(place: _Place) -> Iterator[Slip]:
    keys: list[str] = []
    for key, value in place.node.value:
        squeezed = SQUEEZED.match(_unquoted(key) or "")
        runs_on = value.end_mark.line > key.end_mark.line
        if not squeezed and runs_on:
            squeezed = SQUEEZED.search(_unquoted(value) or "")
        if squeezed:
            yield Slip(key, f"write a colon and then a space after {squeezed[1]}")
        elif place.node.flow_style and _unquoted(value) == "":  # type: ignore[attr-defined]
            yield Slip(key, _no_value(_name(key), keys))
        elif str(key.value) in keys:  # the library misses these beside a merge key
            yield Slip(key, f"{key.value} is given twice")
        keys.append(str(key.value))


def _no_value(key: str, earlier: list[str]) -> str:
    if not earlier:
        return f"{key} has no value; write it as key: value"
    if key[:1].isdigit():
        return f"the number for {earlier[-1]} has a comma; write it as 1000 or 0.5"
    return (
        f"{key} has no value; write it as key: value, "
        f"or put the text of {earlier[-1]} in quotes if it holds a comma"
    )


def _list_slips(place: _Place) -> Iterator[Slip]:
    for first, second in pairwise(place.node.value):
        touching = second.start_mark.index == first.end_mark.index + 1
        if touching and THOUSANDS.fullmatch(f"{_unquoted(first)},{_unquoted(second)}"):
            yield Slip(
                first,
                f"{place.key} has a comma that may be inside a number; "
                "write one number as 1000, and put a space between two",
            )


def _value_problem(place: _Place) -> str | None:
    text = _unquoted(place.node)
    if text is None:
        return None
    if text == "" and (place.free_form or place.key in NEVER_BLANK):
        return "is blank; give it a value, or remove it"
    if COUNT_KEY.fullmatch(place.key) and "." in text and THOUSANDS.fullmatch(text):
        return "has a point that may mark thousands; write it as 1000 or 1.5"
    if place.key in NAMES and NEEDLESS_ZERO.fullmatch(text):
        return "would lose a zero as a number; put it in quotes"
    if place.free_form and COMMA_NUMBER.fullmatch(text):
        return "has a comma; write a number as 1000 or 0.5, and put text in quotes"
    if place.free_form and YES_OR_NO.fullmatch(text):
        return "would be read as text; write true or false, or put it in quotes"
    return None


def _unquoted(node: Node) -> str | None:
    """A value as it was typed. Null if it is in quotes, or is a block or a list."""
    return str(node.value) if isinstance(node, ScalarNode) and not node.style else None


def _name(key: Node) -> str:
    """A key's first word. More may be a value that lacks its colon."""
    return str(key.value).partition(" ")[0] if isinstance(key, ScalarNode) else "a key"


# From a YAML or JSON file to validated settings, or to one clear message.

Loaded = TypeVar("Loaded", bound=BaseModel)
UNSEEN = {
    b"\n\t": "indent with spaces, not tabs",
    "\N{NO-BREAK SPACE}".encode(): "the file has a no-break space; type a plain one",
    b"```": "remove the ``` lines",
}


def load(path: Path, kind: type[Loaded], what: str = "manifest") -> Loaded:
    """Read and validate a user's file. `what` names its kind in messages."""
    return validate(read_yaml(path, what), kind, str(path))


def read_yaml(path: Path, what: str = "manifest") -> dict[str, Any]:
    """The keys and values of a YAML or JSON file, within the limits. Raises BadInput."""
    source = limits.read_limited(path, limits.MANIFEST_BYTES, what)
    try:
        _refuse_deep_nesting(source)
        data = YAML(typ="safe", pure=True).load(source)
        if not isinstance(data, dict):
            raise ValueError("expected keys and values, such as 'design: memory'")
        expanded = dict(_expanded(data, 0, count(1)))
        for slip in find_slips(YAML(typ="safe", pure=True).compose(source)):
            raise BadInput(f"{path}, line {slip.node.start_mark.line + 1}: {slip.message}")
        return expanded
    except YAMLError as error:
        # The library's own message quotes the line, which may hold a pasted key.
        mark = getattr(error, "problem_mark", None)
        problem = str(getattr(error, "problem", None) or error).partition(" with value")[0]
        problem += "".join(f" ({hint})" for sign, hint in UNSEEN.items() if sign in source)
        where = f"{path}, line {mark.line + 1}" if mark else path
        raise BadInput(f"{where}: {problem}") from None
    except (ValueError, TypeError, LookupError, AssertionError) as error:
        raise BadInput(f"{path}: {error}") from None


def validate(data: object, kind: type[Loaded], source: str) -> Loaded:
    """`data` as settings of this kind. Raises BadInput, naming `source`."""
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        raise BadInput(f"{source}: {explain(error)}") from None


def explain(error: ValidationError) -> str:
    """The first few problems, each with its place. Never the value: it may be a secret."""
    problems: dict[str, str] = {}
    for problem in error.errors(include_url=False, include_input=False)[:5]:
        place = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in problem["loc"])
        message = problem["msg"].removeprefix("Value error, ")
        # An aliased block repeats its custom messages; once is enough.
        key = message if problem["type"] == "value_error" else place
        problems.setdefault(key, f"{place.lstrip('.')}: {message}" if place else message)
    return "; ".join(problems.values())


def _refuse_deep_nesting(source: bytes) -> None:
    depth = 0
    for event in YAML(typ="safe", pure=True).parse(source):
        if isinstance(event, CollectionStartEvent):
            depth += 1
        elif isinstance(event, CollectionEndEvent):
            depth -= 1
        if depth > limits.MANIFEST_DEPTH:
            raise ValueError(f"nested deeper than the limit of {limits.MANIFEST_DEPTH}")


def _expanded(value: Any, depth: int, values: Iterator[int]) -> Any:
    """Expand aliases within the limits."""
    if next(values) > limits.MANIFEST_VALUES or depth > limits.MANIFEST_DEPTH:
        raise ValueError(
            f"over the limit of {limits.MANIFEST_VALUES:,} values or {limits.MANIFEST_DEPTH} levels"
        )
    if isinstance(value, dict):
        return {key: _expanded(item, depth + 1, values) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item, depth + 1, values) for item in value]
    return value
