"""Why one arm costs more: the gap in mean cost per trial, in parts that add up to it."""

from collections.abc import Sequence

import numpy as np

from parcelrun.analysis.metrics import Spending


def explain_gap(a: Sequence[Spending], b: Sequence[Spending]) -> dict[str, float]:
    """B − A. Each factor's change is priced at the midpoint of the others."""
    arms = np.array([_factors(a), _factors(b)])
    change, middle = arms[1] - arms[0], arms.mean(0)
    decisions, text, image, reply, input_price, output_price, _ = middle[:7]
    parts = {
        "decisions, outside recovery": change[0] * middle[6],
        "prompt length": decisions * change[1] * input_price,
        "images": decisions * change[2] * input_price,
        "reply length": decisions * change[3] * output_price,
        "token price": decisions * ((text + image) * change[4] + reply * change[5]),
        "retries and repairs": change[7],
        "memory calls": change[8],
        "recovery from errors": change[9],
    }
    # What a provider reports without token counts cannot be split.
    rest = decisions * change[6] + change[0] * middle[6] + change[7:].sum() - sum(parts.values())
    parts |= {"unsplit": rest} if abs(rest) > 1e-9 else {}
    return {name: float(value) for name, value in parts.items()}


def _factors(trials: Sequence[Spending]) -> list[float]:
    rows = [(t.decisions, *t.tokens, *t.cost, t.retries, t.memory, t.recovery) for t in trials]
    decisions, text, image, reply, cost_in, cost_out, *extras = np.mean(rows, 0)
    per_decision = [tokens / (decisions or 1) for tokens in (text, image, reply)]
    prices = [cost_in / (text + image) if text + image else 0, cost_out / reply if reply else 0]
    return [decisions, *per_decision, *prices, (cost_in + cost_out) / (decisions or 1), *extras]
