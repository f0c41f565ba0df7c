"""One player behind two conditions, of which one gets every trouble that is no fault of its own.

PARCELRUN_TEST_SEEDS=10 is the long version.
"""

import json
import multiprocessing
import os
import signal
import subprocess
from contextlib import suppress
from random import Random

import pytest
from support.server import Answer, Server, read_request
from support.studies import COMMAND, trials, write_study

import parcelrun
from parcelrun.evidence.study import Study

SEEDS = int(os.environ.get("PARCELRUN_TEST_SEEDS", "1"))
PRICE = {"input": 1, "output": 4}
AT_ONCE = {"Retry-After": "0"}
OUTAGE = "The upstream service is temporarily unavailable."
AMPLE_CAP = 10_000
WRAPPINGS = [
    lambda text: text,
    lambda text: f"Here is my move:\n{text}",
    lambda text: f"```json\n{text}\n```\nI hope that helps {{you}}.",
    lambda text: f'<think>Perhaps {{"action": "B"}}? No.</think>{text}',
    lambda text: f'Not {{"action": "START"}}.</think>\n\n{text}',
    lambda text: f"<think>{'Let me think. ' * 8000}</think>{text}",
    lambda text: json.dumps(json.loads(text), indent=2, sort_keys=True),
    lambda text: text.replace('"action":"A"', '"action":"a"'),
]
# Each is a run of faults, one for each call. Those with a `status` are not billed, except a 504.
TROUBLES = [
    [{"status": 429, "headers": AT_ONCE}] * 8,
    [{"status": 500, "headers": AT_ONCE}] * 6,  # a control call follows
    [{"status": 502, "headers": AT_ONCE}] * 7,  # which fails too
    [{"status": 504, "headers": AT_ONCE}],
    [{"status": 401}],
    [{"body": {"error": {"code": 503, "message": "Busy"}}, "headers": AT_ONCE}],
    [{"drop": True}],
    [{"finish": "never_seen_before"}],
    [{"finish": "error"}],
    [{"model": "another-model"}],
    [{"usage": {}}],
    ["kill the trials"],
]
# Each lasts through a decision's reply, repair and control, and through its second try.
OUTAGES = [[{"text": text}] * 6 for text in (OUTAGE, "", '{"error": "busy"}', "<h1>502</h1>")]


class Plumbing(Server):
    """Bills what it generates. With a `random`, it makes trouble for the model `rough`."""

    def __init__(self, random=None, troubles=()):
        super().__init__(self.answer)
        self.random = random
        self.prices = {"calm": PRICE, "rough": PRICE}
        self.bills = {}  # US dollars, by response id
        self.faults = []  # for the next calls to `rough`
        self.runner = None
        if random:
            self.prices["rough"] = {"input": random.uniform(2, 15), "output": random.uniform(8, 75)}
            self.faults = [{}] * random.randrange(8) + ["kill the runner"]
            for trouble in random.sample(troubles, len(troubles)):
                self.faults += [{}] * random.randrange(1, 6) + trouble

    def answer(self, number, body):
        name = body["model"]
        request = read_request(body)
        text = self.player.ask(request, seed=0).text
        fault = {}
        if name == "rough" and self.random:
            text = self.random.choice(WRAPPINGS)(text)
            fault = self.faults.pop(0) if self.faults else {}
        if isinstance(fault, str):
            self.kill(fault)
            fault = {"drop": True}
        tokens_in = len(request.system + request.text) // 4
        tokens_out = len(text) // 4
        if fault.get("status", 200) in (200, 504):
            price = self.prices[name]
            cost = tokens_in * price["input"] + tokens_out * price["output"]
            self.bills[f"id-{number}"] = cost / 1e6
        usage = {"prompt_tokens": tokens_in, "completion_tokens": tokens_out}
        return Answer(**{"text": text, "model": name, "usage": usage} | fault)

    def kill(self, whom):
        if whom == "kill the runner":
            os.killpg(self.runner.pid, signal.SIGKILL)
            return
        for process in multiprocessing.active_children():
            process.kill()

    def write_study(self, root):
        conditions = []
        for name, price in self.prices.items():
            model = self.model(name=name, price=price, max_output_tokens=32_768)
            conditions.append({"id": name, "memory": "summary", "model": model})
        return write_study(
            root,
            pairs=6,
            actions=None,
            design="models",
            conditions=conditions,
            environment={"scenario": "errands", "errands": {"count": 3, "delays": [0, 1]}},
            agent={"summary_interval": 3},
        )


def finish(root, jobs=2):
    """Resume after each pause, as a user would."""
    for _ in TROUBLES:
        with suppress(parcelrun.Halted):
            return parcelrun.run_study(root, jobs=jobs, dry_run=False, max_cost=AMPLE_CAP)
    pytest.fail("The study keeps pausing.")


def presses(root):
    study = Study(root)
    pressed = {}
    for slot in study.counted_slots():
        actions = study.trial(slot).actions()
        pressed[slot.pair.number, slot.condition.id] = [action.button for _, _, action in actions]
    return pressed


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    with Plumbing() as server:
        root = server.write_study(tmp_path_factory.mktemp("undisturbed"))
        finish(root)
    return presses(root), parcelrun.report_study(root).result


@pytest.mark.parametrize(("troubles", "jobs"), [(TROUBLES, 2), (OUTAGES, 1)], ids=["faults", "200"])
@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.slow
def test_plumbing_changes_no_press_and_no_verdict_and_all_spend_is_on_record(
    tmp_path, undisturbed, seed, troubles, jobs
):
    with Plumbing(Random(seed), troubles) as server:
        server.write_study(tmp_path)
        command = [*COMMAND, "run", tmp_path, "--skip-dry-run", "--jobs", str(jobs)]
        server.runner = subprocess.Popen(command, start_new_session=True)
        assert server.runner.wait(120) == -signal.SIGKILL
        finish(tmp_path, jobs)
    assert not server.faults
    report = parcelrun.report_study(tmp_path)
    assert (presses(tmp_path), report.result) == undisturbed
    parcelrun.verify_study(tmp_path)

    unmatched = dict(server.bills)
    unknown = 0
    for trial in trials(tmp_path).values():
        for call in trial.calls:
            if call.cost is None:
                unknown += 1
            else:
                assert call.cost == pytest.approx(unmatched.pop(call.finished.response_id, 0))
    assert 0 < len(unmatched) <= unknown
    billed = sum(server.bills.values())
    lower = sum(row["cost_lower"] for row in report.trials)
    assert lower == pytest.approx(billed - sum(unmatched.values()))
    assert billed <= sum(row["cost_upper"] for row in report.trials)
