"""Stored studies were ranked by SQLite's own BM25, so the index must go on agreeing with it."""

import sqlite3
from contextlib import closing

from hypothesis import given, settings
from hypothesis import strategies as st

from parcelrun.memory.history import WORD, WordIndex, _terms

# Among them: one stem, one word that SQLite splits, and one whose stem is half a character.
WORDS = ["red", "kettle", "Kettles", "the", "café", "cafe", "it's", "a\u19b0b", "a\u2082ing", "\0"]
TEXTS = st.lists(st.sampled_from(WORDS), max_size=8).map(" ".join)


def ranked_by_sqlite(texts, query, most):
    terms = " OR ".join(f'"{term}"' for term in _terms(WORD.findall(query.lower())))
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE VIRTUAL TABLE t USING fts5(text, tokenize='porter unicode61')")
        database.executemany("INSERT INTO t(rowid, text) VALUES (?, ?)", enumerate(texts))
        best = "SELECT rowid FROM t WHERE t MATCH ? ORDER BY round(bm25(t), 9), rowid DESC LIMIT ?"
        return [number for (number,) in database.execute(best, (terms or '""', most))]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(TEXTS, max_size=20), st.lists(TEXTS, min_size=1, max_size=3), st.integers(1, 9))
def test_the_index_ranks_as_sqlite_does(texts, queries, most):
    index = WordIndex()
    for size, text in enumerate(texts, start=1):
        index.add(text)
        query = queries[size % len(queries)]
        ranked = ranked_by_sqlite(texts[:size], query, size)
        assert index.best(query, most) == (ranked[:most], len(ranked))
