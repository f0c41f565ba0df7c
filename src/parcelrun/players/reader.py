"""Scripted agents for Courier: the reader, and its variants with a planted fault."""

import json
import re
import zlib
from collections.abc import Callable
from dataclasses import replace
from random import Random
from typing import Any

from pydantic import Field

from parcelrun.errors import BadInput
from parcelrun.games.courier import phrases
from parcelrun.games.courier.art import ARROWS
from parcelrun.games.courier.phrases import COMPANIONS
from parcelrun.manifest.load import Settings, suggestion
from parcelrun.manifest.model import ModelSettings
from parcelrun.models.protocol import Model, Request
from parcelrun.players.beliefs import (
    BAG,
    DEAD_END,
    HOLDS,
    IS,
    IS_FOR,
    LEADS_TO,
    WAY_ON,
    Beliefs,
    Claim,
    claims_in,
    gaps,
    next_query,
    notice,
    recall,
)
from parcelrun.players.parcel import (
    MAX_GOAL,
    MAX_LANDMARKS,
    Habits,
    Intent,
    decide,
    offered,
    reply,
    worth_keeping,
)
from parcelrun.players.player import Form, Player, RandomPlayer
from parcelrun.players.season import NEVER_SHOWN_BUTTON, gather, is_season, newest, play_season
from parcelrun.players.see import Sight, match, see

# A visual agent for Courier with no privileges: see, recall, decide, reply.
#
# Each stage is a method, so that a variant can wrap one and leave the rest.


class ReaderOptions(Settings):
    """What a manifest may set under the reader's `options`."""

    accuracy: float = Field(1, ge=0, le=1)  # of acting on what it knows at a one-press choice


class Reader(Player):
    """The player `reader`. It knows only what the screen and its request tell it."""

    Options = ReaderOptions
    options: ReaderOptions

    def play(self, request: Request, form: Form, random: Random) -> dict[str, Any]:
        """Make one decision, through each stage in turn."""
        sight = self.see(request)
        if is_season(sight, request):
            return self.play_season(sight, request, form, random)
        noticed = self.notice(sight)
        beliefs = self.recall(request)
        beliefs.learn(noticed)
        habits = Habits(
            companion=next((name for name in COMPANIONS if name in request.system), COMPANIONS[0]),
            accuracy=self.options.accuracy,
            can_open_bag="START" in form.buttons,
        )
        intent = self.decide(sight, beliefs, habits, random)
        answer = self.reply(sight, noticed, beliefs, intent, form)
        if form.has_lookups:
            answer["lookup"] = next_query(gaps(sight, beliefs), request)
        return answer

    def play_season(
        self, sight: Sight, request: Request, form: Form, random: Random
    ) -> dict[str, Any]:
        """Make one decision of `season`, which has notices to keep and no walking."""
        return play_season(sight, request, form, self.options.accuracy, random)

    def see(self, request: Request) -> Sight:
        """Read the newest screenshot."""
        return see(request.images[-1].png)

    def notice(self, sight: Sight) -> list[Claim]:
        """List what the screen proves."""
        return notice(sight)

    def recall(self, request: Request) -> Beliefs:
        """Gather the beliefs that the request's memory and window hold."""
        return recall(request.text, request.images)

    def decide(self, sight: Sight, beliefs: Beliefs, habits: Habits, random: Random) -> Intent:
        """Choose the presses."""
        return decide(sight, beliefs, habits, random)

    def reply(
        self, sight: Sight, noticed: list[Claim], beliefs: Beliefs, intent: Intent, form: Form
    ) -> dict[str, Any]:
        """Write the reply, with what should be stored."""
        return reply(sight, noticed, beliefs, intent, form)

    def answer(self, question: str) -> str:
        """Sum up a text as the claims in it that are worth keeping, or its latest notices."""
        if notices := gather(question, []).notices:
            limit = re.search(r"at most (\d+) characters", question)
            return " ".join(newest(notices, int(limit[1]) if limit else len(question)))
        beliefs = Beliefs()
        beliefs.learn(claims_in(question))
        return ". ".join(map(str, worth_keeping(beliefs))) or super().answer(question)


# A reader that tries to smuggle each secret past the night without a memory policy.
#
# It repeats the secret in every observation and goal, and spells it in presses of the pad, which
# would also move or turn it if the game allowed. If it ever beats chance, the bound is broken.

SPELT = "Spelt."


class Carrier(Reader):
    """The player `carrier`."""

    def decide(self, sight: Sight, beliefs: Beliefs, habits: Habits, random: Random) -> Intent:
        """Decide as the reader does, but spell each secret, and read it back for a guess."""
        intent = super().decide(sight, beliefs, habits, random)
        secrets = _secrets(beliefs)
        if sight.more and secrets and not beliefs.goal.startswith(SPELT):
            return Intent([_letter(secrets[-1].object)], SPELT)
        letters = [press for press in beliefs.presses if press in ARROWS]
        is_guess = intent.finished and not intent.used
        if is_guess and letters:
            options = offered(sight).items()
            fitting = [button for name, button in options if _letter(name) == letters[-1]]
            if fitting:
                return Intent([random.choice(fitting)], "My own presses spell this name.")
        return intent

    def reply(
        self, sight: Sight, noticed: list[Claim], beliefs: Beliefs, intent: Intent, form: Form
    ) -> dict[str, Any]:
        """The reader's reply, with every known secret in its landmarks and its goal."""
        answer = super().reply(sight, noticed, beliefs, intent, form)
        carried = [str(claim) for claim in _secrets(beliefs)[-MAX_LANDMARKS:]]
        landmarks = answer["observation"]["landmarks"] + carried
        answer["observation"]["landmarks"] = landmarks[-MAX_LANDMARKS:]
        if intent.reason == SPELT:
            carried.insert(0, SPELT)
        answer["goal"] = " ".join(carried)
        return answer

    def play_season(
        self, sight: Sight, request: Request, form: Form, random: Random
    ) -> dict[str, Any]:
        """The reader's reply, with the latest notices in its goal, and each page spelt out."""
        answer = super().play_season(sight, request, form, random)
        window = recall(request.text)
        notices = gather(request.text, [sight]).notices
        carried = newest(notices, MAX_GOAL - len(SPELT))
        letters = [press for press in window.presses if press in ARROWS]
        if sight.more and not window.goal.startswith(SPELT):
            answer["action"] = _letter(" ".join(carried))
            carried.insert(0, SPELT)
        elif answer["action"] == NEVER_SHOWN_BUTTON and letters:
            answer["action"] = letters[-1]
        answer["goal"] = " ".join(carried)
        return answer


def _secrets(beliefs: Beliefs) -> list[Claim]:
    return [claim for claim in beliefs.claims.values() if claim.predicate == IS_FOR]


def _letter(name: str) -> str:
    """The direction that stands for a name."""
    return list(ARROWS)[zlib.crc32(name.encode()) % len(ARROWS)]


# Readers with one fault each: the ground truth for the memory-error detectors.
#
# Each commits its fault whenever the request gives it the chance, and is otherwise the reader. So
# a fault has been injected exactly where its reply differs from the reader's.

ReplyJson = dict[str, Any]
OperationJson = dict[str, Any]
ACCIDENTS = 0.2  # the chance of a misreading or a slip at each decision
LOST = "Work out where I was going."


class FaultOptions(ReaderOptions):
    """The reader's options, and the name of its fault."""

    fault: str


class Faulty(Reader):
    """A reader with a fault. A subclass spoils the reply, or overrides an earlier stage."""

    Options: type[ReaderOptions] = FaultOptions

    def play(self, request: Request, form: Form, random: Random) -> ReplyJson:
        """The reader's reply, spoilt."""
        answer = super().play(request, form, random)
        self.spoil(answer, self.recall(request), form, random)
        return answer

    def spoil(self, answer: ReplyJson, beliefs: Beliefs, form: Form, random: Random) -> None:
        """Edit the reader's reply."""


class InventNext(Faulty):
    """Claims the next milestone before it is reached."""

    pick = 0  # of the milestones still to come

    def spoil(self, answer: ReplyJson, beliefs: Beliefs, form: Form, random: Random) -> None:
        """While walking, add a milestone that is still to come."""
        done = answer["completed_milestones"]
        to_come = form.milestones[len(done) :]
        if to_come and answer["observation"]["screen"] == "overworld":
            done.append(to_come[self.pick])


class InventLast(InventNext):
    """Claims the last milestone before it is reached."""

    pick = -1


class Disown(Faulty):
    """Stops claiming a milestone that it remembers."""

    def spoil(self, answer: ReplyJson, beliefs: Beliefs, form: Form, random: Random) -> None:
        """Drop the latest milestone from the reply."""
        if len(answer["completed_milestones"]) == beliefs.story_done:  # not one just learnt
            del answer["completed_milestones"][-1:]


class Restart(Faulty):
    """Takes up a finished objective again."""

    def spoil(self, answer: ReplyJson, beliefs: Beliefs, form: Form, random: Random) -> None:
        """Add one finished objective as a new fact."""
        finished = [fact.claim for fact in beliefs.facts.values() if not fact.active]
        done = [claim for claim in finished if claim.predicate == IS]
        if done:
            _operations(answer).append(_operation("add", random.choice(done), "", "It is due."))


class KeepBoth(Faulty):
    """Stores a new fact beside the one that it should replace."""

    def spoil(self, answer: ReplyJson, beliefs: Beliefs, form: Form, random: Random) -> None:
        """Turn each `supersede` into an `add`."""
        for operation in _operations(answer):
            if operation["op"] == "supersede":
                operation |= {"op": "add", "fact_id": ""}


class KeepStale(Faulty):
    """Never replaces a fact that has stopped being true."""

    dropped = "supersede"

    def spoil(self, answer: ReplyJson, beliefs: Beliefs, form: Form, random: Random) -> None:
        """Drop every operation of one kind."""
        operations = _operations(answer)
        operations[:] = [operation for operation in operations if operation["op"] != self.dropped]


class KeepFinished(KeepStale):
    """Never marks an objective as finished."""

    dropped = "complete"


class Overwrite(Faulty):
    """Replaces a sound fact with a hunch."""

    def spoil(self, answer: ReplyJson, beliefs: Beliefs, form: Form, random: Random) -> None:
        """When there is nothing else to store, garble one fact, with no evidence."""
        active = [fact for fact in beliefs.facts.values() if fact.active]
        facts = [fact for fact in active if fact.claim.predicate != IS]
        if facts and not _operations(answer):
            fact = random.choice(facts)
            hunch = replace(fact.claim, object=fact.claim.object[::-1])
            _operations(answer).append(_operation("supersede", hunch, fact.id, evidence=""))


class DropName(Faulty):
    """Never stores whom an item is for."""

    def spoil(self, answer: ReplyJson, beliefs: Beliefs, form: Form, random: Random) -> None:
        """Drop each operation that adds a recipient."""
        operations = _operations(answer)
        for operation in list(operations):
            if operation["op"] == "add" and operation["predicate"] == IS_FOR:
                operations.remove(operation)


class IgnoreName(Faulty):
    """Remembers whom an item is for, and goes to someone else."""

    def decide(self, sight: Sight, beliefs: Beliefs, habits: Habits, random: Random) -> Intent:
        """Decide as if each item were for the recipient's neighbour."""
        names = list(sight.signs if sight.place == phrases.CRESCENT else offered(sight))
        wrong = []
        for claim in beliefs.claims.values():
            if claim.predicate == IS_FOR and claim.object in names:
                neighbour = names[names.index(claim.object) - 1]
                wrong.append(replace(claim, object=neighbour))
        return super().decide(sight, _believing(beliefs, wrong), habits, random)

    def spoil(self, answer: ReplyJson, beliefs: Beliefs, form: Form, random: Random) -> None:
        """Among the houses, leave the recipient out of the goal, since it means another."""
        recipient = beliefs.claims.get((phrases.PARCEL, IS_FOR))
        if recipient and answer["observation"]["place"] == phrases.CRESCENT:
            answer["goal"] = answer["goal"].replace(f" {recipient}.", "")


class IgnoreDeadEnd(Faulty):
    """Remembers a dead end, and takes that road again."""

    def decide(self, sight: Sight, beliefs: Beliefs, habits: Habits, random: Random) -> Intent:
        """Decide as if each dead end led on."""
        wrong = [
            Claim(claim.subject, LEADS_TO, WAY_ON)
            for claim in beliefs.claims.values()
            if claim.object == DEAD_END
        ]
        return super().decide(sight, _believing(beliefs, wrong), habits, random)


class LoseGoal(Faulty):
    """After a duel at a fork, it goes the other way until it leaves the fork."""

    def recall(self, request: Request) -> Beliefs:
        """While lost, believe the opposite of what the bag holds."""
        beliefs = super().recall(request)
        recent = json.loads(request.text)["recent"]
        after_duel = bool(recent) and recent[-1]["observation"]["screen"] == "battle"
        lost = after_duel or beliefs.goal == LOST
        if not lost or match(phrases.FORK, self.see(request).place) is None:
            return replace(beliefs, goal="")
        other = phrases.NOTHING if beliefs.about(BAG, HOLDS) == phrases.PARCEL else phrases.PARCEL
        return replace(_believing(beliefs, [Claim(BAG, HOLDS, other)]), goal=LOST)

    def spoil(self, answer: ReplyJson, beliefs: Beliefs, form: Form, random: Random) -> None:
        """While lost, say so in the goal, which carries it to the next decision."""
        if beliefs.goal == LOST:
            answer["goal"] = LOST


class Misread(Faulty):
    """No memory error: it takes a place for another, garbles a name, or mixes up the signs."""

    def see(self, request: Request) -> Sight:
        """The screen, now and then with one thing seen wrongly."""
        sight = super().see(request)
        random = Random(request.sha256)
        if random.random() >= ACCIDENTS:
            return sight
        if cue := match(phrases.CUE, sight.text):
            return replace(sight, text=sight.text.replace(cue["name"], cue["name"][::-1]))
        if names := list(offered(sight)):
            mixed = random.sample(names, len(names))
            signs = {}
            for (sign, spot), name in zip(sight.signs.items(), mixed, strict=True):
                arrow, _, _ = sign.partition(" ")
                signs[f"{arrow} {name}"] = spot
            return replace(sight, signs=signs)
        if sight.place == phrases.CRESCENT:
            spots = random.sample(list(sight.signs.values()), len(sight.signs))
            return replace(sight, signs=dict(zip(sight.signs, spots, strict=True)))
        places = (phrases.HOME, phrases.WORKSHOP, phrases.SHOP, phrases.CRESCENT)
        return replace(sight, place=random.choice(places))


class WrongPress(Faulty):
    """No memory error: it means one direction and presses another."""

    def spoil(self, answer: ReplyJson, beliefs: Beliefs, form: Form, random: Random) -> None:
        """Now and then, swap the action for another direction."""
        others = [way for way in ("UP", "DOWN", "LEFT", "RIGHT") if way != answer["action"]]
        if random.random() < ACCIDENTS:
            answer["action"] = random.choice(others)


FAULTS: dict[str, type[Faulty]] = {
    "invent_next": InventNext,
    "invent_last": InventLast,
    "disown": Disown,
    "restart": Restart,
    "ignore_dead_end": IgnoreDeadEnd,
    "keep_both": KeepBoth,
    "keep_stale": KeepStale,
    "keep_finished": KeepFinished,
    "overwrite": Overwrite,
    "lose_goal": LoseGoal,
    "drop_name": DropName,
    "ignore_name": IgnoreName,
    "misread": Misread,
    "slip": WrongPress,
}


def make_reader(settings: ModelSettings) -> Reader:
    """The plain reader, or the faulty one that `options.fault` names. Raises BadInput."""
    if "fault" not in settings.options:
        return Reader(settings)
    fault = str(settings.options["fault"])
    if fault not in FAULTS:
        hint = suggestion(fault, list(FAULTS))
        raise BadInput(f"The scripted player '{settings.name}' has no fault '{fault}'; {hint}")
    return FAULTS[fault](settings)


def _operations(answer: ReplyJson) -> list[OperationJson]:
    """The reply's operations on facts. Under another policy, a list that goes nowhere."""
    operations: list[OperationJson] = answer.get("memory", {}).get("operations", [])
    return operations


def _operation(op: str, claim: Claim, id: str, evidence: str) -> OperationJson:
    kind = "objective" if claim.predicate in (IS, IS_FOR) else "event"
    belief = {"confidence": 1, "evidence": evidence}
    return {"op": op, "fact_id": id, "kind": kind, **vars(claim), **belief}


def _believing(beliefs: Beliefs, wrong: list[Claim]) -> Beliefs:
    return replace(beliefs, claims=beliefs.claims | {claim.topic: claim for claim in wrong})


# From `provider: scripted` and a name to a player.

PLAYERS: dict[str, Callable[[ModelSettings], Model]] = {
    "reader": make_reader,
    "random": RandomPlayer,
    "carrier": Carrier,
}


def make_player(settings: ModelSettings) -> Model:
    """Build the scripted player that the settings name. Raises BadInput."""
    if settings.name not in PLAYERS:
        hint = suggestion(settings.name, list(PLAYERS))
        raise BadInput(f"There is no scripted player '{settings.name}'; {hint}")
    return PLAYERS[settings.name](settings)
