"""What `fork` and `init --from` refuse, so that no study is other than it seems."""

import pytest
from support.reports import said
from support.studies import cli

import parcelrun
from parcelrun import BadInput, limits
from parcelrun.analysis.results import Results
from parcelrun.evidence.context import Steps
from parcelrun.forks.records import continuing, read_origin
from parcelrun.games.starts import local_rom_path, pair_rom
from parcelrun.memory.history import Context
from parcelrun.memory.registry import BUILT_IN, memory_traits
from parcelrun.study.planning import draft_plan

TRIAL = "p01-facts"


@pytest.fixture(scope="module")
def facts(errands, choices):
    store = Steps(errands.trial(errands.find(TRIAL)), errands.plan.agent).store_before(choices[0])
    return {key: entry.content for key, entry in store.items()}


@pytest.fixture
def fork(errands, choices, tmp_path):
    return parcelrun.fork_study(errands.root, TRIAL, step=choices[0], output=tmp_path / "fork")


def test_a_second_set_is_not_dropped_in_silence(errands, tmp_path):
    sets = ["--set", "f1", "{}", "--set=f2", "{}"]
    refused = cli("fork", errands.root, TRIAL, "--step", 1, "--out", tmp_path, *sets)
    assert refused.stderr.startswith("parcelrun: --set can be given once")


def test_a_fact_keeps_its_id(errands, choices, facts, tmp_path):
    contents = {"f1": facts["f1"] | {"fact_id": "f9"}}
    with pytest.raises(BadInput, match="must keep the fact_id"):
        parcelrun.fork_study(
            errands.root, TRIAL, step=choices[0], output=tmp_path, contents=contents
        )


def test_a_fork_is_scored_as_its_prompt_says(fork):
    manifest = fork / "manifest.yaml"
    manifest.write_text(manifest.read_text().replace("metric: progress", "metric: progress_area"))
    with pytest.raises(BadInput, match=r"analysis\.primary_metric cannot be changed"):
        draft_plan(fork)


def test_init_does_not_copy_a_fork(fork, tmp_path):
    for source in (fork, fork / "manifest.yaml"):
        with pytest.raises(BadInput, match="belongs to a fork"):
            parcelrun.init_study(tmp_path / "copy", source=source)
        assert not (tmp_path / "copy").exists()


@pytest.mark.parametrize("text", ["design: nonsense\n", "design: [\n"])
def test_init_names_the_source_of_a_refused_manifest(tmp_path, text):
    manifest = tmp_path / "source" / "manifest.yaml"
    manifest.parent.mkdir()
    manifest.write_text(text)
    for source in (manifest, manifest.parent):
        with pytest.raises(BadInput) as refused:
            parcelrun.init_study(tmp_path / "copy", source=source)
        assert str(refused.value).startswith(str(manifest))


def test_init_names_a_bundle_and_not_its_unpacked_copy(errands, tmp_path, monkeypatch):
    bundle = parcelrun.export_study(errands.root, output=tmp_path / "bundle.zip")
    monkeypatch.setattr(limits, "MANIFEST_DEPTH", 1)
    with pytest.raises(BadInput) as refused:
        parcelrun.init_study(tmp_path / "copy", source=bundle)
    assert str(refused.value).startswith(f"{bundle / 'manifest.yaml'}: over the limit")


def test_init_notes_where_the_rom_is(errands, tmp_path):
    rom = tmp_path / "caf\u00e9 #1: a.gba"
    rom.write_bytes(pair_rom(errands, errands.find(TRIAL).pair))
    root = parcelrun.init_study(tmp_path / "own", game="rom", rom=rom)
    assert local_rom_path(root) == rom.resolve()


def test_only_the_long_context_control_has_its_own_cap():
    own = [name for name, policy in BUILT_IN.items() if policy is Context]
    assert [name for name in BUILT_IN if memory_traits(name).own_cap] == own


def test_a_fork_keeps_its_helper_models(fork):
    plan = draft_plan(fork)
    origin = read_origin(fork)
    intact, edited = plan.conditions
    helped = intact.model_copy(update={"helpers": {"chat": intact}})
    written = plan.model_copy(update={"design": "same", "conditions": [helped, edited]})
    with pytest.raises(BadInput, match="so the helper models cannot be changed"):
        continuing(origin, written, origin.template)


def test_the_report_counts_milestones_left_only_if_an_oracle_can(fork):
    plan = draft_plan(fork)
    names = {each.id: each.id for each in plan.conditions}
    assert "with 4 milestones left to reach." in said(Results(plan, names, [])).evidence
    rated = [each.model_copy(update={"when": None}) for each in plan.scenario.milestones]
    for milestones in ([], rated):
        scenario = plan.scenario.model_copy(update={"milestones": milestones})
        unrun = Results(plan.model_copy(update={"scenario": scenario}), names, [])
        assert "Only what follows is counted." in said(unrun).evidence
