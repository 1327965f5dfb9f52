"""The keys of a policy."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from msgspec import structs
from pydantic import BeforeValidator, Field, JsonValue, model_validator

from duologue import registry
from duologue.agents.policy import Policy
from duologue.agents.thought import Thought, ThoughtKind
from duologue.config.common import ImportPath, Prompted, Temperature, shorthand
from duologue.config.paths import PathKind
from duologue.core.views import ViewKind
from duologue.envs.sotopia.markup import GOAL_TAGS, GoalTag
from duologue.errors import InputError
from duologue.plugin import find_plugin
from duologue.store import adapter as adapters
from duologue.store.adapter import Adapter, read_adapter
from duologue.validation import Checked, Count, Text


class ThoughtConfig(Checked):
    ROLES: ClassVar = ("thought",)

    kind: ThoughtKind = "mental_state"
    max_tokens: Count = 400
    max_chars: Count | None = None
    second_order: bool = True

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
    path: Annotated[Text, PathKind("adapter", _adapter_files)]
    allow_mismatch: bool = False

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
    """What any policy has. A lookahead's target and partner have no more."""

    ROLES: ClassVar = ("agent", "think", "speak")

    temperature: Temperature | None = 1.0
    max_tokens: Count = 1024
    max_chars: Count = 2000
    view: ViewKind | None = None
    goal_tags: tuple[GoalTag, ...] = GOAL_TAGS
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
    return registry.controller_method().controller_config(data)


class PolicyConfig(PlayerConfig):
    thought: Annotated[ThoughtConfig, shorthand("kind")] | None = None
    agent: ImportPath | None = None
    agent_options: dict[str, JsonValue] = Field(default_factory=dict)
    controller: Annotated[Any, BeforeValidator(_controller)] = None

    @model_validator(mode="after")
    def _options_are_used(self) -> Self:
        if self.agent_options and not self.agent:
            raise ValueError("agent_options does nothing without agent, the class to give them to.")
        return self

    def build(self, name: str) -> Policy:
        key = f"policies.{name}"
        return structs.replace(
            self.build_player(name, key),
            plugin=find_plugin(self.agent, self.agent_options, f"{key}.agent", "act", "turn")
            if self.agent
            else None,
            controller=self.controller.build(f"{key}.controller") if self.controller else None,
            thought=self.thought.build() if self.thought else None,
        )
