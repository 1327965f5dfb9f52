"""A unit is the least work that is stored, retried and counted as one."""

from collections.abc import Iterable, Mapping, Sequence
from operator import add
from typing import Any, Protocol

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from duologue.core.scope import Ledger, Scope
from duologue.core.usage import Usage, usage_of
from duologue.errors import Failure


class Outcome(Struct, frozen=True):
    """A unit's rows by table, and the units that follow from it. Failed units may have rows."""

    rows: Mapping[str, Sequence[Mapping[str, Any]]] = {}
    follow_ups: Sequence["Unit"] = ()
    failure: Failure | None = None


class Unit(Protocol):
    """A light, picklable recipe. Running it twice on the same replies gives the same outcome."""

    @property
    def id(self) -> str:
        """A hash of what defines the unit."""
        ...

    @property
    def kind(self) -> str:
        """What it is counted under, such as `play` or `judge:NAME`."""
        ...

    @property
    def seed(self) -> int:
        """Independent of the policies, so that they are compared on matched draws."""
        ...

    @property
    def models(self) -> tuple[str, ...]:
        """The model of each seat: of each prompt prefix that the unit keeps in a cache."""
        ...

    async def run(self, scope: Scope) -> Outcome: ...


class Result(Struct, frozen=True):
    """A finished unit. Its rows stay packed until they are committed."""

    unit_id: str
    kind: str
    reason: str | None
    error: str | None
    usage: dict[str, Usage]
    packed_rows: bytes
    follow_ups: Sequence[Unit]
    earlier_errors: Sequence[str] = ()

    def rows(self) -> dict[str, list[dict[str, Any]]]:
        tables = msgspec.msgpack.decode(self.packed_rows)
        status = "failed" if self.reason else "ok"
        unit = {"kind": self.kind, "status": status, "reason": self.reason, "error": self.error}
        tables["units"] = [unit | {"earlier_errors": self.earlier_errors}]
        for rows in tables.values():
            for row in rows:
                row["unit_id"] = self.unit_id
        return tables


class Totals(Struct):
    """Some finished units of one kind, added up."""

    kind: str
    num_ok: int = 0
    num_failed: int = 0
    usage: dict[str, Usage] = {}

    @property
    def num_units(self) -> int:
        return self.num_ok + self.num_failed


def totals_of(results: Iterable[Result]) -> list[Totals]:
    every: dict[str, Totals] = {}
    for result in results:
        totals = every.get(result.kind) or every.setdefault(result.kind, Totals(result.kind))
        totals.num_ok += result.reason is None
        totals.num_failed += result.reason is not None
        for model, used in result.usage.items():
            before = astuple(totals.usage.get(model) or Usage())
            totals.usage[model] = Usage(*map(add, before, astuple(used)))
    return list(every.values())


async def run_unit(unit: Unit, ledger: Ledger) -> Result:
    try:
        outcome = await unit.run(Scope(ledger))
    except Failure as error:
        outcome = Outcome(failure=error)
    rows = {
        **ledger.rows,
        **outcome.rows,
        "calls": ledger.all_calls(),
        "decisions": ledger.decisions,
    }
    packed = msgspec.msgpack.encode({table: rows[table] for table in rows if rows[table]})
    failure = outcome.failure
    reason, detail = (failure.reason, failure.detail) if failure else (None, None)
    return Result(
        ledger.unit_id,
        unit.kind,
        reason,
        detail,
        usage_of(ledger.calls),
        packed,
        outcome.follow_ups,
        ledger.history.errors,
    )
