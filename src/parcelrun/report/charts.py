"""What each of the report's figures shows. Their words are in the templates."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, chain, product
from typing import Any

import numpy as np

from parcelrun.analysis.comparisons import Comparison
from parcelrun.analysis.metrics import Tile
from parcelrun.analysis.paths import Map, perfect_days
from parcelrun.analysis.results import TrialResult
from parcelrun.analysis.stats import Estimate
from parcelrun.analysis.summary import Accuracy, Point
from parcelrun.evidence.events import compact
from parcelrun.manifest.study import ACTIONS_A_DAY
from parcelrun.probes.results import ProbeResult
from parcelrun.report.figures import WIDE, Axis, Chart, Mark, Panel, Style
from parcelrun.report.headline import Ranking
from parcelrun.report.tables import show

INK = "#1c2128"
GREY = "#8a9099"
CHANCE = Style(INK, 0.8, "1 2")
UNWALKED = Style("#dfe3e8", 0.8)
WASHED_OUT = Style("#56B4E9", 0, size=2.2, hollow=True)
SHARE = Axis(-0.06, 1.06, {0: "0%", 0.5: "50%", 1: "100%"})
WIDE_RANGE = 20  # costs that differ by this factor get a logarithmic axis
MOST_OVERLAID = 3  # curves in one panel, outside a grid
MOST_MAPS = 4
Dot = Estimate | float | None


def _bar(x: float, dot: Estimate, style: Style) -> list[Mark]:
    """A mean with its interval, upright."""
    ends = [end or 0 for end in dot.interval or ()]
    return [Mark([x] * len(ends), ends, Style(style.colour, 0.8)), Mark([x], [dot.mean], style)]


def _stairs(points: Sequence[tuple[float, float]], style: Style) -> Mark:
    """A line that holds each level until the next point."""
    xs, ys = np.repeat(np.reshape(points, (-1, 2)), 2, axis=0).T.tolist()
    return Mark(xs[1:], ys[:-1], replace(style, size=0))


def dots(
    rows: Mapping[str, Style],
    panels: Mapping[str, Sequence[Dot]],
    lines: Sequence[float] = (),
    shares: bool = True,
) -> Chart:
    """Each panel's value for each row. `lines` has a reference for each panel, such as chance."""
    y = Axis(len(rows) - 0.4, -0.6, dict(enumerate(rows)))
    drawn = []
    for index, (title, values) in enumerate(panels.items()):
        marks = [Mark([lines[index]] * 2, [y.start, y.end], CHANCE)] if lines else []
        for row, (style, dot) in enumerate(zip(rows.values(), values, strict=True)):
            if dot is not None:
                bar = _bar(row, dot if isinstance(dot, Estimate) else Estimate(dot, None), style)
                marks += [Mark(part.ys, part.xs, part.style) for part in bar]
        xs = [0, *chain.from_iterable(mark.xs for mark in marks)]
        drawn.append(Panel(title, SHARE if shares else Axis.over(min(xs), max(xs), show), y, marks))
    return Chart(drawn, least_width=62)


def differences(ranking: Ranking, compared: list[Comparison], labels: dict[str, str]) -> Chart:
    """A panel for each labelled metric in which some pair differs, and always for the first."""
    panels: dict[str, list[Dot]] = {}
    for metric, label in labels.items():
        if not panels or any(any(each.differences.get(metric, [])) for each in compared):
            panels[label] = []
            for paired in (each.metrics.get(metric) for each in compared):
                ends = paired and paired.main_interval
                bounded = ends if ends and None not in ends else None
                panels[label].append(Estimate(paired.mean or 0, None, bounded) if paired else None)
    rows = {each.name: ranking.styles[each.condition] for each in compared}
    return dots(rows, panels, [0] * len(panels), shares=False)


def picks(ranking: Ranking, result: ProbeResult, labels: dict[str, str]) -> Chart:
    """The share of each labelled kind of pick, with each edit of each condition's memory."""
    rows: dict[str, Style] = {}
    counts: list[Counter[str]] = []
    for id, found in result.conditions.items():
        style = ranking.styles[ranking.results.shown_names[id]]
        rows |= {f"{id}: {variant}": style for variant in found.picks}
        counts += found.picks.values()
    return dots(rows, {labels[pick]: [c[pick] / c.total() for c in counts] for pick in labels})


def frontier(ranking: Ranking, chance: float | None, x_label: str, y_label: str) -> Chart:
    """Score against cost."""
    x, place = _cost_axis(list(ranking.points.values()))
    marks = [Mark([x.start, x.end], [chance] * 2, CHANCE)] if chance else []
    on = [point for name, point in ranking.points.items() if ranking.on[name] == "yes"]
    best = sorted((place(point.least), point.score) for point in on)
    marks.append(_stairs(best, Style(GREY, 0.8, "3 2")))
    marks += [Mark([cost], [score], Style(GREY, size=6, hollow=True)) for cost, score in best]
    for name, point in ranking.points.items():
        style = replace(ranking.styles[name], size=2.8, hollow=point.least != point.most)
        ends = [place(point.least), min(place(point.most), x.end)]
        dashes = "1 2" if math.isinf(point.most) else ""
        marks.append(Mark(ends, [point.score] * 2, Style(style.colour, 0.8, dashes)))
        marks += _bar(place(point.least), ranking.scores[name], style)
    legend = {name: ranking.styles[name] for name in ranking.order if name in ranking.points}
    if ranking.grid:
        legend = ranking.memory_keys | ranking.model_keys
    legend = {name: replace(style, width=0, size=2.8) for name, style in legend.items()}
    panel = Panel("", x, Axis.over(0, 1, "{:.1f}".format), marks)
    return Chart([panel], x_label, y_label, legend, aspect=0.8)


def _cost_axis(points: list[Point]) -> tuple[Axis, Callable[[float], float]]:
    """The axis, and what gives a cost's place on it."""
    least = min(point.least for point in points)
    most = max(point.least if math.isinf(point.most) else point.most for point in points)
    if not 0 < WIDE_RANGE * least < most:
        return Axis.over(0, most, "{:g}".format), float
    start, end = math.log10(least / 1.5), math.log10(most * 1.5)
    multiples = (1, 3) if end - start < 3 else (1,)
    costs = [n * 10.0**power for power in range(-12, 9) for n in multiples]
    ticks = {math.log10(cost): f"{cost:g}" for cost in costs if start <= math.log10(cost) <= end}
    return Axis(start, end, ticks), math.log10


def curves(
    ranking: Ranking, marks: Mapping[str, list[Mark]], x: Axis, *labels: str, y: Axis = SHARE
) -> Chart:
    """Each condition's marks: a panel for each model of a grid, for all, or for each of many."""
    facets = {name: [name] for name in ranking.order}
    legend: dict[str, Style] = {}
    if ranking.grid:
        facets = {model: list(own.values()) for model, own in ranking.grid.items()}
        legend = ranking.memory_keys
    elif len(facets) <= MOST_OVERLAID:
        facets = {"": ranking.order}
        legend = ranking.styles
    panels = []
    for title, names in facets.items():
        panels.append(Panel(title, x, y, list(chain.from_iterable(map(marks.__getitem__, names)))))
    x_label, y_label = labels
    return Chart(panels, x_label, y_label, legend, aspect=0.7, least_width=76, most_height=145)


def forgetting(ranking: Ranking, found: Accuracy, chance: float | None, *labels: str) -> Chart:
    """Right answers against the delay."""
    end = found.spans[-1].longest
    x = Axis.over(0, max(end, 4), show)
    is_overlaid = bool(ranking.grid) or len(ranking.order) <= MOST_OVERLAID
    marks: dict[str, list[Mark]] = {}
    for index, name in enumerate(ranking.order):
        style = ranking.styles[name]
        nudge = 0.008 * end * (index % 5 - 2) * is_overlaid  # so that the bars stand apart
        marks[name] = []
        xs, ys = [], []
        for span, share in zip(found.spans, found.conditions[name].by_delay, strict=True):
            if share:
                xs.append((span.shortest + span.longest) / 2 + nudge)
                ys.append(share.mean)
                marks[name] += _bar(xs[-1], share, style)
        marks[name].append(Mark(xs, ys, style))
        if chance:
            marks[name].append(Mark([x.start, x.end], [chance] * 2, CHANCE))
    return curves(ranking, marks, x, *labels)


def progress(ranking: Ranking, spent: str, end: float, *labels: str) -> Chart:
    """Mean progress against what was `spent`: "actions" or "spend"."""
    marks = {}
    for name, trials in ranking.results.by_condition().items():
        gains: dict[float, float] = defaultdict(float, {0: 0, end: 0})
        for trial in trials:
            level = 0.0
            for reached in trial.measured.marks:
                gains[getattr(reached, spent)] += (reached.weighted_progress - level) / len(trials)
                level = reached.weighted_progress
        xs = sorted(gains)
        points = list(zip(xs, accumulate(gains[x] for x in xs), strict=True))
        style = ranking.styles[name]
        marks[name] = [_stairs(points, style), Mark([end], [points[-1][1]], style)]
    return curves(ranking, marks, Axis.over(0, end, show), *labels)


def sweep(
    values: list[Any],
    scores: Mapping[str, Mapping[int, Estimate]],
    costs: Mapping[str, Mapping[int, Estimate]],
    ranking: Ranking,
    chance: float | None,
    *labels: str,
) -> Chart:
    """Each condition's score and cost, by the index of the value. `labels` name those three."""
    xs = _places(values)
    span = max(xs) - min(xs)
    ticks = zip(
        xs, [each if isinstance(each, str) else compact(each) for each in values], strict=True
    )
    x = Axis(min(xs) - 0.1 * span, max(xs) + 0.1 * span, dict(sorted(ticks)))
    panels = [Panel(labels[0], x, Axis.over(0, 1, "{:.1f}".format), [])]
    if chance:
        panels[0].marks.append(Mark([x.start, x.end], [chance] * 2, CHANCE))
    place: Callable[[float], float] = float
    every = [cost for own in costs.values() for cost in own.values()]
    if ends := [end or 0 for cost in every for end in cost.interval or [cost.mean]]:
        y, place = _cost_axis([Point(0, end, end) for end in ends])
        panels.append(Panel(labels[1], x, y, []))
    for panel, found, scale in zip(panels, (scores, costs), (float, place), strict=False):
        for number, (name, style) in enumerate(ranking.styles.items()):
            nudge = 0.08 * span * ((number + 0.5) / len(ranking.styles) - 0.5)  # keeps bars apart
            placed = sorted((xs[index] + nudge, dot) for index, dot in found[name].items())
            marks = [Mark([at for at, _ in placed], [dot.mean for _, dot in placed], style)]
            marks += chain.from_iterable(_bar(at, dot, style) for at, dot in placed)
            panel.marks.extend(replace(mark, ys=[*map(scale, mark.ys)]) for mark in marks)
    return Chart(panels, labels[2], legend=ranking.styles, aspect=0.75, least_width=150)


def _places(values: list[Any]) -> list[float]:
    """Numbers on a plain or a logarithmic axis, whichever spreads them more; others in turn."""
    if not all(isinstance(value, int | float) for value in values):
        return list(range(len(values)))
    scales = [values, np.log(values).tolist()] if min(values) > 0 else [values]
    return max(scales, key=lambda xs: np.diff(sorted(xs)).min() / np.ptp(xs))


def routes(ranking: Ranking, trials: list[TrialResult], repeated: str) -> Chart | None:
    """A panel for each trial on each of the busiest maps. Null with no coordinates."""
    visits: Counter[Map] = Counter()
    tiles: dict[Map, list[Tile]] = defaultdict(list)
    for move, count in chain.from_iterable(trial.measured.moves.items() for trial in trials):
        visits[move.map] += count
        tiles[move.map] += [move.origin, move.target]
    panels = []
    for trial, (place, _) in product(trials, visits.most_common(MOST_MAPS)):
        x, y = (np.min(tiles[place], axis=0) + np.max(tiles[place], axis=0)) / 2
        reach = max((np.ptp(tiles[place], axis=0) + 2) / [3, 2]) / 2
        box = Axis(x - 3 * reach, x + 3 * reach), Axis(y + 2 * reach, y - 2 * reach)
        marks = []
        for move, count in sorted(trial.measured.moves.items(), key=lambda each: each[0].repeated):
            if move.map == place:
                colour = INK if move.repeated else ranking.styles[trial.condition].colour
                xs, ys = zip(move.origin, move.target, strict=True)
                marks.append(Mark(xs, ys, Style(colour, min(4, 1 + math.log(count)))))
        panels.append(Panel(f"{trial.condition}, {place[0]}.{place[1]}", *box, marks))
    legend = {repeated: Style(INK, 2)}
    if panels:
        return Chart(panels, legend=legend, aspect=2 / 3, most_height=WIDE)
    return None


def learning(ranking: Ranking, perfect: str, *labels: str) -> Chart:
    """The mean actions of each day on `rounds`, beside those of a courier who forgets nothing."""
    by_condition = {}
    for name, trials in ranking.results.by_condition().items():
        by_condition[name] = [trial.measured.days for trial in trials if trial.measured.days]
    regions = [days.region for days in by_condition[ranking.order[0]]]
    best = np.mean([perfect_days(region).curve for region in regions], axis=0).tolist()
    xs = range(1, len(best) + 1)
    marks = {}
    for name, own in by_condition.items():
        means = np.mean([days.curve for days in own], axis=0).tolist()
        marks[name] = [Mark(xs, means, ranking.styles[name]), Mark(xs, best, CHANCE)]
    highest = max(ACTIONS_A_DAY, *(max(mark.ys) for mark, _ in marks.values()))
    x = Axis.over(1, len(best), show)
    chart = curves(ranking, marks, x, *labels, y=Axis.over(0, highest, show))
    return replace(chart, legend=chart.legend | {perfect: CHANCE})


def walks(ranking: Ranking, trials: list[TrialResult], detour: str, washed_out: str) -> Chart:
    """A panel for each trial, with the roads of its region."""
    panels = []
    for trial in trials:
        days = trial.measured.days
        assert days, "each trial of `rounds` has them"
        region = days.region
        detours = Counter(move.road for each in trial.measured.detours for move in each.walked)
        layers = {ranking.styles[trial.condition].colour: (days.walked, 1), INK: (detours, 0.45)}
        scale = min(1, 3 / math.sqrt(region.width))
        marks: list[Mark] = []
        for place, roads in enumerate(region.roads):
            for there in filter(place.__lt__, roads.values()):  # each road once
                ends = region.map(place), region.map(there)
                xs, ys = zip(*ends, strict=True)
                marks.insert(0, Mark(xs, ys, UNWALKED))  # under every walk
                for colour, (counts, share) in layers.items():
                    if count := counts[frozenset(ends)]:
                        width = scale * share * (1 + math.sqrt(count))
                        marks.append(Mark(xs, ys, Style(colour, width)))
                if region.washed_out_on(place, there):
                    marks.append(Mark([sum(xs) / 2], [sum(ys) / 2], WASHED_OUT))
        box = Axis(-0.5, region.width - 0.5), Axis(region.width - 0.5, -0.5)
        title = f"{trial.condition}: {trial['detour_actions']} avoidable"
        panels.append(Panel(title, *box, marks))
    return Chart(panels, legend={detour: Style(INK, 1.5), washed_out: WASHED_OUT}, aspect=1)
