"""Every memory with a kill, each edit of a fork, a join, an export and `verify`.

PARCELRUN_TEST_SEEDS=10 is the long version.
"""

import json
import multiprocessing
import os
import re
from pathlib import Path
from random import Random

import pytest
from support.helped import Helped
from support.server import Answer
from support.studies import run, trials, write_study

import parcelrun
from parcelrun.evidence.context import Steps
from parcelrun.memory.registry import BUILT_IN, memory_traits

SEEDS = int(os.environ.get("PARCELRUN_TEST_SEEDS", "1"))
README = (Path(__file__).parents[2] / "README.md").read_text("utf-8")
SEASON = {"scenario": "season", "season": {"load": 16, "questions": 2, "skills": ["recall"]}}

pytestmark = pytest.mark.slow


def write(root, server, memory):
    blocks = {"environment": SEASON, "helpers": server.helpers(), "agent": {"summary_interval": 2}}
    write_study(root, server.model(), [memory], actions=None, **blocks)
    if ":" in memory:
        (root / "mine.py").write_text(re.search(r"```python\n(.*?)```", README, re.DOTALL)[1])
    return root


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("memory", [*BUILT_IN, "mine:Mine"])
def test_a_killed_trial_forks_joins_exports_and_verifies(tmp_path, memory, seed):
    random = Random(f"{memory} {seed}")
    kills = {random.randrange(2, 5)}

    def kill_now_and_then(number, body):
        if number in kills:
            for process in multiprocessing.active_children():
                process.kill()
            return Answer(drop=True)
        return None

    with Helped(kill_now_and_then) as server:
        study = run(write(tmp_path / "study", server, memory))
        [(name, trial)] = trials(study.root).items()
        assert trial.resumes and not trial.stop.technical
        step = random.randrange(3, trial.step)
        store = Steps(trial, study.plan.agent).store_before(step)
        edits = {"none": {}}
        if store:
            key, entry = random.choice(list(store.items()))
            edits["wipe"] = {"wipe": True}
            edits["forget"] = {"forget": [key]}
            reworded = re.sub(r"\b[A-Z][a-z]+", "Nobody", entry.text)
            edits["set"] = {"contents": {key: json.loads(reworded)}}
        for kind, edit in edits.items():
            fork = tmp_path / kind
            try:
                parcelrun.fork_study(study.root, name, step=step, output=fork, pairs=1, **edit)
            except parcelrun.BadInput:
                is_no_change = kind == "set" and edit["contents"][key] == entry.content
                is_out_of_reach = memory_traits(memory).stateful and kind in ("forget", "set")
                assert (is_no_change or is_out_of_reach) and not fork.exists()
                continue
            kills.add(len(server.ledger) + 1)
            run(fork, jobs=1)
            assert not any(each.stop.technical for each in trials(fork).values())
            parcelrun.verify_study(parcelrun.export_study(fork))
        other = "history" if memory == "window" else "window"
        partner = run(write(tmp_path / "partner", server, other))
    bundle = parcelrun.export_study(study.root)
    assert parcelrun.verify_study(bundle).replayed
    joint = parcelrun.report_study(bundle, partner.root, output=tmp_path / "joint")
    assert [row["included"] for row in joint.trials] == [1, 1]
