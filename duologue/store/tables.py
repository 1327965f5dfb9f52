"""The columns of the tables that every kind of job shares. docs/runs.md explains them."""

import pyarrow as pa

from duologue import registry

_TEXT, _INT, _FLOAT = pa.string(), pa.int64(), pa.float64()

_MOVE = {"turn": _INT, "seat": _INT, "action_type": _TEXT, "argument": _TEXT}
PRIVACY_AND_WORDS = {"to": pa.list_(_INT), "description": _TEXT}
MOVES = pa.list_(pa.struct(_MOVE | PRIVACY_AND_WORDS))
_TURN = _MOVE | {"thought": _TEXT, "notes": _TEXT} | PRIVACY_AND_WORDS | {"observation": _TEXT}
# Whole numbers, but for a run in which some score may be a fraction.
_SCORE_FIELDS = ("score", "target_score", "partner_score")
_CHARACTER = pa.struct(
    {
        "id": _TEXT,
        "name": _TEXT,
        "age": _INT,
        "gender": _TEXT,
        "occupation": _TEXT,
        "pronouns": _TEXT,
        "public_info": _TEXT,
        "personality": _TEXT,
        "secret": _TEXT,
    }
)

TASKS = pa.schema(
    {
        "task_id": _TEXT,
        "scenario_id": _TEXT,
        "codename": _TEXT,
        "source": _TEXT,
        "category": _TEXT,
        "relationship": _INT,
        "scenario": _TEXT,
        "goals": pa.list_(_TEXT),
        "characters": pa.list_(_CHARACTER),
        "relationships": pa.list_(pa.struct({"seats": pa.list_(_INT), "relationship": _INT})),
        "data": _TEXT,
    }
)

# The tables that units fill. Each row names its unit, and `units` comes last: see `parts`.
CORE_TABLES = {
    "episodes": pa.schema(
        {
            "episode_id": _TEXT,
            "task_id": _TEXT,
            "scenario_id": _TEXT,
            "policy_0": _TEXT,
            "policy_1": _TEXT,
            "repeat": _INT,
            "tested_seat": _INT,
            "status": _TEXT,
            "stop_reason": _TEXT,
            "error": _TEXT,
            "num_turns": _INT,
            "turns": pa.list_(pa.struct(_TURN)),
            "unit_id": _TEXT,
            "oracle": pa.bool_(),
            "policies": pa.list_(_TEXT),
            "seed": _INT,
        }
    ),
    "outcomes": pa.schema(
        {"episode_id": _TEXT, "judge": _TEXT, "name": _TEXT, "value": _FLOAT, "unit_id": _TEXT}
    ),
    "scores": pa.schema(
        {
            "episode_id": _TEXT,
            "judge": _TEXT,
            "seat": _INT,
            "dimension": _TEXT,
            "score": _INT,
            "reasoning": _TEXT,
            "unit_id": _TEXT,
        }
    ),
    "decisions": pa.schema(
        {"unit_id": _TEXT, "place": _TEXT, "request_hash": _TEXT, "value": _TEXT}
    ),
    "calls": pa.schema(
        {
            "unit_id": _TEXT,
            "place": _TEXT,
            "role": _TEXT,
            "model": _TEXT,
            "served_model": _TEXT,
            "status": _TEXT,
            "error": _TEXT,
            "answered": pa.bool_(),
            "reply": _TEXT,
            "samples": pa.list_(_TEXT),
            "removed": pa.list_(_TEXT),
            "prompt_tokens": _INT,
            "cached_tokens": _INT,
            "completion_tokens": _INT,
            "latency_s": _FLOAT,
            "attempts": _INT,
            "schema_in_prompt": pa.bool_(),
            "request_hash": _TEXT,
            "prompt": _TEXT,
            "probabilities": _TEXT,
        }
    ),
    "units": pa.schema(
        {
            "unit_id": _TEXT,
            "kind": _TEXT,
            "status": _TEXT,
            "reason": _TEXT,
            "error": _TEXT,
            "earlier_errors": pa.list_(_TEXT),
        }
    ),
}


def unit_tables(has_fractions: bool = False) -> dict[str, pa.Schema]:
    """Those above, and those of every method."""
    tables = dict(CORE_TABLES)
    for method in registry.methods():
        tables |= method.tables
    if has_fractions:
        return {name: pa.schema(map(_with_fractions, one)) for name, one in tables.items()}
    return tables


def _with_fractions(field: pa.Field) -> pa.Field:
    if pa.types.is_list(field.type):
        return field.with_type(pa.list_(_with_fractions(field.type.value_field)))
    if pa.types.is_struct(field.type):
        return field.with_type(pa.struct(list(map(_with_fractions, field.type))))
    return field.with_type(_FLOAT) if field.name in _SCORE_FIELDS else field
