"""Gathers a lookahead run's examples, and counts what each filter leaves."""

from collections.abc import Sequence

import msgspec
from msgspec import structs

from duologue.agents.guidance import Guidance
from duologue.agents.policy import Policy
from duologue.config.export import ExportConfig, Variant
from duologue.data.held_out import key_of
from duologue.errors import InputError
from duologue.kinds.examples import Collected, Example, FilterCounts, style_of
from duologue.logs import log
from duologue.methods.toma.examples import Start, preference_pairs, sft_examples
from duologue.methods.toma.filtering import (
    DIGITS,
    Candidate,
    FilterRule,
    check_threshold,
    default_threshold,
)
from duologue.methods.toma.lookahead import Lookahead
from duologue.methods.toma.stored import stored_candidates, stored_lookahead
from duologue.store.episodes import (
    as_observed,
    finished_episodes,
    stored_environment,
    stored_episode,
)
from duologue.store.manifest import Manifest
from duologue.store.snapshot import Snapshot
from duologue.store.task_table import read_tasks


def collect_examples(
    snapshot: Snapshot, manifest: Manifest, wanted: ExportConfig, counts: FilterCounts
) -> Collected:
    fingerprint, num_planned = manifest.fingerprint, manifest.counts[Lookahead.kind].planned
    label, ids = snapshot.folder.label, snapshot.ids("ok", Lookahead.kind)
    if ids.is_empty():
        raise InputError(f"{label}: holds no finished context. Run its job first.")
    counts.add("finished", "contexts", num_planned, len(ids))
    tasks, examples = read_tasks(snapshot.folder), []
    keys = {scenario: key_of(scenario) for scenario in {task.scenario for task in tasks.values()}}
    agents, unit = {}, None
    for row, candidates, kept in stored_candidates(snapshot, ids):
        task, seat = tasks[row["task_id"]], row["target_seat"]
        if (task.id, seat) not in agents:
            unit = stored_lookahead(fingerprint, row, task)
            variant, rule = _settle(unit, wanted, label)
            agents[task.id, seat] = unit.thinker()
        start = Start(
            agents[task.id, seat], as_observed(stored_episode(row, task), row["observation"])
        )
        if rule is None:
            drawn = counts.count_kept("drawn at random", "candidates", candidates, kept)
            own = sft_examples(start, drawn, variant)
        else:
            own = _by_score(start, candidates, rule, variant, wanted, counts)
        examples += [(keys[task.scenario], one) for one in own]

    assert unit
    target = unit.target
    thought = target.thought.kind if target.thought and variant != "utterance" else None
    player, method = (
        fingerprint.policies["target"],
        fingerprint.method | {"keep": msgspec.to_builtins(rule)},
    )
    return Collected(player, style_of(player, fingerprint, variant, thought), method, examples)


def _settle(unit: Lookahead, wanted: ExportConfig, label: str) -> tuple[Variant, FilterRule | None]:
    variant: Variant = wanted.variant or ("joint" if unit.target.thought else "utterance")
    if variant != "utterance" and not unit.target.thought:
        raise InputError(f"{label}: has no mental states for variant {variant}. Use utterance.")
    if unit.search.keep:
        assert unit.judge
        check_threshold(wanted.threshold, unit.judge, "export.threshold")
        return variant, structs.replace(unit.search.keep, **wanted.filter_options)
    if wanted.filter_options or wanted.format == "dpo":
        raise InputError(
            f"{label}: was made with keep: random, and has no scores to choose by. Export it as "
            "plain sft."
        )
    return variant, None


def _kept(
    scored: Sequence[Candidate], rule: FilterRule, variant: Variant, counts: FilterCounts
) -> list[Candidate]:
    passing = counts.count_kept(
        "at the threshold, or else the best", "candidates", scored, rule.passing(scored)
    )
    if variant == "utterance":
        passing = [structs.replace(one, mental_state=None) for one in passing]
    return counts.count_kept("within the caps", "candidates", passing, rule.within_caps(passing))


def collect_searches(
    snapshot: Snapshot, manifest: Manifest, wanted: ExportConfig, counts: FilterCounts
) -> Collected | None:
    """From the turns that a policy's search chose. By default, sft takes what was played."""
    fingerprint, label = manifest.fingerprint, snapshot.folder.label
    names = [name for name, one in fingerprint.policies.items() if one.settings.get("search")]
    if not names:
        return None
    if (name := wanted.policy or names[0]) not in names or (len(names) > 1 and not wanted.policy):
        raise InputError(
            f"{label}: give --policy, as one of those that search: {', '.join(names)}."
        )
    player, env = fingerprint.policies[name], stored_environment(fingerprint)
    policy, tasks, examples = Policy.from_record(player.settings), read_tasks(snapshot.folder), []
    variant: Variant = wanted.variant or ("joint" if policy.thought else "utterance")
    if variant != "utterance" and not policy.thought:
        raise InputError(f"{label}: has no thoughts for variant {variant}. Use utterance.")
    if wanted.goal not in (None, "target"):
        raise InputError(f"{label}: a search scores only its own seat's goal. Remove --goal.")
    if player.is_oracle:
        log.warning(f"{player.marked(name)} chose these examples by what its seat may not see.")
    assert policy.search
    check_threshold(wanted.threshold, judge := policy.search.tools.judge, "export.threshold")
    rule = structs.replace(FilterRule(default_threshold(judge), "target"), **wanted.filter_options)
    ids = finished_episodes(snapshot)["unit_id"].unique()
    for row, candidates, kept in stored_candidates(snapshot, ids):
        if row["policy"] == name:
            task, guidance = tasks[row["task_id"]], row["guidance"]
            start = Start(
                policy.take_seat(task, row["target_seat"], env),
                as_observed(stored_episode(row, task), row["observation"]),
                guidance and msgspec.json.decode(guidance, type=Guidance),
            )
            if wanted.format == "sft" and not wanted.filter_options:
                own = sft_examples(
                    start, counts.count_kept("played", "candidates", candidates, kept), variant
                )
            else:
                own = _by_score(start, candidates, rule, variant, wanted, counts)
            examples += [(key_of(task.scenario), one) for one in own]
    if not examples and wanted.format == "sft":
        raise InputError(f"{label}: holds no finished episode of {name}. Run its job first.")
    thought = policy.thought.kind if policy.thought and variant != "utterance" else None
    method = {"search": player.settings["search"]}
    return Collected(player, style_of(player, fingerprint, variant, thought), method, examples)


def _by_score(
    start: Start,
    candidates: Sequence[Candidate],
    rule: FilterRule,
    variant: Variant,
    wanted: ExportConfig,
    counts: FilterCounts,
) -> list[Example]:
    scored = [one for one in candidates if one.score(rule.goal) is not None]
    counts.count_kept("scored", "candidates", candidates, scored)
    if wanted.format == "sft":
        return sft_examples(start, _kept(scored, rule, variant, counts), variant)
    pairs, least = preference_pairs(start, scored, rule, variant), wanted.min_margin or 0
    clear = [one for one, margin in pairs if margin > 0 and round(margin, DIGITS) >= least]
    return counts.count_kept("margin", "pairs", pairs, clear)
