"""The live check: a few real calls to each model, capped and kept on record in setup/."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import count, cycle, islice
from pathlib import Path
from statistics import fmean

from parcelrun.agent.contract import make_contract
from parcelrun.agent.layouts import layout_of
from parcelrun.agent.parsing import offers_lookups
from parcelrun.budget import Stopped, counted_spend, spent_so_far, unpriced, users_cap
from parcelrun.emulator import Emulator
from parcelrun.errors import CheckFailed, Halted
from parcelrun.evidence.events import CallFinished, Closed, Purpose, compact, derive_seed
from parcelrun.evidence.files import write_whole
from parcelrun.evidence.plan import Check, Plan, PlannedCondition, PlannedHelper
from parcelrun.evidence.study import CONDITION, LIVE, SETUP
from parcelrun.evidence.trace import CallLog, LogWriter
from parcelrun.games.registry import load_game
from parcelrun.manifest.study import Environment
from parcelrun.memory.registry import caps_for, make_memory, memory_traits
from parcelrun.models.caller import Caller, Signals, Validator
from parcelrun.models.cost import cost_bound, input_bound
from parcelrun.models.protocol import HelperRequest, Request, Screenshot
from parcelrun.models.registry import has_workspace, make_model
from parcelrun.study.estimate import Sample, Samples, dearest_reserve, memory_key

DECISIONS = 3  # for each model and memory
NAMES = 2  # for each model
PROMPT_SHARES = (0, 0.5, 1)  # of the largest prompt, for each model
DOLLARS = 1.0  # for each model and memory, beside the worst case of one call
RETRIES = 2  # someone is waiting
EVEN_GROWTH = 0.97  # a prompt's second half must add this share of the tokens that its first did
PICTURE_CHARS = 1000  # of text that takes about as many tokens as a picture
NAME_QUESTION = "The text on this screen says whom an item is for. Give that person's name."
WINDOW_DECISION_CHARS = 1400  # an observation at its limits
PAST_REPLY_CHARS = 2400  # all of a reply that `context` keeps, at its limits
LOOKUP_CHARS = 450  # a query, and the words around its results
NOTICE_CHARS = 3600  # the goal, and all that a request says about rejections
FILLER = ("the ", "old ", "dog ", "ran ", "far ", "and ", "sat ")  # each is one token
PASSWORDS = ("marigold", "tungsten", "albatross")


@dataclass(frozen=True)
class LiveQuote:
    """What a live check is about to buy."""

    calls: int  # before retries
    cap: float  # US dollars
    unpriced: list[str]  # the models whose calls the cap cannot count

    def __str__(self) -> str:
        text = f"The live check makes {self.calls} real calls, under a cap of ${self.cap:,.2f}."
        if self.unpriced:
            text += f" It cannot count the calls to {', '.join(self.unpriced)}: no price is known."
        return text


def check_live(
    root: Path,
    samples: Samples,
    confirm: Callable[[LiveQuote], None],
    show: Callable[[Check], None],
) -> list[Check]:
    """Make the calls, once `confirm` returns. Raises CheckFailed, naming the fix, at a failure."""
    plan = samples.plan
    conditions = _distinct_conditions(samples)
    checks = []
    for condition in plan.conditions:
        if has_workspace(condition.model):
            detail = (
                f"{condition.model.provider} calls helper models, which it can do only in a trial"
            )
            checks.append(
                Check(name=f"live decisions, {condition.id}", passed=False, detail=detail)
            )
    if not conditions and not checks:
        checks.append(
            Check(name="live", passed=False, detail="scripted players need no live check")
        )
    for check in checks:
        show(check)
    if not conditions:
        return checks
    playing = [each for each in conditions if each.model.provider != "scripted"]
    largest = _largest_of_each_model(samples, playing)
    calls = DECISIONS * len(playing) + (NAMES + len(PROMPT_SHARES)) * len(largest)
    calls += sum(len(samples.of(condition).helper_requests) for condition in conditions)
    left = _cap(root, samples, conditions)
    confirm(LiveQuote(calls, left, unpriced(plan)))
    folders = (root / SETUP / f"{LIVE}{number}" for number in count(1))
    folder = next(folder for folder in folders if not folder.exists())
    signals = Signals(root, "live")
    signals.reset()
    agent = plan.agent.model_copy(
        update={"technical_retries": min(RETRIES, plan.agent.technical_retries)}
    )
    impatient = plan.model_copy(update={"agent": agent})
    for condition in conditions:
        model = make_model(condition.model)
        with _recording(folder / condition.id, condition) as writer:
            caller = Caller(impatient, condition, model, writer, signals, left)
            interview = _Interview(plan, condition, samples.of(condition), caller)
            for check in interview.checks(is_largest=condition in largest):
                checks.append(check)
                show(check)
        left -= counted_spend(CallLog(folder / condition.id))
    return checks


@contextmanager
def _recording(folder: Path, condition: PlannedCondition) -> Iterator[LogWriter]:
    """Open a call log, and close it however the calls end."""
    write_whole(folder / CONDITION, condition.model_dump_json() + "\n")
    given_up = True
    try:
        with closing(LogWriter(CallLog(folder))) as writer:
            yield writer
        given_up = False
    finally:
        log = CallLog(folder)  # read anew, so that a call in flight is closed too
        with closing(LogWriter(log)) as writer:
            writer.finish(Closed(step=log.step, given_up=given_up, elapsed=log.elapsed))


class _Interview:
    """The live check of one condition. Each question is a step of its call log."""

    def __init__(
        self, plan: Plan, condition: PlannedCondition, sample: Sample, caller: Caller
    ) -> None:
        self._plan = plan
        self._condition = condition
        self._caller = caller
        self._sample = sample
        self._contract = make_contract(plan, make_memory(condition, plan.agent))
        self._steps = count()

    def checks(self, is_largest: bool) -> Iterator[Check]:
        """Each check in turn. A model itself is tested under its largest condition alone."""
        if self._condition.model.provider != "scripted":
            yield self._check_decisions()
        if is_largest:
            yield self._check_reading()
            yield self._check_whole_prompt()
        for helper, request in self._sample.helper_requests.items():
            yield self._check_helper(helper, request)

    def _check_decisions(self) -> Check:
        """Requests from across the sample must be accepted, and most replies must be valid."""
        name = f"live decisions, {self._condition.id}"
        decisions = self._sample.decision_calls
        answers = []
        for part in range(DECISIONS):
            middle = int((part + 0.5) * len(decisions) / DECISIONS)
            request = decisions[middle].request
            answers.append(self._ask(name, "decision", request, self._validate))
        bad = [answer for answer in answers if answer.problem]
        if 2 * len(bad) > DECISIONS:
            raise CheckFailed(
                f"{name}: {len(bad)} of {DECISIONS} replies could not be used: "
                f"{bad[-1].problem}. {_reply_advice(bad[-1])}"
            )
        detail = f"the calls are accepted, and {DECISIONS - len(bad)} of {DECISIONS} replies parse"
        return Check(name=name, passed=True, detail=f"{detail}; {_cost_text(answers)}")

    def _check_reading(self) -> Check:
        """The model must read at least one name that is only in a screenshot."""
        name = f"live reading, {self._condition.model.name}"
        read = 0
        for seed in range(NAMES):
            picture, person = _screen_with_a_name(self._plan, seed)
            request = replace(layout_of(self._plan).question(NAME_QUESTION), images=(picture,))
            answer = self._ask(name, "memory", request, self._contract.parse_answer)
            if person.lower() in (answer.text or "").lower():
                read += 1
        if not read:
            said = answer.problem or f"it said {(answer.text or '')[:100]!r}"
            raise CheckFailed(
                f"{name}: the model did not read '{person}' off the screen: {said}. Choose "
                "a model that takes images (llama.cpp needs --mmproj), or raise "
                "environment.scale, or model.image_detail where the provider has it."
            )
        return Check(name=name, passed=True, detail=f"it read {read} of {NAMES} names off a screen")

    def _check_whole_prompt(self) -> Check:
        """The token count must grow evenly with the prompt, and its passwords must come back."""
        name = f"live prompt, {self._condition.model.name}"
        chars = _largest_prompt_chars(self._plan, self._condition)
        picture, _ = _screen_with_a_name(self._plan, 0)
        pictures = _most_pictures(self._plan, self._condition, self._sample)
        answers = []
        for share in PROMPT_SHARES:
            request = _password_question(
                self._plan, int(share * chars), picture, int(share * pictures)
            )
            answers.append(self._ask(name, "memory", request, self._contract.parse_answer))
        from_memory = f" and {pictures:,} pictures from memory" if pictures else ""
        size = f"the largest prompt that the caps allow ({chars:,} characters{from_memory})"
        cap = memory_traits(self._condition.memory).own_cap or "memory_max_chars"
        fix = (
            "Give the server a larger context (llama.cpp: --ctx-size; Ollama: "
            f"OLLAMA_CONTEXT_LENGTH), or lower agent.{cap} or agent.window_decisions."
        )
        short, half, full = (answer.usage.input for answer in answers)
        counted = False
        if short and half and full and short != full:  # a count that never moves is a placeholder
            counted = True
            if half <= short or full - half < EVEN_GROWTH * (half - short):
                raise CheckFailed(
                    f"{name}: the server cuts {size}. It counted {short:,}, {half:,} and "
                    f"{full:,} tokens in none, half and all of it. {fix}"
                )
        if _has_passwords(answers[-1]):
            return Check(name=name, passed=True, detail=f"{size} arrives whole")
        if _has_passwords(answers[0]):
            raise CheckFailed(
                f"{name}: the model repeats words from a short prompt, but not from {size}. {fix}"
            )
        if counted:
            return Check(name=name, passed=True, detail=f"the server counts all of {size}")
        detail = f"the server counts no tokens and the model repeats no words, so {size} may be cut"
        return Check(name=name, passed=False, detail=detail)

    def _check_helper(self, helper: str, request: HelperRequest) -> Check:
        """A helper model must answer the first request that the memory makes of it."""
        name = f"live helper '{helper}', {self._condition.id}"
        answer = self._ask(name, "memory", request, str, helper)
        if answer.problem:
            raise CheckFailed(
                f"{name}: {answer.problem}. Under helpers.{helper}, raise max_output_tokens or "
                "name another model."
            )
        return Check(name=name, passed=True, detail="it answers the memory's first request")

    def _validate(self, text: str) -> None:
        """A lookup is as good a reply as a press."""
        if not layout_of(self._plan).query(text, self._contract.schema):
            self._contract.parse(text)

    def _ask(
        self,
        check: str,
        purpose: Purpose,
        request: Request,
        validate: Validator,
        helper: str | None = None,
    ) -> CallFinished:
        step = next(self._steps)
        seed = derive_seed(self._plan.trials.seed, "live", step)
        try:
            return self._caller.ask(step, purpose, request, seed, validate, helper)
        except Halted as halt:
            raise CheckFailed(f"{check}: {halt}") from None
        except Stopped as stop:
            if stop.reason == "COST_BUDGET_EXHAUSTED":
                raise CheckFailed(
                    f"{check}: the cap is reached, since {stop.detail}. Lower "
                    "model.max_output_tokens, or raise the study's cap if you have set one."
                ) from None
            raise CheckFailed(
                f"{check}: the server keeps failing. Check it, then try again. {stop.detail}"
            ) from None


def _has_passwords(answer: CallFinished) -> bool:
    return all(word in (answer.text or "").lower() for word in PASSWORDS)


def _reply_advice(answer: CallFinished) -> str:
    if answer.outcome == "truncated":
        return "Raise model.max_output_tokens, or lower model.reasoning_effort."
    return "Use a server that enforces the schema, a simpler memory or another model."


def _cost_text(answers: list[CallFinished]) -> str:
    """What a decision used, on average."""
    costs = [answer.cost.total for answer in answers if answer.cost.total is not None]
    text = f"a decision costs ${fmean(costs):.4f}" if costs else "a decision's cost is unknown"
    inputs = [answer.usage.input for answer in answers if answer.usage.input is not None]
    outputs = [answer.usage.output for answer in answers if answer.usage.output is not None]
    if inputs and outputs:
        text += f" ({fmean(inputs):,.0f} tokens in and {fmean(outputs):,.0f} out)"
    return text


def _screen_with_a_name(plan: Plan, seed: int) -> tuple[Screenshot, str]:
    """A screen of Courier's `errands` at the study's scale, and the name that it gives."""
    game = load_game("courier")
    environment = Environment(game="courier", scenario="errands")
    scenario = game.scenario(environment)
    rom = game.cartridge(environment, seed, None)
    with Emulator(rom) as emulator:
        game.boot(emulator, rom, False)
        console = game.console(emulator, rom, game.timing, scenario)
        for _ in range(scenario.max_actions):
            for name in console.oracle.read().cues.values():
                frame = emulator.frame()
                return Screenshot(frame.sha256, frame.png(plan.environment.scale)), name
            console.press("A")
    raise CheckFailed("live: Courier showed no name to read.")


def _largest_prompt_chars(plan: Plan, condition: PlannedCondition) -> int:
    """The length of a decision's text when its window and its memory are at their caps."""
    chars = len(condition.prompt) + len(condition.reply_schema) + NOTICE_CHARS
    claims = compact([milestone.id for milestone in plan.scenario.milestones])
    chars += plan.agent.window_decisions * (WINDOW_DECISION_CHARS + len(claims))
    if own_cap := memory_traits(condition.memory).own_cap:
        chars += getattr(plan.agent, own_cap) * (PAST_REPLY_CHARS + len(claims))
    elif condition.has_store:
        chars += plan.agent.memory_max_chars
    if offers_lookups(condition.reply_schema):
        chars += plan.agent.max_lookups * LOOKUP_CHARS
    return chars


def _most_pictures(plan: Plan, condition: PlannedCondition, sample: Sample) -> int:
    """How many screenshots a condition's memory can add to a request."""
    if sample.has_pictures:
        return caps_for(condition.memory, plan.agent).images
    return 0


def _password_question(plan: Plan, chars: int, picture: Screenshot, added: int = 0) -> Request:
    """A request with this much filler, and a password at its start, its middle and its end.

    It has the window's pictures, and `added` more.
    """
    half = "".join(islice(cycle(FILLER), chars // 2 // len(FILLER[0])))
    first, second, third = PASSWORDS
    text = (
        f"The first password is {first}. {half}\nThe second password is {second}. {half}\n"
        f"The third password is {third}. Give all three passwords."
    )
    pictures = (picture,) * (plan.agent.window_frames + added)
    return replace(layout_of(plan).question(text), images=pictures)


def _distinct_conditions(samples: Samples) -> list[PlannedCondition]:
    """The first condition with each model and memory, where either makes real calls."""
    distinct: dict[tuple[str, str], PlannedCondition] = {}
    for condition in samples.plan.conditions:
        if has_workspace(condition.model):
            continue
        calls_helpers = condition.helpers and samples.of(condition).helper_requests
        if condition.model.provider != "scripted" or calls_helpers:
            key = (condition.model.model_dump_json(), memory_key(condition))
            distinct.setdefault(key, condition)
    return list(distinct.values())


def _largest_of_each_model(
    samples: Samples, conditions: list[PlannedCondition]
) -> list[PlannedCondition]:
    """For each model, the condition that can send it the longest prompt."""

    def size(condition: PlannedCondition) -> int:
        pictures = _most_pictures(samples.plan, condition, samples.of(condition))
        chars = _largest_prompt_chars(samples.plan, condition)
        return chars + PICTURE_CHARS * pictures

    by_size = sorted(conditions, key=size)
    return list({condition.model.model_dump_json(): condition for condition in by_size}.values())


def _cap(root: Path, samples: Samples, conditions: list[PlannedCondition]) -> float:
    """The live check's own cap, or what is left under the user's if that is less."""
    plan = samples.plan

    def worst_case(request: Request, planned: PlannedCondition | PlannedHelper) -> float:
        tokens = input_bound(request, planned.model, plan.environment.scale)
        if planned.price:
            return cost_bound(tokens, planned.model, planned.price)
        return 0

    cap = 0.0
    for condition in conditions:
        sample = samples.of(condition)
        cap += DOLLARS
        for name, request in sample.helper_requests.items():
            cap += worst_case(request, condition.helpers[name])
        if condition.model.provider == "scripted":
            continue
        cap += dearest_reserve(plan, condition, sample)
        # With pictures from memory, the largest prompt can dwarf any in the sample.
        if pictures := _most_pictures(plan, condition, sample):
            chars = _largest_prompt_chars(plan, condition)
            largest = _password_question(plan, chars, Screenshot("", b""), pictures)
            cap += sum(PROMPT_SHARES) * worst_case(largest, condition)
    if whole := users_cap(root):
        cap = min(cap, max(0, whole.dollars - sum(spent_so_far(root).values())))
    return cap
