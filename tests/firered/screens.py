"""The stand-in's dialogs, menus and opening. Each is a generator that yields once a frame."""

from firered.memory import LOADING, Memory

from parcelrun.games.firered.files import Function as F

STEP = {"UP": (0, -1), "DOWN": (0, 1), "LEFT": (-1, 0), "RIGHT": (1, 0)}
HEAP = 0x02001000


class Screens(Memory):
    """The part of the stand-in that is not the field."""

    def _wait(self, frames):
        for _ in range(frames):
            yield

    def _press(self, *buttons):
        yield
        while self.new not in buttons:
            yield
        return self.new

    def _fade(self):
        self.fade(True)
        yield from self._wait(22)
        self.fade(False)

    def _load(self, callback):
        """The blocks move: the pointers first, over garbage, and then the data."""
        yield from self._fade()
        self.callback(LOADING)
        saved = self.ram.read(self.block1, 0x1300), self.ram.read(self.block2, 0xF24)
        self.point_blocks(self.frames * 4 % 0x80)
        self.ram.write(self.block1, b"\xff" * 0x1300)
        yield from self._wait(9)
        self.ram.write(self.block1, saved[0])
        self.ram.write(self.block2, saved[1])
        self.callback(callback)
        yield from self._fade()

    def _page(self, window=0):
        self.printer(window, True)
        yield from self._wait(30)
        self.printer(window, True, 2)
        yield from self._press("A", "B")
        self.printer(window, False)

    def _say(self, pages=1, ask=False):
        self.lock(True)
        self.message_box(True)
        for _ in range(pages - 1):
            yield from self._page()
        yield from self._wait(20)
        self.message_box(False)
        if ask:
            self.task(F.YES_NO)
            yield from self._wait(5)
        self.await_button(not ask)
        button = yield from self._press("A", "B")
        self.task(F.YES_NO, active=False)
        self.await_button(False)
        yield from self._wait(10)
        return button == "A"

    def _menu(self, task, rows, address=0x0203ADE6, cursor=0):
        self.task(task)
        while True:
            self.put(address, "B", cursor)
            button = yield from self._press("A", "B", "UP", "DOWN")
            if button in "AB":
                self.task(task, active=False)
                return cursor, button
            cursor = (cursor + STEP[button][1]) % rows

    def _title(self):
        for self.screen, callback in (("copyright", F.COPYRIGHT), ("intro", F.INTRO)):
            self.callback(callback)
            yield from self._wait(90)
        yield from self._press("START")
        yield from self._load(F.TITLE)
        self.screen = "title"
        for _ in range(2):  # the first press only ends the animation
            yield from self._press("START")
        yield from self._load(F.MAIN_MENU)
        self.screen = "main menu"
        yield

    def _continue(self):
        yield from self._title()
        assert (yield from self._menu(F.MAIN_MENU_INPUT, 2)) == (0, "A")
        saved = self.map, *self.tile
        if self.recap_scenes:
            self.recap(2)
            self.place((3, 1), 22, 20)
            yield from self._load(F.FIELD)
            self.screen = "recap"
            yield from self._press("B")
            self.recap(3)
            self.place(*saved)
        yield from self._load(F.FIELD)
        self.recap(0)
        self.lock(True, script=False)
        self.screen = "resuming"
        yield from self._wait(50)
        yield from self._field()

    def _new_game(self):
        yield from self._title()
        yield from self._load(F.NEW_GAME_SCENE)
        for task in [F.CONTROLS_GUIDE] * 3 + [F.PIKACHU_INTRO] * 3:
            self.task(task)
            self.screen = "guide"
            yield from self._press("A")
            self.task(task, active=False)
            yield from self._fade()
        self.screen = "speech"
        for _ in range(5):
            yield from self._page()
        yield from self._ask("gender", F.GENDER, 0)
        yield from self._naming()
        yield from self._ask("confirm", F.CONFIRM_NAME, 0)
        yield from self._page()
        yield from self._ask("rival", F.RIVAL_NAME, 1)
        yield from self._ask("confirm", F.CONFIRM_NAME, 0)
        self.put(self.block2 + 0x13, "BH", 0, 1)
        self.set_var(0x4056, 1)
        self.lock(True, script=False)
        yield from self._load(F.FIELD)
        self.screen = "arrival"
        yield
        yield from self._field()

    def _ask(self, screen, task, expected):
        self.screen = screen
        assert (yield from self._menu(task, 5)) == (expected, "A")
        yield from self._wait(15)

    def _naming(self):
        self.put(0x0203998C, "I", HEAP)
        yield from self._load(F.NAMING)
        self.screen = "naming"
        name = b""
        on_ok = False
        self.put(HEAP + 0x1E10, "B", 2)
        while True:
            self.ram.write(HEAP + 0x1800, name.ljust(16, b"\xff"))
            button = yield from self._press("A", "B", "START")
            if button == "A" and on_ok:
                break
            on_ok |= button == "START"
            name = {"A": name + b"\xbb", "B": name[:-1], "START": name}[button]
        self.put(HEAP + 0x1E10, "B", 6)
        self.ram.write(self.block2, name.ljust(8, b"\xff"))
        yield from self._load(F.NEW_GAME_SCENE)

    def _start_menu(self):
        self.set_flag(0x83E)
        self.lock(True, script=False)
        self.ram.write(0x020370F5, bytes([5, 2, 3, 4, 5, 6]))
        yield from self._wait(12)
        self.start_menu()
        for self.screen in ("start menu", "start menu again"):
            menu = self._menu(F.START_MENU, 5, 0x020370F4, self.start_cursor)
            self.start_cursor, button = yield from menu
            if button == "B":
                return
            assert self.start_cursor == 3
            yield from self._options()

    def _options(self):
        self.put(0x02039620, "I", HEAP)
        values = [1, 0, 0, 0, 0, 0, 0]
        row = 0
        self.put(HEAP, "8HB", *values, row, 1)
        yield from self._load(F.OPTIONS)
        self.screen = "options"
        button = None
        while button != "B":
            if button == "RIGHT":
                values[row] = (values[row] + 1) % (3, 2, 2, 2, 3, 10, 1)[row]
            row = (row + STEP.get(button, (0, 0))[1]) % 7
            self.put(HEAP, "8HB", *values, row, 2)
            button = yield from self._press("B", "RIGHT", "UP", "DOWN")
        self.put(HEAP + 0x10, "B", 3)
        packed = values[0] | values[1] << 10 | values[2] << 9 | values[3] << 8
        self.put(self.block2 + 0x13, "BH", values[4], packed)
        yield from self._load(F.FIELD)
