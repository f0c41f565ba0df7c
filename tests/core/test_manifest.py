import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from parcelrun.agent.contract import default_template
from parcelrun.errors import BadInput
from parcelrun.manifest.load import load
from parcelrun.manifest.model import parse_model
from parcelrun.manifest.study import Manifest
from parcelrun.study.planning import plan_for

ROOT = Path(__file__).parents[2]
EXAMPLE = (ROOT / "tests/support/example.yaml").read_text()


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "m.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return load(tmp_path / "m.yaml", Manifest)

    return read


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: f"---\n{text}analysis:\n\n",
        lambda text: text.replace("max_actions: 300", 'max_actions: "300"'),
        lambda text: text.replace(": memory", ": Memory").replace("parcel", "Parcel"),
        lambda text: text.replace("memory: facts", "memory: FACTS").replace("openai", "OpenAI"),
        lambda text: text.replace("3600", "3.6e3"),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(read, resave):
    assert read(resave(EXAMPLE)) == read(EXAMPLE)


def test_json_is_read_too(read):
    assert read(json.dumps(read(EXAMPLE).model_dump(mode="json"), indent="\t")) == read(EXAMPLE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("max_cost", "max_cots", "budget: unknown key 'max_cots'; did you mean 'max_cost'?"),
        ("memory: facts", "memory: fact", "did you mean 'facts'?"),
        ("openai-compatible", "openai_compatible", "did you mean 'openai-compatible'?"),
        ("max_decisions", "max_actions", 'line 12: found duplicate key "max_actions"'),
        ("design: memory", "design:\xa0memory", "no-break space"),
        ("  game", "\tgame", "not tabs"),
        ("max_cost: 2.00", "max_cost: 2,00", "budget.max_cost"),
        ("max_cost: 2.00", "max_cost: .inf", "finite"),
        ("max_cost: 2.00", "max_cost: true", "max_cost cannot be true"),
        ("model: *model", "model: {<<: *model, temperature: 1}", "equal model.temperature"),
        ("memory: facts", "memory: window", "design: same"),
        ("id: facts", "id: Window", "two conditions have the id"),
        ("id: facts", "id: ../facts", "conditions[1].id"),
        ("design: memory", "design: models", "equal memory"),
        ("  game: courier", "  milestones: [{id: a, when: {var: 0x4000}}]", "need equals"),
        (
            "  game: courier",
            "  milestones: [{id: a, when: {address: 8, equals: 1}}]",
            "outside RAM",
        ),
    ],
)
def test_a_mistake_is_named(read, old, new, message):
    with pytest.raises(BadInput) as error:
        plan_for(read(EXAMPLE.replace(old, new)), default_template())
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("MY_KEY", "sk-secret-123"),
        ("api_key_env: MY_KEY", "api_key: sk-secret-123"),
        ("http://", "http://me:sk-secret-123@"),
        ("MY_KEY", "[sk-secret-123"),
    ],
)
def test_a_pasted_key_is_refused_and_not_echoed(read, old, new):
    with pytest.raises(BadInput) as error:
        read(EXAMPLE.replace(old, new))
    assert "secret" not in str(error.value).replace("test_a_pasted", "")


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        "a: " + "[" * 5000 + "]" * 5000,
        "#" * 200_000,
        "a: &a [*a]",
        "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25)),
    ],
    ids=["deep", "long", "circular", "exploding"],
)
def test_limits(read, text):
    with pytest.raises(BadInput, match="limit"):
        read(text)


@given(
    st.integers(0, len(EXAMPLE)),
    st.integers(0, 20),
    st.text("{}[]:,&*!|>'\"%@?-\n\t a1é\0")
    | st.sampled_from(["!!binary ", "!!set ", "2027-13-45", "!!int ", "? [a]: "]),
)
def test_any_damage_gives_a_manifest_or_a_clear_error(read, at, cut, insert):
    try:
        assert len(read(EXAMPLE[:at] + insert + EXAMPLE[at + cut :]).conditions) == 2
    except BadInput as error:
        assert "m.yaml" in str(error)


@pytest.mark.parametrize("name", ["qwen2.5vl:7b", "org/model:free"])
def test_model_names_keep_their_colons_and_slashes(name):
    assert parse_model(f"openai-compatible:{name}").name == name


@pytest.mark.parametrize(
    ("name", "expected"),
    [("atomic", (1, "state", 500, 500, 3600, 5)), ("episodic", (4, "facts", 2500, 1200, 10800, 8))],
)
def test_the_examples(name, expected):
    plan = plan_for(load(ROOT / "examples" / f"{name}.yaml", Manifest), default_template())
    budget = plan.budget
    assert expected == (
        plan.agent.max_actions_per_decision,
        plan.conditions[0].memory,
        budget.max_actions,
        budget.max_decisions,
        budget.max_wall_time_seconds,
        len(plan.scenario.milestones),
    )
