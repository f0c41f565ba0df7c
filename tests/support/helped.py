"""A loopback server that fakes a memory library's models: extraction and embeddings."""

import json
import re

from support.server import Answer, Server

from parcelrun.models.registry import embeddings, reply_in
from parcelrun.players.beliefs import IS_FOR, claims_in

RATES = {"extractor": (0.5, 2.0), "embedder": (0.1, 0.0), "my-vlm": (1.0, 4.0)}
DIMENSIONS = 256


class Helped(Server):
    """`reader` answers for any other model. `fault` may give an Answer in place of the usual."""

    def __init__(self, fault=lambda number, body: None, delay=0):
        super().__init__(self.answer)
        self.fault = fault
        self.delay = delay
        self.helper_bill = 0  # US dollars

    def helpers(self):
        given = {}
        for helper, name in (("chat", "extractor"), ("embeddings", "embedder")):
            price = dict(zip(("input", "output"), RATES[name], strict=True))
            given[helper] = self.model(name=name, price=price)
        return given

    def asked(self, model):
        return [seen.body for seen in self.ledger if seen.body["model"] == model]

    def answer(self, number, body):
        if fault := self.fault(number, body):
            return fault
        model = body["model"]
        usage = {"prompt_tokens": len(json.dumps(body)) // 4}
        if model == "embedder":
            reply = embeddings(model, body | {"dimensions": DIMENSIONS})
        elif model == "extractor":
            message = langmem_reply(body) if "tools" in body else mem0_reply(body)
            reply = reply_in("responses" if "input" in body else "chat/completions", model, message)
            usage["completion_tokens"] = len(json.dumps(message)) // 4
        else:
            return Answer()
        rates = RATES[model]
        tokens_out = usage.get("completion_tokens", 0)
        self.helper_bill += (usage["prompt_tokens"] * rates[0] + tokens_out * rates[1]) / 1e6
        if "output" in reply:
            usage = {"input_tokens": usage["prompt_tokens"], "output_tokens": tokens_out}
            usage["total_tokens"] = sum(usage.values())
        return Answer(body=reply | {"usage": usage}, delay=self.delay)


def facts_in(text):
    """Who each item is for, by the item."""
    landmarks = json.loads(re.findall(r'"landmarks":(\[.*?\]),"change"', text)[-1])
    claims = claims_in("\n".join(landmarks))
    return {claim.subject: str(claim) for claim in claims if claim.predicate == IS_FOR}


def mem0_reply(body):
    new = body["messages"][-1]["content"].partition("## New Messages")[2]
    return {"content": json.dumps({"memory": [{"text": f} for f in facts_in(new).values()]})}


def langmem_reply(body):
    """Revises a memory by its id where one is about the same item, as a real model would."""
    messages = body.get("messages") or body["input"]
    prompt = "\n".join(str(message.get("content")) for message in messages)
    existing = re.findall(r"<instance id=(\S+) [^>]*>\s*(.*?)\s*</instance>", prompt, re.S)
    calls = []
    for subject, fact in facts_in(prompt).items():
        ids = [id for id, text in existing if subject in text]
        if ids:
            patch = {"op": "replace", "path": "/content", "value": fact}
            edit = {"json_doc_id": ids[0], "planned_edits": "Revise.", "patches": [patch]}
            calls.append(("PatchDoc", edit))
        else:
            calls.append(("Memory", {"content": fact}))
    if not calls and body.get("tool_choice") == "required" and not existing:
        calls.append(("Memory", {"content": "Nothing new."}))
    tool_calls = []
    for number, (name, arguments) in enumerate(calls):
        function = {"name": name, "arguments": json.dumps(arguments)}
        tool_calls.append({"id": f"call{number}", "type": "function", "function": function})
    return {"tool_calls": tool_calls} if tool_calls else {"content": "Nothing new."}
