"""All that a rater is shown: read from the study's traces, or from a zip file that carries it."""

import json
import re
import zipfile
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import Self, TypeVar

from pydantic import Field, ValidationError

from parcelrun import limits
from parcelrun.errors import BadInput, CheckFailed
from parcelrun.evidence.context import Steps
from parcelrun.evidence.events import Digest, Json, Observation, Record, compact
from parcelrun.evidence.files import drafting
from parcelrun.evidence.plan import Slot
from parcelrun.evidence.study import TRIALS, Study
from parcelrun.evidence.trace import FRAMES, TRACE
from parcelrun.evidence.trial import Trial
from parcelrun.labelling.blinding import model_name_hider, neutral_verb
from parcelrun.labelling.labels import LabellingRound, Part, RaterBrief
from parcelrun.manifest.load import explain
from parcelrun.manifest.study import Button

BRIEF = "packet.json"
BATCH_STEPS = 32  # in one file of a packet
OPEN_TRIALS = 32
CACHED_ENTRIES = 4096  # most of a step's memory is also in the next step's
PART_FIELDS: dict[Part, set[str]] = {
    "words": {"observation", "goal", "reason", "claims"},
    "memory": {"memory", "changes"},
}
PacketRecord = TypeVar("PacketRecord", bound=Record)


class Scene(Record):
    """What an agent saw and pressed at one decision. A rater gets this much without asking."""

    frame: Digest
    presses: list[tuple[Button, Digest]] = Field(min_length=1)  # each with the frame after it


class ShownStep(Scene):
    """All that a rater may see of a decision: the scene, the agent's words, and its memory."""

    observation: Observation
    goal: str
    reason: str
    claims: list[str]
    recent: int  # how many of the decisions just before it were in its prompt
    earlier_frames: list[Digest] = []  # the screenshots in its prompt, apart from `frame`
    held_goal: str | None = None  # the goal in its prompt; null in a format 1 packet
    memory: list[str]  # the entries in its prompt, with those that its lookups found
    changes: list[tuple[str, str]]  # what was done, and to which entry

    def showing(self, opened: Collection[Part]) -> Json:
        """The step as a rater gets it: the scene, and the parts that were opened."""
        fields = set(Scene.model_fields)
        for part in opened:
            fields |= PART_FIELDS[part]
        return self.model_dump(include=fields)


class ShownTrial:
    """One trial in words and pictures, read as far as asked. A blind one names no condition."""

    def __init__(self, study: Study, slot: Slot, blind: bool) -> None:
        trace = f"{TRIALS}/{slot.id}/{TRACE}"
        if not study.holds(trace):
            raise CheckFailed(f"{trace} is missing, or lies outside the study.")
        self.study = study
        self.slot = slot
        self.trial = Trial(study.folder(slot), lazy=True)
        self.steps = Steps(self.trial, study.plan.agent)
        self.blind = blind
        hide = model_name_hider(study.plan) if blind else str
        self._hide = hide
        # The cache must not refer to `self`: a cycle would keep a closed trial in memory.
        self._in_words = lru_cache(CACHED_ENTRIES)(lambda text: hide(_in_words(text)))

    def scene(self, step: int) -> Scene:
        """A decision's frames and presses. Raises BadInput if the trial has no such step."""
        if not self.trial.read_until(step):
            raise BadInput(f"This trial has no step {step}.")
        decision = self.trial.decisions[step]
        presses = [(action.button, action.frame) for action in decision.actions]
        return Scene(frame=decision.frame_before, presses=presses)

    def step(self, step: int) -> ShownStep:
        """A decision with its words and memory. Raises BadInput if the trial has no such step."""
        scene = self.scene(step)
        view = self.steps[step]
        reply = view.decision.reply
        recalled = [entry.screenshot for entry in view.shown if entry.screenshot]
        seen = reply.observation
        hidden = {
            "change": self._hide(seen.change),
            "place": self._hide(seen.place),
            "landmarks": list(map(self._hide, seen.landmarks)),
        }
        changes = []
        for change in view.decision.changes:
            verb: str = change.operation
            if self.blind:
                verb = neutral_verb(change)
            elif change.rejected:
                verb += f" refused: {change.rejected}"
            entry = change.entry or view.overwritten.get(change.key)
            changes.append((verb, self._in_words(entry.text) if entry else ""))
        return ShownStep(
            **dict(scene),
            observation=seen.model_copy(update=hidden),
            goal=self._hide(reply.goal),
            reason=self._hide(reply.reason),
            claims=list(map(self._hide, reply.completed_milestones)),
            recent=len(view.window.recent),
            earlier_frames=[*recalled, *view.window.frames[:-1]],
            held_goal=self._hide(view.window.goal),
            memory=[self._in_words(entry.text) for entry in view.shown],
            changes=changes,
        )

    def png(self, frame: str) -> bytes:
        """One of this trial's screenshots, by its hash. Raises BadInput."""
        name = f"{TRIALS}/{self.slot.id}/{FRAMES}/{frame}.png"
        if not (re.fullmatch("[0-9a-f]{64}", frame) and self.study.holds(name)):
            raise BadInput("This frame is not in the study.")
        return self.trial.frame_path(frame).read_bytes()


def _in_words(text: str) -> str:
    """An entry's JSON as one line to read."""
    fields = {}
    for name, value in json.loads(text).items():
        fields[name] = value if isinstance(value, str) else compact(value)
    if len(fields) == 1:  # a lone field is named after its memory system, so it goes unnamed
        return next(iter(fields.values()))
    return " · ".join(f"{name}: {value}" for name, value in fields.items())


class StudyMaterial:
    """The brief and trials of a round, from the traces. What is not there raises BadInput."""

    def __init__(self, study: Study, round: LabellingRound) -> None:
        self.brief = round.brief
        self._study = study
        self._trial_ids = round.trials
        self._slots = {slot.id: slot for slot in study.slots()}
        self._shown = lru_cache(OPEN_TRIALS)(self._open)

    def step(self, run_id: str, step: int) -> ShownStep:
        """One decision of a trial."""
        return self._shown(run_id).step(step)

    def png(self, run_id: str, frame: str) -> bytes:
        """One screenshot of a trial, by its hash."""
        return self._shown(run_id).png(frame)

    def _open(self, run_id: str) -> ShownTrial:
        if slot := self._slots.get(self._trial_ids.get(run_id, "")):
            return ShownTrial(self._study, slot, blind=True)
        raise BadInput("There is no such trial.")


class StepBatch(Record):
    """Consecutive steps, as one file of a packet. Memory that they share is stored once."""

    records: list[str]  # the entries of memory
    # Each step without its memory, and the positions of that memory in `records`.
    scenes: list[tuple[ShownStep, list[int]]] = Field(max_length=BATCH_STEPS)

    @classmethod
    def of(cls, steps: list[ShownStep]) -> Self:
        """Pack these steps."""
        position_of: dict[str, int] = {}
        scenes = []
        for step in steps:
            positions = [position_of.setdefault(entry, len(position_of)) for entry in step.memory]
            scenes.append((step.model_copy(update={"memory": []}), positions))
        return cls(records=list(position_of), scenes=scenes)

    def step(self, index: int) -> ShownStep:
        """Unpack one step, counted from the batch's first."""
        step, positions = self.scenes[index]
        memory = [self.records[position] for position in positions]
        return step.model_copy(update={"memory": memory})


class Packet:
    """The same material, read from a zip file in place. Nothing of it is written to the disk."""

    def __init__(self, path: Path) -> None:
        try:
            self._archive = zipfile.ZipFile(path)
        except limits.ZIP_ERRORS as error:
            raise BadInput(f"{path} is neither a study's folder nor a packet: {error}") from None
        self.brief = self._parse(BRIEF, RaterBrief)

    def step(self, run_id: str, step: int) -> ShownStep:
        """One decision of a trial."""
        name = _batch_name(run_id, step)
        try:
            return self._parse(name, StepBatch).step(step % BATCH_STEPS)
        except IndexError:
            raise BadInput(f"This trial has no step {step}.") from None

    def png(self, run_id: str, frame: str) -> bytes:
        """One screenshot, by its hash."""
        return self._read(f"{frame}.png")

    def _parse(self, name: str, kind: type[PacketRecord]) -> PacketRecord:
        try:
            return kind.model_validate_json(self._read(name))
        except ValidationError as error:
            raise self._unusable(f"{name}: {explain(error)[:400]}") from None

    def _read(self, name: str) -> bytes:
        try:
            # Only a stored or deflated file is unpacked no further than it is read.
            if self._archive.getinfo(name).compress_type > zipfile.ZIP_DEFLATED:
                raise self._unusable(f"{name} is compressed in an unknown way")
            with self._archive.open(name) as member:
                data = member.read(limits.PACKET_PART_BYTES + 1)
        except KeyError:
            raise self._unusable(f"it has no {name}") from None
        except limits.ZIP_ERRORS as error:
            raise self._unusable(str(error)) from None
        if len(data) > limits.PACKET_PART_BYTES:
            raise self._unusable(f"{name} is over the limit of {limits.PACKET_PART_BYTES:,} bytes")
        return data

    def _unusable(self, problem: str) -> BadInput:
        return BadInput(f"The packet cannot be read: {problem}. Ask for a new one.")


Material = StudyMaterial | Packet


def write_packet(material: Material, target: Path) -> None:
    """Write a packet. Its files follow the random ids, so their order tells nothing."""
    if target.suffix.lower() != ".zip":  # or a typo could write over a returned labels file
        raise BadInput(f"A packet's name ends in .zip, and {target} does not.")
    written_frames: set[str] = set()
    with drafting(target) as draft, zipfile.ZipFile(draft, "w") as archive:

        def put(name: str, data: str | bytes, compression: int = zipfile.ZIP_DEFLATED) -> None:
            # A bare ZipInfo has the format's default date, since a rater is never told a time.
            archive.writestr(zipfile.ZipInfo(name), data, compression)

        put(BRIEF, material.brief.model_dump_json())
        for run_id, outline in material.brief.runs.items():
            for first in range(0, outline.steps, BATCH_STEPS):
                end = min(first + BATCH_STEPS, outline.steps)
                steps = [material.step(run_id, step) for step in range(first, end)]
                put(_batch_name(run_id, first), StepBatch.of(steps).model_dump_json())
                frames: set[str] = set()
                for step in steps:
                    frames.update([step.frame], (frame for _, frame in step.presses))
                for frame in sorted(frames - written_frames):
                    put(f"{frame}.png", material.png(run_id, frame), zipfile.ZIP_STORED)
                written_frames |= frames


def held_in_prompt(material: Material, run_id: str, step: int) -> dict[str, object]:
    """All that a decision's prompt held of the past, in one form for every memory system."""
    shown = material.step(run_id, step)
    recent = []
    goal = None
    for earlier_step in range(step - shown.recent, step):
        earlier = material.step(run_id, earlier_step)
        buttons = [button for button, _ in earlier.presses]
        recent.append(
            {"step": earlier_step, "observation": earlier.observation, "buttons": buttons}
        )
        goal = earlier.goal
    return {
        "frames": [*shown.earlier_frames, shown.frame],
        "goal": shown.held_goal or goal,
        "recent": recent,
        "memory": shown.memory,
    }


def _batch_name(run_id: str, step: int) -> str:
    return f"{run_id}/{step // BATCH_STEPS}.json"
