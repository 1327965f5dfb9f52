"""The unit that plays one episode."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, ClassVar

import msgspec
from msgspec import Struct, structs

from duologue.agents.controller import Steerable
from duologue.agents.plugged_agent import seat_agent
from duologue.agents.policy import Policy
from duologue.core.cases import Case
from duologue.core.dry_run import DryRunPath
from duologue.core.environment import Environment
from duologue.core.episode import Episode
from duologue.core.rollout import rollout
from duologue.core.scope import Scope
from duologue.core.tasks import Task
from duologue.core.units import Outcome
from duologue.errors import Failure
from duologue.hashing import derive_seed, digest
from duologue.judging.judging import Judging, Scorer

# The `stop_reason` of an episode that a session left before its end.
UNFINISHED = "unfinished"


def models_of(policies: Sequence[Policy]) -> tuple[str, ...]:
    """The players' models, and those of their controllers' helpers. Seats share an evaluator."""
    helpers = {helper: None for one in policies for helper in one.helpers.values()}
    return tuple(user.model for user in (*policies, *helpers) if user.model)


def policy_columns(names: Sequence[str]) -> dict[str, Any]:
    """For a row of `episodes`. The first two seats also have a column each."""
    return {"policies": list(names), "policy_0": names[0], "policy_1": names[1]}


def episode_seed(run_seed: int, task_id: str, tested_seat: int | None, repeat: int) -> int:
    return derive_seed(run_seed, task_id, tested_seat, repeat)


class Play(Struct, frozen=True):
    """The unit that plays an episode. Its id is the episode's, and its judgings follow it."""

    kind: ClassVar[str] = "play"

    task: Task
    policies: tuple[Policy, ...]
    tested_seat: int | None
    repeat: int
    run_seed: int
    env: Environment
    judges: tuple[Scorer, ...] = ()

    @property
    def id(self) -> str:
        names = [policy.name for policy in self.policies]
        return digest(self.kind, self.task.id, names, self.tested_seat, self.repeat, self.run_seed)

    @property
    def seed(self) -> int:
        return episode_seed(self.run_seed, self.task.id, self.tested_seat, self.repeat)

    @property
    def models(self) -> tuple[str, ...]:
        return models_of(self.policies)

    def agent(self, seat: int) -> Steerable:
        return seat_agent(self.policies[seat], self.task, seat, self.env, self.id)

    @property
    def until(self) -> Callable[[Episode], Awaitable[bool]] | None:
        """What ends it early, if anything does."""
        return None

    def dry_run_paths(self, case: Case) -> list[DryRunPath]:
        envs = self.env.worst_cases(self.task.num_seats) if case.is_bound else [self.env]
        return [DryRunPath(structs.replace(self, env=env)) for env in envs]

    async def run(self, scope: Scope) -> Outcome:
        task, env = self.task, self.env
        agents = [self.agent(seat) for seat in range(len(self.policies))]
        controller = next((one.controller for one in self.policies if one.controller), None)
        steering = controller.steer(task, self.policies, env, scope) if controller else None
        players = [steering.wrap(one, n) if steering else one for n, one in enumerate(agents)]
        start = env.start(task, self.seed)
        episode, actions, failure = await rollout(env, start, players, scope, self.until)
        turns = [
            structs.asdict(move) | {"thought": action.thought, "notes": action.notes}
            for move, action in zip(episode.moves, actions, strict=True)
        ]
        if task.is_game and turns:
            try:
                for turn, seen in zip(turns, env.observations(episode), strict=True):
                    turn["observation"] = msgspec.json.encode(seen).decode()
            except Failure as mistake:
                failure = failure or mistake
        row: dict[str, Any] = {
            "episode_id": self.id,
            "task_id": task.id,
            "scenario_id": task.scenario.id,
            **policy_columns([policy.name for policy in self.policies]),
            "seed": episode.seed if task.is_game else None,
            "repeat": self.repeat,
            "tested_seat": self.tested_seat,
            "status": "failed" if failure else "ok",
            "stop_reason": failure.reason if failure else env.stop_reason(episode) or UNFINISHED,
            "error": failure.detail if failure else None,
            "oracle": any(one.search and one.search.tools.oracle for one in self.policies),
            "num_turns": episode.num_turns,
            "turns": turns,
        }
        episode = episode.without_state()
        judgings = [Judging(judge, self.id, episode, self.seed) for judge in self.judges]
        tables = {
            table: [{"episode_id": row["episode_id"], **one} for one in rows]
            for table, rows in (steering.rows() if steering else {}).items()
        }
        return Outcome({"episodes": [row], **tables}, () if failure else judgings, failure)
