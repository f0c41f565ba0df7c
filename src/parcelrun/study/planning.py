"""From what a user wrote to a plan, with every default filled in and its pairs drawn."""

import hashlib
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from parcelrun import limits
from parcelrun.agent import layouts
from parcelrun.agent.contract import default_template, fixed_prompt, make_contract, outside_prompt
from parcelrun.emulator import Emulator, core_version
from parcelrun.errors import BadInput, CheckFailed
from parcelrun.evidence.events import sha256
from parcelrun.evidence.plan import (
    Inputs,
    Pair,
    Plan,
    PlannedCondition,
    PlannedHelper,
    PriceEntry,
    Rules,
    Start,
    balanced_order,
)
from parcelrun.evidence.study import LOCAL, MANIFEST, PROMPT, SAVE, START
from parcelrun.forks.records import continuing, fork_files, inherited_rom, read_origin
from parcelrun.games.registry import GAMES, load_game, resolve_scenario
from parcelrun.games.starts import (
    boot_start,
    boot_world,
    idle_frames,
    load_start,
    local_rom,
    pair_seed,
    read_start,
)
from parcelrun.manifest.load import load
from parcelrun.manifest.model import ModelSettings, Price
from parcelrun.manifest.study import Condition, Environment, Manifest
from parcelrun.memory.registry import make_memory, memory_traits, policy_version
from parcelrun.memory.service import Service
from parcelrun.models.cost import find_price, needs_responses
from parcelrun.models.errors import redact
from parcelrun.models.registry import HELPERS, has_workspace, maker_of
from parcelrun.plugins.load import UsesWorkspace, is_stateful, services_of, use_plugin_folder

KEPT_ROMS = 128
OPENAI_EMBEDDINGS = "text-embedding-3-small"
# The price of a plug-in model whose helper calls hold all its cost.
BILLED_BY_HELPERS = PriceEntry(price=Price(input=0, output=0), source="billed by its helper calls")
RULES = Rules(
    layout=layouts.NEWEST,
    rerun="trial",
    bad_decision="lost",
    lists_end_at="new_screen",
    blind_report="withheld",
)


def draft_plan(root: Path) -> Plan:
    """The plan of the study in this folder, without the start and pairs that need the emulator."""
    manifest = load(root / MANIFEST, Manifest)
    template = read_template(root)
    published = (root / MANIFEST).read_text("utf-8", "replace") + template
    if redact(published, None) != published:
        raise BadInput(
            "The manifest or prompt names your home folder, and both are published. "
            "If that is a local model's name, give the server an alias for it."
        )
    use_plugin_folder(root)
    if not fork_files(root):
        return plan_for(manifest, template)
    # A fork's requests keep the parent's wording, so its template need not suit this release.
    return continuing(read_origin(root), plan_for(manifest, default_template()), template)


def plan_for(manifest: Manifest, template: str) -> Plan:
    """The outline of a plan, from a manifest and a prompt."""
    scenario = resolve_scenario(manifest.environment)
    game = load_game(manifest.environment.game)
    timing = manifest.environment.timing(game.timing)
    actions = manifest.budget.max_actions or scenario.max_actions
    decisions = manifest.budget.max_decisions or actions
    primary_metric = manifest.analysis.primary_metric or scenario.primary_metric
    if primary_metric == "path_efficiency" and not scenario.has_deliveries:
        raise BadInput(
            "analysis.primary_metric: path_efficiency needs Courier's scenario rounds, with its "
            "own milestones."
        )
    shared = Plan(
        experiment_id=manifest.experiment_id,
        design=manifest.design,
        environment=manifest.environment.model_copy(update=timing.model_dump()),
        agent=manifest.agent,
        budget=manifest.budget.model_copy(
            update={"max_actions": actions, "max_decisions": decisions}
        ),
        trials=manifest.trials,
        analysis=manifest.analysis.model_copy(update={"primary_metric": primary_metric}),
        conditions=[],
        rules=RULES,
        scenario=scenario,
        start=None,
        schedule=[],
        checks=[],
        traits=None if manifest.environment.game in GAMES else game.traits,
    )
    conditions = []
    for condition in manifest.conditions:
        conditions.append(plan_condition(shared, condition, template, manifest.helpers))
    return shared.model_copy(update={"conditions": conditions})


def plan_condition(
    plan: Plan,
    condition: Condition,
    template: str,
    helpers: dict[str, ModelSettings] | None = None,
) -> PlannedCondition:
    """Fix a condition's memory version, prices, prompt, schema and helper models."""
    maker_of(condition.model)  # refuses a mistyped provider
    memory = make_memory(condition, plan.agent)
    game = load_game(plan.environment.game)
    controls = game.controls(plan.environment)
    has_metered_model = has_workspace(condition.model)
    has_metered_memory = isinstance(memory, UsesWorkspace) and not isinstance(memory, Service)
    can_call_helpers = has_metered_model or has_metered_memory
    planned_helpers = plan_helpers(condition.model, helpers or {}) if can_call_helpers else {}
    _check_library_helpers(condition, planned_helpers)
    pricing = BILLED_BY_HELPERS if has_metered_model else find_price(condition.model)
    is_folder = memory_traits(condition.memory).is_folder
    if condition.model.is_outside and (is_folder or condition.memory == "window"):
        prompt = outside_prompt(plan, memory if is_folder else None, controls)
        if not planned_helpers:  # it has a model that we know nothing of, or none
            pricing = find_price(condition.model)
    elif condition.model.is_outside or is_folder:
        raise BadInput(
            f"The condition '{condition.id}' cannot have the memory {condition.memory}. An outside "
            "agent (provider: mcp) has `files` or `window`. For any other model, files are `notes`."
        )
    else:
        prompt = fixed_prompt(template, plan, memory, controls, game.traits.reads_screens)
    return PlannedCondition(
        id=condition.id,
        memory=condition.memory,
        memory_options=condition.memory_options,
        policy_version=policy_version(condition.memory),
        model=condition.model,
        pricing=pricing,
        prompt=prompt,
        reply_schema=make_contract(plan, memory).schema,
        helpers=planned_helpers,
        stateful=is_stateful(memory),
        services=services_of(memory),
    )


def plan_helpers(
    model: ModelSettings, named: Mapping[str, ModelSettings]
) -> dict[str, PlannedHelper]:
    """The helper models, with their prices, of a condition in which this model plays.

    Unless they are named, `chat` is that model if it speaks OpenAI's formats, and at OpenAI the
    same key buys `embeddings`.
    """
    defaults = {}
    if model.provider in HELPERS and model.provider != "anthropic":
        defaults["chat"] = model
    if model.provider == "openai" and model.base_url is None:
        defaults["embeddings"] = ModelSettings(
            provider="openai", name=OPENAI_EMBEDDINGS, api_key_env=model.api_key_env
        )
    helpers = {}
    for name, settings in (defaults | dict(named)).items():
        if settings.provider not in HELPERS:
            raise BadInput(
                f"helpers.{name} has the provider '{settings.provider}', but a helper model must "
                f"speak OpenAI's format or Anthropic's. Use one of {', '.join(HELPERS)}."
            )
        helpers[name] = PlannedHelper(model=settings, pricing=find_price(settings))
    return helpers


def _check_library_helpers(condition: Condition, helpers: Mapping[str, PlannedHelper]) -> None:
    """Refuse a helper that does not take the format in which a built-in library calls it."""
    if condition.memory not in ("mem0", "langmem"):
        return
    for role in ("chat", "embeddings"):
        name = str(condition.memory_options.get(role, role))
        if name not in helpers:
            continue
        model = helpers[name].model
        if model.provider == "anthropic" or (condition.memory == "mem0" and needs_responses(model)):
            raise BadInput(
                f"{condition.memory} calls its helper '{name}' in OpenAI's format for {role}, "
                f"which {model.name} does not take. Name another model under helpers.{name}."
            )


def read_template(root: Path) -> str:
    """The text of a study's prompt file, or the default if it has none."""
    if not (root / PROMPT).exists():
        return default_template()
    try:
        text = limits.read_limited(root / PROMPT, limits.PROMPT_BYTES, "prompt").decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadInput(f"{root / PROMPT} is not UTF-8. Save it as UTF-8.") from error
    return text.replace("\r\n", "\n")


def scheduled(root: Path, plan: Plan) -> Plan:
    """An outline with its start, and its pairs: where each begins, and in what order it plays."""
    if plan.fork:  # it has its parent's
        return plan
    environment = plan.environment
    game = load_game(environment.game)
    numbers = range(1, plan.trials.pairs + 1)
    pairs = []
    if game.traits.generated:
        own_files = [name for name in (LOCAL, SAVE) if (root / name).exists()]
        if own_files and environment.game not in GAMES:  # `init` cannot ask a plug-in
            raise BadInput(
                f"The game {environment.game} builds its own cartridges, and takes no --rom or "
                f"--save. Delete {root / own_files[0]}, or choose another game."
            )
        _check_pins(environment, None, None)
        for number in numbers:
            rom = _generated_rom(plan, pair_seed(plan.trials.seed, number))
            pairs.append(_pair(plan, number, sha256(rom), *boot_world(game, rom)))
        return plan.model_copy(update={"schedule": pairs})
    rom = game.cartridge(environment, 0, local_rom(root))
    if not (root / START).exists():
        boot_start(root, game, rom)
    start = read_start(root)
    _check_pins(environment, rom, start)
    snapshot = load_start(root, start, rom)
    assert snapshot
    with Emulator(rom) as emulator:
        for number in numbers:
            idle = idle_frames(plan.trials.seed, number)
            emulator.restore(snapshot)
            emulator.hold("WAIT", idle)
            first_frame = emulator.frame().sha256
            pairs.append(_pair(plan, number, start.rom_sha256, [("WAIT", idle)], first_frame))
    return plan.model_copy(update={"start": start, "schedule": pairs})


def planned_rom(root: Path, plan: Plan, pair: Pair) -> bytes:
    """The cartridge of a pair that is not frozen yet."""
    name = plan.environment.game
    if plan.start:
        return load_game(name).cartridge(plan.environment, 0, local_rom(root))
    if plan.fork:
        return inherited_rom(root, pair)
    rom = _generated_rom(plan, pair.seed)
    if sha256(rom) != pair.rom_sha256:
        raise CheckFailed(f"The game {name} built two different cartridges from one seed.")
    return rom


def _generated_rom(plan: Plan, seed: int) -> bytes:
    """A built-in game's is kept, since freezing needs it again. A plug-in's code may change."""
    build = _built_rom if plan.environment.game in GAMES else _built_rom.__wrapped__
    return build(plan.environment.model_dump_json(), seed)


@lru_cache(KEPT_ROMS)
def _built_rom(environment_json: str, seed: int) -> bytes:
    environment = Environment.model_validate_json(environment_json)
    return load_game(environment.game).cartridge(environment, seed, None)


def _pair(plan: Plan, number: int, rom_sha256: str, inputs: Inputs, first_frame: str) -> Pair:
    return Pair(
        number=number,
        seed=pair_seed(plan.trials.seed, number),
        order=balanced_order([condition.id for condition in plan.conditions], number),
        rom_sha256=rom_sha256,
        inputs=inputs,
        first_frame=first_frame,
    )


def _check_pins(environment: Environment, rom: bytes | None, start: Start | None) -> None:
    core = core_version()
    spellings = {
        "emulator_version": [core, core.removeprefix("mGBA "), core.split()[1]],
        "game_revision": [sha256(rom), hashlib.sha1(rom).hexdigest()] if rom else ["none"],
        "save_sha256": [(start and start.save_sha256) or "none"],
    }
    for name, actual in spellings.items():
        pinned = getattr(environment, name)
        if pinned is not None and pinned.lower() not in [value.lower() for value in actual]:
            raise BadInput(f"environment.{name} is pinned to {pinned}, but here it is {actual[0]}.")
