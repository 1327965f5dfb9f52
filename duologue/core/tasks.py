"""Scenarios, characters and the tasks made of them."""

from enum import IntEnum

from msgspec import Struct

# The seats of a pair. SOTOPIA's published files, and some methods, have no other number.
NUM_SEATS = 2
MAX_SEATS = 6
# Joins the policies of a group's other seats, as one partner.
MIXED = " + "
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


class GameScenario(Scenario, frozen=True):
    """A game's rules and each seat's private goal, as plain text with no markup.

    `data` is the JSON of the task's own fields, from which the game makes its first state.
    """

    data: str = "{}"


class Tie(Struct, frozen=True):
    """The relationship of two seats, where it is not that of the scenario."""

    seats: tuple[int, int]
    relationship: Relationship


class Task(Struct, frozen=True, omit_defaults=True):
    """A scenario with a character in each seat. Seat 0 takes goal 0 and moves first."""

    id: str
    """The `task_id` in a run's tables."""
    scenario: Scenario
    """It has `id`, `text` and `goals`, so `task.scenario.goals[seat]` is a seat's goal. These texts
    keep their markup and the parts that only the judge may read, so never show them to a player.
    """
    characters: tuple[Character, ...]
    relationships: tuple[Tie, ...] = ()
    # False for an imported episode that does not say. Its views are then those of strangers.
    is_relationship_known: bool = True

    @property
    def num_seats(self) -> int:
        return len(self.characters)

    @property
    def is_game(self) -> bool:
        return isinstance(self.scenario, GameScenario)

    @property
    def template_folder(self) -> str:
        return template_folder(self.num_seats, self.is_game)

    def relationship_of(self, seat: int, other: int) -> Relationship:
        own = (one.relationship for one in self.relationships if {seat, other} == set(one.seats))
        return next(own, self.scenario.relationship)

    @property
    def names(self) -> tuple[str, ...]:
        """The characters' names, by seat."""
        return tuple(character.name for character in self.characters)


def template_folder(num_seats: int, is_game: bool) -> str:
    """Where a template is looked for first. A pair in SOTOPIA has the templates at the top."""
    return "games/" if is_game else "groups/" if num_seats > NUM_SEATS else ""


def in_family_order(name: str) -> str:
    """A name such as "明 陈", as it is written in Chinese, Japanese and Korean: "陈明"."""
    return "".join(name.split()[::-1])
