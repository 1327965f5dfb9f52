"""What a run holds that can be labelled. The job and the report both count by this."""

import polars as pl
from msgspec import Struct

from duologue.analysis.summary import seats
from duologue.hashing import digest
from duologue.store.manifest import Fingerprint, Manifest, Player
from duologue.store.snapshot import Snapshot

OUTCOMES = ("success", "failure")


def source_id(manifest: Manifest) -> str:
    """Tells two runs of one config apart, which share episode ids. A move or a resume keeps it."""
    first = manifest.jobs[:1]
    return digest([(job.started, job.config) for job in first] or manifest.config)


class Outcomes(Struct, frozen=True):
    """The judge and the Goal thresholds that define success and failure."""

    judge: str | None = None
    success_from: float = 7
    failure_below: float = 4

    def judge_in(self, fingerprint: Fingerprint) -> str | None:
        """The named judge, or else the first that scores Goal on whole conversations."""
        for name, player in fingerprint.judges.items():
            settings = player.settings
            is_wanted = name == self.judge if self.judge else not settings.get("first_turns")
            if is_wanted and any(one["name"] == "goal" for one in settings.get("dimensions", ())):
                return name
        return None

    def of_score(self, goal: pl.Expr) -> pl.Expr:
        """Null in between."""
        return (
            pl.when(goal >= self.success_from)
            .then(pl.lit("success"))
            .when(goal < self.failure_below)
            .then(pl.lit("failure"))
        )

    def of(self, snapshot: Snapshot, judge: str) -> pl.LazyFrame:
        """`episode_id`, `seat`, `policy` and `outcome` of each counted seat that has one."""
        goals = snapshot.scan("scores").filter(judge=judge, dimension="goal")
        return (
            seats(snapshot.scan("episodes"))
            .join(goals, on=["episode_id", "seat"])
            .select("episode_id", "seat", "policy", outcome=self.of_score(pl.col("score")))
            .drop_nulls()
        )


def writes_mental_states(policy: Player) -> bool:
    return (policy.settings.get("thought") or {}).get("kind") == "mental_state"


def mental_states(snapshot: Snapshot, fingerprint: Fingerprint) -> pl.LazyFrame:
    """`episode_id`, `seat`, `policy` and `turn` of each, in finished episodes' counted seats."""
    thinkers = [name for name, one in fingerprint.policies.items() if writes_mental_states(one)]
    episodes = snapshot.scan("episodes").filter(status="ok")
    episodes = episodes if thinkers else episodes.clear()
    turn = pl.element().struct
    thinking = pl.struct(turn.field("seat"), turn.field("turn")).filter(
        turn.field("thought").str.strip_chars() != ""
    )
    thoughts = episodes.select("episode_id", pl.col("turns").list.eval(thinking))
    return (
        seats(episodes)
        .filter(pl.col("policy").is_in(pl.Series(thinkers, dtype=pl.String).implode()))
        .join(thoughts.explode("turns").unnest("turns"), on=["episode_id", "seat"])
        .select("episode_id", "seat", "policy", "turn")
    )
