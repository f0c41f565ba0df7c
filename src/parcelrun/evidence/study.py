"""A study folder, and the frozen plan in it."""

import json
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from pydantic import ValidationError

from parcelrun.errors import BadInput, CheckFailed
from parcelrun.evidence.files import file_sha256, sha256
from parcelrun.evidence.plan import Plan, Seal, Slot
from parcelrun.evidence.trial import TRACE, Trial
from parcelrun.manifest.load import explain
from parcelrun.version import FORMAT

MANIFEST, PROMPT, LOCAL = "manifest.yaml", "prompts/agent.md", "local.yaml"
START, SAVE = "start/start.json", "start/start.sav"
SNAPSHOT, START_PICTURE = "start/start.snapshot", "start/start.png"
SEAL, BUNDLE = "frozen/hashes.json", "bundle.json"
ANNOTATIONS, UNBLINDED = "annotations", "annotations/unblinded.json"
SCRATCH = ".run"  # locks and signals between processes; never evidence
JSON_PARTS = ("manifest", "scenario", "start", "schedule", "prices", "checks")
TEXT_PARTS = {"prompts": "txt", "schemas": "json"}


def plan_files(plan: Plan) -> dict[str, bytes]:
    parts = plan.model_dump(mode="json")
    files = {
        f"frozen/{part}.json": json.dumps(parts[part], indent=1, ensure_ascii=False) + "\n"
        for part in JSON_PARTS
    }
    for part, suffix in TEXT_PARTS.items():
        files |= {f"frozen/{part}/{id}.{suffix}": text for id, text in parts[part].items()}
    return {name: text.encode() for name, text in files.items()}


def rom_file(rom_sha256: str) -> str:
    return f"frozen/roms/{rom_sha256}.gba"


def is_frozen(root: Path) -> bool:
    return (root / SEAL).exists() or (root / "trials").exists()


class Study:
    """A frozen study. Raises BadInput if the folder is none, CheckFailed if it is damaged."""

    def __init__(self, root: Path) -> None:
        self.root = root
        if not (root / SEAL).exists():
            if (root / "trials").exists():
                raise CheckFailed(f"{SEAL} is missing from {root}.")
            if (root / MANIFEST).exists():
                raise BadInput(f"{root} has not been run yet. Start it with: parcelrun run {root}")
            raise BadInput(f"{root} is not a study: it has no {MANIFEST}.")
        sealed = (root / SEAL).read_bytes()
        self.sha256 = sha256(sealed)
        try:
            if (stored := json.loads(sealed)["format"]) != FORMAT:
                raise BadInput(f"{root} is in format {stored}. Upgrade Parcelrun to open it.")
            self.seal = Seal.model_validate_json(sealed)
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise CheckFailed(f"{SEAL} is damaged.") from error

    @cached_property
    def plan(self) -> Plan:
        try:
            parts = {part: json.loads(self._frozen(f"{part}.json")) for part in JSON_PARTS}
            for part, suffix in TEXT_PARTS.items():
                ids = self.seal.blind_order
                parts[part] = {id: self._frozen(f"{part}/{id}.{suffix}").decode() for id in ids}
            return Plan.model_validate(parts)
        except (ValueError, RecursionError) as error:
            problem = explain(error) if isinstance(error, ValidationError) else "not JSON"
            raise CheckFailed(f"frozen/: {problem}") from error

    @property
    def is_bundle(self) -> bool:
        return (self.root / BUNDLE).exists()

    @property
    def blind(self) -> bool:
        return bool(self.plan.manifest.analysis.raters) and not (self.root / UNBLINDED).exists()

    @cached_property
    def arms(self) -> dict[str, str]:
        """The name to show for each condition, in the order to show them: A, then B."""
        if self.blind:
            return dict(zip(self.seal.blind_order, "XY", strict=False))
        return {condition.id: condition.id for condition in self.plan.manifest.conditions}

    def name(self, slot: Slot) -> str:
        """The name to show for a trial."""
        return slot.name(self.arms[slot.condition.id])

    def folder(self, slot: Slot) -> Path:
        return self.root / "trials" / slot.id

    def trial(self, slot: Slot) -> Trial:
        return Trial(self.folder(slot))

    def slots(self) -> Iterator[Slot]:
        """The trials that have begun, reruns included, in an order that gives no arm away."""
        for pair in self.plan.schedule:
            for rerun in range(self.plan.manifest.trials.max_reruns + 1):
                for id in self.arms:
                    slot = Slot(pair, self.plan.manifest.condition(id), rerun)
                    if (self.folder(slot) / TRACE).exists():
                        yield slot

    def find(self, name: str) -> Slot:
        slots = {self.name(slot): slot for slot in self.slots()}
        if name not in slots:
            such_as = (
                f"Its trials have names such as {next(iter(slots))}" if slots else "It has none"
            )
            raise BadInput(f"{self.root} has no trial '{name}'. {such_as}.")
        return slots[name]

    def changed_files(self) -> list[str]:
        """The sealed files that are no longer as they were frozen."""
        return [
            name
            for name, digest in self.seal.files.items()
            if not (self.is_bundle and name in (SAVE, SNAPSHOT, START_PICTURE))
            and not (self.holds(name) and file_sha256(self.root / name) == digest)
        ]

    def holds(self, name: str) -> bool:
        """Names come from files that a stranger may have written; none may lead outside."""
        path = self.root / name
        return path.is_file() and path.resolve().is_relative_to(self.root.resolve())

    def _frozen(self, part: str) -> bytes:
        name = f"frozen/{part}"
        data = (self.root / name).read_bytes() if self.holds(name) else None
        if data is None or sha256(data) != self.seal.files.get(name):
            raise CheckFailed(f"{name}: {'missing' if data is None else 'changed after freezing'}")
        return data
