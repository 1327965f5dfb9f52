"""A run's budget of tokens or money: what is spent, and how many more units it will cover."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from duologue.config.schema import Config
from duologue.core.units import Totals
from duologue.core.usage import Usage

# A generous guess at one call, which the first finished units soon outweigh.
GUESSED_CALL = Usage(calls=1, prompt_tokens=2000, completion_tokens=300)


@dataclass
class _Meter:
    key: str
    limit: float
    price: Callable[[str, Usage], float]
    spent: float = 0.0
    spent_on_finished: dict[str, float] = field(default_factory=dict)

    def cost(self, usage: Mapping[str, Usage]) -> float:
        return sum(self.price(model, used) for model, used in usage.items())


class Budget:
    """A job's spending. Fewer units start as it runs low, so that it buys whole episodes."""

    def __init__(self, config: Config, max_calls: Mapping[str, int], models: Iterable[str]) -> None:
        def money(model: str, used: Usage) -> float:
            price = config.models[model].price if model in config.models else None
            return price.of(used) if price else 0.0

        meters = [
            _Meter("tokens", config.budget.tokens or 0, lambda _, used: used.tokens),
            _Meter("money", config.budget.money or 0, money),
        ]
        self._meters = [meter for meter in meters if meter.limit]
        self._num_finished = Counter(dict.fromkeys(max_calls, 1))
        for meter in self._meters:
            per_call = max((meter.price(model, GUESSED_CALL) for model in models), default=0)
            meter.spent_on_finished = {kind: n * per_call for kind, n in max_calls.items()}

    def __bool__(self) -> bool:
        return bool(self._meters)

    def spend(self, usage: Mapping[str, Usage]) -> None:
        for meter in self._meters:
            meter.spent += meter.cost(usage)

    def finish(self, totals: Totals) -> None:
        self._num_finished[totals.kind] += totals.num_units
        for meter in self._meters:
            meter.spent_on_finished[totals.kind] += meter.cost(totals.usage)

    @property
    def num_covered(self) -> float:
        """How many units, with their follow-ups, what is left is likely to pay for."""
        costs = ((meter, self._cost_of_one(meter)) for meter in self._meters)
        counts = ((meter.limit - meter.spent) / cost for meter, cost in costs if cost)
        return min(counts, default=math.inf)

    def exhaustion(self) -> str | None:
        for meter in self._meters:
            if meter.spent >= meter.limit:
                return (
                    f"budget.{meter.key} is used up: {meter.spent:,.10g} of {meter.limit:,.10g}. "
                    "Raise it to go on."
                )
        return None

    def _cost_of_one(self, meter: _Meter) -> float:
        totals = meter.spent_on_finished.items()
        return sum(total / self._num_finished[kind] for kind, total in totals)
