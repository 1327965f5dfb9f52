"""What the latest rating calls for, and which attempts pass."""

from fractions import Fraction
from typing import Literal

from msgspec import Struct

from duologue.methods.omega.rating import exactly

Strategy = Literal["native", "simple", "negotiation", "forced_leave"]
Variant = Literal[
    "dsi", "native", "simple", "negotiation", "no_negotiation", "no_simple", "no_filter"
]
Verdict = Literal["passed", "low_score", "unfinished", "failed"]


class Routing(Struct, frozen=True):
    """The thresholds that choose the next strategy and accept an attempt."""

    variant: Variant = "dsi"
    native_turns: int = 6
    low: float = 7.5
    high: float = 8.5
    accept: float = 8.0
    accept_negotiated: float = 8.5

    def strategy(self, current: Fraction, predicted: Fraction, *, is_spent: bool) -> Strategy:
        variant, is_low = self.variant, current <= exactly(self.low)
        looks_bad = predicted < exactly(self.high)
        if variant == "negotiation":
            return "negotiation"
        if is_low and looks_bad and variant not in ("native", "simple"):
            return "simple" if variant == "no_negotiation" else "negotiation"
        if is_spent:
            return "forced_leave"
        needs_a_hint = is_low or (current < exactly(self.high) and looks_bad)
        if variant == "simple" or (needs_a_hint and variant not in ("native", "no_simple")):
            return "simple"
        return "native"

    def verdict(self, final: Fraction | None, *, has_ended: bool, negotiated: bool) -> Verdict:
        if not has_ended or final is None:
            return "unfinished"
        bar = exactly(self.accept_negotiated if negotiated else self.accept)
        return "passed" if final >= bar else "low_score"
