"""A run as it happens: a live table on a terminal, plain lines in a log."""

import sys
from typing import Self

import typer
from rich import box
from rich.live import Live
from rich.table import Table

from parcelrun.cli.printing import console
from parcelrun.errors import Halted, printable
from parcelrun.evidence.plan import Check
from parcelrun.study.readiness import Bill
from parcelrun.study.runner import Observer
from parcelrun.study.status import Board, TrialStatus

COLUMNS = ("Trial", "Actions", "Milestones", "Cost", "")
LINE = "{:14}{:>5} actions{:>4} milestones{:>10}  {}"
MOST_ROWS = 16


class Display(Observer):
    def __init__(self, confirmed: bool) -> None:
        self._confirmed = confirmed or not (
            sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()
        )
        self._live = Live(console=console, auto_refresh=False, transient=True)
        self._told: dict[str, tuple[str | None, int]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def checked(self, check: Check) -> None:
        self._say(f"{'ok' if check.passed else '--'}  {check.name}: {check.detail}")

    def quoted(self, bill: Bill) -> None:
        self._say(f"Worst-case bill: {bill}.")
        if bill.paid and not self._confirmed and not typer.confirm("Start?"):
            raise Halted("Not started. Nothing was spent.")

    def stopping(self) -> None:
        self._say("Stopping once the calls in flight are recorded. Ctrl-C again drops them.")

    def progressed(self, board: Board) -> None:
        plan, trials = board.study.plan, list(board.trials.values())
        blind = board.study.blind  # the order of running, or any figure, would name an arm
        for id, trial in board.trials.items():
            stop, faults = self._told.get(id, (None, 0))
            if trial.faults > faults and not trial.stop:
                self._say(
                    f"{trial.name}: fault {trial.faults}: "
                    f"{'a retry' if blind else trial.last_fault}"
                )
            if trial.stop != stop:
                self._say(f"{trial.name} ended" if blind else LINE.format(*_cells(trial)))
            self._told[id] = (trial.stop, trial.faults)
        if console.is_terminal:
            costs = [trial.cost for trial in trials if trial.cost is not None]
            planned = len(plan.schedule) * len(plan.manifest.conditions)
            done = f"{sum(bool(trial.stop) for trial in trials)} of {planned} trials done"
            caption = done + f", ${sum(costs):,.2f} so far" * bool(costs)
            table = Table(*COLUMNS, box=box.SIMPLE_HEAD, caption=caption)
            for trial in [trial for trial in trials if not trial.stop][:MOST_ROWS]:
                table.add_row(*((trial.name,) if blind else _cells(trial)))
            self._live.start()
            self._live.update(table, refresh=True)

    def _say(self, line: str) -> None:
        console.print(printable(line), soft_wrap=True)


def _cells(trial: TrialStatus) -> tuple[str, ...]:
    cost = "" if trial.cost is None else f"${trial.cost:.4f}"
    state = trial.stop or "retrying" * trial.retrying
    return trial.name, str(trial.actions), str(trial.milestones), cost, state
