"""A fork plays on from one step, and counts only what follows."""

import shutil
from pathlib import Path

import pytest
from support.helped import Helped
from support.server import Answer, Server
from support.studies import READER, cli, results, rows, run, trials, write_study

import parcelrun
from parcelrun import BadInput, Halted
from parcelrun.evidence.context import Steps
from parcelrun.evidence.events import Entry
from parcelrun.evidence.plan import Slot
from parcelrun.evidence.study import Study
from parcelrun.forks.create import WantedEdit, make_edit
from parcelrun.forks.records import inherit
from parcelrun.study.freezing import freeze
from parcelrun.study.planning import draft_plan
from parcelrun.study.status import RunStatus

TRIAL = "p01-facts"


def fork(study, step, root, trial=TRIAL, pairs=1, **options):
    source = study.root if isinstance(study, Study) else study
    return parcelrun.fork_study(source, trial, step=step, output=root, pairs=pairs, **options)


def column(root, condition, name):
    return [row[name] for row in rows(root) if row["condition"] == condition]


def store_before(study, step, trial=TRIAL):
    return Steps(study.trial(study.find(trial)), study.plan.agent).store_before(step)


@pytest.fixture(scope="module")
def wiped(errands, choices, tmp_path_factory):
    root = fork(errands, choices[0], tmp_path_factory.mktemp("wiped"), pairs=8, wipe=True)
    run(root)
    return root


def test_a_wipe_after_the_cues_leaves_only_chance(wiped):
    assert column(wiped, "intact", "progress") == [1] * 8
    assert 3 <= sum(column(wiped, "edited", "milestones")) <= 13  # 98% of Binomial(32, 1/4)
    picks = {str(trial.picks()) for id, trial in trials(wiped).items() if "edited" in id}
    assert len(picks) > 4  # each pair guesses for itself
    traced = results(wiped).trials[1].traced
    assert [secret.broken for secret in traced] == ["kept"] * 4


def test_the_report_says_what_was_edited_and_for_which_moment(wiped, choices):
    report = parcelrun.report_study(wiped)
    first, second, *_ = report.result.split(". ")
    assert first.startswith("“intact” got further than “edited”")
    assert first.endswith(f"this holds only for one moment, step {choices[0]} of {TRIAL}")
    assert second.endswith("“edited” with its memory wiped")
    assert "No chance bound is claimed" in report.page.read_text()
    assert len({row["world"] for row in report.trials}) == 1


@pytest.mark.slow
def test_a_fork_needs_no_parent_and_counts_only_its_own(errands, choices, tmp_path):
    step = choices[1]
    parent = errands.trial(errands.find(TRIAL))
    bundle = parcelrun.export_study(errands.root, output=tmp_path / "parent.zip")
    root = fork(bundle, step, tmp_path / "fork", pairs=2)
    bundle.unlink()
    assert "fork" in [check.name for check in parcelrun.check_study(root)]
    study = run(root)
    assert study.plan.max_actions == 200 - step
    later = [call for call in parent.calls if call.started.step >= step]
    for trial in trials(root).values():
        asked = [call.started.prompt_sha256 for call in trial.calls]
        assert asked == [call.started.prompt_sha256 for call in later]
    for row in rows(root):
        assert row["actions"] == row["decisions"] == row["calls"] == parent.step - step
        assert row["productive_actions"] + row["no_effect_actions"] == row["actions"]
        assert row["total_cost"] == pytest.approx(sum(call.cost for call in later))
        assert (row["milestones"], row["progress"], row["resumes"]) == (3, 1, 0)
        assert row["world"] != rows(errands.root)[0]["world"]
    board = RunStatus(study)
    board.refresh()
    assert {status.actions for status in board.trials.values()} == {parent.step - step}
    report = parcelrun.report_study(root)
    assert "nothing was edited" in report.result and "3 milestones left" in report.result
    assert [own.completed for own in report.summary.conditions.values()] == [2, 2]
    assert report.summary.against_baseline[0].metrics["progress"].mean == 0
    assert "intact got 6 of 6 right" in report.page.read_text()
    assert parcelrun.verify_study(parcelrun.export_study(root)).replayed


def test_a_choice_that_was_missed_before_the_fork_is_not_held_against_it(wiped, choices, tmp_path):
    name = next(
        name
        for name, trial in trials(wiped).items()
        if not any(action.reached for action in trial.decisions[choices[0]].actions)
    )
    root = fork(wiped, choices[1], tmp_path / "again", name, model="scripted:random")
    study = run(root)
    assert len(study.plan.scored().scenario.milestones) == 3
    assert study.plan.last_action == 200
    assert store_before(study, choices[0], "p01-intact") == {}  # the first fork's wipe
    assert parcelrun.verify_study(root).trials == 2
    assert "with scripted:random as its model" in parcelrun.report_study(root).result
    with pytest.raises(BadInput, match="fork its parent"):
        fork(wiped, choices[0] - 1, tmp_path / "early", name)


@pytest.mark.slow
def test_a_changed_recipient_sends_reader_to_that_door(tmp_path):
    study = run(write_study(tmp_path / "parent", memories=["facts"], actions=400))
    trial = study.trial(study.find(TRIAL))
    (secret,) = trial.started.secrets
    step = 3 + max(view.step for view in Steps(trial, study.plan.agent) if view.seen.cues)
    store = store_before(study, step)
    (key,) = [key for key in store if store[key].content["object"] == secret.answer]
    other = next(name for name in secret.options if name != secret.answer)
    content = store[key].text.replace(secret.answer, other)
    root = tmp_path / "fork"
    options = ["--step", step, "--out", root, "--pairs", 1, "--set", key, content]
    assert cli("fork", study.root, TRIAL, *options).returncode == 0
    run(root)
    picks = {name: trial.picks()[secret.id] for name, trial in trials(root).items()}
    assert picks == {"p01-intact": secret.answer, "p01-edited": other}
    assert parcelrun.verify_study(root).replayed


def test_forgetting_a_fact_ends_its_conflicts(errands):
    fact = {"subject": "key", "predicate": "is for", "status": "guess", "confidence": 0.5}
    store = {
        "f1": Entry(content=fact | {"fact_id": "f1", "object": "Ann", "conflicts_with": ["f2"]}),
        "f2": Entry(content=fact | {"fact_id": "f2", "object": "Bob", "conflicts_with": ["f1"]}),
    }
    edit = make_edit(WantedEdit(False, ["f1"], {}), errands.plan.conditions[0], store)
    forgotten, left = edit.changes
    assert (forgotten.key, forgotten.entry) == ("f1", None)
    assert left.entry.content["object"] == "Bob" and "conflicts_with" not in left.entry.content


@pytest.mark.slow
def test_a_new_model_that_never_replies_pauses_and_then_resumes(errands, choices, tmp_path):
    with Server(lambda number, _: Answer("no" if number < 2 else None)) as server:
        model = {"model": "openai-compatible:m", "base_url": server.url}
        root = fork(errands, choices[-1], tmp_path / "fork", **model)
        with pytest.raises(Halted, match="has not given one valid reply"):
            run(root)
        run(root)
    assert column(root, "edited", "progress") == [1]
    assert column(root, "edited", "calls") == [len(server.ledger)]
    parcelrun.verify_study(root)


@pytest.mark.slow
def test_a_stateful_policy_is_replayed_for_free_or_wiped(tmp_path):
    errands = {"scenario": "errands", "errands": {"count": 2, "held": 2, "delays": [0]}}
    with Helped() as server:
        blocks = {"environment": errands, "helpers": server.helpers()}
        parent = write_study(tmp_path / "parent", READER, ["nearest:Nearest"], 1, 200, **blocks)
        shutil.copy(Path(__file__).parents[2] / "examples/nearest.py", parent)
        study = run(parent)
        name = "p01-nearest"
        steps = Steps(study.trial(study.find(name)), study.plan.agent)
        step = next(view.step for view in steps if view.seen.choice)
        with pytest.raises(BadInput, match="Use --wipe"):
            fork(parent, step, tmp_path / "no", name, forget=["any"])
        with pytest.raises(BadInput, match="A bundle leaves them out"):
            fork(parcelrun.export_study(parent), step, tmp_path / "no", name, wipe=True)
        root = fork(parent, step, tmp_path / "fork", name, wipe=True)
        shutil.rmtree(parent)
        bought = len(server.ledger)
        run(root)
    assert sum(row["helper_calls"] for row in rows(root)) == len(server.ledger) - bought
    intact, edited = (trials(root)[f"p01-{id}"].lookups_at(step) for id in ("intact", "edited"))
    assert list(intact[0].found) == list(steps[step].lookups[0].found) != []
    assert edited[0].found == []
    parcelrun.verify_study(parcelrun.export_study(root))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"step": 999}, r"played steps 0 to \d+, so --step 999"),
        ({"step": -1}, "played steps 0 to"),
        ({"trial": "p02-facts"}, "no trial 'p02-facts'"),
        ({"forget": ["f9"]}, "no entry 'f9' at this step. Its keys are: f1, f2, f3, f4"),
        ({"contents": {"f1": [1]}}, "takes a JSON object"),
        ({"contents": {"f1": {"object": float("nan")}}}, "--set f1 takes"),
        ({"contents": {"f1": {"object": "Bob"}}}, "takes the whole fact"),
        ({"wipe": True, "step": 0}, "would change nothing"),
        ({"wipe": True, "forget": ["f1"]}, "give no --forget"),
        ({"wipe": True, "model": "scripted:random"}, "varies one thing"),
        ({"model": "scripted:reader"}, "is the model that played"),
        ({"model": "scriptd:reader"}, "scripted"),
        ({"pairs": 0}, "--pairs"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(
    errands, choices, tmp_path, options, message
):
    given = {"step": choices[0]} | options
    with pytest.raises(BadInput, match=message):
        fork(errands, root=tmp_path / "fork", **given)
    assert not (tmp_path / "fork").exists()


def test_broken_json_is_named(errands, tmp_path):
    done = cli("fork", errands.root, TRIAL, "--step", 1, "--out", tmp_path, "--set", "f1", "{")
    assert done.returncode == 2 and done.stderr.startswith("parcelrun: --set f1 takes a JSON")


@pytest.mark.slow
def test_a_trial_that_was_given_up_before_it_caught_up_verifies(errands, choices, tmp_path):
    root = fork(errands, choices[0], tmp_path / "fork")
    study = freeze(root, draft_plan(root))
    inherit(study, Slot(study.plan.schedule[0], study.plan.conditions[0]))
    parcelrun.abort_trial(root, "p01-intact", "the machine was needed")
    run(root)
    assert column(root, "intact", "actions") == [0, 4]
    assert parcelrun.verify_study(root).trials == 3


def test_a_blind_parent_is_refused(tmp_path):
    study = run(write_study(tmp_path / "blind", actions=2, analysis={"raters": ["ann", "bo"]}))
    with pytest.raises(BadInput, match="The study is blind"):
        fork(study, 1, tmp_path / "fork", "p01-X")


def test_a_forks_manifest_cannot_change_what_the_parent_played_by(errands, tmp_path):
    root = fork(errands, 1, tmp_path / "fork")
    manifest = root / "manifest.yaml"
    manifest.write_text(manifest.read_text().replace("window_frames: 1", "window_frames: 2"))
    with pytest.raises(BadInput, match="so agent cannot be changed"):
        run(root)


def test_a_fork_is_not_joined_copied_or_probed_as_a_sample(errands, wiped, tmp_path):
    with pytest.raises(BadInput, match="is a fork"):
        parcelrun.report_study(errands.root, wiped, output=tmp_path / "report")
    with pytest.raises(BadInput, match="no sample to probe"):
        parcelrun.probe_study(wiped)


@pytest.mark.slow
def test_season_forks_with_pictures_and_lookups_between_two_questions(tmp_path):
    season = {"scenario": "season", "season": {"load": 16, "questions": 3, "skills": ["recall"]}}
    parent = run(write_study(tmp_path / "parent", READER, ["album"], 1, 200, environment=season))
    asked = results(parent.root).trials[0].traced
    root = fork(parent, asked[1].step, tmp_path / "fork", "p01-album", wipe=True)
    left = run(root).plan.scored().scenario
    intact, edited = results(root).trials
    assert len(left.milestones) == left.choices.count == len(asked) - 1
    assert intact.traced == asked[1:]
    assert 0 < intact["lookups"] < rows(parent.root)[0]["lookups"]
    assert not any(found.passed("kept") for found in edited.traced)
    assert parcelrun.verify_study(root).replayed


@pytest.mark.slow
def test_a_decision_that_the_parent_lost_uses_its_budget_but_is_not_the_forks(tmp_path):
    with Server(lambda number, _: Answer("no" if number in (1, 2) else None)) as server:
        parent = run(write_study(tmp_path / "parent", server.model(), ["facts"], actions=5))
        root = fork(parent, 2, tmp_path / "fork")
        run(root)
    for row in rows(root):
        assert (row["actions"], row["lost_decisions"], row["invalid_outputs"]) == (2, 0, 0)
        assert row["stop_reason"] == "ACTION_BUDGET_EXHAUSTED"
    assert parcelrun.verify_study(root).replayed
