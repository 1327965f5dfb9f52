"""Lists the cells of a stage's grid: its run folders, and the variants of its policies."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest

from rich.console import Console

from duologue.jobs.estimate.counting import CellCount
from duologue.terminal import make_table, print_table, printer

# A larger grid is given by the values of each of its keys.
MAX_CELLS_LISTED = 32


def print_cells(cells: Sequence[CellCount], console: Console) -> None:
    echo = printer(console)
    folders = [cell for cell in cells if cell.folder]
    if len(folders) > MAX_CELLS_LISTED:
        echo(_by_values("run folders", [cell.folder for cell in folders if cell.folder]))
    elif folders:
        rows = [[one.folder, one.num_units, one.num_left, round(one.num_calls)] for one in folders]
        print_table(make_table(["Run folder", "Units", "Left", "Calls expected"], rows, 1), console)

    variants: dict[str, list[str]] = {}
    for name in dict.fromkeys(name for cell in cells for name in cell.variants):
        variants.setdefault(name.partition("+")[0], []).append(name)
    for policy, names in variants.items():
        what = f"variants of the policy {policy}"
        if len(names) > MAX_CELLS_LISTED:
            echo(_by_values(what, names))
        else:
            echo("\n  ".join([f"{len(names):,} {what}:", *names]))


def _by_values(what: str, names: Sequence[str]) -> str:
    """A name has one part for each key of the grid, as in `episodes+max_turns-10+seed-1`."""
    keys: Iterable[Iterable[str]] = zip_longest(*(name.split("+")[1:] for name in names))
    lines = (", ".join(dict.fromkeys(filter(None, values))) for values in keys)
    return "\n  ".join([f"{len(names):,} {what}, such as {names[0]}, from these values:", *lines])
