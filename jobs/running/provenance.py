"""What run.json records for the statistics: the seats that are planned, and adapters' training."""

from collections import Counter
from collections.abc import Mapping
from itertools import chain

from duologue.analysis.summary import seats
from duologue.jobs.running.plan import Plan
from duologue.methods.play import Play
from duologue.store.folder import Folder
from duologue.store.manifest import Manifest, Training
from duologue.store.snapshot import Snapshot


def inherit(manifest: Manifest, earlier: Manifest) -> None:
    """From the folder's earlier jobs, or from the run whose episodes are copied into it."""
    manifest.adapters |= earlier.adapters
    for policy, partners in earlier.planned_seats.items():
        _plan_at_least(manifest, {(policy, partner): n for partner, n in partners.items()})


def record(manifest: Manifest, plan: Plan, folder: Folder) -> None:
    for adapter in chain.from_iterable(plan.adapters.values()):
        if (made := adapter.record) and made.recipe:
            manifest.adapters[adapter.id] = Training(made.recipe, made.seed, made.selected_by)
    if plan.pairings:
        plays = manifest.counts[Play.kind]
        is_new = plays.pending == plays.planned
        _plan_at_least(manifest, plan.pairings if is_new else _seats_when_done(plan, folder))


def _plan_at_least(manifest: Manifest, counts: Mapping[tuple[str, str], int]) -> None:
    """A smaller job does not make an unfinished run complete."""
    for (policy, partner), count in counts.items():
        partners = manifest.planned_seats.setdefault(policy, {})
        partners[partner] = max(partners.get(partner, 0), count)


def _seats_when_done(plan: Plan, folder: Folder) -> Counter[tuple[str, str]]:
    """The folder may hold tasks, repeats or seats that this job's config does not have."""
    snapshot = Snapshot(folder)
    stored = seats(snapshot.scan("episodes")).group_by("policy", "partner").len().collect()
    counts = Counter({(policy, partner): n for policy, partner, n in stored.rows()})
    failed = set(snapshot.ids("failed", Play.kind))
    for stream in plan.streams(snapshot) if plan.todo.get(Play.kind) else ():
        for play in stream:
            if not isinstance(play, Play):
                break
            if not (failed and play.id in failed):
                names = [policy.name for policy in play.policies]
                counted = (0, 1) if play.tested_seat is None else (play.tested_seat,)
                counts.update((names[seat], names[1 - seat]) for seat in counted)
    return counts
