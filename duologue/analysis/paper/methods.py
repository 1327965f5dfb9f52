"""A methods paragraph, written from what the runs recorded."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import polars as pl

from duologue.analysis.paper.layout import Group
from duologue.analysis.stats.flags import listed
from duologue.analysis.stats.means import COUNTS
from duologue.analysis.study import StudyRun
from duologue.analysis.summary import PAIRING
from duologue.core.tasks import MIXED, NUM_SEATS
from duologue.data.imported.episodes import UNKNOWN_MODEL
from duologue.judging.rules import RULES
from duologue.store.manifest import Player
from duologue.store.retired import takes_part
from duologue.store.task_table import read_task_table

PACKAGES = {"duologue": "Duologue", "vllm": "vLLM", "transformers": "transformers"}
_BACK_ENDS = {"vllm": "vllm", "local": "transformers"}


def methods_paragraph(groups: Sequence[Group]) -> str:
    runs = list({run.name: run for group in groups for run in group.panel.runs}.values())
    seats = pl.concat(
        # An imported judge will never score the episodes that came without its scores.
        group.panel.seats.filter(
            (pl.col("status") != "unjudged") | (not group.panel.judge.is_imported)
        ).select("task_id", "scenario_id", "is_tested")
        for group in groups
    )
    counts = pl.concat(group.panel.counts for group in groups)
    players = {one.name: one.player for run in runs for one in run.policies.values()}
    sentences = [
        _tasks(runs, counts, seats),
        *_rules(runs),
        _players(runs),
        _partners(counts, players),
        _sampling(_playing(counts, players)),
        *dict.fromkeys(_judge(group.panel.judge) for group in groups),
        _counts(runs, counts, seats),
        *dict.fromkeys(_stopping(run) for run in runs),
        _retired(runs, counts),
        _versions(runs, players.values()),
        *dict.fromkeys(run.manifest.credit for run in runs),
    ]
    return " ".join(filter(None, sentences))


def _either(values: Iterable[Any]) -> str:
    return " or ".join(dict.fromkeys(str(value) for value in values if value is not None))


def _counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or f'{noun}s'}"


def _playing(counts: pl.DataFrame, players: dict[str, Player]) -> dict[str, Player]:
    names = _unmixed([*counts["policy"], *counts["partner"]], players)
    return {name: players[name] for name in names if name in players}


def _unmixed(named: Iterable[str], players: dict[str, Player]) -> list[str]:
    """Each policy once, also those in a group's mix of partners."""
    names = (part for one in named for part in ([one] if one in players else one.split(MIXED)))
    return list(dict.fromkeys(names))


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
    if len(own) < len(runs):
        yield f"{'Some of the' if own else 'The'} episodes were played elsewhere, and imported."
    if games := _either(run.manifest.fingerprint.game for run in runs):
        yield f"The game was {games}."
    if turns := _either(one.fingerprint.env.get("max_turns") for one in own):
        yield f"An episode had at most {turns} turns."
    if seeds := list(dict.fromkeys(one.fingerprint.seed for one in own)):
        yield f"The random seed was {_either(seeds)}."


def _players(runs: Sequence[StudyRun]) -> str:
    """Nothing for pairs."""
    casts = (read_task_table(run.folder)["goals"].to_pylist() for run in runs)
    sizes = sorted({len(goals) for own in casts for goals in own})
    return f"An episode had {_either(sizes)} players." if set(sizes) - {NUM_SEATS} else ""


def _model_of(player: Player) -> str:
    return player.model.get("model") or "no language model"


def _with_model(name: str, player: Player) -> str:
    if player.is_scripted:
        return f"{name} (the scripted agent {_model_of(player)})"
    return name if name == _model_of(player) else f"{name} ({_model_of(player)})"


def _partners(counts: pl.DataFrame, players: dict[str, Player]) -> str:
    if (unnamed := players.get(UNKNOWN_MODEL)) and unnamed.is_imported:
        counts = counts.filter(pl.col("policy") != UNKNOWN_MODEL)
        if counts.is_empty():
            return "They do not name the models that played."
    others = counts.filter(pl.col("policy") != pl.col("partner"))
    if others.is_empty():
        return "Each policy played against itself."
    names = counts["partner"].unique().sort()
    each = _unmixed(names, players)
    partners = ", ".join(_with_model(one, players[one]) if one in players else one for one in each)
    mixed = ", also in mixed groups" * any(one not in players for one in names)
    met = counts.select(PAIRING).n_unique()
    if met == len(names) * counts["policy"].n_unique():
        return f"Each policy played against {partners}{mixed}."
    return f"They played in {_counted(met, 'pairing')}, with the partners {partners}{mixed}."


def _how_sampled(player: Player) -> str:
    sampling = player.settings.get("sampling") or {}
    temperature, top_p = sampling.get("temperature"), sampling.get("top_p")
    how = "its default temperature" if temperature is None else f"temperature {temperature:g}"
    return how + ("" if top_p is None else f" and top-p {top_p:g}")


def _sampling(players: dict[str, Player]) -> str:
    """It names the policies only where a model was sampled in several ways."""
    sampled: dict[str, dict[str, str]] = {}
    for name, player in players.items():
        if not (player.is_scripted or player.is_imported):
            sampled.setdefault(_how_sampled(player), {})[name] = _model_of(player)
    uses = Counter(model for own in sampled.values() for model in set(own.values()))
    ways = [
        f"{', '.join(dict.fromkeys(own.values()))} at {how}"
        + f" for {listed(own)}" * (max(uses.values()) > 1)
        for how, own in sampled.items()
    ]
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
        is_named = _model_of(judge) != UNKNOWN_MODEL
        origin = f"the judge {_model_of(judge)}" if is_named else "a judge that is not named"
        return f"The scores on {dimensions} were imported, from {origin}."
    if judge.is_scripted:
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


def _stopping(run: StudyRun) -> str:
    if not (record := run.manifest.stopping):
        return ""
    rule, margin = record.rule, record.rule.margin
    within = f", or lay within ±{margin:g}" if margin else ""
    failed = "allowed for any score in" if rule.failures == "worst_case" else "left out"
    return (
        "We stopped playing a policy once the interval of its paired difference from "
        f"{run.policy_names[rule.baseline]} in {rule.dimension}, by "
        f"{'the rules' if rule.judge == RULES else f'the judge {rule.judge}'}, excluded 0{within}. "
        f"These intervals held together with {100 * (1 - rule.alpha):g}% confidence over "
        f"{_counted(len(record.comparisons), 'comparison')} and up to "
        f"{_counted(len(rule.ends), 'look')} at each, and {failed} failed seats. Stopping left "
        f"{_counted(sum(record.skipped.values()), 'episode')} unplayed, whose seats do not count "
        "as planned."
    )


def _retired(runs: Sequence[StudyRun], counts: pl.DataFrame) -> str:
    pairings = counts.select(PAIRING).rows()
    every = (name for run in runs for name in run.retired_warnings())
    names = listed(name for name in every if any(takes_part([name], *one) for one in pairings))
    return f"We retired {names}, and count only what had been scored by then." * bool(names)


def _versions(runs: Sequence[StudyRun], players: Iterable[Player]) -> str:
    used = {"duologue", *(_BACK_ENDS.get(one.model.get("backend", "")) for one in players)}
    jobs = [job for run in runs for job in run.manifest.jobs]
    versions = [
        f"{title} {found}"
        for name, title in PACKAGES.items()
        if name in used and (found := _either(job.versions.get(name) for job in jobs))
    ]
    return f"We used {' and '.join(versions)}." if versions else ""
