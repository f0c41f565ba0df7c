"""Every past decision, without limit, shown only when a lookup finds it."""

import re
import sqlite3
import weakref
from itertools import pairwise

from parcelrun.evidence.events import Entry, MemoryChange, Observation
from parcelrun.manifest.study import AgentSettings
from parcelrun.memory.protocol import BuiltInMemory, Lookup, Store, Turn, shared_caps

MAX_RESULTS = 8  # of one lookup
WORD = re.compile(r"[^\W_]+")
# Nearly every text has these, so they would slow a search and tell it nothing.
COMMON = re.compile(
    r"a|an|and|are|at|did|do|does|for|from|how|i|in|is|it|me|my|of|on|or|s|that|the|these|this|to"
    r"|was|were|what|when|where|which|who|with|you"
)
MAX_WORDS = 32  # of a query


class Retrieval(BuiltInMemory):
    """Stores every decision as text, without limit, and shows those that a lookup finds."""

    keeps_screenshots = False

    def __init__(self, settings: AgentSettings) -> None:
        self.caps = shared_caps(settings)
        self.instructions = (
            "Every past decision is kept: its `observation`, `actions` and `goal`. `memory` is "
            "empty, since you see them only by a lookup. It matches words, not meanings, so write "
            "in `observation` the names and facts that you may need. A lookup gives up to "
            f"{MAX_RESULTS} of the best matches, oldest first."
        )
        if self.keeps_screenshots:
            self.instructions += (
                " Each comes with the screenshot that you saw then: `screenshot` is the number "
                "of its picture."
            )
        # A cache of the store, which any new memory builds again from the store alone.
        self._index = WordIndex()
        self._last_indexed: Entry | None = None

    def read(self, store: Store) -> list[str]:
        """Nothing, until the agent asks."""
        return []

    def search(self, store: Store, lookup: Lookup) -> list[Entry]:
        """The best matches, oldest first. They leave room under the caps for the other lookups."""
        self._catch_up(store)
        numbers = self._index.best(lookup.query, MAX_RESULTS)
        kept = self.caps.share_of([store[_key(number)] for number in numbers])
        return [store[_key(number)] for number in sorted(numbers[: len(kept)])]

    def write(self, store: Store, turn: Turn) -> list[MemoryChange]:
        """Add this decision."""
        screenshot = turn.frame_sha256 if self.keeps_screenshots else None
        entry = Entry(content=turn.digest, screenshot=screenshot)
        return [MemoryChange(operation="add", key=_key(len(store)), entry=entry)]

    def _catch_up(self, store: Store) -> None:
        """Index what the store has gained. It only grows, so its other entries are not read."""
        if store.get(_key(self._index.size - 1)) is not self._last_indexed:  # another store
            self._index = WordIndex()
            self._last_indexed = None
        for number in range(self._index.size, len(store)):
            self._last_indexed = store[_key(number)]
            self._index.add(_words(self._last_indexed))


class Album(Retrieval):
    """The same, and each decision that a lookup finds comes with its screenshot."""

    keeps_screenshots = True


class WordIndex:
    """A full-text index, in SQLite's FTS5, of texts numbered from 0."""

    def __init__(self) -> None:
        self.size = 0
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self._database.execute(
            "CREATE VIRTUAL TABLE texts USING fts5(text, content='', tokenize='porter unicode61')"
        )

    def add(self, text: str) -> None:
        """Add a text under the next number."""
        self._database.execute("INSERT INTO texts(rowid, text) VALUES (?, ?)", (self.size, text))
        self.size += 1

    def best(self, query: str, most: int) -> list[int]:
        """The numbers of the best matches by BM25, best first. A tie goes to the newer text."""
        terms = _terms(query)
        if not terms:
            return []
        # Quoted, or a query's own words would be read as syntax. Rounded, or the last bit of a
        # logarithm could order two texts differently on the machine that verifies them.
        rows = self._database.execute(
            "SELECT rowid FROM texts WHERE texts MATCH ? "
            "ORDER BY round(bm25(texts), 9), rowid DESC LIMIT ?",
            (" OR ".join(f'"{term}"' for term in terms), most),
        )
        return [number for (number,) in rows]


def _terms(query: str) -> list[str]:
    """A query's words, and each two in a row, so that "red kettle" beats a red lamp by a kettle."""
    words = WORD.findall(query.lower())[:MAX_WORDS]
    telling = [word for word in words if not COMMON.fullmatch(word)]
    terms = list(telling or words)
    for first, second in pairwise(words):
        if first in telling and second in telling:
            terms.append(f"{first} {second}")
    return list(dict.fromkeys(terms))


def _key(number: int) -> str:
    return f"d{number}"


def _words(entry: Entry) -> str:
    """What the agent wrote in its own words. The names of fields would match every entry."""
    seen = Observation.model_validate(entry.content["observation"])
    return "\n".join([*seen.landmarks, seen.change, seen.place, str(entry.content["goal"])])
