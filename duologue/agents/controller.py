"""The interface of a controller, which steers a policy from turn to turn."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from duologue.agents.guidance import Guidance
from duologue.core.environment import Environment
from duologue.core.episode import Action, Episode
from duologue.core.rollout import Agent
from duologue.core.scope import Scope
from duologue.core.tasks import Task


class Steerable(Protocol):
    """An agent that can read some advice before it acts."""

    async def act(
        self, episode: Episode, scope: Scope, guidance: Guidance | None = None
    ) -> Action: ...


class Steering(Protocol):
    """The controllers of one episode. They wrap its agents, so the turn loop does not know them."""

    def wrap(self, agent: Steerable, seat: int) -> Agent: ...

    def rows(self) -> Mapping[str, Iterable[dict[str, Any]]]:
        """What they did, by table."""
        ...


class Controller:
    """The settings of a policy's controller. A method provides the subclass."""

    __slots__ = ()

    @property
    def helpers(self) -> Mapping[str, Any]:
        """The language models that it asks, by role. Each has a `model`."""
        raise NotImplementedError

    @property
    def templates(self) -> list[str]:
        raise NotImplementedError

    @property
    def uses_embedder(self) -> bool:
        raise NotImplementedError

    def for_record(self) -> "Controller":
        """With the hash of any user's class, and without its code."""
        raise NotImplementedError

    def steer(
        self, task: Task, policies: Sequence[Any], env: Environment, scope: Scope
    ) -> Steering:
        """Starts the controllers of all these policies, which may share their calls."""
        raise NotImplementedError
