"""The memories that only carry past decisions: none, as text, whole, or summarised."""

from parcelrun.evidence.events import Entry, MemoryChange, compact
from parcelrun.manifest.study import AgentSettings
from parcelrun.memory.protocol import LONG_CONTEXT, Part, Store, Turn, caps_for, evict, fits

# The baseline: nothing passes between decisions but the working window.


class Window:
    """A policy with no store."""

    instructions = "`memory` is always empty."
    part: type[Part] | None = None

    def __init__(self, settings: AgentSettings) -> None:
        pass

    def read(self, store: Store) -> list[str]:
        """Nothing."""
        return []

    def write(self, store: Store, turn: Turn) -> list[MemoryChange]:
        """No changes."""
        return []


# The upper control: every past decision as text, the oldest dropped at the caps.


class History:
    """A policy that stores each decision, and shows them all."""

    part: type[Part] | None = None

    def __init__(self, settings: AgentSettings) -> None:
        self.settings = settings
        self.instructions = (
            "`memory` lists your past decisions, oldest first. Beyond "
            f"{settings.memory_max_records} records or {settings.memory_max_chars} characters, "
            "the oldest are dropped."
        )

    def read(self, store: Store) -> list[str]:
        """Every stored decision, oldest first."""
        return list(store)

    def write(self, store: Store, turn: Turn) -> list[MemoryChange]:
        """Add this decision, and evict the oldest that no longer fit."""
        key = f"d{turn.step}"
        entry = Entry(content=turn.digest)
        after = {**store, key: entry}
        added = MemoryChange(operation="add", key=key, entry=entry)
        return [added, *evict(after, list(after), self.settings)]


# The long-context control: every past screenshot and reply, in order, up to a cap of its own.


class Context:
    """A policy that stores each reply with the screenshot that it answered, and shows them all."""

    part: type[Part] | None = None

    def __init__(self, settings: AgentSettings) -> None:
        self.most = caps_for(LONG_CONTEXT, settings).records
        self.instructions = (
            "`memory` lists your past replies, oldest first, each with the screenshot that it "
            f"answered: `screenshot` is the number of its picture. Beyond {self.most}, the oldest "
            "are dropped."
        )

    def read(self, store: Store) -> list[str]:
        """Every stored decision, oldest first."""
        return list(store)

    def write(self, store: Store, turn: Turn) -> list[MemoryChange]:
        """Add this decision, and evict the oldest if the store is full."""
        reply = turn.reply.model_dump(include={"reason", "completed_milestones"})
        entry = Entry(content=turn.digest | reply, screenshot=turn.frame_sha256)
        changes = [MemoryChange(operation="add", key=f"d{turn.step}", entry=entry)]
        if len(store) >= self.most:
            changes.append(MemoryChange(operation="evict", key=next(iter(store))))
        return changes


# The model compresses its old history at a fixed interval, in a billed call.

KEY = "summary"
MAX_INTERVALS = 4  # of decisions in one question, which must not grow while summaries fail
QUESTION = (
    "You are playing a game. Below are your summary so far and the decisions since. Write one new "
    "summary of at most {limit} characters. Keep what you will need later: what is done, what is "
    "left, names, places and routes.\n{material}"
)


class Summary:
    """A policy that shows one summary and the decisions since, which the model folds into it.

    A decision leaves the store only once a summary has taken it in.
    """

    part: type[Part] | None = None

    def __init__(self, settings: AgentSettings) -> None:
        self.settings = settings
        self.instructions = (
            "`memory` holds a summary of your older decisions, and then each decision since. You "
            f"are asked to rewrite the summary after every {settings.summary_interval} decisions, "
            f"or sooner if `memory` would pass {settings.memory_max_records} records or "
            f"{settings.memory_max_chars} characters."
        )

    def read(self, store: Store) -> list[str]:
        """The summary, then the decisions since. After failed summaries, the newest that fit."""
        summary = [KEY] if KEY in store else []
        shown: list[str] = []
        for key in reversed(_waiting(store)):
            if not fits((store[each] for each in [*summary, key, *shown]), self.settings):
                break
            shown.insert(0, key)
        return summary + shown

    def write(self, store: Store, turn: Turn) -> list[MemoryChange]:
        """Add this decision, and fold those that wait into the summary if that is due."""
        key = f"d{turn.step}"
        entry = Entry(content=turn.digest)
        added = MemoryChange(operation="add", key=key, entry=entry)
        after = {**store, key: entry}
        is_due = len(_waiting(after)) >= self.settings.summary_interval
        if is_due or not fits(after.values(), self.settings):
            return [added, *self._summarise(after, turn)]
        return [added]

    def _summarise(self, store: Store, turn: Turn) -> list[MemoryChange]:
        folded = _waiting(store)[: MAX_INTERVALS * self.settings.summary_interval]
        so_far = store[KEY].content[KEY] if KEY in store else ""
        decisions = [store[key].content for key in folded]
        material = compact({"summary": so_far, "decisions": decisions})
        # Half the cap, since models overshoot and JSON escapes count.
        limit = self.settings.memory_max_chars // 2
        text = turn.ask(QUESTION.format(limit=limit, material=material)) or ""
        entry = Entry(content={KEY: text})
        if not text.strip() or not fits([entry], self.settings):
            return [MemoryChange(operation="summarise", key=KEY, rejected="no usable summary")]
        evicted = [MemoryChange(operation="evict", key=key) for key in folded]
        return [MemoryChange(operation="summarise", key=KEY, entry=entry), *evicted]


def _waiting(store: Store) -> list[str]:
    """The decisions that no summary has taken in, oldest first."""
    return [key for key in store if key != KEY]
