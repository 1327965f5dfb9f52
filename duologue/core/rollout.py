"""The one turn loop. It plays episodes, lookahead branches, corpus attempts and validation."""

import math
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, Protocol

from duologue.core.environment import Environment
from duologue.core.episode import Action, Episode
from duologue.core.scope import Scope, together
from duologue.errors import Failure, NoLegalMove


class Agent(Protocol):
    """Whoever chooses the actions of one seat in one episode."""

    async def act(self, episode: Episode, scope: Scope) -> Action: ...


class Trajectory(NamedTuple):
    """How far a rollout got. `actions` are those of its new moves, with their thoughts."""

    episode: Episode
    actions: list[Action]
    failure: Failure | None

    def finished(self) -> Episode:
        """The episode, or the failure that ended it early, raised."""
        if self.failure:
            raise self.failure
        return self.episode


async def rollout(
    env: Environment,
    episode: Episode,
    players: Sequence[Agent],
    scope: Scope,
    until: Callable[[Episode], Awaitable[bool]] | None = None,
) -> Trajectory:
    """Play on from `episode` until it is over, or `until`, which is asked after each turn."""
    order_seed, dry_run, taken = scope.seed, scope.ledger.dry_run, list[Action]()
    try:
        episode = env.restored(episode)
        while not (env.stop_reason(episode) or (dry_run and dry_run.cuts(episode, env))):
            seats = env.movers(episode, order_seed)
            actions = await together(
                players[seat].act(episode, scope.at(episode.num_turns, seat)) for seat in seats
            )
            episode = env.step(episode, dict(zip(seats, actions, strict=True)))
            taken += actions
            if until and await until(episode):
                break
    except NoLegalMove:
        pass
    except Failure as failure:
        return Trajectory(episode, taken, failure)
    return Trajectory(episode, taken, None)


class _Given(NamedTuple):
    agent: Agent
    turn: int
    action: Action

    async def act(self, episode: Episode, scope: Scope) -> Action:
        is_given = episode.num_turns == self.turn
        return self.action if is_given else await self.agent.act(episode, scope)


async def play_on(
    env: Environment,
    start: Episode,
    seat: int,
    action: Action,
    players: Sequence[Agent],
    scope: Scope,
    horizon: int | None,
) -> Trajectory:
    """`seat` takes `action`, beside any who move at once. Then up to `horizon` turns follow."""
    end = math.inf if horizon is None else start.num_turns + 1 + horizon
    given = [_Given(x, start.num_turns, action) if n == seat else x for n, x in enumerate(players)]
    # In a random order, the draw for this turn has already fallen on this seat.
    if len(env.movers(start, 0)) == 1:
        start = env.step(start, {seat: action})
    if start.num_turns >= end:
        return Trajectory(start, [], None)

    async def is_far_enough(episode: Episode) -> bool:
        return episode.num_turns >= end

    return await rollout(env, start, given, scope, is_far_enough)
