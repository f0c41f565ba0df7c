"""Anthropic's Messages API."""

from dataclasses import replace
from typing import Any

import anthropic
import httpx2

from parcelrun.evidence.events import Json, Usage
from parcelrun.manifest.model import ModelSettings
from parcelrun.models.http import FinishReasons, Helper, HttpModel, overlaid
from parcelrun.models.protocol import Part, Request, Response, count, dig, given, items, string

MARKER: Json = {"cache_control": {"type": "ephemeral"}}
FINISH_REASONS: FinishReasons = {
    "answered": ("", "end_turn", "stop_sequence", "tool_use"),
    "truncated": ("max_tokens",),
    "refused": ("refusal",),
    "context_overflow": ("model_context_window_exceeded",),
    "lost": ("schema_enforcement_failed",),
}


class Anthropic(HttpModel):
    """A model behind the Messages API. What its next call can reuse is marked for caching."""

    unsupported = ("seed", "image_detail")
    length_keywords = frozenset()
    url = "https://api.anthropic.com"
    finish_reasons = FINISH_REASONS

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        self._client = anthropic.Anthropic(
            api_key=self.key,
            base_url=self.base_url,
            http_client=self.http,
            timeout=self.timeout,
            max_retries=0,
        )

    def parameters(self) -> dict[str, Any]:
        """The request's fields other than the prompt and the schema."""
        settings = self.settings
        return {
            "model": settings.name,
            "max_tokens": self.output_tokens,
            **given(
                temperature=settings.temperature,
                top_p=settings.top_p,
                output_config=given(effort=settings.reasoning_effort) or None,
            ),
            **settings.options,
        }

    def send(self, request: Request) -> None:
        """Post one message: the text, then the screenshots."""
        body = self.parameters()
        body["system"] = [_block(self.system_prompt(request)) | MARKER]
        body["messages"] = [{"role": "user", "content": self.message(request, _block, MARKER)}]
        if self.enforce_schema:
            schema = {"type": "json_schema", "schema": self.schema(request)}
            body = overlaid(body, {"output_config": {"format": schema}})
        self._client.post("/v1/messages", cast_to=httpx2.Response, body=body)

    def interpret(self, body: Any) -> Response:
        """Read a message's text, its finish reason and its token counts."""
        usage = dig(body, "usage")
        fresh = count(usage, "input_tokens")  # leaves out both kinds of cached token
        cached = count(usage, "cache_read_input_tokens")
        written = count(usage, "cache_creation_input_tokens")
        response = Response(
            text="".join(string(block, "text") or "" for block in items(body, "content")),
            usage=Usage(
                input=None if fresh is None else fresh + (cached or 0) + (written or 0),
                cached_input=cached,
                cache_write=written,
                output=count(usage, "output_tokens"),
                reasoning=count(usage, "output_tokens_details", "thinking_tokens"),
            ),
            served_model=string(body, "model"),
            response_id=string(body, "id"),
            service_tier=string(usage, "service_tier"),
            off_price=self._off_price(usage),
        )
        if dig(body, "content") is None:
            return replace(response, outcome="lost")
        return self.ended(response, string(body, "stop_reason"))

    def _off_price(self, usage: Any) -> str | None:
        """What was billed at other rates than the study asked for, as a workspace can choose."""
        if count(usage, "cache_creation", "ephemeral_1h_input_tokens"):
            return "cache writes that last an hour"
        for name, ordinary in (("inference_geo", "global"), ("speed", "standard")):
            asked = str(self.settings.options.get(name, ordinary))
            used = string(usage, name) or asked
            if used.lower() not in (asked.lower(), "not_available"):
                return f"{name} {used}"
        return None


class AnthropicHelper(Helper, Anthropic):
    """A helper model behind the Messages API."""

    def forward(self, body: dict[str, Any], headers: dict[str, str]) -> None:
        """Post the plug-in's message, to the version of the API that its client reads."""
        body = overlaid(body, self.parameters())
        self._client.post(
            "/v1/messages", cast_to=httpx2.Response, body=body, options={"headers": headers}
        )


def _block(part: Part) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    source = {"type": "base64", "media_type": "image/png", "data": part.base64}
    return {"type": "image", "source": source}
