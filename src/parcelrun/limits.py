"""The largest inputs that Parcelrun accepts. docs/reference.md gives the main ones."""

import zipfile
import zlib
from pathlib import Path

from parcelrun.errors import BadInput

KIB, MIB, GIB = 2**10, 2**20, 2**30

MANIFEST_BYTES = 128 * KIB
MANIFEST_DEPTH = 32
MANIFEST_VALUES = 20_000  # after YAML aliases are expanded
CONDITIONS = 64  # in one study
PROMPT_BYTES = 128 * KIB
ROM_BYTES = 32 * MIB  # the GBA's address space for a cartridge
STATE_BYTES = 4 * MIB  # a save, snapshot or start
RESPONSE_BYTES = 8 * MIB  # one HTTP body
HELPER_BYTES = 256 * MIB  # a helper's request or reply, which may hold 2,048 long vectors
REPLY_CHARS = 256 * KIB  # the model's text, which may hold 32,768 tokens of thinking
TRACE_LINE_BYTES = 4 * MIB
FOLDER_BYTES = 2 * MIB  # an outside agent's working folder, which must fit in a line of a trace
FOLDER_FILES = 256  # with its folders
CALLS_A_PRESS = 100  # that an outside agent may make to its models
LABELS_BYTES = 16 * MIB
REPORT_BYTES = 128 * MIB  # trials.csv or summary.json
PACKET_PART_BYTES = 32 * MIB  # one member of a rater's packet, unpacked
PROBE_CALLS = 20_000  # in one probe set
PROBE_PLAN_BYTES = 32 * MIB
BUNDLE_BYTES = 16 * GIB  # unpacked
BUNDLE_FILES = 2_000_000
BUNDLE_RATIO = 500  # unpacked size over packed size
WHOLE_FILE_BYTES = 32 * MIB  # a study's file that is read in one piece, as a trace is not
SUMS_LINE_BYTES = 256  # SHA256SUMS may have this much more for each file of a bundle

# What zipfile raises on a damaged, encrypted or unreadable archive.
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError)


def read_limited(path: Path, limit: int, what: str) -> bytes:
    """Read a user's file, refusing one over the limit without loading it."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise BadInput(f"Cannot read the {what} {path}: {error.strerror}.") from error
    if len(data) > limit:
        raise BadInput(f"The {what} {path} is over the limit of {limit:,} bytes.")
    return data
