"""The keys of an entry under `models`, for each back end."""

import re
from typing import Annotated, Any, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, field_validator, model_validator

from duologue.config.paths import WEIGHTS
from duologue.core.usage import Usage
from duologue.errors import suggest
from duologue.validation import Checked, Count, Integer, Number, Positive, Text

Fraction = Annotated[Positive, Field(le=1)]


_OWN_FIELDS = {
    "model",
    "messages",
    "response_format",
    "temperature",
    "top_p",
    "max_tokens",
    "seed",
    "n",
    "stream",
}


_AZURE_HOSTS = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")


def _is_azures_older_route(path: str) -> bool:
    """A resource's bare address, or the route by deployment, which needs an api-version."""
    return path.rstrip("/") in ("", "/openai") or path.startswith("/openai/deployments")


class Price(Checked):
    """Prices for a million tokens, in any one currency."""

    prompt: Annotated[Number, Field(ge=0)]
    """For prompt tokens."""
    completion: Annotated[Number, Field(ge=0)]
    """For completion tokens."""
    cached: Annotated[Number, Field(ge=0)] | None = None
    """For cached prompt tokens. By default, they cost the same as others."""

    def of(self, usage: Usage) -> float:
        discount = 0 if self.cached is None else (self.prompt - self.cached) * usage.cached_tokens
        full = self.prompt * usage.prompt_tokens + self.completion * usage.completion_tokens
        return (full - discount) / 1e6


class _Model(Checked):
    # The keys that decide what a model says. The others may change when a run is resumed.
    FINGERPRINT_KEYS: ClassVar[set[str]]

    model: Text
    """A Hugging Face id or a folder. For an endpoint, the server's name for the model."""
    max_concurrency: Count | None = None
    """The most calls open at once. The default is 256 for an endpoint, and otherwise what the
    replicas can take. This and the rate limits cover all workers of a job, but are not shared with
    another entry or job.
    """
    requests_per_minute: Count | None = None
    """Requests are paced evenly, at about 97% of this limit. A minute can exceed it by one call for
    each worker. Preflight checks are not counted.
    """
    tokens_per_minute: Count | None = None
    """The same for prompt and completion tokens. A call reserves `max_tokens` plus a third of its
    prompt's characters, and gives back what it did not use.
    """
    max_seats: Count | None = None
    """The most conversations that the model holds at once. A self-play episode counts as two, and a
    judging, evaluator or optimiser as one. Lower it if `calls.cached_tokens` stays low. The default
    is 4 times `max_concurrency` (16 times for an endpoint), and for `vllm` at most what the KV
    caches hold.
    """
    timeout_s: Positive = 600
    """The time limit on one attempt at a call, in seconds."""
    outage_s: Positive = 120
    """The job stops when every call to it has failed for this many seconds."""
    price: Price | None = None

    @property
    def per_minute(self) -> dict[str, int]:
        limits = {"requests": self.requests_per_minute, "tokens": self.tokens_per_minute}
        return {unit: limit for unit, limit in limits.items() if limit}

    def fingerprint(self) -> dict[str, Any]:
        return self.model_dump(mode="json", include=self.FINGERPRINT_KEYS)


class Reachable(Checked):
    """A server with OpenAI's API."""

    base_url: Text | None = None
    """The server's address, such as `http://localhost:8000/v1`. The default is OpenAI.
    `HTTPS_PROXY` and `NO_PROXY` are honoured, and redirects are not followed.
    """
    api_key_env: Text | None = None
    """The environment variable that holds the key. Without `base_url`, the default is
    `OPENAI_API_KEY`. The key is masked in replies and errors, unless it has fewer than 6
    characters. A key that is one ordinary word is masked in errors only.
    """

    @classmethod
    def respell(cls, data: dict[Any, Any]) -> dict[Any, Any]:
        if "api_key" in data:
            raise ValueError(
                "A config takes no 'api_key'. Put the key in an environment variable, "
                "and give that variable's name as api_key_env."
            )
        return data

    @field_validator("base_url")
    @classmethod
    def _plain_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("Should be an address such as http://localhost:8000/v1.")
        if parts.hostname.endswith(_AZURE_HOSTS) and _is_azures_older_route(parts.path):
            raise ValueError(
                f"For Azure OpenAI, give https://{parts.hostname}/openai/v1, with no api-version, "
                "and give the name of your deployment as model."
            )
        if parts.username or parts.password or parts.query or parts.fragment:
            raise ValueError("Should hold no password or query. Name the key with api_key_env.")
        return url.rstrip("/").removesuffix("/chat/completions").removesuffix("/embeddings")

    @field_validator("api_key_env")
    @classmethod
    def _variable_name(cls, name: str | None) -> str | None:
        # Keys such as gsk_... are valid variable names too, but long ones in mixed case.
        if name and not re.fullmatch(r"[A-Z_][A-Z0-9_]*|[A-Za-z_]\w{0,23}", name):
            raise ValueError("Should be the name of an environment variable, not the key itself.")
        return name


class EndpointModel(Reachable, _Model):
    """Any server with OpenAI's chat completions API. If it refuses `seed`, `n` or the name
    `max_tokens`, Duologue does without them. A refused temperature is an error, so set
    `temperature: null` yourself.
    """

    FINGERPRINT_KEYS: ClassVar = {"backend", "model", "extra_body"}

    backend: Literal["openai"]
    response_format: Literal["auto", "never"] = "auto"
    """With `auto`, the server enforces the JSON schema. If it refuses or ignores the schema, the
    schema is appended to the prompt, as it always is with `never`.
    """
    extra_body: dict[str, Any] = Field(default_factory=dict)
    """More fields for each request, such as `{reasoning_effort: none}`."""

    @property
    def concurrency_limit(self) -> int:
        return self.max_concurrency or 256

    @field_validator("extra_body")
    @classmethod
    def _adds_only(cls, body: dict[str, Any]) -> dict[str, Any]:
        if taken := [key for key in body if key in _OWN_FIELDS]:
            raise ValueError(
                f"Duologue sets '{taken[0]}' itself. Sampling belongs to a policy or a judge."
            )
        return body


class Replicated(Checked):
    """A Serve deployment of plain torch."""

    replicas: Count = 1
    """The number of copies that serve calls."""
    device: Literal["auto", "cpu", "gpu"] = "auto"
    """`auto` takes a GPU if the job's other models leave one."""
    gpu_fraction: Fraction | None = None
    """The share of one GPU that a replica reserves. By default, the free GPUs are divided equally.
    """


class LocalModel(Replicated, _Model):
    """transformers, with batching and constrained decoding, for small models and machines without
    CUDA. The model needs a chat template. This is the default.
    """

    FINGERPRINT_KEYS: ClassVar = {"backend", "model", "revision", "dtype", "chat_template_kwargs"}

    backend: Literal["local"]
    model: Annotated[Text, WEIGHTS]
    revision: Text | None = None
    """A Hugging Face branch, tag or commit."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """`auto` is float32 on a CPU, and the checkpoint's type on a GPU."""
    max_batch_size: Count = 8
    """The most requests that a replica decodes together."""
    prefix_cache_gb: Annotated[Number, Field(ge=0, le=10_000)] = 2
    """The size of each replica's prefix cache, or 0 for none. In float32, 2 GB hold about 43,000
    tokens of SmolLM2-135M. The cache changes floating-point rounding, which can change a reply.
    Models with sliding-window layers, hybrid layers or LongRoPE do not use it, nor does a model in
    training.
    """
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Passed to the chat template, such as `{enable_thinking: false}`."""
    timeout_s: Positive = 3600

    @property
    def concurrency_limit(self) -> int:
        """A batch at work and another waiting, on each replica."""
        return self.max_concurrency or 2 * self.max_batch_size * self.replicas


class Autoscaling(Checked):
    """Lets Ray Serve choose the number of replicas, in place of `replicas`."""

    min_replicas: Annotated[Integer, Field(ge=1)] = 1
    """The fewest replicas. The cluster must have GPUs for these."""
    max_replicas: Count
    """The most replicas."""
    target_ongoing_requests: Count = 64
    """The number of open calls to aim for on each replica."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.max_replicas < self.min_replicas:
            raise ValueError("max_replicas should be at least min_replicas.")
        return self


_SPEED_ONLY_ENGINE_KWARGS = {
    "compilation_config",
    "cpu_offload_gb",
    "disable_log_stats",
    "download_dir",
    "enable_chunked_prefill",
    "enforce_eager",
    "gpu_memory_utilization",
    "hf_token",
    "max_model_len",
    "max_num_batched_tokens",
    "max_num_seqs",
    "pipeline_parallel_size",
}


class VllmModel(_Model):
    """vLLM under Ray Serve, with constrained decoding. The model's `generation_config.json` is
    ignored. If the prompt and `max_tokens` exceed the context window, the reply gets the room that
    is left.
    """

    FINGERPRINT_KEYS: ClassVar = {"backend", "model", "revision", "chat_template_kwargs"}

    backend: Literal["vllm"]
    model: Annotated[Text, WEIGHTS]
    revision: Text | None = None
    """A Hugging Face branch, tag or commit."""
    replicas: Count | None = None
    """The number of copies that serve calls. The default is 1."""
    autoscaling: Autoscaling | None = None
    device: Literal["gpu", "cpu"] = "gpu"
    """`gpu`, or `cpu` with a CPU build of vLLM."""
    tensor_parallel_size: Count = 1
    """The number of GPUs for each replica."""
    gpu_fraction: Fraction = 1
    """The share of one GPU, and of its memory, that a replica takes."""
    accelerator_type: Text | None = None
    """Ray's name for the kind of GPU to use, such as `H100`."""
    max_ongoing_requests: Count = 256
    """The most calls open on one replica."""
    enable_prefix_caching: bool = True
    """Whether vLLM reuses the start of a prompt from turn to turn."""
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Passed to the chat template, such as `{enable_thinking: false}`."""
    engine_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Passed to vLLM, such as `{max_model_len: 8192}`. With adapters, Duologue sets `enable_lora`,
    `max_loras` and `max_lora_rank` itself.
    """

    @property
    def min_replicas(self) -> int:
        return self.autoscaling.min_replicas if self.autoscaling else self.replicas or 1

    @property
    def max_replicas(self) -> int:
        return self.autoscaling.max_replicas if self.autoscaling else self.min_replicas

    @property
    def concurrency_limit(self) -> int:
        return self.max_concurrency or self.max_ongoing_requests * self.max_replicas

    def fingerprint(self) -> dict[str, Any]:
        kwargs = {k: v for k, v in self.engine_kwargs.items() if k not in _SPEED_ONLY_ENGINE_KWARGS}
        return super().fingerprint() | {"engine_kwargs": kwargs}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.replicas and self.autoscaling:
            raise ValueError("Give replicas or autoscaling, not both.")
        if self.gpu_fraction < 1 and self.tensor_parallel_size > 1:
            raise ValueError("Tensor parallelism needs whole GPUs. Remove gpu_fraction.")
        if self.device == "cpu" and (self.gpu_fraction < 1 or self.accelerator_type):
            raise ValueError("With device: cpu, remove gpu_fraction and accelerator_type.")
        if taken := [key for key in self.engine_kwargs if key in type(self).model_fields]:
            raise ValueError(f"Move '{taken[0]}' out of engine_kwargs, up beside backend.")
        return self


def with_backend(data: Any, backends: tuple[str, ...] = ("local", "vllm", "openai")) -> Any:
    if not isinstance(data, dict):
        return data
    backend = data.get("backend", "local")
    if backend not in backends:
        raise ValueError(f"Unknown backend '{backend}'. {suggest(backend, backends)}")
    if "backend" not in data and data.keys() & {"base_url", "api_key_env"}:
        raise ValueError("An endpoint needs backend: openai.")
    return data | {"backend": backend}


HostedModel = LocalModel | VllmModel
ModelConfig = Annotated[
    EndpointModel | LocalModel | VllmModel,
    Field(discriminator="backend"),
    BeforeValidator(lambda data: with_backend(data)),
]
