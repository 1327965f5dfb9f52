"""The unit that plays one episode."""

from collections.abc import Awaitable, Callable, Sequence
from typing import ClassVar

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
from duologue.hashing import derive_seed, digest
from duologue.judging.judging import Judging, Scorer

# The `stop_reason` of an episode that a session left before its end.
UNFINISHED = "unfinished"


def models_of(policies: Sequence[Policy]) -> tuple[str, ...]:
    """The players' models, and those of their controllers' helpers. Seats share an evaluator."""
    helpers = {helper: None for one in policies for helper in one.helpers.values()}
    return tuple(user.model for user in (*policies, *helpers) if user.model)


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
        envs = self.env.worst_cases() if case.is_bound else [self.env]
        return [DryRunPath(structs.replace(self, env=env)) for env in envs]

    async def run(self, scope: Scope) -> Outcome:
        task, env = self.task, self.env
        agents = [self.agent(seat) for seat in range(len(self.policies))]
        controller = next((one.controller for one in self.policies if one.controller), None)
        steering = controller.steer(task, self.policies, env, scope) if controller else None
        players = [steering.wrap(one, n) if steering else one for n, one in enumerate(agents)]
        episode, actions, failure = await rollout(env, Episode(task), players, scope, self.until)
        row = {
            "episode_id": self.id,
            "task_id": task.id,
            "scenario_id": task.scenario.id,
            **{f"policy_{seat}": policy.name for seat, policy in enumerate(self.policies)},
            "repeat": self.repeat,
            "tested_seat": self.tested_seat,
            "status": "failed" if failure else "ok",
            "stop_reason": failure.reason if failure else env.stop_reason(episode) or UNFINISHED,
            "error": failure.detail if failure else None,
            "oracle": any(one.search and one.search.tools.oracle for one in self.policies),
            "num_turns": episode.num_turns,
            "turns": [
                structs.asdict(move) | {"thought": action.thought, "notes": action.notes}
                for move, action in zip(episode.moves, actions, strict=True)
            ],
        }
        judgings = [Judging(judge, self.id, episode, self.seed) for judge in self.judges]
        tables = {
            table: [{"episode_id": row["episode_id"], **one} for one in rows]
            for table, rows in (steering.rows() if steering else {}).items()
        }
        return Outcome({"episodes": [row], **tables}, () if failure else judgings, failure)
