"""The agent that lets a user's class choose each action."""

from dataclasses import dataclass, field
from typing import Any

from duologue.agents.controller import Steerable
from duologue.agents.guidance import Guidance
from duologue.agents.policy import Policy, PromptedAgent
from duologue.core.environment import Environment
from duologue.core.episode import Action, Episode, Move
from duologue.core.scope import Scope
from duologue.core.tasks import Task
from duologue.core.views import View
from duologue.errors import BadReply
from duologue.plugin import Plugin, waiting_for_model


@dataclass
class Turn:
    """All that a user's class is given: what its seat may see, and the policy's model."""

    number: int
    seat: int
    view: View
    moves: tuple[Move, ...]
    seed: int
    _agent: PromptedAgent = field(repr=False)
    _episode: Episode = field(repr=False)
    _scope: Scope = field(repr=False)
    _guidance: Guidance | None = field(repr=False)
    _answer: Action | None = field(default=None, repr=False)

    async def ask_model(self) -> dict[str, str]:
        """The action that the policy's model chooses. Asking twice in a turn gives the same one."""
        if not self._answer:
            with waiting_for_model():
                self._answer = await self._agent.act(self._episode, self._scope, self._guidance)
        return {"action_type": self._answer.action_type, "argument": self._answer.argument}


class PluggedAgent:
    def __init__(self, plugin: Plugin, prompted: PromptedAgent) -> None:
        self._plugin = plugin
        self._prompted = prompted
        self._instance: Any = None

    async def act(self, episode: Episode, scope: Scope, guidance: Guidance | None = None) -> Action:
        agent = self._prompted
        if scope.ledger.dry_run:  # The class may be slow or cost money, so it is only counted.
            return await agent.act(episode, scope, guidance)
        if self._instance is None:
            self._instance = self._plugin.create()
        turn = Turn(
            episode.num_turns,
            agent.seat,
            agent.view,
            episode.moves,
            scope.seed,
            agent,
            episode,
            scope,
            guidance,
        )
        try:
            chosen = await self._plugin.call(lambda: self._instance.act(turn))
            with self._plugin.blamed():
                thought = turn._answer.thought if turn._answer else None
                return agent.question(episode, thought=thought).parse(chosen)
        except BadReply as bad:
            raise self._plugin.failure(f"returned no valid action. {bad.detail}") from None


def seat_agent(policy: Policy, task: Task, seat: int, env: Environment) -> Steerable:
    prompted = policy.take_seat(task, seat, env)
    return PluggedAgent(policy.plugin, prompted) if policy.plugin else prompted
