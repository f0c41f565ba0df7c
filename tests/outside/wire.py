"""MCP and chat by hand, for scripted outside agents that start at once. It is frozen with them."""

import json
import os
from http.client import HTTPConnection
from urllib.parse import urlsplit

URL = os.environ["PARCELRUN_MCP_URL"]


def post(url, body, **headers):
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc)
    kinds = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    connection.request("POST", parts.path, json.dumps(body), kinds | headers)
    response = connection.getresponse()
    return response.status, response.read()


def message(name, **arguments):
    params = {"name": name, "arguments": arguments}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}


def tool(name, **arguments):
    """The words of a tool's result, and its picture in base64, if it has one."""
    words, *pictures = json.loads(post(URL, message(name, **arguments))[1])["result"]["content"]
    return words["text"], pictures[0]["data"] if pictures else None


def press(button="A"):
    return tool("press", button=button)[1]


def chat(text, *pictures):
    parts = [{"type": "text", "text": text}]
    for picture in pictures:
        parts.append(
            {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{picture}"}}
        )
    body = {"model": "chat", "messages": [{"role": "user", "content": parts}]}
    key = f"Bearer {os.environ['OPENAI_API_KEY']}"
    _, reply = post(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body, Authorization=key)
    return json.loads(reply)["choices"][0]["message"]
