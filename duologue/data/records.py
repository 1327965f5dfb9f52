"""Pydantic schemas for a task source's records, under SOTOPIA's field names or our own."""

import re
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from duologue.core.tasks import MAX_SEATS, NUM_SEATS, Character, Relationship, Scenario
from duologue.data.containers.kinds import field_name
from duologue.data.literals import decode_literal, is_missing
from duologue.envs.sotopia.markup import check_markup, viewers_in, visible_text
from duologue.errors import suggest
from duologue.validation import Checked, Integer, Text

MAX_FIELD_CHARS = 100_000
# Chinese, Japanese and Korean names put the family name first, with no space after it. A family
# name in katakana is a foreign one, which keeps its order.
_HAN_OR_HANGUL = r"\u3005\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af\uac00-\ud7a3"
_KANA = r"\u3041-\u30ff"
_FAMILY_NAME = re.compile(f"[{_HAN_OR_HANGUL}][{_HAN_OR_HANGUL}{_KANA}]*")
_GIVEN_NAME = re.compile(f"[{_HAN_OR_HANGUL}{_KANA}]+")
AgeRanges = tuple[tuple[Integer, Integer], ...]


def _one_for_each_seat(items: tuple[Any, ...]) -> tuple[Any, ...]:
    if not NUM_SEATS <= len(items) <= MAX_SEATS:
        raise ValueError(
            f"Has {len(items)} entries. Give one for each seat, of {NUM_SEATS} to {MAX_SEATS}."
        )
    return items


_RELATIONSHIPS = {member.name.lower(): member for member in Relationship}


def _relationship(value: Any) -> Relationship:
    word = re.sub(r"(?<=\S)-", " ", str(value)).lower().removesuffix(".0")
    word = "_".join(word.split())
    numbered = {str(member.value): member for member in Relationship}
    sotopia_names = {
        "romantic_relationship": Relationship.ROMANTIC,
        "family_member": Relationship.FAMILY,
    }
    found = (_RELATIONSHIPS | numbered | sotopia_names).get(word)
    if found is None:
        raise ValueError(f"Unknown relationship '{value}'. {suggest(word, _RELATIONSHIPS)}")
    return found


Prose = Annotated[str, Field(max_length=MAX_FIELD_CHARS), AfterValidator(check_markup)]
NeededProse = Annotated[
    str, Field(min_length=1, max_length=MAX_FIELD_CHARS), AfterValidator(check_markup)
]
RelationshipField = Annotated[Relationship, BeforeValidator(_relationship)]
Cast = Annotated[
    tuple[Text, ...], BeforeValidator(decode_literal), AfterValidator(_one_for_each_seat)
]


class Record(Checked):
    """The base class of a task source's records. `SPELLINGS` maps aliases to field names."""

    SPELLINGS: ClassVar[dict[str, str]] = {}
    # Fields of SOTOPIA's that reach no prompt and no rule. Any other unknown key is a typo.
    UNUSED: ClassVar[tuple[str, ...]] = ()

    id: Text | None = None
    """A unique name."""

    @classmethod
    def respell(cls, data: dict[Any, Any]) -> dict[Any, Any]:
        fields: dict[str, Any] = {}
        for written, value in data.items():
            key = field_name(written)
            key = {"pk": "id", **cls.SPELLINGS}.get(key, key)
            field = cls.model_fields.get(key)
            if key in (*cls.UNUSED, "tag") or (
                field and not field.is_required() and is_missing(value)
            ):
                continue
            if fields.setdefault(key, value) != value and value == value:
                raise ValueError(f"'{written}' gives {key} a second, different value. Keep one.")
        return fields

    @classmethod
    def known_fields(cls, data: dict[str, Any]) -> dict[str, Any]:
        """A program wrote these, so another key is a newer field and not a typo."""
        known = {"pk", *cls.SPELLINGS, *cls.model_fields}
        return {key: value for key, value in data.items() if field_name(key) in known}


class CharacterRecord(Record):
    """A character, which is SOTOPIA's `AgentProfile`. The default `id` is the full name."""

    SPELLINGS: ClassVar = {"agent_id": "id", "pronouns": "gender_pronoun"}
    UNUSED: ClassVar = (
        "big_five",
        "moral_values",
        "schwartz_personal_values",
        "decision_making_style",
        "mbti",
        "model_id",
    )

    first_name: Text
    """To choose the order of a name yourself, put all of it here."""
    last_name: str = ""
    """It comes first in a Chinese, Japanese or Korean name."""
    age: Annotated[Integer, Field(ge=0, le=10_000)] | None = None
    """In years."""
    occupation: Prose = ""
    """Acquaintances see it."""
    gender: Prose = ""
    """Acquaintances see it."""
    gender_pronoun: Prose = ""
    """Acquaintances see it."""
    public_info: Prose = ""
    """Acquaintances see it."""
    personality_and_values: Prose = ""
    """Friends see it."""
    secret: Prose = ""
    """No partner sees it."""

    def build(self) -> Character:
        in_order = " ".join(f"{self.first_name} {self.last_name}".split())
        is_family_first = _FAMILY_NAME.fullmatch(self.last_name) and _GIVEN_NAME.fullmatch(
            self.first_name
        )
        return Character(
            id=self.id or in_order,
            name=self.last_name + self.first_name if is_family_first else in_order,
            age=self.age,
            gender=self.gender,
            occupation=self.occupation,
            pronouns=self.gender_pronoun,
            public_info=self.public_info,
            personality=self.personality_and_values,
            secret=self.secret,
        )


class AgeLimits(Record):
    """A scenario's age range for each seat, which a dump validates separately."""

    age_constraint: Annotated[AgeRanges | None, BeforeValidator(decode_literal)] = None
    """`[youngest, oldest]` for each seat, inclusive, for `tasks.sample`. `[18, 70]` for both seats
    allows any age.
    """

    @field_validator("age_constraint")
    @classmethod
    def _ranges(cls, ranges: AgeRanges | None) -> AgeRanges | None:
        if ranges is not None and any(low > high for low, high in _one_for_each_seat(ranges)):
            raise ValueError("Each range should be [youngest, oldest].")
        return ranges


class ScenarioRecord(AgeLimits):
    """A scenario with each seat's goal, which is SOTOPIA's `EnvironmentProfile`."""

    SPELLINGS: ClassVar = {"env_id": "id", "goals": "agent_goals"}
    UNUSED: ClassVar = ("occupation_constraint", "agent_constraint", "game_metadata")

    scenario: NeededProse
    """The situation that the players share."""
    agent_goals: Annotated[
        tuple[NeededProse, ...], BeforeValidator(decode_literal), AfterValidator(_one_for_each_seat)
    ]
    """A private goal for each of two to six seats."""
    relationship: RelationshipField = Relationship.STRANGER
    """0 to 5, or in that order `stranger`, `know_by_name`, `acquaintance`, `friend`, `romantic` or
    `family`.
    """
    codename: str = ""
    """A readable name, and the default `id`."""
    source: str = ""
    """Where it came from."""
    category: str = ""
    """A label of your choice."""

    @model_validator(mode="after")
    def _each_seat_has_its_text(self) -> Self:
        seats = range(len(self.agent_goals))
        if self.age_constraint and len(self.age_constraint) != len(seats):
            raise ValueError(f"age_constraint: Give a range for each of the {len(seats)} seats.")
        viewers = [*(f"agent_{seat}" for seat in seats), "environment"]
        for viewer in sorted(viewers_in(self.scenario).difference(viewers)):
            raise ValueError(f"scenario: Unknown viewer '{viewer}'. {suggest(viewer, viewers)}")
        for seat, goal in enumerate(self.agent_goals):
            if viewers_in(goal) - {f"agent_{seat}", "environment"}:
                raise ValueError(
                    f"agent_goals.{seat}: A goal is hidden from the other seat, so text in it for "
                    "that seat would reach no player. Move it to that seat's goal."
                )
            if not (visible_text(goal, seat) and visible_text(self.scenario, seat)):
                raise ValueError(f"Seat {seat} would see no scenario or no goal. Restrict less.")
        return self

    def build(self, default_id: str) -> Scenario:
        return Scenario(
            id=self.id or self.codename or default_id,
            text=self.scenario,
            goals=self.agent_goals,
            relationship=self.relationship,
            codename=self.codename,
            source=self.source,
            category=self.category,
        )


class RelationshipRecord(Record):
    """Two characters and their relationship, which is SOTOPIA's `RelationshipProfile`."""

    SPELLINGS: ClassVar = {
        "relationship_id": "id",
        "agent1_id": "agent_1_id",
        "agent2_id": "agent_2_id",
    }
    UNUSED: ClassVar = ("background_story",)

    relationship: RelationshipField
    """As for a scenario."""
    characters: Cast | None = None
    """The ids of the two characters."""
    agent_1_id: Text | None = None
    """With `agent_2_id`, replaces `characters`."""
    agent_2_id: Text | None = None
    """The second character's id."""

    @property
    def pair(self) -> tuple[str, ...]:
        return self.characters or tuple(filter(None, (self.agent_1_id, self.agent_2_id)))

    @model_validator(mode="after")
    def _names_a_pair(self) -> Self:
        if len(self.pair) != NUM_SEATS:
            raise ValueError("Name the pair, as characters: [first, second].")
        return self


class TaskRecord(Record):
    """The ids of a scenario and its characters, which is SOTOPIA's `EnvAgentComboStorage`."""

    SPELLINGS: ClassVar = {"combo_id": "id", "env_id": "scenario", "agent_ids": "characters"}

    scenario: Text
    """A scenario's id."""
    characters: Cast
    """A character's id for each seat."""
    relationships: tuple[RelationshipRecord, ...] = ()
    """The pairs whose relationship is not the scenario's."""
