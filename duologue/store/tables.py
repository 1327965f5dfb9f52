"""The columns of the tables that every kind of job shares. docs/runs.md explains them."""

import pyarrow as pa

from duologue import registry
from duologue.core.tasks import NUM_SEATS

_TEXT, _INT, _FLOAT = pa.string(), pa.int64(), pa.float64()

_MOVE = {"turn": _INT, "seat": _INT, "action_type": _TEXT, "argument": _TEXT}
MOVES = pa.list_(pa.struct(_MOVE))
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
    }
)

# The tables that units fill. Each row names its unit, and `units` comes last: see `parts`.
CORE_TABLES = {
    "episodes": pa.schema(
        {
            "episode_id": _TEXT,
            "task_id": _TEXT,
            "scenario_id": _TEXT,
            **{f"policy_{seat}": _TEXT for seat in range(NUM_SEATS)},
            "repeat": _INT,
            "tested_seat": _INT,
            "status": _TEXT,
            "stop_reason": _TEXT,
            "error": _TEXT,
            "num_turns": _INT,
            "turns": pa.list_(pa.struct(_MOVE | {"thought": _TEXT, "notes": _TEXT})),
            "unit_id": _TEXT,
            "oracle": pa.bool_(),
        }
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


def unit_tables() -> dict[str, pa.Schema]:
    """Those above, and those of every method."""
    tables = dict(CORE_TABLES)
    for method in registry.methods():
        tables |= method.tables
    return tables
