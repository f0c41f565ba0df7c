"""A model. Put this file beside a manifest, and write `provider: compass:Compass`."""

import json
from random import Random

from parcelrun.evidence.events import Json, Usage
from parcelrun.manifest.model import ModelSettings
from parcelrun.models.protocol import Request, Response


class Compass:
    """Walks at random, under `window` or `history`. Yours would look at `request.images`."""

    def __init__(self, settings: ModelSettings) -> None:
        self.sent: Json = {"model": settings.name, **settings.options}

    def ask(self, request: Request, seed: int) -> Response:
        seen = {"screen": "unknown", "landmarks": [], "change": "", "place": "", "certainty": "low"}
        reply = {
            "observation": seen,
            "goal": "Wander.",
            "completed_milestones": [],
            "reason": "",
            "action": Random(seed).choice(["UP", "DOWN", "LEFT", "RIGHT"]),
        }
        # With no `cost`, the study's price turns usage into dollars.
        return Response(text=json.dumps(reply), usage=Usage(input=0, output=0), cost=0.001)
