"""Rebuilds what an agent knew at each step, from the trace alone."""

from collections.abc import Iterator

from parcelrun.agent.mind import Mind
from parcelrun.evidence.events import Decision
from parcelrun.evidence.plan import Plan
from parcelrun.evidence.trial import Trial


def first_mind(plan: Plan, condition: str, frame: str) -> Mind:
    return Mind(plan.prompts[condition], plan.schemas[condition], plan.manifest.agent, frame)


def minds(plan: Plan, condition: str, trial: Trial) -> Iterator[tuple[Decision, Mind]]:
    """Each decision with the mind just before it. The one mind moves on: copy what you keep."""
    if trial.started:
        mind = first_mind(plan, condition, trial.started.frame)
        for decision in trial.decisions:
            yield decision, mind
            mind.follow(decision)
