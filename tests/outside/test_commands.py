"""What an outside agent's command is given, and what comes of one that misbehaves."""

import json
from types import SimpleNamespace

import pytest
from outside.brain import Brain
from outside.staging import outside_study, play_here, recorded, still_running, store_of
from support.server import Answer, Server

from parcelrun import limits
from parcelrun.errors import BadInput, CheckFailed, Halted
from parcelrun.models.registry import make_model
from parcelrun.study.planning import draft_plan

NIGHTS = {"environment": {"night_every": 2}, "actions": 3}
IDLE = "pressed nothing for 2 seconds"
SLOW = pytest.mark.slow


def texts(trial, step=None):
    return {name: entry.content.get("text") for name, entry in store_of(trial, step).items()}


def buttons(trial):
    return [action.button for _, _, action in trial.actions()]


def test_a_night_shows_nothing_and_ends_the_day(tmp_path):
    script = """
        said = [tool("look"), tool("press", button="UP"), tool("press", button="A")]
        said += [tool("press", button="B"), tool("look")]
        with open("log", "a") as log:
            print(json.dumps([[words[:16], bool(picture)] for words, picture in said]), file=log)
    """
    trial = play_here(outside_study(tmp_path, script, **NIGHTS))
    assert buttons(trial) == ["UP", "A", "UP"]
    screen = ["The screen now:", True]
    first, last = map(json.loads, texts(trial)["log"].splitlines())
    assert first == [screen] * 2 + [["Night has fallen", False]] * 3
    assert last == [screen] + [["The game is over", False]] * 4
    assert texts(trial, step=2)["log"] == json.dumps(first) + "\n"


@pytest.mark.parametrize(("memory", "kept"), [("files", ["here"]), ("window", [])])
def test_only_its_folder_passes_a_night(tmp_path, memory, kept):
    script = """
        places = [".", "..", Path.home(), os.environ["TMPDIR"], Path(__file__).parent]
        places = [Path(place, "here") for place in places]
        Path(sys.argv[1]).write_text(json.dumps([str(p) for p in places if p.exists()]))
        for place in places:
            place.write_bytes(bytes(range(256)))
        while press(): pass
    """
    found = tmp_path / "found"
    play_here(outside_study(tmp_path / "s", script, str(found), memories=[memory], **NIGHTS))
    assert json.loads(found.read_text()) == kept


def test_it_is_given_no_key_and_no_path_to_the_study(tmp_path, monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "AN_ODD_NAME"):
        monkeypatch.setenv(name, "a-made-up-secret")
    monkeypatch.chdir(tmp_path)
    script = """
        config = json.loads(Path(sys.argv[3]).read_text())["mcpServers"]["game"]["url"]
        assert sys.argv[1:3] == [f"url={URL}", os.environ["PARCELRUN_PROMPT"]] and config == URL
        Path("given").write_text(json.dumps([dict(os.environ), sys.argv, os.getcwd()]))
        press()
    """
    words = ("url={url}", "{prompt}", "{mcp_config}")
    given = texts(play_here(outside_study(tmp_path, script, *words, actions=1)))["given"]
    assert "OPENAI_API_KEY" in given
    assert "a-made-up-secret" not in given
    assert str(tmp_path) not in given


def test_a_wrong_token_origin_or_button_gets_nothing(tmp_path):
    script = """
        left = message("press", button="LEFT")
        statuses = [
            post(URL.replace("/mcp", "x/mcp"), left)[0],
            post(URL, left, Origin="http://elsewhere.invalid")[0],
            post(URL, left, Host="elsewhere.invalid")[0],
            post(os.environ["OPENAI_BASE_URL"] + "/responses", {}, Authorization="Bearer x")[0],
        ]
        Path("got").write_text(json.dumps([statuses, tool("press", button="SELECT")[1]]))
        press()
    """
    trial = play_here(outside_study(tmp_path, script, actions=1))
    assert json.loads(texts(trial)["got"]) == [[404, 403, 421, 401], None]
    assert buttons(trial) == ["A"]


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("import no_such_framework", "(?s)before it used a tool.*No module named 'no_such_fr"),
        ("tool('look'); print('I give up.')", "has not given one valid reply.*I give up."),
        pytest.param("print('Log in.'); time.sleep(60)", f"(?s){IDLE}.*Log in.", marks=SLOW),
        pytest.param("while True: print('x' * 9999)", IDLE, marks=SLOW),
        pytest.param("while True: tool('look')", IDLE, marks=SLOW),
    ],
    ids=["crashes", "never presses", "never connects", "floods its output", "floods the server"],
)
def test_a_command_that_cannot_play_pauses_the_study(tmp_path, script, said):
    model = {"timeout_seconds": 2} if IDLE in said else {}
    with pytest.raises(Halted, match=said) as pause:
        play_here(outside_study(tmp_path, script, str(tmp_path), model=model))
    assert len(str(pause.value)) < 2000
    trial = recorded(tmp_path)
    assert (trial.stop, trial.lost, len(trial.pauses)) == (None, [], 1)
    assert not still_running(tmp_path)


@pytest.mark.parametrize(
    ("program", "error", "said"),
    [("no-such-agent", CheckFailed, "not on the PATH"), ("./gone", Halted, "Cannot start ./gone")],
)
def test_a_missing_command_is_named(tmp_path, program, error, said):
    with pytest.raises(error, match=said):
        play_here(outside_study(tmp_path, "", model={"options": {"command": [program]}}))


def test_an_exit_before_the_night_is_a_bad_reply(tmp_path):
    script = """
        tool("look")
        if not Path("pressed").exists():
            Path("pressed").touch()
            press()
    """
    agent = {"invalid_output_retries": 0, "max_lost_decisions": 2}
    trial = play_here(outside_study(tmp_path, script, agent=agent))
    assert (trial.step, len(trial.lost), trial.stop.reason) == (1, 2, "INVALID_MODEL_OUTPUT")
    assert "ended without a press" in trial.stop.detail


def test_one_that_breaks_in_mid_trial_pauses_and_loses_nothing(tmp_path):
    script = """
        tool("look")
        if not Path("pressed").exists():
            Path("pressed").touch()
            press()
        raise RuntimeError("the framework was updated")
    """
    with pytest.raises(Halted, match=r"(?s)failed before its first press.*framework was updated"):
        play_here(outside_study(tmp_path, script))
    trial = recorded(tmp_path)
    assert (trial.step, trial.lost, trial.stop) == (1, [], None)
    mended = script.replace(
        'raise RuntimeError("the framework was updated")', "else: all(iter(press, None))"
    )
    assert play_here(outside_study(tmp_path, mended)).stop.reason == "ACTION_BUDGET_EXHAUSTED"


def test_a_crash_on_its_models_first_reply_is_a_bad_reply(tmp_path):
    script = """
        screen = tool("look")[1]
        if Path("pressed").exists():
            raise RuntimeError(chat("Which button?", screen))
        Path("pressed").touch()
        while press(): pass
    """
    agent = {"invalid_output_retries": 0, "max_lost_decisions": 1}
    with Server(lambda *_: Answer("No tool for me.")) as server:
        trial = play_here(outside_study(tmp_path, script, server=server, agent=agent, **NIGHTS))
    assert (trial.step, trial.stop.reason, trial.pauses) == (2, "INVALID_MODEL_OUTPUT", [])


# All that it knows is in its conversation until the night. It exits once, after three presses.
TALKER = """
    said = [Path("notes").read_text() if Path("notes").exists() else ""]
    screen = tool("look")[1]
    while screen and len(said) < 4 + bool(said[0]):
        said.append(chat(" ".join(said) + eval(sys.argv[1]), screen)["content"])
        screen = press()
    Path("notes").write_text(" ".join([*said, chat(" ".join(said))["content"]]))
"""


def talk(root, salt, down_at=None):
    """A trial of TALKER that is resumed if its server refuses a call, and the calls answered."""
    answered = []
    outages = {down_at}

    def answer(number, body):
        if number in outages:
            return Answer(status=402)
        answered.append(f"w{len(answered)}")
        return Answer(answered[-1])

    with Server(answer) as server:
        blocks = {"environment": {"night_every": 4}, "actions": 6}
        outside_study(root, TALKER, salt, server=server, **blocks)
        if down_at is not None:
            with pytest.raises(Halted, match="With the helper model"):
                play_here(root)
        return play_here(root), answered


@pytest.mark.parametrize(
    "down_at", [pytest.param(call, marks=SLOW) for call in (0, 2, 3, 4, 6, 7)] + [5]
)
def test_a_pause_changes_nothing_that_it_knows_and_buys_nothing_twice(tmp_path, down_at):
    trial, answered = talk(tmp_path, "''", down_at)
    assert (trial.stop.reason, trial.lost) == ("ACTION_BUDGET_EXHAUSTED", [])
    assert sum(call.invalid for call in trial.calls) == 1
    assert (texts(trial)["notes"].split(), len(answered)) == (answered[:6], 8)


def test_one_that_does_not_repeat_its_day_is_not_scored(tmp_path):
    trial, answered = talk(tmp_path, "str(os.getpid())", down_at=2)
    assert (trial.stop.reason, trial.stop.technical) == ("CONVERSATION_LOST", True)
    assert len(answered) == 2


def test_windows_is_refused(tmp_path, monkeypatch):
    model = draft_plan(outside_study(tmp_path, "")).conditions[0].model
    monkeypatch.setattr("parcelrun.plugins.outside.sys", SimpleNamespace(platform="win32"))
    with pytest.raises(CheckFailed, match="needs Linux or macOS"):
        make_model(model)


def test_a_file_beyond_the_study_is_left_as_it_is(tmp_path):
    mine = tmp_path / "mine.txt"
    mine.touch(0o644)
    play_here(outside_study(tmp_path / "s", "press()", "../" * 20 + str(mine), actions=1))
    assert not mine.stat().st_mode & 0o100


def test_a_full_folder_of_escapes_fits_in_the_trace(tmp_path):
    script = f"Path('log').write_text(chr(27) * {limits.FOLDER_BYTES})\nwhile press(): pass"
    trial = play_here(outside_study(tmp_path, script, **NIGHTS))
    assert store_of(trial)["log"].content["bytes"] == limits.FOLDER_BYTES


def test_parallel_presses_are_played_in_turn_and_stop_at_the_night(tmp_path):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        screens = list(ThreadPoolExecutor(12).map(press, ["WAIT"] * 12))
        with open("shown", "a") as file:
            print(sum(map(bool, screens)), file=file)
    """
    trial = play_here(outside_study(tmp_path, script, environment={"night_every": 5}, actions=7))
    assert (trial.step, texts(trial)) == (7, {"shown": "4\n1\n"})


@SLOW
def test_one_that_lingers_is_ended_with_its_children_and_keeps_its_notes(tmp_path):
    script = """
        import subprocess
        sleeper = [sys.executable, "-S", "-c", "import time; time.sleep(60)", sys.argv[1]]
        if not os.fork():  # an orphan, in a session of its own
            subprocess.Popen(sleeper, start_new_session=True)
            os._exit(0)
        while press(): pass
        if not Path("notes").exists():
            Path("notes").write_text("kept")
            time.sleep(60)
    """
    model = {"timeout_seconds": 3}
    trial = play_here(outside_study(tmp_path, script, str(tmp_path), model=model, **NIGHTS))
    assert (trial.step, texts(trial, step=2)) == (3, {"notes": "kept"})
    assert "failed or lingered" in trial.decisions[1].changes[-1].rejected
    assert not still_running(tmp_path)


def test_a_crash_while_it_saves_is_on_record(tmp_path):
    trial = play_here(outside_study(tmp_path, "while press(): pass\nsave()", **NIGHTS))
    (change,) = trial.decisions[1].changes
    assert "name 'save' is not defined" in change.rejected


def test_a_large_file_is_not_logged_at_every_press(tmp_path):
    script = "while press(): Path('log').write_text(str(time.time()) + 'x' * 100_000)"
    trial = play_here(outside_study(tmp_path, script, actions=20))
    assert 1 <= sum(len(decision.changes) for decision in trial.decisions) <= 3


def test_a_folder_over_its_limit_pauses_and_never_becomes_a_score(tmp_path):
    script = f"""
        if not Path("notes").exists():
            Path("notes").write_text("kept")
            press()
            Path("cache").write_bytes(bytes({limits.FOLDER_BYTES}))
        while press(): pass
    """
    for _ in range(2):
        with pytest.raises(Halted, match="over the limit of 256 files"):
            play_here(outside_study(tmp_path, script, **NIGHTS))
    trial = recorded(tmp_path)
    assert (trial.step, len(trial.calls), texts(trial)) == (1, 2, {"notes": "kept"})


@pytest.mark.parametrize("text_only", [False, True])
def test_dropped_screenshots_pause_the_study(tmp_path, text_only):
    script = "chat(json.dumps({'type': 'image', 'data': tool('look')[1][8:]})); press()"
    with Server(lambda *_: Answer("Press A.")) as server:
        outside_study(tmp_path, script, server=server, actions=1)
        manifest = json.loads((tmp_path / "manifest.yaml").read_text())
        manifest["conditions"][0]["model"]["options"]["text_only"] = text_only
        (tmp_path / "manifest.yaml").write_text(json.dumps(manifest))
        if text_only:
            assert play_here(tmp_path).step == 1
            return
        with pytest.raises(Halted, match="hold no picture"):
            play_here(tmp_path)
    assert recorded(tmp_path).step == 0


def test_its_calls_stop_at_the_cap(tmp_path):
    script = "screen = tool('look')[1]\nwhile True: chat('Your notes:\\n', screen)"
    with Brain() as brain:
        trial = play_here(outside_study(tmp_path, script, server=brain, budget={"max_cost": 0.03}))
    assert trial.stop.reason == "COST_BUDGET_EXHAUSTED"
    assert 0 < trial.spend().total == pytest.approx(sum(brain.bills))
    assert sum(brain.bills) <= 0.03


def test_calls_without_a_press_have_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CALLS_A_PRESS", 3)
    script = "screen = press()\nwhile True: chat('Your notes:\\n', screen)"
    agent = {"invalid_output_retries": 0, "max_lost_decisions": 1}
    with Brain() as brain:
        trial = play_here(outside_study(tmp_path, script, server=brain, agent=agent))
    assert (len(brain.ledger), trial.stop.reason) == (3, "INVALID_MODEL_OUTPUT")


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"memories": ["facts"]}, "has `files` or `window`"),
        ({"model": {"provider": "scripted", "name": "reader"}}, "files are `notes`"),
        ({"model": {"temperature": 0.5}}, "has no temperature"),
        ({"model": {"api_key_env": "MY_KEY"}}, "has no api_key_env"),
        ({"model": {"price": {"input": 1, "output": 1}}}, "billed for its helpers"),
        ({"model": {"options": {}}}, "command"),
        ({"model": {"options": {"command": "python agent.py"}}}, "command.*list"),
    ],
)
def test_settings_that_would_do_nothing_are_refused(tmp_path, changes, said):
    with pytest.raises(BadInput, match=said):
        draft_plan(outside_study(tmp_path, "", **changes))
