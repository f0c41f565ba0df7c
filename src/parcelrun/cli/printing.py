"""Results on the terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

if TYPE_CHECKING:
    from parcelrun.audit.verify import Verified
    from parcelrun.report.page import Report

console = Console(markup=False, highlight=False, emoji=False)


def show_verified(verified: Verified) -> None:
    replay = "and replayed" if verified.replayed else "but did not replay"
    print(f"Verified {replay} {verified.trials} trials, {verified.decisions:,} decisions.")
    print(f"Study hash: {verified.study_sha256}", *verified.notes, sep="\n")


def show_report(report: Report) -> None:
    table = Table(*report.comparison.columns, box=box.SIMPLE_HEAD)
    for row in report.comparison.shown:
        table.add_row(*row)
    console.print(table)
    console.print(report.result)
    print(f"\nReport: {report.page}")
