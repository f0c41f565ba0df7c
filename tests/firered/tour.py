"""A Machine that shows the next of FireRed's screens at each press, each as a still picture.

format-1.zip was played on it, so its screens and their order must stay as they are.
"""

from firered.memory import Memory

from parcelrun.games.firered.files import Function as F

UNKNOWN_MODE = 0x0812C571  # no function that the oracle knows
RAM_SIZES = {0x02000000: 0x40000, 0x03000000: 0x8000}


def pc(memory):
    """The field, while a script waits for the engine."""
    memory.lock(True)
    memory.put(0x03000EA8, "B", 1)


def task(pointer):
    return lambda memory: memory.task(pointer)


def callback(pointer):
    return lambda memory: memory.callback(pointer)


def page(memory):
    memory.printer(0, True, 1)


def scene(memory):
    memory.lock(True)


def battle(memory):
    memory.in_battle(True)
    memory.callback(F.BATTLE)


SCREENS = {
    "field": [],
    "PC menu": [pc, task(0x080EB81D)],
    "PC item menu": [pc, task(0x080EBAB9)],
    "empty mailbox": [pc, page],
    "item PC": [callback(0x0810D471)],
    "storage menu": [pc, task(0x0808C39D)],
    "storage boxes": [callback(0x0808CDC5)],
    "Pokédex": [callback(0x081024D5)],
    "Town Map": [callback(0x080C08B5)],
    "blackboard": [pc, task(0x0809CFDD)],
    "evolving": [callback(0x080CE711)],
    "evolved": [callback(0x080CE711), page],
    "unknown mode": [callback(UNKNOWN_MODE)],
    "help": [lambda memory: memory.put(0x0203F177, "B", 1)],
    "scene": [scene],
    "scene after a closed sign": [scene, page],
    "recap": [lambda memory: memory.recap(2)],
    "whiteout": [callback(0x080566A5)],
    "battle": [battle, page],
    "bag": [callback(F.BAG)],
    "dialog": [scene, lambda memory: memory.await_button(True)],
    "outside": [lambda memory: memory.place((3, 0), 6, 8)],
}


class Tour(Memory):
    """Goes round SCREENS, in FireRed 1.0."""

    def __init__(self):
        super().__init__()
        self.shown = 0
        self._held = "WAIT"
        self._bedroom = {at: self.ram.read(at, size) for at, size in RAM_SIZES.items()}

    def hold(self, button, frames):
        if button not in ("WAIT", self._held):
            self.shown = (self.shown + 1) % len(SCREENS)
            self.show(list(SCREENS)[self.shown])
        self._held = button

    def show(self, name):
        for address, data in self._bedroom.items():
            self.ram.write(address, data)
        for change in SCREENS[name]:
            change(self)

    @property
    def sha256(self):
        return f"{self.shown:064}"
