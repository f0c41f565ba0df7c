"""Several studies as one: whether they may be joined, and their pairs matched by world.

They must have played the same worlds in the same way. Names, hypotheses, designs, conditions,
raters and the number of pairs are free to differ.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from parcelrun.analysis.metrics import Row
from parcelrun.analysis.results import Results, TrialResult
from parcelrun.early_stopping import early_stop
from parcelrun.errors import BadInput
from parcelrun.evidence import plan as plans
from parcelrun.evidence.events import Json
from parcelrun.evidence.plan import Check, Contrast, GridCell, Pair, Plan, PlannedCondition, Slot
from parcelrun.evidence.study import PROMPT, PairStatus, Study
from parcelrun.manifest.model import BOOKKEEPING, ModelSettings
from parcelrun.memory.registry import memory_traits
from parcelrun.plugins.files import files_of_plugin, names_of_model

NOT_SHARED = "not every study has this world"
NOT_COMPLETE = "another study has no complete pair in this world"
Visit = tuple[str, int]  # a world, and how many earlier pairs of the same study had it
# Every other part of the plan must be equal, so a new setting is covered without being listed.
FREE_TO_DIFFER: dict[str, Any] = {
    "experiment_id": True,
    "design": True,
    "conditions": True,
    "trials": True,
    "checks": True,
    "analysis": {"hypothesis", "raters", "looks"},
    "start": True,  # this and the schedule make the worlds, which are matched one by one
    "schedule": True,
    "environment": {"emulator_version", "game_revision", "save_sha256"},  # pins only assert
}
MOST_NAMED = 5
LONGEST_VALUE = 40  # characters


@dataclass(frozen=True)
class Source:
    """One of the joined studies."""

    label: str  # "study 1" and so on, in the order given
    study: Study
    results: Results  # its own
    names: dict[str, str]  # what the joint report calls each condition, by its id
    numbers: dict[int, int]  # the joint number of each of its pairs

    def trial_name(self, trial: TrialResult) -> str:
        """What the joint report calls one of its trials: its own name, and where to find it."""
        return f"{trial.name} ({self.label})"


@dataclass(frozen=True)
class Joined(Results):
    """Several studies' trials. A world counts once every study has a complete pair in it."""

    sources: list[Source] = field(default_factory=list)

    @property
    def format(self) -> int:
        """The newest format in which any of the studies is stored."""
        return max(source.results.format for source in self.sources)

    @property
    def failed_pairs(self) -> int:
        """How many shared worlds can never count, because some study's pair there has failed."""
        failed = set()
        for source in self.sources:
            plan = source.study.plan
            for pair in plan.schedule:
                if PairStatus(plan, pair, source.study.stop).failed:
                    failed.add(source.numbers[pair.number])
        return sum(number <= self.plan.trials.pairs for number in failed)

    @cached_property
    def exclusions(self) -> dict[str, str]:
        """Why each trial that does not count is left out."""
        completed: Counter[int] = Counter()
        for source in self.sources:
            completed.update(source.numbers[p[0].slot.pair.number] for p in source.results.complete)
        reasons = {}
        for source in self.sources:
            for trial in source.results.trials:
                number = source.numbers[trial.slot.pair.number]
                name = source.trial_name(trial)
                if trial.name in source.results.exclusions:
                    reasons[name] = source.results.exclusions[trial.name]
                elif number > self.plan.trials.pairs:
                    reasons[name] = NOT_SHARED
                elif completed[number] < len(self.sources):
                    reasons[name] = NOT_COMPLETE
        return reasons

    @property
    def unshared_worlds(self) -> int:
        """How many worlds are left out because only some of the studies have them."""
        return len(self.plan.schedule) - self.plan.trials.pairs

    @property
    def repriced(self) -> list[str]:
        """The conditions that had other prices than an earlier one with the same model."""
        cells = self.grid_cells
        first = {cells[each.id].row: each.price for each in reversed(self.conditions)}
        return [each.id for each in self.conditions if each.price != first[cells[each.id].row]]

    @property
    def grid_cells(self) -> dict[str, GridCell]:
        """Where each condition stands in the grid that the studies make together."""
        return plans.grid_cells(
            [without_bookkeeping(condition) for condition in self.plan.conditions]
        )

    @property
    def contrasts(self) -> list[Contrast]:
        """The comparisons that each study planned, then the rest of those of the joint grid."""
        found = {}
        for source in self.sources:
            for contrast in source.results.contrasts:
                condition = source.names[contrast.condition]
                baseline = source.names[contrast.baseline]
                both = frozenset([condition, baseline])
                found[both] = Contrast(condition, baseline, contrast.varied)
        for contrast in plans.grid_contrasts(self.grid_cells):
            both = frozenset([contrast.condition, contrast.baseline])
            found.setdefault(both, replace(contrast, planned=False))
        return list(found.values())

    def rows(self) -> list[Row]:
        """The rows of trials.csv, each with the hash of its study."""
        hashes: dict[str, str] = {}
        for source in self.sources:
            hashes |= dict.fromkeys(source.names.values(), source.study.sha256)
        return [row | {"study": hashes[str(row["condition"])]} for row in super().rows()]


def studies_of(results: Results) -> list[Results]:
    """Each study's own results: one for an ordinary report, and several for a joint one."""
    if isinstance(results, Joined):
        return [source.results for source in results.sources]
    return [results]


def join(parts: Sequence[Results]) -> Joined:
    """Join the results of studies that have been run under equal settings, and are not blind."""
    every: dict[Visit, Pair] = {}
    uses: Counter[str] = Counter()  # of each name of a condition
    shared = set(_visits(parts[0].plan))
    for part in parts:
        own = _visits(part.plan)
        every |= own
        uses.update(part.names)
        stop = early_stop(part.study) if part.study else None
        shared &= {visit for visit, pair in own.items() if not stop or pair.number <= stop.pairs}
    order = sorted(every, key=lambda visit: visit not in shared)
    numbers = {visit: number for number, visit in enumerate(order, 1)}
    pairs = [every[visit].model_copy(update={"number": numbers[visit]}) for visit in order]
    sources = []
    conditions = {}
    trials = []
    for index, part in enumerate(parts, 1):
        assert part.study
        label = f"study {index}"
        names = {id: f"{id} ({label})" if uses[id] > 1 else id for id in part.names}
        own_numbers = {pair.number: numbers[visit] for visit, pair in _visits(part.plan).items()}
        source = Source(label, part.study, part, names, own_numbers)
        sources.append(source)
        for condition in part.study.plan.conditions:
            name = names[condition.id]
            conditions[name] = condition.model_copy(update={"id": name})
        for trial in part.trials:
            name = names[trial.condition]
            pair = pairs[own_numbers[trial.slot.pair.number] - 1]
            slot = Slot(pair, conditions[name], trial.slot.rerun)
            trials.append(replace(trial, slot=slot, name=source.trial_name(trial), condition=name))
    trials.sort(key=lambda trial: trial.slot.pair.number)
    first = parts[0].plan
    changes = {
        "experiment_id": " + ".join(part.plan.experiment_id for part in parts),
        "design": "grid",
        "trials": first.trials.model_copy(update={"pairs": len(shared)}),
        "conditions": list(conditions.values()),
        "schedule": pairs,
        "checks": _joint_checks(sources),
    }
    shown_names = {name: name for name in conditions}
    return Joined(first.model_copy(update=changes), shown_names, trials, sources=sources)


def _visits(plan: Plan) -> dict[Visit, Pair]:
    """A study's pairs by world. Two of one study can share a world, and still count apart."""
    seen: Counter[str] = Counter()
    found = {}
    for pair in plan.schedule:
        world = plan.world(pair)
        found[world, seen[world]] = pair
        seen[world] += 1
    return found


def _joint_checks(sources: list[Source]) -> list[Check]:
    """The checks that every study passed, and each that any skipped. Power is a study's own."""
    passed: Counter[str] = Counter()
    checks = []
    for source in sources:
        for check in source.study.plan.checks:
            passed[check.name] += check.passed
            if not check.passed and check.name != "power":
                detail = f"in {source.label}, {check.detail}"
                checks.append(check.model_copy(update={"detail": detail}))
    first = sources[0].study.plan
    return checks + [check for check in first.checks if passed[check.name] >= len(sources)]


def with_plugin_code(joined: Joined) -> Joined:
    """Joined results, with what was really run among the options of each model and memory.

    That is a plug-in's files, and any served model or installed library on which the studies
    disagree. So a thing that changed between two studies is another, whatever its name.
    """
    served = _disputed([_served(source.results) for source in joined.sources])
    installed = _disputed([_installed(source.study.plan) for source in joined.sources])
    conditions = []
    for source, models, libraries in zip(joined.sources, served, installed, strict=True):
        for condition in map(joined.plan.condition, source.names.values()):
            conditions.append(_as_run(source.study, models, libraries, condition))
    return replace(joined, plan=joined.plan.model_copy(update={"conditions": conditions}))


def _as_run(
    study: Study, served: Json, installed: Json, planned: PlannedCondition
) -> PlannedCondition:
    def code(name: str) -> Json:
        uses_libraries = ":" in name or memory_traits(name).libraries
        return _plugin_hashes(study, name) | (installed if uses_libraries else {})

    def with_model(owner: Any) -> Any:
        options = dict(owner.model.options)
        for name in names_of_model(owner.model):
            options |= code(name)
        if owner.model.name in served:
            options["served as"] = served[owner.model.name]
        return owner.model_copy(
            update={"model": owner.model.model_copy(update={"options": options})}
        )

    helpers = {name: with_model(helper) for name, helper in planned.helpers.items()}
    changes = {"memory_options": planned.memory_options | code(planned.memory), "helpers": helpers}
    condition: PlannedCondition = with_model(planned).model_copy(update=changes)
    return condition


def _served(results: Results) -> dict[str, str]:
    """What the servers said that they ran, by the name that was asked for."""
    found: dict[str, set[str]] = defaultdict(set)
    for trial in results.trials:
        for asked, served in trial.served:
            found[asked].add(served)
    return {asked: ", ".join(sorted(names)) for asked, names in found.items()}


def _installed(plan: Plan) -> dict[str, str]:
    """The version of each library of a study's plug-ins. Only a frozen check records them."""
    versions = {}
    for check in plan.checks:
        if check.name == "plug-ins":
            for item in check.detail.rpartition("versions: ")[2].split(", "):
                library, _, version = item.rpartition(" ")
                if library != "Python":
                    versions[f"version of {library}"] = version
    return versions


def _disputed(records: list[dict[str, str]]) -> list[Json]:
    """Each study's record, cut down to the keys for which two studies have unequal values."""
    counts = Counter(key for key, _ in {item for record in records for item in record.items()})
    return [{key: value for key, value in own.items() if counts[key] > 1} for own in records]


def _plugin_hashes(study: Study, name: str) -> Json:
    """The hash of each frozen file of a plug-in. Empty for what is built in."""
    if ":" not in name:
        return {}
    paths = {path.relative_to(study.root).as_posix() for path in files_of_plugin(study.root, name)}
    return {f"file {path}": digest for path, digest in study.hashes.files.items() if path in paths}


def without_bookkeeping(condition: PlannedCondition) -> PlannedCondition:
    """A condition with only those settings of its model that can change a reply.

    Two studies may name other helper models. Those count as options of whatever may call them.
    """
    model = _replying_settings(condition.model)
    helpers: Json = {}
    for name, helper in condition.helpers.items():
        settings = _replying_settings(helper.model)
        helpers[name] = "the model" if settings == model else settings.model_dump(mode="json")
    options = condition.memory_options
    if helpers and model.is_users_code:
        model = model.model_copy(update={"options": model.options | {"helpers": helpers}})
    if helpers and (condition.stateful or condition.policy_version is None):
        options = options | {"helpers": helpers}
    return condition.model_copy(update={"model": model, "memory_options": options})


def _replying_settings(model: ModelSettings) -> ModelSettings:
    defaults = {name: ModelSettings.model_fields[name].default for name in BOOKKEEPING}
    return model.model_copy(update=defaults)


@dataclass(frozen=True)
class Given:
    """A study, and the path by which the user named it."""

    path: Path
    study: Study


def require_joinable(studies: Sequence[Given]) -> None:
    """Raise BadInput, naming the study and the setting, unless these may share a report."""
    first = studies[0]
    seen: dict[str, Path] = {}
    shared = set(_visits(first.study.plan))
    for given in studies:
        study = given.study
        if study.blind:
            raise BadInput(
                f"{given.path} is blind, and a joint report names the conditions. "
                "Finish labelling and run `parcelrun unblind` first."
            )
        if study.sha256 in seen:
            raise BadInput(
                f"{seen[study.sha256]} and {given.path} are the same study: their study hashes "
                "are equal. Give it once."
            )
        seen[study.sha256] = given.path
        _require_equal_settings(first, given)
        shared &= set(_visits(study.plan))
        if not shared:
            ours = first.study.plan.trials.seed
            theirs = study.plan.trials.seed
            cause = "their ROMs or starts differ"
            if ours != theirs:
                cause = f"trials.seed is {theirs} in {given.path} but {ours} in {first.path}"
            raise BadInput(f"{given.path} shares no world with the studies before it: {cause}.")


def _require_equal_settings(first: Given, other: Given) -> None:
    rules = unequal(first.study.plan.rules.model_dump(), other.study.plan.rules.model_dump())
    if names := [f"rules.{name}" for name, _, _ in rules]:  # no new study can be made to fit
        raise BadInput(
            f"{other.path} cannot be joined to {first.path}: they were made by releases that play "
            f"by different rules ({', '.join(names)}), which no setting changes. To play the older "
            "study again under this release, start from: parcelrun init NEW --from OLDER"
        )
    differences = []
    for name, ours, theirs in unequal(_settings(first.study), _settings(other.study)):
        if max(len(ours), len(theirs)) > LONGEST_VALUE:
            differences.append(f"{name} differs")
        else:
            differences.append(f"{name} is {theirs} in {other.path} but {ours} in {first.path}")
    if not differences:
        return
    if len(differences) > MOST_NAMED:
        differences[MOST_NAMED:] = [f"and {len(differences) - MOST_NAMED} more"]
    raise BadInput(
        f"{other.path} cannot be joined to {first.path}: {'; '.join(differences)}. To add "
        f"conditions under equal settings, start from: parcelrun init NEW --from {first.path}"
    )


def _settings(study: Study) -> dict[str, Any]:
    """All that could change a trial or its score, but for the condition and the world."""
    return {
        **study.plan.model_dump(exclude=FREE_TO_DIFFER),
        "the game's code": _plugin_hashes(study, study.plan.environment.game),
        "the emulator core": study.hashes.core,
        f"the prompt ({PROMPT})": (study.root / PROMPT).read_text("utf-8-sig"),
    }


def unequal(ours: Json, theirs: Json) -> Iterator[tuple[str, str, str]]:
    """The dotted name of each setting that differs, with both of its values as JSON."""
    ours, theirs = dict(flattened(ours)), dict(flattened(theirs))
    for name in ours | theirs:
        if ours.get(name) != theirs.get(name):
            yield name, json.dumps(ours.get(name)), json.dumps(theirs.get(name))


def flattened(settings: Json, prefix: str = "") -> Iterator[tuple[str, JsonValue]]:
    """Each setting by its dotted name."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def settings_of(condition: PlannedCondition) -> Json:
    """All that can change a condition's play, by dotted name. A memory's options have no prefix."""
    condition = without_bookkeeping(condition)
    model = condition.model.model_dump(mode="json", exclude={"provider", "name", "options"})
    options = dict(condition.memory_options)
    if condition.memory == "service":  # one address is enough to tell two apart
        options.pop("add_url", None)
        options.pop("api_key_env", None)
    return {
        "Model": f"{condition.model.provider}:{condition.model.name}",
        "Memory": condition.memory,
        **dict(flattened({"model": model | condition.model.options})),
        **dict(flattened(options)),
    }
