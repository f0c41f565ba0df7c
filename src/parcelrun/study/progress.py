"""When a list of presses ends, and when a trial does. Play and `verify` go by the same rules."""

from parcelrun.analysis.routes import RouteWatcher
from parcelrun.evidence.events import Action, Reading, StopReason, TrialStarted
from parcelrun.evidence.plan import Plan, Rules
from parcelrun.evidence.trace import Call
from parcelrun.evidence.trial import Trial


def drops_later_presses(rules: Rules, before: Reading, after: Reading) -> bool:
    """Whether a press drops the rest of its list, since the agent must see what it led to."""
    if after.boundary:
        return True
    if rules.lists_end_at == "boundary":
        return False
    return after.screen != before.screen or after.screen == "dialog"  # each page is said once


class Progress:
    """How far a trial has got, against its milestones and budgets."""

    def __init__(self, plan: Plan, started: TrialStarted) -> None:
        self.actions = 0
        self.decisions = 0
        self.milestones = 0
        self.lost_in_a_row = 0
        self.drops_later_presses = False  # after the last action
        self._reading = started.reading
        self._plan = plan
        self._last_action = plan.last_action
        self._last_decision = plan.last_decision
        self._routes = None
        if plan.budget.stop_on_loop:
            threshold = plan.analysis.loop_threshold
            self._routes = RouteWatcher(threshold, started.reading, started.frame)

    def count(self, action: Action) -> None:
        """Take in an action."""
        self.actions += 1
        self.lost_in_a_row = 0
        self.drops_later_presses = drops_later_presses(
            self._plan.rules, self._reading, action.reading
        )
        self._reading = action.reading
        self.milestones += len(action.reached)
        if self._routes:
            self._routes.feed(action)

    def lose_decision(self) -> None:
        """Take in a lost decision, which costs one action."""
        self.actions += 1
        self.decisions += 1
        self.lost_in_a_row += 1

    def stop_reason(self, ended: bool, elapsed: float = 0) -> StopReason | None:
        """Why the trial is over, if it is. Success wins over any other reason."""
        plan = self._plan
        reasons: dict[StopReason, bool] = {
            "SUCCESS": 0 < self.milestones == len(plan.scenario.milestones),
            "MISSION_ENDED": ended,
            "INVALID_MODEL_OUTPUT": self.lost_in_a_row >= plan.agent.max_lost_decisions,
            "LOOP_DETECTED": self._routes is not None and self._routes.looping,
            "ACTION_BUDGET_EXHAUSTED": self.actions >= self._last_action,
            "DECISION_BUDGET_EXHAUSTED": self.decisions >= self._last_decision,
            "TIME_BUDGET_EXHAUSTED": elapsed >= plan.budget.max_wall_time_seconds,
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    def result_due(self, last_calls: list[Call], ended: bool, elapsed: float) -> StopReason | None:
        """The model's own result, if this progress and the calls after it already settle one."""
        invalid = [call for call in last_calls if call.invalid and call.is_for_decision]
        is_fatal = self._plan.rules.bad_decision == "ends_trial"
        if is_fatal and len(invalid) > self._plan.agent.invalid_output_retries:
            return "INVALID_MODEL_OUTPUT"
        return self.stop_reason(ended, elapsed)


def recorded_result(plan: Plan, trial: Trial) -> StopReason | None:
    """The model's own result, if the record of a trial that has no stop already settles one."""
    if trial.started is None:
        return None
    progress = Progress(plan, trial.started)
    progress.decisions = len(trial.decisions)
    for _, _, action in trial.actions():
        progress.count(action)
    for step in range(trial.step + 1):
        for _ in trial.lost_at(step):
            progress.lose_decision()
    progress.lost_in_a_row = len(trial.lost_at(trial.step))
    return progress.result_due(trial.open_calls(trial.step), ended=False, elapsed=trial.elapsed)
