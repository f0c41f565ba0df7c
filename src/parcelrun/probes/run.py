"""Plans probe sets, quotes them, and asks whatever is left of them."""

import math
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Protocol

from parcelrun import limits
from parcelrun.agent.contract import make_contract
from parcelrun.budget import Stopped, given_cap
from parcelrun.errors import BadInput, CheckFailed, Halted
from parcelrun.evidence.events import Closed, Json, derive_seed
from parcelrun.evidence.files import write_whole
from parcelrun.evidence.integrity import add_sums, files_under, require_integrity
from parcelrun.evidence.plan import Plan, PlannedHelper, Slot
from parcelrun.evidence.study import TRIALS, Study, exclusive
from parcelrun.evidence.trace import LogWriter, frame_path
from parcelrun.manifest.model import ModelSettings
from parcelrun.memory.registry import make_memory
from parcelrun.models.caller import Caller, Signals
from parcelrun.models.cost import cost_bound, find_price, input_bound
from parcelrun.models.protocol import Request, Response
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
from parcelrun.study.workers import Pool

DEFAULT_CAP = 5.0  # US dollars, for each set
MOST_JOBS = 256  # each has a thread and a connection
Progress = Callable[[int, int], None]  # told the questions answered, and their total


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


def _quote(study_plan: Plan, plan: ProbePlan, left: list[Request], cap: float | None) -> Quote:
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
    given_cap(max_cost)
    if jobs is not None and not 1 <= jobs <= MOST_JOBS:
        raise BadInput(f"--jobs must be a whole number from 1 to {MOST_JOBS}.")
    with _sole_prober(root) as study:
        use_plugin_folder(study.code_folder)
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
    """Close an unfinished set as it stands. It keeps its answers and its spend."""
    with _sole_prober(root) as study:
        unfinished = {found.name: found for found in probe_sets(study) if not found.record.end}
        if name not in unfinished:
            known = ", ".join(unfinished) or "none"
            raise BadInput(f"'{name}' is not an unfinished probe set. Those are: {known}.")
        with closing(LogWriter(unfinished[name].record)) as writer:
            _close(study, writer, given_up=True, elapsed=writer.past.elapsed)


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
            if found.plan.points == requests.points and len(found.answers) == found.plan.calls:
                return found
        plan = _plan(study, settings, requests.points)

    answered = begun.answers if begun else {}
    left = []
    for step, question in enumerate(plan.questions()):
        if step not in answered:
            left.append(requests.by_hash[question.prompt])
    bill = _quote(study.plan, plan, left, max_cost)
    if has_workspace(settings.model):
        raise BadInput(
            f"{settings.model.provider} calls helper models, which only a trial can meter. "
            "Put the probes to another model with --model."
        )
    check_model(settings.model)
    observer.quoted(bill)

    probes = begun or _write_down(study, plan)
    resume = f"Nothing is lost. The same command resumes {probes.name}."
    with closing(LogWriter(probes.record)) as writer:
        writer.note_resume(len(answered))
        pool = _QuestionPool(study, probes, requests.by_hash, writer, bill.cap, progress)
        try:
            with closing(pool.caller):
                pool.run(jobs or default_jobs(settings.model), observer.stopping)
        except Stopped as stop:  # only the cap does this
            reached = f"The cap of ${bill.cap:g} is reached: {stop.detail}."
            raise Halted(f"{reached} Raise --max-cost.\n{resume}") from None
        except Halted as halt:
            raise Halted(f"{halt}\n{resume}") from None
        _close(study, writer, given_up=False, elapsed=pool.caller.elapsed)
    return ProbeSet(probes.folder)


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


class _ModelForEachThread(threading.local):
    """A model of which each worker has its own copy."""

    def __init__(self, settings: ModelSettings) -> None:
        self.on_sending: Callable[[], object] = lambda: None
        self._model = make_model(settings)

    @property
    def sent(self) -> Json:
        return self._model.sent

    def ask(self, request: Request, seed: int) -> Response:
        self.on_sending()
        return self._model.ask(request, seed)


class _QuestionPool(Pool[int]):
    """Asks each question of a set that has no answer yet. A fault or the cap is no answer."""

    def __init__(
        self,
        study: Study,
        probes: ProbeSet,
        requests: Mapping[str, Request],
        writer: LogWriter,
        max_cost: float | None,
        progress: Progress,
    ) -> None:
        super().__init__(Signals(study.root, PROBES))
        self._answered = len(probes.answers)
        self._progress = progress
        self._study = study
        self._requests = requests
        self._questions = list(probes.plan.questions())
        self._left = deque(step for step in range(probes.plan.calls) if step not in probes.answers)
        self._tasks = iter(range(len(self._left)))  # each asks whichever question is next
        self._starting = threading.Lock()
        self._has_an_answer = False
        self._model = probes.plan.brief.model
        self._contracts = {}
        for id in {point.condition for point in probes.plan.points}:
            memory = make_memory(study.plan.condition(id), study.plan.agent)
            self._contracts[id] = make_contract(study.plan, memory)
        self.signals.reset()
        for answer in probes.answers.values():
            if answer.served_model:
                self.signals.first_served(self._model, answer.served_model)
        planned = PlannedHelper(model=self._model, pricing=probes.plan.price)
        self._client = _ModelForEachThread(self._model)
        self.caller = Caller(study.plan, planned, self._client, writer, self.signals, max_cost)

    def next_task(self) -> int | None:
        # The first goes alone: a wrong key costs one call, and the rest know what one costs.
        if self.running and not self._has_an_answer:
            return None
        return next(self._tasks, None)

    def do(self, task: int) -> None:
        # A record has its questions in order, so the next one waits until this one is on it.
        with ExitStack() as in_order:
            in_order.enter_context(self._starting)
            step = self._left[0]

            def let_next_start() -> None:
                if self._left and self._left[0] == step:  # and not at a retry
                    self._left.popleft()
                    in_order.close()

            self._client.on_sending = let_next_start
            self._ask(step)

    def _ask(self, step: int) -> None:
        question = self._questions[step]
        folder = self._study.root / TRIALS / question.point.trial
        request = self._requests[question.prompt].with_pictures(
            lambda sha256: frame_path(folder, sha256).read_bytes()
        )
        seed = derive_seed(self._model.model_dump_json(), question.prompt, question.sample)
        validate = self._contracts[question.point.condition].parse
        self.caller.ask(step, "decision", request, seed, validate)

    def ended(self, task: int, error: BaseException | None) -> None:
        super().ended(task, error)
        self._has_an_answer = True
        self._answered += 1
        self._progress(self._answered, len(self._questions))


def _close(study: Study, writer: LogWriter, given_up: bool, elapsed: float) -> None:
    writer.finish(Closed(step=0, given_up=given_up, elapsed=elapsed))
    add_sums(study.root, files_under(writer.past.folder))
