"""Gathers the examples of a lookahead or of a policy's searches, and counts each filter's."""

from collections.abc import Iterator, Sequence
from functools import cache

import msgspec
from msgspec import structs

from duologue.agents.custom_play import EDITED
from duologue.agents.guidance import Guidance
from duologue.agents.policy import Policy
from duologue.config.export import EPISODE_KEYS, ExportConfig, Variant
from duologue.data.export import Row
from duologue.data.held_out import key_of
from duologue.errors import InputError
from duologue.kinds.chosen_seats import choose_seats, chosen_policies
from duologue.kinds.examples import (
    Collected,
    Example,
    FilterCounts,
    Start,
    refuse_options,
    style_of,
    variant_of,
)
from duologue.methods.toma.examples import preference_pairs, sft_examples
from duologue.methods.toma.filtering import (
    Candidate,
    FilterRule,
    check_threshold,
    default_threshold,
)
from duologue.methods.toma.lookahead import Lookahead
from duologue.methods.toma.stored import stored_candidates, stored_lookahead
from duologue.prompts import Prompts
from duologue.store.episodes import as_observed, stored_environment, stored_episode
from duologue.store.manifest import Manifest, stored_templates
from duologue.store.snapshot import Snapshot
from duologue.store.task_table import read_tasks


def check_options(wanted: ExportConfig, label: str) -> None:
    refuse_options(wanted.changed(*EPISODE_KEYS), label, "lookahead")
    if wanted.format == "grpo":
        raise InputError(f"{label}: format grpo takes its histories from a run of episodes.")


def collect_examples(
    snapshot: Snapshot, manifest: Manifest, wanted: ExportConfig, counts: FilterCounts
) -> Collected:
    fingerprint, num_planned = manifest.fingerprint, manifest.counts[Lookahead.kind].planned
    label, ids = snapshot.folder.label, snapshot.ids("ok", Lookahead.kind)
    check_options(wanted, label)
    if ids.is_empty():
        raise InputError(f"{label}: holds no finished context. Run its job first.")
    counts.add("finished", "contexts", num_planned, len(ids))
    tasks, player = read_tasks(snapshot.folder), fingerprint.policies["target"]
    first = next(snapshot.rows_of("contexts", ids[:1]))
    unit = stored_lookahead(fingerprint, first, tasks[first["task_id"]])
    variant, rule = variant_of(unit.target, wanted, label), _rule(unit, wanted, label)

    def rows() -> Iterator[Row]:
        prompts, scenario_key = Prompts(stored_templates(snapshot.folder, player)), cache(key_of)
        agents = {}
        for row, candidates, kept in stored_candidates(snapshot, ids):
            task, seat = tasks[row["task_id"]], row["target_seat"]
            if (task.id, seat) not in agents:
                agents[task.id, seat] = stored_lookahead(fingerprint, row, task).thinker()
            seen = as_observed(stored_episode(row, task), row["observation"])
            start = Start(agents[task.id, seat], seen)
            if rule is None:
                drawn = counts.count_kept("drawn at random", "candidates", candidates, kept)
                own = sft_examples(start, drawn, variant)
            else:
                own = _by_score(start, candidates, rule, variant, wanted, counts)
            place = scenario_key(task.scenario), row["episode_id"], row["context_id"]
            yield from (one.row(prompts, *place) for one in own)

    thought = unit.target.thought.kind if unit.target.thought and variant != "utterance" else None
    method = fingerprint.method | {"keep": msgspec.to_builtins(rule)}
    return Collected(style_of(player, fingerprint, variant, thought), {"method": method}, rows())


def _rule(unit: Lookahead, wanted: ExportConfig, label: str) -> FilterRule | None:
    if unit.search.keep:
        assert unit.judge
        check_threshold(wanted.threshold, unit.judge, "export.threshold")
        return structs.replace(unit.search.keep, **wanted.filter_options)
    if wanted.filter_options or wanted.changed("format", "strict", "min_score"):
        raise InputError(
            f"{label}: was made with keep: random, and has no scores to choose by. Export it as "
            "plain sft."
        )
    return None


def collect_searches(
    snapshot: Snapshot, manifest: Manifest, wanted: ExportConfig, counts: FilterCounts
) -> Collected | None:
    """From the candidates of a policy's search. What it played is exported as any episode is."""
    fingerprint, label = manifest.fingerprint, snapshot.folder.label
    every, chosen = fingerprint.policies, chosen_policies(fingerprint, wanted, label)
    names = [name for name in chosen if every[name].settings.get("search")]
    if not (names and (wanted.filter_options or wanted.strict or wanted.format == "dpo")):
        return None
    if len({name.removesuffix(EDITED) for name in chosen}) > 1:
        raise InputError(
            f"{label}: give --policy, as one of those that search: {', '.join(names)}."
        )
    for key in wanted.changed("judge", "dimension", "top", "choose", "prompt"):
        raise InputError(f"{label}: a search's candidates have their own scores. Remove --{key}.")
    if wanted.goal not in (None, "target"):
        raise InputError(f"{label}: a search scores only its own seat's goal. Remove --goal.")
    player, env, tasks = (
        every[names[0]],
        stored_environment(fingerprint),
        read_tasks(snapshot.folder),
    )
    policy = Policy.from_record(player.settings)
    variant = variant_of(policy, wanted, label)
    assert policy.search
    check_threshold(wanted.threshold, judge := policy.search.tools.judge, "export.threshold")
    rule = structs.replace(FilterRule(default_threshold(judge), "target"), **wanted.filter_options)
    unscored = wanted.model_copy(update={"format": "sft", "min_score": None})
    seats = choose_seats(snapshot, fingerprint, tasks, unscored, counts).seats

    def rows() -> Iterator[Row]:
        prompts, scenario_key = Prompts(stored_templates(snapshot.folder, player)), cache(key_of)
        ids = snapshot.ids("ok")
        ids = ids.filter([bool(seats.get(id)) for id in ids])
        for row, candidates, _ in stored_candidates(snapshot, ids):
            searched = ((one.episode_id, one.seat) for one in seats.get(row["unit_id"]))
            if (row["episode_id"], row["target_seat"]) in searched:
                task, hint = tasks[row["task_id"]], wanted.hints == "keep" and row["guidance"]
                start = Start(
                    policy.take_seat(task, row["target_seat"], env),
                    as_observed(stored_episode(row, task), row["observation"]),
                    msgspec.json.decode(hint, type=Guidance) if hint else None,
                )
                place = scenario_key(task.scenario), row["episode_id"], row["context_id"]
                own = _by_score(start, candidates, rule, variant, wanted, counts)
                yield from (one.row(prompts, *place) for one in own)

    thought = policy.thought.kind if policy.thought and variant != "utterance" else None
    source = {"policies": names, "method": {"search": player.settings["search"]}}
    return Collected(style_of(player, fingerprint, variant, thought), source, rows())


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
        own = sft_examples(start, _kept(scored, rule, variant, wanted, counts), variant, rule.goal)
    else:
        pairs, least = preference_pairs(start, scored, rule, variant), wanted.min_margin or 0
        clear = [one for one in pairs if one.margin > 0 and one.margin >= least]
        own = counts.count_kept("margin", "pairs", pairs, clear)
    if (lowest := wanted.min_score) is None:
        return own
    enough = [one for one in own if (one.score or 0) >= lowest]
    return counts.count_kept("at the least score", "examples", own, enough)


def _kept(
    scored: Sequence[Candidate],
    rule: FilterRule,
    variant: Variant,
    wanted: ExportConfig,
    counts: FilterCounts,
) -> list[Candidate]:
    if any(one.pruned for one in scored):
        whole = [one for one in scored if not one.pruned]
        scored = counts.count_kept("not pruned", "candidates", scored, whole)
    name, passing = "at the threshold, or else the best", rule.passing(scored)
    if wanted.strict:
        name, passing = "at the threshold", rule.at_threshold(scored)
    counts.count_kept(name, "candidates", scored, passing)
    if variant == "utterance":
        passing = [structs.replace(one, mental_state=None) for one in passing]
    return counts.count_kept("within the caps", "candidates", passing, rule.within_caps(passing))
