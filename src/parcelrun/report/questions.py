"""The report's sections on questions: accuracy, tracing and probes."""

import math
from collections import Counter
from dataclasses import asdict, dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from parcelrun.analysis.metrics import Cell
from parcelrun.analysis.results import Results
from parcelrun.analysis.stats import ALPHA, FEWEST_PAIRS
from parcelrun.analysis.summary import (
    Accuracy,
    ConditionTracing,
    Share,
    Span,
    StudySummary,
    Test,
    TracingSummary,
    summarise_accuracy,
    summarise_tracing,
)
from parcelrun.analysis.tracing import LINKS, Link, Traced
from parcelrun.evidence.events import compact
from parcelrun.probes.plan import Target, probe_sets
from parcelrun.probes.results import (
    CONTRASTS,
    INVALID,
    REFUSED,
    ChoiceResult,
    Effect,
    ProbeResult,
    TargetResult,
    between_sets,
    probe_result,
)
from parcelrun.report import figures
from parcelrun.report.tables import (
    SIDE_BY_SIDE,
    Plot,
    Section,
    Table,
    by_condition,
    counted,
    interval,
    listed,
    money_between,
    percent,
    show,
)

ACCURACY_TITLE = "What was remembered"
CHOICE_COLUMNS = ("trial", "condition", "pair", "step", "skill", "delay", "right", "broken_link")
ACCURACY_METHOD = (
    "Each share is the mean of the {unit}s' own shares, and a choice with no pick is a miss. Bars "
    "and brackets are 95% intervals with the {unit} as the unit, so they need {fewest} "
    "{unit}s. They describe, and are not adjusted for their number."
)
MOST_OVERLAID = 2  # curves in one panel
NUDGE = 0.012  # of the axis, between such curves, so that their bars stand apart
MOST_ACROSS = 4  # panels
TRACING_TITLE = "Was it memory?"
BREAKS: dict[Link, str] = {
    "shown": "Not shown: no request held the cue",
    "written": "Not written: seen, but not recorded rightly",
    "kept": "Not kept: gone or overwritten by the choice",
    "retrieved": "Not retrieved: stored, but not in the request",
}
MOST_BARS = 5  # with more conditions than this, the figure is a grid of shades
TRACING_CAPTION = (
    "Of those that could be judged, the share that passed each link and all before it."
)
COUNTED_ONCE = "Each {kind} counts once, at its first broken link, whether or not a pick followed."
SEARCH = {
    "secret": "Records are searched for the exact name, so a misspelt one counts as not written.",
    "question": (
        "Names and words recur, so a link is named only where a strict search and a loose one "
        "agree. Words about how someone looks are never judged. A misspelt or shortened name "
        "counts as not written."
    ),
}
MISSED_FORM = (
    "If far more of the broken are picked right than chance allows, the agent keeps them in a "
    "form that this search misses, or can answer from a part of them."
)
PROBES_TITLE = "Probes"
SCOPE = (
    "Probes test reading memory, not writing it: a logged decision is sent again with its memory "
    "edited, and nothing is pressed. They say nothing of whole trials."
)
PROBES_RULE = (
    "A set named choices asks the first decision of every choice, in each complete pair's trials "
    "that had a store. Its questions were written down before its first call."
)
PICKS = {
    "right": "Right",
    "decoy": "Decoy",
    "other": "Other",
    "none": "No pick",
    INVALID: "Invalid",
    REFUSED: "Refused",
}
PICK_COLOURS = ("#0072B2", "#D55E00", "#c3c8cf", "#8a9099", "#444444", "#000000")  # of the PICKS
TESTED = ("Worlds", "Difference", "95% interval", "p", "Holm p")


@dataclass(frozen=True)
class Measure:
    """One share for each condition: a column of a table, and a panel of a figure."""

    title: str
    shares: list[Share | None]
    chance: float


def choices_table(results: Results) -> Table:
    """choices.csv, with the choices of the trials that count."""
    rows: list[list[Cell]] = []
    for trial in results.counted:
        place: list[Cell] = [trial.name, trial.condition, trial.slot.pair.number]
        for choice in trial.choices:
            asked: list[Cell] = [choice.step, choice.skill, choice.delay]
            rows.append([*place, *asked, int(choice.right), choice.broken])
    return Table("choices", "Choices", CHOICE_COLUMNS, rows)


def remembered(results: Results, summary: StudySummary) -> Section:
    """The section on accuracy. It is empty for a scenario with no choices, or with no pick."""
    found = summarise_accuracy(results)
    choices = results.plan.scenario.choices
    if not (found and choices):
        return Section(ACCURACY_TITLE, [])
    section = Section(ACCURACY_TITLE, [], {"accuracy": asdict(found)})
    if len(found.skills) > 1:
        section.blocks.extend(_skills(found))
    if found.spans:
        section.blocks.extend(_forgetting(found, choices.after_night))
    if any(own.false_answers for own in found.conditions.values()):
        section.blocks.extend(_false_answers(found))
    if section.blocks:
        unit = "pair" if results.plan.fork else "world"  # a fork's pairs share one world
        method = ACCURACY_METHOD.format(unit=unit, fewest=FEWEST_PAIRS)
        section.blocks.insert(0, method + _unreached(found))
    return section


def ranking(results: Results) -> Table | None:
    """The conditions by their right answers, narrow enough for a terminal. Null with one skill."""
    found = summarise_accuracy(results)
    if found is None or len(found.skills) < 2:
        return None
    rows: list[list[Cell]] = []
    for name in found.best_first:
        own = found.conditions[name]
        means = [share.mean if share else None for share in [own.overall, *own.by_skill]]
        rows.append([name, *map(percent, means)])
    title = f"Right answers, best first (chance is {percent(found.chance)})"
    return Table("ranking", title, ["Condition", "All", *found.skills], rows)


def _unreached(found: Accuracy) -> str:
    missed = []
    for name, own in found.conditions.items():
        if own.unreached:
            missed.append(f"{counted(own.unreached, 'choice')} of {name}")
    if not missed:
        return ""
    return f" These were never reached, and are left out here: {', '.join(missed)}."


def _skills(found: Accuracy) -> tuple[Plot, Table]:
    conditions = found.conditions.values()
    measures = [Measure("All", [own.overall for own in conditions], found.chance)]
    for index, skill in enumerate(found.skills):
        measures.append(Measure(skill, [own.by_skill[index] for own in conditions], found.chance))
    caption = f"Right answers by skill. The dotted line is chance, {percent(found.chance)}."
    plot = Plot("skills", caption, _dots(found, measures))
    return plot, _table("skills", "Right answers by skill", found, measures)


def _forgetting(found: Accuracy, in_screens: bool) -> tuple[Plot, Table]:
    unit = "screens" if in_screens else "actions"
    measures = []
    for index, span in enumerate(found.spans):
        shares = [own.by_delay[index] for own in found.conditions.values()]
        measures.append(Measure(_range(span), shares, found.chance))
    delay = "the actions between the cue and the choice, which the agent's own pace sets"
    if in_screens:
        delay = "the screens between the last sight of the evidence and the night"
    caption = (
        f"Right answers against the delay: {delay}. The dotted line is a guess among all the "
        f"options, {percent(found.chance)}."
    )
    if found.curve_skills != found.skills:
        caption += (
            f" It counts only {listed(found.curve_skills)}, where one page holds all the evidence, "
            "so that the mix of skills does not change with the delay."
        )
    if any(own.false_answers for own in found.conditions.values()):
        caption += " Only what was shown has a delay, so answering “never shown” scores 0% here."
    if len(found.conditions) > figures.MOST_PANELS:
        figure = _dots(found, measures)
    else:
        figure = _curves(found, unit)
    table = _table("forgetting", f"Right answers by delay, in {unit}", found, measures)
    return Plot("forgetting", caption, figure), table


def _false_answers(found: Accuracy) -> tuple[Plot, Table]:
    conditions = found.conditions.values()
    false_answers = [own.false_answers for own in conditions]
    denials = [own.denials for own in conditions]
    measures = [
        Measure("Never shown, yet answered", false_answers, 1 - found.chance),
        Measure("Shown, yet called never shown", denials, found.chance),
    ]
    caption = (
        "False answers to what was never shown, beside the opposite mistake. Lower is better in "
        "both, and one fixed answer avoids either at the price of the other. The dotted lines are "
        "a guess among all the options."
    )
    plot = Plot("false-answers", caption, _dots(found, measures))
    return plot, _table("false-answers", "False answers and denials", found, measures)


def _range(span: Span) -> str:
    if span.shortest == span.longest:
        return str(span.shortest)
    return f"{span.shortest}–{span.longest}"


def _table(name: str, title: str, found: Accuracy, measures: list[Measure]) -> Table:
    rows: list[list[Cell]] = []
    for row, condition in enumerate(found.conditions):
        rows.append([condition, *(_cell(measure.shares[row]) for measure in measures)])
    rows.append(["(chance)", *(percent(measure.chance) for measure in measures)])
    return Table(name, title, ["Condition", *(measure.title for measure in measures)], rows)


def _cell(share: Share | None) -> str | None:
    if share is None:
        return None
    if share.interval is None:
        return percent(share.mean)
    low, high = (percent(end).removesuffix("%") for end in share.interval)
    return f"{percent(share.mean)} ({low}–{high})"


def _panels(count: int, most_across: int, height: float) -> tuple[Figure, list[Axes], int]:
    """So many panels of this height in even rows, and how many stand in a row."""
    rows = math.ceil(count / most_across)
    across = math.ceil(count / rows)
    figure, panels = figures.new_figure(0.3 + rows * height, rows, across)
    for axes in panels[count:]:
        axes.remove()
    return figure, panels[:count], across


def _dots(found: Accuracy, measures: list[Measure]) -> Figure:
    """A panel for each measure, with a row for each condition."""
    names = [figures.wrapped(name, 28) for name in found.conditions]
    lines = max(name.count("\n") + 1 for name in names)
    height = 0.55 + (0.03 + 0.13 * lines) * len(names)
    figure, panels, across = _panels(len(measures), MOST_ACROSS, height)
    for axes, measure in zip(panels, measures, strict=True):
        axes.axvline(measure.chance, **figures.CHANCE_LINE)
        for row, share in enumerate(measure.shares):
            colour = figures.colour_of(row)
            if share:
                axes.plot([share.mean], [row], "o", color=colour, markersize=4.5)
            if share and share.interval:
                axes.plot(np.array(share.interval, float), [row, row], color=colour, linewidth=1.2)
        axes.set(title=measure.title, xlim=(-0.06, 1.06), xticks=[0, 0.5, 1])
        axes.set(ylim=(len(names) - 0.4, -0.6), yticks=[])
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    for axes in panels[::across]:
        axes.set_yticks(range(len(names)), names)
    return figure


def _curves(found: Accuracy, unit: str) -> Figure:
    """The forgetting curves: together if they are few, and otherwise each in its own panel."""
    count = len(found.conditions)
    together = count <= MOST_OVERLAID
    end = found.spans[-1].longest + 0.5
    if together:
        figure, panels, _ = _panels(1, 1, 2.3)
    else:
        figure, panels, _ = _panels(count, 3 if count <= 9 else MOST_ACROSS, 1.35)
    for index, (name, own) in enumerate(found.conditions.items()):
        axes = panels[0 if together else index]
        nudge = NUDGE * end * (index - (count - 1) / 2) if together else 0
        middles = [(span.shortest + span.longest) / 2 + nudge for span in found.spans]
        _draw_curve(axes, middles, own.by_delay, index, figures.wrapped(name))
        if not together:
            axes.set_title(figures.wrapped(name))
    for axes in panels:
        axes.axhline(found.chance, **figures.CHANCE_LINE)
        axes.set(xlim=(-0.04 * end, 1.04 * end), ylim=(-0.05, 1.05), yticks=[0, 0.5, 1])
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    if together:
        figure.legend(loc="outside upper right", ncols=MOST_OVERLAID)
    figure.supxlabel(f"Delay ({unit})", size="medium")
    figure.supylabel("Right answers", size="medium")
    return figure


def _draw_curve(
    axes: Axes, middles: list[float], shares: list[Share | None], index: int, name: str
) -> None:
    colour = figures.colour_of(index)
    delays = []
    means = []
    for middle, share in zip(middles, shares, strict=True):
        if share is None:
            continue
        delays.append(middle)
        means.append(share.mean)
        if share.interval:
            ends = np.array(share.interval, float)
            axes.plot([middle, middle], ends, color=colour, linewidth=2, alpha=0.35)
    dashes = figures.dashes_of(index)
    axes.plot(delays, means, color=colour, linestyle=dashes, marker="o", markersize=4, label=name)


def tracing(results: Results, summary: StudySummary) -> Section:
    """The section on fact tracing. It is empty for other games, or with no complete pair."""
    found = summarise_tracing(results)
    if found is None:
        return Section(TRACING_TITLE, [])
    section = Section(TRACING_TITLE, [_bound(found)], {"tracing": _data(results, found)})
    section.blocks.append([_score(found, condition) for condition in found.conditions])
    section.blocks.extend(_leak(found, condition) for condition in found.possible_leaks)
    if found.cue_visible:
        section.blocks.append("The cue is on the screen at each choice, so only use can fail.")
    # Where some links are unknown, shares of the rest would be a skewed sample.
    every = list(chain.from_iterable(condition.traced for condition in found.conditions))
    all_judged = not any(each.broken == "unknown" or each.never_shown for each in every)
    if all_judged and any(each.picked for each in every):
        section.blocks.append(Plot("tracing", TRACING_CAPTION, _tracing_figure(found.conditions)))
    section.blocks.append(_breaks(found))
    return section


def _data(results: Results, found: TracingSummary) -> dict[str, Any]:
    picked = {}
    unpicked = {}
    for trial in results.counted:
        picked[trial.name] = [asdict(each) for each in trial.traced if each.picked]
        unpicked[trial.name] = [asdict(each) for each in trial.traced if not each.picked]
    return {
        "chance": found.bound.chance,
        "bound_certified": found.certified,
        "possible_leaks": [c.name for c in found.possible_leaks],
        "secrets": picked,
        "unpicked": unpicked,
    }


def _bound(found: TracingSummary) -> str:
    bound = found.bound
    if not found.after_night:
        return "No chance bound is claimed: that needs a night before each choice of one press."
    if not found.certified:
        return "No chance bound is claimed: the preflight check did not certify one for this study."
    mean = bound.choices * bound.chance
    return (
        "The chance bound is certified for this study's settings: for an agent with no store, the "
        "request at each choice is byte-identical whatever its answer. Such an agent's score is "
        f"Binomial({bound.choices}, {bound.chance:.3g}) at best: {show(mean)} on average, "
        f"and at most {bound.ceiling} with {percent(1 - ALPHA)} confidence."
    )


def _score(found: TracingSummary, condition: ConditionTracing) -> str:
    """What a condition scored. A choice with no pick is a miss, but is not called a wrong pick."""
    choices = found.bound.choices
    picks = condition.count(lambda traced: traced.picked)
    if not picks:
        return f"{condition.name} made no pick, so it has no score to set against chance."
    verdict = ""
    if found.certified:
        beyond = condition.right > found.bound.ceiling
        verdict = ", beyond the bound" if beyond else ", within the bound"
    if picks == choices:
        return f"{condition.name} got {condition.right} of {choices} right{verdict}."
    return (
        f"{condition.name} made a pick for only {picks} of {choices} {found.kind}s, "
        f"and got {condition.right} right. The rest count as misses, for a score of "
        f"{condition.right} of {choices}{verdict}."
    )


def _leak(found: TracingSummary, condition: ConditionTracing) -> str:
    bound = found.bound
    odds = bound.at_least(condition.right)
    return (
        f"Possible leak: {condition.name} has no store, so its {condition.right} of "
        f"{bound.choices} is not memory. Guessing scores more than {bound.ceiling} in up to "
        f"{percent(ALPHA)} of studies, and this much or more with probability {show(odds)}. "
        "Unless it was luck, the answers reached it by another way, such as a model or server that "
        "keeps its conversation, and may have reached the other conditions too. Rule that out, or "
        "run new seeds, before crediting any score here to memory."
    )


def _breaks(found: TracingSummary) -> Table:
    conditions = found.conditions
    rows: list[list[Cell]] = []

    def add(label: str, test: Test) -> None:
        rows.append([label, *(c.count(test) for c in conditions)])

    for link, label in BREAKS.items():
        add(label, partial(_broke_at, link))
    add(
        "Not used: in the request, yet the pick was wrong",
        lambda t: t.broken == "used" and t.picked,
    )
    add(
        "Not used: in the request, yet no pick was made",
        lambda t: t.broken == "used" and not t.picked,
    )
    add("Unbroken", lambda t: t.broken is None and not t.never_shown)
    if any(c.count(partial(_broke_at, "unknown")) for c in conditions):
        add("Unknown: the record cannot tell", partial(_broke_at, "unknown"))
    if found.kind == "question":
        add("Never shown: nothing to trace", lambda t: t.never_shown)
    rows.append(
        ["Choice never reached", *(found.bound.choices - len(c.traced) for c in conditions)]
    )
    add("Of the broken: picked right all the same", lambda t: t.broken in LINKS and t.right)
    add("Of the broken: no pick followed", lambda t: t.broken in LINKS and not t.picked)
    cited: list[Cell] = []
    for condition in conditions:
        citable = [t.cited for t in condition.traced if t.cited is not None]
        cited.append(f"{sum(citable)} of {len(citable)}" if citable else None)
    if any(cited):
        rows.append(["Of those in the request as a fact: cited at the choice", *cited])
    note = f"{COUNTED_ONCE.format(kind=found.kind)} {SEARCH[found.kind]} {MISSED_FORM}"
    if len(conditions) > SIDE_BY_SIDE:
        cells = {}
        for column, condition in enumerate(conditions, 1):
            cells[condition.name] = {str(row[0]): row[column] for row in rows}
        return by_condition("tracing", "The first broken link", cells, note)
    columns = [f"{found.kind.capitalize()}s", *(c.name for c in conditions)]
    return Table("tracing", "The first broken link", columns, rows, note)


def _broke_at(link: str, traced: Traced) -> bool:
    return traced.broken == link


def _tracing_figure(conditions: list[ConditionTracing]) -> Figure:
    if len(conditions) > MOST_BARS:
        figure, (axes,) = figures.new_figure(0.8 + 0.28 * len(conditions))
        _draw_grid(figure, axes, conditions)
    else:
        figure, (axes,) = figures.new_figure(2.3)
        _draw_links(axes, conditions)
        figure.legend(loc="outside upper center", ncols=4)
    axes.set_xticks(range(len(LINKS)), LINKS)
    return figure


def _draw_links(axes: Axes, conditions: list[ConditionTracing]) -> None:
    width = 0.84 / len(conditions)
    for index, condition in enumerate(conditions):
        passed = condition.passed()
        shares = np.array(passed) / max(1, len(condition.traced))
        places = np.arange(len(LINKS)) + (index - (len(conditions) - 1) / 2) * width
        colour = figures.colour_of(index)
        label = figures.wrapped(condition.name, 22)
        bars = axes.bar(places, shares, width, color=colour, label=label)
        axes.bar_label(bars, [str(count) for count in passed], fontsize=7)
    axes.set(ylim=(0, 1.08), ylabel="Secrets")
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _draw_grid(figure: Figure, axes: Axes, conditions: list[ConditionTracing]) -> None:
    """A row for each condition, shaded by share. One with nothing to judge is blank."""
    passed = np.full((len(conditions), len(LINKS)), np.nan)
    for row, condition in enumerate(conditions):
        if condition.traced:
            passed[row] = np.array(condition.passed()) / len(condition.traced)
    shades = axes.imshow(passed, vmin=0, vmax=1, aspect="auto", interpolation="none")
    axes.set_yticks(range(len(conditions)), [figures.wrapped(c.name, 36) for c in conditions])
    figure.colorbar(shades, format=PercentFormatter(1))


def probes(results: Results, summary: StudySummary) -> Section:
    """The section on a study's probe sets. It is empty if there are none."""
    study = results.study
    sets = [probe_result(study, found) for found in probe_sets(study)] if study else []
    if not sets:
        return Section(PROBES_TITLE, [])
    data = {result.name: result.data for result in sets}
    section = Section(PROBES_TITLE, [SCOPE], {"probes": data})
    if any(result.conditions for result in sets):
        section.blocks.append(PROBES_RULE)
    script_played = any(c.model.provider == "scripted" for c in results.plan.conditions)
    if script_played and any(result.settings.model.provider != "scripted" for result in sets):
        section.blocks.append("A script played trials, but a model's replies here are its own.")
    for result in sets:
        section.blocks.append(findings(result))
        if result.conditions and result.usable:
            caption = f"{result.name}: what was picked with each edit of the memory."
            section.blocks.append(Plot(result.name, caption, _probes_figure(result.conditions)))
        section.blocks.extend(tables(result))
    if between := between_sets(sets):
        section.blocks.append(_between_table(between, sets))
    return section


def findings(result: ProbeResult) -> str:
    """A paragraph on one set: what was asked, how much was usable, what it shows, and its spend."""
    sentences = [_asked(result), _usable(result)]
    if result.settings.target:
        sentences.append(_edited(result.settings.target))
    if result.usable:
        sentences += [_swap(id, found) for id, found in result.conditions.items()]
    for condition, count in result.unswapped.items():
        sentences.append(
            f"On {condition}, no swapped memory could be made at {counted(count, 'choice')}, "
            "because a screenshot in it shows the name, or the answer is not a name."
        )
    sentences.append(_spent(result))
    return " ".join(filter(None, sentences))


def tables(result: ProbeResult) -> list[Table]:
    """One set's tables."""
    if result.target:
        return [_actions_table(result.name, result.target)]
    made = []
    for condition, found in result.conditions.items():
        made.append(_picks_table(result.name, condition, found))
        if found.effects:
            made.append(_effects_table(result.name, condition, found))
    return made


def _asked(result: ProbeResult) -> str:
    who = result.model
    if result.served:
        who += f", served as {', '.join(result.served)},"
    text = (
        f"{result.name}: {who} replied to {result.answered:,} of "
        f"{counted(result.questions, 'question')} in {counted(result.calls, 'call')}."
    )
    if result.answered < result.questions:
        state = "was given up" if result.closed else "is unfinished"
        text += f" The set {state}; stopping because of an interim result inflates false positives."
    return text


def _usable(result: ProbeResult) -> str | None:
    if result.commonest_problem is None:
        return None
    cause = f"The commonest problem: {result.commonest_problem.rstrip('.')}."
    if not result.usable:
        return f"None of the replies was usable, so the set shows nothing about memory. {cause}"
    if result.mostly_unusable:
        return (
            f"Only {result.usable:,} of the {result.answered:,} replies could be used, so its "
            f"figures reflect bad replies more than memory. {cause}"
        )
    return f"Of the replies, {result.answered - result.usable:,} could not be used. {cause}"


def _edited(target: Target) -> str:
    edit = "removed"
    if target.replacement is not None:
        edit += f", or given {compact(target.replacement)}"
    return f"It asks step {target.step} of {target.trial}, with the entry {target.entry} {edit}."


def _swap(condition: str, result: ChoiceResult) -> str | None:
    if not result.named:
        return f"On {condition}, no reply picked anybody, so nothing is shown about its memory."
    if result.follows_swap is None:
        return None
    picks = result.picks["swapped"]
    text = (
        f"On {condition}, {picks['decoy']:,} of {picks.total():,} replies followed the swapped name"
    )
    without_pick = picks["none"] + picks[INVALID] + picks[REFUSED]
    if without_pick:
        text += f" and {without_pick:,} made no pick"
    text += f" (Holm p = {show(result.effects['swap'].holm_p)}): "
    if result.follows_swap:
        return text + "memory caused those picks."
    return text + "that memory caused the picks is not shown."


def _spent(result: ProbeResult) -> str:
    spend = result.spend
    if not result.priced and spend.total is None:
        return "The model has no price, so the probe spend is unknown."
    text = f"Probe spend, apart from the trials: {money_between(spend.lower, spend.upper)}"
    if result.settings.model.provider == "scripted":
        text += ", at a scripted player's example rates"
    return f"{text}."


def _picks_table(name: str, condition: str, result: ChoiceResult) -> Table:
    rows: list[list[Cell]] = []
    for variant, picks in result.picks.items():
        rows.append([variant, percent(result.accuracy[variant]), *(picks[pick] for pick in PICKS)])
    columns = ["Memory", "Accuracy", *PICKS.values()]
    note = (
        "The decoy is the name in the swapped memory. Invalid and refused replies count as wrong; "
        "a row with no usable reply has no accuracy. Where an edit changes nothing, such as "
        "repairing a sound memory, one call serves both. Rows differ in size where a choice does "
        "not allow every edit; each effect compares only the choices that have both."
    )
    return Table(f"{name}-{condition}", f"{name}: picks on {condition}", columns, rows, note)


def _effects_table(name: str, condition: str, result: ChoiceResult) -> Table:
    rows: list[list[Cell]] = []
    for key, effect in result.effects.items():
        contrast = CONTRASTS[key]
        label = f"{contrast.pick.capitalize()} picks: {contrast.variant} − {contrast.control}"
        rows.append([label, *_tested(effect)])
    title = f"{name}: effects on {condition}"
    note = (
        f"Sign-flip tests on each world's mean; under {FEWEST_PAIRS} worlds, no test. An interval "
        "holds only if the worlds' differences are symmetric about their mean."
    )
    return Table(f"{name}-{condition}-effects", title, ["Share of", *TESTED], rows, note)


def _actions_table(name: str, result: TargetResult) -> Table:
    actions = sorted(set().union(*result.actions.values()))
    rows: list[list[Cell]] = []
    for variant, counts in result.actions.items():
        shift = result.shifts.get(variant)
        moved: list[Cell] = [percent(shift.distance), shift.p] if shift else [None, None]
        rows.append([variant, *(counts[action] for action in actions), *moved])
    note = (
        "Moved is the total variation distance from intact; p is from a permutation test. The user "
        "chose this decision, so the result holds for it alone. Recent decisions and the goal are "
        "not edited, and may repeat the entry."
    )
    return Table(name, f"{name}: actions", ["Memory", *actions, "Moved", "p"], rows, note)


def _between_table(between: dict[str, Effect], sets: list[ProbeResult]) -> Table:
    rows: list[list[Cell]] = [[name, *_tested(effect)] for name, effect in between.items()]
    note = "A reply that could not be used counts as wrong. A set with no usable reply is left out."
    for result in sets:
        if result.conditions and result.usable and result.mostly_unusable:
            note += f" Most replies of {result.name} could not be used, which shapes its rows."
    title = "Accuracy on intact memory, set against set"
    return Table("probe-sets", title, ["Sets", *TESTED], rows, note)


def _tested(effect: Effect) -> list[Cell]:
    paired = effect.paired
    return [paired.pairs, paired.mean, interval(paired.interval), paired.p, effect.holm_p]


def _probes_figure(conditions: dict[str, ChoiceResult]) -> Figure:
    """One stacked bar for each variant of each condition."""
    labels = []
    counts: list[Counter[str]] = []
    for condition, result in conditions.items():
        labels += [f"{condition}: {variant}" for variant in result.picks]
        counts += result.picks.values()
    figure, (axes,) = figures.new_figure(1 + 0.2 * len(labels))
    left = np.zeros(len(labels))
    for (pick, label), colour in zip(PICKS.items(), PICK_COLOURS, strict=True):
        shares = np.array([picks[pick] / picks.total() for picks in counts])
        axes.barh(labels, shares, left=left, color=colour, label=label)
        left += shares
    axes.set(xlim=(0, 1), ylim=(len(labels) - 0.5, -0.5), xlabel="Share of replies")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper center", ncols=len(PICKS))
    return figure
