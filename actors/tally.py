"""What a runner counts of its calls, for the driver's progress, budget and metrics."""

from operator import add

from msgspec.structs import astuple

from duologue.core.questions import Call
from duologue.core.usage import Usage, add_call


class Tally(Usage):
    """A model's usage, and the number of its replies that arrived and were `rejected`."""

    rejected: int = 0


# By cell, and then by model.
Tallies = dict[int, dict[str, Tally]]


def tally_call(tallies: Tallies, cell: int, call: Call) -> None:
    tally = tallies.setdefault(cell, {}).setdefault(call.model, Tally())
    add_call({call.model: tally}, call)
    tally.rejected += call.answered and call.status != "ok"


def add_tallies(totals: Tallies, tallies: Tallies) -> None:
    for cell, by_model in tallies.items():
        own = totals.setdefault(cell, {})
        for model, tally in by_model.items():
            total = own.get(model)
            own[model] = Tally(*map(add, astuple(total), astuple(tally))) if total else tally
