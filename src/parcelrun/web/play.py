"""`play`: a cartridge in the page, with the oracle's reading beside it."""

import secrets
from base64 import b64encode
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from starlette.applications import Starlette

from parcelrun.emulator import Emulator
from parcelrun.errors import BadInput
from parcelrun.evidence.events import Json
from parcelrun.evidence.plan import Inputs
from parcelrun.evidence.study import (
    LOCAL,
    MANIFEST,
    START,
    Study,
    exclusive,
    is_frozen,
    require_no_suite,
)
from parcelrun.games.console import SAMPLE_FRAMES, Recorder
from parcelrun.games.registry import load_game, resolve_scenario
from parcelrun.games.starts import (
    check_rom,
    feed,
    local_rom,
    pair_rom,
    pair_seed,
    read_start,
    store_start,
    stored_save,
)
from parcelrun.manifest.load import Settings, load, validate
from parcelrun.manifest.study import Button, Environment, Manifest
from parcelrun.plugins.load import use_plugin_folder
from parcelrun.web.server import get, post, site

REAL_TIME = {"hold_frames": SAMPLE_FRAMES, "release_frames": 0, "settle": "fixed"}


class Press(Settings):
    """A key that the player pressed."""

    button: Button
    real_time: bool = False  # a few frames, as a hand plays; otherwise one of an agent's actions


@dataclass(frozen=True)
class PlayState:
    """All that the page shows."""

    task: str
    frame: str  # a PNG, in base 64
    reading: Json  # only what the oracle can tell
    milestones: list[Json]  # each one's id and description, and whether it is reached
    actions: int
    can_save: bool
    real_time: bool  # there is no start yet, so there is an intro to get through


class PlaySession(ExitStack):
    """A game that a person plays. Use it on one thread only: the emulator is not thread-safe."""

    def __init__(self, root: Path | None) -> None:
        """Open a study at its first pair's start or, with no study, a new Courier world."""
        super().__init__()
        self.root = root
        self._save: bytes | None = None
        self._opening: Inputs | None = None  # from power-on; null lets the game boot itself
        if root is None:
            self._load_draft(Environment(), secrets.randbits(32))
        elif is_frozen(root):
            study = Study(root)
            use_plugin_folder(study.code_folder)
            self._load_frozen(study)
        else:
            if not (root / LOCAL).exists():  # on a user's ROM, a suite's studies share a start
                require_no_suite(root)
            use_plugin_folder(root)
            manifest = load(root / MANIFEST, Manifest)
            self._load_draft(manifest.environment, pair_seed(manifest.trials.seed, 1))
        self.restart(power_on=False)

    @property
    def can_save(self) -> bool:
        """Whether this moment may become the study's start."""
        return not (self.root is None or self._game.traits.generated or is_frozen(self.root))

    def restart(self, power_on: bool) -> None:
        """Go back to the start, or to power-on."""
        self.close()
        self._emulator = self.enter_context(Emulator(self._rom, self._save))
        self._recorder = Recorder(self._emulator)
        if self._opening is None:
            self._game.boot(self._recorder, self._rom, False)
        elif power_on or not self._opening:
            feed(self._recorder, [("WAIT", 1)])  # so that there is a frame to show
        else:
            feed(self._recorder, self._opening)
        self._console = self._game.console(self._recorder, self._rom, self._timing, self._scenario)
        self._actions = 0

    def press(self, press: Press) -> None:
        """Play one press."""
        if press.real_time:
            self._console.timing = self._timing.model_copy(update=REAL_TIME)
        else:
            self._console.timing = self._timing
            self._actions += 1
        self._console.press(press.button)

    def save_start(self) -> None:
        """Make this moment the study's start. Raises BadInput if it cannot be."""
        if self.root is None or self._game.traits.generated:
            raise BadInput("Only a study of your own ROM has a start to save.")
        with exclusive(self.root):
            if is_frozen(self.root):
                raise BadInput("The study is frozen, so its start cannot change.")
            done = [*self._console.reached, *self._console.holding()]
            if done:
                raise BadInput(f"The milestone '{done[0]}' is already reached. Start before it.")
            self._opening = list(self._recorder.inputs)
            store_start(self.root, self._emulator, self._opening, self._save)

    def state(self) -> PlayState:
        """The game as it stands."""
        milestones = []
        for milestone in self._scenario.milestones:
            listed = milestone.model_dump(include={"id", "description"})
            milestones.append(listed | {"reached": milestone.id in self._console.reached})
        return PlayState(
            task=self._scenario.task,
            frame=b64encode(self._emulator.frame().png(1)).decode(),
            reading=self._console.oracle.read().model_dump(exclude_defaults=True),
            milestones=milestones,
            actions=self._actions,
            can_save=self.can_save,
            real_time=self._opening == [],
        )

    def _load_draft(self, environment: Environment, seed: int) -> None:
        self._game = load_game(environment.game)
        self._timing = environment.timing(self._game.timing)
        self._scenario = resolve_scenario(environment)
        root = self.root
        if root is None or self._game.traits.generated:
            self._rom = self._game.cartridge(environment, seed, None)
            return
        self._rom = self._game.cartridge(environment, seed, local_rom(root))
        self._save = stored_save(root)
        self._opening = read_start(root).inputs if (root / START).exists() else []

    def _load_frozen(self, study: Study) -> None:
        plan = study.plan
        pair = plan.schedule[0]
        self._game = load_game(plan.environment.game)
        self._timing = plan.timing
        self._scenario = plan.scenario
        self._rom = pair_rom(study, pair)
        self._opening = pair.inputs
        if plan.start:
            check_rom(plan.start, self._rom)
            self._save = stored_save(study.root)
            self._opening = plan.start.inputs + pair.inputs


def player(session: PlaySession) -> Starlette:
    """The site on which a person plays. Every answer is the game as it then stands."""

    def press(body: Json) -> PlayState:
        session.press(validate(body, Press, "press"))
        return session.state()

    def restart(body: Json) -> PlayState:
        session.restart(power_on=bool(body.get("power_on")))
        return session.state()

    def save(_body: Json) -> PlayState:
        session.save_start()
        return session.state()

    routes = [
        get("/api/state", session.state),
        post("/api/press", press),
        post("/api/restart", restart),
        post("/api/save", save),
    ]
    return site("play.html", Path(session.root or "", START), routes)
