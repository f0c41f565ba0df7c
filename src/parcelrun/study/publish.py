"""Reports, bundles and animations, made only of evidence that passes its checks."""

import math
import shutil
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image, ImageDraw, ImageFont

from parcelrun.analysis.joining import Given, join, require_joinable, with_plugin_code
from parcelrun.analysis.results import Results, gather
from parcelrun.emulator import HEIGHT, WIDTH
from parcelrun.errors import BadInput, CheckFailed
from parcelrun.evidence.bundle import write_bundle
from parcelrun.evidence.integrity import require_integrity
from parcelrun.evidence.study import BUNDLE, Study, is_frozen
from parcelrun.evidence.trial import Trial
from parcelrun.labelling.frozen import ratings
from parcelrun.models.registry import key_variables
from parcelrun.probes.plan import require_finished
from parcelrun.study.freezing import require_no_key
from parcelrun.study.planning import draft_plan

if TYPE_CHECKING:
    from parcelrun.report.page import Report

MOST_FRAMES = 1500  # in an animation; a longer trial is sampled evenly, and keeps its milestones
SIZE = (2 * WIDTH, 2 * HEIGHT)
CAPTION_HEIGHT = 26
STEP_MS = 150
PAUSE_MS = 1200


def report(root: Path, folder: Path) -> "Report":
    """Write the report of a study, whether it has been run or not, into this folder."""
    if is_frozen(root):
        study = _intact_study(root)
        results = gather(study, ratings(study))
    elif (root / BUNDLE).exists():  # to plan it would run a stranger's plug-ins
        raise BadInput("The bundle is incomplete: it has no frozen study. Get it again.")
    else:
        require_no_key(root)
        plan = draft_plan(root)
        results = Results(plan.scored(), {c.id: c.id for c in plan.conditions}, [])
    if folder.resolve() == (root / "report").resolve():  # any other may hold the user's own
        for part in ("figures", "tables"):
            shutil.rmtree(folder / part, ignore_errors=True)
    return _write(folder, results)


def joint_report(roots: Sequence[tuple[Path, Path]], folder: Path) -> "Report":
    """Write one report of several studies, each as its user named it and as it was opened."""
    if is_frozen(folder.resolve().parent) and folder.resolve().name == "report":
        raise BadInput(f"{folder} is for one study's own report. Give --out another folder.")
    given = []
    for path, root in roots:
        try:
            study = _intact_study(root)
        except CheckFailed as failure:
            raise CheckFailed(f"{path}: {failure}") from failure
        if study.plan.fork:
            raise BadInput(f"{path} is a fork, whose result holds for one moment. Report it alone.")
        given.append(Given(path, study))
    require_joinable(given)
    parts = [gather(each.study, ratings(each.study)) for each in given]
    return _write(folder, with_plugin_code(join(parts)))


def _write(folder: Path, results: Results) -> "Report":
    # Only now, so that Jinja takes the memory that the trials have given back.
    from parcelrun.report import page

    return page.write(folder, results)


def _intact_study(root: Path) -> Study:
    study = Study(root)
    require_integrity(study)
    return study


def export(root: Path, target: Path, allow: Collection[str]) -> None:
    """Write the bundle, with a report that is fit to publish."""
    study = _intact_study(root)
    if study.blind:
        raise BadInput(
            "A bundle names the conditions. Finish labelling and run `parcelrun unblind` first."
        )
    require_finished(study)
    with tempfile.TemporaryDirectory() as folder:
        _write(Path(folder), replace(gather(study, ratings(study)), public=True))
        write_bundle(study, Path(folder), target, key_variables(study.plan.conditions), allow)


def animate(trial: Trial, path: Path) -> None:
    """Write a trial as a GIF, each frame captioned with its press. Raises BadInput."""
    if trial.started is None or not trial.frame_path(trial.started.frame).exists():
        raise BadInput("The trial has no frames. In a bundle, `verify --rom FILE` redraws them.")
    actions = [action for _, _, action in trial.actions()]
    stride = math.ceil(len(actions) / MOST_FRAMES)
    shots = [(trial.started.frame, "start", PAUSE_MS)]
    for number, action in enumerate(actions, 1):
        reached = ", ".join(mark.milestone for mark in action.reached)
        pause = reached or number == len(actions)
        if pause or number % stride == 0:
            caption = f"{number}   {action.button}   {reached}"
            shots.append((action.frame, caption, PAUSE_MS if pause else STEP_MS))
    path.parent.mkdir(parents=True, exist_ok=True)
    pictures = _captioned(trial, shots)
    next(pictures).save(path, "GIF", save_all=True, append_images=pictures, loop=0, optimize=False)


def _captioned(trial: Trial, shots: list[tuple[str, str, int]]) -> Iterator[Image.Image]:
    font = ImageFont.load_default(16)
    for frame, caption, duration in shots:
        picture = Image.new("RGB", (SIZE[0], SIZE[1] + CAPTION_HEIGHT))
        with Image.open(trial.frame_path(frame)) as screen:
            picture.paste(screen.resize(SIZE, Image.Resampling.NEAREST))
        ImageDraw.Draw(picture).text((8, SIZE[1] + 3), caption, "white", font)
        picture.info["duration"] = duration
        yield picture.quantize(method=Image.Quantize.FASTOCTREE)
