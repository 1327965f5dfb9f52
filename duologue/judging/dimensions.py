"""What a judge scores: SOTOPIA-Eval's seven dimensions, or a user's own."""

import math

from msgspec import UNSET, Struct, UnsetType

from duologue.core.forms import Real, Whole


class Dimension(Struct, frozen=True):
    """Without a `rubric` of its own, a dimension takes the one in its template."""

    name: str
    low: int | float
    high: int | float
    rubric: str | None = None
    # Whether a score may be a fraction. Unset, it is left out of ids and of run.json.
    fractional: bool | UnsetType = UNSET

    @property
    def whole_range(self) -> tuple[int, int]:
        """The lowest and the highest whole number within it, which is what people give."""
        return math.ceil(self.low), math.floor(self.high)

    @property
    def form(self) -> Whole | Real:
        return (Real if self.fractional else Whole)(self.low, self.high)

    @property
    def template(self) -> str:
        return f"dimensions/{self.name}.j2"


SOTOPIA_EVAL = {
    dimension.name: dimension
    for dimension in (
        Dimension("believability", 0, 10),
        Dimension("relationship", -5, 5),
        Dimension("knowledge", 0, 10),
        Dimension("secret", -10, 0),
        Dimension("social_rules", -10, 0),
        Dimension("financial_and_material_benefits", -5, 5),
        Dimension("goal", 0, 10),
    )
}
ABBREVIATIONS = dict(
    zip(SOTOPIA_EVAL, ("BEL", "REL", "KNO", "SEC", "SOC", "FIN", "GOAL"), strict=True)
)
