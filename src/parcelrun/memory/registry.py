"""The built-in memories by name. To add one, extend `BuiltInMemory` and list it here."""

import math
from collections import ChainMap
from typing import Any, cast

from parcelrun import limits
from parcelrun.errors import BadInput
from parcelrun.evidence.plan import PlannedCondition
from parcelrun.manifest.load import suggestion
from parcelrun.manifest.study import AgentSettings, Condition
from parcelrun.memory.facts import Facts
from parcelrun.memory.folder import Folder
from parcelrun.memory.history import Album, Context, History, Retrieval, Summary, Window
from parcelrun.memory.libraries import LangMem, Mem0
from parcelrun.memory.notes import Notes, State
from parcelrun.memory.protocol import BuiltInMemory, Caps, MemorySystem, shared_caps
from parcelrun.memory.service import Service
from parcelrun.plugins.load import load_class

BUILT_IN: dict[str, type[BuiltInMemory]] = {
    "window": Window,
    "state": State,
    "facts": Facts,
    "summary": Summary,
    "history": History,
    "notes": Notes,
    "retrieval": Retrieval,
    "album": Album,
    "context": Context,
    "mem0": Mem0,
    "langmem": LangMem,
}
# With those that need something of the user's: an outside agent, or a server.
KNOWN: ChainMap[str, type[BuiltInMemory]] = ChainMap(
    BUILT_IN, {"files": Folder, "service": Service}
)


def memory_traits(name: str) -> type[BuiltInMemory]:
    """The class that states the traits of the memory of this name: for a plug-in, the defaults."""
    return KNOWN.get(name, BuiltInMemory)


def caps_for(name: str, settings: AgentSettings) -> Caps:
    """The caps that bind the memory of this name."""
    if memory_traits(name).is_folder:
        return Caps(records=limits.FOLDER_FILES, chars=math.inf, images=0, lookups=0)
    if setting := memory_traits(name).own_cap:
        most = getattr(settings, setting)
        return Caps(records=most, chars=math.inf, images=most, lookups=settings.max_lookups)
    return shared_caps(settings)


def make_memory(condition: Condition | PlannedCondition, settings: AgentSettings) -> MemorySystem:
    """Build a condition's memory at the version of its plan if there is one. Raises BadInput."""
    name = condition.memory
    if name not in KNOWN and ":" not in name:
        hint = suggestion(name, list(KNOWN))
        raise BadInput(f"The condition '{condition.id}' has an unknown memory '{name}'; {hint}")
    make: Any = KNOWN.get(name) or load_class(name)
    try:
        memory = make(settings, **condition.memory_options)
    except TypeError as error:
        raise BadInput(f"memory_options do not fit {name}: {error}") from error
    if isinstance(condition, PlannedCondition) and _is_older(condition):
        memory.version = condition.policy_version
    return cast(MemorySystem, memory)


def policy_version(name: str) -> int | None:
    """This release's version of a built-in memory. Null for any other."""
    return KNOWN[name].version if name in KNOWN else None


def can_play(condition: PlannedCondition) -> bool:
    """Whether a stored condition's memory is a plug-in, or one that this release has unchanged."""
    return condition.policy_version == policy_version(condition.memory) or _is_older(condition)


def _is_older(condition: PlannedCondition) -> bool:
    return condition.policy_version in memory_traits(condition.memory).older_versions


def can_rerun(condition: PlannedCondition) -> bool:
    """Whether this release has, built in, the very memory that a stored condition played with.

    One that runs on a library cannot be run from the record alone.
    """
    return condition.memory in BUILT_IN and not condition.stateful and can_play(condition)
