"""The keys of a policy."""

import re
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from msgspec import structs
from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from duologue import registry
from duologue.agents.policy import Policy
from duologue.agents.thought import Thought, ThoughtKind
from duologue.agents.tools import Tools
from duologue.config.common import LISTED, Prompted, Temperature, class_path, shorthand
from duologue.config.environment import KnowsGame
from duologue.config.judges import ModelIfAny
from duologue.config.paths import PathKind
from duologue.core.views import ViewKind
from duologue.envs.sotopia.markup import GOAL_TAGS, GoalTag
from duologue.errors import InputError
from duologue.judging.judge import rollout_judge
from duologue.judging.rules import RuleJudge
from duologue.plugin import BUILT_IN, Plugin, find_plugin
from duologue.store import adapter as adapters
from duologue.store.adapter import Adapter, read_adapter
from duologue.validation import Checked, Count, Text


class ThoughtConfig(Checked):
    """A private paragraph that the model writes before each action. Only the prompt for that action
    shows it. `thought: plan` is short for `{kind: plan}`.
    """

    ROLES: ClassVar = ("thought",)

    kind: ThoughtKind = "mental_state"
    """`mental_state` covers the player's beliefs, desires, intentions and emotions, and guesses at
    the partner's. The controls are `plan` (its next three turns) and `step_by_step` (free
    reasoning).
    """
    max_tokens: Count = 400
    """A thought that reaches this many tokens is asked for again."""
    max_chars: Count | None = None
    """A thought is cut off at this many characters."""
    second_order: bool = True
    """From six moves on, a `mental_state` also says how the next words may change the partner's
    mind.
    """

    @model_validator(mode="after")
    def _all_is_used(self) -> Self:
        if not self.second_order and self.kind != "mental_state":
            raise ValueError(f"second_order does nothing with kind: {self.kind}. Remove it.")
        return self

    def build(self) -> Thought:
        return Thought(self.kind, self.max_tokens, self.max_chars, self.second_order)


def _adapter_files(path: Path) -> list[Path]:
    folder = path if (path / adapters.CONFIG).exists() else path / adapters.DIRECTORY
    return [folder / name for name in (adapters.CONFIG, adapters.WEIGHTS, adapters.RECORD)]


class AdapterConfig(Checked):
    """A LoRA adapter for a `vllm` or `local` model. `adapter: PATH` is short for `{path: PATH}`."""

    path: Annotated[Text, PathKind("adapter", _adapter_files)]
    """The folder of a training run, or of any LoRA adapter. The check of its shapes has never been
    run on a base model in a bucket.
    """
    allow_mismatch: bool = False
    """Allows a base model, prompt, view, thought or other prompt setting that differs from
    training. An adapter that Duologue did not train is checked only for its base model.
    """

    @cached_property
    def adapter(self) -> Adapter:
        return read_adapter(self.path)

    def standing_for(self, adapter: Adapter) -> "AdapterConfig":
        """For planning with an adapter that has yet to be trained."""
        return _AdapterToCome(path=self.path, allow_mismatch=self.allow_mismatch).model_copy(
            update={"adapter": adapter}
        )


class _AdapterToCome(AdapterConfig):
    """Differs from the section that it replaces, which a copy of the same class would not."""


class PlayerConfig(Prompted):
    """A model that plays a seat, with its prompt and sampling."""

    ROLES: ClassVar = ("agent", "think", "speak")

    temperature: Temperature | None = 1.0
    """The sampling temperature. With `null`, none is sent."""
    max_tokens: Count = 1024
    """A reply that reaches this many tokens is rejected. Raise it for a reasoning model."""
    max_chars: Count = 2000
    """An action's text ends at this many characters, even in the middle of a sentence."""
    view: ViewKind | None = None
    """`standard` shows the player its own goal and bio, and what the relationship reveals of the
    partner's bio. `omniscient` shows everything, and `no_bios` hides all bios and secrets. The
    default is `standard`, or `no_bios` with `prompt: toma`.
    """
    goal_tags: tuple[GoalTag, ...] = GOAL_TAGS
    """Which tagged parts of a SOTOPIA goal the player reads: any of `extra_info`, `strategy_hint`
    and `clarification_hint`.
    """
    adapter: Annotated[AdapterConfig, shorthand("path")] | None = None

    @property
    def visibility(self) -> tuple[ViewKind, tuple[GoalTag, ...]]:
        """The view, with its default filled in, and the goal tags in their fixed order."""
        view = self.view or ("no_bios" if self.prompt == "toma" else "standard")
        return view, tuple(tag for tag in GOAL_TAGS if tag in self.goal_tags)

    def build_player(self, name: str, key: str) -> Policy:
        try:
            adapter = self.adapter.adapter.id if self.adapter else None
        except InputError as error:
            raise InputError(f"{key}.adapter: {error}") from None
        sampling = structs.replace(self.sampling, adapter=adapter)
        return Policy(name, self.model, self.prompt, *self.visibility, sampling, self.max_chars)


def _controller(data: Any) -> Any:
    if data is None:
        return None
    return registry.provider_of("controller").policy_key_config(data)


def _search(data: Any) -> Any:
    return None if data is None else registry.provider_of("search").policy_key_config(data)


class PolicyConfig(PlayerConfig, KnowsGame):
    """A way to play a seat: a model with its prompt and sampling, or your own agent."""

    model: ModelIfAny = ""
    """A name under `models`. It is required unless `agent` needs no model."""
    thought: Annotated[ThoughtConfig, shorthand("kind")] | None = None
    agent: Annotated[str, AfterValidator(class_path("threshold", "conceder"))] | None = None
    """Your own agent class, as `module:Class`, or one of CaSiNo's scripts. `threshold` asks for and
    accepts `points` (18) or more. `conceder` asks for `start` (27) points, and `step` (4) fewer
    after each offer, down to `floor` (12).
    """
    agent_options: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for the agent's class."""
    max_asks: Annotated[Count, Field(le=100_000)] | None = None
    """The most model calls that the agent may make in a turn, not counting retries. A further call
    fails the episode, and you can then raise this and resume. `duologue plan` does not run the
    agent: it expects this many calls, each as long as the policy's own, and lists the extra ones as
    `tracked`. Without this key, the limit is 32 and `plan` expects one action. An episode may allow
    up to 100,000 calls.
    """
    other_models: Annotated[tuple[Text, ...], LISTED] = ()
    """Other models that the agent asks, so that the job starts them. A name that appears in quotes
    in the agent's module or options is found without this.
    """
    controller: Annotated[Any, BeforeValidator(_controller)] = None
    """Chooses a strategy to add to the prompt before each turn."""
    search: Annotated[Any, BeforeValidator(_search)] = None
    """Simulates several actions before playing the best. `true` takes the defaults. It cannot be
    combined with `agent`.
    """
    tags: dict[Text, Text | int | float] = Field(default_factory=dict)
    """Labels that place the policy in `duologue table`, such as `{method: ALSO}`. They change no
    result, so you can edit them at any time.
    """

    @model_validator(mode="after")
    def _options_are_used(self) -> Self:
        if not (self.model or self.agent):
            raise ValueError("model: Missing. Add it.")
        for key in () if self.model else ("thought", "adapter"):
            if getattr(self, key):
                raise ValueError(f"{key} does nothing without model. Remove it.")
        for key in ("agent_options", "max_asks", "other_models"):
            if getattr(self, key) and not self.agent:
                raise ValueError(f"{key} does nothing without agent, your own class. Remove it.")
        if self.agent and self.search:
            raise ValueError(
                "Both agent and search would choose the action. Remove one. Your class can search "
                "with turn.sample, turn.simulate and turn.score."
            )
        return self

    def build(self, name: str, models: Collection[str] = ()) -> Policy:
        """`models` are the names of all the config's models."""
        key, plugin, tools = f"policies.{name}", None, None
        if self.agent in BUILT_IN and not (self._game and self._game.game.path == "casino"):
            raise InputError(f"{key}.agent: {self.agent} plays only in environment: casino.")
        if self.agent:
            plugin = find_plugin(self.agent, self.agent_options, f"{key}.agent", "act", "turn")
            tools = self._tools(plugin, models)
        return structs.replace(
            self.build_player(name, key),
            plugin=plugin,
            tools=tools,
            controller=self.controller.build(f"{key}.controller") if self.controller else None,
            thought=self.thought.build() if self.thought else None,
            search=self.search.build(f"{key}.search", self.model) if self.search else None,
        )

    def _tools(self, plugin: Plugin, models: Collection[str]) -> Tools:
        """A class cannot be dry-run, so its text shows which models have to be started for it."""
        text = plugin.code + plugin.options
        can_name_one = re.search(r"\.(ask|simulate|score)\(", text)
        quoted = (one for one in models if f'"{one}"' in text or f"'{one}'" in text)
        others = dict.fromkeys([*self.other_models, *(quoted if can_name_one else ())])
        others.pop(self.model, None)
        game = self._game
        judge = RuleJudge.of(game, as_reward=True) if game else rollout_judge(self.model)
        return Tools(self.max_asks, tuple(others), judge, all_models=tuple(models))
