"""The four calls that a turn can make. Each is recorded, so its prompts can be rebuilt later."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET, Struct, UnsetType, structs

from duologue.agents.guidance import Guidance
from duologue.agents.policy import PromptedAgent
from duologue.agents.tools import IMAGINED
from duologue.core.environment import Environment
from duologue.core.episode import Action, Episode, Move, turns_of
from duologue.core.prompt import Prompt
from duologue.core.rollout import Agent, Trajectory, play_on
from duologue.core.scope import Scope, if_possible, together
from duologue.envs.sotopia.views import judge_view
from duologue.errors import Failure
from duologue.judging.judge import Judge, Score

# The last step of the place at which a call's arguments are recorded.
ARGUMENTS = "arguments"


class Position(NamedTuple):
    """Where a seat stands in one turn of an episode, and how it is prompted there."""

    agent: PromptedAgent
    env: Environment
    episode: Episode
    guidance: Guidance | None

    def imagined(self, moves: Sequence[Move], *, oracle: bool, seed: int) -> Episode:
        """The episode as this seat knows it, after these further moves."""
        episode, agent = self.episode, self.agent
        if not oracle:
            episode = self.env.imagine(episode, agent.seat, agent.view, seed)
        elif episode.state:  # Even an oracle does not know what chance will bring.
            episode = structs.replace(episode, seed=seed)
        return reduce(self.env.step, turns_of(moves), episode)


class SampleCall(Struct, frozen=True, tag="sample"):
    """Draws `count` actions from the policy, after some imagined moves."""

    after: tuple[Move, ...]
    count: int
    oracle: bool = False
    world: int = 0
    # The user's own text for the prompt. It is left out of the record where there is none.
    note: str | UnsetType = UNSET

    def start(self, at: Position) -> Episode:
        is_imagined = bool(self.after)
        return at.imagined(self.after, oracle=self.oracle or not is_imagined, seed=self.world)

    async def run(self, at: Position, scope: Scope) -> list[Action | Failure]:
        episode = self.start(at)
        scope = scope.with_roles(agent="sample", thought="sample_thought")
        guidance = at.guidance
        if self.note and guidance:
            guidance = structs.replace(guidance, before=f"{guidance.before} {self.note}".lstrip())
        elif self.note:
            guidance = Guidance(None, self.note, "end")
        draws = (at.agent.act(episode, scope.at(n), guidance) for n in range(self.count))
        return await together(map(if_possible, draws))


class AskCall(Struct, frozen=True, tag="ask"):
    """Puts the user's own prompt to a model."""

    question: Prompt

    async def run(self, at: Position, scope: Scope) -> Any:
        return await scope.ask(self.question)


class SimulateCall(Struct, frozen=True, tag="simulate"):
    """Takes `action` after some imagined moves, and plays on for `turns` more."""

    after: tuple[Move, ...]
    action: Action
    turns: int
    partner: str | None
    oracle: bool
    # Decides what is imagined in place of the hidden facts.
    world: int

    async def run(self, at: Position, scope: Scope) -> Trajectory:
        start, own = at.imagined(self.after, oracle=self.oracle, seed=self.world), at.agent
        policy = structs.replace(own.policy, thought=None)
        other = structs.replace(policy, view="no_bios" if policy.view == "no_bios" else "standard")
        if self.partner:
            sampling = structs.replace(policy.sampling, adapter=None)
            other = structs.replace(other, model=self.partner, sampling=sampling)
        players: list[Agent] = []
        for seat in range(start.task.num_seats):
            agent = other.take_seat(start.task, seat, at.env)
            hint = None if agent.view.participants[seat].goal else Guidance(IMAGINED, "", "persona")
            players.append(_Simulated(agent, hint))
        players[own.seat] = _Simulated(structs.replace(own, policy=policy), at.guidance)
        scope, dry_run = scope.with_roles(agent="simulate"), scope.ledger.dry_run
        rest = (start, own.seat, self.action, players, scope, self.turns)
        if self.partner and dry_run and dry_run.is_bound:
            # The partner's model has a bound of its own, and the order may give it every turn.
            after = start.after({own.seat: self.action})
            for env in () if start.state else at.env.worst_cases(start.task.num_seats):
                if env.movers(after, 0) != at.env.movers(after, 0):
                    await play_on(env, *rest)
        return await play_on(at.env, *rest)


class _Simulated(NamedTuple):
    agent: PromptedAgent
    guidance: Guidance | None

    async def act(self, episode: Episode, scope: Scope) -> Action:
        return await self.agent.act(episode, scope, self.guidance)


class ScoreCall(Struct, frozen=True, tag="score"):
    """Has `judge` score the seat's goal after some imagined moves."""

    after: tuple[Move, ...]
    judge: Judge
    oracle: bool
    world: int

    async def run(self, at: Position, scope: Scope) -> Score:
        episode, seat = at.imagined(self.after, oracle=self.oracle, seed=self.world), at.agent.seat
        judge, scope = self.judge, scope.with_roles(judge="score")
        if not judge.is_prompted:
            return next(one for one in await judge.score_within(episode, scope) if one.seat == seat)
        question = judge.question(episode, seat)
        if self.oracle:
            question = structs.replace(question, view=judge_view(episode.task))
        return (await scope.ask(question))[0]


TurnCall = SampleCall | AskCall | SimulateCall | ScoreCall


async def replay_calls(at: Position, scope: Scope) -> None:
    """Asks again what a stored turn asked, from the record alone."""
    for path, arguments in scope.ledger.recorded_below(scope.path, ARGUMENTS):
        call = msgspec.json.decode(arguments, type=TurnCall)
        await if_possible(call.run(at, replace(scope, path=path)))
