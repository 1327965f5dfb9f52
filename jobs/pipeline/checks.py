"""What can be checked of a stage before any has run, so that a slip in it costs no GPU hours."""

from collections.abc import Hashable, Iterable
from typing import Any

from duologue.cluster.connection import Cluster
from duologue.config.loading import naming
from duologue.config.models import EndpointModel, HostedModel
from duologue.config.pipeline import Pipeline
from duologue.config.schema import Config
from duologue.config.training import TrainConfig
from duologue.core.questions import Question
from duologue.errors import RunError
from duologue.jobs.pipeline.planning import PlannedStage
from duologue.jobs.running.models import Demand, section_of
from duologue.jobs.running.preflight import check_hosted, check_models, check_weights
from duologue.jobs.running.work import demand_of
from duologue.logs import without_repeats
from duologue.paths import is_within
from duologue.prompts import Prompts
from duologue.threads import run_async

_DECIDES_A_REQUEST = {"model", "base_url", "api_key_env", "response_format", "extra_body"}


def check_endpoints(pipeline: Pipeline, stages: Iterable[PlannedStage]) -> None:
    """Tries the endpoints of every unfinished stage, before the first stage starts.

    A request that several stages share is sent once. Of the models that the stages will host, it
    checks all that needs no Ray.
    """
    checked: set[Hashable] = set()
    for name, cells, awaits in stages:
        for cell in (one for one in cells if one.has_work or awaits):
            with (
                naming(f"stages.{name}: "),
                naming(f"stages.{name}: ", RunError),
                without_repeats(),
            ):
                demand = demand_of([cell])
                _check_hosted(cell.config, demand, pipeline.out, checked)
                _check_requests(cell.config, demand, checked)


def _check_hosted(config: Config, demand: Demand, out: str, checked: set[Hashable]) -> None:
    """Weights within `out` are yet to be made."""
    cluster = Cluster(config.cluster.address)

    def is_here(model: object) -> bool:
        return cluster.is_private and not is_within(getattr(model, "model", ""), out)

    with cluster.settings():
        for section, one in demand.to_host(config).items():
            if (key := (repr(one), is_here(one))) not in checked:
                checked.add(key)
                check_hosted(section, one, is_here=is_here(one))
    if isinstance(train := config.settings, TrainConfig):
        base = config.models[train.model]
        if isinstance(base, HostedModel) and is_here(base):
            check_weights(section_of(train.model), base)


def _check_requests(config: Config, demand: Demand, checked: set[Hashable]) -> None:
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
    endpoints = Demand(samples).endpoints(config)
    run_async(check_models(endpoints, config, samples, Prompts.load(config.prompts)))
