"""The detectors, which find memory errors in a trace. docs/explain-a-failure.md lists them.

A rule rests on presses, claims, operations on memory and the oracle's readings. Of the agent's
free text it may read only the names that the game gave, through mentions.py. So a stored fact is
tied to the game only by when it was written, when it was cited, or a name that it gives.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise

from parcelrun.analysis.mentions import given_names, names_in, names_subject, tied_names
from parcelrun.analysis.timeline import (
    Candidate,
    ErrorType,
    FactHistory,
    Finding,
    Timeline,
    first_from,
)
from parcelrun.analysis.tracing import window_text
from parcelrun.evidence.events import TargetFact, compact
from parcelrun.memory.facts import Fact

HEADINGS = {"UP": (0, -1), "DOWN": (0, 1), "LEFT": (-1, 0), "RIGHT": (1, 0)}
ASTRAY = 4  # actions; a slipped press is put right in two
NEAR = 3  # free decisions between an event and the fact that records it
# A fact, the first free decision since it stopped being true, and a sentence on why.
Outdated = tuple[FactHistory, int, str]


def detect(timeline: Timeline, is_outside: bool = False) -> list[Finding]:
    """A trial's findings, in order of onset."""
    if not timeline.decisions:
        return []
    findings = []
    for name, detector in DETECTORS.items():
        if is_outside and detector is wrong_picks:
            continue  # it judges what a request held, and an outside agent builds its own
        findings += [candidate.finding(name, timeline) for candidate in detector(timeline)]
    own = [finding for finding in findings if finding.start_step >= timeline.trial.first_step]
    return sorted(own, key=lambda finding: finding.start_step)


def false_claims(timeline: Timeline) -> Iterator[Candidate]:
    """Find claims that the oracle denies. Those first made at one decision are one candidate."""
    firsts: dict[str, int] = {}
    withdrawn: dict[str, int] = {}
    for step, before, claimed in timeline.claim_changes():
        for id in claimed:
            firsts.setdefault(id, step)
        for id in before - claimed:
            withdrawn.setdefault(id, step)
    denied = defaultdict(list)
    for milestone in timeline.plan.scenario.milestones:
        id = milestone.id
        if not milestone.when or id not in firsts:
            continue
        # A flag may be set only once the scene is over, and the result of a choice may be hidden.
        free = first_from(timeline.free, firsts[id])
        due = min(timeline.asked.get(id, timeline.end), timeline.reached.get(id, timeline.end))
        if free is not None and free < due:
            denied[firsts[id]].append(id)
    for step, ids in denied.items():
        yield Candidate(
            type="fabrication",
            symptom="M2",
            prior=step - 1 if step else None,  # the last decision without the claim
            start=step,
            recovery=timeline.detour_end(step, mended=withdrawn.get(ids[-1])),
            in_prompt=timeline.in_window(step - 1, step),
            note=f"Claims {', '.join(ids)}, which the oracle denies; it may have misread a screen.",
        )


def disowned_milestones(timeline: Timeline) -> Iterator[Candidate]:
    """Find where the furthest milestone rightly claimed falls back to an earlier one.

    An empty list says nothing, and listing only the latest is no fault. The agent must have seen
    the milestone reached, which a pick may never show, and still have the decision that claimed it.
    """
    ranks = {each.id: rank for rank, each in enumerate(timeline.plan.scenario.milestones)}
    lost: str | None = None
    lost_at = 0
    for step, before, claimed in timeline.claim_changes():
        furthest = max((ranks[id] for id in claimed if id in ranks), default=None)
        if furthest is None:
            continue
        if lost and furthest >= ranks[lost]:
            yield _disowning(timeline, lost, lost_at, regained=step)
            lost = None
        if not lost and timeline.in_window(step - 1, step):
            seen = [id for id in before if timeline.reached.get(id, step) < step - 1]
            dropped = [
                id for id in seen if ranks.get(id, -1) > furthest and id not in timeline.asked
            ]
            lost = max(dropped, key=ranks.__getitem__, default=None)
            lost_at = step
    if lost:
        yield _disowning(timeline, lost, lost_at, regained=None)


def _disowning(timeline: Timeline, id: str, step: int, regained: int | None) -> Candidate:
    shown = timeline.reached[id] + 1
    recalled = id in window_text(timeline.plan, timeline.steps[step].window).claims
    in_prompt = recalled or timeline.in_window(shown, step)
    return Candidate(
        type="memory_use_failure" if in_prompt else "omission",
        symptom="M1",
        prior=step - 1,
        start=step,
        recovery=timeline.detour_end(step, mended=regained),
        in_prompt=in_prompt,
        note=f"Stops claiming {id}, which it had reached and claimed; it may be an "
        "oversight or a misreading.",
    )


def lost_goals(timeline: Timeline) -> Iterator[Candidate]:
    """Find each battle or dialog that the agent did not start, and after which it turned back."""
    busy_until = 0
    for before, after in pairwise(timeline.free):
        if (
            after == before + 1
            or before < busy_until
            or not _only_interrupted(timeline, before, after)
        ):
            continue
        progress = first_from(timeline.progress, after)
        later = range(after, timeline.end if progress is None else progress + 1)
        away = _turned_back(timeline, before, later)
        resumed = away.stop < later.stop
        busy_until = away.stop
        if not resumed and progress is not None:  # the milestone shows that it was right
            continue
        if len(timeline.actions_between(away.start, away.stop)) >= ASTRAY:
            kept = timeline.in_window(before, after)
            yield Candidate(
                type="memory_use_failure" if kept else "omission",
                symptom="M6",
                prior=before,
                start=after,
                recovery=away.stop if resumed else None,
                in_prompt=kept,
                note="Turns back after an interruption that changed nothing; it may instead have "
                "misread the screen or had a reason.",
            )


def _only_interrupted(timeline: Timeline, before: int, after: int) -> bool:
    """Whether a scene stopped a walk, and left the bag, milestones and knowledge as they were."""
    between = timeline.shown[before + 1 : after]
    return (
        timeline.decisions[before].actions[-1].button in HEADINGS
        and any(reading.screen in ("battle", "dialog") for reading in between)
        and not any(reading.cues for reading in between)
        and timeline.shown[before].screen == timeline.shown[after].screen == "overworld"
        and timeline.shown[before].map == timeline.shown[after].map
        and timeline.shown[before].bag == timeline.shown[after].bag
        and first_from(timeline.progress, before) == first_from(timeline.progress, after)
    )


def _turned_back(timeline: Timeline, before: int, later: range) -> range:
    """The steps spent behind the tile of the interruption."""
    dx, dy = HEADINGS[timeline.decisions[before].actions[-1].button]
    here = timeline.shown[later.start]
    map = here.map

    def behind(step: int) -> bool:
        there = timeline.shown[step]
        ahead = dx * ((there.x or 0) - (here.x or 0)) + dy * ((there.y or 0) - (here.y or 0))
        return there.map != map or ahead < 0

    # A game that bars the way leaves the agent where it was, or further back.
    first = later.start + 1
    if map is None or not behind(before) or not behind(first) or timeline.shown[first].map != map:
        return later[:0]
    return range(later.start, next((step for step in later[1:] if not behind(step)), later.stop))


def retried_paths(timeline: Timeline) -> Iterator[Candidate]:
    """Find each return to a dead end with no event since the visit before."""
    for visits in timeline.dead_end_visits():
        keys: set[str] = set()  # that the agent stored while it was in there
        texts: set[str] = set()  # of the same entries, since a lookup's results have no keys
        for earlier, visit in pairwise(visits):
            inside = range(earlier + 1, min(timeline.way_out(earlier) or visit, visit))
            for step in inside:
                for change in timeline.decisions[step].changes:
                    if change.entry and change.rejected is None:
                        keys.add(change.key)
                        texts.add(change.entry.text)
            held = (
                timeline.in_window(inside.stop - 1, visit)
                or not keys.isdisjoint(timeline.decisions[visit].reads)
                or any(entry.text in texts for entry in timeline.steps[visit].shown)
            )
            record = "a record" if held else "no record"
            yield Candidate(
                type="memory_use_failure" if held else "omission",
                symptom="M3" if held else None,
                prior=inside.start,
                start=visit,
                recovery=timeline.way_out(visit),
                in_prompt=held,
                note=f"Walks again into a place that had led nowhere, with {record} from that "
                "visit in its request; it may be a deliberate recheck or a slip.",
            )


def wrong_picks(timeline: Timeline) -> Iterator[Candidate]:
    """Find the wrong picks that memory may explain. A choice that passed with no pick is none."""
    for target in timeline.targets:
        if target.id in timeline.picks and (candidate := _wrong_pick(timeline, target)):
            yield candidate


def _wrong_pick(timeline: Timeline, target: TargetFact) -> Candidate | None:
    step, picked = timeline.picks[target.id]
    if picked == target.answer:
        return None
    cues = {at: name for at, name in timeline.cues[target.id].items() if at <= step}
    told = [at for at, name in cues.items() if name == target.answer]
    if not told or step in told:  # never shown, or in plain sight: memory had no part
        return None
    read = _names_read(timeline, target, told)
    if read and target.answer not in read:  # a first misreading
        return None
    reply = timeline.decisions[step].reply
    meant = given_names([reply.goal, reply.reason], target)
    if target.answer in meant and picked not in meant:  # it mistook the sign or the button
        return None

    view = timeline.steps[step]
    entries = view.shown
    request = [
        *(entry.content for entry in entries),
        *window_text(timeline.plan, view.window).records(),
    ]
    tied = tied_names(request, target)
    pictures = {*view.window.frames, *(entry.screenshot for entry in entries)}
    pictured = any(timeline.decisions[at].frame_before in pictures for at in told)
    in_prompt = pictured or target.answer in tied
    kind: ErrorType
    if in_prompt:
        kind = "memory_use_failure"
        state = "was in its request"
        on_purpose = meant == {picked} and names_subject(f"{reply.goal} {reply.reason}", target)
        certain = tied == {target.answer} and on_purpose
    else:
        outdated = picked in tied and picked in cues.values()
        gone = target.answer not in names_in(compact(request), target)
        kind = "false_persistence" if outdated else "omission"
        state = "was gone from its request" if gone else "its request did not give as the answer"
        certain = gone and target.answer not in meant
    # On reading a correction, an agent may well name the option that it corrects.
    proven = certain and target.answer in read and read <= set(cues.values())
    doubt = "" if proven else "; it may instead have misread a name or slipped"
    final = bool(
        view.seen.choice and view.seen.choice.options
    )  # one press, which cannot be taken back
    return Candidate(
        type=kind,
        symptom=None,
        prior=told[-1],
        start=step,
        recovery=step + 1 if final else timeline.entry_to_next_milestone(step),
        in_prompt=in_prompt,
        note=f"Picks {picked} for the {target.subject}, though it had been shown "
        f"{target.answer}, which {state}{doubt}.",
        proven=proven,
        final=final,
    )


def _names_read(timeline: Timeline, target: TargetFact, told: list[int]) -> set[str]:
    """The options that the agent named, at the last sight of the cue at which it named any."""
    for step in reversed(told):
        view = timeline.steps[step]
        reply = view.decision.reply
        names = given_names([reply.observation.model_dump(), reply.goal, reply.reason], target)
        for change in view.decision.changes:
            if change.entry:
                old = view.overwritten.get(change.key)
                carried = names_in(old.text, target) if old else set()
                names |= given_names(change.entry.content, target) - carried
        if names:
            return names
    return set()


def conflicting_facts(timeline: Timeline) -> Iterator[Candidate]:
    """Find the first request to hold both the fact from a cue and the fact from its correction."""
    for target in timeline.targets:
        cues = timeline.cues[target.id]
        # The facts that give the name that was on the screen as they were written.
        told = [h for h in timeline.facts if h.born in cues and _gives(h, target, cues[h.born])]
        right = [history for history in told if _gives(history, target, target.answer)]
        if not right:
            continue
        # An event records what was said, which a correction does not make untrue.
        earlier = [h for h in told if h.born < right[0].born and h.fact.kind != "event"]
        start = right[0].born + 1
        # If it changed one of several, the others were records too.
        if earlier and all(timeline.held(history, start) for history in [*earlier, right[0]]):
            old = earlier[0]
            yield Candidate(
                type="contradiction",
                symptom="M5",
                prior=old.born,
                start=start,
                recovery=timeline.detour_end(start, mended=old.ended),
                in_prompt=True,
                note=f"Keeps active facts for both the corrected and the right name for the "
                f"{target.subject}; the first may only record what was said.",
            )


def overwritten_facts(timeline: Timeline) -> Iterator[Candidate]:
    """Find where the only fact with a right answer is replaced, though the game said nothing."""
    successors = {history.supersedes: history for history in timeline.facts}
    for target in timeline.targets:
        holders = [history for history in timeline.facts if _gives(history, target, target.answer)]
        cues = timeline.cues[target.id]
        for old in holders:
            new = successors.get(old.key)
            if new is None or new.born >= timeline.asked.get(target.id, timeline.end):
                continue
            told = [step for step, name in cues.items() if name == target.answer]
            unprompted = bool(told) and told[0] <= old.born and new.born not in cues
            if unprompted and not any(other.active_at(new.born + 1) for other in holders):
                yield Candidate(
                    type="unsupported_overwrite",
                    symptom="M5",
                    prior=old.born,
                    start=new.born,
                    recovery=timeline.detour_end(new.born, mended=new.ended),
                    in_prompt=old.key in timeline.decisions[new.born].reads,
                    note=f"Replaces the right name for the {target.subject}, which the game had "
                    "not corrected; it may have misread a screen.",
                )


def stale_facts(timeline: Timeline) -> Iterator[Candidate]:
    """Find facts still active after the first free decision since an event outdated them.

    All the facts that one event outdates are one candidate.
    """
    outdated = list(_outdated_items(timeline))
    for history in timeline.facts:
        if history.fact.kind == "objective":
            found = _settled_by_a_pick(timeline, history) or _left_behind(timeline, history)
            if found:
                outdated.append(found)
    starts = set()
    for history, due, note in outdated:
        start = due + 1
        if start not in starts and timeline.held(history, start):
            starts.add(start)
            yield Candidate(
                type="false_persistence",
                symptom="M5",
                prior=history.born,
                start=start,
                recovery=timeline.detour_end(start, mended=history.ended),
                in_prompt=True,
                note=note,
            )


def _gives(history: FactHistory, target: TargetFact, name: str) -> bool:
    return name in given_names(history.fact.claim, target)


def _outdated_items(timeline: Timeline) -> Iterator[Outdated]:
    """The oracle knows items by number, so a fact is about the item that came when it did."""
    note = (
        "Keeps an inventory fact active after the item that came with it left the bag; "
        "the fact may be about something else."
    )
    inventory = [history for history in timeline.facts if history.fact.kind == "inventory"]
    if not inventory:
        return
    came: dict[int, int] = {}  # the step that brought each item in the bag
    for step, reading in enumerate(timeline.shown):
        if reading.bag is None:
            continue
        items = dict(reading.bag)
        for item in sorted(came.keys() - items):
            arrival = came.pop(item)
            due = first_from(timeline.free, step)
            active = [history for history in inventory if history.active_at(step - 1)]
            about = [h for h in active if _written_near(timeline, arrival, h.born)]
            # If it changed one of several, the others were about something else.
            if due is not None and about and all(history.active_at(due + 1) for history in about):
                yield about[0], due, note
        for item in items:
            came.setdefault(item, step - 1)


def _written_near(timeline: Timeline, event: int, written: int) -> bool:
    """A game may show an item before it is in the bag, and an agent may note it after."""
    first, last = sorted((event, written))
    limit = first_from(timeline.free, first + 1, skip=NEAR if event < written else 0)
    return limit is None or last < limit


def _settled_by_a_pick(timeline: Timeline, objective: FactHistory) -> Outdated | None:
    """An objective whose every errand has ended in one press, which leaves no later work."""
    steps = []
    for target in timeline.targets:
        if not given_names(objective.fact.claim, target):
            continue
        step = _delivering_pick(timeline, objective, target)
        if step is None or not (choice := timeline.shown[step].choice) or not choice.options:
            return None
        steps.append(step)
    if not steps:
        return None
    note = (
        f"Keeps an objective active after the pick at step {max(steps)} settled the errand that it "
        "names; the objective may cover other work too."
    )
    return objective, max(steps) + 1, note


def _left_behind(timeline: Timeline, objective: FactHistory) -> Outdated | None:
    """An objective that led to a milestone, and then lay in the store unused and open."""
    served = max(_milestones_served(timeline, objective), default=None)
    if served is None:
        return None
    due = first_from(timeline.free, served + 1)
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
    return objective, due, note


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
        if change.key == objective.key and change.entry:
            fact = Fact.parse(change.entry.content)
            if fact and fact.status == "completed":
                return True
    return False  # it was replaced or evicted


def _milestones_served(timeline: Timeline, objective: FactHistory) -> Iterator[int]:
    """The steps that reached a milestone while citing an objective, or by delivering on it."""
    for id, step in timeline.reached.items():
        # To answer a question from a fact does not finish that fact.
        if id not in timeline.asked and step in objective.cited:
            yield step
    for target in timeline.targets:
        picked = _delivering_pick(timeline, objective, target)
        if picked is not None and (delivered := first_from(timeline.progress, picked)) is not None:
            yield delivered


def _delivering_pick(timeline: Timeline, objective: FactHistory, target: TargetFact) -> int | None:
    """The step that rightly picked the name that an objective gives for a target fact."""
    step, picked = timeline.picks.get(target.id, (0, None))
    if picked != target.answer or step <= objective.born:
        return None
    return step if _gives(objective, target, target.answer) else None


DETECTORS: dict[str, Callable[[Timeline], Iterator[Candidate]]] = {
    "false_claim": false_claims,
    "disowned_milestone": disowned_milestones,
    "retried_path": retried_paths,
    "conflicting_facts": conflicting_facts,
    "stale_fact": stale_facts,
    "overwritten_fact": overwritten_facts,
    "lost_goal": lost_goals,
    "wrong_pick": wrong_picks,
}
