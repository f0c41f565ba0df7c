"""An outside agent as a model: a command with a loop of its own, which plays over MCP.

A call shows it the screen, and its next press is the reply. All that it asks for, of the game or
of a helper model, waits in one queue that only the trial's thread serves. So it can do nothing
between two calls, and the trace has everything in the order in which it was done.
"""

import json
import os
import re
import shutil
import site
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryDirectory
from typing import Any

from parcelrun import limits
from parcelrun.errors import CheckFailed, Halted, printable
from parcelrun.evidence.events import Json, MemoryChange, Purpose, compact
from parcelrun.evidence.plan import Plan, PlannedCondition
from parcelrun.manifest.model import ModelSettings
from parcelrun.memory.folder import TooLarge, changes_in, restore
from parcelrun.memory.protocol import Store
from parcelrun.models.caller import POLL_SECONDS, Signals
from parcelrun.models.errors import redact
from parcelrun.models.protocol import EMBEDDINGS, Request, Response
from parcelrun.plugins.proxy import LOOPBACK, Meter
from parcelrun.plugins.tools import ToolServer

NIGHT = "Night has fallen, and nothing more can be seen or pressed today. Finish now."
SAVE = " First save in your working folder whatever you will need."
OVER = "The game is over, and nothing more can be seen or pressed. Finish now."
KEEPER = Path(__file__).with_name("keeper.py")
# Not the user's TMPDIR: an agent and its model name its folder, and their words are published.
DAYS = "/tmp"
# No other variable of ours reaches the agent, so no key does, whatever it is called.
PASSED_VARIABLES = ("PATH", "LANG", "LC_ALL", "TZ", "VIRTUAL_ENV", "CONDA_PREFIX")
# These frameworks would send the conversation, or a check for updates, to their makers.
QUIET = {"DO_NOT_TRACK": "1", "OPENAI_AGENTS_DISABLE_TRACING": "1"}
PLACEHOLDER = re.compile(r"\{(url|prompt|mcp_config|base_url)\}")
PICTURE_PART = re.compile(rb'"type":\s*"(image|image_url|input_image)"')
BLIND_CALLS = 3  # with no picture, which pause the study even before a press
OUTPUT_BYTES = 1200  # of the end of its output, which a pause quotes
QUOTED_CHARS = 300  # of that, in a bad reply
LOGGED_BYTES_A_PRESS = 16 * limits.KIB  # on average; a larger change waits for a later press
FAREWELL_SECONDS = 5  # in which it may exit once the game is over


@dataclass(frozen=True)
class _ToolCall:
    """A press, or with no button a look."""

    button: str | None
    result: Future[bytes | str] = field(default_factory=Future)


@dataclass(frozen=True)
class _ModelCall:
    """A request to the metering endpoint."""

    path: str
    posted: bytes
    headers: Mapping[str, str]
    result: Future[tuple[HTTPStatus, str]] = field(default_factory=Future)


@dataclass(frozen=True)
class _Stage:
    """The trial in which an outside agent plays."""

    plan: Plan
    condition: PlannedCondition
    store: Store  # it moves on with the trial
    code: Path  # the study's frozen files, if it has any
    meter: Meter
    signals: Signals


class OutsideAgent:
    """The provider `mcp`. It is built for the checks too, so it starts nothing until asked."""

    _stage: _Stage

    def __init__(self, settings: ModelSettings) -> None:
        self.sent: Json = {"model": settings.name, **settings.options}
        self._settings = settings
        if sys.platform == "win32":
            raise CheckFailed("An outside agent needs Linux or macOS. On Windows, use WSL.")
        program = settings.outside.command[0]
        # One with a slash in it may be among the study's files.
        if "/" not in program and not shutil.which(program):
            raise CheckFailed(
                f"The outside agent {settings.name} cannot start, since {program} is not on the "
                f"PATH. Install it, or if it is in the study's folder, give it as ./{program}."
            )
        self._day: TemporaryDirectory[str] | None = None
        self._run: _Run | None = None
        self._press: _ToolCall | None = None  # the last, until it has been answered
        self._pictures_arrive = settings.outside.text_only  # or else have yet to be seen to

    def join(
        self,
        plan: Plan,
        condition: PlannedCondition,
        store: Store,
        code: Path,
        meter: Meter,
        signals: Signals,
    ) -> None:
        """Take its place in a trial."""
        self._stage = _Stage(plan, condition, store, code, meter, signals)

    def wake(self, store: Store) -> Path:
        """Make a day's folders anew from the record, so that a resume or a fork finds the same."""
        self._day = TemporaryDirectory(dir=DAYS, ignore_cleanup_errors=True)
        day = Path(self._day.name)
        for name in ("work", "home", "tmp"):
            (day / name).mkdir()
        restore(day / "work", store)
        if self._stage.code.is_dir():
            shutil.copytree(self._stage.code, day / "code")
        return day

    def ask(self, request: Request, seed: int) -> Response:
        """Show the screen, and wait for a press. An exit in its place is a bad reply."""
        run = self._run = self._run or _Run(self._stage, self._todays_folder())
        screen = request.images[-1].png
        if self._press:
            run.show(self._press, screen)
        self._press = self._serve(run, "decision", screen)
        if run.calls_since_screen:
            self._require_pictures()
        if self._press:
            run.has_played = True
            return Response(text=compact({"action": self._press.button}))
        self._stop()
        if not run.has_acted:
            raise self._fault(run, "ended before it used a tool or a model")
        # No control can be asked of it, so a start that only crashes is put down to the set-up.
        if run.has_exited and not (run.has_ended_well or run.has_played):
            raise self._fault(run, "failed before its first press")
        how = "ended" if run.has_exited else f"made {limits.CALLS_A_PRESS} model calls"
        return Response(error=f"the agent {how} without a press. {run.last_words}")

    def follow(self, step: int, is_night: bool, is_over: bool) -> list[MemoryChange]:
        """The changes to its files, once a press has been played. A night ends its day first."""
        has_store = self._stage.condition.has_store
        run = self._run
        assert run and self._press, "it has pressed, if only in repeating its day"
        if not (is_night or is_over):
            return self._changes_so_far(step) if has_store else []
        words = NIGHT
        if is_over:
            words = OVER
        elif has_store:
            words += SAVE
        run.show(self._press, words)
        self._serve(run, "memory", words)
        self._stop()
        changes = []
        if has_store and is_over:
            changes = self._changes_so_far(step)
        elif has_store:
            changes = changes_in(self._todays_folder() / "work", self._stage.store)
            if not run.has_ended_well:
                problem = f"the agent failed or lingered at night. {run.last_words}"
                changes.append(MemoryChange(operation="save", key="", rejected=problem))
        self.close()
        return changes

    def close(self) -> None:
        """End its processes, and remove its folders."""
        self._stop()
        if self._day:
            self._day.cleanup()
            self._day = None

    def _stop(self) -> None:
        if self._run:
            self._run.close()
        self._run = None
        self._press = None

    def _todays_folder(self) -> Path:
        return Path(self._day.name) if self._day else self.wake(self._stage.store)

    def _changes_so_far(self, step: int) -> list[MemoryChange]:
        """Those to log before a night, for a viewer or a fork. Only a night refuses any."""
        try:
            changes = changes_in(self._todays_folder() / "work", self._stage.store)
        except TooLarge:
            return []
        size = sum(len(change.model_dump_json()) for change in changes)
        if step % (1 + size // LOGGED_BYTES_A_PRESS):
            return []
        return [change for change in changes if not change.rejected]

    def _serve(self, run: "_Run", purpose: Purpose, sight: bytes | str) -> _ToolCall | None:
        """Answer the agent until it presses. Null once it has exited, or must be ended.

        `sight` is the screen, or the words that every tool call gets in its place.
        """
        is_day = isinstance(sight, bytes)
        seconds = self._settings.timeout_seconds
        calls_left = limits.CALLS_A_PRESS
        if sight == OVER:
            seconds = min(seconds, FAREWELL_SECONDS)
            calls_left = 0
        deadline = time.monotonic() + seconds
        with self._stage.meter.serving(purpose):
            while time.monotonic() < deadline:
                self._stage.signals.check()
                match run.next_call():
                    case _ToolCall() as call if call.button and is_day:
                        return call
                    case _ToolCall() as call:
                        run.show(call, sight)
                    case _ModelCall() as call if calls_left:
                        calls_left -= 1
                        deadline += self._pass_on(run, call)
                    case _ModelCall():
                        return None
                    case None if run.has_exited:
                        return None
        if is_day:
            raise self._fault(run, f"pressed nothing for {seconds:g} seconds (timeout_seconds)")
        return None

    def _pass_on(self, run: "_Run", call: _ModelCall) -> float:
        """Make a model call. Returns the seconds that it took, which are not the agent's."""
        began = time.monotonic()
        reply = self._stage.meter.answer(call.path, call.posted, call.headers)
        call.result.set_result(reply)
        if self._stage.meter.refusal:
            raise self._stage.meter.refusal
        run.has_played = True
        self._pictures_arrive = self._pictures_arrive or bool(PICTURE_PART.search(call.posted))
        if run.has_seen and call.path != EMBEDDINGS:
            run.calls_since_screen += 1
        if run.calls_since_screen >= BLIND_CALLS:  # a model that sees nothing may never press
            self._require_pictures()
        return time.monotonic() - began

    def _require_pictures(self) -> None:
        if not self._pictures_arrive:
            raise Halted(
                f"The outside agent {self._settings.name} was shown the screen, but its calls to "
                "its model hold no picture. Its framework seems to drop the pictures in a tool's "
                "result: try another of its APIs, such as OpenAI's responses. If it is meant to "
                "send only text, set options.text_only: true."
            )

    def _fault(self, run: "_Run", how: str) -> Halted:
        self._stop()
        output = f"Its output ends:\n{run.output}" if run.output else "It printed nothing."
        return Halted(f"The outside agent {self._settings.name} {how}. {output}")


class _Run:
    """One start of the command, with servers of its own, so that no late call outlives it."""

    def __init__(self, stage: _Stage, day: Path) -> None:
        self.has_acted = False  # it has called a tool or a model
        self.has_seen = False  # it has been given a screen
        self.calls_since_screen = 0  # to a model, since the first
        self.has_played = False  # it has pressed, or had a reply that it may have failed on
        self.has_exited = False
        self._output = b""
        self._calls: SimpleQueue[_ToolCall | _ModelCall | None] = SimpleQueue()
        self._tools = ToolServer(stage.plan.environment.buttons, self._relay_tool)
        self._endpoint = stage.meter.endpoint(self._relay_model)
        self._process = self._start(stage, day)
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        self._reader.start()

    @property
    def output(self) -> str:
        """The end of what it has printed, without its key or the user's home folder."""
        text = redact(self._output.decode(errors="replace"), self._endpoint.token)
        return printable(text).strip()

    @property
    def last_words(self) -> str:
        """A sentence for the trace, with the very end of its output."""
        return f"Its output ends: {self.output[-QUOTED_CHARS:] or '(none)'}"

    @property
    def has_ended_well(self) -> bool:
        """Whether, once it is closed, it had exited by itself and with no error."""
        return self.has_exited and self._process.returncode == 0

    def next_call(self) -> _ToolCall | _ModelCall | None:
        """What it asks for next. Null if it has exited, or asks for nothing for a moment."""
        with suppress(Empty):
            call = self._calls.get(timeout=POLL_SECONDS)
            self.has_acted |= call is not None
            self.has_exited = call is None
            return call
        return None

    def show(self, call: _ToolCall, sight: bytes | str) -> None:
        """Answer a tool call."""
        self.has_seen = True
        call.result.set_result(sight)

    def close(self) -> None:
        """End the command with all that it started, and then the servers."""
        assert self._process.stdin
        self._process.stdin.close()
        self._process.wait()
        self._reader.join(FAREWELL_SECONDS)
        self._tools.close()
        self._endpoint.close()

    def _relay_tool(self, button: str | None) -> Future[bytes | str]:
        call = _ToolCall(button)
        self._calls.put(call)
        return call.result

    def _relay_model(self, *request: Any) -> tuple[HTTPStatus, str]:
        call = _ModelCall(*request)
        self._calls.put(call)
        return call.result.result()

    def _read_output(self) -> None:
        assert self._process.stdout
        with self._process.stdout as output:
            while data := output.read(64 * limits.KIB):
                self._output = (self._output + data)[-OUTPUT_BYTES:]
        self._calls.put(None)

    def _start(self, stage: _Stage, day: Path) -> subprocess.Popen[bytes]:
        options = stage.condition.model.outside
        config = day / "mcp.json"
        game = {"type": "http", "url": self._tools.url}
        config.write_text(json.dumps({"mcpServers": {"game": game}}))
        server = f"http://{LOOPBACK}:{self._endpoint.port}"
        values = {
            "url": self._tools.url,
            "prompt": stage.condition.prompt,
            "mcp_config": str(config),
            "base_url": f"{server}/v1",
        }
        command = []
        for word in options.command:
            copy = day / "code" / word
            is_inside = not Path(word).is_absolute() and ".." not in Path(word).parts
            if is_inside and os.path.isfile(copy):  # noqa: PTH113, for any text
                copy.chmod(0o700)
                word = str(copy)
            command.append(PLACEHOLDER.sub(lambda found: values[found[1]], word))
        environment = {name: os.environ[name] for name in PASSED_VARIABLES if name in os.environ}
        environment |= QUIET | {
            "HOME": str(day / "home"),
            "TMPDIR": str(day / "tmp"),
            "PYTHONUSERBASE": site.getuserbase(),  # which Python would look for in HOME
            "PYTHONUNBUFFERED": "1",
            **options.env,
            "PARCELRUN_MCP_URL": values["url"],
            "PARCELRUN_PROMPT": values["prompt"],
            "OPENAI_BASE_URL": values["base_url"],
            "OPENAI_API_KEY": self._endpoint.token,
            "ANTHROPIC_BASE_URL": server,
            "ANTHROPIC_API_KEY": self._endpoint.token,
        }
        (day / "work").mkdir(exist_ok=True)
        return subprocess.Popen(
            [sys.executable, "-P", KEEPER, *command],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=day / "work",
            env=environment,
            start_new_session=True,  # Ctrl-C is for the runner, which pauses between two calls
        )
