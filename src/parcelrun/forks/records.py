"""What a fork inherits from the trial that it continues, and the checks of that.

Each trial of a fork begins with the very lines of its parent's trace, up to a `forked` record.
From there it is played as any interrupted trial is resumed.
"""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from pydantic import ValidationError

from parcelrun import limits
from parcelrun.agent.layouts import layout_of
from parcelrun.emulator import core_version
from parcelrun.errors import BadInput, CheckFailed
from parcelrun.evidence.events import Digest, Forked, Json, Record, delivery_id, derive_seed, sha256
from parcelrun.evidence.files import drafting, file_sha256, write_whole
from parcelrun.evidence.plan import (
    EDITED,
    INTACT,
    Check,
    Fork,
    Moment,
    Pair,
    Plan,
    PlannedCondition,
    Slot,
    balanced_order,
)
from parcelrun.evidence.study import MANIFEST, PROMPT, Study
from parcelrun.evidence.trace import EVENTS, RAW, TRACE, Trace, unchained
from parcelrun.evidence.trial import Trial
from parcelrun.games.console import Console
from parcelrun.manifest.load import STORED
from parcelrun.manifest.model import BOOKKEEPING, ModelSettings, hardware_of
from parcelrun.memory.registry import can_play
from parcelrun.version import VERSION

_FOLDER = "fork"
ORIGIN = f"{_FOLDER}/origin.json"
INHERITED_TRACE = f"{_FOLDER}/{TRACE}"
INHERITED_REPLIES = f"{_FOLDER}/{RAW}"  # of helper models, for a memory that must be replayed
INHERITED_ROM = f"{_FOLDER}/world.gba"  # only ever of a generated game
# The settings that say how a model is reached and billed. A fork keeps all the others.
SERVING = ("base_url", *BOOKKEEPING)


class Origin(Record):
    """fork/origin.json: what a fork takes from its parent, which its manifest cannot change."""

    parent: Plan  # with only the condition and the pair of the forked trial
    template: str  # the parent's prompt file
    core: str
    fork: Fork
    code: dict[str, Digest] = {}  # the hash of each plug-in file, where it was recorded

    def require_playable(self) -> None:
        """Raise BadInput unless this release has the parent's core, layout and memory system."""
        layout_of(self.parent)
        condition = self.parent.conditions[0]
        if self.core != core_version():
            raise BadInput(
                f"{self.fork.trial} ran on {self.core}, and this is {core_version()}. "
                "A fork needs the same emulator."
            )
        if not can_play(condition):
            raise BadInput(
                f"{self.fork.trial} played with {condition.memory}@{condition.policy_version}, "
                "which this release does not have, so it cannot play on unchanged. Play the "
                "study again with `parcelrun init NEW --from DIR`, and fork that."
            )


def read_origin(root: Path) -> Origin:
    """The origin of the fork in this folder. Raises BadInput or CheckFailed if it cannot play."""
    text = limits.read_limited(root / ORIGIN, limits.WHOLE_FILE_BYTES, "record")
    try:
        origin = Origin.model_validate_json(text, context=STORED)
    except ValidationError:
        raise BadInput(f"{root / ORIGIN} is damaged. Make the fork again.") from None
    origin.require_playable()
    _inherited_lines(root, origin.fork)
    for name, digest in origin.code.items():
        if not (root / name).is_file() or file_sha256(root / name) != digest:
            raise BadInput(
                f"A fork plays on as its parent did, so {name} cannot be changed. "
                "Restore it, or make the fork again."
            )
    return origin


def continuing(origin: Origin, written: Plan, template: str) -> Plan:
    """The plan that a fork's manifest gives, with its parent's rules, wording and world."""
    if changed := _departures(origin, written, template):
        raise BadInput(
            f"A fork plays on as its parent did, so {', '.join(changed)} cannot be changed. Its "
            f"{MANIFEST} may change trials, the budget, the hypothesis and a model's "
            f"{', '.join(SERVING)}."
        )
    parent = origin.parent
    wording = parent.conditions[0].model_dump(include={"prompt", "reply_schema", "policy_version"})
    pairs = []  # they share one start, and differ in the seed of their sampling
    for number in range(1, written.trials.pairs + 1):
        seed = derive_seed(written.trials.seed, "fork", number)
        own = {"number": number, "seed": seed, "order": balanced_order([INTACT, EDITED], number)}
        pairs.append(parent.schedule[0].model_copy(update=own))
    inherited = {
        "design": "memory" if origin.fork.edit else written.design,
        "conditions": [each.model_copy(update=wording) for each in written.conditions],
        "rules": parent.rules,
        "scenario": parent.scenario,
        "start": parent.start,
        "schedule": pairs,
        "fork": origin.fork,
    }
    return written.model_copy(update=inherited)


def _departures(origin: Origin, written: Plan, template: str) -> list[str]:
    """The settings that must be as the fork was made, and are not."""
    parent = origin.parent
    played = parent.conditions[0]
    intact = written.conditions[0]
    memories = [(each.memory, each.memory_options) for each in written.conditions]
    holds = {
        PROMPT: template == origin.template,
        "environment": written.environment == parent.environment,
        "agent": written.agent == parent.agent,
        "budget.stop_on_loop": written.budget.stop_on_loop == parent.budget.stop_on_loop,
        "analysis.loop_threshold": (
            written.analysis.loop_threshold == parent.analysis.loop_threshold
        ),
        # The parent's prompt tells the agent how it is scored.
        "analysis.primary_metric": written.primary_metric == parent.primary_metric,
        "analysis.raters": not written.analysis.raters,
        "design": written.design == "same" or not origin.fork.edit,
        "the conditions' ids": [each.id for each in written.conditions] == [INTACT, EDITED],
        "memory": all(memory == (played.memory, played.memory_options) for memory in memories),
        "the helper models": _helpers(intact) == _helpers(played),
    }
    before = _replying(played.model)
    for name, value in _replying(intact.model).items():
        holds[f"model.{name} of {INTACT}"] = value == before[name]
    return [name for name in holds if not holds[name]]


def _replying(model: ModelSettings) -> Json:
    """The settings that can change a reply."""
    return model.model_dump(exclude=set(SERVING))


def _helpers(condition: PlannedCondition) -> dict[str, Json]:
    return {id: _replying(helper.model) for id, helper in condition.helpers.items()}


def fork_files(root: Path) -> list[Path]:
    """The files that a study has of its parent. None unless it is a fork."""
    names = (ORIGIN, INHERITED_TRACE, INHERITED_REPLIES, INHERITED_ROM)
    return [root / name for name in names if (root / name).is_file()]


def _inherited_lines(root: Path, fork: Fork) -> bytes:
    """The lines with which each trial of a fork begins. Raises CheckFailed if they changed."""
    path = root / INHERITED_TRACE
    lines = path.read_bytes() if path.is_file() else b""
    if sha256(lines) != fork.trace_sha256:
        raise CheckFailed(f"{INHERITED_TRACE}: changed or missing since the fork was made")
    return lines


def inherited_rom(root: Path, pair: Pair) -> bytes:
    """The generated cartridge on which the parent played. Raises BadInput if it is damaged."""
    rom = limits.read_limited(root / INHERITED_ROM, limits.ROM_BYTES, "ROM")
    if sha256(rom) != pair.rom_sha256:
        raise BadInput(f"{root / INHERITED_ROM} is damaged. Make the fork again.")
    return rom


def check_inherited_presses(root: Path, console: Console) -> Check:
    """From the parent's start, they must lead through the recorded frames and readings."""
    for step, _, action in Trial(root / _FOLDER).actions():
        if console.press(action.button) != action:
            raise CheckFailed(f"fork: the game departs from the parent's trace at step {step}.")
    return Check(name="fork", passed=True, detail="the inherited presses replay as recorded")


def served_to_parent(study: Study) -> Iterator[tuple[ModelSettings, str]]:
    """Each model that a fork keeps, with the id under which it answered in the inherited steps."""
    for call in Trial(study.root / _FOLDER).all_calls if study.plan.fork else []:
        if call.answer and call.answer.served_model:
            intact = study.plan.condition(INTACT)
            asked = intact.helpers.get(call.started.helper or "", intact)
            yield asked.model, call.answer.served_model


def moment_of(trial: Trial, step: int) -> Moment:
    """How far a trial had got before one of its steps."""
    lost = sum(len(trial.lost_at(earlier)) for earlier in range(step))
    presses = 0
    reached = []
    met = set()
    picked: set[str] = set()
    open_choice = None
    for at, _, action in trial.actions():
        if at >= step:
            break
        presses += 1
        reached += [each.milestone for each in action.reached]
        picked.update(action.reading.picks)
        choice = action.reading.choice
        # A choice that takes a walk stays open until the pick; one of a press can also pass.
        open_choice = choice.secret if choice and choice.options else None
        if action.reading.day:  # a day's delivery passes in the same way
            open_choice = delivery_id(action.reading.day)
        if open_choice:
            met.add(open_choice)
    return Moment(
        step=step,
        actions=presses + lost,
        decisions=step + lost,
        reached=reached,
        closed_choices=sorted(picked | (met - {open_choice})),
    )


def inherit(study: Study, slot: Slot) -> None:
    """Write the parent's steps and the edit as a trial's trace, in one go, if it has none yet."""
    fork = study.plan.fork
    folder = study.folder(slot)
    if fork is None or (folder / TRACE).exists():
        return
    if (study.root / INHERITED_REPLIES).exists():
        write_whole(folder / RAW, (study.root / INHERITED_REPLIES).read_bytes())
    forked = Forked(
        step=fork.moment.step,
        trial=slot.id,
        study_sha256=study.sha256,
        version=VERSION,
        hardware=hardware_of(slot.condition.model),
        edit=fork.edit_for(slot.condition),
    )
    with drafting(folder / TRACE) as draft, closing(Trace(draft, EVENTS)) as trace:
        draft.write_bytes(_inherited_lines(study.root, fork))
        for _ in trace.read():  # to the end of the hash chain
            pass
        trace.append(forked)


def fork_problems(study: Study, slot: Slot, trial: Trial) -> Iterator[str]:
    """Where a trial's start as a fork departs from the plan. Its steps are checked with its own."""
    fork = study.plan.fork
    if fork is None:
        if trial.forks:
            yield "the trace sets earlier steps aside as inherited, but the study is no fork"
        return
    lines = _inherited_lines(study.root, fork)
    with trial.trace.path.open("rb") as file:
        is_inherited = file.read(len(lines)) == lines
        following = file.readline()
    if not (is_inherited and trial.forks and following.endswith(b"\n")):
        yield f"the trace does not begin with the lines of {INHERITED_TRACE}"
        return
    forked = trial.forks[-1]
    if EVENTS.validate_json(unchained(following)) != forked:
        yield f"the trace inherits more than the lines of {INHERITED_TRACE}"
    parent = trial.parent
    if not parent or (parent.trial, parent.study_sha256) != (fork.trial, fork.study_sha256):
        yield "the inherited steps are of another trial than the fork names"
    if moment_of(trial, forked.step) != fork.moment:
        yield "the inherited steps do not lead to the moment that the fork names"
    if forked.edit != fork.edit_for(slot.condition):
        yield "the edit of memory is not the planned one"
