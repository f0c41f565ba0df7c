"""Counts a trial's actions and says when the rules end it. The loop and the verifier share it."""

from parcelrun.analysis.routes import RouteWatcher
from parcelrun.evidence.events import Action, StopReason, TrialStarted
from parcelrun.evidence.plan import Plan
from parcelrun.evidence.trial import Trial


class Progress:
    def __init__(self, plan: Plan, started: TrialStarted) -> None:
        self.actions = self.decisions = self.milestones = 0
        self._plan = plan
        threshold = plan.manifest.analysis.loop_threshold
        watch = plan.manifest.budget.stop_on_loop
        self._routes = RouteWatcher(threshold, started.reading, started.frame) if watch else None

    def count(self, action: Action) -> None:
        self.actions += 1
        self.milestones += len(action.reached)
        if self._routes:
            self._routes.feed(action)

    def stop_reason(self, ended: bool, elapsed: float = 0) -> StopReason | None:
        """The first that holds, so success wins."""
        plan = self._plan
        reasons: dict[StopReason, bool] = {
            "SUCCESS": 0 < self.milestones == len(plan.scenario.milestones),
            "MISSION_ENDED": ended,
            "LOOP_DETECTED": self._routes is not None and self._routes.looping,
            "ACTION_BUDGET_EXHAUSTED": self.actions >= plan.max_actions,
            "DECISION_BUDGET_EXHAUSTED": self.decisions >= plan.max_decisions,
            "TIME_BUDGET_EXHAUSTED": elapsed >= plan.manifest.budget.max_wall_time_seconds,
        }
        return next((reason for reason, holds in reasons.items() if holds), None)


def result_due(plan: Plan, trial: Trial, ended: bool, elapsed: float) -> StopReason | None:
    """The model's own result, if the record already settles it."""
    if trial.started is None:
        return None
    progress = Progress(plan, trial.started)
    progress.decisions = len(trial.decisions)
    for _, _, action in trial.actions():
        progress.count(action)
    last = (call for call in trial.calls if call.started.step == progress.decisions)
    invalid = sum(call.invalid and call.started.purpose != "memory" for call in last)
    if invalid > plan.manifest.agent.invalid_output_retries:
        return "INVALID_MODEL_OUTPUT"
    return progress.stop_reason(ended, elapsed)
