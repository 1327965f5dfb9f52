"""Makes new tasks by drawing pairs of characters for scenarios."""

from itertools import permutations

from duologue.core.tasks import NUM_SEATS, Character, Scenario, Task
from duologue.data.catalog import Catalog, make_task
from duologue.errors import InputError
from duologue.hashing import digest

# SOTOPIA's way of saying that any age will do.
_UNCONSTRAINED = ((18, 70),) * NUM_SEATS


def sample_tasks(
    catalog: Catalog, scenario: Scenario, count: int, seed: int, *, constrained: bool = True
) -> list[Task]:
    """Draw without replacement. A larger `count` keeps the smaller one's tasks, for resuming."""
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
