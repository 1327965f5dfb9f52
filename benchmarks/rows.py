"""A line of the table that `make bench` prints."""

from typing import NamedTuple


class Row(NamedTuple):
    """`is_met` is `None` for a figure that has no target."""

    measure: str
    peer: str
    ours: str
    must_reach: str = ""
    is_met: bool | None = None
