"""Reports and bundles, made only of evidence that passes its integrity checks."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from parcelrun.audit import bundle
from parcelrun.audit.integrity import require_integrity
from parcelrun.errors import BadInput
from parcelrun.evidence.study import Study, is_frozen
from parcelrun.probes.plan import require_finished
from parcelrun.report import page
from parcelrun.report.results import Results, gather
from parcelrun.study.planning import outline


def report(root: Path, folder: Path) -> page.Report:
    if not is_frozen(root):
        plan = outline(root)
        return page.write(folder, Results(plan, {c.id: c.id for c in plan.manifest.conditions}, []))
    study = Study(root)
    require_integrity(study)
    results = gather(study)
    if folder.resolve() == (root / "report").resolve():  # any other may hold the user's own
        for part in ("figures", "tables"):
            shutil.rmtree(folder / part, ignore_errors=True)
    return page.write(folder, results)


def export(root: Path, target: Path) -> None:
    if target.is_dir():
        raise BadInput(f"{target} is a folder. Name a file, such as {target / 'bundle.zip'}.")
    study = Study(root)
    require_integrity(study)
    if study.blind:
        raise BadInput(
            "A bundle names the arms. Finish labelling and run `parcelrun unblind` first."
        )
    require_finished(study)
    with tempfile.TemporaryDirectory() as folder:
        page.write(Path(folder), replace(gather(study), public=True))
        bundle.export(study, Path(folder), target)
