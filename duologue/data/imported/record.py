"""The pydantic schema of an episode as SOTOPIA stores or exports it."""

from contextlib import suppress
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from duologue.core.tasks import NUM_SEATS
from duologue.data.containers.kinds import field_name
from duologue.data.literals import decode_literal, is_missing
from duologue.validation import Checked, Text

ENVIRONMENT = "Environment"
MAX_NAME_CHARS = 200

_SPELLINGS = {
    "pk": "episode_id",
    "epsiode_id": "episode_id",
    "environment": "environment_id",
    "agents": "agent_ids",
    "experiment_model_name_pairs": "models",
    "raw_messages": "messages",
}


def _without_nulls(value: Any) -> Any:
    """A table's column of mappings gives each row the keys of all rows."""
    value = decode_literal(value)
    return {k: v for k, v in value.items() if v is not None} if isinstance(value, dict) else value


def _turn_lists(value: Any) -> Any:
    turns = decode_literal(value)
    return [decode_literal(turn) for turn in turns] if isinstance(turns, list) else turns


def _is_prose(messages: Any) -> bool:
    """Whether the messages were flattened into texts that no longer tell sender from words."""
    return isinstance(messages, list) and all(isinstance(turn, str) for turn in messages)


def _as_one_text(value: Any) -> Any:
    if isinstance(value, str) and value.startswith("["):
        with suppress(ValueError):
            value = decode_literal(value)
    is_texts = isinstance(value, list) and all(isinstance(item, str) for item in value)
    return "\n".join(value) if is_texts else value


def _judge_then_seats(models: tuple[str, ...]) -> tuple[str, ...]:
    if len(models) <= NUM_SEATS:
        raise ValueError("Should name three models: the judge, seat 0 and seat 1.")
    return models


def _party(name: str) -> str:
    return ENVIRONMENT if name.lower() == ENVIRONMENT.lower() else name


Short = Annotated[Text, Field(max_length=MAX_NAME_CHARS)]
Names = Annotated[tuple[Short, ...], BeforeValidator(decode_literal)]
ByName = Annotated[dict[Short, str], BeforeValidator(_without_nulls)]
# Sender, receiver and text.
Message = Annotated[
    tuple[Annotated[Short, AfterValidator(_party)], Annotated[str, AfterValidator(_party)], str],
    BeforeValidator(decode_literal),
]
Turns = Annotated[tuple[tuple[Message, ...], ...], BeforeValidator(_turn_lists)]
Verbatim = Annotated[str, StringConstraints(strip_whitespace=False)]
Rewards = Annotated[Any, BeforeValidator(decode_literal)]


class EpisodeRecord(Checked):
    """A logged episode. `rewards_prompt` is left out, since it is usually another episode's."""

    episode_id: Short | None = None
    environment_id: Short | None = None
    agent_ids: Names = ()
    models: Annotated[Names, AfterValidator(_judge_then_seats)] = ()
    messages: Turns = ()
    social_interactions: Verbatim | None = None
    scenario: str = ""
    codename: str = ""
    agents_background: ByName = Field(default_factory=dict)
    social_goals: ByName = Field(default_factory=dict)
    reasoning: Annotated[str, BeforeValidator(_as_one_text)] = ""
    # Only Duologue's own export has it, whose first messages would read as those of strangers.
    relationship_known: bool = True
    raw_rewards: Rewards = None
    rewards: Rewards = None
    scores: Annotated[dict[Short, Any], BeforeValidator(_without_nulls)] | None = None

    @classmethod
    def respell(cls, data: dict[Any, Any]) -> dict[Any, Any]:
        fields: dict[str, Any] = {}
        for written, value in data.items():
            key = _SPELLINGS.get(field_name(written), field_name(written))
            is_silence = key == "social_interactions" and value == ""
            if key in cls.model_fields and (is_silence or not (is_missing(value) or value == [])):
                fields.setdefault(key, value)
        with suppress(KeyError, ValueError):  # The field's own check gives the message.
            fields["messages"] = _turn_lists(fields["messages"])
        if "social_interactions" in fields and _is_prose(fields.get("messages")):
            del fields["messages"]
        return fields

    @model_validator(mode="after")
    def _has_a_conversation(self) -> Self:
        if not self.messages and self.social_interactions is None:
            raise ValueError(
                "messages: Missing. An episode needs messages, raw_messages or social_interactions."
            )
        return self

    @property
    def openings(self) -> dict[str, str]:
        """What each player was first told, by name, in seat order."""
        told: dict[str, str] = {}
        for sender, receiver, text in self.messages[0] if self.messages else ():
            if sender == ENVIRONMENT and receiver != ENVIRONMENT:
                told.setdefault(receiver, text)
        return told

    @property
    def num_players(self) -> int:
        return max(map(len, (self.openings, self.agent_ids, self.social_goals, self.models[1:])))
