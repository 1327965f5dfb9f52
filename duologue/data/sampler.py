"""Makes new tasks by drawing characters for scenarios."""

import math
import random
from itertools import permutations

from duologue.core.tasks import NUM_SEATS, Character, Scenario, Task
from duologue.data.catalog import Catalog, make_task
from duologue.errors import InputError
from duologue.hashing import derive_seed, digest

# SOTOPIA's way of saying that any age will do.
_UNCONSTRAINED = ((18, 70),) * NUM_SEATS


def sample_tasks(
    catalog: Catalog, scenario: Scenario, count: int, seed: int, *, constrained: bool = True
) -> list[Task]:
    """Draw without replacement. A larger `count` keeps the smaller one's tasks, for resuming."""
    if len(scenario.goals) > NUM_SEATS:
        return _sample_groups(catalog, scenario, count, seed, constrained=constrained)
    if constrained:
        pairs = _fitting_pairs(catalog, scenario)
        fits = f"'{scenario.relationship.name.lower()}' relationship records within its age ranges"
    else:
        everyone = permutations(catalog.characters.values(), NUM_SEATS)
        pairs = [pair for pair in everyone if len({one.name for one in pair}) == NUM_SEATS]
        fits = "pairs of characters"
    if len(pairs) < count:
        raise InputError(
            f"{catalog.origin}: scenario '{scenario.id}' has {len(pairs)} {fits}, but "
            f"tasks.sample asks for {count}. Lower it, add records, or set tasks.sampler: uniform."
        )
    tasks = (make_task(scenario, pair) for pair in pairs)
    return sorted(tasks, key=lambda task: digest(seed, task.id))[:count]


def _sample_groups(
    catalog: Catalog, scenario: Scenario, count: int, seed: int, *, constrained: bool
) -> list[Task]:
    """There are too many groups to list them all, so they are drawn until enough differ."""
    size, where = len(scenario.goals), f"{catalog.origin}: scenario '{scenario.id}'"
    if constrained:
        raise InputError(
            f"{where} has {size} seats, and relationship records are for pairs. Set "
            "tasks.sampler: uniform."
        )
    people = sorted({one.name: one for one in catalog.characters.values()}.values(), key=digest)
    if (most := math.perm(len(people), size)) < count:
        raise InputError(
            f"{where} has {size} seats, which {len(people)} characters fill in {most} ways, but "
            f"tasks.sample asks for {count}. Lower it, or add characters."
        )
    rng, tasks = random.Random(derive_seed(seed, scenario.id)), dict[str, Task]()
    while len(tasks) < count:
        task = make_task(scenario, rng.sample(people, size))
        tasks[task.id] = task
    return list(tasks.values())


def count_pairs(catalog: Catalog, scenario: Scenario) -> int:
    return len(_fitting_pairs(catalog, scenario))


def _fitting_pairs(catalog: Catalog, scenario: Scenario) -> list[tuple[Character, ...]]:
    """The recorded pairs of the scenario's type, never flipped, whose ages fit their seats."""
    pairs = list(dict.fromkeys(catalog.pairs.get(scenario.relationship, ())))
    ranges = catalog.age_ranges.get(scenario.id, _UNCONSTRAINED)
    if ranges == _UNCONSTRAINED:
        return pairs
    return [
        pair
        for pair in pairs
        if all(
            character.age is not None and low <= character.age <= high
            for character, (low, high) in zip(pair, ranges, strict=True)
        )
    ]
