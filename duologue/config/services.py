"""The keys of the embedder and of the surrogate's deployment."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from duologue.config.common import shorthand
from duologue.config.models import Reachable, Replicated, VllmModel, with_backend
from duologue.config.paths import WEIGHTS
from duologue.validation import Checked, Count, Positive, Text


class _Embedder(Checked):
    model: Text
    """A sentence-transformers model, or the endpoint's name for its embedding model."""
    max_batch_size: Count = 64
    """The most texts in one batch."""
    timeout_s: Positive = 3600
    """The time limit on one attempt at a call, in seconds."""
    outage_s: Positive = 120
    """The job stops when every call to it has failed for this many seconds."""

    def fingerprint(self) -> dict[str, Any]:
        keys = {"backend", "model", "revision", "max_tokens", "max_chars"}
        return self.model_dump(mode="json", include=keys)


class LocalEmbedder(Replicated, _Embedder):
    """A sentence-transformers model that the job loads. This is the default."""

    backend: Literal["local"] = "local"
    model: Annotated[Text, WEIGHTS] = "sentence-transformers/all-MiniLM-L6-v2"
    revision: Text | None = None
    """A Hugging Face branch, tag or commit."""
    max_tokens: Count | None = None
    """The end of a longer text is kept. The default is the model's context window."""


class EndpointEmbedder(Reachable, _Embedder):
    """A server with OpenAI's embeddings API. Its calls are not in `calls`, and no budget or rate
    limit counts them.
    """

    backend: Literal["openai"]
    max_chars: Count = 20_000
    """The end of a longer text is sent. It is shortened further if the server finds it too long."""
    timeout_s: Positive = 600


EmbedderConfig = Annotated[
    LocalEmbedder | EndpointEmbedder,
    Field(discriminator="backend"),
    BeforeValidator(lambda data: with_backend(data, ("local", "openai"))),
    shorthand("model"),
]


class SurrogateDeployment(Replicated):
    """The service that fits the surrogates, which are the networks that predict a strategy's reward
    in ALSO.
    """

    max_batch_size: Count = 256
    """The most requests in one batch."""
    memory_gb: Positive = 2
    """The memory for fitting many networks together. With `warm_start`, half of it caches weights.
    """
    timeout_s: Positive = 3600
    """The time limit on one attempt at a call, in seconds."""
    outage_s: Positive = 120
    """The job stops when every call to it has failed for this many seconds."""


Hosted = Replicated | VllmModel | EndpointEmbedder
