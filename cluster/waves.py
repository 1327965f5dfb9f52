"""Which models to have on the GPUs next, when they do not all fit."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache

from duologue.cluster.capacity import Gpu, check_fit, first_misfit, gpu_shares
from duologue.config.models import HostedModel
from duologue.config.services import Hosted

Models = frozenset[str]


class Placement:
    """A job's deployments on a cluster's GPUs. Only language models on a GPU take turns."""

    def __init__(
        self, models: Mapping[str, Hosted], gpus: Sequence[Gpu], with_adapters: Collection[str] = ()
    ) -> None:
        self.shares = gpu_shares(models, gpus)
        self.fits = cache(
            lambda wave: not first_misfit(self._configs(wave), self.shares, gpus, with_adapters)
        )
        self._models, self._gpus, self._with_adapters = models, gpus, with_adapters
        self.movable = frozenset(
            name
            for name, one in models.items()
            if isinstance(one, HostedModel) and self.shares[name]
        )

    def next_wave(
        self, loaded: Models, first: Iterable[Iterable[str]], last: Iterable[Iterable[str]]
    ) -> Models:
        """For the needs in `first`, or else those in `last`. Refuses one that can never be met."""
        fixed = frozenset(self._models) - self.movable
        needs, later = (
            list(dict.fromkeys(map(self.movable.intersection, some))) for some in (first, last)
        )
        for need in (frozenset[str](), *(frozenset([one]) for one in sorted(self.movable)), *needs):
            check_fit(self._configs(fixed | need), self.shares, self._gpus, self._with_adapters)
        if not (needs := [one for one in needs if one] or [one for one in later if one]):
            return fixed
        return fixed | next_wave(loaded, needs, later, lambda wave: self.fits(fixed | wave))

    def to_unload(self, loaded: Models, wave: Models) -> Models:
        """Shares of GPUs go too if others come, since where they lie could leave no GPU whole."""
        shared = {name for name in loaded & self.movable if self.shares[name] < 1}
        return (loaded - wave) | (shared if wave - loaded else set())

    def _configs(self, wave: Models) -> dict[str, Hosted]:
        return {name: config for name, config in self._models.items() if name in wave}


def next_wave(
    loaded: Models,
    needs: Collection[Models],
    later: Collection[Models],
    fits: Callable[[Models], bool],
) -> Models:
    """The models that meet the most of `needs` for each load. Each need must fit by itself.

    Room that is left goes to those that are loaded already, and that `later` needs.
    """

    def num_met(wave: Models) -> int:
        return sum(need <= wave for need in needs)

    def grown(wave: Models, models: Models) -> Models:
        while fitting := [wave | {one} for one in sorted(models - wave) if fits(wave | {one})]:
            wave = max(fitting, key=num_met)
        return wave

    def filled(wave: Models) -> Models:
        while fitting := [wave | need for need in needs if need - wave and fits(wave | need)]:
            wave = max(fitting, key=lambda more: (num_met(more) - num_met(wave)) / len(more - wave))
        return wave

    wanted = _union(needs)
    fewest = min(len(need - loaded) for need in needs)
    starts = {grown(need, loaded & wanted): None for need in needs if len(need - loaded) == fewest}
    wave = filled(max(starts, key=num_met))
    return grown(wave, loaded & (wanted | _union(later)))


def _union(sets: Iterable[Models]) -> Models:
    return frozenset().union(*sets)
