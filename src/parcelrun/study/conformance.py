"""Checks that a user's own policy or model keeps its side of the contract."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from random import Random
from typing import Any
from uuid import uuid4

import numpy as np

from parcelrun.agent.contract import Contract, sift
from parcelrun.agent.layouts import LAYOUTS, NEWEST
from parcelrun.emulator import HEIGHT, WIDTH, Frame
from parcelrun.errors import CheckFailed, ParcelrunError
from parcelrun.evidence.context import apply_changes
from parcelrun.evidence.events import Entry, MemoryChange, Reply, compact
from parcelrun.manifest.study import DEFAULT_BUTTONS, AgentSettings
from parcelrun.memory.protocol import Lookup, MemorySystem, Searchable, Turn, fits
from parcelrun.models.protocol import Model, Request, Response, Screenshot
from parcelrun.plugins.load import UsesWorkspace, forget_modules, is_metered, is_stateful
from parcelrun.plugins.network import ReachedOut, offline
from parcelrun.plugins.proxy import Meter, MockMisread, mock_meter

TURNS = 150  # enough to pass the default caps
METERED_TURNS = 20  # each is slow, with its calls and its library
FRAME = "0" * 64  # the made-up hash of every turn's frame
USUAL_HELPERS = ("chat", "embeddings")
WORDS = ("", "door", "north road", "f1", "f2", "<b>=1+1</b>", "naïve 日本", "long " * 15)
STATELESS = (
    "keep no state and use no randomness. What it keeps in itself, a global or a file is lost on "
    "resuming, or passes between trials. Keep it in the store, with `Entry.hidden` for "
    "bookkeeping, or set `stateful = True`"
)
REPEATABLE = (
    "do the same when a new one is given the same trial, since that is how it resumes. Keep state "
    "only in the policy and `workspace.folder`, and keep random ids and the time out of its keys "
    "and entries"
)


@dataclass(frozen=True)
class _Situation:
    """All that a policy may go by in one turn."""

    step: int
    store: dict[str, Entry]
    query: str
    reply: Reply
    answer: str  # to any question that it asks


@dataclass(frozen=True)
class _Outcome:
    """All that a policy did in one turn."""

    reads: list[str]
    found: list[Entry]
    questions: list[str]
    changes: list[MemoryChange]  # none if it needed its server


def check_policy(
    make: Callable[[AgentSettings], MemorySystem],
    settings: AgentSettings | None = None,
    helpers: Iterable[str] = USUAL_HELPERS,
) -> None:
    """Plays made-up replies through the policy. Raises CheckFailed, naming the broken rule.

    It cannot spend: `ask` and the `helpers` give made-up answers, `charge` is free, and no server
    can be reached. It ends early, with no verdict, if the policy cannot use a helper's answer.
    """
    settings = settings or AgentSettings()
    policy = make(settings)
    with ExitStack() as stack:
        meter = None
        if is_metered(policy):
            meter = stack.enter_context(mock_meter(helpers))
            stack.enter_context(suppress(MockMisread))
        bench = _Bench(make, settings, meter)
        played = bench.play(seed=0)
        bench.play(seed=1)  # another trial, which must leave nothing behind
        if is_stateful(policy):
            bench.require_repeatable(played)
        else:
            bench.require_stateless(played)


def check_parts(policy: MemorySystem, helpers: Iterable[str]) -> None:
    """Raise BadInput if a policy lacks its library or a helper model. It spends nothing."""
    if isinstance(policy, UsesWorkspace):
        with mock_meter(helpers) as meter, meter.running("memory"):
            policy.start_trial(meter.workspace("policy"))


@dataclass(frozen=True)
class _Bench:
    """Puts new policies of one kind through made-up trials."""

    make: Callable[[AgentSettings], MemorySystem]
    settings: AgentSettings
    meter: Meter | None  # for a metered policy

    def play(self, seed: int) -> list[tuple[_Situation, _Outcome]]:
        """One made-up trial."""
        policy = self._new_policy()
        if not isinstance(getattr(policy, "instructions", None), str) or not hasattr(
            policy, "part"
        ):
            raise CheckFailed("A policy needs `instructions` (text) and `part` (a Part, or None).")
        contract = Contract(LAYOUTS[NEWEST], DEFAULT_BUTTONS, ["first"], 1, policy.part)
        random = Random(seed)
        words = [*WORDS, uuid4().hex[:8]]  # one that no earlier check can have left in a file
        store: dict[str, Entry] = {}
        played = []
        for step in range(METERED_TURNS if self.meter else TURNS):
            reply = contract.parse(compact(_example(json.loads(contract.schema), random, words)))
            if policy.part:
                sound = sift(reply.memory, policy.part).sound
                if sound is None:  # the part has limits of its own
                    continue
                reply = reply.model_copy(update={"memory": sound})
            query = random.choice([word for word in words if word])
            situation = _Situation(step, dict(store), query, reply, f"Answer {seed}.{step}")
            outcome = self._turn(policy, situation)
            self._require_well_formed(outcome, store)
            apply_changes(store, outcome.changes)
            played.append((situation, outcome))
        return played

    def require_stateless(self, played: list[tuple[_Situation, _Outcome]]) -> None:
        """Each turn must come out the same backwards, so that no state is built up again."""
        for situation, outcome in reversed(played):
            _require("A policy", {STATELESS: self._turn(self._new_policy(), situation) == outcome})
        forget_modules()
        resumed = self._new_policy()
        for situation, outcome in reversed(played):
            _require("A policy", {STATELESS: self._turn(resumed, situation) == outcome})

    def require_repeatable(self, played: list[tuple[_Situation, _Outcome]]) -> None:
        """A new policy must repeat the trial from its start, as it must on resuming."""
        resumed = self._new_policy()
        for situation, outcome in played:
            _require("A stateful policy", {REPEATABLE: self._turn(resumed, situation) == outcome})

    def _new_policy(self) -> MemorySystem:
        policy = self.make(self.settings)
        if self.meter and isinstance(policy, UsesWorkspace):
            with _explained("In `start_trial`"), self._guard():
                policy.start_trial(self.meter.workspace(uuid4().hex))
        return policy

    def _guard(self) -> AbstractContextManager[object]:
        return self.meter.running("memory") if self.meter else offline()

    def _require_well_formed(self, outcome: _Outcome, store: dict[str, Entry]) -> None:
        reads = outcome.reads
        shown = [store[key] for key in reads if key in store]
        rules = {
            "read only keys of the store, each once": sorted(reads) == sorted(store.keys() & reads),
            "read within the caps": fits(shown, self.settings),
            "answer a lookup with a list of Entry": _is_list_of(Entry, outcome.found),
            "return a list of MemoryChange": _is_list_of(MemoryChange, outcome.changes),
        }
        _require("A policy", rules)
        entries = [*outcome.found, *(change.entry for change in outcome.changes if change.entry)]
        were_seen = all(entry.screenshot in (None, FRAME) for entry in entries)
        _require("A policy", {"give as `screenshot` only a turn's `frame_sha256`": were_seen})

    def _turn(self, policy: MemorySystem, situation: _Situation) -> _Outcome:
        store = deepcopy(situation.store)
        frame = _blank_screenshot()
        reads: list[str] = []
        found: list[Entry] = []
        questions: list[str] = []
        changes: list[MemoryChange] = []
        charges: list[str] = []

        def ask(question: str) -> str:
            questions.append(question)
            return situation.answer

        def charge(label: str, _cost: float) -> None:
            charges.append(label)

        turn = Turn(situation.step, FRAME, situation.reply, ask, charge, frame.png)
        try:
            with _explained(f"At turn {situation.step}"):
                with self._guard():
                    reads = policy.read(store)
                    if isinstance(policy, Searchable):
                        found = policy.search(store, Lookup(situation.query, frame.png))
                with self._guard():
                    changes = policy.write(store, turn)
        except ReachedOut as stopped:
            if not charges:
                raise unrecorded(stopped) from None
        is_untouched = store == situation.store
        _require("A policy", {"leave the store alone, and return its changes": is_untouched})
        return _Outcome(deepcopy(reads), deepcopy(found), questions, deepcopy(changes))


@contextmanager
def _explained(when: str) -> Iterator[None]:
    """Turn a policy's own exception into a failed check."""
    try:
        yield
    except ParcelrunError:
        raise
    except Exception as error:
        raise CheckFailed(f"{when} the policy raised {error!r}.") from error


def _is_list_of(kind: type, value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


@cache
def _blank_screenshot() -> Screenshot:
    frame = Frame(np.zeros((HEIGHT, WIDTH), np.uint16))
    return Screenshot(frame.sha256, frame.png(2))


def unrecorded(stopped: ReachedOut) -> CheckFailed:
    """The error for a policy that would spend without a record."""
    return CheckFailed(
        f"A policy tried to {stopped.attempt} with no charge on record. It was stopped, and "
        "nothing was spent. Use `turn.ask` or a helper model, or use your own client only in "
        "`write`, after `turn.charge(label, dollars)`; charge 0 if it is free."
    )


def check_provider(model: Model, helpers: Iterable[str] = USUAL_HELPERS) -> None:
    """Makes one real call, but `helpers` are stand-ins. Raises CheckFailed, naming the rule."""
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


def _example(schema: dict[str, Any], random: Random, words: list[str]) -> Any:
    if "enum" in schema:
        return random.choice(schema["enum"])
    if "anyOf" in schema:
        return _example(random.choice(schema["anyOf"]), random, words)
    if schema.get("type") == "object":
        return {
            name: _example(part, random, words)
            for name, part in schema.get("properties", {}).items()
        }
    if schema.get("type") == "array":
        return [_example(schema["items"], random, words) for _ in range(random.randrange(4))]
    choices: dict[str, Any] = {
        "string": words,
        "number": (0, 0.5, 1),
        "integer": (0, 1, 7),
        "boolean": (False, True),
    }
    return random.choice(choices.get(schema.get("type", ""), [None]))
