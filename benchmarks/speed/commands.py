"""Each command as a user calls it, on a small grid and on one ten times as large."""

import itertools
import json
import os
import shutil
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from timeit import timeit
from urllib.parse import urljoin

import parcelrun
from benchmarks.speed.harness import (
    ENDLESS,
    READER,
    Figure,
    heading,
    row,
    served,
    timed,
    write_study,
)
from parcelrun.evidence.integrity import SUMS, format_sums, read_sums
from parcelrun.evidence.study import Study
from parcelrun.evidence.trace import TRACE
from parcelrun.labelling.collect import Archive
from parcelrun.labelling.labels import LABELS, token

PAIRS = 2  # of the small grid
ACTIONS = 100  # of the small episode
MODELS = {"sure": READER, "unsure": READER | {"options": {"accuracy": 0.5}}}
MEMORIES = ("window", "facts")
ERRANDS = {"scenario": "errands"}
RATER = "rater"
TRIAL = "p01-sure-facts"


def small_against_large(scratch: Path) -> list[Figure]:
    """Time every command whose work depends on a study's size."""
    small = dict(_commands(scratch / "small", size=1))
    large = dict(_commands(scratch / "large", size=10))
    ratios = {name: large[name] / small[name] for name in small}
    heading("Command", "Small, s", "Ten times, s", "Ratio")
    for name, ratio in ratios.items():
        row(name, small[name], large[name], f"{ratio:.1f}")
    steepest = max(ratios, key=ratios.get)
    helping = median(timed("--help").seconds for _ in range(9))
    print(f"\n`import parcelrun` takes {median(_import_seconds() for _ in range(9)):.2f} s.")
    return [
        Figure(f"The steepest command on ten times the work ({steepest})", ratios[steepest], 10),
        Figure("`--help`", helping, 0.3, "{:.2f} s"),
    ]


def _commands(folder: Path, size: int) -> Iterator[tuple[str, float]]:
    """The life of a blind grid, as each command's name and seconds."""
    pairs = PAIRS * size
    grid = _write_grid(folder / "grid", pairs)
    choices = ["--model", "scripted:reader", "--model", "scripted:random"]
    choices += ["--memory", "window", "--memory", "facts", "--scenario", "errands"]
    yield "`init`", timed("init", folder / "new", *choices, "--pairs", pairs).seconds
    yield "`check`", timed("check", grid).seconds
    yield "`run`", timed("run", grid).seconds
    yield "`abort`", _abort(shutil.copytree(grid, folder / "copy", copy_function=os.link))
    yield "`annotate`", _served(["annotate", grid, "--rater", RATER], ["api/work"])
    _label(grid)
    yield "`unblind`", timed("unblind", grid).seconds
    yield "`view`", _served(["view", grid], ["api/trials", f"api/runs/{TRIAL}/steps/0"])
    for command in ("report", "verify", "export", "probe"):
        yield f"`{command}`", timed(command, grid).seconds
    for function in (parcelrun.report_study, parcelrun.verify_study, parcelrun.export_study):
        function(grid)  # so that the imports are done, as in a program that is running
        yield f"`{function.__name__}`, in Python", timeit(partial(function, grid), number=1)
    other = write_study(folder / "other", READER, ["state"], pairs, 300, environment=ERRANDS)
    timed("run", other, "--skip-dry-run")
    yield "`report` of two studies", timed("report", grid, other, "--out", folder / "both").seconds
    edit = ["--step", 20, "--wipe", "--pairs", pairs]
    yield "`fork`", timed("fork", grid, TRIAL, *edit, "--out", folder / "fork").seconds
    yield from _episode(folder, ACTIONS * size)


def _write_grid(root: Path, pairs: int) -> Path:
    conditions = []
    for name, memory in itertools.product(MODELS, MEMORIES):
        conditions.append({"id": f"{name}-{memory}", "memory": memory, "model": MODELS[name]})
    grid = {"design": "grid", "conditions": conditions, "analysis": {"raters": [RATER]}}
    return write_study(root, READER, [], pairs, 300, environment=ERRANDS, **grid)


def _episode(folder: Path, actions: int) -> Iterator[tuple[str, float]]:
    manifest = write_study(folder / "one", READER, ["facts"], 1, actions, environment=ENDLESS)
    model = folder / "model.yaml"
    model.write_text(json.dumps(READER))
    files = ["--manifest", manifest / "manifest.yaml", "--model-config", model]
    yield "`episode`", timed("episode", *files, "--output", folder / "episode").seconds
    yield "`animate`", timed("animate", folder / "episode", "p01-episode").seconds


def _abort(root: Path) -> float:
    """Take one trial back to just after its start, as if the run had been killed, and abort it."""
    study = Study(root)
    slot = study.slots()[-1]
    trace = study.folder(slot) / TRACE
    start = trace.read_bytes().splitlines(keepends=True)[0]
    sums = {name: digest for name, digest in read_sums(root).items() if slot.id not in name}
    for path, data in ((trace, start), (root / SUMS, format_sums(sums).encode())):
        path.unlink()  # it is a link to the original
        path.write_bytes(data)
    return timed("abort", root, study.name(slot), "--reason", "to time it").seconds


def _label(root: Path) -> None:
    """Give every label that the rater owes: no window is an error, and no condition is guessed."""
    archive = Archive(Study(root))
    brief = archive.round.brief
    answers = [{"kind": "guess", "run_id": run_id, "group": None} for run_id in brief.runs]
    for key, window in brief.windows.items():
        answer = window.model_dump(include={"run_id", "start_step", "recovery_step"})
        evidence = {"prior_memory_step": None, "conflicting_decision_step": window.start_step}
        verdict = {"verdict": "REJECTED", "severity": "minor", "evidence": evidence}
        answers.append(answer | verdict | {"kind": "error", "error_id": key})
    signature = {"round_id": brief.round_id, "rater": RATER}
    labels = [LABELS.validate_python(each | signature | {"label_id": token()}) for each in answers]
    archive.add(RATER, labels)


def _served(arguments: list[object], paths: list[str]) -> float:
    """The seconds until a command has served its page, and what the page first asks for."""
    began = time.perf_counter()
    with served(*arguments) as url:
        for path in ["", *paths]:
            urllib.request.urlopen(urljoin(url, path)).read()
        return time.perf_counter() - began


def _import_seconds() -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import parcelrun"], check=True)
    return time.perf_counter() - began
