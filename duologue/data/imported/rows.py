"""Converts imported episodes to the rows of a run folder's tables."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec import structs

from duologue.agents.play import Play, policy_columns
from duologue.core.tasks import Task
from duologue.data.imported.episodes import ImportedEpisode
from duologue.data.imported.verdicts import Verdict
from duologue.errors import Failure
from duologue.hashing import digest
from duologue.judging.dimensions import SOTOPIA_EVAL
from duologue.judging.judging import judging_id, judging_kind
from duologue.judging.rules import RULES
from duologue.store.episodes import policies_of
from duologue.store.manifest import Player, for_record
from duologue.store.snapshot import Snapshot
from duologue.store.task_table import read_tasks, task_row

Row = dict[str, Any]
JUDGE_PREFIX = "imported-"


class RowMaker:
    """Makes each imported episode's rows, and skips duplicates, of which it keeps only hashes."""

    def __init__(self, stored: Snapshot) -> None:
        self.policies: dict[str, Player] = {}
        self.judges: dict[str, Player] = {}
        self.num_units = Counter[str]()
        self.num_known = 0
        self.num_renamed = 0
        self._tasks = {id: _task_hash(task) for id, task in read_tasks(stored.folder).items()}
        self._transcripts: dict[str, str] = {}
        self._repeats = Counter[str]()
        for piece in stored.pieces("episodes"):
            for row in piece.to_pylist():
                self._transcripts[row["episode_id"]] = _transcript_hash(row["turns"])
                self._repeats[_pairing(row)] += 1

    def rows_of(self, imported: ImportedEpisode) -> dict[str, list[Row]]:
        """By table. Nothing for an episode that the folder already has."""
        turns = [structs.asdict(move) for move in imported.episode.moves]
        id = self._new_episode_id(imported.id, _transcript_hash(turns))
        if id is None:
            return {}
        task, is_new_task = self._place_task(imported.episode.task)
        episode: Row = {
            "episode_id": id,
            "task_id": task.id,
            "scenario_id": task.scenario.id,
            **policy_columns(imported.seat_models),
            "status": "ok",
            "stop_reason": imported.stop_reason,
            "num_turns": imported.episode.num_turns,
            "turns": turns,
            "unit_id": id,
        }
        episode["repeat"] = self._repeats[_pairing(episode)]
        self._repeats[_pairing(episode)] += 1
        self.policies |= {model: _player(model) for model in imported.seat_models}
        rows = {
            "tasks": [task_row(task)] if is_new_task else [],
            "episodes": [episode],
            "units": [self._unit(id, Play.kind)],
        }
        if rules := imported.rules:
            for turn, seen in zip(turns, rules.env.observations(imported.episode), strict=True):
                turn["observation"] = msgspec.json.encode(seen).decode()
            shared = {"episode_id": id, "judge": RULES, "unit_id": judging_id(id, RULES)}
            for table, own in rules.tables(imported.episode).items():
                rows[table] = [shared | row for row in own]
            rows["units"].append(self._unit(shared["unit_id"], judging_kind(RULES)))
        elif verdict := imported.verdict:
            judge = self._judge(imported.judge_model, verdict)
            unit_id = judging_id(id, judge)
            shared = {"episode_id": id, "judge": judge, "unit_id": unit_id}
            rows["scores"] = [shared | structs.asdict(score) for score in verdict.scores]
            rows["units"].append(self._unit(unit_id, f"judge:{judge}", verdict.failure))
        return rows

    def _new_episode_id(self, given: str, transcript: str) -> str | None:
        is_taken = self._transcripts.get(given, transcript) != transcript
        id = digest(given, transcript) if is_taken else given
        if id in self._transcripts:
            self.num_known += 1
            return None
        self.num_renamed += is_taken
        self._transcripts[id] = transcript
        return id

    def _place_task(self, task: Task) -> tuple[Task, bool]:
        if self._tasks.get(task.id, _task_hash(task)) != _task_hash(task):
            task = structs.replace(task, id=_task_hash(task))
        is_new = task.id not in self._tasks
        self._tasks[task.id] = _task_hash(task)
        return task, is_new

    def _judge(self, model: str, verdict: Verdict) -> str:
        """Scores on other dimensions are another judge's, so that Overall has one meaning."""
        name = JUDGE_PREFIX + model
        if verdict.dimensions != tuple(SOTOPIA_EVAL):
            name += f"-{digest(verdict.dimensions)[:6]}"
        if name not in self.judges:
            dimensions = [
                for_record(SOTOPIA_EVAL[one]) if one in SOTOPIA_EVAL else {"name": one}
                for one in verdict.dimensions
            ]
            self.judges[name] = _player(model, dimensions=dimensions)
        return name

    def _unit(self, id: str, kind: str, failure: Failure | None = None) -> Row:
        self.num_units[kind] += 1
        unit = {"unit_id": id, "kind": kind, "status": "ok", "earlier_errors": []}
        if failure:
            return unit | {"status": "failed", "reason": failure.reason, "error": failure.detail}
        return unit


def _player(model: str, **settings: Any) -> Player:
    return Player(settings, {"model": model}, prompts={})


def _task_hash(task: Task) -> str:
    """An earlier release stored an unknown relationship as that of strangers, under the same id."""
    return digest(structs.replace(task, is_relationship_known=True))


def _pairing(episode: Row) -> str:
    return digest(episode["task_id"], policies_of(episode))


def _transcript_hash(turns: Iterable[Mapping[str, Any]]) -> str:
    """The same for an episode's messages and for SOTOPIA's transcript of them.

    That transcript lacks every move that holds the words "did nothing".
    """
    return digest(
        [
            (move["seat"], move["action_type"], move["argument"].split())
            for move in turns
            if move["action_type"] != "none" and "did nothing" not in move["argument"]
        ]
    )
