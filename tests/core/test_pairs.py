"""The order of play, and which trials of a pair count."""

from collections import Counter
from itertools import pairwise

import pytest
from courier.playing import study
from hypothesis import given
from hypothesis import strategies as st

from parcelrun.evidence.events import Stop
from parcelrun.evidence.plan import Pair, balanced_order
from parcelrun.evidence.study import PairStatus, blind_name

PLAN = study()
HASH = "0" * 64


def test_two_conditions_alternate():
    assert ["".join(balanced_order(["A", "B"], n)) for n in (1, 2, 3)] == ["AB", "BA", "AB"]


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 15, 64])
def test_each_condition_takes_each_place_and_follows_each_other_equally_often(count):
    ids = [blind_name(index) for index in range(count)]
    orders = [balanced_order(ids, number) for number in range(1, 2 * count + 1)]
    assert len(set(ids)) == count
    for square in (orders[:count], orders[count:]):
        for line in (*square, *zip(*square, strict=True)):
            assert sorted(line) == sorted(ids)
    neighbours = Counter(pair for order in orders for pair in pairwise(order))
    assert [*neighbours.values()] == [2] * count * (count - 1)


@given(
    st.integers(1, 5),
    st.sampled_from(["trial", "pair"]),
    st.lists(st.booleans(), min_size=15, max_size=15),
)
def test_whatever_fails_no_result_is_lost_to_a_rerun_or_counted_twice(count, rerun, faults):
    conditions = [PLAN.conditions[0].model_copy(update={"id": f"c{n}"}) for n in range(count)]
    rules = PLAN.rules.model_copy(update={"rerun": rerun})
    plan = PLAN.model_copy(update={"conditions": conditions, "rules": rules})
    order = [condition.id for condition in conditions]
    pair = Pair(number=1, seed=0, order=order, rom_sha256=HASH, inputs=[], first_frame=HASH)
    stops = {}
    played = []
    while True:
        status = PairStatus(plan, pair, lambda slot: stops.get(slot.id))
        if status.complete or status.failed:
            break
        slot = status.unfinished[0]
        assert slot.id not in stops and not any(map(status.counts, played))
        reason = "EMULATOR_FAILURE" if faults[len(played)] else "SUCCESS"
        stops[slot.id] = Stop(step=0, reason=reason, elapsed=0)
        played.append(slot)
    assert status.complete != status.failed
    counted = [slot for slot in played if status.counts(slot)]
    assert [slot.condition.id for slot in counted] == (order if status.complete else [])
    for slot in played:
        assert status.allows(slot) and slot.rerun <= plan.trials.max_reruns
        assert all(earlier.id in stops for earlier in status.played_before(slot))
        assert (status.spoiled_by(slot) is None) == (slot in counted)
    if rerun == "trial" and status.complete:
        assert counted == [slot for slot in played if not stops[slot.id].technical]
