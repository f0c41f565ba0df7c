"""Renders the templates, which hold all the report's English, and keeps what they make.

Every template is HTML with escaping on. Plain text is had by taking the tags out again.
"""

from base64 import b64encode
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Undefined
from markupsafe import Markup

from parcelrun.analysis.metrics import one_line
from parcelrun.analysis.stats import ALPHA, FEWEST_PAIRS
from parcelrun.evidence.events import compact
from parcelrun.report import figures, tables
from parcelrun.report.tables import Rich, Table

SIDE_BY_SIDE = 4  # with more conditions than this, a table gives each a row
FORMATS = "show money money_between percent interval p_value confidence words counted listed quoted"


def plain(value: Any) -> Any:
    """What a template wrote, as plain text. Any other value is left as it is."""
    return one_line(value.striptags()) if isinstance(value, Markup) else value


def items(html: str) -> list[str]:
    """The text of each <li> that a template wrote."""
    return [plain(Markup(item)) for item in str(html).split("<li>")[1:]]


def _cell(value: Any, *below: Any, **look: Any) -> Rich:
    return Rich(plain(value), [plain(line) for line in below if line], **look)


TEMPLATES = Environment(
    loader=PackageLoader("parcelrun.report"),
    autoescape=True,
    trim_blocks=True,
    undefined=StrictUndefined,
    extensions=["jinja2.ext.do"],
    optimized=False,  # each is rendered once, so only the time to compile it counts
)
TEMPLATES.filters |= {name: getattr(tables, name) for name in FORMATS.split()}
TEMPLATES.filters |= {
    "plain": plain,
    "latex": tables.latex_text,
    "compact": compact,
    "tuple": tuple,
}
TEMPLATES.filters["of"] = lambda key, mapping: mapping[key]
TEMPLATES.filters["base64"] = lambda data: b64encode(data).decode()
TEMPLATES.globals |= {"cell": _cell, "zip": zip, "ALPHA": ALPHA, "FEWEST_PAIRS": FEWEST_PAIRS}


@dataclass(frozen=True)
class Plot:
    """A figure whose files have been made."""

    name: str
    caption: str


class Document:
    """The tables and figures that templates ask for. Each is also shown where it was asked for."""

    def __init__(self, **context: Any) -> None:
        self.tables: dict[str, Table] = {}
        self.plots: dict[str, Plot] = {}
        self.files: dict[str, bytes] = {}  # of the figures
        self.context: dict[str, Any] = context
        self.context |= {"table": self._table, "row": self._row, "figure": self._figure}
        self._rows: list[dict[str, Any]] = []

    def read(self, template: str) -> Any:
        """Render a template. The result has all that it sets or defines, and `str` gives it."""
        return TEMPLATES.get_template(template).make_module(self.context)

    def _row(self, *parts: Mapping[str, Any]) -> str:
        """Add a row of labelled cells to the open table. A cell `x if y` may be left out."""
        cells = {plain(label): plain(cell) for part in parts for label, cell in part.items()}
        self._rows.append({label: c for label, c in cells.items() if type(c) is not Undefined})
        return ""

    def _table(self, name: str, title: str, caller: Callable[[], str], **how: bool) -> Markup:
        """A call block's rows make the table, and its text is the note. With no row, it is none.

        With `turn`, a few rows become columns. blocks.html reads `fold`, `open` and `prose`.
        """
        self._rows = []
        note = plain(caller())
        if not self._rows:
            return Markup()
        table = replace(Table.of(name, plain(title), self._rows), note=note)
        if how.get("turn") and len(table.rows) <= SIDE_BY_SIDE:
            table = table.turned()
        self.tables[name] = table
        return self._shown("table", table, how)

    def _figure(self, name: str, chart: figures.Chart, caller: Callable[[], str]) -> Markup:
        """A call block's text is the caption."""
        wide = figures.draw(chart, figures.WIDE)
        narrow = figures.draw(chart, figures.NARROW)
        pictures = figures.render(wide, "svg"), figures.render(narrow, "svg")
        self.files[f"figures/{name}.svg"] = pictures[0]
        self.files[f"figures/{name}.pdf"] = figures.render(wide, "pdf")
        if name == "frontier":
            self.files[f"figures/{name}-narrow.svg"] = pictures[1]
            self.files[f"figures/{name}-narrow.pdf"] = figures.render(narrow, "pdf")
        self.plots[name] = Plot(name, plain(caller()))
        return self._shown("figure", self.plots[name], *pictures)

    def _shown(self, macro: str, *parts: object) -> Markup:
        return Markup(getattr(TEMPLATES.get_template("blocks.html").module, macro)(*parts))
