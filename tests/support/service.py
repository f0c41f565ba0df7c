"""A loopback memory service with the Add and Search calls. It ranks by shared words."""

import json
import re
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def words(content):
    text = content if isinstance(content, str) else content[0]["text"]
    return set(re.findall(r"\w+", text.lower()))


class MemoryServer(ThreadingHTTPServer):
    """`fault(path, body)` runs once a call is done. It may give a status and a body, or "drop"."""

    def __init__(self, fault=lambda path, body: None, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.fault = fault
        self.users = defaultdict(dict)  # each message, by its request's id
        self.calls = []
        self.keys = set()
        self.url = f"http://localhost:{self.server_port}"
        self.options = {"add_url": f"{self.url}/add", "search_url": f"{self.url}/search"}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass

    @property
    def trials(self):
        """What it holds for each trial, without the markers."""
        return {user: held for user, held in self.users.items() if "marker" not in user}

    def answer(self, path, body):
        held = self.users[body["user_id"]]
        if path == "/add":
            [message] = body["messages"]
            is_same = held.setdefault(body["request_id"], message) == message
            return (200, {"success": True}) if is_same else (409, {})
        if path == "/search":
            contents = [message["content"] for message in held.values()]
            contents.sort(key=lambda content: -len(words(content) & words(body["query"])))
            return 200, {"data": [{"id": "x", "content": each} for each in contents]}
        return 200, self.users.pop(body["user_id"])


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.calls.append((self.path, body))
        self.server.keys.add(self.headers["Authorization"])
        answer = self.server.answer(self.path, body)
        answer = self.server.fault(self.path, body) or answer
        if answer == "drop":
            return
        self.send_response(answer[0])
        self.send_header("Retry-After", "0")
        self.end_headers()
        self.wfile.write(json.dumps(answer[1]).encode())

    def log_message(self, *_):
        pass
