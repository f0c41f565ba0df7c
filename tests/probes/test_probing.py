"""Probes from end to end, against a loopback server."""

import json
import os
import shutil
import signal
import zipfile

import pytest
from filelock import FileLock
from probes.stages import SHORT, errands_study
from support.server import Answer, Server, read_request
from support.studies import READER, cli, run, write_study

import parcelrun
from parcelrun import BadInput, CheckFailed, Halted, ParcelrunError, probe_study
from parcelrun.evidence.integrity import read_sums
from parcelrun.evidence.study import Study
from parcelrun.games.courier.game import Courier
from parcelrun.manifest.study import Environment
from parcelrun.probes.plan import probe_sets
from parcelrun.report.questions import findings, tables
from parcelrun.study.runner import Observer

KEY = "sk-a-key-for-this-test"


def config(root, server, **settings):
    path = root.parent / "model.yaml"
    path.write_text(json.dumps(server.model(**settings)))
    return path


def picks(probed, variant):
    [condition] = probed.data["conditions"].values()
    return condition["picks"][variant]


def evidence(root):
    return {p: p.read_bytes() for p in (root / "trials").rglob("*") if p.is_file()}


@pytest.mark.slow
def test_from_scripted_runs_to_a_published_result(six_worlds, tmp_path, monkeypatch):
    root = shutil.copytree(six_worlds, tmp_path / "study")
    before = evidence(root)
    monkeypatch.setenv("MY_KEY", KEY)

    def script(number, body):
        assert "probes/choices-1/plan.json" in read_sums(root)
        assert (root / "probes/choices-1/trace.jsonl").read_text().count("call_started") > number
        return Answer(model=f"served {KEY}")

    with Server(script) as server:
        settings = config(root, server, api_key_env="MY_KEY")
        [probed] = probe_study(root, model_config=settings)
        probe_study(root, model_config=settings)
    assert len(server.ledger) == probed.data["calls"] == 6 * 2 * 4  # a sound memory needs no repair
    billed = sum(seen.tokens[0] + 4 * seen.tokens[1] for seen in server.ledger) / 1e6
    assert probed.data["spend"]["total"] == pytest.approx(billed)
    for variant in ("intact", "repaired", "irrelevant"):
        assert picks(probed, variant) == {"right": 12}
    assert picks(probed, "swapped") == {"decoy": 12}
    assert picks(probed, "removed")["right"] < 8
    swap = probed.data["conditions"]["facts"]["effects"]["swap"]
    assert (swap["pairs"], swap["p"]) == (6, 2 / 2**6)  # six worlds, not twelve choices

    (tmp_path / "poor.yaml").write_text(
        json.dumps({"model": READER | {"options": {"accuracy": 0}}})
    )
    probe_study(root, model_config=tmp_path / "poor.yaml", variants=["intact"])
    bundle = parcelrun.export_study(root)
    parcelrun.verify_study(bundle)
    assert evidence(root) == before
    assert not any(KEY in path.read_text() for path in (root / "probes").glob("*/*"))
    with zipfile.ZipFile(bundle) as archive:
        names = {name for name in archive.namelist() if name.startswith("probes/choices-1")}
        page = archive.read("report/index.html").decode()
        summary = json.loads(archive.read("report/summary.json"))
        between = archive.read("report/tables/probe-sets.csv").decode()
    assert names == {"probes/choices-1/plan.json", "probes/choices-1/trace.jsonl"}
    assert "Probes test reading memory, not writing it" in page
    assert "Binomial(12, 0.25)" in page
    assert "facts got 12 of 12 right, beyond the bound" in page
    assert "choices-2 − choices-1,6,-1.0," in between
    trials = sum(Study(root).trial(slot).spend().total for slot in Study(root).slots())
    assert summary["spend_lower"] == pytest.approx(trials)
    assert {s["broken"] for s in summary["tracing"]["secrets"]["p01-window"]} == {"kept"}


def test_no_bound_is_claimed_without_the_certificate(world):
    page = parcelrun.report_study(world).page.read_text()
    assert "No chance bound is claimed" in page
    assert "Binomial" not in page


@pytest.mark.slow
@pytest.mark.parametrize("memories", [("history", "state"), ("summary", "facts")])
def test_nothing_gives_a_removed_answer_away(tmp_path, memories):
    """Though `carrier` repeats each secret in its goal and in every observation."""
    dials = {"count": 2, "delays": [1], "held": 2, "corrections": 1, "distractors": 1}
    carrier, agent = READER | {"name": "carrier"}, {"summary_interval": 1}
    root = errands_study(tmp_path / "study", dials, model=carrier, memories=memories, agent=agent)
    run(root)
    with Server() as server:
        [probed] = probe_study(
            root,
            model="openai-compatible:m",
            base_url=server.url,
            variants=["removed", "swapped"],
            jobs=1,
        )
    for question, seen in zip(
        probe_sets(Study(root))[0].plan.questions(), server.ledger, strict=True
    ):
        request = read_request(seen.body)
        assert request.text.endswith('"recent":[],"goal":""}')
        if question.prompt == question.point.prompts["removed"]:
            assert not any(name in request.text for name in question.point.stake.options.values())
    assert [o.pick for o in probed.replies if o.variant == "swapped"] == ["decoy"] * 4
    assert probed.data["spend"]["total"] is None


def test_bad_replies_count_as_wrong_and_are_shown(world):
    def script(number, body):
        waiting = json.loads(server.player.ask(read_request(body), 0).text) | {"action": "WAIT"}
        bad = [Answer("not JSON"), Answer("", finish="content_filter"), Answer(json.dumps(waiting))]
        return [*bad, Answer()][number]

    with Server(script) as server:
        settings = config(world, server)
        [probed] = probe_study(world, model_config=settings, variants=["intact"], samples=2)
    assert picks(probed, "intact") == {"invalid": 1, "refused": 1, "none": 1, "right": 1}
    assert tables(probed)[0].shown == [["intact", "25%", "1", "0", "0", "1", "1", "1"]]
    assert "Of the replies, 2 could not be used." in findings(probed)
    parcelrun.verify_study(world)


def test_a_set_with_no_usable_reply_claims_nothing(six_worlds, tmp_path):
    root = shutil.copytree(six_worlds, tmp_path / "study")
    probe_study(root, variants=["intact"])
    with Server(lambda number, body: Answer("I cannot say.")) as server:
        [probed] = probe_study(root, model_config=config(root, server))
    assert (probed.data["answered"], probed.data["usable"]) == (48, 0)
    assert probed.data["conditions"]["facts"]["effects"] == {}
    [table] = tables(probed)
    assert {row[1] for row in table.shown} == {"–"}
    page = parcelrun.report_study(root).page.read_text()
    assert "None of the replies was usable" in page
    assert "followed the swapped name" not in page
    assert "set against set" not in page


def test_few_usable_replies_shape_the_sentence(world):
    with Server(lambda number, body: Answer("Hm.") if number else Answer()) as server:
        [probed] = probe_study(world, model_config=config(world, server))
    assert "Only 1 of the 8 replies could be used" in findings(probed)


def test_replies_that_pick_nobody_show_nothing(world):
    def script(number, body):
        reply = json.loads(server.player.ask(read_request(body), 0).text)
        return Answer(json.dumps(reply | {"action": "A"}))

    with Server(script) as server:
        [probed] = probe_study(world, model_config=config(world, server))
    assert "no reply picked anybody" in findings(probed)
    assert probed.conditions["facts"].effects == {}


def test_unusable_replies_at_one_decision_measure_no_shift(world):
    with Server(lambda number, body: Answer("Hm.")) as server:
        target = {"trial": "p01-facts", "step": 1, "entry": "f1", "samples": 2}
        [probed] = probe_study(world, model_config=config(world, server), **target)
    assert probed.data["shifts"] == {}
    assert "None of the replies was usable" in findings(probed)


def test_a_hangup_pauses_the_set_with_its_call_recorded(world):
    def script(number, body):
        if number == 2:
            os.kill(os.getpid(), signal.SIGTERM)
        return Answer(delay=0.2 * (number == 2))

    with Server(script) as server, pytest.raises(Halted, match="SIGTERM"):
        probe_study(world, model_config=config(world, server), jobs=1)
    [paused] = probe_sets(Study(world))
    assert len(paused.answers) == len(server.ledger) == 3


def test_the_bill_comes_first_and_declining_it_leaves_nothing(world):
    class Declining(Observer):
        def quoted(self, bill):
            assert (bill.calls, bill.paid, bill.cap, bill.with_reruns) == (8, True, 5, 5)
            raise Halted(str(bill))

    with Server() as server, pytest.raises(Halted, match=r"8 calls.*at most \$5.00"):
        dear = config(world, server, price={"input": 10, "output": 200})
        probe_study(world, model_config=dear, observer=Declining())
    assert not server.ledger
    assert not (world / "probes").exists()


def test_the_cap_holds_across_runs_and_no_reply_is_bought_twice(world):
    with Server() as server:
        settings = config(world, server, max_output_tokens=400)
        for _ in range(2):
            with pytest.raises(Halted, match=r"cap of \$0.012 is reached"):
                probe_study(world, model_config=settings, max_cost=0.012)
        [paused] = probe_sets(Study(world))
        assert 0 < len(paused.answers) == len(server.ledger) < 8
        assert paused.record.spend().total <= 0.012
        parcelrun.verify_study(world)
        assert "is unfinished" in parcelrun.report_study(world).page.read_text()
        probe_study(world, model_config=settings)
    assert len({json.dumps(seen.body) for seen in server.ledger}) == len(server.ledger) == 8
    parcelrun.verify_study(world)


def test_an_outage_pauses_the_set_and_is_no_answer(world):
    busy = Answer(status=500, headers={"Retry-After": "0"})
    with Server(lambda number, body: busy if 1 <= number <= 7 else Answer()) as server:
        with pytest.raises(Halted, match="down or busy"):
            probe_study(world, model_config=config(world, server), jobs=1)
        [probed] = probe_study(world, model_config=config(world, server), jobs=1)
    assert (probed.data["answered"], probed.data["calls"]) == (8, 15)
    assert picks(probed, "intact") == {"right": 2}
    parcelrun.verify_study(world)


@pytest.mark.parametrize(("presses", "calls"), [(1, 8), (2, 9)])
def test_ctrl_c_records_the_call_in_flight_and_a_second_drops_it(world, presses, calls):
    class Impatient(Observer):
        def stopping(self):
            if presses == 2:
                signal.raise_signal(signal.SIGINT)

    def script(number, body):
        if number == 2:
            os.kill(os.getpid(), signal.SIGINT)
        return Answer(delay=0.2 * (number == 2))

    with Server(script) as server:
        with pytest.raises(Halted, match="Ctrl-C"):
            probe_study(world, model_config=config(world, server), jobs=1, observer=Impatient())
        assert len(server.ledger) == 3
        [probed] = probe_study(world, model_config=config(world, server), jobs=1)
    assert len(server.ledger) == probed.data["calls"] == calls
    assert (probed.data["spend"]["total"] is None) == (presses == 2)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    parcelrun.verify_study(world)


def test_a_changed_model_halts_a_resumed_set_which_can_be_given_up(world):
    with Server(lambda number, body: Answer(model="old" if number < 2 else "new")) as server:
        for _ in range(2):
            with pytest.raises(Halted, match="changed from old to new"):
                probe_study(world, model_config=config(world, server), jobs=1)
    with pytest.raises(BadInput, match="--give-up choices-1"):
        parcelrun.export_study(world)
    parcelrun.give_up_probes(world, "choices-1")
    parcelrun.verify_study(world)
    with zipfile.ZipFile(parcelrun.export_study(world)) as bundle:
        assert b"2 of 8 questions in 4 calls. The set was given up" in bundle.read(
            "report/index.html"
        )


def test_one_prober_at_a_time(world):
    with FileLock(world / ".run/probing.lock"), pytest.raises(ParcelrunError, match="already"):
        probe_study(world)


def test_the_model_is_checked_before_anything_is_written(world, monkeypatch):
    monkeypatch.delenv("MY_KEY", raising=False)
    with Server() as server, pytest.raises(BadInput, match="MY_KEY is not set"):
        probe_study(world, model_config=config(world, server, api_key_env="MY_KEY"))
    with Server() as server, pytest.raises(BadInput, match="cannot be enforced"):
        probe_study(world, model="openai-compatible:m", base_url=server.url, max_cost=1)
    assert not (world / "probes").exists()


AT_CHOICE = {"trial": "p01-facts", "step": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variants": ["swaped"]}, "'swapped'"),
        ({"samples": 0}, "samples"),
        ({"max_cost": float("nan")}, "above 0"),
        ({"step": 1}, "both --trial and --step"),
        ({"model": "scripted:reader", "model_config": "x"}, "not both"),
        (AT_CHOICE, r'f1  \{"fact_id"'),
        (AT_CHOICE | {"step": 0}, "read no memory"),
        (AT_CHOICE | {"step": 99}, "has 5 decisions"),
        (AT_CHOICE | {"entry": "f1", "replacement": [1]}, "replacement"),
        (AT_CHOICE | {"entry": "f1", "replacement": {"x": float("nan")}}, "replacement"),
    ],
)
def test_bad_input(world, options, message):
    with pytest.raises(BadInput, match=message):
        probe_study(world, **options)


def test_studies_whose_choices_cannot_be_probed(study_copy, tmp_path):
    with pytest.raises(BadInput, match="--scenario errands"):
        probe_study(study_copy)
    refusals = {
        "gives each answer away": {"errands": SHORT | {"cue": "visible"}},
        "unblind": {"analysis": {"raters": ["a"]}},
        "No trial reached a choice": {"actions": 1},
    }
    for message, settings in refusals.items():
        run(root := errands_study(tmp_path / message, memories=["facts"], **settings))
        with pytest.raises(BadInput, match=message):
            probe_study(root)


def test_a_damaged_trial_is_not_probed(world):
    next((world / "trials/p01-facts/frames").iterdir()).write_bytes(b"")
    with pytest.raises(CheckFailed, match="does not match"):
        probe_study(world)


def test_one_decision_moves_with_its_entry_on_the_terminal(world):
    study = Study(world)
    choice = study.trial(study.find("p01-facts")).decisions[0].actions[-1].reading.choice
    right = study.trial(study.find("p01-facts")).decisions[1].reply.action
    button, name = next(option for option in choice.options.items() if option[0] != right)
    edit = ("--entry", "f1", "--with", json.dumps({"object": name}))
    done = cli("probe", world, "--trial", "p01-facts", "--step", 1, *edit)
    assert done.returncode == 0, done.stderr
    assert "60 calls" in done.stdout
    assert "100%" in next(line for line in done.stdout.splitlines() if "replaced" in line)
    data = json.loads(parcelrun.report_study(world).page.with_name("summary.json").read_text())
    actions = data["probes"]["step-1"]["actions"]
    assert (actions["intact"], actions["replaced"]) == ({right: 20}, {button: 20})
    assert len(actions["removed"]) > 1


def test_any_cartridge_can_be_probed_and_its_frames_stay_out_of_the_bundle(tmp_path):
    (rom := tmp_path / "game.gba").write_bytes(Courier().cartridge(Environment(), 1, None))
    environment = {"game": "rom", "task": "Play."}
    model = READER | {"name": "random"}
    root = write_study(tmp_path / "study", model, ["history"], actions=3, environment=environment)
    (root / "local.yaml").write_text(json.dumps({"rom": str(rom)}))
    run(root)
    with Server(player="random") as server:
        target = {"trial": "p01-history", "step": 2, "entry": "d0", "samples": 2}
        probe_study(root, model_config=config(root, server), jobs=1, **target)
    sizes = [len(json.loads(read_request(seen.body).text)["memory"]) for seen in server.ledger]
    assert sizes == [2, 1, 2, 1]
    parcelrun.verify_study(bundle := parcelrun.export_study(root))
    assert not [name for name in zipfile.ZipFile(bundle).namelist() if name.endswith(".png")]
