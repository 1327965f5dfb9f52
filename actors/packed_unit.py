"""A follow-up unit on its way from one runner to another."""

import pickle

from msgspec import Struct

from duologue.core.scope import Scope
from duologue.core.units import Outcome, Unit


class PackedUnit(Struct, frozen=True):
    """A unit that stays pickled until it runs, so that its transcript costs the driver nothing."""

    id: str
    kind: str
    seed: int
    models: tuple[str, ...]
    pickled: bytes

    @classmethod
    def of(cls, unit: Unit) -> "PackedUnit":
        from ray import cloudpickle  # A user's class may have come here by value.

        return cls(unit.id, unit.kind, unit.seed, unit.models, cloudpickle.dumps(unit))

    async def run(self, scope: Scope) -> Outcome:
        return await pickle.loads(self.pickled).run(scope)
