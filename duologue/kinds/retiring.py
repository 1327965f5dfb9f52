"""The key `retired`: takes policies out of a folder's plan, and puts them back."""

from collections import Counter
from collections.abc import Collection, Mapping
from itertools import chain

import polars as pl
from msgspec import structs

from duologue.agents.play import Play
from duologue.config.pairings import pairs_of, stands_for
from duologue.config.schema import Config
from duologue.errors import InputError, suggest
from duologue.judging.judging import judging_id
from duologue.store.episodes import retired_episodes
from duologue.store.manifest import Manifest
from duologue.store.retired import Retired, takes_part
from duologue.store.snapshot import Snapshot


def named_in(config: Config, others: Collection[str] = ()) -> tuple[str, ...]:
    """The entries of `retired` that mean a policy of this config, or one of these others."""
    known = [*config.policy_configs(), *chain(*pairs_of(config.pairings, ())), *others]
    return tuple(name for name in config.retired if any(stands_for(name, one) for one in known))


def retired_after(config: Config, earlier: Manifest | None, playing: Collection[str]) -> set[str]:
    """The folder's policies that this job leaves retired. One stays so until a job plays it."""
    stored = earlier.fingerprint.policies if earlier else {}
    for name in config.retired:
        if name not in named_in(config, stored):
            raise InputError(
                f"retired: '{name}' is no policy of this config or of {config.out}. "
                f"{suggest(name, {**config.policy_configs(), **stored})}"
            )
    before = earlier.retired.policies if earlier else ()
    return {*before, *filter(config.is_retired, stored)}.difference(playing)


def replan_seats(
    manifest: Manifest, names: Collection[str], when_done: Mapping[tuple[str, str], int]
) -> None:
    """Plans the seats that the folder holds `when_done`, and of these policies no others."""
    planned, unplayed = Counter[tuple[str, str]](), dict[str, dict[str, int]]()
    for seats in (manifest.planned_seats, manifest.retired.unplayed_seats):
        planned.update({(one, other): n for one, own in seats.items() for other, n in own.items()})
    planned |= Counter(when_done)
    for (policy, partner), count in planned.items():
        held = when_done.get((policy, partner), 0)
        if count > held and takes_part(names, policy, partner):
            unplayed.setdefault(policy, {})[partner] = count - held
            planned[policy, partner] = held
    manifest.planned_seats = {}
    manifest.plan_seats(+planned)
    manifest.retired = Retired(tuple(sorted(names)), unplayed)


def count_retired_units(manifest: Manifest, played: Snapshot, judged: Snapshot) -> None:
    """The two differ while a run is being copied, whose judgings stay behind."""
    episodes = retired_episodes(played, manifest.retired.policies)
    judgings = [judging_id(id, judge) for judge in manifest.fingerprint.judges for id in episodes]
    units = pl.concat(
        [
            played.index.filter(pl.col("unit_id").is_in(episodes.implode()), kind=Play.kind),
            judged.index.filter(
                pl.col("unit_id").is_in(pl.Series(judgings, dtype=pl.String).implode())
            ),
        ]
    )
    manifest.retired = structs.replace(
        manifest.retired,
        units=dict(Counter(units["kind"])),
        failed=dict(Counter(units.filter(status="failed")["kind"])),
    )
