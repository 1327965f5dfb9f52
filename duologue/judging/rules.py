"""The judge that scores a game by its rules, with no model."""

from typing import Any

from msgspec import UNSET, structs

from duologue.core.episode import Episode
from duologue.core.model import Sampling
from duologue.core.scope import Scope
from duologue.envs.game_environment import GameEnvironment
from duologue.judging.dimensions import Dimension
from duologue.judging.judge import Judge, Score

# Its name in `scores`, and what a config gives in place of a judge's model.
RULES = "rules"


class RuleJudge(Judge, frozen=True, kw_only=True):
    """Scores an episode as if it ended where it stands. A run folder records it as a `Judge`."""

    env: GameEnvironment

    @classmethod
    def of(cls, env: GameEnvironment, *, as_reward: bool = False) -> "RuleJudge":
        """As a reward, it has only the game's first dimension."""
        dimensions = tuple(
            Dimension(name, low, high, fractional=isinstance(low + high, float) or UNSET)
            for name, (low, high) in env.rules.dimensions.items()
        )
        wanted = dimensions[:1] if as_reward else dimensions
        return cls(RULES, "", "", wanted, Sampling(None, None, 0), 0, env=env)

    @property
    def is_prompted(self) -> bool:
        return False

    def for_record(self) -> Judge:
        return Judge(**{name: getattr(self, name) for name in Judge.__struct_fields__})

    def scores(self, episode: Episode) -> list[Score]:
        return [
            Score(seat, one.name, own[one.name], "")
            for seat, own in enumerate(self.env.scores(episode))
            for one in self.dimensions
        ]

    def tables(self, episode: Episode) -> dict[str, list[dict[str, Any]]]:
        episode = self.env.restored(episode)
        outcomes = self.env.outcomes(episode).items()
        return {
            "scores": [structs.asdict(one) for one in self.scores(episode)],
            "outcomes": [{"name": name, "value": value} for name, value in outcomes],
        }

    async def rows(self, episode: Episode, scope: Scope) -> dict[str, list[dict[str, Any]]]:
        return self.tables(episode.before(0) if scope.ledger.dry_run else episode)

    async def score(self, episode: Episode, scope: Scope) -> list[Score]:
        """A dry run's moves may be made up, so it gets the scores of the first state."""
        is_made_up = scope.ledger.dry_run and not episode.state
        return self.scores(episode.before(0) if is_made_up else episode)

    async def score_within(self, episode: Episode, scope: Scope) -> list[Score]:
        return await self.score(episode, scope)
