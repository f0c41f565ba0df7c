"""Adapters for mem0 and LangMem. To plug in another library, copy one of them."""

import json
import logging
import os
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any, TypeVar

from pydantic import Field, PositiveInt

from parcelrun.errors import BadInput
from parcelrun.evidence.events import Entry, MemoryChange, compact
from parcelrun.manifest.load import suggestion, validate
from parcelrun.manifest.study import AgentSettings
from parcelrun.memory.protocol import BuiltInMemory, Lookup, Part, Store, Turn, shared_caps
from parcelrun.plugins.load import Workspace, import_extra

UNUSABLE = "the memory could not use a reply of its helper model"
# The libraries' options that choose a model or a place for data.
NOT_PASSED = {"llm", "embedder", "reranker", "vector_store", "graph_store", "history_db_path"}
NOT_PASSED |= {"model", "query_model", "store", "namespace"}

USER = "player"
HOST_DATES = re.compile(r"(?<=## Observation Date\n)[\d-]{10}\n\n## Current Date\n[\d-]{10}")

NAMESPACE = ("memories",)
MAX_REPLIES = 4  # in one pass of LangMem over a decision: the extraction and three repairs
# Threads would decide which of two equal hits comes first. The limit ends a loop of refused calls.
IN_ORDER = {"max_concurrency": 1, "recursion_limit": 25}


class Options(Part):
    """The `memory_options` of every library. A subclass adds its own, with its makers' defaults."""

    chat: str = "chat"  # the names of helpers
    embeddings: str = "embeddings"


Own = TypeVar("Own", bound=Options)


class Library(BuiltInMemory, ABC):
    """Tells a library each decision, mirrors its facts in the store, and has it answer lookups."""

    version = 2
    stateful = True

    def __init__(self, settings: AgentSettings, top_k: int) -> None:
        self.caps = shared_caps(settings)
        self.keys: dict[str, str] = {}  # ours, by the library's ids
        self.told = 0  # decisions
        self.instructions = (
            "Facts are drawn from each of your decisions and stored, so put what you will need "
            f"later in `observation`. A lookup shows up to {top_k} facts, the closest in meaning "
            "to it, oldest first."
        )

    @abstractmethod
    def find(self, query: str) -> list[str]:
        """The ids of the facts that the library finds, best first."""

    @abstractmethod
    def tell(self, store: Store, decision: str) -> list[MemoryChange]:
        """What the library changes on hearing of a decision."""

    def read(self, store: Store) -> list[str]:
        """Nothing is shown without a lookup."""
        return []

    def search(self, store: Store, lookup: Lookup) -> list[Entry]:
        """The best that it finds, oldest first, since a fact may stand beside its correction."""
        kept = self.caps.share_of([store[self.keys[id]] for id in self.find(lookup.query)])
        return sorted(kept, key=lambda entry: int(str(entry.hidden["told"])))

    def write(self, store: Store, turn: Turn) -> list[MemoryChange]:
        """Tell the library the decision."""
        self.told += 1
        return self.tell(store, compact(turn.digest))

    def stored(self, id: str, fact: str) -> MemoryChange:
        """The change that mirrors a fact which the library has added or revised."""
        operation = "revise" if id in self.keys else "add"
        key = self.keys.setdefault(id, f"m{len(self.keys)}")
        entry = Entry(content={"fact": fact}, hidden={"told": self.told})
        return MemoryChange(operation=operation, key=key, entry=entry)


class Mem0Options(Options):
    """The keywords of mem0's configuration, `add` and `search` that a study may set."""

    top_k: PositiveInt = 20
    threshold: float = Field(0.1, ge=0, le=1)
    custom_instructions: str | None = None
    infer: bool = True


class Mem0(Library):
    """mem0, with its embedded Qdrant."""

    # It ranks differently where the last three are installed.
    libraries = ("mem0", "qdrant_client", "fastembed", "spacy", "en_core_web_sm")

    def __init__(self, settings: AgentSettings, /, **options: object) -> None:
        self.options = _checked(options, Mem0Options, "mem0")
        super().__init__(settings, self.options.top_k)

    def start_trial(self, workspace: Workspace) -> None:
        """Open an empty mem0, on the helper models."""
        os.environ["MEM0_TELEMETRY"] = "False"  # both are read on import
        os.environ["MEM0_DIR"] = str(workspace.folder)
        logging.getLogger("mem0").setLevel(logging.CRITICAL)  # or it asks for spaCy at each trial
        mem0 = import_extra("mem0")
        server = {"api_key": workspace.api_key, "openai_base_url": workspace.base_url}
        chat = server | {"model": workspace.model(self.options.chat)}
        embedder = server | {"model": workspace.model(self.options.embeddings)}
        size = len(workspace.embed("size", self.options.embeddings))
        vectors = {"path": ":memory:", "embedding_model_dims": size}
        config = {
            "llm": {"provider": "openai", "config": chat},
            "embedder": {"provider": "openai", "config": embedder},
            "vector_store": {"provider": "qdrant", "config": vectors},
            "history_db_path": ":memory:",
            "custom_instructions": self.options.custom_instructions,
        }
        self.memory = mem0.Memory.from_config(config)
        # Its own clients would give up while the endpoint waits out an outage.
        self.memory.llm.client = workspace.client
        self.memory.embedding_model.client = workspace.client
        self._generate = self.memory.llm.generate_response
        self.memory.llm.generate_response = self._extract

    def find(self, query: str) -> list[str]:
        """The ids of the facts that mem0 finds, best first."""
        limits = self.options.model_dump(include={"top_k", "threshold"})
        found = self.memory.search(query, filters={"user_id": USER}, **limits)
        return [hit["id"] for hit in found["results"]]

    def tell(self, store: Store, decision: str) -> list[MemoryChange]:
        """The facts that mem0 adds. It never revises one."""
        self._is_usable = True
        try:
            added = self.memory.add(decision, user_id=USER, infer=self.options.infer)
        except Exception:  # see `_lost`
            return [_lost()]
        changes = [self.stored(item["id"], item["memory"]) for item in added["results"]]
        return changes if self._is_usable else [*changes, _lost()]

    def _extract(self, messages: list[dict[str, str]], **settings: object) -> str:
        """mem0's call to its model, dated by the game. Only its hosted service takes a date."""
        moment = f"Moment {self.told} of a game that has no calendar"
        system, user = messages
        dated = HOST_DATES.sub(f"{moment}\n\n## Current Date\n{moment}", user["content"])
        reply: str = self._generate([system, user | {"content": dated}], **settings)
        self._is_usable = _is_extraction(reply)
        return reply


def _is_extraction(reply: str) -> bool:
    """Whether mem0 can read all of a reply. It takes one that it cannot read for "no facts"."""
    utils = import_extra("mem0").memory.utils
    text = utils.remove_code_blocks(reply)
    for candidate in (text, utils.extract_json(text)):
        try:
            parsed = json.loads(candidate, strict=False)
            facts = parsed["memory"] if parsed else []
            return all(fact["text"].encode() for fact in facts)
        except (ValueError, LookupError, TypeError, AttributeError):
            continue
    return False


class Phase(Part):
    """A further pass of LangMem over the facts. What is not set is left to LangMem."""

    instructions: str = ""
    include_messages: bool = False
    enable_inserts: bool = True
    enable_deletes: bool = True


class LangMemOptions(Options):
    """The keywords of LangMem's store manager that a study may set. `top_k` is search's `limit`."""

    top_k: PositiveInt = 10
    instructions: str | None = None
    enable_inserts: bool = True
    enable_deletes: bool = False
    query_limit: PositiveInt = 5
    phases: list[Phase] = []


class LangMem(Library):
    """LangMem, with LangGraph's embedded store."""

    libraries = ("langmem", "langchain_core", "langchain_openai", "langgraph", "trustcall")

    def __init__(self, settings: AgentSettings, /, **options: object) -> None:
        self.options = _checked(options, LangMemOptions, "langmem")
        super().__init__(settings, self.options.top_k)

    def start_trial(self, workspace: Workspace) -> None:
        """Open an empty store and its manager, on the helper models."""
        for prefix in ("LANGSMITH", "LANGCHAIN"):
            os.environ[f"{prefix}_TRACING"] = "false"
            os.environ[f"{prefix}_TRACING_V2"] = "false"
        langmem = import_extra("langmem")
        from langchain_openai import ChatOpenAI, OpenAIEmbeddings
        from langgraph.store.memory import InMemoryStore

        extract = self._extract
        numbers = count()

        class Extractor(ChatOpenAI):
            """It chooses between the chat and Responses formats by the model's name."""

            def invoke(self, *arguments: Any, **keywords: Any) -> Any:
                return extract(partial(super().invoke, *arguments, **keywords))

        class Numbered(InMemoryStore):
            """Numbers new facts. A prompt that lists random ids in order could not be replayed."""

            def put(self, namespace: Any, key: str, *arguments: Any, **keywords: Any) -> None:
                if self.get(namespace, key) is None:
                    key = str(next(numbers))
                super().put(namespace, key, *arguments, **keywords)

        server: dict[str, Any] = {"api_key": workspace.api_key, "base_url": workspace.base_url}
        chat = Extractor(model=workspace.model(self.options.chat), **server)
        embeddings = self.options.embeddings
        # Checking lengths would download a tokenizer.
        embedder = OpenAIEmbeddings(
            model=workspace.model(embeddings), check_embedding_ctx_length=False, **server
        )
        size = len(workspace.embed("size", embeddings))
        self.memory = Numbered(index={"dims": size, "embed": embedder})
        ours = {"top_k", *Options.model_fields}
        own = self.options.model_dump(exclude=ours, exclude_unset=True, exclude_none=True)
        self.manager = langmem.create_memory_store_manager(
            chat, namespace=NAMESPACE, store=self.memory, **own
        )

    def find(self, query: str) -> list[str]:
        """The ids of the facts that the store finds, best first."""
        found = self.memory.search(NAMESPACE, query=query, limit=self.options.top_k)
        return [hit.key for hit in found]

    def tell(self, store: Store, decision: str) -> list[MemoryChange]:
        """The facts that LangMem adds, revises or deletes."""
        self._calls = 0
        self._is_usable = True
        # It drops a call that it cannot apply, and says so only in this log.
        log = logging.getLogger("extraction")
        log.addFilter(self._note_dropped)
        try:
            self.manager.invoke({"messages": [{"role": "user", "content": decision}]}, IN_ORDER)
        except Exception:  # see `_lost`
            self._is_usable = False
        finally:
            log.removeFilter(self._note_dropped)
        changes = self._changes(store)
        repaired_in_vain = self._calls > self._passes and not changes
        if self._is_usable and not repaired_in_vain:
            return changes
        return [*changes, _lost()]

    @property
    def _passes(self) -> int:
        return 1 + len(self.options.phases)

    def _extract(self, call: Callable[[], Any]) -> Any:
        """One call to its model. LangMem itself would ask again and again."""
        self._calls += 1
        if self._calls > MAX_REPLIES * self._passes:
            raise ValueError(UNUSABLE)
        reply = call()
        if reply.invalid_tool_calls:  # their arguments are no JSON
            self._is_usable = False
        return reply

    def _note_dropped(self, record: logging.LogRecord) -> bool:
        self._is_usable = False
        return False  # not printed

    def _changes(self, store: Store) -> list[MemoryChange]:
        """Where its facts differ from the store. It reports as stored what it failed to store."""
        items = self.memory.search(NAMESPACE, limit=sys.maxsize)
        facts = {item.key: item.value["content"]["content"] for item in items}
        changes = []
        for id, key in self.keys.items():
            if key in store and id not in facts:
                changes.append(MemoryChange(operation="delete", key=key))
        for id, fact in facts.items():
            if id not in self.keys or store[self.keys[id]].content["fact"] != fact:
                changes.append(self.stored(id, fact))
        return changes


def _lost() -> MemoryChange:
    """A write that a helper's reply spoilt.

    A library may raise anything then, and a pause would not help, since a resume serves the same
    reply. A refused call is never taken for this: the endpoint raises it afterwards.
    """
    return MemoryChange(operation="add", key="facts", rejected=UNUSABLE)


def _checked(options: dict[str, object], kind: type[Own], name: str) -> Own:
    """A library's options. Raises BadInput."""
    source = f"memory_options of {name}"
    for option in options:
        if option in NOT_PASSED:
            raise BadInput(
                f"{source}: `{option}` could lead to calls that are not metered, or to data that "
                "outlives a trial. Remove it, and choose models under `helpers` in the manifest."
            )
        if option not in kind.model_fields:
            hint = suggestion(option, list(kind.model_fields))
            raise BadInput(f"{source}: `{option}` is not passed on; {hint}")
    return validate(options, kind, source)
