"""Throwaway trials with a free model, which prove a mission and its chance bound."""

import json
import re
import tempfile
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import BaseModel

from parcelrun.agent.contract import default_template
from parcelrun.analysis.tracing import BOUND
from parcelrun.emulator import Emulator, Snapshot, core_version
from parcelrun.errors import CheckFailed
from parcelrun.evidence.context import Steps
from parcelrun.evidence.events import Action, Json
from parcelrun.evidence.files import write_whole
from parcelrun.evidence.plan import Check, Plan, PlannedCondition, PlannedHelper, Slot
from parcelrun.evidence.trace import RAW
from parcelrun.evidence.trial import Trial
from parcelrun.games.console import Console, Oracle, Recorder
from parcelrun.games.courier.game import Courier
from parcelrun.games.firered.files import from_header
from parcelrun.games.registry import GAMES
from parcelrun.games.starts import CHECK_FOLDER, console_at_start, diagnosed
from parcelrun.manifest.model import ModelSettings
from parcelrun.manifest.study import AgentSettings, BudgetSettings, Button, Condition, Timing
from parcelrun.models.caller import Signals
from parcelrun.models.protocol import (
    CHAT,
    EMBEDDINGS,
    HelperRequest,
    Model,
    Request,
    Response,
    Screenshot,
    helper_request,
)
from parcelrun.models.registry import make_model
from parcelrun.plugins.network import ReachedOut, offline
from parcelrun.plugins.proxy import MOCK, MockMisread
from parcelrun.study.conformance import unrecorded
from parcelrun.study.loop import play_trial
from parcelrun.study.planning import plan_condition
from parcelrun.version import VERSION

# Plays a throwaway trial through the real loop, with a free model.


@dataclass(frozen=True)
class Played:
    """A throwaway trial, and each request that reached its player."""

    trial: Trial
    requests: list[Request]
    cut_off: bool  # it ends where the policy needed a real server: its own, or a helper's
    helper_requests: dict[str, HelperRequest]  # the first to each helper model, by its name


@dataclass
class _Spy:
    """A model that keeps each request that it passes on."""

    model: Model
    requests: list[Request] = field(default_factory=list)

    @property
    def sent(self) -> Json:
        return {}

    def ask(self, request: Request, seed: int) -> Response:
        self.requests.append(request)
        return self.model.ask(request, seed)


@dataclass
class _Album:
    """Hands a model every screenshot that it was ever shown, the current one last."""

    model: Model
    screenshots: tuple[Screenshot, ...] = ()

    @property
    def sent(self) -> Json:
        return {}

    def ask(self, request: Request, seed: int) -> Response:
        self.screenshots += request.images[-1:]
        return self.model.ask(replace(request, images=self.screenshots), seed)


@dataclass(frozen=True)
class DryRun:
    """A study's first pair, ready for scripted players."""

    plan: Plan
    rom: bytes
    start: Snapshot | None

    def sibling(self, answers: Sequence[int]) -> "DryRun":
        """The same Courier world with other secrets."""
        game = Courier()
        pair = self.plan.schedule[0]
        rom = game.cartridge(self.plan.environment, pair.seed, None, answers)
        with Emulator(rom) as emulator:
            recorder = Recorder(emulator)
            game.boot(recorder, rom, False)
            booted = {"inputs": recorder.inputs, "first_frame": emulator.frame().sha256}
        plan = self.plan.model_copy(update={"schedule": [pair.model_copy(update=booted)]})
        return DryRun(plan, rom, None)

    def play(
        self,
        player: str,
        condition: PlannedCondition,
        decisions: int,
        wrap_oracle: Callable[[Oracle], Oracle] | None = None,
        keep_screenshots: bool = False,
    ) -> Played:
        """Let a scripted player take the place of a condition's model, for so many decisions.

        A policy's charges cost nothing here. Its own client reaches no server, and a stand-in
        answers for each helper model.
        """
        model = ModelSettings(provider="scripted", name=player)
        helpers = dict.fromkeys(condition.helpers, PlannedHelper(model=MOCK, pricing=None))
        free = {"model": model, "pricing": None, "helpers": helpers}
        condition = condition.model_copy(update=free)
        actions = decisions * self.plan.agent.max_actions_per_decision
        budget = BudgetSettings(max_actions=actions, max_decisions=decisions)
        plan = self.plan.model_copy(update={"budget": budget, "fork": None})
        slot = Slot(plan.schedule[0], condition)
        scripted = make_model(model)
        spy = _Spy(_Album(scripted) if keep_screenshots else scripted)
        with (
            tempfile.TemporaryDirectory() as scratch,
            console_at_start(plan, slot.pair, self.rom, self.start) as console,
        ):
            if wrap_oracle:
                console.oracle = wrap_oracle(console.oracle)
            signals = Signals(Path(scratch))
            signals.reset()
            folder = Path(scratch) / "trial"
            cut_off = False
            try:
                with offline() if condition.policy_version is None else nullcontext():
                    play_trial(plan, "0" * 64, slot, Trial(folder), console, spy, signals)
            except ReachedOut as stopped:
                trial = Trial(folder)
                if not any(charge.step == trial.step for charge in trial.charges):
                    raise unrecorded(stopped) from None
                cut_off = True
            except MockMisread:
                cut_off = True
            trial = Trial(folder)
            return Played(trial, spy.requests, cut_off, _first_helper_requests(trial))


def _first_helper_requests(trial: Trial) -> dict[str, HelperRequest]:
    requests: dict[str, HelperRequest] = {}
    if not trial.helper_calls:
        return requests
    with (trial.folder / RAW).open("rb") as file:
        for line in map(json.loads, file):
            helper = line.get("helper")
            if helper and helper not in requests:
                path = CHAT if "messages" in line["request"] else EMBEDDINGS
                requests[helper] = helper_request(helper, path, line["request"])
    return requests


# The record that the reference walker has played FireRed's mission on an owner's ROM.

RECEIPT = f"{CHECK_FOLDER}/receipt.json"


class ProvenMilestone(BaseModel):
    """A milestone that the walker reached."""

    id: str
    action: int  # counted from 1
    frame: str  # the hash of the picture after that action


class Receipt(BaseModel):
    """What passed, and what another owner needs to repeat it. It has no game asset or path."""

    parcelrun: str
    revision: str
    core: str
    scenario: str
    scenario_version: int
    starter_species: int | None
    timing: Timing
    idle_frames: int  # between the start and the first press
    first_frame: str
    milestones: list[ProvenMilestone]


def write_receipt(root: Path, dry_run: DryRun, actions: list[Action]) -> None:
    """Store the receipt of a walk that reached every milestone."""
    plan = dry_run.plan
    pair = plan.schedule[0]
    milestones = []
    for number, action in enumerate(actions, 1):
        for reached in action.reached:
            proven = ProvenMilestone(id=reached.milestone, action=number, frame=action.frame)
            milestones.append(proven)
    receipt = Receipt(
        parcelrun=VERSION,
        revision=from_header(dry_run.rom).name,
        core=core_version(),
        scenario=plan.environment.scenario,
        scenario_version=plan.scenario.version,
        starter_species=plan.scenario.starter_species,
        timing=plan.timing,
        idle_frames=sum(frames for _, frames in pair.inputs),
        first_frame=pair.first_frame,
        milestones=milestones,
    )
    write_whole(root / RECEIPT, receipt.model_dump_json(indent=1) + "\n")


# Checks that the mission can be done, by letting a script play it to its last milestone.

NAME = "dry run"
SKIPPED = Check(name=NAME, passed=False, detail="skipped at the user's request")
LONGEST_PLAY = 5000  # decisions
READER = Condition(
    id="facts", memory="facts", model=ModelSettings(provider="scripted", name="reader")
)


def check_mission(root: Path, dry_run: DryRun, note: Callable[[str], None]) -> Check:
    """A script must reach every milestone that the oracle scores, where a script knows how.

    `note` is told how the long walk through a user's ROM goes.
    """
    plan = dry_run.plan
    actions = _read_through(dry_run) if plan.built_in else _walk_through(root, dry_run, note)
    if actions is None:
        detail = "no script knows this mission, start and timing: the milestones are unproven"
        return Check(name=NAME, passed=False, detail=detail)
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
        return Check(name=NAME, passed=False, detail=f"a script does not reach {', '.join(missed)}")
    if missed:
        raise CheckFailed(
            f"{NAME}: a scripted player never reached {missed[0]} with these settings."
        )
    if not own_milestones and list(reached_at) != expected:
        raise CheckFailed(f"{NAME}: the milestones came out of order: {', '.join(reached_at)}.")
    detail = ", ".join(f"{id} at action {number}" for id, number in reached_at.items())
    if plan.scenario.milestones_in_brief:
        detail = f"all milestones are reached, the last at action {max(reached_at.values())}"
    if not plan.built_in:
        write_receipt(root, dry_run, actions)
        detail += f"; their frames are in {CHECK_FOLDER}/"
    return Check(name=NAME, passed=True, detail=detail)


def perfect_actions(checks: list[Check]) -> int | None:
    """How many actions the dry run took to its last milestone. Null if none has passed."""
    for check in checks:
        if check.name == NAME and check.passed:
            return max(map(int, re.findall(r" at action (\d+)", check.detail)), default=None)
    return None


def _read_through(dry_run: DryRun) -> list[Action]:
    """The presses of `reader`, with `facts` at the default caps and every past screenshot."""
    plan = dry_run.plan.model_copy(update={"agent": AgentSettings()})
    condition = plan_condition(plan, READER, default_template())
    decisions = min(LONGEST_PLAY, 4 * plan.scenario.max_actions)
    with_defaults = DryRun(plan, dry_run.rom, dry_run.start)
    played = with_defaults.play("reader", condition, decisions, keep_screenshots=True)
    return [action for _, _, action in played.trial.actions()]


def _walk_through(root: Path, dry_run: DryRun, note: Callable[[str], None]) -> list[Action] | None:
    """The presses of the game's own walker, which plays from RAM. Null if it has none for this."""
    plan = dry_run.plan
    if not (plan.start and plan.start.canonical) or plan.environment.milestones is not None:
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

    with (
        console_at_start(plan, plan.schedule[0], dry_run.rom, dry_run.start) as console,
        diagnosed(root),
    ):
        watched = Watched(console.machine, console.oracle, plan.timing, plan.scenario)
        walked = GAMES[plan.environment.game].walk(watched, plan.environment)
    return actions if walked else None


# Certifies a scenario's chance bound: with no store, no choice's request holds a secret.

PLAYERS = ("carrier", "reader")


def certify(dry_run: DryRun) -> Check:
    """Play the first pair's world once for each value that a secret can take, and compare."""
    plan = dry_run.plan
    choices = plan.scenario.choices
    assert choices, "only a scenario with choices has a chance bound"
    storeless = [condition for condition in plan.conditions if not condition.has_store]
    if not storeless:
        return _uncertified("every condition has a store")
    if plugins := [condition.id for condition in storeless if ":" in condition.model.provider]:
        return _uncertified(
            f"the model of {', '.join(plugins)} is a plug-in, which may remember earlier requests"
        )
    if choices.cue == "visible":
        return _uncertified("the cue is on the screen at each choice")
    siblings = []
    for shift in range(choices.options):
        answers = [(shift + number) % choices.options for number in range(choices.count)]
        siblings.append(dry_run.sibling(answers))
    for player in PLAYERS:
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
        f"{choices.options} secrets, even for a player that tries to carry them; this covers "
        + ", ".join(condition.id for condition in storeless)
    )
    return Check(name=BOUND, passed=True, detail=detail)


def _uncertified(reason: str) -> Check:
    return Check(name=BOUND, passed=False, detail=f"not certified, since {reason}")


def _requests_at_choices(played: Played, steps: Steps) -> dict[str, list[Request]]:
    """Every request that reached the player while a choice was open, by the choice's secret."""
    choices = {view.step: view.seen.choice for view in steps}
    asked: dict[str, list[Request]] = {}
    for call, request in zip(played.trial.calls, played.requests, strict=True):
        if choice := choices.get(call.started.step):
            asked.setdefault(choice.secret, []).append(request)
    return asked


def _require_identical(player: str, worlds: list[dict[str, list[Request]]]) -> None:
    for secret, requests in worlds[0].items():
        if any(world[secret] != requests for world in worlds):
            raise CheckFailed(
                f"{BOUND}: when `{player}` plays, the request at the choice of {secret} "
                "changes with the secrets, so an agent with no store could beat chance. "
                "Go back to the default timing, and report this as a bug."
            )
