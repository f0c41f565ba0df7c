"""Simulated bills: what caches, the flex tier and early stopping save against commit 5f4f500.

The scripted reader plays one world of `parcel` under each memory. Its requests are then rebuilt
and sent through the real provider clients to a server that applies the documented cache rules.
For 5f4f500, the same play is sent in layout 1, with a window that slides by one, and with the
prompts and schemas that it wrote, which released_prompts.json holds.
"""

import json
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

import parcelrun
from parcelrun.agent.layouts import LAYOUTS
from parcelrun.analysis.stats import holm, sign_flip_p
from parcelrun.early_stopping import alpha_spending, is_decisive
from parcelrun.evidence.context import Steps
from parcelrun.evidence.plan import GridCell, grid_contrasts
from parcelrun.evidence.study import Study
from parcelrun.manifest.model import FLEX_PROVIDERS, ModelSettings
from parcelrun.models.cost import MILLION, cost_of, find_price
from parcelrun.models.protocol import Request
from parcelrun.models.registry import make_model
from parcelrun.study.create import WINDOW_DROP
from tests.support.caching_server import CachingServer

MEMORIES = ["window", "facts", "state", "summary", "history"]
TABLE = ["openai:gpt-6.1-terra", "anthropic:claude-sonnet-5-5", "gemini:gemini-4-argon"]
# The first two read their caches at 0.05 of the input rate, and the others at 0.1.
CACHED = [*TABLE[:2], "openai:gpt-5.6-terra", "anthropic:claude-sonnet-5"]
INTERIM_PAIRS = [8, 16, 24]
THINKING_TOKENS = 1000
SIMULATED_STUDIES = 100
RELEASED = json.loads(Path(__file__).with_name("released_prompts.json").read_text("utf-8"))


@dataclass(frozen=True)
class Bill:
    """One trial's cost in US dollars."""

    input: float
    output: float
    calls: int
    thinking: float  # what THINKING_TOKENS a call would add


def simulated_bills(scratch: Path) -> None:
    """Print the input bills, and then the cost of the whole table."""
    os.environ["SIMULATED_KEY"] = "not-a-real-key"
    reader = {"provider": "scripted", "name": "reader"}
    manifest = {"trials": {"pairs": 1}, "agent": {"window_drop": WINDOW_DROP}}
    manifest["conditions"] = [{"id": name, "memory": name, "model": reader} for name in MEMORIES]
    (scratch / "manifest.yaml").write_text(json.dumps(manifest))
    parcelrun.run_study(scratch, dry_run=False)
    print("These bills are simulated: no provider was called.")
    for model in CACHED:
        for memory in ("window", "facts"):
            before = _bill(scratch, model, memory, layout=1)
            after = _bill(scratch, model, memory, layout=2)
            print(
                f"Input of {after.calls} calls, {model}, {memory}: ${after.input:.4f} against "
                f"${before.input:.4f}, {_verdict(after.input / before.input, 0.45)}"
            )
    _whole_table(scratch)


def _whole_table(root: Path) -> None:
    """One grid with flex and early stopping, against a study of `window` and each other memory."""
    before = []
    after = []
    for model in TABLE:
        for memory in MEMORIES[1:]:
            before += [_bill(root, model, name, layout=1) for name in ("window", memory)]
        has_flex = model.partition(":")[0] in FLEX_PROVIDERS
        after += [_bill(root, model, name, layout=2, flex=has_flex) for name in MEMORIES]
    for effect in (0, 1, 2):
        pairs = _mean_pairs(effect)
        print(
            f"The table with effects of {effect} SD takes {pairs:.1f} of {INTERIM_PAIRS[-1]} pairs."
        )
        for thinks in (False, True):
            old = INTERIM_PAIRS[-1] * _total(before, thinks)
            new = pairs * _total(after, thinks)
            thinking = f"{THINKING_TOKENS:,} tokens of thinking a call" if thinks else "No thinking"
            print(f"  {thinking}: ${new:,.0f} against ${old:,.0f}, {_verdict(new / old, 1 / 3)}")


def _total(bills: list[Bill], thinks: bool) -> float:
    return sum(bill.input + bill.output + (bill.thinking if thinks else 0) for bill in bills)


def _verdict(ratio: float, target: float) -> str:
    return f"{ratio:.3f} (target {target:.2f}: {'met' if ratio <= target else 'MISSED'})"


@cache
def _bill(root: Path, name: str, memory: str, layout: int, flex: bool = False) -> Bill:
    """One trial's bill, from an empty cache and at the model's listed price."""
    provider, _, name = name.partition(":")
    calls = list(_calls(root, memory, layout))
    replies = iter(reply for _, reply in calls)
    with CachingServer(lambda _: next(replies)) as server:
        settings = ModelSettings(
            provider=provider,
            name=name,
            base_url=server.root,
            api_key_env="SIMULATED_KEY",
            service_tier="flex" if flex else None,
        )
        price = find_price(settings).price
        model = make_model(settings)
        costs = [cost_of(model.ask(request, 0), price) for request, _ in calls]
    assert all(cost.source == "derived" for cost in costs)
    return Bill(
        input=sum(cost.input for cost in costs),
        output=sum(cost.output for cost in costs),
        calls=len(calls),
        thinking=len(calls) * THINKING_TOKENS * price.output / MILLION,
    )


def _calls(root: Path, memory: str, layout: int) -> Iterator[tuple[Request, str]]:
    """Each request of a trial in this layout, with its reply. A frame's hash stands for its PNG."""
    study = Study(root)
    slot = study.find(f"p01-{memory}")
    trial = study.trial(slot)
    agent = study.plan.agent
    condition = slot.condition
    if layout == 1:
        condition = condition.model_copy(update=RELEASED[memory])
        agent = agent.model_copy(update={"window_drop": 1})
    steps = Steps(trial, agent)
    for call in trial.calls:
        if call.started.prompt:
            request = LAYOUTS[layout].question(call.started.prompt)
        else:
            view = steps[call.started.step]
            request = LAYOUTS[layout].decision(condition, view.window, view.memory)
        assert layout == 1 or request.sha256 == call.started.prompt_sha256
        yield request.with_pictures(str.encode), call.answer.text


def _mean_pairs(effect: float) -> float:
    """The pairs that the grid plays, if every planned comparison has this effect.

    The effect is in standard deviations of a paired difference, and the scores are normal.
    """
    grid = {}
    for row in range(len(TABLE)):
        for column in range(len(MEMORIES)):
            grid[f"{row} {column}"] = GridCell(row, column)
    contrasts = grid_contrasts(grid)
    alphas = alpha_spending(INTERIM_PAIRS, len(contrasts))
    random = np.random.default_rng(1)

    def pairs_played() -> int:
        scores = {}
        for id, place in grid.items():
            mean = effect * (min(1, place.row) + min(1, place.column))
            scores[id] = random.normal(mean, 0.5**0.5, INTERIM_PAIRS[-1])
        gaps = [scores[contrast.condition] - scores[contrast.baseline] for contrast in contrasts]
        for pairs, alpha in zip(INTERIM_PAIRS[:-1], alphas, strict=False):
            ps = {index: sign_flip_p(gap[:pairs]) for index, gap in enumerate(gaps)}
            if is_decisive(holm(ps).values(), alpha):
                return pairs
        return INTERIM_PAIRS[-1]

    return float(np.mean([pairs_played() for _ in range(SIMULATED_STUDIES)]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        simulated_bills(Path(folder))
