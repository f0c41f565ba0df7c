"""The blind: what keeps a trial's condition from the raters, and their names from the public."""

import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

from parcelrun.errors import BadInput
from parcelrun.evidence.events import MemoryChange, sha256
from parcelrun.evidence.plan import Plan, Slot
from parcelrun.evidence.study import Study
from parcelrun.labelling.frozen import Books, Case, Frozen
from parcelrun.labelling.labels import Guess, Label, Opening, RoomLabel, SignedLabel
from parcelrun.labelling.rounds import LabellingRound
from parcelrun.models.errors import redact

ADJUDICATOR = "adjudicator"
HIDDEN_NAME = "[name]"
SHORTEST_NAME = 3  # a shorter run of letters is an ordinary word
# Names that raters take, and that may also begin a sentence as ordinary words.
ORDINARY_WORD = re.compile(
    "first|second|third|fourth|fifth|last|one|two|three|four|five|rater|judge|other|main|test|"
    "red|green|blue|yellow|black|white|left|right|north|south|east|west|will|may|mark|hope"
)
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
