"""A Machine that acts out FireRed's RAM states, frame by frame, from power-on to the Pokédex.

It has the game's screens, scenes, exits and step timing as we read them in the source. It has
no walls, so it shows that the boot and the walker are consistent, not that they fit the game.
"""

from firered.memory import LAB, LOADING, MART, PARCEL
from firered.screens import STEP, Screens

from parcelrun.games.firered.files import Function as F

BEDROOM = (4, 1)
HOUSE = (4, 0)
OAKS = (4, 3)
SHOP = (5, 3)
PALLET = (3, 0)
VIRIDIAN = (3, 1)
ROUTE = (3, 19)
WARPS = {
    (BEDROOM, (10, 2), "LEFT"): (HOUSE, 10, 2),
    (HOUSE, (4, 8), "DOWN"): (PALLET, 6, 8),
    (OAKS, (6, 12), "DOWN"): (PALLET, 16, 14),
    (PALLET, (16, 14), "UP"): (OAKS, 6, 12),
    (VIRIDIAN, (36, 20), "UP"): (SHOP, 4, 7),
    (SHOP, (4, 7), "DOWN"): (VIRIDIAN, 36, 20),
}
EDGES = {  # the map beyond, the change in x, and the y of arrival
    (PALLET, -1): (ROUTE, 0, 39),
    (ROUTE, 40): (PALLET, 0, 0),
    (ROUTE, -1): (VIRIDIAN, 12, 39),
    (VIRIDIAN, 40): (ROUTE, -12, 0),
}
LEDGES = {(ROUTE, (13, 5)), (ROUTE, (9, 15)), (ROUTE, (12, 31)), (VIRIDIAN, (36, 28))}
BALLS = {8: (1, 10), 9: (7, 8), 10: (4, 9)}  # x: the species, and where the rival then stands


class StandIn(Screens):
    """The acted game.

    `wild` maps the number of steps taken on Route 1 to the outcome of the battle met there.

    `hangs_at` names a screen that ignores input. `deaf_every` drops each nth new press.
    """

    def __init__(self, revision=0, start="bedroom", wild=(), hangs_at=None, deaf_every=0):
        super().__init__(revision)
        self.wild = dict(wild)
        self.hangs_at = hangs_at
        self.deaf_every = deaf_every
        self.people = {(OAKS, (6, 3)): float("inf"), (OAKS, (5, 4)): float("inf")}  # until a frame
        self.people |= {(OAKS, (x, 4)): float("inf") for x in BALLS}
        self.rival_outcome = 1
        self.recap_scenes = 4
        self.frames = self.presses = self.route_steps = self.start_cursor = 0
        self.held = self.new = "WAIT"
        self.screen = None
        self.seen = []  # battles' outcomes, and other things that a test may ask about
        plays = {"bedroom": self._field, "blank": self._new_game, "save": self._continue}
        self._play = plays[start]()
        if start != "bedroom":
            self.callback(0)

    def hold(self, button, frames):
        for _ in range(frames):
            self.new = button if button != self.held else "WAIT"
            self.held = button
            self.frames += 1
            if self.new != "WAIT":
                self.presses += 1
                if self.deaf_every and self.presses % self.deaf_every == 0:
                    self.new = "WAIT"
            if self.hangs_at is None or self.screen != self.hangs_at:
                next(self._play)

    @property
    def sha256(self):
        return f"{self.frames // 16:064}"  # the flowers sway

    def _field(self):
        while True:
            self.screen = (self.var(LAB), self.map)
            self.lock(False)
            self.put(0x02037078 + 2, "BB", 0, 0)
            yield
            if (self.map, self.var(LAB)) in ((OAKS, 1), (SHOP, 4)):  # a frame after the unlock
                yield from self._arrival()
            elif self.new == "START":
                yield from self._start_menu()
            elif self.new == "A" and self.map == OAKS and self.facing == "UP":
                yield from self._talk()
            elif self.held in STEP:
                yield from self._move(self.held)

    def _move(self, direction):
        self.put(0x02037078 + 2, "BB", 2, 1)
        if direction != self.facing:
            self.face(direction)
            yield from self._wait(7)
            return
        if warp := WARPS.get((self.map, self.tile, direction)):
            yield from self._warp(*warp)
            return
        map = self.map
        x, y = self.tile
        dx, dy = STEP[direction]
        x += dx
        y += dy
        ledge = (map, (x, y)) in LEDGES
        if self.people.get((map, (x, y)), 0) > self.frames or (ledge and dy != 1):
            self.seen.append(("bump", map, (x, y)))
            yield from self._wait(31)
            return
        if (map, y) in EDGES:
            map, dx, y = EDGES[map, y]
            x += dx
        self.place(map, x, y + ledge)
        if map == VIRIDIAN:
            self.set_flag(0x891)
        yield from self._wait(31 if ledge else 15)
        yield from self._stepped()

    def _warp(self, map, x, y):
        self.lock(True, script=False)
        yield from self._wait(20)
        self.place(map, x, y)
        yield from self._load(F.FIELD)

    def _stepped(self):
        scene = self.var(LAB)
        if self.map == PALLET and self.tile[1] == 1 and scene == 0:
            yield from self._say(3)
            self.set_var(0x4050, 1)
            self.set_var(LAB, 1)
            yield from self._warp(OAKS, 6, 12)
        elif self.map == OAKS and self.tile[1] == 8 and scene == 3:
            yield from self._say(2)
            yield from self._battle(0x1C, self.rival_outcome)
            yield from self._say(2)
            self.set_var(LAB, 4)
            self.set_flag(0x258)
        elif self.map == ROUTE:
            self.route_steps += 1
            if outcome := self.wild.get(self.route_steps):
                self.lock(True, script=False)
                yield from self._battle(0x04, outcome)
                if outcome == 2:
                    yield from self._whiteout()

    def _arrival(self):
        self.lock(True)
        yield from self._wait(70)
        self.place(self.map, *{OAKS: (6, 4), SHOP: (4, 3)}[self.map])
        yield from self._say(3)
        if self.map == SHOP:
            self.set_var(MART, 1)
            self.set_bag({PARCEL: 1})
            yield from self._say(2)
        self.set_var(LAB, self.var(LAB) + 1)

    def _talk(self):
        x, y = self.tile
        if y == 5 and x in BALLS and self.var(LAB) == 2 and (yield from self._say(2, ask=True)):
            self.set_flag(0x828)
            self.set_party([BALLS[x][0]])
            yield from self._wait(170)
            assert not (yield from self._say(ask=True)), "asked for a nickname"
            self.people[OAKS, (BALLS[x][1], 5)] = float("inf")
            yield from self._say()
            self.set_var(LAB, 3)
        elif self.tile == (6, 4) and self.var(LAB) == 5:
            yield from self._say(4)
            self.set_bag({})
            yield from self._say(9)
            self.set_flag(0x829)
            yield from self._say(19)
            self.set_var(LAB, 6)
            self.set_var(MART, 2)

    def _battle(self, kind, outcome):
        in_lab = kind & 0x10
        self.put(0x02022B4C, "I", kind)
        self.in_battle(True)
        yield from self._load(F.BATTLE)
        self.outcome(0)
        self.screen = "lab battle" if in_lab else "wild battle"
        yield from self._page()
        self.put(0x02023FF8, "B", 0)
        self.put(0x02023FFC, "B", 1)  # not the game's choice: it makes the walker move the cursor
        for _ in range(2):
            if in_lab:
                yield from self._page(24)
                assert (yield from self._grid(F.LAB_CHOOSE_ACTION, 0x02023FF8)) == 0
                assert (yield from self._grid(F.LAB_CHOOSE_MOVE, 0x02023FFC)) == 0
            else:
                assert (yield from self._grid(F.CHOOSE_ACTION, 0x02023FF8)) == 3
            yield from self._wait(100)
        self.outcome(outcome)
        yield from self._page()
        for box in (6, 8) if outcome == 1 else ():
            self.put(0x02023FE2, "B", box)
            yield from self._press("A", "B")
            self.put(0x02023FE2, "B", 10)
        self.in_battle(False)
        self.seen.append(outcome)
        yield from self._load(F.FIELD)

    def _grid(self, handler, cursor):
        self.point(0x03004FE0, handler)
        while (button := (yield from self._press("A", *STEP))) != "A":
            now = self.ram.u8(cursor)
            moved = {"LEFT": now & 2, "RIGHT": now | 1, "UP": now & 1, "DOWN": now | 2}
            self.put(cursor, "B", moved[button])
        self.point(0x03004FE0, LOADING)
        return self.ram.u8(cursor)

    def _whiteout(self):
        yield from self._warp(HOUSE, 8, 5)
        self.task(F.WHITEOUT_TEXT, data1=1)
        yield from self._page(1)
        self.task(F.WHITEOUT_TEXT, active=False)
        yield from self._say(3)
