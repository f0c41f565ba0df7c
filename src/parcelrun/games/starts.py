"""A user's ROM, a study's start on it, and each pair's first frame."""

import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from parcelrun import limits
from parcelrun.emulator import Emulator, Machine, Snapshot
from parcelrun.errors import BadInput, CheckFailed
from parcelrun.evidence.events import derive_seed, sha256
from parcelrun.evidence.files import write_whole
from parcelrun.evidence.plan import Inputs, Pair, Plan, Start
from parcelrun.evidence.study import LOCAL, SAVE, SNAPSHOT, START, START_PICTURE, Study, rom_file
from parcelrun.games.console import Console, Recorder
from parcelrun.games.protocol import Game, Stuck
from parcelrun.games.registry import load_game
from parcelrun.manifest.load import Settings, load

CHECK_FOLDER = "check"
IDLE_CHOICES = 256  # frames


class _Local(Settings):
    """local.yaml: paths on this machine. It is neither hashed nor exported."""

    rom: str | None = None


def local_rom_path(root: Path) -> Path | None:
    """Where the study's local.yaml says that the ROM is, or None."""
    if (root / LOCAL).exists() and (rom := load(root / LOCAL, _Local, "settings file").rom):
        return root / Path(rom).expanduser()
    return None


def local_text(rom: Path) -> str:
    """The local.yaml of a study that plays this ROM."""
    where = json.dumps(str(rom.resolve()), ensure_ascii=False)
    return f"# Paths on this machine: never hashed or exported.\nrom: {where}\n"


def local_rom(root: Path) -> bytes:
    """The ROM that the study's local.yaml names. Raises BadInput."""
    path = local_rom_path(root)
    if path is None:
        raise BadInput(f"This study needs your ROM. Write 'rom: PATH' in {root / LOCAL}.")
    return read_rom(path)


def read_rom(path: Path) -> bytes:
    """The bytes of a ROM file, or of the one ROM in a zip file. Raises BadInput."""
    data = limits.read_limited(path, limits.ROM_BYTES, "ROM")
    if not data.startswith(b"PK"):
        return data
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            roms = [member for member in archive.infolist() if _is_rom(member.filename)]
            if len(roms) != 1:
                raise BadInput(f"{path} holds {len(roms)} .gba files. Give one ROM.")
            if roms[0].file_size > limits.ROM_BYTES:
                limit = f"{limits.ROM_BYTES:,} bytes"
                raise BadInput(f"The ROM in {path} is over the limit of {limit}.")
            with archive.open(roms[0]) as member:
                return member.read(limits.ROM_BYTES)
    except limits.ZIP_ERRORS as error:
        raise BadInput(f"Cannot unpack {path}: {error}") from error


def _is_rom(filename: str) -> bool:
    is_macos_metadata = Path(filename).name.startswith("._")
    return filename.lower().endswith(".gba") and not is_macos_metadata


def pair_seed(study_seed: int, number: int) -> int:
    """The seed of a study's pair, which picks its world in a generated game."""
    return derive_seed(study_seed, number)


def idle_frames(study_seed: int, number: int) -> int:
    """How long a pair waits after the start of a user's ROM, so that its random events differ."""
    waits = sorted(range(IDLE_CHOICES), key=lambda wait: derive_seed(study_seed, "idle", wait))
    return waits[(number - 1) % IDLE_CHOICES]


def feed(machine: Machine, inputs: Inputs) -> None:
    """Play recorded inputs."""
    for button, frames in inputs:
        machine.hold(button, frames)


def pair_rom(study: Study, pair: Pair) -> bytes:
    """The cartridge of a frozen pair: the study's own copy, or the user's ROM."""
    if study.plan.built_in:
        return limits.read_limited(study.root / rom_file(pair.rom_sha256), limits.ROM_BYTES, "ROM")
    return local_rom(study.root)


def check_rom(start: Start, rom: bytes) -> None:
    """Raise BadInput unless the start was made on this ROM."""
    if sha256(rom) != start.rom_sha256:
        raise BadInput(f"This study's start is from another ROM (SHA-256 {start.rom_sha256}).")


def replay_start(root: Path, start: Start, rom: bytes) -> Snapshot:
    """The state at a study's start, played from power-on with no stored snapshot trusted."""
    check_rom(start, rom)
    save = None
    if start.save_sha256:
        save = read_save(root / SAVE)
        if sha256(save) != start.save_sha256:
            raise BadInput(f"{SAVE} is not the save that the start was made from.")
    with Emulator(rom, save) as emulator:
        feed(emulator, start.inputs)
        if emulator.frame().sha256 != start.frame:
            raise CheckFailed("start/start.json: its inputs do not lead to its frame")
        return emulator.snapshot()


def load_start(root: Path, start: Start | None, rom: bytes) -> Snapshot | None:
    """The state at a study's start, from its snapshot if it has one. Null with no start."""
    if start is None:
        return None
    if not (root / SNAPSHOT).exists():
        return replay_start(root, start, rom)
    check_rom(start, rom)
    return Snapshot.unpack(limits.read_limited(root / SNAPSHOT, limits.STATE_BYTES, "snapshot"))


@contextmanager
def emulator_at_start(pair: Pair, rom: bytes, start: Snapshot | None) -> Iterator[Emulator]:
    """An emulator at a pair's first frame."""
    with Emulator(rom) as emulator:
        if start:
            emulator.restore(start)
        feed(emulator, pair.inputs)
        yield emulator


@contextmanager
def console_at_start(
    plan: Plan, pair: Pair, rom: bytes, start: Snapshot | None
) -> Iterator[Console]:
    """A console at a pair's first frame, which plays and reads as when the plan was made."""
    with emulator_at_start(pair, rom, start) as emulator:
        yield load_game(plan.environment.game).console(emulator, rom, plan.timing, plan.scenario)


def boot_world(game: Game, rom: bytes) -> tuple[Inputs, str]:
    """The inputs that take a generated cartridge to its first frame, and that frame's hash."""
    with Emulator(rom) as emulator:
        recorder = Recorder(emulator)
        game.boot(recorder, rom, False)
        return recorder.inputs, emulator.frame().sha256


def read_start(root: Path) -> Start:
    """The start that is stored in a study's folder."""
    text = limits.read_limited(root / START, limits.STATE_BYTES, "start")
    try:
        return Start.model_validate_json(text)
    except ValueError as error:
        raise BadInput(f"{root / START} is damaged. Delete it to boot the game again.") from error


def read_save(path: Path) -> bytes:
    """The bytes of a save file. Raises BadInput."""
    return limits.read_limited(path, limits.STATE_BYTES, "save")


def stored_save(root: Path) -> bytes | None:
    """The save that a study begins from, if it has one."""
    return read_save(root / SAVE) if (root / SAVE).exists() else None


def boot_start(root: Path, game: Game, rom: bytes) -> None:
    """Let the game boot itself, and store where it gets to as the study's start."""
    save = stored_save(root)
    if save:
        game.check_save(save)  # `init` cannot ask a plug-in
    with Emulator(rom, save) as emulator, keeping_diagnostic(root):
        recorder = Recorder(emulator)
        game.boot(recorder, rom, save is not None)
        store_start(root, emulator, recorder.inputs, save, canonical=save is None)


def store_start(
    root: Path, emulator: Emulator, inputs: Inputs, save: bytes | None, canonical: bool = False
) -> None:
    """Store where `emulator` stands, which `inputs` reached from power-on with this save."""
    snapshot = emulator.snapshot()
    start = Start(
        rom_sha256=emulator.rom_sha256,
        save_sha256=sha256(save) if save else None,
        inputs=inputs,
        frame=snapshot.frame.sha256,
        canonical=canonical,
    )
    write_whole(root / SNAPSHOT, snapshot.pack())
    write_whole(root / START_PICTURE, snapshot.frame.png(2))
    write_whole(root / START, start.model_dump_json() + "\n")


@contextmanager
def keeping_diagnostic(root: Path) -> Iterator[None]:
    """Store what a stuck boot or walker knows, for a bug report."""
    try:
        yield
    except Stuck as stuck:
        path = root / CHECK_FOLDER / "diagnostic.json"
        write_whole(path, json.dumps(stuck.diagnostic, indent=1) + "\n")
        raise CheckFailed(f"{stuck} Details, free of game assets, are in {path}.") from stuck
