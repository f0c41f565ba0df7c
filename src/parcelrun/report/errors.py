"""The report's sections on memory errors, their raters, and blinding.

Any figure of one condition can tell a rater which it is, so a blind study's report has none.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import get_args

from parcelrun.analysis.comparisons import ErrorTally, tally_errors
from parcelrun.analysis.metrics import Cell, Row
from parcelrun.analysis.results import Results, TrialResult, total
from parcelrun.analysis.stats import ALPHA
from parcelrun.analysis.summary import StudySummary, summarise
from parcelrun.analysis.timeline import ErrorType, Finding, FindingStatus, Severity
from parcelrun.evidence.events import TECHNICAL_STOPS
from parcelrun.evidence.plan import Slot
from parcelrun.labelling.blinding import RaterBlind, measure_blind
from parcelrun.labelling.frozen import (
    Frozen,
    Reliability,
    read_frozen,
    rejected_proofs,
    reliability,
    room_figures,
    second_errors,
)
from parcelrun.report.sections import picture, shows_frames
from parcelrun.report.tables import (
    Gallery,
    Section,
    Table,
    by_condition,
    counted,
    interval,
    listed,
    money_between,
    show,
    words,
)

FINDINGS_TITLE = "Findings"
FIELDS = ("detector", "standing", "type", "prior_step", "start_step", "recovery_step", "note")
MOST_LISTED = 100
EXPLANATION = (
    "A finding is a memory error, or a candidate for one that is not yet confirmed. A step is a "
    "decision's number, from 0, and each frame is the screen on which that decision was made."
)
ERRORS_TITLE = "Memory errors"
STANDINGS: list[FindingStatus] = ["rater-confirmed", "oracle-proven", "candidate", "uncertain"]
ALPHA_FLOOR = 0.667
ALPHA_TARGET = 0.8
UNRATED = (
    "No raters' labels are frozen, so only what the oracle proves is confirmed. "
    "The annotate command puts the detectors' candidates before raters."
)
RATED = "Raters judged the detectors' candidates, mixed with random unflagged windows."
RATED_APART = (
    "Each study's errors were judged apart, by its own raters or by the oracle alone, so their "
    "counts are not compared between studies."
)
AGREEMENT = {
    "raters": "Raters",
    "windows": "Windows judged by each",
    "unflagged_windows": "Unflagged windows among them",
    "unflagged_confirmed": "Errors confirmed in unflagged windows",
    "added_spans": "Spans that raters added",
    "disagreements": "Disagreements adjudicated",
    "alpha": "Verdict: Krippendorff's α",
    "alpha_interval": "its 95% interval, resampling trials",
    "kappa": "Verdict: Cohen's kappa",
    "raw_agreement": "Verdict: raw agreement",
    "positive_agreement": "Verdict: agreement on confirming",
    "type_alpha": "Type: α",
    "severity_alpha": "Severity: ordinal α",
    "milestone_alpha": "Milestone step: interval α",
    "span_f1": "Added spans: F1",
    "span_overlap": "Added spans: overlap of matches",
    "span_boundary_error": "Added spans: boundary error in steps",
}
BLIND_TITLE = "The blind"
WITHHELD = (
    "Scores, costs, calls, errors and frames could each tell a rater which condition is which, so "
    "none is given by condition or by trial. When the raters have finished, the unblind command "
    "writes the whole report."
)
UNMEASURED = (
    "The blind was not measured. This labelling began in a release that showed raters the agent's "
    "words unasked and took no guesses. The words can reveal the condition, so do not assume that "
    "the raters were blind."
)
GUESSES = (
    "Each rater sorted the trials into groups, without being told the conditions. A guess is right "
    "under the match of groups to conditions that suits the rater best. Chance is the same count "
    "with the conditions shuffled within each pair, and p is how often chance does as well."
)


def findings_table(results: Results) -> Table:
    """findings.csv. It has no rows while the study is blind, since findings differ by memory."""
    rows: list[list[Cell]] = []
    if not results.blind:
        for trial, finding in _all_findings(results):
            rows.append([trial.name, *(getattr(finding, field) for field in FIELDS)])
    return Table("findings", FINDINGS_TITLE, ["trial", *FIELDS], rows)


def findings(results: Results, summary: StudySummary) -> Section:
    """The findings that raters have not rejected, confirmed ones first."""
    standing = [found for found in _all_findings(results) if found[1].standing != "rejected"]
    if results.blind or not standing:
        return Section(FINDINGS_TITLE, [])
    standing.sort(key=lambda found: not found[1].confirmed)
    extent = "findings.csv has a row for each."
    if len(standing) > MOST_LISTED:
        total = counted(len(standing), "finding")
        extent = f"These are the first {MOST_LISTED} of {total}, confirmed ones first; {extent}"
    section = Section(FINDINGS_TITLE, [f"{EXPLANATION} {extent}"])
    if not shows_frames(results):
        section.blocks.append("Frames are left out, because a bundle holds none of this game.")
    for trial, finding in standing[:MOST_LISTED]:
        section.blocks.append(_frames(trial, finding, results))
        section.blocks.append(_description(finding, trial.name not in results.exclusions))
    return section


def _all_findings(results: Results) -> list[tuple[TrialResult, Finding]]:
    return [(trial, finding) for trial in results.trials for finding in trial.measured.findings]


def _frames(trial: TrialResult, finding: Finding, results: Results) -> Gallery:
    steps = {"Earlier fact": finding.prior_step, "Conflict": finding.start_step}
    if finding.recovery_step != finding.start_step and finding.severity != "critical":
        steps["Back on track"] = finding.recovery_step
    labels = []
    cells: list[tuple[bytes | None, str]] = []
    for label, step in steps.items():
        if step is None:
            continue
        labels.append(label)
        cells.append((picture(results, trial, trial.measured.finding_frames[step]), f"step {step}"))
    kind = words(finding.type).lower()
    heading = f"{trial.name}, step {finding.start_step}: {kind} ({finding.standing})"
    return Gallery(labels, {heading: cells})


def _description(finding: Finding, counts: bool) -> str:
    source = f"Found by {finding.detector}" if finding.detector else "Added by a rater"
    sentences = [finding.note, f"{source}; severity {finding.severity}."]
    if finding.recovery_step is None:
        sentences.append("The agent was not back on track by the last step.")
    if not counts:
        sentences.append("This trial does not count in the results.")
    return " ".join(sentences)


def errors(results: Results, summary: StudySummary) -> Section:
    """The errors of each condition, with the raters' agreement once their labels are frozen."""
    if not results.complete:
        return Section(ERRORS_TITLE, [])
    tallies = {name: tally_errors(trials) for name, trials in results.by_condition().items()}
    frozen = _frozen_labels(results)
    section = Section(ERRORS_TITLE, [RATED if frozen else UNRATED])
    if frozen is None and any(tally.rated for tally in tallies.values()):
        section.blocks[0] = RATED_APART
    has_oracle = any(milestone.when for milestone in results.plan.scenario.milestones)
    tables = [_counts(tallies, has_oracle), _kinds(tallies)]
    cautions: list[str] = []
    if frozen:
        agreement = reliability(frozen)
        tables += [_rooms(results, frozen), _agreement(agreement)]
        section.data["agreement"] = asdict(agreement)
        cautions += _cautions(frozen, agreement)
    section.blocks.extend(table for table in tables if table.rows)
    if cautions:
        section.blocks.append(cautions)
    return section


def _frozen_labels(results: Results) -> Frozen | None:
    return read_frozen(results.study) if results.study else None


def _counts(tallies: dict[str, ErrorTally], has_oracle: bool) -> Table:
    note = (
        "Rates are confirmed errors per 100 decisions: first where the earlier fact was in the "
        "prompt, then also where it had been shown and was gone. By the first alone, a condition "
        "with no memory looks flawless. A dash means not judged."
    )
    cells = {name: _cells(tally, has_oracle) for name, tally in tallies.items()}
    return by_condition("memory-errors", "Counts and rates", cells, note)


def _cells(tally: ErrorTally, has_oracle: bool) -> dict[str, Cell]:
    def so_far(value: float | None) -> Cell:
        """The value, or a floor while findings wait for a rater. A floor needs one error."""
        if tally.settled:
            return value
        return f"≥ {show(value)}" if tally.confirmed else None

    counts = tally.standings
    return {
        "Rater-confirmed": counts["rater-confirmed"] if tally.rated else None,
        "Oracle-proven": counts["oracle-proven"] if has_oracle else None,
        "Candidates, not judged": counts["candidate"],
        "Uncertain": counts["uncertain"] if tally.rated else None,
        "Candidates rejected": counts["rejected"] if tally.rated else None,
        "Error rate, fact in the prompt": so_far(tally.rates.in_prompt),
        "Error rate, any fact shown": so_far(tally.rates.any_fact),
        "Material error rate, fact in the prompt": so_far(tally.rates.material_in_prompt),
        "Material error rate, any fact shown": so_far(tally.rates.material),
        "Recovery cost, actions per trial": so_far(tally.recovery_actions),
    }


def _kinds(tallies: dict[str, ErrorTally]) -> Table:
    labels = {kind: f"Type: {words(kind).lower()}" for kind in get_args(ErrorType)}
    labels |= {kind: f"Severity: {kind}" for kind in get_args(Severity)}
    rows: list[list[Cell]] = []
    for kind, label in labels.items():
        for name, tally in tallies.items():
            counts: list[Cell] = []
            for standing in STANDINGS:
                is_judged = tally.rated or standing in ("oracle-proven", "candidate")
                counts.append(tally.kinds[kind, standing] if is_judged else None)
            if any(counts):
                rows.append([label, name, *counts])
    columns = ["", "Condition", *map(words, STANDINGS)]
    return Table("memory-error-kinds", "Types and severity", columns, rows)


def _rooms(results: Results, frozen: Frozen) -> Table:
    rows: list[list[Cell]] = []
    for name, trials in results.by_condition().items():
        if rooms := room_figures(frozen, {trial.slot.id for trial in trials}):
            rows.append([name, rooms.walks, rooms.rooms, rooms.returns])
    columns = ["Condition", "Labelled walks", "Rooms", "Returns to a room"]
    note = "Means over each rater's walk through each trial. Rooms are not adjudicated."
    return Table("rooms", "Rooms, as raters named them", columns, rows, note)


def _agreement(agreement: Reliability) -> Table:
    values = asdict(agreement) | {"alpha_interval": interval(agreement.alpha_interval)}
    rows = [[AGREEMENT[name], value] for name, value in values.items() if value is not None]
    note = "Before adjudication. A figure that the labels do not define is left out."
    return Table("agreement", "Agreement", ["", "Value"], rows, note)


def _cautions(frozen: Frozen, agreement: Reliability) -> Iterator[str]:
    if agreement.raters == 1:
        yield "One rater gave every label, so agreement is unknown."
    alphas = {
        "counts": agreement.alpha,
        "types": agreement.type_alpha,
        "severities": agreement.severity_alpha,
        "milestones": agreement.milestone_alpha,
    }
    for what, alpha in alphas.items():
        if alpha is not None and alpha < ALPHA_TARGET:
            trust = "unreliable" if alpha < ALPHA_FLOOR else "tentative"
            yield f"α is under the target of {ALPHA_TARGET}: treat the raters' {what} as {trust}."
    if rejected := rejected_proofs(frozen):
        fate = "A proof counts all the same"
        if frozen.round.version == 1:
            fate = "Under this study's rules, a rejected proof does not count"
        yield f"Raters rejected {counted(rejected, 'error')} that the oracle proved. {fate}."
    if seconds := second_errors(frozen):
        yield (
            f"{counted(seconds, 'confirmed error')} fell on a decision that already had one. "
            "A decision counts once."
        )


def pooled_summary(results: Results) -> StudySummary:
    """A blind study's summary, which holds only figures of the whole study."""
    without_trials = summarise(replace(results, trials=[]))
    return replace(
        without_trials,
        complete_pairs=len(results.complete),
        failed_pairs=results.failed_pairs,
        distinct_pairs=summarise(results).distinct_pairs,
        spend_lower=total(results.trials, "cost_lower"),
        spend_upper=total(results.trials, "cost_upper"),
        conditions={},
        against_baseline=[],
        comparisons={},
        holm={},
        cost_gap={},
    )


def pooled_table(results: Results, summary: StudySummary) -> Table:
    """How far a blind study has come."""
    rows: list[list[Cell]] = [
        ["Planned pairs", summary.planned_pairs],
        ["Complete pairs", summary.complete_pairs],
        ["Pairs lost to technical stops", summary.failed_pairs],
        ["Spent", money_between(summary.spend_lower, summary.spend_upper)],
    ]
    stops = Counter(trial.stop.reason for trial in results.trials if trial.stop)
    for reason in sorted(stops.keys() & set(TECHNICAL_STOPS)):
        rows.append([f"Trials that ended in {reason}", stops[reason]])
    return Table("whole-study", "The whole study", ["", "All conditions"], rows)


def blank_rows(results: Results, columns: list[str]) -> list[Row]:
    """A blind study's rows of trials.csv: one for each trial that counts, with no figure."""
    rows = []
    for trial in results.counted:
        pair = trial.slot.pair
        first_attempt = Slot(pair, trial.slot.condition)  # a rerun's name would tell of a fault
        row: Row = dict.fromkeys(columns)
        row["trial"] = first_attempt.name(trial.condition)
        row["pair"] = pair.number
        row["condition"] = trial.condition
        rows.append(row)
    return rows


def blinding(results: Results, summary: StudySummary) -> Section:
    """What each rater opened and guessed, once the labels are frozen."""
    frozen = _frozen_labels(results)
    if frozen is None:
        return Section(BLIND_TITLE, [])
    people = measure_blind(frozen, [trial.slot for trial in results.trials])
    section = Section(BLIND_TITLE, [], {"blind": [asdict(person) for person in people]})
    if frozen.round.version == 1:
        section.blocks.append(UNMEASURED)
    elif frozen.round.brief.groups:
        section.blocks.append(_broken(people) or _not_shown_broken(people, summary))
        section.blocks.append(_guesses(people, frozen))
    section.blocks.append(_openings(people, frozen))
    if not results.plan.analysis.raters:
        section.blocks.append(
            "The manifest declared no raters, so each condition's results could be read before "
            "labelling. The labelling page itself named no condition."
        )
    return section


def broken_blind_notice(results: Results) -> str | None:
    """The warning that raters could tell the conditions apart, if they could."""
    frozen = _frozen_labels(results)
    if frozen is None:
        return None
    return _broken(measure_blind(frozen, [trial.slot for trial in results.trials]))


def _broken(people: list[RaterBlind]) -> str | None:
    seeing = [person.rater for person in people if person.guessing and person.guessing.p < ALPHA]
    if not seeing:
        return None
    return (
        f"The blind did not hold: {listed(seeing)} told the conditions apart better than chance, "
        "which may have swayed the labels."
    )


def _not_shown_broken(people: list[RaterBlind], summary: StudySummary) -> str:
    scores = [person.guessing for person in people if person.guessing]
    guessed = sum(score.guessed for score in scores)
    if not guessed:
        return (
            "No rater made a guess at any trial's condition, so whether the blind held is unknown."
        )
    right = sum(score.right for score in scores)
    by_chance = sum(score.by_chance for score in scores)
    return (
        f"Raters guessed the condition rightly in {right} of {counted(guessed, 'case')}, where "
        f"chance gives {by_chance:.1f}. Over {counted(summary.complete_pairs, 'pair')}, no rater's "
        f"p is under {ALPHA}. That does not show that the blind held."
    )


def _guesses(people: list[RaterBlind], frozen: Frozen) -> Table:
    asked = sum(run.steps > 0 for run in frozen.round.brief.runs.values())
    rows: list[list[Cell]] = []
    for person in people:
        score = person.guessing
        if score:
            unsure = asked - score.guessed
            rows.append(
                [person.rater, unsure, score.guessed, score.right, score.by_chance, score.p]
            )
    columns = ["Rater", "Could not tell", "Guesses", "Right", "Right by chance", "p"]
    return Table("guesses", "Guesses at each trial's condition", columns, rows, GUESSES)


def _openings(people: list[RaterBlind], frozen: Frozen) -> Table:
    trials = len(frozen.round.trials)
    rows: list[list[Cell]] = []
    for person in people:
        for part, exposure in (("words", person.words), ("memory", person.memory)):
            opened = f"{exposure.trials} of {trials}" if frozen.round.version > 1 else None
            rows.append([person.rater, part, opened, f"{exposure.verdicts} of {person.verdicts}"])
    columns = ["Rater", "Opened", "In trials", "Before verdicts"]
    note = (
        "The agent's words and memory can reveal its condition. A rater who confirms an error "
        "opens both at the end, to say whether the earlier fact was in the prompt; the last column "
        "counts only verdicts that were given with them open."
    )
    return Table("openings", "What raters opened", columns, rows, note)
