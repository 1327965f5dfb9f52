"""SOTOPIA-Ω's step rating: current and predicted goal scores, and whether the talk is over."""

from fractions import Fraction
from functools import partial
from typing import Any, ClassVar

from msgspec import Struct, structs

from duologue.core.episode import Episode, Move
from duologue.core.forms import Form, Whole, Words
from duologue.core.model import Sampling
from duologue.core.roles import Role
from duologue.core.scope import Scope
from duologue.core.transcript import transcript
from duologue.core.views import View
from duologue.envs.sotopia.views import judge_view
from duologue.methods.omega.questions import FormQuestion
from duologue.prompts import Prompts

TEMPLATE = "omega/rating.j2"


class RatingSample(Struct, frozen=True):
    """One reply of the rater: each seat's current and predicted goal score."""

    goal_1: int
    goal_2: int
    forecast_1: int
    forecast_2: int
    has_more: int


class Rating(Struct, frozen=True):
    """The mean of several samples, as exact fractions, since it often lands on a threshold."""

    samples: tuple[RatingSample, ...]

    @property
    def current(self) -> Fraction:
        return Fraction(sum(one.goal_1 + one.goal_2 for one in self.samples), 2 * len(self.samples))

    @property
    def predicted(self) -> Fraction:
        return Fraction(
            sum(one.forecast_1 + one.forecast_2 for one in self.samples), 2 * len(self.samples)
        )

    @property
    def is_spent(self) -> bool:
        return not all(one.has_more for one in self.samples)

    def row(self) -> dict[str, Any]:
        gap = sum(abs(one.goal_1 - one.goal_2) for one in self.samples) / len(self.samples)
        figures = {"current": float(self.current), "predicted": float(self.predicted), "gap": gap}
        return figures | {"spent": self.is_spent, "samples": self.samples}


def exactly(threshold: float) -> Fraction:
    """The number as it was written, such as 8.1, and not the float nearest to it."""
    return Fraction(repr(threshold))


class Rate(FormQuestion, frozen=True):
    """Asks the rater for `n` samples on the dialogue so far."""

    role: ClassVar[str] = "rater"
    schema_name: ClassVar[str] = "rating"

    view: View
    moves: tuple[Move, ...]
    n: int

    @staticmethod
    def form(max_chars: int) -> Form:
        highs = dict.fromkeys(RatingSample.__struct_fields__, 10) | {"has_more": 1}
        return {
            name: {"analysis": Words(max_chars), "score": Whole(0, high)}
            for name, high in highs.items()
        }

    @property
    def sampling(self) -> Sampling:
        return structs.replace(self.asked.sampling, n=self.n)

    def prompt(self, prompts: Prompts) -> str:
        names = [participant.name for participant in self.view.participants]
        return prompts.render(TEMPLATE, view=self.view, history=transcript(self.moves, names))

    def parse(self, reply: Any) -> RatingSample:
        items = super().parse(reply)
        return RatingSample(**{name: item["score"] for name, item in items.items()})


async def rate(rater: Role, num_samples: int, episode: Episode, scope: Scope) -> Rating:
    question = partial(Rate, rater, judge_view(episode.task), episode.moves)
    return Rating(tuple(await scope.ask_several(question, num_samples)))
