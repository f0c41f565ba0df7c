"""Typos that are valid YAML."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from parcelrun.errors import BadInput
from parcelrun.manifest.load import load
from parcelrun.manifest.study import Manifest
from parcelrun.study.create import episode_text

MANIFEST = """\
design: single
conditions:
  - id: one
    memory: own:Policy
    model:
      provider: own:Model
      name: m
"""


@pytest.fixture
def read(tmp_path):
    def read(more):
        (tmp_path / "m.yaml").write_text(MANIFEST + more + "\n")
        return load(tmp_path / "m.yaml", Manifest)

    return read


@pytest.mark.parametrize(
    ("typo", "message"),
    [
        ("budget: {max_cost:0.05}", "line 8: write a colon and then a space after max_cost"),
        ("budget: {max_cost=0.05}", "space after max_cost"),
        ("budget: {max_cost 0.05}", "max_cost has no value"),
        ("budget: {max_actions: 1,000}", "the number for max_actions has a comma"),
        ("budget: {max_cost: 1,50}", "the number for max_cost has a comma"),
        ("budget: {max_actions: 1.000}", "max_actions has a point"),
        ("budget:\n  max_cost:0.05", "space after max_cost"),
        ("budget:\n  max_cost:", "max_cost is blank"),
        ("budget:\n  max_cost: #5", "max_cost is blank"),
        ("budget:\n  max_cots:", "unknown key 'max_cots'"),
        ("budgit:", "unknown key 'budgit'"),
        ("budget: {<<: {max_actions: 5}, max_cost: 1, max_cost: 9}", "max_cost"),
        ("analysis: {hypothesis: facts win, mostly}", "text of hypothesis in quotes"),
        ("analysis:\n  hypothesis: x\n    loop_threshold:5", "space after loop_threshold"),
        ("environment: {errands: {delays: [1,000]}}", "delays has a comma"),
        ("experiment_id: 3.10", "experiment_id would lose a zero"),
        ("      base_url:", "base_url is blank"),
        ("      options: {top_k:40}", "space after top_k"),
        ("      options: {a: {top_k:40, b: 1}}", "space after top_k"),
        ("      options:\n        extra:\n          top_k:40", "space after top_k"),
        ("      options:\n        extra:\n        think: false", "extra is blank"),
        ("      options: {think: no}", "think would be read as text"),
        ("    memory_options: {longest: 1,000}", "the number for longest has a comma"),
        ("    memory_options:\n      longest: 1,000", "longest has a comma"),
        ("    memory_options: {sizes: [5, 1,500]}", "sizes has a comma"),
    ],
)
def test_a_typo_is_refused_by_its_key(read, typo, message):
    with pytest.raises(BadInput, match=message):
        read(typo)


def test_what_was_meant_is_kept(read):
    options = "{stop: null, via: ollama:nomic, word: 'no', sizes: [0,2,16], url: http://a/b}"
    manifest = read(f"      options: {options}\nbudget:\n  max_cost: null\n  max_actions:\ntrials:")
    assert manifest.budget == read("").budget
    assert manifest.conditions[0].model.options == {
        "stop": None,
        "via": "ollama:nomic",
        "word": "no",
        "sizes": [0, 2, 16],
        "url": "http://a/b",
    }


def test_a_null_survives_being_written_into_an_episode(tmp_path):
    (tmp_path / "m.yaml").write_text("budget: {max_cost: null}")
    (tmp_path / "model.yaml").write_text("{provider: a, name: m, options: {stop: null}}")
    (tmp_path / "e.yaml").write_bytes(
        episode_text(tmp_path / "m.yaml", tmp_path / "model.yaml", None)
    )
    assert load(tmp_path / "e.yaml", Manifest).conditions[0].model.options == {"stop": None}


def test_a_squeezed_key_is_not_echoed(read):
    with pytest.raises(BadInput) as error:
        read("      options: {token:sk-hush}")
    assert "hush" not in str(error.value)


@given(st.data())
def test_a_lost_space_or_colon_never_changes_a_setting(read, data):
    line = "    memory_options: {longest: 200, top: {k: 3}}\nbudget: {max_cost: 2, max_actions: 9}"
    at = data.draw(st.sampled_from([n for n, char in enumerate(line) if char in ": ,"]))
    try:
        damaged = read(line[:at] + line[at + 1 :])
    except BadInput:
        return
    assert json.loads(damaged.model_dump_json()) == json.loads(read(line).model_dump_json())
