"""Decides which policies, and which judges, of several runs are one and the same."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from os.path import commonprefix
from typing import Any, NamedTuple

from duologue.hashing import digest
from duologue.store.manifest import Manifest, Player, Training


class StudyPolicy(NamedTuple):
    """A run's policy under the name that it has in a study."""

    name: str
    player: Player
    training: Training | None
    is_labelled: bool = False

    @property
    def adapter(self) -> str | None:
        return adapter_of(self.player)


class _Listed(NamedTuple):
    run: str
    name: str
    player: Player
    training: Training | None


def player_hash(player: Player, recipe: str | None = None) -> str:
    """The same whatever the player and its models are called. A recipe stands for an adapter."""
    settings = player.settings
    if recipe:
        settings = settings | {"sampling": settings["sampling"] | {"adapter": recipe}}
    return digest(_without_labels(settings), player.model, player.prompts)


def adapter_of(player: Player) -> str | None:
    return (player.settings.get("sampling") or {}).get("adapter")


def name_policies(manifests: Mapping[str, Manifest]) -> dict[str, dict[str, StudyPolicy]]:
    """By run, and then by the policy's name in that run."""
    alike = defaultdict(list)
    for run, manifest in manifests.items():
        fingerprint = manifest.fingerprint
        # A policy that a method steered is not the policy that played alone.
        method = None if fingerprint.job == "episodes" else fingerprint.method
        for name, player in fingerprint.policies.items():
            training = manifest.adapters.get(adapter_of(player) or "")
            key = digest(player_hash(player, training.recipe if training else None), method)
            alike[key].append(_Listed(run, name, player, training))
    groups = [group for listed in alike.values() for group in _one_policy_each(listed)]
    uses = Counter(map(_shared_name, groups))
    policies: dict[str, dict[str, StudyPolicy]] = {run: {} for run in manifests}
    taken = set[str]()
    for group in groups:
        name = _shared_name(group)
        name = f"{name} ({group[0].run})" if uses[name] > 1 else name
        name = unused(group[0].player.marked(name), taken)
        for one in group:
            policies[one.run][one.name] = StudyPolicy(name, one.player, one.training)
    return {
        run: {name: policies[run][name] for name in manifest.fingerprint.policies}
        for run, manifest in manifests.items()
    }


def unused(name: str, taken: set[str]) -> str:
    """`name`, numbered if it is taken. It is then taken itself."""
    candidates = (f"{name}-{number}" if number > 1 else name for number in range(1, len(taken) + 2))
    taken.add(chosen := next(one for one in candidates if one not in taken))
    return chosen


def _one_policy_each(alike: list[_Listed]) -> list[list[_Listed]]:
    """Two names are two policies, as in an A/A test, unless their training seeds differ."""
    if len({one.training.seed for one in alike if one.training}) > 1:
        return [alike]
    names = dict.fromkeys(one.name for one in alike)
    return [[one for one in alike if one.name == name] for name in names]


def _shared_name(group: list[_Listed]) -> str:
    names = list(dict.fromkeys(one.name for one in group))
    stem = commonprefix(names)  # noqa: RUF071
    return f"{stem}*" if stem and len(names) > 1 else "+".join(names)


def _without_labels(value: Any) -> Any:
    """Null settings go too, so that a release that adds one changes no fingerprint."""
    if isinstance(value, list):
        return [_without_labels(item) for item in value]
    if not isinstance(value, dict):
        return value
    labels = ("name", "model") if "sampling" in value else ()
    return {
        key: _without_labels(item)
        for key, item in value.items()
        if item is not None and key not in labels
    }
