"""The publication bundle: a zip of what a stranger needs, chosen from a list of what may go in."""

import json
import os
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from parcelrun import limits
from parcelrun.errors import BadInput, CheckFailed
from parcelrun.evidence.checksums import SUMS, files_under, format_sums, read_sums
from parcelrun.evidence.files import sha256
from parcelrun.evidence.study import BUNDLE, LOCAL, SAVE, SNAPSHOT, START_PICTURE, Study
from parcelrun.evidence.trial import FRAMES, RAW, TRACE
from parcelrun.models.keys import SHORTEST_SECRET
from parcelrun.version import VERSION

SCANNED = (".yaml", ".json", ".jsonl", ".md", ".txt", ".py", ".csv", ".tex", ".html")


def export(study: Study, report: Path, target: Path) -> None:
    """`report` holds a report that is fit to publish."""
    sums = {name: digest for name, digest in read_sums(study.root).items() if _public(study, name)}
    # An unfinished trial has no checksums yet, but its spend belongs in the record.
    for slot in study.slots():
        if f"trials/{slot.id}/{TRACE}" not in sums:
            raise BadInput(
                f"{study.name(slot)} is unfinished. Resume the run, or give the trial up with "
                "`parcelrun abort`, then export."
            )
    left_out = ["provider payloads"] + ["ROM, save, snapshot and frames"] * (
        not study.plan.built_in
    )
    notice = {"study_sha256": study.sha256, "exported_by": VERSION, "left_out": left_out}
    made = {BUNDLE: (json.dumps(notice, indent=1) + "\n").encode()}
    made[SUMS] = format_sums(sums | {BUNDLE: sha256(made[BUNDLE])}).encode()
    paths = {name: study.root / name for name in sums.keys() - made.keys()}
    paths |= {f"report/{path.relative_to(report).as_posix()}": path for path in files_under(report)}
    secrets = _secrets(study)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.draft")
    try:
        with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
            for name, data in made.items():
                archive.writestr(name, data)
            for name, path in sorted(paths.items()):
                if name.endswith(SCANNED):
                    _scan(name, path, secrets)
                archive.write(path, name, zipfile.ZIP_STORED if name.endswith(".png") else None)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _public(study: Study, name: str) -> bool:
    if name in (LOCAL, SAVE, SNAPSHOT, START_PICTURE) or name.endswith(f"/{RAW}"):
        return False
    return study.plan.built_in or f"/{FRAMES}/" not in name


def _secrets(study: Study) -> dict[bytes, str]:
    secrets = {
        f"{folder}{os.sep}": "a local path" for folder in (study.root.resolve(), Path.home())
    }
    for condition in study.plan.manifest.conditions:
        variable = condition.model.key_variable or ""
        secrets[os.environ.get(variable, "").strip()] = f"the key in {variable}"
    return {text.encode(): what for text, what in secrets.items() if len(text) >= SHORTEST_SECRET}


def _scan(name: str, path: Path, secrets: dict[bytes, str]) -> None:
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            for secret, what in secrets.items():
                if secret in line:
                    raise CheckFailed(
                        f"{name}, line {number} holds {what}, so nothing was exported."
                    )


def unpack(bundle: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(bundle) as archive:
            members = archive.infolist()
            if (
                len(members) > limits.BUNDLE_FILES
                or sum(m.file_size for m in members) > limits.BUNDLE_BYTES
            ):
                raise BadInput(
                    f"{bundle} is over the limit of {limits.BUNDLE_FILES:,} files "
                    f"or {limits.BUNDLE_BYTES:,} bytes unpacked."
                )
            if BUNDLE not in archive.namelist():
                raise BadInput(f"{bundle} is not a Parcelrun bundle: it has no {BUNDLE}.")
            # A stranger's local.yaml could point at any file here. zipfile keeps the rest inside.
            archive.extractall(folder, [m for m in members if Path(m.filename).name != LOCAL])
    except limits.ZIP_ERRORS as error:
        raise BadInput(f"Cannot unpack {bundle}: {error}") from error


@contextmanager
def opened(path: Path) -> Iterator[Path]:
    """A study's folder: the path itself, or a bundle unpacked for the while."""
    if not path.exists():
        raise BadInput(f"{path} does not exist.")
    if path.is_dir():
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        unpack(path, Path(folder))
        yield Path(folder)
