"""The agents that choose through a `Turn`: a user's class, and a policy's search."""

import asyncio
import reprlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec import structs

from duologue.agents.controller import Steerable
from duologue.agents.guidance import Guidance
from duologue.agents.policy import Policy, PromptedAgent
from duologue.agents.tools import DEFAULT_MAX_ASKS, Searcher
from duologue.agents.turn import Turn
from duologue.agents.turn_calls import Position
from duologue.core.dry_run import MAX_CALLS
from duologue.core.environment import Environment
from duologue.core.episode import Action, Episode
from duologue.core.places import Places
from duologue.core.scope import Scope
from duologue.core.tasks import Task
from duologue.errors import BadReply


class PluggedAgent:
    """Lets a user's class choose each action. One instance of the class serves the episode."""

    def __init__(self, policy: Policy, prompted: PromptedAgent, env: Environment) -> None:
        assert policy.plugin
        assert policy.tools
        self._plugin, self._tools = policy.plugin, policy.tools
        self._prompted, self._env = prompted, env
        self._instance: Any = None

    async def act(self, episode: Episode, scope: Scope, guidance: Guidance | None = None) -> Action:
        if dry_run := scope.ledger.dry_run:
            return await self._count(episode, scope, guidance, is_bound=dry_run.is_bound)
        if self._instance is None:
            self._instance = self._plugin.create()
        turn = Turn(Position(self._prompted, self._env, episode, guidance), scope, self._tools)
        chosen = None
        try:
            chosen = await self._plugin.call(lambda: self._instance.act(turn))
            with self._plugin.blamed():
                return turn._chosen(chosen)
        except BadReply as bad:
            raise self._plugin.failure(
                f"returned no valid action. {bad.detail} It returned {reprlib.repr(chosen)}."
            ) from None

    async def _count(
        self, episode: Episode, scope: Scope, guidance: Guidance | None, *, is_bound: bool
    ) -> Action:
        """A class may be slow or cost money, so a dry run makes its `max_asks` calls in its place.

        They are shared evenly among its models. For a bound, each model may get them all.
        """
        agent, tools = self._prompted, self._tools
        most = tools.max_asks or DEFAULT_MAX_ASKS * is_bound
        if (tools.max_asks or 0) * self._env.max_turns > MAX_CALLS:
            raise self._plugin.failure(
                f"has max_asks x max_turns over {MAX_CALLS:,}. Lower its policy's max_asks."
            )
        plain = structs.replace(agent.policy.sampling, adapter=None)
        others = (
            structs.replace(agent.policy, model=one, sampling=plain) for one in tools.other_models
        )
        agents = [agent, *(structs.replace(agent, policy=one) for one in others)]
        num_left = max(0, most - (2 if agent.policy.thought else 1))
        for number, one in enumerate(agents):
            share = (num_left + number) // len(agents)
            count = (most if number else num_left) if is_bound else share
            for _ in range(count if one.policy.model else 0):
                await scope.with_roles(agent="tracked").ask(one.question(episode, guidance))
        if not agent.policy.model:
            return agent.legal_move(episode, scope.seed)
        return await agent.act(episode, scope, guidance)


class SearchingAgent(NamedTuple):
    """Lets the policy's search choose each action."""

    search: Searcher
    prompted: PromptedAgent
    env: Environment
    episode_id: str

    async def act(self, episode: Episode, scope: Scope, guidance: Guidance | None = None) -> Action:
        at = Position(self.prompted, self.env, episode, guidance)
        turn = Turn(at, scope, self.search.tools, self.episode_id)

        async def choose() -> Mapping[str, Any]:
            Places.restart()
            return await self.search.act(turn)

        return turn._chosen(await asyncio.create_task(choose()))


def seat_agent(
    policy: Policy, task: Task, seat: int, env: Environment, episode_id: str
) -> Steerable:
    prompted = policy.take_seat(task, seat, env)
    if policy.search:
        return SearchingAgent(policy.search, prompted, env, episode_id)
    return PluggedAgent(policy, prompted, env) if policy.plugin else prompted
