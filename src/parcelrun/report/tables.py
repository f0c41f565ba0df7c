"""The parts of a report, and their CSV, Markdown and LaTeX. Text stays text in each."""

import csv
import io
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from matplotlib.figure import Figure

from parcelrun.analysis.metrics import Cell, csv_text, one_line
from parcelrun.evidence.plan import Plan

UNKNOWN = "–"
SIDE_BY_SIDE = 4  # with more conditions than this, a table gives each a row
MOST_NAMED = 4  # conditions in one phrase
LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"},
    **{"−": "$-$", "–": "--", "±": r"$\pm$", "×": r"$\times$", "∞": r"$\infty$", "α": r"$\alpha$"},
    "≥": r"$\geq$",
}
MOST_ROWS = 36  # in one float, which cannot run over a page
PREAMBLE = r"""% Compile in this folder with: pdflatex paper.tex
\documentclass{article}
\usepackage[margin=1in]{geometry}
\usepackage{booktabs,graphicx}
% Shrinks a table that is wider than the line.
\newcommand{\fitwidth}[1]{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}}
\begin{document}
"""
BEYOND_PDFLATEX = re.compile(r"[^\n -~À-ÏÑ-Ýß-ïñ-ýÿ“”]")


@dataclass(frozen=True)
class Table:
    """A table of the report."""

    name: str  # of its files
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""

    @property
    def shown(self) -> list[list[str]]:
        """The rows as a reader sees them."""
        return [[show(cell) for cell in row] for row in self.rows]

    def only(self, columns: Sequence[str]) -> "Table":
        """The table with just those of its columns that are named here."""
        kept = [index for index, column in enumerate(self.columns) if column in columns]
        rows = []
        for row in self.rows:
            rows.append([row[index] for index in kept])
        return replace(self, columns=[self.columns[index] for index in kept], rows=rows)

    def csv(self) -> str:
        """The table as CSV, with its numbers in full."""
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerows(map(csv_text, row) for row in [self.columns, *self.rows])
        return text.getvalue()

    def markdown(self) -> str:
        """The table as Markdown."""
        rule = "|---" * len(self.columns) + "|\n"
        return _markdown_row(self.columns) + rule + "".join(map(_markdown_row, self.shown))

    def latex(self) -> str:
        """The table as LaTeX."""
        alignment = "l" + "r" * (len(self.columns) - 1)
        body = "".join(map(_latex_row, self.shown))
        return (
            "% Needs the booktabs package.\n"
            f"\\begin{{tabular}}{{{alignment}}}\n"
            f"\\toprule\n{_latex_row(self.columns)}\\midrule\n{body}"
            "\\bottomrule\n\\end{tabular}\n"
        )


@dataclass(frozen=True)
class Plot:
    """A figure with its caption."""

    name: str  # of its files
    caption: str
    figure: Figure
    narrow: Figure | None = None  # the same, drawn for a phone or one column of a paper


@dataclass(frozen=True)
class Gallery:
    """Frames in a grid: a row of PNGs, or gaps, under each heading."""

    columns: list[str]
    rows: dict[str, list[tuple[bytes | None, str]]]  # picture and caption


@dataclass(frozen=True)
class Section:
    """A titled part of the page. One with no blocks is left out."""

    title: str
    blocks: list[str | list[str] | Table | Plot | Gallery]  # a paragraph, or a list of points
    data: dict[str, Any] = field(default_factory=dict)  # added to summary.json


@dataclass(frozen=True)
class Wording:
    """What one kind of mission calls its scores."""

    meanings: dict[str, str]  # of each primary metric
    led: str  # what the condition with the higher final score did
    how_well: str  # the question that the score answers
    score: str  # the name of `weighted_progress`
    perfect: str  # a trial with every milestone
    nothing: str  # a trial with none
    ceiling: str  # what a condition did whose trials were all perfect
    floor: str  # what one did that never scored


JOURNEY = Wording(
    meanings={
        "progress_area": "progress averaged over the action budget",
        "progress": "share of milestones reached",
        "weighted_progress": "share of points earned",
    },
    led="got further",
    how_well="How far?",
    score="weighted progress",
    perfect="finished",
    nothing="with no progress",
    ceiling="finished every trial",
    floor="reached no milestone",
)
QUIZ = Wording(
    meanings=JOURNEY.meanings | {"progress": "share of questions answered rightly"},
    led="gave more right answers",
    how_well="How many right?",
    score="share of questions",
    perfect="with full marks",
    nothing="with no right answer",
    ceiling="answered every question rightly",
    floor="gave no right answer",
)


def wording_of(plan: Plan) -> Wording:
    """Those of a quiz if each milestone is a right answer, and otherwise those of a journey."""
    choices = plan.scenario.choices
    asks_questions = choices is not None and choices.kind == "question"
    return QUIZ if asks_questions and not plan.environment.milestones else JOURNEY


def by_condition(
    name: str, title: str, cells: Mapping[str, Mapping[str, Cell]], note: str = ""
) -> Table:
    """A table of the same labelled cells for each condition: in columns if few, else in rows."""
    rows: list[list[Cell]]
    labels = list(next(iter(cells.values())))
    if len(cells) > SIDE_BY_SIDE:
        rows = [[condition, *own.values()] for condition, own in cells.items()]
        return Table(name, title, ["Condition", *labels], rows, note)
    rows = [[label, *(own[label] for own in cells.values())] for label in labels]
    return Table(name, title, ["", *cells], rows, note)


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


def interval(bounds: tuple[float | None, float | None] | None) -> str | None:
    """An interval in words. Null if there is none."""
    if bounds is None:
        return None
    return "unbounded" if None in bounds else f"{show(bounds[0])} to {show(bounds[1])}"


def words(name: str) -> str:
    """A column's name as a label."""
    return name.replace("_", " ").capitalize()


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as "1 pair" or "2 pairs"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(items: Sequence[str]) -> str:
    """Items as a sentence lists them: "a, b and c"."""
    if len(items) == 1:
        return items[0]
    return f"{', '.join(items[:-1])} and {items[-1]}"


def quoted(names: Sequence[str]) -> str:
    """Conditions as a sentence names them. A long list is cut short."""
    items = [f"“{name}”" for name in names]
    if len(items) > MOST_NAMED:
        items[MOST_NAMED - 1 :] = [f"{len(items) - MOST_NAMED + 1} other conditions"]
    return listed(items)


def _markdown_row(cells: Sequence[str]) -> str:
    safe = [re.sub(r"([\\`*_\[\]<>|&$~!])", r"\\\1", one_line(cell)) for cell in cells]
    return f"| {' | '.join(safe)} |\n"


def latex_text(text: str) -> str:
    """Text that LaTeX prints as it is, on one line."""
    return one_line(text).translate(str.maketrans(LATEX))


def _latex_row(cells: Sequence[str]) -> str:
    return " & ".join(map(latex_text, cells)) + " \\\\\n"


def paper(result: str, opening: Section) -> str:
    """The result's paragraph, and each table and figure of the opening."""
    parts = [PREAMBLE, f"\\noindent {latex_text(result)}\n"]
    for block in opening.blocks:
        if isinstance(block, Table):
            for start in range(0, len(block.rows), MOST_ROWS):
                rows = block.rows[start : start + MOST_ROWS]
                parts.append(_table(replace(block, rows=rows), is_continued=start > 0))
        elif isinstance(block, Plot):
            parts.append(_figure(block))
    parts.append("\\end{document}\n")
    return BEYOND_PDFLATEX.sub(lambda char: f"(U+{ord(char[0]):04X})", "\n".join(parts))


def _table(table: Table, is_continued: bool) -> str:
    caption = f"{table.title}, continued." if is_continued else f"{table.title}. {table.note}"
    return (
        "\\begin{table}[htbp]\n\\centering\n"
        f"\\caption{{{latex_text(caption)}}}\n\\smallskip\n"
        f"\\fitwidth{{{table.latex().rstrip()}}}\n"
        "\\end{table}\n"
    )


def _figure(plot: Plot) -> str:
    return (
        "\\begin{figure}[htbp]\n\\centering\n"
        f"\\includegraphics[width=\\linewidth]{{figures/{plot.name}.pdf}}\n"
        f"\\caption{{{latex_text(plot.caption)}}}\n"
        "\\end{figure}\n"
    )
