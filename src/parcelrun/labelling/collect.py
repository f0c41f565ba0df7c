"""Collects raters' labels, from their page to unblinding."""

import json
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, get_args

from filelock import BaseFileLock, FileLock
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from parcelrun.analysis.timeline import ErrorType, Symptom
from parcelrun.errors import BadInput
from parcelrun.evidence.events import Json, now
from parcelrun.evidence.files import file_sha256, write_whole
from parcelrun.evidence.integrity import add_sums
from parcelrun.evidence.study import ANNOTATIONS, SCRATCH, UNBLINDED, Study
from parcelrun.labelling.agreement import Books, Case, gather_cases
from parcelrun.labelling.frozen import FROZEN, Frozen, read_frozen
from parcelrun.labelling.labels import (
    LABELS,
    ErrorLabel,
    Guess,
    Label,
    Logbook,
    Opening,
    Part,
    RoomLabel,
    SignedLabel,
    opening_key,
    rater_name,
    rater_name_hider,
    read_labels,
    refuse_second_error,
)
from parcelrun.labelling.packet import Material, Packet, StudyMaterial, held_in_prompt
from parcelrun.labelling.rounds import LabellingRound, RaterBrief, open_round, token
from parcelrun.manifest.load import explain
from parcelrun.models.errors import redact
from parcelrun.web.server import discreet, picture, posted, reply, site

# A study's annotations/ folder: everyone's labels, and the steps from them to unblinding.

RATERS = f"{ANNOTATIONS}/raters"
RULINGS = f"{ANNOTATIONS}/rulings.jsonl"
ADJUDICATOR = "adjudicator"
SomeLabel = TypeVar("SomeLabel", bound=SignedLabel)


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
        name = rater_name(rater or returned[0].rater)
        new = {label.label_id: label.model_copy(update={"rater": name}) for label in returned}
        with self._changing():
            for owner in self._raters():
                for filed in self.book(owner).history():
                    repeat = new.pop(filed.label_id, None)
                    if repeat is not None and repeat != filed:
                        problem = "was edited since it" if owner == name else "repeats one that"
                        raise BadInput(f"A label in {path} {problem} was filed under {owner}.")
            self._refuse_replacing(name, path, returned, new)
            self.add(name, list(new.values()))
        return name, len(new)

    def cases(self) -> list[Case]:
        """Everything that was labelled, with the rulings so far."""
        return gather_cases(self.round.brief, self.finished_books(), self.rulings.current())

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
            frozen = _anonymous(self.round, self.finished_books(), cases, self.rulings.current())
            write_whole(root / FROZEN, frozen.model_dump_json() + "\n")
            add_sums(root, [root / FROZEN])

    def _check_ruling(self, ruling: Label) -> None:
        cases = self.cases()
        disputed = [(case.key, case.run_id) for case in cases if case.disputed]
        if (ruling.key, ruling.run_id) not in disputed:
            raise BadInput("the raters do not dispute this")
        if not ruling.notes.strip():
            raise BadInput("give the reason for your ruling")
        if isinstance(ruling, ErrorLabel) and ruling.unfinished:
            raise BadInput("say whether the earlier fact was in the prompt")
        refuse_second_error(ruling, [case.final for case in cases if case.settled])

    def _read_returned(self, path: Path) -> list[Label]:
        """The labels of a returned file: at least one, all by one rater, and all of this round."""
        labels: dict[str, Label] = {}
        names = set()
        for number, label in read_labels(path):
            names.add(label.rater.lower())
            try:
                self.round.brief.check(label)
                if labels.setdefault(label.label_id, label) != label:
                    raise BadInput("this label_id is used twice")
                if len(names) > 1:
                    raise BadInput("a file holds the labels of one rater")
            except BadInput as error:
                raise BadInput(f"{path}, line {number}: {error}.") from None
        if not labels:
            raise BadInput(f"{path} holds no labels.")
        return list(labels.values())

    def _raters(self) -> list[str]:
        """Those whom the manifest declares, or else all who have given a label."""
        if self._declared:
            return sorted(set(self._declared))
        return sorted(path.stem for path in (self.study.root / RATERS).glob("[!.]*.jsonl"))

    def _owed(self, book: dict[str, Label]) -> int:
        """How many labels a rater has yet to give or to finish."""
        missing = sum(key not in book for key in self.round.brief.asked())
        unfinished = sum(isinstance(x, ErrorLabel) and x.unfinished for x in book.values())
        return missing + unfinished

    def _too_late(self, labels: list[Label], book: dict[str, Label]) -> bool:
        """Whether adjudication bars these labels. Trials that came later stay open."""
        ruled = {x.run_id for x in self.rulings.history() if not isinstance(x, Opening)}
        if not (labels and ruled):
            return False
        changes_ruled = any(label.run_id in ruled and label.key in book for label in labels)
        return changes_ruled or not self._owed(book)

    def _refuse_replacing(
        self, rater: str, path: Path, returned: list[Label], new: dict[str, Label]
    ) -> None:
        """Raise BadInput if a new label would replace one that the file's author never had."""
        had = {label.label_id for label in returned}
        touched = {label.key for label in new.values() if not isinstance(label, Opening)}
        for key, filed in self.book(rater).current().items():
            if key in touched and filed.label_id not in had:
                raise BadInput(
                    f"{path} would replace labels that {rater} gave elsewhere, so nothing was "
                    "imported. If it is another rater's work, add --rater with that rater's name. "
                    f"If it should replace them, first move {RATERS}/{rater}.jsonl elsewhere."
                )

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


def _anonymous(
    round: LabellingRound, books: Books, cases: list[Case], rulings: dict[str, Label]
) -> Frozen:
    """The labels as they are published, with the raters called R1, R2 and so on at random."""
    names = list(books)
    random.SystemRandom().shuffle(names)
    aliases = {name: f"R{number}" for number, name in enumerate(names, 1)}
    hide_names = rater_name_hider(aliases)

    def signed_as(alias: str, label: SomeLabel) -> SomeLabel:
        notes = hide_names(redact(label.notes, None))
        return label.model_copy(update={"rater": alias, "notes": notes})

    published = []
    for case in sorted(cases, key=lambda case: case.key):
        labels = [signed_as(aliases[label.rater], label) for label in case.labels]
        labels.sort(key=lambda label: label.rater)
        ruling = signed_as(ADJUDICATOR, case.ruling) if case.ruling else None
        published.append(case.model_copy(update={"labels": labels, "ruling": ruling}))
    signed = [signed_as(ADJUDICATOR, label) for label in rulings.values()]
    for name, alias in aliases.items():
        signed += [signed_as(alias, label) for label in books[name].values()]
    return Frozen(
        raters=list(aliases.values()),
        round=round,
        cases=published,
        rooms=[label for label in signed if isinstance(label, RoomLabel) and label.room],
        guesses=[label for label in signed if isinstance(label, Guess)],
        openings=[label for label in signed if isinstance(label, Opening)],
    )


# One person's work: what they are asked, what they have said, and where it is saved.

STAMPED = {"label_id", "saw_words", "saw_memory"}  # fields of a label that are not the rater's say
STEP_NAMES = {
    "start_step": "the decision",
    "recovery_step": "the recovery",
    "prior_memory_step": "the earlier fact",
}


@dataclass(frozen=True)
class PageState:
    """What a page was showing when it sent a label, which another page may have changed since."""

    own_label: str | None  # the id of the label that the new one replaces
    disputed_labels: list[str]  # the ids of the raters' labels that a ruling is about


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
        if self.cases is None:
            return None
        disputed = [case for case in self.cases() if case.disputed]
        return sorted(disputed, key=lambda case: case.key)

    def opened(self, run_id: str) -> list[Part]:
        """The parts of a trial that this person has asked to see."""
        given = self.book.current()
        return [part for part in get_args(Part) if opening_key(run_id, part) in given]

    def save(self, answer: dict[str, Any], page: PageState | None = None) -> Label:
        """Sign, check and store an answer. It is on the disk on return.

        With a `page`, the answer is refused if it would replace or overrule a label unseen.
        """
        label = self._signed(answer)
        with self.lock:
            given = self.book.current()
            earlier = given.get(label.key)
            if earlier and _differ_only_in(STAMPED, label, earlier):
                return earlier  # sent again, as after a reply that was lost
            if page and not isinstance(label, Opening):
                self._check_page(page, label, earlier)
            refuse_second_error(label, given.values())
            if isinstance(label, ErrorLabel):
                label = self._with_openings(label, earlier)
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

    def _check_page(self, page: PageState, label: Label, earlier: Label | None) -> None:
        if page.own_label != (earlier.label_id if earlier else None):
            raise BadInput(
                "an answer that this page had not shown is on record, perhaps from another tab. "
                "Answer again to replace it"
            )
        for case in self.disputes or []:
            if case.key == label.key and case.label_ids != page.disputed_labels:
                raise BadInput("a rater has changed a label here. Read it, and rule again")

    def _with_frames(self, label: ErrorLabel) -> ErrorLabel:
        """The label, citing the frames that the agent saw at the steps of its evidence."""
        frames = []
        for step in (label.evidence.prior_memory_step, label.evidence.conflicting_decision_step):
            if step is not None:
                frames.append(self.material.step(label.run_id, step).frame)
        evidence = label.evidence.model_copy(update={"frame_refs": frames})
        return label.model_copy(update={"evidence": evidence})

    def _with_openings(self, label: ErrorLabel, earlier: Label | None) -> ErrorLabel:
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


def rater_session(root: Path, name: str) -> RaterSession:
    """The session of a rater who has the study's folder."""
    rater = rater_name(name)
    archive = Archive(Study(root))
    return RaterSession(
        material=StudyMaterial(archive.study, archive.round),
        rater=rater,
        book=archive.book(rater),
        lock=archive.lock,
        keep=lambda label: archive.add(rater, [label]),
    )


def adjudicator_session(root: Path) -> RaterSession:
    """The session for ruling on disagreements. Raises BadInput until every rater has finished."""
    archive = Archive(Study(root))
    archive.finished_books()
    return RaterSession(
        material=StudyMaterial(archive.study, archive.round),
        rater=ADJUDICATOR,
        book=archive.rulings,
        lock=archive.lock,
        keep=archive.rule,
        cases=archive.cases,
    )


def packet_session(path: Path, name: str) -> RaterSession:
    """The session of a rater who has only a packet. The labels go in a file beside it."""
    rater = rater_name(name)
    packet = Packet(path)
    book = Logbook(path.with_name(f"{path.stem}-{rater}.jsonl"))
    if any(label.round_id != packet.brief.round_id for label in book.history()):
        raise BadInput(f"{book.path} holds labels of another study. Rename it, or the packet.")
    lock = FileLock(book.path.with_name(f".{book.path.name}.lock"))
    return RaterSession(packet, rater, book, lock, keep=lambda label: book.add([label]))


def _differ_only_in(fields: set[str], a: Label, b: Label) -> bool:
    return a.model_dump(exclude=fields) == b.model_dump(exclude=fields)


def _in_plain_words(error: ValidationError) -> str:
    """What is wrong with an answer, in the words of the form."""
    for problem in error.errors():
        for field in problem["loc"]:
            if field in STEP_NAMES:
                return f"give the step of {STEP_NAMES[str(field)]} as a whole number, from 0"
    return explain(error).removeprefix("error: ")


# `annotate`: the page of one rater, or of the adjudicator.

SYMPTOMS: dict[Symptom, str] = {
    "M1": "forgotten goal",
    "M2": "false completion",
    "M3": "retrying a rejected path",
    "M4": "lost position",
    "M5": "inconsistent update",
    "M6": "failed recovery after an interruption",
}


@dataclass(frozen=True)
class Dispute:
    """A disagreement as the adjudicator sees it."""

    key: str
    labels: list[Json]  # unsigned, in the order of their ids


@dataclass(frozen=True)
class RaterWork:
    """All that the page needs when it opens."""

    rater: str
    brief: RaterBrief
    labels: dict[str, Json]  # those given so far, unsigned, by key
    disputes: list[Dispute] | None  # null for a rater
    send_back: str | None  # the name of the labels file, if the rater works from a packet
    symptoms: dict[Symptom, str]
    types: tuple[str, ...] = get_args(ErrorType)


def labelling(session: RaterSession) -> Starlette:
    """The site on which one person labels. It sends no words or memory that were not asked for."""
    material = session.material
    send_back = session.book.path.name if isinstance(material, Packet) else None

    async def work(request: Request) -> Response:
        labels = {key: _unsigned(label) for key, label in session.book.current().items()}
        cases = session.disputes
        disputes = None if cases is None else [_dispute(case) for case in cases]
        return reply(
            RaterWork(session.rater, material.brief, labels, disputes, send_back, SYMPTOMS)
        )

    async def save(request: Request) -> Response:
        answer = await posted(request)
        label = session.save(answer, _take_page_state(answer))
        return reply({label.key: _unsigned(label)})

    async def step(request: Request) -> Response:
        run_id = request.path_params["run"]
        shown = material.step(run_id, request.path_params["step"])
        return reply(shown.showing(session.opened(run_id)))

    async def prompt(request: Request) -> Response:
        run_id = request.path_params["run"]
        if session.opened(run_id) != ["words", "memory"]:
            raise BadInput("A prompt holds the agent's words and memory. Open both first.")
        return reply(held_in_prompt(material, run_id, request.path_params["step"]))

    async def frame(request: Request) -> Response:
        return picture(material.png(request.path_params["run"], request.path_params["frame"]))

    routes = [
        Route("/api/work", work),
        Route("/api/labels", save, methods=["POST"]),
        Route("/api/runs/{run}/steps/{step:int}", step),
        Route("/api/runs/{run}/prompts/{step:int}", prompt),
        Route("/api/runs/{run}/frames/{frame}.png", frame),
    ]
    return site("annotate.html", routes, discreet)


def _take_page_state(answer: dict[str, Any]) -> PageState:
    """Remove from a page's answer the fields that say what the page was showing."""
    return PageState(answer.pop("replaces", None), answer.pop("disputed", []))


def _unsigned(label: Label) -> Json:
    return label.model_dump(exclude={"round_id", "rater"})


def _dispute(case: Case) -> Dispute:
    # The ids are random, so the adjudicator cannot follow one rater from case to case.
    shuffled = sorted(case.labels, key=lambda label: label.label_id)
    return Dispute(case.key, [_unsigned(label) for label in shuffled])
