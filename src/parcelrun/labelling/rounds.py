"""The round of labelling: which windows raters judge, and the key that they never see.

Raters know a trial only by a random token, which the stored records call its `run_id`.
"""

import random
import secrets
from itertools import product
from typing import Literal, Self

from pydantic import model_validator

from parcelrun.analysis.detectors import detect
from parcelrun.analysis.routes import watch_routes
from parcelrun.analysis.timeline import Finding
from parcelrun.errors import BadInput, CheckFailed
from parcelrun.evidence.events import Record
from parcelrun.evidence.files import write_whole
from parcelrun.evidence.plan import Slot
from parcelrun.evidence.study import ANNOTATIONS, RUBRIC, Study
from parcelrun.labelling.labels import (
    ErrorLabel,
    Guess,
    Label,
    MilestoneLabel,
    Step,
    Token,
    last_step,
)

ROUND = f"{ANNOTATIONS}/round.json"
MARGIN = 3  # steps between an unflagged window and any other
TRIES = 50  # to place one unflagged window
LONGEST_GAP = 8  # between the steps of an unflagged window, where there is no finding to copy
RNG = random.SystemRandom()  # with a seed, a rater could work out which windows are unflagged


class ReviewWindow(Record):
    """Three steps for a rater to look at: an earlier fact, a decision and a recovery."""

    run_id: Token
    prior_step: Step | None
    start_step: Step
    recovery_step: Step | None


class TrialOutline(Record):
    """What raters are told of a trial as a whole."""

    steps: int
    reached: dict[str, Step]  # the oracle's milestones


class RaterBrief(Record):
    """All that a rater is told. Ids are random, so their order is the shuffle."""

    round_id: Token
    rubric: str
    task: str
    milestones: dict[str, str]  # those for raters to label, with their descriptions
    rooms: bool  # the game gives no coordinates, so raters name its rooms
    runs: dict[Token, TrialOutline]
    windows: dict[Token, ReviewWindow]
    groups: int = 0  # how many conditions raters sort the trials into; 0 asks for no guesses

    @model_validator(mode="after")
    def _windows_in_trials(self) -> Self:
        if any(window.run_id not in self.runs for window in self.windows.values()):
            raise ValueError("a window is in no trial")
        return self

    def asked(self) -> list[str]:
        """The keys of the labels that each rater owes."""
        keys = self.compared()
        for run_id, outline in self.runs.items():
            if self.groups and outline.steps:
                keys.append(Guess.KEY.format(run_id=run_id))
        return keys

    def compared(self) -> list[str]:
        """The keys of the labels on which the raters must agree: windows and milestones."""
        keys = list(self.windows)
        for run_id, milestone in product(self.runs, self.milestones):
            if self.runs[run_id].steps:
                keys.append(MilestoneLabel.KEY.format(run_id=run_id, milestone=milestone))
        return keys

    def check(self, label: Label) -> None:
        """Raise BadInput unless the label fits this round."""
        if label.round_id != self.round_id:
            raise BadInput("this label is from another study")
        outline = self.runs.get(label.run_id)
        if outline is None:
            raise BadInput("this label names an unknown trial")
        if (step := last_step(label)) is not None and step >= outline.steps:
            raise BadInput(f"this trial ends at step {outline.steps - 1}")
        if isinstance(label, MilestoneLabel) and label.milestone not in self.milestones:
            raise BadInput(f"raters do not label the milestone '{label.milestone}'")
        if isinstance(label, Guess) and (label.group or 1) > self.groups:
            raise BadInput(f"the trials are sorted into {self.groups} groups")
        window = self.windows.get(label.key)
        if isinstance(label, ErrorLabel) and window and window.run_id != label.run_id:
            raise BadInput("this label's window is in another trial")


class LabellingRound(Record):
    """annotations/round.json: the raters' brief, and what its random ids stand for."""

    study_sha256: str
    brief: RaterBrief
    trials: dict[Token, str]  # each trial's id, by its `run_id`
    candidates: dict[Token, Finding]  # by window, as the detectors gave them when it was drawn
    # In version 1 the agent's words were always shown, and a label could override a proof.
    version: Literal[1, 2] = 1


def token() -> str:
    """A new random id."""
    return secrets.token_hex(8)


def open_round(study: Study) -> LabellingRound:
    """The study's round, with windows drawn for new trials. The caller holds the labels' lock."""
    round = _read_round(study) if (study.root / ROUND).exists() else _empty_round(study)
    known = set(round.trials.values())
    new_slots = [slot for slot in study.counted_slots() if slot.id not in known]
    if new_slots:
        round = _with_trials(study, round, new_slots)
        write_whole(study.root / ROUND, round.model_dump_json() + "\n")
    if not round.trials:
        raise BadInput(f"No pair is complete yet. First: parcelrun run {study.root}")
    return round


def one_per_decision(findings: list[Finding]) -> list[Finding]:
    """Keep one finding for each decision: a confirmed one if any, and a rejected one last."""
    firsts: dict[int, Finding] = {}
    for finding in sorted(findings, key=lambda f: (not f.confirmed, f.standing == "rejected")):
        firsts.setdefault(finding.start_step, finding)
    return [firsts[step] for step in sorted(firsts)]


def _read_round(study: Study) -> LabellingRound:
    try:
        round = LabellingRound.model_validate_json((study.root / ROUND).read_bytes())
    except ValueError:
        raise CheckFailed(f"{ROUND} is damaged. Restore it: the labels refer to it.") from None
    if round.study_sha256 != study.sha256:
        raise BadInput(f"{ROUND} is from another study. Move {ANNOTATIONS}/ away to start afresh.")
    return round


def _empty_round(study: Study) -> LabellingRound:
    if RUBRIC in study.changed_files():
        raise CheckFailed(f"{RUBRIC}: changed or missing since freezing")
    plan = study.plan
    brief = RaterBrief(
        round_id=token(),
        rubric=(study.root / RUBRIC).read_text("utf-8"),
        task=plan.scenario.task,
        milestones={m.id: m.description for m in plan.scenario.milestones if m.when is None},
        rooms=plan.environment.game == "rom",
        runs={},
        windows={},
        groups=len(plan.conditions) if len(plan.conditions) > 1 else 0,
    )
    return LabellingRound(
        study_sha256=study.sha256, brief=brief, trials={}, candidates={}, version=2
    )


def _with_trials(study: Study, round: LabellingRound, slots: list[Slot]) -> LabellingRound:
    """The round with these trials added, and their windows."""
    trials = dict(round.trials)
    candidates = dict(round.candidates)
    outlines = dict(round.brief.runs)
    lengths = {}
    windows = {}
    for slot in slots:
        trial = study.trial(slot)
        run_id = token()
        trials[run_id] = slot.id
        lengths[run_id] = trial.step
        reached = {}
        for step, _, action in trial.actions():
            for event in action.reached:
                reached[event.milestone] = step
        outlines[run_id] = TrialOutline(steps=trial.step, reached=reached)
        routes = watch_routes(trial, study.plan.analysis.loop_threshold)
        for finding in one_per_decision(detect(study.plan, trial, routes.repeated)):
            window_id = token()
            candidates[window_id] = finding
            windows[window_id] = ReviewWindow(
                run_id=run_id,
                prior_step=finding.prior_step,
                start_step=finding.start_step,
                # A recovery after the last decision has no step to show.
                recovery_step=None
                if finding.recovery_step == trial.step
                else finding.recovery_step,
            )
    for window in unflagged_windows(lengths, list(windows.values())):
        windows[token()] = window
    shuffled = {
        "runs": dict(sorted(outlines.items())),
        "windows": dict(sorted((round.brief.windows | windows).items())),
    }
    brief = round.brief.model_copy(update=shuffled)
    return round.model_copy(update={"brief": brief, "trials": trials, "candidates": candidates})


def unflagged_windows(lengths: dict[str, int], flagged: list[ReviewWindow]) -> list[ReviewWindow]:
    """Draw one window for every two flagged ones, or as many as there are trials if that is more.

    `lengths` gives each trial's number of steps, by its `run_id`.
    """
    taken = {(window.run_id, window.start_step) for window in flagged}
    drawn = []
    for _ in range(max(len(lengths), len(flagged) // 2)):
        for _ in range(TRIES):
            window = _random_window(lengths, flagged)
            if window is None:
                continue
            nearby = range(window.start_step - MARGIN, window.start_step + MARGIN + 1)
            if taken.isdisjoint(product([window.run_id], nearby)):
                taken.add((window.run_id, window.start_step))
                drawn.append(window)
                break
    return drawn


def _random_window(lengths: dict[str, int], flagged: list[ReviewWindow]) -> ReviewWindow | None:
    """Some flagged window, moved at random, so that its shape does not tell it from one.

    Null if it does not fit the trial that was drawn.
    """
    run_id = RNG.choice(list(lengths))
    if flagged:
        steps = RNG.choice(flagged).model_dump(exclude={"run_id"}, exclude_none=True)
    else:
        before, after = RNG.choices(range(1, LONGEST_GAP + 1), k=2)
        steps = {"prior_step": -before, "start_step": 0, "recovery_step": after}
    shifts = range(-min(steps.values()), lengths[run_id] - max(steps.values()))
    if not shifts:
        return None
    shift = RNG.choice(shifts)
    moved = {name: step + shift for name, step in steps.items()}
    return ReviewWindow(run_id=run_id, **({"prior_step": None, "recovery_step": None} | moved))
