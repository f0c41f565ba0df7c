"""`detour_actions`, by examples and against a count that shares no code with it."""

import math
from itertools import product
from random import Random

import pytest
from courier.playing import booted, study
from hypothesis import given
from hypothesis import strategies as st
from support.walks import avoidable, detours_of

from parcelrun.evidence.events import Action, Reached, Reading

MOVES = {"U": ("UP", 0, -1), "D": ("DOWN", 0, 1), "L": ("LEFT", -1, 0), "R": ("RIGHT", 1, 0)}
BUTTONS = [button for button, _, _ in MOVES.values()]


def standing(x, y, **more):
    return Reading(**{"screen": "overworld", "awaits_input": True, "map": (1, 1)} | more, x=x, y=y)


def pressed(button, reading, reached=False):
    marks = [Reached(milestone="m", after_frames=1)] * reached
    return Action(button=button, frames=1, frame="0" * 64, reading=reading, reached=marks)


def walk(letters):
    """Capitals are steps, and small letters bumps. `A` does nothing, and `T` talks.

    After a press, `*` is a milestone, `$` an item, `!` the end of a battle and `n` a night.
    """
    x = y = items = battles = 0
    facing = "down"
    actions = []
    for letter, mark in zip(letters, letters[1:] + " ", strict=True):
        if letter in "*$!n":
            continue
        button, dx, dy = MOVES.get(letter.upper(), ("A", 0, 0))
        facing = facing if button == "A" else button.lower()
        x, y = (x + dx, y + dy) if letter.isupper() else (x, y)
        items, battles = items + (mark == "$"), battles + (mark == "!")
        now = {"facing": facing, "bag": [(1, items)], "battles": battles}
        if letter == "T":
            actions.append(pressed("A", standing(x, y, screen="dialog", **now)))
        night = "night" if mark == "n" else None
        actions.append(pressed(button, standing(x, y, boundary=night, **now), mark == "*"))
    return standing(0, 0, facing="down", bag=[(1, 0)]), actions


@pytest.mark.parametrize(
    ("letters", "expected"),
    [
        ("RRDDLLUU", 0),  # exploring
        ("RRRLLL", 0),  # the way back had not been shown
        ("RDLU" * 2, 4),
        ("RDLU" * 3 + "RD", 8),
        ("RLRL", 2),
        ("u", 0),
        ("uuu", 2),
        ("AAA", 2),
        ("uAlA", 0),  # what A does depends on the facing
        ("uTuT", 1),  # it still faced the same way
        ("RuTLRuT", 0),  # the second bump is how it turns to talk
        *((f"RDLURD{mark}LU", 0) for mark in "*$!n"),
        ("RDLU*RDLU", 4),  # known ground outlasts a cut
    ],
)
def test_examples(letters, expected):
    assert avoidable(*walk(letters)) == expected


def test_a_detour_starts_where_it_leaves_the_shorter_way():
    [detour] = detours_of(*walk("RRRLLL" + "RRLRR"))
    assert [move.step for move in detour.walked] == [8, 9, 10]
    assert (detour.shorter, detour.actions) == (["RIGHT"], 2)


def test_a_fork_inherits_the_ground_but_not_the_detours():
    assert avoidable(*walk("RDLU" * 3), first_step=8) == 4


def brute_force(moves, learn_too=lambda known, move: {}):
    """Each move is its origin, its button, its target, and whether the trial is cut after it."""
    known = {}
    total = 0
    piece = []
    for move in [*moves, (None, None, None, True)]:
        origin, button, target, cuts = move
        is_known = origin is not None and known.get((origin, button)) == target
        if is_known:
            piece.append(move)
        if piece and (cuts or not is_known):
            distance = {piece[0][0]: 0}
            for _, ((a, _button), b) in product(piece, known.items()):
                distance[b] = min(distance.get(b, math.inf), distance.get(a, math.inf) + 1)
            total += len(piece) - distance[piece[-1][2]]
            piece = []
        known |= learn_too(known, move) | {(origin, button): target}
    return total


@given(st.integers(0, 2**32))
def test_it_equals_a_brute_force_count_with_ledges_and_roads_that_close(seed):
    random = Random(seed)
    tiles = list(product(range(3), range(3)))
    leads_to = {}
    for (x, y), (button, dx, dy) in product(tiles, MOVES.values()):
        length = random.choice([0, 1, 1, 1, 1, 2])  # a wall or a ledge is on one side only
        target = (x + length * dx, y + length * dy)
        leads_to[(x, y), button] = target if target in tiles else (x, y)
    here = (1, 1)
    moves, actions = [], []
    for _ in range(150):
        if random.random() < 0.03:
            tile, button = random.choice(list(leads_to))
            leads_to[tile, button] = tile
        button = random.choice(BUTTONS)
        target = leads_to[here, button]
        is_night = random.random() < 0.03
        is_milestone = target != here and random.random() < 0.03
        reading = standing(*target, facing=button.lower(), boundary="night" if is_night else None)
        actions.append(pressed(button, reading, is_milestone))
        moves.append((here, button, target, is_night or is_milestone))
        here = target
    assert avoidable(standing(1, 1, facing="down"), actions) == brute_force(moves) > 0


@pytest.mark.parametrize("seed", range(4))
def test_on_the_cartridge_a_road_and_its_washout_are_known_both_ways(seed):
    random = Random(seed)
    with booted(study(scenario="rounds", rounds={"places": 16, "days": 20}), seed) as console:
        region = console.oracle.region
        start = before = console.oracle.read()
        moves, actions = [], []
        while not console.ended:
            action = console.press(random.choice([*BUTTONS * 4, "A", "WAIT"]))
            actions.append(action)
            if before.screen == "overworld":
                ends = region.place(before.map), region.place(action.reading.map)
                moves.append((ends[0], action.button, ends[1], action.reading.screen == "dialog"))
            before = action.reading

    def other_way(known, move):
        origin, button, target, _ = move
        far = known.get((origin, button)) if origin == target else target
        if far in (None, origin):
            return {}
        [back] = [way for way, end in region.roads[far].items() if end == origin]
        return {(far, back): far if origin == target else origin}

    washed = [m for m in moves if m[0] is not None and m[0] == m[2] and m[1] in region.roads[m[0]]]
    assert washed
    assert avoidable(start, actions, region=region) == brute_force(moves, other_way)
