"""The unit that looks ahead from one context. All its branches run at once."""

import random
from collections.abc import Awaitable, Sequence
from statistics import fmean
from typing import Any, ClassVar

from msgspec import Struct, structs

from duologue.agents.policy import Policy, PromptedAgent
from duologue.core.environment import Environment
from duologue.core.episode import WORDLESS_TYPES, Action, Episode, observation_json
from duologue.core.model import PASSING_REASONS
from duologue.core.rollout import play_on, rollout
from duologue.core.scope import Scope, if_possible, together
from duologue.core.units import Outcome
from duologue.envs.sotopia.environment import Sotopia
from duologue.errors import Failure
from duologue.hashing import derive_seed
from duologue.judging.judge import Judge, Score
from duologue.methods.toma.contexts import Context
from duologue.methods.toma.filtering import Candidate, FilterRule, Rollout
from duologue.methods.toma.pruning import Play, rolled_out, with_pruning


class Search(Struct, frozen=True):
    """K, J, H and each pair's rollouts. With no `keep`, one pair is kept at random, unjudged."""

    states: int
    utterances: int
    horizon: int
    rollouts: int
    keep: FilterRule | None
    prune: bool = False


class Lookahead(Struct, frozen=True):
    kind: ClassVar[str] = "lookahead"

    context: Context
    target: Policy
    partner: Policy
    judge: Judge | None
    search: Search
    action_types: tuple[str, ...]
    run_seed: int
    game: Environment | None = None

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

    def agents(self, action_types: tuple[str, ...] | None = None) -> list[PromptedAgent]:
        """By seat, and neither thinking: only a candidate has a mental state."""
        env = self.game or Sotopia(action_types=action_types or self.action_types)
        context = self.context
        return [
            structs.replace(
                self.target if seat == context.target_seat else self.partner, thought=None
            ).take_seat(context.task, seat, env)
            for seat in range(context.task.num_seats)
        ]

    def thinker(self) -> PromptedAgent:
        env = self.game or Sotopia(action_types=self.action_types)
        return self.target.take_seat(self.context.task, self.context.target_seat, env)

    async def run(self, scope: Scope) -> Outcome:
        start = await self._opening(scope.at("opening"))

        def play(one: Candidate, number: int) -> Awaitable[tuple[Rollout, Failure | None]]:
            return self._rollout(start, one.action, scope.at(one.state, one.utterance, number))

        branches = (self._branch(start, k, play, scope.at(k)) for k in range(self.search.states))
        candidates = [one for branch in await together(branches) for one in branch]
        if rule := self.search.keep:
            if self.search.prune:
                race = (candidates, self.search.rollouts, rule.goal, play)
                candidates = await with_pruning(*race, can_share=not scope.ledger.dry_run)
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
            "observation": observation_json(start, context.target_seat),
            "seed": start.seed if self.game else None,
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
        context = self.context
        episode = Episode(context.task, context.moves, context.seed)
        if self.game and context.is_fresh:
            return await self._open_game(self.game, scope)
        if not context.is_fresh:
            return (self.game or Sotopia()).restored(episode)
        agents = self.agents(tuple(one for one in self.action_types if one not in WORDLESS_TYPES))
        return (await rollout(Sotopia(context.num_turns), episode, agents, scope)).finished()

    async def _open_game(self, game: Environment, scope: Scope) -> Episode:
        """Up to the target's first move after `num_turns`, or its last if the game ends sooner."""
        context, own_turns = self.context, list[Episode]()

        async def is_far_enough(episode: Episode) -> bool:
            if not game.stop_reason(episode) and context.target_seat in game.movers(episode, 0):
                own_turns.append(episode)
            return bool(own_turns) and own_turns[-1].num_turns >= context.num_turns

        start = game.restored(game.start(context.task, scope.seed))
        if not await is_far_enough(start):
            (await rollout(game, start, self.agents(), scope, is_far_enough)).finished()
        if not own_turns:
            raise Failure("no_turn", f"the game ended before seat {context.target_seat} moved.")
        return own_turns[-1]

    async def _branch(self, start: Episode, k: int, play: Play, scope: Scope) -> list[Candidate]:
        blanks = [Candidate(k, j) for j in range(self.search.utterances)]
        if self.target.thought:
            state = await if_possible(scope.ask(self.thinker().thinking(start)))
            if isinstance(state, Failure):
                return [structs.replace(blank, error=str(state)) for blank in blanks]
            blanks = [structs.replace(blank, mental_state=state) for blank in blanks]
        return await together(
            self._candidate(start, one, play, scope.at(one.utterance)) for one in blanks
        )

    async def _candidate(
        self, start: Episode, blank: Candidate, play: Play, scope: Scope
    ) -> Candidate:
        action = await if_possible(self.thinker().choose(start, scope, None, blank.mental_state))
        if isinstance(action, Failure):
            return structs.replace(blank, error=str(action))
        move = (self.game or Sotopia()).move_of(start, self.context.target_seat, action)
        is_even = self.search.keep and not self.search.prune
        return await rolled_out(blank.with_move(move), self.search.rollouts if is_even else 0, play)

    async def _rollout(
        self, start: Episode, action: Action, scope: Scope
    ) -> tuple[Rollout, Failure | None]:
        assert self.judge
        seat, judge, end = self.context.target_seat, self.judge, start.num_turns + 1
        # In SOTOPIA, a rollout also ends on its first pass.
        env = self.game or Sotopia(max_turns=end + self.search.horizon, max_passes=1)
        if self.game:  # Each rollout has chance of its own.
            start = structs.replace(start, seed=scope.seed)
        played = await play_on(env, start, seat, action, self.agents(), scope, self.search.horizon)
        new = played.episode.moves[len(start.moves) :]
        turns = tuple(one for one in new if (one.turn, one.seat) != (start.num_turns, seat))

        async def score() -> list[Score]:
            return await judge.score_within(played.finished(), scope)

        scores = await if_possible(score())
        if isinstance(scores, Failure):
            return Rollout(turns), scores
        target, *others = sorted(scores, key=lambda score: score.seat != seat)
        partner = others[0].score if len(others) == 1 else fmean(one.score for one in others)
        reasoning = " ".join(filter(None, (one.reasoning for one in others)))
        return Rollout(turns, target.score, partner, target.reasoning, reasoning), None


def why_incomplete(candidates: Sequence[Candidate], *, has_kept: bool) -> Failure | None:
    """A server's fault must not decide which candidate is best, so a resume fills such a gap."""
    for candidate in candidates:
        reason, _, detail = (candidate.error or "").partition(": ")
        if reason in PASSING_REASONS:
            return Failure(reason, detail)
    return None if has_kept else Failure("no_scored_pair", str(candidates[0].error))
