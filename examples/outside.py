"""An outside agent on pydantic-ai: it plays over MCP, and keeps one file of notes.

Its model is the helper `chat`. It needs: pip install '.[agents]'
"""

import os
from pathlib import Path

from pydantic_ai import Agent, UsageLimits
from pydantic_ai.mcp import MCPToolset

NOTES = Path("notes.md")

agent = Agent(
    "openai:chat",  # OPENAI_BASE_URL and OPENAI_API_KEY lead to the metering endpoint
    instructions=os.environ["PARCELRUN_PROMPT"],
    toolsets=[MCPToolset(os.environ["PARCELRUN_MCP_URL"])],
)


@agent.tool_plain
def add_note(text: str) -> str:
    """Add to your file of notes, which you are shown whenever you start."""
    with NOTES.open("a") as file:
        print(text, file=file)
    return "Added."


notes = NOTES.read_text() if NOTES.exists() else "(none)"
agent.run_sync(f"Play. Your notes:\n{notes}", usage_limits=UsageLimits(request_limit=None))
