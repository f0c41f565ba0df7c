"""The edits that a probe makes to the memory in a request.

Stored probes are verified by making their edits again, so these are part of the study format.
"""

import json
import re
from typing import Literal, get_args

from pydantic import JsonValue

from parcelrun.analysis.mentions import SENTENCE_END, sentences, tied
from parcelrun.evidence.events import Entry, Json
from parcelrun.evidence.readings import Secret

Variant = Literal["intact", "removed", "repaired", "swapped", "irrelevant"]
VARIANTS: tuple[Variant, ...] = get_args(Variant)
FILLER = "The weather is mild, and the road is dry. "
Memory = list[Entry]


def variants(memory: Memory, secret: Secret, decoy: str, as_fact: bool) -> dict[Variant, Memory]:
    """`decoy` is the option to swap in. `as_fact` gives a repair the form of the `facts` policy."""
    without = removed(memory, secret)
    claimed = {name for s in sentences([e.content for e in memory]) for name in tied(s, secret)}
    sound = memory if claimed == {secret.answer} else [*without, _plain(memory, secret, as_fact)]
    return {
        "intact": memory,
        "removed": without,
        "repaired": sound,
        "swapped": exchanged(sound, secret.answer, decoy),
        "irrelevant": padded(memory, size(memory) - size(without)),
    }


def size(memory: Memory) -> int:
    """Characters in the prompt, each record's comma included."""
    return sum(len(entry.text) + 1 for entry in memory)


def removed(memory: Memory, secret: Secret) -> Memory:
    """Without the subject or any option: a name that was ruled out is a clue too.

    A fact goes whole. Any other record loses only the sentences concerned.
    """
    words = _any_of(secret.subject, *secret.options)
    return [
        Entry.model_validate({"content": _scrub(entry.content, words)})
        for entry in memory
        if not ("fact_id" in entry.content and words.search(entry.text))
    ]


def exchanged(memory: Memory, one: str, other: str) -> Memory:
    def partner(found: re.Match[str]) -> str:
        name = other if found[0].casefold() == one.casefold() else one
        return name.upper() if found[0].isupper() else name.lower() if found[0].islower() else name

    names = _any_of(one, other)
    return [Entry(content=json.loads(names.sub(partner, entry.text))) for entry in memory]


def padded(memory: Memory, characters: int) -> Memory:
    """With a note of this size that says nothing of any errand."""
    room = max(0, characters - size([Entry(content={"note": ""})]))
    note = (FILLER * (room // len(FILLER) + 1))[:room]
    return [*memory, Entry(content={"note": note})] if characters else memory


def _any_of(*words: str) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, words)), re.IGNORECASE)


def _scrub(value: JsonValue, words: re.Pattern[str]) -> JsonValue:
    if isinstance(value, str):
        return "".join(part for part in SENTENCE_END.split(value) if not words.search(part))
    if isinstance(value, list):
        return [rest for item in value if (rest := _scrub(item, words)) or rest == item]
    if isinstance(value, dict):
        return {key: _scrub(item, words) for key, item in value.items() if not words.search(key)}
    return value


def _plain(memory: Memory, secret: Secret, as_fact: bool) -> Entry:
    statement = f"The {secret.subject} is for {secret.answer}."
    if not as_fact:
        return Entry(content={"note": statement})
    last = max((int(str(entry.content["fact_id"])[1:]) for entry in memory), default=0)
    claim: Json = {"subject": secret.subject, "predicate": "is for", "object": secret.answer}
    belief: Json = {"status": "confirmed", "confidence": 1.0, "evidence": statement}
    return Entry(content={"fact_id": f"f{last + 1}", "kind": "objective", **claim, **belief})
