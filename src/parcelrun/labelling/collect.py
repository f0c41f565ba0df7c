"""Collects raters' labels, from their page or a returned file, until they are frozen."""

import codecs
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from filelock import BaseFileLock, FileLock
from pydantic import ValidationError
from starlette.applications import Starlette

from parcelrun import limits
from parcelrun.analysis.timeline import ErrorType, Symptom
from parcelrun.errors import BadInput
from parcelrun.evidence.events import Json, now
from parcelrun.evidence.files import file_sha256, write_whole
from parcelrun.evidence.integrity import add_sums
from parcelrun.evidence.study import ANNOTATIONS, SCRATCH, UNBLINDED, Study
from parcelrun.evidence.trace import OPENING, unchained
from parcelrun.labelling.blinding import ADJUDICATOR, anonymised, blind_error_message
from parcelrun.labelling.frozen import FROZEN, Books, Case, gather_cases, labels_beside, read_frozen
from parcelrun.labelling.labels import (
    LABELS,
    ErrorLabel,
    Label,
    Logbook,
    Opening,
    Part,
    open_round,
    rater_name,
    refuse_second_error,
    token,
)
from parcelrun.labelling.packet import Material, Packet, StudyMaterial, held_in_prompt
from parcelrun.manifest.load import explain
from parcelrun.web.server import get, post, site

RATERS = f"{ANNOTATIONS}/raters"
RULINGS = f"{ANNOTATIONS}/rulings.jsonl"
STAMPED = {"label_id", "saw_words", "saw_memory"}  # fields of a label that are not the rater's say
STEP_NAMES = {
    "start_step": "the decision",
    "recovery_step": "the recovery",
    "prior_memory_step": "the earlier fact",
}
SYMPTOMS: dict[Symptom, str] = {
    "M1": "forgotten goal",
    "M2": "false completion",
    "M3": "retrying a rejected path",
    "M4": "lost position",
    "M5": "inconsistent update",
    "M6": "failed recovery after an interruption",
}


class Archive:
    """A study's labels until they are frozen. Several processes may have them open at once."""

    def __init__(self, study: Study) -> None:
        if study.is_bundle:
            raise BadInput(f"{study.root} is a bundle; its labels cannot change.")
        self.study = study
        self.rulings = Logbook(study.root / RULINGS)
        self._declared = [name.lower() for name in study.plan.analysis.raters]
        self._books: dict[str, Logbook] = {}
        self.lock = FileLock(study.root / SCRATCH / "labels.lock")
        with self._changing():
            self.round = open_round(study)
        self.material = StudyMaterial(study, self.round)

    def book(self, rater: str) -> Logbook:
        """One rater's labels. Raises BadInput if the manifest declares only others."""
        if self._declared and rater not in self._declared:
            raise BadInput(
                f"'{rater}' is not one of the manifest's raters. "
                f"Give --rater with one of {', '.join(self._declared)}."
            )
        return self._books.setdefault(rater, Logbook(self.study.root / RATERS / f"{rater}.jsonl"))

    def add(self, rater: str, labels: list[Label]) -> None:
        """Store a rater's labels."""
        with self._changing():
            book = self.book(rater)
            # Agreement is reported as it stood before anyone saw another's labels.
            if self._too_late(labels, book.current()):
                raise BadInput(
                    "Adjudication has begun, so the raters' labels can no longer change."
                )
            book.add(labels)

    def rule(self, label: Label) -> None:
        """Store the adjudicator's ruling on a disputed case, or a request to open a trial."""
        with self._changing():
            if not isinstance(label, Opening):
                self._check_ruling(label)
            self.rulings.add([label])

    def import_labels(self, path: Path, rater: str | None) -> tuple[str, int]:
        """Add all that is new in a returned file, or nothing. Returns whose, and how many."""
        returned = self._read_returned(path)
        name = rater_name(rater or next(iter(returned.values())).rater)
        new = {id: label.model_copy(update={"rater": name}) for id, label in returned.items()}
        with self._changing():
            for owner in self._raters():
                for filed in self.book(owner).history():
                    repeat = new.pop(filed.label_id, None)
                    if repeat is not None and repeat != filed:
                        problem = "was edited since it" if owner == name else "repeats one that"
                        raise BadInput(f"A label in {path} {problem} was filed under {owner}.")
            if self.book(name).replaces_unseen(new.values(), returned):
                raise BadInput(
                    f"{path} would replace labels that {name} gave elsewhere, so nothing was "
                    "imported. If it is another rater's work, add --rater with that rater's name. "
                    f"If it should replace them, first move {RATERS}/{name}.jsonl elsewhere."
                )
            self.add(name, list(new.values()))
        return name, len(new)

    def cases(self) -> list[Case]:
        """Everything that was labelled, with the rulings so far."""
        return gather_cases(self.round, self.finished_books(), self.rulings.current())

    def finished_books(self) -> Books:
        """Each rater's last labels. Raises BadInput unless every rater has finished."""
        books = {rater: self.book(rater).current() for rater in self._raters()}
        resume = f"parcelrun annotate {self.study.root} --rater"
        if not books:
            raise BadInput(f"No one has labelled this study. Begin with: {resume} NAME")
        for rater, book in books.items():
            if any(label.rater != rater for label in book.values()):
                raise BadInput(
                    f"{RATERS}/{rater}.jsonl was copied in. Move it out, and --import it."
                )
            owed = self._owed(book)
            if owed:
                left = "1 label" if owed == 1 else f"{owed} labels"
                raise BadInput(f"{rater} has {left} left to give: {resume} {rater}")
        return books

    def freeze(self) -> None:
        """Write the labels anonymously and for good. Raises BadInput while any work is left."""
        root = self.study.root
        if any(self.study.stop(slot) is None for slot in self.study.slots()):
            raise BadInput("A trial is unfinished. Resume the run, or `parcelrun abort` the trial.")
        with self._changing():
            cases = self.cases()
            left = sum(not case.settled for case in cases)
            if left:
                raise BadInput(
                    f"Disagreements left to rule on: {left}. "
                    f"Go on with: parcelrun annotate {root} --adjudicate"
                )
            frozen = anonymised(self.round, self.finished_books(), cases, self.rulings.current())
            write_whole(root / FROZEN, frozen.model_dump_json() + "\n")
            add_sums(root, [root / FROZEN])

    def _check_ruling(self, ruling: Label) -> None:
        cases = self.cases()
        about = (ruling.key, ruling.run_id)
        if not any(case.disputed and (case.key, case.run_id) == about for case in cases):
            raise BadInput("the raters do not dispute this")
        if not ruling.notes.strip():
            raise BadInput("give the reason for your ruling")
        if isinstance(ruling, ErrorLabel) and ruling.unfinished:
            raise BadInput("say whether the earlier fact was in the prompt")
        refuse_second_error(ruling, [case.final for case in cases if case.settled])

    def _read_returned(self, path: Path) -> dict[str, Label]:
        """A returned file's labels, by id: at least one, all by one rater and of this round."""
        data = limits.read_limited(path, limits.LABELS_BYTES, "labels file")
        labels: dict[str, Label] = {}
        names = set()
        # Mail may have changed the file's bytes, so its hash chain is passed over.
        for number, line in enumerate(data.removeprefix(codecs.BOM_UTF8).splitlines(), 1):
            if not line.strip():
                continue
            try:
                label = LABELS.validate_json(unchained(line) if line.startswith(OPENING) else line)
                self.round.brief.check(label)
                if labels.setdefault(label.label_id, label) != label:
                    raise BadInput("this label_id is used twice")
                names.add(label.rater.lower())
                if len(names) > 1:
                    raise BadInput("a file holds the labels of one rater")
            except ValidationError as error:
                raise BadInput(f"{path}, line {number}: {explain(error)[:400]}") from None
            except BadInput as error:
                raise BadInput(f"{path}, line {number}: {error}.") from None
        if not labels:
            raise BadInput(f"{path} holds no labels.")
        return labels

    def _raters(self) -> list[str]:
        """Those whom the manifest declares, or else all who have given a label."""
        if self._declared:
            return sorted(set(self._declared))
        return sorted(path.stem for path in (self.study.root / RATERS).glob("[!.]*.jsonl"))

    def _owed(self, book: dict[str, Label]) -> int:
        """How many labels a rater has yet to give or to finish."""
        brief = self.round.brief
        asked = brief.asked()
        if brief.rooms and self.round.version > 2:
            asked += [run_id for run_id, outline in brief.runs.items() if outline.steps]
        missing = sum(key not in book for key in asked)
        unfinished = sum(isinstance(x, ErrorLabel) and x.unfinished for x in book.values())
        return missing + unfinished

    def _too_late(self, labels: list[Label], book: dict[str, Label]) -> bool:
        """Whether adjudication bars these labels. Trials that came later stay open."""
        ruled = {x.run_id for x in self.rulings.history() if not isinstance(x, Opening)}
        if not (labels and ruled):
            return False
        changes_ruled = any(label.run_id in ruled and label.key in book for label in labels)
        return changes_ruled or not self._owed(book)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Hold the labels' lock. Raises BadInput once they are frozen."""
        with self.lock:
            if read_frozen(self.study):
                raise BadInput("The labels are frozen and can no longer change.")
            yield


def unblind(study: Study) -> None:
    """Freeze the labels and name the conditions. The same call finishes one that was cut short."""
    root = study.root
    if read_frozen(study) is None:
        Archive(study).freeze()
    if not (root / UNBLINDED).exists():
        record = {
            "time": now().isoformat(timespec="seconds"),
            "labels_sha256": file_sha256(root / FROZEN),
            "arms": {name: id for id, name in study.blind_names.items()},
        }
        write_whole(root / UNBLINDED, json.dumps(record, indent=1) + "\n")
    add_sums(root, [root / UNBLINDED])


@dataclass(frozen=True)
class RaterSession:
    """What the labelling page needs to serve one rater, or the adjudicator."""

    material: Material
    rater: str
    book: Logbook  # this person's labels so far
    lock: BaseFileLock  # held by whoever writes to the book
    keep: Callable[[Label], None]  # adds a label to the book, or raises BadInput
    cases: Callable[[], list[Case]] | None = None  # null unless this is the adjudicator's session

    @property
    def disputes(self) -> list[Case] | None:
        """What the raters disagree on at this moment. Null unless this is the adjudicator."""
        return _disputed(self.cases()) if self.cases else None

    def opened(self, run_id: str) -> list[Part]:
        """The parts of a trial that this person has asked to see."""
        given = self.book.current()
        parts = get_args(Part)
        return [part for part in parts if Opening.KEY.format(run_id=run_id, part=part) in given]

    def save(self, answer: dict[str, Any], shown: Json | None = None) -> Label:
        """Sign, check and store an answer. It is on the disk on return.

        `shown` gives the ids of what its page was showing: the label that it `replaces`, and the
        `disputed` ones that it rules on. The answer is refused if those have changed since.
        """
        label = self._signed(answer)
        with self.lock:
            given = self.book.current()
            earlier = given.get(label.key)
            if earlier and _differ_only_in(STAMPED, label, earlier):
                return earlier  # sent again, as after a reply that was lost
            if shown and not isinstance(label, Opening):
                self._refuse_stale(label, shown)
            refuse_second_error(label, given.values())
            if isinstance(label, ErrorLabel):
                label = self._with_exposure(label, earlier)
            self.keep(label)
        return label

    def _signed(self, answer: dict[str, Any]) -> Label:
        if answer.get("rater", self.rater) != self.rater:
            raise BadInput("this address now belongs to another rater")
        brief = self.material.brief
        signature = {"label_id": token(), "round_id": brief.round_id, "rater": self.rater}
        try:
            label = LABELS.validate_python(answer | signature)
        except ValidationError as error:
            raise BadInput(_in_plain_words(error)) from None
        brief.check(label)
        return self._with_frames(label) if isinstance(label, ErrorLabel) else label

    def _refuse_stale(self, label: Label, shown: Json) -> None:
        if self.book.replaces_unseen([label], [shown["replaces"]]):
            raise BadInput(
                "an answer that this page had not shown is on record, perhaps from another tab. "
                "Answer again to replace it"
            )
        for case in self.disputes or []:
            if case.key == label.key and case.label_ids != shown["disputed"]:
                raise BadInput("a rater has changed a label here. Read it, and rule again")

    def _with_frames(self, label: ErrorLabel) -> ErrorLabel:
        """The label, citing the frames that the agent saw at the steps of its evidence."""
        frames = []
        for step in (label.evidence.prior_memory_step, label.evidence.conflicting_decision_step):
            if step is not None:
                frames.append(self.material.step(label.run_id, step).frame)
        evidence = label.evidence.model_copy(update={"frame_refs": frames})
        return label.model_copy(update={"evidence": evidence})

    def _with_exposure(self, label: ErrorLabel, earlier: Label | None) -> ErrorLabel:
        """The label, saying what was open when its verdict was given."""
        opened = self.opened(label.run_id)
        saw_words = "words" in opened
        saw_memory = "memory" in opened
        if isinstance(earlier, ErrorLabel):
            if _differ_only_in({*STAMPED, "in_prompt", "notes"}, label, earlier):
                saw_words = saw_memory = False  # the verdict is the earlier one
            saw_words |= earlier.saw_words
            saw_memory |= earlier.saw_memory
        return label.model_copy(update={"saw_words": saw_words, "saw_memory": saw_memory})


def rater_session(path: Path, name: str) -> RaterSession:
    """A rater's session on a study's folder or a packet. A packet's labels go beside it."""
    rater = rater_name(name)
    if not path.is_file():
        archive = Archive(Study(path))
        book = archive.book(rater)
        return RaterSession(
            archive.material, rater, book, archive.lock, lambda label: archive.add(rater, [label])
        )
    packet = Packet(path)
    book = Logbook(path.with_name(f"{path.stem}-{rater}.jsonl"))
    if any(label.round_id != packet.brief.round_id for label in book.history()):
        raise BadInput(f"{book.path} holds labels of another study. Rename it, or the packet.")
    lock = FileLock(book.path.with_name(f".{book.path.name}.lock"))
    return RaterSession(packet, rater, book, lock, lambda label: book.add([label]))


def adjudicator_session(root: Path) -> RaterSession:
    """The session for ruling on disagreements. Raises BadInput until every rater has finished."""
    archive = Archive(Study(root))
    archive.finished_books()
    return RaterSession(
        archive.material, ADJUDICATOR, archive.rulings, archive.lock, archive.rule, archive.cases
    )


def labelling(session: RaterSession) -> Starlette:
    """The site on which one person labels. It sends no words or memory that were not asked for."""
    material = session.material

    def work() -> dict[str, object]:
        return {
            "rater": session.rater,
            "brief": material.brief,
            "labels": {key: _unsigned(label) for key, label in session.book.current().items()},
            "disputes": _unsigned_disputes(session),
            "send_back": session.book.path.name if isinstance(material, Packet) else None,
            "symptoms": SYMPTOMS,
            "types": get_args(ErrorType),
        }

    def save(answer: Json) -> Json:
        shown = {"replaces": answer.pop("replaces", None), "disputed": answer.pop("disputed", [])}
        label = session.save(answer, shown)
        return {label.key: _unsigned(label)}

    def decision(run_id: str, step: int) -> Json:
        return material.step(run_id, step).showing(session.opened(run_id))

    def prompt(run_id: str, step: int) -> dict[str, object]:
        if session.opened(run_id) != ["words", "memory"]:
            raise BadInput("A prompt holds the agent's words and memory. Open both first.")
        return held_in_prompt(material, run_id, step)

    routes = [
        get("/api/work", work),
        post("/api/labels", save),
        get("/api/runs/{run_id}/steps/{step:int}", decision),
        get("/api/runs/{run_id}/prompts/{step:int}", prompt),
        get("/api/runs/{run_id}/frames/{frame}.png", material.png),
    ]
    return site("annotate.html", session.book.path, routes, blind_error_message)


def _unsigned(label: Label) -> Json:
    return label.model_dump(exclude={"round_id", "rater"})


def _unsigned_disputes(session: RaterSession) -> list[dict[str, object]] | None:
    if session.cases is None:
        return None
    cases = session.cases()
    disputes: list[dict[str, object]] = []
    for case in _disputed(cases):
        beside = labels_beside(case, cases, session.material.brief)
        disputes.append(
            {"key": case.key, "labels": _shuffled(case.labels), "beside": _shuffled(beside)}
        )
    return disputes


def _disputed(cases: list[Case]) -> list[Case]:
    return sorted((case for case in cases if case.disputed), key=lambda case: case.key)


def _shuffled(labels: Sequence[Label]) -> list[Json]:
    # The ids are random, so the adjudicator cannot follow one rater from case to case.
    return list(map(_unsigned, sorted(labels, key=lambda label: label.label_id)))


def _differ_only_in(fields: set[str], a: Label, b: Label) -> bool:
    return a.model_dump(exclude=fields) == b.model_dump(exclude=fields)


def _in_plain_words(error: ValidationError) -> str:
    """What is wrong with an answer, in the words of the form."""
    for problem in error.errors():
        for field in problem["loc"]:
            if field in STEP_NAMES:
                return f"give the step of {STEP_NAMES[str(field)]} as a whole number, from 0"
    return explain(error).removeprefix("error: ")
