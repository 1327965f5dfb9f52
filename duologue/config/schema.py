"""The config's top level and smaller sections, each key with its type and default."""

import os
from collections.abc import Iterator
from itertools import chain
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    model_validator,
)

from duologue.config.common import Name, refuse_repeats
from duologue.config.judges import JudgeConfig
from duologue.config.labels import LabelConfig
from duologue.config.lookahead import ExportConfig, LookaheadConfig
from duologue.config.models import ModelConfig, Reachable
from duologue.config.omega import CorpusConfig, MetricsConfig, ScenariosConfig
from duologue.config.pairings import Pairings, pairs_of
from duologue.config.policies import PolicyConfig
from duologue.config.services import EmbedderConfig, LocalEmbedder, SurrogateDeployment
from duologue.config.substitutes import with_substitutes
from duologue.config.surrogates import FitConfig
from duologue.config.tasks import TasksConfig
from duologue.config.training import TrainConfig
from duologue.errors import suggest
from duologue.judging.judging import Scorer
from duologue.methods.policy import Policy
from duologue.plugin import DEFAULT_TIMEOUT_S
from duologue.store.manifest import for_record
from duologue.validation import Checked, Count, Integer, Positive, Text
from duologue.world.episode import ACTION_TYPES, ActionType, Rules, TurnOrder

# Each is read only by the job of its name.
# A shorter one is a stand-in, such as EMPTY, that a config may hold by chance.
MIN_KEY_CHARS = 16
JOB_SECTIONS = ("lookahead", "corpus", "scenarios", "export", "train", "label")
# Without `source`, these add to the run in `out`.
WORKING_ON_A_RUN = ("judge", "surrogate")


class BudgetConfig(Checked):
    tokens: Annotated[Integer, Field(ge=1)] | None = None
    money: Positive | None = None


class ClusterConfig(Checked):
    address: Text | None = None
    runners: Count | None = None
    agents: Count | None = None
    judges: Count | None = None
    controllers: Count | None = None
    surrogate: SurrogateDeployment = SurrogateDeployment()
    check_capacity: bool = True
    gpu_memory_gb: Annotated[Positive, Field(le=10_000)] | None = None
    startup_timeout_s: Positive = 3600


def _without_nulls(entries: Any) -> Any:
    """So that an override, or a config that extends another, can take an entry out."""
    if not isinstance(entries, dict):
        return entries
    return {name: entry for name, entry in entries.items() if entry is not None}


def _one_or_several(judges: Any) -> Any:
    if isinstance(judges, str):
        raise ValueError("Should be a mapping such as {model: NAME}, or a list of them.")
    return [judges] if isinstance(judges, dict) else judges or []


class Config(Checked):
    job: Literal[
        "episodes",
        "judge",
        "surrogate",
        "lookahead",
        "corpus",
        "scenarios",
        "export",
        "train",
        "label",
    ] = "episodes"
    out: Text
    source: Text | None = None
    seed: Annotated[Integer, Field(ge=0, lt=2**63)] = 0
    concurrency: Count = 1000
    tasks: TasksConfig = TasksConfig()
    models: Annotated[dict[Name, ModelConfig], BeforeValidator(_without_nulls)] = Field(
        default_factory=dict
    )
    embedder: EmbedderConfig = LocalEmbedder()
    policies: Annotated[dict[Name, PolicyConfig], BeforeValidator(_without_nulls)] = Field(
        default_factory=dict
    )
    pairings: Pairings = "self"
    judge: Annotated[tuple[JudgeConfig, ...], BeforeValidator(_one_or_several)] = ()
    metrics: MetricsConfig = MetricsConfig()
    repeats: Annotated[Count, Field(le=1_000_000)] = 1
    order: TurnOrder = "round-robin"
    max_turns: Count = 20
    max_passes: Count | None = 3
    end_on_leave: bool = True
    action_types: Annotated[tuple[ActionType, ...], Field(min_length=1)] = ACTION_TYPES
    max_tries: Count = 3
    plugin_timeout_s: Annotated[Positive, Field(le=10**6)] = DEFAULT_TIMEOUT_S
    prompts: Text | None = None
    lookahead: LookaheadConfig | None = None
    corpus: CorpusConfig | None = None
    scenarios: ScenariosConfig | None = None
    export: ExportConfig | None = None
    train: TrainConfig | None = None
    label: LabelConfig | None = None
    fit: FitConfig = FitConfig()
    budget: BudgetConfig = BudgetConfig()
    cluster: ClusterConfig = ClusterConfig()

    @classmethod
    def respell(cls, data: dict[Any, Any]) -> dict[Any, Any]:
        return with_substitutes(data)

    @property
    def rules(self) -> Rules:
        types = tuple(name for name in ACTION_TYPES if name in self.action_types)
        return Rules(self.order, self.max_turns, self.max_passes, self.end_on_leave, types)

    @property
    def has_plugins(self) -> bool:
        """Whether it names a class of the user's, as an agent, a controller or a judge."""
        controllers = (one.controller for one in self.policies.values() if one.controller)
        paths = [one.agent for one in self.policies.values()]
        paths += [one.kind for one in (*controllers, *self.judge)]
        return any(":" in (path or "") for path in paths)

    def judges(self) -> tuple[Scorer, ...]:
        """The judges, and then the metrics."""
        return tuple(one.build() for one in (*self.judge, *self.metrics.chosen.values()))

    def paired_policies(self) -> list[tuple[Policy, ...]]:
        configs = self._policies()
        pairs = pairs_of(self.pairings, configs)
        built = {name: configs[name].build(name) for name in dict.fromkeys(chain(*pairs))}
        return [tuple(built[name] for name in pair) for pair in pairs]

    def _policies(self) -> dict[str, PolicyConfig]:
        """With one model and no policies, that model plays under its own name."""
        if self.policies or len(self.models) > 1:
            return self.policies
        return {name: PolicyConfig(model=name) for name in self.models}

    def model_users(self) -> Iterator[tuple[str, str]]:
        """Each key that names a model, and that name."""
        yield from (("judge.model", judge.model) for judge in self.judge if judge.model)
        for name, policy in self.policies.items():
            yield f"policies.{name}.model", policy.model
            for key, helper in policy.controller.users.items() if policy.controller else ():
                yield f"policies.{name}.controller.{key}.model", helper.model
        for job in ("lookahead", "corpus", "scenarios", "train", "label", "metrics"):
            section = getattr(self, job)
            yield from (
                (f"{job}.{key}", name) for key, name in (section.users if section else {}).items()
            )

    @model_validator(mode="after")
    def _holds_no_key(self) -> Self:
        """run.json masks a value by its name, and a reference can put a key under any name."""
        reachable = (
            one for one in (*self.models.values(), self.embedder) if isinstance(one, Reachable)
        )
        for variable in {one.api_key_env or "OPENAI_API_KEY" for one in reachable}:
            key = os.environ.get(variable, "").strip()
            if len(key) >= MIN_KEY_CHARS and key in str(for_record(self.model_dump(mode="json"))):
                raise ValueError(
                    f"The config holds the key in {variable}, which would be stored with the run. "
                    "Remove it, or give it only under a name that ends in _key or _secret."
                )
        return self

    @model_validator(mode="after")
    def _references_resolve(self) -> Self:
        if self.job in JOB_SECTIONS and not getattr(self, self.job):
            raise ValueError(f"{self.job}: Missing. job: {self.job} reads its settings there.")
        if not self.models and self.job not in ("surrogate", "export", "judge"):
            raise ValueError("models: Missing. Add one, such as {small: {model: NAME}}.")
        for key, model in self.model_users():
            if model not in self.models:
                raise ValueError(
                    f"{key}: '{model}' is not a name under models. {suggest(model, self.models)}"
                )
        names = [judge.label for judge in self.judge]
        names += [metric.build().name for metric in self.metrics.chosen.values()]
        refuse_repeats(names, "Give each judge and metric its own name.")
        borrows = self.job == "lookahead" and self.lookahead and not self.lookahead.judge
        if borrows and self.judge and not self.judge[0].model:
            raise ValueError("lookahead.judge: Missing, and judge has no model to lend. Name one.")
        if self.job == "judge":
            if not names:
                raise ValueError("judge: Missing. Add judge: {model: NAME}, or metrics.")
            return self
        if self.source:
            raise ValueError(
                "source: Only job: judge reads a run. Did you mean "
                + ("tasks" if self.job == "episodes" else self.job)
                + ".source?"
            )
        if self.job == "train" and self.budget != BudgetConfig():
            raise ValueError("budget: job: train cannot keep to one. Remove it.")
        if self.job != "episodes":
            return self
        policies = self._policies()
        if not policies:
            raise ValueError("policies: Missing. Add one, such as {plain: {model: NAME}}.")
        if not (pairs := pairs_of(self.pairings, policies)):
            raise ValueError("pairings: Every policy is a partner. Name some under tested.")
        for name in chain(*pairs):
            if name not in policies:
                raise ValueError(f"pairings: Unknown policy '{name}'. {suggest(name, policies)}")
        return self
