"""The commands as functions. Each imports what it needs when called, so that all start quickly."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from parcelrun.errors import BadInput

if TYPE_CHECKING:
    from parcelrun.evidence.plan import Check
    from parcelrun.probes.results import ProbeResult
    from parcelrun.report.page import Report
    from parcelrun.report.suite import SuiteReport
    from parcelrun.study.runner import Observer
    from parcelrun.verify.study import Verified

Where = str | os.PathLike[str]


def _path(where: Where | None) -> Path | None:
    return None if where is None else Path(where)


def init_study(
    folder: Where,
    *,
    game: str | None = None,
    scenario: str | None = None,
    design: str | None = None,
    models: Sequence[str] = (),
    memories: Sequence[str] = (),
    base_url: str | None = None,
    pairs: int | None = None,
    rom: Where | None = None,
    save: Where | None = None,
    source: Where | None = None,
    suite: str | None = None,
    sweep: str | None = None,
    reuse: bool = False,
) -> Path:
    """Write a new study or suite. `source` is a manifest, study, suite or bundle to copy.

    With `reuse`, a request whose reply `source` has bought is not bought again.
    """
    from parcelrun.study import create
    from parcelrun.study import suite as suites

    root = Path(folder)
    definition = suites.chosen(suite, sweep)
    if suite and (game or scenario or pairs):
        raise BadInput("The standard suite fixes --game, --scenario and --pairs. Leave them out.")
    if reuse and (source is None or definition):
        raise BadInput("--reuse needs --from, and takes no new --suite or --sweep.")
    if source is not None:
        copied = {"--game": game, "--scenario": scenario, "--design": design, "--model": models}
        copied["--memory"] = memories
        if refused := [option for option, value in copied.items() if value]:
            raise BadInput(
                f"{', '.join(refused)} cannot be given with --from, which copies the game, "
                "scenario, design and conditions. Edit the new manifest instead."
            )
        with suites.defining(root, definition):
            create.create_from(root, Path(source), _path(rom), _path(save), pairs, base_url, reuse)
    else:
        chosen = create.chosen_models(models, base_url)
        name = root.resolve().name
        scenario = scenario or (definition.scenario if definition else None)
        varies = bool(sweep and sweep.startswith("environment."))
        text = create.manifest_text(name, game, scenario, design, chosen, memories, pairs, varies)
        with suites.defining(root, definition):
            create.create(root, text.encode(), _path(rom), _path(save))
    return root


def check_study(
    folder: Where,
    *,
    live: bool = False,
    max_cost: float | None = None,
    observer: Observer | None = None,
) -> list[Check]:
    """Run the preflight checks. Only `live` makes real calls. Raises at the first that fails.

    With `max_cost`, the observer is told how many pairs that sum buys.
    """
    from parcelrun.study import runner, suite

    check = suite.check if suite.is_whole_suite(Path(folder)) else runner.check
    return check(Path(folder), observer or runner.Observer(), live, max_cost)


def run_study(
    folder: Where,
    *,
    jobs: int | None = None,
    ray: str | None = None,
    dry_run: bool = True,
    max_cost: float | None = None,
    observer: Observer | None = None,
) -> None:
    """Freeze and run, or resume. Raises Halted if it stops early, with nothing lost."""
    from parcelrun.study import runner, suite

    run = suite.run if suite.is_whole_suite(Path(folder)) else runner.run
    run(Path(folder), jobs, ray, dry_run, observer or runner.Observer(), max_cost)


def run_episode(
    manifest: Where,
    model_config: Where,
    output: Where,
    *,
    memory: str | None = None,
    rom: Where | None = None,
    save: Where | None = None,
    max_cost: float | None = None,
    observer: Observer | None = None,
) -> Report:
    """Play one episode, stored as a study of one trial. The same call resumes it."""
    from parcelrun.study import create, publish

    root = Path(output)
    text = create.episode_text(Path(manifest), Path(model_config), memory)
    create.create_episode(root, text, _path(rom), _path(save), Path(manifest).parent)
    run_study(root, max_cost=max_cost, observer=observer)
    return publish.report(root, root / "report")


def abort_trial(folder: Where, trial: str, reason: str) -> None:
    """Give up an unfinished trial. The next run plays it again."""
    from parcelrun.study import runner

    runner.abort(Path(folder), trial, reason)


def probe_study(
    folder: Where,
    *,
    model: str | None = None,
    base_url: str | None = None,
    model_config: Where | None = None,
    variants: Sequence[str] = (),
    trial: str | None = None,
    step: int | None = None,
    entry: str | None = None,
    replacement: dict[str, object] | None = None,
    samples: int | None = None,
    max_cost: float | None = None,
    jobs: int | None = None,
    observer: Observer | None = None,
    progress: Callable[[int, int], None] = lambda answered, total: None,
) -> list[ProbeResult]:
    """Ask the choices of `errands`, or one decision, again with edited memory; or resume."""
    from parcelrun.manifest.model import chosen_model
    from parcelrun.probes.plan import chosen_options
    from parcelrun.probes.run import probe
    from parcelrun.study import runner

    settings = chosen_model(model, base_url, _path(model_config))
    options = chosen_options(variants, samples, trial, step, entry, replacement)
    observer = observer or runner.Observer()
    return probe(Path(folder), settings, options, max_cost, jobs, observer, progress)


def give_up_probes(folder: Where, name: str) -> None:
    """Close an unfinished probe set. Its answers and spend stay on record."""
    from parcelrun.probes.run import give_up

    give_up(Path(folder), name)


def fork_study(
    study: Where,
    trial: str,
    *,
    step: int,
    output: Where,
    pairs: int | None = None,
    wipe: bool = False,
    forget: Sequence[str] = (),
    contents: Mapping[str, object] | None = None,
    model: str | None = None,
    base_url: str | None = None,
    rom: Where | None = None,
    save: Where | None = None,
) -> Path:
    """Write a study that plays on from one step of a trial. `contents` sets entries, by key."""
    from parcelrun.forks.create import ForkOptions, WantedEdit, create_fork
    from parcelrun.manifest.model import chosen_model

    keys = [forget] if isinstance(forget, str) else forget
    edit = WantedEdit(wipe, keys, contents or {})
    settings = chosen_model(model, base_url, None)
    options = ForkOptions(trial, step, pairs, edit, settings, _path(rom), _path(save))
    create_fork(Path(study), Path(output), options)
    return Path(output)


def verify_study(study: Where, *, trial: str | None = None, rom: Where | None = None) -> Verified:
    """Check a study or bundle, with a replay if the ROM is at hand. Raises CheckFailed."""
    from parcelrun.evidence.bundle import opened
    from parcelrun.evidence.study import Study, is_suite
    from parcelrun.verify.study import verify

    with opened(Path(study)) as root:
        if is_suite(root) and trial is None:
            from parcelrun.report.suite import verify_suite

            return verify_suite(root, _path(rom))
        return verify(Study(root), trial, _path(rom))


def report_study(study: Where, *others: Where, output: Where | None = None) -> Report | SuiteReport:
    """Write the report: in the study's report/, or beside a bundle. Several share one report."""
    from parcelrun.evidence.bundle import opened
    from parcelrun.evidence.study import is_suite
    from parcelrun.study.publish import joint_report, report

    path = Path(study)
    if others and output is None:
        raise BadInput("A report of several studies needs a folder: give --out DIR.")
    default = path.with_name(f"{path.stem}-report") if path.is_file() else path / "report"
    folder = _path(output) or default
    with ExitStack() as copies:
        roots = [(each, copies.enter_context(opened(each))) for each in map(Path, (study, *others))]
        if all(is_suite(root) for _, root in roots):
            from parcelrun.report import suite

            return suite.report(roots, folder)
        return joint_report(roots, folder) if others else report(roots[0][1], folder)


def unblind_study(folder: Where) -> Report:
    """Freeze the adjudicated labels for good, name the conditions, and write the report again."""
    from parcelrun.evidence.integrity import require_integrity
    from parcelrun.evidence.study import Study
    from parcelrun.labelling.collect import unblind
    from parcelrun.study.publish import report

    study = Study(Path(folder))
    require_integrity(study)
    unblind(study)
    return report(study.root, study.root / "report")


def export_study(
    folder: Where, *, output: Where | None = None, allow: Collection[str] = ()
) -> Path:
    """Write the publication bundle, a zip file. `allow` may list "paths" and "pictures"."""
    from parcelrun.evidence.study import is_suite
    from parcelrun.report import suite
    from parcelrun.study import publish

    target = _path(output) or Path(folder) / "bundle.zip"
    if target.is_dir():
        raise BadInput(f"{target} is a folder. Name a file, such as {target / 'bundle.zip'}.")
    export = suite.export if is_suite(Path(folder)) else publish.export
    export(Path(folder), target, allow)
    return target


def animate_trial(folder: Where, trial: str, *, output: Where | None = None) -> Path:
    """Write one trial as an animated GIF."""
    from parcelrun.evidence.study import Study
    from parcelrun.study.publish import animate

    study = Study(Path(folder))
    if study.blind:
        raise BadInput("The study is blind. Watch it with `parcelrun view`, or unblind it first.")
    recorded = study.trial(study.find(trial))
    target = _path(output) or study.root / "report" / f"{trial}.gif"
    animate(recorded, target)
    return target
