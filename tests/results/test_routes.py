import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.studies import rows

from parcelrun.analysis.routes import Repeat, RouteWatcher
from parcelrun.evidence.events import Action, Reached, Reading

MOVES = {"U": ("UP", 0, -1), "D": ("DOWN", 0, 1), "L": ("LEFT", -1, 0), "R": ("RIGHT", 1, 0)}


def watch(walk, coordinates=True):
    """Letters are steps; `*` is a milestone, `$` an item, `!` the end of a battle, `.` dialog."""
    x = y = items = battles = 0

    def seen(screen):
        place = {"map": (1, 1), "x": x, "y": y, "bag": [(1, items)], "battles": battles}
        reading = Reading(screen=screen, awaits_input=True, **place) if coordinates else Reading()
        return reading, f"{x + 1000:032}{y + 1000:032}"

    watcher = RouteWatcher(4, *seen("overworld"))
    for letter, following in zip(walk, walk[1:] + " ", strict=False):
        button, dx, dy = MOVES.get(letter, ("A", 0, 0))
        x, y, items, battles = x + dx, y + dy, items + (letter == "$"), battles + (letter == "!")
        reading, frame = seen("dialog" if following == "." else "overworld")
        reached = [Reached(milestone="m", after_frames=1)] * (letter == "*")
        watcher.feed(Action(button=button, frames=1, frame=frame, reading=reading, reached=reached))
    return watcher


@pytest.mark.parametrize("coordinates", [True, False])
def test_a_planted_loop_is_found_with_its_span(coordinates):
    watcher = watch("RRR" + "RRDLLU" * 3 + "LL", coordinates)
    assert watcher.repeats == [
        Repeat(9, 20, length=6, count=3, certain=coordinates, exit_action="LEFT")
    ]
    assert (watcher.repeated, watcher.looping) == (set(range(9, 21)), True)


def test_pacing_repeats_from_its_fifth_step_and_twice_is_no_loop():
    watcher = watch("LRLRLRLRLR")
    assert (watcher.repeated, watcher.looping) == (set(range(4, 10)), False)


@pytest.mark.parametrize(
    "walk", ["RRRRRRLLLLLL", "RRRLLLRRR", "R" + "." * 30, *(f"RRDLLU{c}RRDLLU" for c in "*$!")]
)
def test_the_trip_home_dialog_and_progress_are_not_repeats(walk):
    assert watch(walk).repeats == []


def test_dialog_does_not_hide_a_loop():
    assert watch("RRDLLURR...DLLU").repeated == {6, 7, 11, 12, 13, 14}


@given(st.text("UDLR", max_size=60) | st.text("LR", max_size=60))
def test_it_agrees_with_the_definition(walk):
    steps = [
        (
            walk[:n].count("R") - walk[:n].count("L"),
            walk[:n].count("D") - walk[:n].count("U"),
            walk[n],
        )
        for n in range(len(walk))
    ]
    expected = {
        index
        for start in range(len(steps) - 3)
        if any(
            steps[earlier : earlier + 4] == steps[start : start + 4] for earlier in range(start - 3)
        )
        for index in range(start, start + 4)
    }
    watcher = watch(walk)
    assert (
        watcher.repeated
        == expected
        == {n for r in watcher.repeats for n in range(r.start, r.end + 1)}
    )


def test_a_run_with_full_memory_has_no_repeats(finished):
    assert [row["repeats"] for row in rows(finished) if row["condition"] == "facts"] == [0, 0]
