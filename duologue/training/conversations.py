"""Validation by conversation: the model in training plays both seats, and a judge scores goals."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean
from typing import NamedTuple

from msgspec import Struct, structs

from duologue.agents.play import Play
from duologue.core.decisions import decide
from duologue.core.model import FATAL_REASONS, ChatReply, ChatRequest, Delivery, Model
from duologue.core.questions import Call, answer
from duologue.core.scope import Ledger, Scope, together
from duologue.errors import Failure, ModelError, RunError
from duologue.judging.judge import Judge
from duologue.judging.judging import Judging
from duologue.prompts import Prompts
from duologue.training.trial import Step

Generate = Callable[[Sequence[ChatRequest]], Sequence[ChatReply | ModelError]]


class Conversations(Struct, frozen=True):
    """The setup of validation by conversation. Every check plays the same units and seeds."""

    plays: Sequence[Play]
    judge: Judge
    prompts: Prompts
    max_tries: int
    batch_size: int
    min_scored: float


class Played(NamedTuple):
    """A validation episode: its mean goal score, or `None` if it failed, and its calls."""

    score: float | None
    calls: list[Call]


class _Lockstep:
    """Generates once every open conversation has asked, so timing never decides a batch."""

    def __init__(self, generate: Generate, num_open: int, batch_size: int) -> None:
        self._generate, self._num_open, self._batch_size = generate, num_open, batch_size
        self._waiting: list[tuple[ChatRequest, asyncio.Future[Delivery]]] = []

    async def deliver(self, request: ChatRequest) -> Delivery:
        delivery = asyncio.get_running_loop().create_future()
        self._waiting.append((request, delivery))
        self._serve()
        return await delivery

    def leave(self) -> None:
        self._num_open -= 1
        self._serve()

    def _serve(self) -> None:
        if len(self._waiting) < self._num_open:
            return
        waiting, self._waiting = sorted(self._waiting, key=lambda one: len(one[0].prompt)), []
        try:
            for start in range(0, len(waiting), self._batch_size):
                requests, deliveries = zip(*waiting[start : start + self._batch_size], strict=True)
                for delivery, reply in zip(deliveries, self._generate(requests), strict=True):
                    delivery.set_result(
                        Delivery(None, reason=reply.reason, detail=reply.detail)
                        if isinstance(reply, ModelError)
                        else Delivery(reply)
                    )
        except Exception as error:  # Every conversation must hear of it, or it would wait for ever.
            for _, delivery in waiting:
                if not delivery.done():
                    delivery.set_exception(error)


async def converse(
    setup: Conversations, plays: Sequence[Play], generate: Generate, judge_model: Model, step: int
) -> list[Played]:
    """Judging waits for the last conversation, since generating blocks the event loop."""
    player = _Lockstep(generate, len(plays), setup.batch_size)

    def new_ledger(play: Play, name: str, model: Model) -> Ledger:
        respond = partial(answer, prompts=setup.prompts, models={name: model})
        solve = partial(decide, prompts=setup.prompts, services=None)
        return Ledger(play.id, play.seed, respond, solve, max_tries=setup.max_tries)

    async def hold(play: Play, ledger: Ledger) -> Judging | None:
        try:
            outcome = await structs.replace(play, judges=(setup.judge,)).run(Scope(ledger))
        finally:
            player.leave()
        _stop_if_fatal(outcome.failure)
        return next((one for one in outcome.follow_ups if isinstance(one, Judging)), None)

    async def rate(play: Play, calls: list[Call], judging: Judging | None) -> Played:
        ledger, score = new_ledger(play, setup.judge.model, judge_model), None
        if judging:
            try:
                scores = await setup.judge.score(judging.episode, Scope(ledger).at("judge"))
                score = fmean(one.score for one in scores)
            except Failure as failure:
                _stop_if_fatal(failure)
        placed = [
            structs.replace(call, place=f"{step}/{play.task.id}/{call.place}")
            for call in (*calls, *sorted(ledger.calls, key=lambda call: call.place))
        ]
        return Played(score, placed)

    ledgers = [new_ledger(play, play.policies[0].model, player) for play in plays]
    judgings = await together(map(hold, plays, ledgers))
    return await together(map(rate, plays, (ledger.calls for ledger in ledgers), judgings))


def record_score(check: Step, played: Sequence[Played], min_scored: float) -> None:
    """Sets the mean score if enough were scored: a few survivors would flatter a broken model."""
    scores = [one.score for one in played if one.score is not None]
    check.num_scored = len(scores)
    check.score = fmean(scores) if len(scores) / len(played) >= min_scored else None


def _stop_if_fatal(failure: Failure | None) -> None:
    if failure and failure.reason in FATAL_REASONS:
        raise RunError(f"Validation cannot go on ({failure}).")
