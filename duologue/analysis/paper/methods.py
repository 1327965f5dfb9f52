"""A methods paragraph, written from what the runs recorded."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import polars as pl

from duologue.analysis.paper.layout import Group
from duologue.analysis.stats.flags import listed
from duologue.analysis.stats.means import COUNTS
from duologue.analysis.stats.stopped import describe_rule
from duologue.analysis.study import StudyRun
from duologue.analysis.summary import MIXED
from duologue.judging.rules import RULES
from duologue.store.manifest import Player

PACKAGES = {"duologue": "Duologue", "vllm": "vLLM", "transformers": "transformers"}
_BACK_ENDS = {"vllm": "vllm", "local": "transformers"}


def methods_paragraph(groups: Sequence[Group]) -> str:
    runs = list({run.name: run for group in groups for run in group.panel.runs}.values())
    seats = pl.concat(
        group.panel.seats.select("task_id", "scenario_id", "is_tested") for group in groups
    )
    counts = pl.concat(group.panel.counts for group in groups)
    players = {one.name: one.player for run in runs for one in run.policies.values()}
    sentences = [
        _tasks(runs, counts, seats),
        *_rules(runs),
        _partners(counts, players),
        _sampling(_playing(counts, players)),
        *dict.fromkeys(_judge(group.panel.judge) for group in groups),
        _counts(runs, counts, seats),
        *dict.fromkeys(describe_rule(one) for run in runs if (one := run.manifest.stopping)),
        _versions(runs, players.values()),
        *dict.fromkeys(run.manifest.credit for run in runs),
    ]
    return " ".join(filter(None, sentences))


def _either(values: Iterable[Any]) -> str:
    return " or ".join(dict.fromkeys(str(value) for value in values if value is not None))


def _counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or f'{noun}s'}"


def _playing(counts: pl.DataFrame, players: dict[str, Player]) -> list[Player]:
    named = (*counts["policy"], *counts["partner"])
    names = (part for one in named for part in ([one] if one in players else one.split(MIXED)))
    return [players[name] for name in dict.fromkeys(names) if name in players]


def _tasks(runs: Sequence[StudyRun], counts: pl.DataFrame, seats: pl.DataFrame) -> str:
    def origin(run: StudyRun) -> str | None:
        # A job that only judges has the default `tasks`, which says nothing of these episodes.
        played = (job.config for job in run.manifest.jobs if job.config.get("job") != "judge")
        tasks = [config["tasks"] for config in played if config.get("tasks")]
        if not tasks or run.manifest.fingerprint.method.get("imported"):
            return None
        source = str(tasks[-1]["source"]).rstrip("/").rpartition("/")[2]
        return f"source {source}, split {str(tasks[-1].get('split')).rpartition('/')[2]}"

    tasks, scenarios = (seats[column].n_unique() for column in ("task_id", "scenario_id"))
    origins = _either(map(origin, runs))
    return (
        f"We evaluated {_counted(counts['policy'].n_unique(), 'policy', 'policies')} on "
        f"{_counted(tasks, 'task')} from {_counted(scenarios, 'scenario')}"
        f"{f' ({origins})' * bool(origins)}."
    )


def _rules(runs: Sequence[StudyRun]) -> Iterator[str]:
    own = [run.manifest for run in runs if not run.manifest.fingerprint.method.get("imported")]
    if games := _either(one.fingerprint.game for one in own):
        yield f"The game was {games}."
    if turns := _either(one.fingerprint.env.get("max_turns") for one in own):
        yield f"An episode had at most {turns} turns."
    if seeds := list(dict.fromkeys(one.fingerprint.seed for one in own)):
        yield f"The random seed was {_either(seeds)}."


def _model_of(player: Player) -> str:
    return player.model.get("model") or "no language model"


def _partners(counts: pl.DataFrame, players: dict[str, Player]) -> str:
    others = counts.filter(pl.col("policy") != pl.col("partner"))
    if others.is_empty():
        return "Each policy played against itself."
    names = counts["partner"].unique().sort()
    partners = [
        f"{name} ({_model_of(players[name])})" if name in players else name for name in names
    ]
    met = counts.select("policy", "partner").n_unique()
    if met == len(names) * counts["policy"].n_unique():
        return f"Each policy played against {', '.join(partners)}."
    return f"They played in {_counted(met, 'pairing')}, with the partners {', '.join(partners)}."


def _how_sampled(player: Player) -> str:
    sampling = player.settings.get("sampling") or {}
    temperature, top_p = sampling.get("temperature"), sampling.get("top_p")
    how = "its default temperature" if temperature is None else f"temperature {temperature:g}"
    return how + ("" if top_p is None else f" and top-p {top_p:g}")


def _sampling(players: Iterable[Player]) -> str:
    models: dict[str, dict[str, None]] = {}
    for player in players:
        if player.model.get("model") and not player.is_imported:
            models.setdefault(_how_sampled(player), {})[_model_of(player)] = None
    ways = [f"{', '.join(names)} at {how}" for how, names in models.items()]
    return f"We sampled {'; '.join(ways)}." if ways else ""


def _judge(judge: Player) -> str:
    settings = judge.settings
    dimensions = ", ".join(
        one["name"] + (f" ({one['low']:g} to {one['high']:g})" if "low" in one else "")
        for one in settings["dimensions"]
    )
    if judge.model.get("model") == RULES:
        return f"The game's rules scored each episode on {dimensions}."
    if judge.is_imported:
        return f"The scores on {dimensions} were imported, from the judge {_model_of(judge)}."
    if not judge.model.get("model"):
        return f"A judge of our own, with no language model, scored each episode on {dimensions}."
    how = _how_sampled(judge)
    if (settings.get("sampling") or {}).get("top_logprobs"):
        how += ", as expected values under its log-probabilities"
    return f"The judge, {_model_of(judge)}, scored each episode on {dimensions}, at {how}."


def _counts(runs: Sequence[StudyRun], counts: pl.DataFrame, seats: pl.DataFrame) -> str:
    planned, scored, failed = counts.select(COUNTS).sum().row(0)
    text = (
        "Only the tested seat of an episode counts. " if set(seats["is_tested"]) == {True} else ""
    )
    text += f"Of {_counted(planned, 'planned seat')}, {scored:,} were scored and {failed:,} failed"
    if pending := planned - scored - failed:
        text += f", and {pending:,} are not yet played or judged"
    if not failed:
        return f"{text}."
    reasons = Counter(
        reason for run in runs for reason in run.snapshot.units.filter(status="failed")["reason"]
    )
    causes = listed(reason for reason, _ in reasons.most_common())
    return f"{text}. Failed seats are in no mean, and the runs' failures were due to {causes}."


def _versions(runs: Sequence[StudyRun], players: Iterable[Player]) -> str:
    used = {"duologue", *(_BACK_ENDS.get(one.model.get("backend", "")) for one in players)}
    jobs = [job for run in runs for job in run.manifest.jobs]
    versions = [
        f"{title} {found}"
        for name, title in PACKAGES.items()
        if name in used and (found := _either(job.versions.get(name) for job in jobs))
    ]
    return f"We used {' and '.join(versions)}." if versions else ""
