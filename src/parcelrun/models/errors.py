"""What can go wrong with a call, and what follows: a retry, or a pause that names the fix.

Two faults hide behind a successful reply: another model answered, or the prompt was truncated.
"""

import os
import re
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path
from time import time

from parcelrun.errors import Halted
from parcelrun.evidence.events import CallFinished, Outcome, spellings
from parcelrun.evidence.trace import CallLog
from parcelrun.manifest.model import SHORTEST_SECRET
from parcelrun.models.protocol import Request, Response

MAX_WAIT = 900.0  # seconds; told to wait longer, the study pauses
GATEWAY_TIMEOUTS = (504, 524, 598)  # the model may have gone on, and billed the call
BAD_REQUESTS = (400, 413, 422, 500, 501)  # local servers use 500 for these too
TRANSIENT = ("busy", "lost", "unreachable")
RESENT = ("schema_unsupported", "limit_unsupported")  # at once, with relaxed limits
MOST_RESENDS = 8
CROWDED = (402, 429, 503, 529)  # statuses that speak of the server, never of the request
# A crowded server that names its wait gets this much patience for each retry of the study's.
WAITS_A_RETRY = 6
SECONDS_A_RETRY = 60
NO_CAPACITY = (408, 429, 503)  # how the flex tier turns a call away, at no cost
FLEX_SECONDS_A_RETRY = 720  # of waiting for capacity: an hour by default

SMALLEST_CONTEXT = 1024  # tokens; a count that falls below it has left out a cached part
FALL = 0.75  # of the count that earlier requests lead us to expect
GROWTH = 200  # bytes of text, which no tokenizer takes for nothing
MOST_BYTES_A_TOKEN = 10  # real text has 3 to 5
Kind = tuple[str, int | None]  # a system prompt and a number of pictures, or null for any number

# What the name of a model states.
RELEASE = re.compile(r"[-@:](\d{8}|\d{4}-\d\d-\d\d|00\d)$")
DECORATION = re.compile(r"^[\w-]+/|[-:]latest$")
FAMILY = re.compile(
    r"(gpt|claude|gemini|gemma|qwen|llama|llava|mistral|pixtral|grok|glm|kimi|internvl|smolvlm)"
)
VERSION = re.compile(r"(?<![\d.])\d\d?(?:[._-]\d(?![\db]))?(?![\db]|\.\d)")
GRADE = re.compile(
    r"(?<![a-z])(mini|nano|lite|flash|pro|haiku|sonnet|opus|fable|luna|terra|sol)(?![a-z])"
)
WORD = re.compile(r"[a-z]{3}")
PARAMETERS = re.compile(r"[\d.]+b(?![a-z])")

HOME = f"{Path.home()}{os.sep}"
ACCOUNT = re.compile(
    r"\b(org|proj|user|acct|account|wrkspc|team|sk)[-_](?=[\w*-]*[A-Z\d*])[\w*-]{4,}"
    r"|\b(projects?|project_number|accounts?|consumer)[/: ]+['`]?[\w-]*\d[\w-]{3,}"
    r"|\b[\da-fA-F]{8}(-?[\da-fA-F]{4}){3}-?[\da-fA-F]{12,}"
    r"|\b[\w.+-]{1,64}@[\w-]+\.[a-z][\w.]+"
)


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.I)


NO_ACCOUNT = _any_of(
    r"insufficient.(quota|credits|balance|funds)|spend(ing)?.(limit|cap)|usage limits",
    r"credit.balance|credits are depleted|billing_(not_active|hard_limit)",
    r"PerDay|per.day|daily (quota|limit)|PUP_LIMITED|access.(was.)?terminated",
    r"(account|organi[sz]ation|project)[^.]{0,40}(disabled|deactivated|suspended|not active)",
)
TOO_LONG = _any_of(
    r"context.(length|size|window|limit|overflow)|max(imum)?.model.len",
    r"(prompt|input) (is )?too long|input token count.*exceeds|max_new_tokens|n_ctx",
)
TOO_LARGE = _any_of(r"request too large")  # for a rate limit, so waiting cannot help
NO_VISION = _any_of(
    r"image.{0,40}(not|only) supported|not support.{0,20}(image|vision|multi.?modal)",
    r"not a (multi.?modal|vision)|mmproj|that support image|required for image input",
    r"unknown variant .image_url|at most 0 image",
)
TOO_MANY_PICTURES = _any_of(
    r"too (many|much) (input )?(image|media)|(at most|up to|more than|maximum of) [1-9]\d* image",
    r"(number|count) of (input )?images|image.(count|limit)|images? per (request|prompt|message)",
)
NEEDS_RESPONSES = _any_of(
    r"v1/responses|responses.(api|endpoint)|not a chat model|chatCompletion operation does not"
)
NO_MEMORY = _any_of(r"out of memory|more system memory|(failed|unable) to load model")
FILTERED = _any_of(
    r'"(content_filter|content_policy_violation|invalid_prompt)"',
    r"content (management|filtering) policy|input was flagged",
)
NO_SCHEMA = _any_of(
    r"response.?format|schema|output_config\.format|structured.output|grammar|guided.(json|dec)",
    r"maxItems|maxLength|initialize samplers|can handle the requested parameters",
)
TIMED_OUT = _any_of(r"timed.out|time.?out|deadline")
TRANSIENT_WORDING = _any_of(r"timed.out|temporarily unavailable|overloaded")
OUTPUT_LIMIT = _any_of(r"max.?(new.?|completion.?|output.?)?tokens", TOO_LARGE.pattern)

# From 1,000 up, and within a sentence: not part of a name or a date, nor an error's code.
TOKEN_COUNT = re.compile(
    r'(?<![\w."-])(?<!":)(?<!": )(\d{1,3},\d{3}|\d{4,6})(?![\w-])( .exclusive)?'
)

LARGER_CONTEXT = (
    "Give the server a larger context (llama.cpp: -c, which its parallel slots share; "
    "vLLM: --max-model-len; Ollama: OLLAMA_CONTEXT_LENGTH). "
    "It must hold the longest prompt and a reply, which may be as long as max_output_tokens."
)
# The first that matches a fault's message is its fix.
FIXES = {
    _any_of(r"^HTTP 407|^ProxyError"): (
        "Check the proxy's address, name and password in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY, "
        "or put the server in NO_PROXY."
    ),
    _any_of(r"CERTIFICATE_VERIFY"): "Name your network's certificates in SSL_CERT_FILE.",
    _any_of(NO_ACCOUNT.pattern, r"^HTTP 402"): (
        "Check the account's credit, quota and standing with the provider."
    ),
    _any_of(r"^The server has its own output limit"): (
        "Raise or remove it (llama.cpp: -n; Ollama: num_predict; vLLM: max_new_tokens). "
        "If you set max_output_tokens to that number, such a reply counts as the model's own."
    ),
    _any_of(r"^The reply was cut off at"): (
        "Resume to ask again. If that keeps happening, raise the server's limit, or start a new "
        "study with a lower reasoning_effort. If you set max_output_tokens to that number, such "
        "a reply counts as the model's own."
    ),
    _any_of(TOO_MANY_PICTURES.pattern, r"^HTTP 413"): (
        "A request holds more than the server takes. Raise its limit (vLLM: --limit-mm-per-prompt)"
        ", or start a new study with fewer pictures: lower context_decisions or memory_max_images."
    ),
    NEEDS_RESPONSES: "Call this model through the Responses API, or name another.",
    _any_of(r"over the limit of [\d,]+ bytes"): "The reply is too large. Ask for less in one call.",
    NO_VISION: "Serve a model that takes images, with its projector if it has one.",
    TOO_LONG: LARGER_CONTEXT,
    NO_MEMORY: "The server could not load or run the model. Free some memory, and read its log.",
    TOO_LARGE: "One request is more than the account or the gateway allows. Raise that limit.",
    OUTPUT_LIMIT: "Set max_output_tokens to a number that this model takes.",
    _any_of(r"^HTTP 40[13]|api.key"): "Check the key, and that it may use this model.",
    _any_of(r"^HTTP (3..|40[45])|^not a reply"): (
        "Check the model's name and base_url, and on OpenRouter its upstream."
    ),
    _any_of(r"^HTTP 429"): "Wait for the rate limit to pass, or use fewer --jobs.",
    _any_of(r"^HTTP 4(00|22)"): "Correct the setting that the server names.",
}


def classify(code: int, body: str, retry_after: float | None) -> Outcome:
    """The outcome of a call that got this HTTP error. An error that is not known pauses."""
    if code in GATEWAY_TIMEOUTS:
        return "lost"
    if NO_ACCOUNT.search(body) or TOO_LARGE.search(body) or (retry_after or 0) > MAX_WAIT:
        return "denied"
    if code in (400, 403) and FILTERED.search(body):
        return "refused"
    is_beyond_it = (
        NO_VISION.search(body) or TOO_MANY_PICTURES.search(body) or NO_MEMORY.search(body)
    )
    if code in BAD_REQUESTS and is_beyond_it:
        return "denied"
    if code >= 500 and TIMED_OUT.search(body):
        return "lost"
    if code in BAD_REQUESTS and TOO_LONG.search(body):
        return "context_overflow"
    if code == 400 and TRANSIENT_WORDING.search(body):
        return "busy"
    if code in (400, 404, 422, 500, 501) and NO_SCHEMA.search(body):
        return "schema_unsupported"
    if code in (408, 409, 429) or code >= 500:
        return "busy"
    # OpenRouter's 402 with Retry-After is a cap on calls in flight, not an empty account.
    if code == 402 and retry_after is not None:
        return "busy"
    return "denied"


def named_limit(error: str, refused: int) -> int | None:
    """The largest output limit that a server says it takes, when it refuses this one."""
    if TOO_LONG.search(error) or TOO_LARGE.search(error):
        return None  # its numbers hold the prompt too, which grows
    named = []
    for digits, exclusive in TOKEN_COUNT.findall(error):
        named.append(int(digits.replace(",", "")) - bool(exclusive))
    return max((limit for limit in named if limit < refused), default=None)


def requested_wait(headers: Mapping[str, str], body: str) -> float | None:
    """The seconds that a provider asks us to wait, by Retry-After or Gemini's retryDelay."""
    header = headers.get("retry-after", "")
    if re.fullmatch(r"\d+(\.\d+)?", header):
        return float(header)
    if date := parsedate_tz(header):
        return max(0.0, mktime_tz(date) - time())
    delay = re.search(r'"retryDelay":\s*"(\d+(\.\d+)?)s"', body)
    return float(delay[1]) if delay else None


def backoff(failures: int, retry_after: float | None, jitter: float) -> float:
    """Seconds before the next attempt. `jitter`, from 0 to 1, keeps parallel trials apart."""
    if retry_after is not None:
        return retry_after
    return min(60.0, 4.0 ** min(failures - 1, 3)) * (1 + jitter / 4)


class Retries:
    """Counts the faults of one request, since the study last began or resumed."""

    def __init__(self, allowed: int, is_flex: bool = False) -> None:
        self._allowed = allowed
        self._failures = 0
        self._resends = 0
        self._waits_left = allowed * WAITS_A_RETRY
        self._seconds_left = float(allowed * SECONDS_A_RETRY)
        self._turned_away = 0
        self._flex_seconds_left = float(allowed * FLEX_SECONDS_A_RETRY if is_flex else 0)

    @property
    def used_up(self) -> bool:
        """Whether the request has failed more often than it may be retried."""
        return self._failures > self._allowed

    def count(self, response: Response, seed: int) -> float:
        """Take in how a call ended. Returns the seconds to wait before any next try."""
        if response.outcome in RESENT:
            self._resends += 1
        if response.outcome not in TRANSIENT:
            return 0
        wait = response.retry_after
        jitter = seed % 100 / 100
        if response.status in NO_CAPACITY and self._flex_seconds_left > 0:
            self._turned_away += 1
            wait = max(1, backoff(self._turned_away, wait, jitter))
            self._flex_seconds_left -= wait
            return wait
        is_patient = response.status in CROWDED and self._waits_left > 0
        if is_patient and wait is not None and wait <= self._seconds_left:
            self._waits_left -= 1
            self._seconds_left -= wait
            return wait
        self._failures += 1
        if self.used_up:
            return 0
        return backoff(self._failures, wait, jitter)

    def may_pass(self, fault: CallFinished) -> bool:
        """Whether another try could end otherwise."""
        if fault.outcome in RESENT:
            return self._resends <= MOST_RESENDS
        return fault.outcome in TRANSIENT


def may_be_the_request(fault: CallFinished, is_flex: bool) -> bool:
    """Whether this fault could come from what was asked, and not from the server's state."""
    if is_flex and (fault.outcome == "lost" or fault.status in NO_CAPACITY):
        return False  # the call may only have stood in the queue
    return fault.outcome in ("busy", "lost") and fault.status not in CROWDED


def pause_for(fault: CallFinished) -> Halted:
    """The pause that a fault leads to, with its cause and its fix."""
    problem = fault.problem or f"The call ended as '{fault.outcome}'."
    if fault.outcome == "model_changed":
        return Halted(problem)
    if fault.outcome == "prompt_cut":
        return Halted(
            f"The server cut the prompt, so its reply is not used. {problem}\n{LARGER_CONTEXT}"
        )
    if fault.outcome in TRANSIENT:
        cause = "The model's server is down or busy."
        usual_fix = "Start it, or wait until it is back."
    else:
        cause = "A call was not accepted."
        usual_fix = "Look this up in the server's log or the provider's documentation."
    fix = next((fix for sign, fix in FIXES.items() if sign.search(problem)), usual_fix)
    return Halted(f"{cause} {problem}\n{fix}")


def same_model(one: str, other: str) -> bool:
    """Whether two served ids can mean one model, as an alias and its dated release do."""
    one = DECORATION.sub("", one.lower())
    other = DECORATION.sub("", other.lower())
    return one in (other, RELEASE.sub("", other)) or other == RELEASE.sub("", one)


def is_substitute(asked: str, served: str) -> bool:
    """Whether the served id plainly names another model than the one asked for.

    A deployment or a local file can have any name, so only what both names state is compared.
    """
    asked = RELEASE.sub("", asked.lower()).rpartition("/")[2]
    served = RELEASE.sub("", served.lower()).rpartition("/")[2]
    if not (FAMILY.search(asked) and FAMILY.search(served)):
        return False
    if not set(FAMILY.findall(asked)) & set(FAMILY.findall(served)):
        return True
    for trait in (VERSION, PARAMETERS):
        wanted = _digits(trait, asked)
        found = _digits(trait, served)
        if wanted and found and wanted != found:
            return True
    # They may also differ as a mini does from a pro, or from the plain model.
    asked_grade = set(GRADE.findall(asked))
    served_grade = set(GRADE.findall(served))
    if not asked_grade and not VERSION.search(asked):
        return False
    if not served_grade and WORD.search(FAMILY.sub("", served)):
        return False  # a word that we do not know may stand for any grade
    return asked_grade != served_grade


def _digits(trait: re.Pattern[str], name: str) -> str | None:
    """The digits of a name's trait, equal for 4.5 and 4-5, and for 4 and 4.0."""
    found = trait.search(name)
    return found and re.sub(r"[._-]0$|\D", "", found[0])


@dataclass(frozen=True)
class _Count:
    """What was sent, in bytes, and the tokens that the server counted in it."""

    text: int
    whole: int  # with the pictures, which a gateway may count by their size
    pictures: int
    tokens: int


class TruncationWatcher:
    """Notices a server that silently truncates prompts, from the input tokens that it reports.

    Tokenizers differ, so a count is compared only with one model's counts for like requests.
    """

    def __init__(self, past: CallLog, helper: str | None = None) -> None:
        self._recent: dict[Kind, deque[_Count]] = defaultdict(lambda: deque(maxlen=2))
        self._level_from: dict[Kind, _Count] = {}  # the shortest with the last count
        self._seen: set[int] = set()
        self._truncated_at: dict[str, int] = {}  # by prompt, so that a resume mends nothing
        for call in past.calls_to(helper):
            if call.finished and call.finished.usage.input:
                self._seen.add(call.finished.usage.input)
                if call.finished.outcome == "prompt_cut":
                    self._truncated_at[call.started.prompt_sha256] = call.finished.usage.input

    def evidence(self, request: Request, tokens: int | None) -> str | None:
        """Take in a call's count. Returns any sign that its prompt was truncated."""
        if not tokens:
            return None
        if tokens <= self._truncated_at.get(request.sha256, 0):
            return f"It still counts only {tokens:,} input tokens."
        text = len(request.system.encode()) + len(request.text.encode())
        whole = text + sum(len(image.png) for image in request.images)
        count = _Count(text, whole, len(request.images), tokens)
        # Memory can add a picture to each request, so that no two have the same number.
        kinds: list[Kind] = [(request.system, count.pictures), (request.system, None)]
        for kind in kinds:
            recent = self._recent[kind]
            if _fell(recent, count):
                return f"Its count of input tokens fell from {recent[-1].tokens:,} to {tokens:,}."
            if self._stuck(self._level_from.get(kind, count), count):
                return f"Its count of input tokens stays at {tokens:,} while the prompt grows."
        for kind in kinds:
            level = self._level_from.get(kind)
            if level is None or level.tokens != tokens or text < level.text:
                self._level_from[kind] = count
            self._recent[kind].append(count)
        self._seen.add(tokens)
        return None

    def _stuck(self, level: _Count, count: _Count) -> bool:
        """Whether the count has stayed at its level, though the request has grown."""
        growth = min(count.text - level.text, count.whole - level.whole)
        if count.tokens != level.tokens or growth < GROWTH or count.pictures < level.pictures:
            return False
        if min(self._seen) < count.tokens:
            return True
        # A count that has never moved may be a placeholder, so it takes more as a sign.
        is_too_few = count.text > count.tokens * MOST_BYTES_A_TOKEN
        is_a_context = count.tokens % SMALLEST_CONTEXT < 8
        return count.tokens >= SMALLEST_CONTEXT and (is_too_few or is_a_context)


def _fell(recent: deque[_Count], count: _Count) -> bool:
    """Whether a count is far below both of the last two. One alone may be a cache's first miss."""
    if len(recent) < 2 or count.tokens < SMALLEST_CONTEXT:
        return False
    for earlier in recent:
        if count.pictures < earlier.pictures:
            return False
        share = min(1, count.text / earlier.text, count.whole / earlier.whole)
        if share < FALL or count.tokens >= FALL * share * earlier.tokens:
            return False
    return True


def without_account(message: str) -> str:
    """A provider's error message without the ids of the account, since the trace is published."""
    return ACCOUNT.sub("[account]", message)


def redact(text: str, key: str | None) -> str:
    """The text without the key, in any of its spellings, and without the user's home folder."""
    if key and len(key) >= SHORTEST_SECRET:
        for form in spellings(key):
            text = text.replace(form, "[key]")
    # A local server names its model by its file, and the record is published.
    if len(HOME) >= SHORTEST_SECRET:
        text = text.replace(HOME, f"~{os.sep}")
    return text
