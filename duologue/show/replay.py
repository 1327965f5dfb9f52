"""Rebuilds exactly what each model was shown, by asking its questions of the stored calls."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import msgspec
import polars as pl

from duologue import registry
from duologue.agents.controller import Steerable
from duologue.agents.custom_play import CHANGES, Changes, CustomPlay
from duologue.agents.guidance import Guidance
from duologue.agents.policy import Policy, PromptedAgent
from duologue.agents.turn_calls import Position, replay_calls
from duologue.core.decisions import decide
from duologue.core.environment import Environment
from duologue.core.episode import Action, Episode, Move
from duologue.core.model import ChatRequest, Delivery
from duologue.core.questions import Answer, Ask, Call, answer
from duologue.core.scope import History, Ledger, Scope
from duologue.core.tasks import Task
from duologue.core.units import Unit
from duologue.errors import Failure
from duologue.judging.judge import Judge
from duologue.prompts import Prompts
from duologue.store.episodes import (
    policies_of,
    stored_entries,
    stored_environment,
    stored_episode,
    stored_judging,
)
from duologue.store.manifest import Fingerprint, Player, read_manifest, stored_templates
from duologue.store.snapshot import Snapshot


class RebuiltCall(NamedTuple):
    """`prompt` is `None` if what can be rebuilt does not have the hash of what was sent."""

    call: Call
    prompt: str | None
    # The call's place within its episode.
    place: str


class _NoModel:
    async def deliver(self, request: ChatRequest) -> Delivery:
        return Delivery(None, reason="not_recorded")


async def calls_of_episode(
    snapshot: Snapshot, fingerprint: Fingerprint, row: Mapping[str, Any], task: Task
) -> list[RebuiltCall]:
    """Every call made for this row of `episodes`: the players' in order, then each judge's."""
    calls = await registry.kind_of(read_manifest(snapshot.folder)).replay_play(
        snapshot, fingerprint, row, task
    )
    metrics = next(filter(None, (one.stored_metrics for one in registry.methods())), None)
    for player in fingerprint.judges.values():
        if not player.is_imported and (metrics or not player.metric):
            scorer: Any = msgspec.convert(player.settings, metrics if player.metric else Judge)
            judging = stored_judging(scorer, row, task, fingerprint.seed)
            calls += await replay(snapshot, judging, judging.run, [player])
    return calls


class _Recorded(NamedTuple):
    """Asks as the turn did, and then makes the stored move, so no user's class is needed."""

    agent: PromptedAgent
    env: Environment
    moves: Mapping[tuple[int, int], Move]

    async def act(self, episode: Episode, scope: Scope, guidance: Guidance | None = None) -> Action:
        with suppress(Failure):
            await self.agent.act(episode, scope, guidance)
        await replay_calls(Position(self.agent, self.env, episode, guidance), scope)
        if not (move := self.moves.get((episode.num_turns, self.agent.seat))):
            raise Failure("not_recorded", "the episode ended here")
        return move.action


class _RecordedPlay(CustomPlay, frozen=True, kw_only=True):
    moves: Mapping[tuple[int, int], Move]

    def own_agent(self, seat: int) -> Steerable:
        prompted = self.policies[seat].take_seat(self.task, seat, self.env)
        return _Recorded(prompted, self.env, self.moves)


async def replay_play(
    snapshot: Snapshot, fingerprint: Fingerprint, row: Mapping[str, Any], task: Task
) -> list[RebuiltCall]:
    """An episode that was a unit of its own, or one of several that a user's unit played."""
    players = [fingerprint.policies[name] for name in policies_of(row)]
    if players[0].is_imported:
        return []
    unit_id, id, changes = row["unit_id"], row["episode_id"], Changes()
    prefix = "" if unit_id == id else f"{id}/"
    for decision in snapshot.rows_of("decisions", pl.Series([unit_id])):
        if decision["place"] == f"{prefix}{CHANGES}/{CHANGES}":
            changes = msgspec.json.decode(decision["value"], type=Changes)
    play = _RecordedPlay(
        task,
        tuple(Policy.from_record(player.settings) for player in players),
        row["tested_seat"],
        row["repeat"],
        fingerprint.seed,
        stored_environment(fingerprint),
        episode_id=unit_id,
        changes=changes,
        moves={(move.turn, move.seat): move for move in stored_episode(row, task).moves},
    )

    async def run(scope: Scope) -> None:
        await play.run(Scope(scope.ledger, prefix).reseeded(play.seed))

    return await replay(snapshot, play, run, players, prefix)


async def replay(
    snapshot: Snapshot,
    unit: Unit,
    ask_again: Callable[[Scope], Awaitable[object]],
    players: Sequence[Player],
    prefix: str = "",
) -> list[RebuiltCall]:
    """The unit's stored calls whose places start with `prefix`."""
    entries = list(stored_entries(snapshot, pl.Series([unit.id])))
    sources: dict[str, str] = {}
    for player in players:
        sources |= stored_templates(snapshot.folder, player)
    prompts = Prompts(sources)
    rebuilt: dict[Call, str] = {}

    async def respond(ask: Ask) -> Answer:
        given = await answer(ask, prompts, {ask.question.model: _NoModel()})
        if given.replayed:
            request = ask.request(prompts)
            note = request.schema_note if given.call.schema_in_prompt else ""
            rebuilt[given.call] = request.prompt + note
        return given

    recall = partial(decide, prompts=prompts, services=None)
    ledger = Ledger(
        unit.id,
        unit.seed,
        respond,
        recall,
        max_tries=len(entries) + 1,
        history=History(stored=entries),
    )
    if not any(isinstance(one, Call) and one.prompt for one in entries):  # A game's are stored.
        with suppress(Failure):
            await ask_again(Scope(ledger))
    calls = (one for one in entries if isinstance(one, Call) and one.place.startswith(prefix))
    return [
        RebuiltCall(one, one.prompt or rebuilt.get(one), one.place.removeprefix(prefix))
        for one in calls
    ]
