"""How a unit asks its questions: places, seeds, bounded retries and replay."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, structs

from duologue.core.decisions import Decide, Decided, Decision, Problem
from duologue.core.environment import Environment
from duologue.core.episode import Episode
from duologue.core.model import FATAL_REASONS
from duologue.core.questions import Answer, Ask, Call, Question
from duologue.errors import Failure
from duologue.hashing import derive_seed, digest

T = TypeVar("T")
Entry = Call | Decision
# Gives the reason to reject an answer. It runs in the unit, so it may use the unit's own state.
Check = Callable[[T], str | None]
# The last step of the place at which `Scope.settle` is recorded.
SETTLED = "settled"


class History(Struct):
    """What is known of an unfinished unit: its stored failures, and the journal since then."""

    errors: list[str] = []
    stored: list[Entry] = []
    journalled: list[Entry] = []


@dataclass
class DryRunState:
    """Marks a unit's run as a dry run, in which a stand-in gives every reply."""

    turn_limit: int
    is_bound: bool = False
    # The users' classes that have had their trial. `None` if no class is to be run.
    tried: set[object] | None = None
    # The `max_turns` of an episode that was cut short at `turn_limit`.
    cut_from: int | None = None

    def cuts(self, episode: Episode, env: Environment) -> bool:
        if is_cut := episode.num_turns >= self.turn_limit:
            self.cut_from = env.max_turns
        return is_cut

    def should_try(self, plugin: object) -> bool:
        """True once for each class, since a class may be slow or cost money."""
        if self.tried is None or plugin in self.tried:
            return False
        self.tried.add(plugin)
        return True


class Ledger:
    """One run of one unit: what was recorded for it earlier, and what counts this time."""

    def __init__(
        self,
        unit_id: str,
        seed: int,
        respond: Callable[[Ask], Awaitable[Answer]],
        decide: Callable[[Decide], Awaitable[Decided]],
        *,
        max_tries: int,
        history: History | None = None,
        on_new_entry: Callable[[Entry], None] = lambda entry: None,
        dry_run: DryRunState | None = None,
    ) -> None:
        self.unit_id = unit_id
        self.seed = seed
        self.max_tries = max_tries
        self.dry_run = dry_run
        self.rows: dict[str, list[Mapping[str, Any]]] = defaultdict(list)
        self.calls: list[Call] = []
        self.decisions: list[Decision] = []
        self._respond = respond
        self._decide = decide
        self._on_new_entry = on_new_entry
        self._recorded: dict[str, tuple[Any, ...]] = defaultdict(tuple)
        self.history = history or History()
        for entry in (*self.history.stored, *self.history.journalled):
            self._recorded[entry.place] += (entry,)
        self._settled = tuple(
            place.removesuffix(SETTLED) for place in self._recorded if place.endswith(f"/{SETTLED}")
        )

    async def attempt(
        self,
        question: Question[T],
        place: str,
        seed: int,
        rejected: Call | None,
        check: Check[T] | None = None,
    ) -> Answer:
        recorded = self._recorded.get(place, ())
        ask = Ask(question, self.unit_id, place, seed, self.unit_id, rejected, recorded)
        answer = await self._respond(ask)
        if check and answer.call.status == "ok" and (reason := check(answer.value)):
            call = structs.replace(answer.call, status="illegal_move", error=reason)
            answer = Answer(call, replayed=answer.replayed)
        self.calls.append(answer.call)
        if not answer.replayed:
            self._on_new_entry(answer.call)
        return answer

    async def decide(self, problem: Problem[T], place: str) -> T:
        recorded = self._recorded.get(place, ())
        decided = await self._decide(Decide(problem, self.unit_id, place, recorded))
        self.decisions.append(decided.decision)
        if not decided.replayed:
            self._on_new_entry(decided.decision)
        return decided.value

    async def receive(
        self, blank: Decision, fill: Callable[[Decision], Awaitable[Decision]]
    ) -> str:
        recorded = reversed(self._recorded.get(blank.place, ()))
        decision = next((one for one in recorded if one.request_hash == blank.request_hash), None)
        if decision is None:
            self._on_new_entry(decision := await fill(blank))
        self.decisions.append(decision)
        return decision.value

    def uses_a_try(self, answer: Answer, *, is_needed: bool) -> bool:
        """A try from the journal counts as it did before a death, so that a death changes nothing.

        One that stopped the job is free, and so is one that a stored failure needed.
        """
        call = answer.call
        return not answer.replayed or not (
            call.status in FATAL_REASONS or (is_needed and call in self.history.stored)
        )

    def was_given_up(self, place: str) -> bool:
        """Whether an earlier run went on without making the try at this place."""
        return place.startswith(self._settled) and place not in self._recorded

    def recorded_below(self, path: str, role: str) -> list[tuple[str, str]]:
        """The path and the JSON of each stored `Scope.record` of this role below `path`."""
        return [
            (one.place.removesuffix(role), one.value)
            for one in self.history.stored
            if isinstance(one, Decision)
            and one.place.startswith(path)
            and one.place.endswith(f"/{role}")
        ]

    def all_calls(self) -> list[Call]:
        """With the stored calls that a mended template or class left behind: they were paid for."""
        stored = [entry for entry in self.history.stored if isinstance(entry, Call)]
        stale = set(stored).difference(self.calls) if stored else ()
        return [call for call in stored if call in stale] + self.calls


@dataclass(frozen=True, slots=True)
class Scope:
    """A place in a unit, such as `turn/seat`.

    A place is a path and never a counter, since branches finish in any order. With the unit's id
    it is a call's journal key, and with the unit's seed it gives the call's seed.
    """

    ledger: Ledger
    path: str = ""
    # A seed in place of the unit's, and the length of the path at which it took over.
    origin: tuple[int, int] | None = None
    # Other names under which the questions of some roles are placed and recorded.
    roles: Mapping[str, str] | None = None

    def at(self, *steps: int | str) -> "Scope":
        path = self.path
        for step in steps:
            path += f"{step}/"
        return Scope(self.ledger, path, self.origin, self.roles)

    def reseeded(self, seed: int) -> "Scope":
        """Below this place, draws are those of a unit of its own with this seed."""
        return Scope(self.ledger, self.path, (seed, len(self.path)), self.roles)

    def with_roles(self, **roles: str) -> "Scope":
        return Scope(self.ledger, self.path, self.origin, roles)

    def add_row(self, table: str, row: Mapping[str, Any]) -> None:
        """For a row that is made deep within a unit. It is stored with the unit's other rows."""
        self.ledger.rows[table].append(row)

    async def record(self, role: str, value: object) -> None:
        """Keeps a user's input to a call, so its prompt can be rebuilt without the user's code."""

        async def fill(blank: Decision) -> Decision:
            return structs.replace(blank, value=msgspec.json.encode(value).decode())

        await self.receive(role, value, fill)

    async def settle(self) -> None:
        """Marks the failures below this place as final, since the unit goes on without them.

        When the unit is run again, they get no new tries, so what followed stays valid.
        """
        await self.record(SETTLED, None)

    @property
    def seed(self) -> int:
        """For this place's own random draws."""
        return self._seed_at(self.path)

    def _seed_at(self, place: str) -> int:
        seed, start = self.origin or (self.ledger.seed, 0)
        return derive_seed(seed, place[start:])

    async def ask(self, question: Question[T], check: Check[T] | None = None) -> T:
        """The validated answer, or `Failure`. Ask once for each role at a place.

        A rejected reply goes back to its model with the error. A unit that failed goes on from its
        next try when it is run again.
        """
        return await self._ask(question, check, is_needed=True)

    async def ask_if_possible(self, question: Question[T]) -> T | Failure:
        """For an answer that the unit can do without. Only a fault that stops the job is raised.

        When the unit is run again, it does without again: what followed stays valid.
        """
        return await if_possible(self._ask(question, None, is_needed=False))

    async def ask_several(self, question_for: Callable[[int], Question[T]], count: int) -> list[T]:
        """`question_for(n)` asks for n replies in one request. Any lacking are asked for again."""
        answers: list[T] = []
        while len(answers) < count:
            question: Any = question_for(count - len(answers))
            answers += await (self.at(f"more{len(answers)}") if answers else self).ask(question)
        return answers

    async def decide(self, problem: Problem[T]) -> T:
        """Decide once at a place."""
        return await self.ledger.decide(problem, f"{self.path}decision")

    async def receive(
        self, role: str, request: object, fill: Callable[[Decision], Awaitable[Decision]]
    ) -> str:
        """A decision that is made outside the job, as by a person: `fill` gives it its value.

        It is replayed while `request`, all that it was made on, stays the same.
        """
        blank = Decision(self.ledger.unit_id, self.path + role, digest(request), "")
        return await self.ledger.receive(blank, fill)

    async def _ask(self, question: Question[T], check: Check[T] | None, *, is_needed: bool) -> T:
        rejected: Call | None = None
        try_index = num_tries = 0
        role = self.roles.get(question.role, question.role) if self.roles else question.role
        while True:
            place = f"{self.path}{role}/{try_index}"
            answer = await self.ledger.attempt(
                question, place, self._seed_at(place), rejected, check
            )
            call = answer.call
            if call.status == "ok":
                return answer.value
            if call.answered:
                rejected = call
            try_index += 1
            is_last = answer.replayed and self.ledger.was_given_up(f"{self.path}{role}/{try_index}")
            if self.ledger.uses_a_try(answer, is_needed=is_needed):
                num_tries += 1
                is_last |= not call.answered or num_tries == self.ledger.max_tries
            if is_last:
                raise Failure(call.status, f"model '{call.model}' at {place}: {call.error}")


async def if_possible(work: Awaitable[T]) -> T | Failure:
    """For a branch whose failure costs only itself. A fault that stops the job is still raised."""
    try:
        return await work
    except Failure as failure:
        if failure.reason in FATAL_REASONS:
            raise
        return failure


async def together(branches: Iterable[Awaitable[T]]) -> list[T]:
    """Run branches at once. If one fails, the others still finish, so no paid reply is lost."""
    pending = list(branches)
    if len(pending) == 1:
        return [await pending[0]]
    # A branch may return a `Failure` as its value, which `gather` would not tell from a raised one.
    tasks = [asyncio.ensure_future(one) for one in pending]
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]
