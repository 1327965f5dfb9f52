"""Says what each vLLM model of a job needs of a GPU, and refuses one that cannot fit."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from duologue.config.loading import ConfigSource, config_origin
from duologue.config.models import VllmModel
from duologue.config.pipeline import stage_of
from duologue.core.tasks import NUM_SEATS
from duologue.errors import InputError
from duologue.jobs.estimate.architecture import UnknownSize
from duologue.jobs.estimate.counting import Stage
from duologue.jobs.estimate.memory import GIB, WORKING_BYTES, Fit, Replica
from duologue.jobs.running.models import admitted_sequences
from duologue.logs import log

# A shorter context would not hold a judge's prompt and reply, so it is not offered as a fix.
MIN_USEFUL_CONTEXT = 4096


class Finding(NamedTuple):
    """Whether one model fits its GPUs, in words. `fit` is `None` if it was not checked."""

    key: str
    fit: Fit | None
    needs: str
    verdict: str = ""


def refuse_misfits(stages: Sequence[Stage], source: ConfigSource) -> None:
    """Raises `InputError` if a vLLM model with work left cannot fit `cluster.gpu_memory_gb`.

    It warns of a tight fit, and of a model that could not be checked.
    """
    findings = findings_of([one for one in stages if one.config.cluster.gpu_memory_gb])
    for key, fit, needs, verdict in findings:
        if fit in (None, Fit.TIGHT):
            log.warning(f"{key}: {needs} {verdict}".strip())
    raise_misfits(findings, source)


def raise_misfits(findings: Sequence[Finding], source: ConfigSource) -> None:
    misfits = [f"{one.key}: {one.verdict}" for one in findings if one.fit is Fit.NO]
    if misfits:
        raise InputError(f"{config_origin(source)}: " + "\n".join(dict.fromkeys(misfits)))


def findings_of(stages: Sequence[Stage]) -> list[Finding]:
    """One for each vLLM model on a GPU in each stage with work left. Like cells share theirs."""
    has_stages = len({stage_of(stage.name) for stage in stages}) > 1
    found: dict[tuple[str, str, float | None], Finding] = {}
    for stage in (one for one in stages if one.left.units.total()):
        gpu_memory_gb = stage.config.cluster.gpu_memory_gb
        for name, model in stage.demand.models(stage.config).items():
            key = f"stages.{stage_of(stage.name)}: " * has_stages + f"models.{name}"
            same = (key, repr(model), gpu_memory_gb)
            if isinstance(model, VllmModel) and model.device == "gpu" and same not in found:
                found[same] = _finding(key, model, gpu_memory_gb, stage.sequence_tokens)
    return list(found.values())


def _finding(
    key: str, config: VllmModel, gpu_memory_gb: float | None, sequence_tokens: int
) -> Finding:
    try:
        replica = Replica.of(config, gpu_memory_gb or 0)
    except UnknownSize as error:
        return Finding(key, None, f"The size of {config.model} was not checked: {error}.")
    each = f" on each of {replica.num_gpus} GPUs" if replica.num_gpus > 1 else ""
    needs = (
        f"{config.model} needs{each} {_gib(replica.weights())} for weights, and "
        f"{replica.cache_for(1) / 1024:,.5g} KiB of KV cache for a token, or "
        f"{_gib(replica.cache_for(replica.max_model_len))} for one request of max_model_len "
        f"({replica.max_model_len:,})."
    )
    if gpu_memory_gb is None:
        if replica.divides_heads:
            return Finding(key, None, needs)
        return Finding(key, Fit.NO, "", f"{_of_heads(replica)} Choose a size that divides both.")
    fit = replica.fit()
    gpus = f"{replica.num_gpus * replica.gpu_fraction:g} x {gpu_memory_gb:g} GB"
    if fit is Fit.NO:
        sentences = [
            f"{config.model} cannot start on {gpus} (cluster.gpu_memory_gb).",
            _cause(replica),
            _fix(replica),
        ]
    elif fit is Fit.TIGHT:
        sentences = [
            f"It may not start on {gpus}: of the {_gib(replica.budget())} that vLLM "
            f"is given on a GPU, less than {_gib(WORKING_BYTES)} is left for activations.",
            _fix(replica),
        ]
    else:
        sentences = [f"It fits {gpus}.", *_capacity(replica, config, sequence_tokens)]
    return Finding(key, fit, needs, " ".join(sentences))


def _capacity(replica: Replica, config: VllmModel, sequence_tokens: int) -> Iterator[str]:
    tokens = replica.cache_tokens()
    held = tokens // sequence_tokens
    yield (
        f"A replica's KV cache holds about {tokens:,} tokens, which is {held // NUM_SEATS:,} "
        f"episodes of self-play ({held:,} sequences of {sequence_tokens:,} tokens). The job will "
        f"admit about {admitted_sequences(config, tokens, sequence_tokens):,} sequences in all."
    )
    if config.gpu_fraction == 1:
        smallest = replica.smallest_tensor_parallel_size()
        yield f"The smallest tensor_parallel_size that fits is {smallest}."


def _of_heads(replica: Replica) -> str:
    model = replica.architecture
    return (
        f"vLLM cannot divide its {model.num_heads} attention heads and "
        f"{model.layers[0].num_kv_heads} KV heads by tensor_parallel_size "
        f"{replica.tensor_parallel_size}."
    )


def _cause(replica: Replica) -> str:
    if not replica.divides_heads:
        return _of_heads(replica)
    fixed, least = replica.options.kv_cache_memory_bytes, replica.least_cache()
    request = f"one request of max_model_len ({replica.max_model_len:,})"
    if fixed and fixed < least:
        return f"kv_cache_memory_bytes is {_gib(fixed)}, and {request} takes {_gib(least)}."
    return (
        f"On a GPU, its weights take {_gib(replica.weights())} and "
        f"{'kv_cache_memory_bytes' if fixed else f'the KV cache for {request}'} "
        f"{_gib(fixed or least)}, but vLLM may use {_gib(replica.limit())}."
    )


def _fix(replica: Replica) -> str:
    fixes = []
    if size := replica.smallest_tensor_parallel_size():
        settings = [f"tensor_parallel_size: {size}"] * (size != replica.tensor_parallel_size)
        settings += ["gpu_fraction: 1"] * (replica.gpu_fraction < 1)
        fixes.append(f"set {' and '.join(settings)}")
    room, fixed = replica.room(), replica.options.kv_cache_memory_bytes
    if replica.divides_heads and min(room, fixed or room) >= replica.cache_for(MIN_USEFUL_CONTEXT):
        if fixed and room >= replica.least_cache():
            span = f"between {replica.least_cache():.0f} and {room:.0f}"
            fixes.append(f"set engine_kwargs.kv_cache_memory_bytes {span}")
        if not fixed or fixed <= room:
            tokens = int((fixed or room) / replica.cache_for(1)) // 1024 * 1024
            fixes.append(f"set engine_kwargs.max_model_len: {max(tokens, MIN_USEFUL_CONTEXT)}")
    return f"To make it fit, {', or '.join(fixes or ['use a quantised model or larger GPUs'])}."


def _gib(size: float) -> str:
    return f"{size / GIB:,.1f} GiB"
