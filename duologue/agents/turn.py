"""What a user's agent class, or a search, is given in each of its turns."""

import asyncio
import json
from collections.abc import Coroutine, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import msgspec
from msgspec import structs

from duologue.agents.seat_questions import ChooseAction
from duologue.agents.tools import DEFAULT_MAX_ASKS, Tools
from duologue.agents.turn_calls import (
    ARGUMENTS,
    AskCall,
    Position,
    SampleCall,
    ScoreCall,
    SimulateCall,
    TurnCall,
)
from duologue.core.episode import WORDLESS_TYPES, Action, Move
from duologue.core.places import Places
from duologue.core.prompt import Prompt, whole_number
from duologue.core.scope import Scope
from duologue.core.views import View
from duologue.envs.game_environment import GameEnvironment
from duologue.errors import BadReply, Failure, suggest
from duologue.judging.judge import Score, rollout_judge
from duologue.plugin import plain, waiting_for_model

T = TypeVar("T")
Pending = Coroutine[Any, Any, T]

# Of all that `note` stores with one move.
MAX_NOTES_CHARS = 100_000
# In a random order of turns, this many draws show whether a seat can be next.
NUM_ORDER_DRAWS = 64


@dataclass(frozen=True)
class Future:
    """A simulated continuation of the episode. It can be used only in the turn that made it."""

    moves: tuple[Move, ...]
    """All the moves, real and simulated."""
    new_moves: tuple[Move, ...]
    """The simulated moves."""
    is_over: bool
    """Whether the episode would have ended."""
    is_own_turn: bool
    """Whether this seat can move next. Only such a future can be passed as `after`."""
    _turn: "Turn" = field(repr=False, compare=False)
    _place: str = field(repr=False)
    _world: int = field(repr=False)


class Turn:
    """What an agent's `act` is given: what its seat may see, and the model calls that it may make.

    A controller's `choose` gets only `number`, `seat`, `view`, `moves` and `seed`, and also `arms`
    (each with `name`, `text` and `family`) and `steps` (each with `turn`, `arm` and `reward`).

    Each call is seeded, counts towards `max_asks` and the budget, and is stored in the table
    `calls`. A call that gets no usable reply raises `DuologueError`, which fails the episode unless
    you catch it. A call that you cancel may be paid for without being stored. Identical calls in
    concurrent tasks can swap replies on a resume, if those tasks made no earlier call themselves.
    """

    number: int
    """The turn's number, from 0."""
    seat: int
    """This agent's seat, from 0."""
    view: View
    """The `View` that this seat may see."""
    moves: tuple[Move, ...]
    """Each `Move` so far."""
    seed: int
    """A seed for this turn. It is the same for every policy at a given task, repeat and turn."""

    def __init__(self, at: Position, scope: Scope, tools: Tools, episode_id: str = "") -> None:
        self.number, self.seat = at.episode.num_turns, at.agent.seat
        self.view, self.moves, self.seed = (
            at.agent.view,
            at.episode.moves_seen_by(self.seat),
            scope.seed,
        )
        self._at, self._scope, self._tools, self._episode_id = at, scope, tools, episode_id
        self._places, self._num_asks = Places(), 0
        self._answer: asyncio.Task[Action] | None = None
        self._drawn: list[Action] = []
        self._notes: dict[str, Any] = {}

    def __repr__(self) -> str:
        names = ("number", "seat", "view", "moves", "seed")
        return f"Turn({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"

    @property
    def status(self) -> str:
        """What a game tells this seat in this turn."""
        seen = self._at.agent.question(self._at.episode).observation
        return seen.status if seen else ""

    @property
    def actions(self) -> dict[str, Any]:
        """A dict from each open `action_type` to its argument's JSON schema, or to `None`."""
        if seen := self._at.agent.question(self._at.episode).observation:
            return {one.action_type: one.argument for one in seen.actions}
        types = self._at.agent.action_types
        return {one: None if one in WORDLESS_TYPES else {"type": "string"} for one in types}

    @cached_property
    def state(self) -> Any:
        """A game's state, as its `imagine` draws it for this seat."""
        if not isinstance(env := self._at.env, GameEnvironment):
            raise ValueError("turn.state is only for a game. Read turn.view and turn.moves")
        return env.imagined_state(self._at.episode, self.seat, self._scope.at("state").seed).value

    async def ask_model(self, note: str = "") -> dict[str, Any]:
        """The action that the policy's model chooses, as a dict that `act` can return. Asking twice
        in a turn gives the same action.

        `note` is added to the end of the policy's usual prompt, or before a controller's strategy.
        Each call with a note is a new draw.
        """
        if not isinstance(note, str):
            raise ValueError("ask_model takes a text as its note")
        if note:
            question = self._at.agent.question(self._at.episode)
            return (await _as_dicts(self._sample(1, None, note), question))[0]
        with waiting_for_model():
            if not self._answer or self._answer.cancelled():
                self._model(None)
                self._charge(self._calls_in_a_draw)
                agent, _, episode, guidance = self._at
                self._answer = asyncio.create_task(agent.act(episode, self._scope, guidance))
            action = await self._answer
        return self._at.agent.question(self._at.episode).as_dict(action)

    # A call is checked and given its place when it is made, before it is awaited, so that the calls
    # passed to `asyncio.gather` count as earlier calls of the task that gathers them.

    def sample(self, count: int, *, after: Future | None = None) -> Pending[list[dict[str, Any]]]:
        """A list of `count` independent actions from the policy, now or `after` a `Future`.

        If the policy thinks, each action has its own `thought` and costs two calls.
        """
        start = self._sample_call(1, after).start(self._at)
        return _as_dicts(self._sample(count, after), self._at.agent.question(start))

    def ask(
        self,
        prompt: str,
        *,
        model: str | None = None,
        schema: Mapping[str, Any] | None = None,
        max_tokens: int | None = None,
        max_chars: int | None = None,
        temperature: float | None = None,
    ) -> Pending[Any]:
        """Sends `prompt` as one user message, and returns the reply, cut at `max_chars`.

        With `schema`, the JSON schema of an object, it returns a dict. OpenAI needs every property
        to be `required`, and `additionalProperties: false`. The default is the policy's model,
        adapter and sampling. A model that you name is asked without an adapter.
        """
        asked: dict[str, Any] = {"max_tokens": max_tokens, "temperature": temperature}
        changes = {key: value for key, value in asked.items() if value is not None}
        changes |= {"adapter": None} if model else {}
        sampling = structs.replace(self._at.agent.policy.sampling, **changes)
        question = Prompt.of(prompt, self._model(model), sampling, schema, max_chars)
        self._charge(1)
        place = self._places.next("ask", question.model, prompt, question.schema)
        return self._run(AskCall(question), place)

    def simulate(
        self,
        action: Mapping[str, Any],
        turns: int = 1,
        *,
        after: Future | None = None,
        partner: str | None = None,
    ) -> Pending[Future]:
        """Takes `action`, simulates `turns` more turns at one call per move, and returns a
        `Future`.

        The policy's model plays every seat, without your class or a thought, unless `partner` names
        a model for the others. The simulated partner must infer its goal: it never gets the real
        partner's goal, secret or hidden bio, unless the policy has `view: omniscient`.
        """
        return _unless_failed(self._simulate(action, turns, after, partner))

    def score(self, future: Future | None = None, *, model: str | None = None) -> Pending[float]:
        """Rates this seat's goal from 0 to 10, in `future` or else now, from what the seat knows.

        It asks the policy's model without its adapter, at temperature 1, with the template
        `judges/rollout.j2`. In a game, it returns the first dimension by the rules.
        """
        return _as_number(self._score(future, model))

    def note(self, /, **values: Any) -> None:
        """Stores values with the move, as up to 100,000 characters of JSON.

        `duologue show` prints them. No player or judge reads them.
        """
        try:
            text = json.dumps(self._notes | values, default=_for_json, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise ValueError(f"note takes values that JSON can hold. {error}") from None
        if len(text) > MAX_NOTES_CHARS:
            raise ValueError(f"note takes at most {MAX_NOTES_CHARS:,} characters of JSON in a turn")
        self._notes = json.loads(text)

    # The same calls with their details, which a search stores.

    def _sample_call(self, count: int, after: Future | None) -> SampleCall:
        moves, count = self._moves_to(after), whole_number(count, 1, "sample", "count")
        return SampleCall(moves, count, self._tools.oracle, after._world if after else 0)

    def _sample(
        self, count: int, after: Future | None, note: str = ""
    ) -> Pending[list[Action | Failure]]:
        call = structs.replace(self._sample_call(count, after), note=note or msgspec.UNSET)
        self._model(None)
        self._charge(count * self._calls_in_a_draw)
        place = self._places.next("sample", after and after._place, *filter(None, [note]))

        async def run() -> list[Action | Failure]:
            drawn = await self._run(call, place)
            self._drawn += [one for one in drawn if isinstance(one, Action)]
            return drawn

        return run()

    def _simulate(
        self, action: Mapping[str, Any], turns: int, after: Future | None, partner: str | None
    ) -> Pending[tuple[Future, Failure | None]]:
        at, env, moves = self._at, self._at.env, self._moves_to(after)
        try:
            start = self._sample_call(1, after).start(at)
            first = at.agent.read(start, action)
        except BadReply as bad:
            raise ValueError(f"simulate takes an action as act returns it. {bad.detail}") from None
        partner = self._tools.partner if partner is None else self._model(partner)
        num_movers = len(env.movers(start, 0))
        # In a game, a later turn may have more movers than this one.
        most = start.task.num_seats if start.state else num_movers
        if num_calls := whole_number(turns, 0, "simulate", "turns") * most + num_movers - 1:
            self._model(None)
        self._charge(num_calls)
        place = self._places.next("simulate", after and after._place, first, partner)
        world = after._world if after else self._scope.at(place).seed
        call = SimulateCall(moves, first, turns, partner, self._tools.oracle, world)

        async def run() -> tuple[Future, Failure | None]:
            episode, _, failure = await self._run(call, place)
            new, is_over = episode.moves[len(self.moves) :], bool(env.stop_reason(episode))
            is_own_turn = not is_over and any(
                self.seat in env.movers(episode, seed) for seed in range(NUM_ORDER_DRAWS)
            )
            future = Future((*self.moves, *new), new, is_over, is_own_turn, self, place, world)
            return future, failure

        return run()

    def _score(self, future: Future | None, model: str | None) -> Pending[Score]:
        self._check_future(future, "score")
        judge = self._tools.judge
        judge = judge if model is None else rollout_judge(self._model(model))
        if judge.is_prompted:
            self._model(judge.model or None)
        moves, world = (future.new_moves, future._world) if future else ((), self.seed)
        self._charge(bool(judge.model or judge.plugin))
        place = self._places.next("score", future and future._place, model)
        return self._run(ScoreCall(moves, judge, self._tools.oracle, world), place)

    def _chosen(self, action: Any) -> Action:
        """What `act` returned, with the thought that led to it and this turn's notes."""
        chosen = self._at.agent.read(self._at.episode, action)
        thought, answer = action.get("thought"), self._answer
        if not any(thought and thought == one.thought for one in self._drawn):
            is_answered = (
                answer and answer.done() and not (answer.cancelled() or answer.exception())
            )
            thought = answer.result().thought if answer and is_answered else None
        notes = json.dumps(self._notes, ensure_ascii=False).encode(errors="replace").decode()
        return structs.replace(chosen, thought=thought, notes=notes if self._notes else None)

    async def _run(self, call: TurnCall, place: str) -> Any:
        recorded, scope = call, self._scope.at(place)
        if isinstance(call, ScoreCall):
            recorded = structs.replace(call, judge=call.judge.for_record())
        with waiting_for_model():
            await scope.record(ARGUMENTS, recorded)
            return await call.run(self._at, scope)

    @property
    def _calls_in_a_draw(self) -> int:
        return 2 if self._at.agent.policy.thought else 1

    def _charge(self, num_calls: int) -> None:
        total, most = self._num_asks + num_calls, self._tools.max_asks or DEFAULT_MAX_ASKS
        if total > most:
            raise ValueError(
                f"it asked for {total} calls in one turn. Raise its policy's max_asks, "
                f"which is {most}"
            )
        self._num_asks = total

    def _model(self, name: str | None) -> str:
        own, tools = self._at.agent.policy.model, self._tools
        if not (name or own):
            raise ValueError("it asked its policy's model, but the policy has none. Add `model`")
        if name is None or name in (own, *tools.other_models):
            return name or own
        if name in tools.all_models:
            raise ValueError(f"it asked model {name!r}. List that in its policy's other_models")
        raise ValueError(f"{name!r} is not a name under models. {suggest(name, tools.all_models)}")

    def _check_future(self, future: Future | None, taker: str) -> None:
        if not (future is None or (isinstance(future, Future) and future._turn is self)):
            raise TypeError(f"{taker} takes a future that simulate returned in this turn")

    def _moves_to(self, after: Future | None) -> tuple[Move, ...]:
        self._check_future(after, "after")
        if after and not after.is_own_turn:
            why = "the episode is over" if after.is_over else "another seat moves next"
            raise ValueError(f"after takes a future that is_own_turn, but in this one {why}")
        return after.new_moves if after else ()


async def _as_dicts(
    drawing: Pending[list[Action | Failure]], question: ChooseAction
) -> list[dict[str, Any]]:
    actions = []
    for one in await drawing:
        if isinstance(one, Failure):
            raise one
        thought = {"thought": one.thought} if one.thought else {}
        actions.append(question.as_dict(one) | thought)
    return actions


async def _unless_failed(simulating: Pending[tuple[Future, Failure | None]]) -> Future:
    future, failure = await simulating
    if failure:
        raise failure
    return future


async def _as_number(scoring: Pending[Score]) -> float:
    return (await scoring).score


def _for_json(value: Any) -> Any:
    """A NumPy or torch value, a move, or the imagined moves of a future."""
    return msgspec.to_builtins(value.new_moves if isinstance(value, Future) else plain(value))
