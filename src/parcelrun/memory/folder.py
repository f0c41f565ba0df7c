"""The memory of an outside agent: its working folder, with each file as an entry of the store."""

import os
import stat
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from parcelrun import limits
from parcelrun.errors import Halted
from parcelrun.evidence.events import Entry, MemoryChange, compact
from parcelrun.manifest.model import SHORTEST_SECRET
from parcelrun.manifest.study import AgentSettings
from parcelrun.memory.protocol import BuiltInMemory, Store, Turn

LIMIT = f"{limits.FOLDER_FILES} files and folders, and {limits.FOLDER_BYTES:,} bytes in all"
# Stands for the user's home folder in a logged text, which is published. The agent never sees it.
HIDDEN_HOME = "<user's home>"
HOME = str(Path.home())
NOT_A_FILE = "only plain files are kept, and no link is followed"


class TooLarge(Halted):
    """A working folder is over its limit."""

    def __init__(self) -> None:
        super().__init__(
            f"The outside agent's working folder is over the limit of {LIMIT}. Caches belong in "
            "its HOME or TMPDIR. If it does the same on resuming, give the trial up with "
            "`parcelrun abort`, or change the agent in a copy of the study."
        )


class Folder(BuiltInMemory):
    """`files`. The agent reads and writes the folder itself, and the loop logs what it finds."""

    is_folder = True
    instructions = (
        f"The files in your working folder are kept. It may hold {LIMIT}. Read them when you "
        "start, and write down what you will need later."
    )

    def __init__(self, settings: AgentSettings) -> None:
        pass

    def write(self, store: Store, turn: Turn) -> list[MemoryChange]:
        """No changes, since a reply holds none."""
        return []


def restore(folder: Path, store: Store) -> None:
    """Write a store's files into an empty folder."""
    for name, entry in store.items():
        path = folder / name
        if not path.resolve().is_relative_to(folder.resolve()):  # a fork's trace may be anyone's
            raise Halted(f"The store names a file outside the working folder: {name!r}.")
        path.parent.mkdir(parents=True, exist_ok=True)
        if "text" in entry.content:
            path.write_bytes(str(entry.content["text"]).replace(HIDDEN_HOME, HOME).encode())
        else:
            path.write_bytes(b64decode(str(entry.hidden.get("base64", ""))))


def changes_in(folder: Path, store: Store) -> list[MemoryChange]:
    """What makes a store equal to a folder, and a rejection for each thing that cannot be kept.

    Raises TooLarge.
    """
    changes = []
    kept = set()
    for name, data in sorted(_contents(folder)):
        if data is None or not name.isprintable():
            shown = ascii(name)[1:-1]
            changes.append(MemoryChange(operation="add", key=shown, rejected=NOT_A_FILE))
            continue
        kept.add(name)
        entry = _entry(name, data)
        old = store.get(name)
        if old is None or (old.content, old.hidden) != (entry.content, entry.hidden):
            changes.append(
                MemoryChange(operation="update" if old else "add", key=name, entry=entry)
            )
    return changes + [MemoryChange(operation="delete", key=key) for key in store if key not in kept]


def _entry(name: str, data: bytes) -> Entry:
    if b"\0" not in data:
        with suppress(UnicodeDecodeError):
            text = data.decode()
            if len(HOME) >= SHORTEST_SECRET:
                text = text.replace(HOME, HIDDEN_HOME)
            # A text that is mostly escapes could make a line too long for the trace.
            if len(compact(text).encode()) <= 1.5 * len(data) + limits.KIB:
                return Entry(content={"name": name, "text": text})
    packed = b64encode(data).decode()
    return Entry(content={"name": name, "bytes": len(data)}, hidden={"base64": packed})


def _contents(folder: Path) -> Iterator[tuple[str, bytes | None]]:
    """The name and bytes of all in a folder but its folders: null for what is no plain file."""
    names_left = limits.FOLDER_FILES
    bytes_left = limits.FOLDER_BYTES
    if not folder.exists():
        return
    for place, folders, files, descriptor in os.fwalk(folder):
        names_left -= len(folders) + len(files)
        if names_left < 0:
            raise TooLarge
        links = [name for name in folders if Path(place, name).is_symlink()]
        for name in files + links:
            data = _plain_bytes(name, descriptor, bytes_left + 1)
            bytes_left -= len(data or b"")
            if bytes_left < 0:
                raise TooLarge
            yield Path(place, name).relative_to(folder).as_posix(), data


def _plain_bytes(name: str, folder: int, most: int) -> bytes | None:
    """The start of a plain file. The agent may be running, so it is judged once it is open."""
    with suppress(OSError):
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        with os.fdopen(descriptor, "rb") as file:
            status = os.fstat(descriptor)
            if stat.S_ISREG(status.st_mode):
                return file.read(min(most, status.st_size))
    return None
