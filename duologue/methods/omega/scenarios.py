"""A model writes a new scenario with two private goals, from a topic or from examples."""

import re
from typing import Any, ClassVar

from duologue.core.forms import Form, Words
from duologue.core.scope import Scope
from duologue.core.tasks import Scenario
from duologue.core.transcript import one_line
from duologue.core.units import Outcome
from duologue.data.records import ScenarioRecord
from duologue.envs.sotopia.markup import visible_text
from duologue.errors import BadReply, InputError
from duologue.hashing import derive_seed, digest
from duologue.methods.omega.questions import FormQuestion
from duologue.prompts import Prompts
from duologue.validation import validate

TEMPLATE = "omega/scenario.j2"
MIN_WORDS = 3


class WriteScenario(FormQuestion, frozen=True):
    """The unit and question that write one scenario. `number` tells a topic's drafts apart."""

    kind: ClassVar[str] = "scenario"
    role: ClassVar[str] = "writer"
    schema_name: ClassVar[str] = "scenario"

    number: int
    topic: str | None
    examples: tuple[Scenario, ...]
    relationship: str
    run_seed: int

    @property
    def id(self) -> str:
        return digest(
            self.kind, self.run_seed, self.number, self.topic, self.examples, self.relationship
        )

    @property
    def seed(self) -> int:
        return derive_seed(self.id)

    @property
    def models(self) -> tuple[str, ...]:
        return (self.model,)

    async def run(self, scope: Scope) -> Outcome:
        written = await scope.ask(self)
        row = {"scenario_id": self.id, "number": self.number, "topic": self.topic}
        examples = [example.id for example in self.examples]
        return Outcome({"drafts": [row | {"examples": examples} | written]})

    @staticmethod
    def form(max_chars: int) -> Form:
        words = Words(max_chars)
        seat = {"goal": words, "private": words}
        return {"scenario": words, "Agent1": seat, "Agent2": seat}

    def prompt(self, prompts: Prompts) -> str:
        # As a player reads them: a judge-only span is not a thing to imitate.
        examples = [
            (
                one_line(visible_text(one.text, 0)),
                [one_line(visible_text(goal, seat)) for seat, goal in enumerate(one.goals)],
            )
            for one in self.examples
        ]
        topic = self.topic and one_line(self.topic)
        relationship = self.relationship.replace("_", " ")
        return prompts.render(TEMPLATE, topic=topic, examples=examples, relationship=relationship)

    def parse(self, reply: Any) -> dict[str, Any]:
        fields = super().parse(reply)
        text, seats = fields["scenario"], (fields["Agent1"], fields["Agent2"])
        parts = [text, *(part for seat in seats for part in seat.values())]
        if any(re.search(r"<\s*/?\s*[A-Za-z]", part) for part in parts):
            raise BadReply("invalid_reply", "Write plain text, without tags.")
        for part in parts:
            if len(part.split()) < MIN_WORDS:
                raise BadReply("invalid_reply", f"In place of '{part}', write a whole sentence.")
        if seats[0] == seats[1]:
            raise BadReply("invalid_reply", "The two must differ in their goals or what they know.")
        if any(seat["private"].casefold() in text.casefold() for seat in seats):
            raise BadReply(
                "invalid_reply", "Both read the scenario, so keep what is private out of it."
            )
        goals = [f"{seat['goal']} <extra_info>{seat['private']}</extra_info>" for seat in seats]
        record = {"scenario": text, "goals": goals, "relationship": self.relationship}
        try:
            validate(ScenarioRecord, record, "The reply")
        except InputError as error:
            raise BadReply("invalid_reply", str(error)) from None
        return record
