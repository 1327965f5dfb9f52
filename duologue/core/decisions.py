"""A result that is computed and not asked of a language model, yet is journalled and replayed.

It may take seconds of a GPU, and need not come out the same to the last bit a second time.
"""

from typing import Any, Protocol, TypeVar

import msgspec
from msgspec import Struct

from duologue.errors import Failure
from duologue.hashing import digest
from duologue.prompts import Prompts

T_co = TypeVar("T_co", covariant=True)


class Problem(Protocol[T_co]):
    """A small picklable value, since it travels to a controller actor."""

    @property
    def solution_type(self) -> type[T_co]: ...

    @property
    def services(self) -> tuple[str, ...]:
        """Which of `embedder` and `surrogate` it needs."""
        ...

    def stand_in(self) -> T_co:
        """A made-up solution, for a dry run."""
        ...

    def request(self, prompts: Prompts) -> object:
        """All that the solution depends on, to be hashed."""
        ...

    async def solve(self, prompts: Prompts, services: Any) -> T_co: ...


class Decision(Struct, frozen=True, tag=True):
    """A solution as JSON: a row of `decisions`, and an entry of the journal."""

    unit_id: str
    place: str
    request_hash: str
    value: str


class Decide(Struct, frozen=True):
    """`recorded` is what the journal holds for this place."""

    problem: Problem[Any]
    unit_id: str
    place: str
    recorded: tuple[Decision, ...] = ()


class Decided(Struct, frozen=True):
    """A decision, and the value that it holds."""

    decision: Decision
    value: Any
    replayed: bool = False


async def decide(request: Decide, prompts: Prompts, services: Any | None) -> Decided:
    """Without `services`, only what was recorded can be decided."""
    problem = request.problem
    request_hash = digest(problem.request(prompts))
    for decision in reversed(request.recorded):
        if decision.request_hash == request_hash:
            value = msgspec.json.decode(decision.value, type=problem.solution_type)
            return Decided(decision, value, replayed=True)
    if services is None:
        raise Failure("not_recorded", f"no decision is recorded at {request.place}")
    value = await problem.solve(prompts, services)
    encoded = msgspec.json.encode(value).decode()
    return Decided(Decision(request.unit_id, request.place, request_hash, encoded), value)
