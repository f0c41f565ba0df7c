"""Throwaway trials with a free model, which prove a mission and its chance bound."""

import json
import tempfile
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from parcelrun.agent.contract import default_template
from parcelrun.analysis.tracing import BOUND
from parcelrun.emulator import Snapshot, core_version
from parcelrun.errors import CheckFailed
from parcelrun.evidence.context import Steps
from parcelrun.evidence.events import Action, Json
from parcelrun.evidence.files import write_whole
from parcelrun.evidence.plan import Check, Plan, PlannedCondition, PlannedHelper, Slot
from parcelrun.evidence.trace import RAW
from parcelrun.evidence.trial import Trial
from parcelrun.games.console import Console, Oracle
from parcelrun.games.registry import load_game, traits_of
from parcelrun.games.starts import CHECK_FOLDER, boot_world, console_at_start, keeping_diagnostic
from parcelrun.manifest.model import ModelSettings
from parcelrun.manifest.study import AgentSettings, BudgetSettings, Button, Condition
from parcelrun.memory.history import Retrieval
from parcelrun.models.caller import Signals
from parcelrun.models.protocol import (
    HelperRequest,
    Model,
    Request,
    Response,
    Screenshot,
    format_of,
    helper_request,
)
from parcelrun.models.registry import make_model
from parcelrun.plugins.load import ReachedOut, in_empty_folder, offline
from parcelrun.plugins.proxy import MOCK, MockMisread
from parcelrun.study.conformance import unrecorded
from parcelrun.study.loop import play_trial
from parcelrun.study.planning import plan_condition
from parcelrun.version import VERSION

DRY_RUN = "dry run"
SKIPPED = Check(name=DRY_RUN, passed=False, detail="skipped at the user's request")
RECEIPT = f"{CHECK_FOLDER}/receipt.json"
LONGEST_PLAY = 5000  # decisions
BOUND_PLAYERS = ("carrier", "reader")  # the first tries to carry a target fact through the night


@dataclass(frozen=True)
class Played:
    """A throwaway trial, and each request that reached its player."""

    trial: Trial
    requests: list[Request]
    cut_off: bool  # it ends where the memory needed a real server: its own, or a helper's
    helper_requests: dict[str, HelperRequest]  # the first to each helper model, by its name


class PassedMission(Check):
    """A dry run that passed. Its number is for the likely bill, and is not frozen."""

    actions: int | None  # to the last milestone


@dataclass
class _RecordingModel:
    """A model that keeps each request that it passes on."""

    model: Model
    keeps_screenshots: bool  # it passes on every one that it was ever shown, the current one last
    requests: list[Request] = field(default_factory=list)
    screenshots: tuple[Screenshot, ...] = ()
    sent: Json = field(default_factory=dict)

    def ask(self, request: Request, seed: int) -> Response:
        self.requests.append(request)
        if self.keeps_screenshots:
            self.screenshots += request.images[-1:]
            request = replace(request, images=self.screenshots)
        return self.model.ask(request, seed)


@dataclass(frozen=True)
class DryRun:
    """A study's first pair, ready for scripted players."""

    plan: Plan
    rom: bytes
    start: Snapshot | None

    def console(self) -> AbstractContextManager[Console]:
        """A console at the pair's first frame."""
        return console_at_start(self.plan, self.plan.schedule[0], self.rom, self.start)

    def with_answers(self, answers: Sequence[int]) -> "DryRun | None":
        """The same world with other target facts, if the game can make it."""
        game = load_game(self.plan.environment.game)
        pair = self.plan.schedule[0]
        rom = game.with_answers(self.plan.environment, pair.seed, answers)
        if rom is None:
            return None
        inputs, first_frame = boot_world(game, rom)
        pair = pair.model_copy(update={"inputs": inputs, "first_frame": first_frame})
        return DryRun(self.plan.model_copy(update={"schedule": [pair]}), rom, None)

    def play(
        self,
        player: str,
        condition: PlannedCondition,
        decisions: int,
        wrap_oracle: Callable[[Oracle], Oracle] | None = None,
        keep_screenshots: bool = False,
    ) -> Played:
        """Let a scripted player take the place of a condition's model, for so many decisions.

        A memory's charges cost nothing here. Its own client reaches no server, and a mock answers
        for each helper model. A keyword search stands in for a memory that has services.
        """
        if condition.services:
            memory = "album" if condition.memory_options.get("images") else "retrieval"
            local = {"memory": memory, "policy_version": Retrieval.version, "services": None}
            condition = condition.model_copy(update=local | {"memory_options": {}})
        model = ModelSettings(provider="scripted", name=player)
        helpers = dict.fromkeys(condition.helpers, PlannedHelper(model=MOCK, pricing=None))
        free = {"model": model, "pricing": None, "helpers": helpers}
        condition = condition.model_copy(update=free)
        actions = decisions * self.plan.agent.max_actions_per_decision
        budget = BudgetSettings(max_actions=actions, max_decisions=decisions)
        plan = self.plan.model_copy(update={"budget": budget, "fork": None})
        slot = Slot(plan.schedule[0], condition)
        recording = _RecordingModel(make_model(model), keep_screenshots)
        with tempfile.TemporaryDirectory() as scratch, self.console() as console:
            if wrap_oracle:
                console.oracle = wrap_oracle(console.oracle)
            signals = Signals(Path(scratch))
            signals.reset()
            folder = Path(scratch) / "trial"
            blank = Trial(folder)
            blank.trace.is_kept = False
            cut_off = False
            try:
                with ExitStack() as guards:
                    if condition.policy_version is None:
                        guards.enter_context(offline())
                        guards.enter_context(in_empty_folder())
                    play_trial(plan, "0" * 64, slot, blank, console, recording, signals)
            except ReachedOut as stopped:
                trial = Trial(folder)
                if not any(charge.step == trial.step for charge in trial.charges):
                    raise unrecorded(stopped) from None
                cut_off = True
            except MockMisread:
                cut_off = True
            trial = Trial(folder)
            return Played(trial, recording.requests, cut_off, _first_helper_requests(trial))


def _first_helper_requests(trial: Trial) -> dict[str, HelperRequest]:
    requests: dict[str, HelperRequest] = {}
    if not trial.helper_calls:
        return requests
    with (trial.folder / RAW).open("rb") as file:
        for line in map(json.loads, file):
            helper = line.get("helper")
            if helper and helper not in requests:
                path = format_of(json.loads(line["body"]))
                requests[helper] = helper_request(helper, path, line["request"])
    return requests


def check_mission(root: Path, dry_run: DryRun, note: Callable[[str], None]) -> Check:
    """A script must reach every milestone that the oracle scores, where a script knows how.

    `note` is told how a walker's long walk goes.
    """
    plan = dry_run.plan
    player = traits_of(plan).player
    actions: list[Action] | None
    if player is None:
        actions = _walk_through(root, dry_run, note)
    elif load_game(plan.environment.game).scenario(plan.environment).has_deliveries:
        actions = _deliver_all(dry_run)  # whatever milestones the manifest has put in their place
    else:
        actions = _play_through(dry_run, player)
    if actions is None:
        detail = "no script knows this mission, start and timing: the milestones are unproven"
        return Check(name=DRY_RUN, passed=False, detail=detail)
    reached_at = {}
    for number, action in enumerate(actions, 1):
        for reached in action.reached:
            reached_at[reached.milestone] = number
    expected = [milestone.id for milestone in plan.scenario.milestones if milestone.when]
    missed = [id for id in expected if id not in reached_at]
    own_milestones = plan.environment.milestones is not None
    choices = plan.scenario.choices
    never_told = choices is not None and choices.cue == "never"
    if missed and (own_milestones or never_told):
        detail = f"a script does not reach {', '.join(missed)}"
        return Check(name=DRY_RUN, passed=False, detail=detail)
    if missed:
        raise CheckFailed(
            f"{DRY_RUN}: a scripted player never reached {missed[0]} with these settings."
        )
    if not own_milestones and list(reached_at) != expected:
        raise CheckFailed(f"{DRY_RUN}: the milestones came out of order: {', '.join(reached_at)}.")
    last = max(reached_at.values(), default=None)
    detail = ", ".join(f"{id} at action {number}" for id, number in reached_at.items())
    if plan.scenario.milestones_in_brief:
        detail = f"all milestones are reached, the last at action {last}"
    if not player:
        _write_receipt(root, dry_run, actions, reached_at)
        detail += f"; their frames are in {CHECK_FOLDER}/"
    return PassedMission(name=DRY_RUN, passed=True, detail=detail, actions=last)


def perfect_actions(checks: list[Check]) -> int | None:
    """How many actions the dry run took to its last milestone. Null unless it has just passed."""
    for check in checks:
        if isinstance(check, PassedMission):
            return check.actions
    return None


def _deliver_all(dry_run: DryRun) -> list[Action]:
    """The presses of each day's shortest route through a region.

    A player would not do, since even one that forgets nothing may fail to find a place in time.
    """
    with dry_run.console() as console:
        assert console.oracle.region, "only a region has deliveries"
        actions: list[Action] = []
        for delivery in console.oracle.region.deliveries:
            for button in [*delivery.route, "UP"]:  # and the evening's press
                # Under the timing of an older study, a press can end in mid-fade.
                while not console.oracle.awaits_input() and len(actions) < LONGEST_PLAY:
                    actions.append(console.press("WAIT"))
                actions.append(console.press(button))
        return actions


def _play_through(dry_run: DryRun, player: str) -> list[Action]:
    """A scripted player's presses, with `facts` at the default caps and every past screenshot."""
    scenario = dry_run.plan.scenario.model_copy(update={"night_every": None})
    plan = dry_run.plan.model_copy(update={"agent": AgentSettings(), "scenario": scenario})
    model = ModelSettings(provider="scripted", name=player)
    facts = Condition(id="facts", memory="facts", model=model)
    condition = plan_condition(plan, facts, default_template())
    decisions = min(LONGEST_PLAY, 4 * plan.scenario.max_actions)
    played = replace(dry_run, plan=plan).play(player, condition, decisions, keep_screenshots=True)
    return [action for _, _, action in played.trial.actions()]


def _walk_through(root: Path, dry_run: DryRun, note: Callable[[str], None]) -> list[Action] | None:
    """The presses of the game's own walker, which plays from RAM. Null if it has none for this."""
    plan = dry_run.plan
    if (plan.start and not plan.start.canonical) or plan.environment.milestones is not None:
        return None
    actions: list[Action] = []
    total = len(plan.scenario.milestones)

    class Watched(Console):
        """A console that keeps its actions, and pictures and announces each milestone."""

        def press(self, button: Button) -> Action:
            if not actions:
                note("The reference walker is playing the mission. It calls no model.")
            action = super().press(button)
            actions.append(action)
            for reached in action.reached:
                number = self.reached.index(reached.milestone) + 1
                name = f"{number:02}-{reached.milestone}.png"
                write_whole(root / CHECK_FOLDER / name, self.machine.frame().png(2))
                note(f"    {number} of {total}: {reached.milestone} at action {len(actions)}")
            return action

    with dry_run.console() as console, keeping_diagnostic(root):
        watched = Watched(console.machine, console.oracle, plan.timing, plan.scenario)
        if load_game(plan.environment.game).walk(watched, plan.environment):
            return actions
    return None


def _write_receipt(
    root: Path, dry_run: DryRun, actions: list[Action], reached_at: dict[str, int]
) -> None:
    """Store what another owner of the ROM needs to repeat a walk. It has no game asset or path."""
    plan = dry_run.plan
    revision = load_game(plan.environment.game).revision(dry_run.rom)
    if revision is None:
        return
    pair = plan.schedule[0]
    milestones = []
    for id, number in reached_at.items():
        milestones.append({"id": id, "action": number, "frame": actions[number - 1].frame})
    receipt = {
        "parcelrun": VERSION,
        "revision": revision,
        "core": core_version(),
        "scenario": plan.environment.scenario,
        "scenario_version": plan.scenario.version,
        "starter_species": plan.scenario.starter_species,
        "timing": plan.timing.model_dump(),
        "idle_frames": sum(frames for _, frames in pair.inputs),
        "first_frame": pair.first_frame,
        "milestones": milestones,
    }
    write_whole(root / RECEIPT, json.dumps(receipt, indent=1) + "\n")


def certify(dry_run: DryRun) -> Check:
    """Certify the chance bound: with no store, no choice's request may depend on a target fact.

    It plays the first pair's world once for each value that a target fact can take, and compares.
    """
    plan = dry_run.plan
    choices = plan.scenario.choices
    assert choices, "only a scenario with choices has a chance bound"
    storeless = [condition for condition in plan.conditions if not condition.has_store]
    if not storeless:
        return _uncertified("every condition has a store")
    if outside := [condition.id for condition in storeless if condition.model.is_outside]:
        return _uncertified(
            f"the outside agent of {', '.join(outside)} could keep notes beyond its folder; the "
            "report flags a score that guessing does not explain"
        )
    if plugins := [condition.id for condition in storeless if ":" in condition.model.provider]:
        return _uncertified(
            f"the model of {', '.join(plugins)} is a plug-in, which may remember earlier requests"
        )
    if choices.cue == "visible":
        return _uncertified("the cue is on the screen at each choice")
    siblings = []
    for shift in range(choices.options):
        answers = [(shift + number) % choices.options for number in range(choices.count)]
        sibling = dry_run.with_answers(answers)
        if sibling is None:
            return _uncertified("the game cannot make one world with other answers")
        siblings.append(sibling)
    for player in BOUND_PLAYERS:
        worlds = []
        for sibling in siblings:
            played = sibling.play(player, storeless[0], plan.scenario.max_actions)
            steps = Steps(played.trial, plan.agent)
            # A press that lands while the screen is changing could hide a night from the harness.
            if not all(view.seen.awaits_input for view in steps):
                return _uncertified("with this timing a press can come before the game is ready")
            worlds.append(_requests_at_choices(played, steps))
        if any(len(world) < choices.count for world in worlds):
            return _uncertified(f"`{player}` does not see every choice with these settings")
        _require_identical(player, worlds)
    detail = (
        f"with no store, the request at each of {choices.count} choices is byte-identical for all "
        f"{choices.options} answers, even for a player that tries to carry them; this covers "
        + ", ".join(condition.id for condition in storeless)
    )
    return Check(name=BOUND, passed=True, detail=detail)


def _uncertified(reason: str) -> Check:
    return Check(name=BOUND, passed=False, detail=f"not certified, since {reason}")


def _requests_at_choices(played: Played, steps: Steps) -> dict[str, list[Request]]:
    """Every request that reached the player while a choice was open, by the choice's id."""
    choices = {view.step: view.seen.choice for view in steps}
    asked: dict[str, list[Request]] = {}
    for call, request in zip(played.trial.calls, played.requests, strict=True):
        if choice := choices.get(call.started.step):
            asked.setdefault(choice.secret, []).append(request)
    return asked


def _require_identical(player: str, worlds: list[dict[str, list[Request]]]) -> None:
    for choice, requests in worlds[0].items():
        if any(world[choice] != requests for world in worlds):
            raise CheckFailed(
                f"{BOUND}: when `{player}` plays, the request at the choice of {choice} "
                "changes with the target facts, so an agent with no store could beat chance. "
                "Go back to the default timing, and report this as a bug."
            )
