"""Helper models in the live check, the bill, probes and the report."""

import json
import shutil
from pathlib import Path

import pytest
from support.helped import Helped
from support.server import Answer
from support.studies import READER, run, write_study

import parcelrun
from parcelrun.errors import BadInput, CheckFailed
from parcelrun.evidence.study import setup_spend
from parcelrun.study.runner import Observer

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
ERRANDS = {"scenario": "errands", "errands": {"count": 1}}


class Quotes(Observer):
    live = None

    def quoted(self, bill):
        self.bill = bill

    def quoted_live(self, quote):
        self.live = quote


def nearest_study(root, server):
    blocks = {"environment": ERRANDS, "helpers": server.helpers()}
    write_study(root, READER, ["nearest:Nearest"], actions=3, **blocks)
    shutil.copy(EXAMPLES / "nearest.py", root)
    return root


def test_the_live_check_calls_each_helper_that_the_policy_uses_and_books_it(tmp_path):
    quotes = Quotes()
    with Helped() as server:
        checks = parcelrun.check_study(nearest_study(tmp_path, server), live=True, observer=quotes)
        assert (checks[-1].name, checks[-1].passed) == ("live helper 'embeddings', nearest", True)
        spent = setup_spend(tmp_path)
        assert quotes.live.calls == spent.calls == len(server.ledger) == 1
        assert spent.spend.total == pytest.approx(server.helper_bill)
        run(tmp_path)
    parcelrun.verify_study(tmp_path)
    page = parcelrun.report_study(tmp_path).page.read_text()
    assert "Helper calls, a plug-in" in page
    assert "helper “embeddings” is openai-compatible:embedder" in page


def test_the_live_check_names_a_helper_that_refuses(tmp_path):
    with Helped(lambda *_: Answer(status=401)) as server:
        nearest_study(tmp_path, server)
        with pytest.raises(CheckFailed, match=r"live helper 'embeddings'.*401"):
            parcelrun.check_study(tmp_path, live=True)


def test_a_model_that_calls_helpers_spends_nothing_outside_a_trial(tmp_path):
    quotes = Quotes()
    model = {"provider": "committee:Committee", "name": "two"}
    with Helped() as server:
        helpers = {"planner": server.model(name="planner"), "critic": server.model(name="critic")}
        own = tmp_path / "own"
        write_study(own, model, ["window"], actions=3, environment=ERRANDS, helpers=helpers)
        shutil.copy(EXAMPLES / "committee.py", own)
        checks = parcelrun.check_study(own, live=True, observer=quotes)
        assert (checks[-1].passed, "only in a trial" in checks[-1].detail) == (False, True)
        assert "It leaves out the helper calls that the model of window makes" in str(quotes.bill)
        assert (quotes.live, setup_spend(own)) == (None, None)

        probed = write_study(tmp_path / "other", READER, ["facts"], actions=99, environment=ERRANDS)
        shutil.copy(EXAMPLES / "committee.py", probed)
        run(probed)
        (tmp_path / "model.yaml").write_text(json.dumps(model))
        with pytest.raises(BadInput, match="only a trial can meter"):
            parcelrun.probe_study(probed, model_config=tmp_path / "model.yaml")
    assert server.ledger == []
    assert not (probed / "probes").exists()
