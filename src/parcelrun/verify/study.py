"""Everything that a stranger can check about a study. None of the study's own code is run."""

import csv
import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

from pydantic import BaseModel, ValidationError

from parcelrun import limits
from parcelrun.analysis.metrics import COLUMNS, FORMULAS, Judgement, Row, changed_columns, csv_text
from parcelrun.analysis.results import Results, TrialResult, evaluate, map_trials, no_collection
from parcelrun.early_stopping import early_stop, interim_problems
from parcelrun.emulator import Emulator, Snapshot, core_version
from parcelrun.errors import CheckFailed
from parcelrun.evidence.context import Steps
from parcelrun.evidence.events import TrialStarted
from parcelrun.evidence.integrity import SHOWN, SUMS, failure, read_sums, require_integrity
from parcelrun.evidence.plan import Plan, PlannedCondition, Slot
from parcelrun.evidence.study import (
    SAVE,
    TABLE,
    TRIALS,
    PairStatus,
    Study,
    count_ended,
    has_valid_reply,
    plays_in_turn,
    rom_file,
    setup_logs,
)
from parcelrun.evidence.trace import TRACE, CallLog
from parcelrun.evidence.trial import Trial
from parcelrun.evidence.upgrade import FORMAT_2_COLUMNS, FORMAT_2_FORMULAS, LATER_COLUMNS
from parcelrun.games.registry import GAMES
from parcelrun.games.starts import (
    check_rom,
    console_at_start,
    emulator_at_start,
    local_rom_path,
    pair_rom,
    read_rom,
    replay_start,
)
from parcelrun.labelling.frozen import ratings
from parcelrun.probes.requests import probe_problems
from parcelrun.reuse import may_reuse
from parcelrun.study.status import latest_run
from parcelrun.verify.calls import Problem, call_problems
from parcelrun.verify.trial import (
    Pictures,
    TraceAudit,
    memory_note,
    memory_problems,
    replay,
)

SUMMARY = "report/summary.json"
FIX = "`parcelrun report` rewrites it"
REPLAY_WEIGHT = 10  # replaying a trace takes about this many times as long as reading it
Table = dict[str, dict[str, str]]  # the cells of trials.csv, by trial and by column


@dataclass(frozen=True)
class Verified:
    """What was verified, and what was not."""

    study_sha256: str
    trials: int
    decisions: int
    replayed: bool
    notes: list[str]  # what was not checked


@dataclass(frozen=True)
class _ReplaySource:
    """What a replay starts from. A generated game needs neither part."""

    rom: Path | None = None
    start: Snapshot | None = None


@dataclass(frozen=True)
class _CheckedTrial:
    """A trial's problems, or else its result."""

    problems: list[str]
    result: TrialResult | None = None
    decisions: int = 0


def verify(study: Study, only: str | None, rom: Path | None) -> Verified:
    """Check all trials, or `only` one. Raises CheckFailed, naming each problem's file and step."""
    require_integrity(study)
    slots = [study.find(only)] if only else study.slots()
    notes: list[str] = []
    source = _replay_source(study, rom, notes)
    check = partial(_check_trial, study, source, ratings(study))
    checked = map_trials(study, slots, check, REPLAY_WEIGHT)
    problems = [problem for trial in checked for problem in trial.problems]
    problems += schedule_problems(study)
    problems += memory_problems(study.plan)
    game = study.plan.environment.game
    is_plugin = ":" in game and study.plan.traits is not None
    if not is_plugin and (game not in GAMES or study.plan.traits):  # no name may excuse a replay
        problems.append(f"frozen/manifest.json: this release has no game {game} as described there")
    if not problems and not only:
        measured = [trial.result for trial in checked if trial.result]
        results = Results(study.plan, study.shown_names, measured, study)
        problems += interim_problems(results, study, notes)
        problems += probe_problems(study, notes)
        problems += _setup_problems(study)
        problems += _report_problems(results, study, notes)
    if problems:
        if source and study.hashes.core != core_version():
            problems.insert(0, f"(the study ran on {study.hashes.core}; this is {core_version()})")
        raise failure(problems)
    notes += _unchecked(study, slots)
    decisions = sum(trial.decisions for trial in checked)
    return Verified(study.sha256, len(slots), decisions, source is not None, notes)


def _unchecked(study: Study, slots: list[Slot]) -> Iterator[str]:
    """Notes on what a study that verifies still leaves open."""
    sums = read_sums(study.root)
    if unlisted := sum(f"{TRIALS}/{slot.id}/{TRACE}" not in sums for slot in slots):
        yield (
            f"No checksum covers {unlisted} of the {len(slots)} trials yet: they are unfinished, "
            "or the run stopped just as they ended."
        )
    planned = len(study.plan.schedule)
    complete = sum(study.status(pair).complete for pair in study.plan.schedule)
    if stop := early_stop(study):
        yield f"The study stopped early as planned, after {stop.pairs} of {planned} pairs."
        planned = stop.pairs
    if complete < planned:
        yield f"Only {complete} of the {planned} planned pairs are complete."
    if study.is_bundle:
        yield "Of report/, only trials.csv was checked. `parcelrun report` makes it anew."
    if (game := study.plan.environment.game) not in GAMES:
        yield (
            f"The plug-in {game} was not run: its oracle's readings and milestones were not "
            "rechecked, and were taken as given."
        )
    memory_notes = {memory_note(slot.condition) for slot in slots}
    yield from sorted(filter(None, memory_notes))


def _replay_source(study: Study, rom: Path | None, notes: list[str]) -> _ReplaySource | None:
    """Null, with a note that says why, if the game is not at hand."""
    start = study.plan.start
    if start is None:
        return _ReplaySource()
    path = rom or local_rom_path(study.root)
    if study.plan.built_in and not rom:
        path = study.root / rom_file(start.rom_sha256)
    if path is None or not (rom or path.exists()):
        notes.append("The trials were not replayed: that needs the ROM. Give it with --rom FILE.")
        return None
    cartridge = read_rom(path)
    check_rom(start, cartridge)
    if start.save_sha256 and not (study.root / SAVE).exists():
        notes.append(f"The trials were not replayed: that needs the save, as {SAVE}.")
        return None
    return _ReplaySource(path, replay_start(study.root, start, cartridge))


def _check_trial(
    study: Study, source: _ReplaySource | None, rated: Mapping[str, Judgement], slot: Slot
) -> _CheckedTrial:
    try:
        with no_collection():
            trial = study.trial(slot)
            steps = Steps(trial, study.plan.agent)
            found = sorted(islice(_trial_problems(study, source, slot, trial, steps), SHOWN))
            if found:
                trace = f"{TRIALS}/{slot.id}/{TRACE}"
                return _CheckedTrial([f"{trace}, step {step}: {what}" for step, what in found])
            result = evaluate(study, slot, trial, rated, steps)
            return _CheckedTrial([], result, len(trial.decisions))
    except CheckFailed as error:
        return _CheckedTrial([str(error)])


def _trial_problems(
    study: Study, source: _ReplaySource | None, slot: Slot, trial: Trial, steps: Steps
) -> Iterator[Problem]:
    plan = study.plan
    started = trial.started
    if started is None:
        if trial.calls or (trial.stop and not trial.stop.technical):
            yield Problem(0, "the trace has no start")
        return
    for call in trial.all_calls:
        if call.started.reused and not may_reuse(plan):
            yield Problem(call.started.step, "a reply is reused, in a study that allows none")
    yield from TraceAudit(study, slot, trial, started, steps).problems()
    yield from _call_problems(study, trial, slot.condition, study.hashes.format)
    pictures = Pictures(trial, plan.environment.scale, study.is_bundle and not plan.built_in)
    if source is None:  # the pictures are checked against their hashes alone
        yield from pictures.problems(0, started.frame)
        for step, _, action in trial.actions():
            yield from pictures.problems(step, action.frame)
    else:
        rom = read_rom(source.rom) if source.rom else pair_rom(study, slot.pair)
        if plan.environment.game in GAMES:
            with console_at_start(plan, slot.pair, rom, source.start) as console:
                yield from replay(trial, started, pictures, console)
        else:  # a study's own code is never run
            with emulator_at_start(slot.pair, rom, source.start) as emulator:
                yield from _replay_frames(plan, trial, started, pictures, emulator)


def _call_problems(
    study: Study, log: CallLog, condition: PlannedCondition, format: int
) -> Iterator[Problem]:
    model = condition.model
    return call_problems(log, model, condition.price, study.is_bundle, format, condition.helpers)


def _replay_frames(
    plan: Plan, trial: Trial, started: TrialStarted, pictures: Pictures, emulator: Emulator
) -> Iterator[Problem]:
    """Replay with no oracle: each action lasts as long as recorded, and must end on its frame."""
    timing = plan.timing
    if emulator.frame().sha256 != started.frame:
        yield Problem(0, "the replay starts differently")
        return
    yield from pictures.problems(0, started.frame, emulator.frame())
    for step, _, action in trial.actions():
        settling = action.frames - timing.hold_frames - timing.release_frames
        if not 0 <= settling <= timing.settle_cap:
            yield Problem(step, "the replay differs in its timing")
            return
        emulator.hold(plan.scenario.held_for(action.button), timing.hold_frames)
        emulator.hold("WAIT", timing.release_frames + settling)
        if emulator.frame().sha256 != action.frame:
            yield Problem(step, "the replay differs in its picture")
            return
        yield from pictures.problems(step, action.frame, emulator.frame())


def schedule_problems(study: Study) -> Iterator[str]:
    """Signs of a result thrown away: reruns with no cause, and trials missing or cut short."""
    # In a running study, more may begin or end at any time. So each claim is read before its proof.
    slots = study.slots()
    claims: dict[int, int] = {}  # how many trials each pair had ended, by its number
    for slot in slots:
        if stop := study.stop(slot):
            number = slot.pair.number
            claims[number] = max(claims.get(number, 0), stop.ended_before + 1)
    statuses = {pair.number: study.status(pair) for pair in study.plan.schedule}
    missing: set[str] = set()
    for slot in slots:
        status = statuses[slot.pair.number]
        if not status.allows(slot):
            yield f"{TRIALS}/{slot.id}: a rerun with no technical failure before it"
        missing.update(earlier.id for earlier in _missing_before(study, status, slot))
    for id in sorted(missing):
        yield f"{TRIALS}/{id}: missing or unfinished, though a later trial of its pair began"
    for number, claimed in claims.items():
        status = statuses[number]
        ended = count_ended(study.plan, status.pair, study.stop)
        if ended < claimed:
            suspects = ", ".join(f"{TRIALS}/{slot.id}" for slot in status.unfinished) or TRIALS
            yield (
                f"{suspects}: missing or unfinished, though {claimed} trials of pair {number} "
                f"had ended and only {ended} are there"
            )


def _missing_before(study: Study, status: PairStatus, slot: Slot) -> list[Slot]:
    """The trials that had to begin before this one, or to end if played in turn, and have not."""
    earlier = status.played_before(slot)
    if plays_in_turn(study.plan):
        return [each for each in earlier if not study.stop(each)]
    firsts = [replace(each, rerun=0) for each in earlier]
    missing = [first for first in firsts if not (study.folder(first) / TRACE).exists()]
    if missing:
        # A trial whose model has given no valid reply lets that model's other trials go first.
        for each in [*firsts, *earlier]:
            if any(pause.excuses for pause in study.trial(each).pauses):
                return []
    return missing


def _setup_problems(study: Study) -> Iterator[str]:
    """In calls made apart from the trials: unlisted logs, wrong costs, and results set aside."""
    sums = read_sums(study.root)
    for found in setup_logs(study.root):
        trace = f"{found.name}/{TRACE}"
        if trace not in sums:
            yield f"{trace}: not in {SUMS}; if a check was killed, `parcelrun check` lists it"
        if not found.is_live_check and has_valid_reply(found.log):
            yield f"{trace}: it holds a valid reply, after which a study may not be edited"
        for step, what in _call_problems(study, found.log, found.condition, found.format):
            yield f"{trace}, step {step}: {what}"


class _StoredSummary(BaseModel):
    """The part of summary.json that says how the rows were computed."""

    formulas: dict[str, int] = {}


class _GrowingTrial(Trial):
    """A trial that is read one record at a time."""

    def moments(self) -> Iterator[Trial]:
        """Itself, as it stood before its first record and after each."""
        yield self
        for _ in self._read():
            yield self


def _report_problems(results: Results, study: Study, notes: list[str]) -> Iterator[str]:
    """Where the stored table is not what the traces give. What was not rechecked goes in `notes`.

    How it may differ is decided by the study, and never by what the report says of itself.
    """
    if not (study.root / TABLE).exists():
        has_report = (study.root / TABLE).parent.exists()  # with none, no figure is claimed
        if study.is_bundle and has_report:
            yield f"{TABLE}: missing"
        return
    if (run := latest_run(study.root)) and run.state == "alive":
        notes.append(f"{TABLE} was not checked, since the study is running.")
        return
    try:
        header, stored = _stored_table(study)
        true = {str(row["trial"]): _as_text(row) for row in results.rows()}
        excused = _excused_columns(study, header, true) if stored else []
        if results.withheld:
            for name, row in stored.items():
                if any(row[column] for column in row.keys() - {"trial", "pair", "condition"}):
                    raise CheckFailed(
                        f"{TABLE}, {name[:80]!r}: it has results, but the study is blind"
                    )
            return
        if study.hashes.formulas is None and not study.is_bundle:  # its release kept stale tables
            true = _as_reported(results, study, stored, true, excused, notes)
        for name in sorted(true.keys() - stored.keys()):
            raise CheckFailed(f"{TABLE}: the row of {name} is missing")
        unconfirmed = set()
        for name, row in stored.items():
            if name not in true:
                raise CheckFailed(f"{TABLE}: no trace has the row {name[:80]!r}")
            for column in _differing(row, true[name], excused):
                raise CheckFailed(f"{TABLE}, {name}: {column} is not what the trace gives")
            unconfirmed.update(_differing(row, true[name], []))
    except CheckFailed as problem:
        yield f"{problem}; {FIX}"
        return
    if columns := [column for column in excused if column in unconfirmed]:
        notes.append(
            f"These columns of {TABLE} differ from what the traces give today: "
            f"{', '.join(columns)}. They were not rechecked, because the study is older than "
            "today's formulas for them. `parcelrun report` computes them anew."
        )


def _stored_table(study: Study) -> tuple[list[str], Table]:
    """The header of trials.csv, and its rows. Raises CheckFailed unless it is a plain table."""
    try:
        header, *lines = filter(None, csv.reader(io.StringIO(_text(study.root / TABLE))))
        rows = [dict(zip(header, cells, strict=True)) for cells in lines]
        stored = {row["trial"]: row for row in rows}
    except (csv.Error, ValueError, KeyError):
        raise CheckFailed(f"{TABLE} is not a table with a row for each trial") from None
    if len(set(header)) < len(header) or len(stored) < len(rows):
        raise CheckFailed(f"{TABLE} has a column or a trial twice")
    return header, stored


def _as_text(row: Row) -> dict[str, str]:
    return {column: csv_text(cell) for column, cell in row.items()}


def _excused_columns(study: Study, header: list[str], true: Table) -> list[str]:
    """The columns of older formulas. Raises CheckFailed unless a release can have written this."""
    hashes = study.hashes
    oldest = hashes.formulas or FORMAT_2_FORMULAS
    newer = set(COLUMNS) - set(hashes.columns) if hashes.columns else LATER_COLUMNS
    if hashes.format == 1 and (FORMAT_2_COLUMNS | newer).isdisjoint(header):
        oldest = {}
        newer = FORMAT_2_COLUMNS | newer
    known = next(iter(true.values()), header)
    if unknown := [column for column in header if column not in known]:
        raise CheckFailed(f"{TABLE}: no release up to this one has the column {unknown[0][:80]!r}")
    if missing := sorted(set(known) - newer - set(header)):
        raise CheckFailed(f"{TABLE}: the column {missing[0]} is missing")
    summary = _text(study.root / SUMMARY) if (study.root / SUMMARY).exists() else "{}"
    try:
        versions = oldest | _StoredSummary.model_validate_json(summary).formulas
    except ValidationError:
        raise CheckFailed(f"{SUMMARY} is damaged") from None
    for group, formula in FORMULAS.items():
        if not oldest.get(group, 1) <= versions.get(group, 1) <= formula.version:
            raise CheckFailed(
                f"{SUMMARY}: from the study's own on, no release up to this one has that version "
                f"of the formula '{group}'. Either it was edited, or a later release wrote it"
            )
    return changed_columns(versions)


def _differing(row: dict[str, str], true: dict[str, str], excused: list[str]) -> list[str]:
    return [column for column in row if row[column] != true[column] and column not in excused]


def _as_reported(
    results: Results, study: Study, stored: Table, true: Table, excused: list[str], notes: list[str]
) -> Table:
    """The true rows as they stood when the table was written, if that can have been earlier."""
    later = []  # the trials that went on after it
    for each in results.trials:
        row = stored.get(each.name)
        if row is None or (not row["stop_reason"] and _differing(row, true[each.name], excused)):
            later.append(each)
    if not later:
        return true
    first_end = min((each.stop.time for each in later if each.stop), default=None)
    for each in results.trials:
        if first_end and each.name in stored:
            started = study.trial(each.slot).started
            if started and started.time > first_end:  # so the table cannot be the older
                return true
    open_pairs = {true[each.name]["pair"] for each in later}
    earlier = {}
    for name in true.keys() & stored.keys():
        is_open = true[name]["pair"] in open_pairs
        earlier[name] = true[name] | {"included": "0"} if is_open else true[name]
    for each in later:
        row = stored.get(each.name)
        for trial in _GrowingTrial(each.folder, lazy=True).moments() if row else []:
            decisions = trial.step - trial.first_step
            is_inherited = trial.started and trial.started.study_sha256 != study.sha256
            if row and row["decisions"] == str(decisions) and not (is_inherited or trial.stop):
                measured = evaluate(study, each.slot, trial, {}).measured
                earlier[each.name] |= _as_text(measured.row | {"stop_reason": None})
                if not _differing(row, earlier[each.name], excused):
                    break
    notes.append(
        f"The report is older than {len(later)} of the trials. It lacks the results of "
        f"{', '.join(each.name for each in later)}, so those were not checked; {FIX}."
    )
    return earlier


def _text(path: Path) -> str:
    return limits.read_limited(path, limits.REPORT_BYTES, "report").decode("utf-8-sig", "replace")
