"""OpenAI's formats, as spoken by it, OpenRouter and local servers, for players and helpers.

OpenAI's SDK is not used here: it would send the account in the OPENAI_* variables to any server.
"""

import json
import re
from dataclasses import replace
from typing import Any

from pydantic_core import to_json

from parcelrun.evidence.events import Json, Outcome, Usage
from parcelrun.manifest.model import ModelSettings
from parcelrun.models.cost import caches_at_a_price, needs_responses
from parcelrun.models.errors import NEEDS_RESPONSES
from parcelrun.models.http import FinishReasons, Helper, HttpModel, overlaid
from parcelrun.models.protocol import (
    CHAT,
    EMBEDDINGS,
    RESPONSES,
    Part,
    Request,
    Response,
    amount,
    count,
    dig,
    given,
    items,
    string,
)
from parcelrun.version import VERSION

HEADERS = {
    "Accept": "application/json",
    "Content-Type": "application/json",
    "User-Agent": f"parcelrun/{VERSION}",
}
FINISH_REASONS: FinishReasons = {
    "answered": (
        *("", "stop", "eos", "eos_token", "end_turn", "stop_sequence"),
        *("tool_calls", "function_call", "completed"),
    ),
    "truncated": ("length", "max_tokens", "max_output_tokens"),
    "refused": ("content_filter", "refusal", "safety", "recitation", "sensitive"),
    "context_overflow": ("model_length", "model_context_window_exceeded"),
    "lost": (
        *("error", "abort", "cancelled", "failed"),
        *("network_error", "insufficient_system_resource"),
    ),
}
USAGE_IN_RESPONSES = {
    "prompt_tokens": "input_tokens",
    "prompt_tokens_details": "input_tokens_details",
    "completion_tokens": "output_tokens",
    "completion_tokens_details": "output_tokens_details",
}


class OpenAICompatible(HttpModel):
    """A model behind any server that speaks Chat Completions, or for this model only Responses."""

    finish_reasons = FINISH_REASONS
    output_limit = "max_tokens"

    def __init__(self, settings: ModelSettings) -> None:
        self.path = CHAT
        if needs_responses(settings):
            self.path = RESPONSES
            self.unsupported = ("seed",)
        super().__init__(settings)
        self.http.headers.update(HEADERS | {"Authorization": f"Bearer {self.key or 'none'}"})
        self._marker: Json = {}  # the field that marks a block for the cache, if it takes one
        self._cache_options = None
        # Such a model pays to cache every prompt whole, unless it is told what to cache.
        if self.url and caches_at_a_price(settings.name):
            self._marker = {"prompt_cache_breakpoint": {"mode": "explicit"}}
            self._cache_options = {"mode": "explicit"}
        elif settings.provider == "openrouter" and settings.name.startswith("anthropic/"):
            self._marker = {"cache_control": {"type": "ephemeral"}}

    @property
    def sent(self) -> Json:
        """The settings that go with the next request, by their names in Chat Completions."""
        return super().sent | given(api=RESPONSES if self.path == RESPONSES else None)

    def parameters(self) -> dict[str, Any]:
        """A chat's fields other than the prompt and the schema."""
        settings = self.settings
        return {
            "model": settings.name,
            self.output_limit: self.output_tokens,
            **given(
                temperature=settings.temperature,
                top_p=settings.top_p,
                seed=settings.seed,
                reasoning_effort=settings.reasoning_effort,
                service_tier=settings.service_tier,
                prompt_cache_options=self._cache_options,
            ),
            **settings.options,
        }

    def change_limit(self, error: str) -> bool:
        """Also rename the limit, for a server that takes only OpenAI's newer name for it."""
        is_renamed = "max_completion_tokens" in error and re.search("supported|instead", error)
        if is_renamed and self.output_limit == "max_tokens":
            self.output_limit = "max_completion_tokens"
            return True
        return super().change_limit(error)

    def send(self, request: Request) -> None:
        """Post the system message, then the text and the screenshots."""
        system: Any = self.system_prompt(request)
        if self._marker:
            system = [self._block(system) | self._marker]
        messages = [
            {"role": "system", "content": system},
            {"role": "user", "content": self.message(request, self._block, self._marker)},
        ]
        body = self._fields()
        if self.path == RESPONSES:
            body = {"store": False, **body, "input": messages}
        else:
            body["messages"] = messages
        if self.enforce_schema:
            schema = {"name": "reply", "strict": True, "schema": self.schema(request)}
            if self.path == RESPONSES:
                body = overlaid(body, {"text": {"format": {"type": "json_schema", **schema}}})
            else:
                body["response_format"] = {"type": "json_schema", "json_schema": schema}
        self.post(self._url, to_json(body))

    def post(self, url: str, body: bytes) -> None:
        """Send a body once."""
        self.http.post(url, content=body)

    @property
    def _url(self) -> str:
        return f"{self.base_url.rstrip('/')}/{self.path}"

    def _fields(self) -> dict[str, Any]:
        """`parameters`, as the format in use spells them."""
        fields = self.parameters()
        if self.path == EMBEDDINGS:
            names = ("model", "provider", *self.settings.options)
            return {name: fields[name] for name in names if name in fields}
        if self.path == RESPONSES:
            fields["max_output_tokens"] = fields.pop(self.output_limit)
            _nest_effort(fields)
        return fields

    def _block(self, part: Part) -> dict[str, Any]:
        if isinstance(part, str):
            return {"type": "input_text" if self.path == RESPONSES else "text", "text": part}
        url = f"data:image/png;base64,{part.base64}"
        detail = self.settings.image_detail
        if self.path == RESPONSES:
            return {"type": "input_image", "image_url": url, "detail": detail or "auto"}
        return {"type": "image_url", "image_url": given(url=url, detail=detail)}

    def _relax_request(self, outcome: Outcome, code: int, error: str, request: Request) -> Outcome:
        """Also turn to the Responses API, if the server says that this model needs it."""
        if self.path == CHAT and code in (400, 404) and NEEDS_RESPONSES.search(error):
            self.path = RESPONSES
            return "limit_unsupported"
        return super()._relax_request(outcome, code, error, request)

    def interpret(self, body: Any) -> Response:
        """Read the first choice's text, its finish reason and the token counts."""
        choice = dig(body, "choices", 0)
        usage = dig(body, "usage")
        if self.path == RESPONSES:
            choice = _as_choice(body)
            usage = {ours: dig(usage, theirs) for ours, theirs in USAGE_IN_RESPONSES.items()}
        refusal = string(choice, "message", "refusal")
        prompt = count(usage, "prompt_tokens")
        output = count(usage, "completion_tokens")
        if prompt is not None and output is not None:
            # Some servers bill reasoning but count it only in the total.
            output = max(output, (count(usage, "total_tokens") or 0) - prompt)
        cached = count(usage, "prompt_tokens_details", "cached_tokens")
        if cached is None:
            cached = count(usage, "prompt_cache_hit_tokens")
        if prompt is not None and cached is not None and cached > prompt:
            prompt += cached  # this server's total leaves the cache out
        response = Response(
            text=refusal or _text(choice),
            usage=Usage(
                input=prompt,
                cached_input=cached,
                cache_write=count(usage, "prompt_tokens_details", "cache_write_tokens"),
                image=count(usage, "prompt_tokens_details", "image_tokens"),
                output=output,
                reasoning=count(usage, "completion_tokens_details", "reasoning_tokens"),
            ),
            served_model=string(body, "model"),
            response_id=string(body, "id"),
            fingerprint=string(body, "system_fingerprint"),
            service_tier=string(body, "service_tier"),
        )
        if count(usage, "prompt_tokens_details", "cache_write_tokens_details", "ttl_12h_tokens"):
            response = replace(response, off_price="cache writes that last 12 hours")
        if not choice:
            return replace(response, outcome="lost")
        if refusal:
            return replace(response, outcome="refused")
        return self.ended(response, string(choice, "finish_reason"))


class OpenRouter(OpenAICompatible):
    """A model that OpenRouter serves through one named upstream provider."""

    url = "https://openrouter.ai/api/v1"
    length_keywords = frozenset({"maxItems"})

    def parameters(self) -> dict[str, Any]:
        """The usual fields in OpenRouter's spelling, and the pin to one upstream."""
        parameters = super().parameters()
        _nest_effort(parameters)
        parameters["provider"] = {
            "only": [self.settings.upstream],
            "allow_fallbacks": False,
            "require_parameters": True,  # or an upstream drops the settings that it does not know
        }
        return parameters

    def interpret(self, body: Any) -> Response:
        """Read the reply, with the cost that OpenRouter reports."""
        cost = amount(body, "usage", "cost")
        if cost is not None and dig(body, "usage", "is_byok"):
            # With the user's own upstream key, `cost` is only OpenRouter's fee.
            upstream = amount(body, "usage", "cost_details", "upstream_inference_cost")
            cost = None if upstream is None else cost + upstream
        return replace(super().interpret(body), cost=cost)


class CompatibleHelper(Helper, OpenAICompatible):
    """A helper model behind any server that speaks OpenAI's formats."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        self._cache_options = None  # we mark nothing in a plug-in's request

    @property
    def sent(self) -> Json:
        """The manifest's settings. The format is the plug-in's choice, at each call."""
        return self.parameters() | {"enforce_schema": self.enforce_schema}

    def forward(self, body: dict[str, Any], headers: dict[str, str]) -> None:
        """Post the plug-in's body to the path that it chose."""
        body = overlaid(body, self._fields())
        if self.path == RESPONSES:
            body.pop("seed", None)  # it has none, and the manifest cannot know the format
        if self.path == CHAT and body.get("stream"):  # or the stream would not tell its usage
            body["stream_options"] = {**(body.get("stream_options") or {}), "include_usage": True}
        self.post(self._url, json.dumps(body).encode())


class OpenRouterHelper(CompatibleHelper, OpenRouter):
    """A helper model that OpenRouter serves."""


def _nest_effort(fields: dict[str, Any]) -> None:
    """Move the effort under `reasoning`, where OpenRouter and the Responses API take it."""
    if effort := fields.pop("reasoning_effort", None):
        fields["reasoning"] = {"effort": effort, **fields.get("reasoning", {})}


def _as_choice(body: Any) -> dict[str, Any] | None:
    """A reply of the Responses API, as a chat's choice. Null if it is no such reply."""
    if dig(body, "output") is None:
        return None
    parts = []
    for item in items(body, "output"):
        if dig(item, "type") == "message" and dig(item, "phase") != "commentary":
            parts += items(item, "content")
    refusal = "".join(string(part, "refusal") or "" for part in parts)
    ending = dig(body, "incomplete_details", "reason") or dig(body, "status")
    return {"message": {"content": parts, "refusal": refusal}, "finish_reason": ending}


def _text(choice: Any) -> str:
    """A choice's reply, wherever the server put it."""
    message = dig(choice, "message")
    parts = [string(part, "text") or "" for part in items(message, "content")]
    text = string(message, "content") or "".join(parts)
    if text.strip() or string(choice, "finish_reason") != "stop":
        return text
    # A schema leaves a model no way to close its thinking, so some servers file the reply as that.
    thought = (string(message, "reasoning_content") or string(message, "reasoning") or "").strip()
    if thought.startswith("{") and thought.endswith("}"):
        return thought
    return text
