"""A table, and its CSV, Markdown and LaTeX. Text stays text in each."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

from parcelrun.analysis.metrics import Cell
from parcelrun.errors import printable

UNKNOWN = "–"
FORMULA_STARTS = ("=", "+", "-", "@")
LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"},
    **{"−": "$-$", "–": "--", "±": r"$\pm$", "×": r"$\times$", "∞": r"$\infty$", "α": r"$\alpha$"},
}


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""

    @property
    def shown(self) -> list[list[str]]:
        return [[show(cell) for cell in row] for row in self.rows]

    def csv(self) -> str:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerows([_inert(cell) for cell in row] for row in [self.columns, *self.rows])
        return text.getvalue()

    def markdown(self) -> str:
        def line(cells: Sequence[str]) -> str:
            safe = (re.sub(r"([\\`*_\[\]<>|&$~!])", r"\\\1", _one_line(cell)) for cell in cells)
            return f"| {' | '.join(safe)} |\n"

        return (
            line(self.columns) + "|---" * len(self.columns) + "|\n" + "".join(map(line, self.shown))
        )

    def latex(self) -> str:
        def line(cells: Sequence[str]) -> str:
            return (
                " & ".join(_one_line(c).translate(str.maketrans(LATEX)) for c in cells) + " \\\\\n"
            )

        return (
            "% Needs the booktabs "
            f"package.\n\\begin{{tabular}}{{l{'r' * (len(self.columns) - 1)}}}\n"
            f"\\toprule\n{line(self.columns)}\\midrule\n{''.join(map(line, self.shown))}"
            "\\bottomrule\n\\end{tabular}\n"
        )


def show(cell: Cell) -> str:
    if cell is None or isinstance(cell, str):
        return UNKNOWN if cell is None else cell
    whole = cell == int(cell) or abs(cell) >= 100
    digits = f"{abs(cell):,.0f}" if whole else f"{abs(cell):.3g}"
    return f"−{digits}" if cell < 0 else digits


def money(amount: float | None) -> str:
    if amount is None:
        return UNKNOWN
    decimals = 2 if amount >= 1 or not amount else 3 if amount >= 0.1 else 4
    return f"${amount:,.{decimals}f}"


def money_between(lower: float | None, upper: float | None) -> str:
    if lower is None or lower == upper:
        return money(lower)
    return f"{money(lower)} " + ("or more" if upper is None else f"to {money(upper)}")


def percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{share:.0%}"


def interval(bounds: tuple[float | None, float | None] | None) -> str | None:
    if bounds is None:
        return None
    return "unbounded" if None in bounds else f"{show(bounds[0])} to {show(bounds[1])}"


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())


def _inert(cell: Cell) -> Cell:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(cell, str):
        text = _one_line(cell)
        return f"'{text}" if text.startswith(FORMULA_STARTS) else text
    return float(f"{cell:.12g}") if isinstance(cell, float) else cell
