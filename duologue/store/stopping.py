"""What run.json records of a sweep with `stopping`: its rule, and each policy's latest look."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal

from msgspec import Struct, structs

Outcome = Literal["open", "better", "worse", "equivalent", "undecided", "unfollowed"]
# The last look keeps this share of alpha, so a policy that plays to the end loses little power.
LAST_LOOK_SHARE = 0.5


class StoppingRule(Struct, frozen=True):
    """`ends` says how many slots each look covers. A slot is a task, tested seat and repeat."""

    baseline: str
    judge: str
    dimension: str
    alpha: float
    margin: float | None
    failures: str
    ends: tuple[int, ...]

    def share(self, look: int) -> float:
        """The part of a comparison's alpha that this look may spend. Looks count from 1."""
        if (num_early := len(self.ends) - 1) == 0:
            return 1
        return (1 - LAST_LOOK_SHARE) / num_early if look <= num_early else LAST_LOOK_SHARE


class Comparison(Struct, frozen=True):
    """A policy's difference from the baseline at its latest look, which is 0 before the first.

    `design` stands for all that the looks depend on besides the scores: a hash, and after a slash
    the number of comparisons. `pairs` counts the matched seats that both have a score, and `failed`
    the others. It is `unfollowed` once a job without `stopping` has played the policy.
    """

    match: str
    design: str
    outcome: Outcome = "open"
    look: int = 0
    difference: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None
    pairs: int = 0
    failed: int = 0
    scenarios: int = 0

    @property
    def is_decided(self) -> bool:
        return self.outcome in ("better", "worse", "equivalent")


class Stopping(Struct, frozen=True):
    """`skipped` counts the episodes that were taken out of the plan, by pairing.

    The policies in `partial` have other partners or tasks than those that their looks saw.
    """

    rule: StoppingRule
    comparisons: dict[str, Comparison]
    skipped: dict[str, int] = {}
    partial: tuple[str, ...] = ()

    @property
    def interim_alpha(self) -> float:
        """The error rate of one comparison's interval at a look before the last."""
        return self.rule.alpha * self.rule.share(1) / len(self.comparisons)

    def skipping(self, counts: Mapping[str, int]) -> "Stopping":
        """With these counts in place of its own for the same pairings."""
        skipped = {name: count for name, count in {**self.skipped, **counts}.items() if count}
        return structs.replace(self, skipped=skipped)

    def unfollowing(self, policies: Collection[str]) -> "Stopping":
        """Without the looks at these policies, which still count in the correction."""
        comparisons = {
            policy: Comparison(one.match, "", "unfollowed") if policy in policies else one
            for policy, one in self.comparisons.items()
        }
        partial = tuple(one for one in self.partial if one not in policies)
        return structs.replace(self, comparisons=comparisons, partial=partial)


def pairing_name(pairing: Sequence[str]) -> str:
    return ", ".join(pairing)
