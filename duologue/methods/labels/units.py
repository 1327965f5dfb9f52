"""The unit that labels one scenario, mental state or outcome, or merges explanations."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct, structs

from duologue.core.scope import Scope, together
from duologue.core.units import Outcome
from duologue.errors import Failure
from duologue.hashing import derive_seed, digest
from duologue.methods.labels.questions import LabelQuestion, Merge, Row

# Some 10,000 tokens of explanations at most, which a small model's context holds.
MERGE_BATCH = 100


def labelling_kind(table: str) -> str:
    return f"label:{table}"


def labelling_id(table: str, subject: Mapping[str, Any]) -> str:
    return digest("label", table, subject)


class Labelling(Struct, frozen=True):
    """The unit that labels `subject`, a row's key columns. A failure leaves a row with an error."""

    subject: dict[str, Any]
    question: LabelQuestion
    job_seed: int

    @property
    def id(self) -> str:
        return labelling_id(self.question.table, self.subject)

    @property
    def kind(self) -> str:
        return labelling_kind(self.question.table)

    @property
    def seed(self) -> int:
        return derive_seed(self.job_seed, self.id)

    @property
    def models(self) -> tuple[str, ...]:
        return (self.question.model,)

    async def run(self, scope: Scope) -> Outcome:
        question = self.question
        try:
            rows = await (
                _merge(question, scope) if isinstance(question, Merge) else scope.ask(question)
            )
        except Failure as failure:
            row = self.subject | {"error": str(failure)}
            return Outcome({question.table: [row]}, failure=failure)
        return Outcome({question.table: [self.subject | row for row in rows]})


async def _merge(whole: Merge, scope: Scope) -> list[Row]:
    """Batches are merged apart, and their labels are merged again until one set is left."""
    # Each round has to leave fewer texts than it read.
    texts, size = whole.explanations, max(MERGE_BATCH, 2 * whole.most)
    sets = await together(
        scope.at(start).ask(structs.replace(whole, explanations=texts[start : start + size]))
        for start in range(0, len(texts), size)
    )
    if len(sets) == 1:
        return sets[0]
    labels = tuple(f"{one['label']}: {one['description']}" for rows in sets for one in rows)
    return await _merge(structs.replace(whole, explanations=labels), scope.at("again"))
