"""Measurements of `season` on whole studies. The tests run them small; the benchmark, in full."""

import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from probes.stages import rehearsal
from support.studies import results, run, write_study

from parcelrun.evidence.plan import Slot
from parcelrun.evidence.trace import TRACE
from parcelrun.evidence.trial import Trial
from parcelrun.games.starts import console_at_start
from parcelrun.models.caller import Signals
from parcelrun.models.registry import make_model
from parcelrun.players.see import see
from parcelrun.study.loop import play_trial

LAST_SIXTEEN = "last_sixteen:LastSixteen"


def season_study(root, memories, dials, **blocks):
    environment = {"scenario": "season", "season": dials}
    write_study(root, memories=memories, actions=None, environment=environment, **blocks)
    if LAST_SIXTEEN in memories:
        shutil.copy(Path(__file__).with_name("last_sixteen.py"), root)
    return root


def hits(root, memories, dials, **blocks) -> dict[str, tuple[int, int]]:
    """The right answers of `reader` and its questions, by condition."""
    run(season_study(root, memories, dials, **blocks))
    scores = {}
    for name, trials in results(root).by_condition().items():
        right = sum(trial["milestones"] for trial in trials)
        scores[name] = (right, sum(trial.picks for trial in trials))
    return scores


@dataclass(frozen=True)
class DecisionCost:
    """The mean over one trial."""

    seconds: float  # of CPU
    trace_bytes: float
    all_bytes: float  # with the frames


def decision_cost(root, memory, load, seed=1) -> DecisionCost:
    """Play a trial in this process, through the real loop, with all its evidence written."""
    stage = rehearsal(season_study(root, [memory], {"load": load}, trials={"seed": seed}))
    plan = stage.plan
    slot = Slot(plan.schedule[0], plan.conditions[0])
    signals = Signals(root)
    signals.reset()
    model = make_model(slot.condition.model)
    folder = root / "trial"
    see.cache_clear()
    with console_at_start(plan, slot.pair, stage.rom, None) as console:
        start = time.process_time()
        play_trial(plan, "0" * 64, slot, Trial(folder), console, model, signals)
        seconds = time.process_time() - start
    decisions = len(Trial(folder).decisions)
    written = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    trace = (folder / TRACE).stat().st_size
    return DecisionCost(seconds / decisions, trace / decisions, written / decisions)
