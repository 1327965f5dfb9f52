"""The agent that lets a user's class choose each action."""

from dataclasses import dataclass, field
from typing import Any

from duologue.engine.scope import Scope
from duologue.errors import BadReply
from duologue.methods.guidance import Guidance
from duologue.methods.policy import Agent, Policy, PromptedAgent
from duologue.plugin import Plugin, waiting_for_model
from duologue.world.episode import Action, Episode, Move, Rules
from duologue.world.tasks import Task
from duologue.world.views import View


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
        self._instance: Any = plugin.create()

    async def act(self, episode: Episode, scope: Scope, guidance: Guidance | None = None) -> Action:
        agent = self._prompted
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


def seat_agent(policy: Policy, task: Task, seat: int, rules: Rules) -> Agent:
    prompted = policy.take_seat(task, seat, rules)
    return PluggedAgent(policy.plugin, prompted) if policy.plugin else prompted
