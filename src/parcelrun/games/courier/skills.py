"""The skills of `season`: how each poses a question, and what it shows to settle it.

A question is posed before its answer is known, so nothing in it can give the answer away.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from parcelrun.games.courier import phrases, world
from parcelrun.games.courier.art import CLOTHES, look
from parcelrun.games.courier.world import Rng
from parcelrun.manifest.study import Skill

# No word has more than six letters, so that any two fit a sign.
QUALITIES = (
    "red", "blue", "green", "yellow", "purple", "pink", "brown", "black", "white", "grey", "orange",
    "golden", "silver", "copper", "brass", "iron", "tin", "glass", "wooden", "stone", "clay",
    "paper", "velvet", "woolly", "tiny", "huge", "heavy", "long", "short", "round", "square",
    "flat", "wide", "thin", "new", "worn", "rusty", "dusty", "shiny", "muddy", "damp", "bent",
    "broken", "plain", "fancy", "spotty", "cheap", "rare",
)  # fmt: skip
GOODS = (
    "kettle", "lamp", "violin", "teapot", "hammer", "pillow", "candle", "basket", "mirror",
    "ladder", "saddle", "scarf", "bucket", "shovel", "helmet", "puppet", "quilt", "banjo", "clock",
    "drum", "flute", "vase", "bowl", "spoon", "fork", "plate", "jug", "broom", "brush", "comb",
    "chair", "stool", "rug", "kite", "doll", "book", "map", "key", "ring", "boot", "glove", "belt",
    "rake", "rope", "wheel", "cage", "tray", "harp",
)  # fmt: skip
MANNERS = (
    "old", "young", "tall", "shy", "jolly", "grumpy", "sleepy", "busy", "clever", "kind", "proud",
    "quiet", "loud", "brave", "calm", "merry", "lucky", "wise", "witty", "polite", "gentle",
    "stern", "eager", "lazy", "honest", "humble", "nimble", "clumsy", "chatty", "tidy", "hungry",
    "famous",
)  # fmt: skip
TRADES = (
    "baker", "miller", "tailor", "potter", "weaver", "farmer", "doctor", "nurse", "barber", "cook",
    "smith", "mason", "sailor", "singer", "dancer", "poet", "judge", "mayor", "grocer", "brewer",
    "hunter", "miner", "guard", "porter", "scribe", "tutor", "actor", "artist", "banker", "pilot",
    "tanner", "vet",
)  # fmt: skip
STEMS = (*world.STEMS, "Cav", "Rix", "Siv", "Tuz", "Vex", "Wyx", "Yov", "Elv", "Orz", "Urv")
ENDINGS = ["".join(letters) for letters in product("aeiou", "dklmnrt", "aiou")]
TOWN_STARTS = ["".join(letters) for letters in product("BDFGHKLMNPRSTVWZ", "aeo", "lmnr")]
TOWN_ENDS = (
    "ford", "wick", "ton", "by", "ham", "mere", "dale", "holm", "gate", "ley", "moor", "well",
    "wood", "bury", "port", "side", "den", "low", "cote", "fold",
)  # fmt: skip
CUSTOMERS = 12
OPTIONS = 4  # of a question, beside "never shown"
Days = tuple[int, ...]  # counted from 1, in order


class Words:
    """Supplies of items, trades, people and towns, enough for so many things and questions.

    A subject is handed out once, so it means one thing in its world.
    """

    def __init__(self, rng: Rng, things: int, questions: int) -> None:
        self.items = _pairs(rng, QUALITIES, GOODS, things + questions)
        self.trades = _pairs(rng, MANNERS, TRADES, math.ceil(things / 2))
        self.people = _joined(rng, STEMS, ENDINGS)
        self.towns = _joined(rng, TOWN_STARTS, TOWN_ENDS)
        # The same few get every item, so that knowing a name does not tell what it gets.
        self.customers = [next(self.people) for _ in range(CUSTOMERS)]


def _pairs(rng: Rng, firsts: Sequence[str], seconds: Sequence[str], count: int) -> Iterator[str]:
    """At least so many pairs of words, made of as few words as can be, so that each recurs."""
    side = math.ceil(math.sqrt(count))
    pairs = product(rng.shuffled(firsts)[:side], rng.shuffled(seconds)[:side])
    return iter(rng.shuffled(f"{first} {second}" for first, second in pairs))


def _joined(rng: Rng, starts: Sequence[str], ends: Sequence[str]) -> Iterator[str]:
    """Every name with one of these starts and ends. Those that follow each other start apart."""
    unused = {start: list(ends) for start in rng.shuffled(starts)}
    for _ in ends:
        for start, left in unused.items():
            yield start + left.pop(rng.below(len(left)))


@dataclass(frozen=True)
class Thing:
    """One thing on a page: a sign, and the picture beside it."""

    text: str
    picture: str  # a key of `art.PICTURES`
    subject: str | None  # what the answer needs it for; null if a later thing makes it void
    tied_to: str | None = None  # the person or trade that it gives the subject
    day: int | None = None  # null if any day will do

    @property
    def sentence(self) -> str:
        """Its text, on one line."""
        return self.text.replace("\n", " ")


@dataclass(frozen=True)
class Posed:
    """A question as its screen shows it."""

    text: str
    subjects: tuple[str, ...]  # the item, people or towns that it is about
    options: tuple[str, ...]  # words, or the keys of portraits
    days: Days = ()  # on which its things are shown, if they were dealt before it was posed


@dataclass(frozen=True)
class Recipe:
    """How one skill is tested."""

    pose: Callable[[Words, Rng, Days], Posed]
    # The things that make one option right, in the order in which they must be shown.
    show: Callable[[Posed, str, Words, Rng], list[Thing]]
    most_things: int  # that `show` gives
    asks: str  # for the task, after "They ask:"
    timed: bool = False  # the answer needs the day of each thing
    dated: bool = False  # `pose` is dealt a day for each thing, which the question may name


def _pose_item(words: Words, rng: Rng, days: Days) -> Posed:
    item = next(words.items)
    people = rng.shuffled(words.customers)[:OPTIONS]
    return Posed(phrases.WHO_GETS.format(item=item), (item,), tuple(people))


def _show_recall(posed: Posed, right: str, words: Words, rng: Rng) -> list[Thing]:
    [item] = posed.subjects
    return [_parcel(phrases.IS_FOR, item, right)]


def _show_update(posed: Posed, right: str, words: Words, rng: Rng) -> list[Thing]:
    [item] = posed.subjects
    stale = rng.pick([name for name in posed.options if name != right])
    way = rng.pick(("changed", "changed back", "swapped"))
    if way == "changed":
        return [_void(phrases.IS_FOR, item, stale), _parcel(phrases.NOW_FOR, item, right)]
    if way == "changed back":
        return [
            _void(phrases.IS_FOR, item, right),
            _void(phrases.NOW_FOR, item, stale),
            _parcel(phrases.NOW_FOR, item, right),
        ]
    other = next(words.items)
    notices = [_void(phrases.IS_FOR, item, stale), _parcel(phrases.IS_FOR, other, right)]
    first, second = rng.shuffled([item, other])
    swap = Thing(phrases.SWAP.format(item=first, other=second), "parcel", item)
    return [*rng.shuffled(notices), swap]


def _show_link(posed: Posed, right: str, words: Words, rng: Rng) -> list[Thing]:
    [item] = posed.subjects
    trade = next(words.trades)
    notice = Thing(phrases.FOR_TRADE.format(item=item, trade=trade), "parcel", item, trade)
    who = Thing(phrases.TRADE_IS.format(trade=trade, name=right), "letter", trade, right)
    return rng.shuffled([notice, who])


def _pose_order(words: Words, rng: Rng, days: Days) -> Posed:
    callers = tuple(next(words.people) for _ in range(OPTIONS))
    return Posed(phrases.WHO_FIRST, callers, callers)


def _show_order(posed: Posed, right: str, words: Words, rng: Rng) -> list[Thing]:
    later = rng.shuffled(name for name in posed.options if name != right)
    return [_call(right), *map(_call, later)]


def _pose_count(words: Words, rng: Rng, days: Days) -> Posed:
    name = next(words.people)
    return Posed(phrases.HOW_OFTEN.format(name=name), (name,), phrases.TIMES)


def _show_count(posed: Posed, right: str, words: Words, rng: Rng) -> list[Thing]:
    [name] = posed.subjects
    times = phrases.TIMES.index(right) + 1
    return [_call(name)] * times


def _pose_look(words: Words, rng: Rng, days: Days) -> Posed:
    name = next(words.people)
    return Posed(phrases.WHICH_IS.format(name=name), (name,), line_up(rng))


def line_up(rng: Rng) -> tuple[str, ...]:
    """Two hats with two coats, so that one of them alone does not settle it."""
    hats = rng.shuffled(CLOTHES)[:2]
    coats = rng.shuffled(CLOTHES)[:2]
    return tuple(rng.shuffled(look(hat, coat) for hat, coat in product(hats, coats)))


def _show_look(posed: Posed, right: str, words: Words, rng: Rng) -> list[Thing]:
    [name] = posed.subjects
    return [Thing(phrases.THIS_IS.format(name=name), right, name)]


def _pose_place(words: Words, rng: Rng, days: Days) -> Posed:
    origin = next(words.towns)
    town = next(words.towns)
    text = phrases.WHICH_WAY.format(origin=origin, town=town)
    return Posed(text, (origin, town), tuple(phrases.BEARINGS))


def _show_place(posed: Posed, right: str, words: Words, rng: Rng) -> list[Thing]:
    """Two walks at a right angle, by way of a third town, from either end."""
    start, end = posed.subjects
    ways = rng.shuffled(phrases.BEARINGS[right])
    if rng.below(2):
        end, start = posed.subjects
        ways = [phrases.OPPOSITE[way] for way in ways]
    corner = next(words.towns)
    first, second = ways
    outward = phrases.WALK.format(way=first, origin=start, town=corner)
    onward = phrases.WALK.format(way=second, origin=corner, town=end)
    return [Thing(outward, "signpost", start), Thing(onward, "signpost", end)]


def _parcel(phrase: str, item: str, name: str) -> Thing:
    return Thing(phrase.format(item=item, name=name), "parcel", item, name)


def _void(phrase: str, item: str, name: str) -> Thing:
    return Thing(phrase.format(item=item, name=name), "parcel", subject=None)


def _call(name: str) -> Thing:
    return Thing(phrases.CALLS.format(name=name), "bell", name)


RECIPES: dict[Skill, Recipe] = {
    "recall": Recipe(
        _pose_item,
        _show_recall,
        most_things=1,
        asks="who gets an item. An item is known by both of its words.",
    ),
    "update": Recipe(
        _pose_item,
        _show_update,
        most_things=3,
        asks="who gets an item when that was changed: always give the latest person. Two items "
        "that are swapped each go to the person whom the other was for.",
    ),
    "link": Recipe(
        _pose_item,
        _show_link,
        most_things=2,
        asks="who gets an item that is for a role, such as the old baker. Another day gives that "
        "person's name.",
    ),
    "order": Recipe(
        _pose_order,
        _show_order,
        most_things=4,
        asks="which of four people called on you first.",
        timed=True,
    ),
    "count": Recipe(
        _pose_count,
        _show_count,
        most_things=4,
        asks="how many times someone called on you.",
        timed=True,
    ),
    "look": Recipe(
        _pose_look,
        _show_look,
        most_things=1,
        asks="which figure is a person whom you met. People differ in their hats and coats.",
    ),
    "place": Recipe(
        _pose_place,
        _show_place,
        most_things=2,
        asks="which way one town lies from another. All walks are equally long, so join two that "
        "share a town. An answer's arrow names its button, not a bearing.",
    ),
}
