"""No key is frozen, copied or exported, and none goes to a server that it was not meant for."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.server import Answer, Server
from support.studies import READER, run, write_study

import parcelrun
from parcelrun import BadInput, CheckFailed
from parcelrun.evidence.bundle import KeyTest
from parcelrun.manifest.load import load
from parcelrun.manifest.model import holds_key
from parcelrun.manifest.study import Manifest

SHAPED = "sk-proj-" + "Fake3" * 8
PLAIN = "quiet/horse+battery"  # only the environment tells that this is a key
OLD = "http://127.0.0.1:9/v1"
NEW = "http://127.0.0.1:19/v1"
MINE = """
import kit
class Mine:
    instructions = "Nothing is shown."
    part = None
    def __init__(self, settings, **options): pass
    def read(self, store): return []
    def write(self, store, turn): return []
"""


def with_key(root, place, key):
    """A study of a plug-in that has this key in one place."""
    options = {"deep": [{"value": key}]} if place == "options" else {}
    condition = {"id": "m", "memory": "mine:Mine", "memory_options": options, "model": READER}
    write_study(root, memories=["window"], actions=1, conditions=[condition])
    texts = {
        "manifest.yaml": (root / "manifest.yaml").read_text(),
        "prompts/agent.md": "Play.",
        "mine.py": MINE,
        "kit/__init__.py": "SETTINGS = 'settings.toml'",
        "kit/settings.toml": "",
    }
    for name, text in texts.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(f"{text}\n# {key}\n" if name == place else text)
    return root


@pytest.mark.parametrize("key", [SHAPED, PLAIN])
@pytest.mark.parametrize(
    "place",
    ["options", "manifest.yaml", "prompts/agent.md", "kit/__init__.py", "kit/settings.toml"],
)
def test_a_key_is_refused_before_anything_is_frozen_or_copied(tmp_path, monkeypatch, place, key):
    monkeypatch.setenv("VECTOR_STORE_TOKEN", PLAIN)
    root = with_key(tmp_path / "study", place, key)

    def copy(source):
        parcelrun.init_study(tmp_path / "copy", source=source)

    for command in (run, parcelrun.check_study, parcelrun.report_study, copy):
        with pytest.raises(BadInput, match=r"API key|VECTOR_STORE_TOKEN") as refused:
            command(root)
        assert str(refused.value).startswith(place.replace("options", "manifest.yaml"))
        assert key not in str(refused.value)
    assert not (root / "frozen").exists() and not (tmp_path / "copy").exists()


def test_an_option_that_is_named_as_a_key_is_refused(tmp_path):
    options = {"store": {"api_key": "hunter2"}}
    condition = {"id": "m", "memory": "mine:Mine", "memory_options": options, "model": READER}
    with pytest.raises(BadInput, match="The memory_options of m seem to hold a key"):
        run(write_study(tmp_path, memories=["window"], conditions=[condition]))


def test_a_key_that_only_a_trace_holds_stops_the_export(tmp_path):
    with Server(lambda n, _: Answer(f"Use\n{SHAPED}") if n == 1 else Answer()) as server:
        run(write_study(tmp_path, server.model(), ["window"], actions=2))
    with pytest.raises(CheckFailed, match=r"trace\.jsonl, line \d+ seems to hold an API key"):
        parcelrun.export_study(tmp_path)
    assert not list(tmp_path.glob("*.zip*"))


@given(st.text(), st.sampled_from([SHAPED, PLAIN]), st.sampled_from('\n\t "='), st.booleans())
def test_a_key_is_found_on_its_line_in_text_and_in_json(monkeypatch, before, key, gap, as_json):
    monkeypatch.setenv("MINE", PLAIN)
    text = before + gap + key
    if as_json:
        text = json.dumps(text)
    line, _ = KeyTest(["MINE"]).in_text(text)
    assert line == text.count("\n") + 1


def test_a_placeholder_or_a_plain_word_is_no_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "ollama")
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    text = "ollama on postgres, for the task-of-the-bearer-of-the-parcel"
    assert KeyTest(["OPENAI_API_KEY"]).in_text(text) is None


HEX = "0f3a9c1d7e5b4a6f8c2d0e9b1a7c3f55"
NAMED_KEYS = [
    ("url", "postgresql://me:DummyPass1234@127.0.0.1/db"),
    ("openai_key", HEX),
    ("secret", "quiethorsebatterystaple"),
    ("API_KEY", "dummy-key-0000"),
    ("storeToken2", "dummy-key-0000"),
    ("OPENAI_KEY_PROD", HEX),
]
NO_KEYS = [
    ("api_key", "EMPTY"),
    ("api_key", "sk-no-key-required"),
    ("LOCAL_API_KEY", "llama.cpp"),
    ("API_KEY", "OPENAI_API_KEY"),
    ("SUMMARY_KEY", "the_running_summary"),
    ("prompt_cache_key", "my-study-of-2027"),
    ("eos_token", "<|end_of_text|>"),
    ("monkey", HEX),
    ("url", "postgresql://me:{password}@127.0.0.1/db"),
]


@pytest.mark.parametrize(("name", "value"), NAMED_KEYS + NO_KEYS)
def test_one_rule_holds_in_options_files_and_variables(tmp_path, monkeypatch, name, value):
    is_key = (name, value) in NAMED_KEYS
    assert holds_key("", {name: value}) == is_key
    texts = {"a.py": f'{name} = "{value}"', "a.json": json.dumps({name: value})}
    texts["a.yaml"] = f"{name}: {value}"
    for file, text in texts.items():
        (tmp_path / file).write_text(f"\n{text}\n")
        expected = f"{file}, line 2 seems to hold an API key" if is_key else None
        assert KeyTest().in_file(file, tmp_path / file) == expected
    monkeypatch.setenv(name, value)
    assert bool(KeyTest(["LOCAL_API_KEY"]).in_text(f"X = '{value}'", by_shape=False)) == is_key


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ("helpers: {chat: {<<: *m, provider: anthropic}}", "would move helpers.chat too"),
        (f"    memory_options: {{url: '{OLD}'}}", "would leave 127.0.0.1:9 in other settings"),
    ],
)
def test_a_new_address_moves_all_that_it_should_and_no_more(tmp_path, more, said):
    address = f", base_url: '{OLD}'" if OLD in more else ""
    (tmp_path / "old.yaml").write_text(
        "design: single\nconditions:\n  - id: m\n    memory: mine:Mine\n"
        f"    model: &m {{provider: openai, name: gpt-4o{address}}}\n{more}\n"
    )
    with pytest.raises(BadInput, match=said):
        parcelrun.init_study(tmp_path / "new", source=tmp_path / "old.yaml", base_url=NEW)
    assert not (tmp_path / "new").exists()


def served(url, name="m", **more):
    return {"provider": "openai-compatible", "name": name, "base_url": url} | more


def test_helpers_move_with_the_model_unless_they_have_their_own_server_and_key(tmp_path):
    helpers = {
        "chat": served(f"{OLD}/", api_key_env="ONE"),
        "embeddings": {"provider": "openai", "name": "e"},
    }
    old = write_study(tmp_path / "old", served(OLD, api_key_env="ONE"), helpers=helpers)
    new = parcelrun.init_study(tmp_path / "new", source=old, base_url=NEW)
    moved = load(new / "manifest.yaml", Manifest).helpers
    assert [helper.base_url for helper in moved.values()] == [NEW, None]


@pytest.mark.parametrize(
    "helper", [served("http://localhost:9/v1", api_key_env="ONE"), served(f"{OLD}/embed")]
)
def test_no_helper_is_left_behind_with_the_key_or_host_of_the_model(tmp_path, helper):
    old = write_study(tmp_path / "old", served(OLD, api_key_env="ONE"), helpers={"chat": helper})
    with pytest.raises(BadInput, match=r"leave helpers\.chat behind"):
        parcelrun.init_study(tmp_path / "new", source=old, base_url=NEW)


def test_a_fork_does_not_send_one_key_to_two_servers(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-key-0000")
    with Server(lambda *_: Answer()) as server:
        model = server.model(api_key_env="OPENAI_API_KEY")
        run(write_study(tmp_path / "old", model, ["window"], actions=2))
    options = {"step": 1, "output": tmp_path / "new", "model": "openai:other"}
    with pytest.raises(BadInput, match="OPENAI_API_KEY would go to two servers"):
        parcelrun.fork_study(tmp_path / "old", "p01-window", base_url=NEW, **options)
    assert parcelrun.fork_study(tmp_path / "old", "p01-window", base_url=server.url, **options)
