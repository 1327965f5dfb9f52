"""The keys of the embedder and of the surrogate's deployment."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from duologue.config.common import shorthand
from duologue.config.models import Reachable, Replicated, VllmModel, with_backend
from duologue.config.paths import WEIGHTS
from duologue.validation import Checked, Count, Positive, Text


class _Embedder(Checked):
    model: Text
    max_batch_size: Count = 64
    timeout_s: Positive = 3600
    outage_s: Positive = 120

    def fingerprint(self) -> dict[str, Any]:
        keys = {"backend", "model", "revision", "max_tokens", "max_chars"}
        return self.model_dump(mode="json", include=keys)


class LocalEmbedder(Replicated, _Embedder):
    backend: Literal["local"] = "local"
    model: Annotated[Text, WEIGHTS] = "sentence-transformers/all-MiniLM-L6-v2"
    revision: Text | None = None
    max_tokens: Count | None = None


class EndpointEmbedder(Reachable, _Embedder):
    backend: Literal["openai"]
    max_chars: Count = 20_000
    timeout_s: Positive = 600


EmbedderConfig = Annotated[
    LocalEmbedder | EndpointEmbedder,
    Field(discriminator="backend"),
    BeforeValidator(lambda data: with_backend(data, ("local", "openai"))),
    shorthand("model"),
]


class SurrogateDeployment(Replicated):
    max_batch_size: Count = 256
    memory_gb: Positive = 2
    timeout_s: Positive = 3600
    outage_s: Positive = 120


Hosted = Replicated | VllmModel | EndpointEmbedder
