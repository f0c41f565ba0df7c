"""Google's Gemini API."""

import re
from copy import deepcopy
from dataclasses import replace
from typing import Any

from google import genai
from google.genai import types

from parcelrun.evidence.events import Usage
from parcelrun.manifest.model import ModelSettings
from parcelrun.models.http import FinishReasons, HttpModel
from parcelrun.models.protocol import Request, Response, count, dig, given, items, string

ONLY_IN_BETA = re.compile(r"-(latest|preview|exp)\b")
FINISH_REASONS: FinishReasons = {
    "answered": ("", "stop", "malformed_function_call", "unexpected_tool_call"),
    "truncated": ("max_tokens", "continuation"),
    "refused": (
        *("safety", "recitation", "language", "blocklist", "prohibited_content", "spii"),
        *("image_safety", "image_prohibited_content", "escalation", "model_armor"),
    ),
    "lost": ("other", "malformed_response"),
}


class Gemini(HttpModel):
    """A model behind Google's `generateContent`."""

    length_keywords = frozenset({"maxItems"})
    url = "https://generativelanguage.googleapis.com"
    finish_reasons = FINISH_REASONS

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        needs_beta = ONLY_IN_BETA.search(settings.name) or settings.service_tier
        options = types.HttpOptions(
            base_url=self.base_url,
            api_version="v1beta" if needs_beta else None,
            httpx_client=self.http,
            timeout=round(settings.timeout_seconds * 1000),
            retry_options=types.HttpRetryOptions(attempts=1),
        )
        self._client = genai.Client(vertexai=False, api_key=self.key, http_options=options)

    def parameters(self) -> dict[str, Any]:
        """The request's fields other than the prompt and the schema."""
        settings = self.settings
        effort = settings.reasoning_effort
        detail = settings.image_detail
        config = given(
            maxOutputTokens=self.output_tokens,
            temperature=settings.temperature,
            topP=settings.top_p,
            seed=settings.seed,
            thinkingConfig=effort and {"thinkingLevel": effort.upper()},
            mediaResolution=detail and f"MEDIA_RESOLUTION_{detail.upper()}",
        )
        config |= dig(settings.options, "generationConfig") or {}
        tier = given(serviceTier=settings.service_tier)
        return {"model": settings.name, **tier, **settings.options, "generationConfig": config}

    def send(self, request: Request) -> None:
        """Ask for content once: the text, then the screenshots."""
        parts = []
        for part in request.joined_parts:
            if isinstance(part, str):
                parts.append(types.Part(text=part))
            else:
                parts.append(types.Part.from_bytes(data=part.png, mime_type="image/png"))
        extra_body = self.parameters()
        del extra_body["model"]  # it goes in the URL
        config = types.GenerateContentConfig(
            http_options=types.HttpOptions(extra_body=extra_body),
            system_instruction=self.system_prompt(request),
            # Either would let the SDK make more billed requests by itself.
            automatic_continuation=False,
            automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
            should_return_http_response=True,
        )
        if self.enforce_schema:
            config.response_mime_type = "application/json"
            config.response_json_schema = deepcopy(self.schema(request))  # the SDK may alter it
        contents = types.Content(role="user", parts=parts)
        self._client.models.generate_content(
            model=self.settings.name, contents=contents, config=config
        )

    def interpret(self, body: Any) -> Response:
        """Read the first candidate without its thoughts, and the token counts."""
        candidate = dig(body, "candidates", 0)
        usage = dig(body, "usageMetadata")
        parts = [part for part in items(candidate, "content", "parts") if not dig(part, "thought")]
        prompt = count(usage, "promptTokenCount")
        thoughts = count(usage, "thoughtsTokenCount")
        # Gemini leaves out counts that are zero, and keeps thoughts out of the candidates' count.
        output = (count(usage, "candidatesTokenCount") or 0) + (thoughts or 0)
        images = [d for d in items(usage, "promptTokensDetails") if dig(d, "modality") == "IMAGE"]
        response = Response(
            text="".join(string(part, "text") or "" for part in parts),
            usage=Usage(
                input=prompt,
                cached_input=count(usage, "cachedContentTokenCount"),
                image=count(images, 0, "tokenCount"),
                output=None if prompt is None else output,
                reasoning=thoughts,
            ),
            served_model=string(body, "modelVersion"),
            response_id=string(body, "responseId"),
            service_tier=string(usage, "serviceTier"),
        )
        if candidate is None:
            is_blocked = dig(body, "promptFeedback", "blockReason")
            return replace(response, outcome="refused" if is_blocked else "lost")
        return self.ended(response, string(candidate, "finishReason"))
