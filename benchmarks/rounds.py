"""What `reader` scores on `rounds`, and what a decision costs as the region grows."""

import argparse
import json
import shutil
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

import parcelrun
from parcelrun.analysis.paths import perfect_days
from parcelrun.analysis.results import TrialResult, gather
from parcelrun.evidence.study import Study
from parcelrun.memory.registry import BUILT_IN
from parcelrun.study.suite import STANDARD

NAVIGATOR = Path(__file__).resolve().parents[1] / "examples/navigator.py"
READER = {"provider": "scripted", "name": "reader"}
DEFAULT = {"scenario": "rounds"}


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def play(root: Path, memories: Sequence[str], **blocks: object) -> dict[str, list[TrialResult]]:
    """The trials of a new study, by memory."""
    conditions = [{"id": m.partition(":")[0], "memory": m, "model": READER} for m in memories]
    design = "memory" if len(memories) > 1 else "single"
    root.mkdir()
    shutil.copy(NAVIGATOR, root)
    manifest = {"design": design, "conditions": conditions, **blocks}
    (root / "manifest.yaml").write_text(json.dumps(manifest))
    parcelrun.run_study(root)
    return gather(Study(root), {}).by_condition()


def scores(by_memory: dict[str, list[TrialResult]], label: str = "") -> None:
    for name, trials in by_memory.items():
        own = [trial["path_efficiency"] for trial in trials]
        best = []
        for trial in trials:
            days = perfect_days(trial.measured.days.region)
            best.append(sum(map(days.efficiency, days.delivered)) / len(days.curve))
        score = f"{statistics.mean(own):.3f} ({statistics.stdev(own):.2f})"
        columns = ("actions", "detour_actions")
        means = [f"{statistics.mean(trial[c] for trial in trials):.1f}" for c in columns]
        row(f"`{name}`{label}", score, f"{sum(own) / sum(best):.0%}", *means)


def worlds(scratch: Path, count: int) -> None:
    """The default region, with no memory, a capped one, and the whole map."""
    row("Memory", "Path efficiency (SD)", "Of a perfect memory's", "Actions", "Avoidable")
    shared = {"environment": DEFAULT, "trials": {"pairs": count}}
    scores(play(scratch / "whole", ["window", "notes"], **shared))
    capped = play(scratch / "capped", ["notes"], agent={"memory_max_records": 33}, **shared)
    scores(capped, ", 33 places")


def standard(scratch: Path, count: int) -> None:
    """The standard suite's study, under each built-in memory that needs no library."""
    row("Memory", "Path efficiency (SD)", "Of a perfect memory's", "Actions", "Avoidable")
    memories = [name for name, memory in BUILT_IN.items() if not memory.libraries]
    memories = [name for name in memories if name not in ("files", "service")]
    scores(play(scratch / "standard", [*memories, "navigator:Navigator"], **STANDARD["rounds"]))


def sizes(scratch: Path, count: int) -> None:
    """Under `window`, whose memory holds nothing, so that any growth is the game's own."""
    row("Places", "Decision, ms", "Trace, bytes a decision", "Frames, bytes a decision")
    for places in (49, 400):
        environment = DEFAULT | {"rounds": {"places": places, "days": 40}}
        root = scratch / str(places)
        [trials] = play(root, ["window"], environment=environment, trials={"pairs": 4}).values()
        decisions = sum(trial["decisions"] for trial in trials)
        seconds = sum(trial["wall_seconds"] for trial in trials)
        stored = []
        for files in ("trace.jsonl", "frames/*"):
            stored.append(sum(path.stat().st_size for path in root.glob(f"trials/*/{files}")))
        row(places, f"{1000 * seconds / decisions:.2f}", *(round(n / decisions) for n in stored))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (worlds, standard, sizes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--worlds", type=int, default=100, help="for the part `worlds`")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        parts[arguments.part](Path(folder), arguments.worlds)
