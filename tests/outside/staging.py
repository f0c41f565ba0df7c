"""Studies of outside agents."""

import shutil
import sys
import textwrap
from pathlib import Path

import psutil
from probes.stages import rehearsal
from support.studies import write_study

from parcelrun.evidence.context import Steps
from parcelrun.evidence.files import write_whole
from parcelrun.evidence.plan import Slot
from parcelrun.evidence.study import CODE
from parcelrun.evidence.trial import Trial
from parcelrun.manifest.study import AgentSettings
from parcelrun.models.caller import Signals
from parcelrun.models.registry import make_model
from parcelrun.study.loop import play_trial

HERE = Path(__file__).parent
EXAMPLE = HERE.parents[1] / "examples/outside.py"
SEASON = {"scenario": "season", "season": {"load": 16, "questions": 2, "skills": ["recall"]}}
ROUNDS = {"scenario": "rounds", "rounds": {"places": 16, "days": 4}}
QUIET = {"PYDANTIC_AI_NO_BANNER": "1", "OTEL_SDK_DISABLED": "true"}
QUIET |= {"FASTMCP_TELEMETRY_MODE": "off", "FASTMCP_CHECK_FOR_UPDATES": "off"}
# It asks its model what to do, and keeps notes where its first argument says.
NOTE_TAKER = """
    notes = Path(sys.argv[1])
    told = "Your notes:\\n" + (notes.read_text() if notes.exists() else "")
    pictures = [tool("look")[1]]
    while True:
        call = chat(told, *pictures)["tool_calls"][0]["function"]
        arguments = json.loads(call["arguments"])
        if call["name"] == "add_note":
            with notes.open("a") as file:
                print(arguments["text"], file=file)
            break
        words, picture = tool("press", **arguments)
        if picture:
            pictures.append(picture)
        else:
            told += f'"{words}'
"""


def outside_study(root, script, *words, memories=("files",), model=None, server=None, **blocks):
    """`script` is a file to copy, or the body of one that may use all of `wire`."""
    root.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "agent.py", *words]
    if isinstance(script, Path):
        shutil.copy(script, root / "agent.py")
    else:
        shutil.copy(HERE / "wire.py", root)
        head = "import json, os, sys, time\nfrom pathlib import Path\nfrom wire import *\n"
        (root / "agent.py").write_text(head + textwrap.dedent(script))
        command.insert(1, "-S")
    options = {"command": command, "env": QUIET}
    agent = {"provider": "mcp", "name": "mine", "options": options} | (model or {})
    if server:
        blocks["helpers"] = {"chat": server.model()}
    return write_study(root, agent, memories, **blocks)


def play_here(root):
    """Play or resume the first condition's trial in this process, with no checks before it."""
    stage = rehearsal(root)
    plan = stage.plan
    for path in root.glob("*.py"):
        write_whole(root / CODE / path.name, path.read_bytes())
    slot = Slot(plan.schedule[0], plan.conditions[0])
    signals = Signals(root)
    signals.reset()
    model = make_model(slot.condition.model)
    with stage.console() as console:
        play_trial(plan, "0" * 64, slot, recorded(root), console, model, signals)
    return recorded(root)


def recorded(root):
    return Trial(root / "trials/here")


def store_of(trial, step=None):
    return Steps(trial, AgentSettings()).store_before(trial.step if step is None else step)


def still_running(marker):
    """The live processes that have this text in their command."""
    found = psutil.process_iter(["cmdline"])
    return [each for each in found if str(marker) in " ".join(each.info["cmdline"] or [])]
