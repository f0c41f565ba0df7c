"""The report's figures, sized for a paper's text width."""

import io
import math
import textwrap
from collections import Counter, defaultdict
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter

from parcelrun.analysis.comparisons import Comparison
from parcelrun.analysis.metrics import Map, Tile
from parcelrun.analysis.results import Results, TrialResult
from parcelrun.analysis.stats import Floats, Interval
from parcelrun.analysis.summary import (
    OnFrontier,
    Point,
    StudySummary,
    chance_score,
    frontier,
    points,
)
from parcelrun.report.tables import Plot, quoted, show, words

WIDTH = 6.8  # inches
# Distinct to colour-blind readers. The first is the baseline's alone.
COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#332288")
GREY = "#8a9099"
CHANCE_LINE: Any = {"color": "#444", "linestyle": ":", "linewidth": 1}
MOST_PANELS = 20
STYLE: Any = {
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "svg.hashsalt": "parcelrun",  # equal data, equal bytes
    "text.parse_math": False,
}
MOST_MAPS = 6
RED = "#c0182b"
BOX = np.array([3, 2])  # the shape of every panel
MARKERS = "osD^vP*Xph<>"
NARROW = 3.3  # inches: a phone, or one column of a paper
WIDE_RANGE = 20  # costs that differ by this factor get a logarithmic axis


def colour_of(index: int) -> str:
    """The colour of the condition at this place."""
    others = COLOURS[1:]
    return others[(index - 1) % len(others)] if index else COLOURS[0]


def dashes_of(index: int) -> Any:
    """The line style of the condition at this place. The baseline's shows in greyscale too."""
    return "solid" if index else (0, (4, 1.5))


def styled() -> Any:
    """Make and render figures inside this context."""
    return matplotlib.rc_context(STYLE)


def new_figure(height: float, rows: int = 1, columns: int = 1) -> tuple[Figure, list[Axes]]:
    """An empty figure of this height in inches, and its panels row by row."""
    figure = Figure((WIDTH, height), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def render(figure: Figure, kind: str) -> bytes:
    """A figure as the bytes of an SVG or PDF file."""
    data = io.BytesIO()
    figure.savefig(data, format=kind, metadata={"CreationDate" if kind == "pdf" else "Date": None})
    figure.set_layout_engine(None)  # the layout is known; even "none" would cost a trial drawing
    return data.getvalue()


def wrapped(name: str, width: int = 24) -> str:
    """A name as a label: whole, on as many lines as it needs."""
    return textwrap.fill(name, width)


def progress(results: Results, by_spend: bool) -> Figure:
    """Progress curves: each condition beside the first, or only the means if there are many."""
    end: float = results.plan.max_actions
    if by_spend:
        end = 1.02 * max(trial.metrics.costs.cost_lower or 0 for trial in results.counted) or 1
    curves = []
    for trials in results.by_condition().values():
        curves.append([_curve(trial, by_spend, end) for trial in trials])
    names = [wrapped(name, 20) for name in results.names]
    others = range(1, len(names))
    crowded = len(others) > MOST_PANELS
    groups = [[index] for index in others]
    if crowded or not groups:
        groups = [list(others)]
    columns = min(4, math.ceil(math.sqrt(len(groups))))
    rows = math.ceil(len(groups) / columns)
    figure, panels = new_figure(1.5 + 1.2 * rows, rows, columns)
    for axes, group in zip(panels, groups, strict=False):
        for index in [*group, 0] if crowded else [0, *group]:
            if not crowded:
                _draw_trials(axes, curves[index], colour_of(index))
            _draw_mean(axes, curves[index], index, names[index])
        axes.set(xlim=(0, end), ylim=(0, 1.03))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        if len(groups) > 1:
            axes.set_title(names[group[0]])
            axes.locator_params(nbins=3)
    for axes in panels[len(groups) :]:
        axes.remove()
    baseline = next(line for line in panels[0].lines if line.get_label() == names[0])
    keys = list(panels[0].lines) if len(names) <= 2 else [baseline]
    figure.legend(keys, [str(key.get_label()) for key in keys], loc="outside upper right", ncols=2)
    figure.supxlabel("Spend per trial (US dollars)" if by_spend else "Actions", size="medium")
    figure.supylabel("Weighted progress", size="medium")
    return figure


def _curve(trial: TrialResult, by_spend: bool, end: float) -> tuple[Floats, Floats]:
    """Where each level of a trial's progress begins, and the levels."""
    marks = trial.measured.marks
    starts = [mark.spend if by_spend else mark.actions for mark in marks]
    levels = [0, *(mark.weighted_progress for mark in marks)]
    return np.array([0, *starts, end], float), np.array([*levels, levels[-1]], float)


def _draw_trials(axes: Axes, curves: list[tuple[Floats, Floats]], colour: str) -> None:
    stairs = [np.column_stack([xs.repeat(2)[1:], ys.repeat(2)[:-1]]) for xs, ys in curves]
    axes.add_collection(LineCollection(stairs, colors=colour, alpha=0.25, linewidths=0.7))


def _draw_mean(axes: Axes, curves: list[tuple[Floats, Floats]], index: int, name: str) -> None:
    grid = np.unique(np.concatenate([xs for xs, _ in curves]))
    mean = np.zeros(len(grid))
    for xs, ys in curves:
        mean += ys[np.searchsorted(xs, grid, "right") - 1] / len(curves)
    style: Any = {"color": colour_of(index), "linestyle": dashes_of(index), "linewidth": 2}
    axes.step(grid, mean, where="post", label=name, **style)


def differences(compared: list[Comparison], labels: dict[str, str]) -> Figure:
    """A panel for each labelled metric, with a row for each comparison."""
    metrics = [name for name in labels if any(name in each.differences for each in compared)]
    names = [wrapped(comparison.name, 36) for comparison in compared]
    lines = max(name.count("\n") + 1 for name in names)
    height = 1.4 + (0.12 + 0.13 * lines) * len(compared)
    figure, panels = new_figure(height, columns=len(metrics))
    for axes, metric in zip(panels, metrics, strict=True):
        axes.axvline(0, color=GREY, linewidth=0.8)
        for row, comparison in enumerate(compared):
            if metric in comparison.differences:
                _draw_difference(axes, row, comparison, metric)
        axes.set(title=labels[metric], ylim=(len(compared) - 0.5, -0.6), yticks=[])
        axes.locator_params(axis="x", nbins=4)
    panels[0].set_yticks(range(len(compared)), names)
    return figure


def _draw_difference(axes: Axes, row: int, comparison: Comparison, metric: str) -> None:
    gaps = comparison.differences[metric]
    paired = comparison.metrics[metric]
    colour = colour_of(1)
    heights = row - np.linspace(0.15, 0.4, len(gaps))
    axes.plot(gaps, heights, "o", color="#444", markersize=2.5, alpha=0.6)
    for bounds, width in ((paired.bounded_interval, 0.9), (paired.interval, 3)):
        if bounds:
            axes.plot(np.array(bounds, float), [row, row], color=colour, linewidth=width)
    axes.plot([paired.mean or 0], [row], "D", color=colour, markersize=5)


def cost_gap(comparison: Comparison) -> Figure:
    """A bar for each part of the gap in cost."""
    figure, (axes,) = new_figure(2.5)
    parts = comparison.cost_gap
    bars = {name: round(value, 9) for name, value in parts.items()}
    bars["total"] = round(sum(parts.values()), 9)
    colours = [GREY] * len(parts) + [colour_of(1)]
    labels = [show(value) for value in bars.values()]
    axes.bar_label(axes.barh(list(bars), list(bars.values()), color=colours), labels, padding=3)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.use_sticky_edges = False
    axes.margins(x=0.15)
    axes.set_xlabel(wrapped(f"{comparison.name}, US dollars per trial", 70))
    return figure


def routes(trials: list[TrialResult]) -> Figure | None:
    """A row for each trial, and a column for each of the busiest maps. Null with no coordinates."""
    visits: Counter[Map] = Counter()
    tiles: dict[Map, list[Tile]] = defaultdict(list)
    for trial in trials:
        for move, count in trial.measured.moves.items():
            visits[move.map] += count
            tiles[move.map] += [move.origin, move.target]
    busiest = dict(visits.most_common(MOST_MAPS))
    maps = [place for place in visits if place in busiest]
    if not maps:
        return None
    row_height = min(1.8, 4.6 / len(maps))
    figure, panels = new_figure(0.6 + row_height * len(trials), len(trials), len(maps))
    for row, trial in enumerate(trials):
        for column, place in enumerate(maps):
            axes = panels[row * len(maps) + column]
            _draw_route(axes, trial, place)
            _centre_on(axes, tiles[place])
        panels[row * len(maps)].set_ylabel(wrapped(trial.condition, 12))
    for axes, (group, number) in zip(panels, maps, strict=False):
        axes.set_title(f"map {group}.{number}")
    keys = [Line2D([], [], color=colour, linewidth=2) for colour in (GREY, RED)]
    figure.legend(keys, ["walked", "repeated"], loc="outside lower center", ncols=2)
    return figure


def _centre_on(axes: Axes, tiles: list[Tile]) -> None:
    """Centre a panel on where the agents went."""
    middle = (np.min(tiles, axis=0) + np.max(tiles, axis=0)) / 2
    reach = BOX * max((np.ptp(tiles, axis=0) + 2) / BOX) / 2
    left, top = middle - reach
    right, bottom = middle + reach
    axes.set(xlim=(left, right), ylim=(bottom, top), xticks=[], yticks=[])
    axes.set_aspect("equal")
    axes.set_facecolor("#f3f4f6")
    axes.spines[:].set_visible(False)


def _draw_route(axes: Axes, trial: TrialResult, place: Map) -> None:
    for repeated, colour in ((False, GREY), (True, RED)):
        lines = []
        widths = []
        for move, count in trial.measured.moves.items():
            if move.map == place and move.repeated == repeated:
                lines.append([move.origin, move.target])
                widths.append(min(4, 1 + math.log(count)))
        route = LineCollection(lines, colors=colour, linewidths=widths or 1, capstyle="round")
        axes.add_collection(route)


def frontier_plot(results: Results, summary: StudySummary) -> Plot | str | None:
    """The plot, or why there is none. Null with one condition, or before there is a score."""
    scores = [own.mean(summary.primary_metric) for own in summary.conditions.values()]
    if len(scores) < 2 or None in scores:
        return None
    placed = points(summary)
    if len(placed) < 2:
        return "Score is not plotted against cost: fewer than two conditions have a known cost."
    wide = _frontier_figure(results, summary, WIDTH)
    narrow = _frontier_figure(results, summary, NARROW)
    caption = _frontier_caption(summary, placed)
    if chance := chance_score(results.plan):
        caption += f" The dotted line is chance, {chance:.3g}."
    return Plot("frontier", caption, wide, narrow)


def _frontier_caption(summary: StudySummary, placed: dict[str, Point]) -> str:
    sentences = [
        "Score against cost. Rings and a dashed line mark the frontier: the best score at each "
        "known cost. It follows the means, and is not a test."
    ]
    if any(own.primary_interval for own in summary.conditions.values()):
        sentences.append("Upright bars are 95% intervals.")
    if any(point.least != point.most for point in placed.values()):
        sentences.append(
            "A hollow mark stands at the least that a condition can have cost, and its bar runs "
            "to the most, or is dotted if that is unknown. Rings mark only those that are "
            "on the frontier at any such cost."
        )
    if unknown := [name for name in summary.conditions if name not in placed]:
        sentences.append(f"With no known cost, {quoted(unknown)} cannot be placed.")
    return " ".join(sentences)


def _frontier_figure(results: Results, summary: StudySummary, width: float) -> Figure:
    placed = points(summary)
    labels = {name: wrapped(name, 38) for name in placed}
    longest = max(min(len(name), 38) for name in placed)
    columns = max(1, int(width / (0.55 + 0.07 * longest)))
    lines = sum(label.count("\n") + 1 for label in labels.values())
    height = 2.8 + 0.19 * math.ceil(lines / columns)
    figure = Figure((width, height), layout="constrained")
    axes = figure.subplots()
    edge = _scale_costs(axes, list(placed.values()))
    styles = _styles(results)
    for name, point in placed.items():
        style = styles[name] | {"label": labels[name]}
        _draw_point(axes, point, summary.conditions[name].primary_interval, edge, style)
    _draw_frontier(axes, placed, frontier(placed))
    if chance := chance_score(results.plan):
        axes.axhline(chance, **CHANCE_LINE)
    axes.set(ylim=(-0.06, 1.06), ylabel=words(summary.primary_metric))
    figure.legend(loc="outside lower center", ncols=columns, handletextpad=0.2, columnspacing=1)
    return figure


def _scale_costs(axes: Axes, placed: list[Point]) -> float:
    """Set up the axis of cost, and return its right edge."""
    least = min(point.least for point in placed)
    most = max(point.least if math.isinf(point.most) else point.most for point in placed)
    label = "Cost per trial (US dollars)"
    if least > 0 and most > WIDE_RANGE * least:
        edge = 1.5 * most
        axes.set(xscale="log", xlim=(least / 1.5, edge))
        axes.xaxis.set_minor_formatter(NullFormatter())
        label = "Cost per trial (US dollars, log scale)"
    else:
        edge = 1.1 * most or 1
        axes.set(xlim=(-0.04 * edge, edge))
        axes.locator_params(axis="x", nbins=5)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda cost, _: f"{cost:g}"))
    axes.set_xlabel(label)
    return edge


def _styles(results: Results) -> dict[str, dict[str, Any]]:
    """A colour for each memory and a shape for each model, where that tells all of them apart."""
    grid = results.grid_cells
    styles = {}
    for name, place in grid.items():
        styles[name] = _style(place.column, place.row)
    distinct = {tuple(style.values()) for style in styles.values()}
    if results.plan.design == "grid" and len(distinct) == len(styles):
        return styles
    for index, name in enumerate(grid):
        styles[name] = _style(index, index + index // len(MARKERS))
    return styles


def _style(colour: int, shape: int) -> dict[str, Any]:
    return {"color": colour_of(colour), "marker": MARKERS[shape % len(MARKERS)]}


def _draw_point(
    axes: Axes, point: Point, interval: Interval | None, edge: float, style: dict[str, Any]
) -> None:
    bar: Any = {"color": style["color"], "linewidth": 0.8}
    if interval:
        axes.plot([point.least] * 2, [interval[0] or 0, interval[1] or 0], alpha=0.45, **bar)
    if point.least != point.most:
        dashes = "dotted" if math.isinf(point.most) else "solid"
        axes.plot([point.least, min(point.most, edge)], [point.score] * 2, linestyle=dashes, **bar)
        style = style | {"markerfacecolor": "white"}
    axes.plot([point.least], [point.score], linestyle="none", markersize=6, zorder=3, **style)


def _draw_frontier(axes: Axes, placed: dict[str, Point], on: dict[str, OnFrontier]) -> None:
    best = sorted((point.least, point.score) for name, point in placed.items() if on[name] == "yes")
    costs = [cost for cost, _ in best]
    scores = [score for _, score in best]
    axes.step(costs, scores, where="post", color="#444", linestyle="dashed", linewidth=0.9)
    axes.plot(
        costs, scores, "o", color="#444", markersize=12, fillstyle="none", markeredgewidth=0.6
    )
