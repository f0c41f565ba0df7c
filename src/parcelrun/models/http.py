"""What all HTTP providers share: one request a call, read from the raw body.

A provider's SDK may send the request. Its parsed result is not used, since the SDKs hide error
bodies and turn missing counts into zeros. No API tells what schema or output limit it takes, so
each is relaxed, a step at a time, when a server refuses it.
"""

import json
import os
import re
import ssl
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import httpx2

from parcelrun import limits
from parcelrun.errors import BadInput
from parcelrun.evidence.events import MODEL_OUTCOMES, Json, Outcome, Usage, compact
from parcelrun.manifest.model import (
    PLAIN_OUTPUT_TOKENS,
    THINKING_OUTPUT_TOKENS,
    URL_VARIABLES,
    ModelSettings,
)
from parcelrun.models.cost import Markers, maker_of_model, system_sent, takes_markers
from parcelrun.models.errors import (
    BAD_REQUESTS,
    OUTPUT_LIMIT,
    TOO_LONG,
    classify,
    named_limit,
    redact,
    requested_wait,
)
from parcelrun.models.protocol import (
    EMBEDDINGS,
    HelperRequest,
    Part,
    Request,
    Response,
    count,
    dig,
    is_stream,
    items,
    parse_json,
    read_body,
    string,
    tool_calls,
)
from parcelrun.models.registry import read_key, reply_in

LENGTH_KEYWORDS = frozenset({"maxItems", "maxLength"})
OUTPUT_LIMITS = {"max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens"}
# These would change the question, or make the reply unreadable or its price wrong.
RESERVED = frozenset(
    {"model", "messages", "contents", "system", "systemInstruction", "response_format", "provider"}
    | OUTPUT_LIMITS
    | {"stream", "n", "candidateCount", "tools", "models"}
)
MERGED = frozenset({"generationConfig", "output_config", "reasoning", "text"})  # with other fields
# Of a helper call, only the manifest sets these. A library's defaults do not suit every model.
OVERRULED = frozenset(
    {"temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty"}
    | {"service_tier", "speed", "inference_geo"}
    | OUTPUT_LIMITS
)
THINKING = re.compile(r"\A.*</think>", re.S)
ERROR_FIELDS = {"error", "code", "message", "status", "type", "detail"}
FENCED = re.compile(r"```\w*(.*?)```", re.S)
ORDINARY_TIERS = frozenset(
    {"default", "standard", "standard_only", "auto", "on_demand", "unspecified"}
)
CERTIFICATE_PLACES = ("SSL_CERT_FILE", "SSL_CERT_DIR")
AMPLE_ROOM = 8192  # tokens; a reply that is cut off after this many has run on by itself
# Tokens; the usual limits at which a server stops a reply without having refused ours.
SERVER_LIMITS = (128, 256, 500, 512, 1000, 1024, 2000, 2048, 4000, 4096, 8000, 8192, 16000, 16384)
FinishReasons = Mapping[Outcome, tuple[str, ...]]  # in lower case; "" where a server gives none


class HttpModel(ABC):
    """A model behind HTTP. A provider fills in `parameters`, `send` and `interpret`."""

    unsupported: tuple[str, ...] = ()  # settings that this provider cannot take
    length_keywords = LENGTH_KEYWORDS  # those that its schemas may hold
    url: str | None = None  # the provider's public server
    most_bytes = limits.RESPONSE_BYTES  # in a reply
    finish_reasons: FinishReasons

    def __init__(self, settings: ModelSettings) -> None:
        _check_settings(settings, self.unsupported)
        self.settings = settings
        self.key = read_key(settings)
        self.base_url = _base_url(settings, self.url)
        self.enforce_schema = settings.enforce_schema
        self.output_tokens = settings.max_output_tokens
        self.timeout = httpx2.Timeout(settings.timeout_seconds, connect=10)
        self.http = self._open_client()
        self._markers = Markers()
        self._accepted_schemas: set[str] = set()
        self._squeezed = False  # the output limit was lowered to fit a context
        self._deadline = 0.0
        self._reply: httpx2.Response | None = None

    @abstractmethod
    def parameters(self) -> dict[str, Any]:
        """The request's fields other than the prompt and the schema."""

    @abstractmethod
    def send(self, request: Request) -> None:
        """Send once, through `self.http`."""

    @abstractmethod
    def interpret(self, body: Any) -> Response:
        """Read any JSON value. `outcome` is "lost" if it is not this provider's reply."""

    @property
    def sent(self) -> Json:
        """The settings that go with the next request, for the record."""
        return self.parameters() | {"enforce_schema": self.enforce_schema}

    def ask(self, request: Request, seed: int) -> Response:
        """Make exactly one attempt. A fault is an outcome, not an exception."""
        self._reply = None
        self._deadline = time.monotonic() + self.settings.timeout_seconds
        try:
            self.send(request)
        except Exception as error:  # each SDK has its own classes; the wire has the facts
            if self._reply is None:
                return self._unanswered(error)
        assert self._reply is not None
        return self._read(self._reply, request)

    def system_prompt(self, request: Request) -> str:
        """The system prompt to send now, so that the schema is shown once."""
        return system_sent(request, self.settings, self.enforce_schema)

    def schema(self, request: Request) -> Json:
        """The request's schema, without the limits that this server refuses. Calls share it."""
        return _trimmed(request.schema, self.length_keywords)

    def message(self, request: Request, block: Callable[[Part], Json], marker: Json) -> list[Json]:
        """The user's message as blocks, split and marked as far as this model's cache needs."""
        if maker_of_model(self.settings) is None:  # some servers read only the first text
            return list(map(block, request.plain_parts))
        if not takes_markers(self.settings):
            return list(map(block, request.joined_parts))
        blocks = list(map(block, request.parts))
        for position in self._markers.place(request):
            blocks[position] |= marker
        return blocks

    def ended(self, response: Response, reason: str | None) -> Response:
        """The response, with the outcome of its finish reason. An unknown one pauses the study."""
        outcome: Outcome = "denied"
        for meaning, reasons in self.finish_reasons.items():
            if (reason or "").lower() in reasons:
                outcome = meaning
        if outcome in MODEL_OUTCOMES:
            return replace(response, outcome=outcome)
        error = f"The server ended the reply with '{reason}'."
        return replace(response, outcome=outcome, error=error)

    def change_limit(self, error: str) -> bool:
        """Lower the default output limit if this error refuses it. Returns whether it did."""
        names_it = OUTPUT_LIMIT.search(error) or str(self.output_tokens) in error
        is_default = self.settings.max_output_tokens == THINKING_OUTPUT_TOKENS
        halved = max(self.output_tokens // 2, PLAIN_OUTPUT_TOKENS)
        lower = named_limit(error, self.output_tokens) or halved
        if not (names_it and is_default and lower < self.output_tokens):
            return False
        self.output_tokens = lower
        self._squeezed = bool(TOO_LONG.search(error))
        return True

    def _open_client(self) -> httpx2.Client:
        """The HTTP client, which reads its proxy and certificates from the environment."""
        proxy = "The proxy in ALL_PROXY, HTTPS_PROXY or HTTP_PROXY"
        try:
            return httpx2.Client(
                timeout=self.timeout,
                verify=_certificates(*map(os.getenv, CERTIFICATE_PLACES)),
                headers={"Accept-Encoding": "identity"},  # so that the size limit means something
                event_hooks={"response": [self._capture]},
            )
        except ImportError:
            raise BadInput(
                f"{proxy} is a SOCKS proxy. Run `pip install socksio`, or unset the variable."
            ) from None
        except (ValueError, httpx2.InvalidURL):  # its text may hold a password
            raise BadInput(
                f"{proxy} is not an http://, https:// or socks5:// URL, or NO_PROXY is malformed."
            ) from None
        except OSError as error:
            raise BadInput(
                f"The certificates in SSL_CERT_FILE or SSL_CERT_DIR cannot be read "
                f"({error.strerror}). Correct the variable, or unset it."
            ) from None

    def _capture(self, response: httpx2.Response) -> None:
        """Keep the raw reply before the SDK sees it."""
        response.stream = _BoundedStream(response.stream, self._deadline, self.most_bytes)
        response.read()
        self._reply = response

    def _unanswered(self, error: Exception) -> Response:
        """The response for a call that got no HTTP reply."""
        cause: BaseException = error
        if not isinstance(error, httpx2.HTTPError):  # an SDK has wrapped it
            cause = error.__cause__ or error
        outcome: Outcome = "lost"
        if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
            is_lasting = str(cause).startswith(("403", "407")) or "CERTIFICATE" in str(cause)
            outcome = "denied" if is_lasting else "unreachable"
        elif isinstance(cause, TypeError | ValueError):
            outcome = "denied"  # the SDK would not build the request
        return Response(outcome=outcome, error=redact(f"{type(cause).__name__}: {cause}", self.key))

    def _read(self, reply: httpx2.Response, request: Request) -> Response:
        """The response for an HTTP reply, whether it holds an answer or an error."""
        raw = redact(reply.content.decode(errors="replace"), self.key)
        body = read_body(raw)
        response = _without_placeholders(self.interpret(body))
        response = replace(response, status=reply.status_code, raw=raw)
        error = dig(body, "error") or dig(body, "choices", 0, "error")
        if reply.is_success and not error:
            self._accepted_schemas.add(request.schema)
            return self._with_hidden_fault(response)
        code = reply.status_code
        if reply.is_success:  # a gateway passed the error on under its own 200
            code = count(error, "code") or 500
        wait = requested_wait(reply.headers, raw)
        outcome = self._relax_request(classify(code, raw, wait), code, raw, request)
        message = redact(_error_message(error) or raw, self.key)
        return replace(
            response, text=None, outcome=outcome, error=f"HTTP {code}: {message}", retry_after=wait
        )

    def _relax_request(self, outcome: Outcome, code: int, error: str, request: Request) -> Outcome:
        """An error's outcome, once any limit that it refuses has been relaxed for the next try."""
        if outcome == "schema_unsupported":
            if request.schema in self._accepted_schemas:
                return "busy"  # the server has taken this schema before
            if not self.enforce_schema:
                return "busy" if code == 500 else "denied"
            # The length limits go first. If there are none, the schema does.
            refused = self.schema(request)
            self.length_keywords = frozenset()
            self.enforce_schema = self.schema(request) != refused
            return outcome
        is_refusal = outcome in ("denied", "context_overflow")
        if is_refusal and code in (*BAD_REQUESTS, 429) and self.change_limit(error):
            return "limit_unsupported"
        return outcome

    def _with_hidden_fault(self, response: Response) -> Response:
        """A reply, or the fault that it hides under a status of success."""
        output = response.usage.output or 0
        # Thinking that uses up the limit may end with no reason given, or with no reply at all.
        is_spent = not response.text and output >= 0.98 * self.output_tokens
        if is_spent and response.outcome in ("answered", "lost"):
            response = replace(response, outcome="truncated", error=None)
        if response.outcome == "lost" and response.error is None:
            start = (response.raw or "")[:200]
            if is_stream(start):
                return replace(response, error="The server broke its stream off.")
            return replace(response, error=f"not a reply from {self.settings.provider}: {start}")
        if response.outcome == "answered" and not (response.text or response.usage.output):
            return replace(response, outcome="lost", error="The server generated nothing.")
        if response.outcome == "truncated" and self._lacked_room(response.usage):
            full = "The reply was cut off because it filled the context window."
            return replace(response, outcome="context_overflow", error=full)
        is_servers_limit = output in SERVER_LIMITS and output < 0.9 * self.output_tokens
        if response.outcome == "truncated" and is_servers_limit:
            short = f"The server has its own output limit of {output:,} tokens."
            return replace(response, outcome="denied", error=short)
        if response.outcome == "truncated" and self.output_tokens < self.settings.max_output_tokens:
            lowered = (
                f"The reply was cut off at {self.output_tokens:,} tokens, to which "
                "max_output_tokens was lowered because the server refused more."
            )
            return replace(response, outcome="denied", error=lowered)
        options = self.settings.options
        in_options = options.get("service_tier") or options.get("serviceTier")
        asked = str(self.settings.service_tier or in_options or "default").lower()
        tier = (response.service_tier or asked).lower()
        if tier != asked and not {tier, asked} <= ORDINARY_TIERS:
            return replace(response, off_price=f"the service tier {tier}")
        return response

    def _lacked_room(self, usage: Usage) -> bool:
        """Whether the server's context cut a reply off, before the study's own limit could."""
        if usage.input is None or usage.output is None:
            return False
        # A provider may count a few tokens short of the limit.
        if usage.output >= min(AMPLE_ROOM, 0.9 * self.settings.max_output_tokens):
            return False
        # A context's size is a round number, give or take a few tokens.
        tokens = usage.input + usage.output
        is_round = (tokens + 4) % 256 <= 8 or (tokens + 4) % 1000 <= 8
        return self._squeezed or (tokens >= 2000 and is_round)


class Helper(HttpModel):
    """Passes a plug-in's call on to a helper model. A provider fills in `forward`."""

    most_bytes = limits.HELPER_BYTES
    path: str  # of the call in flight

    @abstractmethod
    def forward(self, body: dict[str, Any], headers: dict[str, str]) -> None:
        """Send a plug-in's body once, with the manifest's settings."""

    def send(self, request: Request) -> None:
        """Post the plug-in's body, without the settings that are the manifest's to give."""
        assert isinstance(request, HelperRequest)
        self.path = request.path
        body = {name: value for name, value in request.body.items() if name not in OVERRULED}
        self.forward(body, request.headers)

    def ask(self, request: Request, seed: int) -> Response:
        """Make one attempt. An answer that cannot be what was asked for says why in `error`.

        A content filter's error becomes an empty reply, so play goes on.
        """
        assert isinstance(request, HelperRequest)
        response = super().ask(request, seed)
        if response.outcome == "answered":
            return replace(response, error=_flaw(request, response))
        if response.outcome != "refused" or not response.error:
            return response
        if self.path == EMBEDDINGS:
            return replace(response, outcome="denied")
        empty = reply_in(self.path, self.settings.name, {"content": ""})
        return replace(response, raw=compact(empty))

    def interpret(self, body: Any) -> Response:
        """Read the counts, and the text with any tool calls. Vectors are left in the body."""
        response = super().interpret(body)  # type: ignore[safe-super]
        if self.path == EMBEDDINGS:
            if dig(body, "data") is None:
                return replace(response, outcome="lost")
            usage = response.usage.model_copy(update={"output": 0})
            return replace(response, outcome="answered", text=None, usage=usage)
        lines = [response.text] if response.text else []
        return replace(response, text="\n".join(lines + tool_calls(body)))

    def _relax_request(self, outcome: Outcome, code: int, error: str, request: Request) -> Outcome:
        """The plug-in's schema and format are its own, so only the output limit gives way."""
        if outcome == "schema_unsupported":
            return "busy" if code == 500 else "denied"
        if self.path == EMBEDDINGS:
            return outcome
        return HttpModel._relax_request(self, outcome, code, error, request)

    def _with_hidden_fault(self, response: Response) -> Response:
        """Embeddings come with no text, which in a chat is a fault."""
        if self.path == EMBEDDINGS and response.outcome == "answered":
            return response
        return super()._with_hidden_fault(response)


def _flaw(request: HelperRequest, response: Response) -> str | None:
    """Why a helper's answer cannot be what was asked for. Null if it can."""
    body = read_body(response.raw or "")
    if request.path == EMBEDDINGS:
        vectors = [dig(item, "embedding") for item in items(body, "data")]
        if vectors and all(map(_is_vector, vectors)):
            return None
        return "the reply lacks its vectors"
    if tool_calls(body):
        return None
    text = THINKING.sub("", response.text or "").strip()
    if not text:
        return "the reply is empty"
    if request.required_tools:
        return "the reply holds no tool call, though one was required"
    # Libraries look for JSON in a fence, and between the outermost braces.
    places = [text, *FENCED.findall(text), text[text.find("{") : text.rfind("}") + 1]]
    has_json = any(_is_answer(parse_json(place)) for place in places)
    if request.json_format and not has_json:
        return "the reply holds no JSON answer, though that was asked for"
    return None


def _is_vector(value: Any) -> bool:
    """Whether this is a list of numbers, or their bytes in base64, and not all zeros."""
    if isinstance(value, str):
        return bool(value.strip("A="))
    return isinstance(value, list) and any(value)


def _is_answer(value: Any) -> bool:
    """Whether this is a JSON list or object, and not the error of a gateway."""
    if not isinstance(value, dict):
        return isinstance(value, list)
    is_error = value.get("error") or {"code", "message"} <= value.keys()
    return not (is_error and value.keys() <= ERROR_FIELDS)


def overlaid(body: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    """A request's body with these fields, which win. Groups of settings are merged."""
    merged = body | fields
    for name in MERGED.intersection(fields):
        if isinstance(body.get(name), dict):
            merged[name] = body[name] | fields[name]
    return merged


@lru_cache(maxsize=16)
def _trimmed(schema: str, kept: frozenset[str]) -> Json:
    """A schema with no length keywords but these."""

    def trim(node: Json) -> Json:
        for keyword in LENGTH_KEYWORDS - kept:
            if isinstance(node.get(keyword), int):  # not a property of that name
                del node[keyword]
        return node

    trimmed: Json = json.loads(schema, object_hook=trim)
    return trimmed


def _without_placeholders(response: Response) -> Response:
    """The response, with null for each count of 0 that cannot be true."""
    if response.usage.input == 0:
        return replace(response, usage=Usage(), cost=response.cost or None)
    if response.usage.output == 0 and response.text:
        return replace(response, usage=response.usage.model_copy(update={"output": None}))
    return response


def _error_message(error: Any) -> str | None:
    """An error's message, with its code and the cause that OpenRouter gives apart."""
    message = string(error, "message")
    if message is None:
        return None
    if code := string(error, "code"):
        message += f" ({code})"
    if metadata := dig(error, "metadata"):
        message += f" {json.dumps(metadata)}"
    return message


def _base_url(settings: ModelSettings, public: str | None) -> str:
    """Where calls go. Raises BadInput if the environment suggests that the key is a gateway's."""
    if settings.base_url:
        return settings.base_url
    assert public
    variable = URL_VARIABLES.get(settings.provider, "")
    if os.environ.get(variable, "").strip().rstrip("/") not in ("", public):
        raise BadInput(
            f"{variable} is set, but {settings.name} has no base_url, so its key would go to "
            f"{public}. Write the server that you mean as base_url, or unset {variable}."
        )
    return public


def _check_settings(settings: ModelSettings, unsupported: tuple[str, ...]) -> None:
    """Refuse a setting that the provider lacks, and an option that Parcelrun must control."""
    for name in unsupported:
        if getattr(settings, name) is not None:
            raise BadInput(f"{settings.provider} has no setting '{name}'. Remove it.")
    keys = set(settings.options)
    for value in settings.options.values():
        if isinstance(value, dict):
            keys.update(value)
    if reserved := RESERVED & keys:
        raise BadInput(f"Parcelrun sets '{min(reserved)}' itself. Remove it from options.")
    for name in MERGED.intersection(settings.options):
        if not isinstance(settings.options[name], dict):
            raise BadInput(f"options.{name} must hold keys and values.")


@lru_cache(maxsize=1)
def _certificates(*_places: str | None) -> ssl.SSLContext:
    """The certificates to trust. The places only key the cache: the library reads them itself."""
    return httpx2.create_ssl_context()


# Loading them takes as long as ten decisions. Done on import, the fork server does it for every
# trial. If it fails, opening a client says why.
with suppress(OSError):
    _certificates(*map(os.getenv, CERTIFICATE_PLACES))


class _BoundedStream(httpx2.SyncByteStream):
    """A body that may neither grow nor trickle without end."""

    def __init__(self, stream: Any, deadline: float, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._stream = stream
        self._deadline = deadline

    def __iter__(self) -> Iterator[bytes]:
        size = 0
        for chunk in self._stream:
            size += len(chunk)
            if size > self._most_bytes:
                raise httpx2.ReadError(f"over the limit of {self._most_bytes:,} bytes")
            if time.monotonic() > self._deadline:
                raise httpx2.ReadTimeout("timed out")
            yield chunk

    def close(self) -> None:
        """Close the connection's own stream."""
        self._stream.close()
