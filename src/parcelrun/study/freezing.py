"""Freezes a study's plan, and unfreezes it if it is edited before any valid reply.

A model that has given no valid reply is wrongly set up, and is not yet playing. So until then its
bad replies are excused and the study may be edited, though what it spent stays on record.
"""

import json
import random
import shutil
from importlib.resources import files
from pathlib import Path

from parcelrun.agent.contract import default_template
from parcelrun.agent.layouts import layout_of
from parcelrun.analysis.metrics import COLUMNS, formula_versions
from parcelrun.emulator import core_version
from parcelrun.errors import BadInput
from parcelrun.evidence.bundle import KEY_ADVICE, KeyTest
from parcelrun.evidence.events import Paused, now, sha256
from parcelrun.evidence.files import file_sha256, sync, write_whole
from parcelrun.evidence.integrity import SUMS, files_under, format_sums, merge_sums, read_sums
from parcelrun.evidence.plan import FrozenHashes, Plan, Slot
from parcelrun.evidence.study import (
    ATTEMPT,
    CODE,
    CONDITION,
    HASHES,
    KEPT_PLAN,
    MANIFEST,
    PROMPT,
    RUBRIC,
    SETUP,
    TABLE,
    TRIALS,
    Study,
    has_valid_reply,
    is_frozen,
    plan_files,
    rom_file,
    setup_files,
    trial_lock,
)
from parcelrun.evidence.trace import RAW, TRACE
from parcelrun.evidence.trial import Trial
from parcelrun.evidence.upgrade import FORMAT
from parcelrun.forks.records import INHERITED_TRACE, ORIGIN, fork_files
from parcelrun.manifest.load import load
from parcelrun.manifest.study import Manifest
from parcelrun.memory.registry import can_play
from parcelrun.models.registry import key_variable
from parcelrun.plugins.files import ImportScan, plugin_files, plugin_names
from parcelrun.reuse import command_to_copy
from parcelrun.study.planning import draft_plan, planned_rom
from parcelrun.version import VERSION

ORIGINAL_MANIFEST = "frozen/manifest.yaml"


def require_no_key(root: Path) -> dict[Path, str]:
    """Raise BadInput if anything that would be frozen holds a key. It runs no plug-in.

    Returns the hash of each file that it has read, to tell whether one changes.
    """
    manifest = load(root / MANIFEST, Manifest)
    models = manifest.models().values()
    keys = KeyTest(map(key_variable, models))
    paths = [root / MANIFEST, root / PROMPT, root / ORIGIN, root / INHERITED_TRACE]
    paths += ImportScan(root, plugin_names(manifest.conditions, manifest.environment.game)).files
    hashes = {path: file_sha256(path) for path in paths if path.is_file()}
    keys.require_none(root, hashes)
    if found := keys.in_options(manifest.conditions, models):
        raise BadInput(f"{found}, and they are published with the study. {KEY_ADVICE}")
    return hashes


def freeze(root: Path, plan: Plan) -> Study:
    """Store a plan. Its hashes are written last: without them the study is not yet frozen."""
    shutil.rmtree(root / "frozen", ignore_errors=True)
    if not (root / PROMPT).exists():
        write_whole(root / PROMPT, default_template())
    for name, data in plan_files(plan).items():
        write_whole(root / name, data)
    write_whole(root / ORIGINAL_MANIFEST, (root / MANIFEST).read_bytes())
    write_whole(root / RUBRIC, files(__package__).joinpath("rubric.md").read_bytes())
    if plan.built_in:
        for pair in plan.schedule:
            write_whole(root / rom_file(pair.rom_sha256), planned_rom(root, plan, pair))
    code = plugin_files(root, plan.conditions, plan.environment.game)
    for path in code:
        write_whole(root / CODE / path.relative_to(root), path.read_bytes())
    paths = [root / MANIFEST, root / PROMPT, *code]
    paths += [*files_under(root / "start"), *files_under(root / "frozen")]
    paths += [*setup_files(root), *fork_files(root)]
    sums = {path.relative_to(root).as_posix(): file_sha256(path) for path in sorted(paths)}
    ids = [condition.id for condition in plan.conditions]
    hashes = FrozenHashes(
        format=FORMAT,
        version=VERSION,
        core=core_version(),
        time=now(),
        blind_order=random.SystemRandom().sample(ids, len(ids)),
        # A bundle has no raw replies, so only the checksum file lists those.
        files={name: sums[name] for name in sums if not name.endswith(f"/{RAW}")},
        formulas=formula_versions(),
        columns=COLUMNS,
    )
    listing = (json.dumps(hashes.model_dump(mode="json"), indent=1) + "\n").encode()
    write_whole(root / SUMS, format_sums(sums | {HASHES: sha256(listing)}))
    write_whole(root / HASHES, listing)
    return Study(root)


def require_unchanged(study: Study) -> None:
    """Raise BadInput, naming the files, if any was changed after freezing."""
    if changed := study.changed_files():
        copy = ORIGINAL_MANIFEST if MANIFEST in changed else study.as_frozen(changed[0])
        original = "" if copy in changed else f" (the original is {copy})"
        advice = f"Restore it{original}."
        if not any(name.startswith("frozen/") for name in changed):  # or the plan cannot be read
            advice = f"Restore it{original}, {_or_anew(study)}"
        raise BadInput(f"{', '.join(changed)} changed after freezing. {advice}")


def require_playable(study: Study) -> None:
    """Raise BadInput unless this release has the core, layout and memories of a frozen study.

    The study holds its own scenario, prompts and prices, so those need not match.
    """
    if study.hashes.core != core_version():
        raise BadInput(
            f"The emulator changed from {study.hashes.core} to {core_version()}. "
            f"Go back to it, {_or_anew(study)}"
        )
    layout_of(study.plan)
    for condition in study.plan.conditions:
        if not can_play(condition):
            raise BadInput(
                f"The study plays {condition.memory}@{condition.policy_version}, which this "
                f"release does not have. Go on with Parcelrun {study.hashes.version}, "
                f"{_or_anew(study)}"
            )


def _or_anew(study: Study) -> str:
    return f"or start a new study with: {command_to_copy(study)}"


def is_waiting(trial: Trial) -> bool:
    """Whether a trial has paused with its last bad replies excused."""
    return isinstance(trial.last, Paused) and trial.last.excuses


def other_chances(study: Study, slot: Slot) -> list[Slot]:
    """The other unfinished trials of a pair in which this trial's model plays too."""
    others = []
    for other in study.status(slot.pair).current:
        is_same_model = other.condition.model == slot.condition.model
        if is_same_model and other.id != slot.id and not study.stop(other):
            others.append(other)
    return others


def unfreeze_if_edited(root: Path) -> Path | None:
    """Unfreeze a study that was edited in time. Returns the folder that keeps its attempt.

    The attempt is copied whole before anything is removed, so after a crash this only goes on.
    """
    if not is_frozen(root):
        return None
    study = Study(root)
    kept = root / SETUP / f"{ATTEMPT}{study.sha256[:12]}"
    if not (kept.exists() or _only_edited(study)) or not may_be_edited(study):
        return None
    if not kept.exists():
        require_no_key(root)
        draft_plan(root)  # a mistake in the edit leaves the study as it is
        merge_sums(root)  # so that no trial's own list outlives the trial
        _keep(study, kept)
    (root / TABLE).unlink(missing_ok=True)
    if (root / TRIALS).exists():
        shutil.rmtree(root / TRIALS)
    (root / HASHES).unlink()
    (root / SUMS).unlink(missing_ok=True)
    shutil.rmtree(root / "frozen")
    return kept


def may_be_edited(study: Study) -> bool:
    """Whether no trial has bought a valid reply."""
    for slot in study.slots():
        with trial_lock(study.root, slot):
            if has_valid_reply(study.trial(slot)):
                return False
    return True


def _only_edited(study: Study) -> bool:
    """Whether files of the user's have changed, and all that Parcelrun recorded is intact."""
    edited = study.changed_files()
    if not edited or any(name.startswith(("frozen/", f"{SETUP}/")) for name in edited):
        return False
    for name, digest in read_sums(study.root).items():
        if name in edited:
            continue
        if not study.holds(name) or file_sha256(study.root / name) != digest:
            return False
    return True


def _keep(study: Study, kept: Path) -> None:
    """Copy the plan and the call logs, in one step."""
    draft = kept.with_name(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    for pattern in KEPT_PLAN:
        for path in study.root.glob(pattern):
            write_whole(draft / path.relative_to(study.root), path.read_bytes())
    for slot in study.slots():
        write_whole(draft / slot.id / CONDITION, slot.condition.model_dump_json() + "\n")
        for name in (TRACE, RAW):
            path = study.folder(slot) / name
            if path.exists():
                write_whole(draft / slot.id / name, path.read_bytes())
    sync(draft)
    draft.rename(kept)
    sync(kept.parent)
    sync(study.root)
