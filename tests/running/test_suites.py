"""Suites: sweeps, one cap, and what may pass for a standard result."""

import json
import shutil
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from outside.staging import outside_study
from support.server import REPLY, Answer, Server
from support.studies import READER, cli, csv_rows, write_study

import parcelrun
from parcelrun.analysis.joining import unequal
from parcelrun.analysis.stats import estimate_cost
from parcelrun.evidence.events import sha256
from parcelrun.evidence.study import Study
from parcelrun.manifest.load import validate
from parcelrun.manifest.study import Manifest
from parcelrun.report.tables import UNKNOWN
from parcelrun.study import suite as suites
from parcelrun.study.planning import plan_for, read_template, scheduled
from parcelrun.study.runner import Observer

DEAR = {"prompt_tokens": 1000, "completion_tokens": 1000}  # $1 a call, at the price below
PRICED = {"price": {"input": 0, "output": 1000}, "max_output_tokens": 1000}
SMALL = {
    "season": {
        "environment": {"scenario": "season", "season": {"load": 16, "questions": 4}},
        "trials": {"pairs": 6, "seed": 5},
    },
    "errands": {
        "environment": {"scenario": "errands", "errands": {"count": 1}},
        "budget": {"max_actions": 3},
        "trials": {"pairs": 6, "seed": 5},
    },
}


def write_sweep(root, setting="budget.max_actions", values=(2, 3), **options):
    write_study(root, **{"memories": ["window"]} | options)
    definition = {"suite": "sweep", "setting": setting, "values": values}
    (root / "suite.yaml").write_text(json.dumps(definition))
    return root


def run(root, **options):
    parcelrun.run_study(root, dry_run=False, **options)


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    root = write_sweep(tmp_path_factory.mktemp("sweep"), memories=["window", "notes"])
    run(root)
    return root


@given(
    st.sampled_from(["agent.max_lookups", "environment.scale", "budget.max_actions"]),
    st.lists(st.integers(1, 6), min_size=2, unique=True),
)
def test_the_studies_differ_in_the_setting_alone(tmp_path, setting, values):
    suite = suites.Suite(write_sweep(tmp_path, setting, values))
    first, *others = (validate(own, Manifest, "").model_dump() for own in suite.settings.values())
    for value, other in zip(values[1:], others, strict=True):
        found = {name: theirs for name, _, theirs in unequal(first, other)}
        assert found.pop("experiment_id") and found == {setting: str(value)}


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("conditions.model.temperature", [1, 1]), ("conditions.b-2.0.model.temperature", [None, 1])],
)
def test_a_setting_of_every_condition_or_of_one(tmp_path, setting, expected):
    models = [READER, READER | {"name": "random"}]
    conditions = [{"id": id, "model": m} for id, m in zip(["a", "b-2.0"], models, strict=True)]
    write_sweep(tmp_path, setting, [0, 1], design="models", conditions=conditions)
    last = suites.Suite(tmp_path).settings[tmp_path / "temperature-1"]
    assert [each["model"].get("temperature") for each in last["conditions"]] == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--sweep environment.season.load=64", "2 to 16 values"),
        ("--sweep environment.season.lod=64,128", "did you mean 'load'"),
        ("--sweep environment.season.load=64,1", "greater than or equal to 16"),
        ("--sweep environment.season.load=64,64.0", "repeats an earlier study"),
        ("--sweep conditions.memory_options.k=512,1,024", "a comma that may be inside a number"),
        ("--sweep conditions.memory_options.rerank=yes,no", "write true or false"),
        ("--sweep environment.season.load=64,128 --scenario parcel", "would change nothing"),
        ("--sweep conditions.nobody.model.seed=1,2", "repeats an earlier study"),
        ("--sweep trials.pairs=6,12", "2 to 16 values"),
        ("--suite standard --pairs 2", "fixes"),
        ("--suite other", "--suite standard"),
    ],
)
def test_a_bad_suite_is_refused_and_leaves_nothing(tmp_path, options, message):
    result = cli("init", tmp_path / "new", *options.split())
    assert result.returncode == 2 and message in result.stderr
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        ("64,256, 1024,", [64, 256, 1024]),
        ("0,.5,2_000", [0, 0.5, 2000]),
        ("True,False,null", [True, False, None]),
        ("-1,1", [-1, 1]),
        ("[a,b],[a]", [["a", "b"], ["a"]]),
        ('"Left, then right",llama3:8b', ["Left, then right", "llama3:8b"]),
        (f"{'a' * 50}b,{'a' * 50}c", ["a" * 50 + "b", "a" * 50 + "c"]),
    ],
)
def test_values_are_read_as_in_a_manifest_and_each_gets_a_study(tmp_path, typed, values):
    root = parcelrun.init_study(tmp_path / "new", sweep=f"conditions.memory_options.k={typed}")
    studies = suites.Suite(root).settings.values()
    assert [own["conditions"][0]["memory_options"]["k"] for own in studies] == values


def test_a_copy_is_of_what_was_named(swept, tmp_path):
    alone = parcelrun.init_study(tmp_path / "alone", source=swept / "max-actions-2")
    assert "not this one" not in (alone / "manifest.yaml").read_text()
    with pytest.raises(parcelrun.BadInput, match="the suite's folder"):
        parcelrun.init_study(tmp_path / "new", source=swept / "manifest.yaml", reuse=True)
    standard = parcelrun.init_study(tmp_path / "standard", suite="standard")
    with pytest.raises(parcelrun.BadInput, match="season or rounds"):
        parcelrun.init_study(tmp_path / "new", source=standard, sweep="agent.max_lookups=1,2")
    assert not (tmp_path / "new").exists()


def test_each_study_has_the_budget_that_its_game_needs(tmp_path):
    root = parcelrun.init_study(tmp_path / "new", sweep="environment.errands.count=2,24")
    few, many = (
        plan_for(validate(settings, Manifest, ""), read_template(root))
        for settings in suites.Suite(root).settings.values()
    )
    assert few.max_actions < many.max_actions == many.scenario.max_actions


def test_a_sweep_is_reported_exported_and_verified_as_one(swept, tmp_path):
    bundle = parcelrun.export_study(swept, output=tmp_path / "sweep.zip")
    assert parcelrun.verify_study(bundle).trials == 4
    report = parcelrun.report_study(bundle)
    rows = csv_rows(report.page.parent / "tables/sweep.csv")
    truth = [row for own in report.studies.values() for row in own.trials]
    assert [(row["budget.max_actions"], row["condition"]) for row in rows] == [
        (value, name) for value in "23" for name in ("window", "notes")
    ]
    assert [float(row["cost_upper"]) for row in rows] == [row["total_cost"] for row in truth]
    assert (report.page.parent / "figures/sweep.pdf").exists()
    copy = parcelrun.init_study(tmp_path / "copy", source=bundle)
    assert [*suites.Suite(copy).settings.values()] == [*suites.Suite(swept).settings.values()]


@pytest.mark.parametrize(
    "words",
    [
        "view {}",
        "play {}",
        "abort {} p01-notes --reason x",
        "probe {}",
        "fork {0} p01-notes --step 1 --wipe --out {0}-fork",
        "annotate {} --rater ann",
        "unblind {}",
        "animate {} p01-notes",
        "verify {} --run p01-notes",
    ],
)
def test_other_commands_say_which_study_to_name(swept, words):
    result = cli(*words.format(swept).split())
    assert result.returncode == 2 and "max-actions-2, max-actions-3" in result.stderr


def test_one_study_cannot_be_run_outside_its_suite(swept):
    with pytest.raises(parcelrun.BadInput, match="inside the suite"):
        run(swept / "max-actions-2")


def test_an_edit_after_the_first_reply_is_refused_and_harms_nothing(swept, tmp_path):
    root = shutil.copytree(swept, tmp_path / "sweep")
    edit(root / "manifest.yaml", '"memory": "notes"', '"memory": "facts"')
    with pytest.raises(parcelrun.BadInput, match="changed after freezing"):
        run(root)
    with pytest.raises(parcelrun.CheckFailed, match="other conditions"):
        parcelrun.report_study(root)
    edit(root / "manifest.yaml", '"memory": "facts"', '"memory": "notes"')
    run(root)


def test_a_study_cannot_be_drawn_at_another_value(swept, tmp_path):
    root = shutil.copytree(swept, tmp_path / "sweep")
    edit(root / "suite.yaml", "3]", "30]")
    (root / "max-actions-3").rename(root / "max-actions-30")
    with pytest.raises(parcelrun.CheckFailed, match=r"other budget\.max_actions"):
        parcelrun.report_study(root)


def test_the_cap_is_on_all_studies_even_one_that_left_the_sweep(tmp_path):
    with Server(lambda *_: Answer(json.dumps(REPLY), usage=DEAR)) as server:
        write_sweep(tmp_path, "trials.seed", [1, 2], model=server.model(**PRICED), actions=2)
        with pytest.raises(parcelrun.Halted, match=r"seed-2: .*cap of \$3.5"):
            run(tmp_path, max_cost=3.5)
        assert len(server.ledger) == 3
        edit(tmp_path / "suite.yaml", "[1, 2]", "[2, 3]")
        with pytest.raises(parcelrun.Halted, match=r"seed-2: .*cap of \$3.5"):
            run(tmp_path)
        assert len(server.ledger) == 3
        run(tmp_path, max_cost=6)
        assert len(server.ledger) == 6


@pytest.mark.slow
@pytest.mark.parametrize(("studies", "covered"), [(1, "whole study"), (2, "whole suite")])
def test_the_bill_comes_before_the_missing_key_and_is_the_sum(
    tmp_path, monkeypatch, studies, covered
):
    monkeypatch.delenv("NO_SUCH_KEY", raising=False)
    model = {"provider": "openai", "name": "gpt-5-mini", "api_key_env": "NO_SUCH_KEY"}
    environment = {"scenario": "season", "season": {"load": 16}}
    write_sweep(tmp_path, "trials.seed", [1, 2], model=model, environment=environment)
    if studies == 1:
        (tmp_path / "suite.yaml").unlink()
    bills = []
    observer = Observer()
    observer.quoted = bills.append
    with pytest.raises(parcelrun.BadInput, match="NO_SUCH_KEY"):
        parcelrun.check_study(tmp_path, observer=observer)
    [bill] = bills
    assert bill.calls == 8 * studies and bill.high > 0 and covered in str(bill)


@given(st.lists(st.floats(0, 100), min_size=6, max_size=12), st.floats(0.01, 10))
def test_an_interval_of_cost_covers_both_bounds(lower, unknown):
    upper = [lower[0] + unknown, *lower[1:]]
    found = estimate_cost(lower, upper)
    low, high = found.interval
    assert 0 <= low <= found.mean < sum(upper) / len(upper) <= high + 1e-9


@pytest.fixture
def small(monkeypatch):
    """A standard suite that is quick to play."""
    monkeypatch.setattr(suites, "STANDARD", SMALL)


@pytest.mark.parametrize(
    ("block", "name"),
    [
        ("agent: {memory_max_chars: 99000}", "agent.memory_max_chars"),
        ("agent: {window_decisions: 200}", "agent.window_decisions"),
        ("environment: {task: The answer is UP.}", "scenario.task"),
        ("environment: {scale: 4}", "environment.scale"),
        ("trials: {seed: 6}", "trials.seed"),
        ("trials: {pairs: 5}", "trials.pairs"),
        ("budget: {max_cost: 1}", "budget.max_cost"),
        ("analysis: {primary_metric: progress_area}", "analysis.primary_metric"),
        ("analysis: {raters: [ann]}", "analysis.raters"),
        ("", "the prompt"),
    ],
)
def test_other_settings_are_refused_before_any_call(small, tmp_path, block, name):
    root = parcelrun.init_study(tmp_path / "lab", suite="standard")
    with (root / ("manifest.yaml" if block else "prompts/agent.md")).open("a") as file:
        file.write(block or "Think hard.")
    with pytest.raises(parcelrun.BadInput, match=f"standard suite fixes.*{name}"):
        run(root)
    assert not (root / "season/frozen").exists()


def play_lab(root, memory, block="", standard=SMALL):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(suites, "STANDARD", standard)
        parcelrun.init_study(root, suite="standard", memories=[memory])
        with (root / "manifest.yaml").open("a") as file:
            file.write(block)
        run(root)
    return root


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    return play_lab(tmp_path_factory.mktemp("labs") / "one", "window")


@pytest.mark.slow
def test_labs_are_ranked_from_their_traces_and_an_edited_card_is_caught(small, lab, tmp_path):
    free = "agent: {technical_retries: 9}\nanalysis: {hypothesis: Notes win.}\n"
    other = play_lab(tmp_path / "two", "notes", free)
    own = parcelrun.report_study(other)
    path = other / "report/cards/notes.json"
    card = json.loads(path.read_text())
    for name, part in card["studies"].items():
        assert part["score"] == pytest.approx(
            own.studies[name].summary.conditions["notes"].score.mean, abs=1e-6
        )
        assert part["study_sha256"] == Study(other / name).sha256
    spent = [row["total_cost"] for each in own.studies.values() for row in each.trials]
    assert card["cost_upper"] == pytest.approx(sum(spent))
    assert parcelrun.verify_study(other).notes[-1] == "A standard@1 result."
    edit(path, '"cost_upper": 0', '"cost_upper": 1')
    with pytest.raises(parcelrun.CheckFailed, match=r"notes\.json is not what the traces give"):
        parcelrun.verify_study(other)
    bundle = parcelrun.export_study(lab, output=tmp_path / "one.zip")
    assert "report/cards/window.json" in zipfile.ZipFile(bundle).namelist()
    joint = parcelrun.report_study(bundle, other, output=tmp_path / "all")
    assert joint.cards[1] == card
    rows = csv_rows(tmp_path / "all/tables/standard.csv")
    ranks = [(row["Condition"], row["Season rank"], row["Errands rank"]) for row in rows]
    assert ranks == [("notes", "1", "1"), ("window", "2", "2")]
    with pytest.raises(parcelrun.BadInput, match="repeats a study"):
        parcelrun.report_study(bundle, lab, output=tmp_path / "twice")


@pytest.mark.slow
def test_the_table_says_what_was_reused_and_what_no_cap_binds(small, lab, tmp_path):
    again = parcelrun.init_study(tmp_path / "again", source=lab, reuse=True)
    run(again)
    outside = outside_study(
        tmp_path / "outside", "while press(): pass", model={"name": "\U0001f916"}
    )
    manifest = json.loads((outside / "manifest.yaml").read_text())
    own = {"design": "single", "conditions": manifest["conditions"]}
    (outside / "manifest.yaml").write_text(json.dumps(own, ensure_ascii=False), "utf-8")
    (outside / "suite.yaml").write_text("suite: standard@1")
    run(outside)
    parcelrun.report_study(outside)
    assert parcelrun.verify_study(outside).notes[-1] == "A standard@1 result."
    ranking = parcelrun.report_study(again, outside, output=tmp_path / "all")
    rows = {row["Condition"]: row for row in csv_rows(tmp_path / "all/tables/standard.csv")}
    assert int(rows["window"]["Reused calls"]) == ranking.cards[0]["reused_calls"] > 0
    assert rows["files"]["Cost"] == UNKNOWN
    assert "outside agent" in rows["files"]["Model"] and "outside" not in rows["window"]["Model"]
    assert "do not bind an outside agent" in ranking.page.read_text()


@pytest.mark.slow
def test_a_dropped_world_leaves_no_card(small, lab, tmp_path):
    root = shutil.copytree(lab, tmp_path / "lab")
    shutil.rmtree(root / "season/trials/p06-window")
    sums = root / "season/SHA256SUMS"
    sums.write_text("".join(x for x in sums.read_text().splitlines(True) if "p06-" not in x))
    report = parcelrun.report_study(root)
    assert not report.cards and "season lacks 1 of its 6 worlds" in report.result
    assert parcelrun.verify_study(root).notes[-1].startswith("Not a standard result")
    with pytest.raises(parcelrun.BadInput, match="only standard results are ranked"):
        parcelrun.report_study(root, lab, output=tmp_path / "all")


@pytest.mark.slow
def test_a_label_does_not_make_a_result_standard(small, tmp_path):
    """A lab that changed its own copy of the standard, to play other worlds."""
    other = {name: own | {"trials": {"pairs": 1, "seed": 5}} for name, own in SMALL.items()}
    root = play_lab(tmp_path / "lab", "window", "trials: {pairs: 1}\n", other)
    report = parcelrun.report_study(root)
    assert not report.cards and "differs from the standard in trials.pairs" in report.result


@pytest.mark.slow
def test_the_released_standard_never_changes(tmp_path):
    """If this fails, results of standard@1 can no longer be ranked together. Name a standard@2."""
    root = parcelrun.init_study(tmp_path / "lab", suite="standard")
    found = {}
    for folder, settings in suites.Suite(root).settings.items():
        plan = scheduled(root, plan_for(validate(settings, Manifest, ""), read_template(root)))
        fixed = plan.model_dump(mode="json", exclude=suites.A_LAB_MAY_VARY)
        found[folder.name] = sha256(json.dumps([fixed, read_template(root)]).encode())[:16]
    assert found == {"season": "2eb56103b499175c", "rounds": "0025bf534a5e1a26"}


@pytest.mark.slow
def test_a_blind_sweep_gives_no_point(tmp_path):
    write_sweep(tmp_path, memories=["window", "notes"], analysis={"raters": ["ann"]})
    run(tmp_path)
    report = parcelrun.report_study(tmp_path)
    assert "withheld" in report.result and not report.tables
    assert "notes" not in report.page.read_text()


@pytest.mark.slow
def test_an_early_edit_reaches_every_study_and_a_failed_pair_holds_up_no_other(tmp_path):
    def script(number, body):
        return Answer(json.dumps(REPLY)) if body["model"] == "my-vlm" else Answer(status=404)

    with Server(script) as server:
        write_sweep(tmp_path, model=server.model(name="typo"), trials={"max_reruns": 0})
        with pytest.raises(parcelrun.Halted, match="max-actions-2"):
            run(tmp_path)
        edit(tmp_path / "manifest.yaml", "typo", "my-vlm")
        with pytest.raises(parcelrun.Halted, match="cap"):
            run(tmp_path, max_cost=0.0001)
        parcelrun.abort_trial(tmp_path / "max-actions-2", "p01-window", "It hung.")
        with pytest.raises(parcelrun.ParcelrunError, match="max-actions-2: Pair 1 could not"):
            run(tmp_path, max_cost=1)
    report = parcelrun.report_study(tmp_path)
    assert "max-actions-2 has 0 of 1" in report.result
    assert [row["actions"] for row in report.studies["max-actions-3"].trials] == [3]
    assert parcelrun.verify_study(tmp_path).trials == 2
