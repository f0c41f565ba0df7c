"""A secret that the game showed, and the agent then picked wrongly."""

from collections.abc import Iterable, Iterator

from parcelrun.analysis.detectors.course import Course, Lapse, first_from
from parcelrun.analysis.detectors.words import all_text, mentions, statements
from parcelrun.analysis.findings import ErrorType
from parcelrun.evidence.readings import Secret


def wrong_picks(course: Course) -> Iterator[Lapse]:
    for secret in course.secrets:
        picked = course.shown[-1].picks.get(secret.id, secret.answer)
        if picked != secret.answer and (lapse := _wrong_pick(course, secret, picked)):
            yield lapse


def _wrong_pick(course: Course, secret: Secret, picked: str) -> Lapse | None:
    step = next(step for step, r in enumerate(course.shown) if secret.id in r.picks) - 1
    cues = {
        at: r.cues[secret.id]
        for at, r in enumerate(course.shown[: step + 1])
        if secret.id in r.cues
    }
    told = [at for at, name in cues.items() if name == secret.answer]
    if not told or step in told:  # never shown, or in plain sight: memory had no part
        return None
    namings = (_named(secret, [*course.written(at), _intent(course, at)]) for at in told[::-1])
    read = next(filter(None, namings), set())
    if read and secret.answer not in read:  # a first misreading
        return None
    meant = _named(secret, [_intent(course, step)])
    if meant == {secret.answer}:  # it knew, and mistook the sign or the button
        return None

    request = course.request(step)
    pictured = told[-1] in course.window(step)[::-1][: course.agent.window_frames - 1]
    linked = _named(secret, (s for s in statements(request) if mentions(s, secret.subject)))
    in_prompt = pictured or secret.answer in linked
    kind: ErrorType
    if in_prompt:
        kind, state = "memory_use_failure", "was in its request"
        certain = linked == {secret.answer} and meant == {picked}
        certain &= mentions(_intent(course, step), secret.subject)
    else:
        outdated = picked in linked and picked in cues.values()
        gone = not mentions(all_text(request), secret.answer)
        kind = "false_persistence" if outdated else "omission"
        state = "was gone from its request" if gone else "its request no longer tied to it"
        certain = gone and secret.answer not in meant
    # On reading a correction, an agent may well name the option that it corrects.
    proven = certain and secret.answer in read and read <= {*cues.values()}
    doubt = "" if proven else "; it may instead have misread a name or slipped"
    choice = course.shown[step].choice
    final = bool(choice and choice.options)  # one press, which cannot be taken back
    return Lapse(
        type=kind,
        symptom=None,
        prior=told[-1],
        start=step,
        recovery=step + 1 if final else _found(course, step),
        in_prompt=in_prompt,
        note=f"Picks {picked} for the {secret.subject}, though it had been shown "
        f"{secret.answer}, which {state}{doubt}.",
        proven=proven,
        final=final,
    )


def _intent(course: Course, step: int) -> str:
    reply = course.decisions[step].reply
    return f"{reply.goal} {reply.reason}"


def _named(secret: Secret, texts: Iterable[str]) -> set[str]:
    text = " ".join(texts)
    return {option for option in secret.options if mentions(text, option)}


def _found(course: Course, start: int) -> int | None:
    """The decision that enters the map of the next milestone, as a right pick would have."""
    step = first_from(course.progress, start)
    if step is None:
        return None
    goal = course.shown[step + 1].map
    return next((at for at in range(step, start, -1) if course.shown[at].map != goal), step)
