"""A loopback model for agent frameworks. It plays as `reader` does, by calling their tools."""

import json
import re
from base64 import b64decode

from support.server import Answer, Server

from parcelrun.agent.contract import Contract
from parcelrun.agent.layouts import LAYOUTS, NEWEST
from parcelrun.manifest.study import DEFAULT_BUTTONS
from parcelrun.models.protocol import CHAT, RESPONSES, Request, Screenshot, as_stream
from parcelrun.models.registry import reply_in

SCHEMA = Contract(LAYOUTS[NEWEST], DEFAULT_BUTTONS, [], 1, None).schema
PNG = re.compile(r'(?<=[,"])iVBOR[\w+/=]+')
NOTES = re.compile(r'Your notes:\\n([^"]*)')


class Brain(Server):
    """It knows only what a request holds. `bills` has what each call cost, in US dollars."""

    def __init__(self):
        super().__init__(self.answer)
        self.bills = []
        self.streams = 0
        self.on_call = lambda number: None

    def answer(self, number, body):
        self.on_call(number)
        text = json.dumps(body)
        path = RESPONSES if "input" in body else CHAT
        reply = reply_in(path, "my-vlm", self.message(number, text, body))
        tokens = (len(text) // 16, 20)
        self.bills.append((tokens[0] + 4 * tokens[1]) / 1e6)
        names = ("prompt", "completion") if path == CHAT else ("input", "output")
        reply["usage"] = {
            f"{name}_tokens": count for name, count in zip(names, tokens, strict=True)
        }
        reply["usage"]["total_tokens"] = sum(tokens)
        if not body.get("stream"):
            return Answer(body=reply)
        self.streams += 1
        events = as_stream(path, reply).encode()
        return Answer(body=events, headers={"Content-Type": "text/event-stream"})

    def message(self, number, text, body):
        def call(name, **arguments):
            function = {"name": name, "arguments": json.dumps(arguments)}
            return {"tool_calls": [{"id": f"c{number}", "type": "function", "function": function}]}

        pictures = PNG.findall(text)
        if body.get("tool_choice") == "required":  # a control
            return call("look")
        if "Added." in text:
            return {"content": "Good night."}
        if not pictures:
            return call("look")
        button, seen = self.play(NOTES.search(text)[1], pictures)
        if "Night has fallen" in text:
            return call("add_note", text=" ".join(seen))
        return call("press", button=button)

    def play(self, notes, pictures):
        """The press for the last of a day's pictures, and all that they showed."""
        seen, goal = [], ""
        for number, picture in enumerate(pictures):
            memory = [{"text": f"{notes} {' '.join(seen)}".replace("\\n", " ")}]
            text = json.dumps({"memory": memory, "recent": [], "goal": goal})
            request = Request("", text, (Screenshot("", b64decode(picture)),), SCHEMA)
            reply = json.loads(self.player.ask(request, number).text)
            seen += reply["observation"]["landmarks"]
            goal = reply["goal"]
        return reply["action"], seen
