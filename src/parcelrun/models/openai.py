"""Chat Completions, as spoken by OpenAI, OpenRouter and local servers, for players and helpers."""

import json
import re
from dataclasses import replace
from typing import Any

import httpx2
import openai
from pydantic_core import to_json

from parcelrun.evidence.events import Json, Outcome, Usage, compact
from parcelrun.manifest.model import ModelSettings
from parcelrun.models.cost import caches_at_a_price
from parcelrun.models.http import FinishReasons, HttpModel
from parcelrun.models.protocol import (
    EMBEDDINGS,
    HelperRequest,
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
from parcelrun.models.registry import completion

OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens")
FINISH_REASONS: FinishReasons = {
    "answered": (
        *("", "stop", "eos", "eos_token", "end_turn", "stop_sequence"),
        *("tool_calls", "function_call"),
    ),
    "truncated": ("length", "max_tokens"),
    "refused": ("content_filter", "refusal", "safety", "recitation", "sensitive"),
    "context_overflow": ("model_length", "model_context_window_exceeded"),
    "lost": ("error", "abort", "cancelled", "network_error", "insufficient_system_resource"),
}


class _ClientWithoutAccount(openai.OpenAI):
    """The SDK's client, for a server that is not OpenAI's.

    The SDK fills its default headers from OPENAI_* variables, which hold the user's account.
    """

    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        """The only headers that a call needs."""
        return {
            "Accept": "application/json",
            "Content-Type": "application/json",
            "User-Agent": self.user_agent,
            "Authorization": f"Bearer {self.api_key}",
        }


class OpenAICompatible(HttpModel):
    """A model behind any server that speaks Chat Completions."""

    finish_reasons = FINISH_REASONS
    output_limit = "max_tokens"
    client_class: type[openai.OpenAI] = _ClientWithoutAccount

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        self._client = self.client_class(
            api_key=self.key or "none",  # or the SDK would send OPENAI_API_KEY to any server
            base_url=self.base_url,
            http_client=self.http,
            timeout=self.timeout,
            max_retries=0,
        )
        # In full, or the SDK would join it anew at each call.
        self._endpoint = f"{str(self._client.base_url).rstrip('/')}/chat/completions"
        self._marker: Json = {}  # the field that marks a block for the cache, if it takes one
        self._cache_options = None
        # Such a model pays to cache every prompt whole, unless it is told what to cache.
        if self.url and caches_at_a_price(settings.name):
            self._marker = {"prompt_cache_breakpoint": {"mode": "explicit"}}
            self._cache_options = {"mode": "explicit"}
        elif settings.provider == "openrouter" and settings.name.startswith("anthropic/"):
            self._marker = {"cache_control": {"type": "ephemeral"}}

    def parameters(self) -> dict[str, Any]:
        """The request's fields other than the prompt and the schema."""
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
        """Post one chat: the system message, then the text and the screenshots."""
        system: Any = self.system_prompt(request)
        if self._marker:
            system = [self._block(system) | self._marker]
        body = self.parameters()
        body["messages"] = [
            {"role": "system", "content": system},
            {"role": "user", "content": self.message(request, self._block, self._marker)},
        ]
        if self.enforce_schema:
            schema = {"name": "reply", "strict": True, "schema": self.schema(request)}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        # The SDK's typed method spends a millisecond copying the body and parsing the reply.
        self._client.post(self._endpoint, cast_to=httpx2.Response, content=to_json(body))

    def _block(self, part: Part) -> dict[str, Any]:
        if isinstance(part, str):
            return {"type": "text", "text": part}
        url = f"data:image/png;base64,{part.base64}"
        return {"type": "image_url", "image_url": given(url=url, detail=self.settings.image_detail)}

    def interpret(self, body: Any) -> Response:
        """Read the first choice's text, its finish reason and the token counts."""
        choice = dig(body, "choices", 0)
        usage = dig(body, "usage")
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
        if not choice:
            return replace(response, outcome="lost")
        if refusal:
            return replace(response, outcome="refused")
        return self.ended(response, string(choice, "finish_reason"))


class OpenAI(OpenAICompatible):
    """A model at OpenAI itself."""

    url = "https://api.openai.com/v1"
    output_limit = "max_completion_tokens"
    length_keywords = frozenset({"maxItems"})
    client_class = openai.OpenAI


class OpenRouter(OpenAICompatible):
    """A model that OpenRouter serves through one named upstream provider."""

    url = "https://openrouter.ai/api/v1"
    length_keywords = frozenset({"maxItems"})

    def parameters(self) -> dict[str, Any]:
        """The usual fields in OpenRouter's spelling, and the pin to one upstream."""
        parameters = super().parameters()
        if effort := parameters.pop("reasoning_effort", None):
            parameters["reasoning"] = {"effort": effort, **parameters.get("reasoning", {})}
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


class Helper(OpenAICompatible):
    """A helper model behind any server that speaks OpenAI's format."""

    _embeds = False  # whether the call in flight asks for embeddings

    def send(self, request: Request) -> None:
        """Post the plug-in's body. Whatever the manifest sets takes the place of its own."""
        assert isinstance(request, HelperRequest)
        self._embeds = request.path == EMBEDDINGS
        body = dict(request.body)
        if self._embeds:
            for name, value in self.parameters().items():
                if name in ("model", "provider") or name in self.settings.options:
                    body[name] = value
        else:
            limits = [self.output_tokens]
            for name in OUTPUT_LIMITS:
                if isinstance(limit := body.pop(name, None), int) and limit > 0:
                    limits.append(limit)
            body |= self.parameters() | {self.output_limit: min(limits)}
        url = f"{self.base_url.rstrip('/')}/{request.path}"
        self._client.post(url, cast_to=httpx2.Response, content=json.dumps(body).encode())

    def ask(self, request: Request, seed: int) -> Response:
        """Make one attempt. A content filter's error becomes an empty reply, so play goes on."""
        response = super().ask(request, seed)
        if response.outcome != "refused" or not response.error:
            return response
        if self._embeds:
            return replace(response, outcome="denied")
        empty = completion(self.settings.name, {"content": ""}, ending="content_filter")
        return replace(response, raw=compact(empty))

    def interpret(self, body: Any) -> Response:
        """Read the counts, and a chat's text with its tool calls. Vectors are left in the body."""
        response = super().interpret(body)
        if self._embeds:
            if not dig(body, "data", 0, "embedding"):
                return replace(response, outcome="lost")
            usage = response.usage.model_copy(update={"output": 0})
            return replace(response, outcome="answered", text=None, usage=usage)
        lines = [response.text] if response.text else []
        for call in items(body, "choices", 0, "message", "tool_calls"):
            name = string(call, "function", "name")
            lines.append(f"{name}({string(call, 'function', 'arguments')})")
        return replace(response, text="\n".join(lines))

    def _relax_request(self, outcome: Outcome, code: int, error: str, request: Request) -> Outcome:
        """The plug-in's schema is its own, and so is never loosened."""
        if outcome == "schema_unsupported":
            return "busy" if code == 500 else "denied"
        return outcome if self._embeds else super()._relax_request(outcome, code, error, request)

    def _with_hidden_fault(self, response: Response) -> Response:
        """Embeddings come with no text, which in a chat is a fault."""
        if self._embeds and response.outcome == "answered":
            return response
        return super()._with_hidden_fault(response)


class OpenAIHelper(Helper, OpenAI):
    """A helper model at OpenAI itself."""


class OpenRouterHelper(Helper, OpenRouter):
    """A helper model that OpenRouter serves."""


def _text(choice: Any) -> str:
    """A choice's reply, wherever the server put it."""
    message = dig(choice, "message")
    parts = [string(part, "text") or "" for part in items(message, "content")]
    text = string(message, "content") or "".join(parts)
    if text.strip() or string(choice, "finish_reason") != "stop":
        return text
    # A schema leaves a model no way to close its thinking, so some servers file the reply as that.
    thought = (string(message, "reasoning_content") or string(message, "reasoning") or "").strip()
    return thought if thought.startswith("{") and thought.endswith("}") else text
