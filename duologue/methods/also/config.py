"""The config of a policy's `controller`, for each kind. A key that would do nothing is refused."""

from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from msgspec import structs
from pydantic import BeforeValidator, Discriminator, Field, JsonValue, Tag, model_validator

from duologue.config.common import ImportPath, Name, Temperature, given, shorthand
from duologue.config.judges import JudgeConfig
from duologue.config.paths import FILE, PathKind
from duologue.core.model import Sampling
from duologue.errors import InputError, suggest
from duologue.methods.also.bandit import Also, Selection, Surrogate
from duologue.methods.also.controller import Loop, StrategyController
from duologue.methods.also.controls import Exp3, Fixed, Random
from duologue.methods.also.dynamic_pool import DynamicPool
from duologue.methods.also.evolution import MIN_CHILD_CHARS, EvoPrompt, Opro, PromptBreeder
from duologue.methods.also.instinct import Instinct
from duologue.methods.also.optimiser import Optimiser
from duologue.methods.also.plugged import Plugged
from duologue.methods.also.shared import SharedAlso
from duologue.methods.also.strategies import BARE, POOLS, Strategy, load_pool
from duologue.methods.also.surrogate.config import Preset, SurrogateConfig, SurrogateField
from duologue.methods.also.surrogate.requests import Ucb
from duologue.methods.also.surrogate.saved import Saved, read_saved
from duologue.plugin import find_plugin
from duologue.validation import Checked, Count, Integer, Number, Positive, Text

Share = Annotated[Number, Field(ge=0, le=1)]
Few = Annotated[Count, Field(le=100)]
DEFAULT_EPSILON = 0.1
# The paper's smoothing steadies a surrogate that is refitted on a few samples. With a shared one it
# only keeps a seat on its early arm. Without it, scores are smaller and need a larger `eta`.
SHARED_SELECTION = {"eta": 30.0, "decay": 0.0}


class EvaluatorConfig(JudgeConfig):
    """The judge that scores the dialogue before each step. A seat's scores, scaled to [0, 1] and
    averaged, are the reward of its previous step.

    A failed evaluation leaves that step without a reward. If a seat's first three all fail, its
    episode fails. `name` and `first_turns` are refused.
    """

    ROLES: ClassVar = ("evaluator",)

    per_seat: Literal[False] = False
    """Must be `false`, since one call scores all the steered seats."""
    prompt: Name = "progress"
    """The prompt template."""

    @model_validator(mode="after")
    def _unnamed(self) -> Self:
        if self.name:
            raise ValueError("name does nothing for an evaluator. Remove it.")
        return self


class OptimiserConfig(Checked):
    """The model that writes new strategies. An unusable reply changes nothing."""

    ROLES: ClassVar = ("optimiser",)

    model: Text
    """A name under `models`."""
    temperature: Temperature | Literal["default"] | None = "default"
    """By default 1.0 for `opro`, 0.8 for `promptbreeder`, and otherwise 0.3."""
    max_tokens: Count | None = None
    """By default 1024, or 512 for `dynamic`."""
    max_chars: Annotated[Count, Field(ge=MIN_CHILD_CHARS)] = 1500
    """The longest strategy."""

    def build(self, template: str, temperature: float, max_tokens: int = 1024) -> Optimiser:
        chosen = temperature if self.temperature == "default" else self.temperature
        sampling = Sampling(chosen, None, self.max_tokens or max_tokens)
        return Optimiser(self.model, f"also/{template}.j2", sampling, self.max_chars)


class DynamicConfig(OptimiserConfig):
    """The model that replaces the worst strategy. Arms are ranked by their last 5 rewards, or else
    by their prediction. The new arm takes the best arm's score.
    """

    every: Count = 5
    """Steps between replacements."""


class TransferConfig(Checked):
    """A surrogate that `job: surrogate` saved. It needs the embedder that it was fitted with.
    Playing one of its training scenarios draws a warning.
    """

    path: Annotated[Text, FILE]
    """The `.safetensors` file."""
    mode: Literal["zero_shot", "fine_tune"]
    """`zero_shot` never refits it, and needs no evaluator. `fine_tune` starts each refit from it.
    """

    @cached_property
    def saved(self) -> Saved:
        return read_saved(self.path)


class _Controller(Checked):
    evaluator: Annotated[EvaluatorConfig, shorthand("model")] | None = None
    """Gives the rewards, so every kind that learns needs it. A model's name is enough, or `rules`
    in a game.
    """
    loop: Literal["default", "released"] = "default"
    """`default` takes a step before each of the seat's turns. `released` follows ALSO's code: it
    opens with no strategy, also steps on the partner's turns, and trains on the history from after
    the turn.
    """

    @property
    def learns(self) -> bool:
        return not isinstance(self, VanillaConfig | FixedConfig | RandomConfig | PluggedConfig)

    @model_validator(mode="after")
    def _has_rewards(self) -> Self:
        if self.learns and not self.evaluator:
            raise ValueError("evaluator: Missing. Name the model that gives the rewards.")
        return self

    def _build(
        self, algorithm: Any, arms: tuple[Strategy, ...], placement: Any, loop: Loop
    ) -> StrategyController:
        return StrategyController(
            algorithm,
            arms,
            placement,
            loop,
            self.evaluator.build("evaluator") if self.evaluator else None,
        )


class VanillaConfig(_Controller):
    """No strategy. With an `evaluator`, it gives a baseline curve of rewards."""

    kind: Literal["vanilla"]

    def build(self, key: str) -> StrategyController:
        return self._build(Fixed(0), (BARE,), "persona", self.loop)


class _WithPool(_Controller):
    strategies: Annotated[Text, PathKind("strategy pool", built_in=tuple(POOLS))] = "default"
    """The pool of strategies, to which arm 0 (`none`, no strategy) is added. `default` has 12 in
    six families, and `small` one of each family. `double` and `quadruple` have the 12 in two and
    four wordings. `two-families` and `four-families` have 12 wordings of two and four strategies.
    `released-6`, `released-24` and `released-48` are made up as in ALSO's code.

    Or give a YAML or JSON file with a list of up to 1,000 entries like `{name: stall, text: Ask for
    time to think., family: competitive}`. A name has up to 64 characters, a text up to 10,000, and
    `family` is optional.
    """
    placement: Literal["persona", "end"] = "persona"
    """`persona` puts the strategy after the seat's bio, as in the paper. `end` puts it after the
    transcript, which keeps the prefix cache when the strategy changes.
    """

    def build(self, key: str) -> StrategyController:
        arms = load_pool(self.strategies, f"{key}.strategies")
        return self._build(self._algorithm(arms, key), arms, self.placement, self._loop)

    @property
    def _loop(self) -> Loop:
        return self.loop

    def _algorithm(self, arms: tuple[Strategy, ...], key: str) -> Any:
        raise NotImplementedError


class FixedConfig(_WithPool):
    """One strategy on every turn."""

    kind: Literal["fixed"]
    strategy: Text
    """A name in the pool."""

    def _algorithm(self, arms: tuple[Strategy, ...], key: str) -> Fixed:
        names = [arm.name for arm in arms]
        if self.strategy not in names:
            raise InputError(
                f"{key}.strategy: '{self.strategy}' is not in the pool. "
                + suggest(self.strategy, names)
            )
        return Fixed(names.index(self.strategy))


class RandomConfig(_WithPool):
    """A uniformly random strategy on every turn."""

    kind: Literal["random"]

    def _algorithm(self, arms: tuple[Strategy, ...], key: str) -> Random:
        return Random()


class Exp3Config(_WithPool):
    """The EXP3 bandit. With 13 arms and under 20 steps, its exploration rate makes it the same as
    `random`.
    """

    kind: Literal["exp3"]

    def _algorithm(self, arms: tuple[Strategy, ...], key: str) -> Exp3:
        return Exp3()


class InstinctConfig(_WithPool):
    """INSTINCT: diagonal NeuralUCB on the strategies' embeddings, without the history."""

    kind: Literal["instinct"]
    nu: Annotated[Number, Field(ge=0)] = 1.0
    """The weight of the exploration bonus."""
    regularisation: Positive = Ucb().regularisation
    """NeuralUCB's lambda."""
    width: Annotated[Count, Field(le=16_384)] = Ucb().width
    """The size of the hidden layer."""

    def _algorithm(self, arms: tuple[Strategy, ...], key: str) -> Instinct:
        return Instinct(Ucb(width=self.width, regularisation=self.regularisation), self.nu)


class AlsoConfig(_WithPool):
    """The [ALSO](../papers/also.md) bandit."""

    kind: Literal["also"]
    preset: Preset = "paper"
    """Sets the defaults of `loop` and of the network: those of the `paper`, or of the authors' code
    (`reference`).
    """
    loop: Loop | None = None  # type: ignore[assignment]
    """`default` and `released` are as for the other kinds, below. `preset: reference` chooses
    `released`. `literal` follows the paper's Algorithm 1: it draws by the scores from before the
    update, and an untrained network's output enters them.
    """
    selection: Literal["softmax", "epsilon_greedy"] = "softmax"
    """`softmax` draws by the smoothed scores. `epsilon_greedy` takes the best prediction."""
    eta: Annotated[Number, Field(ge=0)] | None = None
    """The softmax's inverse temperature. By default 10, or 30 if the surrogate is or was shared."""
    decay: Share | None = None
    """How much of the old scores is kept. By default 0.9, or 0 if the surrogate is or was shared.
    The authors' code turns smoothing off with 1.
    """
    epsilon: Share | None = None
    """The chance of a random arm under `epsilon_greedy`. By default 0.1."""
    context: bool | None = None
    """Whether the surrogate reads the history. By default it does."""
    surrogate: SurrogateField | None = None
    dynamic: Annotated[DynamicConfig, shorthand("model")] | None = None
    transfer: TransferConfig | None = None
    shared: bool = False
    """All of the policy's episodes in a run feed one surrogate, with separate weights for each
    seat. It is refitted whenever its samples have grown by a tenth, and survives a resume. It draws
    uniformly until it has a reward, and keeps the rewards of episodes that later fail. Each folder
    of a grid has its own, and a session starts one from nothing. With `transfer.mode: fine_tune`,
    it goes on from a saved one. `cluster.surrogate.replicas` must be 1, and `stopping` and
    `warm_start` are refused.
    """

    @model_validator(mode="before")
    @classmethod
    def _shared_is_bilinear(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("shared") and type(data.get("surrogate")) is dict:
            return data | {"surrogate": {"kind": "bilinear"} | data["surrogate"]}
        return data

    @property
    def _surrogate_config(self) -> SurrogateConfig:
        return self.surrogate or SurrogateConfig(kind="bilinear" if self.shared else "paper")

    @property
    def learns(self) -> bool:
        return bool(self.dynamic) or not (self.transfer and self.transfer.mode == "zero_shot")

    @property
    def _loop(self) -> Loop:
        return self.loop or ("released" if self.preset == "reference" else "default")

    @model_validator(mode="after")
    def _all_is_used(self) -> Self:
        is_greedy = self.selection == "epsilon_greedy"
        has_none = bool(self.surrogate and self.surrogate.kind == "none")
        unused_with = {
            "selection: softmax": (not is_greedy, ["epsilon"]),
            "selection: epsilon_greedy": (is_greedy, ["eta", "decay"]),
            "surrogate: none": (has_none, ["context", "dynamic"]),
            "transfer, whose file decides it": (self.transfer, ["surrogate", "context"]),
        }
        for setting, (is_set, keys) in unused_with.items():
            for key in keys if is_set else ():
                if getattr(self, key) is not None:
                    raise ValueError(f"{key} does nothing with {setting}. Remove it.")
        if has_none and self._loop == "released":
            raise ValueError(
                "With surrogate: none, the released loop never leaves arm 0. Set loop: default."
            )
        if is_greedy and has_none:
            raise ValueError("epsilon_greedy needs a surrogate's predictions. Change one of them.")
        if self.loop == "literal" and (is_greedy or has_none):
            raise ValueError("loop: literal needs a surrogate and selection: softmax. Remove it.")
        self._surrogate_config.check_context(self.context)
        return self

    @model_validator(mode="after")
    def _can_be_shared(self) -> Self:
        if not self.shared:
            return self
        if self._surrogate_config.kind == "none":
            raise ValueError(
                "With surrogate: none, shared has nothing to share. Remove one of them."
            )
        if self._surrogate_config.warm_start:
            raise ValueError("surrogate.warm_start does nothing with shared. Remove it.")
        if self.transfer and self.transfer.mode == "zero_shot":
            raise ValueError(
                "shared does nothing with mode: zero_shot, which freezes the surrogate. Remove "
                "shared, or set mode: fine_tune."
            )
        return self

    def _algorithm(self, arms: tuple[Strategy, ...], key: str) -> Also:
        settings = given(eta=self.eta, decay=self.decay, epsilon=self.epsilon)
        surrogate = self._surrogate(key)
        if self.selection == "epsilon_greedy":
            settings.setdefault("epsilon", DEFAULT_EPSILON)
        elif self.shared or (self.transfer and self.transfer.saved.training.was_shared):
            settings = SHARED_SELECTION | settings
        dynamic = self.dynamic
        pool = DynamicPool(dynamic.build("dynamic", 0.3, 512), dynamic.every) if dynamic else None
        selection = Selection(**settings, lags=self.loop == "literal")
        return (SharedAlso if self.shared else Also)(selection, surrogate, pool)

    def _surrogate(self, key: str) -> Surrogate | None:
        if not self.transfer:
            context = self.context is not False
            return self._surrogate_config.build(self.preset, context=context, is_shared=self.shared)
        try:
            saved = self.transfer.saved
        except InputError as error:
            raise InputError(f"{key}.transfer.path: {error}") from None
        is_frozen = self.transfer.mode == "zero_shot"
        return structs.replace(saved.training.surrogate, saved=saved.hash, is_frozen=is_frozen)


class _Evolving(_WithPool):
    TEMPERATURE: ClassVar[float]

    kind: str
    placement: Literal["persona", "end", "whole_persona"] = "persona"  # type: ignore[assignment]
    """`persona` and `end` are as for the other kinds. `whole_persona` has the optimiser rewrite the
    persona too, as in ALSO's code.
    """
    optimiser: Annotated[OptimiserConfig, shorthand("model")]
    population: Annotated[Integer, Field(ge=2)] = 5
    """How many of the pool's first strategies to start from. A strategy's score is its latest
    reward. Their arm numbers change, so group the table `steps` by `strategy`, not by `arm`.
    """

    def _shared(self, arms: tuple[Strategy, ...], key: str) -> tuple[Optimiser, int]:
        if self.population > len(arms):
            raise InputError(
                f"{key}.population: the pool has only {len(arms)} arms to start from, the bare "
                "persona included. Lower it, or add strategies."
            )
        return self.optimiser.build(self.kind, self.TEMPERATURE), self.population


class OproConfig(_Evolving):
    """OPRO: plays each strategy of its `population` once, and keeps the best. The optimiser writes
    more from those that scored 0.5 or more.
    """

    TEMPERATURE: ClassVar = 1.0

    kind: Literal["opro"]
    samples: Few = 5
    """Strategies written in each round."""

    def _algorithm(self, arms: tuple[Strategy, ...], key: str) -> Opro:
        return Opro(*self._shared(arms, key), self.samples)


class EvoPromptConfig(_Evolving):
    """EvoPrompt: the optimiser combines two strategies into a child, which replaces the weakest.
    Arm 0 and the best 40% are never replaced.
    """

    TEMPERATURE: ClassVar = 0.3

    kind: Literal["evoprompt"]
    every: Count = 5
    """Steps in a generation."""
    children: Few = 1
    """Strategies written in each generation."""

    def _algorithm(self, arms: tuple[Strategy, ...], key: str) -> EvoPrompt:
        return EvoPrompt(*self._shared(arms, key), self.every, self.children)


class PromptBreederConfig(_Evolving):
    """PromptBreeder: the loser of each random pair is rewritten."""

    TEMPERATURE: ClassVar = 0.8

    kind: Literal["promptbreeder"]
    every: Count = 5
    """Steps in a generation."""

    def _algorithm(self, arms: tuple[Strategy, ...], key: str) -> PromptBreeder:
        return PromptBreeder(*self._shared(arms, key), self.every)


class PluggedConfig(_WithPool):
    """[Your own controller](../how-to/agents.md)."""

    kind: ImportPath
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for your class."""

    def _algorithm(self, arms: tuple[Strategy, ...], key: str) -> Plugged:
        return Plugged(find_plugin(self.kind, self.options, f"{key}.kind", "choose", "turn"))


def _whose(data: Any) -> str:
    """A kind that looks like a path to a class is the user's."""
    kind = data.get("kind") if isinstance(data, dict) else getattr(data, "kind", None)
    return "user's" if {":", "."} & set(str(kind)) else "built-in"


def _known_kind(data: Any) -> Any:
    if isinstance(data, dict) and data.get("kind") not in KINDS and _whose(data) == "built-in":
        problem = f"Unknown kind '{data['kind']}'." if "kind" in data else "kind: Missing."
        hint = (
            "For no controller, write null."
            if data.get("kind") == "none"
            else suggest(data.get("kind", ""), KINDS)
        )
        raise ValueError(f"{problem} {hint}")
    return data


_BuiltIn = (
    AlsoConfig
    | InstinctConfig
    | OproConfig
    | EvoPromptConfig
    | PromptBreederConfig
    | Exp3Config
    | FixedConfig
    | RandomConfig
    | VanillaConfig
)
KINDS = tuple(get_args(one.model_fields["kind"].annotation)[0] for one in get_args(_BuiltIn))
ControllerConfig = Annotated[
    Annotated[_BuiltIn, Field(discriminator="kind"), Tag("built-in")]
    | Annotated[PluggedConfig, Tag("user's")],
    Discriminator(_whose),
    BeforeValidator(_known_kind),
    shorthand("kind"),
]
