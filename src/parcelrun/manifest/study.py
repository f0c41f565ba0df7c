"""The manifest: two conditions that differ in one thing."""

from typing import Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from parcelrun.manifest.base import Identifier, Settings, respell, suggestion
from parcelrun.manifest.environment import Environment
from parcelrun.manifest.model import PLUGIN, ModelSettings

POLICIES = ["window", "state", "facts", "summary", "history"]
PrimaryMetric = Literal["progress_area", "progress", "weighted_progress"]


class AgentSettings(Settings):
    max_actions_per_decision: int = Field(1, ge=1, le=32)
    invalid_output_retries: int = Field(1, ge=0, le=10)
    technical_retries: int = Field(5, ge=0, le=20)
    window_frames: int = Field(1, ge=1, le=16)
    window_decisions: int = Field(12, ge=0, le=200)
    memory_max_records: int = Field(64, ge=1, le=2000)
    memory_max_chars: int = Field(12_000, ge=500, le=500_000)  # as JSON in the prompt
    summary_interval: int = Field(12, ge=1, le=200)  # decisions


class Budget(Settings):
    """For one episode."""

    max_actions: int | None = Field(None, ge=1)  # null: the scenario's
    max_decisions: int | None = Field(None, ge=1)  # null: as many as actions
    max_wall_time_seconds: float = Field(8 * 3600, gt=0)
    max_cost: float | None = Field(None, gt=0)  # US dollars
    stop_on_loop: bool = False


class Trials(Settings):
    pairs: int = Field(12, ge=1, le=10_000)
    seed: int = 1
    max_reruns: int = Field(2, ge=0, le=10)  # of a pair, after technical failures


class AnalysisSettings(Settings):
    hypothesis: str = ""
    primary_metric: PrimaryMetric | None = None  # null: the scenario's
    loop_threshold: int = Field(4, ge=2, le=100)  # transitions in a repeated route
    raters: list[Identifier] = []  # any: output is blind until `unblind`


class Condition(Settings):
    id: Identifier
    memory: str = "window"  # one of POLICIES, or module:Class
    memory_options: dict[str, JsonValue] = {}  # for a plug-in
    model: ModelSettings

    @field_validator("memory")
    @classmethod
    def _known_policy(cls, policy: str) -> str:
        policy = str(respell(policy, POLICIES))
        if policy not in POLICIES and not PLUGIN.fullmatch(policy):
            raise ValueError(f"unknown policy '{policy}'; {suggestion(policy, POLICIES)}")
        return policy


class Manifest(Settings):
    experiment_id: str = Field("study", min_length=1, max_length=200)
    design: Literal["memory", "models", "same", "single"] = "memory"
    environment: Environment = Environment()
    agent: AgentSettings = AgentSettings()
    budget: Budget = Budget()
    trials: Trials = Trials()
    analysis: AnalysisSettings = AnalysisSettings()
    conditions: list[Condition]

    def condition(self, id: str) -> Condition:
        return next(condition for condition in self.conditions if condition.id == id)

    @model_validator(mode="after")
    def _varies_one_thing(self) -> Self:
        needed = 1 if self.design == "single" else 2
        if len(self.conditions) != needed:
            raise ValueError(
                f"design '{self.design}' needs {needed} conditions, not {len(self.conditions)}"
            )
        if needed == 1:
            return self
        a, b = self.conditions
        if a.id.lower() == b.id.lower():
            raise ValueError(f"both conditions have the id '{a.id}'")
        differences = {
            "memory": [f for f in ("memory", "memory_options") if getattr(a, f) != getattr(b, f)],
            "models": [
                f"model.{field}"
                for field in ModelSettings.model_fields
                if getattr(a.model, field) != getattr(b.model, field)
            ],
        }
        for design, fields in differences.items():
            if fields and design != self.design:
                raise ValueError(
                    f"design '{self.design}' needs equal {', '.join(fields)} in both conditions"
                )
            if not fields and design == self.design:
                raise ValueError(f"the conditions have equal {design}; for that use design: same")
        return self
