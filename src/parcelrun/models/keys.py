"""Keys come from the environment and reach no file, log, page or error message."""

import json
import os
from pathlib import Path
from urllib.parse import quote

from parcelrun.errors import BadInput
from parcelrun.manifest.model import ModelSettings

SHORTEST_SECRET = 8  # a local server's placeholder, such as "x", would mangle every reply
HOME = f"{Path.home()}{os.sep}"


def read_key(settings: ModelSettings) -> str | None:
    if (variable := settings.key_variable) is None:
        return None
    key = os.environ.get(variable, "").strip()
    if not key:
        raise BadInput(
            f"The environment variable {variable} is not set. "
            f"Export the key for {settings.name} in it."
        )
    if not (key.isascii() and key.isprintable()):
        raise BadInput(f"The key in {variable} holds a character that no key has. Paste it again.")
    return key


def redact(text: str, key: str | None) -> str:
    if key and len(key) >= SHORTEST_SECRET:
        escaped = json.dumps(key)[1:-1]
        for form in {key, escaped, escaped.replace("/", "\\/"), quote(key, safe="")}:
            text = text.replace(form, "[key]")
    # A local server names its model by its file, and the record is published.
    return text.replace(HOME, f"~{os.sep}") if len(HOME) >= SHORTEST_SECRET else text
