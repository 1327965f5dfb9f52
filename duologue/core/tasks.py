"""Scenarios, characters and the tasks made of them."""

from enum import IntEnum

from msgspec import Struct

NUM_SEATS = 2
# How the `source` of a scenario that a model wrote begins.
MODEL_WRITTEN = "model-written"


class Relationship(IntEnum):
    """How well the characters know each other. The numbers are SOTOPIA's."""

    STRANGER = 0
    KNOW_BY_NAME = 1
    ACQUAINTANCE = 2
    FRIEND = 3
    ROMANTIC = 4
    FAMILY = 5


class Character(Struct, frozen=True):
    """A character's profile. The relationship decides how much of it a partner sees."""

    id: str
    name: str
    age: int | None = None
    gender: str = ""
    occupation: str = ""
    pronouns: str = ""
    public_info: str = ""
    personality: str = ""
    secret: str = ""


class Scenario(Struct, frozen=True):
    """`text` and `goals` still hold their markup: only `views` may show them to a model."""

    id: str
    text: str
    goals: tuple[str, ...]
    relationship: Relationship
    codename: str = ""
    source: str = ""
    category: str = ""


class Task(Struct, frozen=True):
    """A scenario with a character in each seat. Seat 0 takes goal 0 and moves first."""

    id: str
    scenario: Scenario
    characters: tuple[Character, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(character.name for character in self.characters)


def in_family_order(name: str) -> str:
    """A name such as "明 陈", as it is written in Chinese, Japanese and Korean: "陈明"."""
    return "".join(name.split()[::-1])
