"""The config's top level and smaller sections, each key with its type and default."""

import os
import re
from collections.abc import Collection, Iterator
from functools import cache, cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, create_model, model_validator

from duologue import registry
from duologue.agents.policy import Policy
from duologue.config.common import LISTED, Name, refuse_repeats, shorthand
from duologue.config.environment import SOTOPIA, EnvironmentConfig, KnowsGame
from duologue.config.judges import DimensionConfig, JudgeConfig
from duologue.config.models import ModelConfig, Reachable
from duologue.config.pairings import Pairings, pairs_of, stands_for
from duologue.config.paths import RUN_FOLDER, PathKind
from duologue.config.policies import PolicyConfig
from duologue.config.sections import sections_in
from duologue.config.services import EmbedderConfig, LocalEmbedder, SurrogateDeployment
from duologue.config.stopping import StoppingConfig
from duologue.config.substitutes import with_substitutes
from duologue.config.tasks import TasksConfig
from duologue.core.environment import Environment
from duologue.core.episode import ACTION_TYPES, ActionType
from duologue.core.tasks import NUM_SEATS
from duologue.envs.game_environment import GameEnvironment, load_game
from duologue.envs.sotopia.environment import Sotopia, TurnOrder
from duologue.errors import InputError, suggest
from duologue.judging.judging import Scorer
from duologue.judging.rules import RULES, RuleJudge
from duologue.plugin import DEFAULT_TIMEOUT_S
from duologue.store.manifest import for_record
from duologue.validation import Checked, Count, Integer, Positive, Text, validate

if TYPE_CHECKING:
    from duologue.kinds.base import JobKind

# A shorter one is a stand-in, such as EMPTY, that a config may hold by chance.
MIN_KEY_CHARS = 16
_ENTRIES_ARE_REPLACED = (
    "With extends or stages, a model or a policy replaces the earlier one of its name, so repeat "
    "all of its keys."
)


class BudgetConfig(Checked):
    """A cap on what a run folder spends on this job's kind of work. Resuming does not reset it.

    When it is used up, the job stores its work and exits with 1. Raise it to go on. The job can
    overshoot by the calls in flight and those of the last 2 seconds at most. Only the tokens that
    servers report are counted, which leaves out start-up checks and requests that got no reply.
    """

    tokens: Annotated[Integer, Field(ge=1)] | None = None
    """Prompt and completion tokens, over all models."""
    money: Positive | None = None
    """In the currency of the models' `price`. Every endpoint then needs a `price`. A `vllm` or
    `local` model without one counts as free.
    """


class ClusterConfig(Checked):
    """Where Ray runs, and how many actors (worker processes) it starts. Most jobs need none of
    this.

    A pool whose size you do not give grows and shrinks with the cluster. With `engine: inline`,
    these keys have no effect.
    """

    address: Text | None = None
    """`auto` or the head's `HOST:PORT`, to attach from one of a cluster's nodes. The default is
    `RAY_ADDRESS`, or else a private Ray on this machine.
    """
    runners: Count | None = None
    """Actors that run episodes. The default is one per 500 units in flight, up to 128 and at most
    one per core (or per two cores, if there are `agents`). The driver keeps one core.
    """
    agents: Count | None = None
    """Actors that run the players. By default there are none and the runners do this work. With
    your own classes or with `judges`, the default is one per runner.
    """
    judges: Count | None = None
    """Actors that run the judges. The default is a quarter of `agents`."""
    controllers: Count | None = None
    """Actors that run controllers. The default is one per 150 units in flight, up to 384 and at
    most one per two cores.
    """
    writers: Count | None = None
    """Sends all files through this many actors on the driver's node, for example because the
    runners run as another user. By default, only runners that cannot write to `out` do so.
    """
    surrogate: SurrogateDeployment = SurrogateDeployment()
    check_capacity: bool = True
    """If the models do not all fit on the GPUs, load them in turns, and refuse a job that can never
    fit. Turn it off on a cluster that autoscales.
    """
    gpu_memory_gb: Annotated[Positive, Field(le=10_000)] | None = None
    """The memory of one GPU. With it, `plan` and `check` estimate whether each vLLM model fits."""
    startup_timeout_s: Positive = 3600
    """How long the models may take to get their GPUs and load."""


def _without_nulls(entries: Any) -> Any:
    """So that an override, or a config that extends another, can take an entry out."""
    if not isinstance(entries, dict):
        return entries
    return {name: entry for name, entry in entries.items() if entry is not None}


def _one_or_several(judges: Any) -> Any:
    if judges == RULES:
        return [{"model": RULES}]
    if isinstance(judges, str):
        raise ValueError("Should be a mapping such as {model: NAME}, or a list of them.")
    return [judges] if isinstance(judges, dict) else judges or []


def _template_files(folder: Path) -> list[Path]:
    return list(folder.rglob("*.j2"))


class Config(Checked):
    """The keys that all jobs share. `config_class` adds the methods' own."""

    KIND: ClassVar["type[JobKind]"]

    job: Text = "episodes"
    """What to do. `episodes` plays and judges, `judge` scores stored episodes, and `surrogate` fits
    ALSO's reward model as `fit` says. `lookahead`, `corpus`, `scenarios`, `export`, `train` and
    `label` read the section of the same name. `module:Class` is a job of your own.
    """
    engine: Literal["ray", "inline"] = "ray"
    """`ray` runs the job on Ray. `inline` runs it in your own process, which starts faster but
    cannot host `vllm` models. It gives each model one replica, trains one trial at a time with one
    worker, and exports no Prometheus metrics.
    """
    environment: Annotated[EnvironmentConfig, shorthand("kind")] = EnvironmentConfig(kind=SOTOPIA)
    """What is played: `sotopia` (the default), `casino`, or your own game as `module:Class`."""
    out: Text
    """The run folder, or an `s3://` address. Running again with the same `out` resumes."""
    source: Annotated[Text | None, RUN_FOLDER] = None
    """For `job: judge`: a run whose episodes are copied to `out` and judged there. Without it,
    `out` itself is judged. The seed, tasks, rules and policies come from the stored run.
    """
    seed: Annotated[Integer, Field(ge=0, lt=2**63)] = 0
    """Decides the seed of every model call, a random turn order, and sampled tasks."""
    round: Annotated[Integer, Field(ge=0)] | None = None
    """Marks this run, for the report, as the evaluation after that round. `rounds` sets it."""
    concurrency: Count = 1000
    """The most units in flight at once. A unit is one piece of work, such as playing an episode or
    judging it.
    """
    tasks: TasksConfig = TasksConfig()
    models: Annotated[dict[Name, ModelConfig], BeforeValidator(_without_nulls)] = Field(
        default_factory=dict
    )
    """Models by name. Only those that the job uses are started."""
    embedder: EmbedderConfig = LocalEmbedder()
    policies: Annotated[dict[Name, PolicyConfig], BeforeValidator(_without_nulls)] = Field(
        default_factory=dict
    )
    """Policies by name. With one model and no policies, that model plays."""
    pairings: Pairings = "self"
    """Who plays whom. With `self`, each policy plays itself. `all` is every ordered pair, self-play
    included, or for groups every seating, up to 1,000. `[[a, b]]` lists a policy for each seat.
    Where the tasks have a tested seat, that policy comes first. The mapping `{against: b}` gives a
    fixed partner.
    """
    judge: Annotated[tuple[JudgeConfig, ...], BeforeValidator(_one_or_several)] = ()
    """One judge, or a list. Without one, episodes are played and not scored."""
    repeats: Annotated[Count, Field(le=1_000_000)] = 1
    """Episodes for each task and pairing."""
    stopping: StoppingConfig | None = None
    retired: Annotated[tuple[Name, ...], LISTED, BeforeValidator(lambda names: names or ())] = ()
    """Policies that `job: episodes` no longer plays, whether or not they are still under
    `policies`. A name also stands for its variants in a grid. Their unplayed episodes leave the
    plan, and their stored ones are kept. A policy resumes when a config plays it again."""
    order: TurnOrder = "round-robin"
    """With `round-robin`, the seats take turns, starting with seat 0. With `simultaneous`, all move
    at once. With `random`, one seat is drawn for each turn.
    """
    max_turns: Count = 20
    """The most turns in an episode. A turn is one seat's move, not an exchange. Players are not
    told the limit. A game has its own default.
    """
    max_passes: Count | None = 3
    """This many passes in a row end an episode, and `null` means never. In a group, it grows by one
    for each further seat.
    """
    end_on_leave: bool = True
    """With `false`, the other seat plays on alone after one has left, until it leaves too."""
    action_types: Annotated[tuple[ActionType, ...], Field(min_length=1)] = ACTION_TYPES
    """The actions on offer, from `speak`, `non-verbal communication`, `action`, `none` (a pass) and
    `leave`.
    """
    max_tries: Count = 3
    """How often a model is asked for a usable reply before the unit fails."""
    plugin_timeout_s: Annotated[Positive, Field(le=10**6)] = DEFAULT_TIMEOUT_S
    """The time limit on one call of a method of your own class. Waits for a model do not count."""
    prompts: Annotated[Text | None, PathKind("folder of templates", _template_files)] = None
    """A folder of templates. Each replaces the built-in one of the same name."""
    budget: BudgetConfig = BudgetConfig()
    cluster: ClusterConfig = ClusterConfig()

    @classmethod
    def respell(cls, data: dict[Any, Any]) -> dict[Any, Any]:
        return with_substitutes(data, cls.model_fields.keys() - Config.model_fields.keys())

    @cached_property
    def game(self) -> GameEnvironment | None:
        if (wanted := self.environment).kind == SOTOPIA:
            return None
        max_turns = self.max_turns if "max_turns" in self.model_fields_set else None
        return load_game(wanted.kind, wanted.options, max_turns)

    @property
    def env(self) -> Environment:
        if self.game:
            return self.game
        types = tuple(name for name in ACTION_TYPES if name in self.action_types)
        return Sotopia(self.max_turns, types, self.order, self.max_passes, self.end_on_leave)

    @property
    def has_plugins(self) -> bool:
        """Whether it names a class of the user's, anywhere."""
        keys = ("kind", "agent", "job")
        paths = [getattr(section, key, None) for _, section in self.sections() for key in keys]
        return any(":" in (path or "") for path in paths)

    @property
    def settings(self) -> Any:
        """The section of this config's kind of job."""
        return getattr(self, self.KIND.section_key()) if self.KIND.Settings else None

    def metric_configs(self) -> list[Any]:
        return [one for method in registry.methods() for one in method.metric_configs(self)]

    def sections(self) -> Iterator[tuple[str, BaseModel]]:
        """Each section that this job may read, with its dotted key."""
        unread = {
            kind.section_key() for kind in registry.built_in_kinds().values() if kind.Settings
        }
        unread -= {self.KIND.section_key()}
        return (one for one in sections_in(self) if one[0].partition(".")[0] not in unread)

    def judges(self) -> tuple[Scorer, ...]:
        """A game's rules, the judges, and then the metrics."""
        rules = [RuleJudge.of(self.game)] if self.game else []
        judges = (one for one in self.judge if not one.is_rules)
        return (*rules, *(one.build() for one in (*judges, *self.metric_configs())))

    @property
    def has_fractions(self) -> bool:
        """Whether any score of this job may be a fraction."""
        by_rule = RuleJudge.of(self.game).dimensions if self.game else ()
        sections = [section for _, section in self.sections()]
        given = (section for section in sections if isinstance(section, DimensionConfig))
        if any(getattr(section, "is_expected", False) for section in sections):
            return True
        return any(one.fractional for one in by_rule) or any(one.fractional for one in given)

    def is_retired(self, policy: str) -> bool:
        return any(stands_for(name, policy) for name in self.retired)

    def paired_names(self, sizes: Collection[int] = (NUM_SEATS,)) -> list[tuple[str, ...]]:
        """The pairings in which no retired policy has a seat."""
        pairs = pairs_of(self.pairings, self.policy_configs(), sizes)
        return [pair for pair in pairs if not any(map(self.is_retired, pair))]

    def paired_policies(self, sizes: Collection[int] = (NUM_SEATS,)) -> list[tuple[Policy, ...]]:
        """`sizes` are the numbers of seats that the job's tasks have."""
        configs, pairs = self.policy_configs(), self.paired_names(sizes)
        built = {
            name: configs[name].build(name, self.models) for name in dict.fromkeys(chain(*pairs))
        }
        return [tuple(built[name] for name in pair) for pair in pairs]

    def policy_configs(self) -> dict[str, PolicyConfig]:
        """With one model and no policies, that model plays under its own name."""
        if self.policies or len(self.models) > 1:
            return self.policies
        return {name: PolicyConfig(model=name) for name in self.models}

    def model_users(self) -> Iterator[tuple[str, str]]:
        """Each key that names an entry under `models`, and that name."""
        for key, section in self.sections():
            if key.partition(".")[0] in ("models", "embedder"):
                continue
            name = getattr(section, "model", None)
            if name and not getattr(section, "is_rules", False):
                yield f"{key}.model", name
            if isinstance(section, PolicyConfig):
                yield from ((f"{key}.other_models", name) for name in section.other_models)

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
        kind = self.KIND
        if kind.Settings and not self.settings:
            key = kind.section_key()
            raise ValueError(f"{key}: Missing. job: {self.job} reads its settings there.")
        self._share_game()
        is_scripted = self.policies and not any(one.model for one in self.policies.values())
        if not self.models and kind.needs_models and not is_scripted:
            raise ValueError("models: Missing. Add one, such as {small: {model: NAME}}.")
        users = list(self.model_users())
        for key, model in users:
            if model not in self.models:
                advice = "Only a game has rules." if model == RULES else suggest(model, self.models)
                raise ValueError(f"{key}: '{model}' is not a name under models. {advice}")
        used = {model for _, model in users}
        for name, one in self.models.items() if self.engine == "inline" else ():
            if one.backend == "vllm" and (len(self.models) == 1 or name in used):
                raise ValueError(
                    f"models.{name}: engine: inline cannot host a vllm model. Use backend: local, "
                    "or keep it up with `duologue serve` and name that as an endpoint."
                )
        names = [one.label for one in self.judge] + [one.name for one in self.metric_configs()]
        refuse_repeats(names, "Give each judge and metric its own name.")
        kind.check_config(self)
        return self

    def _share_game(self) -> None:
        if not (game := self.game):
            if self.environment.options:
                raise ValueError("environment: sotopia has no options. Its keys are at the top.")
            return
        for key in ("order", "max_passes", "end_on_leave", "action_types"):
            if getattr(self, key) != Config.model_fields[key].default:
                raise ValueError(f"{key}: A game decides that itself. Remove it.")
        if RULES in (*self.models, *(one.label for one in self.judge if not one.is_rules)):
            raise ValueError(
                f"In a game, the judge '{RULES}' scores every episode without being named. Remove "
                "it from judge, or give the model or the judge of that name another."
            )
        for key, section in self.sections():
            if isinstance(section, KnowsGame):
                section._game = game
            if getattr(section, "is_expected", False) and dict(section)["model"] == RULES:
                raise ValueError(f"{key}.scoring: Rules have no log-probabilities. Remove it.")


@cache
def config_class(kind: "type[JobKind]") -> type[Config]:
    """`Config` for this kind of job, with every method's keys and sections."""
    fields: dict[str, Any] = {}
    for method in registry.methods():
        fields |= method.config_keys
    for one in (*registry.built_in_kinds().values(), kind):
        if section := one.Settings:
            needs_keys = any(field.is_required() for field in section.model_fields.values())
            fields[one.section_key()] = (
                (section | None, None) if needs_keys else (section, section())
            )
    made = create_model("Config", __base__=Config, **fields)
    made.KIND = kind
    return made


def validate_config(keys: dict[str, Any], origin: str) -> Config:
    kind: Any = registry.kind_named(keys.get("job"), origin)
    try:
        return validate(config_class(kind), keys, origin)
    except InputError as error:
        if re.search(r"\b(models|policies)\.\S+: Missing", str(error)):
            raise InputError(f"{error}\n{_ENTRIES_ARE_REPLACED}") from None
        raise
