"""The memories that keep past decisions: not at all, as text, whole, or summarised."""

from parcelrun.evidence.events import Entry, MemoryChange, compact
from parcelrun.manifest.study import AgentSettings
from parcelrun.memory.protocol import BuiltInMemory, Store, Turn, evict, fits

SUMMARY = "summary"  # its key
MAX_INTERVALS = 4  # of decisions in one question, which must not grow while summaries fail
SUMMARY_LIMIT = "at most {limit} characters"  # the scripted reader finds its limit by these words
QUESTION = (
    "You are playing a game. Below are your summary so far and the decisions since. Write one new "
    "summary of " + SUMMARY_LIMIT + ". Keep what you will need later: what is done, what is "
    "left, names, places and routes.\n{material}"
)


class Window(BuiltInMemory):
    """The baseline, with no store: nothing passes between decisions but the working window."""

    instructions = "`memory` is always empty."

    def __init__(self, settings: AgentSettings) -> None:
        pass

    def read(self, store: Store) -> list[str]:
        """Nothing."""
        return []

    def write(self, store: Store, turn: Turn) -> list[MemoryChange]:
        """No changes."""
        return []


class History(BuiltInMemory):
    """Shows every past decision as text, the oldest dropped at the caps."""

    always_changing = True

    def __init__(self, settings: AgentSettings) -> None:
        self.settings = settings
        self.instructions = (
            "`memory` lists your past decisions, oldest first. Beyond "
            f"{settings.memory_max_records} records or {settings.memory_max_chars} characters, "
            "the oldest are dropped."
        )

    def write(self, store: Store, turn: Turn) -> list[MemoryChange]:
        """Add this decision, and evict the oldest that no longer fit."""
        added, after = _append(store, turn)
        return [added, *evict(after, list(after), self.settings)]


class Context(BuiltInMemory):
    """The long-context control: shows every past reply with the screenshot that it answered."""

    own_cap = "context_decisions"
    always_changing = True

    def __init__(self, settings: AgentSettings) -> None:
        self.most = settings.context_decisions
        self.instructions = (
            "`memory` lists your past replies, oldest first, each with the screenshot that it "
            f"answered: `screenshot` is the number of its picture. Beyond {self.most}, the oldest "
            "are dropped."
        )

    def write(self, store: Store, turn: Turn) -> list[MemoryChange]:
        """Add this decision, and evict the oldest if the store is full."""
        reply = turn.reply.model_dump(include={"reason", "completed_milestones"})
        entry = Entry(content=turn.digest | reply, screenshot=turn.frame_sha256)
        changes = [MemoryChange(operation="add", key=_key(turn.step), entry=entry)]
        if len(store) >= self.most:
            changes.append(MemoryChange(operation="evict", key=next(iter(store))))
        return changes


class Summary(BuiltInMemory):
    """Shows one summary and the decisions since, which the model folds into it in a billed call.

    A decision leaves the store only once a summary has taken it in.
    """

    version = 2
    always_changing = True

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
        summary = [SUMMARY] if SUMMARY in store else []
        shown: list[str] = []
        for key in reversed(_waiting(store)):
            if not fits((store[each] for each in [*summary, key, *shown]), self.settings):
                break
            shown.insert(0, key)
        return summary + shown

    def write(self, store: Store, turn: Turn) -> list[MemoryChange]:
        """Add this decision, and fold those that wait into the summary if that is due."""
        added, after = _append(store, turn)
        is_due = len(_waiting(after)) >= self.settings.summary_interval
        if is_due or not fits(after.values(), self.settings):
            return [added, *self._summarise(after, turn)]
        return [added]

    def _summarise(self, store: Store, turn: Turn) -> list[MemoryChange]:
        folded = _waiting(store)[: MAX_INTERVALS * self.settings.summary_interval]
        so_far = store[SUMMARY].content[SUMMARY] if SUMMARY in store else ""
        decisions = [store[key].content for key in folded]
        material = compact({"summary": so_far, "decisions": decisions})
        # Half the cap, since models overshoot and JSON escapes count.
        limit = self.settings.memory_max_chars // 2
        text = turn.ask(QUESTION.format(limit=limit, material=material)) or ""
        entry = Entry(content={SUMMARY: text})
        if not text.strip() or not fits([entry], self.settings):
            return [MemoryChange(operation="summarise", key=SUMMARY, rejected="no usable summary")]
        evicted = [MemoryChange(operation="evict", key=key) for key in folded]
        return [MemoryChange(operation="summarise", key=SUMMARY, entry=entry), *evicted]


def _append(store: Store, turn: Turn) -> tuple[MemoryChange, dict[str, Entry]]:
    """The change that adds a decision as text, and the store after it."""
    key = _key(turn.step)
    entry = Entry(content=turn.digest)
    return MemoryChange(operation="add", key=key, entry=entry), {**store, key: entry}


def _waiting(store: Store) -> list[str]:
    """The decisions that no summary has taken in, oldest first."""
    return [key for key in store if key != SUMMARY]


def _key(number: int) -> str:
    return f"d{number}"
