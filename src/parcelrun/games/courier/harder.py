"""The harder skills of `season`, whose answers rest on many days or on a day that is past.

A form is dealt its days first, so that its question can name a day and still be posed before its
answer is known. It shows one thing on each of those days, whatever the answer.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import cycle, islice

from parcelrun.games.courier import phrases
from parcelrun.games.courier.art import CLOTHES, PORTRAITS
from parcelrun.games.courier.skills import (
    CUSTOMERS,
    OPTIONS,
    Days,
    Posed,
    Recipe,
    Thing,
    Words,
    line_up,
)
from parcelrun.games.courier.world import Rng
from parcelrun.manifest.study import Skill

MANY = 24  # things in a total: more pages than two lookups show at the default caps


@dataclass(frozen=True)
class Dated(Posed):
    """A question, and how to make any one of its options right."""

    show: Callable[[str], list[Thing]] = field(compare=False, kw_only=True)


def _items_for(words: Words, rng: Rng, days: Days) -> Dated:
    """Items come to one person, and some go on to others."""
    name = next(words.people)
    counted = len(days)
    text = phrases.HOW_MANY_NOW.format(name=name)
    if rng.below(2):
        counted -= 2 + rng.below(5)
        text = phrases.HOW_MANY_THEN.format(name=name, day=_day_of(days, counted - 1, rng))
    lost = 2 + rng.below(2)

    def show(right: str) -> list[Thing]:
        other = partial(rng.pick, words.customers)
        histories = [[name, other()] for _ in range(lost)] + [[other(), name]]
        histories += [[name]] * (int(right) - 1)
        histories += [[other()] for _ in range(counted - sum(map(len, histories)))]
        notices = []  # for each thing, all that is left to tell of its item
        for owners in histories:
            item = next(words.items)
            told = _history(item, owners)
            for position in range(owners.index(name) if name in owners else 1, len(owners)):
                subject = name if owners[position] == name else item
                told[position] = replace(told[position], subject=subject)
            notices += [iter(told)] * len(told)
        things = [next(left) for left in rng.shuffled(notices)]
        for _ in days[counted:]:
            things += _history(next(words.items), [rng.pick([name, other()])])
        return things

    return Dated(text, (name,), _numbers(counted - 2 * lost - 1), days, show=show)


def _calls_of(words: Words, rng: Rng, days: Days) -> Dated:
    """One person calls on most of the days, and another on the rest."""
    name, other = islice(words.people, 2)
    span, ends = _span(days, rng)

    def show(right: str) -> list[Thing]:
        inside = rng.shuffled([name] * int(right) + [other] * (len(span) - int(right)))
        outside = [rng.pick([name, name, other]) for _ in days]
        return _calls(outside, span, inside, [name])

    text = phrases.HOW_OFTEN_IN.format(name=name, **ends)
    return Dated(text, (name,), _numbers(len(span) - rng.below(3)), days, show=show)


def _top_caller(words: Words, rng: Rng, days: Days) -> Dated:
    names = tuple(islice(words.people, OPTIONS))
    span, ends = _span(days, rng)

    def show(right: str) -> list[Thing]:
        outside = [rng.pick(names) for _ in days]
        return _calls(outside, span, _led_by(right, names, len(span), rng), names)

    return Dated(phrases.WHO_MOST.format(**ends), names, names, days, show=show)


def _past_owner(phrase: str, words: Words, rng: Rng, days: Days) -> Dated:
    """An item goes round all the customers. The phrase picks a turn by day, successor or number."""
    item = next(words.items)
    successor, *people = rng.shuffled(words.customers)
    turn = 2 + rng.below(len(days) - 4)
    needed = {
        phrases.WHOSE_ON: [turn],
        phrases.WHOSE_BEFORE: [turn, turn + 1],
        phrases.WHOSE_AFTER: list(range(turn + 1)),
    }[phrase]

    def show(right: str) -> list[Thing]:
        owners = rng.shuffled(name for name in people if name != right)
        owners[turn:turn] = [right, successor]
        things = _history(item, owners)
        for position in needed:
            things[position] = replace(things[position], subject=item, tied_to=owners[position])
        return things

    text = phrase.format(item=item, day=_day_of(days, turn, rng), next=successor, changes=turn)
    return Dated(text, (item,), tuple(people[:OPTIONS]), days, show=show)


def _wearers(words: Words, rng: Rng, days: Days) -> Dated:
    """Some of a town's people wear a hat, a coat or both."""
    town = next(words.towns)
    hat = f"{rng.pick(list(CLOTHES))} hat"
    coat = f"{rng.pick(list(CLOTHES))} coat"
    clothes = rng.pick([[hat], [coat], [hat, coat]])
    fitting = [look for look in PORTRAITS if all(each in look for each in clothes)]
    others = [look for look in PORTRAITS if look not in fitting]

    def show(right: str) -> list[Thing]:
        things = [_wave(town, rng.pick(fitting), town) for _ in range(int(right))]
        things += [_wave(town, rng.pick(others), None) for _ in days[int(right) :]]
        return rng.shuffled(things)

    text = phrases.HOW_MANY_WORE.format(town=town, clothes=" and ".join(clothes))
    return Dated(text, (town,), _numbers(6 + rng.below(5)), days, show=show)


def _top_figure(words: Words, rng: Rng, days: Days) -> Dated:
    town = next(words.towns)
    looks = line_up(rng)

    def show(right: str) -> list[Thing]:
        return [_wave(town, look, town) for look in _led_by(right, looks, len(days), rng)]

    return Dated(phrases.WHICH_MOST.format(town=town), (town,), looks, days, show=show)


def _numbers(highest: int) -> tuple[str, ...]:
    """Options in a row, so that only an exact count tells them apart."""
    return tuple(str(number + 1) for number in range(highest - OPTIONS, highest))


def _day_of(days: Days, position: int, rng: Rng) -> int:
    """A day at whose end the thing at this position is the latest."""
    return rng.pick(range(days[position], days[position + 1]))


def _span(days: Days, rng: Rng) -> tuple[range, dict[str, int]]:
    """The positions of most of these days, and the first and last day of a span with just those."""
    span = range(1 + rng.below(5), len(days) - 1 - rng.below(5))
    first = _day_of(days, span[0] - 1, rng) + 1
    return span, {"first": first, "last": _day_of(days, span[-1], rng)}


def _led_by(right: str, options: Sequence[str], count: int, rng: Rng) -> list[str]:
    """So many of the options, of which the right one is the commonest by a little."""
    lead = count // OPTIONS + 2
    others = cycle(rng.shuffled(option for option in options if option != right))
    return rng.shuffled([right] * lead + list(islice(others, count - lead)))


def _history(item: str, owners: list[str]) -> list[Thing]:
    """The notices that give an item to each of these in turn."""
    things: list[Thing] = []
    for name in owners:
        phrase = phrases.NOW_FOR if things else phrases.IS_FOR
        things.append(Thing(phrase.format(item=item, name=name), "parcel", None))
    return things


def _calls(outside: list[str], span: range, inside: list[str], asked: Sequence[str]) -> list[Thing]:
    """A call on each day. The answer needs those in the span by the people asked about."""
    things = []
    for position, name in enumerate(outside[: span.start] + inside + outside[span.stop :]):
        subject = name if position in span and name in asked else None
        things.append(Thing(phrases.CALLS.format(name=name), "bell", subject))
    return things


def _wave(town: str, look: str, subject: str | None) -> Thing:
    return Thing(phrases.WAVES.format(town=town), look, subject)


def _recipe(forms: list[Callable[[Words, Rng, Days], Dated]], things: int, asks: str) -> Recipe:
    def pose(words: Words, rng: Rng, days: Days) -> Dated:
        return rng.pick(forms)(words, rng, days)

    def show(posed: Posed, right: str, words: Words, rng: Rng) -> list[Thing]:
        assert isinstance(posed, Dated)
        shown = zip(posed.show(right), posed.days, strict=True)
        return [replace(thing, day=day) for thing, day in shown]

    return Recipe(pose, show, things, asks, timed=True, dated=True)


RECIPES: dict[Skill, Recipe] = {
    "total": _recipe(
        [_items_for, _calls_of, _top_caller],
        MANY,
        "how many items are for someone, now or on some day; and how often someone called, or "
        "which of four called most, from one day to another. Both of those days count.",
    ),
    "before": _recipe(
        [partial(_past_owner, phrase) for phrase in phrases.WHOSE],
        CUSTOMERS,
        "who an item was for earlier: on some day, just before another person, or after so many "
        'changes. Its first page is no change; each later one that begins "Now" is one.',
    ),
    "sights": _recipe(
        [_wearers, _wearers, _top_figure],
        MANY,
        "how many of those who waved in a town wore some hat, coat or both, and which figure waved "
        "there most often. Every wave counts, even by figures that look alike.",
    ),
}
