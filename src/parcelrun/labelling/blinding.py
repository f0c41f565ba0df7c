"""The blind: what keeps a trial's condition from the raters, and the measure of how it held.

The raters' own names are kept from the public here too.
"""

import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from parcelrun.errors import BadInput
from parcelrun.evidence.events import MemoryChange, sha256
from parcelrun.evidence.plan import Plan, Slot
from parcelrun.evidence.study import Study
from parcelrun.labelling.frozen import Books, Case, Frozen
from parcelrun.labelling.labels import (
    ErrorLabel,
    Guess,
    Label,
    LabellingRound,
    Opening,
    RoomLabel,
    SignedLabel,
)
from parcelrun.models.errors import redact

ADJUDICATOR = "adjudicator"
HIDDEN_NAME = "[name]"
SHORTEST_NAME = 3  # a shorter run of letters is an ordinary word
# Names that raters take, and that may also begin a sentence as ordinary words.
ORDINARY_WORD = re.compile(
    "first|second|third|fourth|fifth|last|one|two|three|four|five|rater|judge|other|main|test|"
    "red|green|blue|yellow|black|white|left|right|north|south|east|west|will|may|mark|hope"
)
SHUFFLES = 2000
SomeLabel = TypeVar("SomeLabel", bound=SignedLabel)


def numbered_slots(study: Study) -> dict[str, Slot]:
    """The trials that count, as p01-1, p01-2 and so on, in another order in every pair.

    Even the names X and Y would show a rater which trials share a condition.
    """
    pairs = defaultdict(list)
    for slot in study.counted_slots():
        pairs[slot.pair.number].append(slot)
    salt = study.hashes.model_dump_json()  # not the study's hash, which a blind report gives
    named = {}
    for pair, slots in pairs.items():
        slots.sort(key=lambda slot: sha256(f"{salt}{slot.id}".encode()))
        for number, slot in enumerate(slots, 1):
            named[f"p{pair:02}-{number}"] = slot
    return named


def blind_error_message(error: Exception) -> str:
    """An error in words that name no file, since a trial's folder names its condition."""
    if isinstance(error, BadInput):
        return str(error)
    if isinstance(error, OSError):
        return f"A file could not be read or written: {error.strerror}."
    return "The study's files are damaged. Its owner can find out where with `parcelrun verify`."


def neutral_verb(change: MemoryChange) -> str:
    """What a change did, in a word that is the same under every memory system."""
    if change.rejected:
        return "refused"
    return "wrote" if change.entry else "dropped"


def model_name_hider(plan: Plan) -> Callable[[str], str]:
    """A function that hides every model and provider of a study, since a model may sign its text.

    All get the same placeholder in every condition, so that the hiding itself tells nothing.
    """
    names = []
    for condition in plan.conditions:
        if condition.model.provider != "scripted":
            names += [condition.model.provider, condition.model.name]
    return whole_name_hider(names) if names else str


def whole_name_hider(names: list[str]) -> Callable[[str], str]:
    """A function that hides these names with their versions and sizes, however they are spaced."""
    starts = set()
    words = set()
    for name in names:
        for piece in (name, *name.split("/")):
            family = re.split("[^A-Za-z]", piece)[0]  # "gemini" of "gemini-2.5-flash"
            for start in (piece, family):
                if len(start) >= SHORTEST_NAME or re.fullmatch(r"[A-Za-z]\d", start):  # such as o3
                    starts.add(start)
        words.update(re.findall("[A-Za-z]{2,}", name))
    whole = rf"(?:chat)?(?:{_any_of(starts)})(?![a-z])"
    versioned = rf"(?:{_any_of(words)})[ -]?\d"  # "Sonnet 4", with no "Claude" before it
    joined = r"\w|[-./:+]\w"
    spaced = rf" v?\d| (?:{_any_of(words)})(?![a-z])"
    pattern = re.compile(rf"(?<![a-z])(?:{whole}|{versioned})(?:{joined}|{spaced})*", re.IGNORECASE)
    return lambda text: pattern.sub(HIDDEN_NAME, text)


def anonymised(
    round: LabellingRound, books: Books, cases: list[Case], rulings: dict[str, Label]
) -> Frozen:
    """The labels as they are published, with the raters called R1, R2 and so on at random."""
    names = list(books)
    random.SystemRandom().shuffle(names)
    aliases = {name: f"R{number}" for number, name in enumerate(names, 1)}
    hide_names = rater_name_hider(aliases)

    def signed_as(alias: str, label: SomeLabel) -> SomeLabel:
        notes = hide_names(redact(label.notes, None))
        return label.model_copy(update={"rater": alias, "notes": notes})

    published = []
    for case in sorted(cases, key=lambda case: case.key):
        labels = [signed_as(aliases[label.rater], label) for label in case.labels]
        labels.sort(key=lambda label: label.rater)
        ruling = signed_as(ADJUDICATOR, case.ruling) if case.ruling else None
        published.append(case.model_copy(update={"labels": labels, "ruling": ruling}))
    signed = [signed_as(ADJUDICATOR, label) for label in rulings.values()]
    for name, alias in aliases.items():
        signed += [signed_as(alias, label) for label in books[name].values()]
    return Frozen(
        raters=list(aliases.values()),
        round=round,
        cases=published,
        rooms=[label for label in signed if isinstance(label, RoomLabel) and label.room],
        guesses=[label for label in signed if isinstance(label, Guess)],
        openings=[label for label in signed if isinstance(label, Opening)],
    )


def rater_name_hider(aliases: dict[str, str]) -> Callable[[str], str]:
    """A function that puts each rater's alias where a note uses the name as a name.

    That is after an @, wherever the name holds more than letters, and where it has a capital and
    is no ordinary word. So "the first door" stays as it is, whatever the raters are called.
    """
    pattern = re.compile(rf"(@?)(?<!\w)({_any_of(aliases)})(?!\w)", re.IGNORECASE | re.ASCII)

    def replace(found: re.Match[str]) -> str:
        at_sign, written = found.groups()
        name = written.lower()
        is_ordinary = len(name) < SHORTEST_NAME or ORDINARY_WORD.fullmatch(name)
        is_proper_noun = written[0].isupper() and not is_ordinary
        is_handle = not (name.isalpha() or name.isdigit())
        if at_sign or is_handle or is_proper_noun:
            return aliases[name]
        return found[0]

    return lambda text: pattern.sub(replace, text)


def _any_of(names: Iterable[str]) -> str:
    """A pattern for any of these names, longest first because one may begin with another."""
    longest_first = sorted(names, key=len, reverse=True)
    return "|".join(map(re.escape, longest_first)) or "(?!)"


@dataclass(frozen=True)
class Guessing:
    """How well one rater sorted the trials by condition.

    Each group is matched to the condition that makes the most guesses right. That flatters even a
    random sorting, so chance is found in the same way, with each pair's conditions shuffled.
    """

    guessed: int  # trials put in a group; of the others the rater could not tell
    right: int
    by_chance: float  # the mean of `right` with the conditions shuffled
    p: float  # how often chance does as well


@dataclass(frozen=True)
class Exposure:
    """How much one person saw of the agents' words, or of their memory."""

    trials: int  # in which it was opened
    verdicts: int  # given while it was open


@dataclass(frozen=True)
class RaterBlind:
    """What could have told one person the conditions, and whether it did."""

    rater: str
    verdicts: int
    words: Exposure
    memory: Exposure
    guessing: Guessing | None  # null if this person was not asked to guess


def measure_blind(frozen: Frozen, slots: list[Slot]) -> list[RaterBlind]:
    """Measure the blind of each rater, and of the adjudicator if there was one."""
    verdicts: dict[str, list[ErrorLabel]] = {rater: [] for rater in frozen.raters}
    for case in frozen.cases:
        for label in (*case.labels, case.ruling):
            if isinstance(label, ErrorLabel):
                verdicts.setdefault(label.rater, []).append(label)
    for opening in frozen.openings:
        verdicts.setdefault(opening.rater, [])
    by_id = {slot.id: slot for slot in slots}
    trials = {run_id: by_id[id] for run_id, id in frozen.round.trials.items() if id in by_id}
    conditions = [slot.condition.id for slot in trials.values()]
    pairs = [slot.pair.number for slot in trials.values()]
    measured = []
    for rater, labels in verdicts.items():
        words = _exposure(frozen, rater, "words", labels)
        memory = _exposure(frozen, rater, "memory", labels)
        guessing = None
        if groups := {
            guess.run_id: guess.group for guess in frozen.guesses if guess.rater == rater
        }:
            guessing = score_guesses(list(map(groups.get, trials)), conditions, pairs)
        measured.append(RaterBlind(rater, len(labels), words, memory, guessing))
    return measured


def score_guesses(groups: list[int | None], conditions: list[str], pairs: list[int]) -> Guessing:
    """Score one rater's sorting. Each list has one item for each trial."""
    placed = [index for index, group in enumerate(groups) if group is not None]
    if not placed:
        return Guessing(guessed=0, right=0, by_chance=0, p=1)
    _, guesses = np.unique([groups[index] or 0 for index in placed], return_inverse=True)
    _, truth = np.unique(conditions, return_inverse=True)
    members = defaultdict(list)
    for index, pair in enumerate(pairs):
        members[pair].append(index)
    rng = np.random.default_rng(0)
    shuffles = np.tile(truth, (SHUFFLES, 1))
    for indices in members.values():
        shuffles[:, indices] = rng.permuted(shuffles[:, indices], axis=1)
    right = _most_right(guesses, truth[placed])
    lucky = np.array([_most_right(guesses, shuffled[placed]) for shuffled in shuffles])
    as_good = int((lucky >= right).sum())
    return Guessing(len(placed), right, float(lucky.mean()), (as_good + 1) / (SHUFFLES + 1))


def _most_right(groups: NDArray[np.int64], conditions: NDArray[np.int64]) -> int:
    """How many guesses are right under the best one-to-one match of groups to conditions."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

    counts = np.zeros((groups.max() + 1, conditions.max() + 1))
    np.add.at(counts, (groups, conditions), 1)
    return int(counts[linear_sum_assignment(counts, maximize=True)].sum())


def _exposure(frozen: Frozen, rater: str, part: str, labels: list[ErrorLabel]) -> Exposure:
    exposed = [label for label in labels if getattr(label, f"saw_{part}")]
    trials = {label.run_id for label in exposed}
    for opening in frozen.openings:
        if opening.rater == rater and opening.part == part:
            trials.add(opening.run_id)
    return Exposure(trials=len(trials), verdicts=len(exposed))
