"""Parses the paragraph in which SOTOPIA describes a character into the character's fields.

Text that cannot be placed becomes the secret, which is the one field that no partner reads.
"""

import re

from duologue.core.tasks import Relationship

_FACTS = re.compile(
    r" is an? (?P<age>\d{1,4})-year-old (?:(?P<gender>male|female|nonbinary) )?"
    r"(?P<occupation>.{0,200}?)\. (?P<pronouns>[^.]{0,60}?) ?pronouns\."
)
_PERSONALITY = "Personality and values description:"
_SECRET = re.compile(r"(?:(?<!\S)\S{1,60}['\u2019]s )?\bsecrets?:", re.I)
_GENDERS = {"male": "Man", "female": "Woman", "nonbinary": "Nonbinary"}

# In the spelling of `CharacterRecord`.
Fields = dict[str, str]


def profile(name: str, own: str, shown: str = "") -> Fields:
    """From what the character read about themselves, and what their partner read, if known."""
    fields = _fields(name, own)
    if infer_relationship(name, shown) <= Relationship.KNOW_BY_NAME:
        return fields or {"secret": own}
    seen = _fields(name, shown) or {"public_info": _split_secret(shown)[0]}
    if fields and all(fields.get(key) == text for key, text in seen.items() if text):
        return fields
    return seen | {"secret": own.removeprefix(_split_secret(shown)[0]).strip()}


def infer_relationship(name: str, shown: str) -> Relationship:
    """The most distant relationship in which a partner reads `shown`."""
    if shown in ("", "Unknown"):
        return Relationship.STRANGER
    if shown == name:
        return Relationship.KNOW_BY_NAME
    return Relationship.FRIEND if _PERSONALITY in shown else Relationship.ACQUAINTANCE


def _fields(name: str, paragraph: str) -> Fields | None:
    open_part, secret = _split_secret(paragraph)
    facts = _FACTS.match(open_part, len(name)) if open_part.startswith(name) else None
    if facts is None:
        return None
    public_info, _, personality = open_part[facts.end() :].partition(_PERSONALITY)
    return {
        "age": facts["age"],
        "gender": _GENDERS.get(facts["gender"], ""),
        "occupation": facts["occupation"].strip(),
        "gender_pronoun": facts["pronouns"],
        "public_info": public_info.strip(),
        "personality_and_values": personality.strip(),
        "secret": secret,
    }


def _split_secret(paragraph: str) -> tuple[str, str]:
    open_part, *secret = _SECRET.split(paragraph, maxsplit=1)
    return open_part.strip(), "".join(secret).strip()
