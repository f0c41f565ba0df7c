"""Small written traces, in words that the reader would never use."""

from courier.playing import study
from detectors.sweep import findings

from parcelrun.evidence.context import apply_changes
from parcelrun.evidence.events import (
    Action,
    Decision,
    Observation,
    Reached,
    Reading,
    Reply,
    Stop,
    TargetFact,
    TrialStarted,
)
from parcelrun.evidence.plan import Scenario
from parcelrun.manifest.study import Milestone, Predicate
from parcelrun.memory.protocol import Turn
from parcelrun.memory.registry import make_memory

HASH = "0" * 64
MOVES = {"UP": (0, -1), "DOWN": (0, 1), "LEFT": (-1, 0), "RIGHT": (1, 0)}
SECRET = TargetFact(id="gift", subject="vase", answer="Mira", options=["Mira", "Mina", "Miro"])
DESCRIPTIONS = {"out": "Leave your house.", "city": "Reach Viridian City.", "reward": "Get paid."}
SCENARIO = Scenario(
    task="",
    milestones=[
        *(
            Milestone(id=id, description=d, when=Predicate(flag=1))
            for id, d in DESCRIPTIONS.items()
        ),
        Milestone(id="rated"),
    ],
)


def frame(step):
    return f"{step:064x}"


def op(name, claim="||", id="", kind="event", evidence="On the screen.", confidence=0.9):
    fields = dict(zip(("subject", "predicate", "object"), claim.split("|"), strict=True))
    belief = {"evidence": evidence, "confidence": confidence}
    return {"op": name, "fact_id": id, "kind": kind, **fields, **belief}


class Script:
    """The reading, the claims and the goal stay as they are until a decision changes them."""

    def __init__(self, memory="facts", **agent):
        self.plan = study(memory, agent=agent)
        self.policy = make_memory(self.plan.conditions[0], self.plan.agent)
        self.reading = Reading(screen="overworld", awaits_input=True, map=(0, 0), x=0, y=0, bag=[])
        self.started = TrialStarted(
            step=0,
            trial="",
            study_sha256=HASH,
            frame=HASH,
            reading=self.reading,
            secrets=[SECRET],
            version="",
        )
        self.decisions, self.store, self.claims, self.goal = [], {}, [], "Head north to the city"

    def press(
        self, button, *ops, sees="", why="", claims=None, goal=None, reach=None, used=(), **after
    ):
        """`after` is what the oracle then reads; a direction moves one tile unless it says not."""
        step, before = len(self.decisions), self.reading
        self.claims, self.goal = self.claims if claims is None else claims, goal or self.goal
        dx, dy = MOVES.get(button, (0, 0)) if before.screen == "overworld" else (0, 0)
        moved = {"x": before.x + dx, "y": before.y + dy, "cues": {}, "boundary": None}
        self.reading = before.model_copy(update=moved | after)
        reply = Reply(
            observation=Observation(
                screen=before.screen, landmarks=[sees], change="", place="Outside", certainty="high"
            ),
            goal=self.goal,
            completed_milestones=self.claims,
            reason=why,
            action=button,
            memory=self.part(ops, used),
        )
        reads = self.policy.read(self.store)
        changes = self.policy.write(self.store, Turn(step, HASH, reply, print, print))
        apply_changes(self.store, changes)
        reached = [Reached(milestone=reach, after_frames=1)] if reach else []
        action = Action(
            button=button, frames=1, frame=frame(step + 1), reading=self.reading, reached=reached
        )
        self.decisions.append(
            Decision(
                step=step,
                frame_before=frame(step),
                prompt_sha256=HASH,
                reads=reads,
                reply=reply,
                changes=changes,
                actions=[action],
                elapsed=0,
            )
        )
        return self

    def part(self, ops, used):
        """Facts take operations, and `state` takes its whole record."""
        if self.plan.conditions[0].memory == "state":
            return ops[0] if ops else self.decisions[-1].reply.memory if self.decisions else {}
        return {"used": list(used), "operations": list(ops)}

    def walk(self, button, times, **first):
        for time in range(times):
            self.press(button, **({} if time else first))
        return self

    def found(self, over=True, lookups=()):
        stop = Stop(step=len(self.decisions), reason="ACTION_BUDGET_EXHAUSTED", elapsed=0)
        end = stop if over else None
        return findings(self.plan, SCENARIO, self.started, self.decisions, end, lookups)
