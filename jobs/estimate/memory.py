"""Whether one replica of a vLLM model fits its GPUs, by the rules that vLLM starts by."""

import re
from dataclasses import dataclass, replace
from enum import Enum
from typing import Annotated, Literal

from pydantic import BaseModel, Field, NonNegativeFloat, PositiveInt, ValidationError

from duologue.config.models import VllmModel
from duologue.jobs.estimate.architecture import (
    Architecture,
    UnknownSize,
    bits_of,
    read_architecture,
)

# A GPU that is sold as 80 GB has about 80 of these.
GIB = 2**30
# gpu_memory_utilization where the config gives none: vLLM's own, and ours for a share of a GPU.
WHOLE_GPU_UTILIZATION, SHARED_GPU_UTILIZATION = 0.92, 0.9
# An allowance on each GPU for activations, CUDA graphs and NCCL. No model is refused for it.
WORKING_BYTES = 4 * GIB
# Options that can lower what a GPU holds, in ways that are not worked out here.
_NOT_MODELLED = re.compile(
    r"(data|expert|context)_parallel|^offload_|hf_overrides|hf_config_path|config_format|"
    r"load_format|num_gpu_blocks_override|language_model_only|limit_mm_per_prompt|"
    r"disable_sliding_window"
)


class EngineOptions(BaseModel):
    """The `engine_kwargs` that decide memory, with vLLM's defaults on a GPU of 80 GB."""

    dtype: Literal["auto", "half", "float16", "bfloat16", "float", "float32"] = "auto"
    quantization: str | None = None
    kv_cache_dtype: Annotated[str, Field(pattern="^(auto|b?float16|fp8(_e4m3|_e5m2)?)$")] = "auto"
    gpu_memory_utilization: Annotated[float, Field(gt=0, le=1)] | None = None
    kv_cache_memory_bytes: PositiveInt | None = None
    # With -1, vLLM shortens the context until it fits.
    max_model_len: PositiveInt | Literal[-1] | None = None
    max_num_batched_tokens: PositiveInt = 8192
    pipeline_parallel_size: PositiveInt = 1
    cpu_offload_gb: NonNegativeFloat = 0
    hf_token: str | bool | None = None


class Fit(Enum):
    """Whether a replica fits. `TIGHT` does only in less than `WORKING_BYTES`, or past its share."""

    YES = "fits"
    TIGHT = "tight"
    NO = "does not fit"


@dataclass(frozen=True)
class Replica:
    """One replica of a model. Methods give bytes on each of its GPUs, unless they say otherwise."""

    architecture: Architecture
    options: EngineOptions
    # In all, before any is offloaded.
    weight_bytes: float
    tensor_parallel_size: int
    gpu_fraction: float
    gpu_memory_gb: float

    @classmethod
    def of(cls, config: VllmModel, gpu_memory_gb: float) -> "Replica":
        """Raises `UnknownSize` in place of a guess."""
        for key, value in config.engine_kwargs.items():
            if value and _NOT_MODELLED.search(key):
                raise UnknownSize(f"the effect of engine_kwargs.{key} is not modelled")
        try:
            given = {key: one for key, one in config.engine_kwargs.items() if one is not None}
            options = EngineOptions.model_validate(given)
        except ValidationError as error:
            key = str(error.errors()[0]["loc"][0])
            raise UnknownSize(f"the value of engine_kwargs.{key} is not modelled") from None
        architecture = read_architecture(config.model, config.revision, options.hf_token)
        if isinstance(architecture, UnknownSize):
            raise architecture
        if not architecture.layers:
            raise UnknownSize("it has no attention layer")
        gpus = config.tensor_parallel_size, config.gpu_fraction, gpu_memory_gb
        return cls(architecture, options, _weight_bytes(architecture, options), *gpus)

    @property
    def num_gpus(self) -> int:
        return self.tensor_parallel_size * self.options.pipeline_parallel_size

    @property
    def max_model_len(self) -> int:
        given = self.options.max_model_len
        return given if given and given > 0 else self.architecture.max_model_len

    @property
    def divides_heads(self) -> bool:
        """With fewer KV heads than ranks, each head is copied to the same number of ranks."""
        size, model = self.tensor_parallel_size, self.architecture
        return model.num_heads % size == 0 and all(
            layer.num_kv_heads % size == 0 or size % layer.num_kv_heads == 0
            for layer in model.layers
        )

    def weights(self) -> float:
        return max(0, self.weight_bytes / self.num_gpus - self.options.cpu_offload_gb * GIB)

    def cache_for(self, tokens: int, in_flight: int = 0) -> float:
        """For one request. A sliding window also keeps the tokens that are being processed."""
        numbers = sum(
            max(1, layer.num_kv_heads // self.tensor_parallel_size)
            * layer.width
            * min(tokens, (layer.window or tokens) + in_flight)
            for layer in self.architecture.layers
        )
        dtype = self.options.kv_cache_dtype
        if dtype.startswith("fp8") or (dtype == "auto" and self.architecture.has_fp8_cache):
            size = 1
        else:
            size = _dtype_bytes(self.options) if dtype == "auto" else 2
        return numbers * size / self.options.pipeline_parallel_size

    def least_cache(self) -> float:
        """vLLM does not start unless one request of `max_model_len` fits."""
        return self.cache_for(1 if self.options.max_model_len == -1 else self.max_model_len)

    def budget(self) -> float:
        """What vLLM is given of each GPU."""
        is_shared = self.gpu_fraction < 1
        default = SHARED_GPU_UTILIZATION * self.gpu_fraction if is_shared else WHOLE_GPU_UTILIZATION
        return self.gpu_memory_gb * GIB * (self.options.gpu_memory_utilization or default)

    def limit(self) -> float:
        """With `kv_cache_memory_bytes`, vLLM ignores its budget and only the GPU limits it."""
        is_fixed = self.options.kv_cache_memory_bytes
        return self.gpu_memory_gb * GIB if is_fixed else self.budget()

    def room(self) -> float:
        """What the budget leaves for the KV cache. It may be negative."""
        return self.budget() - self.weights() - WORKING_BYTES

    def cache_tokens(self) -> int:
        """Of the whole replica, as vLLM reports it: requests of `max_model_len`, times that."""
        length, in_flight = self.max_model_len, 2 * self.options.max_num_batched_tokens
        cache = self.options.kv_cache_memory_bytes or max(0, self.room())
        return int(cache / self.cache_for(length, in_flight) * length)

    def fit(self) -> Fit:
        cache = self.options.kv_cache_memory_bytes or self.least_cache()
        needed = self.weights() + cache
        if not self.divides_heads or cache < self.least_cache() or needed > self.limit():
            return Fit.NO
        return Fit.YES if needed + WORKING_BYTES <= self.budget() else Fit.TIGHT

    def smallest_tensor_parallel_size(self) -> int | None:
        """On whole GPUs."""
        for size in range(1, self.architecture.num_heads + 1):
            whole = replace(self, tensor_parallel_size=size, gpu_fraction=1)
            if whole.fit() is Fit.YES:
                return size
        return None


def _dtype_bytes(options: EngineOptions) -> int:
    """With `auto`, vLLM loads even a float32 checkpoint in 16 bits."""
    return 4 if options.dtype in ("float", "float32") else 2


def _weight_bytes(model: Architecture, options: EngineOptions) -> float:
    if model.stored_bytes:
        return model.stored_bytes
    size = _dtype_bytes(options)
    if not (method := model.quantisation or options.quantization):
        return model.num_parameters * size
    if not isinstance(bits := model.bits or bits_of(method), int):
        raise UnknownSize(f"the size of its {method} quantisation is not known")
    return model.num_quantisable * bits / 8 + (model.num_parameters - model.num_quantisable) * size
