"""Everything that a stranger can check about a study."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path

from parcelrun import limits
from parcelrun.audit.calls import Problem, call_problems
from parcelrun.audit.integrity import SHOWN, failure, file_problems
from parcelrun.audit.probes import probe_problems
from parcelrun.audit.records import Audit
from parcelrun.audit.replay import Pictures, replay, unreplayed
from parcelrun.emulator.library import core_version
from parcelrun.emulator.snapshot import Snapshot
from parcelrun.episode.stage import check_rom, pair_rom, replay_start, staged
from parcelrun.errors import CheckFailed
from parcelrun.evidence.events import TECHNICAL_STOPS
from parcelrun.evidence.plan import Slot
from parcelrun.evidence.study import SAVE, Study
from parcelrun.evidence.trial import TRACE, Trial, read_stop
from parcelrun.games.romfile import local_rom_path, read_rom
from parcelrun.memory.registry import BUILT_IN
from parcelrun.report.results import Result, Results, evaluate, map_trials, no_collection

REPLAY_WEIGHT = 10  # replaying a trace takes about this many times as long as reading it


@dataclass(frozen=True)
class Verified:
    study_sha256: str
    trials: int
    decisions: int
    replayed: bool
    notes: list[str]  # what was not checked


@dataclass(frozen=True)
class _Game:
    """What a replay starts from. A built-in game needs neither."""

    rom: Path | None = None
    start: Snapshot | None = None


def verify(study: Study, only: str | None, rom: Path | None) -> Verified:
    """Raises CheckFailed, naming the file and step of each problem."""
    if problems := file_problems(study):
        raise failure(problems)
    slots = [study.find(only)] if only else list(study.slots())
    notes: list[str] = []
    game = _find_game(study, rom, notes)
    checked = map_trials(study, slots, partial(_check_trial, study, game), REPLAY_WEIGHT)
    results = [result for result, _ in checked if result]
    everything = Results(study.plan, study.arms, results, study)
    problems = [*chain.from_iterable(found for _, found in checked), *_schedule_problems(study)]
    if not problems and not only:
        problems += probe_problems(study)
        problems += _report_problems(everything, study, notes)
    if problems:
        other = (
            [f"(the study ran on {study.seal.core}; this is {core_version()})"]
            if game and study.seal.core != core_version()
            else []
        )
        raise failure([*other, *problems])
    if unfinished := sum(result.stop is None for result in results):
        notes.append(f"{unfinished} trials are unfinished, so no checksum covers them yet.")
    if not only and (complete := len(everything.complete)) < len(study.plan.schedule):
        notes.append(
            f"Only {complete} of the {len(study.plan.schedule)} planned pairs are complete."
        )
    if study.is_bundle:
        notes.append("Of report/, only trials.csv was checked. `parcelrun report` makes it anew.")
    for policy in sorted({slot.condition.memory for slot in slots} - BUILT_IN.keys()):
        notes.append(f"The plug-in {policy} was not run: its logged changes were taken as given.")
    decisions = sum(int(result["decisions"] or 0) for result in results)
    return Verified(study.sha256, len(results), decisions, game is not None, notes)


def _find_game(study: Study, rom: Path | None, notes: list[str]) -> _Game | None:
    if (start := study.plan.start) is None:
        return _Game()
    path = rom or local_rom_path(study.root)
    if path is None or not (rom or path.exists()):
        notes.append("The trials were not replayed: that needs the ROM. Give it with --rom FILE.")
        return None
    cartridge = read_rom(path)
    check_rom(start, cartridge)
    if start.save_sha256 and not (study.root / SAVE).exists():
        notes.append(f"The trials were not replayed: that needs the save, as {SAVE}.")
        return None
    return _Game(path, replay_start(study.root, start, cartridge))


def _check_trial(study: Study, game: _Game | None, slot: Slot) -> tuple[Result | None, list[str]]:
    try:
        with no_collection():
            trial = study.trial(slot)
            found = sorted(islice(_problems(study, game, slot, trial), SHOWN))
            problems = [f"trials/{slot.id}/{TRACE}, step {step}: {what}" for step, what in found]
            return None if problems else evaluate(study, slot, trial), problems
    except CheckFailed as error:
        return None, [str(error)]


def _problems(study: Study, game: _Game | None, slot: Slot, trial: Trial) -> Iterator[Problem]:
    plan, started = study.plan, trial.started
    if started is None:
        if trial.calls or (trial.stop and trial.stop.reason not in TECHNICAL_STOPS):
            yield 0, "the trace has no start"
        return
    yield from Audit(study, slot, trial, started).problems()
    yield from call_problems(
        trial, slot.condition.model, plan.price(slot.condition.id), study.is_bundle
    )
    pictures = Pictures(
        trial, plan.manifest.environment.scale, study.is_bundle and not plan.built_in
    )
    if game is None:
        yield from unreplayed(trial, started, pictures)
        return
    rom = read_rom(game.rom) if game.rom else pair_rom(study, slot.pair)
    with staged(plan, slot.pair, rom, game.start) as console:
        yield from replay(trial, started, pictures, console)


def _schedule_problems(study: Study) -> Iterator[str]:
    """A result may not be thrown away for a second try."""
    for slot in study.slots():
        if slot.rerun:
            stops = [
                read_stop(study.folder(s)) for s in study.plan.slots(slot.pair, slot.rerun - 1)
            ]
            if not any(stop and stop.reason in TECHNICAL_STOPS for stop in stops):
                yield f"trials/{slot.id}: a rerun with no technical failure before it"
        first = study.plan.slots(slot.pair, slot.rerun)[0]
        if slot.id != first.id and read_stop(study.folder(first)) is None:
            yield f"trials/{first.id}: missing or unfinished, though the pair's second trial began"


def _report_problems(results: Results, study: Study, notes: list[str]) -> Iterator[str]:
    path = study.root / "report" / "trials.csv"
    if not path.exists():
        return
    stored = limits.read_limited(path, limits.LABELS_BYTES, "table").decode("utf-8-sig", "replace")
    fresh = {row["trial"]: row for row in csv.DictReader(io.StringIO(results.table().csv()))}
    try:
        rows = list(csv.DictReader(io.StringIO(stored)))
    except csv.Error as error:
        yield f"report/trials.csv: {error}"
        return
    again = "; `parcelrun report` rewrites it"
    ended = Counter((row.get("pair"), row.get("rerun")) for row in rows if row.get("stop_reason"))
    for row in rows:
        name = row.get("trial", "")
        if not row.get("stop_reason") and name in fresh:
            continue  # it was written while the trial ran
        if ended[row.get("pair"), row.get("rerun")] < len(study.arms):
            row.pop("included", None)  # that waited on the pair's other trial
        if (true := fresh.pop(name, None)) is None:
            yield f"report/trials.csv: no trace has the row {str(name)[:80]!r}{again}"
        elif wrong := [column for column in row if column in true and row[column] != true[column]]:
            yield f"report/trials.csv, {name}: {wrong[0]} is not what the trace gives{again}"
    if fresh and study.is_bundle:
        yield f"report/trials.csv: {next(iter(fresh))} has no row"
    elif fresh:
        notes.append(f"The report is older than {len(fresh)} trials{again}.")
