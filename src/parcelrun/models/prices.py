"""Fills the frozen price table. A model that is not listed exactly has no price."""

import re
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

from parcelrun.evidence.events import now
from parcelrun.evidence.plan import PriceEntry
from parcelrun.manifest.model import ModelSettings, Price, Tier

EXAMPLE_RATES = Price(input=1, output=4)
LISTED_AS = {
    "openai": "openai",
    "anthropic": "anthropic",
    "gemini": "google",
    "openrouter": "openrouter",
}
FIELDS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached_input": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
}
RELEASE_SUFFIX = re.compile(r"-(\d{8}|\d{4}-\d\d-\d\d|latest)$")
REPRICING_OPTIONS = {"service_tier", "serviceTier", "speed", "inference_geo"}


def find_price(settings: ModelSettings) -> PriceEntry | None:
    if settings.price:
        return PriceEntry(price=settings.price, source="manifest")
    if settings.provider == "scripted":
        return PriceEntry(price=EXAMPLE_RATES, source="example rates")
    if settings.provider not in LISTED_AS or REPRICING_OPTIONS & settings.options.keys():
        return None
    from genai_prices.data_snapshot import get_snapshot  # slow, and most runs need none

    name = settings.name.lower()
    try:
        _, model = get_snapshot().find_provider_model(
            name, None, LISTED_AS[settings.provider], None
        )
    except LookupError:
        return None
    # The library matches by prefix, which would price an unknown variant as its base model.
    if not {name, RELEASE_SUFFIX.sub("", name)} & {model.id, *_literals(model.match)}:
        return None
    today = now()
    listed = vars(model.get_prices(today))
    rates = {ours: listed[theirs] for ours, theirs in FIELDS.items() if listed.get(theirs)}
    if not {"input", "output"} <= rates.keys():
        return None
    starts = sorted({tier.start for rate in rates.values() for tier in getattr(rate, "tiers", [])})
    tiers = [Tier(above_input_tokens=start, **_at(rates, start + 1)) for start in starts]
    return PriceEntry(
        price=Price(**_at(rates, 0), tiers=tiers),
        source=f"genai-prices {version('genai-prices')}, {model.id}, on {today:%Y-%m-%d}",
    )


def _literals(clause: Any) -> Iterator[str]:
    for name, value in vars(clause).items():
        if isinstance(value, list):
            yield from (literal for child in value for literal in _literals(child))
        elif name != "regex":
            yield value


def _at(rates: dict[str, Any], tokens: int) -> dict[str, float]:
    def rate_at(rate: Any) -> float:
        passed = [tier.price for tier in getattr(rate, "tiers", []) if tokens > tier.start]
        return float(passed[-1] if passed else getattr(rate, "base", rate))

    return {name: rate_at(rate) for name, rate in rates.items()}
