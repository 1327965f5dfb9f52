"""The unit that looks ahead from one context. All its branches run at once."""

import random
from collections.abc import Sequence
from typing import Any, ClassVar

from msgspec import Struct, structs

from duologue.agents.policy import Policy, PromptedAgent
from duologue.core.episode import WORDLESS_TYPES, ActionType, Episode
from duologue.core.model import PASSING_REASONS
from duologue.core.rollout import rollout
from duologue.core.scope import Scope, if_possible, together
from duologue.core.tasks import NUM_SEATS
from duologue.core.units import Outcome
from duologue.envs.sotopia.environment import Sotopia
from duologue.errors import Failure
from duologue.hashing import derive_seed
from duologue.judging.judge import Judge, Score
from duologue.methods.toma.contexts import Context
from duologue.methods.toma.filtering import Candidate, FilterRule, Rollout


class Search(Struct, frozen=True):
    """K, J, H and each pair's rollouts. With no `keep`, one pair is kept at random, unjudged."""

    states: int
    utterances: int
    horizon: int
    rollouts: int
    keep: FilterRule | None


class Lookahead(Struct, frozen=True):
    kind: ClassVar[str] = "lookahead"

    context: Context
    target: Policy
    partner: Policy
    judge: Judge | None
    search: Search
    action_types: tuple[ActionType, ...]
    run_seed: int

    @property
    def id(self) -> str:
        return self.context.id

    @property
    def seed(self) -> int:
        return derive_seed(self.run_seed, self.id)

    @property
    def models(self) -> tuple[str, ...]:
        has_partner = self.search.keep or self.context.is_fresh
        users = (self.target, self.partner if has_partner else None, self.judge)
        return tuple(user.model for user in users if user and user.model)

    def agents(self, action_types: tuple[ActionType, ...] | None = None) -> list[PromptedAgent]:
        """By seat, and neither thinking: only a candidate has a mental state."""
        env, context = Sotopia(action_types=action_types or self.action_types), self.context
        return [
            structs.replace(
                self.target if seat == context.target_seat else self.partner, thought=None
            ).take_seat(context.task, seat, env)
            for seat in range(NUM_SEATS)
        ]

    def thinker(self) -> PromptedAgent:
        env = Sotopia(action_types=self.action_types)
        return self.target.take_seat(self.context.task, self.context.target_seat, env)

    async def run(self, scope: Scope) -> Outcome:
        start = await self._opening(scope.at("opening"))
        branches = (self._branch(start, k, scope.at(k)) for k in range(self.search.states))
        candidates = [one for branch in await together(branches) for one in branch]
        if rule := self.search.keep:
            kept = rule.kept(candidates)
        else:
            valid = [one for one in candidates if one.action_type]
            kept = [random.Random(scope.at("keep").seed).choice(valid)] if valid else []

        failure = why_incomplete(candidates, has_kept=bool(kept))
        kept = [] if failure else kept

        context, goal = self.context, rule.goal if rule else "joint"
        row: dict[str, Any] = {
            "context_id": self.id,
            "task_id": context.task.id,
            "scenario_id": context.task.scenario.id,
            "episode_id": context.episode_id,
            "target_seat": context.target_seat,
            "status": "ok" if kept else "failed",
            "turns": start.moves,
        }
        rows = [
            structs.asdict(one)
            | {"context_id": self.id, "score": one.score(goal), "kept": one in kept}
            | {"target_score": one.score("target"), "partner_score": one.score("partner")}
            for one in candidates
        ]
        return Outcome({"contexts": [row], "candidates": rows}, failure=failure)

    async def _opening(self, scope: Scope) -> Episode:
        """A stored context as it is. A fresh one is played first, with no way to end it."""
        episode = Episode(self.context.task, self.context.moves)
        agents = self.agents(tuple(one for one in self.action_types if one not in WORDLESS_TYPES))
        env = Sotopia(max_turns=self.context.num_turns)
        return (await rollout(env, episode, agents, scope)).finished()

    async def _branch(self, start: Episode, k: int, scope: Scope) -> list[Candidate]:
        blanks = [Candidate(k, j) for j in range(self.search.utterances)]
        if self.target.thought:
            state = await if_possible(scope.ask(self.thinker().thinking(start)))
            if isinstance(state, Failure):
                return [structs.replace(blank, error=str(state)) for blank in blanks]
            blanks = [structs.replace(blank, mental_state=state) for blank in blanks]
        return await together(
            self._candidate(start, one, scope.at(one.utterance)) for one in blanks
        )

    async def _candidate(self, start: Episode, blank: Candidate, scope: Scope) -> Candidate:
        action = await if_possible(
            scope.ask(self.thinker().question(start, thought=blank.mental_state))
        )
        if isinstance(action, Failure):
            return structs.replace(blank, error=str(action))
        after, agents = start.after({self.context.target_seat: action}), self.agents()
        num_rollouts = self.search.rollouts if self.search.keep else 0
        played = await together(
            self._rollout(after, agents, scope.at(r)) for r in range(num_rollouts)
        )
        return structs.replace(
            blank,
            action_type=action.action_type,
            argument=action.argument,
            rollouts=tuple(one for one, _ in played),
            error=next((str(failure) for _, failure in played if failure), None),
        )

    async def _rollout(
        self, after: Episode, agents: Sequence[PromptedAgent], scope: Scope
    ) -> tuple[Rollout, Failure | None]:
        assert self.judge
        # A rollout also ends on its first pass.
        env = Sotopia(max_turns=after.num_turns + self.search.horizon, max_passes=1)
        played = await rollout(env, after, agents, scope)
        turns, judge = played.episode.moves[len(after.moves) :], self.judge

        async def score() -> list[Score]:
            return await judge.score_within(played.finished(), scope)

        scores = await if_possible(score())
        if isinstance(scores, Failure):
            return Rollout(turns), scores
        target, partner = sorted(scores, key=lambda score: score.seat != self.context.target_seat)
        return Rollout(
            turns, target.score, partner.score, target.reasoning, partner.reasoning
        ), None


def why_incomplete(candidates: Sequence[Candidate], *, has_kept: bool) -> Failure | None:
    """A server's fault must not decide which candidate is best, so a resume fills such a gap."""
    for candidate in candidates:
        reason, _, detail = (candidate.error or "").partition(": ")
        if reason in PASSING_REASONS:
            return Failure(reason, detail)
    return None if has_kept else Failure("no_scored_pair", str(candidates[0].error))
