"""From a condition to its policy."""

from collections.abc import Callable

from parcelrun.errors import BadInput
from parcelrun.manifest.study import AgentSettings, Condition
from parcelrun.memory.facts import Facts
from parcelrun.memory.history import History
from parcelrun.memory.protocol import MemoryPolicy
from parcelrun.memory.state import State
from parcelrun.memory.summary import Summary
from parcelrun.memory.window import Window
from parcelrun.plugins import load_class

BUILT_IN: dict[str, Callable[..., MemoryPolicy]] = {
    "window": Window,
    "state": State,
    "facts": Facts,
    "summary": Summary,
    "history": History,
}


def make_policy(condition: Condition, settings: AgentSettings) -> MemoryPolicy:
    kind = BUILT_IN.get(condition.memory) or load_class(condition.memory)
    try:
        policy: MemoryPolicy = kind(settings, **condition.memory_options)
    except TypeError as error:
        raise BadInput(f"memory_options do not fit {condition.memory}: {error}") from error
    return policy
