"""Draws a chart, which is panels of lines and dots, at any width, as SVG or PDF."""

import math
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from html import escape
from pathlib import Path
from typing import Any, Self

import numpy as np

from parcelrun.analysis.metrics import one_line

FONT = Path(__file__).parent / "font/DejaVuSans.ttf"
# Lengths are in points.
WIDE = 468  # a paper's text
NARROW = 238  # one column of it, or a phone
SIZE = 8  # of the type
CHARACTER = 4.9
LINE = 10
GAP = 18
# A dot is a regular polygon: its number of corners, and the angle of the first in turns.
SHAPES = ((20, 0), (4, 1 / 8), (3, 3 / 4), (4, 0), (3, 1 / 4), (5, 3 / 4), (3, 0), (3, 1 / 2))


@dataclass(frozen=True)
class Style:
    """How points are joined and marked."""

    colour: str
    width: float = 1.3  # of the line; 0 for none
    dashes: str = ""  # the lengths of dashes and gaps
    shape: int = 0  # of the dots, among the SHAPES
    size: float = 0  # their radius; 0 for none
    hollow: bool = False


@dataclass(frozen=True)
class Axis:
    """A range of values, and the label of each tick."""

    start: float
    end: float
    ticks: dict[float, str] = field(default_factory=dict)

    @classmethod
    def over(cls, least: float, most: float, label: Callable[[float], str]) -> Self:
        """An axis that holds these values, with a few round ticks."""
        span = most - least or 1
        unit = 10.0 ** math.floor(math.log10(span / 4))
        step = next(n * unit for n in (1, 2, 5, 10, 20) if n * unit * 5 >= span)
        counts = range(math.ceil(least / step), math.floor((least + span) / step + 1e-9) + 1)
        ticks = {n * step: label(round(n * step, 12)) for n in counts}
        return cls(least - 0.05 * span, least + 1.05 * span, ticks)

    def shares(self, values: Sequence[float]) -> Any:
        """How far along it each value lies, from 0 to 1."""
        return (np.array(values, float) - self.start) / (self.end - self.start)


@dataclass(frozen=True)
class Mark:
    """Points of one style."""

    xs: Sequence[float]
    ys: Sequence[float]
    style: Style


@dataclass(frozen=True)
class Panel:
    """One plot of a chart."""

    title: str
    x: Axis
    y: Axis  # where all panels have the same ticks, only the first of a row has their labels
    marks: list[Mark]


@dataclass(frozen=True)
class Chart:
    """Panels, which flow into as many rows as the width needs."""

    panels: list[Panel]
    x_label: str = ""
    y_label: str = ""
    legend: dict[str, Style] = field(default_factory=dict)
    aspect: float | None = None  # a panel's height over its width; null gives each tick a row
    least_width: float = 90  # of a panel
    most_height: float = 175


@dataclass
class Figure:
    """Lines and texts, placed from the top left."""

    width: float
    height: float
    lines: list[tuple[Any, Style, str | None]] = field(default_factory=list)  # points, and a fill
    # The baseline's anchor, the share of the text that is before it, and whether it runs upward.
    texts: list[tuple[float, float, str, float, bool]] = field(default_factory=list)

    def write(self, x: float, y: float, lines: list[str], before: float, up: bool = False) -> None:
        """Write some lines of text, with their middle at this height."""
        top = y + 0.36 * SIZE - LINE * (len(lines) - 1) / 2
        self.texts += [(x, top + LINE * n, line, before, up) for n, line in enumerate(lines)]

    def mark(self, xs: Any, ys: Any, style: Style) -> None:
        """Draw a line, dots or both."""
        points = np.column_stack([xs, ys])
        if style.width and len(points) > 1:
            self.lines.append((points, style, None))
        if style.size:
            corners, first = SHAPES[style.shape % len(SHAPES)]
            angles = math.tau * (first + np.arange(corners + 2) / corners)
            radius = style.size * (1 + 3 / corners**2)  # so that all look equally large
            dot = radius * np.column_stack([np.cos(angles), np.sin(angles)])
            edge = Style(style.colour, 0.7)
            fill = "#ffffff" if style.hollow else style.colour
            self.lines += [(point + dot, edge, fill) for point in points]

    def panel(self, panel: Panel, left: float, bottom: float, width: float, height: float) -> None:
        """Draw a panel's rules, lower axis and marks in this box."""
        frame = Style("#59616b", 0.7)
        for y in bottom - height * panel.y.shares(list(panel.y.ticks)):
            self.mark([left, left + width], [y, y], Style("#e3e6ea", 0.6))
        self.mark([left, left + width], [bottom, bottom], frame)
        places = left + width * panel.x.shares(list(panel.x.ticks))
        longest = max(map(len, panel.x.ticks.values()), default=0)
        stride = math.ceil((longest + 1) * CHARACTER * (len(places) - 1) / width) or 1
        for x, label in list(zip(places, panel.x.ticks.values(), strict=True))[::stride]:
            self.mark([x, x], [bottom, bottom + 2.5], frame)
            self.write(x, bottom + 9, [label], 0.5)
        for mark in panel.marks:
            xs = left + width * panel.x.shares(mark.xs)
            self.mark(xs, bottom - height * panel.y.shares(mark.ys), mark.style)


class _Texts:
    """Labels, whole, on as many lines as a width needs, and the room that the largest takes."""

    def __init__(self, texts: list[str], width: float) -> None:
        self.lines = [textwrap.wrap(one_line(text), int(width / CHARACTER)) for text in texts]
        self.width = CHARACTER * max((len(each) for own in self.lines for each in own), default=0)
        self.height = LINE * max(map(len, self.lines), default=0)


def draw(chart: Chart, width: float) -> Figure:
    """Lay a chart out at this width."""
    ticks = [_Texts(list(panel.y.ticks.values()), 0.4 * width) for panel in chart.panels]
    labels = max(ticks, key=lambda own: own.width)
    own_axes = any(own.lines != labels.lines for own in ticks)
    gap = GAP + labels.width * own_axes
    left = labels.width + (24 if chart.y_label else 10)
    room = width - left - 12 + gap
    rows = math.ceil(len(chart.panels) / max(1, int(room / (chart.least_width + gap))))
    across = math.ceil(len(chart.panels) / rows)
    panel_width = room / across - gap
    panel_height = len(labels.lines) * (labels.height + 2.0)
    if chart.aspect:
        panel_height = min(chart.most_height, chart.aspect * panel_width)
    titles = _Texts([panel.title for panel in chart.panels], panel_width + GAP / 2)
    x_label = _Texts([chart.x_label], width - left)
    keys = _Texts(list(chart.legend), width - 44)
    keys_across = min(len(keys.lines), int(width / (keys.width + 30))) or 1
    row_height = titles.height + panel_height + 26
    keys_top = rows * row_height + x_label.height + 6
    figure = Figure(width, keys_top + math.ceil(len(keys.lines) / keys_across) * (keys.height + 3))
    for index, panel in enumerate(chart.panels):
        row, column = divmod(index, across)
        x = left + column * (panel_width + gap)
        top = row * row_height + titles.height + 7
        figure.write(x + panel_width / 2, top - 4 - titles.height / 2, titles.lines[index], 0.5)
        figure.panel(panel, x, top + panel_height, panel_width, panel_height)
        if own_axes or not column:
            for share, label in zip(
                panel.y.shares([*panel.y.ticks]), ticks[index].lines, strict=True
            ):
                figure.write(x - 4, top + (1 - share) * panel_height, label, 1)
    figure.write((left + width) / 2, rows * row_height + x_label.height / 2, x_label.lines[0], 0.5)
    figure.write(10, rows * row_height / 2, [chart.y_label], 0.5, up=True)
    for index, style in enumerate(chart.legend.values()):
        row, column = divmod(index, keys_across)
        x = width / 2 + (column - keys_across / 2) * (keys.width + 30)
        y = keys_top + row * (keys.height + 3) + keys.height / 2
        figure.mark([x + 2, x + 20], [y, y], replace(style, size=0))
        figure.mark([x + 11], [y], style)
        figure.write(x + 24, y, keys.lines[index], 0)
    return figure


def render(figure: Figure, kind: str) -> bytes:
    """A figure as the bytes of an SVG or PDF file."""
    return _svg(figure) if kind == "svg" else _pdf(figure)


def _svg(figure: Figure) -> bytes:
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{figure.width}pt" '
        f'height="{figure.height:.0f}pt" viewBox="0 0 {figure.width} {figure.height:.0f}" '
        f'font-family="DejaVu Sans, Verdana, sans-serif" font-size="{SIZE}" '
        'stroke-linejoin="round">'
    ]
    for points, style, fill in figure.lines:
        path = " ".join(f"{x:.1f} {y:.1f}" for x, y in points.tolist())
        parts.append(
            f'<polyline points="{path}" fill="{fill or "none"}" '
            f'stroke="{style.colour}" stroke-width="{style.width:g}" '
            f'stroke-dasharray="{style.dashes or "none"}"/>'
        )
    for x, y, text, before, up in figure.texts:
        place = f"translate({x:.1f} {y:.1f}) rotate({-90 * up})"
        anchor = {0: "start", 0.5: "middle", 1: "end"}[before]
        parts.append(f'<text transform="{place}" text-anchor="{anchor}">{escape(text)}</text>')
    return "\n".join([*parts, "</svg>\n"]).encode()


def _pdf(figure: Figure) -> bytes:
    from reportlab.pdfgen.canvas import Canvas  # some reports have no figure

    height = round(figure.height)
    # `invariant` leaves out the time, so that a figure is always the same bytes.
    page = Canvas(None, (figure.width, height), invariant=True, initialFontName=_font())
    page.setFontSize(SIZE)
    page.setLineJoin(1)
    for x, y, text, before, up in figure.texts:
        page.saveState()
        page.translate(x, height - y)
        page.rotate(90 * up)
        page.drawString(-before * page.stringWidth(text), 0, text)
        page.restoreState()
    for points, style, fill in figure.lines:
        page.setStrokeColor(style.colour)
        page.setFillColor(fill or style.colour)
        page.setLineWidth(style.width)
        page.setDash(list(map(float, style.dashes.split())))
        first, *others = [(x, height - y) for x, y in points.tolist()]
        path = page.beginPath()
        path.moveTo(*first)
        for point in others:
            path.lineTo(*point)
        page.drawPath(path, fill=bool(fill))
    return bytes(page.getpdfdata())


@cache
def _font() -> str:
    """Register the font, and give its name. ReportLab's own have no Greek or Cyrillic."""
    from reportlab.pdfbase import pdfmetrics, ttfonts

    pdfmetrics.registerFont(ttfonts.TTFont(FONT.stem, FONT, asciiReadable=False))
    return FONT.stem
