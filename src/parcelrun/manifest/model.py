"""A manifest's `model` block: which model plays, where it is served, and what it charges.

`--model` and `--model-config` give the same settings outside a manifest.
"""

import os
import platform
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    ValidationInfo,
    field_validator,
    model_validator,
)

from parcelrun.errors import BadInput
from parcelrun.manifest.load import Settings, is_stored, read_yaml, validate

THINKING_OUTPUT_TOKENS = 32_768  # the default over HTTP; halved, it meets older models' maxima
PLAIN_OUTPUT_TOKENS = 4096  # the default for scripted players and plug-ins
OUTSIDE = "mcp"  # the provider of an outside agent
OUTSIDE_FIELDS = {"provider", "name", "options", "timeout_seconds", "price", "hardware"}
FLEX_PROVIDERS = ("openai", "gemini")
FLEX_TIMEOUT_SECONDS = 1800  # the default; both providers say that a call can queue for 15 minutes
TIER_OPTIONS = frozenset({"service_tier", "serviceTier"})
LARGEST = {"max_output_tokens": 10_000_000, "timeout_seconds": 86_400}
LOCAL_SERVER = "http://127.0.0.1:8080/v1"
UPSTREAMS = {"google": "google-ai-studio"}  # where OpenRouter names a host unlike the maker
# Where each provider's own SDK looks for a gateway.
URL_VARIABLES = {
    "openai": "OPENAI_BASE_URL",
    "anthropic": "ANTHROPIC_BASE_URL",
    "gemini": "GOOGLE_GEMINI_BASE_URL",
}
# The rates that a user's own price must give for each provider's public server.
CACHE_RATES = {
    "openai": ("cached_input",),
    "anthropic": ("cached_input", "cache_write"),
    "gemini": ("cached_input",),
}
# These settings change no request, so two conditions have the same model whatever they say.
BOOKKEEPING = ("api_key_env", "price", "timeout_seconds", "service_tier", "hardware")
SHORTEST_SECRET = 8  # a shorter text may be in any file by chance
SECRET_NAME = re.compile(  # it means a credential, whatever the value looks like
    r"(api.?key|authorization|password|cookie|(client|api).?secret|^token"
    r"|(access|auth|api|bearer|hf).?token|(access|secret|subscription|^x-.*).?key)$",
    re.I,
)
KEY_WORD = re.compile(r"(?<![a-z])(key|token|secret|password)(?![a-z])")  # it may mean one
OTHER_USE = re.compile(r"cache.?key|[_-](env|file|path|dir|url|id|name)$")
# Twelve characters with a digit, or sixteen. It is no path, URL, template or name_in_code.
KEY_LIKE = re.compile(r"(?![/~.]|.*(://|\{)|[a-z]+(_[a-z]+)+$)((?=.*\d)\S{12,}|\S{16,})")
PLACEHOLDER = re.compile(
    r"(bearer )?(|empty|none|dummy|unused|placeholder|anything|x+|ollama|llama.?cpp|lm.?studio|vllm"
    r"|(sk-)?(no.key|not).(required|needed)|your[a-z_-]*(key|here)|<.*>|\$?\{\w+\}"
    r"|(?-i:\$?[A-Z]+(_[A-Z]+)+))",  # the name of a variable
    re.I,
)
SECRET_VALUE = re.compile(
    # A key of full length, anywhere in a text.
    r"\b(sk-[\w-]{20}|AIza[\w-]{30}|hf_[A-Za-z0-9]{30}|(gsk_|xai-)[A-Za-z0-9]{20})"
    r"|://[^\s/:@]*:(?![{<*]|\$[{A-Z]|%s@|password@)[^\s/@]+@"  # a password in a URL
    # Less is enough in a setting's one line. In a file it would match names and prose.
    r"|\A(?=.*\Z).*((?<![\w-])(sk-|gsk_|xai-|AIza)[\w-]{12}|\b[Bb]earer \S{8,}\Z)"
)


def _publishable(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("give a URL such as http://127.0.0.1:8080/v1")
    if parts.username or parts.password or parts.query:
        raise ValueError("the URL is published with the study; put keys in api_key_env")
    return url


def _a_name_not_a_key(name: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*|[a-z_][a-z0-9_]{0,23}", name):
        raise ValueError("give the name of an environment variable, such as MY_KEY, not a key")
    return name


Url = Annotated[str, AfterValidator(_publishable)]
KeyVariable = Annotated[str, AfterValidator(_a_name_not_a_key)]


class Services(Settings):
    """The servers in which a memory keeps its contents, and the variable that holds their key."""

    urls: list[Url]
    api_key_env: KeyVariable | None = None


class Rates(Settings):
    """US dollars per million tokens. A null cache rate is the input rate."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached_input: float | None = Field(None, ge=0)
    cache_write: float | None = Field(None, ge=0)


class Tier(Rates):
    """The rates for prompts above some length."""

    above_input_tokens: int = Field(ge=0)  # a longer prompt is billed whole at these rates


class Price(Rates):
    """A model's ordinary rates, and any tiers for long prompts."""

    tiers: list[Tier] = []


class OutsideOptions(Settings):
    """The `options` of an outside agent."""

    command: list[str] = Field(min_length=1)
    env: dict[str, str] = {}  # more variables for it
    text_only: bool = False  # it is meant to send its model no picture


class ModelSettings(Settings):
    """A condition's `model` block."""

    provider: str  # a built-in one, or module:Class
    name: str = Field(min_length=1, max_length=200)
    base_url: str | None = None
    api_key_env: KeyVariable | None = None
    price: Price | None = None
    max_output_tokens: int = Field(PLAIN_OUTPUT_TOKENS, ge=1)  # see `_defaults`
    timeout_seconds: float = Field(600, gt=0)
    # Sent only when given.
    temperature: float | None = Field(None, ge=0)
    top_p: float | None = Field(None, ge=0, le=1)
    seed: int | None = None
    reasoning_effort: str | None = None
    image_detail: Literal["low", "medium", "high"] | None = None
    service_tier: Literal["flex"] | None = None  # cheaper, slower and sometimes out of capacity
    upstream: str | None = None  # OpenRouter's one allowed provider
    hardware: str | None = None  # of a local server, for the record
    enforce_schema: bool = True  # false: the schema is only in the prompt
    options: dict[str, JsonValue] = {}  # more body fields, or a scripted player's or plug-in's own

    @property
    def is_outside(self) -> bool:
        """Whether this is an outside agent: a command with its own loop, which plays over MCP."""
        return self.provider == OUTSIDE

    @property
    def is_users_code(self) -> bool:
        """Whether this is a plug-in or an outside agent."""
        return ":" in self.provider or self.is_outside

    @property
    def outside(self) -> OutsideOptions:
        """An outside agent's options."""
        return OutsideOptions.model_validate(self.options)

    @model_validator(mode="before")
    @classmethod
    def _defaults(cls, data: Any) -> Any:
        """A model over HTTP needs room to think, and one on the flex tier time to queue."""
        if not isinstance(data, dict):
            return data
        if data.get("service_tier"):
            data = {"timeout_seconds": FLEX_TIMEOUT_SECONDS} | data
        provider = str(data.get("provider")).strip().lower()
        if provider == "scripted" or ":" in provider:
            return data
        return {"max_output_tokens": THINKING_OUTPUT_TOKENS} | data

    @field_validator(*LARGEST)
    @classmethod
    def _within_reason(cls, value: float, info: ValidationInfo) -> float:
        largest = LARGEST[str(info.field_name)]
        if value > largest and not is_stored(info):
            raise ValueError(f"give at most {largest:,}")
        return value

    @field_validator("options")
    @classmethod
    def _no_key(cls, options: dict[str, JsonValue], info: ValidationInfo) -> dict[str, JsonValue]:
        if not is_stored(info) and holds_key("", options):
            raise ValueError(
                "this seems to hold a key, and options are published with the study; "
                "put the key in an environment variable, and name that in api_key_env"
            )
        return options

    @field_validator("provider")
    @classmethod
    def _any_case(cls, provider: str) -> str:
        return provider if ":" in provider else provider.lower()

    @field_validator("base_url")
    @classmethod
    def _public_url(cls, url: str | None, info: ValidationInfo) -> str | None:
        if url is not None and not is_stored(info):
            if "api-version=" in urlsplit(url).query:
                raise ValueError(
                    "for Azure, give https://RESOURCE.openai.azure.com/openai/v1, "
                    "with the deployment as the model's name"
                )
            _publishable(url)
        return url

    @model_validator(mode="after")
    def _fits_the_provider(self, info: ValidationInfo) -> Self:
        if self.provider == "openai-compatible" and self.base_url is None:
            raise ValueError("openai-compatible needs base_url, such as http://127.0.0.1:8080/v1")
        if (self.provider == "openrouter") != (self.upstream is not None):
            raise ValueError("upstream pins OpenRouter's provider: it is needed there, only there")
        samples = self.temperature is not None or self.top_p is not None
        if self.provider == "anthropic" and samples and not is_stored(info):
            raise ValueError("Anthropic's API takes no temperature or top_p; remove it")
        if self.service_tier and self.provider not in FLEX_PROVIDERS:
            raise ValueError(
                f"service_tier: flex is only for the providers {' and '.join(FLEX_PROVIDERS)}; "
                f"remove it for {self.provider}"
            )
        if self.service_tier and TIER_OPTIONS & self.options.keys():
            raise ValueError("service_tier is also given in options; remove it there")
        return self

    @model_validator(mode="after")
    def _fits_an_outside_agent(self) -> Self:
        if not self.is_outside:
            return self
        validate(self.options, OutsideOptions, f"The options of {self.name}")
        plain = ModelSettings(provider="openai", name=self.name)
        for name in sorted(self.model_fields_set - OUTSIDE_FIELDS):
            if getattr(self, name) != getattr(plain, name):
                raise ValueError(f"an outside agent has no {name}; give it to one of the helpers")
        if self.price and (self.price.input or self.price.output):
            raise ValueError("an outside agent is billed for its helpers; give the price to them")
        return self

    @model_validator(mode="after")
    def _cache_is_priced(self, info: ValidationInfo) -> Self:
        if is_stored(info) or self.base_url or self.price is None:
            return self
        for rates in (self.price, *self.price.tiers):
            for name in CACHE_RATES.get(self.provider, ()):
                if rates.input and getattr(rates, name) is None:
                    raise ValueError(
                        f"{self.provider} bills cached input at rates of its own, so this price "
                        f"would give wrong costs; add {name} to it, and to any tier"
                    )
        return self


def holds_key(name: str, value: JsonValue) -> bool:
    """Whether a value, or any inside it, is named as a key or looks like one."""
    if isinstance(value, dict):
        return any(holds_key(key, item) for key, item in value.items())
    if isinstance(value, list):
        return any(holds_key(name, item) for item in value)
    if not isinstance(value, str) or PLACEHOLDER.fullmatch(value := value.strip()):
        return False
    if SECRET_NAME.search(name) or SECRET_VALUE.search(value):
        return True
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return bool(
        KEY_WORD.search(words) and not OTHER_USE.search(words) and KEY_LIKE.fullmatch(value)
    )


def hardware_of(model: ModelSettings) -> str | None:
    """What serves the model: as the user says, or this machine if it is served here."""
    if urlsplit(model.base_url or "").hostname not in ("localhost", "127.0.0.1", "::1"):
        return model.hardware
    return model.hardware or f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"


def parse_model(text: str, base_url: str | None = None) -> ModelSettings:
    """The settings for PROVIDER:NAME. The name may hold more colons.

    Without `base_url`, a gateway that the provider's own variable names is written in.
    """
    provider, _, name = text.partition(":")
    if not name:
        raise BadInput("Give a model as PROVIDER:NAME, such as anthropic:claude-haiku-4-5.")
    model = {"provider": provider, "name": name}
    source = "--model"
    variable = URL_VARIABLES.get(provider.lower())
    if variable and not base_url and os.environ.get(variable, "").strip():
        base_url = os.environ[variable]
        source = f"--model with {variable}"
    if base_url or provider == "openai-compatible":
        model["base_url"] = base_url or LOCAL_SERVER
    if provider == "openrouter":
        maker = name.partition("/")[0]
        model["upstream"] = UPSTREAMS.get(maker, maker)
    return validate(model, ModelSettings, source)


def read_model_block(path: Path) -> dict[str, Any]:
    """A file's valid `model` block, as it was typed. The `model:` line above it is optional."""
    data = read_yaml(path, "model settings")
    block: dict[str, Any] = data["model"] if list(data) == ["model"] else data
    validate(block, ModelSettings, str(path))
    return block


def chosen_model(name: str | None, base_url: str | None, file: Path | None) -> ModelSettings | None:
    """The model that `--model` or `--model-config` gives, if either does."""
    if name and file:
        raise BadInput("Give --model or --model-config, not both.")
    if base_url and not name:
        raise BadInput("--base-url is the server of --model. Give both.")
    if file:
        return ModelSettings.model_validate(read_model_block(file))
    return parse_model(name, base_url) if name else None
