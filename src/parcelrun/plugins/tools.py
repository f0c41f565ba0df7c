"""The MCP server through which an outside agent plays. It only passes each call on."""

import asyncio
import secrets
import socket
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Literal

import uvicorn
from mcp.server.mcpserver import Image, MCPServer

from parcelrun.plugins.proxy import LOOPBACK

SCREEN = "The screen now:"
CLOSING_SECONDS = 1  # for which a stream that is still open may delay the server's end
# From a button, or null for a look, to the PNG of a screen or the words that stand in its place.
Relay = Callable[[str | None], Future[bytes | str]]


class ToolServer:
    """Serves `look` and `press` on loopback, at an address that holds a token of its own."""

    def __init__(self, buttons: Sequence[str], relay: Relay) -> None:
        path = f"/{secrets.token_urlsafe()}/mcp"
        app = _tools(buttons, relay).streamable_http_app(
            streamable_http_path=path, stateless_http=True, json_response=True
        )
        # Without its protocol named, a socket keeps Nagle's delay, which costs 40 ms a call.
        listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        listener.bind((LOOPBACK, 0))
        listener.listen()
        self.url = f"http://{LOOPBACK}:{listener.getsockname()[1]}{path}"
        config = uvicorn.Config(
            app,
            log_config=None,
            log_level="critical",
            access_log=False,
            timeout_graceful_shutdown=CLOSING_SECONDS,
        )
        self._server = uvicorn.Server(config)
        threading.Thread(target=self._server.run, args=([listener],), daemon=True).start()

    def close(self) -> None:
        """Stop serving, without waiting for that."""
        self._server.should_exit = True


def _tools(buttons: Sequence[str], relay: Relay) -> MCPServer[Any]:
    """They run on the event loop, so calls are passed on in the order in which they came."""

    async def result_of(button: str | None) -> list[str | Image]:
        # A press stands even if its client gives up on it.
        result = await asyncio.shield(asyncio.wrap_future(relay(button)))
        if isinstance(result, str):
            return [result]
        return [SCREEN, Image(data=result, format="png")]

    async def look() -> list[str | Image]:
        """See the game's screen. It costs no action."""
        return await result_of(None)

    async def press(button: str) -> list[str | Image]:
        """Press one button, which is one action, and see the screen after it."""
        return await result_of(button)

    press.__annotations__["button"] = Literal[tuple(buttons)]
    server: MCPServer[Any] = MCPServer("parcelrun", log_level=None)
    for tool in (look, press):
        server.add_tool(tool, structured_output=False)  # or a client may drop the picture for it
    return server
