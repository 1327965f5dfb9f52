"""Chooses the next wave: the models to have on the GPUs together, when they do not all fit."""

from collections.abc import Callable, Collection, Iterable
from functools import cached_property

from duologue.cluster.capacity import Capacity
from duologue.config.models import HostedModel

Models = frozenset[str]


class Placement(Capacity):
    """Chooses the deployments of each wave. Only language models on a GPU take turns."""

    @cached_property
    def movable(self) -> Models:
        on_gpus = self._on_gpus(self._models)
        return frozenset(name for name in on_gpus if isinstance(self._models[name], HostedModel))

    def next_wave(
        self, loaded: Models, first: Iterable[Iterable[str]], last: Iterable[Iterable[str]]
    ) -> Models:
        """For the needs in `first`, or else those in `last`. Refuses one that can never be met."""
        fixed = frozenset(self._models) - self.movable
        needs, later = (
            list(dict.fromkeys(map(self.movable.intersection, some))) for some in (first, last)
        )
        for need in (frozenset[str](), *(frozenset([one]) for one in sorted(self.movable)), *needs):
            self.check(fixed | need)
        if not (needs := [one for one in needs if one] or [one for one in later if one]):
            return fixed
        return fixed | next_wave(loaded, needs, later, lambda wave: self.fits(fixed | wave))

    def to_unload(self, loaded: Models, wave: Models) -> Models:
        """Shares of GPUs go too if others come, since where they lie could leave no GPU whole."""
        shared = {name for name in loaded & self.movable if self.shares[name] < 1}
        return (loaded - wave) | (shared if wave - loaded else set())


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
