"""From a model's settings to the object that answers: a provider, a script, a plug-in or a mock.

API keys come from the environment, and reach no file, log, page or error message.
"""

import json
import os
import re
import socket
import urllib.request
import zlib
from base64 import b64encode
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from parcelrun.errors import BadInput, CheckFailed
from parcelrun.evidence.events import Json, Usage, compact
from parcelrun.evidence.plan import PlannedCondition
from parcelrun.manifest.load import suggestion
from parcelrun.manifest.model import OUTSIDE, ModelSettings, Services
from parcelrun.models.protocol import (
    CHAT,
    EMBEDDINGS,
    MESSAGES,
    HelperRequest,
    Model,
    Request,
    Response,
    dig,
    example_of,
    items,
)
from parcelrun.plugins.load import address_of, load_class, uses_workspace


@dataclass(frozen=True)
class Provider:
    """What is known of a provider without importing its SDK, which is slow."""

    client: str  # module:Class
    key_variable: str | None = None  # the usual one
    listed_as: str | None = None  # its id in genai-prices


CATALOG = {
    "openai-compatible": Provider("parcelrun.models.compatible:OpenAICompatible"),
    "openai": Provider("parcelrun.models.openai:OpenAI", "OPENAI_API_KEY", "openai"),
    "anthropic": Provider("parcelrun.models.anthropic:Anthropic", "ANTHROPIC_API_KEY", "anthropic"),
    "gemini": Provider("parcelrun.models.gemini:Gemini", "GEMINI_API_KEY", "google"),
    "openrouter": Provider(
        "parcelrun.models.compatible:OpenRouter", "OPENROUTER_API_KEY", "openrouter"
    ),
}
MAKERS = {name: provider.client for name, provider in CATALOG.items()}
MAKERS["scripted"] = "parcelrun.players.reader:make_player"
MAKERS[OUTSIDE] = "parcelrun.plugins.outside:OutsideAgent"
# The providers that can serve a helper model.
HELPERS = {
    "openai": "parcelrun.models.openai:OpenAIHelper",
    "openai-compatible": "parcelrun.models.compatible:CompatibleHelper",
    "openrouter": "parcelrun.models.compatible:OpenRouterHelper",
    "anthropic": "parcelrun.models.anthropic:AnthropicHelper",
}
MOCK_TEXT = "Nothing to note."
MOCK_DIMENSIONS = 1536
CHARS_PER_TOKEN = 4


def maker_of(settings: ModelSettings) -> str:
    """What builds this model, as module:name. Raises BadInput for an unknown provider."""
    provider = settings.provider
    if provider not in MAKERS and ":" not in provider:
        raise BadInput(f"Unknown provider '{provider}'; {suggestion(provider, list(MAKERS))}")
    return MAKERS.get(provider, provider)


def make_model(settings: ModelSettings) -> Model:
    """Build a model. Its SDK is imported only now. Raises BadInput."""
    model: Model = load_class(maker_of(settings))(settings)
    return model


def has_workspace(settings: ModelSettings) -> bool:
    """Whether this is an outside agent, or a plug-in that calls helper models. It is not built."""
    return settings.is_outside or (":" in settings.provider and uses_workspace(settings.provider))


def make_helper(settings: ModelSettings) -> Model:
    """Build a helper model. A scripted one is the mock of the free checks."""
    if settings.provider == "scripted":
        return MockModel(settings)
    helper: Model = load_class(HELPERS[settings.provider])(settings)
    return helper


def key_variable(settings: ModelSettings) -> str | None:
    """The environment variable that holds a model's key, if it needs one."""
    if settings.api_key_env or settings.provider not in CATALOG:
        return settings.api_key_env
    return CATALOG[settings.provider].key_variable


def read_key(settings: ModelSettings) -> str | None:
    """The model's key from the environment, or None if it needs none. Raises BadInput."""
    return key_in(key_variable(settings), settings.name)


def key_variables(conditions: Iterable[PlannedCondition]) -> set[str]:
    """The variables that hold the keys of these conditions' models, helpers and services."""
    variables = []
    for condition in conditions:
        variables.append(key_variable(condition.model))
        variables += [key_variable(helper.model) for helper in condition.helpers.values()]
        variables.append(condition.services.api_key_env if condition.services else None)
    return set(filter(None, variables))


def key_in(variable: str | None, owner: str) -> str | None:
    """The key in an environment variable, if one is named. Raises BadInput."""
    if variable is None:
        return None
    key = os.environ.get(variable, "").strip()
    if not key:
        raise BadInput(
            f"The environment variable {variable} is not set. Export the key for {owner} in it."
        )
    if not (key.isascii() and key.isprintable()):
        raise BadInput(f"The key in {variable} holds a character that no key has. Paste it again.")
    return key


def check_model(settings: ModelSettings) -> None:
    """Raise unless the key is set, the settings fit, and any `base_url` takes a connection."""
    make_model(settings)  # reads the key and the settings, and sends nothing
    url = urlsplit(settings.base_url or "")
    if not url.hostname:
        return
    proxies = urllib.request.getproxies()
    has_proxy = url.scheme in proxies or "all" in proxies
    if has_proxy and not urllib.request.proxy_bypass(url.hostname):
        return
    require_listener(*address_of(url.geturl()), f"No server answers at {settings.base_url}")


def check_services(services: Services) -> None:
    """Raise unless a memory's key is set, and each of its servers takes a connection."""
    key_in(services.api_key_env, "the memory service")
    for url in services.urls:
        require_listener(*address_of(url), f"No memory service answers at {url}")


def require_listener(host: str, port: int, complaint: str) -> None:
    """Raise CheckFailed with this complaint unless the port takes a connection."""
    try:
        socket.create_connection((host, port), timeout=5).close()
    except (OSError, OverflowError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise CheckFailed(f"{complaint} ({cause}). Start it, or correct the address.") from error


class MockModel:
    """The helper model of the free checks. Its vectors count words, and its chats say nothing."""

    def __init__(self, settings: ModelSettings) -> None:
        self.sent: Json = {"model": settings.name}
        self._name = settings.name

    def ask(self, request: Request, seed: int) -> Response:
        """Answer one call, and count its tokens by their length."""
        assert isinstance(request, HelperRequest)
        tokens = len(request.text) // CHARS_PER_TOKEN
        if request.path == EMBEDDINGS:
            body = embeddings(self._name, request.body)
            return Response(usage=Usage(input=tokens, output=0), raw=compact(body))
        message = _mock_message(request)
        text = compact(message)
        usage = Usage(input=tokens, output=len(text) // CHARS_PER_TOKEN)
        body = reply_in(request.path, self._name, message)
        return Response(text=text, usage=usage, raw=compact(body))


def completion(model: str, message: dict[str, Any], ending: str = "stop") -> dict[str, Any]:
    """The body of a chat's reply."""
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": ending}
    return {"id": "none", "object": "chat.completion", "model": model, "choices": [choice]}


def reply_in(path: str, model: str, message: dict[str, Any]) -> dict[str, Any]:
    """The body of a reply in this path's format, from a chat's message: a text or tool calls."""
    if path == CHAT:
        return completion(model, message)
    text = message.get("content")
    calls = items(message, "tool_calls")
    reply: dict[str, Any] = {"id": "none", "model": model}
    parts = []
    if path == MESSAGES:
        for call in calls:
            function = call["function"]
            use = {"name": function["name"], "input": json.loads(function["arguments"])}
            parts.append({"type": "tool_use", "id": call["id"], **use})
        reply |= {"type": "message", "role": "assistant", "stop_reason": "end_turn"}
        reply["usage"] = {"input_tokens": 0, "output_tokens": 0}  # its clients need one
        if calls:
            return reply | {"content": parts, "stop_reason": "tool_use"}
        return reply | {"content": [{"type": "text", "text": text}]}
    for call in calls:
        ids = {"id": f"fc_{call['id']}", "call_id": call["id"]}
        parts.append({"type": "function_call", **ids, **call["function"]})
    if not calls:
        said: Json = {"type": "output_text", "text": text, "annotations": []}
        parts.append({"type": "message", "id": "msg", "role": "assistant", "content": [said]})
    reply |= {"object": "response", "created_at": 0, "status": "completed"}
    return reply | {"output": parts}


def embeddings(model: str, asked: dict[str, Any]) -> dict[str, Any]:
    """The body of a reply with a vector for each input. Texts that share words lie close."""
    inputs = items(asked, "input") or [asked.get("input")]
    data = []
    for index, text in enumerate(inputs):
        vector = np.zeros(asked.get("dimensions") or MOCK_DIMENSIONS, "<f4")
        for word in re.findall(r"\w+", str(text).lower()) or [""]:
            vector[zlib.crc32(word.encode()) % len(vector)] = 1
        vector /= np.linalg.norm(vector)
        is_packed = asked.get("encoding_format") == "base64"
        embedding = b64encode(vector.tobytes()).decode() if is_packed else vector.tolist()
        data.append({"object": "embedding", "index": index, "embedding": embedding})
    return {"object": "list", "model": model, "data": data}


def _mock_message(request: HelperRequest) -> dict[str, Any]:
    """A call of the simplest tool if one is required, JSON if that is, or else a sentence."""
    schemas = {}
    for tool in request.required_tools:
        schemas[dig(tool, "name")] = dig(tool, "parameters") or dig(tool, "input_schema")
    if schemas:
        name = min(schemas, key=lambda name: len(items(schemas[name], "required")))
        function = {"name": name, "arguments": json.dumps(example_of(schemas[name], MOCK_TEXT))}
        return {"tool_calls": [{"id": "call", "type": "function", "function": function}]}
    if form := request.json_format:
        return {"content": json.dumps(example_of(dig(form, "schema"), MOCK_TEXT))}
    return {"content": MOCK_TEXT}
