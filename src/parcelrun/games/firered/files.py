"""A FireRed owner's files: the supported ROMs, saves and save states."""

import hashlib
import struct
import zlib
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from pathlib import Path

from parcelrun import limits
from parcelrun.emulator import FLASH_SIZE
from parcelrun.errors import BadInput

ARCHIVES = (b"PK\x03\x04", b"7z\xbc\xaf", b"Rar!", b"\x1f\x8b\x08")  # zip, 7z, rar, gzip
ROM_SIZE = 16 * limits.MIB
# In the ROM's header:
CODE = slice(0xAC, 0xB0)
VERSION = slice(0xBC, 0xBD)
GAME_BOY_TITLE = slice(0x134, 0x144)  # where a Game Boy cartridge has its own

TITLES = {b"BPR": "FireRed", b"BPG": "LeafGreen"}
OTHER_TITLES = {
    b"AXV": "Ruby",
    b"AXP": "Sapphire",
    b"BPE": "Emerald",
    b"BPP": "Pinball: Ruby & Sapphire",
    b"B24": "Mystery Dungeon: Red Rescue Team",
}
GAME_BOY_TITLES = {
    b"POKEMON RED": "Red",
    b"POKEMON GREEN": "Green",
    b"POKEMON BLUE": "Blue",
    b"POKEMON YEL": "Yellow",
    b"POKEMON_GLD": "Gold",
    b"POKEMON_SLV": "Silver",
    b"PM_CRYSTAL": "Crystal",
}
LANGUAGES = {b"J": "Japanese", b"F": "French", b"D": "German", b"S": "Spanish", b"I": "Italian"}
SUPPORTED = "Parcelrun reads FireRed and LeafGreen, US versions 1.0 and 1.1"

# Saves:
SECTOR_SIZE = 0x1000
SIGNATURE = 0x08012025
FOOTERS = {0, 7, *range(12, 49)}  # bytes that emulators append, mostly for a clock
SECTION_SIZES = (0xF24, 0xF80, 0xF80, 0xF80, 0xEE8, *[0xF80] * 8, 0x7D0)  # by section id
SLOT_SIZE = len(SECTION_SIZES) * SECTOR_SIZE
GAME_MARK = 0xAC  # in section 0: 1 in FireRed and LeafGreen, other values in Ruby and Emerald
_SECTOR = struct.Struct("<4084sHHI4x")  # data, section id, checksum, signature

# Save states, and RetroArch's compression of them and of saves:
RZIP = b"#RZIPv"
_RZIP_HEADER = struct.Struct("<6xB5xQ")  # the version, and the size when unpacked
_CHUNK_LENGTH = struct.Struct("<I")
PNG = b"\x89PNG\r\n\x1a\n"
RASTATE = b"RASTATE"  # a version byte follows
BLOCK_ALIGNMENT = 8
STATE_SIZE = 0x61000
# A state begins with one byte for its version and three for its console.
CONSOLE = slice(1, 4)
GBA = b"\0\0\1"
GAME_BOY = b"\0\x40\0"
NO_HEADER = bytes(4)  # begins a bare copy of RAM that is laid out as a state
TITLE = slice(0x10, 0x20)


class Function(Enum):
    """Pointers as RAM holds them (symbol + 1), in the order of REVISIONS.

    The names in the comments are pret/pokefirered's.
    """

    # gMain.callback1
    FIELD_INPUT = 0x08056535, 0x08056549, 0x08056535, 0x08056549  # CB1_Overworld
    # gMain.callback2
    COPYRIGHT = 0x080EC821, 0x080EC835, 0x080EC7F9, 0x080EC80D
    INTRO = 0x080EC9D5, 0x080EC9E9, 0x080EC9AD, 0x080EC9C1
    TITLE = 0x08078B9D, 0x08078BB1, 0x08078B9D, 0x08078BB1  # CB2_TitleScreenRun
    MAIN_MENU = 0x0800C2D5, 0x0800C2E9, 0x0800C2D5, 0x0800C2E9
    NEW_GAME_SCENE = 0x0812EB11, 0x0812EB89, 0x0812EAE9, 0x0812EB61
    FIELD = 0x080565B5, 0x080565C9, 0x080565B5, 0x080565C9  # CB2_Overworld
    BATTLE = 0x08011101, 0x08011115, 0x08011101, 0x08011115  # BattleMainCB2
    BAG = 0x08107EE1, 0x08107F59, 0x08107EB9, 0x08107F31  # CB2_BagMenuRun
    PARTY = 0x0811EBA1, 0x0811EC19, 0x0811EB79, 0x0811EBF1  # CB2_UpdatePartyMenu
    SUMMARY = 0x08137EE9, 0x08137F61, 0x08137EC1, 0x08137F39  # CB2_RunPokemonSummaryScreen
    CARD = 0x08089071, 0x08089085, 0x08089045, 0x08089059  # CB2_TrainerCard
    OPTIONS = 0x0808835D, 0x08088371, 0x08088331, 0x08088345  # CB2_InitOptionMenu
    NAMING = 0x0809FB71, 0x0809FB85, 0x0809FB45, 0x0809FB59  # CB2_NamingScreen
    BUY = 0x0809ADE5, 0x0809ADF9, 0x0809ADB9, 0x0809ADCD  # CB2_BuyMenu
    ITEM_PC = 0x0810D471, 0x0810D4E9, 0x0810D449, 0x0810D4C1
    STORAGE_BOXES = 0x0808CDC5, 0x0808CDD9, 0x0808CD99, 0x0808CDAD
    POKEDEX = 0x081024D5, 0x0810254D, 0x081024AD, 0x08102525
    TOWN_MAP = 0x080C08B5, 0x080C08C9, 0x080C0889, 0x080C089D
    EVOLUTION = 0x080CE711, 0x080CE725, 0x080CE6E5, 0x080CE6F9
    # gMain.callback2, on the way from one screen to another
    BATTLE_WIPE = 0x080565A9, 0x080565BD, 0x080565A9, 0x080565BD  # CB2_OverworldBasic
    INIT_BATTLE = 0x0800FD9D, 0x0800FDB1, 0x0800FD9D, 0x0800FDB1
    START_BATTLE = 0x08010509, 0x0801051D, 0x08010509, 0x0801051D  # CB2_HandleStartBattle
    WHITEOUT = 0x080566A5, 0x080566B9, 0x080566A5, 0x080566B9
    LOAD_MAP = 0x0805671D, 0x08056731, 0x0805671D, 0x08056731
    CHANGE_MAP = 0x080C9BFD, 0x080C9C11, 0x080C9BD1, 0x080C9BE5  # CB2_DoChangeMap
    FINISH_MAP = 0x0805674D, 0x08056761, 0x0805674D, 0x08056761  # CB2_LoadMap2
    RETURN_TO_FIELD = 0x08056809, 0x0805681D, 0x08056809, 0x0805681D  # CB2_ReturnToFieldLocal
    # The script's native function
    AWAIT_BUTTON = 0x0806B899, 0x0806B8AD, 0x0806B899, 0x0806B8AD  # WaitForAorBPress
    # The player's battle controller. The battle in the lab has its own pair.
    CHOOSE_ACTION = 0x0802E439, 0x0802E44D, 0x0802E439, 0x0802E44D
    CHOOSE_MOVE = 0x0802EA11, 0x0802EA25, 0x0802EA11, 0x0802EA25
    LAB_CHOOSE_ACTION = 0x080E763D, 0x080E7651, 0x080E7615, 0x080E7629
    LAB_CHOOSE_MOVE = 0x080E7989, 0x080E799D, 0x080E7961, 0x080E7975
    # The start menu's step, and the two questions before saving
    START_MENU_INPUT = 0x0806F281, 0x0806F295, 0x0806F281, 0x0806F295  # StartCB_HandleInput
    ASK_TO_SAVE = 0x0806F7F9, 0x0806F80D, 0x0806F7F9, 0x0806F80D
    ASK_TO_OVERWRITE = 0x0806F8DD, 0x0806F8F1, 0x0806F8DD, 0x0806F8F1
    # Tasks
    YES_NO = 0x0809CE55, 0x0809CE69, 0x0809CE29, 0x0809CE3D
    MULTICHOICE = 0x0809CC99, 0x0809CCAD, 0x0809CC6D, 0x0809CC81
    CHOICE_GRID = 0x0809CFDD, 0x0809CFF1, 0x0809CFB1, 0x0809CFC5  # as on the school's blackboard
    PC_MENU = 0x080EB81D, 0x080EB831, 0x080EB7F5, 0x080EB809  # Task_TopMenuHandleInput
    PC_ITEM_MENU = 0x080EBAB9, 0x080EBACD, 0x080EBA91, 0x080EBAA5
    PC_STORAGE_MENU = 0x0808C39D, 0x0808C3B1, 0x0808C371, 0x0808C385
    SHOP_MENU = 0x0809AC11, 0x0809AC25, 0x0809ABE5, 0x0809ABF9
    START_MENU = 0x0806F1F1, 0x0806F205, 0x0806F1F1, 0x0806F205
    WHITEOUT_TEXT = 0x0807F45D, 0x0807F471, 0x0807F431, 0x0807F445  # Task_RushInjuredPokemon...
    MAIN_MENU_INPUT = 0x0800CA55, 0x0800CA69, 0x0800CA55, 0x0800CA69  # Task_HandleMenuInput
    CONTROLS_GUIDE = 0x0812F0B1, 0x0812F129, 0x0812F089, 0x0812F101
    PIKACHU_INTRO = 0x0812F4A9, 0x0812F521, 0x0812F481, 0x0812F4F9
    GENDER = 0x0812FFA5, 0x0813001D, 0x0812FF7D, 0x0812FFF5
    CONFIRM_NAME = 0x08130555, 0x081305CD, 0x0813052D, 0x081305A5
    RIVAL_NAME = 0x08130325, 0x0813039D, 0x081302FD, 0x08130375


@dataclass(frozen=True)
class Revision:
    """One build of the game."""

    code: bytes
    version: int
    sha1: str
    crc32: int  # a save state holds this instead

    @property
    def name(self) -> str:
        """The title and version, such as "FireRed 1.0"."""
        return f"{TITLES[self.code[:3]]} 1.{self.version}"

    @cached_property
    def functions(self) -> dict[int, Function]:
        """The known functions, by their pointers in this build."""
        column = REVISIONS.index(self)
        return {function.value[column]: function for function in Function}


REVISIONS = (
    Revision(b"BPRE", 0, "41cb23d8dccc8ebd7c649cd8fbb58eeace6e2fdc", 0xDD88761C),
    Revision(b"BPRE", 1, "dd5945db9b930750cb39d00c84da8571feebf417", 0x84EE4776),
    Revision(b"BPGE", 0, "574fa542ffebb14be69902d1d36f1ec0a4afd71e", 0xD69C96CC),
    Revision(b"BPGE", 1, "7862c67bdecbe21d1d69ce082ce34327e1c6ed5e", 0xDAFFECEC),
)


def with_code(code: bytes, what: str) -> list[Revision]:
    """The revisions that carry this game code. `what` names the user's file in a refusal."""
    if matching := [revision for revision in REVISIONS if revision.code == code]:
        return matching
    title = TITLES.get(code[:3])
    language = LANGUAGES.get(code[3:])
    if title and language:
        raise BadInput(f"{what} is of the {language} {title}. {SUPPORTED}.")
    if other := OTHER_TITLES.get(code[:3]):
        raise BadInput(f"{what} is of Pokémon {other}. {SUPPORTED}.")
    if len(code) == 4 and code.isalnum():
        raise BadInput(f"{what} is of another game, with code {code.decode()}. {SUPPORTED}.")
    raise BadInput(f"{what} has no GBA game code: it is damaged, or not what it should be.")


def _refuse_game_boy(title: bytes, what: str) -> None:
    """Raise BadInput if this is the title of a Pokémon game for the Game Boy."""
    for beginning, name in GAME_BOY_TITLES.items():
        if title.startswith(beginning):
            raise BadInput(f"{what} is of Pokémon {name}, a Game Boy game. {SUPPORTED}.")


def from_header(rom: bytes) -> Revision:
    """What the ROM claims to be. Hacks keep the header, so only `check_rom` proves it."""
    if rom.startswith(ARCHIVES):
        raise BadInput("The ROM is a compressed archive. Unpack it, and give the .gba file in it.")
    if not rom[VERSION]:
        raise BadInput(f"The ROM is truncated: {len(rom)} bytes do not hold a GBA header.")
    _refuse_game_boy(rom[GAME_BOY_TITLE], "The ROM")
    version = rom[VERSION.start]
    for revision in with_code(rom[CODE], "The ROM"):
        if revision.version == version:
            return revision
    raise BadInput(f"The ROM is version {version}, a build with other addresses. {SUPPORTED}.")


def check_rom(rom: bytes) -> None:
    """Raise BadInput unless the ROM is an unmodified dump of a supported build."""
    revision = from_header(rom)
    if len(rom) < ROM_SIZE:
        raise BadInput(
            f"The ROM is truncated: {len(rom):,} bytes, where {revision.name} has {ROM_SIZE:,}. "
            "Dump the cartridge again, untrimmed."
        )
    sha1 = hashlib.sha1(rom).hexdigest()
    if sha1 != revision.sha1:
        raise BadInput(
            f"The ROM is unknown: a hack or a bad dump of {revision.name} (SHA-1 {sha1}, not "
            f"{revision.sha1}). Use an unmodified dump, or play this one with `game: rom`."
        )


def check_save(save: bytes) -> bytes:
    """The flash contents of a `.sav` or `.srm` file. Raises BadInput unless Continue takes it."""
    save = _without_rzip(save) or save
    if len(save) - FLASH_SIZE // 2 in FOOTERS:
        raise BadInput(
            "The save is 64 KB, half of FireRed's flash. Set the emulator's save type to "
            "Flash 128K, then save in the game again."
        )
    if len(save) - FLASH_SIZE not in FOOTERS:
        raise BadInput(
            f"The save has {len(save):,} bytes, not {FLASH_SIZE:,}. Give the .sav or .srm file "
            "that saving in the game writes; a save state will not do."
        )
    slots = [_signed_sectors(save[start : start + SLOT_SIZE]) for start in (0, SLOT_SIZE)]
    if not any(slots):
        raise BadInput("The save is blank. Choose SAVE in the game's menu, then copy the file.")
    for slot in filter(None, slots):  # the game's first save leaves one slot blank
        marks = [data[GAME_MARK : GAME_MARK + 4] for data, id, _ in slot if id == 0]
        if any(mark != b"\1\0\0\0" for mark in marks):
            raise BadInput("The save is from another game, not FireRed or LeafGreen.")
        sound = {id for data, id, checksum in slot if _checksum(data, id) == checksum}
        # With one sound slot the game would go back to it, which may not be the save meant.
        if len(sound) != len(SECTION_SIZES):
            raise BadInput(
                "The save is corrupt: a section is missing or fails its checksum. If the game "
                "still loads it, save there again and use the new file."
            )
    return save[:FLASH_SIZE]


def _signed_sectors(slot: bytes) -> list[tuple[bytes, int, int]]:
    sectors = _SECTOR.iter_unpack(slot)
    return [(data, id, checksum) for data, id, checksum, mark in sectors if mark == SIGNATURE]


def _checksum(data: bytes, id: int) -> int | None:
    if id >= len(SECTION_SIZES):
        return None
    total: int = sum(struct.unpack_from(f"<{SECTION_SIZES[id] // 4}I", data))
    return (total + (total >> 16)) & 0xFFFF


def read_state(path: Path) -> bytes:
    """The mGBA state of a GBA game that a file holds. Raises BadInput."""
    state = _without_rzip(limits.read_limited(path, limits.STATE_BYTES, "save state"))
    if state.startswith(RASTATE):
        state = _core_block(state)
    elif state.startswith(PNG):
        state = _png_chunk(state)
    if state[CONSOLE] == GAME_BOY:
        _refuse_game_boy(state[TITLE], f"The save state {path}")
    is_gba = state[CONSOLE] == GBA or state.startswith(NO_HEADER)
    if not is_gba or len(state) < STATE_SIZE:
        raise BadInput(
            f"{path} is not an mGBA save state of a GBA game, or is damaged. Give a state from "
            "mGBA (.ss0 to .ss9) or from RetroArch with the mGBA core (.state). Other emulators "
            "and cores have formats of their own, and a .sav file holds no RAM."
        )
    return state


def _core_block(blocks: bytes) -> bytes:
    """The block of a RetroArch state that the core wrote; empty if there is no whole one."""
    start = len(RASTATE) + 1
    while start + 8 <= len(blocks):
        kind, size = struct.unpack_from("<4sI", blocks, start)
        start += 8
        if kind == b"MEM " and start + size <= len(blocks):
            return blocks[start : start + size]
        padding = -size % BLOCK_ALIGNMENT
        start += size + padding
    return b""


def _png_chunk(png: bytes) -> bytes:
    """The unpacked `gbAs` chunk; empty if there is no sound one."""
    start = len(PNG)
    while start + 8 <= len(png):
        size, kind = struct.unpack_from(">I4s", png, start)
        if kind == b"gbAs":
            return _from_zlib(png[start + 8 : start + 8 + size])
        start += size + 12  # length, kind and CRC
    return b""


def _without_rzip(file: bytes) -> bytes:
    """The contents of a file that RetroArch compressed, or empty if damaged. Others are kept."""
    if not file.startswith(RZIP) or len(file) < _RZIP_HEADER.size:
        return file
    version, size = _RZIP_HEADER.unpack_from(file)
    unpack = {1: _from_zlib, 2: _from_zstandard}.get(version)
    if unpack is None or size > limits.STATE_BYTES:
        return b""
    contents = bytearray()
    start = _RZIP_HEADER.size
    while len(contents) < size and start + _CHUNK_LENGTH.size <= len(file):
        (length,) = _CHUNK_LENGTH.unpack_from(file, start)
        start += _CHUNK_LENGTH.size
        chunk = unpack(file[start : start + length])
        if not chunk:
            break
        contents += chunk
        start += length
    return bytes(contents) if len(contents) == size else b""


def _from_zlib(packed: bytes) -> bytes:
    """The contents of a zlib stream; empty if it is damaged or over the limit."""
    unpacker = zlib.decompressobj()
    try:
        data = unpacker.decompress(packed, limits.STATE_BYTES)
    except zlib.error:
        return b""
    return data if unpacker.eof else b""  # only a finished stream had its checksum tested


def _from_zstandard(packed: bytes) -> bytes:
    """The contents of a Zstandard frame, up to the limit; empty if it is damaged."""
    import zstandard  # only the newest RetroArch needs it

    try:
        return zstandard.ZstdDecompressor().stream_reader(packed).read(limits.STATE_BYTES)
    except zstandard.ZstdError:
        return b""
