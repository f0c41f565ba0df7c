"""What a careful user would assemble today: an Inspect AI solver on stable-retro's raw emulator.

It runs in the peer's own environment. It is handed a finished prompt, so it keeps no memory, and
it reads no oracle and checks no reply.
"""

import base64
import io
import json
import sys
from pathlib import Path

import numpy as np
import stable_retro
from inspect_ai import Task
from inspect_ai import eval as evaluate
from inspect_ai.dataset import Sample
from inspect_ai.model import (
    ChatMessageSystem,
    ChatMessageUser,
    ContentImage,
    ContentText,
    GenerateConfig,
    ResponseSchema,
    get_model,
)
from inspect_ai.solver import solver
from inspect_ai.util import JSONSchema
from PIL import Image

KEYS = {"B": 0, "SELECT": 2, "START": 3, "UP": 4, "DOWN": 5, "LEFT": 6, "RIGHT": 7, "A": 8}
job = json.loads(Path(sys.argv[1]).read_text())
system, user = (message["content"] for message in job["request"]["messages"])
schema = JSONSchema.model_validate(job["request"]["response_format"]["json_schema"]["schema"])
config = GenerateConfig(
    max_tokens=4096, response_schema=ResponseSchema(name="reply", json_schema=schema, strict=True)
)


@solver
def play():
    async def solve(state, generate):
        emulator = stable_retro.RetroEmulator(job["rom"])

        def hold(button, frames):
            emulator.set_button_mask((np.arange(16) == KEYS.get(button, -1)).astype(np.uint8), 0)
            for _ in range(frames):
                emulator.step()

        for button, frames in job["boot"]:
            hold(button, frames)
        for _ in range(job["decisions"]):
            screen = Image.fromarray(emulator.get_screen()).resize((480, 320), Image.NEAREST)
            screen.save(png := io.BytesIO(), "PNG")
            image = ContentImage(
                image="data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
            )
            content = [ContentText(text=user[0]["text"]), image]
            messages = [ChatMessageSystem(content=system), ChatMessageUser(content=content)]
            output = await get_model().generate(messages, config=config)
            hold(json.loads(output.completion)["action"], 8)
            hold("WAIT", 24)
        return state

    return solve


(log,) = evaluate(
    Task([Sample("play")], solver=play()),
    model="openai-api/local/m",
    model_base_url=job["url"],
    model_args={"api_key": "none"},
    log_dir=job["logs"],
    log_images=True,
    display="none",
    ctl_server=False,
)
sys.exit(log.status != "success" and str(log.error))
