"""Writes a new study's folder: from `init`'s options, for one episode, or as a copy."""

import io
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from jinja2 import Template
from ruamel.yaml import YAML
from ruamel.yaml.nodes import Node
from ruamel.yaml.representer import RoundTripRepresenter, SafeRepresenter

from parcelrun import limits
from parcelrun.agent.contract import default_template
from parcelrun.errors import BadInput, CheckFailed
from parcelrun.evidence.bundle import opened
from parcelrun.evidence.files import write_whole
from parcelrun.evidence.plan import Traits
from parcelrun.evidence.study import (
    LOCAL,
    MANIFEST,
    PROMPT,
    SAVE,
    START,
    SUITE,
    Study,
    exclusive,
    frozen_code,
    is_frozen,
    is_suite,
)
from parcelrun.forks.records import fork_files
from parcelrun.games.protocol import AnyRom, Game
from parcelrun.games.registry import GAMES, load_game, resolve_scenario
from parcelrun.games.starts import boot_start, local_rom_path, local_text, read_rom, read_save
from parcelrun.manifest.load import (
    COMMA_NUMBER,
    SQUEEZED,
    YES_OR_NO,
    load,
    read_yaml,
    suggestion,
    validate,
)
from parcelrun.manifest.model import FLEX_PROVIDERS, ModelSettings, parse_model, read_model_block
from parcelrun.manifest.study import MEMORY_FIELDS, PLUG_IN, Condition, Environment, Manifest
from parcelrun.memory.registry import BUILT_IN, memory_traits
from parcelrun.models.cost import caches_a_window
from parcelrun.models.registry import key_variable, maker_of
from parcelrun.plugins.files import ImportScan, plugin_names
from parcelrun.reuse import keep_replies
from parcelrun.study.freezing import may_be_edited, require_no_key

# What each design takes, as the user is told when the options do not fit it.
TAKES = {
    "memory": "--model once, and --memory twice or more",
    "models": "--model twice or more, and --memory once",
    "grid": "--model and --memory twice or more each",
    "same": "--model once, and --memory once",
    "single": "--model once, and --memory once",
}
FITTING_DESIGN = {  # by whether there are several models, and several memories
    (False, False): "single",
    (False, True): "memory",
    (True, False): "models",
    (True, True): "grid",
}
LONGEST_MODEL = 40  # characters of an id, which has at most 64
LONGEST_MEMORY = 16
DEFAULT_PAIRS = 12
COPIED = b"# Made from ../manifest.yaml by each check and run. Edit that file, not this one.\n"
WINDOW_DROP = 6  # half of the default window
EPISODE = "episode"  # the id of an episode's one condition
MANIFEST_SUFFIXES = (".yaml", ".yml", ".json")
BY_HAND = "Leave it out, and edit base_url in the new manifest."
NO_SERVER = "--base-url is the server of a real model, and a scripted player has none."


def chosen_models(names: Sequence[str], base_url: str | None) -> list[ModelSettings]:
    """The models that `--model` names. `--base-url` is the server of all that are not scripted."""
    if base_url is not None and not names:
        raise BadInput("--base-url is the server of --model. Give both.")
    models = []
    for name in names:
        is_scripted = name.lower().startswith("scripted:")
        models.append(parse_model(name, None if is_scripted else base_url))
    if base_url is not None and all(model.provider == "scripted" for model in models):
        raise BadInput(NO_SERVER)
    return models


def manifest_text(
    name: str,
    game: str | None,
    scenario: str | None,
    design: str | None,
    models: Sequence[ModelSettings],
    memories: Sequence[str],
    pairs: int | None,
    game_varies: bool = False,
) -> str:
    """The commented manifest that `init` writes. Null stands for a default."""
    given = {"game": game or None, "scenario": scenario or None, "task": "-"}
    environment = validate(given, Environment, "init")
    built_in = _built_in_game(environment)
    traits = built_in.traits if built_in else Traits()
    if built_in and scenario is not None and not traits.scenarios:
        raise BadInput(f"--game {game} has no --scenario. Write its task in the new manifest.")
    models = models or [parse_model(f"scripted:{traits.player or 'random'}")]
    design, conditions = _design_and_conditions(design, models, memories)
    # A cache can read the window of these, if it drops several decisions at once.
    steady = [each.model for each in conditions if not memory_traits(each.memory).always_changing]
    source = files(__package__).joinpath("manifest.yaml.j2").read_text("utf-8")
    template: Template = Template(source, trim_blocks=True)
    return template.render(
        name=name,
        game=environment.game,
        games=GAMES,
        is_plug_in=not built_in,
        game_varies=game_varies,  # in a sweep, so no one budget fits every study
        scenario=environment.scenario if traits.scenarios else scenario,
        scenarios=traits.scenarios,
        design=design,
        pairs=DEFAULT_PAIRS if pairs is None else pairs,
        max_actions=built_in and resolve_scenario(environment).max_actions,
        memories=BUILT_IN,
        conditions=conditions,
        models=models,
        window_drop=WINDOW_DROP if any(map(caches_a_window, steady)) else None,
        flex_providers=FLEX_PROVIDERS,
    )


def _built_in_game(environment: Environment) -> Game | None:
    """Null for a plug-in: `init` runs none, and its file may not be in the folder yet."""
    return None if ":" in environment.game else load_game(environment.game)


def _design_and_conditions(
    design: str | None, models: Sequence[ModelSettings], names: Sequence[str]
) -> tuple[str, list[Condition]]:
    """The design, chosen if null, and a condition for each model under each named memory."""
    if design is not None and design not in TAKES:
        raise BadInput(f"Unknown design '{design}'; use {', '.join(TAKES)}.")
    memories = [name if ":" in name else name.lower() for name in names] or ["facts"]
    for name in memories:
        if name == "service":
            raise BadInput(
                "Write `memory: service` in the manifest, with its add_url and search_url."
            )
        if name not in BUILT_IN and not PLUG_IN.fullmatch(name):
            raise BadInput(f"--memory '{name}' is unknown; {suggestion(name, list(BUILT_IN))}")
    if not names and (design in ("memory", "grid") or (design is None and len(models) == 1)):
        memories = ["window", "facts"]
    fitting = FITTING_DESIGN[len(models) > 1, len(memories) > 1]
    if design == "same" and fitting == "single":
        return design, [Condition(id=id, memory=memories[0], model=models[0]) for id in "ab"]
    if design not in (None, fitting):
        raise BadInput(f"Design '{design}' takes {TAKES[str(design)]}.")
    if len(models) * len(memories) > limits.CONDITIONS:
        raise BadInput(
            f"That makes {len(models) * len(memories)} conditions, and a study takes at most "
            f"{limits.CONDITIONS}. Split it in two, and join them with `parcelrun report`."
        )
    memory_ids = distinct([slug(name.split(":")[-1], LONGEST_MEMORY) for name in memories])
    twice = "is given twice; to see the noise, give it once with --design same."
    conditions = []
    for model, model_id in zip(models, _model_ids(models), strict=True):
        if models.count(model) > 1:
            raise BadInput(f"--model {model.provider}:{model.name} {twice}")
        for memory, memory_id in zip(memories, memory_ids, strict=True):
            if memories.count(memory) > 1:
                raise BadInput(f"--memory {memory} {twice}")
            ids = {"grid": f"{model_id}-{memory_id}", "models": model_id}
            conditions.append(Condition(id=ids.get(fitting, memory_id), memory=memory, model=model))
    return fitting, conditions


def _model_ids(models: Sequence[ModelSettings]) -> list[str]:
    """Each model's own name, after its provider's where it would be unclear alone."""
    names = [slug(model.name.split("/")[-1], LONGEST_MODEL) for model in models]
    ids = []
    for model, name in zip(models, names, strict=True):
        is_clear = names.count(name) == 1 and name[:1].isalpha()
        ids.append(name if is_clear else slug(f"{model.provider}-{name}", LONGEST_MODEL))
    return distinct(ids)


def slug(text: str, longest: int) -> str:
    """A text as a name that is safe for a folder."""
    return re.sub(r"[^a-z0-9.]+", "-", text.lower())[:longest].strip("-.")


def distinct(ids: list[str]) -> list[str]:
    """The ids, with a number after any that is taken. No slug holds an underscore."""
    numbered = []
    for index, id in enumerate(ids):
        earlier = ids[:index].count(id)
        numbered.append(f"{id}_{earlier + 1}" if earlier else id)
    return numbered


def episode_text(manifest: Path, model_config: Path, memory: str | None) -> bytes:
    """A manifest for one episode: the given settings, with one condition and one trial."""
    data = read_yaml(manifest)
    condition: dict[str, Any] = {"id": EPISODE}
    match [{"memory": memory}] if memory else data.get("conditions"):
        case [dict() as first, *_]:  # the manifest may have no conditions
            condition |= {key: first[key] for key in MEMORY_FIELDS if key in first}
    condition["model"] = read_model_block(model_config)
    data |= {"design": "single", "conditions": [condition]}
    if isinstance(data.get("analysis"), dict):
        data["analysis"].pop("looks", None)  # one trial has nothing to test
    settings = validate(data, Manifest, str(manifest))
    data["trials"] = settings.trials.model_dump() | {"pairs": 1}
    return yaml_text(data)


def yaml_text(data: dict[str, Any]) -> bytes:
    """Some settings as a YAML file."""
    text = io.BytesIO()
    yaml = YAML()
    yaml.Representer = _NoTypos
    yaml.dump(data, text)
    return text.getvalue()


class _NoTypos(RoundTripRepresenter):
    """Writes null as a word, and some texts in quotes, since they may be refused as typos."""

    def represent_text(self, text: str) -> Node:
        """A text, in quotes if it could pass for something else."""
        is_unclear = (
            YES_OR_NO.fullmatch(text) or COMMA_NUMBER.fullmatch(text) or SQUEEZED.search(text)
        )
        return self.represent_scalar("tag:yaml.org,2002:str", text, '"' if is_unclear else None)


_NoTypos.add_representer(type(None), SafeRepresenter.represent_none)
_NoTypos.add_representer(str, _NoTypos.represent_text)


def create(
    root: Path, text: bytes, rom: Path | None, save: Path | None, source: Path | None = None
) -> None:
    """Make a study of this manifest. The prompt, plug-ins, start and ROM of `source` carry over."""
    with new_folder(root, undone_by=BadInput):  # a start that is stuck can be played by hand
        write_whole(root / MANIFEST, text)
        write_whole(root / PROMPT, default_template())
        manifest = load(root / MANIFEST, Manifest)
        environment = manifest.environment
        game = _built_in_game(environment)
        for condition in manifest.conditions:
            maker_of(condition.model)  # refuses a mistyped provider
        if source:
            names = plugin_names(manifest.conditions, environment.game)
            _copy(source, root, [source / PROMPT])
            # A plug-in is taken as it is now. The frozen copy stands in for one that is gone.
            for folder in (frozen_code(source), source):
                _copy(folder, root, ImportScan(folder, names).files)
        require_no_key(root)
        if not (game and game.traits.generated):
            _make_start(root, environment, rom, save, source)
        elif rom or save:
            name = environment.game.capitalize()
            raise BadInput(f"{name} needs no ROM or save. Did you mean to give another --game?")


def shared_files(root: Path, manifest: Manifest) -> dict[str, bytes]:
    """The prompt, start and plug-ins that a suite's studies share, by name."""
    code = ImportScan(root, plugin_names(manifest.conditions, manifest.environment.game)).files
    paths = filter(Path.exists, [root / PROMPT, root / START, root / SAVE, *sorted(code)])
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}


def _copy(source: Path, root: Path, paths: Iterable[Path]) -> None:
    for path in filter(Path.exists, paths):
        write_whole(root / path.relative_to(source), path.read_bytes())


def _make_start(
    root: Path, environment: Environment, rom: Path | None, save: Path | None, source: Path | None
) -> None:
    """Note where the user's ROM is, and boot it unless `source` has a start to copy."""
    game = _built_in_game(environment)
    if rom is None and source:
        rom = local_rom_path(source)
    if rom:
        write_whole(root / LOCAL, local_text(rom))
    if save:
        write_whole(root / SAVE, (game or AnyRom()).check_save(read_save(save)))
    elif source:
        _copy(source, root, [source / START, source / SAVE])
    if game is None or not (rom or source):  # the first check with a ROM makes the start
        return
    if rom is None:
        raise BadInput(f"Game '{environment.game}' needs your own ROM: give --rom FILE.")
    cartridge = game.cartridge(environment, 0, read_rom(rom))
    try:
        if not (root / START).exists():
            boot_start(root, game, cartridge)
    except CheckFailed as stuck:
        raise CheckFailed(
            f"{stuck} The study is written; reach the start by hand with: parcelrun play {root}"
        ) from stuck


@contextmanager
def new_folder(root: Path, undone_by: type[BaseException]) -> Iterator[None]:
    """Guard the filling of a new or empty folder. An error of this kind leaves it as it was."""
    existed = root.exists()
    if existed and (root.is_file() or any(root.iterdir())):
        raise BadInput(f"{root} already exists and is not empty. Choose a new folder.")
    try:
        yield
    except undone_by:
        shutil.rmtree(root, ignore_errors=True)
        if existed:
            root.mkdir()
        raise


def create_episode(
    root: Path, text: bytes, rom: Path | None, save: Path | None, source: Path
) -> None:
    """Make the study of one episode, unless it is there. Until a valid reply, it may change."""
    if (root / MANIFEST).exists() and (root / MANIFEST).read_bytes() == text:
        return
    if is_frozen(root):
        study = Study(root)
        if [condition.id for condition in study.plan.conditions] == [EPISODE]:
            with exclusive(root):
                if may_be_edited(study):
                    write_whole(root / MANIFEST, text)
                    return
    create(root, text, rom, save, source)


def create_from(
    root: Path,
    source: Path,
    rom: Path | None,
    save: Path | None,
    pairs: int | None = None,
    base_url: str | None = None,
    reuse: bool = False,
) -> None:
    """Make a study with the settings of a manifest, a study or a bundle, but for those given."""
    named = source.suffix.lower() in MANIFEST_SUFFIXES
    undone_by = BaseException if reuse else BadInput  # or replies would be missing unnoticed
    with opened(source.parent if named else source) as folder, new_folder(root, undone_by):
        if fork_files(folder):
            raise BadInput(
                f"{source} belongs to a fork, whose start and edit --from cannot copy. "
                "Run `parcelrun fork` again, or give --from the study that was forked."
            )
        path = source if named else folder / MANIFEST
        try:
            manifest = load(path, Manifest)
        except BadInput as error:  # name it as its user does, even if it was unpacked
            known_as = source if named else source / MANIFEST
            raise BadInput(str(error).replace(str(path), str(known_as))) from None
        text = limits.read_limited(path, limits.MANIFEST_BYTES, "manifest").removeprefix(COPIED)
        if pairs is not None or base_url is not None:
            text = _overridden(text, manifest, pairs, base_url)
        create(root, text, rom, save, folder)
        _copy(folder, root, [folder / SUITE] if is_suite(folder) and not named else [])
        if reuse:
            keep_replies(folder, root)


def edited_plugins(source: Path, copy: Path) -> list[str]:
    """The plug-in files that `create_from` took although they were edited after freezing."""
    folder = source.parent if source.suffix.lower() in MANIFEST_SUFFIXES else source
    try:
        changed = Study(folder).changed_files()
    except (BadInput, CheckFailed):  # settings can be copied from what is no frozen study
        return []
    manifest = load(copy / MANIFEST, Manifest)
    code = ImportScan(copy, plugin_names(manifest.conditions, manifest.environment.game)).files
    return [name for name in changed if copy / name in code and (folder / name).exists()]


def _overridden(text: bytes, manifest: Manifest, pairs: int | None, base_url: str | None) -> bytes:
    """A valid manifest's text with other pairs or another server. Its comments stay."""
    yaml = YAML()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.preserve_quotes = True
    data = yaml.load(text)
    if pairs is not None:
        data["trials"] = data.get("trials") or {}
        data["trials"]["pairs"] = pairs
    moved = [] if base_url is None else _moved_models(manifest)
    blocks = [each["model"] for each in data["conditions"]] if moved else []
    blocks += (data.get("helpers") or {}).values()
    for model, block in zip(manifest.models().values(), blocks, strict=False):
        if model in moved:
            block["base_url"] = base_url
    written = io.BytesIO()
    yaml.dump(data, written)
    if base_url is not None:
        new = validate(YAML(typ="safe").load(written.getvalue()), Manifest, "init")
        _require_only_moved(manifest, new, moved, base_url)
    return written.getvalue()


def _require_only_moved(
    old: Manifest, new: Manifest, moved: list[ModelSettings], base_url: str
) -> None:
    """YAML can share a block between models, and other settings can name their server."""
    for place, model in old.models().items():
        if model not in moved and new.models()[place] != model:
            raise BadInput(
                f"--base-url would move {place} too, which shares a YAML anchor. {BY_HAND}"
            )
    rest = new.model_dump_json().replace(f'"{base_url.strip()}"', "")
    host = urlsplit(moved[0].base_url or "").netloc
    if host and re.search(rf"(?<![\w.-]){re.escape(host)}(?![\w:-])", rest):
        raise BadInput(f"--base-url would leave {host} in other settings. {BY_HAND}")


def _moved_models(manifest: Manifest) -> list[ModelSettings]:
    """The models that `--base-url` moves: those that play, and the helpers at their server.

    One address can stand for only one server, or a key would go where it was not meant to.
    """
    moved = [each.model for each in manifest.conditions if each.model.provider != "scripted"]
    if not moved:
        raise BadInput(NO_SERVER)
    if len({(model.provider, model.base_url) for model in moved}) > 1:
        raise BadInput(f"--base-url names one server, but the conditions use several. {BY_HAND}")
    player = moved[0]
    variables = set(filter(None, map(key_variable, moved)))
    for name, helper in manifest.helpers.items():
        shares_host = ":" in player.provider  # a plug-in may play through its helpers
        if player.base_url:
            shares_host = urlsplit(helper.base_url or "").netloc == urlsplit(player.base_url).netloc
        if server_of(helper) == server_of(player):
            moved.append(helper)
        elif key_variable(helper) in variables or shares_host:
            raise BadInput(
                f"--base-url would move the model, and leave helpers.{name} behind with the same "
                f"key or host. {BY_HAND}"
            )
    return moved


def server_of(model: ModelSettings) -> str:
    """A name that is equal for models at the same address."""
    return (model.base_url or model.provider).rstrip("/")
