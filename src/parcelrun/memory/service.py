"""A memory that is a server, with the Add and Search calls of the Agent Memory Leaderboard.

One that restarts empty fails no call, and a trial's own lookups cannot tell that from a weak
memory. So it is also sent markers: each is the only message of a user of its own, which nothing can
crowd out and no lookup sees. A marker that was found, and then is not, pauses the study.
"""

import time
from base64 import b64encode
from typing import Literal, TypeVar

from pydantic import BaseModel, Field, PositiveFloat, ValidationError

from parcelrun.errors import Halted
from parcelrun.evidence.events import Entry, Json, MemoryChange, compact, sha256
from parcelrun.manifest.load import Settings, explain, validate
from parcelrun.manifest.model import KeyVariable, Url
from parcelrun.manifest.study import AgentSettings
from parcelrun.memory.protocol import BuiltInMemory, Lookup, Store, Turn, shared_caps
from parcelrun.models.errors import MAX_WAIT, backoff, redact, requested_wait
from parcelrun.models.registry import key_in
from parcelrun.plugins.load import Workspace

RETRIED = (408, 409, 425, 429, 500, 502, 503, 504, 524)
QUOTED_CHARS = 300  # of an error
# A game has no calendar, so its decisions are a minute apart from the start of 2000.
FIRST_MILLISECOND = 946_684_800_000
MINUTE = 60_000
DECISIONS_A_MARKER = 16  # after which a new one takes over, since an old message may expire
# It has the form of a decision, and a fact that a service which picks what to keep would keep.
MARKER: Json = {
    "observation": {
        "screen": "dialog",
        "landmarks": ["The green umbrella is for Marlo."],
        "change": "I was given an errand to remember.",
        "place": "Home",
        "certainty": "high",
    },
    "actions": ["WAIT"],
    "goal": "Take the green umbrella to Marlo.",
}
MARKER_QUERY = "Who is the green umbrella for?"
Answer = TypeVar("Answer", bound=BaseModel)


class ServiceOptions(Settings):
    """The `memory_options` of `service`."""

    add_url: Url
    search_url: Url
    api_key_env: KeyVariable | None = None
    images: bool = False  # each decision is sent with its screenshot
    top_k: int = Field(8, ge=1, le=1000)
    timeout_seconds: PositiveFloat = 1800


class Added(BaseModel):
    """The answer to Add, once what was added can be found."""

    success: Literal[True]


class Piece(BaseModel):
    """A text or a picture, in a content that has both."""

    text: str = ""
    image_url: dict[str, str | None] = {}


class Hit(BaseModel):
    """One result of Search."""

    content: str | list[Piece]


class Found(BaseModel):
    """The answer to Search, best first."""

    data: list[Hit]


class Service(BuiltInMemory):
    """Sends each decision to a server, which answers the lookups. The store logs what was sent."""

    def __init__(self, settings: AgentSettings, /, **options: object) -> None:
        self.options = validate(options, ServiceOptions, "memory_options of service")
        self.services = [self.options.add_url, self.options.search_url]
        self.api_key_env = self.options.api_key_env
        self.caps = shared_caps(settings)
        self.retries = settings.technical_retries
        self._has_begun = False
        self._marker_sent: str | None = None  # its user
        self.instructions = (
            "Each of your decisions is sent to a memory service, so put what you will need later "
            "in `observation`. `memory` is empty, since you see what the service has kept only by "
            f"a lookup. A lookup shows up to {self.options.top_k} results, best first."
        )
        if self.options.images:
            self.instructions += " One may come with a screenshot that you saw earlier."

    def start_trial(self, workspace: Workspace) -> None:
        """Get ready to call the service under this trial's id."""
        import httpx2  # slow, and most studies need none

        self._workspace = workspace
        self._key = key_in(self.api_key_env, "the memory service")
        self._http = httpx2.Client(
            transport=httpx2.HTTPTransport(),  # direct, since a proxy is out of a memory's reach
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx2.Timeout(self.options.timeout_seconds, connect=10),
        )

    def read(self, store: Store) -> list[str]:
        """Nothing is shown. Raises Halted if a trial resumes on a service that has lost it."""
        if store and not self._has_begun:
            self._require_contents(store)
        self._has_begun = True
        return []

    def search(self, store: Store, lookup: Lookup) -> list[Entry]:
        """What the service finds, in its own order."""
        hits = self._find(self._workspace.trial_id, lookup.query)
        self._require_marker(store)  # afterwards, so that no restart can come between
        entries = []
        for hit in hits:
            entries += self._entries(hit, store)
        return self.caps.share_of(entries)

    def write(self, store: Store, turn: Turn) -> list[MemoryChange]:
        """Send the decision. It is the same request each time, so that a repeat adds nothing."""
        hidden: Json = {"marker": self._renew_marker(store, turn)}
        workspace = self._workspace
        self._add(workspace.trial_id, workspace.write_id(turn.step), turn.digest, turn)
        screenshot = None
        if self.options.images:
            hidden["picture"] = sha256(_data_url(turn.screenshot).encode())
            screenshot = turn.frame_sha256
        entry = Entry(content=turn.digest, hidden=hidden, screenshot=screenshot)
        return [MemoryChange(operation="add", key=f"d{turn.step}", entry=entry)]

    def _renew_marker(self, store: Store, turn: Turn) -> str | None:
        """Send a marker if one is due. Returns the user of the newest that has been found."""
        newest = f"{self._workspace.trial_id}-marker{turn.step // DECISIONS_A_MARKER}"
        standing = _marker_of(store)
        if standing == newest:
            return standing
        if self._marker_sent != newest:
            self._add(newest, newest, MARKER, turn)
            self._marker_sent = newest
        if not self._find(newest, MARKER_QUERY):
            return standing
        self._require_marker(store)  # the old one vouches for all that came before the new
        return newest

    def _require_contents(self, store: Store) -> None:
        """A trial that has no marker can go only by its own first and last decisions."""
        if _marker_of(store):
            self._require_marker(store)
            return
        sent = list(store.values())
        user = self._workspace.trial_id
        if not any(self._find(user, entry.text) for entry in [*sent[:2], *sent[-2:]]):
            raise self._lost("finds nothing of a trial that is resuming")

    def _require_marker(self, store: Store) -> None:
        marker = _marker_of(store)
        if marker and not self._find(marker, MARKER_QUERY):
            raise self._lost(f"no longer finds the one message of the user {marker}")

    def _lost(self, sign: str) -> Halted:
        return Halted(
            f"The memory service at {self.options.search_url} {sign}, so it seems to have lost its "
            "contents. Restore them, or give the trial up with `parcelrun abort`, to play it again "
            "from its start."
        )

    def _add(self, user: str, request_id: str, decision: Json, turn: Turn) -> None:
        text = compact(decision)
        message: Json = {"role": "user", "timestamp": FIRST_MILLISECOND + turn.step * MINUTE}
        message["content"] = text
        if self.options.images:
            picture: Json = {"type": "image_url", "image_url": {"url": _data_url(turn.screenshot)}}
            message["content"] = [{"type": "text", "text": text}, picture]
        ids: Json = {"request_id": request_id, "user_id": user, "session_id": user}
        self._call(self.options.add_url, ids | {"messages": [message]}, Added)

    def _find(self, user: str, query: str) -> list[Hit]:
        body: Json = {"query": query, "user_id": user, "top_k": self.options.top_k}
        return self._call(self.options.search_url, body, Found).data[: self.options.top_k]

    def _entries(self, hit: Hit, store: Store) -> list[Entry]:
        """A result's text with its first picture, and then any other pictures."""
        pieces = [Piece(text=hit.content)] if isinstance(hit.content, str) else hit.content
        text = "\n".join(piece.text for piece in pieces if piece.text)
        frames = [self._frame_of(piece, store) for piece in pieces if piece.image_url]
        first = Entry(content={"text": text}, screenshot=frames[0] if frames else None)
        return [first, *(Entry(content={}, screenshot=frame) for frame in frames[1:])]

    def _frame_of(self, picture: Piece, store: Store) -> str | None:
        digest = sha256(str(picture.image_url.get("url")).encode())
        for entry in store.values():
            if entry.hidden.get("picture") == digest:
                return entry.screenshot
        raise Halted(
            f"The memory service at {self.options.search_url} gave a picture that this trial did "
            "not send. It must give a screenshot back as it came, and keep each user_id apart."
        )

    def _call(self, url: str, body: Json, form: type[Answer]) -> Answer:
        """The service's answer, after any retries. Raises Halted if there is none."""
        import httpx2

        for attempt in range(1, self.retries + 2):
            wait = None
            try:
                reply = self._http.post(url, json=body)
                text = redact(reply.text, self._key)
                if reply.is_success:
                    return form.model_validate_json(text)
                problem = f"HTTP {reply.status_code}: {text}"
                wait = requested_wait(reply.headers, "")
                may_pass = reply.status_code in RETRIED and (wait or 0) <= MAX_WAIT
            except ValidationError as error:
                problem = f"its answer is not in the contract's form: {explain(error)}"
                may_pass = False
            except httpx2.HTTPError as error:
                problem = redact(f"{type(error).__name__}: {error}", self._key)
                # One that has gone down may come back empty, and may have found no marker yet.
                may_pass = not isinstance(error, httpx2.ConnectError)
            if not may_pass or attempt > self.retries:
                break
            time.sleep(backoff(attempt, wait, jitter=0))
        raise Halted(
            f"The memory service at {url} failed: {problem[:QUOTED_CHARS]}\n"
            "Start it, or check its log, its address and the key in api_key_env."
        )


def _marker_of(store: Store) -> str | None:
    """The user of the last marker that was found. Null if none has been."""
    last = store.get(f"d{len(store) - 1}")
    marker = last and last.hidden.get("marker")
    return str(marker) if marker else None


def _data_url(png: bytes) -> str:
    return f"data:image/png;base64,{b64encode(png).decode()}"
