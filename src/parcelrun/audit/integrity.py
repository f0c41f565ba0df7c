"""Are the files the ones that were frozen and recorded?"""

import os
from collections.abc import Iterator

from parcelrun.errors import CheckFailed
from parcelrun.evidence.checksums import SUMS, read_sums
from parcelrun.evidence.files import file_sha256
from parcelrun.evidence.plan import Slot
from parcelrun.evidence.study import SEAL, UNBLINDED, Study
from parcelrun.evidence.trial import FRAMES, TRACE, read_stop

SHOWN = 10


def require_integrity(study: Study) -> None:
    if problems := file_problems(study):
        raise failure(problems)


def failure(problems: list[str]) -> CheckFailed:
    more = [f"and {len(problems) - SHOWN} more"] if len(problems) > SHOWN else []
    return CheckFailed("\n  ".join(["The study does not verify:", *problems[:SHOWN], *more]))


def file_problems(study: Study) -> list[str]:
    problems = {
        name: f"{name}: changed or missing since freezing" for name in study.changed_files()
    }
    try:
        sums, present = read_sums(study.root), set(_regular_files(study))
    except CheckFailed as error:
        return [*problems.values(), str(error)]
    for name, digest in sums.items():
        if name not in present:
            problems.setdefault(name, f"{name}: missing")
        elif file_sha256(f"{study.root}/{name}") != digest:
            problems.setdefault(name, f"{name}: does not match {SUMS}")
    slots = {slot.id: slot for slot in study.slots()}
    ended = {id for id, slot in slots.items() if read_stop(study.folder(slot))}
    # A running study lists a trial just after its stop, all files at once.
    listed = {name.split("/")[1] for name in sums if name.startswith("trials/")}
    for name in sorted(present - sums.keys()):
        folder, _, rest = name.partition("/")
        trial = rest.partition("/")[0]
        if study.is_bundle and not study.plan.built_in and f"/{FRAMES}/" in name:
            continue  # redrawn by a replay
        if folder == "frozen" or name == UNBLINDED or (folder == "trials" and trial in listed):
            problems.setdefault(name, f"{name}: not in {SUMS}")
        elif name == f"trials/{trial}/{TRACE}" and (trial not in slots or trial in ended):
            cause = (
                "not in the schedule"
                if trial not in slots
                else f"not in {SUMS}; if a run was killed, `parcelrun check` lists it"
            )
            problems[name] = f"{name}: {cause}"
    if SEAL not in sums:
        problems[SEAL] = f"{SEAL}: not in {SUMS}"
    return [*_located(study, slots, problems), *problems.values()]


def _regular_files(study: Study) -> Iterator[str]:
    """Links are never followed: a stranger's study must not make us read outside it."""
    folders = [""]
    while folders:
        folder = folders.pop()
        for entry in os.scandir(study.root / folder):
            if entry.name.startswith("."):
                continue
            if entry.is_dir(follow_symlinks=False):
                folders.append(f"{folder}{entry.name}/")
            elif entry.is_file(follow_symlinks=False):
                yield folder + entry.name


def _located(study: Study, slots: dict[str, Slot], problems: dict[str, str]) -> Iterator[str]:
    """Takes the trial files out of `problems` where a step can be named for them."""
    for id in sorted(
        {name.split("/")[1] for name in problems if name.startswith("trials/")} & slots.keys()
    ):
        try:
            trial = study.trial(slots[id])
        except CheckFailed as error:
            problems.pop(f"trials/{id}/{TRACE}", None)
            yield str(error)
            continue
        frames = [(0, trial.started.frame)] if trial.started else []
        for step, frame in frames + [(step, action.frame) for step, _, action in trial.actions()]:
            name = f"trials/{id}/{FRAMES}/{frame}.png"
            if name in problems:
                yield problems.pop(name).replace(":", f", step {step}:", 1)
        if trial.stop is None and (cut := problems.pop(f"trials/{id}/{TRACE}", None)):
            yield cut.replace(":", f", step {len(trial.decisions)}: the end is gone, and it", 1)
