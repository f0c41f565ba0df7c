"""An outside agent on OpenAI's Agents SDK, which streams. `chat` makes it use chat completions."""

import asyncio
import os
import sys
from pathlib import Path

from agents import Agent, Runner, function_tool, set_default_openai_api
from agents.mcp import MCPServerStreamableHttp

NOTES = Path("notes.md")


@function_tool
def add_note(text: str) -> str:
    """Add to your notes."""
    with NOTES.open("a") as file:
        print(text, file=file)
    return "Added."


async def play():
    if "chat" in sys.argv:
        set_default_openai_api("chat_completions")
    url = {"url": os.environ["PARCELRUN_MCP_URL"]}
    async with MCPServerStreamableHttp(url, client_session_timeout_seconds=60) as game:
        prompt = os.environ["PARCELRUN_PROMPT"]
        agent = Agent("me", instructions=prompt, model="chat", mcp_servers=[game], tools=[add_note])
        notes = NOTES.read_text() if NOTES.exists() else "(none)"
        run = Runner.run_streamed(agent, f"Play. Your notes:\n{notes}", max_turns=1000)
        async for _ in run.stream_events():
            pass


asyncio.run(play())
