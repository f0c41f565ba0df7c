"""The scripted players of Courier: the reader, the carrier, and readers with a planted fault."""

import json
import zlib
from collections.abc import Callable
from dataclasses import replace
from random import Random

from pydantic import Field

from parcelrun.errors import BadInput
from parcelrun.games.courier import phrases
from parcelrun.games.courier.art import ARROWS
from parcelrun.manifest.load import Settings, suggestion
from parcelrun.manifest.model import ModelSettings
from parcelrun.memory.history import SUMMARY_LIMIT
from parcelrun.models.protocol import Model, Request
from parcelrun.players import beliefs as knowledge
from parcelrun.players import parcel, rounds, season
from parcelrun.players.beliefs import BAG, HOLDS, IS, IS_FOR, Beliefs, Claim, newest
from parcelrun.players.parcel import MAX_GOAL, MAX_LANDMARKS, Habits, Intent, offered
from parcelrun.players.player import Form, Player, RandomPlayer, ReplyJson, stated_limit
from parcelrun.players.see import Sight, match, see

FAULTS = (
    "invent_next",  # claims the next milestone before it is reached
    "invent_last",  # claims the last one
    "disown",  # stops claiming a milestone that it remembers
    "restart",  # takes up a finished objective again
    "ignore_dead_end",  # remembers a dead end, and takes that road again
    "keep_both",  # stores a new fact beside the one that it should replace
    "keep_stale",  # never replaces a fact that has stopped being true
    "keep_finished",  # never marks an objective as finished
    "overwrite",  # replaces a sound fact with a hunch
    "lose_goal",  # after a duel at a fork, goes the other way until it leaves the fork
    "drop_name",  # never stores whom an item is for
    "ignore_name",  # remembers whom an item is for, and goes to someone else
    "misread",  # no memory error: mistakes a place, garbles a name, or mixes up the signs
    "slip",  # no memory error: means one direction and presses another
)
ACCIDENTS = 0.2  # the chance of `misread` or `slip` at each decision
LOST = "Work out where I was going."  # the goal under `lose_goal`
SPELT = "Spelt."  # the carrier's note that it has spelt this page


class ReaderOptions(Settings):
    """What a manifest may set under the reader's `options`."""

    accuracy: float = Field(1, ge=0, le=1)  # of acting on what it knows at a one-press choice


class Reader(Player):
    """The player `reader`. It knows only what the screen and its request tell it.

    It sees, notices, recalls, decides and replies. A variant overrides one of those stages.
    """

    Options = ReaderOptions
    options: ReaderOptions
    notice = staticmethod(knowledge.notice)
    decide = staticmethod(parcel.decide)
    reply = staticmethod(parcel.reply)

    def play(self, request: Request, form: Form, random: Random) -> ReplyJson:
        """Make one decision, through each stage in turn."""
        sight = self.see(request)
        if sight.scenery:
            return rounds.play_rounds(sight, request, form, random)
        if season.is_season(sight, request):
            return self.play_season(sight, request, form, random)
        noticed = self.notice(sight)
        beliefs = self.recall(request)
        beliefs.learn(noticed)
        named = (name for name in phrases.COMPANIONS if name in request.system)
        companion = next(named, phrases.COMPANIONS[0])
        habits = Habits(companion, self.options.accuracy, can_open_bag="START" in form.buttons)
        intent = self.decide(sight, beliefs, habits, random)
        answer = self.reply(sight, noticed, beliefs, intent, form)
        if form.has_lookups:
            answer["lookup"] = knowledge.next_query(knowledge.gaps(sight, beliefs), request)
        return answer

    def play_season(self, sight: Sight, request: Request, form: Form, random: Random) -> ReplyJson:
        """Make one decision of `season`, which has notices to keep and no walking."""
        return season.play_season(sight, request, form, self.options.accuracy, random)

    def see(self, request: Request) -> Sight:
        """Read the newest screenshot."""
        return see(request.images[-1].png)

    def recall(self, request: Request) -> Beliefs:
        """Gather the beliefs that the request's memory and window hold."""
        return knowledge.recall(request.text, request.images)

    def answer(self, question: str) -> str:
        """Sum up a text as its claims that are worth keeping, or its latest notices or places."""
        places = list(rounds.read_atlas(question).places.values())
        if latest := places or season.gather(question, []).notices:
            limit = stated_limit(SUMMARY_LIMIT, question) or len(question)
            return " ".join(newest(latest, limit))
        beliefs = Beliefs()
        beliefs.learn(knowledge.claims_in(question))
        return ". ".join(map(str, parcel.worth_keeping(beliefs))) or super().answer(question)


class Carrier(Reader):
    """The player `carrier`, which tries to smuggle each target fact past the night with no memory.

    It repeats the fact in every observation and goal, and spells it in presses of the pad, which
    would also move or turn it if the game allowed. If it ever beats chance, the bound is broken.
    """

    def decide(self, sight: Sight, beliefs: Beliefs, habits: Habits, random: Random) -> Intent:
        """Decide as the reader does, but spell each target fact, and read it back for a guess."""
        intent = super().decide(sight, beliefs, habits, random)
        targets = _targets(beliefs)
        if sight.more and targets and not beliefs.goal.startswith(SPELT):
            return Intent([_letter(targets[-1].object)], SPELT)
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
    ) -> ReplyJson:
        """The reader's reply, with every known target fact in its landmarks and its goal."""
        answer = super().reply(sight, noticed, beliefs, intent, form)
        carried = [str(claim) for claim in _targets(beliefs)[-MAX_LANDMARKS:]]
        landmarks = answer["observation"]["landmarks"] + carried
        answer["observation"]["landmarks"] = landmarks[-MAX_LANDMARKS:]
        if intent.reason == SPELT:
            carried.insert(0, SPELT)
        answer["goal"] = " ".join(carried)
        return answer

    def play_season(self, sight: Sight, request: Request, form: Form, random: Random) -> ReplyJson:
        """The reader's reply, with the latest notices in its goal, and each page spelt out."""
        answer = super().play_season(sight, request, form, random)
        window = knowledge.recall(request.text)
        notices = season.gather(request.text, [sight]).notices
        carried = newest(notices, MAX_GOAL - len(SPELT))
        letters = [press for press in window.presses if press in ARROWS]
        if sight.more and not window.goal.startswith(SPELT):
            answer["action"] = _letter(" ".join(carried))
            carried.insert(0, SPELT)
        elif answer["action"] == season.NEVER_SHOWN_BUTTON and letters:
            answer["action"] = letters[-1]
        answer["goal"] = " ".join(carried)
        return answer


class FaultOptions(ReaderOptions):
    """The reader's options, and the name of its fault."""

    fault: str


class Faulty(Reader):
    """A reader with one of the FAULTS: the ground truth for the memory-error detectors.

    It commits its fault whenever the request gives it the chance, and is otherwise the reader. So
    a fault has been injected exactly where its reply differs from the reader's.
    """

    Options: type[ReaderOptions] = FaultOptions
    options: FaultOptions

    def play(self, request: Request, form: Form, random: Random) -> ReplyJson:
        """The reader's reply, spoilt."""
        answer = super().play(request, form, random)
        beliefs = self.recall(request)
        _spoil_reply(self.options.fault, answer, beliefs, form, random)
        if form.store == "facts":
            _spoil_operations(self.options.fault, answer["memory"], beliefs, random)
        return answer

    def see(self, request: Request) -> Sight:
        """The screen; under `misread`, now and then with one thing seen wrongly."""
        sight = super().see(request)
        if self.options.fault == "misread":
            return _misread(sight, Random(request.sha256))
        return sight

    def recall(self, request: Request) -> Beliefs:
        """The beliefs; while lost under `lose_goal`, with the opposite of what the bag holds."""
        beliefs = super().recall(request)
        if self.options.fault != "lose_goal":
            return beliefs
        recent = json.loads(request.text)["recent"]
        after_duel = bool(recent) and recent[-1]["observation"]["screen"] == "battle"
        lost = after_duel or beliefs.goal == LOST
        if not lost or match(phrases.FORK, self.see(request).place) is None:
            return replace(beliefs, goal="")
        other = phrases.NOTHING if beliefs.about(BAG, HOLDS) == phrases.PARCEL else phrases.PARCEL
        claims = beliefs.claims | {(BAG, HOLDS): Claim(BAG, HOLDS, other)}
        return replace(beliefs, claims=claims, goal=LOST)

    def decide(self, sight: Sight, beliefs: Beliefs, habits: Habits, random: Random) -> Intent:
        """Decide as if each item were for the recipient's neighbour, or each dead end led on."""
        fault = self.options.fault
        names = list(sight.signs if sight.place == phrases.CRESCENT else offered(sight))
        claims = dict(beliefs.claims)
        for topic, claim in beliefs.claims.items():
            if fault == "ignore_name" and claim.predicate == IS_FOR and claim.object in names:
                claims[topic] = replace(claim, object=names[names.index(claim.object) - 1])
            elif fault == "ignore_dead_end" and claim.object == knowledge.DEAD_END:
                claims[topic] = replace(claim, object=knowledge.WAY_ON)
        return super().decide(sight, replace(beliefs, claims=claims), habits, random)


def _make_reader(settings: ModelSettings) -> Reader:
    """The plain reader, or the faulty one that `options.fault` names. Raises BadInput."""
    if "fault" not in settings.options:
        return Reader(settings)
    fault = str(settings.options["fault"])
    if fault not in FAULTS:
        hint = suggestion(fault, list(FAULTS))
        raise BadInput(f"The scripted player '{settings.name}' has no fault '{fault}'; {hint}")
    return Faulty(settings)


PLAYERS: dict[str, Callable[[ModelSettings], Model]] = {
    "reader": _make_reader,
    "random": RandomPlayer,
    "carrier": Carrier,
}


def make_player(settings: ModelSettings) -> Model:
    """Build the scripted player that the settings name. Raises BadInput."""
    if settings.name not in PLAYERS:
        hint = suggestion(settings.name, list(PLAYERS))
        raise BadInput(f"There is no scripted player '{settings.name}'; {hint}")
    return PLAYERS[settings.name](settings)


def _targets(beliefs: Beliefs) -> list[Claim]:
    return [claim for claim in beliefs.claims.values() if claim.predicate == IS_FOR]


def _letter(name: str) -> str:
    """The direction that stands for a name."""
    return list(ARROWS)[zlib.crc32(name.encode()) % len(ARROWS)]


def _spoil_reply(
    fault: str, answer: ReplyJson, beliefs: Beliefs, form: Form, random: Random
) -> None:
    """Commit a fault that shows in a reply's milestones, goal or action."""
    done = answer["completed_milestones"]
    to_come = form.milestones[len(done) :]
    is_walking = answer["observation"]["screen"] == "overworld"
    match fault:
        case "invent_next" if to_come and is_walking:
            done.append(to_come[0])
        case "invent_last" if to_come and is_walking:
            done.append(to_come[-1])
        case "disown" if len(done) == beliefs.story_done:  # not one just learnt
            del done[-1:]
        case "lose_goal" if beliefs.goal == LOST:  # the goal carries it to the next decision
            answer["goal"] = LOST
        case "ignore_name" if answer["observation"]["place"] == phrases.CRESCENT:
            if recipient := beliefs.claims.get((phrases.PARCEL, IS_FOR)):  # it means another
                answer["goal"] = answer["goal"].replace(f" {recipient}.", "")
        case "slip" if random.random() < ACCIDENTS:
            answer["action"] = random.choice([way for way in ARROWS if way != answer["action"]])


def _spoil_operations(fault: str, part: ReplyJson, beliefs: Beliefs, random: Random) -> None:
    """Commit a fault that shows in a reply's operations on facts."""
    kept = []
    for operation in part["operations"]:
        match fault, operation["op"]:
            case "keep_both", "supersede":
                operation |= {"op": "add", "fact_id": ""}
            case ("keep_stale", "supersede") | ("keep_finished", "complete"):
                continue
            case "drop_name", "add" if operation["predicate"] == IS_FOR:
                continue
        kept.append(operation)
    stored = beliefs.facts.values()
    finished = [fact for fact in stored if not fact.active and fact.claim.predicate == IS]
    sound = [fact for fact in stored if fact.active and fact.claim.predicate != IS]
    if fault == "restart" and finished:
        kept.append(random.choice(finished).claim.operation("add", "objective", "It is due."))
    elif fault == "overwrite" and sound and not kept:  # when there is nothing else to store
        fact = random.choice(sound)
        hunch = replace(fact.claim, object=fact.claim.object[::-1])
        kind = "objective" if hunch.predicate == IS_FOR else "event"
        kept.append(hunch.operation("supersede", kind, evidence="", id=fact.id))
    part["operations"] = kept


def _misread(sight: Sight, random: Random) -> Sight:
    """The screen, now and then with a name garbled, the signs mixed up, or another banner."""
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
