"""Infers a record's kind from the key that it is stored under, or else from its fields."""

import re
from typing import Any, Literal, NamedTuple

Kind = Literal["scenarios", "characters", "relationships", "tasks", "episodes"]

# The longest published episodes are about a hundredth of this.
MAX_RECORD_BYTES = 16 * 2**20

CLASS_KINDS: dict[str, Kind] = {
    "EnvironmentProfile": "scenarios",
    "AgentProfile": "characters",
    "RelationshipProfile": "relationships",
    "EnvAgentComboStorage": "tasks",
    "EpisodeLog": "episodes",
}
_IDENTIFYING_FIELDS: dict[Kind, set[str]] = {
    "episodes": {"messages", "raw_messages", "social_interactions", "rewards", "rewards_prompt"},
    "scenarios": {"agent_goals"},
    "characters": {"first_name"},
    "relationships": {"agent_1_id", "agent1_id"},
    "tasks": {"agent_ids"},
}
_RECORD_FIELDS = {"pk", "id", "episode_id", "scenario", "characters", "goals", "agents"}
_ABOUT_A_FILE = re.compile(
    r"(\w+_)?(comment|schema|version|export(ed)?|count|total|created|dataset|source)(_\w+)?"
)
_REDIS_KEY = re.compile(r"[^:]*:?[\w.]*\.(?P<class_name>\w+):(?P<id>.+)")
_MAX_KEY_CHARS = 300


class RawRecord(NamedTuple):
    """An unvalidated record, and its location for messages. `kind` is `None` if it is unknown."""

    where: str
    kind: Kind | None
    data: Any


class RedisKey(NamedTuple):
    """A parsed Redis key. `kind` is `None` for an index, and for a class that is not used."""

    kind: Kind | None
    id: str


def parse_redis_key(key: str) -> RedisKey | None:
    parts = _REDIS_KEY.fullmatch(key) if len(key) <= _MAX_KEY_CHARS else None
    if parts is None:
        return None
    is_index = parts["id"].partition(":")[0] == "index"
    return RedisKey(None if is_index else CLASS_KINDS.get(parts["class_name"]), parts["id"])


def field_name(written: object) -> str:
    return "_".join(str(written).lower().replace("-", " ").split())


def kind_by_fields(data: Any) -> Kind | None:
    fields = set(map(field_name, data)) if isinstance(data, dict) else set()
    return next((kind for kind, own in _IDENTIFYING_FIELDS.items() if fields & own), None)


def is_metadata(data: Any) -> bool:
    """Whether it is a line that an exporter wrote about the file, such as {"_meta": {...}}."""
    if not isinstance(data, dict) or kind_by_fields(data):
        return False
    if all(str(name).startswith(("_", "$", "#")) for name in data) and data:
        return True
    fields = {field_name(name).strip("_") for name in data}
    if not fields.isdisjoint(_RECORD_FIELDS):
        return False
    is_named = not {*fields, field_name(data.get("type"))}.isdisjoint(
        ("meta", "metadata", "header")
    )
    return is_named or 2 * sum(map(bool, map(_ABOUT_A_FILE.fullmatch, fields))) > len(fields)


def with_id(data: Any, id: str) -> Any:
    """A record that has no id of its own goes by its key or its file's name."""
    if not isinstance(data, dict):
        return data
    has_id = any(data.get(name) for name in ("pk", "id", "episode_id", "agent_id", "combo_id"))
    return data if has_id or ("env_id" in data and "agent_ids" not in data) else data | {"pk": id}
