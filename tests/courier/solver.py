"""Answers `season` from its sentences alone. It shares no code with the game or the reader."""

import re
from collections import Counter, defaultdict

STEPS = {"north": 1j, "south": -1j, "east": 1, "west": -1}
DIAGONALS = {1 + 1j: "northeast", 1 - 1j: "southeast", -1 - 1j: "southwest", -1 + 1j: "northwest"}
TIMES = {1: "once", 2: "twice", 3: "3 times", 4: "4 times"}


class Diary:
    """Plays the pages forwards, and fails on anything that would make an answer unclear."""

    def __init__(self, pages):
        self.owner = {}
        self.holder = {}
        self.calls = Counter()
        self.first_call = {}
        self.looks = {}
        self.given = defaultdict(list)  # by item: the day and the person, each time
        self.called = defaultdict(list)  # by name: the days
        self.waved = defaultdict(list)  # by town: the looks
        self.towns = {}  # the town that its trip began at, and its place from there
        for day, page in enumerate(pages):
            for thing in page:
                self._take(day, thing.text.replace("\n", " "), thing.picture)

    def _take(self, day, text, picture):
        if found := re.fullmatch(r"The (\w+ \w+) is for (.+)\.", text):
            _set_once(self.owner, found[1], found[2])
            self.given[found[1]].append((day + 1, found[2]))
        elif found := re.fullmatch(r"Now the (\w+ \w+) is for (\w+)\.", text):
            assert self.owner.get(found[1]) != found[2]
            self.owner[found[1]] = found[2]
            self.given[found[1]].append((day + 1, found[2]))
        elif found := re.fullmatch(r"Swap the (\w+ \w+) and the (\w+ \w+)\.", text):
            self.owner |= {found[1]: self.owner[found[2]], found[2]: self.owner[found[1]]}
        elif found := re.fullmatch(r"The (\w+ \w+) is (\w+)\.", text):
            _set_once(self.holder, f"the {found[1]}", found[2])
        elif found := re.fullmatch(r"(\w+) calls on you\.", text):
            self.calls[found[1]] += 1
            self.called[found[1]].append(day + 1)
            self.first_call.setdefault(found[1], day)
        elif found := re.fullmatch(r"This is (\w+)\.", text):
            _set_once(self.looks, found[1], picture)
        elif found := re.fullmatch(r"Someone waves at you in (\w+)\.", text):
            self.waved[found[1]].append(picture)
        else:
            way, start, end = re.fullmatch(r"You walk (\w+) from (\w+) to (\w+)\.", text).groups()
            trip, place = self.towns.setdefault(start, (start, 0))
            _set_once(self.towns, end, (trip, place + STEPS[way]))

    def answer(self, text, options):
        text = text.replace("\n", " ")
        if found := re.fullmatch(r"Who gets the (.+)\?", text):
            owner = self.owner.get(found[1], "never shown")
            return self.holder.get(owner, owner)
        if found := re.fullmatch(r"How often did (\w+) call on you\?", text):
            return TIMES[self.calls[found[1]]] if found[1] in self.calls else "never shown"
        if found := re.fullmatch(r"Which of these figures is (\w+)\?", text):
            return self.looks.get(found[1], "never shown")
        if found := re.fullmatch(r"Which way is (\w+) from (\w+)\?", text):
            if not self.towns.keys() & set(found.groups()):
                return "never shown"
            (trip, there), (same_trip, here) = map(self.towns.__getitem__, found.groups())
            assert trip == same_trip
            return DIAGONALS[there - here]
        if text != "Which of these people called on you first?":
            return self._harder_answer(text, options) or "never shown"
        days = {self.first_call[name]: name for name in options if name in self.first_call}
        assert len(days) in (0, 4)
        return days[min(days)] if days else "never shown"

    def _harder_answer(self, text, options):
        if found := re.fullmatch(r"How many items \w+ for (\w+) (?:now|on day (\d+))\?", text):
            owners = [self._owner_on(item, int(found[2] or 9999)) for item in self.given]
            return owners.count(found[1]) and str(owners.count(found[1]))
        if found := re.fullmatch(r"How often did (\w+) call from day (\d+) to day (\d+)\?", text):
            return self.called[found[1]] and str(len(self._calls(*found.groups())))
        if found := re.fullmatch(r"Which of these called most from day (\d+) to day (\d+)\?", text):
            return _clear_winner(
                [n for name in options for n in self._calls(name, *found.groups())]
            )
        if found := re.fullmatch(r"Who was the (\w+ \w+) for on day (\d+)\?", text):
            return self._owner_on(found[1], int(found[2]))
        if found := re.fullmatch(r"Who was the (\w+ \w+) for just before (\w+)\?", text):
            owners = [name for _, name in self.given[found[1]]]
            assert not owners or owners[1:].count(found[2]) == 1
            return owners and owners[owners.index(found[2]) - 1]
        if found := re.fullmatch(r"Who was the (\w+ \w+) for after (\d+) changes\?", text):
            return self.given[found[1]] and self.given[found[1]][int(found[2])][1]
        if found := re.fullmatch(r"Which figure waved most often in (\w+)\?", text):
            return _clear_winner(self.waved[found[1]])
        town, clothes = re.fullmatch(r"How many in (\w+) wore a (.+)\?", text).groups()
        worn = [set(look.split(", ")) for look in self.waved[town]]
        return worn and str(sum(set(clothes.split(" and ")) <= each for each in worn))

    def _owner_on(self, item, day):
        return [None, *(name for given, name in self.given[item] if given <= day)][-1]

    def _calls(self, name, first, last):
        return [name for day in self.called[name] if int(first) <= day <= int(last)]


def _clear_winner(votes):
    ranked = Counter(votes).most_common(2)
    assert len(ranked) < 2 or ranked[0][1] > ranked[1][1]
    return ranked and ranked[0][0]


def _set_once(table, key, value):
    assert key not in table
    table[key] = value
