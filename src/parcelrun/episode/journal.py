"""Writes one trial: its trace, its frames and the providers' raw replies."""

from collections import OrderedDict
from typing import BinaryIO

from parcelrun.emulator.frame import Frame
from parcelrun.evidence.events import (
    AnyEvent,
    CallFinished,
    CallStarted,
    Cost,
    Resumed,
    Stop,
    compact,
    now,
)
from parcelrun.evidence.files import sha256, sync, write_whole
from parcelrun.evidence.trial import FRAMES, RAW, Trial

RECENT_FRAMES = 64  # more than any window holds


class Journal:
    def __init__(self, past: Trial, scale: int) -> None:
        """`past` stays as it was read, so memory does not grow with the trial."""
        self.past = past
        self._scale = scale
        self._open_call = next((call for call in past.calls[-1:] if not call.finished), None)
        self._raw: BinaryIO | None = None
        self._saved: set[str] = set()
        self._recent: OrderedDict[str, bytes] = OrderedDict()

    def append(self, event: AnyEvent) -> None:
        self.past.trace.append(event)

    def sync(self) -> None:
        self.past.trace.sync()

    def note_resume(self, step: int) -> None:
        if last := self.past.last:
            away, torn = (now() - last.time).total_seconds(), self.past.trace.torn_bytes
            self.append(Resumed(step=step, stopped_seconds=away, torn_bytes=torn))

    def close_call(self) -> None:
        """A call that was in flight at a kill may have been billed: its cost is unknown."""
        if call := self._open_call:
            self._open_call = None
            call.finished = CallFinished(
                step=call.started.step,
                call=call.started.call,
                outcome="interrupted",
                problem="the run ended in mid-call",
                cost=Cost(source="unknown"),
                elapsed=self.past.elapsed,
            )
            self.append(call.finished)

    def reopen_call(self, prompt_sha256: str) -> CallStarted | None:
        """The call that was in flight at a kill, if it asked this. The caller must finish it."""
        if (call := self._open_call) and call.started.prompt_sha256 == prompt_sha256:
            self._open_call = None
            return call.started
        self.close_call()
        return None

    def save_frame(self, frame: Frame) -> None:
        if frame.sha256 in self._saved:
            return
        if not self._saved:
            (self.past.folder / FRAMES).mkdir(parents=True, exist_ok=True)
        path, png = self.past.frame_path(frame.sha256), frame.png(self._scale)
        try:
            with path.open("xb") as file:
                file.write(png)
        except FileExistsError:  # from before a resume, and perhaps torn
            if path.read_bytes() != png:
                write_whole(path, png)
        self._saved.add(frame.sha256)
        self._recent[frame.sha256] = png
        if len(self._recent) > RECENT_FRAMES:
            self._recent.popitem(last=False)

    def png(self, frame: str) -> bytes:
        return self._recent.get(frame) or self.past.frame_path(frame).read_bytes()

    def save_raw(self, line: bytes) -> None:
        if self._raw is None:
            self._raw = (self.past.folder / RAW).open("ab")
            if self._raw.tell():
                self._raw.write(b"\n")  # ends a line that a kill may have torn
        self._raw.write(line + b"\n")
        self._raw.flush()

    def finish(self, stop: Stop) -> None:
        """Until now a lost frame could be redrawn by resuming; after the stop it cannot."""
        self.close_call()
        for path in self.past.folder.rglob("*"):
            sync(path)
        self.append(stop)
        self.sync()

    def close(self) -> None:
        self.past.trace.close()
        if self._raw:
            self._raw.close()


def raw_line(call: int, body: str) -> tuple[bytes, str]:
    """A provider's body as a line of the raw file, and that line's hash."""
    line = compact({"call": call, "body": body}).encode()
    return line, sha256(line)
