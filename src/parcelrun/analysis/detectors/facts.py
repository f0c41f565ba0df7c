"""What the stored facts show. The oracle cannot read their meaning, so all are candidates."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from parcelrun.analysis.detectors.course import Course, Lapse, first_from
from parcelrun.analysis.detectors.stored import Fact
from parcelrun.analysis.detectors.words import CLAIM, share, words
from parcelrun.evidence.events import Entry
from parcelrun.manifest.milestones import Milestone

CONFIDENT = 0.7
NEAR = 3  # free decisions between an event and the fact that records it
SAME_TASK = 0.75  # share of a milestone's words
EMPTY = frozenset({"nothing", "empty"})
MANY_VALUED = frozenset(
    words("has have contains includes near next beside connects sells says said visited saw")
)


def conflicting_facts(course: Course) -> Iterator[Lapse]:
    for old, new in _rivals(course):
        start = new.born + 1
        if start < course.end and {old.key, new.key} <= {*course.decisions[start].reads}:
            ends = [fact.ended for fact in (old, new) if fact.ended is not None]
            yield Lapse(
                type="contradiction",
                symptom="M5",
                prior=old.born,
                start=start,
                recovery=course.detour_end(start, mended=min(ends, default=None)),
                in_prompt=True,
                note="Decides with two active facts that disagree on one subject; both may be "
                "true, or one may be a misreading.",
            )


def stale_facts(course: Course) -> Iterator[Lapse]:
    """Facts that one event outdates are one finding, due after the first free decision."""
    disputed = {old.key for old, _ in _rivals(course)}
    events: dict[int, tuple[Fact, str]] = {}
    for fact, changed, cause in (*_outdated_items(course), *_outdated_objectives(course)):
        due = first_from(course.free, changed + 1)
        if due is None or fact.key in disputed or not fact.born <= changed < due < course.end - 1:
            continue
        if fact.active_at(due + 1) and fact.key in course.decisions[due + 1].reads:
            events.setdefault(due + 1, (fact, cause))
    for start, (fact, cause) in events.items():
        yield Lapse(
            type="false_persistence",
            symptom="M5",
            prior=fact.born,
            start=start,
            recovery=course.detour_end(start, mended=fact.ended),
            in_prompt=True,
            note=f"Keeps a fact active after {cause}; it may not have seen the change.",
        )


def overwritten_facts(course: Course) -> Iterator[Lapse]:
    facts = {fact.key: fact for fact in course.facts}
    for new in facts.values():
        old = facts.get(str(new.entry.hidden.get("supersedes")))
        last = course.entry(old.key, new.born) if old and new["status"] == "guess" else None
        if old and last and words(old.text) != words(new.text) and _confident(last):
            yield Lapse(
                type="unsupported_overwrite",
                symptom="M5",
                prior=old.born,
                start=new.born,
                recovery=course.detour_end(new.born, mended=new.ended),
                in_prompt=old.key in course.decisions[new.born].reads,
                note="Replaces a confident fact with a guess; it may have seen something that "
                "it did not give as evidence.",
            )


def restarted_objectives(course: Course) -> Iterator[Lapse]:
    """An objective that was closed once its milestone was reached is opened again."""
    latest: dict[tuple[str, ...], Fact] = {}
    for fact in (fact for fact in course.facts if fact["kind"] == "objective"):
        wording = tuple(words(fact.text))
        old, latest[wording] = latest.get(wording), fact
        if old is None or old.ended is None or old.ended >= fact.born:
            continue
        milestone = _milestone(course, old)
        if milestone and old.born <= course.reached[milestone.id] < fact.born:
            in_prompt = old.key in course.decisions[fact.born].reads
            yield Lapse(
                type="duplicate_objective",
                symptom="M1",
                prior=old.ended,
                start=fact.born,
                recovery=course.detour_end(fact.born, mended=fact.ended),
                in_prompt=in_prompt,
                note=f"Sets {milestone.id} as an objective again after reaching it; the same "
                "words may mean new work.",
            )


def _confident(entry: Entry) -> bool:
    confidence = entry.content.get("confidence")
    sure = isinstance(confidence, int | float) and confidence >= CONFIDENT
    return sure and entry.content.get("status") == "confirmed"


def _rivals(course: Course) -> Iterator[tuple[Fact, Fact]]:
    """Two facts on one topic, both active after the second is written. Later ones add nothing."""
    topics: dict[tuple[str, ...], list[Fact]] = defaultdict(list)
    for new in course.facts:
        topic = (*words(new["subject"]), "", *words(new["predicate"]))
        live = [old for old in topics[topic] if old.active_at(new.born + 1)]
        rivals = [old for old in live if _exclude(old, new)]
        if len(rivals) == 1 and new.active_at(new.born + 1):
            yield rivals[0], new
        topics[topic] = [*live, new]


def _exclude(old: Fact, new: Fact) -> bool:
    if MANY_VALUED.isdisjoint(words(new["predicate"])):
        return words(old["object"]) != words(new["object"])
    plain, denial = sorted((old, new), key=lambda fact: fact.negative)
    return plain.negative != denial.negative and share(plain["object"], denial["object"]) == 1


def _outdated_items(course: Course) -> Iterator[tuple[Fact, int, str]]:
    """The oracle knows items by number, so a fact is about the item that came when it did."""
    facts = [fact for fact in course.facts if fact["kind"] == "inventory"]
    readings = enumerate(course.shown if facts else [])
    bags = [(step, {item for item, _ in r.bag}) for step, r in readings if r.bag is not None]
    changes = [(step - 1, old, new) for (_, old), (step, new) in pairwise(bags) if old != new]
    for fact in facts:
        if course.shown[fact.born].bag == [] and not EMPTY.isdisjoint(words(fact.text)):
            filled = next((step for step, _, _ in changes if step >= fact.born), None)
            if filled is not None:
                yield fact, filled, "the bag was filled"
        gains = [new - old for step, old, new in changes if _close(course, step, fact.born)]
        if gains and gains[-1] and not fact.negative:
            gone = (step for step, old, new in changes if gains[-1] & old and not gains[-1] & new)
            if (step := next((step for step in gone if step >= fact.born), None)) is not None:
                yield fact, step, "the item left the bag"


def _close(course: Course, event: int, written: int) -> bool:
    """A game may show an item before it is in the bag, and an agent may note it after."""
    first, last = sorted((event, written))
    limit = first_from(course.free, first + 1, skip=NEAR if event < written else 0)
    return limit is None or last < limit


def _outdated_objectives(course: Course) -> Iterator[tuple[Fact, int, str]]:
    for fact in course.facts:
        if fact["kind"] == "objective" and (milestone := _milestone(course, fact)):
            yield fact, course.reached[milestone.id], f"{milestone.id} was reached"


def _milestone(course: Course, objective: Fact) -> Milestone | None:
    """The last one that the objective names or restates, if it was reached."""
    fields = [words(objective[field]) for field in CLAIM]
    named = [
        m
        for m in course.milestones
        if words(m.id) in fields
        or (m.description and share(m.description, objective.text) >= SAME_TASK)
    ]
    return named[-1] if named and named[-1].id in course.reached else None
