"""What calls cost: prices, the worst case of the next call, and use of the prompt cache.

A cache matches the start of an earlier request. Where it takes markers, it keeps only starts that
end at one, and bills them above the input rate. So a marker pays only if a later call reads it.
"""

import math
import re
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

from parcelrun.evidence.events import FREE, Cost, Usage, dollars, now
from parcelrun.evidence.plan import PriceEntry
from parcelrun.manifest.model import TIER_OPTIONS, ModelSettings, Price, Rates, Tier
from parcelrun.models.errors import GATEWAY_TIMEOUTS
from parcelrun.models.protocol import Part, Request, Response
from parcelrun.models.registry import CATALOG

MAKERS = {
    "openai": re.compile(r"(openai/)?(gpt-\d|o\d)"),
    "anthropic": re.compile(r"(anthropic/)?claude"),
    "gemini": re.compile(r"(google/|models/)?gemini"),
}
# The models whose cache keeps no start as short as 1,024 tokens.
CACHES_ONLY_LONG_STARTS = re.compile(r"haiku-4|opus-4[-.][567]|claude-3.*haiku|gemini-|gpt-5\.5")
ONLY_IN_RESPONSES = re.compile(r"-(pro|codex|deep-research)\b")  # of OpenAI's models
MOST_PICTURES = {"openai": 1500, "anthropic": 600, "gemini": 3600}  # in a request, as documented
# The Claude models with a context of 200,000 tokens.
TAKES_100_PICTURES = re.compile(r"claude-3|haiku-4|(opus|sonnet)-4($|[-.][015]\b|-\d{8})")
MOST_MISSES = 2  # in a row, after which a section is not marked until it holds still again

MILLION = 1_000_000
# For one 480×320 picture: Gemini's default is the dearest, but for one older OpenAI model.
IMAGE_TOKENS = 1_200
GPT_4O_MINI_IMAGE_TOKENS = 8_500
GEMINI_IMAGE_TOKENS = 1_120
USUAL_IMAGE_TOKENS = 216
CHARS_PER_TOKEN = 4
FRAMING_TOKENS = 200  # roles, separators and a provider's own preamble
DEAREST_TIER_OVER_FLEX = 4  # flex is half the standard price, and priority is about twice it
EXAMPLE_RATES = Price(input=1, output=4)
FIELDS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached_input": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
}
RELEASE_SUFFIX = re.compile(r"-(\d{8}|\d{4}-\d\d-\d\d|latest)$")
REPRICING_OPTIONS = TIER_OPTIONS | {"speed", "inference_geo"}


def cost_of(response: Response, price: Price | None) -> Cost:
    """What a call cost: as the provider reports, nothing if it was turned away, or derived."""
    is_priced = response.off_price is None and response.usage.input != 0  # no prompt is empty
    derived = derive(response.usage, price if is_priced else None)
    if response.cost is not None:
        return derived.model_copy(update={"source": "reported", "total": dollars(response.cost)})
    timed_out = response.outcome == "lost" or response.status in GATEWAY_TIMEOUTS
    refused = (response.status or 0) >= 300 and not timed_out
    never_sent = response.status is None and response.outcome in ("unreachable", "denied")
    if response.usage.input is None and (refused or never_sent):
        return FREE
    return derived


def derive(usage: Usage, price: Price | None) -> Cost:
    """The cost of this usage at this price. It is unknown if a count or the price is missing."""
    if price is None or usage.input is None or usage.output is None:
        return Cost(source="unknown")
    rates = _rates_for(price, usage.input)
    cached = usage.cached_input or 0
    written = usage.cache_write or 0
    fresh = usage.input - cached - written
    if fresh < 0:
        return Cost(source="unknown")
    cached_rate = rates.input if rates.cached_input is None else rates.cached_input
    written_rate = rates.input if rates.cache_write is None else rates.cache_write
    prompt = fresh * rates.input + cached * cached_rate + written * written_rate
    reply = usage.output * rates.output
    return Cost(
        source="derived",
        total=dollars((prompt + reply) / MILLION),
        input=dollars(prompt / MILLION),
        image=None if usage.image is None else dollars(usage.image * rates.input / MILLION),
        output=dollars(reply / MILLION),
        uncached=dollars((usage.input * rates.input + reply) / MILLION),
    )


def _rates_for(price: Price, input_tokens: int) -> Rates:
    """The rates of the highest tier that a prompt of this size reaches."""
    for tier in sorted(price.tiers, key=lambda tier: -tier.above_input_tokens):
        if input_tokens > tier.above_input_tokens:
            return tier
    return price


def input_bound(request: Request, settings: ModelSettings, scale: int) -> int:
    """The most input tokens that a request can take. No tokenizer makes two of one byte."""
    parts = (request.system, request.text, request.schema, *request.labels)
    text = sum(len(part.encode()) for part in parts)
    image = GPT_4O_MINI_IMAGE_TOKENS if "gpt-4o-mini" in settings.name else IMAGE_TOKENS
    return FRAMING_TOKENS + text + len(request.images) * image * math.ceil(scale / 2) ** 2


def likely_input_tokens(request: Request, model: ModelSettings, scale: int) -> int:
    """About how many tokens a provider counts in a request."""
    system = system_sent(request, model, model.enforce_schema)
    chars = len(system) + len(request.text) + sum(map(len, request.labels))
    if model.enforce_schema:  # providers put it in the prompt themselves
        chars += len(request.schema)
    if "gemini" in model.name:
        image = GEMINI_IMAGE_TOKENS
    elif "gpt-4o-mini" in model.name:
        image = GPT_4O_MINI_IMAGE_TOKENS
    else:
        image = round(USUAL_IMAGE_TOKENS * (scale / 2) ** 2)
    return chars // CHARS_PER_TOKEN + image * len(request.images)


def cost_bound(input_tokens: int, model: ModelSettings, price: Price) -> float:
    """The most dollars that a call to this model can cost, with a prompt of this size."""
    rates = _rates_for(price, input_tokens)
    dearest = max(rates.input, rates.cache_write or 0)
    bound = (input_tokens * dearest + model.max_output_tokens * rates.output) / MILLION
    if model.service_tier == "flex":  # the provider may serve it at another tier
        bound *= DEAREST_TIER_OVER_FLEX
    return dollars(bound)


def find_price(settings: ModelSettings) -> PriceEntry | None:
    """The manifest's price for a model, or else the one listed for exactly its name, or None."""
    if settings.price:
        return PriceEntry(price=settings.price, source="manifest")
    if settings.provider == "scripted":
        return PriceEntry(price=EXAMPLE_RATES, source="example rates")
    provider = CATALOG.get(settings.provider)
    if not (provider and provider.listed_as) or REPRICING_OPTIONS & settings.options.keys():
        return None
    from genai_prices.data_snapshot import get_snapshot  # slow, and most studies need none

    name = settings.name.lower()
    try:
        _, model = get_snapshot().find_provider_model(name, None, provider.listed_as, None)
    except LookupError:
        return None
    # The library matches by prefix, which would price an unknown variant as its base model.
    listed_names = {model.id, *_exact_names(model.match)}
    if name not in listed_names and RELEASE_SUFFIX.sub("", name) not in listed_names:
        return None
    today = now()
    listed = vars(model.get_prices(today))
    listed_as = model.id
    if tier_name := settings.service_tier:
        standard = listed
        listed = vars(model.get_prices(today, {"service_tier": tier_name}))
        listed_as += f" at the {tier_name} tier"
        if listed == standard:  # the library falls back to these where it lists no such tier
            return None
    rates = {ours: listed[theirs] for ours, theirs in FIELDS.items() if listed.get(theirs)}
    if "embed" in model.id:
        rates.setdefault("output", 0)  # it writes no tokens
    if not {"input", "output"} <= rates.keys():
        return None
    starts: set[int] = set()
    for rate in rates.values():
        for tier in getattr(rate, "tiers", []):
            starts.add(tier.start)
    tiers = []
    for start in sorted(starts):
        tiers.append(Tier(above_input_tokens=start, **_rates_at(rates, start + 1)))
    return PriceEntry(
        price=Price(**_rates_at(rates, 0), tiers=tiers),
        source=f"genai-prices {version('genai-prices')}, {listed_as}, on {today:%Y-%m-%d}",
    )


def _exact_names(clause: Any) -> Iterator[str]:
    """The names that one of the library's matching rules spells out."""
    for name, value in vars(clause).items():
        if isinstance(value, list):
            for child in value:
                yield from _exact_names(child)
        elif name != "regex":
            yield value


def _rates_at(rates: dict[str, Any], tokens: int) -> dict[str, float]:
    """Each rate for a prompt of this size. The library's is a number, or a base with tiers."""
    found = {}
    for name, rate in rates.items():
        found[name] = float(getattr(rate, "base", rate))
        for tier in getattr(rate, "tiers", []):
            if tokens > tier.start:
                found[name] = float(tier.price)
    return found


def maker_of_model(model: ModelSettings) -> str | None:
    """The provider whose own API answers in the end, if both provider and name say so.

    Local servers speak these APIs too, so the provider alone does not tell.
    """
    for maker, pattern in MAKERS.items():
        if model.provider in (maker, "openrouter") and pattern.match(model.name):
            return maker
    return None


def needs_responses(model: ModelSettings) -> bool:
    """Whether a model is known to be served only by the Responses API."""
    is_openai = model.provider == "openai" == maker_of_model(model)
    return is_openai and ONLY_IN_RESPONSES.search(model.name) is not None


def most_pictures(settings: ModelSettings) -> int | None:
    """How many pictures a model takes in one request. Null unless its provider documents that."""
    maker = maker_of_model(settings)
    if maker == "anthropic" and TAKES_100_PICTURES.search(settings.name):
        return 100
    return MOST_PICTURES.get(maker or "")


def system_sent(request: Request, model: ModelSettings, enforce_schema: bool) -> str:
    """The system prompt, without the schema if the provider shows that to the model itself."""
    if request.bare_system and enforce_schema and maker_of_model(model):
        return request.bare_system
    return request.system


def caches_a_window(model: ModelSettings) -> bool:
    """Whether a model's cache keeps a start as short as the fixed text and a few decisions."""
    return bool(maker_of_model(model)) and not CACHES_ONLY_LONG_STARTS.search(model.name)


def caches_at_a_price(name: str) -> bool:
    """Whether an OpenAI model's cache writes are billed, as they are from GPT-5.6."""
    found = re.match(r"gpt-(\d)(?:\.(\d+))?(?!\d)", name.removeprefix("openai/"))
    return found is not None and (int(found[1]), int(found[2] or 0)) >= (5, 6)


def takes_markers(model: ModelSettings) -> bool:
    """Whether a model's cache keeps only what is marked."""
    maker = maker_of_model(model)
    return maker == "anthropic" or (maker == "openai" and caches_at_a_price(model.name))


class Markers:
    """Chooses the parts of each request to mark, by what the requests before it had in common.

    It gives at most three, which leaves one of a provider's four for the system prompt. The model
    does not see markers, so they change its bill and nothing else.
    """

    def __init__(self) -> None:
        # For memory and for past decisions: the last request's parts up to the section's end,
        self._starts: list[tuple[Part, ...]] = [(), ()]
        self._misses = [0, 0]  # and the requests in a row that did not begin with the one before.

    def place(self, request: Request) -> set[int]:
        """The positions to mark among `request.parts`. Call it once for each request, in order."""
        if request.blocks is None:
            return set()
        kept = 0  # parts that an earlier request has put in the cache
        ends = set()
        for section, end in enumerate(request.section_ends):
            start = self._starts[section]
            if request.parts[: len(start)] == start:
                kept = max(kept, len(start))
                self._misses[section] = 0
            else:
                self._misses[section] += 1
            self._starts[section] = request.parts[:end]
            if self._misses[section] < MOST_MISSES:
                ends.add(end)
        # OpenAI reads only at a marker of the present request, so the old end is marked again.
        return {end - 1 for end in (kept, *ends) if end}
