"""The games by name, for a manifest and for Gymnasium.

`import parcelrun` runs this module, so it imports a game, or anything heavy, only when asked.
"""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import TYPE_CHECKING

from parcelrun.errors import BadInput

if TYPE_CHECKING:
    from parcelrun.evidence.plan import Plan, Scenario, Traits
    from parcelrun.games.protocol import Game
    from parcelrun.manifest.study import Environment

GAMES = {
    "courier": "parcelrun.games.courier.game:Courier",
    "firered": "parcelrun.games.firered.game:FireRed",
    "rom": "parcelrun.games.protocol:AnyRom",
}
# An id's version rises whenever a seed would give another world, reward or observation.
GYM_IDS = {
    "Courier-parcel-v1": {"game": "courier", "scenario": "parcel"},
    "Courier-errands-v1": {"game": "courier", "scenario": "errands"},
    "Courier-season-v1": {"game": "courier", "scenario": "season"},
    "Courier-rounds-v1": {"game": "courier", "scenario": "rounds"},
    "FireRed-parcel-v1": {"game": "firered", "scenario": "parcel"},
    "Game-v1": {},  # the caller names the game
}
NIGHTS = (
    "A night falls once you have made {presses} presses since the start or the last night. The "
    "game stays as it is, but you forget all that is not in your memory."
)


def load_game(name: str) -> Game:
    """The built-in game of this name, or the plug-in `module:Class`. Raises BadInput."""
    from parcelrun.games.protocol import Game
    from parcelrun.manifest.load import suggestion
    from parcelrun.plugins.load import load_class

    if name not in GAMES and ":" not in name:
        raise BadInput(f"Unknown game '{name}'; {suggestion(name, [*GAMES, 'module:Class'])}")
    try:
        game = load_class(GAMES.get(name, name))()
    except TypeError as error:  # Python names the methods or arguments that are lacking
        raise BadInput(
            f"Cannot build the game {name}: {error}. See docs/play-firered.md."
        ) from error
    if not isinstance(game, Game):
        raise BadInput(f"The game {name} must extend parcelrun.games.protocol.Game.")
    if game.traits.generated and type(game).cartridge is Game.cartridge:
        raise BadInput(f"The game {name} is generated, so it needs a `cartridge` method.")
    if game.traits.generated and not game.traits.publishable:
        raise BadInput(
            f"The game {name} is generated, so its cartridges are frozen and exported with a "
            "study. If they may be, add publishable=True to its traits."
        )
    return game


def traits_of(plan: Plan) -> Traits:
    """The traits of a study's game. A plug-in's are in the plan, so none of its code is run."""
    from parcelrun.evidence.plan import Traits

    if plan.environment.game in GAMES:
        return load_game(plan.environment.game).traits
    return plan.traits or Traits()


def resolve_scenario(environment: Environment) -> Scenario:
    """The game's scenario, with the manifest's own task and milestones in place."""
    from parcelrun.manifest.load import suggestion

    game = load_game(environment.game)
    name = environment.scenario
    if game.traits.scenarios and name not in game.traits.scenarios:
        hint = suggestion(name, game.traits.scenarios)
        title = type(game).__name__
        raise BadInput(f"environment.scenario: {title} has no scenario '{name}'; {hint}")
    scenario = game.scenario(environment)
    if environment.task is not None:
        scenario = scenario.model_copy(update={"task": environment.task})
    if environment.milestones is not None:
        own: dict[str, object] = {"milestones": environment.milestones, "milestones_in_brief": None}
        if scenario.primary_metric == "path_efficiency":  # which scores the game's own deliveries
            own["primary_metric"] = "progress_area"
        scenario = scenario.model_copy(update=own)
    if presses := environment.night_every:
        task = f"{scenario.task} {NIGHTS.format(presses=presses)}"
        scenario = scenario.model_copy(update={"task": task, "night_every": presses})
    return scenario


def offer_to_gymnasium() -> None:
    """Register the ids now if the program has imported Gymnasium, and otherwise when it does.

    Gymnasium takes longer to import than all of `parcelrun --help`.
    """
    if "gymnasium" in sys.modules:
        _register_ids(sys.modules["gymnasium"])
    else:
        sys.meta_path.insert(0, _GymnasiumFinder())


def _register_ids(gymnasium: ModuleType) -> None:
    for id, keywords in GYM_IDS.items():
        gymnasium.register(id, "parcelrun.games.gym:GameEnv", kwargs=keywords)


class _GymnasiumLoader(SourceFileLoader):
    """Loads Gymnasium as usual, and then registers the ids."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _register_ids(module)


class _GymnasiumFinder:
    """Gives Gymnasium that loader, and leaves every other import alone."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name == "gymnasium" else None
        if spec and spec.origin:
            spec.loader = _GymnasiumLoader(name, spec.origin)
        return spec
