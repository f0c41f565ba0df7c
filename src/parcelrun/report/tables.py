"""The report's tables as CSV, Markdown and LaTeX, and its numbers as text. Text stays text."""

import csv
import io
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from parcelrun.analysis.metrics import Cell, csv_text, one_line
from parcelrun.analysis.stats import Interval

UNKNOWN = "–"
LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"},
    **{"−": "$-$", "–": "--", "±": r"$\pm$", "×": r"$\times$", "∞": r"$\infty$", "α": r"$\alpha$"},
    **{"≥": r"$\geq$", "†": r"$^\dagger$", "…": r"\ldots{}", "\u2019": "'"},
}


@dataclass(frozen=True)
class Rich:
    """A cell with more than a value. Only the page shows all of it."""

    value: Cell
    below: Sequence[str] = ()  # lines in smaller type
    bold: bool = False
    colour: str | None = None  # of a swatch
    link: str | None = None  # an id on the page

    @property
    def lines(self) -> list[str]:
        """Its text, line by line."""
        return [show(self.value), *filter(None, self.below)]

    @property
    def flat(self) -> Cell:
        """Its value, with any further lines after it."""
        return "; ".join(self.lines) if any(self.below) else self.value


@dataclass(frozen=True)
class Table:
    """A table of the report."""

    name: str  # of its files
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell | Rich]]
    note: str = ""

    @classmethod
    def of(cls, name: str, title: str, rows: Sequence[Mapping[str, Cell | Rich]]) -> "Table":
        """The table of some rows, with every column that any of them has."""
        columns = list(dict.fromkeys(chain.from_iterable(rows)))
        return cls(name, title, columns, [list(map(row.get, columns)) for row in rows])

    @property
    def cells(self) -> list[list[Rich]]:
        """The rows, with every cell in its full form."""
        return [list(map(_rich, row)) for row in self.rows]

    @property
    def shown(self) -> list[list[str]]:
        """The rows as a reader sees them."""
        return [[show(cell.flat) for cell in row] for row in self.cells]

    def only(self, columns: Sequence[str]) -> "Table":
        """The table with just those of its columns that are named here."""
        kept = [index for index, column in enumerate(self.columns) if column in columns]
        rows = [[row[index] for index in kept] for row in self.rows]
        return replace(self, columns=[self.columns[index] for index in kept], rows=rows)

    def turned(self) -> "Table":
        """The table with its rows as columns."""
        header, *rows = zip(self.columns, *self.rows, strict=True)
        return replace(self, columns=["", *(show(_rich(c).flat) for c in header[1:])], rows=rows)

    def csv(self) -> str:
        """The table as CSV, with its numbers in full."""
        return csv_file(self.columns, [[cell.flat for cell in row] for row in self.cells])

    def markdown(self) -> str:
        """The table as Markdown."""
        header, *rows = (f"| {' | '.join(row)} |\n" for row in self._written(_markdown_cell))
        return header + "|---" * len(self.columns) + "|\n" + "".join(rows)

    def latex(self) -> str:
        """The table as LaTeX."""
        header, *rows = (" & ".join(row) + " \\\\\n" for row in self._written(_latex_cell))
        return (
            "% Needs the booktabs package.\n"
            f"\\begin{{tabular}}{{l{'r' * (len(self.columns) - 1)}}}\n"
            f"\\toprule\n{header}\\midrule\n{''.join(rows)}"
            "\\bottomrule\n\\end{tabular}\n"
        )

    def files(self) -> dict[str, str]:
        """The table in each form, by the name of its file in a report."""
        texts = {"csv": self.csv(), "md": self.markdown(), "tex": self.latex()}
        return {f"tables/{self.name}.{suffix}": text for suffix, text in texts.items()}

    def _written(self, write: Callable[[Rich], str]) -> list[list[str]]:
        return [list(map(write, row)) for row in [list(map(Rich, self.columns)), *self.cells]]


def _rich(cell: Cell | Rich) -> Rich:
    return cell if isinstance(cell, Rich) else Rich(cell)


def csv_file(columns: Sequence[str], rows: Sequence[Sequence[Cell]]) -> str:
    """The text of a CSV file."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows(map(csv_text, row) for row in [columns, *rows])
    return text.getvalue()


def _markdown_cell(cell: Rich) -> str:
    text = re.sub(r"([\\`*_\[\]<>|&$~!])", r"\\\1", one_line(show(cell.flat)))
    return f"**{text}**" if cell.bold else text


def _latex_cell(cell: Rich) -> str:
    first, *below = map(latex_text, cell.lines)
    if cell.bold:
        first = f"\\textbf{{{first}}}"
    if not below:
        return first
    small = "".join(f"\\\\{{\\footnotesize {line}}}" for line in below)
    return f"\\begin{{tabular}}[t]{{@{{}}r@{{}}}}{first}{small}\\\\[3pt]\\end{{tabular}}"


def latex_text(text: str) -> str:
    """Text that LaTeX prints as it is, on one line."""
    return one_line(text).translate(str.maketrans(LATEX))


def show(cell: Cell) -> str:
    """A value for a reader: a number gets three significant digits, or all of its whole part."""
    if cell is None:
        return UNKNOWN
    if isinstance(cell, str):
        return cell
    whole = cell == int(cell) or abs(cell) >= 100
    digits = f"{abs(cell):,.0f}" if whole else f"{abs(cell):.3g}"
    return f"−{digits}" if cell < 0 else digits


def money(amount: float | None) -> str:
    """US dollars, with enough decimals that a cost never reads as nothing."""
    if amount is None:
        return UNKNOWN
    if amount >= 1 or amount == 0:
        return f"${amount:,.2f}"
    if amount >= 0.1:
        return f"${amount:.3f}"
    decimals = max(4, -math.floor(math.log10(abs(amount))))
    return f"${amount:.{decimals}f}"


def money_between(lower: float | None, upper: float | None) -> str:
    """A cost that is known to lie between two bounds. It is one amount only if they are equal."""
    if lower is None or lower == upper:
        return money(lower)
    if upper is None:
        return f"{money(lower)} or more"
    return f"{money(lower)} to {money(upper)}"


def percent(share: float | None) -> str:
    """A share, as a whole percentage."""
    return UNKNOWN if share is None else f"{share:.0%}"


def interval(bounds: Interval | None, decimals: int | None = None) -> str | None:
    """An interval in words, with enough digits that it never reads as a point. Null with none."""
    if bounds is None:
        return None
    low, high = bounds
    if low is None or high is None:
        return "unbounded"
    ends = [show(low), show(high)]
    if decimals:
        ends = [f"{end:,.{decimals}f}".replace("-", "−") for end in (low, high)]
    if low < high and ends[0] == ends[1]:
        return interval(bounds, 1 - min(0, math.floor(math.log10(high - low))))
    return " to ".join(ends)


def p_value(p: float, level: float) -> str:
    """A p with two digits, or as many more as keep it on its side of the level."""
    texts = (f"{p:.{digits}g}" for digits in range(2, 18))
    return next(text for text in texts if (float(text) < level) == (p < level))


def confidence(alpha: float) -> str:
    """The confidence of an interval at this alpha, such as 95% or 98.3%. It is never rounded up."""
    return f"{math.floor(round(1000 * (1 - alpha), 6)) / 10:g}%"


def words(name: str) -> str:
    """A column's name as a label."""
    return name.replace("_", " ").capitalize()


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as "1 pair" or "2 pairs"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(items: Sequence[object]) -> str:
    """Items as a sentence lists them: "a, b and c"."""
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last


def quoted(names: Sequence[str], most: int = 4) -> str:
    """Names in a sentence. A long list is cut short."""
    items = [f"“{name}”" for name in names]
    if len(items) > most:
        items[most - 1 :] = [f"{len(items) - most + 1} others"]
    return listed(items)
