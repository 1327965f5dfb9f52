"""`Session` keeps models up, so that a person can play, step, branch and score episodes."""

import asyncio
import json
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from threading import RLock
from typing import Any, Self, TypeVar
from uuid import uuid4

from msgspec import Struct, structs

from duologue.agents.custom_play import EDITED, Changes, CustomPlay, GivenAction
from duologue.config.loading import (
    ConfigSource,
    as_override_texts,
    config_origin,
    load_config,
    read_extended,
)
from duologue.config.overrides import overridden
from duologue.core.episode import Episode
from duologue.core.questions import Call
from duologue.core.tasks import Task
from duologue.core.usage import Usage
from duologue.errors import BadReply, InputError, RunError, suggest
from duologue.hashing import derive_seed
from duologue.jobs.launch import naming_config
from duologue.jobs.running.cell import Cell
from duologue.jobs.session import saving
from duologue.jobs.session.results import SessionEpisode, Verdict, line_id, root_id
from duologue.jobs.session.runtime import Runtime
from duologue.judging.judge import Judge
from duologue.judging.judging import Judging
from duologue.logs import log, muted
from duologue.plugin import Plugin
from duologue.show.transcript import TURN_ROLES
from duologue.store.episodes import stored_episode
from duologue.store.folder import Folder
from duologue.store.run import Run
from duologue.threads import result_of

T = TypeVar("T")
Policies = str | Sequence[str] | None
TypedAction = str | Mapping[str, Any] | None


class Session:
    """Plays episodes by hand, with a config's tasks, models, policies and judges.

    It takes the same arguments as `run`, and works in `with` and `async with`. It ignores
    `pairings`, `repeats` and tested seats. It starts Ray only for a `vllm` model or `engine: ray`.
    After a `RunError` or Ctrl-C, the same call continues from where it stopped.
    """

    def __init__(
        self, config: ConfigSource, overrides: Sequence[str] | Mapping[str, Any] = ()
    ) -> None:
        texts, self._origin = as_override_texts(overrides), config_origin(config)
        given = load_config(config, texts)
        if given.job != "episodes":
            raise InputError(f"{self._origin}: job: Should be episodes in a session.")
        self._out = given.out
        self._keys: dict[str, Any] = overridden(read_extended(config), texts, self._origin) | {
            "pairings": "self"
        }
        if all(model.backend != "vllm" for model in given.models.values()):
            self._keys.setdefault("engine", "inline")
        if not given.policies:
            self._keys["policies"] = {name: {"model": name} for name in given.models}
        self._cell = self._plan(self._keys)
        # As they were when they were added, whatever has since become of their classes.
        self._policies, self._judges = dict(self._cell.job.policies), self._cell.job.judges
        self._runtime, self._lock = Runtime(self._cell), RLock()
        self._is_up = self._is_closed = False
        self._made: dict[str, saving.Made] = {}
        self._paid: dict[str, set[object]] = defaultdict(set)
        self._stop = weakref.finalize(self, self._runtime.stop)

    def __repr__(self) -> str:
        return f"<Session: {len(self.tasks):,} task(s), policies {', '.join(self.policies)}>"

    @property
    def tasks(self) -> list[Task]:
        """A list of each `Task` that the config chose."""
        return list(self._cell.job.tasks)

    @property
    def policies(self) -> list[str]:
        """The policies' names."""
        return list(self._policies)

    @property
    def usage(self) -> dict[str, Usage]:
        """Each model's `calls`, `prompt_tokens`, `cached_tokens` and `completion_tokens`."""
        return {name: structs.replace(one) for name, one in dict(self._runtime.usage).items()}

    def add_policy(self, name: str, /, **keys: Any) -> None:
        """Adds a policy, with the keys of an entry under `policies`.

        If it replaces one of the same name, the earlier one's episodes will not be saved.
        """
        keys = self._keys | {"policies": self._keys["policies"] | {name: keys}}
        with self._lock, muted():
            self._cell, self._keys, self._is_up = self._plan(keys), keys, False
        self._policies[name] = self._cell.job.policies[name]
        stale = [id for id, one in self._made.items() if not self._is_current(one.episode)]
        if stale:
            log.warning(f"{len(stale):,} episode(s) of the earlier {name} will not be saved.")
        for id in stale:
            del self._made[id]

    def start(self, task: Task, policies: Policies = None, *, repeat: int = 0) -> SessionEpisode:
        """An episode with no move yet."""
        known = self._policies
        if not isinstance(task, Task):
            raise InputError("task: Should be one of session.tasks.")
        if type(repeat) is not int or repeat < 0:
            raise InputError("repeat: Should be a whole number from 0.")
        if policies is None and len(known) == 1:
            policies = self.policies[0]
        names = [policies] * task.num_seats if isinstance(policies, str) else policies
        if not isinstance(names, Sequence) or len(names) != task.num_seats:
            raise InputError(f"policies: Name one for each seat, out of {', '.join(known)}.")
        for name in (one for one in map(str, names) if one not in known):
            raise InputError(f"policies: Unknown policy '{name}'. {suggest(name, known)}")
        config, seated = self._cell.config, tuple(known[name] for name in names)
        self._cell.job.check_policies([seated])
        play = CustomPlay(task, seated, None, repeat, config.seed, config.env, episode_id="")
        return SessionEpisode(task, seed=config.env.start(task, play.seed).seed, _play=play)

    def play(
        self, start: Task | SessionEpisode, policies: Policies = None, *, repeat: int = 0
    ) -> SessionEpisode:
        """Plays a task, or the rest of an episode, and returns a `SessionEpisode`.

        `policies` has a name for each seat, or is one name for all. It is optional if there is only
        one policy.
        """
        return self._wait(self._playing(start, policies, repeat))

    async def aplay(
        self, start: Task | SessionEpisode, policies: Policies = None, *, repeat: int = 0
    ) -> SessionEpisode:
        """`play` for async code. Several calls may run at once."""
        return await self._await(self._playing(start, policies, repeat))

    def step(
        self, episode: SessionEpisode, action: TypedAction = None, *, seat: int | None = None
    ) -> SessionEpisode:
        """Plays one more turn. `action` is your own move in it: a text to speak, or a dict.

        If several seats move, `seat` says which is yours. An agent class's `act` is run again for
        the earlier turns, with the recorded replies.
        """
        return self._wait(self._stepping(episode, action, seat))

    async def astep(
        self, episode: SessionEpisode, action: TypedAction = None, *, seat: int | None = None
    ) -> SessionEpisode:
        """`step` for async code."""
        return await self._await(self._stepping(episode, action, seat))

    def branch(
        self, episode: SessionEpisode, count: int, *, turn: int | None = None
    ) -> list[SessionEpisode]:
        """A list of copies that continue with different draws, from the end or from before `turn`.

        They share a random turn order and a controller's random numbers.
        """
        play, turn = self._play_of(episode), episode.num_turns if turn is None else turn
        last = episode.num_turns - episode.is_over
        if type(turn) is not int or not 0 <= turn <= last:
            raise InputError(f"turn: Name one from 0 to {last} to branch before.")
        if type(count) is not int or count < 1:
            raise InputError("count: Should be a whole number from 1.")
        moves = episode.before(turn).moves
        given = {place: one for place, one in play.given.items() if place[0] < turn}
        earlier = tuple(one for one in play.changes.branches if one[0] <= turn)
        return [
            SessionEpisode(
                episode.task,
                moves,
                episode.seed,
                thoughts=episode.thoughts[: len(moves)],
                notes=episode.notes[: len(moves)],
                _play=structs.replace(
                    play, given=given, changes=Changes((), (*earlier, (turn, n)))
                ),
            )
            for n in range(count)
        ]

    def score(self, episode: SessionEpisode, judge: str | None = None) -> Verdict:
        """The `Verdict` of the named judge, or else of the first. The episode need not be over."""
        return self._wait(self._scoring(episode, judge))

    async def ascore(self, episode: SessionEpisode, judge: str | None = None) -> Verdict:
        """`score` for async code."""
        return await self._await(self._scoring(episode, judge))

    def save(self, out: str | PathLike[str] | None = None) -> Run:
        """Adds the episodes and verdicts to a run folder, by default `out`, and returns the `Run`.

        It also works after `close`. A job with the same config and folder then does only what is
        missing. Calls that branches share are stored with each, but their tokens count only once.
        """
        if not (made := saving.worth_saving(list(self._made.values()))):
            raise InputError("This session has no episode to save. Play one first.")
        config = self._cell.config.model_copy(update={"out": fspath(out or self._out)})
        saving.save(
            config, made, self._judges, self._runtime.served, self._paid[Folder(config.out).address]
        )
        return Run(config.out)

    def close(self) -> None:
        """Stops the models."""
        self._is_closed = True
        self._stop()

    def __enter__(self) -> Self:
        self._start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return await asyncio.to_thread(self.__enter__)

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)

    def _plan(self, keys: Mapping[str, Any]) -> Cell:
        """Against a folder that does not exist, so that all of the config counts as to do."""
        nowhere = Path(tempfile.gettempdir(), f"duologue-{uuid4().hex}")
        config = load_config({**keys, "out": str(nowhere)})
        for name in (one for one in config.policies if one.endswith(EDITED)):
            raise InputError(f"policies.{name}: A session keeps {EDITED} for itself. Rename it.")
        with naming_config(self._origin, config):
            return Cell(config)

    def _start(self) -> None:
        with self._lock:
            if self._is_closed:
                raise RunError("This session is closed. Open another.")
            if not self._is_up:
                self._runtime.start(self._cell)
                self._is_up = True

    def _submit(self, work: Callable[[], Coroutine[Any, Any, T]]) -> Future[T]:
        self._start()
        return self._runtime.loop.submit(work())

    def _wait(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        future = self._submit(work)
        try:
            return result_of(future)
        finally:
            future.cancel()  # After Ctrl-C. The replies so far are kept.

    async def _await(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if not self._is_up:
            await asyncio.to_thread(self._start)
        return await asyncio.wrap_future(self._submit(work))

    def _is_current(self, episode: SessionEpisode) -> bool:
        play, known = episode._play, self._policies
        is_alike = (play.run_seed, play.env) == (self._cell.config.seed, self._cell.config.env)
        return is_alike and all(known.get(one.name) == one for one in play.policies)

    def _play_of(self, episode: SessionEpisode) -> CustomPlay:
        if not isinstance(episode, SessionEpisode):
            raise InputError("episode: Should be one that this session's start, play or step gave.")
        if not self._is_current(episode):
            raise InputError("episode: It was played with other settings. Play it again.")
        return episode._play

    def _playing(
        self, start: Task | SessionEpisode, policies: Policies, repeat: int
    ) -> Callable[[], Coroutine[Any, Any, SessionEpisode]]:
        if not isinstance(start, Episode):
            start = self.start(start, policies, repeat=repeat)
        elif policies or repeat:
            raise InputError("An episode keeps its policies and repeat. Give only the episode.")
        return partial(self._advance, self._play_of(start), None)

    def _stepping(
        self, episode: SessionEpisode, action: TypedAction, seat: int | None
    ) -> Callable[[], Coroutine[Any, Any, SessionEpisode]]:
        play, turn = self._play_of(episode), episode.num_turns
        if episode.is_over:
            raise InputError(f"episode: It has ended by {episode.stop_reason}. Branch it earlier.")
        if action is None and seat is not None:
            raise InputError("seat: It says whose move `action` is. Give both, or neither.")
        if action is not None:
            movers = play.env.movers(episode, derive_seed(play.seed, ""))
            seat = movers[0] if seat is None and len(movers) == 1 else seat
            if seat is None or seat not in movers:
                raise InputError(f"seat: Should be one that moves in this turn: {movers}.")
            if isinstance(action, str):
                action = {"action_type": "speak", "argument": action}
            agent = play.policies[seat].take_seat(episode.task, seat, play.env)
            try:
                typed = GivenAction(agent.read(play.env.restored(episode), action), is_typed=True)
            except BadReply as bad:
                raise InputError(f"action: {bad.detail}") from None
            play = structs.replace(play, given={**play.given, (turn, seat): typed})
        return partial(self._advance, play, turn)

    def _scoring(
        self, episode: SessionEpisode, name: str | None
    ) -> Callable[[], Coroutine[Any, Any, Verdict]]:
        play = self._play_of(episode)
        judges = {one.name: one for one in self._judges if isinstance(one, Judge)}
        if not judges:
            raise InputError(f"{self._origin}: judge: Missing. Add one, such as {{model: NAME}}.")
        if (name := str(name or next(iter(judges)))) not in judges:
            raise InputError(f"judge: Unknown judge '{name}'. {suggest(name, judges)}")
        if not episode.moves:
            raise InputError("episode: It has no move to score yet.")

        async def score() -> Verdict:
            held = self._made.get(episode.id)
            if not held or held.episode.moves != episode.moves:
                await self._advance(play, episode.num_turns - 1)
            judgings = self._made[episode.id].judgings
            if name not in judgings:
                _refuse_edited(f"judge {name}", judges[name])
                unit = Judging(
                    judges[name],
                    episode.id,
                    Episode(play.task, episode.moves, episode.seed),
                    play.seed,
                )
                judgings[name] = await self._runtime.run(unit, root_id(play), unit.id)
            return Verdict(name, play.task.names, judgings[name].rows()["scores"])

        return score

    async def _advance(self, play: CustomPlay, last_turn: int | None) -> SessionEpisode:
        """Runs the episode from its start. The turns that it already has are replayed."""
        play = structs.replace(play, episode_id=line_id(play, last_turn), last_turn=last_turn)
        for policy in play.policies:
            _refuse_edited(f"policy {policy.name}", policy)
        earlier, repeated = tuple(f"{turn}/{seat}/" for turn, seat in play.given), list[Call]()

        def note(call: Call) -> None:
            if call.place.startswith(earlier) and call.role in ("agent", "thought", *TURN_ROLES):
                repeated.append(call)

        result = await self._runtime.run(play, root_id(play), line_id(play, None), note)
        if repeated:
            log.warning(
                f"{len(repeated):,} new call(s) were made for earlier turns, whose moves stay as "
                "they were. Draw your class's random numbers from turn.seed, so that it asks the "
                "same each time."
            )
        row = result.rows()["episodes"][0]
        turns, played, given = row["turns"], stored_episode(row, play.task), {}
        for one, move in zip(turns, played.moves, strict=True):
            action = structs.replace(move.action, thought=one["thought"], notes=one["notes"])
            given[move.turn, move.seat] = GivenAction(action)
        episode = SessionEpisode(
            play.task,
            played.moves,
            played.seed,
            thoughts=tuple(one["thought"] for one in turns),
            notes=tuple(json.loads(one["notes"] or "{}") for one in turns),
            _play=structs.replace(play, given=given | dict(play.given)),
        )
        held = self._made.get(episode.id)
        if not held or held.episode.moves != episode.moves:
            self._made[episode.id] = saving.Made(episode, result, {})
        return episode


def _refuse_edited(owner: str, settings: object) -> None:
    """Or two versions of a class would be saved under one name and one hash."""
    if isinstance(settings, Plugin) and settings.was_edited:
        raise InputError(
            f"{owner}: {settings.path}, or a value that it uses, has changed since it was added. "
            "Undo the change, or add it again with add_policy or in a new session."
        )
    for part in structs.astuple(settings) if isinstance(settings, Struct) else ():
        _refuse_edited(owner, part)
