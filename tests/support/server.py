"""A loopback model server that speaks each provider's wire format and keeps its own ledger."""

import json
import re
import sys
import threading
import time
from base64 import urlsafe_b64decode
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from parcelrun.manifest.model import ModelSettings
from parcelrun.models.protocol import Request, Screenshot
from parcelrun.players.reader import make_player

SEEN = {"screen": "menu", "landmarks": [], "change": "", "place": "", "certainty": "high"}
# A valid reply under `window`.
REPLY = {
    "observation": SEEN,
    "goal": "",
    "completed_milestones": [],
    "reason": "",
    "action": "WAIT",
}
LABEL = re.compile(r"Screenshot \d+, from memory:|(A recent|The current) screenshot:")
ANTHROPIC_ENDINGS = {"stop": "end_turn", "length": "max_tokens", "content_filter": "refusal"}
GEMINI_ENDINGS = {"stop": "STOP", "length": "CONTINUATION", "content_filter": "SAFETY"}


@dataclass
class Answer:
    """What the server does with one call. By default, a scripted player answers it."""

    text: str | None = None
    status: int = 200
    body: object = None  # replaces the whole reply; bytes are sent as they are
    headers: dict = field(default_factory=dict)
    finish: str = "stop"
    model: str = "served-1"
    usage: dict | None = None
    delay: float = 0
    drop: bool = False


@dataclass
class Seen:
    path: str
    headers: dict
    body: dict
    tokens: tuple[int, int] = (0, 0)  # billed, in and out


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, script=lambda number, body: Answer(), player="reader"):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.ledger, self.lock = script, [], threading.Lock()
        self.player = make_player(ModelSettings(provider="scripted", name=player))
        self.root = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.root}/v1"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    def model(self, **settings):
        price = {"input": 1.0, "output": 4.0}
        given = {"provider": "openai-compatible", "name": "my-vlm", "base_url": self.url}
        return given | {"price": price, "max_output_tokens": 4096} | settings


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        size = int(self.headers["Content-Length"])
        if len(data := self.rfile.read(size)) < size:
            return
        seen = Seen(self.path, {k.lower(): v for k, v in self.headers.items()}, json.loads(data))
        with self.server.lock:
            number = len(self.server.ledger)
            self.server.ledger.append(seen)
            answer = self.server.script(number, seen.body)
        time.sleep(answer.delay)
        if answer.drop:
            self.close_connection = True
            return
        body = answer.body
        if body is None and answer.status != 200:
            body = {"error": {"message": f"status {answer.status}"}}
        elif body is None:
            text = answer.text
            if text is None:
                text = self.server.player.ask(read_request(seen.body), number).text
            seen.tokens = (size // 16, min(len(text) // 4 + 1, 4096))
            body = reply(self.path, text, answer, seen.tokens, number)
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(answer.status)
        for name, value in ({"Content-Type": "application/json"} | answer.headers).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


def read_request(body):
    if "contents" in body:
        system, parts = body["systemInstruction"]["parts"], body["contents"][0]["parts"]
        pictures = [part["inlineData"]["data"] for part in parts if "inlineData" in part]
    elif "system" in body:
        system, parts = body["system"], body["messages"][0]["content"]
        pictures = [part["source"]["data"] for part in parts if "source" in part]
    else:
        system, parts = (message["content"] for message in body["messages"])
        urls = [part["image_url"]["url"] for part in parts if "image_url" in part]
        pictures = [url.partition(",")[2] for url in urls]
    system = system if isinstance(system, str) else system[0]["text"]
    question = '{"type":"object","properties":{"answer":{"type":"string"}}}'
    schema = question
    if pictures and "The schema:\n" in system:
        schema = system.rpartition("The schema:\n")[2].strip()
    elif pictures:
        schema = json.dumps(enforced_schema(body))
    pngs = [urlsafe_b64decode(picture) for picture in pictures]
    images = tuple(Screenshot(str(hash(png)), png) for png in pngs)
    texts = [part["text"] for part in parts if "text" in part]
    text = "".join(text for text in texts if not LABEL.fullmatch(text))
    return Request(system, text, images, schema)


def enforced_schema(body):
    if "contents" in body:
        return body["generationConfig"].get("responseJsonSchema")
    if "system" in body:
        return body.get("output_config", {}).get("format", {}).get("schema")
    return body.get("response_format", {}).get("json_schema", {}).get("schema")


def reply(path, text, answer, tokens, number):
    if path.endswith("/messages"):
        return {
            "id": f"id-{number}",
            "model": answer.model,
            "content": [{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": text}],
            "stop_reason": ANTHROPIC_ENDINGS.get(answer.finish, answer.finish),
            "usage": answer.usage or {"input_tokens": tokens[0], "output_tokens": tokens[1]},
        }
    if path.endswith(":generateContent"):
        content = {"parts": [{"text": "hm", "thought": True}, {"text": text}]}
        finish = GEMINI_ENDINGS.get(answer.finish, answer.finish)
        usage = {"promptTokenCount": tokens[0], "candidatesTokenCount": tokens[1]}
        return {
            "responseId": f"id-{number}",
            "modelVersion": answer.model,
            "candidates": [{"content": content, "finishReason": finish}],
            "usageMetadata": answer.usage or usage,
        }
    usage = {"prompt_tokens": tokens[0], "completion_tokens": tokens[1]}
    return {
        "id": f"id-{number}",
        "model": answer.model,
        "choices": [{"message": {"content": text}, "finish_reason": answer.finish}],
        "usage": usage if answer.usage is None else answer.usage,
    }
