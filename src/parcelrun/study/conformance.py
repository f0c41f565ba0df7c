"""Does a memory or a model keep its side of the contract, in a made-up trial or a recorded one?"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cache
from random import Random
from typing import Any
from uuid import uuid4

import numpy as np

from parcelrun.agent.contract import Contract, InvalidReply, make_contract, sift
from parcelrun.agent.layouts import LAYOUTS, NEWEST
from parcelrun.emulator import HEIGHT, WIDTH, Frame
from parcelrun.errors import CheckFailed
from parcelrun.evidence.context import Steps, StepView, apply_changes, entries_shown
from parcelrun.evidence.events import Entry, LookedUp, MemoryChange, Reply, compact
from parcelrun.evidence.plan import Plan, PlannedCondition
from parcelrun.evidence.trial import Trial
from parcelrun.manifest.study import DEFAULT_BUTTONS, AgentSettings
from parcelrun.memory.protocol import Lookup, MemorySystem, Searchable, Turn, count_matches, fits
from parcelrun.memory.registry import caps_for, make_memory
from parcelrun.models.protocol import Model, Request, Response, Screenshot
from parcelrun.plugins.load import (
    ReachedOut,
    UsesWorkspace,
    forget_modules,
    in_empty_folder,
    is_metered,
    is_stateful,
    offline,
    services_of,
)
from parcelrun.plugins.proxy import Meter, MockMisread, mock_meter
from parcelrun.plugins.trial import GuardedMemory

TURNS = 150  # enough to pass the default caps
METERED_TURNS = 20  # each is slow, with its calls and its library
FRAME = "0" * 64  # the made-up hash of every turn's frame
USUAL_HELPERS = ("chat", "embeddings")
WORDS = ("", "door", "north road", "f1", "f2", "<b>=1+1</b>", "naïve 日本", "long " * 15)
STATELESS = (
    "keep no state and use no randomness. What it keeps in itself, a global or a file is out of a "
    "fork's reach, or passes between trials. Keep it in the store, with `Entry.hidden` for "
    "bookkeeping, or set `stateful = True`"
)
REPEATABLE = (
    "do the same when a new one is given the same trial, since that is how it resumes. Keep state "
    "only in the memory and `workspace.folder`, and keep random ids and the time out of its keys "
    "and entries"
)


@dataclass(frozen=True)
class _Situation:
    """All that a memory may go by in one turn."""

    step: int
    store: dict[str, Entry]
    query: str
    reply: Reply
    answer: str  # to any question that it asks


@dataclass
class _Outcome:
    """All that a memory did in one turn."""

    reads: list[str] = field(default_factory=list)
    found: list[Entry] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)
    changes: list[MemoryChange] = field(default_factory=list)  # none if it needed its server


def check_policy(
    make: Callable[[AgentSettings], MemorySystem],
    settings: AgentSettings | None = None,
    helpers: Iterable[str] = USUAL_HELPERS,
) -> None:
    """Plays made-up replies through a memory. Raises CheckFailed, naming the broken rule.

    It cannot spend: `ask` and the `helpers` give made-up answers, `charge` is free, and no server
    can be reached. It ends early, with no verdict, if the memory cannot use a helper's answer.
    """
    settings = settings or AgentSettings()
    sample = make(settings)
    if not isinstance(getattr(sample, "instructions", None), str) or not hasattr(sample, "part"):
        raise CheckFailed("A memory needs `instructions` (text) and `part` (a Part, or None).")
    if services_of(sample):  # it cannot play without them, and they may not be free
        return
    with mock_meter(helpers) as meter, suppress(MockMisread):
        own_meter = meter if is_metered(sample) else None

        def repeats(turns: list[tuple[_Situation, _Outcome]]) -> bool:
            with in_empty_folder():
                trial = _MadeUpTrial(make, settings, own_meter)
                return all(trial.turn(situation) == outcome for situation, outcome in turns)

        with in_empty_folder():
            played = _MadeUpTrial(make, settings, own_meter).play(seed=0)
        with in_empty_folder():  # another trial, which must leave nothing behind
            _MadeUpTrial(make, settings, own_meter).play(seed=1)
        if is_stateful(sample):
            _require("A stateful memory", {REPEATABLE: repeats(played)})
            return
        # Backwards, so that no state is built up again: with the module's globals, and without.
        _require("A memory", {STATELESS: all(repeats([turn]) for turn in played[::-1])})
        forget_modules()
        _require("A memory", {STATELESS: repeats(played[::-1])})


def check_parts(memory: MemorySystem, helpers: Iterable[str]) -> None:
    """Raise BadInput if a memory lacks its library or a helper model. It spends nothing."""
    if isinstance(memory, UsesWorkspace) and not services_of(memory):
        with mock_meter(helpers) as meter:
            GuardedMemory(_name_of(memory), memory, meter, lambda: 0).start("memory")


def _name_of(memory: MemorySystem) -> str:
    return f"{type(memory).__module__}:{type(memory).__name__}"


class _MadeUpTrial:
    """A new memory, guarded as in a real trial, and given turns that no game has played."""

    def __init__(
        self,
        make: Callable[[AgentSettings], MemorySystem],
        settings: AgentSettings,
        meter: Meter | None,
    ) -> None:
        self._settings = settings
        self._step = 0
        memory = make(settings)
        self._memory = GuardedMemory(_name_of(memory), memory, meter, lambda: self._step)
        self._memory.start(uuid4().hex)

    def play(self, seed: int) -> list[tuple[_Situation, _Outcome]]:
        """Each turn, and what the memory did in it."""
        part = self._memory.part
        contract = Contract(LAYOUTS[NEWEST], DEFAULT_BUTTONS, ["first"], 1, part)
        random = Random(seed)
        words = [*WORDS, uuid4().hex[:8]]  # one that no earlier check can have left in a file
        store: dict[str, Entry] = {}
        played = []
        for step in range(METERED_TURNS if self._memory.is_metered else TURNS):
            reply = contract.parse(
                compact(_random_value(json.loads(contract.schema), random, words))
            )
            if part:
                sound = sift(reply.memory, part).sound
                if sound is None:  # the part has limits of its own
                    continue
                reply = reply.model_copy(update={"memory": sound})
            query = random.choice(words[1:])
            situation = _Situation(step, dict(store), query, reply, f"Answer {seed}.{step}")
            outcome = self.turn(situation)
            written = [change.entry for change in outcome.changes if change.entry]
            screenshots = {entry.screenshot for entry in [*outcome.found, *written]}
            rules = {
                "read within the caps": fits(map(store.__getitem__, outcome.reads), self._settings),
                "give as `screenshot` only a turn's `frame_sha256`": screenshots <= {None, FRAME},
            }
            _require("A memory", rules)
            apply_changes(store, outcome.changes)
            played.append((situation, outcome))
        return played

    def turn(self, situation: _Situation) -> _Outcome:
        """What the memory does in one turn."""
        self._step = situation.step
        store = situation.store
        png = _blank_screenshot().png
        outcome = _Outcome()
        charges: dict[str, float] = {}

        def ask(question: str) -> str:
            outcome.questions.append(question)
            return situation.answer

        turn = Turn(situation.step, FRAME, situation.reply, ask, charges.__setitem__, png)
        try:
            with offline():
                outcome.reads = self._memory.read(store)
                outcome.found = self._memory.search(store, Lookup(situation.query, png))
                outcome.changes = self._memory.write(store, turn)
        except ReachedOut as stopped:
            if not charges:
                raise unrecorded(stopped) from None
        return outcome


@cache
def _blank_screenshot() -> Screenshot:
    frame = Frame(np.zeros((HEIGHT, WIDTH), np.uint16))
    return Screenshot(frame.sha256, frame.png(2))


def unrecorded(stopped: ReachedOut) -> CheckFailed:
    """The error for a memory that would spend without a record."""
    return CheckFailed(
        f"A memory tried to {stopped.attempt} with no charge on record. It was stopped, and "
        "nothing was spent. Use `turn.ask` or a helper model, or use your own client only in "
        "`write`, after `turn.charge(label, dollars)`; charge 0 if it is free."
    )


def check_provider(model: Model, helpers: Iterable[str] = USUAL_HELPERS) -> None:
    """Makes one real call, but `helpers` are mocks. Raises CheckFailed, naming the rule."""
    contract = Contract(LAYOUTS[NEWEST], DEFAULT_BUTTONS, ["first"], 1, None)
    system = f"Describe the screen and choose a button. The schema:\n{contract.schema}"
    text = '{"memory":[],"recent":[],"goal":""}'
    request = Request(system, text, (_blank_screenshot(),), contract.schema)
    with ExitStack() as stack:
        if isinstance(model, UsesWorkspace):
            meter = stack.enter_context(mock_meter(helpers))
            stack.enter_context(meter.running("decision"))
            model.start_trial(meter.workspace("model"))
        response = model.ask(request, 0)
    _require("A model", {"return a Response": isinstance(response, Response)})
    usage = response.usage
    cached = (usage.cached_input or 0) + (usage.cache_write or 0)
    rules = {
        "give the settings that it sends as `sent`": isinstance(getattr(model, "sent", None), dict),
        f"answer, not end in '{response.outcome}'": response.outcome == "answered",
        "return its reply as text": isinstance(response.text, str),
        "count cached tokens inside usage.input": cached <= (usage.input or 0),
        "count reasoning inside usage.output": (usage.reasoning or 0) <= (usage.output or 0),
    }
    _require("A model", rules)


def _require(who: str, rules: dict[str, bool]) -> None:
    if broken := [rule for rule, kept in rules.items() if not kept]:
        raise CheckFailed(f"{who} must {broken[0]}.")


def _random_value(schema: dict[str, Any], random: Random, words: list[str]) -> Any:
    """A value that fits a schema, and whose texts are drawn from these words."""
    if "enum" in schema:
        return random.choice(schema["enum"])
    if "anyOf" in schema:
        return _random_value(random.choice(schema["anyOf"]), random, words)
    if schema.get("type") == "object":
        return {
            name: _random_value(part, random, words)
            for name, part in schema.get("properties", {}).items()
        }
    if schema.get("type") == "array":
        return [_random_value(schema["items"], random, words) for _ in range(random.randrange(4))]
    choices: dict[str, Any] = {
        "string": words,
        "number": (0, 0.5, 1),
        "integer": (0, 1, 7),
        "boolean": (False, True),
    }
    return random.choice(choices.get(schema.get("type", ""), [None]))


class MemoryReplay:
    """One trial's memory, fed the recorded replies. It is a new one unless `memory` is given."""

    def __init__(
        self,
        plan: Plan,
        condition: PlannedCondition,
        trial: Trial,
        steps: Steps,
        memory: MemorySystem | None = None,
    ) -> None:
        self._memory = make_memory(condition, plan.agent) if memory is None else memory
        self._contract = make_contract(plan, self._memory)
        self._caps = caps_for(condition.memory, plan.agent)
        self._is_built_in = condition.policy_version is not None
        self._trial = trial
        self._steps = steps

    def memory(self, step: int) -> list[Entry]:
        """What the memory shows at a step."""
        store = self._steps.store_at(step)
        return [store[key] for key in self._memory.read(store)]

    def problems(self, view: StepView) -> Iterator[str]:
        """Where a step's reads, lookups or changes are not the memory's."""
        decision = view.decision
        store = self._steps.store_at(view.step)
        if self._memory.read(store) != decision.reads:
            yield "the memory read is not the memory's"
        yield from self.lookup_problems(view.step, view.memory, view.lookups)
        answers = self._recorded_answers(view.step)
        turn = Turn(
            step=view.step,
            frame_sha256=decision.frame_before,
            reply=decision.reply,
            ask=lambda question: next(answers, None),
            charge=lambda label, cost: None,
            screenshot=self._screenshot(view.step),
        )
        try:
            changes = self._contract.write(self._memory, store, turn, len(decision.actions))
        except ValueError:  # the reply's memory part is not of this memory's shape
            changes = None
        if changes != decision.changes:
            yield "the memory changes do not follow from the reply"

    def lookup_problems(
        self, step: int, memory: Sequence[Entry], lookups: Sequence[LookedUp]
    ) -> Iterator[str]:
        """Where a step's lookups did not show what the memory finds."""
        for index, lookup in enumerate(lookups):
            results = []
            if isinstance(self._memory, Searchable):
                asked = Lookup(lookup.query, self._screenshot(step))
                results = self._memory.search(self._steps.store_at(step), asked)
            found = self._caps.fitting(results, entries_shown(memory, lookups[:index]))
            if found != lookup.found or count_matches(results) - len(found) != lookup.left_out:
                yield "what a lookup found is not what the memory finds"

    def _screenshot(self, step: int) -> bytes:
        """A step's PNG. No built-in memory looks at it, so a bundle without frames will do."""
        if self._is_built_in:
            return b""
        return self._trial.frame_path(self._steps.window_before(step).frames[-1]).read_bytes()

    def _recorded_answers(self, step: int) -> Iterator[str | None]:
        for call in self._trial.calls_at(step):
            if call.started.purpose == "memory" and call.answer:
                answer = None
                if not call.invalid:
                    with suppress(InvalidReply):
                        answer = self._contract.parse_answer(call.answer.text or "")
                yield answer
