"""What `duologue serve` keeps up for a config: its hosted models, their adapters, its embedder."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from duologue.config.loading import ConfigSource, load
from duologue.config.models import HostedModel
from duologue.config.policies import PlayerConfig, PolicyConfig
from duologue.config.schema import Config
from duologue.config.services import LocalEmbedder
from duologue.core.cases import LONGEST_TEXT_CHARS
from duologue.core.model import Sampling
from duologue.core.usage import CHARS_PER_TOKEN
from duologue.errors import InputError
from duologue.jobs.running.models import TOKENS_PER_MOVE, Demand
from duologue.kinds.adapters import check_adapters
from duologue.kinds.groups import any_question
from duologue.logs import log
from duologue.prompts import Prompts
from duologue.serving.openai_format import served_name
from duologue.store.adapter import Adapter

# The head of a built-in prompt, with a scenario and two bios, is about this long.
USUAL_PROMPT_CHARS = 3000


@dataclass(frozen=True)
class ServedModels:
    """The models to serve. `config` is the first of `jobs`, with just all their hosted models."""

    jobs: Sequence[Config]
    config: Config
    # By model, and then by id.
    adapters: dict[str, dict[str, Adapter]]
    embeds: bool

    def id_of(self, name: str, adapter: str | None = None) -> str:
        """Models go by their weights' names, unless two share one."""
        sources = {name: model.model for name, model in self.config.models.items()}
        are_distinct = len(set(sources.values())) == len(sources)
        return served_name(sources[name] if are_distinct else name, adapter)

    @property
    def variants(self) -> list[tuple[str, str | None]]:
        """Each model, alone and with each of its adapters."""
        return [(name, id) for name, own in self.adapters.items() for id in (None, *own)]

    @property
    def demand(self) -> Demand:
        chars = USUAL_PROMPT_CHARS + self.config.max_turns * TOKENS_PER_MOVE * CHARS_PER_TOKEN
        chars = min(chars, LONGEST_TEXT_CHARS)
        probes = [any_question(name, chars, Sampling(0, None, 1, id)) for name, id in self.variants]
        adapters = {name: list(own.values()) for name, own in self.adapters.items()}
        return Demand(probes, adapters=adapters, embeds=self.embeds)


def read_jobs(source: ConfigSource, overrides: Sequence[str]) -> list[Config]:
    loaded = load(source, overrides)
    return [loaded] if isinstance(loaded, Config) else [s.config for s in loaded.stages.values()]


def read_jobs_leniently(source: ConfigSource, overrides: Sequence[str]) -> list[Config]:
    """A config need not say who plays, nor which run is judged, to have its models served."""
    try:
        return read_jobs(source, overrides)
    except InputError as error:
        if not any(f" {key}: Missing" in str(error) for key in ("policies", "out")):
            raise
        with suppress(InputError):
            # This kind of job asks for nothing more, and nothing is written to `out`.
            jobs = read_jobs(
                source, [*overrides, "job=export", "export.source=unused", "out=unused"]
            )
            return [job.model_copy(update={"job": "episodes"}) for job in jobs]
        raise


def served_models(jobs: Sequence[Config]) -> ServedModels:
    models: dict[str, HostedModel] = {}
    for job in jobs:
        for name, model in job.models.items():
            if isinstance(model, HostedModel) and models.setdefault(name, model) != model:
                raise InputError(f"models.{name}: Differs between stages or cells. Serve one.")
    embedders = [job.embedder for job in jobs if _hosts_embedder(job)]
    if any(embedder != embedders[0] for embedder in embedders):
        raise InputError("embedder: Differs between stages or cells. Serve one.")
    if not (models or embedders):
        raise InputError("models: Nothing to serve. Add one with backend: vllm or local.")

    adapters: dict[str, dict[str, Adapter]] = {name: {} for name in models}
    to_train = tuple(f"{job.out}/" for job in jobs if job.job == "train")
    for job in jobs:
        for key, player in players_of(job).items():
            if player.adapter and f"{player.adapter.path}/".startswith(to_train):
                log.info(f"{key}.adapter is not served, since this config is what trains it.")
            elif adapter := _adapter_of(key, player, job):
                adapters[player.model][adapter.id] = adapter
    embedder = embedders[0] if embedders else jobs[0].embedder
    config = jobs[0].model_copy(update={"models": models, "embedder": embedder})
    return ServedModels(jobs, config, adapters, embeds=bool(embedders))


def players_of(job: Config) -> dict[str, PlayerConfig]:
    """All that can have an adapter, by key."""
    return {key: one for key, one in job.sections() if isinstance(one, PlayerConfig)}


def _adapter_of(key: str, player: PlayerConfig, job: Config) -> Adapter | None:
    """Checked here, since a later job sees only a model's name."""
    if not player.adapter:
        return None
    if isinstance(player, PolicyConfig):
        policy = player.build(key.removeprefix("policies."))
    else:
        _, policy = job.KIND.adapter_users(job)[key]
    checked = check_adapters(job, {key: (player, policy)}, Prompts.load(job.prompts), ())
    return checked.by_model[player.model][0]


def _hosts_embedder(job: Config) -> bool:
    controllers = (
        policy.controller.build(f"policies.{name}.controller")
        for name, policy in job.policies.items()
        if policy.controller
    )
    return isinstance(job.embedder, LocalEmbedder) and (
        "embedder" in job.model_fields_set
        or "embedder" in job.KIND.services
        or any(judge.uses_embedder for judge in job.judges())
        or any(controller.uses_embedder for controller in controllers)
    )
