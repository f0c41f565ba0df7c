"""A plug-in in a trial: its code is guarded, and its calls to helper models are metered.

On resuming, a plug-in memory repeats all that it did, and its helper calls get the recorded
replies.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from parcelrun.budget import Stopped
from parcelrun.errors import CheckFailed, Halted, ParcelrunError
from parcelrun.evidence.events import Entry, Json, MemoryChange, Purpose, Usage, derive_seed
from parcelrun.evidence.plan import Plan, Slot
from parcelrun.evidence.trace import RAW, Call, LogWriter, RawLines
from parcelrun.evidence.trial import Trial
from parcelrun.memory.protocol import Lookup, MemorySystem, Searchable, Store, Turn
from parcelrun.models.caller import Caller, Signals
from parcelrun.models.protocol import HelperRequest, Model, Request, Response, with_new_ids
from parcelrun.models.registry import key_variable
from parcelrun.plugins.load import UsesWorkspace, Workspace, is_metered
from parcelrun.plugins.proxy import Meter


class GuardedMemory:
    """Runs a memory that may not keep the rules, and names the one that it breaks.

    With a meter, it can reach no server but that endpoint. `step` tells where the trial is.
    """

    def __init__(self, memory: MemorySystem, meter: Meter | None, step: Callable[[], int]) -> None:
        self.instructions = memory.instructions
        self.part = memory.part
        self.is_metered = meter is not None
        self._memory = memory
        self._meter = meter
        self._step = step

    def start(self, folder_name: str) -> None:
        """Give it a workspace, if it wants one."""
        if self._meter and isinstance(self._memory, UsesWorkspace):
            with self._running():
                self._memory.start_trial(self._meter.workspace(folder_name))

    def read(self, store: Store) -> list[str]:
        """The keys that it shows."""
        with self._running():
            keys = self._memory.read(store)
        is_sound = _is_list_of(str, keys) and len(store.keys() & keys) == len(keys)
        self._require(is_sound, "read only keys of the store, each once")
        return keys

    def search(self, store: Store, lookup: Lookup) -> list[Entry]:
        """The entries that it finds."""
        if not isinstance(self._memory, Searchable):
            return []
        with self._running():
            found = self._memory.search(store, lookup)
        self._require(_is_list_of(Entry, found), "answer a lookup with a list of Entry")
        return found

    def write(self, store: Store, turn: Turn) -> list[MemoryChange]:
        """The changes that it makes."""

        def ask(question: str) -> str | None:
            with self._meter.outside_guard() if self._meter else nullcontext():
                return turn.ask(question)

        with self._running():
            changes = self._memory.write(store, replace(turn, ask=ask))
        self._require(_is_list_of(MemoryChange, changes), "return a list of MemoryChange")
        return changes

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            with self._meter.running("memory") if self._meter else nullcontext():
                yield
        except (ParcelrunError, Stopped):
            raise
        except Exception as error:
            raise CheckFailed(f"At step {self._step()} the memory raised {error!r}.") from error

    def _require(self, holds: bool, rule: str) -> None:
        if not holds:
            raise CheckFailed(f"A memory must {rule}. At step {self._step()} it did not.")


def _is_list_of(kind: type, value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


class TrialPlugins:
    """A trial's memory and caller, where the memory or the model is a plug-in or is metered."""

    def __init__(
        self,
        plan: Plan,
        slot: Slot,
        past: Trial,
        memory: MemorySystem,
        model: Model,
        writer: LogWriter,
        signals: Signals,
    ) -> None:
        self.step = 0
        self.may_buy = not past.step  # false while the record is replayed
        self._slot = slot
        self._recorded = _RecordedReplies(past)
        self._meter = None
        if is_metered(memory) or isinstance(model, UsesWorkspace):
            helpers = {name: helper.model for name, helper in slot.condition.helpers.items()}
            variables = filter(None, map(key_variable, plan.models()))
            self._meter = Meter(helpers, self._supply, signals.folder / slot.id, variables)
        own_meter = self._meter if is_metered(memory) else None
        self.memory = GuardedMemory(memory, own_meter, lambda: self.step)
        self._model = model
        if self._meter and isinstance(model, UsesWorkspace):
            self._model = _MeteredModel(model, self._meter)
        self.caller = Caller(
            plan, slot.condition, self._model, writer, signals, plan.budget.max_cost
        )

    def start(self) -> None:
        """Give each plug-in its workspace."""
        if self._meter and isinstance(self._model, _MeteredModel):
            self._model.start_trial(self._meter.workspace("model"))
        self.memory.start("memory")

    def finish_step(self) -> None:
        """Go on to the next step. Raises Halted if the memory once made more calls at this one."""
        if self._recorded.has_unserved(self.step):
            raise self.diverged("it left out a helper call that is on record")
        self.step += 1

    def diverged(self, how: str) -> Halted:
        """The pause for a memory that does not repeat what it did."""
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
            raise Halted("A plug-in model called a helper in `start_trial`. Call it in `ask`.")
        if (recorded := self._recorded.take(self.step, purpose, request)) is not None:
            return recorded
        if not self.may_buy:
            raise self.diverged(f"it made a call to '{helper}' that is not on record")
        seed = derive_seed(self._slot.pair.seed, self._slot.condition.id, helper)
        try:
            self.caller.ask(self.step, purpose, request, seed, helper=helper)
        except Halted as pause:
            raise Halted(f"With the helper model '{helper}': {pause}") from None
        return self.caller.last_body or ""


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

    def __init__(self, past: Trial) -> None:
        self._lines = RawLines(past.folder)
        self._unserved: dict[tuple[int, Purpose], list[Call]] = defaultdict(list)
        for call in [*past.inherited_helper_calls, *past.helper_calls]:
            # A model is asked again only what it had not answered.
            is_wanted = call.within is None or call.within is past.call_in_flight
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
