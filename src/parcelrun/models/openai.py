"""OpenAI's own API. Its SDK adds the user's organization and project to each call."""

import httpx2
import openai

from parcelrun.manifest.model import ModelSettings
from parcelrun.models.compatible import CompatibleHelper, OpenAICompatible


class OpenAI(OpenAICompatible):
    """A model at OpenAI itself."""

    url = "https://api.openai.com/v1"
    output_limit = "max_completion_tokens"
    length_keywords = frozenset({"maxItems"})

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        self._client = openai.OpenAI(
            api_key=self.key,
            base_url=self.base_url,
            http_client=self.http,
            timeout=self.timeout,
            max_retries=0,
        )

    def post(self, url: str, body: bytes) -> None:
        """Post through the SDK, but not its typed methods, which copy the body and the reply."""
        self._client.post(url, cast_to=httpx2.Response, content=body)


class OpenAIHelper(CompatibleHelper, OpenAI):
    """A helper model at OpenAI itself."""
