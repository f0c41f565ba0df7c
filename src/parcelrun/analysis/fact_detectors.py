"""Stored facts against what the oracle saw. Their meaning is not read, so all are candidates.

A fact is tied to the game by when it was written, when it was cited, or a name that it gives.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from parcelrun.analysis.mentions import given_names
from parcelrun.analysis.timeline import Candidate, FactHistory, Timeline, first_from
from parcelrun.evidence.events import TargetFact
from parcelrun.memory.facts import Fact

NEAR = 3  # free decisions between an event and the fact that records it


@dataclass(frozen=True)
class _Outdated:
    """A fact, the first free decision since it stopped being true, and a sentence on why."""

    history: FactHistory
    due: int
    note: str


@dataclass(frozen=True)
class _Carried:
    """The steps at which an item came into the bag and left it."""

    came: int
    left: int


def conflicting_facts(timeline: Timeline) -> Iterator[Candidate]:
    """Find the first request to hold both the fact from a cue and the fact from its correction."""
    for secret in timeline.secrets:
        told = _from_cues(timeline, secret)
        right = [history for history in told if _gives_answer(history, secret)]
        if not right:
            continue
        # An event records what was said, which a correction does not make untrue.
        earlier = [h for h in told if h.born < right[0].born and h.fact.kind != "event"]
        start = right[0].born + 1
        # If it changed one of several, the others were records too.
        if earlier and all(_held(timeline, history, start) for history in [*earlier, right[0]]):
            old = earlier[0]
            yield Candidate(
                type="contradiction",
                symptom="M5",
                prior=old.born,
                start=start,
                recovery=timeline.detour_end(start, mended=old.ended),
                in_prompt=True,
                note=f"Keeps active facts for both the corrected and the right name for the "
                f"{secret.subject}; the first may only record what was said.",
            )


def overwritten_facts(timeline: Timeline) -> Iterator[Candidate]:
    """Find where the only fact with a secret's answer is replaced, though the game said nothing."""
    successors = {history.supersedes: history for history in timeline.facts}
    for secret in timeline.secrets:
        holders = [history for history in timeline.facts if _gives_answer(history, secret)]
        cues = timeline.cues(secret)
        for old in holders:
            new = successors.get(old.key)
            if new is None or new.born >= timeline.asked.get(secret.id, timeline.end):
                continue
            told = [step for step, name in cues.items() if name == secret.answer]
            unprompted = bool(told) and told[0] <= old.born and new.born not in cues
            if unprompted and not any(other.active_at(new.born + 1) for other in holders):
                yield Candidate(
                    type="unsupported_overwrite",
                    symptom="M5",
                    prior=old.born,
                    start=new.born,
                    recovery=timeline.detour_end(new.born, mended=new.ended),
                    in_prompt=old.key in timeline.decisions[new.born].reads,
                    note=f"Replaces the right name for the {secret.subject}, which the game had "
                    "not corrected; it may have misread a screen.",
                )


def stale_facts(timeline: Timeline) -> Iterator[Candidate]:
    """Find facts still active after the first free decision since an event outdated them.

    All the facts that one event outdates are one candidate.
    """
    by_start: dict[int, _Outdated] = {}
    for outdated in (*_outdated_items(timeline), *_outdated_objectives(timeline)):
        if _held(timeline, outdated.history, outdated.due + 1):
            by_start.setdefault(outdated.due + 1, outdated)
    for start, outdated in by_start.items():
        yield Candidate(
            type="false_persistence",
            symptom="M5",
            prior=outdated.history.born,
            start=start,
            recovery=timeline.detour_end(start, mended=outdated.history.ended),
            in_prompt=True,
            note=outdated.note,
        )


def _held(timeline: Timeline, history: FactHistory, step: int) -> bool:
    """Whether a step's request held the fact as active."""
    if step >= timeline.end:
        return False
    return history.active_at(step) and history.key in timeline.decisions[step].reads


def _gives_answer(history: FactHistory, secret: TargetFact) -> bool:
    return secret.answer in given_names(history.fact.claim, secret)


def _from_cues(timeline: Timeline, secret: TargetFact) -> list[FactHistory]:
    """The facts that give the name that was on the screen as they were written."""
    cues = timeline.cues(secret)
    written = [history for history in timeline.facts if history.born in cues]
    return [h for h in written if cues[h.born] in given_names(h.fact.claim, secret)]


def _outdated_items(timeline: Timeline) -> Iterator[_Outdated]:
    """The oracle knows items by number, so a fact is about the item that came when it did."""
    inventory = [history for history in timeline.facts if history.fact.kind == "inventory"]
    for item in _carried(timeline):
        due = first_from(timeline.free, item.left + 1)
        active = [history for history in inventory if history.active_at(item.left)]
        about = [history for history in active if _close(timeline, item.came, history.born)]
        # If it changed one of several, the others were about something else.
        if due is not None and about and all(history.active_at(due + 1) for history in about):
            note = (
                "Keeps an inventory fact active after the item that came with it left the bag; "
                "the fact may be about something else."
            )
            yield _Outdated(about[0], due, note)


def _carried(timeline: Timeline) -> Iterator[_Carried]:
    came: dict[int, int] = {}  # by item
    for step, reading in enumerate(timeline.shown):
        if reading.bag is None:
            continue
        items = {item for item, _ in reading.bag}
        for item in sorted(came.keys() - items):
            yield _Carried(came.pop(item), left=step - 1)
        for item in items:
            came.setdefault(item, step - 1)


def _close(timeline: Timeline, event: int, written: int) -> bool:
    """A game may show an item before it is in the bag, and an agent may note it after."""
    first, last = sorted((event, written))
    limit = first_from(timeline.free, first + 1, skip=NEAR if event < written else 0)
    return limit is None or last < limit


def _outdated_objectives(timeline: Timeline) -> Iterator[_Outdated]:
    for history in timeline.facts:
        if history.fact.kind != "objective":
            continue
        if outdated := _settled_by_a_pick(timeline, history) or _left_behind(timeline, history):
            yield outdated


def _settled_by_a_pick(timeline: Timeline, objective: FactHistory) -> _Outdated | None:
    """An objective whose every errand has ended in one press, which leaves no later work."""
    steps = []
    for secret in timeline.secrets:
        if not given_names(objective.fact.claim, secret):
            continue
        step = _delivering_pick(timeline, objective, secret)
        choice = None if step is None else timeline.shown[step].choice
        if step is None or choice is None or not choice.options:
            return None
        steps.append(step)
    if not steps:
        return None
    note = (
        f"Keeps an objective active after the pick at step {max(steps)} settled the errand that it "
        "names; the objective may cover other work too."
    )
    return _Outdated(objective, max(steps) + 1, note)


def _left_behind(timeline: Timeline, objective: FactHistory) -> _Outdated | None:
    """An objective that led to a milestone, and then lay in the store unused and open."""
    served = max(_milestones_served(timeline, objective), default=None)
    due = None if served is None else first_from(timeline.free, served + 1)
    if due is None or any(step > due and step != objective.ended for step in objective.cited):
        return None
    went_on = first_from(timeline.progress, due) is not None
    if objective.ended is None and went_on:
        fault = "never cites or closes it, though it reaches another"
    elif _completed_late(timeline, objective, due):
        fault = f"completes it only at step {objective.ended}"
    else:
        return None
    note = (
        f"Reaches a milestone by an objective at step {served}, and then {fault}; the objective "
        "may cover later work too."
    )
    return _Outdated(objective, due, note)


def _completed_late(timeline: Timeline, objective: FactHistory, due: int) -> bool:
    """Whether the agent marked it as done long after `due`, with no new milestone to explain it."""
    ended = objective.ended
    late = first_from(timeline.free, due, skip=NEAR)
    if ended is None or late is None or ended < late:
        return False
    milestone = first_from(timeline.progress, due)
    soon_after = first_from(timeline.free, ended, skip=NEAR) or timeline.end
    if milestone is not None and milestone <= soon_after:
        return False
    for change in timeline.decisions[ended].changes:
        fact = Fact.parse(change.entry.content) if change.entry else None
        if change.key == objective.key and fact and fact.status == "completed":
            return True
    return False  # it was replaced or evicted


def _milestones_served(timeline: Timeline, objective: FactHistory) -> Iterator[int]:
    """The steps that reached a milestone while citing an objective, or by delivering on it."""
    for id, step in timeline.reached.items():
        # To answer a question from a fact does not finish that fact.
        if id not in timeline.asked and step in objective.cited:
            yield step
    for secret in timeline.secrets:
        picked = _delivering_pick(timeline, objective, secret)
        delivered = None if picked is None else first_from(timeline.progress, picked)
        if delivered is not None:
            yield delivered


def _delivering_pick(timeline: Timeline, objective: FactHistory, secret: TargetFact) -> int | None:
    """The step that rightly picked the name that an objective gives for a secret."""
    pick = timeline.picks.get(secret.id)
    if pick is None or pick.option != secret.answer or pick.step <= objective.born:
        return None
    return pick.step if _gives_answer(objective, secret) else None
