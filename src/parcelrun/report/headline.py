"""What the first screen says: the kind of result, what shaped it, and the conditions in order."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from typing import Literal

from parcelrun.analysis.comparisons import Comparison
from parcelrun.analysis.joining import settings_of, unequal
from parcelrun.analysis.results import Results
from parcelrun.analysis.stats import smallest_p
from parcelrun.analysis.summary import StudySummary, differing_settings, frontier, points
from parcelrun.evidence.context import Steps
from parcelrun.evidence.plan import INTACT, PlannedCondition
from parcelrun.evidence.study import Study
from parcelrun.evidence.trial import Trial
from parcelrun.forks.records import INHERITED_TRACE, ORIGIN, Origin
from parcelrun.manifest.load import STORED
from parcelrun.memory.registry import BUILT_IN
from parcelrun.report.figures import Style

Claim = Literal[
    "no results",
    "not scored",
    "interim",
    "single",
    "uncompared",
    "too few",
    "inconclusive",
    "no winner",
    "equals differed",
    "one leader",
    "ranked",
]
# From palettes for colour-blind readers. A built-in memory has the same one in every report.
COLOURS = (
    *("#737b85", "#CC79A7", "#0072B2", "#999933", "#E69F00", "#009E73"),
    *("#D55E00", "#332288", "#56B4E9", "#882255", "#117733", "#AA4499", "#8C510A", "#44AA99"),
)
DASHES = ("", "4 2", "1 2", "5 2 1 2")


@dataclass(frozen=True)
class Lead:
    """A comparison that shows a difference in the primary metric."""

    comparison: Comparison
    ahead: str
    behind: str
    at_the_end: bool  # false: the leader only got its points sooner


def leads(summary: StudySummary) -> list[Lead]:
    """Each lead that a study shows."""
    found = []
    for each in summary.against_baseline:
        if direction := each.lead(summary.primary_metric):
            ahead, behind = (each.condition, each.baseline)[::direction]
            found.append(Lead(each, ahead, behind, each.differs_at_the_end(summary.primary_metric)))
    return found


def classify(summary: StudySummary, best: list[str]) -> Claim:
    """The kind of result that a study has. `best` names the conditions with the highest mean."""
    compared = summary.against_baseline
    metric = summary.primary_metric
    found = leads(summary)
    ways = {(lead.ahead, lead.at_the_end) for lead in found}
    cases: dict[Claim, object] = {  # the first that holds
        "no results": not summary.complete_pairs,
        "not scored": any(own.score is None for own in summary.conditions.values()),
        "interim": summary.interim,
        "single": len(summary.conditions) == 1,
        "uncompared": not compared,
        "too few": smallest_p(summary.complete_pairs, len(compared)) >= summary.level,
        "inconclusive": not any(each.direction(metric) for each in compared),
        "no winner": not found,
        "equals differed": all(lead.comparison.varied == "nothing" for lead in found),
        "one leader": len(ways) == 1 and [name for name, _ in ways] == best,
        "ranked": True,
    }
    return next(claim for claim, holds in cases.items() if holds)


@dataclass(frozen=True)
class Shapers:
    """The conditions whose scores something other than their memory's worth may have set."""

    ended: dict[str, Counter[str]]  # for each kind of early stop, their trials that it ended
    lost: Counter[str]  # their decisions
    empty: list[str]  # their memory never held anything
    unseen: list[str]  # theirs showed nothing, but may hold what it never logged
    idle: list[str]  # they made no pick at any choice
    floor: list[str]
    ceiling: list[str]


def shapers(results: Results, summary: StudySummary) -> Shapers:
    """Find them."""
    found = Shapers(defaultdict(Counter), Counter(), [], [], [], [], [])
    choices = results.plan.scenario.choices
    for name, trials in results.by_condition().items():
        own = summary.conditions[name]
        for reason, count in own.cut_short.items():
            found.ended[reason][name] = count
        if own.lost_decisions:
            found.lost[name] = own.lost_decisions
        condition = trials[0].slot.condition
        if condition.has_store and not results.blind and not any(t.remembered for t in trials):
            (found.unseen if condition.has_private_store else found.empty).append(name)
        if own.zero_progress == own.trials:
            is_idle = choices and choices.after_night and not own.picks
            (found.idle if is_idle else found.floor).append(name)
        elif own.completed == own.trials and summary.against_baseline:
            found.ceiling.append(name)
    if summary.primary_metric == "path_efficiency":  # making every delivery is not its top
        found.ceiling.clear()
    if summary.primary_metric == "progress_area":  # it still tells one finisher from the rest
        ends = [{each.condition, each.baseline} for each in summary.against_baseline]
        if not any(both.issubset(found.ceiling) for both in ends):
            found.ceiling.clear()
    return found


class Ranking:
    """A study's conditions, best first, with the place and the style of each."""

    def __init__(self, results: Results, summary: StudySummary) -> None:
        self.results = results
        scores = {name: own.score for name, own in summary.conditions.items() if own.score}
        self.scores = scores if len(scores) == len(summary.conditions) else {}  # all or none
        self.points = points(summary) if self.scores else {}
        self.on = frontier(self.points)
        self.order = sorted(results.names, key=lambda name: -self._mean(name))
        self._cells = results.grid_cells
        self.styles = self._styles()

    def best(self, names: Iterable[str]) -> list[str]:
        """Those of these conditions with the highest mean. None if all tie. It is no test."""
        means = {name: self._mean(name) for name in names}
        top = [name for name in means if means[name] == max(means.values())]
        return top if len(top) < len(means) else []

    @cached_property
    def settings(self) -> dict[str, dict[str, str]]:
        """The settings that set each condition apart, but for a model or memory that ids name."""
        found = {} if self.results.blind else differing_settings(self.results.conditions)
        for setting in ("Model", "Memory"):
            names = {id: own.get(setting, "").rpartition(":")[2] for id, own in found.items()}
            if all(name in id for id, name in names.items()):
                for own in found.values():
                    own.pop(setting, None)
        return found

    @cached_property
    def grid(self) -> dict[str, dict[str, str]]:
        """For each model, its condition under each memory, best first. Empty if it is no grid."""
        models = self._labels("row")
        counts = [len(set(labels.values())) for labels in (models, self.memories)]
        fills_twice = len(set(self._cells.values())) < len(self._cells)
        if min(counts) < 2 or fills_twice or self.results.blind or len(models) <= max(counts):
            return {}
        grid: dict[str, dict[str, str]] = {model: {} for model in models.values()}
        for name in self.order:
            grid[models[name]][self.memories[name]] = name
        return grid

    @cached_property
    def memories(self) -> dict[str, str]:
        """What to call each condition's memory."""
        return self._labels("column")

    @property
    def memory_keys(self) -> dict[str, Style]:
        """A grid's memories for a legend, in order of their mean over the models."""
        means = defaultdict(list)
        for name, memory in self.memories.items():
            means[memory].append(self._mean(name))
        colours = {memory: self.styles[name].colour for name, memory in self.memories.items()}
        order = sorted(means, key=lambda memory: -sum(means[memory]) / len(means[memory]))
        return {memory: Style(colours[memory], size=2.2) for memory in order}

    @property
    def model_keys(self) -> dict[str, Style]:
        """A grid's models for a legend."""
        shapes = {model: self._cells[name].row for name, model in self._labels("row").items()}
        return {model: Style("#1c2128", shape=n, hollow=True) for model, n in shapes.items()}

    @property
    def winners(self) -> dict[tuple[str, ...], list[str]]:
        """The models of a grid, by their best memories."""
        winners = defaultdict(list)
        for model, own in self.grid.items():
            winners[tuple(self.memories[name] for name in self.best(own.values()))].append(model)
        return winners

    def _mean(self, name: str) -> float:
        return round(self.scores[name].mean, 12) if name in self.scores else 0

    def _labels(self, side: str) -> dict[str, str]:
        """Each condition's model or memory: by its name, or else by what its ids have in common."""
        groups = defaultdict(list)
        for condition in self.results.conditions:
            groups[getattr(self._cells[condition.id], side)].append(condition)
        lines = list(groups.values())
        labels = [own[0].model.name if side == "row" else own[0].memory for own in lines]
        if len(set(labels)) < len(labels):
            shared = [_shared_words([each.id for each in own]) for own in lines]
            numbered = [f"{label} #{number}" for number, label in enumerate(labels, 1)]
            labels = shared if len(set(filter(None, shared))) == len(shared) else numbered
        return {each.id: label for own, label in zip(lines, labels, strict=True) for each in own}

    def _styles(self) -> dict[str, Style]:
        """A colour for each memory, and a shape that tells its conditions apart."""
        results = self.results
        fork = results.plan.fork
        memories: dict[str, tuple[str, object]] = {}
        for condition in results.conditions:
            is_edited = bool(fork and fork.edit_for(condition))
            own = condition.memory, (self._cells[condition.id].column, is_edited)
            memories[condition.id] = ("", condition.id) if results.blind else own
        colours: dict[tuple[str, object], str] = {}
        fixed = dict(zip(BUILT_IN, COLOURS, strict=False))
        for memory in dict.fromkeys(memories.values()):
            if memory[0] in fixed:
                colours[memory] = fixed.pop(memory[0])
        spare = cycle([each for each in COLOURS[1:] if each not in colours.values()])
        uses: Counter[str] = Counter()
        styles = {}
        for name, memory in memories.items():
            colour = colours[memory] = colours.get(memory) or next(spare)
            shape = self._cells[name].row if self.grid else uses[colour]
            uses[colour] += 1
            dashes = "" if self.grid else DASHES[shape % len(DASHES)]
            styles[name] = Style(colour, dashes=dashes, shape=shape, size=2.2)
        return {name: styles[name] for name in self.order}


def _shared_words(ids: list[str]) -> str:
    first, *others = (re.split("[-/]", id) for id in ids)
    return "-".join(word for word in first if all(word in other for other in others))


def unequal_settings(first: PlannedCondition, second: PlannedCondition) -> list[tuple[str, ...]]:
    """The name of each setting in which two conditions differ, with both of its values."""
    return list(unequal(settings_of(first), settings_of(second)))


def changed_since_parent(study: Study) -> list[tuple[str, ...]]:
    """The same for a fork's parent and `intact`, whose manifest may have been edited."""
    origin = Origin.model_validate_json((study.root / ORIGIN).read_bytes(), context=STORED)
    return unequal_settings(origin.parent.conditions[0], study.plan.condition(INTACT))


def store_before_edit(study: Study) -> dict[str, str]:
    """The text of each entry that a fork inherits."""
    parent = Trial((study.root / INHERITED_TRACE).parent)
    store = Steps(parent, study.plan.agent).store_before(parent.step)
    return {key: entry.text for key, entry in store.items()}
