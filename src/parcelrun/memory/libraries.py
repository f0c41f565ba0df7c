"""Adapters for mem0 and LangMem. To plug in another library, copy one of them."""

import logging
import os
from typing import Any

from parcelrun.evidence.events import Entry, MemoryChange, compact
from parcelrun.manifest.study import AgentSettings
from parcelrun.memory.protocol import BuiltInMemory, Lookup, Store, Turn, shared_caps
from parcelrun.plugins.load import Workspace, import_extra

USER = "player"
MALFORMED = "mem0 could not use the reply of its helper model"
NAMESPACE = ("memories",)
IN_ORDER = {"max_concurrency": 1}  # or threads would decide which of two equal hits comes first


class Mem0(BuiltInMemory):
    """Tells mem0 each decision, and answers lookups from its embedded Qdrant."""

    stateful = True
    libraries = ("mem0", "qdrant_client")

    def __init__(
        self,
        settings: AgentSettings,
        top_k: int = 5,
        chat: str = "chat",
        embeddings: str = "embeddings",
    ) -> None:
        self.caps = shared_caps(settings)
        self.top_k = top_k
        self.chat = chat
        self.embeddings = embeddings
        self.numbers: dict[str, int] = {}  # each fact's place in time, by mem0's random id
        self.instructions = (
            "Facts are drawn from each of your decisions and stored, so put what you will need "
            f"later in `observation`. A lookup shows up to {top_k} facts, the closest in meaning "
            "to it, oldest first."
        )

    def start_trial(self, workspace: Workspace) -> None:
        """Open an empty mem0 in the trial's folder, on the helper models."""
        os.environ["MEM0_TELEMETRY"] = "False"  # both are read on import
        os.environ["MEM0_DIR"] = str(workspace.folder)
        logging.getLogger("mem0").setLevel(logging.ERROR)  # or it asks for spaCy at each trial
        mem0 = import_extra("mem0")
        server = {"api_key": workspace.api_key, "openai_base_url": workspace.base_url}
        chat = server | {"model": workspace.model(self.chat)}
        embedder = server | {"model": workspace.model(self.embeddings)}
        size = len(workspace.embed("size", self.embeddings))
        vectors = {"path": str(workspace.folder / "qdrant"), "embedding_model_dims": size}
        config = {
            "llm": {"provider": "openai", "config": chat},
            "embedder": {"provider": "openai", "config": embedder},
            "vector_store": {"provider": "qdrant", "config": vectors},
            "history_db_path": str(workspace.folder / "history.db"),
        }
        self.memory = mem0.Memory.from_config(config)

    def read(self, store: Store) -> list[str]:
        """Nothing is shown without a lookup."""
        return []

    def search(self, store: Store, lookup: Lookup) -> list[Entry]:
        """What mem0 finds. It keeps a fact beside its correction, so their order must show."""
        found = self.memory.search(lookup.query, filters={"user_id": USER}, top_k=self.top_k)
        numbers = [self.numbers[hit["id"]] for hit in found["results"]]
        # Truncate while the best are first, or the caps would take the newest.
        kept = self.caps.share_of([store[f"m{number}"] for number in numbers])
        return [store[f"m{number}"] for number in sorted(numbers[: len(kept)])]

    def write(self, store: Store, turn: Turn) -> list[MemoryChange]:
        """Tell mem0 the decision, and log the facts that it added."""
        try:
            added = self.memory.add(compact(turn.digest), user_id=USER)
        except (AttributeError, TypeError):
            # mem0 trusts the shape of its model's JSON. A pause would not help, since a resume
            # serves the same reply again.
            return [MemoryChange(operation="add", key="facts", rejected=MALFORMED)]
        changes = []
        for number, item in enumerate(added["results"], start=len(store)):
            self.numbers[item["id"]] = number
            entry = Entry(content={"fact": item["memory"]})
            changes.append(MemoryChange(operation="add", key=f"m{number}", entry=entry))
        return changes


class LangMem(BuiltInMemory):
    """Tells LangMem each decision, and answers lookups from LangGraph's embedded store."""

    stateful = True
    libraries = ("langmem", "langchain_core", "langchain_openai", "langgraph", "trustcall")

    def __init__(
        self,
        settings: AgentSettings,
        top_k: int = 5,
        chat: str = "chat",
        embeddings: str = "embeddings",
    ) -> None:
        self.top_k = top_k
        self.chat = chat
        self.embeddings = embeddings
        self.keys: dict[str, str] = {}  # ours, by LangMem's, which are random
        self.instructions = (
            "Facts are drawn from each of your decisions and stored, so put what you will need "
            f"later in `observation`. A lookup shows the {top_k} facts closest in meaning to it."
        )

    def start_trial(self, workspace: Workspace) -> None:
        """Open an empty store and its manager, on the helper models."""
        for prefix in ("LANGSMITH", "LANGCHAIN"):
            os.environ[f"{prefix}_TRACING"] = "false"
            os.environ[f"{prefix}_TRACING_V2"] = "false"
        langmem = import_extra("langmem")
        from langchain_openai import ChatOpenAI, OpenAIEmbeddings
        from langgraph.store.memory import InMemoryStore

        server: dict[str, Any] = {"api_key": workspace.api_key, "base_url": workspace.base_url}
        chat = ChatOpenAI(model=workspace.model(self.chat), use_responses_api=False, **server)
        # Checking lengths would download a tokenizer.
        embedder = OpenAIEmbeddings(
            model=workspace.model(self.embeddings), check_embedding_ctx_length=False, **server
        )
        size = len(workspace.embed("size", self.embeddings))
        self.memory = InMemoryStore(index={"dims": size, "embed": embedder})
        self.manager = langmem.create_memory_store_manager(
            chat, namespace=NAMESPACE, store=self.memory, enable_deletes=False
        )

    def read(self, store: Store) -> list[str]:
        """Nothing is shown without a lookup."""
        return []

    def search(self, store: Store, lookup: Lookup) -> list[Entry]:
        """What the store finds, without its ids and dates, which differ each time."""
        found = self.memory.search(NAMESPACE, query=lookup.query, limit=self.top_k)
        return [_entry(hit.value) for hit in found]

    def write(self, store: Store, turn: Turn) -> list[MemoryChange]:
        """Tell LangMem the decision, and log the facts that it added or revised."""
        messages = [{"role": "user", "content": compact(turn.digest)}]
        changes = []
        for put in self.manager.invoke({"messages": messages}, IN_ORDER):
            operation = "revise" if put["key"] in self.keys else "add"
            key = self.keys.setdefault(put["key"], f"m{len(self.keys)}")
            changes.append(MemoryChange(operation=operation, key=key, entry=_entry(put["value"])))
        return changes


def _entry(value: dict[str, Any]) -> Entry:
    return Entry(content={"fact": value["content"]["content"]})
