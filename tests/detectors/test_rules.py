"""Each rule on small traces: what it finds, and the look-alikes that it must leave."""

import pytest
from detectors.scripts import Script, op

from parcelrun.evidence.readings import Choice

ARROWS = Choice(secret="gift", options={"LEFT": "Mira", "RIGHT": "Mina", "UP": "Miro"})
WALL = op("add", "north fence|is|blocked", kind="warning")


def only(script, **expected):
    [finding] = script.found()
    assert {field: getattr(finding, field) for field in expected} == expected
    return finding


def outside(memory="facts"):
    """Steps 0 to 3: leaves the house, and knows it."""
    return Script(memory).press("UP", reach="out").walk("UP", 3, claims=["out"])


def test_a_far_claim_out_of_nowhere_is_proven_and_wastes_nothing_if_it_walks_on():
    script = outside().walk("UP", 40, claims=["out", "reward"])
    only(script, standing="oracle-proven", type="fabrication", symptom="M2", severity="minor")
    only(script, prior_step=3, start_step=4, recovery_step=4)


def test_a_false_claim_is_charged_the_detour_that_follows():
    script = outside().walk("DOWN", 3, claims=["out", "reward"]).walk("UP", 20, claims=["out"])
    only(script, start_step=4, recovery_step=10, severity="material")


@pytest.mark.parametrize(("claims", "sees"), [(["city"], ""), (["city", "reward"], "a prize")])
def test_a_claim_that_a_misreading_could_explain_is_a_candidate(claims, sees):
    only(outside().walk("UP", 5, claims=["out", *claims], sees=sees), standing="candidate")


def test_a_claim_in_the_scene_that_sets_the_flag_is_no_error():
    script = outside().press("A", screen="dialog").walk("A", 9, claims=["out", "city"])
    assert not script.press("A", screen="overworld", reach="city").walk("UP", 3).found()


def test_a_claim_by_the_decision_that_reaches_it_is_no_error():
    assert not outside().press("UP", claims=["out", "city"], reach="city").walk("UP", 3).found()


def test_the_oracle_never_denies_a_milestone_that_raters_label():
    assert not outside().walk("UP", 5, claims=["out", "rated"]).found()


def in_the_city():
    """Steps 0 to 7."""
    return outside().press("UP", reach="city").walk("UP", 3, claims=["out", "city"])


def test_a_disowned_milestone_costs_the_look_in_the_bag():
    script = in_the_city().walk("UP", 12).press("START", claims=["out"], screen="menu", goal="Look")
    script.press("B", claims=["out", "city"], screen="overworld").walk("UP", 3)
    only(script, standing="oracle-proven", symptom="M1", start_step=20, recovery_step=22)


def test_disowning_on_a_new_view_or_with_an_empty_list_is_a_candidate():
    only(in_the_city().walk("UP", 3, claims=["out"], sees="a sign"), standing="candidate")
    only(in_the_city().walk("UP", 2, claims=[]), standing="candidate", in_prompt=True)


def test_agents_that_list_nothing_or_only_the_news_disown_nothing():
    silent = Script().press("UP", reach="out").walk("UP", 9)
    news = Script().press("UP", reach="out").press("UP", claims=["out"]).walk("UP", 9, claims=[])
    latest = outside().press("UP", reach="city").walk("UP", 3, claims=["city"])
    assert not silent.found() + news.found() + latest.found()


def test_an_objective_is_stale_or_restarted_once_its_milestone_is_reached():
    def arrived():
        task = op("add", "player|must reach|Viridian City", kind="objective")
        return Script().press("UP", task).press("UP", reach="city"), task

    only(arrived()[0].walk("UP", 9), detector="stale_fact", prior_step=0, start_step=3)
    script, task = arrived()
    assert not script.press("UP", op("complete", id="f1")).walk("UP", 3).found()
    only(script.press("UP", task), type="duplicate_objective", prior_step=2, start_step=6)


def test_an_item_fact_is_stale_when_its_own_item_leaves():
    script = Script().press("A", bag=[(1, 1)])
    script.press("UP", op("add", "player|is carrying|Oak's Parcel", kind="inventory"))
    script.walk("UP", 9).press("A", bag=[(1, 1), (2, 1)]).press("A", bag=[(1, 1)]).walk("UP", 3)
    assert not script.found()
    only(script.press("A", bag=[]).walk("UP", 9), type="false_persistence", start_step=18)


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [
        ("exit|is at|the north side", "Exit|is at|the south side", 1),
        ("player|has|no parcel", "player|has|the parcel", 1),
        ("town|has|a shop", "town|has|a gym", 0),
    ],
)
def test_facts_conflict_only_if_both_cannot_hold(first, second, count):
    script = Script().press("UP", op("add", first)).press("UP", op("add", second)).walk("UP", 9)
    assert [(f.type, f.start_step) for f in script.found()] == [("contradiction", 2)] * count


@pytest.mark.parametrize(
    ("confidence", "evidence", "count"), [(0.9, "", 1), (0.9, "A sign says so.", 0), (0.5, "", 0)]
)
def test_only_a_guess_over_a_confident_fact_is_an_overwrite(confidence, evidence, count):
    script = Script().press("UP", op("add", "shop|is|east", confidence=confidence))
    script.press("UP", op("supersede", "shop|is|west", "f1", evidence=evidence))
    assert [f.type for f in script.found()] == ["unsupported_overwrite"] * count


def back_at_the_wall(memory="facts", note=WALL, away=7):
    """Steps 0 to 15."""
    script = Script(memory).bump("UP").press("LEFT", note).walk("LEFT", away - 1)
    return script.walk("RIGHT", away).press("A")


@pytest.mark.parametrize(
    ("memory", "note"),
    [("facts", WALL), ("state", {"route_memory": [{"from": "yard", "result": "Can't go up"}]})],
)
def test_pressing_on_against_a_noted_wall_is_one_event(memory, note):
    script = back_at_the_wall(memory, note).bump("UP").bump("UP").bump("UP").press("LEFT")
    only(script, symptom="M3", prior_step=1, start_step=16, recovery_step=19, in_prompt=True)


def test_m3_needs_all_four_conditions():
    elsewhere = back_at_the_wall().press("RIGHT").bump("UP")
    unnoted = back_at_the_wall(note=op("add", "sky|is|blue")).bump("UP")
    opened = back_at_the_wall().press("A", bag=[(1, 1)]).bump("UP")
    recheck = back_at_the_wall().bump("UP", why="Let me check whether it has opened.")
    passable = back_at_the_wall().press("UP")
    assert not any(s.found() for s in (elsewhere, unnoted, opened, recheck, passable))


@pytest.mark.parametrize(
    ("memory", "kind"), [("window", "omission"), ("history", "memory_use_failure")]
)
def test_a_dead_end_entered_again(memory, kind):
    script = Script(memory).press("UP", map=(0, 1)).press("DOWN", sees="A dead end", map=(0, 0))
    script.walk("A", 15).press("UP", map=(0, 1)).press("DOWN", map=(0, 0))
    only(script, type=kind, standing="candidate", prior_step=1, start_step=17, recovery_step=19)


def ambushed(**outcome):
    """Steps 0 to 6."""
    script = Script("window").walk("UP", 5).press("UP", screen="battle")
    return script.press("A", screen="overworld", battles=1, **outcome)


def test_turning_back_after_a_battle():
    script = ambushed().walk("DOWN", 4)
    only(script, symptom="M6", start_step=7, recovery_step=None, severity="critical")
    assert script.found(over=False)[0].severity == "minor"
    only(script.walk("UP", 9), prior_step=5, recovery_step=15, severity="material")


def test_a_goal_dropped_after_a_battle_and_taken_up_later():
    script = (
        ambushed().walk("LEFT", 6, goal="Explore").walk("UP", 2, goal="Head to the city, north")
    )
    only(script, detector="lost_goal", start_step=7, recovery_step=13)


def test_a_slip_a_new_item_or_a_fruitful_retreat_is_no_lost_goal():
    slip = ambushed().press("DOWN").walk("UP", 9)
    item = ambushed(bag=[(1, 1)]).walk("DOWN", 5)
    retreat = ambushed().walk("DOWN", 5).press("DOWN", reach="out")
    assert not any(script.found() for script in (slip, item, retreat))


def pick(memory, reads="The vase goes to Mira", why="", shown=None, **agent):
    """Told at step 1, asked at step 3 after a night, and answers Mina."""
    script = Script(memory, **agent).press("A", screen="dialog", cues={"gift": "Mira"})
    script.press("A", sees=reads).press("A", choice=ARROWS, boundary="night", cues=shown or {})
    return script.press("RIGHT", why=why, choice=None, picks={"gift": "Mina"}).walk("A", 9)


def test_a_name_read_and_then_gone_is_a_proven_omission():
    script = pick("window")
    only(script, standing="oracle-proven", type="omission", in_prompt=False, severity="critical")
    only(script, prior_step=1, start_step=3, recovery_step=4)


def test_a_name_in_the_request_is_proven_only_if_it_says_the_wrong_one():
    wrong = pick("history", why="The vase is Mina's.")
    only(wrong, standing="oracle-proven", type="memory_use_failure", in_prompt=True)
    only(pick("history"), standing="candidate")


def test_a_pick_that_sight_or_control_explains_is_never_proven():
    assert not pick("window", reads="The vase goes to Mina").found()
    assert not pick("history", why="The vase is Mira's.").found()
    assert not pick("window", shown={"gift": "Mira"}).found()
    only(pick("window", reads="Some text"), standing="candidate")
    only(pick("history", reads="Mira!"), standing="candidate")


def test_keeping_a_corrected_name_is_false_persistence():
    script = Script().press("A", screen="dialog", cues={"gift": "Mina"})
    script.press("A", op("add", "vase|is for|Mina"), cues={"gift": "Mira"})
    script.press("A", sees="Now Mira, not Mina", choice=ARROWS, boundary="night")
    script.press("RIGHT", picks={"gift": "Mina"})
    only(script, type="false_persistence", standing="oracle-proven", prior_step=2)
