"""The memories that keep past decisions: not at all, whole, summarised, or to be looked up."""

import math
import re
import sqlite3
import weakref
from array import array
from collections import defaultdict
from functools import partial
from itertools import pairwise
from typing import cast

import numpy as np
from numpy.typing import NDArray

from parcelrun.errors import BadInput
from parcelrun.evidence.events import Entry, MemoryChange, Observation, compact
from parcelrun.manifest.study import AgentSettings
from parcelrun.memory.protocol import (
    BuiltInMemory,
    Lookup,
    Matches,
    Store,
    Turn,
    evict,
    fits,
    shared_caps,
)

SUMMARY = "summary"  # its key
MAX_INTERVALS = 4  # of decisions in one question, which must not grow while summaries fail
SUMMARY_LIMIT = "at most {limit} characters"  # the scripted reader finds its limit by these words
QUESTION = (
    "You are playing a game. Below are your summary so far and the decisions since. Write one new "
    "summary of " + SUMMARY_LIMIT + ". Keep what you will need later: what is done, what is "
    "left, names, places and routes.\n{material}"
)

WORD = re.compile(r"[^\W_]+")
# Nearly every text has these, so they would slow a search and tell it nothing.
COMMON = re.compile(
    r"a|an|and|are|at|did|do|does|for|from|how|i|in|is|it|me|my|of|on|or|s|that|the|these|this|to"
    r"|was|were|what|when|where|which|who|with|you"
)
MAX_WORDS = 32  # of a query
# Some scripts put no space between words, or none before an ending. Each character is indexed.
LETTERS = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese and Khmer
    "\u3040-\u30ff\uff66-\uff9f"  # Japanese kana
)
SYLLABLES = "\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af\uac00-\ud7a3"  # Han and Hangul
UNSPACED = re.compile(f"[{LETTERS}{SYLLABLES}]")
LETTER = re.compile(f"[{LETTERS}]")  # it tells nothing alone
GAP = -1  # the token between two texts
# BM25's constants, as FTS5 has them.
K1 = 1.2
B = 0.75
LEAST_WEIGHT = 1e-6  # of a term that half of the texts hold, or more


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
        so_far = store[SUMMARY].content if SUMMARY in store else {SUMMARY: ""}
        decisions = [store[key].content for key in folded]
        # A fork may have given the summary any shape.
        material = compact({"summary": so_far.get(SUMMARY, so_far), "decisions": decisions})
        # Half the cap, since models overshoot and JSON escapes count.
        limit = self.settings.memory_max_chars // 2
        text = turn.ask(QUESTION.format(limit=limit, material=material)) or ""
        entry = Entry(content={SUMMARY: text})
        if not text.strip() or not fits([entry], self.settings):
            return [MemoryChange(operation="summarise", key=SUMMARY, rejected="no usable summary")]
        evicted = [MemoryChange(operation="evict", key=key) for key in folded]
        return [MemoryChange(operation="summarise", key=SUMMARY, entry=entry), *evicted]


class Retrieval(BuiltInMemory):
    """Stores every decision as text, without limit, and shows those that a lookup finds."""

    version = 3
    # Neither counts its matches, and 1 takes a run of Chinese, or the like, for one word.
    older_versions = (1, 2)
    keeps_screenshots = False

    def __init__(self, settings: AgentSettings, top_k: int = 8) -> None:
        if type(top_k) is not int or top_k < 1:
            raise BadInput(f"memory_options: top_k must be a whole number from 1, not {top_k!r}.")
        self.top_k = min(top_k, settings.memory_max_records)
        self.caps = shared_caps(settings)
        self.instructions = (
            "Every past decision is kept: its `observation`, `actions` and `goal`. `memory` is "
            "empty, since you see them only by a lookup. It matches words, not meanings, so write "
            "in `observation` the names and facts that you may need. A lookup gives up to "
            f"{top_k} of the best matches, oldest first, and `left_out` counts the other matches. "
            "A decision matches if it has any of your words. It ranks higher for more of them, "
            "for rarer ones, for two in a row and for being short; a tie goes to the newer."
        )
        if self.keeps_screenshots:
            self.instructions += (
                " Each comes with the screenshot that you saw then: `screenshot` is the number "
                "of its picture."
            )
        # A cache of the store, which any new memory builds again from the store alone.
        self._index = WordIndex()
        self._indexed: list[Entry] = []

    def read(self, store: Store) -> list[str]:
        """Nothing, until the agent asks."""
        return []

    def search(self, store: Store, lookup: Lookup) -> list[Entry]:
        """The best matches, oldest first. They leave room under the caps for the other lookups."""
        self._catch_up(store)
        numbers, matched = self._index.best(lookup.query, self.top_k)
        kept = self.caps.share_of([self._indexed[number] for number in numbers])
        shown = [self._indexed[number] for number in sorted(numbers[: len(kept)])]
        return Matches(shown, more=matched - len(shown)) if self.version > 2 else shown

    def write(self, store: Store, turn: Turn) -> list[MemoryChange]:
        """Add this decision, numbered after the newest, since a fork may have left gaps."""
        newest = next(reversed(cast(dict[str, Entry], store)), _key(-1))
        screenshot = turn.frame_sha256 if self.keeps_screenshots else None
        entry = Entry(content=turn.digest, screenshot=screenshot)
        return [MemoryChange(operation="add", key=_key(int(newest[1:]) + 1), entry=entry)]

    def _catch_up(self, store: Store) -> None:
        """Index what the store has gained, or all of it if it has changed in any other way."""
        entries = list(store.values())
        self._indexed += entries[self._index.size :]
        if not self._index.size or entries != self._indexed:
            self._indexed = entries
            self._index = WordIndex(splits=self.version > 1)
        for entry in entries[self._index.size :]:
            self._index.add(_words(entry))


class Album(Retrieval):
    """The same, and each decision that a lookup finds comes with its screenshot."""

    keeps_screenshots = True


class WordIndex:
    """A full-text index of texts numbered from 0, which ranks them exactly as SQLite's FTS5 does.

    SQLite splits and stems the words. NumPy scores the texts, since SQLite scores one at a time.
    """

    def __init__(self, splits: bool = True) -> None:
        self.size = 0
        self._splits = splits  # unspaced scripts into their characters
        self._lengths = array("q")  # of each text, in tokens
        # All the texts lie end to end, with a gap after each so that no phrase spans two.
        self._token_at = array("i")
        # By token: each place at which it stands there, and the text that the place is in.
        self._places: defaultdict[int, array[int]] = defaultdict(partial(array, "q"))
        self._texts: defaultdict[int, array[int]] = defaultdict(partial(array, "q"))
        self._tokens_of_word: dict[str, list[int]] = {}
        self._token_of_stem: dict[bytes, int] = {}
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        self._database.text_factory = bytes  # the stemmer can cut a character in two
        weakref.finalize(self, self._database.close)
        self._database.executescript(
            "CREATE VIRTUAL TABLE word USING fts5(text, content='', tokenize='porter unicode61');"
            "CREATE VIRTUAL TABLE stems USING fts5vocab(word, instance)"
        )

    def add(self, text: str) -> None:
        """Add a text under the next number."""
        tokens = self._tokens(self._spaced(text))
        for place, token in enumerate(tokens, len(self._token_at)):
            self._places[token].append(place)
            self._texts[token].append(self.size)
        self._token_at.extend([*tokens, GAP])
        self._lengths.append(len(tokens))
        self.size += 1

    def best(self, query: str, most: int) -> tuple[list[int], int]:
        """The numbers of the best matches, and how many there are in all.

        The best by BM25 comes first, and a tie goes to the newer text.
        """
        words = WORD.findall(query.lower())[:MAX_WORDS]
        terms = _terms(self._spaced(" ".join(words)).split())
        if self._splits:
            terms = [term for term in terms if not LETTER.fullmatch(term)] or terms
        scores = self._scores(terms)
        found = np.flatnonzero(scores)[::-1]
        if len(found) > most:  # leave out those that no rounding can lift among the best
            found = found[scores[found] > np.sort(scores)[-most] - 2e-9]
        # Rounded, or the last bit of a logarithm could order two texts differently on the machine
        # that verifies them. SQLite and NumPy round a half differently.
        distinct, which = np.unique(scores[found], return_inverse=True)
        rounded = [self._database.execute("SELECT round(?, 9)", [-s]).fetchone() for s in distinct]
        order = np.argsort(np.ravel(rounded)[which], kind="stable")
        return [int(number) for number in found[order[:most]]], int(np.count_nonzero(scores))

    def _scores(self, terms: list[str]) -> NDArray[np.float64]:
        """Each text's BM25 score, which is 0 if it holds none of these words and phrases."""
        scores = np.zeros(self.size)
        lengths = np.array(self._lengths)
        if not lengths.any():
            return scores
        damping = K1 * (1 - B + B * lengths / lengths.mean())
        for phrase in filter(None, map(self._tokens, terms)):
            counts = self._counts(phrase)
            holding = np.count_nonzero(counts)
            rarity = math.log((self.size - holding + 0.5) / (holding + 0.5))
            weight = rarity if rarity > 0 else LEAST_WEIGHT
            scores += weight * (counts * (K1 + 1) / (counts + damping))
        return scores

    def _counts(self, phrase: list[int]) -> NDArray[np.intp]:
        """How often each text holds these tokens in a row."""
        places = np.asarray(self._places[phrase[0]])
        texts = np.asarray(self._texts[phrase[0]])
        for distance, token in enumerate(phrase[1:], 1):
            matching = np.flatnonzero(np.asarray(self._token_at)[distance:].take(places) == token)
            places = places.take(matching)
            texts = texts.take(matching)
        return np.bincount(texts, minlength=self.size)

    def _tokens(self, text: str) -> list[int]:
        """A text as tokens, each the number of a stem. SQLite indexes each new word alone."""
        tokens = []
        for word in text.split():
            if word not in self._tokens_of_word:
                self._database.execute("INSERT INTO word VALUES (?)", [word])
                stems = self._database.execute("SELECT term FROM stems ORDER BY offset")
                known = self._token_of_stem
                self._tokens_of_word[word] = [known.setdefault(s, len(known)) for (s,) in stems]
                self._database.rollback()
            tokens += self._tokens_of_word[word]
        return tokens

    def _spaced(self, text: str) -> str:
        if self._splits and not text.isascii():
            return UNSPACED.sub(r" \g<0> ", text)
        return text


def _terms(words: list[str]) -> list[str]:
    """A query's words, and each two in a row, so that "red kettle" beats a red lamp by a kettle."""
    telling = [word for word in words if not COMMON.fullmatch(word)]
    terms = list(telling or words)
    for first, second in pairwise(words):
        if first in telling and second in telling:
            terms.append(f"{first} {second}")
    return list(dict.fromkeys(terms))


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


def _words(entry: Entry) -> str:
    """What the agent wrote in its own words. The names of fields would match every entry."""
    try:
        seen = Observation.model_validate(entry.content["observation"])
        return "\n".join([*seen.landmarks, seen.change, seen.place, str(entry.content["goal"])])
    except (KeyError, ValueError):  # a fork gave it another shape
        return entry.text.replace("\\n", " ")
