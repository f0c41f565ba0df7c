"""SHA256SUMS, and the check that the files are the ones that were frozen and recorded.

`sha256sum --check` reads the file. Rewriting it for every trial would take longer as a study grows.
So a trial that ends gets a list of its own in SHA256SUMS.d/, and those are merged in when the run
ends. Every list is written in one step, so a crash tears none.
"""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from parcelrun.errors import CheckFailed
from parcelrun.evidence.files import file_sha256, write_whole
from parcelrun.evidence.plan import Slot
from parcelrun.evidence.study import (
    ANNOTATIONS,
    BUNDLE,
    GAME_ASSETS,
    HASHES,
    SCRATCH,
    TRIALS,
    UNBLINDED,
    Study,
    is_stray,
)
from parcelrun.evidence.trace import FRAMES, TRACE

ATTRIBUTES = ".gitattributes"
KEEP_BYTES = "# A study's files are hashed, so Git must leave their line ends alone.\n* -text\n"
SUMS = "SHA256SUMS"
UNMERGED = "SHA256SUMS.d"
LOCK = f"{SCRATCH}/sums.lock"
LINE = re.compile(r"([0-9a-f]{64})  (.+)")
SHOWN = 10  # problems in one message
Problems = dict[str, str]  # what is wrong, by the name of the file


def require_integrity(study: Study) -> None:
    """Raise CheckFailed if any file of the evidence was changed, removed or added.

    The study may be running. A trial is listed just after its stop, all files at once, so the
    checksums are read before the files and a trial that is not listed yet is no fault.
    """
    # The user may go on working on a plug-in, since the study has its own copy.
    free = {name for name in study.hashes.files if study.as_frozen(name) != name}
    changed = [name for name in study.changed_files() if name not in free]
    problems = dict.fromkeys(changed, "changed or missing since freezing")
    located = []
    try:
        sums = {
            name: digest for name, digest in read_sums(study.root).items() if not is_stray(name)
        }
        tops = {name.partition("/")[0] for name in [*sums, *study.hashes.files]}
        present = set(_regular_files(study, tops | {TRIALS, ANNOTATIONS}))
        slots = {slot.id: slot for slot in study.slots()}
        problems = _unlisted(study, sums, present, slots) | problems
    except CheckFailed as error:
        located.append(str(error))
    else:
        for name, digest in sums.items():
            if name in free:
                continue
            if name not in present:
                problems.setdefault(name, "missing")
            elif file_sha256(f"{study.root}/{name}") != digest:
                problems.setdefault(name, f"does not match {SUMS}")
        for id in sorted(set(map(_trial_of, problems)) & slots.keys()):
            located += _at_steps(study, slots[id], problems)
    if located or problems:
        raise failure(located + [f"{name}: {problem}" for name, problem in problems.items()])


def failure(problems: list[str]) -> CheckFailed:
    """The error for a study with these problems."""
    lines = ["The study does not verify:", *problems[:SHOWN]]
    if len(problems) > SHOWN:
        lines.append(f"and {len(problems) - SHOWN} more")
    return CheckFailed("\n  ".join(lines))


def read_sums(root: Path) -> dict[str, str]:
    """Each listed file's hash, by its name within the study. Raises CheckFailed."""
    if not (root / SUMS).is_file():
        raise CheckFailed(f"{SUMS}: missing")
    sums: dict[str, str] = {}
    for name in _unmerged_lists(root):
        with suppress(FileNotFoundError):  # it has just been merged into the file that is read next
            sums |= _read_list(root, name)
    return sums | _read_list(root, SUMS)


def format_sums(sums: dict[str, str]) -> str:
    """The text of the checksum file, sorted by name."""
    return "".join(f"{sums[name]}  {name}\n" for name in sorted(sums))


def checksum_trial(root: Path, folder: Path) -> None:
    """List the files of a trial that has ended, in a time that does not depend on the others."""
    sums = {path.relative_to(root).as_posix(): file_sha256(path) for path in files_under(folder)}
    own_list = root / UNMERGED / f"{folder.name}.sha256"
    with FileLock(root / LOCK):
        if not own_list.exists():
            _write_list(root, own_list, sums)


def add_sums(root: Path, paths: Iterable[Path]) -> None:
    """List finished files. One already listed keeps its sum, so a later edit is never blessed."""
    names = [path.relative_to(root).as_posix() for path in paths]
    with FileLock(root / LOCK):
        sums = read_sums(root)
        new = [name for name in names if name not in sums and not is_stray(name)]
        for name in new:
            sums[name] = file_sha256(root / name)
        if new or _unmerged_lists(root):
            _write_list(root, root / SUMS, sums)
        shutil.rmtree(root / UNMERGED, ignore_errors=True)


def merge_sums(root: Path) -> None:
    """Move the trials' own lists into SHA256SUMS."""
    add_sums(root, [])


def files_under(folder: Path) -> list[Path]:
    """Every file in a folder but the hidden ones, and any stray ones in start/ or the like."""
    paths = [path for path in folder.rglob("[!.]*") if path.is_file()]
    return [path for path in paths if not is_stray(path.relative_to(folder.parent).as_posix())]


def _unmerged_lists(root: Path) -> list[str]:
    """The names of the trials' own lists. In a bundle, SHA256SUMS alone must cover everything."""
    if (root / BUNDLE).exists():
        return []
    try:
        return [f"{UNMERGED}/{path.name}" for path in (root / UNMERGED).glob("[!.]*.sha256")]
    except FileNotFoundError:  # they have just been merged
        return []


def _read_list(root: Path, name: str) -> dict[str, str]:
    sums = {}
    for number, line in enumerate((root / name).read_text("utf-8", "replace").splitlines(), 1):
        if not (match := LINE.fullmatch(line)):
            raise CheckFailed(f"{name}, line {number}: not a checksum")
        sums[match[2]] = match[1]
    return sums


def _write_list(root: Path, path: Path, sums: dict[str, str]) -> None:
    write_whole(path, format_sums(sums))
    if not (root / ATTRIBUTES).exists():
        write_whole(root / ATTRIBUTES, KEEP_BYTES)


def _unlisted(
    study: Study, sums: dict[str, str], present: set[str], slots: dict[str, Slot]
) -> Problems:
    """The files that ought to be listed and are not."""
    problems = {}
    listed_trials = set(map(_trial_of, sums)) - {""}
    # An owner of the game may put its assets back into a bundle.
    frozen = {HASHES, *study.hashes.files} - set(GAME_ASSETS)
    frames_are_redrawn = study.is_bundle and not study.plan.built_in
    for name in sorted(present - sums.keys()):
        trial = _trial_of(name)
        if frames_are_redrawn and f"/{FRAMES}/" in name:
            continue
        if name in frozen or name == UNBLINDED or trial in listed_trials:
            problems[name] = f"not in {SUMS}"
        elif name == f"{TRIALS}/{trial}/{TRACE}":
            if trial not in slots:
                problems[name] = "not in the schedule"
            elif study.is_bundle:
                problems[name] = f"not in {SUMS}"
            elif study.stop(slots[trial]):  # perhaps a moment ago, so it has no checksums yet
                started = study.trial(slots[trial]).started
                if started and (started.trial, started.study_sha256) != (trial, study.sha256):
                    problems[name] = (
                        f"not in {SUMS}, and it was recorded for another trial or study"
                    )
    return problems


def _trial_of(name: str) -> str:
    """The id of the trial that a file belongs to; empty if none."""
    return name.split("/")[1] if name.startswith(f"{TRIALS}/") else ""


def _regular_files(study: Study, tops: set[str]) -> Iterator[str]:
    """The name of each file, stray ones aside, that is or is under one of these top-level names.

    Links are not followed, or a stranger could make us read outside.
    """
    folders = [""]
    while folders:
        folder = folders.pop()
        for entry in os.scandir(study.root / folder):
            if entry.name.startswith(".") or not (folder or entry.name in tops):
                continue
            if entry.is_dir(follow_symlinks=False):
                folders.append(f"{folder}{entry.name}/")
            elif entry.is_file(follow_symlinks=False) and not is_stray(folder + entry.name):
                yield folder + entry.name


def _at_steps(study: Study, slot: Slot, problems: Problems) -> Iterator[str]:
    """Takes out of `problems` those of this trial for which a step can be named."""
    trace = f"{TRIALS}/{slot.id}/{TRACE}"
    try:
        trial = study.trial(slot)
    except CheckFailed as error:
        problems.pop(trace, None)
        yield str(error)
        return
    frames = [(0, trial.started.frame)] if trial.started else []
    frames += [(step, action.frame) for step, _, action in trial.actions()]
    for step, frame in frames:
        name = f"{TRIALS}/{slot.id}/{FRAMES}/{frame}.png"
        if name in problems:
            yield f"{name}, step {step}: {problems.pop(name)}"
    if trial.stop is None and trace in problems:
        yield f"{trace}, step {trial.step}: the end is gone, and it {problems.pop(trace)}"
