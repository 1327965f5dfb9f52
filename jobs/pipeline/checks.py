"""What can be checked of a stage before any has run, so that a slip in it costs no GPU hours."""

import json
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from duologue.cluster.connection import Cluster
from duologue.config.models import EndpointModel, HostedModel, ModelConfig, VllmModel
from duologue.config.pipeline import Pipeline
from duologue.config.policies import PlayerConfig, PolicyConfig, ThoughtConfig
from duologue.config.schema import Config
from duologue.config.services import EndpointEmbedder, LocalEmbedder
from duologue.config.tasks import TasksConfig
from duologue.config.training import ConversationValidation
from duologue.data.selection import select_tasks
from duologue.engine.questions import Question
from duologue.errors import InputError, RunError
from duologue.jobs.running.checks import Say, check_embedding_endpoint, check_models, check_weights
from duologue.jobs.running.models import Demand, section_of
from duologue.jobs.running.threads import run_async
from duologue.jobs.train.plan import base_of
from duologue.paths import is_within
from duologue.prompts import Prompts
from duologue.serving.endpoint import Endpoint

_DECIDES_A_REQUEST = {"model", "base_url", "api_key_env", "response_format", "extra_body"}


def check_stage(config: Config, pipeline: Pipeline) -> None:
    Prompts.load(config.prompts)
    for _, name in config.model_users():
        if isinstance(model := config.models[name], EndpointModel):
            Endpoint(name, model)
    for tasks in _task_sources(config):
        if not _maker(tasks.source, pipeline):
            select_tasks(tasks, config.seed)
    check_wiring(config, pipeline)


def check_endpoints(pipeline: Pipeline, say: Say) -> None:
    """Tries the endpoints of every unfinished stage, before the first stage starts.

    A request that several stages share is sent once. Of the models that the stages will host, it
    checks all that needs no Ray.
    """
    # Both modules import this one.
    from duologue.jobs.pipeline.demands import demand_left
    from duologue.jobs.pipeline.job import naming_stage, order_of

    unfinished: list[str] = []
    checked: set[Hashable] = set()
    for name in pipeline.stages:
        config, is_in_use = order_of(name, pipeline)
        with naming_stage(name), _naming_stage_of_outage(name):
            if demand := demand_left(config, unfinished, is_in_use=is_in_use):
                unfinished.append(config.out)
                _check_hosted(config, demand, pipeline, checked)
                _check_requests(config, demand, checked, say)


@contextmanager
def _naming_stage_of_outage(name: str) -> Iterator[None]:
    try:
        yield
    except RunError as error:
        raise RunError(f"stages.{name}: {error}") from None


def _is_new(key: Hashable, checked: set[Hashable]) -> bool:
    is_new = key not in checked
    checked.add(key)
    return is_new


def _check_hosted(
    config: Config, demand: Demand, pipeline: Pipeline, checked: set[Hashable]
) -> None:
    cluster, hosted = Cluster(config.cluster.address), demand.to_host(config)
    with cluster.settings():
        for section, one in hosted.items():
            if isinstance(one, VllmModel) and _is_new(repr(one), checked):
                from duologue.serving.vllm import check_vllm

                check_vllm(section.removeprefix("models."), one)
            if isinstance(one, EndpointEmbedder) and _is_new(repr(one), checked):
                run_async(check_embedding_endpoint(one))
    loaded: dict[str, object] = dict(hosted)
    if config.job == "train" and config.train:
        loaded[section_of(config.train.model)] = config.models[config.train.model]
    # Another cluster's nodes may have folders and tokens that this machine lacks.
    for section, model in loaded.items() if cluster.is_private else ():
        if (
            isinstance(model, HostedModel | LocalEmbedder)
            and not _maker(model.model, pipeline)
            and _is_new((model.model, model.revision), checked)
        ):
            check_weights(section, model)


def _check_requests(config: Config, demand: Demand, checked: set[Hashable], say: Say) -> None:
    def request_of(question: Question[Any]) -> Hashable:
        model = config.models[question.model].model_dump_json(include=_DECIDES_A_REQUEST)
        return model, question.schema, question.sampling

    samples = [
        question
        for question in demand.samples
        if isinstance(config.models[question.model], EndpointModel)
        and request_of(question) not in checked
    ]
    checked.update(map(request_of, samples))
    endpoints = {
        name: Endpoint(name, model)
        for name, model in Demand(samples).models(config).items()
        if isinstance(model, EndpointModel)
    }
    prompts = Prompts.load(config.prompts)
    run_async(check_models(endpoints, config.models, samples, prompts, say, config))


def check_wiring(config: Config, pipeline: Pipeline) -> None:
    """That what a stage takes from earlier ones will be what it needs."""
    if config.job == "train" and config.train:
        base_of(config, config.train)
        if (made := _maker(config.train.data, pipeline)) and not (
            made.export and made.export.format == "sft"
        ):
            raise InputError("train.data: should name a stage of job: export with format: sft.")
    for name, policy in config.policies.items() if config.job == "episodes" else ():
        if policy.adapter and not policy.adapter.allow_mismatch:
            used = _of_model(config.models[policy.model]) | _of_player(
                policy, policy.thought, config
            )
            for key, trained in _as_trained(policy, pipeline).items():
                if trained != used.get(key, trained):
                    raise InputError(
                        f"policies.{name}.adapter: it will be trained with {key}: {trained}. "
                        "Use the same, or set adapter.allow_mismatch: true."
                    )


def _task_sources(config: Config) -> list[TasksConfig]:
    if config.job == "lookahead" and config.lookahead:
        return [*config.lookahead.exclude, *([] if config.lookahead.source else [config.tasks])]
    if config.train and isinstance(config.train.validation, ConversationValidation):
        return [config.train.validation.tasks]
    return [config.tasks] if config.job in ("episodes", "corpus") else []


def _maker(path: str, pipeline: Pipeline) -> Config | None:
    """The stage whose folder this is in."""
    stages = (stage.config for stage in pipeline.stages.values())
    return next((one for one in stages if is_within(path, one.out)), None)


def _as_trained(policy: PolicyConfig, pipeline: Pipeline) -> dict[str, str]:
    """The settings that its adapter will be trained with, as far as earlier stages decide them."""
    training = _maker(policy.adapter.path, pipeline) if policy.adapter else None
    if not (training and training.train):
        return {}
    settings = _of_model(training.models[training.train.model])
    exporting = _maker(training.train.data, pipeline)
    if not (
        exporting and exporting.export and (source := _maker(exporting.export.source[0], pipeline))
    ):
        return settings
    if source.job == "lookahead" and source.lookahead:
        thought = source.lookahead.thought if exporting.export.variant != "utterance" else None
        return settings | _of_player(source.lookahead.target, thought, source)
    if source.job == "corpus" and source.corpus:
        return settings | _of_player(source.corpus.expert, None, source)
    return settings


def _of_model(model: ModelConfig) -> dict[str, str]:
    if isinstance(model, EndpointModel):
        return {"model": model.model}
    return {
        "model": model.model,
        "revision": model.revision or "null",
        "chat_template_kwargs": json.dumps(model.chat_template_kwargs, sort_keys=True),
    }


def _of_player(
    player: PlayerConfig, thought: ThoughtConfig | None, config: Config
) -> dict[str, str]:
    view, goal_tags = player.shown
    return {
        "prompt": player.prompt,
        "thought": thought.kind if thought else "null",
        "view": view,
        "goal_tags": f"[{', '.join(goal_tags)}]",
        "action_types": f"[{', '.join(config.rules.action_types)}]",
    }
