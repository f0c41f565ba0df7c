"""An outside agent's `press` against a bare tool call of the MCP library, with the same picture.

One client makes both in turn, so that both meet the same load.
"""

import json
import shutil
import socket
import sys
import threading
from pathlib import Path

import uvicorn
from mcp.server.mcpserver import Image, MCPServer

from benchmarks.speed import press_client
from benchmarks.speed.harness import Figure, heading, row, timed, write_study
from benchmarks.speed.press_client import ACTIONS, PICTURE

TARGET = 2


def against_a_bare_tool(scratch: Path) -> list[Figure]:
    """Play a real trial of each scenario, and give the median times that the client saw."""
    heading("Scenario", "Bare tool, ms", "`press`, ms", "Ratio")
    server, url = _bare_server(scratch / PICTURE)
    figures = []
    for scenario, environment in {"season": {"season": {"load": 2048}}, "parcel": {}}.items():
        command = [sys.executable, "client.py", url, str(scratch)]
        agent = {"provider": "mcp", "name": "timer", "options": {"command": command}}
        environment["scenario"] = scenario
        root = write_study(
            scratch / scenario, agent, ["files"], 1, ACTIONS, environment=environment
        )
        shutil.copy(press_client.__file__, root / "client.py")
        timed("run", root, "--skip-dry-run", "--yes")
        bare, press = json.loads((scratch / "times.json").read_text())
        row(f"`{scenario}`", bare, press, press / bare)
        name = f"A `press` in `{scenario}`, against a bare MCP tool call"
        figures.append(Figure(name, press / bare, TARGET))
    server.should_exit = True
    return figures


def _bare_server(picture: Path) -> tuple[uvicorn.Server, str]:
    """The library at its quickest, with a tool that only returns a picture."""

    async def press(button: str) -> list[str | Image]:
        return ["The screen now:", Image(data=picture.read_bytes(), format="png")]

    tools = MCPServer("bare", log_level=None)
    tools.add_tool(press, structured_output=False)
    app = tools.streamable_http_app(stateless_http=True, json_response=True)
    listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.bind(("127.0.0.1", 0))
    listener.listen()
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical", access_log=False))
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    return server, f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
