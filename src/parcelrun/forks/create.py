"""Writes a fork: a new study that plays on from one step of a trial, with edited memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from parcelrun import limits
from parcelrun.errors import BadInput
from parcelrun.evidence.bundle import KeyTest, opened
from parcelrun.evidence.context import Steps, apply_changes
from parcelrun.evidence.events import Edit, Entry, Forked, MemoryChange, TrialStarted, sha256
from parcelrun.evidence.files import write_whole
from parcelrun.evidence.plan import EDITED, INTACT, Fork, Plan, PlannedCondition, Slot
from parcelrun.evidence.study import LOCAL, MANIFEST, PROMPT, SAVE, START, Study, frozen_code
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
from parcelrun.memory.protocol import Store
from parcelrun.models.errors import redact
from parcelrun.models.registry import key_variable
from parcelrun.plugins.files import ImportScan, plugin_names
from parcelrun.plugins.load import use_plugin_folder
from parcelrun.study.create import new_folder, server_of, yaml_text
from parcelrun.study.freezing import require_no_key
from parcelrun.study.planning import draft_plan, read_template
from parcelrun.verify.study import verify

MOST_KEYS_LISTED = 40
NO_REPLIES = (
    "The trial's memory needs its helper models' recorded replies to play on, and they are not "
    "here. A bundle leaves them out: fork the study's own folder."
)
HEADER = """\
# A fork: every trial starts at one step of an earlier trial. The folder fork/ holds that trial's
# steps and any edit of memory, which is all that sets the conditions of `design: same` apart.
# You may change trials, the budget, the hypothesis, and where the models are served.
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
        require_no_key(root)
        start = draft_plan(root).start
        if start:
            replay_start(root, start, read_rom(_rom_path(root, options)))


def refusal(
    study: Study, slot: Slot, step: int, wipe: bool, key: str | None, trial: Trial | None = None
) -> str | None:
    """Why `fork` would refuse to wipe the store, or to edit one entry, at a step. Null if not.

    It runs no plug-in. `trial` is the slot's, if that has been read already.
    """
    trial = trial or study.trial(slot)
    edit = WantedEdit(wipe, [] if wipe or key is None else [key], {})
    options = ForkOptions(study.name(slot), step, None, edit, None, None, None)
    try:
        _require_forkable(study, slot, trial, options)
        store = Steps(trial, study.plan.agent).store_at(step)
        _require_editable(edit, slot.condition, store)
    except BadInput as refused:
        return str(refused)
    return None


def _files(study: Study, name: str, options: ForkOptions) -> dict[str, bytes]:
    """The contents of each file of the fork, by its name."""
    slot = study.find(options.trial)
    trial = study.trial(slot)
    origin = _require_forkable(study, slot, trial, options)
    files = {INHERITED_TRACE: _lines_before(trial, options.step)}
    if replies := _helper_replies(slot, trial, options):
        files[INHERITED_REPLIES] = replies
    files[MANIFEST] = HEADER.encode() + yaml_text(_settings(origin, name, options))
    verify(study, options.trial, options.rom)  # before any of its plug-ins' code is run
    use_plugin_folder(study.code_folder)
    files |= _game_files(study, slot, options)
    store = Steps(trial, study.plan.agent).store_before(options.step)
    edit = make_edit(options.edit, slot.condition, store)
    kept = frozen_code(study.root)
    scan = ImportScan(kept, plugin_names([slot.condition], study.plan.environment.game))
    code = {path.relative_to(kept).as_posix(): path.read_bytes() for path in sorted(scan.files)}
    known = {"edit": edit, "trace_sha256": sha256(files[INHERITED_TRACE])}
    hashes = {name: sha256(data) for name, data in code.items()}
    fork = origin.fork.model_copy(update=known)
    origin = origin.model_copy(update={"fork": fork, "code": hashes})
    files[ORIGIN] = (origin.model_dump_json(indent=1) + "\n").encode()
    files[PROMPT] = origin.template.encode()
    return files | code


def _require_forkable(study: Study, slot: Slot, trial: Trial, options: ForkOptions) -> Origin:
    """The origin of a fork at this step, but for its edit and its trace. Raises BadInput."""
    if study.blind:
        raise BadInput(
            "The study is blind, and a fork names its trial's model and memory. "
            "Finish labelling and run `parcelrun unblind` first."
        )
    if slot.condition.services:
        raise BadInput(
            f"{options.trial} cannot be forked: its memory is in a service, which cannot be put "
            "back to an earlier step. `parcelrun probe` can ask its decisions again."
        )
    if not trial.own_decisions:
        raise BadInput(f"{options.trial} has made no decision, so it has no step to fork from.")
    if not trial.first_step <= options.step < trial.step:
        is_inherited = 0 <= options.step < trial.first_step
        advice = " To fork from an earlier one, fork its parent." if is_inherited else ""
        raise BadInput(
            f"{options.trial} played steps {trial.first_step} to {trial.step - 1}, so --step "
            f"{options.step} is not one of them.{advice}"
        )
    origin = _origin(study, slot, trial, options.step)
    origin.require_playable()
    if _wanted_replies(slot, trial, options.step) and not (trial.folder / RAW).exists():
        raise BadInput(NO_REPLIES)
    _settings(origin, "fork", options)
    if start := study.plan.start:
        _rom_path(study.root, options)
        if start.save_sha256 and not (options.save or study.root / SAVE).exists():
            raise BadInput("The study starts from a save, which is not here: give --save FILE.")
    return origin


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


def _origin(study: Study, slot: Slot, trial: Trial, step: int) -> Origin:
    fork = Fork(
        experiment_id=study.plan.experiment_id,
        study_sha256=study.sha256,
        trial=slot.id,
        trace_sha256=sha256(b""),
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


def _wanted_replies(slot: Slot, trial: Trial, step: int) -> set[str | None]:
    """The hashes of the helper models' replies that the memory needs to build its state again."""
    wanted: set[str | None] = set()
    if slot.condition.model.is_outside:  # its files are all its state
        return wanted
    for call in [*trial.inherited_helper_calls, *trial.helper_calls]:
        if call.answer and call.started.purpose == "memory" and call.started.step < step:
            wanted.add(call.answer.raw_sha256)
    return wanted


def _helper_replies(slot: Slot, trial: Trial, options: ForkOptions) -> bytes:
    """Those replies, as raw lines."""
    wanted = _wanted_replies(slot, trial, options.step)
    found = {}
    if wanted:
        with (trial.folder / RAW).open("rb") as file:
            for line in file:
                body = line.rstrip(b"\n")
                if sha256(body) in wanted:
                    found[sha256(body)] = body + b"\n"
    if len(found) < len(wanted):
        raise BadInput(NO_REPLIES)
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
        save = read_save(options.save or study.root / SAVE)
        files[SAVE] = load_game(study.plan.environment.game).check_save(save)
    return files


def _rom_path(root: Path, options: ForkOptions) -> Path:
    path = options.rom or local_rom_path(root)
    if path is None:
        raise BadInput("A fork of this study needs your own ROM: give --rom FILE.")
    return path


def _settings(origin: Origin, name: str, options: ForkOptions) -> dict[str, Any]:
    """The parent's settings, with two conditions and what is left of its budget."""
    parent = origin.parent
    played = parent.conditions[0]
    if options.model and options.edit:
        raise BadInput("A comparison varies one thing: give --model or an edit of memory.")
    if options.model == played.model:
        raise BadInput(f"--model is the model that played {options.trial}. Leave it out.")
    if options.model and options.model.is_outside != played.model.is_outside:
        raise BadInput("An outside agent and a model are told other things: neither can take over.")
    if options.model:
        _require_own_key(options.model, parent)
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
    return data


def _require_own_key(model: ModelSettings, parent: Plan) -> None:
    """The parent's model and helpers stay where they were, so their keys cannot serve another."""
    variable = key_variable(model)
    for old in parent.models():
        if variable and key_variable(old) == variable and server_of(old) != server_of(model):
            raise BadInput(
                f"The key in {variable} would go to two servers: that of --model, and that of "
                f"{old.name}, which the fork still calls. Give --model openai-compatible:NAME "
                "with --base-url, and name its own key's variable as api_key_env in the new "
                "manifest."
            )


def _spelt_out(model: ModelSettings) -> dict[str, Any]:
    return model.model_dump(mode="json", exclude_none=True)


def make_edit(wanted: WantedEdit, condition: PlannedCondition, store: Store) -> Edit | None:
    """The changes to this store, or null if none is wanted. Raises BadInput."""
    if not wanted:
        return None
    _require_editable(wanted, condition, store)
    if wanted.wipe:
        return Edit(wipe=True, changes=[MemoryChange(operation="forget", key=key) for key in store])
    changes = [MemoryChange(operation="forget", key=key) for key in dict.fromkeys(wanted.forget)]
    for key, content in wanted.contents.items():
        entry = _with_content(key, store[key], content)
        changes.append(MemoryChange(operation="set", key=key, entry=entry))
    edited = dict(store)
    apply_changes(edited, changes)
    for key, entry in edited.items():  # no fact may name a forgotten one as its rival
        fact = Fact.parse(entry.content)
        if fact and set(wanted.forget).intersection(fact.conflicts_with):
            rivals = tuple(id for id in fact.conflicts_with if id not in wanted.forget)
            content = replace(fact, conflicts_with=rivals).content()
            unmarked = Entry(content=content, hidden=entry.hidden, screenshot=entry.screenshot)
            changes.append(MemoryChange(operation="conflict", key=key, entry=unmarked))
    return Edit(wipe=False, changes=changes)


def _require_editable(wanted: WantedEdit, condition: PlannedCondition, store: Store) -> None:
    keys = [*wanted.forget, *wanted.contents]
    if wanted.wipe and keys:
        raise BadInput("--wipe removes every entry, so give no --forget or --set with it.")
    if wanted.wipe and not store and not condition.stateful:
        raise BadInput("The store is empty at this step, so --wipe would change nothing.")
    if keys and condition.stateful:
        raise BadInput(
            f"{condition.memory} keeps state outside the store, where one entry cannot be edited. "
            "Use --wipe or --model."
        )
    for key in keys:
        if key not in store:
            shown = list(store)[:MOST_KEYS_LISTED]
            if len(store) > len(shown):
                shown.append(f"and {len(store) - len(shown)} more, which `parcelrun view` shows")
            held = f"Its keys are: {', '.join(shown)}" if shown else "It is empty"
            raise BadInput(f"The store has no entry '{key}' at this step. {held}.")
        if key in wanted.forget and key in wanted.contents:
            raise BadInput(f"The entry '{key}' is given to both --forget and --set.")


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
    if KeyTest().in_text(new.text):
        raise BadInput(f"--set {key} seems to hold an API key, and the edit is published.")
    if redact(new.text, None) != new.text:
        raise BadInput(f"--set {key} names your home folder, and the edit is published.")
    return new
