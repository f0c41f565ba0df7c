"""Rebuilds a decision's request with edited memory, to ask it or to verify its record.

Verifying runs none of a study's own code. The edits are checked only at the version that made
them, and a reply's validity only at the version of the memory that played. All else holds for ever.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from parcelrun.agent.contract import Contract, InvalidReply, make_contract
from parcelrun.agent.layouts import layout_of, recorded_reply
from parcelrun.errors import BadInput, ParcelrunError
from parcelrun.evidence.context import Steps, StepView
from parcelrun.evidence.events import (
    NEVER_SHOWN,
    CallFinished,
    Closed,
    Entry,
    TargetFact,
    derive_seed,
)
from parcelrun.evidence.integrity import SUMS, read_sums
from parcelrun.evidence.plan import Plan, Slot
from parcelrun.evidence.study import Study
from parcelrun.evidence.trace import TRACE, Call
from parcelrun.memory.registry import can_rerun, make_memory, memory_traits
from parcelrun.models.protocol import Request
from parcelrun.probes.plan import (
    PLAN,
    PROBES,
    VERSION,
    AnswerKey,
    Memory,
    ProbeOptions,
    ProbePlan,
    ProbePoint,
    ProbeSet,
    Target,
    probe_sets,
    variants,
    with_content,
)
from parcelrun.verify.calls import call_problems

INSTEAD = "To probe one decision of any study, give --trial, --step and --entry."
LISTED = 64  # entries in a message
FOUND_BY = "found_by"  # in `Entry.hidden`: the number of a lookup, from 1, or 0 for a read


@dataclass
class ProbeRequests:
    """The points of a set, and their requests."""

    study: Study
    points: list[ProbePoint] = field(default_factory=list)
    by_hash: dict[str, Request] = field(default_factory=dict)  # with no pictures loaded

    def add(
        self, slot: Slot, view: StepView, edits: Mapping[str, Memory], key: AnswerKey | None
    ) -> None:
        """Add a point, with one request for each edit of what memory showed.

        A probe answers no lookup, so the request says that none is left.
        """
        layout = layout_of(self.study.plan)
        prompts = {}
        for variant, memory in edits.items():
            places = defaultdict(list)
            for entry in memory:  # one that an edit added goes last of all
                places[entry.hidden.get(FOUND_BY, len(view.lookups))].append(entry)
            lookups = []
            for number, lookup in enumerate(view.lookups, start=1):
                lookups.append(lookup.model_copy(update={"found": places[number]}))
            request = layout.decision(
                slot.condition, view.window, places[0], lookups, must_press=True
            )
            self.by_hash[request.sha256] = request
            prompts[variant] = request.sha256
        point = ProbePoint(
            trial=slot.id,
            pair=slot.pair.number,
            condition=slot.condition.id,
            step=view.step,
            stake=key,
            prompts=prompts,
        )
        self.points.append(point)


def build_requests(study: Study, options: ProbeOptions, slots: list[Slot]) -> ProbeRequests:
    """The requests that these options ask for, in these trials."""
    requests = ProbeRequests(study)
    for slot in slots:
        if slot.condition.model.is_outside:
            raise BadInput(
                "A probe asks one request again, and an outside agent builds its own requests. "
                "To test its files, use `parcelrun fork` with --wipe, --forget or --set."
            )
        if options.target:
            _add_target(study, slot, options.target, requests)
        else:
            _add_choices(study, slot, options, requests)
    if requests.points and not requests.by_hash:
        raise BadInput(
            "No choice has such a variant: a screenshot in memory shows its answer, or its kind "
            "of question allows none (see docs/explain-a-failure.md). Ask for another --variant."
        )
    return requests


def eligible(study: Study) -> list[Slot]:
    """Each trial with a store, in each complete pair. How well it went plays no part."""
    choices = study.plan.scenario.choices
    if not (choices and choices.after_night):
        raise BadInput(
            "Only Courier's errands and season have choices that one press after a night decides. "
            f"Make such a study with: parcelrun init NEW --scenario errands. {INSTEAD}"
        )
    if choices.cue == "visible":
        raise BadInput(f"With cue: visible the screen gives each answer away. {INSTEAD}")
    slots = [slot for slot in study.counted_slots() if slot.condition.has_store]
    if not slots:
        raise BadInput(
            "No complete pair has a trial with a store to edit. Give a condition a memory such "
            "as facts, and finish the run."
        )
    return slots


def probed_slots(study: Study, plan: ProbePlan) -> list[Slot]:
    """The trials that a stored set asks about."""
    trials = {point.trial for point in plan.points}
    return [slot for slot in study.slots() if slot.id in trials]


def _add_choices(study: Study, slot: Slot, options: ProbeOptions, requests: ProbeRequests) -> None:
    """The first decision after each night: its working window and goal are empty."""
    if study.plan.fork:
        raise BadInput(
            "The pairs of a fork share their choices, so they are no sample to probe. "
            "Probe its parent, or one decision with --trial and --step."
        )
    trial = study.trial(slot)
    targets = {target.id: target for target in trial.started.secrets} if trial.started else {}
    cue_frames = defaultdict(set)  # by target fact or question
    as_fact = memory_traits(slot.condition.memory).stores_facts
    probed = set()
    for view in Steps(trial, study.plan.agent):
        for id in view.seen.cues:
            cue_frames[id].add(view.decision.frame_before)
        choice = view.seen.choice
        if view.seen.boundary != "night" or choice is None or choice.secret in probed:
            continue
        id = choice.secret
        probed.add(id)
        asked = choice.question or targets[id]
        options_shown = asked.options if isinstance(asked, TargetFact) else choice.options.values()
        wrong = [name for name in options_shown if name not in (asked.answer, NEVER_SHOWN)]
        decoy = wrong[derive_seed(slot.pair.seed, id, "decoy") % len(wrong)]
        edits = variants(list(_entries_shown(view).values()), asked, decoy, as_fact, cue_frames[id])
        wanted: dict[str, Memory] = {
            name: edits[name] for name in options.variants if name in edits
        }
        key = AnswerKey(options=choice.options, answer=asked.answer, decoy=decoy)
        requests.add(slot, view, wanted, key)


def _add_target(study: Study, slot: Slot, target: Target, requests: ProbeRequests) -> None:
    trial = study.trial(slot)
    if trial.stop is None:
        raise BadInput(f"{slot.id} is unfinished. Resume the run, or abort the trial, first.")
    if target.step >= len(trial.decisions):
        raise BadInput(f"{slot.id} has {len(trial.decisions)} decisions; steps count from 0.")
    view = Steps(trial, study.plan.agent)[target.step]
    memory = _entries_shown(view)
    if not memory:
        raise BadInput(
            f"{slot.id} read no memory at step {target.step}. Choose another step or trial."
        )
    if target.entry not in memory:
        listed = "".join(f"\n  {key}  {memory[key].text[:160]}" for key in [*memory][-LISTED:])
        raise BadInput(
            f"Give --entry, one of those that {slot.id} read at step {target.step}:{listed}"
        )
    edits = {
        "intact": [*memory.values()],
        "removed": [entry for key, entry in memory.items() if key != target.entry],
    }
    if target.replacement is not None:
        old = memory[target.entry]
        new = with_content(old, old.content | target.replacement)
        edits["replaced"] = [*(memory | {target.entry: new}).values()]
    requests.add(slot, view, edits, None)


def _entries_shown(view: StepView) -> dict[str, Entry]:
    """Each entry of a step's last request, by a name, and marked with its place in the request."""
    shown = {}
    for key, entry in zip(view.decision.reads, view.memory, strict=False):
        shown[key] = entry.model_copy(update={"hidden": {FOUND_BY: 0}})
    for number, lookup in enumerate(view.lookups, start=1):
        for position, entry in enumerate(lookup.found, start=1):
            marked = entry.model_copy(update={"hidden": {FOUND_BY: number}})
            shown[f"lookup{number}.{position}"] = marked
    return shown


def probe_problems(study: Study, notes: list[str]) -> Iterator[str]:
    """All that is wrong with a study's probe sets. What was not rechecked is added to `notes`."""
    try:
        for probes in probe_sets(study):
            problems = list(_plan_problems(study, probes, notes))
            if not problems:
                problems += _call_problems(study, probes, notes)
                problems += _end_problems(study, probes)
            yield from (f"{PROBES}/{probes.name}/{problem}" for problem in problems)
    except ParcelrunError as error:
        yield str(error)


def _plan_problems(study: Study, probes: ProbeSet, notes: list[str]) -> Iterator[str]:
    plan = probes.plan
    calls = probes.record.calls
    if calls and calls[0].started.time < plan.time:
        yield f"{PLAN}: it was written after the first call"
    if plan.study_sha256 != study.sha256:
        yield f"{PLAN}: it belongs to another study"
        return
    rebuilt = build_requests(study, plan.brief, probed_slots(study, plan)).points
    if rebuilt == plan.points:
        return
    # A target's edits are the user's own, and have no version.
    other_edits = plan.edits_version != VERSION and plan.brief.target is None
    if other_edits and _unedited(rebuilt) == _unedited(plan.points):
        notes.append(
            f"The edited requests of the probe set {probes.name} were not rechecked: version "
            f"{plan.edits_version} of the edits made them, and this release has {VERSION}."
        )
    else:
        yield f"{PLAN}: its questions are not those that the trials and the rule give"


def _unedited(points: list[ProbePoint]) -> list[object]:
    """All of each point that no edit bears on: its place, answer key, variants and intact hash."""
    return [
        (point.model_dump(exclude={"prompts"}), list(point.prompts), point.prompts.get("intact"))
        for point in points
    ]


def _call_problems(study: Study, probes: ProbeSet, notes: list[str]) -> Iterator[str]:
    plan = probes.plan
    price = plan.price.price if plan.price else None
    found = call_problems(
        probes.record, plan.brief.model, price, study.is_bundle, study.hashes.format
    )
    for step, problem in found:
        yield f"{TRACE}, step {step}: {problem}"
    contracts = _contracts(study, probes, notes)
    questions = list(plan.questions())
    last_calls: dict[int, Call] = {}  # by question
    for call in probes.record.calls:
        where = f"{TRACE}, call {call.started.call}"
        step = call.started.step
        # Questions are first asked in their order, and again only after a call that had a fault.
        last = last_calls.get(step)
        is_next = last is None and step == len(last_calls)
        is_retry = last and last.finished and not last.answer
        if step >= len(questions) or not (is_next or is_retry):
            yield f"{where}: a question was skipped, added or asked twice"
            return
        last_calls[step] = call
        if probes.record.end and not call.finished:
            yield f"{where}: it has no result"
        if call.started.purpose != "decision":
            yield f"{where}: a probe set makes no {call.started.purpose} calls"
        question = questions[step]
        if call.started.prompt_sha256 != question.prompt:
            yield f"{where}: the prompt rebuilt from the record is not the one that was sent"
        if call.answer:
            condition = question.point.condition
            is_valid = _is_valid(study.plan, condition, call.answer, contracts.get(condition))
            if is_valid and call.answer.problem is not None:
                yield f"{where}: the reply is wrongly marked as invalid"
            if not is_valid and call.answer.problem is None:
                yield f"{where}: the reply is wrongly marked as valid"


def _contracts(study: Study, probes: ProbeSet, notes: list[str]) -> dict[str, Contract]:
    """By condition, for those whose very memory this release has."""
    contracts = {}
    for id in dict.fromkeys(point.condition for point in probes.plan.points):
        condition = study.plan.condition(id)
        if can_rerun(condition):
            contracts[id] = make_contract(study.plan, make_memory(condition, study.plan.agent))
        else:
            notes.append(
                f"In the probe set {probes.name}, the replies on {id} were not rechecked against "
                "its memory: which of them are invalid was taken as given."
            )
    return contracts


def _is_valid(plan: Plan, condition: str, answer: CallFinished, contract: Contract | None) -> bool:
    """Without a contract, a reply marked invalid is taken to be so."""
    if answer.outcome != "answered":
        return False
    if contract is None:
        reply = recorded_reply(plan, plan.condition(condition), answer.text)
        return answer.problem is None and reply is not None
    try:
        contract.parse(answer.text or "")
    except InvalidReply:
        return False
    return True


def _end_problems(study: Study, probes: ProbeSet) -> Iterator[str]:
    end = probes.record.end
    sums = read_sums(study.root)
    for name in [PLAN, TRACE] if end else [PLAN]:
        if f"{PROBES}/{probes.name}/{name}" not in sums:
            yield f"{name}: not in {SUMS}; if `probe` was killed, run it again"
    finished = isinstance(end, Closed) and not end.given_up
    if finished and len(probes.answers) < probes.plan.calls:
        yield f"{TRACE}: it ends before every question has an answer"
