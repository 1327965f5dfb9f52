"""Searches every episode of a study, as the page's own filters search those that it holds."""

from functools import lru_cache
from typing import Annotated, Any, Literal

import polars as pl
from msgspec import Meta, Struct

from duologue.analysis.study import Study, StudyRun
from duologue.analysis.summary import OVERALL, counted_scores
from duologue.report.transcripts import episode_index, items_of
from duologue.show.listing import scenario_names

PAGE_SIZE = 50
MAX_WORDS_CHARS = 1000
# The latest searches and scores are kept, so that a further page or filter reads neither again.
NUM_CACHED = 4
_SCORES = {"run": pl.String, "episode_id": pl.String, "score": pl.Float64}


class Query(Struct, forbid_unknown_fields=True):
    """The fields of the page's form. `order` is 1 for the lowest score first, and -1 otherwise."""

    run: str = ""
    policy: str = ""
    scenario: str = ""
    status: str = ""
    judge: str = ""
    dimension: str = ""
    low: float | None = None
    high: float | None = None
    words: Annotated[str, Meta(max_length=MAX_WORDS_CHARS)] = ""
    order: Literal[-1, 0, 1] = 0
    skip: Annotated[int, Meta(ge=0, le=10**12)] = 0
    id: str = ""
    task: str = ""


class EpisodeSearch:
    """Holds the short columns of every episode. Transcripts and scores are read when asked for."""

    def __init__(self, study: Study) -> None:
        self._study, runs = study, {run.name: run for run in study.runs}
        cached = lru_cache(NUM_CACHED * len(runs))
        self._saying = cached(lambda run, words: _saying(runs[run], words))
        self._scores = cached(lambda run, *score: _scores(runs[run], *score))
        every = pl.concat(_index(study, run) for run in study.runs)
        self._episodes = every.sort(
            "scenario", "task_id", "policies", "repeat", "run", "episode_id"
        )

    def choices(self) -> dict[str, list[str]]:
        judges = [
            one for run in self._study.runs for one in run.manifest.fingerprint.judges.items()
        ]
        judges = [(name, one) for name, one in judges if not one.metric]
        dimensions = [
            own["name"] for _, one in judges for own in one.settings.get("dimensions", ())
        ]
        episodes = self._episodes
        return {
            "run": [run.name for run in self._study.runs],
            "policy": sorted(episodes["policies"].explode().drop_nulls().unique()),
            "scenario": sorted(episodes["scenario"].unique()),
            "status": sorted(episodes["state"].unique()),
            "judge": list(dict.fromkeys(name for name, _ in judges)),
            "dimension": list(dict.fromkeys([*dimensions, *[OVERALL] * bool(dimensions)])),
        }

    def find(self, query: Query) -> dict[str, Any]:
        equal = {"run": query.run, "scenario": query.scenario, "state": query.status}
        equal |= {"episode_id": query.id, "task_id": query.task}
        found = self._episodes.filter(
            pl.col("policies").list.contains(query.policy) if query.policy else True,
            *(pl.col(column) == value for column, value in equal.items() if value),
        )
        runs, keys = (
            [run.name for run in self._study.runs if run.name in found["run"]],
            ["run", "episode_id"],
        )
        if query.words and runs:
            saying = pl.concat(self._saying(run, query.words.lower()) for run in runs)
            found = found.join(saying, on=keys, how="semi", maintain_order="left")
        num_unscored = 0
        if query.order or query.low is not None or query.high is not None:
            own = (self._scores(one, query.judge, query.dimension, query.policy) for one in runs)
            scores, score = pl.concat([pl.DataFrame(schema=_SCORES), *own]), pl.col("score")
            bounds = [] if query.low is None else [score >= query.low]
            if bounds := bounds + ([] if query.high is None else [score <= query.high]):
                found = found.join(
                    scores.filter(bounds), on=keys, how="semi", maintain_order="left"
                )
            ranks = scores.group_by(keys).agg(rank=(score * query.order).min())
            found = found.join(ranks, on=keys, how="left", maintain_order="left")
            found = found.sort("rank", nulls_last=True, maintain_order=True)
            num_unscored = found["rank"].null_count()
        page = found.slice(query.skip, PAGE_SIZE)
        shown, places = items_of(self._study, page), page.select(keys).rows()
        shown["items"].sort(key=lambda item: places.index((item["run"], item["id"])))
        counts = {"num_matches": found.height, "num_unscored": num_unscored}
        return shown | counts | {"total": self._episodes.height}


def _index(study: Study, run: StudyRun) -> pl.DataFrame:
    scored = run.snapshot.scan("scores").select(pl.col("episode_id").unique()).collect().to_series()
    state = (
        pl.when(pl.col("status") != "ok")
        .then(pl.lit("failed"))
        .when("has_failure")
        .then(pl.lit("judging failed"))
        .when(pl.col("episode_id").is_in(scored.implode()))
        .then(pl.lit("scored"))
        .otherwise(pl.lit("unjudged"))
    )
    return episode_index(study, run).select(
        *("run", "episode_id", "unit_id", "task_id", "repeat"),
        pl.col("policies").list.eval(pl.element().replace(run.policy_names)),
        scenario=pl.col("task_id").replace(scenario_names(run.folder)),
        state=state,
    )


def _saying(run: StudyRun, words: str) -> pl.DataFrame:
    said = pl.element().struct.field("argument").str.to_lowercase()
    has_words = pl.col("turns").list.eval(said.str.contains(words, literal=True)).list.any()
    found = run.snapshot.scan("episodes").filter(
        has_words | pl.col("episode_id").str.starts_with(words)
    )
    return found.select(run=pl.lit(run.name), episode_id="episode_id").collect(engine="streaming")


def _scores(run: StudyRun, judge: str, dimension: str, policy: str) -> pl.DataFrame:
    snapshot, shown = run.snapshot, pl.col("policy").replace(run.policy_names)
    scores = counted_scores(snapshot.scan("episodes"), snapshot.scan("scores"), judge, dimension)
    own = scores.filter(shown == policy) if policy else scores
    return own.select(pl.lit(run.name).alias("run"), "episode_id", "score").collect()
