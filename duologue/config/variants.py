"""Expands a grid over a policy's settings into one policy for each combination, in one run."""

from collections.abc import Iterable, Sequence
from itertools import permutations, product
from typing import Any

from duologue.config.axes import Axis, cells_of, set_value
from duologue.config.overrides import plain
from duologue.errors import InputError

# The name of each value that a variant has, by its axis's key.
Choice = dict[str, str]


def path_in(policy: str, axis: Axis, policies: Iterable[Any]) -> str | None:
    """The key that an axis varies within this policy, if it does. Names may hold dots."""
    assert axis.policy_key
    key = axis.policy_key[1]
    named = max(
        (one for one in ("*", *map(str, policies)) if key.startswith(f"{one}.")),
        key=len,
        default=None,
    )
    return key.removeprefix(f"{named}.") if named in (policy, "*") else None


def with_variants(keys: dict[str, Any], axes: Sequence[Axis], origin: str) -> dict[str, Any]:
    """A job's keys, with each varied policy replaced by its variants, in `pairings` too."""
    if not axes:
        return keys
    written, policies = keys["policies"], {}
    variants: dict[str, dict[str, Choice]] = {}
    for name, settings in ((str(key), value) for key, value in written.items()):
        paths = {axis.key: path for axis in axes if (path := path_in(name, axis, written))}
        own = [axis for axis in axes if axis.key in paths and isinstance(settings, dict)]
        for first, second in permutations(paths, 2):
            if f"{paths[first]}.".startswith(f"{paths[second]}."):
                raise InputError(f"{origin}: grid.{first}: {second} varies it too. Keep one.")
        variants[name] = {}
        for cell in cells_of(own, origin):
            variant = name + "".join(cell)
            if cell and variant in written:
                raise InputError(
                    f"{origin}: policies.{variant}: The grid makes this name. Rename yours."
                )
            policies[variant] = plain(settings)
            for axis, value in zip(own, cell, strict=True):
                set_value(policies[variant], paths[axis.key], axis, value, origin)
            variants[name][variant] = dict(zip((axis.key for axis in own), cell, strict=True))
    pairings = _paired(keys.get("pairings") or "self", variants)
    return keys | {"policies": policies, "pairings": pairings}


def _paired(pairings: Any, variants: dict[str, dict[str, Choice]]) -> Any:
    """What is malformed is passed on, for the schema to name."""

    def of(name: Any) -> dict[str, Choice]:
        return variants.get(str(name), {str(name): {}})

    if isinstance(pairings, dict):
        return {
            key: [
                one for name in (names if isinstance(names, list) else [names]) for one in of(name)
            ]
            for key, names in pairings.items()
            if names is not None
        }
    if not (isinstance(pairings, list) and all(isinstance(pair, list) for pair in pairings)):
        return pairings
    return [
        [name for name, _ in seated]
        for pair in pairings
        for seated in product(*(of(name).items() for name in pair))
        if _agree([choice for _, choice in seated])
    ]


def _agree(choices: Sequence[Choice]) -> bool:
    """In a listed pair, an axis that varies both seats has one value."""
    merged = {key: value for choice in choices for key, value in choice.items()}
    return all(choice.items() <= merged.items() for choice in choices)
