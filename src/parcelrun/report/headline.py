"""The result in plain language, and what a reader should know beside it.

Whatever could make the result itself mislead belongs in its first sentence, not in a limitation.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from parcelrun.analysis.comparisons import AT_EQUAL_ACTIONS, Comparison
from parcelrun.analysis.joining import BOOKKEEPING, SERVED, Joined, unequal, without_bookkeeping
from parcelrun.analysis.metrics import Cell
from parcelrun.analysis.results import Results
from parcelrun.analysis.stats import ALPHA, FEWEST_PAIRS, smallest_p
from parcelrun.analysis.summary import StudySummary, summarise_tracing
from parcelrun.early_stopping import InterimAnalysis
from parcelrun.evidence.context import Steps
from parcelrun.evidence.plan import EDITED, INTACT, Plan, PlannedCondition
from parcelrun.evidence.study import Study
from parcelrun.evidence.trial import Trial
from parcelrun.forks.records import INHERITED_TRACE, ORIGIN, Origin
from parcelrun.games.registry import traits_of
from parcelrun.manifest.load import STORED
from parcelrun.manifest.model import Price
from parcelrun.report.tables import (
    MOST_NAMED,
    Table,
    Wording,
    counted,
    interval,
    listed,
    quoted,
    show,
    wording_of,
)

OVERSTATED = (
    "A study is likelier to stop early when chance has widened the gap, so on average the "
    "differences in such a study overstate the true ones. Quote them with their intervals."
)
MOST_CLAUSES = 2  # a longer claim counts the differences and does not name them
EARLY_ENDS = {
    "COST_BUDGET_EXHAUSTED": "the cost budget",
    "TIME_BUDGET_EXHAUSTED": "the time budget",
    "DECISION_BUDGET_EXHAUSTED": "the decision budget",
    "INVALID_MODEL_OUTPUT": "bad replies",
    "LOOP_DETECTED": "the loop stop",
}
SCRIPTED = "These trials are by scripted players at example rates, not findings about any model."
PARTLY_SCRIPTED = "Some trials are by a scripted player at example rates, not by a model."
# Each column, and what to say of the trials in which it is above zero.
MISHAPS = {
    "truncated_outputs": "had replies cut off at the output limit, which count as bad replies",
    "invalid_helper_outputs": "had replies of a helper model that could not be used",
    "wrong_starter": "took another starter than the task named, which still scores",
    "rejected_memory_changes": "had memory operations rejected, so less was stored than was asked",
    "resumes": "went on from the trace after an interruption",
    "failed_calls": "had calls that failed for technical reasons, which cost no action",
}


@dataclass(frozen=True)
class Verdict:
    """What the study shows."""

    claim: str
    caveats: list[str]  # the rest of the first sentence
    evidence: str

    @property
    def headline(self) -> str:
        """The first sentence, without its full stop."""
        return "; ".join([self.claim, *self.caveats])


def verdict(results: Results, summary: StudySummary) -> Verdict:
    """Put a study's numbers into words."""
    found = _verdict_on_scores(results, summary)
    caveats = list(found.caveats)
    if fork := results.plan.fork:
        caveats.append(f"this holds only for one moment, step {fork.moment.step} of {fork.trial}")
    return Verdict(
        found.claim,
        caveats,
        " ".join([*what_was_forked(results.plan, results.study), found.evidence]),
    )


def _verdict_on_scores(results: Results, summary: StudySummary) -> Verdict:
    wording = wording_of(results.plan)
    if not results.complete:
        text = f"No pair is complete, of {counted(summary.planned_pairs, 'planned pair')}."
        if not summary.interim:
            return Verdict("No results", list(_failures(summary)), text)
        text += f" The primary metric will be {wording.meanings[summary.primary_metric]}."
        return Verdict("No results yet", list(_failures(summary)), text)
    caveats = [*_leaks(results), *_early_ends(summary), *_lost_decisions(summary)]
    caveats += _empty_memories(results)
    if any(own.completed is None for own in summary.conditions.values()):
        why = "With no oracle, progress is scored only for milestones that raters have labelled."
        return Verdict("Progress is not scored yet", [*caveats, *_failures(summary)], why)
    caveats += [
        *_floors(results, summary, wording),
        *_ceilings(summary, wording),
        *_failures(summary),
    ]
    if isinstance(results, Joined):
        caveats += _joining_caveats(results, summary)
    if summary.stopped_after:
        pairs = f"{summary.stopped_after} of {summary.planned_pairs} pairs"
        caveats.insert(0, f"the study stopped early as planned, after {pairs}")
    elif summary.stopped_early:
        caveats.insert(0, "at least one of the studies stopped early as planned")
    return Verdict(_claim(summary, wording), caveats, _evidence(summary, wording))


def _claim(summary: StudySummary, wording: Wording) -> str:
    """What a study with scores shows, in a few words."""
    pairs = summary.complete_pairs
    compared = summary.against_baseline
    metric = summary.primary_metric
    if summary.interim:
        return f"Interim: {pairs} of {counted(summary.planned_pairs, 'pair')}"
    if len(summary.conditions) == 1:
        return f"{counted(pairs, 'trial')} of one condition, with nothing to compare"
    if not compared:
        return "No two conditions share a model or a memory, so none is compared"
    if smallest_p(pairs, len(compared)) >= summary.level:
        return "Too few pairs to compare"
    leads = [comparison for comparison in compared if comparison.lead(metric)]
    if not leads:
        withheld = any(comparison.direction(metric) for comparison in compared)
        return "No winner" if withheld else "Inconclusive"
    if all(comparison.varied == "nothing" for comparison in leads):
        is_one_study = all(comparison.planned for comparison in leads)
        return "Equal conditions differed" + (" by chance" if is_one_study else " between studies")
    clauses = _leaders([each for each in leads if each.varied != "nothing"], metric, wording)
    if len(clauses) <= MOST_CLAUSES:
        return ", and ".join(clauses)
    return _counts(compared, metric)


def _leaders(leads: list[Comparison], metric: str, wording: Wording) -> list[str]:
    """A clause for each group of conditions that led the same others in the same way."""
    beaten: dict[tuple[str, str], list[str]] = {}  # by the leader, and how it led
    for each in sorted(leads, key=lambda each: -each.lead(metric)):
        how = wording.led if each.differs_at_the_end(metric) else "progressed faster"
        if each.lead(metric) > 0:
            beaten.setdefault((each.condition, how), []).append(each.baseline)
        else:
            beaten.setdefault((each.baseline, how), []).append(each.condition)
    leaders: dict[tuple[str, tuple[str, ...]], list[str]] = {}  # by how they led, and whom
    for (leader, how), others in beaten.items():
        leaders.setdefault((how, tuple(others)), []).append(leader)
    clauses = []
    for (how, behind), names in leaders.items():
        clauses.append(f"{quoted(names)} {how} than {quoted(behind)}")
    return clauses


def _counts(compared: list[Comparison], metric: str) -> str:
    parts = []
    for varied, plural in (("memory", "memories"), ("model", "models")):
        own = [comparison for comparison in compared if comparison.varied == varied]
        if own:
            shown = sum(bool(comparison.lead(metric)) for comparison in own)
            parts.append(f"{shown} of {counted(len(own), 'comparison')} of {plural}")
    return f"A difference is shown in {' and in '.join(parts)}"


def _evidence(summary: StudySummary, wording: Wording) -> str:
    """The rest of the first paragraph: the scores, and the test of their differences."""
    sentences = [_scores(summary, wording), *_tests(summary), *_equal_actions(summary)]
    if summary.level != ALPHA:
        sentences.append(
            f"Planned looks share the usual {ALPHA} between them, so here a difference is shown "
            f"only by a p under {summary.level:.3g}."
        )
    if summary.stopped_early:
        sentences.append(OVERSTATED)
    return " ".join(sentences)


def _scores(summary: StudySummary, wording: Wording) -> str:
    metric = summary.primary_metric
    means = {name: own.mean(metric) or 0 for name, own in summary.conditions.items()}
    scores = listed([f"{mean:.2f} for {name}" for name, mean in means.items()])
    if len(means) > MOST_NAMED:
        least = f"{min(means.values()):.2f}"
        most = f"{max(means.values()):.2f}"
        span = least if least == most else f"from {least} to {most}"
        scores = f"{span} in the {len(means)} conditions"
    return f"The primary metric, {wording.meanings[metric]}, is {scores}."


def _tests(summary: StudySummary) -> Iterator[str]:
    compared = summary.against_baseline
    pairs = summary.complete_pairs
    metric = summary.primary_metric
    if not compared:
        return
    if pairs < FEWEST_PAIRS:
        yield f"A test needs {FEWEST_PAIRS} pairs, so with {pairs} this only describes."
    elif (smallest := smallest_p(pairs, len(compared))) >= summary.level:
        test = f"Holm's adjustment for {len(compared)} comparisons"
        if len(compared) == 1:
            test = "the test"
        yield (
            f"With {pairs} pairs, {test} allows no p under {smallest:.2g}, so no difference could "
            "be shown, however large."
        )
    else:
        yield _one_test(compared[0], metric) if len(compared) == 1 else _tally(compared, metric)
        if not all(comparison.direction(metric) for comparison in compared):
            yield f"A p of {compared[0].level:.3g} or more shows neither a difference nor equality."


def _one_test(comparison: Comparison, metric: str) -> str:
    paired = comparison.metrics[metric]
    text = (
        f"Over {paired.pairs} pairs, {comparison.condition} was ahead in {paired.higher} and "
        f"behind in {paired.lower}, with a mean difference of {show(paired.mean)} "
        f"(p = {paired.p:.2g})."
    )
    sure = confidence(comparison.level)
    bounds = f"The {sure} interval of that mean is {interval(paired.main_interval)}"
    if comparison.direction(metric) and paired.holds_zero:
        return (
            f"{text} Chance is unlikely to explain that, but the size of the gap is uncertain. "
            f"{bounds}: it holds 0 because a rare extreme pair may have gone unseen."
        )
    return f"{text} {bounds}."


def _tally(compared: list[Comparison], metric: str) -> str:
    shown = sum(bool(comparison.direction(metric)) for comparison in compared)
    baselines = {comparison.baseline for comparison in compared}
    against = f"with {compared[0].baseline}"
    if len(baselines) > 1:
        against = "between conditions that share a model or a memory"
    return (
        f"Over {len(compared[0].pairs)} pairs, p is under {compared[0].level:.3g} after Holm's "
        f"adjustment in {shown} of the {len(compared)} comparisons {against}."
    )


def _equal_actions(summary: StudySummary) -> Iterator[str]:
    cut = [c for c in summary.against_baseline if AT_EQUAL_ACTIONS in c.metrics]
    lead_in = "At equal actions, with each pair scored only as far as both its trials could play"
    if len(cut) > MOST_NAMED:
        shown = sum(bool(comparison.direction(AT_EQUAL_ACTIONS)) for comparison in cut)
        yield f"{lead_in}, a difference is shown in {shown} of {len(cut)} comparisons."
    elif cut:
        yield f"{lead_in}, {listed([_equal_gap(comparison) for comparison in cut])}."


def _equal_gap(comparison: Comparison) -> str:
    gap = show(comparison.metrics[AT_EQUAL_ACTIONS].mean)
    text = f"{comparison.condition} − {comparison.baseline} is {gap}"
    p = comparison.p_adjusted.get(AT_EQUAL_ACTIONS)
    return text if p is None else f"{text} (p = {p:.2g})"


def confidence(alpha: float) -> str:
    """The confidence of an interval at this alpha, such as 95% or 98.3%. It is never rounded up."""
    return f"{math.floor(round(1000 * (1 - alpha), 6)) / 10:g}%"


def _leaks(results: Results) -> Iterator[str]:
    traced = summarise_tracing(results)
    if traced and traced.possible_leaks:
        names = [condition.name for condition in traced.possible_leaks]
        yield f"{quoted(names)} beat guessing with no store (a possible leak)"


def _joining_caveats(joined: Joined, summary: StudySummary) -> Iterator[str]:
    compared = summary.against_baseline
    unplanned = [comparison for comparison in compared if not comparison.planned]
    if unplanned and len(compared) == 1:
        yield "these conditions were not planned together"
    elif unplanned:
        verb = "was" if len(unplanned) == 1 else "were"
        yield f"{len(unplanned)} of {len(compared)} comparisons {verb} not planned together"
    if joined.unshared_worlds:
        worlds = counted(joined.unshared_worlds, "world")
        yield f"the report leaves out {worlds} that some study lacks"
    leads = [comparison for comparison in compared if comparison.lead(summary.primary_metric)]
    kinds = {comparison.varied for comparison in leads}
    if "nothing" in kinds and len(kinds) > 1:
        yield "conditions with equal settings differed too"


def _early_ends(summary: StudySummary) -> Iterator[str]:
    for reason, cause in EARLY_ENDS.items():
        hit = {name: own for name, own in summary.conditions.items() if reason in own.cut_short}
        if hit:
            ended = sum(own.cut_short[reason] for own in hit.values())
            played = counted(sum(own.trials for own in hit.values()), "trial")
            yield f"{cause} ended {ended} of {played} of {quoted(list(hit))} early"


def _lost_decisions(summary: StudySummary) -> Iterator[str]:
    names = [name for name, own in summary.conditions.items() if own.lost_decisions]
    if names:
        lost = sum(summary.conditions[name].lost_decisions for name in names)
        yield f"{quoted(names)} lost {counted(lost, 'decision')} to bad replies"


def _empty_memories(results: Results) -> Iterator[str]:
    empty: list[str] = []
    unseen: list[str] = []  # they may hold what they never logged
    for name, trials in results.by_condition().items():
        condition = trials[0].slot.condition
        if condition.has_store and not any(trial.remembered for trial in trials):
            (unseen if condition.has_private_store else empty).append(name)
    if empty:
        yield f"the memory of {quoted(empty)} stayed empty in every trial"
    if unseen:
        yield f"the memory of {quoted(unseen)} never showed an entry, and may have stayed empty"


def _floors(results: Results, summary: StudySummary, wording: Wording) -> Iterator[str]:
    floor = [name for name, own in summary.conditions.items() if own.zero_progress == own.trials]
    choices = results.plan.scenario.choices
    if choices and choices.after_night:
        idle = [name for name in floor if not summary.conditions[name].picks]
        floor = [name for name in floor if name not in idle]
        if idle:
            yield f"{quoted(idle)} made no pick at any choice (a floor), so recall was not tested"
    if floor:
        yield f"{quoted(floor)} {wording.floor} (a floor)"


def _ceilings(summary: StudySummary, wording: Wording) -> Iterator[str]:
    top = [name for name, own in summary.conditions.items() if own.completed == own.trials]
    if not (top and summary.against_baseline):
        return
    clause = f"{quoted(top)} {wording.ceiling} (a ceiling)"
    if summary.primary_metric != "progress_area":
        yield clause
    elif any(c.condition in top and c.baseline in top for c in summary.against_baseline):
        yield f"{clause}, so only their speed could differ"


def _failures(summary: StudySummary) -> Iterator[str]:
    if summary.failed_pairs:
        planned = counted(summary.planned_pairs, "pair")
        yield f"technical stops left {summary.failed_pairs} of {planned} out"


def what_was_forked(plan: Plan, study: Study | None = None) -> Iterator[str]:
    """The sentences that open the first paragraph of a fork's report."""
    if plan.fork:
        yield f"Every trial plays on from that step, {_fork_edit(plan)}."
        if study and (changed := _changed_since_parent(study)):
            yield f"Unlike the parent, {quoted([INTACT])} plays with {listed(changed)}."
        left = plan.scored().scenario.milestones
        if left and all(milestone.when for milestone in left):
            milestones = counted(len(left), "milestone")
            yield f"Only what follows is counted, with {milestones} left to reach."
        else:  # no oracle can tell which are left
            yield "Only what follows is counted."


def _changed_since_parent(study: Study) -> list[str]:
    """Each setting of a model or helper that a fork's manifest changed for `intact`."""
    origin = Origin.model_validate_json((study.root / ORIGIN).read_bytes(), context=STORED)
    played = origin.parent.conditions[0]
    intact = study.plan.condition(INTACT)
    changes = unequal("", _models(played), _models(intact))
    return [f"{name} {new} in place of {old}" for name, old, new in changes]


def _models(condition: PlannedCondition) -> dict[str, object]:
    left_out = set(BOOKKEEPING)
    helpers = {
        id: each.model.model_dump(exclude=left_out) for id, each in condition.helpers.items()
    }
    return {"model": condition.model.model_dump(exclude=left_out), "helpers": helpers}


def _fork_edit(plan: Plan) -> str:
    assert plan.fork
    edit = plan.fork.edit
    both = f"{quoted([INTACT])} with the parent's memory and {quoted([EDITED])} with"
    if edit is None:
        model = plan.condition(EDITED).model
        played = plan.condition(INTACT).model
        if model == played:
            return "and nothing was edited"
        if (model.provider, model.name) == (played.provider, played.name):
            return f"{both} other settings of the model"
        return f"{both} {model.provider}:{model.name} as its model"
    if edit.wipe:
        return f"{both} its memory wiped"
    forgotten = [change.key for change in edit.changes if change.operation == "forget"]
    rewritten = [change.key for change in edit.changes if change.operation == "set"]
    parts = []
    for keys, what in ((forgotten, "forgotten"), (rewritten, "rewritten")):
        if keys:
            parts.append(f"the {'entry' if len(keys) == 1 else 'entries'} {quoted(keys)} {what}")
    return f"{both} {' and '.join(parts)}"


def fork_rows(results: Results) -> Iterator[list[Cell]]:
    """The rows of the method's table that name a fork's parent and spell out its edit."""
    fork = results.plan.fork
    if fork is None:
        return
    yield ["Forked from", f"{fork.trial} of {fork.experiment_id}, at step {fork.moment.step}"]
    yield ["Parent's study hash", fork.study_sha256]
    actions = counted(fork.moment.actions, "action")
    yield ["Inherited, not counted", f"{actions}, {counted(len(fork.moment.reached), 'milestone')}"]
    if fork.edit and results.study:
        parent = Trial((results.study.root / INHERITED_TRACE).parent)
        store = Steps(parent, results.plan.agent).store_before(fork.moment.step)
        for change in fork.edit.changes:
            new = f"set to {change.entry.text}" if change.entry else "forgotten"
            yield [f"Edit of {change.key}", f"held {store[change.key].text}; {new}"]


def interim_table(interims: list[InterimAnalysis], planned_pairs: int) -> Table:
    """Each interim analysis, as it was logged."""
    rows: list[list[Cell]] = []
    for each in interims:
        shown = f"{each.shown} of {len(each.tests)}"
        outcome = "stopped" if each.stops else "went on"
        if each.pairs == planned_pairs:
            outcome = "ended"
        largest = max(each.ps, default=None)
        rows.append([each.pairs, each.complete_pairs, each.level, largest, shown, outcome])
    columns = ["Pairs", "Complete", "Level", "Largest Holm p", "Differences shown", "The study"]
    note = (
        "A study stops at the first interim analysis at which every planned comparison shows a "
        "difference. Intervals of differences allow for this; those of single conditions do not."
    )
    return Table("looks", "Interim analyses", columns, rows, note)


def scripted_notice(results: Results) -> str | None:
    """The warning that a script played, if one did."""
    scripted = [condition.model.provider == "scripted" for condition in results.plan.conditions]
    if all(scripted):
        return SCRIPTED
    return PARTLY_SCRIPTED if any(scripted) else None


def limitations(results: Results, summary: StudySummary) -> list[str]:
    """Each limitation that holds for this study, as a sentence."""
    return [
        *_design_limitations(results, summary),
        *_trial_limitations(results, summary),
        *_cost_limitations(results),
    ]


def _design_limitations(results: Results, summary: StudySummary) -> Iterator[str]:
    plan = results.plan
    pairs = summary.complete_pairs
    if notice := scripted_notice(results):
        yield notice
    if plan.design == "models":
        yield (
            "Every condition had the same memory policy: a difference is between models, "
            "whatever its cause."
        )
    elif any(comparison.varied == "model" for comparison in summary.against_baseline):
        yield (
            "Where two models are compared, both had the same memory policy: a difference is "
            "between the models, whatever its cause. Whether memory helps one model more than "
            "another is not tested."
        )
    yield from _fork_limitations(plan)
    if isinstance(results, Joined):
        yield from _joining_limitations(results)
    if pairs and summary.interim:
        yield (
            f"The study is unfinished, with {pairs} of {summary.planned_pairs} pairs complete. "
            "Stopping because of an interim result inflates false positives."
        )
    if duplicates := pairs - summary.distinct_pairs:
        yield (
            f"{counted(duplicates, 'pair')} had the same frames and presses as an earlier pair. "
            "Each has a seed of its own, and counts apart."
        )
    if caveat := traits_of(plan).caveat:
        yield caveat
    for check in plan.checks:
        if not check.passed:
            yield (
                f"The preflight check '{check.name}' was skipped or did not apply: {check.detail}."
            )


def _fork_limitations(plan: Plan) -> Iterator[str]:
    """What a reader should know of a fork."""
    if not plan.fork:
        return
    yield (
        "All pairs share one world and one past, so they differ only by the model's sampling. The "
        "p and the intervals say nothing of other steps, trials or worlds, and do not allow for "
        "this moment having been picked after its trial was seen."
    )
    if plan.fork.edit:
        yield (
            "The edit left the working window as it was. The memory errors of "
            f"{quoted([EDITED])} include those that the edit caused."
        )


def _joining_limitations(joined: Joined) -> Iterator[str]:
    yield (
        f"This report joins {len(joined.sources)} studies. Their trials were not played in a "
        "balanced order, so a model, server or price that changed between them can pass for a "
        "difference. Holm's adjustment covers all the comparisons here, so a p can differ from "
        "that in a study's own report."
    )
    yield "Probes, raters' agreement and spend outside the trials are in each study's own report."
    yield from _unlike_namesakes(joined)
    yield from _uncompared(joined)
    places = joined.grid_cells
    prices: dict[int, Price | None] = {}
    repriced = []
    for condition in joined.plan.conditions:
        if prices.setdefault(places[condition.id].row, condition.price) != condition.price:
            repriced.append(condition.id)
    if repriced:
        yield f"{quoted(repriced)} had other prices than an earlier condition with the same model."


def _unlike_namesakes(joined: Joined) -> Iterator[str]:
    """What sets apart two compared conditions whose model and memory have the same names."""
    for contrast in joined.contrasts:
        settings = _unequal_settings(joined, contrast.condition, contrast.baseline)
        if settings and not {"memory", "model.name"}.intersection(settings):
            both = quoted([contrast.condition, contrast.baseline])
            yield f"{both} name the same model and memory, but differ in {listed(settings)}."


def _uncompared(joined: Joined) -> Iterator[str]:
    compared = set()
    for contrast in joined.contrasts:
        compared |= {contrast.condition, contrast.baseline}
    for name in joined.names:
        if name not in compared:
            other = next(other for other in joined.names if other != name)
            yield (
                f"{quoted([name])} is compared with no other condition, since it shares neither "
                f"its model nor its memory with one. It differs from {quoted([other])} in "
                f"{listed(_unequal_settings(joined, name, other))}."
            )


def _unequal_settings(joined: Joined, name: str, other_name: str) -> list[str]:
    own = without_bookkeeping(joined.plan.condition(name))
    other = without_bookkeeping(joined.plan.condition(other_name))
    settings = []
    if own.memory != other.memory:
        settings.append("memory")
    elif (own.memory_options, own.policy_version) != (other.memory_options, other.policy_version):
        settings.append("the memory's options, code, libraries or helper models")
    served = [each.model.options.get(SERVED, "unknown") for each in (own, other)]
    for field, value in own.model:
        if field == "options" and served[0] != served[1]:
            settings.append(f"the model that was served ({served[0]} and {served[1]})")
        elif value != getattr(other.model, field):
            is_plugin = field == "options" and ":" in own.model.provider
            settings.append(
                "the model's options, code, libraries or helper models"
                if is_plugin
                else f"model.{field}"
            )
    return settings


def _trial_limitations(results: Results, summary: StudySummary) -> Iterator[str]:
    trials = results.counted
    of_all = f"of {counted(len(trials), 'trial')}"
    stops = [condition.stop_reasons for condition in summary.conditions.values()]
    if any(own != stops[0] for own in stops):
        yield (
            "The conditions' trials ended for different reasons, so fewer actions or a lower cost "
            "may only mean an earlier stop. Compare them per milestone."
        )
    for column, what in MISHAPS.items():
        if count := sum(bool(trial[column]) for trial in trials):
            yield f"{count} {of_all} {what}."
    if count := sum(trial.schema_dropped for trial in trials):
        yield (
            f"In {count} {of_all} the server did not enforce the schema; replies were "
            "checked locally."
        )
    if count := sum(bool(trial.slot.rerun) for trial in trials):
        yield (
            f"{count} {of_all} took the place of one that a technical stop had spoiled. "
            "That can favour a condition whose trials are shorter."
        )
    if not all(repeat.certain for trial in trials for repeat in trial.measured.repeats):
        yield (
            "Repeated routes were found from equal frames, with no coordinates, and are "
            "less certain."
        )
    if count := sum(trial.metrics.errors.memory_judge != "raters" for trial in trials):
        yield (
            f"No rater has judged {count} {of_all}. There, an error is confirmed only if the "
            "oracle proves it."
        )


def _cost_limitations(results: Results) -> Iterator[str]:
    costs = [trial.metrics.costs for trial in results.trials]
    parts = [trial.metrics.cost_parts for trial in results.trials]
    if count := sum(cost.cost_upper is None for cost in costs):
        yield f"{counted(count, 'trial')} had calls with no known price; see their tokens instead."
    if count := sum(cost.total_cost is None and cost.cost_upper is not None for cost in costs):
        yield (
            f"{counted(count, 'trial')} had calls of unknown cost, so a lower and an upper bound "
            "are given in place of a total."
        )
    if any(part.input_cost is not None and part.image_cost is None for part in parts):
        yield "Where a provider does not count images apart, they are inside the input cost."
    if any(trial.metrics.tokens.cached_share for trial in results.trials):
        yield "Some input was cached, which can favour a condition; compare the uncached costs too."
