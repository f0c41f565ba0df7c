"""The free checks that a study must pass before its first call."""

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from platform import python_version

from pydantic import TypeAdapter, ValidationError

from parcelrun.agent.layouts import layout_of
from parcelrun.emulator import EWRAM, EWRAM_SIZE, IWRAM, IWRAM_SIZE, Emulator, core_version
from parcelrun.errors import BadInput, CheckFailed
from parcelrun.evidence.context import WorkingWindow
from parcelrun.evidence.events import Reading, TargetFact, compact, sha256
from parcelrun.evidence.files import file_sha256, write_whole
from parcelrun.evidence.plan import Check, Plan, PlannedCondition, planned_contrasts
from parcelrun.evidence.trial import Trial
from parcelrun.forks.records import FOLDER
from parcelrun.games.console import Oracle
from parcelrun.games.registry import resolve_scenario
from parcelrun.games.starts import (
    CHECK_FOLDER,
    console_at_start,
    feed,
    load_start,
    planned_console,
    replay_start,
)
from parcelrun.memory.registry import BUILT_IN, make_memory
from parcelrun.models.cost import cost_bound, input_bound
from parcelrun.models.registry import check_model
from parcelrun.plugins.files import plugin_files, plugin_libraries, plugin_names
from parcelrun.study.conformance import check_parts, check_policy
from parcelrun.study.dry_run import RECEIPT, SKIPPED, DryRun, certify, check_mission
from parcelrun.version import VERSION

# Checks that the harness is fair: equal starts, and nothing in a request that should not be.

SHORT_PLAY = 6  # decisions
PLAYED_OUT = ("ACTION_BUDGET_EXHAUSTED", "DECISION_BUDGET_EXHAUSTED", "SUCCESS", "MISSION_ENDED")


def check_restore(root: Path, dry_run: DryRun) -> Check:
    """The same start and presses must give the same frames, readings and RAM each time."""
    plan = dry_run.plan
    rom = dry_run.rom
    with Emulator(rom) as emulator:
        if plan.start and dry_run.start:
            snapshots = [dry_run.start, dry_run.start, replay_start(root, plan.start, rom)]
        else:
            feed(emulator, plan.schedule[0].inputs)
            snapshots = [emulator.snapshot()] * 2
        outcomes = []
        for snapshot in snapshots:
            emulator.restore(snapshot)
            console = planned_console(plan, emulator, rom)
            actions = [console.press(button) for button in plan.environment.buttons]
            ram = emulator.ram.read(EWRAM, EWRAM_SIZE) + emulator.ram.read(IWRAM, IWRAM_SIZE)
            outcomes.append((actions, ram))
    if any(outcome != outcomes[0] for outcome in outcomes):
        raise CheckFailed("restore: the same start and presses gave different frames or RAM.")
    detail = "each restore of the start gives equal frames, readings and RAM"
    return Check(name="restore", passed=True, detail=detail)


def check_start(dry_run: DryRun) -> Check:
    """No milestone may hold before the first press."""
    plan = dry_run.plan
    with console_at_start(plan, plan.schedule[0], dry_run.rom, dry_run.start) as console:
        if free := [id for id in console.holding() if id]:
            raise CheckFailed(
                f"start: {', '.join(free)} would score without a press. Choose an earlier start, "
                "or list your own environment.milestones."
            )
    return Check(name="start", passed=True, detail="no milestone holds at the start")


def check_isolation(dry_run: DryRun) -> Check:
    """A second trial must get the same requests as the first."""
    return _play_twice(
        dry_run,
        Check(name="isolation", passed=True, detail="a trial leaves nothing for the next"),
        "a second trial got other requests than the first. Something passes between trials",
    )


class _LyingOracle:
    """Keeps the game's timing, and reports a different world.

    It hides the kind of screen too. That may end a list of presses, but `random` gives no list.
    """

    def __init__(self, oracle: Oracle) -> None:
        self.secrets = [TargetFact(id="lie", subject="lie", answer="lie", options=["lie"])]
        self.sample = oracle.sample
        self.awaits_input = oracle.awaits_input
        self._honest = oracle

    def read(self) -> Reading:
        boundary = self._honest.read().boundary
        return Reading(
            map=(99, 99),
            x=99,
            y=99,
            bag=[(99, 9)],
            cues={"lie": "lie"},
            battles=9,
            boundary=boundary,
        )


def check_leak(dry_run: DryRun) -> Check:
    """An oracle that lies must change no request."""
    detail = "other oracle readings leave the requests as they are"
    passed = Check(name="leak", passed=True, detail=detail)
    return _play_twice(dry_run, passed, "the oracle reaches a request", _LyingOracle)


def _play_twice(
    dry_run: DryRun,
    passed: Check,
    fault: str,
    second_oracle: Callable[[Oracle], Oracle] | None = None,
) -> Check:
    """Require equal requests from two short trials of each policy. One cut short is no pass."""
    skipped = []
    for condition in _one_for_each_policy(dry_run.plan):
        first = dry_run.play("random", condition, SHORT_PLAY)
        second = dry_run.play("random", condition, SHORT_PLAY, second_oracle)
        if first.requests != second.requests:
            raise CheckFailed(f"{passed.name}: with {condition.memory} memory, {fault}.")
        stop = first.trial.stop
        if first.cut_off and first.trial.helper_calls:
            skipped.append(f"{condition.memory}, which needs a real helper model's replies")
        elif first.cut_off or second.cut_off:
            skipped.append(f"{condition.memory}, whose own client is cut off in the free checks")
        elif not (stop and stop.reason in PLAYED_OUT and first.trial.decisions):
            skipped.append(f"{condition.memory}, which a script cannot play to the end")
    if skipped:
        return Check(name=passed.name, passed=False, detail=f"skipped for {' and '.join(skipped)}")
    return passed


def _one_for_each_policy(plan: Plan) -> list[PlannedCondition]:
    """A script takes the model's place here, so conditions with the same policy are alike."""
    return list({(c.memory, compact(c.memory_options)): c for c in plan.conditions}.values())


# Runs the checks that need the emulator, in order, and remembers a pass.

CHECKS = TypeAdapter(list[Check])


def check_game(
    root: Path,
    plan: Plan,
    rom: bytes,
    show: Callable[[Check], None],
    note: Callable[[str], None],
    play_mission: bool = True,
) -> list[Check]:
    """Check the first pair, whose cartridge is `rom`. Raises CheckFailed at the first failure."""
    shutil.rmtree(root / CHECK_FOLDER, ignore_errors=True)
    dry_run = DryRun(plan, rom, load_start(root, plan.start, rom))
    checks = []
    for check in _checks(root, dry_run, note, play_mission):
        checks.append(check)
        show(check)
    if play_mission:
        write_whole(_pass_file(root, plan), CHECKS.dump_json(checks))
    if (root / RECEIPT).exists():
        note(
            f"The game has passed. Its receipt is {root / RECEIPT}. It holds no game assets and "
            "no paths, so you can send it to Parcelrun's maintainers."
        )
    return checks


def earlier_pass(root: Path, plan: Plan) -> list[Check] | None:
    """The checks, if this release and core have passed them for the same plan."""
    try:
        return CHECKS.validate_json(_pass_file(root, plan).read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


def _checks(
    root: Path, dry_run: DryRun, note: Callable[[str], None], play_mission: bool
) -> Iterator[Check]:
    plan = dry_run.plan
    if plugin_names(plan.conditions):
        yield _list_plugins(root, plan)
    yield check_restore(root, dry_run)
    yield check_start(dry_run)
    yield check_isolation(dry_run)
    yield check_leak(dry_run)
    if plan.fork:  # the parent proved the mission, and no chance bound holds in one world
        yield _check_inherited(root, dry_run)
        return
    if plan.built_in and plan.scenario.version != resolve_scenario(plan.environment).version:
        return  # the scripts are written for today's worlds
    yield check_mission(root, dry_run, note) if play_mission else SKIPPED
    choices = plan.scenario.choices
    if choices and choices.after_night:
        yield certify(dry_run)


def _check_inherited(root: Path, dry_run: DryRun) -> Check:
    """A fork's inherited presses must lead through the recorded frames and readings."""
    plan = dry_run.plan
    with console_at_start(plan, plan.schedule[0], dry_run.rom, dry_run.start) as console:
        for step, _, action in Trial(root / FOLDER).actions():
            if console.press(action.button) != action:
                raise CheckFailed(f"fork: the game departs from the parent's trace at step {step}.")
    return Check(name="fork", passed=True, detail="the inherited presses replay as recorded")


def _list_plugins(root: Path, plan: Plan) -> Check:
    """What the plug-ins are made of. As a check, it is shown to the user and frozen."""
    paths = plugin_files(root, plan.conditions)
    files = ", ".join(sorted(path.relative_to(root).as_posix() for path in paths))
    libraries = ", ".join([f"Python {python_version()}", *plugin_libraries(root, plan.conditions)])
    detail = f"files frozen and exported: {files or 'none'}; versions: {libraries}"
    return Check(name="plug-ins", passed=True, detail=detail)


def _pass_file(root: Path, plan: Plan) -> Path:
    checked = plan.model_dump_json(exclude={"conditions": {"__all__": {"pricing"}}})
    if plugin_names(plan.conditions):
        checked += _list_plugins(root, plan).detail
        checked += "".join(map(file_sha256, sorted(plugin_files(root, plan.conditions))))
    digest = sha256(f"{checked}{core_version()}{VERSION}".encode())
    return root / CHECK_FOLDER / f"passed-{digest}.json"


# Checks each condition's key, server, cap and plug-in policy.


def check_memories(plan: Plan) -> None:
    """Raise at the first policy that breaks the protocol or lacks a part. It needs no server."""
    for condition in plan.conditions:
        if condition.memory in BUILT_IN:
            check_parts(make_memory(condition, plan.agent), condition.helpers)
        else:
            check_policy(partial(make_memory, condition), plan.agent, condition.helpers)


def check_models(plan: Plan, reach: bool = True) -> None:
    """Raise at the first problem. `reach` is false where other machines will make the calls."""
    for condition in plan.conditions:
        _check_cap(plan, condition)
        if reach:
            check_model(condition.model)
            for helper in condition.helpers.values():
                check_model(helper.model)


def _check_cap(plan: Plan, condition: PlannedCondition) -> None:
    cap = plan.budget.max_cost
    if cap is None:
        return
    if condition.price is None:
        raise BadInput(
            f"max_cost cannot be enforced: {condition.model.name} has no listed price. "
            "Give model.price: {input: ..., output: ...}, or remove max_cost."
        )
    for name, helper in condition.helpers.items():
        if helper.price is None:
            raise BadInput(
                f"max_cost cannot be enforced: {helper.model.name} has no listed price. "
                f"Give helpers.{name}.price: {{input: ..., output: ...}}, or remove max_cost."
            )
    first = layout_of(plan).decision(condition, WorkingWindow(frames=("",)), [])
    tokens = input_bound(first, condition.model, plan.environment.scale)
    call = cost_bound(tokens, condition.model, condition.price)
    if call > cap:
        raise BadInput(
            f"max_cost is ${cap:g}, but one call to {condition.model.name} may cost "
            f"${call:.4f}. Raise max_cost or lower max_output_tokens."
        )


# What the planned number of pairs can show.


def check_power(plan: Plan) -> Check:
    """The smallest attainable p, and the effect that 80% power needs."""
    from parcelrun.analysis.stats import (
        ALPHA,
        detectable_effect,
        smallest_p,  # SciPy is slow to import, and `run` needs none
    )

    pairs = plan.trials.pairs
    comparisons = max(1, len(planned_contrasts(plan.design, plan.conditions)))
    if plan.analysis.looks:
        return _check_looks(plan, comparisons)
    smallest = smallest_p(pairs, comparisons)
    planned = "1 pair" if pairs == 1 else f"{pairs} pairs"
    detail = f"with {planned} the smallest attainable p is {smallest:.2g}"
    if comparisons > 1:
        detail += f", after Holm's adjustment for {comparisons} comparisons"
    if smallest >= ALPHA:
        return Check(name="power", passed=False, detail=f"{detail}; no difference can be shown")
    effect = detectable_effect(pairs, alpha=ALPHA / comparisons)
    detail += (
        f"; 80% power needs a gap of {effect:.2f} standard deviations of the paired differences"
    )
    return Check(name="power", passed=True, detail=detail)


def _check_looks(plan: Plan, comparisons: int) -> Check:
    """Each look's level, and the effect that it finds with 80% power."""
    from parcelrun.analysis.stats import detectable_effect, smallest_p
    from parcelrun.early_stopping import planned_alphas

    detail = "gaps are in standard deviations of the paired differences"
    if comparisons > 1:
        detail = (
            f"the study stops once all {comparisons} comparisons show a difference, after Holm's "
            f"adjustment; {detail}"
        )
    can_show = False
    for pairs, level in planned_alphas(plan).items():
        smallest = smallest_p(pairs, comparisons)
        can_show = smallest < level
        detail += f"\n    the look at {pairs} pairs needs p under {level:.3g}"
        if can_show:
            effect = detectable_effect(pairs, alpha=level / comparisons)
            detail += f"; 80% power needs a gap of {effect:.2f}"
        else:
            detail += f", but the smallest attainable is {smallest:.2g}, so it can show nothing"
    return Check(name="power", passed=can_show, detail=detail)
