"""The fixed part of every request. It is built from settings alone."""

from importlib.resources import files
from string import Template

from parcelrun.agent.contract import MAX_LANDMARKS, MAX_NAME, MAX_SENTENCE, Contract
from parcelrun.errors import BadInput
from parcelrun.manifest.milestones import Scenario
from parcelrun.manifest.study import Manifest
from parcelrun.memory.protocol import MemoryPolicy

REPLY = f"""\
Return one JSON object and nothing else. In `observation`, `screen` is the kind of screen, \
`landmarks` lists at most {MAX_LANDMARKS} things that you see, `change` says what your last action \
did, `place` is where you think you are, and `certainty` is how sure you are. \
`completed_milestones` lists the milestones that you believe are done. `place` and each landmark \
hold at most {MAX_NAME} characters; `change`, `goal` and `reason` at most {MAX_SENTENCE}. If the \
input has `rejected`, your last reply broke a rule and nothing was pressed: send it again, \
corrected. The schema:
"""


def default_template() -> str:
    return files(__package__).joinpath("prompt.md").read_text("utf-8")


def make_contract(manifest: Manifest, scenario: Scenario, policy: MemoryPolicy) -> Contract:
    return Contract(
        manifest.environment.buttons,
        [milestone.id for milestone in scenario.milestones],
        manifest.agent.max_actions_per_decision,
        policy.part,
    )


def system_prompt(
    template: str, manifest: Manifest, scenario: Scenario, policy: MemoryPolicy
) -> str:
    agent = manifest.agent
    more = agent.max_actions_per_decision - 1
    listed = [f"- {m.id}: {m.description}".removesuffix(": ") for m in scenario.milestones]
    values = {
        "task": scenario.task,
        "milestones": "\n".join(listed) or "(none are listed)",
        "buttons": ", ".join(manifest.environment.buttons),
        "actions": "Give one button in `action`."
        + (f" `then` may list up to {more} more, each counted as an action." if more else ""),
        "screenshots": "the current screenshot"
        if agent.window_frames == 1
        else f"up to {agent.window_frames} screenshots, the current one last",
        "window": agent.window_decisions,
        "memory": policy.instructions,
        "reply": REPLY + make_contract(manifest, scenario, policy).schema,
    }
    prompt = Template(template)
    if unknown := [name for name in prompt.get_identifiers() if name not in values]:
        raise BadInput(f"The prompt uses ${unknown[0]}; it may use ${', $'.join(values)}.")
    if missing := [n for n in ("memory", "reply") if n not in prompt.get_identifiers()]:
        raise BadInput(f"The prompt must contain ${missing[0]}, which states the model's limits.")
    return prompt.safe_substitute(values)
