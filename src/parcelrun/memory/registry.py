"""From a condition to its policy."""

from collections.abc import Callable
from dataclasses import dataclass

from parcelrun.errors import BadInput
from parcelrun.evidence.plan import PlannedCondition
from parcelrun.manifest.load import suggestion
from parcelrun.manifest.study import AgentSettings, Condition
from parcelrun.memory.facts import Facts
from parcelrun.memory.history import Context, History, Summary, Window
from parcelrun.memory.libraries import LangMem, Mem0
from parcelrun.memory.notes import Notes, State
from parcelrun.memory.protocol import MemorySystem
from parcelrun.memory.retrieval import Album, Retrieval
from parcelrun.plugins.load import load_class


@dataclass(frozen=True)
class BuiltIn:
    """A policy that ships with Parcelrun."""

    make: Callable[..., MemorySystem]
    version: int  # raise it when its reads or writes change; its instructions are free to


BUILT_IN = {
    "window": BuiltIn(Window, version=1),
    "state": BuiltIn(State, version=1),
    "facts": BuiltIn(Facts, version=1),
    "summary": BuiltIn(Summary, version=2),
    "history": BuiltIn(History, version=1),
    "notes": BuiltIn(Notes, version=1),
    "retrieval": BuiltIn(Retrieval, version=1),
    "album": BuiltIn(Album, version=1),
    "context": BuiltIn(Context, version=1),
    "mem0": BuiltIn(Mem0, version=1),
    "langmem": BuiltIn(LangMem, version=1),
}


def make_memory(condition: Condition | PlannedCondition, settings: AgentSettings) -> MemorySystem:
    """Build a condition's policy as this release has it. Raises BadInput."""
    name = condition.memory
    if name in BUILT_IN:
        make = BUILT_IN[name].make
    elif ":" in name:
        make = load_class(name)
    else:
        hint = suggestion(name, list(BUILT_IN))
        raise BadInput(f"The condition '{condition.id}' has an unknown policy '{name}'; {hint}")
    try:
        return make(settings, **condition.memory_options)
    except TypeError as error:
        raise BadInput(f"memory_options do not fit {name}: {error}") from error


def policy_version(name: str) -> int | None:
    """This release's version of a built-in policy. Null for any other."""
    return BUILT_IN[name].version if name in BUILT_IN else None


def can_rerun(condition: PlannedCondition) -> bool:
    """Whether this release has, built in, the very policy that a stored condition played with.

    One that runs on a library cannot be run from the record alone.
    """
    if condition.stateful:
        return False
    version = policy_version(condition.memory)
    return version is not None and version == condition.policy_version
