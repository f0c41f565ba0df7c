"""From a YAML or JSON file to validated settings, or to one clear message.

A message names a key and never a value, which may be an API key.
"""

import difflib
import re
from collections.abc import Iterator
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
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from parcelrun import limits
from parcelrun.errors import BadInput

# Safe as a file name on every platform.
Identifier = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-fA-F]{64}$", to_lower=True)]
STORED = "stored"  # the validation context of settings that are read from a frozen study
Loaded = TypeVar("Loaded", bound=BaseModel)

FREE_FORM = {"options", "memory_options"}  # no list of known keys guards what is in these
NEVER_BLANK = ("max_cost", "base_url", "api_key_env")  # a default here risks money or a key
NAMES = ("name", "id", "experiment_id")
SQUEEZED = re.compile(r"(?:^|\s)([A-Za-z_]\w*) ?[:=][^/]")  # max_cost:5, but no URL
COMMA_NUMBER = re.compile(r"-?\d+(,\d+)+(\.\d+)?")
THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[,.]\d{3}(\.\d+)?")
COUNT_KEY = re.compile(r"pairs|(\w+_)?max_(?!cost)\w+")
NEEDLESS_ZERO = re.compile(r"0\d+|\d+\.\d+0")
YES_OR_NO = re.compile(r"yes|no|on|off", re.IGNORECASE)
# Why a file may not be YAML, though it looks right.
UNSEEN = {
    b"\n\t": "indent with spaces, not tabs",
    "\N{NO-BREAK SPACE}".encode(): "the file has a no-break space; type a plain one",
    b"```": "remove the ``` lines",
}
TOO_LARGE = f"over the limit of {limits.MANIFEST_VALUES:,} values or {limits.MANIFEST_DEPTH} levels"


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
    def _check_keys(cls, data: Any, info: ValidationInfo) -> Any:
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
        return {key: _respell(value, _keywords(known[key])) for key, value in data.items()}


def load(path: Path, kind: type[Loaded], what: str = "manifest") -> Loaded:
    """Read and validate a user's file. `what` names its kind in messages."""
    return validate(read_yaml(path, what), kind, str(path))


def read_yaml(path: Path, what: str = "manifest") -> dict[str, Any]:
    """The keys and values of a YAML or JSON file, within the limits. Raises BadInput."""
    return parse_yaml(limits.read_limited(path, limits.MANIFEST_BYTES, what), path)


def parse_yaml(source: bytes, path: Path | str) -> dict[str, Any]:
    """The same of a text, which is called `path` in messages."""
    try:
        data = YAML(typ="safe", pure=True).load(source)
        if not isinstance(data, dict):
            raise ValueError("expected keys and values, such as 'design: memory'")
        for node, typo in _typos(YAML(typ="safe", pure=True).compose(source), (), count(1)):
            raise BadInput(f"{path}, line {node.start_mark.line + 1}: {typo}")
        return data
    except RecursionError:
        raise BadInput(f"{path}: {TOO_LARGE}") from None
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
    """The first few problems, each with its place."""
    problems: dict[str, str] = {}
    for problem in error.errors(include_url=False, include_input=False)[:5]:
        place = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in problem["loc"])
        message = problem["msg"].removeprefix("Value error, ")
        # An aliased block repeats its custom messages; once is enough.
        key = message if problem["type"] == "value_error" else place
        problems.setdefault(key, f"{place.lstrip('.')}: {message}" if place else message)
    return "; ".join(problems.values())


def is_stored(info: ValidationInfo) -> bool:
    """Whether these settings were frozen earlier, so that today's rules for input must not bind."""
    return bool(info.context == STORED)


def suggestion(word: str, known: list[str]) -> str:
    """Advice for a mistyped word: the nearest known one, or else all of them."""
    close = difflib.get_close_matches(word.lower(), [name.lower() for name in known], n=1)
    spelling = {name.lower(): name for name in known}
    if close:
        return f"did you mean '{spelling[close[0]]}'?"
    return f"use one of {', '.join(known)}"


def _respell(value: Any, keywords: list[str]) -> Any:
    """The value, or each item of a list, spelt as the keyword that it equals but for case."""
    if isinstance(value, list) and keywords:
        return [_respell(item, keywords) for item in value]
    typed = value.strip().lower() if isinstance(value, str) else None
    return next((word for word in keywords if word.lower() == typed), value)


def _keywords(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return [word for word in get_args(annotation) if isinstance(word, str)]
    return [word for part in get_args(annotation) for word in _keywords(part)]


def _typos(node: Node, keys: tuple[str, ...], values: Iterator[int]) -> Iterator[tuple[Node, str]]:
    """The typos that are valid YAML, and so would silently drop or change a setting.

    `keys` has the key at each level above the node. Aliases are followed, within the limits.
    """
    if next(values) > limits.MANIFEST_VALUES or len(keys) > limits.MANIFEST_DEPTH:
        raise ValueError(TOO_LARGE)
    if isinstance(node, MappingNode):
        names: list[str] = []
        for key, value in node.value:
            if typo := _pair_typo(key, value, names, bool(node.flow_style)):
                yield key, typo
            names.append(str(key.value))
            yield from _typos(value, (*keys, _first_word(key)), values)
    elif isinstance(node, SequenceNode):
        for first, second in pairwise(node.value):
            touching = second.start_mark.index == first.end_mark.index + 1
            if touching and THOUSANDS.fullmatch(f"{_unquoted(first)},{_unquoted(second)}"):
                fix = "write one number as 1000, and put a space between two"
                yield first, f"{keys[-1]} has a comma that may be inside a number; {fix}"
        for item in node.value:
            yield from _typos(item, (*keys, keys[-1]), values)
    elif (text := _unquoted(node)) is not None and (typo := _value_typo(text, keys)):
        yield node, f"{keys[-1]} {typo}"


def _pair_typo(key: Node, value: Node, earlier: list[str], in_braces: bool) -> str | None:
    """What is wrong with a key and its value, given the earlier keys of their block."""
    squeezed = SQUEEZED.match(_unquoted(key) or "")
    if not squeezed and value.end_mark.line > key.end_mark.line:  # it may hold the next line's key
        squeezed = SQUEEZED.search(_unquoted(value) or "")
    if squeezed:
        return f"write a colon and then a space after {squeezed[1]}"
    if in_braces and _unquoted(value) == "":
        name = _first_word(key)
        if earlier and name[:1].isdigit():
            return f"the number for {earlier[-1]} has a comma; write it as 1000 or 0.5"
        fix = "write it as key: value"
        if earlier:
            fix += f", or put the text of {earlier[-1]} in quotes if it holds a comma"
        return f"{name} has no value; {fix}"
    if str(key.value) in earlier:  # the library misses these beside a merge key
        return f"{key.value} is given twice"
    return None


def _value_typo(text: str, keys: tuple[str, ...]) -> str | None:
    """What is wrong with a value that has no quotes."""
    *above, key = keys
    free_form = not FREE_FORM.isdisjoint(above)
    if text == "" and (free_form or key in NEVER_BLANK):
        return "is blank; give it a value, or remove it"
    if COUNT_KEY.fullmatch(key) and "." in text and THOUSANDS.fullmatch(text):
        return "has a point that may mark thousands; write it as 1000 or 1.5"
    if key in NAMES and NEEDLESS_ZERO.fullmatch(text):
        return "would lose a zero as a number; put it in quotes"
    if free_form and COMMA_NUMBER.fullmatch(text):
        return "has a comma; write a number as 1000 or 0.5, and put text in quotes"
    if free_form and YES_OR_NO.fullmatch(text):
        return "would be read as text; write true or false, or put it in quotes"
    return None


def _unquoted(node: Node) -> str | None:
    """A value as it was typed. Null if it is in quotes, or is a block or a list."""
    if isinstance(node, ScalarNode) and not node.style:
        return str(node.value)
    return None


def _first_word(key: Node) -> str:
    """A key's name. Any more may be a value that lacks its colon."""
    if isinstance(key, ScalarNode):
        return str(key.value).partition(" ")[0]
    return "a key"
