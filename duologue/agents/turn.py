"""What a user's agent class, or a search, is given in each of its turns."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec import structs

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
from duologue.core.episode import Action, Move
from duologue.core.places import Places
from duologue.core.prompt import Prompt
from duologue.core.scope import Scope
from duologue.errors import BadReply, Failure
from duologue.judging.judge import Score
from duologue.plugin import plain, waiting_for_model

# Of all that `note` stores with one move.
MAX_NOTES_CHARS = 100_000


@dataclass(frozen=True)
class Future:
    """A simulated continuation. `moves` are all the episode's; `new_moves` are imagined."""

    moves: tuple[Move, ...]
    new_moves: tuple[Move, ...]
    is_over: bool
    _world: int = field(repr=False)


class Turn:
    """What this seat may see, and the calls that it may make before it chooses an action.

    Every call is journalled, replayed on a resume, seeded, rate-limited and budgeted.
    """

    def __init__(self, at: Position, scope: Scope, tools: Tools, episode_id: str = "") -> None:
        self.number, self.seat = at.episode.num_turns, at.agent.seat
        self.view, self.moves, self.seed = at.agent.view, at.episode.moves, scope.seed
        self._at, self._scope, self._tools, self._episode_id = at, scope, tools, episode_id
        self._places, self._num_asks = Places(), 0
        self._answer: asyncio.Task[Action] | None = None
        self._drawn: list[Action] = []
        self._notes: dict[str, Any] = {}

    async def ask_model(self) -> dict[str, str]:
        """The action that the policy's model chooses. Asking twice in a turn gives the same one."""
        if not self._answer:
            self._charge(self._calls_in_a_draw)
            agent, _, episode, guidance = self._at
            self._answer = asyncio.create_task(agent.act(episode, self._scope, guidance))
        with waiting_for_model():
            action = await self._answer
        return {"action_type": action.action_type, "argument": action.argument}

    async def sample(self, count: int, *, after: Future | None = None) -> list[dict[str, str]]:
        """Independent draws from the policy, each with its own `thought` if the policy thinks."""
        actions = []
        for one in await self._sample(count, after):
            if isinstance(one, Failure):
                raise one
            thought = {"thought": one.thought} if one.thought else {}
            actions.append({"action_type": one.action_type, "argument": one.argument} | thought)
        return actions

    async def ask(
        self,
        prompt: str,
        *,
        model: str | None = None,
        schema: Mapping[str, Any] | None = None,
        max_tokens: int | None = None,
        max_chars: int | None = None,
        temperature: float | None = None,
    ) -> Any:
        """Prose, or with a JSON `schema` a dict. The default is the policy's model and sampling."""
        policy = self._at.agent.policy
        asked: dict[str, Any] = {"max_tokens": max_tokens, "temperature": temperature}
        changes = {key: value for key, value in asked.items() if value is not None}
        sampling = structs.replace(
            policy.sampling, **changes | ({"adapter": None} if model else {})
        )
        question = Prompt.of(prompt, self._model(model), sampling, schema, max_chars)
        self._charge(1)
        return await self._call(AskCall(question), question.model, prompt, question.schema)

    async def simulate(
        self,
        action: Mapping[str, Any],
        turns: int = 1,
        *,
        after: Future | None = None,
        partner: str | None = None,
    ) -> Future:
        """Takes `action` and plays `turns` more, as this seat imagines them."""
        future, failure = await self._simulate(action, turns, after, partner)
        if failure:
            raise failure
        return future

    async def score(self, future: Future | None = None, *, model: str | None = None) -> float:
        """How far this seat's goal is met, from 0 to 10, from what this seat knows."""
        return (await self._score(future, model)).score

    def note(self, **values: Any) -> None:
        """Stores these values with the move, as JSON. Nobody in the episode reads them."""
        notes = self._notes | {key: plain(value) for key, value in values.items()}
        if len(json.dumps(notes, allow_nan=False)) > MAX_NOTES_CHARS:
            raise ValueError(f"note takes at most {MAX_NOTES_CHARS:,} characters of JSON in a turn")
        self._notes = json.loads(json.dumps(notes))

    # The same calls with their details, which a search stores.

    async def _sample(self, count: int, after: Future | None) -> list[Action | Failure]:
        self._charge(_whole(count, 1, "sample") * self._calls_in_a_draw)
        moves = self._own_turn_after(after)
        drawn = await self._call(SampleCall(moves, count), moves)
        self._drawn += [one for one in drawn if isinstance(one, Action)]
        return drawn

    async def _simulate(
        self, action: Mapping[str, Any], turns: int, after: Future | None, partner: str | None
    ) -> tuple[Future, Failure | None]:
        at, tools, moves = self._at, self._tools, self._own_turn_after(after)
        try:
            first = at.agent.question(at.episode).parse(action)
        except BadReply as bad:
            raise ValueError(f"simulate takes an action as act returns it. {bad.detail}") from None
        movers = len(at.env.movers(at.episode, 0))
        self._charge((_whole(turns, 0, "simulate's turns") + 1) * movers - 1)
        partner = self._model(partner) if partner else tools.partner
        here = self._scope.at(self._places.next("simulate", moves, first, partner))
        world = after._world if after else here.seed
        call = SimulateCall(moves, first, turns, partner, tools.oracle, world)
        episode, _, failure = await self._run(call, here)
        new = episode.moves[len(self.moves) :]
        return Future((*self.moves, *new), new, bool(at.env.stop_reason(episode)), world), failure

    async def _score(self, future: Future | None, model: str | None) -> Score:
        if not isinstance(future, Future | None):
            raise TypeError("score takes what simulate returns")
        judge = self._tools.judge
        judge = structs.replace(judge, model=self._model(model)) if model else judge
        moves, world = (future.new_moves, future._world) if future else ((), self.seed)
        self._charge(1)
        return await self._call(ScoreCall(moves, judge, self._tools.oracle, world), moves, model)

    def _chosen(self, action: Any) -> Action:
        """What `act` returned, with the thought that led to it and this turn's notes."""
        chosen = self._at.agent.question(self._at.episode).parse(action)
        thought, answer = action.get("thought"), self._answer
        if not any(thought and thought == one.thought for one in self._drawn):
            is_answered = (
                answer and answer.done() and not (answer.cancelled() or answer.exception())
            )
            thought = answer.result().thought if answer and is_answered else None
        notes = json.dumps(self._notes) if self._notes else None
        return structs.replace(chosen, thought=thought, notes=notes)

    async def _call(self, call: TurnCall, *key: object) -> Any:
        place = self._places.next(str(call.__struct_config__.tag), *key)
        return await self._run(call, self._scope.at(place))

    async def _run(self, call: TurnCall, scope: Scope) -> Any:
        recorded = call
        if isinstance(call, ScoreCall):
            recorded = structs.replace(call, judge=call.judge.for_record())
        await scope.record(ARGUMENTS, recorded)
        with waiting_for_model():
            return await call.run(self._at, scope)

    @property
    def _calls_in_a_draw(self) -> int:
        return 2 if self._at.agent.policy.thought else 1

    def _charge(self, num_calls: int) -> None:
        self._num_asks += num_calls
        if self._num_asks > (most := self._tools.max_asks or DEFAULT_MAX_ASKS):
            raise ValueError(
                f"it asked for {self._num_asks} calls in one turn. Raise its policy's max_asks, "
                f"which is {most}"
            )

    def _model(self, name: str | None) -> str:
        known = (self._at.agent.policy.model, *self._tools.other_models)
        if name and name not in known:
            raise ValueError(f"it asked model {name!r}. List that in its policy's other_models")
        return name or known[0]

    def _own_turn_after(self, future: Future | None) -> tuple[Move, ...]:
        if future is None:
            return ()
        if not isinstance(future, Future) or future.is_over:
            raise ValueError("after takes what simulate returns, unless that is_over")
        return future.new_moves


def _whole(value: Any, least: int, name: str) -> int:
    if type(value) is not int or value < least:
        raise ValueError(f"{name} takes a whole number from {least}, not {value!r}")
    return value
