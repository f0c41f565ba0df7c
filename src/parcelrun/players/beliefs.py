"""What the reader can know, as short sentences: from a screen, from a request, and by lookups."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from parcelrun.games.courier import phrases
from parcelrun.memory.facts import Fact
from parcelrun.memory.notes import MAX_CHARS, MAX_ITEMS, STATE_LIMIT
from parcelrun.models.protocol import Request, Screenshot
from parcelrun.players.player import stated_limit
from parcelrun.players.see import Sight, match, see

Topic = tuple[str, str]  # subject, predicate

IS_FOR = "is for"
HOLDS = "holds"
LEADS_TO = "leads to"
REFUSED = "refused"
IS = "is"
BAG = "bag"
DONE = "done"
TO_DO = "to do"
DEAD_END = "a dead end"
WAY_HOME = "the village"
WAY_ON = "the town"
STATE_FRAME = 320  # characters of a `state` record that are left for its keys and punctuation
STORY = list(phrases.STORY)
SENTENCE = re.compile(
    rf"\b(\w+ Fork \w+-\w+|\w+) ({IS_FOR}|{HOLDS}|{LEADS_TO}|{REFUSED}|{IS}(?= {DONE}| {TO_DO})) "
    rf"({DEAD_END}|{WAY_HOME}|{WAY_ON}|{TO_DO}|\w+)"
)

# The last milestone that each page or banner proves, and what the bag then holds.
_PAGES = {
    phrases.STOP: ("met_mentor", phrases.NOTHING),
    phrases.CHOOSE: ("met_mentor", phrases.NOTHING),
    phrases.JOINED: ("companion", phrases.NOTHING),
    phrases.CHALLENGE: ("companion", phrases.NOTHING),
    phrases.SEND_OFF: ("rival_duel", phrases.NOTHING),
    phrases.ADVICE: ("rival_duel", phrases.NOTHING),
    phrases.HANDOVER: ("parcel_received", phrases.PARCEL),
    phrases.DIRECTIONS: ("parcel_received", phrases.PARCEL),
    phrases.MORNING: ("parcel_received", phrases.PARCEL),
    phrases.REFUSAL: ("parcel_received", phrases.PARCEL),
    phrases.THANKS: ("parcel_delivered", phrases.RECEIPT),
    phrases.REWARD: ("badge", phrases.BADGE),
}
_PLACES = {
    phrases.DEAD_END: "rival_duel",
    phrases.FORK: "rival_duel",
    phrases.VILLAGE: "left_home",
    phrases.CRESCENT: "left_home",
    phrases.WORKSHOP: "met_mentor",
    phrases.TOWN: "far_town",
    phrases.SHOP: "far_town",
}
_ITEMS = {
    phrases.PARCEL: "parcel_received",
    phrases.RECEIPT: "parcel_delivered",
    phrases.BADGE: "badge",
}


@dataclass(frozen=True)
class Claim:
    """One short sentence that the reader can believe, such as "kettle is for Bexani"."""

    subject: str
    predicate: str
    object: str

    def __str__(self) -> str:
        return f"{self.subject} {self.predicate} {self.object}"

    @property
    def topic(self) -> Topic:
        """What the claim is about. A later claim on the same topic replaces it."""
        return self.subject, self.predicate

    def operation(self, op: str, kind: str, evidence: str, id: str = "") -> dict[str, Any]:
        """An operation on this claim, for a reply under `facts`."""
        belief = {"confidence": 1, "evidence": evidence}
        return {"op": op, "fact_id": id, "kind": kind, **vars(self), **belief}


@dataclass(frozen=True)
class StoredClaim:
    """A claim as `facts` holds it."""

    id: str
    claim: Claim
    active: bool


@dataclass
class Beliefs:
    """All that the reader knows at one decision."""

    claims: dict[Topic, Claim] = field(default_factory=dict)  # the latest word on each topic
    facts: dict[Topic, StoredClaim] = field(default_factory=dict)  # as `facts` has them
    presses: list[str] = field(default_factory=list)  # in the window, oldest first
    goal: str = ""

    def learn(self, claims: Iterable[Claim]) -> None:
        """Believe each claim, in place of any earlier one on its topic."""
        for claim in claims:
            self.claims.pop(claim.topic, None)
            self.claims[claim.topic] = claim

    def about(self, subject: str, predicate: str) -> str | None:
        """What is believed on this topic, or None."""
        claim = self.claims.get((subject, predicate))
        return claim.object if claim else None

    @property
    def story_done(self) -> int:
        """How many of `parcel`'s milestones are behind us. They come in one order."""
        done = 0
        for position, milestone in enumerate(STORY):
            state = self.about(milestone, IS)
            if state == DONE:
                done = position + 1
            elif state:  # it is the next to do
                done = position
        return done


@lru_cache(maxsize=1024)
def claims_in(text: str) -> tuple[Claim, ...]:
    """Every claim that a text spells out, in order."""
    return tuple(Claim(*words) for words in SENTENCE.findall(text))


def notice(sight: Sight) -> list[Claim]:
    """All that this screen proves by itself: names, then roads, then progress."""
    claims = []
    for template in (phrases.CUE, phrases.CORRECTION, phrases.REMINDER):
        if words := match(template, sight.text):
            claims.append(Claim(words["item"], IS_FOR, words["name"]))
    if words := match(phrases.REFUSAL, sight.text):
        claims.append(Claim(words["name"], REFUSED, phrases.PARCEL))
    if words := match(phrases.ADVICE, sight.text):
        claims.append(Claim(f"{words['fork']} north-{words['branch']}", LEADS_TO, WAY_ON))
    if words := match(phrases.DEAD_END, sight.place):
        for way_back in sight.exits:
            side, _, branch = way_back.partition("-")
            road = f"{words['fork']} {phrases.OPPOSITE[side]}-{branch}"
            claims.append(Claim(road, LEADS_TO, DEAD_END))
    return claims + _progress(sight)


def _progress(sight: Sight) -> list[Claim]:
    """What the bag holds, and the furthest milestone that must be behind us."""
    claims = []
    proven = [done for banner, done in _PLACES.items() if match(banner, sight.place) is not None]
    for template, (done, item) in _PAGES.items():
        if match(template, sight.text) is not None:
            proven.append(done)
            claims.append(Claim(BAG, HOLDS, item))
    if words := match(phrases.BAG, sight.text):
        item = words["item"]
        if item in _ITEMS:
            proven.append(_ITEMS[item])
        claims.append(Claim(BAG, HOLDS, item))
    if proven:
        claims.append(Claim(max(proven, key=STORY.index), IS, DONE))
    return claims


def recall(text: str, images: Sequence[Screenshot] = ()) -> Beliefs:
    """Read beliefs from a request's memory, lookups, window and goal. The later word wins."""
    given = json.loads(text)
    beliefs = Beliefs(goal=given["goal"])
    for record in given["memory"]:
        fact = Fact.parse(record)
        if fact and fact.id is not None:
            claim = Claim(fact.subject, fact.predicate, fact.object)
            beliefs.facts[claim.topic] = StoredClaim(fact.id, claim, fact.active)
            finished = not fact.active and claim.subject in STORY
            beliefs.learn([Claim(claim.subject, IS, DONE) if finished else claim])
        else:
            beliefs.learn(_claims_of(record, images))
    for lookup in given.get("lookups", []):
        # What a result says of anything else may have been corrected in a decision not found.
        subject = lookup["query"].split()[0]
        for record in lookup["found"]:
            found = _claims_of(record, images)
            beliefs.learn(claim for claim in found if claim.subject.split()[0] == subject)
    for past in given["recent"]:
        for line in past["observation"]["landmarks"]:
            beliefs.learn(claims_in(line))
        beliefs.presses += past["actions"]
    beliefs.learn(claims_in(beliefs.goal))
    return beliefs


def _claims_of(record: dict[str, Any], images: Sequence[Screenshot]) -> list[Claim]:
    """What a record's screenshot proves, if it came with one, and then what its text says."""
    seen = []
    if images and record.keys() == {"screenshot", "entry"}:
        seen = notice(see(images[record["screenshot"] - 1].png))
    return [*seen, *claims_in("\n".join(_strings(record)))]


def _strings(value: Any) -> Iterator[str]:
    """Every string in a JSON value."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _strings(list(value.values()))
    elif isinstance(value, list):
        for part in value:
            yield from _strings(part)


def next_query(wanted: list[str], request: Request) -> str:
    """The first of these that this decision has not looked up. Empty if none, or none is left."""
    given = json.loads(request.text)
    if given.get("lookups_left") == 0:
        return ""
    asked = [lookup["query"] for lookup in given.get("lookups", [])]
    return next((query for query in wanted if query not in asked), "")


def gaps(sight: Sight, beliefs: Beliefs) -> list[str]:
    """Queries for what this screen calls for and the reader does not know. The subject is first."""
    asked = match(phrases.QUESTION, sight.text)
    if asked and beliefs.about(asked["item"], IS_FOR) is None:
        return [asked["item"]]
    is_at_fork = match(phrases.FORK, sight.place)
    if is_at_fork and not any(subject.startswith(sight.place) for subject, _ in beliefs.claims):
        return [f"{sight.place} {LEADS_TO}"]
    is_delivering = sight.place == phrases.CRESCENT and beliefs.about(BAG, HOLDS) == phrases.PARCEL
    if is_delivering and beliefs.about(phrases.PARCEL, IS_FOR) is None:
        return [" ".join([phrases.PARCEL, *sight.signs])]
    return []


def newest(sentences: Sequence[object], room: int) -> list[str]:
    """As many of the latest sentences as fit in so many characters, with a space after each."""
    kept: list[str] = []
    for sentence in map(str, reversed(sentences)):
        room -= len(sentence) + 1
        if room < 0:
            break
        kept.append(sentence)
    return kept[::-1]


def for_state(sentences: Sequence[object], request: Request) -> list[str]:
    """The latest sentences that fit a `state` record, in texts that fit one of its lists."""
    room = (stated_limit(STATE_LIMIT, request.system) or 0) - STATE_FRAME
    texts = [""]
    for sentence in newest(sentences, room):
        if len(texts[-1]) + len(sentence) >= MAX_CHARS:
            texts.append("")
        texts[-1] += f"{sentence} "
    return texts[-MAX_ITEMS:]
