"""Writes report/: the page, the trial rows, the summary, and each table and figure."""

import json
from base64 import b64encode
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path

from jinja2 import Environment, PackageLoader

from parcelrun.analysis.joining import Joined, studies_of
from parcelrun.analysis.metrics import Cell, Row
from parcelrun.analysis.results import Results
from parcelrun.analysis.summary import StudySummary, summarise
from parcelrun.early_stopping import read_interims
from parcelrun.evidence.plan import Plan, PlannedCondition
from parcelrun.evidence.study import Study
from parcelrun.games.registry import traits_of
from parcelrun.report import figures, sections
from parcelrun.report.errors import (
    WITHHELD,
    blank_rows,
    blinding,
    broken_blind_notice,
    errors,
    findings,
    findings_table,
    pooled_summary,
    pooled_table,
)
from parcelrun.report.headline import (
    Verdict,
    fork_rows,
    interim_table,
    limitations,
    scripted_notice,
    verdict,
)
from parcelrun.report.questions import choices_table, probes, ranking, remembered, tracing
from parcelrun.report.sections import cards, comparisons_table, differences, opening
from parcelrun.report.tables import Plot, Section, Table, counted, listed, money, paper

NO_HYPOTHESIS = "none was stated"
BODY = [
    sections.progress,
    differences,
    remembered,
    tracing,
    probes,
    sections.cost,
    errors,
    findings,
    blinding,
    sections.routes,
    sections.frames,
    sections.trials,
]


@dataclass(frozen=True)
class Report:
    """A report that has been written."""

    page: Path
    result: str  # in plain language
    summary: StudySummary
    trials: list[Row]  # as in trials.csv
    tables: list[Table]  # the main ones, to show on a terminal


def write(folder: Path, results: Results) -> Report:
    """Write every file of a study's report into this folder."""
    if results.withheld:
        return _write_blind(folder, results)
    summary = summarise(results)
    caveats = limitations(results, summary)
    with figures.styled():
        first = opening(results, summary)
        body = [make(results, summary) for make in BODY]
        body.append(Section("Limitations", [caveats] if caveats else []))
        body.append(method(results))
        blocks = list(chain.from_iterable(section.blocks for section in [first, *body]))
        files = _figure_files([block for block in blocks if isinstance(block, Plot)])
    said = verdict(results, summary)
    notice = _notice(results)
    result = f"{said.headline}. {said.evidence} {notice}".strip()
    data = {"result": result, **asdict(summary), "limitations": caveats}
    for section in body:
        data |= section.data
    html = _html(
        summary=summary,
        verdict=said,
        banner=notice,
        conditions=results.names,
        colour_of=figures.colour_of,
        cards=cards(results, summary),
        opening=first,
        sections=[section for section in body if section.blocks],
        files=files,
    )
    texts = {
        "index.html": html,
        "trials.csv": sections.trials_table(results).csv(),
        "comparisons.csv": comparisons_table(summary, isinstance(results, Joined)).csv(),
        "choices.csv": choices_table(results).csv(),
        "findings.csv": findings_table(results).csv(),
        "repeats.csv": sections.repeats_table(results).csv(),
        "summary.json": _json(data),
        "paper.tex": paper(result, first),
    }
    for block in blocks:
        if isinstance(block, Table):
            texts[f"tables/{block.name}.csv"] = block.csv()
            texts[f"tables/{block.name}.md"] = block.markdown()
            texts[f"tables/{block.name}.tex"] = block.latex()
    files |= {name: text.encode() for name, text in texts.items()}
    _store(folder, files)
    tables = [block for block in first.blocks if isinstance(block, Table)]
    if ranked := ranking(results):
        tables.append(ranked)
    return Report(folder / "index.html", result, summary, results.rows(), tables)


def _write_blind(folder: Path, results: Results) -> Report:
    """Write the same files with no figure of any condition or trial in them."""
    summary = pooled_summary(results)
    said = Verdict("The study is blind, so its results are withheld", [], WITHHELD)
    result = f"{said.headline}. {said.evidence}"
    pooled = pooled_table(results, summary)
    trials = sections.trials_table(results)
    rows = blank_rows(results, list(trials.columns))
    html = _html(
        summary=summary,
        verdict=said,
        banner=scripted_notice(results),
        conditions=results.names,
        opening=Section("Overview", [pooled]),
        sections=[method(results)],
    )
    texts = {
        "index.html": html,
        "trials.csv": replace(trials, rows=[list(row.values()) for row in rows]).csv(),
        "comparisons.csv": comparisons_table(summary).csv(),
        "choices.csv": replace(choices_table(results), rows=[]).csv(),
        "findings.csv": findings_table(results).csv(),
        "repeats.csv": replace(sections.repeats_table(results), rows=[]).csv(),
        "summary.json": _json({"result": result, **asdict(summary), "limitations": []}),
    }
    _store(folder, {name: text.encode() for name, text in texts.items()})
    return Report(folder / "index.html", result, summary, rows, [pooled])


def _notice(results: Results) -> str:
    """What the banner under the first paragraph warns of."""
    notices = [scripted_notice(results)]
    for number, own in enumerate(studies_of(results), 1):
        broken = broken_blind_notice(own)
        if broken and isinstance(results, Joined):
            broken = f"Study {number}: {broken}"
        notices.append(broken)
    return " ".join(filter(None, notices))


def _json(data: dict[str, object]) -> str:
    return json.dumps(data, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def _store(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _html(**parts: object) -> str:
    loader = PackageLoader(__package__, ".")
    templates = Environment(loader=loader, autoescape=True, trim_blocks=True)
    templates.filters["base64"] = lambda data: b64encode(data).decode()
    return templates.get_template("page.html").render(parts)


def _figure_files(plots: list[Plot]) -> dict[str, bytes]:
    files = {}
    for plot in plots:
        for kind in ("svg", "pdf"):
            files[f"figures/{plot.name}.{kind}"] = figures.render(plot.figure, kind)
            if plot.narrow:
                files[f"figures/{plot.name}-narrow.{kind}"] = figures.render(plot.narrow, kind)
    return files


def method(results: Results) -> Section:
    """The settings, as they were frozen."""
    plan = results.plan
    timing = plan.timing
    game: str = plan.environment.game
    if traits_of(plan).scenarios:
        game += f", {plan.environment.scenario}"
    press = f"hold {timing.hold_frames}, release {timing.release_frames} frames"
    budget = f"{counted(plan.max_actions, 'action')}, {counted(plan.max_decisions, 'decision')}"
    if plan.budget.max_cost:
        budget += f", {money(plan.budget.max_cost)}"
    rows: list[list[Cell]] = []
    if not isinstance(results, Joined):
        if not results.blind:  # both tell a rater what to look for
            rows.append(["Hypothesis", plan.analysis.hypothesis or NO_HYPOTHESIS])
            rows.append(["Design", plan.design])
        rows += _interim_rows(plan)
    rows += [["Game", game], ["Action", f"{press}; settle {timing.settle}"], ["Budget", budget]]
    rows += fork_rows(results)
    if not results.blind:
        rows += [[condition.id, _played_by(condition, results)] for condition in plan.conditions]
    if results.study:
        rows += _frozen_rows(results.study)
    section = Section("Method", [Table("method", "As frozen", ["Setting", "Value"], rows)])
    if isinstance(results, Joined):
        _add_sources(section, results)
    elif results.study and (interims := read_interims(results.study)):
        section.blocks.append(interim_table(interims, plan.trials.pairs))
    return section


def _add_sources(section: Section, joined: Joined) -> None:
    """A table for each joined study, and their hashes for summary.json."""
    section.data["sources"] = []
    for source in joined.sources:
        plan = source.study.plan
        names = list(source.names.values())
        rows: list[list[Cell]] = [
            ["Hypothesis", plan.analysis.hypothesis or NO_HYPOTHESIS],
            ["Design", plan.design],
            ["Conditions", ", ".join(names)],
            ["Complete pairs", f"{len(source.results.complete)} of {plan.trials.pairs}"],
            *_interim_rows(plan),
            *_frozen_rows(source.study),
        ]
        title = f"{source.label.capitalize()}: {plan.experiment_id}"
        name = source.label.replace(" ", "-")
        section.blocks.append(Table(name, title, ["Setting", "Value"], rows))
        identity = {"experiment_id": plan.experiment_id, "study_sha256": source.study.sha256}
        section.data["sources"].append({**identity, "conditions": names})


def _interim_rows(plan: Plan) -> list[list[Cell]]:
    if not plan.analysis.looks:
        return []
    return [["Planned looks", f"after {listed([str(n) for n in plan.analysis.looks])} pairs"]]


def _frozen_rows(study: Study) -> list[list[Cell]]:
    hashes = study.hashes
    frozen = f"{hashes.time:%Y-%m-%d %H:%M} UTC; Parcelrun {hashes.version}; {hashes.core}"
    return [["Frozen", frozen], ["Study hash", study.sha256]]


def _played_by(condition: PlannedCondition, results: Results) -> str:
    own = [trial for trial in results.trials if trial.slot.condition.id == condition.id]
    served = set().union(*(trial.served for trial in own))
    machines = {trial.hardware for trial in own if trial.hardware}
    parts = [f"{condition.model.provider}:{condition.model.name}", f"{condition.memory} memory"]
    parts += [f"{asked} served as {name}" for asked, name in sorted(served)]
    parts += [f"on {name}" for name in sorted(machines)]
    if condition.pricing:
        price = condition.pricing.price
        rates = f"${price.input:g} in and ${price.output:g} out per million tokens"
        parts.append(f"{rates} ({condition.pricing.source})")
    for name, helper in condition.helpers.items():
        parts.append(f"helper “{name}” is {helper.model.provider}:{helper.model.name}")
    return "; ".join(parts)
