"""The unit that plays one episode."""

import json
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from msgspec import Struct, structs

from duologue.agents.controller import Steerable
from duologue.agents.guidance import Guidance
from duologue.agents.plugged_agent import seat_agent
from duologue.agents.policy import Policy
from duologue.core.cases import Case
from duologue.core.decisions import Decision
from duologue.core.dry_run import DryRunPath
from duologue.core.environment import Environment
from duologue.core.episode import Action, Episode
from duologue.core.rollout import rollout
from duologue.core.scope import Scope
from duologue.core.tasks import Task
from duologue.core.units import Outcome
from duologue.hashing import derive_seed, digest
from duologue.judging.judging import Judging, Scorer

# The last step of the place of the decision that holds an episode's notes.
NOTES = "notes"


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
        return seat_agent(self.policies[seat], self.task, seat, self.env)

    def dry_run_paths(self, case: Case) -> list[DryRunPath]:
        envs = self.env.worst_cases() if case.is_bound else [self.env]
        return [DryRunPath(structs.replace(self, env=env)) for env in envs]

    async def run(self, scope: Scope) -> Outcome:
        task, env = self.task, self.env
        agents = [self.agent(seat) for seat in range(len(self.policies))]
        controller = next((one.controller for one in self.policies if one.controller), None)
        steering = controller.steer(task, self.policies, env, scope) if controller else None
        players = [steering.wrap(one, n) if steering else one for n, one in enumerate(agents)]
        episode, actions, failure = await rollout(env, Episode(task), players, scope)
        row = {
            "episode_id": self.id,
            "task_id": task.id,
            "scenario_id": task.scenario.id,
            **{f"policy_{seat}": policy.name for seat, policy in enumerate(self.policies)},
            "repeat": self.repeat,
            "tested_seat": self.tested_seat,
            "status": "failed" if failure else "ok",
            "stop_reason": failure.reason if failure else env.stop_reason(episode),
            "error": failure.detail if failure else None,
            "num_turns": episode.num_turns,
            "turns": [
                structs.asdict(move) | {"thought": action.thought}
                for move, action in zip(episode.moves, actions, strict=True)
            ],
        }
        judgings = [Judging(judge, self.id, episode, self.seed) for judge in self.judges]
        tables = {
            table: [{"episode_id": row["episode_id"], **one} for one in rows]
            for table, rows in (steering.rows() if steering else {}).items()
        }
        return Outcome({"episodes": [row], **tables}, () if failure else judgings, failure)


class _WithNotes(NamedTuple):
    agent: Steerable
    notes: str

    async def act(self, episode: Episode, scope: Scope, guidance: Guidance | None = None) -> Action:
        """A controller's advice keeps its own place, and the notes go before it."""
        if guidance:
            guidance = structs.replace(guidance, before=self.notes)
        return await self.agent.act(
            episode, scope, guidance or Guidance(None, self.notes, "persona")
        )


class NotedPlay(Play, frozen=True, kw_only=True):
    """An episode within a larger unit, in which each seat may read some private notes."""

    episode_id: str
    notes: tuple[str, ...]

    @property
    def id(self) -> str:
        return self.episode_id

    def with_notes(self, agent: Steerable, seat: int) -> Steerable:
        return _WithNotes(agent, self.notes[seat]) if self.notes[seat] else agent

    def agent(self, seat: int) -> Steerable:
        return self.with_notes(super().agent(seat), seat)

    async def run(self, scope: Scope) -> Outcome:
        async def fill(blank: Decision) -> Decision:
            return structs.replace(blank, value=json.dumps(self.notes))

        # Recorded, so that the prompts can be shown without the user's code.
        await scope.receive(NOTES, self.notes, fill)
        return await super().run(scope)
