"""A study's questions: choices.csv, the list of misses, and what its probe sets show."""

import json
from typing import Any

from parcelrun.analysis.metrics import Cell
from parcelrun.analysis.results import Results, TrialResult
from parcelrun.analysis.summary import TracingSummary
from parcelrun.analysis.tracing import Traced
from parcelrun.probes.results import CONTRASTS, ProbeResult
from parcelrun.report.document import Document, plain
from parcelrun.report.tables import Table, csv_file

CHOICE_COLUMNS = (
    *("trial", "condition", "pair", "step", "skill", "delay", "right", "broken_link"),
    *("question", "answer", "pick", "cue_steps", "cues", "queries", "found"),
)
SCOPE = (
    "Probes test reading memory, not writing it: a logged decision is sent again with its memory "
    "edited, and nothing is pressed. They say nothing of whole trials."
)


def choices_file(results: Results) -> str:
    """choices.csv, with the choices of the trials that count."""
    rows = []
    for trial in results.counted:
        for choice in trial.choices:
            assert choice.story
            story = choice.story
            row: list[Cell] = [trial.name, trial.condition, trial.slot.pair.number, choice.step]
            row += [choice.skill, choice.delay, int(choice.right), choice.broken]
            row += [story.question, story.answer, story.pick]
            row += [_json(list(story.cues)), _json(list(story.cues.values()))]
            if not results.blind:  # only some memories have lookups
                row.append(_json([query.text for query in story.queries]))
                row.append(_json([query.found for query in story.queries]))
            rows.append(row + [None] * (len(CHOICE_COLUMNS) - len(row)))
    return csv_file(CHOICE_COLUMNS, rows)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def misses(results: Results) -> dict[str, list[tuple[TrialResult, Traced]]]:
    """Each condition's choices that were not right, in order."""
    found: dict[str, list[tuple[TrialResult, Traced]]] = {name: [] for name in results.names}
    for trial in results.counted:
        found[trial.condition] += [(trial, each) for each in trial.choices if not each.right]
    return found


def tracing_data(results: Results, found: TracingSummary) -> dict[str, Any]:
    """What summary.json holds under `tracing`. The words of each choice are in choices.csv."""
    picked: dict[str, list[object]] = {trial.name: [] for trial in results.counted}
    unpicked: dict[str, list[object]] = {trial.name: [] for trial in results.counted}
    for trial in results.counted:
        for each in trial.traced:
            fields = {name: value for name, value in vars(each).items() if name != "story"}
            (picked if each.picked else unpicked)[trial.name].append(fields)
    return {
        "chance": found.bound.chance,
        "bound_certified": found.certified,
        "possible_leaks": [condition.name for condition in found.possible_leaks],
        "secrets": picked,
        "unpicked": unpicked,
    }


def findings(result: ProbeResult) -> str:
    """A paragraph on a probe set: what was asked, what it shows, and its spend."""
    return str(plain(Document().read("probes.html").findings(result)))


def tables(result: ProbeResult) -> list[Table]:
    """A probe set's tables."""
    document = Document(CONTRASTS=CONTRASTS)
    document.read("probes.html").tables(result)
    return list(document.tables.values())
