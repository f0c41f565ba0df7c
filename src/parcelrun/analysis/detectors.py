"""Finds memory errors in a trace. docs/memory-errors.md gives each detector's rule."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from parcelrun.analysis import fact_detectors
from parcelrun.analysis.mentions import given_names, names_in, names_subject, tied_names
from parcelrun.analysis.routes import DIRECTIONS
from parcelrun.analysis.timeline import (
    Candidate,
    ErrorType,
    Finding,
    Pick,
    Timeline,
    first_from,
    tile,
)
from parcelrun.evidence.events import TargetFact, compact
from parcelrun.evidence.plan import Plan
from parcelrun.evidence.trial import Trial

# The agent's `completed_milestones` against the oracle's.


@dataclass(frozen=True)
class _Dropped:
    """A milestone, and the step that stopped claiming it."""

    milestone: str
    step: int


def false_claims(timeline: Timeline) -> Iterator[Candidate]:
    """Find claims that the oracle denies. Those first made at one decision are one candidate."""
    judged = [milestone.id for milestone in timeline.milestones if milestone.when]
    firsts: dict[str, int] = {}
    withdrawn: dict[str, int] = {}
    for step, before, claimed in _changes(timeline):
        for id in claimed:
            firsts.setdefault(id, step)
        for id in before - claimed:
            withdrawn.setdefault(id, step)
    events = defaultdict(list)
    for id in judged:
        if id in firsts and _denied(timeline, id, firsts[id]):
            events[firsts[id]].append(id)
    for step, ids in events.items():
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

    An empty list says nothing, and listing only the latest is no fault.
    """
    ranks = {milestone.id: rank for rank, milestone in enumerate(timeline.milestones)}
    lost: _Dropped | None = None
    for step, before, claimed in _changes(timeline):
        furthest = max((ranks[id] for id in claimed if id in ranks), default=None)
        if furthest is None:
            continue
        if lost and furthest >= ranks[lost.milestone]:
            yield _disowning(timeline, lost, regained=step)
            lost = None
        dropped = [id for id in before if ranks.get(id, -1) > furthest]
        known = [id for id in dropped if _could_know(timeline, id, step)]
        if known and not lost:
            lost = _Dropped(max(known, key=ranks.__getitem__), step)
    if lost:
        yield _disowning(timeline, lost, regained=None)


def _could_know(timeline: Timeline, id: str, step: int) -> bool:
    """Whether the agent had seen a milestone reached, and still had the decision that claimed it.

    A night takes that decision away, and the result of a pick may never be shown.
    """
    seen = timeline.reached.get(id, step) < step - 1 and id not in timeline.asked
    return seen and timeline.in_window(step - 1, step)


def _disowning(timeline: Timeline, lost: _Dropped, regained: int | None) -> Candidate:
    shown = timeline.reached[lost.milestone] + 1
    recalled = lost.milestone in timeline.window_text(lost.step).claims
    in_prompt = recalled or timeline.in_window(shown, lost.step)
    return Candidate(
        type="memory_use_failure" if in_prompt else "omission",
        symptom="M1",
        prior=lost.step - 1,
        start=lost.step,
        recovery=timeline.detour_end(lost.step, mended=regained),
        in_prompt=in_prompt,
        note=f"Stops claiming {lost.milestone}, which it had reached and claimed; it may be an "
        "oversight or a misreading.",
    )


def _changes(timeline: Timeline) -> Iterator[tuple[int, set[str], set[str]]]:
    """Each step at which the claims change, with those before and those after."""
    before: list[str] = []
    for decision in timeline.decisions:
        claimed = decision.reply.completed_milestones
        if claimed != before:
            yield decision.step, set(before), set(claimed)
            before = claimed


def _denied(timeline: Timeline, id: str, step: int) -> bool:
    """Whether the oracle denies a claim once the scene is over, since a flag may be set late."""
    free = first_from(timeline.free, step)
    if free is None or timeline.asked.get(id, timeline.end) <= free:  # its result may be hidden
        return False
    return timeline.reached.get(id, timeline.end) > free


# After a battle or dialog that it did not start, the agent does not pick up where it was.

HEADINGS = {"UP": (0, -1), "DOWN": (0, 1), "LEFT": (-1, 0), "RIGHT": (1, 0)}
ASTRAY = 4  # actions; a slipped press is put right in two


def lost_goals(timeline: Timeline) -> Iterator[Candidate]:
    """Find the interruptions after which the agent turned back."""
    busy_until = 0
    for before, after in pairwise(timeline.free):
        if after == before + 1 or before < busy_until or not _interrupted(timeline, before, after):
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


def _interrupted(timeline: Timeline, before: int, after: int) -> bool:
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
    map, x, y = tile(timeline.shown[later.start])

    def behind(step: int) -> bool:
        there = timeline.shown[step]
        ahead = dx * ((there.x or 0) - (x or 0)) + dy * ((there.y or 0) - (y or 0))
        return there.map != map or ahead < 0

    # A game that bars the way leaves the agent where it was, or further back.
    first = later.start + 1
    if map is None or not behind(before) or not behind(first) or timeline.shown[first].map != map:
        return later[:0]
    return range(later.start, next((step for step in later[1:] if not behind(step)), later.stop))


# A dead end that the agent had seen, and then walked into again.


@dataclass(frozen=True, slots=True)
class _Visit:
    """A walk into a map, which the agent then saw."""

    step: int
    place: Hashable
    events: int  # so far, of those that could open a way: milestones, bag changes and battles


def retried_paths(timeline: Timeline) -> Iterator[Candidate]:
    """Find each return to a dead end with no event since the visit before."""
    visits: dict[Hashable, list[_Visit]] = defaultdict(list)
    for visit in _dead_end_visits(timeline):
        visits[visit.place, visit.events].append(visit)
    for same in visits.values():
        yield from _returns(timeline, same)


def _returns(timeline: Timeline, visits: list[_Visit]) -> Iterator[Candidate]:
    """A candidate for each of these visits but the first."""
    keys: set[str] = set()  # that the agent stored while it was in there
    texts: set[str] = set()  # of the same entries, since a lookup's results have no keys
    for earlier, visit in pairwise(visits):
        left = _way_out(timeline, earlier) or visit.step
        inside = range(earlier.step + 1, min(left, visit.step))
        for step in inside:
            for change in timeline.decisions[step].changes:
                if change.entry and change.rejected is None:
                    keys.add(change.key)
                    texts.add(change.entry.text)
        held = (
            timeline.in_window(inside.stop - 1, visit.step)
            or not keys.isdisjoint(timeline.decisions[visit.step].reads)
            or any(entry.text in texts for entry in timeline.entries(visit.step))
        )
        record = "a record" if held else "no record"
        yield Candidate(
            type="memory_use_failure" if held else "omission",
            symptom="M3" if held else None,
            prior=inside.start,
            start=visit.step,
            recovery=_way_out(timeline, visit),
            in_prompt=held,
            note=f"Walks again into a place that had led nowhere, with {record} from that visit in "
            "its request; it may be a deliberate recheck or a slip.",
        )


def _way_out(timeline: Timeline, visit: _Visit) -> int | None:
    """The first decision outside the place."""
    for step in range(visit.step + 1, timeline.end + 1):
        if timeline.shown[step].map not in (visit.place, None):
            return step
    return None


def _dead_end_visits(timeline: Timeline) -> list[_Visit]:
    """The visits to maps that, in the whole trial, had one neighbour and gave nothing."""
    events = 0
    here = timeline.shown[0].map
    bag = timeline.shown[0].bag
    visits = []
    neighbours: dict[Hashable, set[Hashable]] = defaultdict(set)
    fruitful = {here}  # to come back to where it began is the way out of a dead end
    for step, before, action in timeline.actions():
        after = action.reading
        if after.map not in (here, None):
            neighbours[after.map].add(here)
            neighbours[here].add(after.map)
            here = after.map
            walked = before.screen == "overworld" and action.button in DIRECTIONS
            if walked and timeline.shown[step + 1].map == here:
                visits.append(_Visit(step, here, events))
        gained = bool(action.reached) or after.bag not in (bag, None)
        if gained or after.cues:
            fruitful.add(here)
        if gained or after.battles != before.battles:
            events += 1
        if after.bag is not None:
            bag = after.bag
    dead_ends = {place for place, others in neighbours.items() if len(others) == 1} - fruitful
    last_of_step = {visit.step: visit for visit in visits}  # a list of presses can enter twice
    return [visit for visit in last_of_step.values() if visit.place in dead_ends]


# A secret that the game showed, and the agent then picked wrongly.


def wrong_picks(timeline: Timeline) -> Iterator[Candidate]:
    """Find the wrong picks that memory may explain. A choice that passed with no pick is none."""
    for secret in timeline.secrets:
        pick = timeline.picks.get(secret.id)
        if pick is None or pick.option == secret.answer:
            continue
        if candidate := _wrong_pick(timeline, secret, pick):
            yield candidate


def _wrong_pick(timeline: Timeline, secret: TargetFact, pick: Pick) -> Candidate | None:
    step = pick.step
    picked = pick.option
    cues = {at: name for at, name in timeline.cues(secret).items() if at <= step}
    told = [at for at, name in cues.items() if name == secret.answer]
    if not told or step in told:  # never shown, or in plain sight: memory had no part
        return None
    read = _names_read(timeline, secret, told)
    if read and secret.answer not in read:  # a first misreading
        return None
    reply = timeline.decisions[step].reply
    meant = given_names([reply.goal, reply.reason], secret)
    if secret.answer in meant and picked not in meant:  # it mistook the sign or the button
        return None

    view = timeline.steps[step]
    entries = timeline.entries(step)
    request = [*(entry.content for entry in entries), *timeline.window_text(step).records()]
    tied = tied_names(request, secret)
    pictures = {*view.window.frames, *(entry.screenshot for entry in entries)}
    pictured = any(timeline.decisions[at].frame_before in pictures for at in told)
    in_prompt = pictured or secret.answer in tied
    kind: ErrorType
    if in_prompt:
        kind = "memory_use_failure"
        state = "was in its request"
        on_purpose = meant == {picked} and names_subject(f"{reply.goal} {reply.reason}", secret)
        certain = tied == {secret.answer} and on_purpose
    else:
        outdated = picked in tied and picked in cues.values()
        gone = secret.answer not in names_in(compact(request), secret)
        kind = "false_persistence" if outdated else "omission"
        state = "was gone from its request" if gone else "its request did not give as the answer"
        certain = gone and secret.answer not in meant
    # On reading a correction, an agent may well name the option that it corrects.
    proven = certain and secret.answer in read and read <= set(cues.values())
    doubt = "" if proven else "; it may instead have misread a name or slipped"
    choice = view.seen.choice
    final = bool(choice and choice.options)  # one press, which cannot be taken back
    return Candidate(
        type=kind,
        symptom=None,
        prior=told[-1],
        start=step,
        recovery=step + 1 if final else _found(timeline, step),
        in_prompt=in_prompt,
        note=f"Picks {picked} for the {secret.subject}, though it had been shown "
        f"{secret.answer}, which {state}{doubt}.",
        proven=proven,
        final=final,
    )


def _names_read(timeline: Timeline, secret: TargetFact, told: list[int]) -> set[str]:
    """The options that the agent named, at the last sight of the cue at which it named any."""
    for step in reversed(told):
        view = timeline.steps[step]
        reply = view.decision.reply
        names = given_names([reply.observation.model_dump(), reply.goal, reply.reason], secret)
        for change in view.decision.changes:
            if change.entry:
                old = view.overwritten.get(change.key)
                carried = names_in(old.text, secret) if old else set()
                names |= given_names(change.entry.content, secret) - carried
        if names:
            return names
    return set()


def _found(timeline: Timeline, start: int) -> int | None:
    """The decision that enters the map of the next milestone, as a right pick would have."""
    reached = first_from(timeline.progress, start)
    if reached is None:
        return None
    goal = timeline.shown[reached + 1].map
    for step in range(reached, start, -1):
        if timeline.shown[step].map != goal:
            return step
    return reached


# Finds memory errors in a trace. docs/memory-errors.md gives each detector's rule.
#
# A rule rests on presses, claims, operations on memory and the oracle's readings. Of the agent's
# free text it may read only the names that the game gave, through analysis/mentions.py.

DETECTORS: dict[str, Callable[[Timeline], Iterator[Candidate]]] = {
    "false_claim": false_claims,
    "disowned_milestone": disowned_milestones,
    "retried_path": retried_paths,
    "conflicting_facts": fact_detectors.conflicting_facts,
    "stale_fact": fact_detectors.stale_facts,
    "overwritten_fact": fact_detectors.overwritten_facts,
    "lost_goal": lost_goals,
    "wrong_pick": wrong_picks,
}


def detect(plan: Plan, trial: Trial, repeated: set[int]) -> list[Finding]:
    """A trial's findings, in order of onset. `repeated` holds the actions of repeated routes."""
    if not trial.decisions:
        return []
    timeline = Timeline(plan, trial, repeated)
    findings = []
    for name, detector in DETECTORS.items():
        findings += [candidate.finding(name, timeline) for candidate in detector(timeline)]
    own = [finding for finding in findings if finding.start_step >= trial.first_step]
    return sorted(own, key=lambda finding: finding.start_step)
