"""The report's sections on conditions, differences, progress, cost, routes and trials."""

from dataclasses import dataclass, replace

from parcelrun.analysis.comparisons import (
    AT_EQUAL_ACTIONS,
    Comparison,
    ConditionSummary,
    ErrorTally,
    tally_errors,
)
from parcelrun.analysis.metrics import FIRST_COLUMNS, ActionClasses, Cell, columns_of
from parcelrun.analysis.results import Results, TrialResult, total
from parcelrun.analysis.stats import FEWEST_PAIRS
from parcelrun.analysis.summary import OnFrontier, StudySummary, frontier, points
from parcelrun.evidence.plan import Plan
from parcelrun.evidence.study import SetupSpend
from parcelrun.evidence.trace import frame_path
from parcelrun.games.registry import traits_of
from parcelrun.report import figures
from parcelrun.report.headline import confidence
from parcelrun.report.tables import (
    SIDE_BY_SIDE,
    UNKNOWN,
    Gallery,
    Plot,
    Section,
    Table,
    Wording,
    by_condition,
    counted,
    interval,
    money,
    money_between,
    percent,
    show,
    wording_of,
    words,
)

MEMORY_ROWS = {
    "memory_tokens": "Tokens added to requests",
    "memory_token_cost": "Their cost, outside lookups",
    "lookups": "Lookups",
    "lookup_cost": "Cost of lookups",
}
MEMORY_NOTE = (
    "Costs are in US dollars, and are part of the total. The tokens are an estimate: each call's "
    "input count, times the share of its request that memory took, at four characters a token. "
    "That share is the policy's instructions, its fields in the schema, and its entries and "
    "pictures. Their cost is the same share of the call's input cost. A lookup costs a whole "
    "further call. A policy's own calls include its helper calls and charges. The sum leaves out "
    "the tokens that the model spends on writing to memory, which count as output."
)
DIFFERENCES_TITLE = "Paired differences"
READINGS = (
    "The reading follows the Holm p, which is adjusted for the other comparisons; no interval is. "
    "“Size uncertain” means that chance is unlikely to explain the pairs, yet the interval holds "
    "0, because it allows for a rare extreme pair that the study may have missed. “Not shown” is "
    "no proof of equality."
)
METHODS = (
    "Sign-flip tests on pairs; McNemar's for completion. Only the primary metric was chosen in "
    "advance. The last interval is narrower, and holds only if the differences are symmetric about "
    "their mean; a metric with no limit has no other."
)
UNPLANNED = (
    "A comparison marked “no” was not planned together: no study named it in advance, and it may "
    "have been chosen after the results were seen."
)
MOST_IN_CARDS = 2
PAGE_COLUMNS = {  # after the trial, its stop and its score
    "milestones": "Milestones",
    "actions": "Actions",
    "calls": "Calls",
    "invalid_outputs": "Invalid",
    "repeats": "Repeats",
    "total_cost": "Cost ($)",
    "cost_per_milestone": "$ per milestone",
}
COST_PARTS = ["input_cost", "image_cost", "output_cost", "retry_cost", "memory_cost"]
LABELS = {"memory_cost": "Memory calls"}  # the column is not all that memory costs
USAGE = ["uncached_cost", "cached_share", "calls", "input_tokens", "output_tokens"]


@dataclass(frozen=True)
class Card:
    """One question, answered for each condition."""

    question: str
    measure: str
    answers: list[tuple[str, str]]  # the figure, and a line under it


def opening(results: Results, summary: StudySummary) -> Section:
    """The tables and the plot that follow the first paragraph."""
    section = Section("Overview", [overview_table(results, summary)])
    if plot := figures.frontier_plot(results, summary):
        section.blocks.append(plot)
    if table := primary_table(summary):
        section.blocks.append(table)
    return section


def cards(results: Results, summary: StudySummary) -> list[Card]:
    """The four answers, or none if there are too many conditions for them."""
    conditions = list(summary.conditions.values())
    if len(conditions) > MOST_IN_CARDS:
        return []
    wastes = [_waste(tally_errors(trials)) for trials in results.by_condition().values()]
    wording = wording_of(results.plan)
    return [
        Card(wording.how_well, wording.score, [_score(own, wording) for own in conditions]),
        Card("At what cost?", "per milestone", list(map(_cost, conditions))),
        Card("In how many actions?", "per milestone", list(map(_actions, conditions))),
        Card("What did memory failures waste?", "actions per trial", wastes),
    ]


def overview_table(results: Results, summary: StudySummary) -> Table:
    """A row for each condition. It names the model and the memory where the ids do not."""
    metric = summary.primary_metric
    placed = points(summary)
    on_frontier = frontier(placed) if len(placed) > 1 else {}
    rows: list[list[Cell]] = []
    conditions = results.conditions
    for condition in conditions:
        own = summary.conditions[condition.id]
        score = own.mean(metric)
        bounds = own.primary_interval
        rows.append(
            [
                condition.id,
                None if score is None else f"{score:.3f}",
                f"{bounds[0]:.2f} to {bounds[1]:.2f}" if bounds else None,
                None if own.completed is None else f"{own.completed} of {own.trials}",
                own.mean("actions"),
                _cost_per_trial(own),
                on_frontier.get(condition.id),
                f"{condition.model.provider}:{condition.model.name}",
                condition.memory,
            ]
        )
    perfect = wording_of(results.plan).perfect.capitalize()
    shown = ["Condition", words(metric), "95% interval", perfect, "Actions", "Cost"]
    columns = [*shown, "Frontier", "Model", "Memory"]
    if on_frontier:
        shown.append("Frontier")
    if not results.blind and _needs_naming({each.id: each.model.name for each in conditions}):
        shown.append("Model")
    if not results.blind and _needs_naming({each.id: each.memory for each in conditions}):
        shown.append("Memory")
    note = _overview_note(summary, on_frontier)
    table = Table("overview", "Each condition", columns, rows, note).only(shown)
    if any(None in row for row in table.rows):
        return replace(table, note=f"{note} A dash is unknown.")
    return table


def _overview_note(summary: StudySummary, on_frontier: dict[str, OnFrontier]) -> str:
    """How to read the table, with no word on what it does not hold."""
    sentences = [f"Means per trial, over {counted(summary.complete_pairs, 'complete pair')}."]
    if summary.complete_pairs < FEWEST_PAIRS:
        sentences.append(f"An interval needs {FEWEST_PAIRS} pairs.")
    else:
        sentences.append("An interval allows for a rare extreme trial.")
        if summary.against_baseline:
            sentences.append("Conditions whose intervals overlap can still differ pair by pair.")
    if on_frontier:
        sentences.append(
            "A condition is on the frontier unless another scores more at no more cost, or as "
            "much for less."
        )
        if "perhaps" in on_frontier.values():
            sentences.append("“Perhaps” turns on a cost that is known only between bounds.")
        if len(on_frontier) < len(summary.conditions):
            sentences.append(
                "A condition with no known cost is left out, though it might change the frontier."
            )
    return " ".join(sentences)


def _needs_naming(settings: dict[str, str]) -> bool:
    """Whether a setting, given by each condition's id, varies in a way that the ids do not show."""
    varies = len(set(settings.values())) > 1
    return varies and not all(value in id for id, value in settings.items())


def _cost_per_trial(own: ConditionSummary) -> str | None:
    if own.cost_upper is None and not own.cost_lower:
        return None
    return money_between(own.mean("cost_lower"), own.mean("cost_upper"))


def _score(own: ConditionSummary, wording: Wording) -> tuple[str, str]:
    if own.completed is None:
        return UNKNOWN, ""
    perfect = f"{own.completed} of {own.trials} {wording.perfect}"
    return percent(own.mean("weighted_progress")), perfect


def _cost(own: ConditionSummary) -> tuple[str, str]:
    if own.cost_lower is None:
        return UNKNOWN, "no price is known" if own.trials else ""
    spend = money_between(own.cost_lower, own.cost_upper)
    return money_between(*own.cost_per_milestone_bounds), f"{spend} in all"


def _actions(own: ConditionSummary) -> tuple[str, str]:
    actions = own.mean("actions")
    return show(own.actions_per_milestone), "" if actions is None else f"{actions:,.0f} per trial"


def _waste(tally: ErrorTally) -> tuple[str, str]:
    confirmed = counted(tally.confirmed, "confirmed error")
    if tally.settled:
        return show(tally.recovery_actions), confirmed
    candidates = tally.standings["candidate"]
    waiting = f"{counted(candidates, 'candidate')} unjudged" if candidates else "not judged"
    if not tally.confirmed:
        return UNKNOWN, waiting
    return f"≥ {show(tally.recovery_actions)}", f"{confirmed}; {waiting}"


def progress(results: Results, summary: StudySummary) -> Section:
    """How far each condition got, against actions and against money."""
    section = Section("Progress", [_conditions_table(summary, wording_of(results.plan))])
    if any(own.completed is None for own in summary.conditions.values()):
        return section
    if not results.plan.scenario.listed_milestones:  # the game sets when each of them comes
        return section
    caption = (
        "Verified progress against actions. Thick lines are means, and any thin ones are trials. "
        "A trial keeps its level after it stops."
    )
    section.blocks.append(Plot("progress-actions", caption, figures.progress(results, False)))
    if summary.spend_lower:
        caption = "The same progress against known spend."
        section.blocks.append(Plot("progress-spend", caption, figures.progress(results, True)))
    section.blocks.append(_milestones(results.plan, summary))
    return section


def _conditions_table(summary: StudySummary, wording: Wording) -> Table:
    """The main figures of each condition."""
    cells = {name: _condition_cells(own, wording) for name, own in summary.conditions.items()}
    note = "A range follows each median. Per-milestone figures are ratios of sums over all trials."
    return by_condition("conditions", "The conditions", cells, note)


def _condition_cells(own: ConditionSummary, wording: Wording) -> dict[str, Cell]:
    perfect = wording.perfect.capitalize()
    cells: dict[str, Cell] = {"Trials": own.trials, perfect: own.completed}
    if own.completion_interval:
        low, high = map(percent, own.completion_interval)
        cells[perfect] = f"{own.completed} (95%: {low} to {high})"
    cells[wording.nothing.capitalize()] = own.zero_progress
    for metric in ("milestones", "progress_area", "actions", "repeat_overhead", "total_cost"):
        label = f"{words(metric)}, median"
        cells[label] = None
        if spread := own.metrics[metric]:
            style = money if metric == "total_cost" else show
            cells[label] = f"{style(spread.median)} ({style(spread.low)} to {style(spread.high)})"
    cells["Actions per milestone"] = own.actions_per_milestone
    cells["Cost in all"] = money_between(own.cost_lower, own.cost_upper)
    cells["Cost per milestone"] = money_between(*own.cost_per_milestone_bounds)
    return cells


def _milestones(plan: Plan, summary: StudySummary) -> Table:
    cells: dict[str, dict[str, Cell]] = {}
    for name, own in summary.conditions.items():
        cells[name] = {}
        for id, (mean, error) in own.actions_to.items():
            cells[name][id] = f"{mean:.1f} ± {error:.1f}" if own.trials > 1 else f"{mean:.1f}"
    note = (
        "The mean, ± its standard error if there are several trials. A trial that never got there "
        f"counts as {plan.max_actions}."
    )
    title = "Actions to each milestone"
    if len(cells) > SIDE_BY_SIDE:
        return by_condition("milestones", title, cells, note)
    rows: list[list[Cell]] = []
    for milestone in plan.scenario.listed_milestones:
        times = [times[milestone.id] for times in cells.values()]
        rows.append([milestone.id, milestone.weight, *times])
    return Table("milestones", title, ["Milestone", "Weight", *cells], rows, note)


def differences(results: Results, summary: StudySummary) -> Section:
    """Each comparison, on every metric."""
    compared = summary.against_baseline
    if not compared:
        return Section(DIFFERENCES_TITLE, [])
    primary = summary.primary_metric
    labels = {primary: words(primary), "actions": "Actions", "total_cost": "Cost (US dollars)"}
    caption = (
        "Dots are pairs and diamonds their mean. With six pairs or more, a thin line is the "
        f"{confidence(summary.level)} interval, and a thick one the interval if the differences "
        "are symmetric."
    )
    plot = Plot("differences", caption, figures.differences(compared, labels))
    return Section(DIFFERENCES_TITLE, [plot, _tests(compared, primary), _pairs(compared)])


def primary_table(summary: StudySummary) -> Table | None:
    """The primary metric of each comparison. Null where the first paragraph says it all."""
    compared = summary.against_baseline
    metric = summary.primary_metric
    if not any(metric in comparison.metrics for comparison in compared):
        return None
    if len(compared) == 1 and compared[0].planned:
        return None
    rows: list[list[Cell]] = []
    for comparison in compared:
        if metric in comparison.metrics:
            tested = _tested(comparison, metric, metric)
            rows.append([comparison.name, *tested, comparison.varied, _planned(comparison)])
    shown = ["Comparison", "Mean", f"{confidence(summary.level)} interval", "Holm p", "Reading"]
    note = READINGS
    if len({comparison.varied for comparison in compared}) > 1:
        shown.append("Differ in")
    if not all(comparison.planned for comparison in compared):
        shown.append("Planned")
        note += f" {UNPLANNED}"
    columns = ["Comparison", *_tested_columns(summary.level), "Differ in", "Planned"]
    title = f"Differences in {words(metric).lower()}"
    return Table("primary-differences", title, columns, rows, note).only(shown)


def comparisons_table(summary: StudySummary, is_joint: bool = False) -> Table:
    """comparisons.csv: a row for each metric of each comparison. A joint one adds `planned`."""
    rows: list[list[Cell]] = []
    for comparison in summary.against_baseline:
        for metric in _primary_first(comparison, summary.primary_metric):
            paired = comparison.metrics[metric]
            low, high = paired.main_interval or (None, None)
            row: list[Cell] = [comparison.condition, comparison.baseline, metric, paired.pairs]
            row += [paired.mean, low, high, paired.p, comparison.p_adjusted.get(metric)]
            rows.append([*row, int(comparison.planned)])
    columns = ["condition", "baseline", "metric", "pairs", "difference", "low", "high"]
    columns += ["p", "p_adjusted"]
    table = Table("comparisons", "Comparisons", [*columns, "planned"], rows)
    return table if is_joint else table.only(columns)


def _primary_first(comparison: Comparison, primary: str) -> list[str]:
    return sorted(comparison.metrics, key=lambda name: (name != primary, name != AT_EQUAL_ACTIONS))


def _tests(compared: list[Comparison], primary: str) -> Table:
    rows: list[list[Cell]] = []
    for comparison in compared:
        for metric in _primary_first(comparison, primary):
            label = f"{words(metric)} (primary)" if metric == primary else words(metric)
            symmetric = interval(comparison.metrics[metric].interval)
            tested = [*_tested(comparison, metric, primary), symmetric]
            rows.append([comparison.name, label, *tested, _planned(comparison)])
    alpha = compared[0].level
    if_symmetric = f"{confidence(alpha)} if symmetric"
    columns = ["Comparison", "Metric", *_tested_columns(alpha), if_symmetric, "Planned"]
    shown = list(columns)
    title = "Every metric"
    note = f"{READINGS} {METHODS}"
    if len(compared) == 1:
        shown.remove("Comparison")
        title = compared[0].name
    if all(comparison.planned for comparison in compared):
        shown.remove("Planned")
    else:
        note += f" {UNPLANNED}"
    return Table("differences", title, columns, rows, note).only(shown)


def _tested_columns(alpha: float) -> list[str]:
    bounds = f"{confidence(alpha)} interval"
    return ["Mean", "Reading", bounds, "Holm p", "Higher / tied / lower", "p"]


def _tested(comparison: Comparison, metric: str, primary: str) -> list[Cell]:
    paired = comparison.metrics[metric]
    return [
        paired.mean,
        _reading(comparison, metric, primary),
        interval(paired.bounded_interval),
        comparison.p_adjusted.get(metric),
        f"{paired.higher} / {paired.ties} / {paired.lower}",
        paired.p,
    ]


def _reading(comparison: Comparison, metric: str, primary: str) -> str:
    """What a row shows, and why where its interval and its p seem to disagree."""
    paired = comparison.metrics[metric]
    direction = comparison.direction(metric)
    if paired.p is None:
        return "not tested"
    if not direction:
        return "not shown after Holm" if paired.p < comparison.level else "not shown"
    side = "higher" if direction > 0 else "lower"
    if metric == primary and not comparison.lead(metric):
        return f"{side}, but not at equal actions"
    return f"{side}, size uncertain" if paired.holds_zero else side


def _planned(comparison: Comparison) -> str:
    return "yes" if comparison.planned else "no"


def _pairs(compared: list[Comparison]) -> Table:
    columns = ["Comparison", *map(words, compared[0].pairs[0])]
    rows: list[list[Cell]] = []
    for comparison in compared:
        rows += [[comparison.name, *pair.values()] for pair in comparison.pairs]
    if len(compared) == 1:
        return Table("pairs", "Each pair", columns[1:], [row[1:] for row in rows])
    return Table("pairs", "Each pair", columns, rows)


def cost(results: Results, summary: StudySummary) -> Section:
    """What each condition cost, and why one cost more."""
    section = Section("Cost", [])
    if summary.spend_lower is not None:
        spend = money_between(summary.spend_lower, summary.spend_upper)
        text = f"All trials, the excluded too, cost {spend}."
        if any("derived" in (trial.metrics.costs.cost_source or "") for trial in results.trials):
            text += " That comes from token counts at the frozen prices, and a bill may differ."
        section.blocks.append(text)
    if summary.setup:
        section.blocks.append(_setup_cost(summary.setup))
    if not results.complete:
        return section
    bounds = [] if summary.spend_lower == summary.spend_upper else ["cost_lower", "cost_upper"]
    has_helpers = any(condition.helpers for condition in results.plan.conditions)
    helping = ["helper_calls", "helper_cost"] if has_helpers else []
    cells = {}
    for name, own in summary.conditions.items():
        cells[name] = _means(own, ["total_cost", *bounds, *COST_PARTS, *USAGE, *helping])
        cells[name]["Cost per milestone"] = own.cost_per_milestone
        cells[name]["its 95% interval"] = interval(own.cost_per_milestone_interval)
    note = (
        "US dollars. The parts cover the calls whose cost is known. Retry cost includes repairs "
        "and lost decisions. Memory calls are lookups and a policy's own calls: what memory adds "
        "to other requests is in the input and image costs. "
        "A dash is unknown, or not counted apart."
    )
    if has_helpers:
        note += (
            " Helper calls go to helper models, and are counted apart from the other calls. Their "
            "cost is already in the parts: a policy's is in the memory calls."
        )
    section.blocks.append(by_condition("cost", "Mean per trial", cells, note))
    if any(condition.has_store for condition in results.plan.conditions):
        section.blocks.append(_memory_table(summary))
    explained = [comparison for comparison in summary.against_baseline if comparison.cost_gap]
    caption = "The gap in known cost per trial, by its parts"
    if len(explained) == 1:
        section.blocks.append(Plot("cost-gap", f"{caption}.", figures.cost_gap(explained[0])))
    elif explained:
        parts = max((comparison.cost_gap for comparison in explained), key=len)
        gaps = {}
        for each in explained:
            gaps[each.name] = {words(p): round(each.cost_gap.get(p, 0), 9) for p in parts}
        note = "US dollars."
        section.blocks.append(by_condition("cost-gap", caption, gaps, note))
    return section


def _setup_cost(setup: SetupSpend) -> str:
    calls = f"Live checks and earlier attempts made {counted(setup.calls, 'call')}"
    if setup.spend.upper is None and not setup.spend.lower:
        return f"{calls} outside the trials, at no known price."
    return f"{calls} outside the trials, for {money_between(setup.spend.lower, setup.spend.upper)}."


def _memory_table(summary: StudySummary) -> Table:
    """What each condition paid for its memory, as a mean per trial."""
    cells = {}
    for name, own in summary.conditions.items():
        cells[name] = {label: own.mean(column) for column, label in MEMORY_ROWS.items()}
        if any(each.mean("helper_calls") for each in summary.conditions.values()):
            cells[name]["Helper calls, a plug-in model's included"] = own.mean("helper_calls")
        cells[name]["Cost of the policy's own calls"] = _own_calls_cost(own)
        cells[name]["Sum"] = own.mean("memory_total_cost")
    return by_condition("memory-cost", "What memory cost, per trial", cells, MEMORY_NOTE)


def _own_calls_cost(own: ConditionSummary) -> float | None:
    """The mean cost of the calls that only memory made necessary, but for lookups."""
    all_calls = own.mean("memory_cost")
    lookups = own.mean("lookup_cost")
    if all_calls is None or lookups is None:
        return None
    return max(0.0, round(all_calls - lookups, 9))


def _means(own: ConditionSummary, columns: list[str]) -> dict[str, Cell]:
    return {LABELS.get(column, words(column)): own.mean(column) for column in columns}


def routes(results: Results, summary: StudySummary) -> Section:
    """Where the actions went, and the routes of the pair that repeated most."""
    if not results.complete:
        return Section("Routes", [])
    classes = columns_of(ActionClasses)
    cells = {name: _means(own, classes) for name, own in summary.conditions.items()}
    for name, trials in results.by_condition().items():
        if not any(trial.metrics.errors.memory_judge for trial in trials):
            cells[name][words("recovery_actions")] = None
        if not traits_of(results.plan).reads_screens:
            cells[name][words("battle_actions")] = None
    note = (
        "Each action falls in the first class that fits. A lost decision has no effect. "
        "A dash means not judged."
    )
    table = by_condition("actions", "Where the actions went, per trial", cells, note)
    section = Section("Routes", [table])
    pair = max(results.complete, key=lambda pair: total(pair, "repeated_actions") or 0)
    if not results.plan.scenario.listed_milestones:  # the game moves the player itself
        return section
    if figure := figures.routes(pair[:SIDE_BY_SIDE]):
        caption = (
            f"The busiest maps of pair {pair[0].slot.pair.number}; no pair has more repeated "
            f"actions. Thicker lines were walked more often.{_only_the_first(pair)}"
        )
        section.blocks.append(Plot("routes", caption, figure))
    return section


def _only_the_first(pair: list[TrialResult]) -> str:
    return f" The first {SIDE_BY_SIDE} conditions are shown." if len(pair) > SIDE_BY_SIDE else ""


def frames(results: Results, summary: StudySummary) -> Section:
    """The screenshot of each milestone, in one pair."""
    pair = next((pair for pair in results.complete if total(pair, "milestones")), None)
    ids = [milestone.id for milestone in results.plan.scenario.listed_milestones]
    if pair is None or not ids:
        return Section("Milestone frames", [])
    rows = {}
    for trial in pair[:SIDE_BY_SIDE]:
        cells: dict[str, tuple[bytes | None, str]] = dict.fromkeys(ids, (None, "not reached"))
        for mark in trial.measured.marks:
            cells[mark.milestone] = (picture(results, trial, mark.frame), f"action {mark.actions}")
        rows[trial.name] = list(cells.values())
    note = (
        f"The evidence for the first pair that made progress.{_only_the_first(pair)} "
        "The viewer shows every trial."
    )
    return Section("Milestone frames", [note, Gallery(ids, rows)])


def shows_frames(results: Results) -> bool:
    """Whether the report may hold pictures of the game."""
    return results.plan.built_in or not results.public


def picture(results: Results, trial: TrialResult, frame: str) -> bytes | None:
    """The PNG of a trial's frame. Null if it is missing, or may not be shown."""
    path = frame_path(trial.folder, frame)
    return path.read_bytes() if shows_frames(results) and path.exists() else None


def trials_table(results: Results) -> Table:
    """trials.csv."""
    rows = results.rows()
    columns = list(FIRST_COLUMNS)
    if rows:
        columns += [name for name in rows[0] if name not in FIRST_COLUMNS]
    return Table("trials", "Trials", columns, [[row[name] for name in columns] for row in rows])


def repeats_table(results: Results) -> Table:
    """repeats.csv."""
    columns = ["trial", "start", "end", "length", "count", "exit_action", "certain"]
    rows: list[list[Cell]] = []
    for trial in results.trials:
        for repeat in trial.measured.repeats:
            span = [repeat.start, repeat.end, repeat.length, repeat.count]
            rows.append([trial.name, *span, repeat.exit_action, int(repeat.certain)])
    return Table("repeats", "Repeated routes", columns, rows)


def trials(results: Results, summary: StudySummary) -> Section:
    """Every trial, begun or planned, and why any is left out."""
    rows = results.rows()
    begun = {(row["pair"], row["condition"]) for row in rows}
    for number in range(1, summary.planned_pairs + 1):
        planned = [name for name in results.names if (number, name) not in begun]
        rows += [{"trial": f"p{number:02}-{name}", "stop_reason": "planned"} for name in planned]
    metric = summary.primary_metric
    shown = {"trial": "Trial", "stop_reason": "Stop", metric: words(metric), **PAGE_COLUMNS}
    cells = [[row.get(name) for name in shown] for row in rows]
    note = "trials.csv has every metric."
    table = Table("each-trial", "Each trial", list(shown.values()), cells, note)
    excluded: list[list[Cell]] = []
    for trial in results.trials:
        if reason := summary.exclusions.get(trial.name):
            excluded.append([trial.name, trial.metrics.costs.cost_lower, reason])
    if not excluded:
        return Section("Trials", [table, "No trial is excluded."])
    columns = ["Trial", "Known cost ($)", "Reason"]
    return Section("Trials", [table, Table("exclusions", "Exclusions", columns, excluded)])
