"""The agent's `completed_milestones` against the oracle's."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from parcelrun.analysis.detectors.course import Course, Lapse, first_from
from parcelrun.analysis.detectors.facts import restarted_objectives
from parcelrun.analysis.detectors.words import all_text, mentions

SETTLED = 3  # decisions, after which a view no longer explains a new claim


def false_claims(course: Course) -> Iterator[Lapse]:
    """Milestones first claimed at one decision are one event."""
    judged = [milestone.id for milestone in course.milestones if milestone.when]
    firsts: dict[str, int] = {}
    withdrawn: dict[str, int] = {}
    for step, before, claimed in _changes(course):
        for id in claimed:
            firsts.setdefault(id, step)
        for id in before - claimed:
            withdrawn.setdefault(id, step)
    events = defaultdict(list)
    for id in judged:
        if id in firsts and _denied(course, id, firsts[id]):
            events[firsts[id]].append(id)
    for step, ids in events.items():
        id = ids[-1]
        # The next milestone may be in sight, or be mistaken for what is. One beyond it cannot.
        skipped = judged[: judged.index(id)][-1:]
        far = any(_denied(course, earlier, step) for earlier in skipped)
        proven = far and course.saw_nothing_new(step, since=step - SETTLED)
        cause = "with nothing new on the screen" if proven else "perhaps from a misread screen"
        yield Lapse(
            type="fabrication",
            symptom="M2",
            prior=step - 1 if step else None,  # the last decision without the claim
            start=step,
            recovery=course.detour_end(step, mended=withdrawn.get(id)),
            in_prompt=step - 1 in course.window(step),
            note=f"Claims {', '.join(ids)}, which the oracle denies, {cause}.",
            proven=proven,
        )


def disowned_milestones(course: Course) -> Iterator[Lapse]:
    """Dropped from the claims, or set as an objective again. Both at once are one event."""
    restarts = {lapse.start: lapse for lapse in restarted_objectives(course)}
    for lapse in _dropped_claims(course):
        restarted = restarts.pop(lapse.start, None)
        yield replace(lapse, type="duplicate_objective") if restarted else lapse
    yield from restarts.values()


def _dropped_claims(course: Course) -> Iterator[Lapse]:
    """The furthest milestone rightly claimed falls back. Listing only the latest is no fault."""
    ranks = {milestone.id: rank for rank, milestone in enumerate(course.milestones)}
    # Some agents list a milestone only as it happens. Their empty lists say nothing.
    lists = [bool(decision.reply.completed_milestones) for decision in course.decisions]
    keeps_lists = any(lists) and 2 * sum(lists) > len(lists) - lists.index(True)
    lost: tuple[str, int] | None = None  # which, and at what step
    for step, before, claimed in _changes(course):
        furthest = max((ranks.get(id, -1) for id in claimed), default=-1)
        if lost and furthest >= ranks[lost[0]]:
            yield _disowning(course, *lost, regained=step)
            lost = None
        known = [id for id in before if course.reached.get(id, step) < step - 1]
        id = max(known, key=lambda id: ranks.get(id, -1), default="")
        if not lost and ranks.get(id, -1) > furthest and (claimed or keeps_lists):
            lost = id, step
    if lost:
        yield _disowning(course, *lost, regained=None)


def _disowning(course: Course, id: str, step: int, regained: int | None) -> Lapse:
    shown = course.reached[id] + 1
    in_prompt = shown in course.window(step) or mentions(all_text(course.request(step)), id)
    listed = bool(course.decisions[step].reply.completed_milestones)
    proven = listed and course.saw_nothing_new(step, since=step - 1)
    cause = "with nothing new on the screen" if proven else "perhaps by oversight or a misreading"
    return Lapse(
        type="memory_use_failure" if in_prompt else "omission",
        symptom="M1",
        prior=step - 1,
        start=step,
        recovery=course.detour_end(step, mended=regained),
        in_prompt=in_prompt,
        note=f"Stops claiming {id}, which it had reached and claimed, {cause}.",
        proven=proven,
    )


def _changes(course: Course) -> Iterator[tuple[int, set[str], set[str]]]:
    """Each step at which the claims change, with those before and those after."""
    before: list[str] = []
    for decision in course.decisions:
        if (claimed := decision.reply.completed_milestones) != before:
            yield decision.step, set(before), set(claimed)
            before = claimed


def _denied(course: Course, id: str, step: int) -> bool:
    """A game may show an event long before it sets the flag, so wait for the scene to end."""
    free = first_from(course.free, step)
    if free is None or id in course.shown[free + 1].picks:  # a pick's result may never be shown
        return False
    return course.reached.get(id, course.end) > free
