"""A suite: one manifest, played as several studies under one cap.

The user edits the manifest, prompt and plug-ins in the suite's folder. Each study is an ordinary
one in a folder below, made of copies of those files with a few settings replaced.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, JsonValue

from parcelrun import budget
from parcelrun.agent.contract import default_template
from parcelrun.analysis.joining import unequal
from parcelrun.errors import BadInput, ParcelrunError
from parcelrun.evidence.events import Json, sha256, sum_if_known
from parcelrun.evidence.files import write_whole
from parcelrun.evidence.plan import Check, Plan
from parcelrun.evidence.study import LOCAL, MANIFEST, SUITE, Study, exclusive, is_frozen, is_suite
from parcelrun.games.starts import local_rom_path, local_text
from parcelrun.manifest.load import Settings, load, parse_yaml, read_yaml, validate
from parcelrun.manifest.study import Environment, Manifest
from parcelrun.study import create, freezing, runner
from parcelrun.study.checks import check_models
from parcelrun.study.estimate import Bill, pairs_for
from parcelrun.study.planning import draft_plan, plan_for, read_template, scheduled

# Once released these never change, nor do the defaults, worlds and prompt that they rest on.
EIGHT_WORLDS = {"pairs": 8, "seed": 2027}
TEN_SKILLS = "recall update link order count look place total before sights".split()  # noqa: SIM905
SEASON = {"load": 1024, "questions": 60, "skills": TEN_SKILLS}
STANDARD: dict[str, dict[str, Any]] = {
    "season": {"environment": {"scenario": "season", "season": SEASON}, "trials": EIGHT_WORLDS},
    "rounds": {
        "environment": {"scenario": "rounds", "rounds": {"places": 100, "days": 40}},
        "agent": {"memory_max_chars": 2000},  # less than a map of it needs
        "trials": EIGHT_WORLDS,
    },
}
# All the rest of a plan must be the standard's, so a new setting is covered without being listed.
A_LAB_MAY_VARY: dict[str, Any] = {
    **dict.fromkeys(["experiment_id", "design", "conditions", "checks"], True),
    "agent": {"technical_retries"},
    "trials": {"max_reruns"},
    "analysis": {"hypothesis"},
    "schedule": {"__all__": {"order"}},
}
FIXED_BLOCKS = re.compile(r"^(environment|agent|budget|trials|analysis):.*\n( .*\n)*\s*", re.M)
OF_THE_STUDY = re.compile(r"(environment|agent|budget|helpers)\..+|trials\.seed")
OF_CONDITIONS = re.compile(r"conditions(?:\.(?P<id>.+?))??\.(?P<rest>(model|memory_options)\..+)")
SWEEP = (
    "A sweep takes 2 to 16 values of one setting, as in environment.season.load=64,256,1024. It is "
    "trials.seed, or under environment, agent, budget, helpers, conditions.model or "
    "conditions.ID.memory_options."
)
STANDARD_NOTE = "# standard@1 fixes the games, the worlds and the agent's settings.\n"
EACH_AT_ITS_TOP = "every study reaches its top"


class Definition(Settings):
    """suite.yaml: how the studies differ."""

    suite: Literal["sweep", "standard@1"]
    setting: str = ""
    values: list[JsonValue] = Field([], max_length=16)

    @property
    def text(self) -> bytes:
        """The contents of its file."""
        return create.yaml_text(self.model_dump(exclude_defaults=True))

    @property
    def scenario(self) -> str | None:
        """The scenario whose parameter is swept, if one's is."""
        block = self.setting.removeprefix("environment.").rpartition(".")[0]
        return block if block in Environment.model_fields else None


class Suite:
    """A suite's folder, and the settings of each of its studies. Raises BadInput."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.definition = load(root / SUITE, Definition, "suite")
        self.is_standard = self.definition.suite != "sweep"
        self.shared = read_yaml(root / MANIFEST)
        self.manifest = validate(self.shared, Manifest, str(root / MANIFEST))
        self.settings: dict[Path, Json] = {}  # by the study's folder
        made: list[Manifest] = []
        for name, own in self._standard() if self.is_standard else self._swept():
            manifest = validate(own, Manifest, f"{root / name}")
            if manifest in made:
                raise BadInput(f"{name} repeats an earlier study. Check the setting and values.")
            made.append(manifest)
            experiment_id = f"{self.manifest.experiment_id}/{name}"
            self.settings[root / name] = own | {"experiment_id": experiment_id}

    def edits(self, folder: Path) -> list[str]:
        """The settings in which a study's own manifest is not what the suite gives it."""
        own = read_yaml(folder / MANIFEST)
        return [name for name, _, _ in unequal(self.settings[folder], own)]

    def _standard(self) -> Iterator[tuple[str, Json]]:
        """What the user wrote comes last, so that it is refused and not silently dropped."""
        for name, blocks in STANDARD.items():
            own = dict(self.shared)
            for key, block in blocks.items():
                own[key] = block | (own.get(key) or {})
            yield name, own

    def _swept(self) -> Iterator[tuple[str, Json]]:
        setting = self.definition.setting
        within = OF_CONDITIONS.fullmatch(setting)
        if not (within or OF_THE_STUDY.fullmatch(setting)) or len(self.definition.values) < 2:
            raise BadInput(SWEEP)
        scenario = self.manifest.environment.scenario
        if self.definition.scenario not in (None, scenario):
            raise BadInput(f"{setting} would change nothing, since the scenario is {scenario}.")
        last_key = create.slug(setting.rpartition(".")[2], 40)
        slugs = [create.slug(json.dumps(value), 40) for value in self.definition.values]
        for value, slug in zip(self.definition.values, create.distinct(slugs), strict=True):
            own = self.shared | {"conditions": list(self.shared["conditions"])}
            for index, condition in enumerate(own["conditions"]):
                if within and within["id"] in (None, str(condition["id"])):
                    own["conditions"][index] = _with(condition, within["rest"], value)
            yield f"{last_key}-{slug}", own if within else _with(own, setting, value)


def _with(block: object, setting: str, value: JsonValue) -> Json:
    """A copy of some settings, with this value at this dotted name."""
    keys = block if isinstance(block, dict) else {}
    key, _, rest = setting.partition(".")
    return keys | {key: _with(keys.get(key), rest, value) if rest else value}


def chosen(name: str | None, sweep: str | None) -> Definition | None:
    """The suite that `--suite` or `--sweep` asks for, if either does."""
    if name is not None:
        if sweep is not None or name.lower() not in ("standard", "standard@1"):
            raise BadInput("Give either --suite standard or --sweep SETTING=V1,V2.")
        return Definition(suite="standard@1")
    if sweep is None:
        return None
    setting, _, listed = sweep.partition("=")
    listed = re.sub(r"(?<=\d),(?=[1-9])", ", ", listed)  # 64,256 is two values, but 1,024 a slip
    # Each is read as a plug-in's option is in a manifest, with the same guards against typos.
    typed = parse_yaml(f"options: {{values: [{listed}]}}".encode(errors="replace"), "--sweep")
    return validate(
        typed["options"] | {"suite": "sweep", "setting": setting}, Definition, "--sweep"
    )


@contextmanager
def defining(root: Path, definition: Definition | None) -> Iterator[None]:
    """Make a suite of the study that this block writes, even if its start is left to the user."""
    with create.new_folder(root, undone_by=BadInput):
        try:
            yield
        finally:
            if definition and (root / MANIFEST).exists():
                if is_suite(root) and Suite(root).is_standard and definition.suite == "sweep":
                    raise BadInput(
                        "A sweep has one game. Give --from the suite's season or rounds."
                    )
                write_whole(root / SUITE, definition.text)
                if definition.suite != "sweep":
                    text = FIXED_BLOCKS.sub("", (root / MANIFEST).read_text("utf-8"))
                    write_whole(root / MANIFEST, STANDARD_NOTE + text)
                Suite(root)  # refuses a bad value now


def is_whole_suite(root: Path) -> bool:
    """Raises BadInput for one study of a suite, which alone would miss the user's edits."""
    if is_suite(above := root.resolve().parent):
        raise BadInput(f"{root} is inside the suite {above}. Check and run that folder instead.")
    return is_suite(root)


def departures(folder: Path, plan: Plan) -> list[str]:
    """How a study differs from the standard one of its name. A draft has no worlds to compare."""
    anyone = [{"id": "any", "model": {"provider": "scripted", "name": "random"}}]
    settings = STANDARD[folder.name] | {"design": "single", "conditions": anyone}
    standard = plan_for(validate(settings, Manifest, "standard"), default_template())
    if plan.schedule:
        standard = scheduled(folder, standard)
    dumps = [each.model_dump(exclude=A_LAB_MAY_VARY) for each in (standard, plan)]
    names = [name for name, _, _ in unequal(*dumps)]
    if read_template(folder) != default_template():
        names.append("the prompt")
    return names


def check(root: Path, observer: runner.Observer, live: bool, max_cost: float | None) -> list[Check]:
    """Check every study, and show their bill. Only then does it ask for a key or a server."""
    with exclusive(root):
        plans = _hand_down(Suite(root), observer)
        checks = []
        bills: list[Bill] = []
        for folder in plans:
            with about(folder, observer):
                checks += runner.check(folder, observer, live, max_cost, bills.append)
        total = _quote(root, dict(zip(plans, bills, strict=True)), observer)
        for plan in plans.values():
            check_models(plan, reach=all(each.name != runner.NO_ROM for each in checks))
        if max_cost:
            observer.noted(pairs_for(max_cost, plan, total))
        return checks


def run(
    root: Path,
    jobs: int | None,
    ray: str | None,
    dry_run: bool,
    observer: runner.Observer,
    max_cost: float | None,
) -> None:
    """Freeze every study before the first call, then play them in turn. Raises Halted."""
    given = budget.given_cap(max_cost)
    with exclusive(root):
        plans = _hand_down(Suite(root), observer)
        if given:
            if not budget.last_cap(root):
                for plan in plans.values():
                    budget.require_enforceable(plan)
            budget.save_cap(root, given.model_copy(update={"covers": "suite"}))
        drafts = {}
        for folder in plans:
            if not is_frozen(folder):
                with about(folder, observer):
                    drafts[folder] = runner.prepare(folder, ray, dry_run, None, observer)
        if drafts:
            total = _quote(root, {folder: drafts[folder].bill for folder in drafts}, observer)
            budget.save_cap(root, total.cap)
            for draft in drafts.values():
                draft.freeze(total.cap)
        failures = []
        for folder in plans:
            budget.save_cap(folder, budget.last_cap(root))
            try:
                with about(folder, observer):
                    runner.run(folder, jobs, ray, dry_run, observer)
            except runner.Incomplete as failure:  # it must not hold up the other studies
                failures.append(str(failure))
        if failures:
            raise runner.Incomplete("\n".join(failures))


def _hand_down(suite: Suite, observer: runner.Observer) -> dict[Path, Plan]:
    """Copy the user's files to each study, and give its plan. The first valid reply fixes them."""
    root = suite.root
    freezing.require_no_key(root)
    frozen = list(filter(is_frozen, suite.settings))
    is_fixed = not all(freezing.may_be_edited(Study(folder)) for folder in frozen)
    shared = create.shared_files(root, suite.manifest)
    plans = {}
    for folder, settings in suite.settings.items():
        if is_fixed and folder in frozen:
            _require_unedited(suite, folder, shared)
        else:
            text = create.COPIED + create.yaml_text(settings)
            for name, data in (shared | {MANIFEST: text}).items():
                write_whole(folder / name, data)
            runner.unfreeze(folder, observer)
        if rom := local_rom_path(root):
            write_whole(folder / LOCAL, local_text(rom))
        budget.save_cap(folder, budget.last_cap(root))
        plans[folder] = Study(folder).plan if is_frozen(folder) else draft_plan(folder)
        if suite.is_standard and (names := departures(folder, plans[folder])):
            raise BadInput(
                f"The standard suite fixes {', '.join(names)}. Undo that edit in {root}, or play "
                f"it as a study of your own: parcelrun init NEW --from {folder}"
            )
    return plans


def _require_unedited(suite: Suite, folder: Path, shared: dict[str, bytes]) -> None:
    frozen = Study(folder).hashes.files
    names = suite.edits(folder) + [n for n in shared if sha256(shared[n]) != frozen.get(n)]
    if names:
        raise BadInput(
            f"{', '.join(names)} changed after freezing. Restore what {folder} has, or start a "
            f"new suite with: parcelrun init NEW --from {suite.root}"
        )


@contextmanager
def about(name: Path | str, observer: runner.Observer | None = None) -> Iterator[None]:
    """Name a study in any error, and announce it to an observer."""
    if observer:
        observer.noted(f"== {name}")
    try:
        yield
    except ParcelrunError as error:
        error.args = (f"{name}: {error}",)
        raise


def _quote(root: Path, bills: dict[Path, Bill], observer: runner.Observer) -> Bill:
    """Show the bill of each study, and then their sum, with the cap that they share."""
    sums: dict[str, Any] = {"calls": sum(bill.calls or 0 for bill in bills.values())}
    for figure in ("low", "expected", "high"):
        sums[figure] = sum_if_known([getattr(bill, figure) for bill in bills.values()])
    paid = {folder: bill for folder, bill in bills.items() if bill.paid}
    for folder, bill in paid.items():
        observer.noted(f"== {folder}\n{replace(bill, cap=None)}")
    cap = _cap(root, bills)
    sums["may_reuse"] = any(bill.may_reuse for bill in bills.values())
    total = Bill(bool(paid), cap, [], top_play=EACH_AT_ITS_TOP, **sums)
    observer.noted(f"== In all, for {', '.join(folder.name for folder in bills)}")
    observer.quoted(total)
    return total


def _cap(root: Path, bills: dict[Path, Bill]) -> budget.Cap | None:
    """The user's cap, or else a default that grows to make room for the studies not yet frozen."""
    last = budget.last_cap(root)
    new = [folder for folder in bills if bills[folder].cap and not is_frozen(folder)]
    if budget.users_cap(root) or not new:
        return last
    spent = sum(budget.spent_so_far(new[0]).values())
    needed = budget.default_cap(spent + sum(bills[folder].high or 0 for folder in new), 0)
    if last and last.dollars > needed.dollars and any(map(is_frozen, Suite(root).settings)):
        return last
    return needed.model_copy(update={"covers": "suite"})
