"""The model that writes new strategies, for the algorithms that change their arms."""

from functools import lru_cache
from typing import Any, ClassVar

from msgspec import Struct

from duologue.core.forms import Words, schema_of
from duologue.core.model import Sampling, Schema
from duologue.core.replies import expect_object, expect_speech
from duologue.core.scope import Scope
from duologue.core.transcript import one_line
from duologue.errors import Failure
from duologue.prompts import Prompts


class Optimiser(Struct, frozen=True):
    """The settings of the model that writes strategies."""

    model: str
    template: str
    sampling: Sampling
    max_chars: int


class WriteStrategy(Struct, frozen=True):
    """Asks for a new strategy. The reply gives `drafts`, which are discarded, and then `text`."""

    role: ClassVar[str] = "optimiser"

    optimiser: Optimiser
    variables: dict[str, Any]
    drafts: tuple[str, ...] = ()

    @property
    def model(self) -> str:
        return self.optimiser.model

    @property
    def sampling(self) -> Sampling:
        return self.optimiser.sampling

    @property
    def schema(self) -> Schema:
        return _schema(self.drafts, self.optimiser.max_chars)

    def prompt(self, prompts: Prompts) -> str:
        return prompts.render(self.optimiser.template, **self.variables)

    def parse(self, reply: Any) -> str:
        return one_line(expect_speech(expect_object(reply, ["text"], "The reply")["text"], "text"))

    async def ask(self, scope: Scope) -> str | None:
        """An optimiser that gives nothing usable leaves the arms as they were."""
        text = await scope.ask_if_possible(self)
        return None if isinstance(text, Failure) else text


@lru_cache
def _schema(drafts: tuple[str, ...], max_chars: int) -> Schema:
    return Schema.of("strategy", schema_of(dict.fromkeys([*drafts, "text"], Words(max_chars))))
