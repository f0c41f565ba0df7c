"""A suite's evidence: a sweep's curve, the standard suite's cards, their check and their bundle."""

import json
import shutil
import tempfile
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from parcelrun.analysis.joining import join, settings_of, unequal, with_plugin_code
from parcelrun.analysis.results import Results, TrialResult, gather, total
from parcelrun.analysis.stats import Estimate, all_known, estimate_cost
from parcelrun.analysis.summary import chance_score, summarise
from parcelrun.errors import BadInput, CheckFailed
from parcelrun.evidence.bundle import unpack
from parcelrun.evidence.events import Json, sha256
from parcelrun.evidence.files import drafting, write_whole
from parcelrun.evidence.integrity import require_integrity
from parcelrun.evidence.study import BUNDLE, CODE, MANIFEST, PROMPT, SUITE, Study, is_frozen
from parcelrun.labelling.frozen import ratings
from parcelrun.report import charts
from parcelrun.report.document import Document, plain
from parcelrun.report.headline import Ranking
from parcelrun.report.page import Report, write
from parcelrun.report.tables import Table
from parcelrun.study import create, publish
from parcelrun.study.suite import Suite, about, departures
from parcelrun.verify.study import Verified, verify

CARDS = "cards"


@dataclass(frozen=True)
class SuiteReport:
    """A suite's report that has been written."""

    page: Path
    result: str  # in plain language
    tables: list[Table]
    studies: dict[str, Report]  # by name
    cards: list[Json]  # one for each condition, if the result is standard


class FrozenSuite(Suite):
    """A suite whose studies are shown to be its own, by what they froze. Raises CheckFailed."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.studies: dict[str, Study] = {}
        shared: list[Json] = []
        for folder in self.settings:
            if not is_frozen(folder):
                raise BadInput(
                    f"{folder} has not been run yet. Start it with: parcelrun run {root}"
                )
            with about(folder.name):
                study = self.studies[folder.name] = Study(folder)
                require_integrity(study)
            files = study.hashes.files
            shared.append({name: files[name] for name in files if name.startswith((CODE, PROMPT))})
            changed = self.edits(folder) + [name for name, _, _ in unequal(shared[0], shared[-1])]
            if names := ", ".join(changed):
                raise CheckFailed(
                    f"{folder.name} was frozen with other {names} than its suite has. "
                    f"If the suite's {MANIFEST} was edited, restore it."
                )
        self.sha256 = sha256("".join(each.sha256 for each in self.studies.values()).encode())

    def results(self) -> dict[str, Results]:
        """Each study's, by its name."""
        return {name: gather(study, ratings(study)) for name, study in self.studies.items()}

    def why_not_standard(self) -> list[str]:
        """Only the frozen plans and the trials decide this. Empty for a standard result."""
        if not self.is_standard:
            return ["it is a sweep"]
        reasons = []
        for name, study in self.studies.items():
            if names := departures(study.root, study.plan):
                reasons.append(f"{name} differs from the standard in {', '.join(names)}")
            if missing := sum(not study.status(pair).complete for pair in study.plan.schedule):
                reasons.append(f"{name} lacks {missing} of its {len(study.plan.schedule)} worlds")
        return reasons

    def cards(self, results: dict[str, Results]) -> list[Json]:
        """All that there is to quote of each condition of a standard result."""
        cards: list[Json] = []
        summaries = {name: summarise(own) for name, own in results.items()}
        for condition in with_plugin_code(join([*results.values()][:1])).plan.conditions:
            parts: Json = {}
            trials = []
            for name, study in self.studies.items():
                own = results[name].by_condition()[condition.id]
                score = summaries[name].conditions[condition.id].score
                assert score and score.interval
                trials += own
                parts[name] = {
                    "metric": study.plan.primary_metric,
                    "score": round(score.mean, 6),
                    "interval": [round(end or 0, 6) for end in score.interval],
                    "worst_case": score.worst_case,
                    "parcelrun": study.hashes.version,
                    "emulator": study.hashes.core,
                    "scenario_version": study.plan.scenario.version,
                    "study_sha256": study.sha256,
                }
            settings = settings_of(condition) | {"model.timeout_seconds": None}  # a stand-in there
            served = {name for each in trials for _, name in each.served}
            cards.append(
                {
                    "suite": self.definition.suite,
                    "condition": condition.id,
                    "settings": {
                        name: value for name, value in settings.items() if value is not None
                    },
                    "memory_version": condition.policy_version,
                    "served_as": [*sorted(served)],
                    "studies": parts,
                    "price": condition.price.model_dump() if condition.price else None,
                    "cost_lower": total(trials, "cost_lower"),
                    "cost_upper": total(trials, "cost_upper"),
                    "reruns": sum(each.slot.rerun for each in trials),
                    "reused_calls": int(total(trials, "reused_calls") or 0),
                }
            )
        return cards


def report(roots: list[tuple[Path, Path]], folder: Path, public: bool = False) -> SuiteReport:
    """Write a suite's report, or rank several standard results. Each is as named and as opened."""
    gathered = []
    cards = []
    seen: set[str] = set()
    for path, root in roots:
        with about(path):
            suite = FrozenSuite(root)
            reasons = suite.why_not_standard()
            if reasons and len(roots) > 1:
                raise BadInput(f"only standard results are ranked, and {'; '.join(reasons)}.")
            hashes = {study.sha256 for study in suite.studies.values()}
            if seen & hashes:
                raise BadInput("it repeats a study of an earlier suite. Give it once.")
        seen |= hashes
        gathered.append(suite.results())
        if not reasons:
            cards += suite.cards(gathered[-1])
    reports = {}
    rankings = {}
    for name, results in gathered[0].items():
        if len(roots) > 1:
            results = with_plugin_code(join([own[name] for own in gathered]))
        reports[name] = write(folder / name, replace(results, public=public))
        rankings[name] = Ranking(results, reports[name].summary)
    document = Document(
        suite=suite,
        labs=len(roots),
        reports=reports,
        rankings=rankings,
        cards=cards,
        reasons=reasons,
        charts=charts,
        mean_cost=_mean_cost,
        chance_score=chance_score,
    )
    said = document.read("suite.html")
    files: dict[str, bytes | str] = {"index.html": str(said), **document.files}
    for table in document.tables.values():
        files |= table.files()
    if len(roots) == 1:
        files |= _card_files(cards)
    for name, content in files.items():
        write_whole(folder / name, content)
    tables = [*document.tables.values()][:1]
    return SuiteReport(folder / "index.html", plain(said.result), tables, reports, cards)


def _card_files(cards: list[Json]) -> dict[str, bytes]:
    return {
        f"{CARDS}/{card['condition']}.json": json.dumps(card, indent=1).encode() + b"\n"
        for card in cards
    }


def _mean_cost(trials: list[TrialResult]) -> Estimate | None:
    lower = all_known(trial["cost_lower"] for trial in trials)
    upper = all_known(trial["cost_upper"] for trial in trials)
    return estimate_cost(lower, upper) if upper else None


def verify_suite(root: Path, rom: Path | None) -> Verified:
    """Check every study, and each stored card against them. Raises CheckFailed."""
    suite = FrozenSuite(root)
    parts = []
    notes = ["Of the suite's own report/, only any cards were checked."]
    for name, study in suite.studies.items():
        with about(name):
            parts.append(verify(study, None, rom))
        notes += [f"{name}: {note}" for note in [f"study hash {study.sha256}", *parts[-1].notes]]
    reasons = suite.why_not_standard()
    stored = sorted((root / "report" / CARDS).glob("*.json"))
    true = _card_files(suite.cards(suite.results())) if stored and not reasons else {}
    for path in stored:
        name = f"{CARDS}/{path.name}"
        if path.read_bytes() != true.get(name):
            raise CheckFailed(f"report/{name} is not what the traces give.")
    if suite.is_standard and reasons:
        notes.append(f"Not a standard result: {'; '.join(reasons)}.")
    elif suite.is_standard:
        notes.append("A standard@1 result.")
    trials, decisions = sum(each.trials for each in parts), sum(each.decisions for each in parts)
    return Verified(suite.sha256, trials, decisions, all(each.replayed for each in parts), notes)


def export(root: Path, target: Path, allow: Collection[str]) -> None:
    """Write one bundle that holds each study's, the suite's report and the files to run it anew."""
    suite = FrozenSuite(root)
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, "suite")
        part = Path(scratch, "part.zip")
        for name, study in suite.studies.items():
            with about(name):
                publish.export(study.root, part, allow)
            unpack(part, copy / name)
        # Comments are left out, since only the studies' files were searched for keys and paths.
        files = create.shared_files(copy / name, suite.manifest)
        files[MANIFEST] = create.yaml_text(suite.shared)
        files[SUITE] = suite.definition.text
        files[BUNDLE] = json.dumps({"suite_sha256": suite.sha256}).encode()
        for name, data in files.items():
            write_whole(copy / name, data)
        report([(root, root)], copy / "report", public=True)
        with drafting(target) as draft:
            shutil.move(shutil.make_archive(str(copy), "zip", copy), draft)
