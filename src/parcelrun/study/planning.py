"""From a study's files to its plan, and from the plan to frozen/."""

import hashlib
import json
import random
import shutil
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

from parcelrun import limits
from parcelrun.agent.prompt import default_template, make_contract, system_prompt
from parcelrun.emulator.library import core_version
from parcelrun.emulator.machine import Emulator
from parcelrun.episode.stage import feed, load_start
from parcelrun.errors import BadInput
from parcelrun.evidence.checksums import SUMS, files_under, format_sums
from parcelrun.evidence.events import now
from parcelrun.evidence.files import file_sha256, sha256, write_whole
from parcelrun.evidence.plan import Pair, Plan, Seal, Start
from parcelrun.evidence.study import MANIFEST, PROMPT, SEAL, START, Study, plan_files, rom_file
from parcelrun.games.recorder import Recorder
from parcelrun.games.registry import GAMES, resolve_scenario
from parcelrun.games.romfile import local_rom
from parcelrun.manifest.environment import Environment
from parcelrun.manifest.load import load
from parcelrun.manifest.milestones import Scenario
from parcelrun.manifest.study import Manifest
from parcelrun.memory.registry import make_policy
from parcelrun.models.keys import redact
from parcelrun.models.prices import find_price
from parcelrun.plugins import look_in
from parcelrun.seeds import derive_seed
from parcelrun.study.start import boot_start, read_start
from parcelrun.version import FORMAT, VERSION

IDLE_CHOICES = 256
ORIGINAL_MANIFEST = "frozen/manifest.yaml"


def sources(root: Path) -> list[str | None]:
    return [file_sha256(root / n) if (root / n).is_file() else None for n in (MANIFEST, PROMPT)]


def outline(root: Path) -> Plan:
    """The plan without its start and schedule, which need the emulator."""
    manifest, scenario = resolve(load(root / MANIFEST, Manifest))
    look_in(root)
    policies = {c.id: make_policy(c, manifest.agent) for c in manifest.conditions}
    template = _template(root)
    published = (root / MANIFEST).read_text("utf-8", "replace") + template
    if redact(published, None) != published:
        raise BadInput(
            "The manifest or prompt names your home folder, and both are published. "
            "If that is a local model's name, give the server an alias for it."
        )
    return Plan(
        manifest=manifest,
        scenario=scenario,
        start=None,
        schedule=[],
        prices={condition.id: find_price(condition.model) for condition in manifest.conditions},
        prompts={id: system_prompt(template, manifest, scenario, p) for id, p in policies.items()},
        schemas={id: make_contract(manifest, scenario, p).schema for id, p in policies.items()},
    )


def resolve(manifest: Manifest) -> tuple[Manifest, Scenario]:
    """Fills in the defaults that depend on the game."""
    environment, budget, analysis = manifest.environment, manifest.budget, manifest.analysis
    scenario = resolve_scenario(environment)
    timing = environment.timing(GAMES[environment.game].timing)
    actions = budget.max_actions or scenario.max_actions
    counts = {"max_actions": actions, "max_decisions": budget.max_decisions or actions}
    primary = {"primary_metric": analysis.primary_metric or scenario.primary_metric}
    filled = {
        "environment": environment.model_copy(update=timing.model_dump()),
        "budget": budget.model_copy(update=counts),
        "analysis": analysis.model_copy(update=primary),
    }
    return manifest.model_copy(update=filled), scenario


def schedule(root: Path, plan: Plan) -> Plan:
    environment = plan.manifest.environment
    game = GAMES[environment.game]
    if game.built_in:
        _check_pins(environment, None, None)
        return plan.model_copy(update={"schedule": list(_worlds(plan.manifest))})
    rom = game.cartridge(environment, 0, local_rom(root))
    if not (root / START).exists():
        boot_start(root, game, rom)
    start = read_start(root)
    _check_pins(environment, rom, start)
    pairs = list(_idles(root, plan.manifest, start, rom))
    return plan.model_copy(update={"start": start, "schedule": pairs})


def planned_rom(root: Path, plan: Plan, pair: Pair) -> bytes:
    environment = plan.manifest.environment
    rom = None if plan.built_in else local_rom(root)
    return GAMES[environment.game].cartridge(environment, pair.seed, rom)


def freeze(root: Path, plan: Plan) -> Study:
    """The seal is written last: without it the study counts as not yet frozen."""
    shutil.rmtree(root / "frozen", ignore_errors=True)
    if not (root / PROMPT).exists():
        write_whole(root / PROMPT, default_template())
    for name, data in plan_files(plan).items():
        write_whole(root / name, data)
    write_whole(root / ORIGINAL_MANIFEST, (root / MANIFEST).read_bytes())
    write_whole(root / "frozen/rubric.md", files(__package__).joinpath("rubric.md").read_bytes())
    for pair in plan.schedule if plan.built_in else []:
        write_whole(root / rom_file(pair.rom_sha256), planned_rom(root, plan, pair))
    paths = [root / MANIFEST, root / PROMPT, *plugin_files(root, plan.manifest)]
    paths += [*files_under(root / "start"), *files_under(root / "frozen")]
    sums = {path.relative_to(root).as_posix(): file_sha256(path) for path in sorted(paths)}
    ids = [condition.id for condition in plan.manifest.conditions]
    seal = Seal(
        format=FORMAT,
        version=VERSION,
        core=core_version(),
        time=now(),
        blind_order=random.SystemRandom().sample(ids, len(ids)),
        files=sums,
    )
    sealed = (json.dumps(seal.model_dump(mode="json"), indent=1) + "\n").encode()
    write_whole(root / SUMS, format_sums(sums | {SEAL: sha256(sealed)}))
    write_whole(root / SEAL, sealed)
    return Study(root)


def plugin_files(root: Path, manifest: Manifest) -> set[Path]:
    """The plug-in modules that live in the study's folder. They are frozen and exported with it."""
    names = [name for c in manifest.conditions for name in (c.memory, c.model.provider)]
    modules = [name.partition(":")[0].replace(".", "/") for name in names if ":" in name]
    return {path for module in modules if (path := root / f"{module}.py").is_file()}


def refuse_changes(study: Study) -> None:
    again = f"or start a new study with: parcelrun init NEW --from {study.root}"
    if changed := study.changed_files():
        original = f" (the original is {ORIGINAL_MANIFEST})" if MANIFEST in changed else ""
        raise BadInput(
            f"{', '.join(changed)} changed after freezing. Restore it{original}, {again}"
        )
    for what, frozen, current in (
        ("The emulator", study.seal.core, core_version()),
        ("Parcelrun", study.seal.version, VERSION),
    ):
        if frozen != current:
            raise BadInput(f"{what} changed from {frozen} to {current}. Go back to it, {again}")


def _template(root: Path) -> str:
    if not (root / PROMPT).exists():
        return default_template()
    try:
        text = limits.read_limited(root / PROMPT, limits.PROMPT_BYTES, "prompt").decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadInput(f"{root / PROMPT} is not UTF-8. Save it as UTF-8.") from error
    return text.replace("\r\n", "\n")


def _seeds(manifest: Manifest) -> Iterator[tuple[int, int, list[str]]]:
    ids = [condition.id for condition in manifest.conditions]
    for number in range(1, manifest.trials.pairs + 1):
        yield number, derive_seed(manifest.trials.seed, number), ids if number % 2 else ids[::-1]


def _worlds(manifest: Manifest) -> Iterator[Pair]:
    game = GAMES[manifest.environment.game]
    for number, seed, order in _seeds(manifest):
        rom = game.cartridge(manifest.environment, seed, None)
        with Emulator(rom) as emulator:
            recorder = Recorder(emulator)
            game.boot(recorder, rom, False)
        yield _pair(number, seed, order, recorder, emulator)


def _idles(root: Path, manifest: Manifest, start: Start, rom: bytes) -> Iterator[Pair]:
    """Each pair idles for its own number of frames, so that its random events differ."""
    snapshot = load_start(root, start, rom)
    assert snapshot
    waits = sorted(range(IDLE_CHOICES), key=lambda n: derive_seed(manifest.trials.seed, "idle", n))
    with Emulator(rom) as emulator:
        for number, seed, order in _seeds(manifest):
            emulator.restore(snapshot)
            recorder = Recorder(emulator)
            feed(recorder, [("WAIT", waits[(number - 1) % IDLE_CHOICES])])
            yield _pair(number, seed, order, recorder, emulator)


def _pair(number: int, seed: int, order: list[str], recorder: Recorder, emulator: Emulator) -> Pair:
    return Pair(
        number=number,
        seed=seed,
        order=order,
        rom_sha256=emulator.rom_sha256,
        inputs=recorder.inputs,
        first_frame=emulator.frame().sha256,
    )


def _check_pins(environment: Environment, rom: bytes | None, start: Start | None) -> None:
    core = core_version()
    actual = {
        "emulator_version": [core, core.removeprefix("mGBA "), core.split()[1]],
        "game_revision": [sha256(rom), hashlib.sha1(rom).hexdigest()] if rom else ["none"],
        "save_sha256": [(start and start.save_sha256) or "none"],
    }
    for name, values in actual.items():
        pinned = getattr(environment, name)
        if pinned is not None and pinned.lower() not in [value.lower() for value in values]:
            raise BadInput(f"environment.{name} is pinned to {pinned}, but here it is {values[0]}.")
