"""Records share what they have in common, so that a long trial fits in memory."""

import hashlib
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from parcelrun.evidence.events import Entry, LookedUp, Usage
from parcelrun.evidence.trace import EVENTS, DamagedLine, Trace

scalars = st.none() | st.booleans() | st.integers() | st.text()
scalars |= st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(scalars, lambda each: st.lists(each) | st.dictionaries(st.text(), each))


def written_and_read(path, contents):
    trace = Trace(path, EVENTS)
    for content in contents:
        found = [Entry(content=content)]
        trace.append(LookedUp(step=0, call=0, query="q", found=found, left_out=0, lookups_left=0))
    trace.close()
    return [lookup.found[0] for lookup in Trace(path, EVENTS).read()]


def test_records_share_their_set_of_fields_and_a_copy_changes_only_its_own():
    first = Usage(input=1)
    second = Usage(input=2)
    assert first.model_fields_set is second.model_fields_set
    assert first.model_copy(update={"output": 3}).model_fields_set == {"input", "output"}
    assert second.model_fields_set == Usage(input=3).model_fields_set == {"input"}


def test_the_records_of_a_trace_share_their_keys_and_short_texts(tmp_path):
    first, second = written_and_read(tmp_path / "trace.jsonl", [{"status": "confirmed"}] * 2)
    assert first.content["status"] is second.content["status"]
    assert next(iter(first.content)) is next(iter(second.content))


@settings(max_examples=30, derandomize=True, deadline=None)
@given(content=st.dictionaries(st.text(), values, max_size=3))
def test_any_content_is_read_back_letter_for_letter(tmp_path_factory, content):
    (entry,) = written_and_read(tmp_path_factory.mktemp("t") / "trace.jsonl", [content])
    assert entry.text == Entry(content=content).text


def test_a_line_that_is_chained_but_is_no_json_is_damaged(tmp_path):
    body = b'{"event":\n'
    link = hashlib.sha256(body).hexdigest().encode()
    (tmp_path / "trace.jsonl").write_bytes(b'{"hash":"' + link + b'",' + body[1:])
    with pytest.raises(DamagedLine, match="line 1: it is not JSON"):
        list(Trace(tmp_path / "trace.jsonl", EVENTS).read())


def test_the_large_libraries_are_not_loaded_while_trials_are_read():
    code = "import sys, parcelrun.verify.study, parcelrun.study.publish; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"reportlab", "scipy.special"} & set(loaded)
