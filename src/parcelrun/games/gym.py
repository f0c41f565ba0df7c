"""The games as Gymnasium environments: a study's console, with no model and no record."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from parcelrun.emulator import HEIGHT, WIDTH, Emulator, Snapshot
from parcelrun.errors import BadInput
from parcelrun.evidence.events import Reading
from parcelrun.games.console import Console
from parcelrun.games.registry import load_game, resolve_scenario
from parcelrun.games.starts import idle_frames, pair_seed, read_rom
from parcelrun.manifest.load import validate
from parcelrun.manifest.study import BudgetSettings, Button, Environment

Pixels = NDArray[np.uint8]
Info = dict[str, Any]


class GameEnv(gymnasium.Env[Pixels, np.int64]):
    """One scenario of one game. docs/bring-an-agent.md describes its keywords."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}

    def __init__(
        self,
        rom: str | os.PathLike[str] | None = None,
        oracle: bool = False,
        max_actions: int | None = None,
        render_mode: str | None = None,
        **settings: Any,
    ) -> None:
        self._environment = _environment(settings)
        self._game = load_game(self._environment.game)
        self._scenario = resolve_scenario(self._environment)
        self._weights = {each.id: each.weight for each in self._scenario.milestones}
        self._rom: bytes | None = None
        if rom is not None and self._game.traits.generated:
            title = type(self._game).__name__
            raise BadInput(f"{title} makes its own ROMs. Remove the ROM, or choose another game.")
        if rom is not None:
            self._rom = self._game.cartridge(self._environment, 0, read_rom(Path(rom)))
        elif not self._game.traits.generated:
            raise BadInput("This game needs your own ROM: give rom=PATH to gymnasium.make.")
        self._start: Snapshot | None = None  # of the user's ROM, which is booted only once
        self._tells_oracle = oracle
        self._machines = ExitStack()
        self._console: Console | None = None
        self._seed: int | None = None
        self._pair = 0
        self._pressed: list[Button] = []  # since the last reset
        budget = validate({"max_actions": max_actions}, BudgetSettings, "gymnasium.make")
        self.max_actions = budget.max_actions or self._scenario.max_actions
        self.task = self._scenario.task
        self.buttons = self._environment.buttons
        self.render_mode = render_mode
        self.action_space = gymnasium.spaces.Discrete(len(self.buttons))
        scale = self._environment.scale
        shape = (HEIGHT * scale, WIDTH * scale, 3)
        self.observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Pixels, Info]:
        """Begin pair 1 of a study whose `trials.seed` is `seed`, or with no seed the next pair."""
        chosen = _chosen_pair(options or {})
        super().reset(seed=seed)
        if seed is not None:
            self._seed = seed
            self._pair = 0
        elif self._seed is None:
            self._seed = int(self.np_random.integers(2**31))
        self._pair = chosen or self._pair + 1
        self._pressed = []
        self.close()
        self._console = self._console_at(self._seed, self._pair)
        info = self._info(self._console.oracle.read())
        return self._pixels(), info | {"seed": self._seed, "pair": self._pair}

    def step(self, action: np.int64) -> tuple[Pixels, float, bool, bool, Info]:
        """Play one action: the button at this place in `buttons`."""
        if not self.action_space.contains(action):
            last = len(self.buttons) - 1
            raise BadInput(f"An action is a whole number from 0 to {last}, not {action!r}.")
        console = self._playing()
        pressed = console.press(self.buttons[action])
        self._pressed.append(pressed.button)
        reward = float(sum(self._weights[each.milestone] for each in pressed.reached))
        terminated = console.succeeded or console.ended
        truncated = not terminated and len(self._pressed) >= self.max_actions
        return self._pixels(), reward, terminated, truncated, self._info(pressed.reading)

    def render(self) -> Any:
        """The screen, if `render_mode` is "rgb_array"."""
        return self._pixels() if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        """Power the game off."""
        self._console = None
        self._machines.close()

    def __getstate__(self) -> Info:
        """What a copy takes: all but the running machine."""
        return vars(self) | {"_machines": None, "_console": self._console is not None}

    def __setstate__(self, state: Info) -> None:
        """Repeat the presses on a machine of its own. A snapshot would not hold the oracle."""
        vars(self).update(state, _machines=ExitStack(), _console=None)
        if state["_console"]:
            self._console = self._console_at(state["_seed"], self._pair)
            for button in self._pressed:
                self._console.press(button)

    def _console_at(self, seed: int, pair: int) -> Console:
        """A console at the first frame of a study's pair."""
        rom = self._rom or self._game.cartridge(self._environment, pair_seed(seed, pair), None)
        emulator = self._machines.enter_context(Emulator(rom))
        if self._start is None:
            self._game.boot(emulator, rom, False)
        if self._rom:
            self._start = self._start or emulator.snapshot()
            emulator.restore(self._start)
            emulator.hold("WAIT", idle_frames(seed, pair))
        timing = self._environment.timing(self._game.timing)
        return self._game.console(emulator, rom, timing, self._scenario)

    def _playing(self) -> Console:
        if self._console is None:
            raise gymnasium.error.ResetNeeded("The game is off. Call reset() first.")
        return self._console

    def _pixels(self) -> Pixels:
        return self._playing().machine.frame().rgb(self._environment.scale)

    def _info(self, reading: Reading) -> Info:
        info: Info = {"night": reading.is_night}
        if self._tells_oracle:
            info["reading"] = reading
        return info


def _environment(keywords: dict[str, Any]) -> Environment:
    """The manifest's `environment` block, from keywords that include the scenario's parameters."""
    scenario = keywords.get("scenario", "")
    parameters = Environment().model_dump().get(scenario) or {}  # a block named after the scenario
    settings: dict[str, Any] = {"scale": 1}
    for name, value in keywords.items():
        if name in parameters:
            settings.setdefault(scenario, {})[name] = value
        else:
            settings[name] = value
    return validate(settings, Environment, "gymnasium.make")


def _chosen_pair(options: Info) -> int | None:
    match options:
        case {"pair": int() | np.integer() as pair, **others} if pair >= 1 and not others:
            return int(pair)
    if options:
        raise BadInput(f"The only option of reset is 'pair', a number from 1; not {options}.")
    return None
