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
from parcelrun.forks.records import check_inherited_presses
from parcelrun.games.console import Oracle
from parcelrun.games.registry import load_game, resolve_scenario, traits_of
from parcelrun.games.starts import CHECK_FOLDER, feed, load_start, replay_start
from parcelrun.memory.registry import BUILT_IN, caps_for, make_memory, memory_traits
from parcelrun.models.cost import cost_bound, input_bound, most_pictures
from parcelrun.models.registry import check_model, check_services
from parcelrun.plugins.files import ImportScan, plugin_names
from parcelrun.study.conformance import check_parts, check_policy
from parcelrun.study.dry_run import RECEIPT, SKIPPED, DryRun, PassedMission, certify, check_mission
from parcelrun.study.estimate import entries_seen
from parcelrun.version import VERSION

SHORT_PLAY = 6  # decisions
STEADY, NOISY = 0.1, 0.3  # examples of the standard deviation of paired differences in a score
PLAYED_OUT = ("ACTION_BUDGET_EXHAUSTED", "DECISION_BUDGET_EXHAUSTED", "SUCCESS", "MISSION_ENDED")
FALSE_READING = Reading(map=(99, 99), x=99, y=99, bag=[(99, 9)], cues={"lie": "lie"}, battles=9)
STORED_PASS = TypeAdapter(list[PassedMission | Check])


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
        write_whole(_pass_file(root, plan), STORED_PASS.dump_json(checks))
    if (root / RECEIPT).exists():
        note(
            f"The game has passed. Its receipt is {root / RECEIPT}. It holds no game assets and "
            "no paths, so you can send it to Parcelrun's maintainers."
        )
    return checks


def earlier_pass(root: Path, plan: Plan) -> list[Check] | None:
    """The checks, if this release and core have passed them for the same plan."""
    try:
        return STORED_PASS.validate_json(_pass_file(root, plan).read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


def _checks(
    root: Path, dry_run: DryRun, note: Callable[[str], None], play_mission: bool
) -> Iterator[Check]:
    plan = dry_run.plan
    if names := plugin_names(plan.conditions, plan.environment.game):
        yield _list_plugins(ImportScan(root, names))
    if outside := [each for each in plan.conditions if each.model.is_outside]:
        yield _describe_outside(outside[0])  # all have the same helpers
    yield _check_restore(root, dry_run)
    with dry_run.console() as console:
        if free := [id for id in console.holding() if id]:
            raise CheckFailed(
                f"start: {', '.join(free)} would score without a press. Choose an earlier start, "
                "or list your own environment.milestones."
            )
    yield Check(name="start", passed=True, detail="no milestone holds at the start")
    yield check_isolation(dry_run)
    yield check_leak(dry_run)
    if plan.fork:  # the parent proved the mission, and no chance bound holds in one world
        with dry_run.console() as console:
            yield check_inherited_presses(root, console)
        return
    is_older = plan.scenario.version != resolve_scenario(plan.environment).version
    if is_older and traits_of(plan).player:
        return  # the scripted players are written for today's worlds
    yield check_mission(root, dry_run, note) if play_mission else SKIPPED
    choices = plan.scenario.choices
    if choices and choices.after_night:
        yield certify(dry_run)


def _list_plugins(scan: ImportScan) -> Check:
    """What the plug-ins are made of. As a check, it is shown to the user and frozen."""
    files = ", ".join(sorted(path.relative_to(scan.root).as_posix() for path in scan.files))
    libraries = ", ".join([f"Python {python_version()}", *scan.libraries()])
    detail = f"files frozen and exported: {files or 'none'}; versions: {libraries}"
    return Check(name="plug-ins", passed=True, detail=detail)


def _describe_outside(condition: PlannedCondition) -> Check:
    """What cannot be checked of an outside agent. As a check, it is among the report's limits."""
    detail = "no check starts its command, and nothing keeps it from other files or servers. "
    if condition.helpers:
        detail += f"Only its calls to {', '.join(condition.helpers)} are billed and capped"
    else:
        detail += "The manifest names no helpers, so none of its calls is billed or capped"
    return Check(name="outside agent", passed=False, detail=detail)


def _pass_file(root: Path, plan: Plan) -> Path:
    checked = plan.model_dump_json(exclude={"conditions": {"__all__": {"pricing"}}})
    if names := plugin_names(plan.conditions, plan.environment.game):
        scan = ImportScan(root, names)
        checked += _list_plugins(scan).detail + "".join(map(file_sha256, sorted(scan.files)))
    digest = sha256(f"{checked}{core_version()}{VERSION}".encode())
    return root / CHECK_FOLDER / f"passed-{digest}.json"


def _check_restore(root: Path, dry_run: DryRun) -> Check:
    """The same start and presses must give the same frames, readings and RAM each time."""
    plan = dry_run.plan
    rom = dry_run.rom
    game = load_game(plan.environment.game)
    with Emulator(rom) as emulator:
        if plan.start and dry_run.start:
            snapshots = [dry_run.start, dry_run.start, replay_start(root, plan.start, rom)]
        else:
            feed(emulator, plan.schedule[0].inputs)
            snapshots = [emulator.snapshot()] * 2
        outcomes = []
        for snapshot in snapshots:
            emulator.restore(snapshot)
            console = game.console(emulator, rom, plan.timing, plan.scenario)
            actions = [console.press(button) for button in plan.environment.buttons]
            ram = emulator.ram.read(EWRAM, EWRAM_SIZE) + emulator.ram.read(IWRAM, IWRAM_SIZE)
            outcomes.append((actions, ram))
    if any(outcome != outcomes[0] for outcome in outcomes):
        raise CheckFailed("restore: the same start and presses gave different frames or RAM.")
    detail = "each restore of the start gives equal frames, readings and RAM"
    return Check(name="restore", passed=True, detail=detail)


def check_isolation(dry_run: DryRun) -> Check:
    """A second trial must get the same requests as the first."""
    passed = Check(name="isolation", passed=True, detail="a trial leaves nothing for the next")
    fault = "a second trial got other requests than the first. Something passes between trials"
    return _play_twice(dry_run, passed, fault)


class _LyingOracle(Oracle):
    """Keeps the game's timing, and reports a different world.

    It hides the kind of screen too. That may end a list of presses, so the player gives no list.
    """

    def __init__(self, oracle: Oracle) -> None:
        super().__init__(oracle.ram)
        self.secrets = [TargetFact(id="lie", subject="lie", answer="lie", options=["lie"])]
        self._honest = oracle

    def sample(self) -> bool:
        return self._honest.sample()

    def awaits_input(self) -> bool | None:
        return self._honest.awaits_input()

    def read(self) -> Reading:
        return FALSE_READING.model_copy(update={"boundary": self._honest.read().boundary})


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
    """Require equal requests from two short trials of each memory. One cut short is no pass."""
    # A script takes the model's place here, so conditions with the same memory are alike.
    ours = [each for each in dry_run.plan.conditions if not each.model.is_outside]
    distinct = {(c.memory, compact(c.memory_options)): c for c in ours}
    skipped = [] if len(ours) == len(dry_run.plan.conditions) else ["outside agents"]
    for condition in distinct.values():
        if condition.services:
            skipped.append(f"{condition.id}, whose service is not called in the free checks")
            continue
        player = "random"
        is_written_by_model = make_memory(condition, dry_run.plan.agent).part is not None
        if is_written_by_model and dry_run.plan.agent.max_actions_per_decision == 1:
            player = traits_of(dry_run.plan).player or player  # only the game's own script writes
        first = dry_run.play(player, condition, SHORT_PLAY)
        second = dry_run.play(player, condition, SHORT_PLAY, second_oracle)
        stored = entries_seen(first.trial)
        if first.requests != second.requests or stored != entries_seen(second.trial):
            raise CheckFailed(f"{passed.name}: with {condition.memory} memory, {fault}.")
        stop = first.trial.stop
        if first.cut_off and first.trial.helper_calls:
            skipped.append(f"{condition.memory}, which needs a real helper model's replies")
        elif first.cut_off or second.cut_off:
            skipped.append(f"{condition.memory}, whose own client is cut off in the free checks")
        elif not (stop and stop.reason in PLAYED_OUT and first.trial.decisions):
            skipped.append(f"{condition.memory}, which a script cannot play to the end")
        elif condition.has_store and not stored:
            skipped.append(f"{condition.memory}, which was not seen to store anything")
    if skipped:
        return Check(name=passed.name, passed=False, detail=f"skipped for {' and '.join(skipped)}")
    return passed


def check_memories(plan: Plan) -> None:
    """Raise at the first memory that breaks the protocol or lacks a part. It needs no server."""
    for condition in plan.conditions:
        if condition.policy_version is not None:
            check_parts(make_memory(condition, plan.agent), condition.helpers)
        else:
            check_policy(partial(make_memory, condition), plan.agent, condition.helpers)


def check_pictures(plan: Plan) -> None:
    """Raise BadInput if a request could hold more pictures than its model is known to take."""
    for condition in plan.conditions:
        limit = most_pictures(condition.model)
        traits = memory_traits(condition.memory)
        caps = caps_for(condition.memory, plan.agent)
        decisions = min(plan.last_decision, plan.last_action)
        pictures = {"window_frames": min(plan.agent.window_frames, decisions)}  # by setting
        if traits.own_cap:
            pictures[traits.own_cap] = min(caps.images, decisions - 1)
        elif condition.memory not in BUILT_IN or getattr(traits, "keeps_screenshots", False):
            pictures["memory_max_images"] = min(caps.images, caps.records)
        if limit is not None and sum(pictures.values()) > limit:
            parts = " and ".join(f"{count} by agent.{name}" for name, count in pictures.items())
            raise BadInput(
                f"A request of {condition.id} could hold {sum(pictures.values())} pictures "
                f"({parts}), but {condition.model.name} takes {limit}. Lower these settings, so "
                f"that they add up to {limit} at most."
            )


def check_models(plan: Plan, reach: bool = True) -> None:
    """Raise unless each model can be called. `reach` is false where other machines will call."""
    for condition in plan.conditions:
        _check_cap(plan, condition)
    if not reach:
        return
    tests = [partial(check_model, model) for model in plan.models()]
    tests += [partial(check_services, each.services) for each in plan.conditions if each.services]
    mistakes = []  # such as keys that are not set, which are best told all at once
    for test in tests:
        try:
            test()
        except BadInput as mistake:
            mistakes.append(str(mistake))
        except CheckFailed:
            if not mistakes:
                raise
    if mistakes:
        raise BadInput("\n".join(dict.fromkeys(mistakes)))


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


def check_power(plan: Plan) -> Check:
    """How large a gap the study finds with 80% power, at each number of pairs that it tests."""
    # SciPy is slow to import, and `run` needs none.
    from parcelrun.analysis.stats import ALPHA, detectable_effect, smallest_p
    from parcelrun.early_stopping import planned_alphas

    comparisons = max(1, len(planned_contrasts(plan.design, plan.conditions)))
    alphas = planned_alphas(plan) if plan.analysis.looks else {plan.trials.pairs: ALPHA}
    detail = f"how large a gap in {plan.primary_metric} (0 to 1) must be, to be found 4 times in 5"
    if comparisons > 1:
        detail += f", allowing for {comparisons} comparisons"
        if plan.analysis.looks:
            detail += ", all of which must find one for the study to stop early"
    can_find = False
    for pairs, alpha in alphas.items():
        smallest = smallest_p(pairs, comparisons)
        can_find = smallest < alpha
        found = "no gap is enough"
        if can_find:
            effect = detectable_effect(pairs, alpha=alpha / comparisons)
            found = (
                f"{_gap(effect * STEADY)} if it is steady from pair to pair (standard deviation "
                f"{STEADY}), or {_gap(effect * NOISY)} if it is noisy ({NOISY})"
            )
        detail += (
            f"\n    with {pairs} {'pair' if pairs == 1 else 'pairs'}: {found}. "
            f"p must be under {alpha:.3g}, and is {smallest:.2g} at best"
        )
    return Check(name="power", passed=can_find, detail=detail)


def _gap(size: float) -> str:
    return f"{size:.2g}" if size <= 1 else "more than 1"
