import os
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from parcelrun import limits
from parcelrun.errors import CheckFailed
from parcelrun.evidence.events import Charge, Closed
from parcelrun.evidence.trace import EVENTS, CallLog, LogWriter, Trace


def written(path, labels):
    path.unlink(missing_ok=True)
    trace = Trace(path, EVENTS)
    for label in labels:
        trace.append(Charge(step=0, label=label, cost=1))
    trace.close()
    return path.read_bytes()


def labels_in(path):
    return [event.label for event in Trace(path, EVENTS).read()]


@given(st.lists(st.text(), min_size=1, max_size=4), st.data())
def test_a_trace_cut_anywhere_keeps_its_whole_lines_and_can_go_on(tmp_path, labels, data):
    whole = written(path := tmp_path / "t", labels)
    kept = whole[: data.draw(st.integers(0, len(whole)))]
    path.write_bytes(kept)
    trace, survivors = Trace(path, EVENTS), labels[: kept.count(b"\n")]
    assert [event.label for event in trace.read()] == survivors
    trace.append(Charge(step=0, label="next", cost=1))
    trace.close()
    assert labels_in(path) == [*survivors, "next"]


@given(st.data(), st.integers(1, 255))
def test_any_changed_byte_is_found_on_its_line(tmp_path, data, flip):
    whole = bytearray(written(path := tmp_path / "t", ["a", "b", "c"]))
    at = data.draw(st.integers(0, len(whole) - 2))
    line = whole[:at].count(b"\n") + 1
    whole[at] ^= flip
    path.write_bytes(whole)
    with pytest.raises(CheckFailed, match=f"line {line}:"):
        labels_in(path)


def test_an_endless_line_is_refused(tmp_path):
    (tmp_path / "t").write_bytes(b"x" * (limits.TRACE_LINE_BYTES + 1))
    with pytest.raises(CheckFailed, match="over the limit"):
        labels_in(tmp_path / "t")


@pytest.mark.parametrize("is_throwaway", [False, True])
def test_every_frame_reaches_the_disk_before_the_end_unless_the_log_is_a_throwaway(
    tmp_path, monkeypatch, is_throwaway
):
    frames = [tmp_path / f"{number}.png" for number in range(20)]
    for frame in frames:
        frame.touch()
    log = CallLog(tmp_path)
    if is_throwaway:
        log.trace.is_kept = False
    synced = {}  # whether the log had ended, by the file
    monkeypatch.setattr(
        os, "fsync", lambda file: synced.update({os.fstat(file).st_ino: log.trace.path.exists()})
    )
    with closing(LogWriter(log)) as writer:
        writer.finish(Closed(step=0, given_up=False, elapsed=0))
    had_ended = [synced.get(path.stat().st_ino) for path in [*frames, log.trace.path]]
    assert had_ended == ([None] * 21 if is_throwaway else [False] * 20 + [True])
