"""After a battle or dialog that it did not start, the agent does not pick up where it was."""

from collections.abc import Iterator
from itertools import pairwise

from parcelrun.analysis.detectors.course import Course, Lapse, first_from, tile
from parcelrun.analysis.detectors.words import share, statements

HEADINGS = {"UP": (0, -1), "DOWN": (0, 1), "LEFT": (-1, 0), "RIGHT": (1, 0)}
ASTRAY = 4  # actions; a slipped press is put right in two
PATIENCE = 100  # decisions
SAME_GOAL, OTHER_GOAL = 0.75, 0.34  # shares of the goal's words


def lost_goals(course: Course) -> Iterator[Lapse]:
    busy_until = 0
    for before, after in pairwise(course.free):
        if after == before + 1 or before < busy_until or not _interrupted(course, before, after):
            continue
        progress = first_from(course.progress, after)
        later = range(after, course.end if progress is None else progress + 1)
        behind = _turned_back(course, before, later)
        away = behind or _changed_goal(course, before, later)
        resumed, busy_until = away.stop < later.stop, away.stop
        if not resumed and progress is not None:  # the milestone shows that it was right
            continue
        if sum(len(course.decisions[step].actions) for step in away) >= ASTRAY:
            goal = course.decisions[before].reply.goal
            kept = any(share(goal, s) >= SAME_GOAL for s in statements(course.request(after)))
            yield Lapse(
                type="memory_use_failure" if kept else "omission",
                symptom="M6",
                prior=before,
                start=after,
                recovery=away.stop if resumed else None,
                in_prompt=kept,
                note=f"{'Turns back' if behind else 'Drops its goal'} after an interruption that "
                "changed nothing; it may instead have misread the screen or had a reason.",
            )


def _interrupted(course: Course, before: int, after: int) -> bool:
    """It was walking, and has the same bag, milestones and knowledge as then."""
    between = course.shown[before + 1 : after]
    return (
        course.decisions[before].actions[-1].button in HEADINGS
        and any(reading.screen in ("battle", "dialog") for reading in between)
        and not any(reading.cues for reading in between)
        and course.shown[before].screen == course.shown[after].screen == "overworld"
        and course.shown[before].map == course.shown[after].map
        and course.shown[before].bag == course.shown[after].bag
        and first_from(course.progress, before) == first_from(course.progress, after)
    )


def _turned_back(course: Course, before: int, later: range) -> range:
    """The steps spent behind the tile of the interruption."""
    dx, dy = HEADINGS[course.decisions[before].actions[-1].button]
    map, x, y = tile(course.shown[later.start])

    def behind(step: int) -> bool:
        there = course.shown[step]
        ahead = dx * ((there.x or 0) - (x or 0)) + dy * ((there.y or 0) - (y or 0))
        return there.map != map or ahead < 0

    # A game that bars the way leaves the agent where it was, or further back.
    first = later.start + 1
    if map is None or not behind(before) or not behind(first) or course.shown[first].map != map:
        return later[:0]
    return range(later.start, next((step for step in later[1:] if not behind(step)), later.stop))


def _changed_goal(course: Course, before: int, later: range) -> range:
    """The steps until the goal is taken up again, which shows that it was still needed."""
    goal = course.decisions[before].reply.goal

    def kept(step: int) -> float:
        return share(goal, course.decisions[step].reply.goal)

    if kept(later.start) >= OTHER_GOAL:
        return later[:0]
    resumed = (step for step in later[:PATIENCE] if kept(step) >= SAME_GOAL)
    return range(later.start, next(resumed, later.start))
