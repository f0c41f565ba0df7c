"""Plans probe sets, quotes them, and asks whatever is left of them."""

import math
import signal
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from copy import copy
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Protocol

from parcelrun import limits
from parcelrun.agent.contract import make_contract
from parcelrun.budget import CallSettings, Clock, Stopped
from parcelrun.errors import BadInput, CheckFailed, Halted
from parcelrun.evidence.events import Closed, Json, derive_seed
from parcelrun.evidence.files import write_whole
from parcelrun.evidence.integrity import add_sums, files_under, require_integrity
from parcelrun.evidence.plan import Plan, Slot
from parcelrun.evidence.study import TRIALS, Study, exclusive
from parcelrun.evidence.trace import LogWriter, frame_path
from parcelrun.manifest.model import ModelSettings
from parcelrun.memory.registry import make_memory
from parcelrun.models.caller import Caller, Signals
from parcelrun.models.cost import cost_bound, find_price, input_bound
from parcelrun.models.protocol import Model, Request, Response
from parcelrun.models.registry import check_model, has_workspace, make_model
from parcelrun.plugins.load import use_plugin_folder
from parcelrun.probes.plan import (
    PLAN,
    PROBES,
    VERSION,
    ProbeOptions,
    ProbePlan,
    ProbePoint,
    ProbeSet,
    ProbeSettings,
    default_jobs,
    probe_sets,
)
from parcelrun.probes.requests import build_requests, eligible, probed_slots
from parcelrun.probes.results import ProbeResult, probe_result
from parcelrun.processes import on_hangup

# Asks a probe set's questions side by side, in threads that are called lanes.
#
# The lanes share one ledger and one cap. So they take turns: only one runs at a time, and it gives
# up its turn only while it waits for the server or for a retry.

POLL_SECONDS = 0.05  # so that the main thread hears a signal that reached a lane


class Lanes(Signals):
    """The lanes of one probe set, and the signals that pause them."""

    def __init__(self, root: Path) -> None:
        super().__init__(root, PROBES)
        self._turn = threading.Lock()
        self._stopped_by: str | None = None
        self._failure: BaseException | None = None  # the first that a lane raised
        self._dropped = False  # the calls in flight, whose lanes may then write nothing
        self._open_lanes = 0

    def reason(self) -> str | None:
        """Why the set must pause. Null if it may go on."""
        if self._failure:
            return "Another call has paused the set."
        return f"Stopped by {self._stopped_by}." if self._stopped_by else None

    def sleep(self, seconds: float) -> None:
        """Wait for a retry while the other lanes go on."""
        with self.out_of_turn():
            super().sleep(seconds)

    @contextmanager
    def out_of_turn(self) -> Iterator[None]:
        """Let the other lanes run during this block."""
        self._turn.release()
        try:
            yield
        finally:
            self._turn.acquire()
            if self._dropped:
                raise Halted("The call was dropped.")

    def run(self, ask: Callable[[int], None], steps: Iterable[int], jobs: int) -> None:
        """Give each step to `ask`, in order and `jobs` at a time. Raises what a lane raises."""
        left = deque(steps)
        self._open_lanes = min(jobs, len(left))
        lanes = []
        try:
            for _ in range(self._open_lanes):
                lane = threading.Thread(target=self._work, args=(ask, left), daemon=True)
                lane.start()
                lanes.append(lane)
            for lane in lanes:
                while lane.is_alive():
                    lane.join(POLL_SECONDS)
        except BaseException:
            self._dropped = True
            with self._turn:  # a lane may be in the middle of a record
                raise
        if self._failure:
            raise self._failure

    @contextmanager
    def listening(self, stopping: Callable[[], None]) -> Iterator[None]:
        """Pause at Ctrl-C or a hangup, after the calls in flight. A second Ctrl-C drops them."""

        def pause(cause: str) -> None:
            self._stopped_by = cause
            stopping()

        def interrupt(*_: object) -> None:
            if self._stopped_by:
                raise KeyboardInterrupt
            pause("Ctrl-C")

        in_main = threading.current_thread() is threading.main_thread()
        before = signal.signal(signal.SIGINT, interrupt) if in_main else None
        try:
            with on_hangup(pause):
                yield
        except KeyboardInterrupt:
            raise Halted("Stopped by Ctrl-C.") from None
        finally:
            if before is not None:
                signal.signal(signal.SIGINT, before)

    def _work(self, ask: Callable[[int], None], left: deque[int]) -> None:
        with self._turn:
            try:
                while left and not self._dropped:
                    step = left.popleft()
                    ask(step)
            except Stopped as at_cap:
                # The call may fit once those in flight have ended, so another lane takes it over.
                left.appendleft(step)
                if self._open_lanes == 1:
                    self._failure = self._failure or at_cap
            except BaseException as error:
                self._failure = self._failure or error
            self._open_lanes -= 1


class LaneModel(threading.local):
    """A model of which each lane has its own copy, and for which a lane waits out of turn."""

    def __init__(self, settings: ModelSettings, lanes: Lanes) -> None:
        self._model: Model = make_model(settings)
        self._lanes = lanes

    @property
    def sent(self) -> Json:
        """The settings that go with the next request, for the record."""
        return self._model.sent

    def ask(self, request: Request, seed: int) -> Response:
        """Make exactly one attempt."""
        with self._lanes.out_of_turn():
            return self._model.ask(request, seed)


# The most that the rest of a probe set can cost, and the cap that it runs under.

DEFAULT_CAP = 5.0  # US dollars, for each set


@dataclass(frozen=True)
class Quote:
    """The bill for a set's unanswered questions, in US dollars. Null without a price."""

    calls: int
    planned: float | None  # if every reply ran to the output limit
    with_reruns: float | None  # with every technical retry too, under the cap
    paid: bool  # false for a scripted player
    cap: float | None

    def __str__(self) -> str:
        return f"Worst-case bill: {self._figures()}."

    def _figures(self) -> str:
        calls = f"{self.calls:,} calls"
        if not self.paid:
            return f"{calls} to a scripted player, which cost nothing"
        if self.planned is None:
            return f"{calls} before retries; no price is known, so no cap applies"
        return (
            f"{calls}, ${self.planned:,.2f} if every reply ran to the output limit. With retries "
            f"and the cap of ${self.cap:g}, at most ${self.with_reruns:,.2f}"
        )


def quote(study_plan: Plan, plan: ProbePlan, left: list[Request], cap: float | None) -> Quote:
    """The bill for these requests. Raises BadInput for a cap that cannot work."""
    model = plan.brief.model
    paid = model.provider != "scripted"
    if plan.price is None:
        if cap is not None:
            raise BadInput(
                f"--max-cost cannot be enforced: {model.name} has no listed price. "
                "Give price: {input: ..., output: ...} in a --model-config file."
            )
        return Quote(len(left), None, None, paid, None)
    bounds = []
    for request in left:
        tokens = input_bound(request, model, study_plan.environment.scale)
        bounds.append(cost_bound(tokens, model, plan.price.price))
    if cap is None and paid:
        cap = DEFAULT_CAP
    dearest = max(bounds, default=0)
    if cap is not None and dearest > cap:
        raise BadInput(
            f"The cap is ${cap:g}, but one call to {model.name} may cost ${dearest:.4f}. "
            "Raise --max-cost or lower max_output_tokens."
        )
    retried = sum(bounds) * (1 + study_plan.agent.technical_retries)
    return Quote(len(left), sum(bounds), min(retried, cap or math.inf), paid, cap)


# Buys a probe set's replies, through the same Caller as a trial.


class _ProbeJournal(LogWriter):
    """Writes a probe set's ledger, in which a kill may have left several calls in flight."""

    def close_calls(self) -> None:
        """Finish them all. Each may have been billed, so its cost is unknown."""
        self.close_call()
        for call in self.past.calls:
            if call.finished is None:
                self._close(call)


def ask_all(
    study: Study,
    probes: ProbeSet,
    requests: Mapping[str, Request],
    max_cost: float | None,
    jobs: int,
    lanes: Lanes,
    progress: Callable[[int, int], None],
) -> None:
    """Ask each question that has no answer yet, `jobs` at a time, and close the set.

    Raises Halted if it must pause. A fault or the cap is never taken for an answer.
    """
    plan = probes.plan
    model = plan.brief.model
    agent = study.plan.agent
    contracts = {}
    for id in {point.condition for point in plan.points}:
        contracts[id] = make_contract(study.plan, make_memory(study.plan.condition(id), agent))
    lanes.reset()
    for answer in probes.answers.values():
        if answer.served_model:
            lanes.first_served(model, answer.served_model)
    price = plan.price.price if plan.price else None
    scale = study.plan.environment.scale
    settings = CallSettings(model, price, max_cost, agent.technical_retries, scale)
    questions = list(plan.questions())
    answered = set(probes.answers)
    left = [step for step in range(len(questions)) if step not in answered]
    with closing(_ProbeJournal(probes.record)) as writer:
        writer.note_resume(len(answered))
        writer.close_calls()
        # Past the last question, so that an earlier run's faults do not count against this one.
        shared = Caller(LaneModel(model, lanes), settings, writer, lanes, len(questions))

        def ask(step: int) -> None:
            question = questions[step]
            point = question.point
            request = requests[question.prompt].with_pictures(partial(_png, study, point.trial))
            seed = derive_seed(model.model_dump_json(), question.prompt, question.sample)
            caller = copy(shared)  # it shares the wallet, but has its own retries and clock
            caller.clock = Clock(shared.elapsed)
            caller.ask(step, "decision", request, seed, contracts[point.condition].parse)
            answered.add(step)
            progress(len(answered), len(questions))

        try:
            # The first goes alone: a wrong key costs one call, and the rest know what one costs.
            lanes.run(ask, left[:1], 1)
            lanes.run(ask, left[1:], jobs)
        except Stopped as stop:  # only the cap does this; a fault raises Halted
            reached = f"The cap of ${max_cost:g} is reached: {stop.detail}."
            raise Halted(f"{reached} Raise --max-cost.") from None
        _finish(study, writer, given_up=False, elapsed=shared.elapsed)


def _close_unfinished(study: Study, probes: ProbeSet) -> None:
    """Close a set with questions left. It keeps its answers and its spend."""
    with closing(_ProbeJournal(probes.record)) as writer:
        writer.close_calls()
        _finish(study, writer, given_up=True, elapsed=probes.record.elapsed)


def _finish(study: Study, writer: LogWriter, given_up: bool, elapsed: float) -> None:
    writer.finish(Closed(step=0, given_up=given_up, elapsed=elapsed))
    add_sums(study.root, files_under(writer.past.folder))


def _png(study: Study, trial: str, sha256: str) -> bytes:
    return frame_path(study.root / TRIALS / trial, sha256).read_bytes()


# Plans probe sets, quotes them, and asks whatever is left of them.

MOST_JOBS = 256  # each has a thread and a connection
Progress = Callable[[int, int], None]  # told the questions answered, and their total


class ProbeObserver(Protocol):
    """Told how probing goes."""

    def quoted(self, bill: Quote) -> None:
        """The bill for a set is known, and no call has been made. Raise to stop."""

    def stopping(self) -> None:
        """Ctrl-C was pressed, and the calls in flight are finishing."""


def probe(
    root: Path,
    model: ModelSettings | None,
    options: ProbeOptions,
    max_cost: float | None,
    jobs: int | None,
    observer: ProbeObserver,
    progress: Progress,
) -> list[ProbeResult]:
    """Make or resume one set for `model`; without one, a set for each of the study's own."""
    if max_cost is not None and not 0 < max_cost < math.inf:
        raise BadInput("--max-cost must be a number of US dollars above 0.")
    if jobs is not None and not 1 <= jobs <= MOST_JOBS:
        raise BadInput(f"--jobs must be a whole number from 1 to {MOST_JOBS}.")
    with _sole_prober(root) as study:
        use_plugin_folder(root)
        slots = [study.find(options.target.trial)] if options.target else eligible(study)
        by_model: dict[str, list[Slot]] = defaultdict(list)
        for slot in slots:
            answerer = model or slot.condition.model
            by_model[answerer.model_dump_json()].append(slot)
        results = []
        for own in by_model.values():
            settings = options.put_to(model or own[0].condition.model)
            probes = _probe(study, settings, own, max_cost, jobs, observer, progress)
            results.append(probe_result(study, probes))
        return results


def give_up(root: Path, name: str) -> None:
    """Close an unfinished set as it stands."""
    with _sole_prober(root) as study:
        unfinished = {found.name: found for found in probe_sets(study) if not found.record.end}
        if name not in unfinished:
            known = ", ".join(unfinished) or "none"
            raise BadInput(f"'{name}' is not an unfinished probe set. Those are: {known}.")
        _close_unfinished(study, unfinished[name])


@contextmanager
def _sole_prober(root: Path) -> Iterator[Study]:
    with exclusive(root, "probing"):
        study = Study(root)
        if study.blind:
            raise BadInput(
                "Probes name the conditions. Finish labelling, then `parcelrun unblind`."
            )
        require_integrity(study)
        # A kill may have come between a file and its checksum.
        for found in probe_sets(study):
            add_sums(root, files_under(found.folder) if found.record.end else [found.folder / PLAN])
        yield study


def _probe(
    study: Study,
    settings: ProbeSettings,
    slots: list[Slot],
    max_cost: float | None,
    jobs: int | None,
    observer: ProbeObserver,
    progress: Progress,
) -> ProbeSet:
    """The finished set with these settings, once whatever was left of it has been asked."""
    same = [found for found in probe_sets(study) if found.plan.brief == settings]
    begun = next((found for found in same if not found.record.end), None)
    if begun:
        plan = begun.plan
        # Pairs that were completed since do not join it.
        requests = build_requests(study, settings, probed_slots(study, plan))
        if requests.points != plan.points:
            raise CheckFailed(
                f"{PROBES}/{begun.name}: this version would ask other questions. Close the set "
                f"with --give-up {begun.name}, or resume it with the release that began it."
            )
    else:
        requests = build_requests(study, settings, slots)
        for found in same:
            if _covers(found, requests.points):
                return found
        plan = _plan(study, settings, requests.points)

    answered = begun.answers if begun else {}
    left = []
    for step, question in enumerate(plan.questions()):
        if step not in answered:
            left.append(requests.by_hash[question.prompt])
    bill = quote(study.plan, plan, left, max_cost)
    if has_workspace(settings.model):
        raise BadInput(
            f"{settings.model.provider} calls helper models, which only a trial can meter. "
            "Put the probes to another model with --model."
        )
    check_model(settings.model)
    observer.quoted(bill)

    probes = begun or _write_down(study, plan)
    jobs = jobs or default_jobs(settings.model)
    lanes = Lanes(study.root)
    try:
        with lanes.listening(observer.stopping):
            ask_all(study, probes, requests.by_hash, bill.cap, jobs, lanes, progress)
    except Halted as halt:
        raise Halted(f"{halt}\nNothing is lost. The same command resumes {probes.name}.") from None
    return ProbeSet(probes.folder)


def _covers(probes: ProbeSet, points: list[ProbePoint]) -> bool:
    """Whether a set has already answered all the questions at these points."""
    return probes.plan.points == points and len(probes.answers) == probes.plan.calls


def _plan(study: Study, settings: ProbeSettings, points: list[ProbePoint]) -> ProbePlan:
    if not points:
        raise BadInput("No trial reached a choice, so there is nothing to probe.")
    plan = ProbePlan(
        study_sha256=study.sha256,
        brief=settings,
        price=find_price(settings.model),
        points=points,
        edits_version=VERSION,
    )
    if plan.calls > limits.PROBE_CALLS:
        raise BadInput(
            f"That takes {plan.calls:,} calls, over the limit of {limits.PROBE_CALLS:,}. "
            "Use fewer samples, variants or pairs."
        )
    return plan


def _write_down(study: Study, plan: ProbePlan) -> ProbeSet:
    kind = "step" if plan.brief.target else "choices"
    folders = (study.root / PROBES / f"{kind}-{number}" for number in count(1))
    folder = next(folder for folder in folders if not (folder / PLAN).exists())
    write_whole(folder / PLAN, plan.model_dump_json() + "\n")
    add_sums(study.root, [folder / PLAN])
    return ProbeSet(folder)
