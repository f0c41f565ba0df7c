"""A plug-in in a trial: its code is guarded, and its calls to helper models are metered.

On resuming, a plug-in memory repeats all that it did, and its helper calls get the recorded
replies. So does an outside agent, for the day that was interrupted. A memory with services repeats
nothing: they still hold what it wrote.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any, NoReturn, TypeVar

from pydantic import JsonValue
from pydantic_core import to_json

from parcelrun import limits
from parcelrun.budget import Stopped
from parcelrun.errors import CheckFailed, Halted, ParcelrunError
from parcelrun.evidence.events import (
    CallFinished,
    Entry,
    Json,
    MemoryChange,
    Purpose,
    TrialStarted,
    Usage,
    derive_seed,
    sha256,
)
from parcelrun.evidence.plan import Plan, Slot
from parcelrun.evidence.trace import RAW, Call, LogWriter, RawLines
from parcelrun.evidence.trial import Trial
from parcelrun.memory.protocol import (
    Lookup,
    Matches,
    MemorySystem,
    Searchable,
    Store,
    Turn,
    count_matches,
)
from parcelrun.models.caller import Caller, Control, Signals, trials_of
from parcelrun.models.protocol import (
    HelperRequest,
    Model,
    Request,
    Response,
    helper_request,
    read_body,
    tool_calls,
    with_new_ids,
    with_tool_required,
)
from parcelrun.models.registry import key_variables
from parcelrun.plugins.load import (
    ProgramRefused,
    UsesWorkspace,
    Workspace,
    is_metered,
    raised,
    services_of,
)
from parcelrun.plugins.proxy import MOCK, Meter

SUSPECT_REPEATS = 3  # of one text from a helper that was offered tools
Item = TypeVar("Item", Entry, MemoryChange)


class GuardedMemory:
    """Runs a memory that may not keep the rules, and names the one that it breaks.

    It gets a store that it cannot change, and what it returns is copied. With a meter, it can
    reach no server but that endpoint and its services. `step` tells where the trial is.
    """

    def __init__(
        self, name: str, memory: MemorySystem, meter: Meter | None, step: Callable[[], int]
    ) -> None:
        self.instructions = memory.instructions
        self.part = memory.part
        self.is_metered = meter is not None
        self._services = services_of(memory)
        self._name = name
        self._memory = memory
        self._meter = meter
        self._step = step

    def start(self, folder_name: str) -> None:
        """Give it a workspace, if it wants one."""
        if self._meter and isinstance(self._memory, UsesWorkspace):
            with self._running():
                self._memory.start_trial(self._meter.workspace(folder_name))

    def end(self) -> None:
        """Tell it that its trial is over, if it wants to know."""
        if end_trial := getattr(self._memory, "end_trial", None):
            with self._running("control"):
                end_trial()

    def read(self, store: Store) -> list[str]:
        """The keys that it shows."""
        with self._running():
            keys = self._memory.read(_ReadOnlyDict(store))
        if not _is_list_of(str, keys) or len(store.keys() & keys) != len(keys):
            raise self._broke("read only keys of the store, each once")
        return list(keys)

    def search(self, store: Store, lookup: Lookup) -> list[Entry]:
        """The entries that it finds."""
        if not isinstance(self._memory, Searchable):
            return []
        with self._running():
            found = self._memory.search(_ReadOnlyDict(store), lookup)
        if not _is_list_of(Entry, found):
            raise self._broke("answer a lookup with a list of Entry")
        entries = [entry if _is_read_only(entry) else self._copy(entry) for entry in found]
        return Matches(entries, more=count_matches(found) - len(found))

    def write(self, store: Store, turn: Turn) -> list[MemoryChange]:
        """The changes that it makes."""

        def ask(question: str) -> str | None:
            with self._meter.outside_guard() if self._meter else nullcontext():
                return turn.ask(question)

        with self._running():
            changes = self._memory.write(_ReadOnlyDict(store), replace(turn, ask=ask))
        if not _is_list_of(MemoryChange, changes):
            raise self._broke("return a list of MemoryChange")
        changes = [self._copy(change) for change in changes]
        if sum(len(to_json(change)) for change in changes) >= limits.TRACE_LINE_BYTES:
            raise self._broke(f"write less than {limits.TRACE_LINE_BYTES:,} bytes in one step")
        make_read_only(changes)
        return changes

    def _copy(self, item: Item) -> Item:
        """An entry or a change as the trace will give it back."""
        try:
            return type(item).model_validate_json(item.model_dump_json(warnings="error"))
        except ValueError as error:
            raise self._broke(f"return only what JSON can hold ({error})") from None

    @contextmanager
    def _running(self, purpose: Purpose = "memory") -> Iterator[None]:
        try:
            with self._meter.running(purpose, self._services) if self._meter else nullcontext():
                yield
        except (ParcelrunError, Stopped):
            raise
        except (Exception, SystemExit) as error:
            if isinstance(error.__context__, ProgramRefused):
                raise error.__context__ from None
            blame = f"At step {self._step()}, the memory {self._name} {raised(error)}"
            raise CheckFailed(blame) from error

    def _broke(self, rule: str) -> CheckFailed:
        return CheckFailed(f"A memory must {rule}. At step {self._step()}, {self._name} did not.")


def _refuse(*_arguments: object, **_keywords: object) -> NoReturn:
    raise TypeError("a memory must leave the store alone: copy what you change, and return changes")


class _ReadOnlyDict(dict[str, Any]):
    """A dict that cannot be changed. A copy of it is a plain one."""

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class _ReadOnlyList(list[Any]):
    """A list that cannot be changed. A copy of it is a plain one."""

    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def make_read_only(changes: Iterable[MemoryChange]) -> None:
    """Make the entries of these changes fit to hand to a plug-in."""
    for change in changes:
        if entry := change.entry:
            vars(entry).update(content=_read_only(entry.content), hidden=_read_only(entry.hidden))


def _read_only(value: JsonValue) -> JsonValue:
    if isinstance(value, dict):
        return _ReadOnlyDict({key: _read_only(item) for key, item in value.items()})
    if isinstance(value, list):
        return _ReadOnlyList(map(_read_only, value))
    return value


def _is_read_only(entry: Entry) -> bool:
    return isinstance(entry.content, _ReadOnlyDict) and isinstance(entry.hidden, _ReadOnlyDict)


def _is_list_of(kind: type, value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


class TrialPlugins:
    """A trial's memory and caller, where the memory or the model is a plug-in or is metered."""

    def __init__(
        self,
        plan: Plan,
        slot: Slot,
        started: TrialStarted,
        past: Trial,
        memory: MemorySystem,
        model: Model,
        writer: LogWriter,
        signals: Signals,
    ) -> None:
        self.step = 0
        self.last_reply_was_bad = False  # of a helper model, in this step
        self.may_buy = not past.step  # false while the record is replayed
        self._slot = slot
        self._recorded = _RecordedReplies(past, slot.condition.model.is_outside)
        self._folder = past.folder
        self._controls: dict[str, Control] = {}  # by the kind of request
        self._said = Counter(call.answer.text for call in past.helper_calls if call.answer)
        self._tested: set[str | None] = set()  # repeated texts after which the server was sound
        for decision in past.decisions:
            make_read_only(decision.changes)
        for fork in past.forks:
            make_read_only(fork.edit.changes if fork.edit else [])
        self._meter = None
        is_outside = slot.condition.model.is_outside
        if is_outside or is_metered(memory) or isinstance(model, UsesWorkspace):
            helpers = {name: helper.model for name, helper in slot.condition.helpers.items()}
            # The time tells apart the trials of a study that was copied before they began.
            trial_id = sha256(f"{started.study_sha256} {slot.id} {started.time}".encode())[:32]
            variables = key_variables(plan.conditions)
            folder = signals.folder / slot.id
            self._meter = Meter(helpers, self._supply, folder, variables, trial_id)
        own_meter = self._meter if is_metered(memory) else None
        self.memory = GuardedMemory(slot.condition.memory, memory, own_meter, lambda: self.step)
        self._model = model
        if self._meter and isinstance(model, UsesWorkspace):
            self._model = _MeteredModel(model, self._meter)
        self.caller = Caller(
            plan, slot.condition, self._model, writer, signals, plan.budget.max_cost
        )

    @property
    def meter(self) -> Meter:
        """The metering endpoint, of a trial that has one."""
        assert self._meter
        return self._meter

    def start(self) -> None:
        """Give each plug-in its workspace."""
        if self._meter and isinstance(self._model, _MeteredModel):
            self._model.start_trial(self._meter.workspace("model"))
        self.memory.start("memory")

    def finish_step(self) -> None:
        """Go on to the next step. Raises Halted if the memory once made more calls at this one."""
        # An outside agent may end a night in another way, and a service's lookup is not repeated.
        repeats = not (self._slot.condition.model.is_outside or self._slot.condition.services)
        if repeats and self._recorded.has_unserved(self.step):
            raise self.diverged("it left out a helper call that is on record")
        self.step += 1
        self.last_reply_was_bad = False

    def diverged(self, how: str) -> Halted | Stopped:
        """The pause for a memory that does not repeat what it did, or the stop for an agent."""
        if self._slot.condition.model.is_outside:  # it need not, but it must not go on from less
            detail = f"the agent did not repeat its day on resuming: at step {self.step}, {how}"
            return Stopped("CONVERSATION_LOST", detail)
        return Halted(
            f"A trial of pair {self._slot.pair.number} was not resumed, since its memory did not "
            f"repeat itself: at step {self.step}, {how}. A memory must go by what it is given "
            "alone, and not by chance, the clock or files outside its folder. If a library was "
            "updated, go back to the version in frozen/checks.json. Otherwise give the trial up "
            "with `parcelrun abort`, to play it again from its start."
        )

    def close(self) -> None:
        """End the endpoint."""
        if self._meter:
            self._meter.close()

    def _supply(self, helper: str, purpose: Purpose, request: HelperRequest) -> str:
        """A helper's reply: from the record if it is there, and bought if not."""
        if purpose == "control":
            raise Halted(
                "A plug-in called a helper in a model's `start_trial` or a memory's `end_trial`. "
                "Call it in `ask`, `write` or `search`."
            )
        if (recorded := self._recorded.take(self.step, purpose, request)) is not None:
            return recorded
        if not self.may_buy:
            raise self.diverged(f"it made a call to '{helper}' that is not on record")
        seed = derive_seed(self._slot.pair.seed, self._slot.condition.id, helper)
        try:
            call = self.caller.ask(self.step, purpose, request, seed, helper=helper)
            body = self.caller.last_body or ""
            if self._slot.condition.helpers[helper].model != MOCK:
                self._test_server(helper, request, call)
        except Halted as pause:
            raise type(pause)(f"With the helper model '{helper}': {pause}") from None
        return body

    def _test_server(self, helper: str, request: HelperRequest, call: CallFinished) -> None:
        """Raise Excused if a helper's reply may come from a fault, and a control confirms that."""
        self.last_reply_was_bad = call.problem is not None
        if call.problem:
            self.caller.require_sound(call, self._control(helper, request))
        elif request.offers_tools and not tool_calls(read_body(self.caller.last_body or "")):
            # Prose may only mean that there is nothing to do, but an outage repeats its words.
            self._said[call.text] += 1
            if self._said[call.text] >= SUSPECT_REPEATS and call.text not in self._tested:
                self.caller.require_sound(call, Control(with_tool_required(helper, request)))
                self._tested.add(call.text)

    def _control(self, helper: str, like: HelperRequest) -> Control | None:
        """A request that this helper has answered well, and whose reply could have been flawed."""
        if like.system in self._controls:
            return self._controls[like.system]
        others = trials_of([self._slot.condition], self._folder.parent)
        for folder in [self._folder, *dict(others)]:
            lines = RawLines(folder)
            for call in Trial(folder).calls_to(helper):
                if call.answer is None or call.invalid:
                    continue
                line = json.loads(lines.find(call.answer.raw_sha256 or "") or "{}")
                request = helper_request(helper, like.path, line.get("request", {}))
                if request.sha256 != call.started.prompt_sha256:  # it went to another path
                    continue
                if tool_calls(read_body(line["body"])):
                    request = with_tool_required(helper, request)
                if request.demands_a_form or not like.demands_a_form:
                    return self._controls.setdefault(like.system, Control(request))
        return None


class _MeteredModel:
    """A plug-in model that is billed for its helper calls, and so for nothing that it reports."""

    def __init__(self, model: Model, meter: Meter) -> None:
        self._model = model
        self._meter = meter

    @property
    def sent(self) -> Json:
        return self._model.sent

    def start_trial(self, workspace: Workspace) -> None:
        assert isinstance(self._model, UsesWorkspace)
        with self._meter.running("control"):
            self._model.start_trial(workspace)

    def ask(self, request: Request, seed: int) -> Response:
        with self._meter.running("decision"):
            response = self._model.ask(request, seed)
        return replace(response, usage=Usage(), cost=None)


class _RecordedReplies:
    """Each is served once, at its own step, to a request that is the same but for dates and ids."""

    def __init__(self, past: Trial, model_repeats: bool) -> None:
        self._lines = RawLines(past.folder)
        self._unserved: dict[tuple[int, Purpose], list[Call]] = defaultdict(list)
        for call in [*past.inherited_helper_calls, *past.helper_calls]:
            # A model is asked again only what it had not answered, unless it repeats its day.
            is_wanted = call.within is None or call.within is past.call_in_flight
            if model_repeats and call.within and call.within.answer:
                is_wanted = True
            if call.answer and is_wanted:
                self._unserved[call.started.step, call.started.purpose].append(call)

    def take(self, step: int, purpose: Purpose, request: HelperRequest) -> str | None:
        """The body of the next recorded reply to this request, if there is one."""
        calls = self._unserved.get((step, purpose), [])
        for call in calls:
            if call.started.prompt_sha256 == request.sha256:
                calls.remove(call)
                return self._body(call, request)
        return None

    def has_unserved(self, step: int) -> bool:
        """Whether the memory once made a call at this step that it has not made again."""
        return bool(self._unserved.get((step, "memory")))

    def _body(self, call: Call, request: HelperRequest) -> str:
        assert call.answer
        found = self._lines.find(call.answer.raw_sha256 or "")
        if found is None:
            raise Halted(
                f"A trial cannot resume: its {RAW} has lost the reply to helper call "
                f"{call.started.call}. Restore the file, or give the trial up with "
                "`parcelrun abort` to play it again from its start."
            )
        line = json.loads(found)
        return with_new_ids(line["body"], line["request"], request.body)
