"""How the boot and the walker fail."""

from collections.abc import Sequence

from parcelrun.errors import CheckFailed
from parcelrun.games.firered import state as at
from parcelrun.games.firered.party import PARTY_COUNT
from parcelrun.games.firered.state import State
from parcelrun.games.saveblock import BLOCK1_POINTER, BLOCK2_POINTER

RECENT_PRESSES = 30
WORDS = {
    "callback1": at.CALLBACK1,
    "callback2": at.CALLBACK2,
    "script_native": at.SCRIPT_NATIVE,
    "battle_controller": at.BATTLE_CONTROLLER,
    "battle_type": at.BATTLE_TYPE,
    "block1": BLOCK1_POINTER,
    "block2": BLOCK2_POINTER,
}
BYTES = {
    "script_status": at.SCRIPT_STATUS,
    "script_mode": at.SCRIPT_MODE,
    "field_lock": at.FIELD_LOCK,
    "message_box": at.MESSAGE_BOX,
    "quest_log": at.QUEST_LOG,
    "in_help": at.IN_HELP,
    "party_count": PARTY_COUNT,
}


class Stuck(CheckFailed):
    diagnostic: dict[str, object]  # engine numbers only: safe to attach to a bug report


def stuck(message: str, step: str, state: State, presses: Sequence[str]) -> Stuck:
    ram, trusted = state.ram, state.trusted()
    error = Stuck(message)
    error.diagnostic = {
        "step": step,
        "revision": state.revision.name,
        **{name: f"{ram.u32(address):08X}" for name, address in WORDS.items()},
        **{name: ram.u8(address) for name, address in BYTES.items()},
        "tasks": [f"{address:08X}" for address in state.task_addresses()],
        "fading": state.fading(),
        "in_battle": state.in_battle(),
        "waiting_windows": [n for n in range(at.PRINTER_COUNT) if state.page_awaits(n)],
        "avatar": list(ram.read(at.AVATAR, 7)),
        "place": [*state.blocks.map(), *state.blocks.position()] if trusted else None,
        "lab_scene": state.blocks.var(at.LAB_SCENE) if trusted else None,
        "recent_presses": list(presses[-RECENT_PRESSES:]),
    }
    return error
