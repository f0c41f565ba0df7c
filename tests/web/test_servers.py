"""What the servers answer, with no browser."""

import json
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest
from starlette.testclient import TestClient
from support.labelling import SECRETS, answer
from support.studies import run, write_study

import parcelrun
from parcelrun.agent.layouts import layout_of
from parcelrun.errors import BadInput
from parcelrun.evidence.context import Steps
from parcelrun.evidence.study import Study
from parcelrun.games.courier.game import Courier
from parcelrun.games.firered.game import FireRed
from parcelrun.games.starts import read_start
from parcelrun.labelling.collect import labelling, rater_session
from parcelrun.manifest.study import Environment
from parcelrun.web import server
from parcelrun.web.play import PlaySession, Press
from parcelrun.web.viewer import viewer


def client(app):
    return TestClient(app, base_url="http://127.0.0.1:8000")


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "other.example"},
        {"host": "127.0.0.1.other.example:8000"},
        {"host": "localhost:8000@other.example"},
        {"host": ""},
        {"origin": "http://other.example"},
        {"origin": "http://127.0.0.1:9000"},
        {"origin": "null"},
    ],
)
def test_a_foreign_host_or_origin_is_refused(blind, headers):
    session = rater_session(blind, "ann")
    page, label = (
        client(labelling(session)),
        answer(session, next(iter(session.material.brief.windows))),
    )
    assert page.get("/api/work", headers=headers).status_code == 403
    assert page.post("/api/labels", json=label, headers=headers).status_code == 403
    assert session.book.history() == []
    own = {"host": "localhost:9000", "origin": "http://localhost:9000"}
    assert page.post("/api/labels", json=label, headers=own).status_code == 200


def test_a_bad_post_saves_nothing(blind):
    session = rater_session(blind, "ann")
    page, label = (
        client(labelling(session)),
        answer(session, next(iter(session.material.brief.windows))),
    )
    bodies = [[], {}, label | {"notes": "x" * 10**5}, label | {"rater": "bob"}]
    for body in [*map(json.dumps, bodies), "[" * 50_000, json.dumps(label | {"notes": "\ud800"})]:
        sent = page.post("/api/labels", content=body, headers={"content-type": "application/json"})
        assert sent.status_code == 400
    assert page.post("/api/labels", content=json.dumps(label)).status_code == 400
    assert session.book.history() == []


@pytest.fixture
def start(monkeypatch, capsys):
    """Serves a site in this process. Gives a client, and the address that was printed."""
    started = []

    def record(running, listeners):
        assert listeners[0].getsockname()[0] == "127.0.0.1"
        started.append(running.config.app)

    def start(site, port=0):
        server.serve(site, port)
        return client(started[-1]), capsys.readouterr().out.split()[1]

    monkeypatch.setattr("uvicorn.Server.run", record)
    monkeypatch.setattr(server, "_keep_responsive", lambda: None)  # it would tune pytest's process
    return start


def test_a_busy_port_is_named(start, blind):
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(BadInput, match="--port"):
        start(viewer(blind), busy.getsockname()[1])


def test_nothing_is_served_or_written_without_the_token_of_this_start(start, blind):
    session = rater_session(blind, "ann")
    label = answer(session, next(iter(session.material.brief.windows)))
    _, earlier = start(labelling(session))
    page, url = start(labelling(session))
    for wrong in ("/", earlier, f"{url[:-2]}/", f"{url[:-1]}0/", "/é/"):
        replies = [page.get(wrong + path) for path in ("", "page.js", "api/work")]
        replies.append(page.post(f"{wrong}api/labels", json=label))
        assert [reply.status_code for reply in replies] == [403] * 4
        assert not [reply for reply in replies if "parcelrun-key" in reply.headers]
    assert session.book.history() == []
    assert page.post(f"{url}api/labels", json=label).status_code == 200
    assert "set-cookie" not in page.get(url).headers
    assert len(session.book.history()) == 1


def test_a_pages_key_opens_only_its_own_subject_and_is_kept_private(start, blind, tmp_path):
    def key(site):
        page, url = start(site, port)
        return page.get(url).headers["parcelrun-key"]

    port = server.usual_port(blind)
    ann, again, bob = (key(labelling(rater_session(blind, name))) for name in ("ann", "ann", "bob"))
    assert ann == again
    assert len({ann, bob, key(viewer(blind))}) == 3
    assert (tmp_path / "state/parcelrun").stat().st_mode & 0o077 == 0


def test_the_browsers_command_line_holds_no_token(start, blind, monkeypatch):
    opened = []

    def thread(target, args, daemon):
        door = Path(args[0].removeprefix("file://"))
        opened.extend([args[0], door.read_text(), door.parent.stat().st_mode & 0o077])
        return SimpleNamespace(start=lambda: None)

    monkeypatch.setattr(server, "threading", SimpleNamespace(Thread=thread))
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    _, url = start(viewer(blind))
    argument, content, open_to_others = opened
    assert url.split("/")[3] not in argument
    assert url in content
    assert not open_to_others


def test_nothing_is_served_but_a_trials_own_frames(blind, tmp_path):
    (tmp_path / "private.png").write_text("private")
    page, study = client(viewer(blind)), Study(blind)
    frame = page.get("/api/runs/p01-1/steps/0").json()["frame"]
    assert page.get(f"/api/runs/p01-1/frames/{frame}.png").content.startswith(b"\x89PNG")
    for slot in study.slots():
        path = study.trial(slot).frame_path(frame)
        path.unlink()
        path.symlink_to(tmp_path / "private.png")
    for address in (
        f"/api/runs/p01-1/frames/{frame}.png",
        "/api/runs/p01-1/frames/..%2F..%2F..%2F..%2Fprivate.png",
        "/api/runs/p01-1/frames/%00.png",
        "/api/runs/p01-left-arm/steps/0",
        "/api/runs/p01-1/steps/99999999999999999999999",
        "/..%2Fserver.py",
        "/manifest.yaml",
    ):
        assert page.get(address).status_code in (400, 404), address


def test_a_blind_view_gives_no_condition_away_even_in_an_error(blind):
    page, traces = client(viewer(blind)), list(blind.glob("trials/*/trace.jsonl"))
    assert [trial["name"] for trial in page.get("/api/trials").json()["trials"]] == [
        "p01-1",
        "p01-2",
    ]
    paths = ["trials", "runs/p01-1/timeline", "runs/p01-1/steps/12"]
    replies = [page.get(f"/api/{path}") for path in paths]
    assert [reply.status_code for reply in replies] == [200] * 3
    for trace in traces:
        trace.write_bytes(trace.read_bytes().replace(b'"call":3,', b'"call":4,'))
    replies.append(page.get("/api/runs/p01-2/timeline"))
    assert "damaged" in replies[-1].text
    text = "".join(reply.text + str(reply.headers) for reply in replies).lower()
    hidden = (*SECRETS, "cost", "memory", "prompt", "findings", "modified")
    hidden += ("reason", "goal", "i go on", "loops", "route", "budget", "p01-x")
    assert not [word for word in hidden if word in text]
    traces[0].write_bytes(
        traces[0].read_bytes()[:-5]
    )  # the order of running would name a condition
    assert page.get("/api/trials").json()["trials"] == []


def test_any_step_in_any_order_shows_the_prompt_that_was_sent(finished):
    study = Study(finished)
    slot = study.find("p01-facts")
    sent = [
        layout_of(study.plan).decision(slot.condition, view.window, view.memory).text
        for view in Steps(study.trial(slot), study.plan.agent)
    ]
    with client(viewer(finished)) as page:
        for step in (70, 0, 16, 15, len(sent) - 1, *range(90, 10, -7)):
            shown, prompt = page.get(f"/api/runs/p01-facts/steps/{step}").json(), sent[step]
            assert shown["calls"][0]["request"]["text"] == prompt
            assert shown["recent"] == len(json.loads(prompt)["recent"])
            assert len(shown["memory"]) == len(json.loads(prompt)["memory"])
            assert (
                json.loads(shown["calls"][0]["result"]["text"])["action"] == shown["presses"][0][0]
            )


@pytest.fixture
def own_rom(tmp_path):
    """A study with a save but no start, as after a boot that stuck."""
    (tmp_path / "game.gba").write_bytes(Courier().cartridge(Environment(), 5, None))
    game = {"game": "rom", "task": "Go out."}
    root = write_study(tmp_path / "own", memories=["window"], actions=2, environment=game)
    (root / "local.yaml").write_text("rom: ../game.gba")
    (root / "start").mkdir()
    (root / "start/start.sav").write_bytes(b"\x07" * 0x8000)
    return root


def test_a_start_saved_by_hand_is_run_and_replayed_then_never_changed(own_rom):
    with PlaySession(own_rom) as session:
        for button in ("WAIT", "LEFT"):
            session.press(Press(button=button))
        for _ in range(6):
            session.press(Press(button="DOWN", real_time=True))
        session.save_start()
        seen = session.state().frame
    start = read_start(own_rom)
    assert start.inputs[1:] == [("LEFT", 12), ("WAIT", 36), ("DOWN", 24)]
    assert start.save_sha256
    assert not start.canonical
    with PlaySession(own_rom) as session:
        assert session.state().frame == seen
        session.restart(power_on=True)
        assert session.state().frame != seen
        assert run(own_rom).plan.start == start
        with pytest.raises(BadInput, match="frozen"):
            session.save_start()
    with PlaySession(own_rom) as session:
        assert not session.can_save
    assert parcelrun.verify_study(own_rom).replayed


def test_firered_with_no_start_is_played_from_power_on(own_rom, monkeypatch):
    """Only the header is FireRed's, so the oracle must admit that it cannot tell."""
    rom = (own_rom.parent / "game.gba").read_bytes()
    (own_rom.parent / "game.gba").write_bytes(rom[:0xA0] + b"POKEMON FIREBPRE" + rom[0xB0:])
    monkeypatch.setattr(FireRed, "cartridge", lambda _, environment, seed, rom: rom)
    with PlaySession(write_study(own_rom, environment={"game": "firered"})) as session:
        session.press(Press(button="START", real_time=True))
        state = session.state()
    assert (state.real_time, state.can_save, len(state.milestones)) == (True, True, 8)
    assert not state.reading.get("awaits_input")


def test_a_courier_study_is_played_from_its_first_frame(finished, tmp_path):
    first = Study(finished).plan.schedule[0].first_frame
    for root in (finished, write_study(tmp_path)):
        with PlaySession(root) as session:
            assert session._emulator.frame().sha256 == first
            with pytest.raises(BadInput, match="own ROM"):
                session.save_start()


@pytest.mark.slow
def test_no_trial_waits_in_a_study_that_stopped_early(tmp_path):
    errands = {"scenario": "errands", "errands": {"count": 4}}
    models = [{"provider": "scripted", "name": name} for name in ("random", "reader")]
    conditions = [{"id": model["name"], "memory": "facts", "model": model} for model in models]
    blocks = {"environment": errands, "analysis": {"looks": [10, 11]}, "conditions": conditions}
    run(write_study(tmp_path, pairs=11, actions=30, design="models", **blocks))
    overview = client(viewer(tmp_path)).get("/api/trials").json()
    assert [trial["state"] for trial in overview["trials"]] == ["ended"] * 20
    assert overview["headline"]["text"] == "Every trial has ended."
