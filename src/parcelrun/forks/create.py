"""Writes a fork: a new study that plays on from one step of a trial, with edited memory."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML

from parcelrun import limits
from parcelrun.errors import BadInput
from parcelrun.evidence.bundle import opened
from parcelrun.evidence.context import Steps, apply_changes
from parcelrun.evidence.events import Edit, Entry, Forked, MemoryChange, TrialStarted, sha256
from parcelrun.evidence.files import write_whole
from parcelrun.evidence.plan import EDITED, INTACT, Fork, Plan, PlannedCondition, Slot
from parcelrun.evidence.study import LOCAL, MANIFEST, PROMPT, SAVE, START, Study
from parcelrun.evidence.trace import EVENTS, RAW, Trace
from parcelrun.evidence.trial import Trial
from parcelrun.forks.records import (
    INHERITED_REPLIES,
    INHERITED_ROM,
    INHERITED_TRACE,
    ORIGIN,
    Origin,
    moment_of,
)
from parcelrun.games.registry import load_game
from parcelrun.games.starts import (
    local_rom_path,
    local_text,
    pair_rom,
    read_rom,
    read_save,
    replay_start,
)
from parcelrun.manifest.load import validate
from parcelrun.manifest.model import ModelSettings
from parcelrun.manifest.study import Manifest
from parcelrun.memory.facts import Fact
from parcelrun.memory.registry import caps_for, make_memory
from parcelrun.models.errors import redact
from parcelrun.plugins.files import plugin_files
from parcelrun.plugins.load import use_plugin_folder
from parcelrun.study.create import new_folder
from parcelrun.study.planning import draft_plan, read_template
from parcelrun.verify.study import verify

MOST_KEYS_LISTED = 40
HEADER = """\
# A fork: every trial starts at one step of an earlier trial. The folder fork/ holds that trial's
# steps and any edit of memory, which is all that sets the conditions of `design: same` apart.
# You may change trials, the budget, the hypothesis and the models' settings.
# The budget counts from the fork on.
"""


@dataclass(frozen=True)
class WantedEdit:
    """What the user asked to change in the store."""

    wipe: bool
    forget: Sequence[str]
    contents: Mapping[str, object]  # the new content of each entry, by its key

    def __bool__(self) -> bool:
        return bool(self.wipe or self.forget or self.contents)


@dataclass(frozen=True)
class ForkOptions:
    """Where to fork, and what to change there."""

    trial: str
    step: int
    pairs: int | None
    edit: WantedEdit
    model: ModelSettings | None  # that plays `edited`; null for the parent's
    rom: Path | None
    save: Path | None


def create_fork(source: Path, root: Path, options: ForkOptions) -> None:
    """Write a fork of a study or bundle into `root`. Raises BadInput, and leaves nothing there."""
    with new_folder(root, undone_by=BaseException):
        with opened(source) as folder:
            files = _files(Study(folder), root.resolve().name, options)
        for name, data in files.items():
            write_whole(root / name, data)
        start = draft_plan(root).start
        if start:
            replay_start(root, start, read_rom(_rom_path(root, options)))


def _files(study: Study, name: str, options: ForkOptions) -> dict[str, bytes]:
    """The contents of each file of the fork, by its name."""
    if study.blind:
        raise BadInput(
            "The study is blind, and a fork names its trial's model and memory. "
            "Finish labelling and run `parcelrun unblind` first."
        )
    slot = study.find(options.trial)
    trial = study.trial(slot)
    _require_step(trial, options)
    files = {INHERITED_TRACE: _lines_before(trial, options.step)}
    origin = _origin(study, slot, trial, options.step, files[INHERITED_TRACE])
    origin.require_playable()
    if replies := _helper_replies(trial, options):
        files[INHERITED_REPLIES] = replies
    files[MANIFEST] = _manifest(origin, name, options)
    verify(study, options.trial, options.rom)  # before any of its plug-ins' code is run
    use_plugin_folder(study.root)
    files |= _game_files(study, slot, options)
    store = Steps(trial, study.plan.agent).store_before(options.step)
    edit = make_edit(options.edit, study.plan, slot.condition, store)
    origin = origin.model_copy(update={"fork": origin.fork.model_copy(update={"edit": edit})})
    files[ORIGIN] = (origin.model_dump_json(indent=1) + "\n").encode()
    files[PROMPT] = origin.template.encode()
    for path in plugin_files(study.root, [slot.condition], study.plan.environment.game):
        files[path.relative_to(study.root).as_posix()] = path.read_bytes()
    return files


def _require_step(trial: Trial, options: ForkOptions) -> None:
    first = trial.first_step
    if not trial.own_decisions:
        raise BadInput(f"{options.trial} has made no decision, so it has no step to fork from.")
    if not first <= options.step < trial.step:
        is_inherited = 0 <= options.step < first
        advice = " To fork from an earlier one, fork its parent." if is_inherited else ""
        raise BadInput(
            f"{options.trial} played steps {first} to {trial.step - 1}, so --step {options.step} "
            f"is not one of them.{advice}"
        )


def _lines_before(trial: Trial, step: int) -> bytes:
    """A trial's trace as it stood before anything was asked at this step."""
    lines = []
    events = Trace(trial.trace.path, EVENTS).read()
    with trial.trace.path.open("rb") as file:
        for event, line in zip(events, file, strict=False):
            if event.step >= step and not isinstance(event, TrialStarted | Forked):
                break
            lines.append(line)
    return b"".join(lines)


def _origin(study: Study, slot: Slot, trial: Trial, step: int, lines: bytes) -> Origin:
    """The origin of a fork with no edit."""
    fork = Fork(
        experiment_id=study.plan.experiment_id,
        study_sha256=study.sha256,
        trial=slot.id,
        trace_sha256=sha256(lines),
        moment=moment_of(trial, step),
        edit=None,
    )
    scored = study.plan.model_copy(update={"fork": fork}).scored()
    if study.plan.scenario.milestones and not scored.scenario.milestones:
        raise BadInput(f"At step {step} no milestone is left to reach. Choose an earlier step.")
    one_trial = {"conditions": [slot.condition], "schedule": [slot.pair], "checks": []}
    return Origin(
        parent=study.plan.model_copy(update=one_trial),
        template=read_template(study.root),
        core=study.hashes.core,
        fork=fork,
    )


def _helper_replies(trial: Trial, options: ForkOptions) -> bytes:
    """The raw replies of helper models, which the memory needs to build its state again."""
    wanted = set()
    for call in [*trial.inherited_helper_calls, *trial.helper_calls]:
        if call.answer and call.started.purpose == "memory" and call.started.step < options.step:
            wanted.add(call.answer.raw_sha256)
    found = {}
    if wanted and (trial.folder / RAW).exists():
        with (trial.folder / RAW).open("rb") as file:
            for line in file:
                body = line.rstrip(b"\n")
                if sha256(body) in wanted:
                    found[sha256(body)] = body + b"\n"
    if len(found) < len(wanted):
        raise BadInput(
            f"The memory of {options.trial} needs its helper models' recorded replies to play on, "
            "and they are not here. A bundle leaves them out: fork the study's own folder."
        )
    return b"".join(found.values())


def _game_files(study: Study, slot: Slot, options: ForkOptions) -> dict[str, bytes]:
    """A generated game's cartridge, or else the start and the way to the user's ROM."""
    start = study.plan.start
    if start is None:
        if options.rom or options.save:
            raise BadInput("This game needs no ROM or save: the study holds its cartridge.")
        return {INHERITED_ROM: pair_rom(study, slot.pair)}
    files = {
        START: (start.model_dump_json() + "\n").encode(),
        LOCAL: local_text(_rom_path(study.root, options)).encode(),
    }
    if start.save_sha256:
        path = options.save or study.root / SAVE
        if not path.exists():
            raise BadInput("The study starts from a save, which is not here: give --save FILE.")
        files[SAVE] = load_game(study.plan.environment.game).check_save(read_save(path))
    return files


def _rom_path(root: Path, options: ForkOptions) -> Path:
    path = options.rom or local_rom_path(root)
    if path is None:
        raise BadInput("A fork of this study needs your own ROM: give --rom FILE.")
    return path


def _manifest(origin: Origin, name: str, options: ForkOptions) -> bytes:
    """The parent's settings, with two conditions and what is left of its budget."""
    parent = origin.parent
    played = parent.conditions[0]
    if options.model and options.edit:
        raise BadInput("A comparison varies one thing: give --model or an edit of memory.")
    if options.model == played.model:
        raise BadInput(f"--model is the model that played {options.trial}. Leave it out.")
    conditions = []
    for id, model in {INTACT: played.model, EDITED: options.model or played.model}.items():
        condition = played.model_dump(include={"memory", "memory_options"})
        conditions.append({"id": id, **condition, "model": _spelt_out(model)})
    budget = parent.budget.model_dump(exclude_none=True)  # money and time start anew
    budget["max_actions"] = parent.last_action - origin.fork.moment.actions
    budget["max_decisions"] = parent.last_decision - origin.fork.moment.decisions
    data = {
        "experiment_id": name,
        "design": "models" if options.model else "same",
        "trials": {"seed": parent.trials.seed, "max_reruns": parent.trials.max_reruns},
        "budget": budget,
        "analysis": {
            "primary_metric": parent.primary_metric,
            "loop_threshold": parent.analysis.loop_threshold,
        },
        "conditions": conditions,
        "helpers": {id: _spelt_out(helper.model) for id, helper in played.helpers.items()},
        "environment": parent.environment.model_dump(mode="json", exclude_defaults=True),
        "agent": parent.agent.model_dump(mode="json"),
    }
    settings = validate(data, Manifest, f"The settings of {options.trial}")
    pairs = settings.trials.pairs if options.pairs is None else options.pairs
    data["trials"] = settings.trials.model_dump() | {"pairs": pairs}
    validate(data, Manifest, "--pairs")
    text = io.BytesIO()
    YAML().dump(data, text)
    return HEADER.encode() + text.getvalue()


def _spelt_out(model: ModelSettings) -> dict[str, Any]:
    return model.model_dump(mode="json", exclude_none=True)


def make_edit(
    wanted: WantedEdit, plan: Plan, condition: PlannedCondition, store: dict[str, Entry]
) -> Edit | None:
    """The changes to this store, or null if none is wanted. Raises BadInput."""
    if not wanted:
        return None
    if wanted.wipe:
        if wanted.forget or wanted.contents:
            raise BadInput("--wipe removes every entry, so give no --forget or --set with it.")
        if not store and not condition.stateful:
            raise BadInput("The store is empty at this step, so --wipe would change nothing.")
        return Edit(wipe=True, changes=[MemoryChange(operation="forget", key=key) for key in store])
    if condition.stateful:
        raise BadInput(
            f"{condition.memory} keeps state outside the store, where one entry cannot be edited. "
            "Use --wipe or --model."
        )
    changes = []
    for key in dict.fromkeys(wanted.forget):
        _require_key(store, key)
        if key in wanted.contents:
            raise BadInput(f"The entry '{key}' is given to both --forget and --set.")
        changes.append(MemoryChange(operation="forget", key=key))
    for key, content in wanted.contents.items():
        _require_key(store, key)
        entry = _with_content(key, store[key], content)
        changes.append(MemoryChange(operation="set", key=key, entry=entry))
    edited = dict(store)
    apply_changes(edited, changes)
    ended = _ended_conflicts(edited, set(wanted.forget))
    apply_changes(edited, ended)
    _require_readable(plan, condition, edited)
    return Edit(wipe=False, changes=changes + ended)


def _require_key(store: dict[str, Entry], key: str) -> None:
    if key in store:
        return
    keys = list(store)[:MOST_KEYS_LISTED]
    if len(store) > len(keys):
        keys.append(f"and {len(store) - len(keys)} more, which `parcelrun view` shows")
    held = f"Its keys are: {', '.join(keys)}" if keys else "It is empty"
    raise BadInput(f"The store has no entry '{key}' at this step. {held}.")


def _with_content(key: str, old: Entry, content: object) -> Entry:
    """The entry with new content. It keeps its screenshot and the memory's bookkeeping."""
    try:
        new = Entry.model_validate(old.model_dump() | {"content": content})
        size = len(new.text.encode())
    except (ValidationError, UnicodeEncodeError):
        raise BadInput(f"--set {key} takes a JSON object, such as it has: {old.text}") from None
    if size > limits.MANIFEST_BYTES:
        raise BadInput(f"--set {key} is over the limit of {limits.MANIFEST_BYTES:,} bytes.")
    if old_fact := Fact.parse(old.content):
        new_fact = Fact.parse(new.content)
        if new_fact is None:
            raise BadInput(f"--set {key} takes the whole fact, such as it has: {old.text}")
        if new_fact.id != old_fact.id:  # the agent would cite an id that its memory does not know
            raise BadInput(f"--set {key} must keep the fact_id, as it has it: {old.text}")
    if new.content == old.content:
        raise BadInput(f"--set {key} would change nothing: the entry already has that content.")
    if redact(new.text, None) != new.text:
        raise BadInput(f"--set {key} names your home folder, and the edit is published.")
    return new


def _ended_conflicts(edited: dict[str, Entry], forgotten: set[str]) -> list[MemoryChange]:
    """Changes that keep each fact from naming a forgotten one as its rival."""
    ended = []
    for key, entry in edited.items():
        fact = Fact.parse(entry.content)
        if fact and forgotten.intersection(fact.conflicts_with):
            rivals = tuple(id for id in fact.conflicts_with if id not in forgotten)
            content = replace(fact, conflicts_with=rivals).content()
            unmarked = Entry(content=content, hidden=entry.hidden, screenshot=entry.screenshot)
            ended.append(MemoryChange(operation="conflict", key=key, entry=unmarked))
    return ended


def _require_readable(plan: Plan, condition: PlannedCondition, edited: dict[str, Entry]) -> None:
    """The memory must be able to show the edited store within the caps."""
    memory = make_memory(condition, plan.agent)
    try:
        shown = [edited[key] for key in memory.read(edited)]
    except Exception as error:  # a memory may count on the shape of what it wrote
        raise BadInput(f"{condition.memory} cannot read the edited store: {error!r}.") from None
    if not caps_for(condition.memory, plan.agent).hold(shown):
        raise BadInput("The edited memory is larger than the study's caps allow. Shorten it.")
