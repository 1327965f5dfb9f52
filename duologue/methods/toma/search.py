"""`search` on a policy: ToMA's lookahead at play time, built on the four calls of a `Turn`."""

import sys
from collections.abc import Awaitable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import msgspec
from msgspec import Struct, structs

from duologue.agents.tools import ModelName, Searcher, Tools
from duologue.agents.turn import Turn
from duologue.analysis.blocks import Annotation
from duologue.config.export import Goal
from duologue.core.episode import Action, observation_json
from duologue.core.model import FATAL_REASONS
from duologue.core.scope import if_possible, together
from duologue.errors import Failure
from duologue.hashing import digest
from duologue.judging.judge import Judge
from duologue.methods.toma.filtering import Candidate, FilterRule, Rollout
from duologue.methods.toma.lookahead import why_incomplete
from duologue.methods.toma.pruning import Play, rolled_out, with_pruning
from duologue.store.manifest import ORACLE_MARK

# A search scores only its own seat's goal, since it does not know the other.
GOAL: Goal = "target"


class PlaySearch(Struct, Searcher, frozen=True):
    """Draws `samples` actions, rolls each out `horizon` turns, scores them, and plays the best."""

    samples: int
    horizon: int
    rollouts: int
    judge: Judge
    partner: str | None = None
    oracle: bool = False
    prune: bool = False

    @property
    def tools(self) -> Tools:
        others = tuple(dict.fromkeys(filter(None, (self.judge.model, self.partner))))
        return Tools(sys.maxsize, others, self.judge, self.partner, self.oracle)

    @property
    def helpers(self) -> dict[str, ModelName]:
        models = {"search_judge": self.judge.model, "search_partner": self.partner}
        return {role: ModelName(model) for role, model in models.items() if model}

    def for_record(self) -> "PlaySearch":
        return structs.replace(self, judge=self.judge.for_record())

    async def act(self, turn: Turn) -> dict[str, Any]:
        drawn = await turn._sample(self.samples, None)

        def play(one: Candidate, _: int) -> Awaitable[tuple[Rollout, Failure | None]]:
            return self._rollout(turn, one.action)

        branches = (self._candidate(turn, number, one, play) for number, one in enumerate(drawn))
        scored = await together(branches)
        if self.prune:
            can_share = not turn._scope.ledger.dry_run
            scored = await with_pruning(scored, self.rollouts, GOAL, play, can_share=can_share)
        # Among equals it is the first drawn, so a judge that knows nothing changes nothing.
        leaders = FilterRule(goal=GOAL).best(scored)
        failure = why_incomplete(scored, has_kept=bool(leaders))
        _store(turn, scored, None if failure else leaders[0])
        if failure:
            raise failure
        if any(one.error for one in scored):
            await turn._scope.settle()
        best = leaders[0]
        return _as_dict(turn, best.action) | {"thought": best.mental_state}

    async def _candidate(
        self, turn: Turn, number: int, action: Action | Failure, play: Play
    ) -> Candidate:
        if isinstance(action, Failure):
            return Candidate(number, 0, error=str(action))
        move = turn._at.env.move_of(turn._at.episode, turn.seat, action)
        drawn = Candidate(number, 0, action.thought).with_move(move)
        return await rolled_out(drawn, 0 if self.prune else self.rollouts, play)

    async def _rollout(self, turn: Turn, action: Action) -> tuple[Rollout, Failure | None]:
        future, failure = await turn._simulate(_as_dict(turn, action), self.horizon, None, None)
        after = tuple(
            one for one in future.new_moves if (one.turn, one.seat) != (turn.number, turn.seat)
        )
        if failure and failure.reason in FATAL_REASONS:
            raise failure
        if failure:
            return Rollout(after), failure
        score = await if_possible(turn._score(future, None))
        if isinstance(score, Failure):
            return Rollout(after), score
        return Rollout(after, target_score=score.score, target_reasoning=score.reasoning), None


def _as_dict(turn: Turn, action: Action) -> dict[str, Any]:
    return turn._at.agent.question(turn._at.episode).as_dict(action)


def _store(turn: Turn, candidates: Sequence[Candidate], best: Candidate | None) -> None:
    """In the tables of `job: lookahead`, with each turn as a context."""
    at, id = turn._at, digest("search", turn._episode_id, turn.number, turn.seat)
    context = {
        "context_id": id,
        "task_id": at.episode.task.id,
        "scenario_id": at.episode.task.scenario.id,
        "episode_id": turn._episode_id,
        "target_seat": turn.seat,
        "status": "ok" if best else "failed",
        "turns": turn.moves,
        "observation": observation_json(at.episode, turn.seat),
        "policy": at.agent.policy.name,
        "guidance": at.guidance and msgspec.json.encode(at.guidance).decode(),
    }
    turn._scope.add_row("contexts", context)
    place = {"episode_id": turn._episode_id, "turn": turn.number, "seat": turn.seat}
    for one in candidates:
        row: dict[str, Any] = {
            "context_id": id,
            "score": one.score(GOAL),
            "target_score": one.score(GOAL),
        }
        row |= place | {"kept": one is best, "oracle": turn._tools.oracle}
        turn._scope.add_row("candidates", structs.asdict(one) | row)


def annotations_of(candidates: Sequence[Mapping[str, Any]]) -> Iterator[Annotation]:
    """For each turn that a search chose: all that it drew, with the scores."""
    searched = (one for one in candidates if one["turn"] is not None)
    for (turn, seat), group in groupby(sorted(searched, key=_place), _place):
        own = list(group)
        scores = ", ".join(
            ("failed" if one["score"] is None else f"{one['score']:g}")
            + " (played)" * one["kept"]
            + " (pruned)" * bool(one["pruned"])
            for one in own
        )
        details = [
            (
                f"Candidate {one['state']}",
                one["error"] or one["description"] or one["argument"] or one["action_type"],
            )
            for one in own
        ]
        label = "Search" + ORACLE_MARK * own[0]["oracle"]
        yield Annotation(turn, seat, label, f"scores {scores}", details=details)


def _place(candidate: Mapping[str, Any]) -> tuple[int, int]:
    return candidate["turn"], candidate["seat"]
