"""A memory that searches by meaning. Write `memory: nearest:Nearest`, and name `embeddings`."""

import numpy as np

from parcelrun.evidence.events import Entry, MemoryChange


class Nearest:
    stateful = True  # it keeps its vectors outside the store
    part = None
    instructions = "Every decision is stored. A lookup shows the 5 closest in meaning to it."

    def __init__(self, settings):
        self.vectors = {}

    def start_trial(self, workspace):
        self.embed = workspace.embed

    def read(self, store):
        return []

    def search(self, store, lookup):
        query = self.embed(lookup.query)
        keys = sorted(self.vectors, key=lambda key: -np.dot(query, self.vectors[key]))
        return [store[key] for key in keys[:5]]

    def write(self, store, turn):
        key = f"d{turn.step}"
        entry = Entry(content=turn.digest)
        vector = self.embed(entry.text)
        self.vectors[key] = np.array(vector) / np.linalg.norm(vector)
        return [MemoryChange(operation="add", key=key, entry=entry)]
