"""Writes report/: the page, the trial rows, the summary, and each table and figure."""

import json
import re
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from parcelrun.analysis.comparisons import AT_EQUAL_ACTIONS, Comparison, tally_errors
from parcelrun.analysis.joining import Joined, studies_of
from parcelrun.analysis.metrics import (
    ACTION_CLASSES,
    FIRST_COLUMNS,
    Cell,
    Row,
    can_prove_errors,
    one_line,
)
from parcelrun.analysis.results import Results, TrialResult, no_collection
from parcelrun.analysis.stats import smallest_p
from parcelrun.analysis.summary import (
    StudySummary,
    chance_score,
    summarise,
    summarise_accuracy,
    summarise_tracing,
)
from parcelrun.early_stopping import read_interims
from parcelrun.evidence.plan import Slot
from parcelrun.evidence.trace import frame_path
from parcelrun.games.registry import traits_of
from parcelrun.labelling import frozen as labels
from parcelrun.labelling.blinding import RaterBlind, measure_blind
from parcelrun.manifest.study import ACTIONS_A_DAY
from parcelrun.probes.plan import probe_sets
from parcelrun.probes.results import CONTRASTS, between_sets, probe_result
from parcelrun.report import charts, headline, questions
from parcelrun.report.document import Document, items, plain
from parcelrun.report.tables import Table, csv_file

FINDING = ("detector", "standing", "type", "prior_step", "start_step", "recovery_step", "note")
REPEAT = ("start", "end", "length", "count", "exit_action", "certain")
DETOUR = ("start_step", "end_step", "detour_actions", "walked", "shorter")
COMPARISON = (
    *("condition", "baseline", "metric", "pairs", "difference", "low", "high", "p", "p_adjusted"),
    *("bounded_low", "bounded_high", "standard_error", "worst_case"),
)
# By name, in order. A report has those that apply to its study.
ON_A_TERMINAL = ("whole-study", "grid", "overview", "primary-differences", "ranking")
IN_THE_PAPER = ("grid", "overview", "primary-differences", "factors", "skills")
PLOTS_IN_THE_PAPER = ("frontier", "forgetting", "learning", "walks", "progress-actions")
MOST_LINES = 40  # in one float, which cannot run over a page
BEYOND_PDFLATEX = re.compile(r"[^\n -~À-ÏÑ-Ýß-ïñ-ýÿ“”]")


@dataclass(frozen=True)
class Report:
    """A report that has been written."""

    page: Path
    result: str  # in plain language
    summary: StudySummary
    trials: list[Row]  # as in trials.csv
    tables: list[Table]  # the main ones, to show on a terminal
    caveats: list[str]  # the parts of the result that could make a score mislead


@dataclass(frozen=True)
class Verdict:
    """What the study shows."""

    claim: str
    caveats: list[str]  # the rest of the first sentence
    evidence: str
    notice: str  # a warning about the whole report
    limitations: list[str]

    @property
    def headline(self) -> str:
        """The first sentence, without its full stop."""
        return "; ".join([self.claim, *self.caveats])


def write(folder: Path, results: Results) -> Report:
    """Write every file of a study's report into this folder."""
    with no_collection():
        document = _withheld(results) if results.withheld else prepare(results)
        said = verdict(document)
        html = str(document.read("page.html"))
    shown = document.context["results"]
    summary = document.context["summary"]
    result = f"{said.headline}. {said.evidence} {said.notice}".strip()
    data = {"result": result, **asdict(summary), "limitations": said.limitations}
    rows = _blank_rows(results) if results.withheld else results.rows()
    columns = list(dict.fromkeys([*FIRST_COLUMNS, *(rows[0] if rows else [])]))
    texts = {
        "index.html": " ".join(filter(None, map(one_line, html.split("\n")))),
        "trials.csv": csv_file(columns, [[row[name] for name in columns] for row in rows]),
        "comparisons.csv": _comparisons_file(summary, isinstance(results, Joined)),
        "choices.csv": questions.choices_file(shown),
        **_trial_files(shown),
        "summary.json": _json(data | _further_data(document.context)),
    }
    if not results.withheld:
        texts["paper.tex"] = _paper(document, result)
        for table in document.tables.values():
            texts |= table.files()
    for name, content in (document.files | {n: text.encode() for n, text in texts.items()}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    tables = [document.tables[name] for name in ON_A_TERMINAL if name in document.tables]
    return Report(folder / "index.html", result, summary, rows, tables, said.caveats)


def prepare(results: Results) -> Document:
    """A document that holds all the numbers, and the functions, that the templates use."""
    plan = results.plan
    study = results.study
    summary = summarise(results)
    ranking = headline.Ranking(results, summary)
    choices = plan.scenario.choices
    frozen = labels.read_frozen(study) if study else None
    probes = [probe_result(study, found) for found in probe_sets(study)] if study else []
    document = Document(
        results=results,
        plan=plan,
        traits=traits_of(plan),
        joined=results if isinstance(results, Joined) else None,
        quiz=bool(choices and choices.kind == "question" and not plan.environment.milestones),
        summary=summary,
        metric=summary.primary_metric,
        compared=summary.against_baseline,
        claim=headline.classify(summary, ranking.best(results.names)),
        least_p=smallest_p(summary.complete_pairs, len(summary.against_baseline)),
        ranking=ranking,
        chance=chance_score(plan),
        accuracy=summarise_accuracy(results),
        tracing=summarise_tracing(results),
        misses={} if results.blind else questions.misses(results),
        probes=probes,
        between_probes=between_sets(probes),
        interims=read_interims(study) if study else [],
        tallies={name: tally_errors(own) for name, own in results.by_condition().items()},
        can_prove=can_prove_errors(plan),
        frozen=frozen,
        agreement=labels.reliability(frozen) if frozen else None,
        raters=[_raters(own) for own in studies_of(results)],  # of each study
        ACTIONS_A_DAY=ACTIONS_A_DAY,
        picture=partial(_picture, results),
        **{"charts": charts, "headline": headline, "labels": labels},
        **{"primary_first": _primary_first, "SCOPE": questions.SCOPE},
        **{"EQUAL": AT_EQUAL_ACTIONS, "ACTION_CLASSES": ACTION_CLASSES, "CONTRASTS": CONTRASTS},
    )
    document.context["say"] = document.read("words.html")
    return document


def verdict(document: Document) -> Verdict:
    """Put a study's result into words, and give those to its other templates."""
    said = document.read("withheld.html" if "whole" in document.context else "result.html")
    parts = plain(said.claim), items(said.caveats), plain(said.evidence), plain(said.notice)
    found = document.context["verdict"] = Verdict(*parts, items(said.limitations))
    return found


def _withheld(results: Results) -> Document:
    """Any figure of one condition can tell a rater which it is, so the templates get no trial."""
    whole = summarise(results)
    pooled = ("complete_pairs", "failed_pairs", "distinct_pairs", "spend_lower", "spend_upper")
    document = prepare(replace(results, trials=[], study=None))
    totals = {name: getattr(whole, name) for name in (*pooled, "study_sha256", "setup")}
    stops = [trial.stop.reason for trial in results.trials if trial.stop and trial.stop.technical]
    document.context |= {
        "results": replace(results, trials=[]),
        "summary": replace(document.context["summary"], conditions={}, **totals),
        "whole": sorted(stops),
    }
    return document


def _blank_rows(results: Results) -> list[Row]:
    """A blind study's rows of trials.csv: one for each trial that counts, with no figure."""
    rows: list[Row] = []
    blank: Row = dict.fromkeys(next(iter(results.rows()), {}))
    for trial in results.counted:
        pair = trial.slot.pair
        name = Slot(pair, trial.slot.condition).name(trial.condition)  # with no mark of a rerun
        rows.append(blank | {"trial": name, "pair": pair.number, "condition": trial.condition})
    return rows


def _raters(results: Results) -> list[RaterBlind]:
    frozen = labels.read_frozen(results.study) if results.study else None
    if frozen:
        return measure_blind(frozen, [trial.slot for trial in results.trials])
    return []


def _picture(results: Results, trial: TrialResult, frame: str) -> bytes | None:
    """The PNG of a frame. Null if it is missing, or is of a commercial game and for a bundle."""
    path = frame_path(trial.folder, frame)
    may_show = results.plan.built_in or not results.public
    return path.read_bytes() if may_show and path.exists() else None


def _primary_first(comparison: Comparison, primary: str) -> list[str]:
    return sorted(comparison.metrics, key=lambda name: (name != primary, name != AT_EQUAL_ACTIONS))


def _comparisons_file(summary: StudySummary, is_joint: bool) -> str:
    rows = []
    for comparison in summary.against_baseline:
        for metric in _primary_first(comparison, summary.primary_metric):
            paired = comparison.metrics[metric]
            row: list[Cell] = [comparison.condition, comparison.baseline, metric, paired.pairs]
            row += [paired.mean, *(paired.main_interval or (None, None))]
            row += [paired.p, comparison.p_adjusted.get(metric)]
            row += [*(paired.bounded_interval or (None, None))]
            row += [paired.standard_error, int(paired.worst_case)]
            rows.append([*row, int(comparison.planned)] if is_joint else row)
    return csv_file([*COMPARISON, "planned"] if is_joint else COMPARISON, rows)


def _trial_files(results: Results) -> dict[str, str]:
    findings = []
    repeats = []
    detours: list[list[Cell]] = []
    for trial in results.trials:
        for finding in [] if results.blind else trial.measured.findings:  # they differ by memory
            findings.append([trial.name, *(getattr(finding, name) for name in FINDING)])
        for repeat in trial.measured.repeats:
            cells = vars(repeat) | {"certain": int(repeat.certain)}
            repeats.append([trial.name, *(cells[name] for name in REPEAT)])
        for detour in trial.measured.detours:
            steps = detour.walked[0].step, detour.walked[-1].step
            ways = " ".join(move.button for move in detour.walked), " ".join(detour.shorter)
            detours.append([trial.name, *steps, detour.actions, *ways])
    return {
        "detours.csv": csv_file(["trial", *DETOUR], detours),
        "findings.csv": csv_file(["trial", *FINDING], findings),
        "repeats.csv": csv_file(["trial", *REPEAT], repeats),
    }


def _further_data(context: dict[str, Any]) -> dict[str, Any]:
    """The keys of summary.json that only some studies have."""
    data: dict[str, Any] = {}
    if context["accuracy"]:
        data["accuracy"] = asdict(context["accuracy"])
    if context["tracing"]:
        data["tracing"] = questions.tracing_data(context["results"], context["tracing"])
    if context["probes"]:
        data["probes"] = {result.name: result.data for result in context["probes"]}
    if context["frozen"]:
        data["agreement"] = asdict(context["agreement"])
        data["blind"] = [asdict(person) for person in context["raters"][0]]
    for source in context["joined"].sources if context["joined"] else []:
        study = {
            "experiment_id": source.study.plan.experiment_id,
            "study_sha256": source.study.sha256,
        }
        data.setdefault("sources", []).append(study | {"conditions": list(source.names.values())})
    return data


def _json(data: dict[str, object]) -> str:
    return json.dumps(data, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def _paper(document: Document, result: str) -> str:
    tables = []
    for table in filter(None, map(document.tables.get, IN_THE_PAPER)):
        most = MOST_LINES // max(len(cell.lines) for cell in table.cells[0])
        for start in range(0, len(table.rows), most):
            tables.append((replace(table, rows=table.rows[start : start + most]), start > 0))
    plots = list(filter(None, map(document.plots.get, PLOTS_IN_THE_PAPER)))
    text = str(Document(result=result, tables=tables, plots=plots).read("paper.tex"))
    return BEYOND_PDFLATEX.sub(lambda char: f"(U+{ord(char[0]):04X})", text) + "\n"
