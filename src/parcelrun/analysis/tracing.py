"""Follows what a question rests on from the screen to the answer."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, get_args

from pydantic import BaseModel, JsonValue

from parcelrun.agent.layouts import layout_of
from parcelrun.analysis.mentions import (
    may_state,
    mentions,
    names_in,
    names_subject,
    pairs_alone,
    quotes,
)
from parcelrun.evidence.context import Steps, StepView, WorkingWindow
from parcelrun.evidence.events import (
    NEVER_SHOWN,
    Clue,
    Decision,
    Entry,
    Observation,
    Question,
    TargetFact,
)
from parcelrun.evidence.plan import Plan, PlannedCondition
from parcelrun.evidence.trial import Trial
from parcelrun.manifest.study import Skill
from parcelrun.memory.facts import Fact, cited_ids

# A working window's words as the agent got them, since a layout may cut or leave out some.


class _Recap(BaseModel):
    """One recent decision in a request."""

    observation: Observation
    completed_milestones: list[str] = []


class _RequestText(BaseModel):
    """The part of a request's JSON that holds the window."""

    recent: list[_Recap]
    goal: str


@dataclass(frozen=True)
class WindowText:
    """What a request said of the recent decisions."""

    observations: dict[int, Observation]  # by step, oldest first
    claims: set[str]  # the milestones that they listed as completed
    goal: str

    def records(self, since: int = 0) -> list[JsonValue]:
        """The observations from this step on, and the goal."""
        recent = [seen.model_dump() for step, seen in self.observations.items() if step >= since]
        return [*recent, self.goal]


def window_text(plan: Plan, window: WorkingWindow) -> WindowText:
    """Lay a window out as its study did, and read it back. It is alike in every condition."""
    request = layout_of(plan).decision(plan.conditions[0], window, [])
    sent = _RequestText.model_validate_json(request.text)
    observations = {}
    claims = set()
    for past, recap in zip(window.recent, sent.recent, strict=True):
        observations[past.step] = recap.observation
        claims.update(recap.completed_milestones)
    return WindowText(observations, claims, sent.goal)


# The questions that a trial reached, each with its evidence, its right answer and the pick.


@dataclass(frozen=True)
class Sighting:
    """One page with evidence, as a trial met it."""

    sentence: str
    steps: list[int]  # the decisions that had it on the screen


@dataclass(frozen=True)
class AskedQuestion:
    """One question, as a trial met it."""

    id: str
    question: Question
    options: list[str]
    step: int  # the first decision that had it on the screen
    evidence: dict[int, Sighting]  # by page
    pick: str | None  # null if no answer was given

    @property
    def right(self) -> bool:
        """Whether the right answer was picked."""
        return self.pick == self.question.answer

    @property
    def never_shown(self) -> bool:
        """Whether the right answer is that the game never showed it."""
        return self.question.answer == NEVER_SHOWN


def asked_questions(trial: Trial) -> list[AskedQuestion]:
    """The questions that were on the screen of some decision, in order."""
    picks = trial.picks()
    sightings = _sightings(trial)
    asked: dict[str, AskedQuestion] = {}
    for step, seen, _ in trial.actions():
        choice = seen.choice
        if not (choice and choice.question) or choice.secret in asked:
            continue
        id = choice.secret
        evidence = {}
        if len(sightings[id]) == len(choice.question.pages):  # or else a press ran past a page
            evidence = dict(zip(choice.question.pages, sightings[id], strict=True))
        options = list(choice.options.values())
        asked[id] = AskedQuestion(id, choice.question, options, step, evidence, picks.get(id))
    return list(asked.values())


def _sightings(trial: Trial) -> dict[str, list[Sighting]]:
    """The pages with evidence for each question. Each page is on another map than the last."""
    sightings: dict[str, list[Sighting]] = defaultdict(list)
    last_map = None
    on_this_page: dict[str, Sighting] = {}
    for step, seen, _ in trial.actions():
        if seen.map not in (last_map, None):
            last_map = seen.map
            on_this_page = {}
        for id, sentence in seen.cues.items():
            if id not in on_this_page:
                on_this_page[id] = Sighting(sentence, [])
                sightings[id].append(on_this_page[id])
            on_this_page[id].steps.append(step)
    return sightings


# Follows one thing from the screen to a choice, through five links.

Link = Literal["shown", "written", "kept", "retrieved", "used"]
LINKS: tuple[Link, ...] = get_args(Link)
# The first broken link is unknown if a store is not on record, or a search cannot tell.
Break = Link | Literal["unknown"]
Search = Callable[[list[JsonValue]], bool]  # whether some records state the thing


@dataclass(frozen=True)
class Trail:
    """The records that one thing left, from the steps that showed it."""

    plan: Plan
    condition: PlannedCondition
    steps: Steps
    shown_at: list[int]  # steps
    pictures: Collection[str]  # the frames that show it
    stated: Search

    def first_break(self, choice: StepView) -> Break | None:
        """The first link that failed before the choice's first decision. Null if none did."""
        if self._in_window(choice.window, choice.step):
            return None  # it is in the request, whatever became of the store
        is_private = self.condition.has_private_store  # it may hold more than it has logged
        if not (is_private or self._written_before(choice.step)):
            return "written"
        if self._in_entries(choice.shown):
            return None
        if self._in_entries(self.steps.store_at(choice.step).values()):
            return "retrieved"
        return "unknown" if is_private else "kept"

    def never_written(self) -> bool:
        """Whether the trial ended with it unwritten, and gone from the window too."""
        end = len(self.steps)
        if self.condition.has_private_store or self._in_window(self.steps.window_before(end), end):
            return False
        return not self._written_before(end)

    def actions_until(self, step: int) -> int:
        """The actions from the last sight of it to this step."""
        between = range(self.shown_at[-1], step)
        return sum(len(self.steps[past].decision.actions) for past in between)

    def cited(self, choice: list[StepView]) -> bool | None:
        """Whether any reply at the choice cited a fact that held it at the choice's start."""
        holders = set()
        for entry in choice[0].shown:
            fact = Fact.parse(entry.content)
            if fact and self._in_entries([entry]):
                holders.add(fact.id)
        citations = [cited_ids(view.decision.reply) for view in choice]
        if not holders or citations[0] is None:
            return None
        return any(holders.intersection(ids or []) for ids in citations)

    def _in_window(self, window: WorkingWindow, step: int) -> bool:
        last_shown = self.shown_at[-1]
        if step - last_shown < len(window.frames):
            return True  # it is still in a screenshot
        if not (window.recent or window.goal):
            return False
        return self.stated(window_text(self.plan, window).records(since=last_shown))

    def _written_before(self, step: int) -> bool:
        for past in range(self.shown_at[0], step):
            decision = self.steps[past].decision
            if self._in_entries(stored(decision)):
                return True
            if not self.condition.has_store and self.stated(noted(decision)):
                return True
        return False

    def _in_entries(self, entries: Iterable[Entry]) -> bool:
        entries = list(entries)
        if any(entry.screenshot in self.pictures for entry in entries):
            return True
        return self.stated([entry.content for entry in entries])


def noted(decision: Decision) -> list[JsonValue]:
    """What a decision wrote for the working window."""
    return [decision.reply.observation.model_dump(), decision.reply.goal]


def stored(decision: Decision) -> list[Entry]:
    """What a decision put in the store."""
    accepted = [change for change in decision.changes if change.rejected is None]
    return [change.entry for change in accepted if change.entry]


# Follows a question's clues to its choice, and says where they were lost only if that is sure.
#
# Names and words recur from question to question, so a search can bound what a text holds but
# cannot always settle it. Each clue is followed twice, with a strict search and with a loose one.


@dataclass(frozen=True)
class ClueTrails:
    """The records that the clues of one question left. It must be one that was shown."""

    plan: Plan
    condition: PlannedCondition
    steps: Steps
    asked: AskedQuestion

    def first_break(self) -> Break | None:
        """The first link that failed before the question's first decision. Null if none did."""
        if not self.asked.evidence:
            return "unknown"
        at_worst = self._weakest_link(strict=True)
        if at_worst == "used":
            return None
        at_best = self._weakest_link(strict=False)
        return at_worst if at_worst == at_best else "unknown"

    def _weakest_link(self, strict: bool) -> Link:
        """The first link that some clue failed, or "used" if all reached the request.

        An agent that works the answer out and stores that has no more need of the clues.
        """
        question = self.asked.question
        ends = [self._follow(clue, strict, in_pictures=True) for clue in question.clues]
        weakest = min(ends, key=LINKS.index)
        leads_to_a_name = any(clue.tied_to == question.answer for clue in question.clues)
        if weakest == "used" or len(question.clues) == 1 or not leads_to_a_name:
            return weakest
        worked_out = Clue(
            page=question.pages[-1],
            subject=question.subjects[0],
            tied_to=question.answer,
            note=None,
            timed=False,
        )
        return max(weakest, self._follow(worked_out, strict, in_pictures=False), key=LINKS.index)

    def _follow(self, clue: Clue, strict: bool, in_pictures: bool) -> Link:
        shown_at = self.asked.evidence[clue.page].steps
        pictures = set()
        if in_pictures:
            pictures = {self.steps[step].decision.frame_before for step in shown_at}
        search: Search = partial(self._surely_stated if strict else _maybe_stated, clue)
        trail = Trail(self.plan, self.condition, self.steps, shown_at, pictures, search)
        broken = trail.first_break(self.steps[self.asked.step])
        if broken == "unknown":  # a private store may have lost it at any of three links
            return "written" if strict else "retrieved"
        return broken or "used"

    def _surely_stated(self, clue: Clue, records: list[JsonValue]) -> bool:
        """Whether the records quote the clue, or pair its subject with its name and no rival."""
        if not (clue.note or clue.tied_to):
            return False  # no words are known to describe a picture
        about: JsonValue = [record for record in records if may_state(record, clue.subject, None)]
        if not about:
            return False
        answer = clue.tied_to or clue.subject
        options = self.asked.options if answer in self.asked.options and clue.tied_to else [answer]
        secret = TargetFact(id=self.asked.id, subject=clue.subject, answer=answer, options=options)
        if clue.note:
            sentence = clue.note if clue.timed else self.asked.evidence[clue.page].sentence
            if quotes(about, secret, sentence):
                return True
        return clue.tied_to is not None and pairs_alone(about, secret)


def _maybe_stated(clue: Clue, records: list[JsonValue]) -> bool:
    return any(may_state(record, clue.subject, clue.tied_to) for record in records)


# Follows each secret from the screen to the choice: shown, written, kept, retrieved, used.
#
# Memory is judged at the first decision of the choice, with its lookups. After it, the agent can
# copy names from the screen.

BOUND = "chance bound"  # the preflight check that certifies it


@dataclass(frozen=True)
class Traced:
    """What became of a secret or question whose choice was reached, or that was lost before it."""

    secret: str
    step: int | None  # the choice's first decision; null if the trial ended before it
    delay: int | None  # screens; actions if the player sets the pace, and null if not shown
    right: bool
    broken: Break | None  # the first; a right pick does not mend it, and no pick breaks "used"
    picked: bool = True
    # Whether a reply at the choice cited a fact that held the secret. Null if its request had no
    # such fact, or its policy asks for no citations.
    cited: bool | None = None
    skill: Skill = "recall"
    never_shown: bool = False  # the right answer says so, and there is nothing to trace
    denied: bool = False  # it picked that answer

    def passed(self, link: Link) -> bool:
        """Whether this link and all before it are known to have held."""
        if self.never_shown:
            return False
        if self.broken == "unknown":
            return link == "shown"
        return self.broken is None or LINKS.index(link) < LINKS.index(self.broken)


def trace_targets(plan: Plan, condition: PlannedCondition, trial: Trial) -> list[Traced]:
    """A trial's secrets or questions, in the order of their choices.

    One whose choice was never reached is left out, unless it is a secret that was never written.
    """
    if plan.scenario.choices and plan.scenario.choices.kind == "question":
        return _trace_questions(plan, condition, trial)
    if not (trial.started and trial.started.secrets and trial.decisions):
        return []
    steps = Steps(trial, plan.agent)
    secrets = trial.started.secrets
    cues: dict[str, list[StepView]] = {secret.id: [] for secret in secrets}
    choices: dict[str, list[StepView]] = {secret.id: [] for secret in secrets}
    answers = {secret.id: secret.answer for secret in secrets}
    corrected = set()
    for view in steps:
        for id, name in view.seen.cues.items():
            if name != answers[id]:
                corrected.add(id)
            if name == answers[id] and not choices[id]:  # not a name that is corrected later
                cues[id].append(view)
        if view.step < trial.first_step:  # a fork's memory is judged after its edit
            continue
        if view.seen.choice and view.seen.choice.secret not in view.seen.picks:
            choices[view.seen.choice.secret].append(view)
        for id in view.decision.actions[-1].reading.picks:
            if not choices[id]:  # one decision's presses can reach a choice and make it, unseen
                choices[id].append(view)

    picks = trial.picks()
    traced = []
    for secret in secrets:
        trail = None
        if cues[secret.id]:
            search = _SecretSearch(plan, steps, secret, secrets, cues[secret.id])
            shown_at = [view.step for view in cues[secret.id]]
            pictures = {view.decision.frame_before for view in cues[secret.id]}
            trail = Trail(plan, condition, steps, shown_at, pictures, search.stated)
        if choices[secret.id]:
            found = _at_choice(secret, trail, choices[secret.id], picks.get(secret.id))
        elif trail and trail.never_written():
            found = Traced(secret.id, None, secret.delay, False, "written", picked=False)
        else:
            continue
        traced.append(replace(found, skill="update") if secret.id in corrected else found)
    return sorted(traced, key=lambda found: len(steps) if found.step is None else found.step)


def _trace_questions(plan: Plan, condition: PlannedCondition, trial: Trial) -> list[Traced]:
    """The questions that a trial reached, in order."""
    steps = Steps(trial, plan.agent)
    traced = []
    for asked in asked_questions(trial):
        broken = None
        if not asked.never_shown:
            broken = ClueTrails(plan, condition, steps, asked).first_break()
            if broken is None and not asked.right:
                broken = "used"
        found = Traced(
            secret=asked.id,
            step=asked.step,
            delay=asked.question.delay,
            right=asked.right,
            broken=broken,
            picked=asked.pick is not None,
            skill=asked.question.skill,
            never_shown=asked.never_shown,
            denied=asked.pick == NEVER_SHOWN,
        )
        traced.append(found)
    return traced


class _SecretSearch:
    """Finds a secret in records, knowing what else the trial had shown when its cue came."""

    def __init__(
        self,
        plan: Plan,
        steps: Steps,
        secret: TargetFact,
        all_secrets: list[TargetFact],
        cues: list[StepView],
    ) -> None:
        self._secret = secret
        self._all_secrets = all_secrets
        earlier = steps.store_at(cues[0].step).values()
        met = any(secret.answer in names_in(entry.text, secret) for entry in earlier)
        choices = plan.scenario.choices
        self._only_from_cue = not (met or (choices and choices.names_recur))
        self._written_at_cue: set[str] = set()  # sentences
        for view in cues:
            contents = [entry.content for entry in stored(view.decision)]
            records = [*contents, *noted(view.decision)]
            self._written_at_cue.update(found.sentence for found in mentions(records, secret))

    def stated(self, records: list[JsonValue]) -> bool:
        """Whether they state it. A name alone counts only if it cannot have come from elsewhere."""
        answer = self._secret.answer
        for mention in mentions(records, self._secret):
            if mention.tied and answer in mention.names:
                return True
            from_cue = self._only_from_cue or mention.sentence in self._written_at_cue
            if from_cue and mention.names == {answer} and not self._has_subject(mention.sentence):
                return True
        return False

    def _has_subject(self, sentence: str) -> bool:
        return any(names_subject(sentence, secret) for secret in self._all_secrets)


def _at_choice(
    secret: TargetFact, trail: Trail | None, choice: list[StepView], pick: str | None
) -> Traced:
    step = choice[0].step
    right = pick == secret.answer
    picked = pick is not None
    if trail is None:
        return Traced(secret.id, step, secret.delay, right, "shown", picked)
    broken = trail.first_break(choice[0])
    if broken is None and not right:
        broken = "used"
    delay = trail.actions_until(step) if secret.delay is None else secret.delay
    return Traced(secret.id, step, delay, right, broken, picked, trail.cited(choice))
