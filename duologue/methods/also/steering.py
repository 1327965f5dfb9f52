"""One episode's controllers. Before a turn, each learns its last reward and chooses again."""

import asyncio
import random
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, ClassVar, NamedTuple

from msgspec import structs

from duologue.agents.controller import Steerable
from duologue.agents.guidance import Guidance
from duologue.agents.policy import Policy
from duologue.core.environment import Environment
from duologue.core.episode import Action, Episode
from duologue.core.rollout import Agent
from duologue.core.scope import Scope, if_possible, together
from duologue.core.tasks import Task
from duologue.errors import Failure
from duologue.judging.judge import Judge, Score, ScoreEpisode
from duologue.methods.also.controller import StrategyController, shared_rule
from duologue.methods.also.learners import Draw, Learner, Sample

# A learner that gets no reward is a random arm under another name, so its episode fails.
MAX_OPENING_FAILURES = 3


@dataclass
class _Steered:
    seat: int
    controller: StrategyController
    learner: Learner
    # Its rows of `steps`. The last one waits for its reward.
    steps: list[dict[str, Any]] = field(default_factory=list)

    async def step(self, episode: Episode, scope: Scope) -> Guidance | None:
        controller, learner = self.controller, self.learner
        opens_bare = controller.steps_on_every_turn and controller.rule.explores and not self.steps
        draw = Draw(random.Random(scope.at("arm").seed).random(), 0 if opens_bare else None)
        before = {arm.name for arm in learner.arms}
        known = Episode(episode.task, episode.moves_seen_by(self.seat))
        choice = await learner.choose(known, scope, draw)
        written = sum(arm.name not in before for arm in learner.arms)
        learner.choices.append(choice)
        strategy = learner.arms[choice.arm]
        row = {
            "seat": self.seat,
            "step": len(self.steps),
            "turn": episode.num_turns,
            "strategy": strategy.name,
            "family": strategy.family,
            "text": strategy.text,
            "num_written": written if controller.rule.writer else None,
            "num_samples": len(learner.samples),
        }
        self.steps.append(row | structs.asdict(choice))
        return controller.guidance(strategy.text)

    def assign_reward(
        self, evaluator: Judge, verdict: Sequence[Score] | Failure, turn: int
    ) -> None:
        step = self.steps[-1]
        step["reward_turn"] = turn
        if isinstance(verdict, Failure):
            step["reward_error"] = str(verdict)
            return
        own = [score for score in verdict if score.seat == self.seat]
        step["reward"] = reward(evaluator, own)
        step["reward_scores"] = [{"dimension": one.dimension, "score": one.score} for one in own]
        context = turn if self.controller.steps_on_every_turn else step["turn"]
        self.learner.learn(Sample(step["arm"], step["text"], context, step["reward"]))


class _SteeredAgent(NamedTuple):
    steering: "EpisodeSteering"
    agent: Steerable
    seat: int

    async def act(self, episode: Episode, scope: Scope) -> Action:
        guidance = await self.steering.guidance_for(episode)
        return await self.agent.act(episode, scope, guidance.get(self.seat))


class EpisodeSteering:
    """Runs the controllers of one episode.

    Wraps every seat's agent, since the released loop also steps on the partner's turns.
    """

    def __init__(
        self, task: Task, policies: Sequence[Policy], env: Environment, scope: Scope
    ) -> None:
        self._scope, self._env = scope, env
        self._latest: tuple[int, asyncio.Task[dict[int, Guidance | None]]] | None = None
        self._steered = []
        for seat, policy in enumerate(policies):
            if isinstance(controller := policy.controller, StrategyController):
                seed = scope.at(seat, "controller").seed
                known = controller.take_seat(policy.view_of(task, seat, env), seat, env, seed)
                named = f"{policy.name}/{controller.reward_hash}" if shared_rule(policy) else ""
                learner = controller.rule.start(known._replace(policy=named))
                self._steered.append(_Steered(seat, controller, learner))

    def wrap(self, agent: Steerable, seat: int) -> Agent:
        return _SteeredAgent(self, agent, seat)

    def guidance_for(self, episode: Episode) -> Awaitable[dict[int, Guidance | None]]:
        """What each steered seat reads in the next turn. Seats that move at once share one step."""
        if not (self._latest and self._latest[0] == episode.num_turns):
            self._latest = episode.num_turns, asyncio.create_task(self._guide(episode))
        return self._latest[1]

    async def _guide(self, episode: Episode) -> dict[int, Guidance | None]:
        movers = self._env.movers(episode, self._scope.seed)
        stepping = [
            one
            for one in self._steered
            if one.seat in movers
            or (one.controller.steps_on_every_turn and one.seat in episode.seats_present())
        ]
        if not stepping:
            return {}
        scope = self._scope.at(episode.num_turns)
        waiting: dict[Judge, list[_Steered]] = {}
        for one in stepping:
            if one.steps and one.controller.evaluator:
                waiting.setdefault(one.controller.evaluator, []).append(one)
        await together(_evaluate(*pair, episode, scope) for pair in waiting.items())
        guidance = await together(one.step(episode, scope.at(one.seat)) for one in stepping)
        return dict(zip((one.seat for one in stepping), guidance, strict=True))

    def rows(self) -> dict[str, list[dict[str, Any]]]:
        return {"steps": [step for one in self._steered for step in one.steps]}


async def _evaluate(
    evaluator: Judge, waiting: Sequence[_Steered], episode: Episode, scope: Scope
) -> None:
    """One call serves all the seats that wait for this evaluator."""
    here = scope.at(waiting[0].seat)
    question = Evaluate(*structs.astuple(evaluator.question(episode)))
    is_needed = any(
        len(one.steps) >= MAX_OPENING_FAILURES and not one.learner.samples for one in waiting
    )
    verdict: Sequence[Score] | Failure
    if not evaluator.is_prompted:
        scoring = evaluator.score_within(
            episode, here.at("evaluator").with_roles(judge="evaluator")
        )
        verdict = await (scoring if is_needed else if_possible(scoring))
    else:
        verdict = await (here.ask(question) if is_needed else here.ask_if_possible(question))
    for one in waiting:
        one.assign_reward(evaluator, verdict, episode.num_turns)


class Evaluate(ScoreEpisode, frozen=True):
    """The per-turn evaluator's question: a judge's call on the dialogue so far."""

    role: ClassVar[str] = "evaluator"


def reward(evaluator: Judge, scores: Sequence[Score]) -> float:
    """The mean of one seat's scores, each scaled from its range to [0, 1]."""
    ranges = {one.name: (one.low, one.high - one.low) for one in evaluator.dimensions}
    return fmean(
        (one.score - ranges[one.dimension][0]) / ranges[one.dimension][1] for one in scores
    )
