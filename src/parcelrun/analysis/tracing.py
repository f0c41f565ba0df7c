"""Fact tracing: follows what a choice rests on, from the screen to the answer, through five links.

A choice rests on clues: a question on any number, and a target fact on one. Names and words recur
from question to question, so a search can bound what a text holds but cannot always settle it.
Each clue is followed with a strict search and a loose one, and a link is named only if they agree.

Memory is judged at the first decision of the choice, with its lookups. After it, the agent can
copy names from the screen.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, get_args

from pydantic import JsonValue

from parcelrun.agent.layouts import layout_of
from parcelrun.analysis.mentions import may_state, mentions, names_in, names_subject, pairs_alone
from parcelrun.analysis.timeline import Timeline
from parcelrun.evidence.context import Steps, StepView, WorkingWindow
from parcelrun.evidence.events import (
    NEVER_SHOWN,
    Clue,
    Decision,
    Entry,
    Observation,
    Question,
    TargetFact,
    compact,
)
from parcelrun.evidence.plan import Plan, PlannedCondition
from parcelrun.evidence.trial import Trial
from parcelrun.games.courier import phrases
from parcelrun.manifest.study import Skill
from parcelrun.memory.facts import Fact, cited_ids

Link = Literal["shown", "written", "kept", "retrieved", "used"]
LINKS: tuple[Link, ...] = get_args(Link)
# The first broken link is unknown if a store is not on record, or a search cannot tell.
Break = Link | Literal["unknown"]
Search = Callable[[list[JsonValue]], bool]  # whether some records state the thing
# What a step stored, or with no store its notes and their lower-case text.
Writing = tuple[list[Entry], list[JsonValue], str]
BOUND = "chance bound"  # the preflight check that certifies it
# For these skills a trace holds a question's subjects, and not its words.
QUESTIONS: dict[Skill, str] = {
    **dict.fromkeys(("recall", "update", "link"), phrases.WHO_GETS),
    "order": phrases.WHO_FIRST,
    "count": phrases.HOW_OFTEN,
    "look": phrases.WHICH_IS,
    "place": phrases.WHICH_WAY,
}
MOST_FOUND = 20  # entries that are kept of each lookup
LONGEST_FOUND = 300  # characters of each


@dataclass(frozen=True)
class Query:
    """A lookup at a choice."""

    text: str
    count: int  # of the entries that it found
    found: list[str]  # the start of each of the first


@dataclass(frozen=True)
class Story:
    """What a builder needs to see why a pick was wrong."""

    question: str
    answer: str
    pick: str | None
    cues: dict[int, str]  # what each page that it rests on said, by the step that first showed it
    queries: list[Query]


@dataclass(frozen=True)
class Traced:
    """What became of a target fact or question whose choice was reached, or that was lost first."""

    secret: str  # its id
    step: int | None  # the choice's first decision; null if the trial ended before it
    delay: int | None  # screens; actions if the player sets the pace, and null if not shown
    right: bool
    broken: Break | None  # the first; a right pick does not mend it, and no pick breaks "used"
    picked: bool = True
    # Whether a reply at the choice cited a fact that held it. Null if its request had no
    # such fact, or its memory asks for no citations.
    cited: bool | None = None
    skill: Skill = "recall"
    never_shown: bool = False  # the right answer says so, and there is nothing to trace
    denied: bool = False  # it picked that answer
    story: Story | None = None  # null if the choice was never reached

    def passed(self, link: Link) -> bool:
        """Whether this link and all before it are known to have held."""
        if self.never_shown:
            return False
        if self.broken == "unknown":
            return link == "shown"
        return self.broken is None or LINKS.index(link) < LINKS.index(self.broken)


def trace_targets(timeline: Timeline, condition: PlannedCondition) -> list[Traced]:
    """A trial's target facts or questions, in the order of their choices.

    One whose choice was never reached is left out, unless it is a target fact never written.
    """
    plan, trial = timeline.plan, timeline.trial
    tracer = _Tracer(plan, condition, timeline.steps)
    if plan.scenario.choices and plan.scenario.choices.kind == "question":
        return [_trace_question(tracer, asked) for asked in asked_questions(trial)]
    if not (trial.started and trial.started.secrets and trial.decisions):
        return []
    traced = _trace_target_facts(tracer, trial, trial.started.secrets)
    return sorted(traced, key=lambda found: trial.step if found.step is None else found.step)


@dataclass(frozen=True)
class _Trail:
    """Where one clue was on the screen, and how to find it in records."""

    shown_at: list[int]  # steps
    pictures: Collection[str]  # the frames that show it
    surely_in: Search
    maybe_in: Search  # the same, where one search settles it
    word: str = ""  # in lower case; no record without it can pass either search


@dataclass(frozen=True)
class _Tracer:
    """Follows clues through the records of one trial."""

    plan: Plan
    condition: PlannedCondition
    steps: Steps
    _writings: dict[int, Writing] = field(default_factory=dict)  # of the steps read so far

    def trail(
        self, shown_at: list[int], surely_in: Search, maybe_in: Search, word: str = ""
    ) -> _Trail:
        """The trail of a clue that was on the screen at these steps."""
        pictures = {self.steps[step].decision.frame_before for step in shown_at}
        return _Trail(shown_at, pictures, surely_in, maybe_in, word)

    def wording(self, skill: Skill, subjects: list[str]) -> str:
        """A question as Courier words it. Of any other, only its subjects are known."""
        if self.plan.environment.game != "courier" or skill not in QUESTIONS:
            return ", ".join(subjects)
        first = subjects[0]
        text = QUESTIONS[skill].format(item=first, name=first, origin=first, town=subjects[-1])
        return text.replace("\n", " ")

    def queries(self, id: str, first: int) -> list[Query]:
        """The lookups at a choice, from its first step for as long as it was on the screen."""
        queries = []
        for step in range(first, len(self.steps)):
            view = self.steps[step]
            if step > first and not (view.seen.choice and view.seen.choice.secret == id):
                break
            for lookup in view.lookups:
                found = [entry.text[:LONGEST_FOUND] for entry in lookup.found[:MOST_FOUND]]
                queries.append(Query(lookup.query, len(lookup.found), found))
        return queries

    def first_break(
        self, step: int, right: bool, clues: list[_Trail], worked_out: _Trail | None = None
    ) -> Break | None:
        """The first link that some clue failed, at the choice of this step. Null if none did.

        An agent that has stored the answer, `worked_out`, has no more need of the clues.
        """

        def weakest_link(strict: bool) -> Link:
            link = min((self._follow(clue, step, strict) for clue in clues), key=LINKS.index)
            if link != "used" and worked_out:
                return max(link, self._follow(worked_out, step, strict), key=LINKS.index)
            return link

        at_worst = weakest_link(strict=True)
        if at_worst == "used":
            return None if right else "used"
        is_settled = (
            clues[0].surely_in is clues[0].maybe_in and not self.condition.has_private_store
        )
        if is_settled or at_worst == weakest_link(strict=False):
            return at_worst
        return "unknown"

    def never_written(self, clue: _Trail) -> bool:
        """Whether the trial ended with a clue unwritten, and gone from the window too."""
        end = len(self.steps)
        return not (
            self.condition.has_private_store
            or self._in_window(clue, clue.surely_in, self.steps.window_before(end), end)
            or self._written_before(clue, clue.surely_in, end)
        )

    def cited(self, clue: _Trail, choice: list[StepView]) -> bool | None:
        """Whether any reply at a choice cited a fact that held the clue at the choice's start."""
        holders = set()
        for entry in choice[0].shown:
            fact = Fact.parse(entry.content)
            if fact and self._in_entries(clue, clue.surely_in, [entry]):
                holders.add(fact.id)
        citations = [cited_ids(view.decision.reply) for view in choice]
        if not holders or citations[0] is None:
            return None
        return any(holders.intersection(ids or []) for ids in citations)

    def _follow(self, clue: _Trail, step: int, strict: bool) -> Link:
        """The first link that a clue failed, or "used" if it reached this step's request."""
        search = clue.surely_in if strict else clue.maybe_in
        if self._in_window(clue, search, self.steps[step].window, step):
            return "used"  # whatever became of the store
        is_private = self.condition.has_private_store  # it may hold more than it has logged
        if not (is_private or self._written_before(clue, search, step)):
            return "written"
        if self._in_entries(clue, search, self.steps[step].shown):
            return "used"
        if self._in_entries(clue, search, self.steps.store_at(step).values()):
            return "retrieved"
        if is_private:  # it may have been lost at any of three links
            return "written" if strict else "retrieved"
        return "kept"

    def _in_window(self, clue: _Trail, search: Search, window: WorkingWindow, step: int) -> bool:
        if step - clue.shown_at[-1] < len(window.frames):
            return True  # it is still in a screenshot
        if not (window.recent or window.goal):
            return False
        return search(window_text(self.plan, window).records(since=clue.shown_at[-1]))

    def _written_before(self, clue: _Trail, search: Search, step: int) -> bool:
        for earlier in range(clue.shown_at[0], step):
            stored, notes, text = self._writing(earlier)
            if stored and self._in_entries(clue, search, stored):
                return True
            if notes and clue.word in text and search(notes):
                return True
        return False

    def _writing(self, step: int) -> Writing:
        if step not in self._writings:
            decision = self.steps[step].decision
            notes = [] if self.condition.has_store else _window_notes(decision)
            self._writings[step] = _stored_entries(decision), notes, compact(notes).casefold()
        return self._writings[step]

    def _in_entries(self, clue: _Trail, search: Search, entries: Collection[Entry]) -> bool:
        records: list[JsonValue] = []
        for entry in entries:
            if entry.screenshot in clue.pictures:
                return True
            if clue.word in entry.text.casefold():
                records.append(entry.content)
        return bool(records) and search(records)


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


def _trace_question(tracer: _Tracer, asked: AskedQuestion) -> Traced:
    question = asked.question

    def trail(clue: Clue) -> _Trail:
        shown_at = asked.evidence[clue.page].steps
        searches = partial(_surely_in, asked, clue), partial(_maybe_in, clue)
        return tracer.trail(shown_at, *searches, max(clue.subject.casefold().split(), key=len))

    broken: Break | None = "unknown"
    if asked.never_shown:
        broken = None
    elif asked.evidence:
        worked_out = None
        is_named = any(clue.tied_to == question.answer for clue in question.clues)
        if len(question.clues) > 1 and (is_named or question.skill == "total"):
            answer = Clue(
                page=question.pages[-1],
                subject=question.subjects[0],
                tied_to=question.answer if is_named else None,  # a tally may be in any words
                note=None,
                timed=question.clues[0].timed,
            )
            worked_out = replace(trail(answer), pictures=())  # no one page shows it
        clues = list(map(trail, question.clues))
        broken = tracer.first_break(asked.step, asked.right, clues, worked_out)
    text = question.text or tracer.wording(question.skill, question.subjects)
    cues = {page.steps[0]: page.sentence for page in asked.evidence.values()}
    return Traced(
        secret=asked.id,
        step=asked.step,
        delay=question.delay,
        right=asked.right,
        broken=broken,
        picked=asked.pick is not None,
        skill=question.skill,
        never_shown=asked.never_shown,
        denied=asked.pick == NEVER_SHOWN,
        story=Story(text, question.answer, asked.pick, cues, tracer.queries(asked.id, asked.step)),
    )


def _surely_in(asked: AskedQuestion, clue: Clue, records: list[JsonValue]) -> bool:
    """Whether the records quote a clue, or pair its subject with its name and no rival."""
    if not (clue.note or clue.tied_to):
        return False  # no words are known to describe a picture
    about: JsonValue = [record for record in records if may_state(record, clue.subject, None)]
    if not about:
        return False
    answer = clue.tied_to or clue.subject
    options = asked.options if clue.tied_to in asked.options else [answer]
    target = TargetFact(id=asked.id, subject=clue.subject, answer=answer, options=options)
    if clue.note:
        sentence = clue.note if clue.timed else asked.evidence[clue.page].sentence
        words = sentence.casefold().removesuffix(".")
        if any(words in mention.sentence for mention in mentions(about, target, word=words)):
            return True
    return clue.tied_to is not None and not clue.timed and pairs_alone(about, target)


def _maybe_in(clue: Clue, records: list[JsonValue]) -> bool:
    return any(may_state(record, clue.subject, clue.tied_to) for record in records)


def _trace_target_facts(
    tracer: _Tracer, trial: Trial, targets: list[TargetFact]
) -> Iterator[Traced]:
    answers = {target.id: target.answer for target in targets}
    cues: dict[str, list[int]] = defaultdict(list)
    choices: dict[str, list[StepView]] = defaultdict(list)
    skills: dict[str, Skill] = dict.fromkeys(answers, "recall")
    for view in tracer.steps:
        for id, name in view.seen.cues.items():
            if name != answers[id]:  # it is corrected later
                skills[id] = "update"
            elif not choices[id]:
                cues[id].append(view.step)
        if view.step < trial.first_step:  # a fork's memory is judged after its edit
            continue
        if view.seen.choice and view.seen.choice.secret not in view.seen.picks:
            choices[view.seen.choice.secret].append(view)
        for id in view.decision.actions[-1].reading.picks:
            if not choices[id]:  # one decision's presses can reach a choice and make it, unseen
                choices[id].append(view)

    picks = trial.picks()
    for target in targets:
        id = target.id
        clue = _target_trail(tracer, target, targets, cues[id]) if cues[id] else None
        if not choices[id]:
            if clue and tracer.never_written(clue):
                yield Traced(id, None, target.delay, False, "written", False, skill=skills[id])
            continue
        step = choices[id][0].step
        right = picks.get(id) == target.answer
        delay = target.delay
        broken: Break | None = "shown"
        cited = None
        if clue:
            broken = tracer.first_break(step, right, [clue])
            cited = tracer.cited(clue, choices[id])
            if delay is None:
                delay = sum(len(past.actions) for past in trial.decisions[cues[id][-1] : step])
        text = tracer.wording(skills[id], [target.subject])
        told = {at: target.answer for at in cues[id] if at - 1 not in cues[id]}
        story = Story(text, target.answer, picks.get(id), told, tracer.queries(id, step))
        yield Traced(id, step, delay, right, broken, id in picks, cited, skills[id], story=story)


def _target_trail(
    tracer: _Tracer, target: TargetFact, targets: list[TargetFact], shown_at: list[int]
) -> _Trail:
    """A target fact as one clue. Its name alone counts if only the cue can have supplied it."""
    choices = tracer.plan.scenario.choices
    earlier = tracer.steps.store_at(shown_at[0]).values()
    met = any(target.answer in names_in(entry.text, target) for entry in earlier)
    only_from_cue = not (met or (choices and choices.names_recur))
    written_at_cue: set[str] = set()  # sentences
    for step in shown_at:
        decision = tracer.steps[step].decision
        records = _window_notes(decision)
        records += [entry.content for entry in _stored_entries(decision)]
        written_at_cue.update(mention.sentence for mention in mentions(records, target))

    def stated_in(records: list[JsonValue]) -> bool:
        for mention in mentions(records, target):
            if mention.tied and target.answer in mention.names:
                return True
            from_cue = only_from_cue or mention.sentence in written_at_cue
            alone = from_cue and mention.names == {target.answer}
            if alone and not any(names_subject(mention.sentence, each) for each in targets):
                return True
        return False

    return tracer.trail(shown_at, stated_in, stated_in)


def _window_notes(decision: Decision) -> list[JsonValue]:
    """What a decision wrote for the working window."""
    return [decision.reply.observation.model_dump(), decision.reply.goal]


def _stored_entries(decision: Decision) -> list[Entry]:
    """What a decision put in the store."""
    return [change.entry for change in decision.changes if change.entry and change.rejected is None]


@dataclass(frozen=True)
class WindowText:
    """What a request said of the recent decisions. A layout may cut or leave out some words."""

    observations: dict[int, JsonValue]  # by step, oldest first
    claims: set[str]  # the milestones that they listed as completed
    goal: str

    def records(self, since: int = 0) -> list[JsonValue]:
        """The observations from this step on, and the goal."""
        recent = [seen for step, seen in self.observations.items() if step >= since]
        return [*recent, self.goal]


def window_text(plan: Plan, window: WorkingWindow) -> WindowText:
    """Lay a window out as its study did, and read it back. It is alike in every condition."""
    ours = [condition for condition in plan.conditions if not condition.model.is_outside]
    if not ours:  # an outside agent is sent no window
        return WindowText({}, set(), "")
    sent = json.loads(layout_of(plan).decision(ours[0], window, []).text)
    observations: dict[int, JsonValue] = {}
    claims = set()
    for past, recap in zip(window.recent, sent["recent"], strict=True):
        observations[past.step] = Observation.model_validate(recap["observation"]).model_dump()
        claims.update(recap.get("completed_milestones", []))
    return WindowText(observations, claims, sent["goal"])
