"""Real servers for the tests of pages."""

import re
import subprocess
from contextlib import contextmanager

from support.studies import COMMAND


@contextmanager
def served(*arguments):
    """The address that a command prints, and its process."""
    command = [*COMMAND, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            found = (re.search(r"http://\S+", line) for line in process.stdout)
            yield next(filter(None, found))[0], process
        finally:
            process.kill()
