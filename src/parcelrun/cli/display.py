"""What the commands print: results, and a run as it happens."""

from __future__ import annotations

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Self

import typer
from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Table as RichTable

from parcelrun.errors import Halted, printable
from parcelrun.evidence.events import TECHNICAL_STOPS
from parcelrun.evidence.plan import Check
from parcelrun.evidence.study import Study
from parcelrun.probes.run import Quote
from parcelrun.study.estimate import Bill
from parcelrun.study.live import LiveQuote
from parcelrun.study.runner import Observer
from parcelrun.study.status import RunStatus, TrialStatus

if TYPE_CHECKING:
    from parcelrun.probes.results import ProbeResult
    from parcelrun.report.page import Report
    from parcelrun.report.suite import SuiteReport
    from parcelrun.report.tables import Table
    from parcelrun.verify.study import Verified

# A terminal is too narrow for these.
ONLY_ON_THE_PAGE = (
    *("Standard error", "Frontier", "Model", "Memory"),
    *("Differ in", "Version", "Study hashes"),
)
COLUMNS = ("Trial", "Actions", "Milestones", "Cost", "")
FIGURES = "{:>6} actions{:>4} milestones{:>10}  {}"
MOST_ROWS = 16
LOG_SECONDS = 30  # between two lines of progress, where there is no terminal to draw on
console = Console(markup=False, highlight=False, emoji=False)


def show_verified(verified: Verified) -> None:
    """Print what was verified, and what was not."""
    trials = "1 trial" if verified.trials == 1 else f"{verified.trials} trials"
    decisions = "1 decision" if verified.decisions == 1 else f"{verified.decisions:,} decisions"
    replay = "and replayed" if verified.replayed else "but did not replay"
    print(f"Verified {replay} {trials}, {decisions}.")
    print(f"Study hash: {verified.study_sha256}", *verified.notes, sep="\n")


def show_table(table: Table) -> None:
    """Print one of the report's tables."""
    shown = RichTable(box=box.SIMPLE_HEAD, title=table.title, collapse_padding=True)
    for column in table.columns:
        shown.add_column(column, overflow="fold")  # a cut name could be taken for another
    for row in table.shown:
        shown.add_row(*map(printable, row))
    console.print(shown)


def show_report(report: Report | SuiteReport) -> None:
    """Print a report's opening tables, its result and its path."""
    for table in report.tables:
        show_table(table.only([name for name in table.columns if name not in ONLY_ON_THE_PAGE]))
    console.print(report.result)
    print(f"\nReport: {report.page}")


def show_answered(done: int, total: int) -> None:
    """Print the count of probes at the first answer, and at each tenth of the way."""
    if done == 1 or done * 10 // total > (done - 1) * 10 // total:
        print(f"{done:,} of {total:,} answered", flush=True)


def show_probes(sets: list[ProbeResult], folder: Path) -> None:
    """Print each probe set's tables and findings."""
    from parcelrun.report.questions import SCOPE, findings, tables

    for result in sets:
        for table in tables(result):
            show_table(table)
        console.print(printable(findings(result)))
    console.print(f"{SCOPE}\nNext: parcelrun report {folder}")


class Display(Observer):
    """Prints checks and progress, live on a terminal, and asks before money is spent."""

    def __init__(self, confirmed: bool) -> None:
        can_ask = sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()
        self._confirmed = confirmed or not can_ask
        self._live = Live(console=console, auto_refresh=False, transient=True)
        self._study: Path | None = None
        self._faults_told: dict[str, int] = {}
        self._ends_told: set[str] = set()
        self._total_told = 0.0  # when
        self._has_explained = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def checked(self, check: Check) -> None:
        """Show a check's result."""
        self._say(f"{'ok' if check.passed else '--'}  {check.name}: {check.detail}")

    def quoted(self, bill: Bill | Quote) -> None:
        """Show the bill, and ask before a paid start."""
        self._say(str(bill))
        if bill.paid:
            self._confirm("Start?")

    def quoted_live(self, quote: LiveQuote) -> None:
        """Show what the live check may cost, and ask before its calls."""
        self._say(str(quote))
        self._confirm("Make them?")

    def noted(self, sentence: str) -> None:
        """Show a remark."""
        self._say(sentence)

    def stopping(self) -> None:
        """Say what Ctrl-C is waiting for."""
        self._say("Stopping once the calls in flight are recorded. Ctrl-C again drops them.")

    def progressed(self, status: RunStatus) -> None:
        """Tell of each new fault and ended trial, and then of the whole."""
        if status.study.root != self._study:  # a suite's studies give their trials the same names
            self._begin(status)
        for id, trial in status.trials.items():
            if trial.stop and id not in self._ends_told:
                self._ends_told.add(id)
                self._tell_end(trial, status.study)
            elif trial.faults > self._faults_told.get(id, 0) and not trial.stop:
                self._faults_told[id] = trial.faults
                self._tell_fault(trial, status.study)
        if console.is_terminal:
            self._live.start()
            self._live.update(_running_table(status), refresh=True)
        elif time.monotonic() - self._total_told > LOG_SECONDS:
            self._total_told = time.monotonic()
            self._say(_total(status))

    def _begin(self, status: RunStatus) -> None:
        """Take up a study. What an earlier run played has been told."""
        self._study = status.study.root
        self._faults_told = {id: trial.faults for id, trial in status.trials.items()}
        self._ends_told = {id for id, trial in status.trials.items() if trial.stop}
        self._total_told = time.monotonic()
        if status.trials:
            self._say(f"Resuming: {_total(status)}")

    def _tell_fault(self, trial: TrialStatus, study: Study) -> None:
        fault = trial.last_fault
        assert fault
        problem = (fault.problem or "")[:80]
        if fault.backoff:
            problem += f"; retrying in {fault.backoff:.0f} s"
        self._say(f"{trial.name}: fault {trial.faults}: {'a retry' if study.blind else problem}")

    def _tell_end(self, trial: TrialStatus, study: Study) -> None:
        if study.blind:  # any figure could name a condition
            self._say(f"{trial.name} ended")
            return
        name, *figures = _cells(trial)
        width = len("p01-") + max(len(condition.id) for condition in study.plan.conditions)
        self._say(name.ljust(width) + FIGURES.format(*figures))
        if trial.end and trial.stop == "INVALID_MODEL_OUTPUT":
            self._say(f"    Its last reply: {trial.end.detail}")
        if trial.stop == "MISSION_ENDED" and not self._has_explained:
            self._has_explained = True
            self._say("    MISSION_ENDED: it played to the end, but missed some milestones.")

    def _confirm(self, question: str) -> None:
        if not self._confirmed and not typer.confirm(question):
            raise Halted("Not started. No call was made.")

    def _say(self, line: str) -> None:
        console.print(printable(line), soft_wrap=True)


class CheckDisplay(Display):
    """The display of `check`, which shows the bill and starts no trial."""

    def quoted(self, bill: Bill | Quote) -> None:
        """Show the bill."""
        self._say(str(bill))


def _total(status: RunStatus) -> str:
    """How far a study has come, in a line."""
    plan = status.study.plan
    trials = status.trials.values()
    done = sum(bool(trial.stop) and trial.stop not in TECHNICAL_STOPS for trial in trials)
    line = f"{done} of {len(plan.schedule) * len(plan.conditions)} trials done"
    if not status.study.blind:
        line += f", {sum(trial.actions for trial in trials):,} actions"
    if costs := [trial.cost for trial in trials if trial.cost is not None]:
        line += f", ${sum(costs):,.2f} so far"
    return line


def _running_table(status: RunStatus) -> RichTable:
    table = RichTable(*COLUMNS, box=box.SIMPLE_HEAD, caption=_total(status))
    running = [trial for trial in status.trials.values() if not trial.stop]
    for trial in running[:MOST_ROWS]:
        cells = [trial.name] if status.study.blind else _cells(trial)
        table.add_row(*cells)
    return table


def _cells(trial: TrialStatus) -> list[str]:
    cost = "unknown" if trial.cost is None and trial.most_cost else f"${trial.cost or 0:.4f}"
    state: str = trial.stop or ("retrying" if trial.retrying else "")
    if trial.reused:
        state += f" (replies reused: {trial.reused:,})"
    return [trial.name, str(trial.actions), str(trial.milestones), cost, state]
