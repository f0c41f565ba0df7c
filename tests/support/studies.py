"""Small studies for tests."""

import csv
import io
import json
import subprocess
import sys
from unittest import mock

import pytest

import parcelrun
from parcelrun.analysis.results import gather
from parcelrun.cli.main import main
from parcelrun.evidence.study import Study
from parcelrun.labelling.frozen import ratings

READER = {"provider": "scripted", "name": "reader"}
COMMAND = [sys.executable, "-m", "parcelrun"]


def write_study(root, model=READER, memories=("window", "facts"), pairs=1, actions=8, **blocks):
    """`blocks` are merged into the manifest's top-level blocks."""
    manifest = {
        "design": "memory" if len(memories) > 1 else "single",
        "budget": {"max_actions": actions},
        "trials": {"pairs": pairs},
        "conditions": [
            {"id": memory.partition(":")[0], "memory": memory, "model": model}
            for memory in memories
        ],
    }
    for name, block in blocks.items():
        manifest[name] = manifest.get(name, {}) | block if isinstance(block, dict) else block
    root.mkdir(parents=True, exist_ok=True)
    (root / "manifest.yaml").write_text(json.dumps(manifest, indent=1))
    return root


def run(root, jobs=None):
    """Skips the dry run, which takes a second and has tests of its own."""
    parcelrun.run_study(root, jobs=jobs, dry_run=False)
    return Study(root)


def trials(root):
    study = Study(root)
    return {slot.id: study.trial(slot) for slot in study.slots()}


def results(root):
    study = Study(root)
    return gather(study, ratings(study))


def rows(root):
    return results(root).rows()


def csv_rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def cli(*arguments, **options):
    """A command, in this process unless it needs options of `subprocess.run`."""
    words = list(map(str, arguments))
    if options:
        command = [*COMMAND, *words]
        return subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
    out, err = io.StringIO(), io.StringIO()
    streams = {"argv": ["parcelrun", *words], "stdin": io.StringIO(), "stdout": out, "stderr": err}
    with mock.patch.multiple(sys, **streams), pytest.raises(SystemExit) as end:
        main()
    return subprocess.CompletedProcess(words, end.value.code, out.getvalue(), err.getvalue())
