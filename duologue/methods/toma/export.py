"""Gathers a lookahead run's examples, and counts what each filter leaves."""

from collections.abc import Sequence

import msgspec
from msgspec import structs

from duologue.config.export import ExportConfig, Variant
from duologue.data.held_out import key_of
from duologue.errors import InputError
from duologue.kinds.examples import Collected, FilterCounts, style_of
from duologue.methods.toma.examples import preference_pairs, sft_examples
from duologue.methods.toma.filtering import DIGITS, Candidate, FilterRule
from duologue.methods.toma.lookahead import Lookahead
from duologue.methods.toma.stored import stored_candidates, stored_lookahead
from duologue.store.episodes import stored_episode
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
        agent, start = agents[task.id, seat], stored_episode(row, task)
        if rule is None:
            own = sft_examples(
                agent,
                start,
                counts.count_kept("drawn at random", "candidates", candidates, kept),
                variant,
            )
        elif wanted.format == "sft":
            own = sft_examples(
                agent, start, _kept(_scored(candidates, counts), rule, variant, counts), variant
            )
        else:
            pairs = preference_pairs(agent, start, _scored(candidates, counts), rule, variant)
            clear = [
                one
                for one, margin in pairs
                if margin > 0 and round(margin, DIGITS) >= (wanted.min_margin or 0)
            ]
            own = counts.count_kept("margin", "pairs", pairs, clear)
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
        return variant, structs.replace(unit.search.keep, **wanted.filter_options)
    if wanted.filter_options or wanted.format == "dpo":
        raise InputError(
            f"{label}: was made with keep: random, and has no scores to choose by. Export it as "
            "plain sft."
        )
    return variant, None


def _scored(candidates: Sequence[Candidate], counts: FilterCounts) -> list[Candidate]:
    scored = [one for one in candidates if one.score("joint") is not None]
    return counts.count_kept("scored", "candidates", candidates, scored)


def _kept(
    scored: Sequence[Candidate], rule: FilterRule, variant: Variant, counts: FilterCounts
) -> list[Candidate]:
    passing = counts.count_kept(
        "at the threshold, or else the best", "candidates", scored, rule.passing(scored)
    )
    if variant == "utterance":
        passing = [structs.replace(one, mental_state=None) for one in passing]
    return counts.count_kept("within the caps", "candidates", passing, rule.within_caps(passing))
