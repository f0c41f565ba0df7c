"""The publication bundle: a zip of what a stranger needs, chosen from a list of what may go in."""

import json
import os
import re
import shutil
import tempfile
import zipfile
from base64 import b64encode
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from parcelrun import limits
from parcelrun.errors import BadInput, CheckFailed
from parcelrun.evidence.events import sha256, spellings
from parcelrun.evidence.files import drafting, file_sha256, write_whole
from parcelrun.evidence.integrity import (
    ATTRIBUTES,
    KEEP_BYTES,
    SUMS,
    files_under,
    format_sums,
    read_sums,
)
from parcelrun.evidence.plan import PlannedCondition
from parcelrun.evidence.study import (
    BUNDLE,
    GAME_ASSETS,
    HASHES,
    LOCAL,
    MANIFEST,
    OWN_FOLDERS,
    PROMPT,
    TRIALS,
    Study,
    is_stray,
    setup_files,
)
from parcelrun.evidence.trace import FRAMES, RAW, TRACE
from parcelrun.manifest.model import (
    PLACEHOLDER,
    SECRET_VALUE,
    SHORTEST_SECRET,
    ModelSettings,
    holds_key,
)
from parcelrun.manifest.study import Condition
from parcelrun.version import VERSION

PNG_STARTS = ("PNG\r\n\x1a\n\0\0\0\rIHDR", "iVBORw0KGgo")  # as bytes, and in base64
BINARY = (".png", ".gba", ".pdf")
# NAME = "value" or name: value, in any usual syntax, and the default in getenv("NAME", "value").
ASSIGNED = re.compile(
    r"""(?<![\w-])([\w-]{1,64})(?:["']?\]?(?:: *str)? *[:=]|(?<=[A-Z])["'],) *"""
    r"""(?=(["']?)([^\s"']{8,}))"""
)
SHORTEST_OTHER_KEY = 12  # of a variable that the study does not name, which may hold a plain word
SCANNED_BYTES = 1 << 20  # at a time, in whole lines
KEY_ADVICE = "Keep keys in environment variables alone, and name a model's as its api_key_env."


class KeyTest:
    """The one test for API keys: by their shape, their name, and the values in the environment.

    `variables` are those that a study reads its keys from. No message quotes a key.
    """

    def __init__(self, variables: Iterable[str | None] = ()) -> None:
        named = set(variables)
        self.known: dict[str, str] = {}  # what each private text is called
        for variable, value in os.environ.items():
            key = value.strip()
            shortest = SHORTEST_SECRET if variable in named else SHORTEST_OTHER_KEY
            is_key = variable in named or holds_key(variable, key)
            if is_key and len(key) >= shortest and not PLACEHOLDER.fullmatch(key):
                self.add(key, f"holds the key in {variable}")

    def add(self, private: str, phrase: str) -> None:
        """Look for this text too, even within an agent's binary file, which is logged in base64."""
        forms = spellings(private)
        for start in range(3):  # base64 takes three bytes at a time
            data = os.fsencode(private)[start:]
            forms.add(b64encode(data[: len(data) - len(data) % 3]).decode())
        self.known |= dict.fromkeys(forms, phrase)

    def in_text(self, text: str, by_shape: bool = True) -> tuple[int, str] | None:
        """The line that holds a key, and a phrase that says so. Null if none does."""
        for private, phrase in self.known.items():
            if private in text:
                return text.count("\n", 0, text.index(private)) + 1, phrase
        if not by_shape:
            return None
        # A trace repeats itself, so each distinct piece is searched once. The first line break
        # keeps the looser test for a setting's one line from applying.
        pieces = "\n".join(["", *set(text.split('"'))])
        # In JSON, the letter of an escaped line break would hide where a key begins.
        if found := SECRET_VALUE.search(pieces.replace("\\n", " ").replace("\\t", " ")):
            return text.count("\n", 0, text.find(found[0])) + 1, "seems to hold an API key"
        return None

    def in_file(self, name: str, path: Path, by_shape: bool = True) -> str | None:
        """The same, as a phrase that names the file and the line."""
        if path.suffix in BINARY:
            return None
        passed = 0
        is_typed = name.partition("/")[0] not in OWN_FOLDERS  # a record's keys are a memory's
        with path.open(encoding="utf-8", errors="replace") as file:
            while lines := file.readlines(SCANNED_BYTES):
                text = "".join(lines)
                found = self.in_text(text, by_shape)
                if is_typed and not found:
                    found = _assigned_key(text, needs_quotes=path.suffix in (".py", ".md"))
                if found:
                    return f"{name}, line {passed + found[0]} {found[1]}"
                passed += len(lines)
        return None

    def in_options(
        self, conditions: Iterable[Condition | PlannedCondition], models: Iterable[ModelSettings]
    ) -> str | None:
        """The same for free-form settings, where a name such as api_key is enough."""
        for condition in conditions:
            if holds_key("", condition.memory_options):
                return f"The memory_options of {condition.id} seem to hold a key"
        for model in models:
            if holds_key("", model.options):
                return f"The options of the model {model.name} seem to hold a key"
        return None

    def require_none(self, root: Path, paths: Iterable[Path]) -> None:
        """Raise BadInput if any of these files of a study holds a key."""
        for path in sorted(paths):
            if found := self.in_file(path.relative_to(root).as_posix(), path):
                raise BadInput(f"{found}, and it is published with the study. {KEY_ADVICE}")


def _assigned_key(text: str, needs_quotes: bool) -> tuple[int, str] | None:
    for match in ASSIGNED.finditer(text):
        name, quote, value = match.groups()
        if (quote or not needs_quotes) and holds_key(name, value.rstrip(",]")):
            return text.count("\n", 0, match.start()) + 1, "seems to hold an API key"
    return None


def _private_things(
    study: Study, variables: Iterable[str | None], allow: Collection[str]
) -> KeyTest:
    """The test for all that a bundle must not hold."""
    if unknown := set(allow) - {"paths", "pictures"}:
        raise BadInput(f"--allow takes paths or pictures, not '{min(unknown)}'.")
    private = KeyTest(variables)
    home = str(Path.home())  # a short one is long enough to look for only with its slash
    for path_start in (f"{study.root.resolve()}{os.sep}", f"{home}{os.sep}", home):
        if len(path_start) >= SHORTEST_SECRET and "paths" not in allow:
            private.add(path_start, "holds a local path (`--allow paths` publishes those)")
    has_files = any(condition.model.is_outside for condition in study.plan.conditions)
    if has_files and not study.plan.built_in and "pictures" not in allow:
        for start in PNG_STARTS:
            private.add(start, "holds a picture (`--allow pictures` publishes those)")
    return private


def write_bundle(
    study: Study,
    report: Path,
    target: Path,
    variables: Iterable[str | None],
    allow: Collection[str],
) -> None:
    """Zip a study with the report in this folder. `variables` are those that hold its keys."""
    keys = _private_things(study, variables, allow)
    if found := keys.in_options(study.plan.conditions, study.plan.models()):
        raise CheckFailed(f"{found}, so nothing was exported. {KEY_ADVICE}")
    sums = {
        name: digest for name, digest in read_sums(study.root).items() if _is_public(study, name)
    }
    # An unfinished trial has no checksums yet, but its spend belongs in the record.
    for slot in study.slots():
        if f"{TRIALS}/{slot.id}/{TRACE}" in sums:
            continue
        if study.stop(slot):
            raise BadInput(
                f"{study.name(slot)} has ended but has no checksums yet. If the run was killed, "
                f"`parcelrun run {study.root}` adds them. Then export."
            )
        raise BadInput(
            f"{study.name(slot)} is unfinished. Resume the run, or give the trial up with "
            "`parcelrun abort`, then export."
        )
    for path in setup_files(study.root):
        name = path.relative_to(study.root).as_posix()
        if _is_public(study, name) and name not in sums:
            raise CheckFailed(
                f"{name}: not in {SUMS}. If a live check was killed, `parcelrun check` lists it."
            )
    paths = {name: study.root / study.as_frozen(name) for name in sums if name != BUNDLE}
    for path in files_under(report):
        paths[f"report/{path.relative_to(report).as_posix()}"] = path
    left_out = ["provider payloads"]
    if not study.plan.built_in:
        left_out.append("ROM, save, snapshot and frames")
    about = {"study_sha256": study.sha256, "exported_by": VERSION, "left_out": left_out}
    notice = (json.dumps(about, indent=1) + "\n").encode()
    with (
        drafting(target) as draft,
        zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive,
    ):
        archive.writestr(BUNDLE, notice)
        archive.writestr(ATTRIBUTES, KEEP_BYTES)
        archive.writestr(SUMS, format_sums(sums | {BUNDLE: sha256(notice)}))
        for name, path in sorted(paths.items()):
            # A report has only what the other files have, and pictures that may look like anything.
            if found := keys.in_file(name, path, by_shape=name in sums):
                raise CheckFailed(f"{found}, so nothing was exported.")
            compression = zipfile.ZIP_STORED if name.endswith(".png") else None
            archive.write(path, name, compression)


def _is_public(study: Study, name: str) -> bool:
    if name == LOCAL or name in GAME_ASSETS or name.endswith(f"/{RAW}") or is_stray(name):
        return False
    return study.plan.built_in or f"/{FRAMES}/" not in name


def unpack(bundle: Path, folder: Path) -> None:
    """Unzip a bundle, within the limits. Raises BadInput."""
    try:
        with zipfile.ZipFile(bundle) as archive:
            members = _study_members(bundle, archive)
            _require_within_limits(bundle, members)
            # A stranger's local.yaml could point at any file here. zipfile keeps the rest inside.
            archive.extractall(folder, [m for m in members if Path(m.filename).name != LOCAL])
    except limits.ZIP_ERRORS as error:
        raise BadInput(f"Cannot unpack {bundle}: {error}") from error


def _study_members(bundle: Path, archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """The study's files, named from its own folder, which may have been zipped inside others."""
    for member in archive.infolist():
        member.filename = member.filename.replace("\\", "/")  # as some Windows tools write it
    notices = [name for name in archive.namelist() if name.rpartition("/")[2] == BUNDLE]
    if not notices:
        raise BadInput(f"{bundle} is not a Parcelrun bundle: it has no {BUNDLE}.")
    top = min(notices, key=len).removesuffix(BUNDLE)
    if not all(name.startswith(top) for name in notices):
        raise BadInput(f"{bundle} holds several bundles. Unzip it, and name one of them.")
    members = []
    for member in archive.infolist():
        if member.filename.startswith(top) and not member.is_dir():
            member.filename = member.filename.removeprefix(top)
            members.append(member)
    return members


def _require_within_limits(bundle: Path, members: list[zipfile.ZipInfo]) -> None:
    for member in members:
        limit = limits.WHOLE_FILE_BYTES
        if member.filename == SUMS:
            limit += limits.SUMS_LINE_BYTES * len(members)
        is_streamed = member.filename.endswith((f"/{TRACE}", f"/{RAW}"))
        if member.file_size > limit and not is_streamed:
            raise BadInput(
                f"{member.filename} in {bundle} is over the limit of {limit:,} bytes unpacked."
            )
    plausible = limits.WHOLE_FILE_BYTES + limits.BUNDLE_RATIO * bundle.stat().st_size
    limit = min(plausible, limits.BUNDLE_BYTES)
    size = sum(member.file_size for member in members)
    if len(members) > limits.BUNDLE_FILES or size > limit:
        raise BadInput(
            f"{bundle} is over the limit of {limits.BUNDLE_FILES:,} files "
            f"or {limit:,} bytes unpacked."
        )


@contextmanager
def opened(path: Path) -> Iterator[Path]:
    """A study's folder, to read. A bundle, or a study with converted line ends, gives a copy."""
    if not path.exists():
        raise BadInput(f"{path} does not exist.")
    if path.is_dir() and not _has_converted_line_ends(path):
        yield path
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if path.is_dir():
            ignore = shutil.ignore_patterns(".*")
            shutil.copytree(path, folder, symlinks=True, ignore=ignore, dirs_exist_ok=True)
        else:
            unpack(path, folder)
        if _has_converted_line_ends(folder):
            _restore_line_ends(folder)
        yield folder


def _has_converted_line_ends(root: Path) -> bool:
    """Git converts all text files alike, so those of ours and of the user's stand for the rest."""
    try:
        sums = read_sums(root)
    except CheckFailed:  # it is not frozen, or is damaged in another way
        return False
    for name in (HASHES, MANIFEST, PROMPT):
        if name in sums and (root / name).is_file():
            data = limits.read_limited(root / name, limits.WHOLE_FILE_BYTES, "file")
            unix = data.replace(b"\r\n", b"\n")
            windows = unix.replace(b"\n", b"\r\n")
            if sums[name] != sha256(data) and sums[name] in (sha256(unix), sha256(windows)):
                return True
    return False


def _restore_line_ends(copy: Path) -> None:
    """Give each file the line ends with which it matches its checksum, if there are any."""
    sums = read_sums(copy)
    write_whole(copy / SUMS, format_sums(sums))
    for path in files_under(copy):
        name = path.relative_to(copy).as_posix()
        if path.is_symlink():
            continue
        if name in sums:
            for end in (b"\n", b"\r\n"):
                if file_sha256(path) != sums[name]:
                    _set_line_ends(path, end)
        elif path.name == TRACE:  # unfinished, so its hash chain is what vouches for it
            _set_line_ends(path, b"\n")


def _set_line_ends(path: Path, end: bytes) -> None:
    with drafting(path) as draft, path.open("rb") as old, draft.open("wb") as new:
        while line := old.readline(limits.WHOLE_FILE_BYTES):
            new.write(line.replace(b"\r\n", b"\n").replace(b"\n", end))
