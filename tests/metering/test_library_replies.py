"""Real mem0 and real LangMem: their options, and helper models that are careless or particular."""

import json
import re
from datetime import UTC, datetime

import pytest
from support.helped import Helped
from support.server import REPLY, Answer, Server
from support.studies import run, trials, write_study

import parcelrun
from parcelrun.errors import BadInput, Halted
from parcelrun.manifest.study import AgentSettings
from parcelrun.memory.registry import BUILT_IN
from parcelrun.models.registry import completion

USAGE = {"prompt_tokens": 10, "completion_tokens": 10}


def facts(*texts):
    return Answer(json.dumps({"memory": [{"text": text} for text in texts]}))


def calls(*made):
    """A chat's reply that calls these tools. Arguments that are text are sent as they are."""
    tool_calls = []
    for number, (name, arguments) in enumerate(made):
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        function = {"name": name, "arguments": text}
        tool_calls.append({"id": f"call{number}", "type": "function", "function": function})
    return Answer(body=completion("served-1", {"tool_calls": tool_calls}) | {"usage": USAGE})


def memories(*texts):
    return calls(*[("Memory", {"content": text}) for text in texts])


def first_id(body):
    return re.search(r"<instance id=(\w+)", json.dumps(body))[1]


def play(root, library, script, options=None, chat=None, **agent):
    """Each write gets the next answer, however often it asks. Then come a pause and a lookup."""
    step = -1
    asked = [[] for _ in script]

    def extract(number, body):
        if body["model"] == "embedder":
            return None
        answer = script[0]
        is_control = step > 0 and body.get("messages", 0) == asked[0][0].get("messages")
        if step < len(script) and not is_control:
            answer = script[step]
            asked[step].append(body)
        return answer(body) if callable(answer) else answer

    def decide(number, body):
        nonlocal step
        step = number
        if number == len(script):
            return Answer(status=402)
        lookup = "kettle lamp the" if number == len(script) + 1 else ""
        return Answer(json.dumps(REPLY | {"lookup": lookup}))

    with Helped(extract) as helpers, Server(decide) as server:
        condition = {"id": "it", "memory": library, "model": server.model()}
        blocks = {"helpers": helpers.helpers(), "agent": agent}
        blocks["helpers"]["chat"] |= chat or {}
        blocks["conditions"] = [condition | {"memory_options": options or {}}]
        write_study(root, memories=[library], actions=len(script) + 1, **blocks)
        with pytest.raises(Halted, match="402"):
            run(root)
        run(root)
    parcelrun.verify_study(root)
    [trial] = trials(root).values()
    changes = []
    for decision in trial.decisions[: len(script)]:
        changes.append(["lost" if each.rejected else each.operation for each in decision.changes])
    [lookup] = trial.lookups_at(len(script))
    return changes, [entry.content["fact"] for entry in lookup.found], asked


@pytest.mark.slow
def test_mem0_counts_each_reply_that_it_cannot_use_and_the_caps_cut_the_worst_match(tmp_path):
    unusable = [
        Answer('{"memory": ["a bare string"]}'),
        Answer('{"facts": ["under another name"]}'),
        Answer('{"memory": 7}'),
        Answer("I have noted that."),
        Answer(""),
        facts("beside junk", ["a list"]),
        facts("\ud800"),
    ]
    fenced = Answer(f"Here:\n```json\n{facts('the kettle ' * 20).text}\n```")
    script = [facts("an old lamp " * 20), *unusable, facts(), fenced]
    changes, found, _ = play(tmp_path, "mem0", script, memory_max_chars=500)
    assert changes == [["add"], *[["lost"]] * len(unusable), [], ["add"]]
    assert found == ["the kettle " * 20]


@pytest.mark.slow
def test_langmem_loses_one_write_and_a_few_replies_to_a_call_that_it_cannot_use(tmp_path):
    def patch(**change):
        edit = {"planned_edits": "", "patches": [change] if change else []}
        return lambda body: calls(("PatchDoc", edit | {"json_doc_id": first_id(body)}))

    unusable = [
        calls(("PatchDoc", {"patches": []})),
        calls(("PatchDoc", {"json_doc_id": "unknown", "patches": []})),
        calls(("Memory", "{not JSON")),
        calls(("NoSuchTool", {})),
        memories(*range(20)),
        memories("\ud800"),
    ]
    revise = patch(op="replace", path="/content", value="the lamp is mended")
    script = [memories("the lamp"), *unusable, patch(), memories("the kettle"), revise]
    changes, found, asked = play(tmp_path, "langmem", script)
    assert changes == [["add"], *[["lost"]] * len(unusable), [], ["add"], ["revise"]]
    assert max(map(len, asked)) == 4
    assert (len(found), found[-1]) == (2, "the lamp is mended")


@pytest.mark.slow
def test_mem0_has_its_own_options_and_top_k_and_the_games_order_for_a_date(tmp_path):
    texts = [f"the kettle lamp {number}" for number in range(24)]
    options = {"custom_instructions": "Keep every colour."}
    _, found, asked = play(tmp_path, "mem0", [facts(*texts[:12]), facts(*texts[12:])], options)
    assert len(found) == 20
    is_later = [text in texts[12:] for text in found]
    assert is_later == sorted(is_later)
    for moment, [body] in enumerate(asked, start=1):
        prompt = body["messages"][-1]["content"]
        assert f"## Observation Date\nMoment {moment} " in prompt
        assert "Keep every colour." in prompt
        assert str(datetime.now(UTC).date()) not in prompt


@pytest.mark.slow
def test_langmem_has_its_own_options_and_top_k(tmp_path):
    def remove(body):
        return calls(("RemoveDoc", {"json_doc_id": first_id(body)}))

    options = {"instructions": "Keep every colour.", "enable_deletes": True}
    script = [memories(*[f"the kettle {number}" for number in range(12)]), remove]
    changes, found, asked = play(tmp_path, "langmem", script, options)
    assert (changes, len(found)) == ([["add"] * 12, ["delete"]], 10)
    assert "Keep every colour." in json.dumps(asked[0])


@pytest.mark.slow
@pytest.mark.parametrize("library", ["mem0", "langmem"])
def test_it_works_by_default_with_a_model_that_reasons(tmp_path, monkeypatch, library):
    def luna(text):
        def answer(body):
            is_chat = "messages" in body
            if {"temperature", "top_p", "max_tokens"} & body.keys() or (
                is_chat and "tools" in body
            ):
                return Answer(status=400)
            if is_chat:
                return facts(text)
            call = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "Memory"}
            thought = {"type": "reasoning", "id": "rs_1", "summary": []}
            output = [thought, call | {"arguments": json.dumps({"content": text})}]
            usage = {"input_tokens": 10, "output_tokens": 10, "total_tokens": 20}
            reply = {"id": "resp_1", "object": "response", "created_at": 1, "model": "gpt-6-luna"}
            return Answer(body=reply | {"status": "completed", "output": output, "usage": usage})

        return answer

    monkeypatch.setenv("LUNA_KEY", "not-a-real-key")
    price = {"input": 0.5, "output": 2.0, "cached_input": 0.05, "cache_write": 0.6}
    chat = {"provider": "openai", "name": "gpt-6-luna", "api_key_env": "LUNA_KEY", "price": price}
    script = [luna("the lamp"), luna(7), luna("the kettle")]
    changes, found, _ = play(tmp_path, library, script, chat=chat)
    assert (changes, found) == ([["add"], ["lost"], ["add"]], ["the lamp", "the kettle"])


@pytest.mark.parametrize(
    ("library", "options", "words"),
    [
        ("mem0", {"llm": {"provider": "ollama"}}, "`llm` could lead to calls that are not metered"),
        ("mem0", {"history_db_path": "kept.db"}, "data that outlives a trial"),
        ("mem0", {"custom_instruction": "x"}, "did you mean 'custom_instructions'"),
        ("mem0", {"top_k": 0}, "top_k: Input should be greater than 0"),
        ("langmem", {"query_model": "openai:gpt-5"}, "choose models under `helpers`"),
        ("langmem", {"phases": [{"model": "x"}]}, r"phases\[0\].model"),
    ],
)
def test_an_option_that_cannot_be_passed_on_is_named(library, options, words):
    with pytest.raises(BadInput, match=words):
        BUILT_IN[library](AgentSettings(), **options)
