"""`--drop` and `--label`, which change what a study shows and nothing in its folders."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

import polars as pl
from msgspec import structs

from duologue.analysis.stats.identity import StudyPolicy
from duologue.errors import InputError, suggest
from duologue.judging.judging import judging_id
from duologue.store.manifest import ORACLE_MARK, Manifest
from duologue.store.retired import has_seat, takes_part
from duologue.store.snapshot import Snapshot

MAX_LABEL_CHARS = 200
# By run, and then by the policy's name in that run.
Policies = Mapping[str, Mapping[str, StudyPolicy]]


class PolicySelection(NamedTuple):
    """The policies to leave out, and new names for others. A name stands for its variants too."""

    drop: Sequence[str] = ()
    labels: Mapping[str, str] = {}

    @classmethod
    def from_options(cls, drop: Iterable[str] | None, labels: Iterable[str] | None) -> Self:
        named: dict[str, str] = {}
        for option in labels or ():
            name, has_sign, text = option.partition("=")
            if not has_sign:
                raise InputError(f"--label: Write POLICY=TEXT, such as '{option}=Our method'.")
            if named.setdefault(name.strip(), text) != text:
                raise InputError(f"--label: {name} has two labels. Keep one.")
        return cls(list(drop or ()), named)

    def dropped(self, policies: Policies) -> dict[str, set[str]]:
        """Each run's own names for them."""
        _check_names("drop", self.drop, policies)
        return {
            run: {
                own
                for own, one in named.items()
                if any(_rest(n, own, one) is not None for n in self.drop)
            }
            for run, named in policies.items()
        }

    def labelled(self, policies: Policies) -> dict[str, dict[str, StudyPolicy]]:
        _check_names("label", self.labels, policies)
        names: dict[str, str] = {}
        # The longest name last, so that a variant's own label wins over its policy's.
        for name, text in sorted(self.labels.items(), key=lambda item: len(item[0])):
            if not 0 < len(text := " ".join(text.split())) <= MAX_LABEL_CHARS:
                raise InputError(f"label: Give {name} a text of 1 to {MAX_LABEL_CHARS} characters.")
            for own, one in _every(policies):
                if (rest := _rest(name, own, one)) is not None:
                    names[one.name] = text + rest
        labelled, before = set(names), dict[str, str]()
        for _, one in _every(policies):
            new = names.setdefault(one.name, one.name)
            if (other := before.setdefault(new, one.name)) != one.name:
                raise InputError(
                    f"label: {other} and {one.name} would both be '{new}', and their scores would "
                    "be pooled. Give them different labels."
                )
        return {
            run: {
                own: one._replace(name=names[one.name], is_labelled=one.name in labelled)
                for own, one in named.items()
            }
            for run, named in policies.items()
        }


def _every(policies: Policies) -> Iterable[tuple[str, StudyPolicy]]:
    return (pair for named in policies.values() for pair in named.items())


def _rest(name: str, own: str, policy: StudyPolicy) -> str | None:
    """If `name` means this policy, what a label keeps: a grid's values, a run, an oracle's mark."""
    mark = ORACLE_MARK * policy.player.is_oracle
    if found := re.fullmatch(rf"{re.escape(name)}((?:\+| \().*)?", policy.name):
        return found[1] or mark
    return mark if name == own else None


def _check_names(option: str, names: Iterable[str], policies: Policies) -> None:
    for name in names:
        if all(_rest(name, *pair) is None for pair in _every(policies)):
            known = dict.fromkeys(one.name for _, one in _every(policies))
            raise InputError(f"{option}: No policy is named '{name}'. {suggest(name, known)}")


def leave_out(snapshot: Snapshot, manifest: Manifest, names: set[str]) -> Manifest:
    """Hides every episode in which one of these policies sat. Gives the plan without them."""
    episodes = (
        snapshot.scan("episodes")
        .filter(has_seat(names))
        .select("episode_id", "unit_id", "policies")
        .collect()
    )
    judges = manifest.fingerprint.judges
    judgings = [judging_id(id, judge) for judge in judges for id in episodes["episode_id"]]
    snapshot.hide(episodes["unit_id"].append(pl.Series(judgings, dtype=pl.String)))
    planned = {
        policy: {one: n for one, n in partners.items() if not takes_part(names, policy, one)}
        for policy, partners in manifest.planned_seats.items()
        if policy not in names
    }
    if record := manifest.stopping:  # A look that saw the hidden episodes no longer applies.
        met = set(episodes["policies"].explode())
        stale = (one for one in record.comparisons if met & {one, record.rule.baseline})
        record = structs.replace(record, partial=tuple(dict.fromkeys([*record.partial, *stale])))
    left = tuple(one for one in manifest.retired.policies if one not in names)
    retired = structs.replace(manifest.retired, policies=left)
    return structs.replace(manifest, planned_seats=planned, stopping=record, retired=retired)
