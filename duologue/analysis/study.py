"""Opens one or several runs together, and groups their results into panels that may be pooled."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from typing import Self

import polars as pl

from duologue import registry
from duologue.analysis.blocks import Note
from duologue.analysis.selection import PolicySelection, leave_out
from duologue.analysis.stats.identity import StudyPolicy, name_policies, player_hash, unused
from duologue.analysis.stats.pooling import JudgedRun, pool
from duologue.analysis.stats.seats import counted_seats, with_scores
from duologue.analysis.summary import OVERALL, default_score
from duologue.errors import InputError
from duologue.hashing import digest
from duologue.judging.rules import RULES
from duologue.store.episodes import retired_episodes
from duologue.store.folder import Folder, join_path
from duologue.store.manifest import FILE, Counts, Manifest, Player, read_manifest
from duologue.store.pipeline import read_stages
from duologue.store.run import count_units, read_consistently
from duologue.store.snapshot import Snapshot


@dataclass(frozen=True)
class StudyRun:
    """One run of a study. `policies` is keyed by the names that the run itself uses."""

    name: str
    folder: Folder
    manifest: Manifest
    snapshot: Snapshot
    policies: Mapping[str, StudyPolicy]
    # All of the folder's, also those of the policies that the snapshot leaves out.
    units: pl.DataFrame

    @property
    def policy_names(self) -> dict[str, str]:
        """What the study calls each policy, since two runs may use one name for two."""
        own = self.manifest.fingerprint.marked_names
        return own | {name: one.name for name, one in self.policies.items()}

    def retired_warnings(self) -> dict[str, str]:
        """By the study's name for each retired policy that has not been dropped."""
        retired, names = self.manifest.retired, self.policy_names
        return {
            names[one]: f"{retired.describe(one, names[one])} Its figures cover only the episodes "
            f"that were played and judged before then. --drop {one} leaves them out."
            for one in retired.policies
        }

    def unit_counts(self, kind: str) -> Counts:
        planned = self.manifest.counts[kind].planned if kind in self.manifest.counts else 0
        return count_units(self.units, [(kind, planned)])[kind]


def of_job(runs: Iterable[StudyRun], job: str) -> list[StudyRun]:
    return [run for run in runs if run.manifest.fingerprint.job == job]


@dataclass(frozen=True)
class Panel:
    """The pooled results under one judge's model, settings and prompts, and one environment."""

    # A file's stem, and words for a heading.
    name: str
    label: str
    # Columns of `seats`, without `overall`. `ranges` has that too, and lacks what is not known.
    dimensions: tuple[str, ...]
    ranges: Mapping[str, tuple[float, float]]
    # A row for each counted seat. Its `status` is scored, failed (in play or judging) or unjudged.
    seats: pl.DataFrame
    # Planned, scored and failed seats, for each policy and partner.
    counts: pl.DataFrame
    # Episodes that a second run holds too, and that `seats` has once.
    num_repeated: int
    judge: Player
    # What each run calls the judge.
    judge_names: Mapping[str, str]
    runs: Sequence[StudyRun]

    @property
    def score_names(self) -> list[str]:
        return [*self.dimensions, OVERALL]

    @property
    def main_score(self) -> str:
        return default_score(self.dimensions, is_by_rule=self.judge.model.get("model") == RULES)

    @property
    def scored_seats(self) -> pl.LazyFrame:
        return self.seats.lazy().filter(status="scored")


@dataclass(frozen=True)
class Study:
    """Runs that are analysed together, with a panel of results for each distinct judge."""

    runs: Sequence[StudyRun]
    panels: Sequence[Panel]
    # The names of the policies that are left out.
    dropped: Sequence[str] = ()

    @property
    def notes(self) -> list[Note]:
        text = (
            f"Left out, with every episode that they played in: {', '.join(self.dropped)}. Only "
            "the counts of units and the throughput still include them."
        )
        return [Note(text)] if self.dropped else []

    @classmethod
    def open(
        cls, paths: Iterable[str | PathLike[str]], selection: PolicySelection | None = None
    ) -> Self:
        """A pipeline's or a grid's folder stands for its stages that have started."""
        named = [Folder(path) for path in paths]
        found = {one.root: one for folder in named for one in _run_folders(folder)}
        if not found:
            raise InputError("Name at least one run folder.")
        folders = dict(zip(_short_names(list(found)), found.values(), strict=True))
        manifests = {name: read_manifest(folder) for name, folder in folders.items()}
        learnt_from, roots = _learnt_from(manifests.values()), {one.root for one in named}
        counted = {
            name: one
            for name, one in manifests.items()
            if registry.kind_of(one).has_episodes
            and (folders[name].root in roots or one.config.get("out") not in learnt_from)
        }
        selection, unlabelled = selection or PolicySelection(), name_policies(counted)
        dropped, policies = selection.dropped(unlabelled), selection.labelled(unlabelled)
        runs, members = [], defaultdict(list)
        for name, folder in folders.items():
            read = partial(
                _read_run, name, manifests[name], policies.get(name, {}), dropped.get(name)
            )
            run, judged = read_consistently(folder, read)
            runs.append(run)
            for key, member in judged.items():
                members[key].append(member)
        panels = list(_panels(list(members.values())))
        names = sorted({unlabelled[run][own].name for run in dropped for own in dropped[run]})
        if names and panels and not any(panel.counts.height for panel in panels):
            raise InputError(
                f"drop: Every episode has {', '.join(names)} in some seat, so none would be left."
            )
        return cls(runs, panels, names)


def _run_folders(folder: Folder) -> list[Folder]:
    if not (stages := read_stages(folder)):
        return [folder]
    inner = [Folder(join_path(folder.label, name)) for name in stages if name.strip("./")]
    started = [one for one in inner if one.exists(FILE) or read_stages(one)]
    if not started:
        raise InputError(f"{folder.label}: none of its stages has started. Run it first.")
    return [run for one in started for run in _run_folders(one)]


def _learnt_from(manifests: Collection[Manifest]) -> set[str]:
    """The runs that rounds trained on, whose scores must not be pooled with their evaluations'."""
    if all(one.config.get("round") is None for one in manifests):
        return set()
    return {
        path for one in manifests for path in (one.config.get("export") or {}).get("source", ())
    }


def _short_names(roots: Sequence[str]) -> list[str]:
    """The fewest last parts of each path that no other path ends with."""
    paths = [root.split("/") for root in roots]

    def shortest(path: list[str]) -> str:
        tails = (path[-length:] for length in range(1, len(path) + 1))
        own = (tail for tail in tails if sum(one[-len(tail) :] == tail for one in paths) == 1)
        return "/".join(next(own, path))

    return [shortest(path) for path in paths]


def _read_run(
    name: str,
    manifest: Manifest,
    policies: Mapping[str, StudyPolicy],
    dropped: set[str] | None,
    snapshot: Snapshot,
) -> tuple[StudyRun, dict[str, JudgedRun]]:
    """With its seats under each judge, by a key that is the same where they may be pooled."""
    units = snapshot.units
    manifest = leave_out(snapshot, manifest, dropped) if dropped else manifest
    run = StudyRun(name, snapshot.folder, manifest, snapshot, policies, units)
    fingerprint = manifest.fingerprint
    judges = {
        name: one for name, one in fingerprint.judges.items() if one.settings.get("dimensions")
    }
    if not (policies and judges):
        return run, {}
    seats, members, uses = counted_seats(snapshot, name, policies), {}, Counter[str]()
    retired = retired_episodes(snapshot, manifest.retired.policies).implode()
    is_given_up = pl.col("episode_id").is_in(retired) & (pl.col("status") == "unjudged")
    for judge_name, judge in judges.items():
        # One judge under two names has scored each episode twice, and gives two panels.
        uses[key := digest(player_hash(judge), fingerprint.env)] += 1
        names = [dimension["name"] for dimension in judge.settings["dimensions"]]
        columns = {
            one: f"{one} score" if one in (*seats.columns, OVERALL) else one for one in names
        }
        scored = with_scores(seats, snapshot, judge_name, columns)
        scored = scored.filter(~is_given_up) if manifest.retired.policies else scored
        members[f"{key}/{uses[key]}"] = JudgedRun(run, judge_name, columns, scored)
    return run, members


def _panels(groups: Sequence[Sequence[JudgedRun]]) -> Iterator[Panel]:
    uses, taken = Counter(members[0].judge_name for members in groups), set[str]()
    for members in groups:
        first, runs = members[0], [member.run for member in members]
        judge, label = first.run.manifest.fingerprint.judges[first.judge_name], first.judge_name
        if (model := judge.model.get("model")) and model not in label:
            label += f" ({model})"
        if uses[first.judge_name] > 1:
            label += f", as in {first.run.name}"
        seats, counts, num_repeated = pool({member.run.name: member for member in members})
        if judge.is_imported:  # It will never score more than it has.
            settled = counts.with_columns(planned=pl.col("scored") + pl.col("failed"))
            counts = settled.filter(pl.col("planned") > 0)
        yield Panel(
            name=unused(re.sub(r"[^a-z0-9]+", "-", first.judge_name.lower())[:60], taken),
            label=label,
            dimensions=tuple(first.columns.values()),
            ranges=_ranges(judge, first.columns),
            seats=seats,
            counts=counts,
            num_repeated=num_repeated,
            judge=judge,
            judge_names={member.run.name: member.judge_name for member in members},
            runs=runs,
        )


def _ranges(judge: Player, columns: Mapping[str, str]) -> dict[str, tuple[float, float]]:
    known = [one for one in judge.settings["dimensions"] if "low" in one]
    ranges = {columns[one["name"]]: (float(one["low"]), float(one["high"])) for one in known}
    if len(known) == len(columns):
        low, high = (sum(ends) / len(known) for ends in zip(*ranges.values(), strict=True))
        ranges[OVERALL] = low, high
    return ranges
