"""Rewards a reply that GRPO drew: it is played on from its stored history, and then scored."""

import inspect
import json
import math
import reprlib
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, ClassVar, NamedTuple

import msgspec
from msgspec import Struct, structs

from duologue.agents.play import models_of
from duologue.agents.plugged_agent import seat_agent
from duologue.agents.policy import Policy
from duologue.core.cases import Case
from duologue.core.dry_run import DryRunPath
from duologue.core.environment import Environment
from duologue.core.episode import Episode, Move
from duologue.core.model import MODEL_DOWN_REASONS, Sampling
from duologue.core.places import Places
from duologue.core.prompt import Prompt
from duologue.core.replies import read_reply
from duologue.core.rollout import play_on
from duologue.core.scope import Scope, together
from duologue.core.units import Outcome
from duologue.errors import BadReply, Failure, InputError
from duologue.judging.judge import Judge
from duologue.plugin import Plugin, plain, waiting_for_model
from duologue.store.history import TurnHistory
from duologue.training.chats import Chat
from duologue.training.rollouts import Rollouts, stop_if_fatal


class Reward(Struct, frozen=True):
    """How replies are rewarded. `player` takes the seat's later turns, and `partner` the rest."""

    env: Environment
    judge: Judge | None
    function: Plugin | None
    model: str | None
    horizon: int | None
    player: Policy
    partner: Policy
    lowest: float | None

    @property
    def models(self) -> tuple[str, ...]:
        players = () if self.horizon == 0 else models_of([self.player, self.partner])
        return (*players, *self.scoring_models)

    @property
    def scoring_models(self) -> list[str]:
        """The function's own, and then the judge's."""
        return [one for one in (self.model, self.judge.model if self.judge else None) if one]


class Rollout:
    """What a reward function is given: a reply, and the episode that followed from it.

    `seat`, `move` and `episode` are `None` if the training file's row has no `history`.
    """

    prompt: str
    """The text of the prompt's last message."""
    reply: str
    """The text that the model wrote."""
    row: Mapping[str, Any]
    """The other columns of the training file."""
    seat: int | None
    """The seat that replied."""
    move: Move | None
    """The reply as a `Move`."""
    episode: Episode | None
    """The `Episode` after `reward.horizon` further turns."""

    def __init__(self, reward: Reward, drawn: "Drawn", scope: Scope) -> None:
        self.prompt, self.reply = drawn.chat.prompt[-1]["content"], drawn.reply
        self.row = drawn.chat.row or {}
        self.seat, self.move, self.episode = None, None, None
        self._reward, self._scope, self._places = reward, scope, Places()

    async def score(self) -> dict[str, float]:
        """The seat's scores for `episode`, by dimension, from `reward.judge`."""
        judge, episode, seat = self._reward.judge, self.episode, self.seat
        if not judge or episode is None or seat is None:
            raise ValueError("score needs reward.judge, and data that was exported for grpo")
        scope = self._scope.at(self._places.next("score"))
        with waiting_for_model():
            if judge.is_prompted and judge.per_seat:
                scores = await scope.ask(judge.question(episode, seat))
            else:
                scores = await judge.score(episode, scope)
        return {one.dimension: one.score for one in scores if one.seat == seat}

    async def ask(
        self,
        prompt: str,
        *,
        schema: Mapping[str, Any] | None = None,
        max_tokens: int = 1024,
        max_chars: int | None = None,
        temperature: float | None = 1.0,
    ) -> Any:
        """Like `Turn.ask`, with `reward.model` or else the judge's model."""
        if not (model := next(iter(self._reward.scoring_models), None)):
            raise ValueError("ask needs a model. Set reward.model")
        question = Prompt.of(
            prompt, model, Sampling(temperature, None, max_tokens), schema, max_chars
        )
        with waiting_for_model():
            return await self._scope.at(self._places.next("ask", prompt)).ask(question)


class Drawn(NamedTuple):
    """A reply to a prompt. `is_cut` says that it reached `max_tokens`."""

    chat: Chat
    reply: str
    is_cut: bool = False


class Result(NamedTuple):
    """A reply's reward. An invalid reply has the lowest, and a failure has none."""

    reward: float | None
    error: str | None = None


def history_of(chat: Chat) -> tuple[Episode, int] | None:
    """The episode before the turn, and the seat."""
    if not (text := (chat.row or {}).get("history")):
        return None
    try:
        history = msgspec.json.decode(text, type=TurnHistory)
        episode = history.episode()
        return episode, range(episode.task.num_seats).index(history.seat)
    except (ValueError, KeyError, TypeError, RecursionError, msgspec.DecodeError):
        raise InputError(
            f"{chat.place}: history: is not as Duologue exported it. Export the data again."
        ) from None


async def reward_replies(
    reward: Reward, replies: Sequence[Drawn], scopes: Sequence[Scope], rollouts: Rollouts
) -> list[Result]:
    async def played(drawn: Drawn, scope: Scope) -> Rollout | Result:
        try:
            return await _play(reward, drawn, scope)
        except Failure as failure:
            return _missing(failure)

    async def scored(rollout: Rollout | Result) -> Result:
        try:
            return rollout if isinstance(rollout, Result) else await _score(reward, rollout)
        except Failure as failure:
            return _missing(failure)

    return await together(map(scored, await rollouts.play(list(map(played, replies, scopes)))))


def _missing(failure: Failure) -> Result:
    stop_if_fatal(failure, MODEL_DOWN_REASONS)
    return Result(None, str(failure))


async def _play(reward: Reward, drawn: Drawn, scope: Scope) -> Rollout | Result:
    rollout, env = Rollout(reward, drawn, scope), reward.env
    if not (history := history_of(drawn.chat)):
        return rollout
    start, seat = env.restored(history[0]), history[1]
    task, agent = start.task, reward.player.take_seat(start.task, seat, env)
    if scope.ledger.dry_run:
        action = agent.legal_move(start, 0)
        rollout.reply = agent.question(start).as_reply(action)
    else:
        try:
            if drawn.is_cut:
                raise BadReply("truncated", "The reply reached train.max_tokens before its end.")
            action = agent.read(start, read_reply(drawn.reply, is_json=True)[0])
        except BadReply as bad:
            return Result(reward.lowest, f"{bad.reason}: {bad.detail}")
    policies = [reward.player if n == seat else reward.partner for n in range(task.num_seats)]
    players = [seat_agent(one, task, n, env, "") for n, one in enumerate(policies)]
    trajectory = await play_on(env, start, seat, action, players, scope, reward.horizon)
    rollout.seat, rollout.move = seat, env.move_of(start, seat, action)
    rollout.episode = trajectory.finished()
    return rollout


async def _score(reward: Reward, rollout: Rollout) -> Result:
    if not (function := reward.function):
        return Result(fmean((await rollout.score()).values()))

    async def call() -> float | None:
        given = function.load()(rollout, **json.loads(function.options))
        value = plain(await given if inspect.isawaitable(given) else given)
        if not (value is None or (isinstance(value, int | float) and math.isfinite(value))):
            raise ValueError(f"it must return a finite number or None, not {reprlib.repr(value)}")
        return value if value is None else float(value)

    value = await function.call(call)
    return Result(value, f"{function.path} returned None." if value is None else None)


class TrialReward(Struct, frozen=True):
    """The unit that a dry run takes to find the calls of one reward."""

    kind: ClassVar[str] = "reward"
    id: ClassVar[str] = "reward"
    seed: ClassVar[int] = 0

    reward: Reward
    drawn: Drawn

    @property
    def models(self) -> tuple[str, ...]:
        return self.reward.models

    def dry_run_paths(self, case: Case) -> list[DryRunPath]:
        env, history = self.reward.env, history_of(self.drawn.chat)
        envs = env.worst_cases(history[0].task.num_seats) if history and case.is_bound else [env]
        rewards = (structs.replace(self.reward, env=one) for one in envs)
        return [DryRunPath(TrialReward(one, self.drawn)) for one in rewards]

    async def run(self, scope: Scope) -> Outcome:
        if isinstance(rollout := await _play(self.reward, self.drawn, scope), Rollout):
            await _score(self.reward, rollout)
        return Outcome()
