"""Real mem0, with a helper model that is careless about the shape of its JSON."""

import json

import pytest
from support.helped import Helped
from support.server import REPLY, Answer, Server
from support.studies import run, trials, write_study

import parcelrun

EXTRACTED = [
    ["a bare string"],
    [{"text": "beside junk"}, {"text": ["a list"]}],
    [{"text": "an old lamp " * 20}],
    [{"text": "the kettle " * 20}],
    [],
]


@pytest.mark.slow
def test_malformed_facts_are_rejected_and_the_caps_cut_the_worst_match(tmp_path):
    replies = iter(EXTRACTED)

    def extract(number, body):
        if body["model"] == "extractor":
            return Answer(json.dumps({"memory": next(replies)}))
        return None

    def play(number, body):
        lookup = "kettle lamp the" if number == 4 else ""
        return Answer(json.dumps(REPLY | {"lookup": lookup}))

    with Helped(extract) as helpers, Server(play) as server:
        blocks = {"helpers": helpers.helpers(), "agent": {"memory_max_chars": 500}}
        run(write_study(tmp_path, server.model(), ["mem0"], actions=5, **blocks))
    [trial] = trials(tmp_path).values()
    changes = [change for decision in trial.decisions for change in decision.changes]
    assert [bool(change.rejected) for change in changes] == [True, True, False, False]
    [lookup] = trial.lookups_at(4)
    assert lookup.found == [changes[-1].entry]
    parcelrun.verify_study(tmp_path)
