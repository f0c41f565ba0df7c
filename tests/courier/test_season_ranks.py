"""`season` tells the memories apart. benchmarks/season.py measures the same at full size."""

import pytest
from courier.season_studies import LAST_SIXTEEN, decision_cost, hits

pytestmark = pytest.mark.slow

CAPPED = ["facts", "notes", LAST_SIXTEEN]


def test_capped_memories_fall_as_the_load_grows_and_retrieval_does_not(tmp_path):
    memories = [*CAPPED, "retrieval"]
    caps = {"memory_max_records": 16}
    small = hits(tmp_path / "small", memories, {"load": 16, "skills": ["recall"]}, agent=caps)
    assert set(small.values()) == {(16, 16)}
    large = hits(tmp_path / "large", memories, {"load": 320, "skills": ["recall"]}, agent=caps)
    assert large.pop("retrieval") == (40, 40)
    assert all(right < 0.55 * asked for right, asked in large.values())


def test_context_answers_everything_once_its_cap_holds_the_season(tmp_path):
    dials = {"load": 36, "questions": 14}
    whole = hits(tmp_path / "whole", ["context"], dials, agent={"context_decisions": 23})
    assert whole == {"context": (14, 14)}
    cut = hits(tmp_path / "cut", ["context"], dials, agent={"context_decisions": 8})
    assert cut["context"][0] < 14


def test_a_store_that_grows_does_not_make_a_decisions_record_grow(tmp_path):
    small = decision_cost(tmp_path / "small", "retrieval", 64)
    large = decision_cost(tmp_path / "large", "retrieval", 400)
    assert large.trace_bytes < 1.3 * small.trace_bytes
