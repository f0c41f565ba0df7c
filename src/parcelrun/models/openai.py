"""Chat Completions, as spoken by OpenAI, OpenRouter and local servers."""

import json
import re
from dataclasses import replace
from typing import Any

import httpx2
import openai
from pydantic_core import to_json

from parcelrun.evidence.events import Outcome, Usage, compact
from parcelrun.manifest.model import ModelSettings
from parcelrun.models.cost import caches_at_a_price, maker_of_model, takes_markers
from parcelrun.models.errors import CHAT, ended
from parcelrun.models.http import HttpModel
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

# Chat Completions, as spoken by local servers and by OpenAI.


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

    def parameters(self) -> dict[str, Any]:
        """The request's fields other than the prompt and the schema."""
        settings = self.settings
        caching = {"mode": "explicit"} if self.bills_cache_writes else None
        return {
            "model": settings.name,
            self.output_limit: self.terms.output_tokens,
            **given(
                temperature=settings.temperature,
                top_p=settings.top_p,
                seed=settings.seed,
                reasoning_effort=settings.reasoning_effort,
                service_tier=settings.service_tier,
                prompt_cache_options=caching,
            ),
            **settings.options,
        }

    @property
    def bills_cache_writes(self) -> bool:
        """Whether the model pays to cache every prompt whole, unless it is told what to cache."""
        return False

    @property
    def marker(self) -> dict[str, Any] | None:
        """The field that marks a part for this model's cache. Null if the cache takes none."""
        if self.bills_cache_writes:
            return {"prompt_cache_breakpoint": {"mode": "explicit"}}
        return None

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
        if self.marker:
            system = [self._content(system) | self.marker]
        body = self.parameters()
        body["messages"] = [
            {"role": "system", "content": system},
            {"role": "user", "content": self._message(request)},
        ]
        if self.terms.enforce_schema:
            schema = {"name": "reply", "strict": True, "schema": self.terms.schema(request)}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        # The SDK's typed method spends a millisecond copying the body and parsing the reply.
        self._client.post(self._endpoint, cast_to=httpx2.Response, content=to_json(body))

    def _message(self, request: Request) -> list[dict[str, Any]]:
        """The user's message, split no further than this model's cache needs."""
        if maker_of_model(self.settings) is None:  # some servers read only the first text
            return [self._content(part) for part in request.plain_parts]
        if not takes_markers(self.settings):
            return [self._content(part) for part in request.joined_parts]
        message = [self._content(part) for part in request.parts]
        for position in self.markers.place(request):
            message[position] |= self.marker or {}
        return message

    def _content(self, part: Part) -> dict[str, Any]:
        if isinstance(part, str):
            return {"type": "text", "text": part}
        url = f"data:image/png;base64,{part.base64}"
        return {"type": "image_url", "image_url": given(url=url, detail=self.settings.image_detail)}

    def interpret(self, body: Any) -> Response:
        """Read the first choice's text, its ending and the token counts."""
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
        return ended(response, string(choice, "finish_reason"), CHAT)


class OpenAI(OpenAICompatible):
    """A model at OpenAI itself."""

    url = "https://api.openai.com/v1"
    output_limit = "max_completion_tokens"
    length_keywords = frozenset({"maxItems"})
    client_class = openai.OpenAI

    @property
    def bills_cache_writes(self) -> bool:
        """Whether this is GPT-5.6 or later."""
        return caches_at_a_price(self.settings.name)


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


# OpenRouter, held to one upstream provider. It reports what it charged.


class OpenRouter(OpenAICompatible):
    """A model that OpenRouter serves through one named upstream provider."""

    url = "https://openrouter.ai/api/v1"
    length_keywords = frozenset({"maxItems"})

    @property
    def bills_cache_writes(self) -> bool:
        """Whether this is GPT-5.6 or later."""
        return caches_at_a_price(self.settings.name)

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

    @property
    def marker(self) -> dict[str, Any] | None:
        """The field that marks a part for the cache, in the spelling of the model's maker."""
        if self.settings.name.startswith("anthropic/"):
            return {"cache_control": {"type": "ephemeral"}}
        return super().marker

    def interpret(self, body: Any) -> Response:
        """Read the reply, with the cost that OpenRouter reports."""
        cost = amount(body, "usage", "cost")
        if cost is not None and dig(body, "usage", "is_byok"):
            # With the user's own upstream key, `cost` is only OpenRouter's fee.
            upstream = amount(body, "usage", "cost_details", "upstream_inference_cost")
            cost = None if upstream is None else cost + upstream
        return replace(super().interpret(body), cost=cost)


# Helper models: a plug-in's own request goes on to the server as it is, within the manifest.

OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens")


class Helper(OpenAICompatible):
    """A helper model behind any server that speaks OpenAI's format."""

    _embeds = False  # whether the call in flight asks for embeddings

    def send(self, request: Request) -> None:
        """Post the plug-in's body. Whatever the manifest sets takes the place of its own."""
        assert isinstance(request, HelperRequest)
        self._embeds = request.path == EMBEDDINGS
        body = self._embeddings_body(request) if self._embeds else self._chat_body(request)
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

    def _chat_body(self, request: HelperRequest) -> dict[str, Any]:
        body = dict(request.body)
        limits = [self.terms.output_tokens]
        for name in OUTPUT_LIMITS:
            if isinstance(limit := body.pop(name, None), int) and limit > 0:
                limits.append(limit)
        return body | self.parameters() | {self.output_limit: min(limits)}

    def _embeddings_body(self, request: HelperRequest) -> dict[str, Any]:
        body = dict(request.body)
        for name, value in self.parameters().items():
            if name in ("model", "provider") or name in self.settings.options:
                body[name] = value
        return body

    def _relax_request(self, outcome: Outcome, code: int, error: str, request: Request) -> Outcome:
        """The plug-in's schema is its own, and so is never loosened."""
        if outcome == "schema_unsupported":
            return "busy" if code == 500 else "denied"
        return outcome if self._embeds else super()._relax_request(outcome, code, error, request)

    def _checked(self, response: Response) -> Response:
        """Embeddings come with no text, which in a chat is a fault."""
        if self._embeds and response.outcome == "answered":
            return response
        return super()._checked(response)


class OpenAIHelper(Helper, OpenAI):
    """A helper model at OpenAI itself."""


class OpenRouterHelper(Helper, OpenRouter):
    """A helper model that OpenRouter serves."""
