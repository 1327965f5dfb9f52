"""Runs a trainer's rollouts, in which the model in training plays beside the job's models."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Container, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from msgspec import structs

from duologue.core.decisions import decide
from duologue.core.model import FATAL_REASONS, ChatReply, ChatRequest, Delivery, Model
from duologue.core.questions import Call, answer
from duologue.core.scope import Entry, History, Ledger, Scope, together
from duologue.errors import Failure, ModelError, RunError
from duologue.prompts import Prompts

T = TypeVar("T")
Generate = Callable[[Sequence[ChatRequest]], Sequence[ChatReply | ModelError]]
# Stands in a request for the id of the adapter that is being trained.
IN_TRAINING = "in-training"


class _Lockstep:
    """Generates once every open rollout has asked, so that batches are as large as they can be."""

    def __init__(self, generate: Generate, batch_size: int) -> None:
        self._generate, self._batch_size, self.num_open = generate, batch_size, 0
        self._waiting: list[tuple[ChatRequest, asyncio.Future[Delivery]]] = []

    async def deliver(self, request: ChatRequest) -> Delivery:
        delivery = asyncio.get_running_loop().create_future()
        sampling = structs.replace(request.sampling, adapter=None)
        self._waiting.append((structs.replace(request, sampling=sampling), delivery))
        self._serve()
        return await delivery

    def leave(self) -> None:
        self.num_open -= 1
        self._serve()

    def _serve(self) -> None:
        if len(self._waiting) < self.num_open:
            return
        waiting = sorted(self._waiting, key=lambda one: (len(one[0].prompt), one[0].seed))
        self._waiting = []
        try:
            for start in range(0, len(waiting), self._batch_size):
                requests, deliveries = zip(*waiting[start : start + self._batch_size], strict=True)
                for delivery, reply in zip(deliveries, self._generate(requests), strict=True):
                    delivery.set_result(
                        Delivery(None, reason=reply.reason, detail=reply.detail)
                        if isinstance(reply, ModelError)
                        else Delivery(reply)
                    )
        except Exception as error:  # Every rollout must hear of it, or it would wait for ever.
            for _, delivery in waiting:
                if not delivery.done():
                    delivery.set_exception(error)


class _Router(NamedTuple):
    """The model that is trained may also be served, as a partner or a judge."""

    in_training: Model
    served: Model | None

    async def deliver(self, request: ChatRequest) -> Delivery:
        is_own = request.sampling.adapter == IN_TRAINING
        return await (self.in_training if is_own or not self.served else self.served).deliver(
            request
        )


class Rollouts:
    """The rollouts of one step or one check. `calls` are those that were not `recorded` before."""

    def __init__(
        self,
        trained: str,
        generate: Generate,
        served: Mapping[str, Model],
        prompts: Prompts,
        *,
        max_tries: int,
        batch_size: int,
        recorded: Iterable[Call] = (),
    ) -> None:
        self.calls: list[Call] = []
        self._lockstep, self._max_tries = _Lockstep(generate, batch_size), max_tries
        models = {**served, trained: _Router(self._lockstep, served.get(trained))}
        self._respond = partial(answer, prompts=prompts, models=models)
        self._decide = partial(decide, prompts=prompts, services=None)
        self._recorded: dict[str, list[Entry]] = defaultdict(list)
        for call in recorded:
            self._recorded[call.unit_id].append(call)

    def scope(self, path: str, seed: int) -> Scope:
        """For one rollout. `path` goes before its calls' places, but changes no seed."""
        ledger = Ledger(
            path,
            seed,
            self._respond,
            self._decide,
            max_tries=self._max_tries,
            history=History(journalled=self._recorded[path]),
            on_new_entry=lambda entry: (
                self.calls.append(entry) if isinstance(entry, Call) else None
            ),
        )
        return Scope(ledger, path).reseeded(seed)

    async def play(self, rollouts: Sequence[Awaitable[T]]) -> list[T]:
        """Generating blocks the event loop, so score the rollouts only after this returns."""
        self._lockstep.num_open = len(rollouts)

        async def then_leave(rollout: Awaitable[T]) -> T:
            try:
                return await rollout
            finally:
                self._lockstep.leave()

        return await together(map(then_leave, rollouts))


def stop_if_fatal(failure: Failure | None, reasons: Container[str] = FATAL_REASONS) -> None:
    if failure and failure.reason in reasons:
        raise RunError(f"Training cannot go on ({failure}).")
