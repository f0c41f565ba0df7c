"""All that an agent carries between decisions, and the request made of it.

Live play, resume, verification, the viewer and probes all build requests here. Stored studies
are verified by rebuilding their requests, so the layout is part of the study format.
"""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace

from parcelrun.agent.contract import Answer, portable_schema
from parcelrun.evidence.events import Decision, Entry, MemoryChange, Reply, compact
from parcelrun.manifest.study import AgentSettings
from parcelrun.memory.protocol import apply, recap
from parcelrun.models.protocol import Request, Screenshot

QUESTION_SYSTEM = 'Return one JSON object and nothing else: {"answer": "<your text>"}'
QUESTION_SCHEMA = portable_schema(Answer)
QUOTED_CHARS = 4000  # of a rejected reply


class Mind:
    def __init__(self, system: str, schema: str, settings: AgentSettings, first_frame: str) -> None:
        self.system, self.schema = system, schema
        self.store: dict[str, Entry] = {}
        self.frames = deque([first_frame], maxlen=settings.window_frames)
        self._recent: deque[str] = deque(maxlen=settings.window_decisions)
        self._goal = ""

    def request(
        self, memory: Iterable[Entry], png: Callable[[str], bytes] = lambda _: b""
    ) -> Request:
        """`text` is one JSON object: memory, recent and goal. Its hash needs no `png`."""
        records, recent = ",".join(entry.text for entry in memory), ",".join(self._recent)
        text = f'{{"memory":[{records}],"recent":[{recent}],"goal":{compact(self._goal)}}}'
        images = tuple(Screenshot(frame, png(frame)) for frame in self.frames)
        return Request(self.system, text, images, self.schema)

    def absorb(self, reply: Reply, changes: list[MemoryChange], frame: str, night: bool) -> None:
        """Take in a decision and the frame after it. A night leaves only the store."""
        apply(self.store, changes)
        self._recent.append(compact(recap(reply)))
        self._goal = reply.goal
        if night:
            self._recent.clear()
            self.frames.clear()
            self._goal = ""
        self.frames.append(frame)

    def follow(self, decision: Decision) -> None:
        frame = decision.actions[-1].frame
        self.absorb(decision.reply, decision.changes, frame, decision.ends_in_night)


def repair(request: Request, reply: str | None, problem: str) -> Request:
    rejected = compact({"reply": (reply or "")[:QUOTED_CHARS], "problem": problem})
    return replace(request, text=f'{request.text[:-1]},"rejected":{rejected}}}')


def question(text: str) -> Request:
    """A memory policy's own call."""
    return Request(QUESTION_SYSTEM, text, (), QUESTION_SCHEMA)
