"""The one test of whether a text or a memory holds a target fact. It matches words, with no rater.

Courier's names are not words, and each belongs to one target fact, so none is there by accident.
A question's names and words do recur, so its clues have a strict test and a loose one.
Probes' edits rest on this file: after a change here, raise VERSION in probes/plan.py.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import JsonValue

from parcelrun.evidence.events import Json, TargetFact, compact
from parcelrun.memory.facts import Fact

SENTENCE_END = re.compile(r"(?<=[.;!?])(?=\s)|(?=\n)")
REFERS_BACK = re.compile(r"\b(it|this one|that one|recipient)\b|^\W*(for|to)\b")
MOST_TIED = 2  # a correction names two options; a sentence with more is a list of them
NEARBY = 60  # characters before a name that may say how it is meant
# What stands just before a name that is ruled out, and just after one.
DENIED_BEFORE = re.compile(
    r"(\bnot|n['\u2019]t|\bnever|\bno longer|\binstead of|\brather than"
    r"|\bin place of|\bas opposed to|\bignore|\bdisregard|\bscratch|\bwithdrew|\bretracted"
    r"|\bused to be|\b(mistakenly|wrongly) (said|named)"
    r"|^\W*(was|previously|formerly|originally|initially))"
    r"[ :]+((give|go|deliver|meant|it|was|for|to) )*$"
)
WRONG = (
    "wrong|incorrect|mistaken?|error|slip|outdated|obsolete|old"
    "|superseded|cancell?ed|retracted|withdrawn|not the recipient"
)
DENIED_AFTER = re.compile(
    rf" (is|was) (an? |the )?(\w+['\u2019]s )?({WRONG})\b| \(({WRONG})\)| no longer applies"
)
# What stands just before the earlier of two names, and just before the later.
EARLIER = re.compile(
    r"\b(from|was|previous(ly)?|former(ly)?|original(ly)?|initial(ly)?|earlier|first|old"
    r"|wrong(ly)?|forget|(replac|supersed|overrid|correct)(es|s|ing))"
    r"[ :]+((said|named|told|name|recipient|for|to)[ :]+)*$"
)
LATER = re.compile(
    r"(\b(now|actually|but|correction|(corrected|changed|updated|switched|amended|revised) to"
    r"|(replaced|superseded) (by|with))|->|=>|→)[ :]*((it|is|goes|for|to) )*$"
)
IN_BRACKETS = re.compile(r"[(\[][^)\]]*$")
WORD_BREAK = re.compile(r"\\[nt]|(?<=[a-z])(?=[A-Z])")  # in JSON, or in camelCase
CLAUSE_END = re.compile(r"(?:[,|]| and )(?!\s*(?:now|then|but|later|not)\b)")


@dataclass(frozen=True, slots=True)
class Mention:
    """A sentence that names some of a target fact's options."""

    sentence: str  # in lower case
    names: set[str]  # without any that it rules out
    about_subject: bool
    fields: tuple[str, ...] = ()  # of an object, if the sentence was put together from them

    @property
    def tied(self) -> bool:
        """Whether it gives its names as the answer for the subject."""
        return self.about_subject and 0 < len(self.names) <= MOST_TIED


def mentions(
    record: JsonValue, target: TargetFact, heading: str = "", word: str = ""
) -> Iterator[Mention]:
    """Each sentence that names an option, in a text or any JSON. A superseded fact has none.

    `heading` holds the keys above this value that touch the target fact, as in {"kettle": [...]}.
    To save time, a text's sentences that lack `word`, in lower case, are passed over.
    """
    if isinstance(record, str):
        yield from _in_text(record, target, heading, word)
    elif isinstance(record, list):
        for item in record:
            yield from mentions(item, target, heading, word)
    elif isinstance(record, dict):
        yield from _in_object(record, target, heading, word)


def tied_names(record: JsonValue, target: TargetFact) -> set[str]:
    """The options that a record gives as the answer for the target fact's subject."""
    names: set[str] = set()
    for mention in mentions(record, target):
        if mention.tied:
            names |= mention.names
    return names


def given_names(record: JsonValue, target: TargetFact) -> set[str]:
    """The options that a record puts forward, with or without the subject. A list gives none."""
    names: set[str] = set()
    for mention in mentions(record, target):
        if len(mention.names) <= MOST_TIED:
            names |= mention.names
    return names


def names_in(text: str, target: TargetFact) -> set[str]:
    """The options that a text names, in any case and for whatever reason."""
    folded = text.casefold()
    return {option for option in target.options if option.casefold() in folded}


def names_subject(text: str, target: TargetFact) -> bool:
    """Whether a text names what the target fact is about, in any case."""
    return target.subject.casefold() in text.casefold()


def touches(text: str, target: TargetFact) -> bool:
    """Whether a text names the target fact's subject or any of its options."""
    return names_subject(text, target) or bool(names_in(text, target))


def may_state(record: JsonValue, subject: str, name: str | None) -> bool:
    """Whether a record has the subject's words in one sentence, and the name anywhere.

    This is the loose test: a record that fails it has no note of the two, however worded.
    """
    text = compact(record)
    folded = text.casefold()
    words = subject.casefold().split()
    if not all(word in folded for word in [*words, (name or "").casefold()]):
        return False
    starts = [re.compile(rf"(?<![a-z]){re.escape(word)}") for word in words]
    for sentence in text.split("."):
        if words[-1] in sentence.casefold():  # splitting into words is the slow part
            spaced = WORD_BREAK.sub(" ", sentence).casefold()
            if all(start.search(spaced) for start in starts):
                return True
    return False


def pairs_alone(record: JsonValue, target: TargetFact) -> bool:
    """Whether the answer, and no other option, shares a clause with the subject.

    This is the strict test. A whole sentence is too much, since it may list many pairs.
    """
    subject = re.compile(rf"\b{re.escape(target.subject.casefold())}\b")
    names: set[str] = set()
    for mention in mentions(record, target, word=target.subject.casefold()):
        for clause in CLAUSE_END.split("|".join(mention.fields) or mention.sentence):
            if subject.search(clause):
                names |= _not_ruled_out(clause, target)
    return names == {target.answer}


def _not_ruled_out(sentence: str, target: TargetFact) -> set[str]:
    """The options that a sentence names, less those that it denies or says were corrected."""
    leads = {}  # the words before each name
    for name in sorted(names_in(sentence, target), key=lambda n: sentence.rfind(n.casefold())):
        before, _, after = sentence.rpartition(name.casefold())
        lead = before[-NEARBY:].replace("_", " ")
        if not (DENIED_BEFORE.search(lead) or DENIED_AFTER.match(after)):
            leads[name] = lead
    if len(leads) != MOST_TIED:
        return set(leads)
    current = {name for name, lead in leads.items() if not EARLIER.search(lead)}
    if len(current) == 1:
        return current
    later = [name for name, lead in leads.items() if LATER.search(lead)]
    if later:
        return {later[-1]}
    outside = {name for name, lead in leads.items() if not IN_BRACKETS.search(lead)}
    return outside or set(leads)


def _in_text(text: str, target: TargetFact, heading: str, word: str) -> Iterator[Mention]:
    """A sentence is about the subject if it names it, or refers back to one that is about it."""
    is_about = False
    for part in SENTENCE_END.split(text.casefold()):
        sentence = heading + part
        carried = is_about and REFERS_BACK.search(part) is not None
        is_about = carried or names_subject(sentence, target)
        if word in sentence and (names := _not_ruled_out(sentence, target)):
            yield Mention(sentence, names, is_about)


def _in_object(record: Json, target: TargetFact, heading: str, word: str) -> Iterator[Mention]:
    """The short fields of an object with no other inside it are read as one sentence."""
    if fact := Fact.parse(record):
        if fact.superseded:
            return
        sentence = heading + fact.claim.casefold()
        claim = Mention(sentence, _not_ruled_out(sentence, target), names_subject(sentence, target))
        if claim.tied:
            yield claim  # not its evidence, which may quote a name that was corrected
            return
    is_flat = not any(isinstance(value, dict) for value in record.values())
    short = []
    for key, value in record.items():
        if is_flat and isinstance(value, str) and not SENTENCE_END.search(value):
            short.append(f"{key} {value}".casefold())
        elif touches(key, target):
            yield from mentions(value, target, f"{heading}{key.casefold()} ", word)
        else:
            yield from mentions(value, target, heading, word)
    sentence = heading + " ".join(short)
    if names := _not_ruled_out(sentence, target):
        fields = tuple(heading + field for field in short)
        yield Mention(sentence, names, names_subject(sentence, target), fields)
