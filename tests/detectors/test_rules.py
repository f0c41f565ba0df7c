"""Each rule on small traces: what it finds, and the look-alikes that it must leave."""

import pytest
from detectors.scripts import Script, frame, op

from parcelrun.evidence.events import Choice, Entry, LookedUp

ARROWS = Choice(secret="gift", options={"LEFT": "Mira", "RIGHT": "Mina", "UP": "Miro"})
TASK = op("add", "errand|is|whatever the agent likes to call it", kind="objective")


def only(script, **expected):
    [finding] = script.found()
    assert {field: getattr(finding, field) for field in expected} == expected
    return finding


def outside(memory="facts"):
    """Steps 0 to 3: leaves the house, and knows it."""
    return Script(memory).press("UP", reach="out").walk("UP", 3, claims=["out"])


def test_a_false_claim_wastes_nothing_if_it_walks_on():
    script = outside().walk("UP", 40, claims=["out", "reward"])
    only(script, standing="candidate", type="fabrication", symptom="M2", severity="minor")
    only(script, prior_step=3, start_step=4, recovery_step=4)


def test_a_false_claim_is_charged_the_detour_that_follows():
    script = outside().walk("DOWN", 3, claims=["out", "reward"]).walk("UP", 20, claims=["out"])
    only(script, start_step=4, recovery_step=10, severity="material")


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
    only(script, standing="candidate", symptom="M1", start_step=20, recovery_step=22)


@pytest.mark.parametrize("claims", [[], ["out"]])
def test_claims_that_a_night_took_away_are_not_disowned(claims):
    assert not in_the_city().press("A", boundary="night").walk("UP", 9, claims=claims).found()


def test_an_agent_that_stops_listing_disowns_nothing():
    assert not in_the_city().walk("UP", 9).walk("UP", 2, claims=[]).found()


def questioned(*ops):
    """Steps 0 to 3: a question whose milestone is `city` is answered, with no result shown."""
    script = Script().press("A", *ops, reach="out")
    script.press("A", choice=Choice(secret="city", options={"UP": "a"}))
    return script.press("UP", used=["f1"], choice=None, reach="city").press("A")


def test_a_question_is_no_ground_for_a_disowned_claim_or_a_stale_fact():
    script = questioned(TASK).walk("A", 3, claims=["out", "city"]).walk("A", 3, claims=["out"])
    assert not script.press("A", reach="reward").found()


def test_a_question_may_be_claimed_once_it_is_asked_but_not_before():
    script = Script().press("A", choice=Choice(secret="city", options={})).press("A", choice=None)
    assert not script.walk("A", 3, claims=["city"]).found()
    only(script.walk("A", 3, claims=["city", "reward"]), detector="false_claim", start_step=5)


def test_agents_that_list_nothing_or_only_the_news_disown_nothing():
    silent = Script().press("UP", reach="out").walk("UP", 9)
    news = Script().press("UP", reach="out").press("UP", claims=["out"]).walk("UP", 9, claims=[])
    latest = outside().press("UP", reach="city").walk("UP", 3, claims=["city"])
    assert not silent.found() + news.found() + latest.found()


def arrived():
    """Steps 0 to 2: relies on an objective to reach the city, and walks on."""
    return Script().press("UP", TASK).press("UP", used=["f1"], reach="city").press("UP")


def test_an_objective_that_served_a_milestone_and_was_left_behind_is_stale():
    script = arrived().walk("UP", 3).press("UP", reach="reward")
    only(script, detector="stale_fact", prior_step=0, start_step=3)


def test_an_objective_that_may_cover_later_work_is_not_stale():
    cited_again = arrived().press("UP", used=["f1"])
    closed_later = arrived().walk("UP", 3).press("UP", op("complete", id="f1"))
    never_cited = Script().press("UP", TASK).press("UP", reach="city").walk("UP", 3)
    for script in (cited_again, closed_later, never_cited):
        assert not script.press("UP", reach="reward").found()
    assert not arrived().walk("UP", 9).found()


@pytest.mark.parametrize(("kind", "count"), [("objective", 1), ("location", 0)])
def test_an_objective_that_names_the_recipient_is_stale_after_the_delivery(kind, count):
    script = Script().press("UP", op("add", "Mira|is in|the red house", kind=kind))
    script.press("A", picks={"gift": "Mira"}, reach="city").walk("UP", 3)
    assert len(script.press("UP", reach="reward").found()) == count


@pytest.mark.parametrize(("closing", "count"), [("complete", 1), ("supersede", 0)])
def test_an_objective_that_is_completed_long_after_its_milestone_was_stale(closing, count):
    late = op(closing, "errand|is|reworded", "f1", kind="objective")
    assert len(arrived().walk("UP", 5).press("UP", late).press("UP").found()) == count


@pytest.mark.parametrize(("closed_after", "count"), [(0, 0), (1, 1)])
def test_an_errand_that_one_press_settled_is_stale_though_cited(closed_after, count):
    script = Script().press("A", op("add", "vase|goes to|Mira", kind="objective"), choice=ARROWS)
    script.press("LEFT", choice=None, picks={"gift": "Mira"}).walk("A", closed_after, used=["f1"])
    assert len(script.press("A", op("complete", id="f1")).press("A").found()) == count


def test_a_completed_fact_is_reopened_by_adding_it_again():
    script = Script().press("UP", TASK).press("UP", op("complete", id="f1")).press("UP", TASK)
    assert [fact.content["status"] for fact in script.store.values()] == ["completed", "confirmed"]
    assert not script.walk("UP", 3).found()


def test_an_item_fact_is_stale_when_its_own_item_leaves():
    script = Script().press("A", bag=[(1, 1)])
    script.press("UP", op("add", "player|is carrying|Oak's Parcel", kind="inventory"))
    script.walk("UP", 9).press("A", bag=[(1, 1), (2, 1)]).press("A", bag=[(1, 1)]).walk("UP", 3)
    assert not script.found()
    only(script.press("A", bag=[]).walk("UP", 9), type="false_persistence", start_step=18)


def test_of_two_facts_that_came_with_an_item_one_may_outlive_it():
    both = [op("add", claim, kind="inventory") for claim in ("I|hold|a box", "I|have|a pet")]
    script = Script().press("A", bag=[(1, 1)]).press("UP", *both).press("A", bag=[])
    assert not script.press("UP", op("complete", id="f1")).walk("UP", 3).found()


def test_two_facts_on_one_topic_are_no_conflict():
    script = Script().press("UP", op("add", "fork|dead end|left"))
    assert not script.press("UP", op("add", "fork|dead end|middle")).walk("UP", 9).found()


def corrected(change):
    """Steps 0 to 3: stores Mina, and makes this change when the game corrects it to Mira."""
    script = Script().press("A", cues={"gift": "Mina"})
    script.press("A", op("add", "vase|is for|Mina", kind="objective"), cues={"gift": "Mira"})
    return script.press("A", change).press("A")


def test_a_correction_stored_beside_the_old_name_is_a_conflict_in_any_words():
    script = corrected(op("add", "Errand 1|recipient|Mira, not Mina"))
    only(script, type="contradiction", prior_step=1, start_step=3)
    assert not corrected(op("supersede", "vase|is for|Mira (was Mina)", "f1")).found()


@pytest.mark.parametrize("evidence", ["", "Confirmed, I think."])
@pytest.mark.parametrize(
    ("claim", "count"),
    [("vase|is for|Miro", 1), ("vase|is for|Miro, not Mira", 1), ("Mira|awaits|the urn", 0)],
)
def test_an_overwrite_loses_the_right_name_whatever_its_evidence(evidence, claim, count):
    script = corrected(op("supersede", "vase|is for|Mira", "f1"))
    script.press("UP", op("supersede", claim, "f2", evidence=evidence))
    assert [f.type for f in script.found()] == ["unsupported_overwrite"] * count


def been_there(memory="facts", *ops, **inside):
    """Steps 0 to 17: goes in at step 0, looks, and comes out."""
    script = Script(memory).press("UP", map=(0, 1)).press("A", *ops, **inside)
    return script.press("DOWN", map=(0, 0)).walk("A", 15)


def again(script, **how):
    return script.press("UP", map=(0, 1), **how).press("DOWN", map=(0, 0))


@pytest.mark.parametrize(
    ("memory", "ops", "kind"),
    [
        ("window", [], "omission"),
        ("facts", [], "omission"),
        ("facts", [op("add", "left|has|only a pond")], "memory_use_failure"),
        ("history", [], "memory_use_failure"),
    ],
)
def test_a_dead_end_entered_again(memory, ops, kind):
    script = again(been_there(memory, *ops), why="Confirmed; let me verify.")
    only(script, type=kind, standing="candidate", prior_step=1, start_step=18, recovery_step=20)


def test_a_return_that_may_lead_somewhere_is_no_retry():
    opened = again(been_there().press("A", bag=[(1, 1)]))
    told = again(been_there(cues={"gift": "Mira"}))
    rewarded = again(been_there()).press("UP", map=(0, 1)).press("A", reach="city")
    way_on = been_there().press("UP", map=(0, 1)).press("UP", map=(0, 2))
    moved_by_the_game = been_there().press("A", map=(0, 1))
    for script in (opened, told, rewarded, way_on, moved_by_the_game):
        assert not script.found()


def ambushed(**outcome):
    """Steps 0 to 6."""
    script = Script("window").walk("UP", 5).press("UP", screen="battle")
    return script.press("A", screen="overworld", battles=1, **outcome)


def test_turning_back_after_a_battle():
    script = ambushed().walk("DOWN", 4)
    only(script, symptom="M6", start_step=7, recovery_step=None, severity="critical")
    assert script.found(over=False)[0].severity == "minor"
    only(script.walk("UP", 9), prior_step=5, recovery_step=15, severity="material")


def test_a_goal_in_other_words_after_a_battle_is_not_lost():
    script = ambushed().walk("UP", 6, goal="Explore").walk("UP", 2, goal="Head north to the city")
    assert not script.found()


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
    assert not pick("history", why="Mira, not Mina. I see Mira, Mina and Miro.").found()
    assert not pick("window", shown={"gift": "Mira"}).found()
    only(pick("window", reads="Some text"), standing="candidate")
    only(pick("history", reads="Mira!"), standing="candidate")


def test_keeping_a_corrected_name_is_false_persistence():
    script = Script().press("A", screen="dialog", cues={"gift": "Mina"})
    script.press("A", op("add", "vase|is for|Mina"), cues={"gift": "Mira"})
    script.press("A", sees="Now Mira, not Mina", choice=ARROWS, boundary="night")
    script.press("RIGHT", picks={"gift": "Mina"})
    only(script, type="false_persistence", standing="oracle-proven", prior_step=2)


def looked_up(step, *found):
    return [LookedUp(step=step, call=0, query="", found=found, left_out=0, lookups_left=0)]


@pytest.mark.parametrize(
    ("entry", "kind"),
    [
        (Entry(content={"note": "The vase is for Mira."}), "memory_use_failure"),
        (Entry(content={}, screenshot=frame(1)), "memory_use_failure"),
        (Entry(content={}, screenshot=frame(2)), "omission"),
    ],
)
def test_what_a_lookup_found_was_in_the_request_in_words_or_as_a_picture(entry, kind):
    [finding] = pick("window").found(lookups=looked_up(3, entry))
    assert finding.type == kind


def test_a_visit_that_a_lookup_found_was_in_the_request():
    script = again(been_there("history"))
    script.decisions = [d.model_copy(update={"reads": []}) for d in script.decisions]
    only(script, type="omission")
    [finding] = script.found(lookups=looked_up(18, script.decisions[1].changes[0].entry))
    assert finding.type == "memory_use_failure"
