"""How the reader plays `season`: it keeps each notice, and reasons at a question."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from random import Random

from parcelrun.games.courier import phrases
from parcelrun.games.courier.art import ARROWS
from parcelrun.models.protocol import Request
from parcelrun.players.beliefs import Claim, for_state, next_query, recall
from parcelrun.players.parcel import AIM, observed
from parcelrun.players.player import Form, ReplyJson
from parcelrun.players.see import Sight, match, see

DATED = re.compile(r"Day (\d+): ([A-Za-z ]+\.)(?: \((\w+ hat, \w+ coat)\))?")
SUBJECTS = ("item", "trade", "name", "town", "origin")  # the braces that say what a text is about
NEVER_SHOWN_BUTTON = "B"


@dataclass(frozen=True)
class Notice:
    """One sign of one day, such as "Day 3: The red kettle is for Bexani."."""

    day: int
    text: str
    phrase: str = field(compare=False)
    words: dict[str, str] = field(compare=False)  # that fill the phrase's braces
    look: str | None = field(default=None, compare=False)  # of the figure beside it, if known

    def __str__(self) -> str:
        return f"Day {self.day}: {self.text}"

    @property
    def subject(self) -> str:
        """The item, trade, person or town that it is about."""
        return next(self.words[k] for k in SUBJECTS if k in self.words)

    @property
    def row(self) -> dict[str, str]:
        """It as a row of a table, which is the one store that asks for a look in words."""
        text = f"{self.text} ({self.look})" if self.look else self.text
        others = [word for word in self.words.values() if word != self.subject]
        value = self.look or (others[0] if others else "")
        return {"text": text, "subject": self.subject, "value": self.words.get("origin", value)}


@dataclass
class Knowledge:
    """All that a request tells of the season."""

    notices: list[Notice]  # oldest first

    def told(self, phrase: str, **words: str) -> list[Notice]:
        """The notices that have this phrase, filled with these words."""
        wanted = words.items()
        return [n for n in self.notices if n.phrase == phrase and wanted <= n.words.items()]


@dataclass(frozen=True)
class ReadQuestion:
    """A question as it was read from the screen."""

    phrase: str
    words: dict[str, str]  # that fill the phrase's braces
    buttons: dict[str, str]  # for each option: its words, or its portrait


@dataclass(frozen=True)
class Solution:
    """What is known that bears on a question, and what follows from it."""

    used: list[Notice]  # none if nothing was found
    answer: str | None = None  # None if they do not settle it
    missing: str | None = None  # what they lead to, of which nothing is known


def is_season(sight: Sight, request: Request) -> bool:
    """Whether this is `season`, by the screen or, while that changes, by what is remembered."""
    if sight.place == phrases.PLAZA or match(phrases.DAY, sight.place):
        return True
    return bool(notices_in(request.text))


def play_season(
    sight: Sight, request: Request, form: Form, accuracy: float, random: Random
) -> ReplyJson:
    """The reply to one decision. Its `observation` comes from the screen alone."""
    notices = _read_page(sight)
    sentences = list(map(str, notices))
    answer = observed(sight, form, "dialog" if sight.more else "unknown", sentences)
    answer["goal"] = AIM  # and no more, since a night would empty it
    used: list[Notice] = []
    if question := read_question(sight):
        known = gather(request.text, [see(image.png) for image in request.images])
        solution = solve(question, known)
        used = solution.used
        answer["observation"]["screen"] = "menu"
        answer |= _answer(question, solution, accuracy, random)
        if form.has_lookups:
            answer["lookup"] = next_query(queries(question, known), request)
    elif sight.more:
        answer |= {"action": "A", "reason": "Turn the page."}
    else:
        wait = "WAIT" if "WAIT" in form.buttons else "A"
        answer |= {"action": wait, "reason": "The screen is still changing."}
    if form.store == "facts":
        answer["memory"]["used"] = _cited(used, request)
        for notice in notices:
            claim = Claim(notice.subject, f"on day {notice.day}", str(notice))
            answer["memory"]["operations"].append(claim.operation("add", "event", "A sign."))
    elif form.store == "state":
        known = gather(request.text, [sight])
        answer["memory"]["completed_checkpoints"] = for_state(known.notices, request)
    elif form.store == "notes" and notices:
        answer["memory"]["files"] = [{"name": sight.place, "text": " ".join(sentences)}]
    elif form.store == "table" and notices:
        answer["memory"] = {"day": notices[0].day, "rows": [notice.row for notice in notices]}
    return answer


def _answer(
    question: ReadQuestion, solution: Solution, accuracy: float, random: Random
) -> dict[str, str]:
    """The press at a question, and the reason for it."""
    arrows = list(question.buttons.values())
    if not solution.used:
        return {"action": NEVER_SHOWN_BUTTON, "reason": "I find nothing on this."}
    if solution.answer not in question.buttons:
        reason = "This was shown, but what I have does not settle it, so I guess."
        return {"action": random.choice(arrows), "reason": reason}
    button = question.buttons[solution.answer]
    if random.random() >= accuracy:
        button = random.choice([other for other in arrows if other != button])
    days = ", ".join(str(notice.day) for notice in solution.used)
    return {"action": button, "reason": f"It follows from these days: {days}."}


def _cited(used: list[Notice], request: Request) -> list[str]:
    """The ids of the stored facts that hold these notices."""
    if not used:
        return []
    sentences = set(map(str, used))
    facts = recall(request.text).facts.values()
    return [fact.id for fact in facts if fact.claim.object in sentences]


def gather(text: str, sights: Iterable[Sight]) -> Knowledge:
    """What a request's text and its screenshots tell, wherever in them it stands."""
    notices = notices_in(text)
    for sight in sights:
        notices += _read_page(sight)
    distinct: dict[Notice, Notice] = {}
    for notice in notices:
        if notice.look or notice not in distinct:
            distinct[notice] = notice
    return Knowledge(sorted(distinct.values(), key=lambda notice: notice.day))


def notices_in(text: str) -> list[Notice]:
    """Every notice that a text spells out, in order."""
    notices = []
    for day, sentence, look in DATED.findall(text):
        if notice := _notice(int(day), sentence):
            notices.append(replace(notice, look=look) if look else notice)
    return notices


def _read_page(sight: Sight) -> list[Notice]:
    """Each notice on a day's page, with the portrait beside it, if any."""
    banner = match(phrases.DAY, sight.place)
    if banner is None:
        return []
    found = []
    sentence = ""
    for line in sight.lines:
        sentence = f"{sentence} {line.words}".lstrip()
        if sentence.endswith("."):
            if notice := _notice(int(banner["day"]), sentence):
                if notice.phrase in (phrases.THIS_IS, phrases.WAVES):
                    notice = replace(notice, look=sight.portrait_by(line))
                found.append(notice)
            sentence = ""
    return found


@lru_cache(maxsize=8192)  # a notice is read again at each decision for which it is kept
def _notice(day: int, text: str) -> Notice | None:
    for phrase in phrases.NOTICES:
        if words := match(phrase.replace("\n", " "), text):
            return Notice(day, text, phrase, words)
    return None


def read_question(sight: Sight) -> ReadQuestion | None:
    """The question on this screen, if it shows one."""
    if sight.place != phrases.PLAZA:
        return None
    buttons = {}
    for line in sight.lines:
        for button, arrow in ARROWS.items():
            if line.words.startswith(arrow):
                buttons[line.words.removeprefix(arrow).strip()] = button
            elif line.words == button and (portrait := sight.portrait_by(line)):
                buttons[portrait] = button
    for phrase in _SOLVERS:
        words = match(phrase, sight.text)
        if words is not None:
            return ReadQuestion(phrase, words, buttons)
    return None


def solve(question: ReadQuestion, known: Knowledge) -> Solution:
    """Reason from what is known to the answer."""
    return _SOLVERS[question.phrase](question, known)


def queries(question: ReadQuestion, known: Knowledge) -> list[str]:
    """What to look up for a question, in order: its subjects, then whatever they lead to."""
    subjects = [word for key, word in question.words.items() if key in SUBJECTS]
    wanted = [" ".join(subjects or question.buttons)]
    if missing := solve(question, known).missing:
        wanted.append(missing)
    return wanted


def _who_gets(question: ReadQuestion, known: Knowledge) -> Solution:
    """Go back from the last day, following the item through each swap, to whom it is for."""
    item = question.words["item"]
    used = []
    for notice in reversed(known.notices):
        words = notice.words
        if item not in (words.get("item"), words.get("other")):
            continue
        used.append(notice)
        if notice.phrase == phrases.SWAP:
            item = words["other"] if item == words["item"] else words["item"]
        elif notice.phrase == phrases.FOR_TRADE:
            if named := known.told(phrases.TRADE_IS, trade=words["trade"]):
                return Solution(used + named, named[-1].words["name"])
            return Solution(used, missing=words["trade"])
        else:
            return Solution(used, words["name"])
    return Solution(used, missing=item if used else None)


def _who_first(question: ReadQuestion, known: Knowledge) -> Solution:
    """Only the calls of all the options settle it, since a forgotten one may be the first."""
    calls = [call for call in known.told(phrases.CALLS) if call.subject in question.buttons]
    callers = {call.subject for call in calls}
    if not calls or callers != set(question.buttons):
        return Solution(calls)
    return Solution(calls, calls[0].subject)


def _how_often(question: ReadQuestion, known: Knowledge) -> Solution:
    calls = known.told(phrases.CALLS, name=question.words["name"])
    return Solution(calls, dict(enumerate(phrases.TIMES, 1)).get(len(calls)))


def _which_is(question: ReadQuestion, known: Knowledge) -> Solution:
    meetings = known.told(phrases.THIS_IS, name=question.words["name"])
    return Solution(meetings, meetings[-1].look if meetings else None)


def _which_way(question: ReadQuestion, known: Knowledge) -> Solution:
    """Join the walk at one town to the walk at the other."""
    origin = question.words["origin"]
    town = question.words["town"]
    used = []
    ways = set()  # as if all were walked from `origin` towards `town`
    for walk in known.told(phrases.WALK):
        way = walk.words["way"]
        if walk.words["origin"] == origin or walk.words["town"] == town:
            ways.add(way)
            used.append(walk)
        elif walk.words["origin"] == town or walk.words["town"] == origin:
            ways.add(phrases.OPPOSITE.get(way, way))
            used.append(walk)
    for bearing, parts in phrases.BEARINGS.items():
        if set(parts) == ways:
            return Solution(used, bearing)
    return Solution(used)


def _how_many_items(question: ReadQuestion, known: Knowledge) -> Solution:
    """Count the items that were last given to the person. Any of them may have gone on unseen."""
    name = question.words["name"]
    given = [n for n in known.notices if "item" in n.words and "name" in n.words]
    used = [notice for notice in given if notice.words["name"] == name]
    owners = {notice.subject: notice.words["name"] for notice in _in_time(question, given)}
    items = " ".join(dict.fromkeys(notice.subject for notice in used))
    return Solution(used, str(list(owners.values()).count(name)), missing=items)


def _how_often_in(question: ReadQuestion, known: Knowledge) -> Solution:
    calls = known.told(phrases.CALLS, name=question.words["name"])
    return Solution(calls, str(len(_in_time(question, calls))))


def _who_most(question: ReadQuestion, known: Knowledge) -> Solution:
    calls = [call for call in known.told(phrases.CALLS) if call.subject in question.buttons]
    return Solution(calls, _commonest(call.subject for call in _in_time(question, calls)))


def _whose_then(question: ReadQuestion, known: Knowledge) -> Solution:
    """Take the item's owners as far as the day, the successor or the number of changes."""
    words = question.words
    used = [n for n in known.notices if n.subject == words["item"] and "name" in n.words]
    owners = [notice.words["name"] for notice in _in_time(question, used)]
    if "changes" in words:
        owners = owners[int(words["changes"]) :][:1]
    elif "next" in words:
        owners = owners[: owners.index(words["next"])] if words["next"] in owners else []
    return Solution(used, owners[-1] if owners else None)


def _how_many_wore(question: ReadQuestion, known: Knowledge) -> Solution:
    waves = known.told(phrases.WAVES, town=question.words["town"])
    clothes = question.words["clothes"].split(" and ")
    wearers = [wave for wave in waves if wave.look and all(each in wave.look for each in clothes)]
    return Solution(waves, str(len(wearers)))


def _which_most(question: ReadQuestion, known: Knowledge) -> Solution:
    waves = known.told(phrases.WAVES, town=question.words["town"])
    return Solution(waves, _commonest(wave.look for wave in waves if wave.look))


def _in_time(question: ReadQuestion, notices: list[Notice]) -> list[Notice]:
    """The notices within the days that a question names, or up to its one day."""
    first = int(question.words.get("first", 1))
    last = float(question.words.get("last") or question.words.get("day", "inf"))
    return [notice for notice in notices if first <= notice.day <= last]


def _commonest(options: Iterable[str]) -> str | None:
    counts = Counter(options)
    return max(counts, key=counts.__getitem__, default=None)


_SOLVERS: dict[str, Callable[[ReadQuestion, Knowledge], Solution]] = {
    phrases.WHO_GETS: _who_gets,
    phrases.WHO_FIRST: _who_first,
    phrases.HOW_OFTEN: _how_often,
    phrases.WHICH_IS: _which_is,
    phrases.WHICH_WAY: _which_way,
    phrases.HOW_MANY_NOW: _how_many_items,
    phrases.HOW_MANY_THEN: _how_many_items,
    phrases.HOW_OFTEN_IN: _how_often_in,
    phrases.WHO_MOST: _who_most,
    **dict.fromkeys(phrases.WHOSE, _whose_then),
    phrases.HOW_MANY_WORE: _how_many_wore,
    phrases.WHICH_MOST: _which_most,
}
