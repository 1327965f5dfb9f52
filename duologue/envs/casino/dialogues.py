"""Reads the records of CaSiNo's public files. Demographics and personality are never read."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from duologue.validation import Checked, Integer, Text, validate

# The `source` of a task from those files.
SOURCE = "CaSiNo"
CREDIT = (
    "From CaSiNo, by Kushal Chawla, Jaysa Ramirez, Rene Clever, Gale Lucas, Jonathan May and "
    "Jonathan Gratch (NAACL 2021), whose dialogues crowd workers held. It is under CC BY 4.0: keep "
    "this credit with any copy."
)
GOODS = ("Food", "Water", "Firewood")
Level = Literal["High", "Medium", "Low"]
POINTS: dict[Level, int] = {"High": 5, "Medium": 4, "Low": 3}
_ACTION_TYPES = {
    "Submit-Deal": "submit_deal",
    "Accept-Deal": "accept_deal",
    "Reject-Deal": "reject_deal",
    "Walk-Away": "walk_away",
}


class _Part(Checked):
    @classmethod
    def respell(cls, data: dict[Any, Any]) -> dict[Any, Any]:
        return {key: value for key, value in data.items() if key in cls.model_fields}


class _Outcomes(_Part):
    points_scored: Integer


class _Participant(_Part):
    value2issue: dict[Level, Text]
    value2reason: dict[Level, str]
    outcomes: _Outcomes

    @model_validator(mode="after")
    def _ranks_every_good(self) -> Self:
        if sorted(self.value2issue.values()) != sorted(GOODS):
            raise ValueError(
                f"value2issue: Should rank {', '.join(GOODS)} as High, Medium and Low."
            )
        return self


class _Offer(_Part):
    issue2youget: dict[str, Integer] | None = None
    issue2theyget: dict[str, Integer] | None = None


class _Message(_Part):
    id: Text
    text: Text
    task_data: _Offer = _Offer()


class LoggedMove(NamedTuple):
    """A move of a public dialogue, as a player would give it."""

    seat: int
    action: dict[str, Any]


class Dialogue(_Part):
    """One public dialogue. Seat 0 is whoever moves first."""

    dialogue_id: Text
    chat_logs: Annotated[tuple[_Message, ...], Field(min_length=1, max_length=10_000)]
    participant_info: Annotated[dict[str, _Participant], Field(min_length=2, max_length=2)]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for number, message in enumerate(self.chat_logs):
            if message.id not in self.participant_info:
                raise ValueError(f"chat_logs.{number}.id: Should be a key of participant_info.")
            own, rest = message.task_data.issue2youget, message.task_data.issue2theyget
            if own and rest and any(count + rest.get(good, 0) != 3 for good, count in own.items()):
                raise ValueError(f"chat_logs.{number}.task_data: Each good should add up to 3.")
        return self

    @property
    def _ids(self) -> list[str]:
        return sorted(self.participant_info, key=lambda id: id != self.chat_logs[0].id)

    @property
    def points(self) -> list[int]:
        return [self.participant_info[id].outcomes.points_scored for id in self._ids]

    def task_fields(self) -> dict[str, Any]:
        seats = [self.participant_info[id] for id in self._ids]
        levels = [{good: level for level, good in one.value2issue.items()} for one in seats]
        return {
            "id": f"casino-{self.dialogue_id}",
            "source": SOURCE,
            "values": [{good: POINTS[own[good]] for good in GOODS} for own in levels],
            "reasons": [
                {good: one.value2reason.get(own[good], "") for good in GOODS}
                for one, own in zip(seats, levels, strict=True)
            ],
        }

    def moves(self) -> list[LoggedMove]:
        def action(message: _Message) -> dict[str, Any]:
            kind = _ACTION_TYPES.get(message.text, "speak")
            argument = message.text if kind == "speak" else message.task_data.issue2youget
            return {"action_type": kind, "argument": argument}

        return [LoggedMove(self._ids.index(one.id), action(one)) for one in self.chat_logs]


def is_dialogue(record: Any) -> bool:
    return isinstance(record, dict) and not {"chat_logs", "participant_info"}.isdisjoint(record)


def read_dialogue(record: Any, where: str) -> Dialogue:
    return validate(Dialogue, record, where)
