"""Brings up Ray and a job's models and services. What can fail without Ray does so first."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from duologue.actors.caller import ModelAccess
from duologue.cluster.capacity import cluster_gpus
from duologue.cluster.connection import Cluster
from duologue.cluster.waves import Placement
from duologue.config.models import EndpointModel, HostedModel, ModelConfig, VllmModel
from duologue.config.schema import Config
from duologue.config.services import Hosted, LocalEmbedder
from duologue.core.model import ChatReply, ChatRequest
from duologue.core.questions import Question
from duologue.core.services import Services
from duologue.core.usage import CHARS_PER_TOKEN
from duologue.errors import InputError
from duologue.jobs.running.preflight import check_hosted, check_models, preflight_request
from duologue.logs import log
from duologue.prompts import Prompts
from duologue.serving.backend import Backend
from duologue.serving.endpoint import Endpoint
from duologue.serving.limits import Limits
from duologue.serving.services import EmbedderClient, SurrogateClient
from duologue.store.adapter import Adapter
from duologue.threads import run_async

EMBEDDER, SURROGATE = "embedder", "cluster.surrogate"

# A seat is calling at most half of the time, so 2 for each call that may be open keep a model busy.
SEQUENCES_PER_HOSTED_CALL = 4
# More for an endpoint, whose queue hides the slow last episodes. Its cache is not ours to plan.
SEQUENCES_PER_ENDPOINT_CALL = 16
# Added to the longest prompt, for what one sequence keeps in a KV cache at its end.
TOKENS_PER_MOVE = 70


class ReadyModel(NamedTuple):
    """A model that has passed its preflight check."""

    backend: Backend
    served_name: str
    max_seats: int
    # A request that it answered in its preflight check.
    probe: ChatRequest


class Ready(NamedTuple):
    """The models and services that are up."""

    models: dict[str, ReadyModel]
    services: Services | None

    @property
    def max_seats(self) -> dict[str, int]:
        return {name: model.max_seats for name, model in self.models.items()}

    def access(self, config: Config) -> dict[str, ModelAccess]:
        access = {}
        for name, one in self.models.items():
            own = config.models[name]
            limits = Limits(own.concurrency_limit, own.per_minute)
            access[name] = ModelAccess(one.backend, limits, own.timeout_s, own.outage_s, one.probe)
        return access


@dataclass(frozen=True)
class Demand:
    """The models that `samples` ask, and the embedder and the surrogate if they are needed."""

    samples: Sequence[Question[Any]]
    surrogates: Mapping[str, Any] | None = None
    adapters: Mapping[str, Sequence[Adapter]] = field(default_factory=dict)
    embeds: bool = False

    def models(self, config: Config) -> dict[str, ModelConfig]:
        return {question.model: config.models[question.model] for question in self.samples}

    def endpoints(self, config: Config) -> dict[str, Endpoint]:
        models = self.models(config).items()
        return {name: Endpoint(name, one) for name, one in models if isinstance(one, EndpointModel)}

    def sequence_tokens(self, prompts: Prompts) -> int:
        chars = max((len(one.prompt(prompts)) for one in self.samples), default=0)
        return chars // CHARS_PER_TOKEN + TOKENS_PER_MOVE

    def to_host(self, config: Config) -> dict[str, Hosted]:
        """Each by its section of the config."""
        hosted: dict[str, Hosted] = {
            section_of(name): model
            for name, model in self.models(config).items()
            if not isinstance(model, EndpointModel)
        }
        if self.embeds or self.surrogates is not None:
            hosted[EMBEDDER] = config.embedder
        if self.surrogates is not None:
            hosted[SURROGATE] = config.cluster.surrogate
        return hosted


def section_of(model: str) -> str:
    return f"models.{model}"


@contextmanager
def ready_models(config: Config, demand: Demand, prompts: Prompts) -> Iterator[Ready]:
    """All of them at once."""
    with open_model_pool(config, demand, prompts) as model_pool:
        yield model_pool.serve([demand.models(config)])


@contextmanager
def open_model_pool(config: Config, demand: Demand, prompts: Prompts) -> Iterator["ModelPool"]:
    endpoints = demand.endpoints(config)
    with ExitStack() as stack:
        cluster = Cluster(config.cluster.address) if config.engine == "ray" else None
        if cluster:
            stack.enter_context(cluster.settings())
        for section, one in demand.to_host(config).items():
            check_hosted(section, one, is_here=not cluster or cluster.is_private)
        replies = run_async(check_models(endpoints, config, demand.samples, prompts))
        _check_budget_can_be_kept(config, replies)

        if cluster:
            log.info("Starting Ray." if cluster.is_private else "Using a running Ray cluster.")
            stack.enter_context(cluster.connected())
        model_pool = ModelPool(config, demand, prompts, stack)
        model_pool.admit(endpoints, replies)
        yield model_pool


class ModelPool:
    """A job's models. If the GPUs cannot hold them all, they take turns there, in waves."""

    def __init__(self, config: Config, demand: Demand, prompts: Prompts, stack: ExitStack) -> None:
        self._config, self._demand, self._prompts = config, demand, prompts
        self._stack = stack
        self._to_host = demand.to_host(config)
        with_adapters = {section_of(name) for name, own in demand.adapters.items() if own}
        gpus = cluster_gpus(config.engine) if self._to_host else []
        self._placement = Placement(self._to_host, gpus, with_adapters)
        for section, share in self._placement.shares.items():
            if share and not gpus and config.engine == "inline":
                raise InputError(f"{section}.device: This machine has no GPU. Use cpu or auto.")
        self._hosted: dict[str, Any] = {}
        self._ready: dict[str, ReadyModel] = {}

    @property
    def _needs_waves(self) -> bool:
        fits = self._placement.fits(frozenset(self._to_host))
        return self._config.engine == "ray" and self._config.cluster.check_capacity and not fits

    @property
    def taking_turns(self) -> list[str]:
        movable = self._placement.movable if self._needs_waves else ()
        return [name for name in self._config.models if section_of(name) in movable]

    def served_names(self) -> dict[str, str]:
        """A model that has yet to be loaded goes by the name that it will be loaded by."""
        models = self._demand.models(self._config)
        named = {name: model.model for name, model in models.items()}
        return named | {name: model.served_name for name, model in self._ready.items()}

    def serve(
        self, first: Sequence[Iterable[str]] = (), last: Sequence[Iterable[str]] = ()
    ) -> Ready:
        """Brings up the next wave. Each item names models that some unit needs together."""
        wave = frozenset(self._to_host)
        if self._needs_waves:
            needs = ([map(section_of, need) for need in some] for some in (first, last))
            wave = self._placement.next_wave(frozenset(self._hosted), *needs)
            names = ", ".join(name for name in self._config.models if section_of(name) in wave)
            if names:
                log.info(f"The models do not all fit on the GPUs. This wave has {names}.")
        self._unload(self._placement.to_unload(frozenset(self._hosted), wave))
        self._load([one for one in self._to_host if one in wave and one not in self._hosted])
        services = _services(self._config, self._hosted) if EMBEDDER in self._hosted else None
        return Ready(dict(self._ready), services)

    def admit(self, backends: Mapping[str, Backend], replies: Mapping[str, ChatReply]) -> None:
        """Takes in models that have passed their preflight check."""
        sequence_tokens = self._demand.sequence_tokens(self._prompts)
        for name, backend in backends.items():
            model = self._config.models[name]
            seats = _max_seats(name, model, backend, sequence_tokens)
            # The shortest schema has the cheapest reply.
            own = (one for one in self._demand.samples if one.model == name)
            probe = preflight_request(min(own, key=lambda one: len(one.schema.text)), self._prompts)
            served_name = replies[name].served_model or model.model
            self._ready[name] = ReadyModel(backend, served_name, seats, probe)

    def _unload(self, sections: Collection[str]) -> None:
        if sections:
            from duologue.serving.hosting import take_down

            take_down({self._hosted.pop(section).application for section in sections})
            self._ready = {k: v for k, v in self._ready.items() if section_of(k) not in sections}

    def _load(self, sections: Sequence[str]) -> None:
        if not sections:
            return
        config, demand, shares = self._config, self._demand, self._placement.shares
        models = {section: self._to_host[section] for section in sections}
        for section, model in models.items():
            device = "GPU" if shares[section] else "CPU"
            if isinstance(model, HostedModel | LocalEmbedder):
                name = section.removeprefix("models.")
                log.info(f"Loading {model.model} as {name} ({model.backend}, {device}).")
            elif section == SURROGATE:
                log.info(f"Starting the reward surrogate ({device}).")
        adapters = {section_of(name): own for name, own in demand.adapters.items()}
        timeout_s = config.cluster.startup_timeout_s
        if config.engine == "inline":
            from duologue.serving.inline import load_inline

            self._hosted |= load_inline(models, shares, demand.surrogates or {}, adapters)
        else:
            from duologue.serving.hosting import hosted

            self._hosted |= self._stack.enter_context(
                hosted(models, shares, timeout_s, demand.surrogates, adapters)
            )
        own = {k: self._hosted[section_of(k)] for k in config.models if section_of(k) in models}
        self.admit(own, run_async(check_models(own, config, demand.samples, self._prompts)))


def _services(config: Config, hosted: Mapping[str, Any]) -> Services:
    return Services(
        EmbedderClient("embedder", hosted[EMBEDDER], config.embedder),
        SurrogateClient("surrogate", hosted[SURROGATE], config.cluster.surrogate)
        if SURROGATE in hosted
        else None,
    )


def admitted_sequences(config: ModelConfig, cache_tokens: int | None, sequence_tokens: int) -> int:
    """Over all replicas. Beyond what its KV cache holds, vLLM evicts each prefix between turns."""
    per_call = (
        SEQUENCES_PER_ENDPOINT_CALL
        if isinstance(config, EndpointModel)
        else SEQUENCES_PER_HOSTED_CALL
    )
    seats = per_call * config.concurrency_limit
    if isinstance(config, VllmModel) and config.enable_prefix_caching and cache_tokens:
        seats = min(seats, config.max_replicas * max(2, cache_tokens // sequence_tokens))
    return config.max_seats or seats


def _max_seats(name: str, config: ModelConfig, backend: Backend, sequence_tokens: int) -> int:
    if not isinstance(config, VllmModel):
        return admitted_sequences(config, None, sequence_tokens)
    from duologue.serving.vllm import cache_tokens

    seats = admitted_sequences(config, tokens := cache_tokens(backend), sequence_tokens)
    if tokens:
        log.info(f"Model {name} caches {tokens:,} tokens on a replica, for {seats:,} sequences.")
    return seats


def _check_budget_can_be_kept(config: Config, replies: Mapping[str, ChatReply]) -> None:
    budget = config.budget
    for name, reply in replies.items():
        is_uncounted = None in (reply.prompt_tokens, reply.completion_tokens)
        if is_uncounted and (budget.tokens or budget.money):
            raise InputError(f"budget: model {name} reports no token counts. Remove the budget.")
        check_price(config, name)


def check_price(config: Config, name: str) -> None:
    if config.budget.money and config.models[name].price is None:
        raise InputError(
            f"models.{name}.price: Missing, and budget.money needs it. "
            "Add {prompt: X, completion: Y}, each for a million tokens."
        )
