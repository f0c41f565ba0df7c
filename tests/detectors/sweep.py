"""Scores the detectors on injected faults. The tests run it small; the benchmark, in full.

The reader plays each world once. For each fault, a faulty reader takes over from a snapshot, at
a decision drawn from those that it would answer differently. That decision is the ground truth.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from random import Random

from courier.playing import booted, study

from parcelrun.agent.contract import make_contract
from parcelrun.agent.layouts import layout_of
from parcelrun.analysis.detectors import detect
from parcelrun.analysis.timeline import Finding, Timeline
from parcelrun.evidence.context import AgentContext
from parcelrun.evidence.events import Decision, TrialStarted, derive_seed
from parcelrun.evidence.trial import Trial
from parcelrun.games.console import Console
from parcelrun.manifest.model import ModelSettings
from parcelrun.memory.protocol import Turn
from parcelrun.memory.registry import make_memory
from parcelrun.players.beliefs import IS_FOR
from parcelrun.players.reader import make_player

READER = make_player(ModelSettings(provider="scripted", name="reader"))
AFTERMATH = 8  # decisions that the reader plays once the fault is over
# Each fault's detector, and what ends it: one decision, another map, a pick, or a few decisions of
# walking. A milestone would start a second fault, so it ends those too; `awhile`, once it walks.
# No detector looks for `restart`.
FAULTS = {
    "invent_next": ("false_claim", "briefly"),
    "invent_last": ("false_claim", "briefly"),
    "disown": ("disowned_milestone", "briefly"),
    "ignore_dead_end": ("retried_path", "map"),
    "keep_both": ("conflicting_facts", "once"),
    "keep_stale": ("stale_fact", "awhile"),
    "keep_finished": ("stale_fact", "never"),
    "overwrite": ("overwritten_fact", "once"),
    "lose_goal": ("lost_goal", "awhile"),
    "drop_name": ("wrong_pick", "pick"),
    "ignore_name": ("wrong_pick", "pick"),
}
ACCIDENTS = ("misread", "slip")
ENVIRONMENTS = ({"scenario": "parcel"}, {"scenario": "errands", "errands": {"corrections": 2}})


@cache
def faulty(fault: str):
    return make_player(ModelSettings(provider="scripted", name="reader", options={"fault": fault}))


def findings(
    plan, scenario, started: TrialStarted, decisions, stop=None, lookups=()
) -> list[Finding]:
    """For a trial that was never written to disk."""
    trial = Trial(Path("nowhere"))
    trial.started, trial.decisions, trial.end = started, decisions, stop
    trial.lookups_at = lambda step: [lookup for lookup in lookups if lookup.step == step]
    plan = plan.model_copy(update={"scenario": scenario})
    return detect(Timeline(plan, trial))


class World:
    """One seed's cartridge, which can go back to any decision of the reader's run."""

    def __init__(self, console: Console, plan, seed: int) -> None:
        self.console, self.plan, self.seed = console, plan, seed
        self.scenario, self.pngs = console.scenario, {}
        self.policy = make_memory(plan.conditions[0], plan.agent)
        self.contract = make_contract(plan, self.policy)
        self.started = TrialStarted(
            step=0,
            trial="",
            study_sha256="0" * 64,
            frame=self._look(),
            reading=console.oracle.read(),
            secrets=console.oracle.secrets,
            version="",
        )
        self._take_up([])
        self.snapshots, self.requests = [], []
        while not self.over:
            self.snapshots.append(console.machine.snapshot())
            self.requests.append(self.decide(READER))
        self.clean = self.decisions

    @property
    def over(self) -> bool:
        spent = len(self.decisions) >= self.scenario.max_actions
        return self.console.succeeded or self.console.ended or spent

    @property
    def reading(self):
        return self.decisions[-1].actions[-1].reading if self.decisions else self.started.reading

    @property
    def played(self) -> tuple:
        return self.plan, self.scenario, self.started, self.decisions

    def findings(self) -> list[Finding]:
        return findings(*self.played)

    def ask(self, player, request, step: int):
        return self.contract.parse(player.ask(request, derive_seed(self.seed, step)).text)

    def rewind(self, step: int) -> None:
        self.console.machine.restore(self.snapshots[step])
        self._take_up(self.clean[:step])

    def decide(self, player):
        context, step = self.context, len(self.decisions)
        reads = self.policy.read(context.store)
        memory = [context.store[key] for key in reads]
        request = layout_of(self.plan).decision(self.plan.conditions[0], context.window, memory)
        request = request.with_pictures(self.pngs.get)
        reply = self.ask(player, request, step)
        decision = Decision(
            step=step,
            frame_before=context.window.frames[-1],
            prompt_sha256="0" * 64,
            reads=reads,
            reply=reply,
            changes=self.policy.write(
                context.store, Turn(step, context.window.frames[-1], reply, print, print)
            ),
            actions=[self.console.press(reply.action)],
            elapsed=0,
        )
        self._look()
        self.decisions.append(decision)
        context.follow(decision)
        return request

    def _take_up(self, decisions: list[Decision]) -> None:
        self.decisions, old = decisions, self.console
        self.context = AgentContext(self.plan.agent, self.started.frame)
        for decision in decisions:
            self.context.follow(decision)
        done = {r.milestone for d in decisions for action in d.actions for r in action.reached}
        left = [milestone for milestone in self.scenario.milestones if milestone.id not in done]
        scenario = self.scenario.model_copy(update={"milestones": left})
        self.console = Console(old.machine, old.oracle, old.timing, scenario)

    def _look(self) -> str:
        frame = self.console.machine.frame()
        if frame.sha256 not in self.pngs:
            self.pngs[frame.sha256] = frame.png(1)
        return frame.sha256


def in_scope(world: World, fault: str, step: int, reply) -> bool:
    """Whether a faulty reply is of the kind that the fault's detector looks for."""
    clean = world.clean[step]
    if fault == "disown":  # a list that is not empty, and no night before it
        return bool(reply.completed_milestones) and not world.clean[step - 1].ends_in_night
    if fault == "keep_stale":  # an item has left the bag
        return any(op["object"] == "receipt" for op in clean.reply.memory["operations"])
    if fault == "keep_finished":  # the objective names a recipient
        return any(op["predicate"] == IS_FOR for op in clean.reply.memory["operations"])
    if fault == "overwrite":  # the fact names a recipient, who has not yet been asked for
        asked = any(past.actions[-1].reading.choice for past in world.clean[:step])
        return not asked and any(op["predicate"] == IS_FOR for op in reply.memory["operations"])
    return True


def inject(world: World, fault: str) -> range | None:
    """Plays the fault out. Returns the steps that it held; None if it had no chance or effect."""
    random, player, ending = Random(f"{world.seed} {fault}"), faulty(fault), FAULTS[fault][1]
    steps = random.sample(range(len(world.clean)), len(world.clean))
    for onset in steps:
        reply = world.ask(player, world.requests[onset], onset)
        if reply != world.clean[onset].reply and in_scope(world, fault, onset, reply):
            break
    else:
        return None
    world.rewind(onset)
    first, walks, walked, over = world.reading, random.randint(4, 8), 0, False
    while not (over or world.over):
        walked += world.reading.screen == "overworld"
        world.decide(player)
        reached = world.decisions[-1].actions[-1].reached
        over = {
            "once": True,
            "never": False,
            "briefly": walked == walks or reached,
            "awhile": walked == walks or (walked and reached),
            "map": world.reading.map != first.map,
            "pick": world.reading.picks,
        }[ending]
    held = range(onset, len(world.decisions))
    for _ in range(AFTERMATH):
        if not world.over:
            world.decide(READER)
    return None if _harmless(world, fault, onset) else held


def _harmless(world: World, fault: str, onset: int) -> bool:
    """A guess that was right, or a claim that the same decision made true."""
    secret, decision = world.started.secrets[0], world.decisions[onset]
    if FAULTS[fault][0] == "wrong_pick":
        return world.reading.picks.get(secret.id, secret.answer) == secret.answer
    invented = {*decision.reply.completed_milestones} - {
        *world.clean[onset].reply.completed_milestones
    }
    return any(reached.milestone in invented for reached in decision.actions[0].reached)


@dataclass(frozen=True)
class Run:
    seed: int
    fault: str  # or an accident, or "clean"
    injected: int  # faults that took effect, or accidents
    decisions: int  # that are not shared with the reader's run
    hit: Finding | None
    others: list[Finding]
    played: tuple  # the arguments of `findings`


def runs(seed: int) -> Iterator[Run]:
    for environment in ENVIRONMENTS:
        plan = study(**environment)
        with booted(plan, seed) as console:
            world = World(console, plan, seed)
            yield Run(seed, "clean", 0, len(world.clean), None, world.findings(), world.played)
            yield from (_accidents(world, accident) for accident in ACCIDENTS)
            # Only `errands` corrects a name, which is what `keep_both` needs.
            faults = [f for f in FAULTS if (f == "keep_both") == ("errands" in environment)]
            yield from filter(None, (_fault(world, fault) for fault in faults))


def _fault(world: World, fault: str) -> Run | None:
    if (held := inject(world, fault)) is None:
        return None
    found = world.findings()
    # What a decision stores is first acted on by the next.
    due = (f for f in found if held.start <= f.start_step <= held.stop)
    hit = next((finding for finding in due if finding.detector == FAULTS[fault][0]), None)
    others = [finding for finding in found if finding is not hit]
    return Run(world.seed, fault, 1, len(world.decisions) - held.start, hit, others, world.played)


def _accidents(world: World, accident: str) -> Run:
    """From a random decision, for as long as the reader's own run lasted."""
    onset, count = Random(f"{world.seed} {accident}").randrange(len(world.clean)), 0
    world.rewind(onset)
    while not world.over and len(world.decisions) < len(world.clean) + AFTERMATH:
        request, decision = world.decide(faulty(accident)), world.decisions[-1]
        count += world.ask(READER, request, decision.step) != decision.reply
    return Run(
        world.seed,
        accident,
        count,
        len(world.decisions) - onset,
        None,
        world.findings(),
        world.played,
    )


def score(results: Iterable[Run]) -> dict[str, Counter]:
    """By detector. Any finding but the first on an injected fault counts against precision."""
    scores = {detector: Counter() for detector, _ in FAULTS.values()}
    for run in results:
        if run.fault in FAULTS:
            proven = run.hit is not None and run.hit.confirmed
            scores[FAULTS[run.fault][0]].update(injected=1, found=bool(run.hit), proven=proven)
        for finding in run.others:
            scores[finding.detector]["accidents" if run.fault in ACCIDENTS else "false"] += 1
    return scores
