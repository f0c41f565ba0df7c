"""The outside agent of press.py. It makes each press twice: in the game, and at a bare tool."""

import asyncio
import json
import sys
import time
from base64 import b64decode
from os import environ
from pathlib import Path
from statistics import median

from mcp import Client

ACTIONS = 300
PICTURE = "screen.png"  # in the scratch folder, through which the bare tool gets each screen


async def _play(bare_url: str, scratch: Path) -> None:
    """Press until the trial is about to end, and store the medians in milliseconds."""
    Path("notes.md").write_text("The red kettle is for Bexani.\n" * 100)
    bare_times = []
    press_times = []
    async with Client(environ["PARCELRUN_MCP_URL"]) as game, Client(bare_url) as bare:
        for number in range(ACTIONS - 1):
            button = {"button": ["A", "LEFT", "A", "RIGHT"][number % 4]}
            began = time.perf_counter()
            screen = await game.call_tool("press", button)
            press_times.append(time.perf_counter() - began)
            (scratch / PICTURE).write_bytes(b64decode(screen.content[1].data))
            began = time.perf_counter()
            same = await bare.call_tool("press", button)
            bare_times.append(time.perf_counter() - began)
            assert same.content == screen.content
        medians = [1000 * median(bare_times), 1000 * median(press_times)]
        (scratch / "times.json").write_text(json.dumps(medians))
        await game.call_tool("press", button)


if __name__ == "__main__":
    asyncio.run(_play(sys.argv[1], Path(sys.argv[2])))
