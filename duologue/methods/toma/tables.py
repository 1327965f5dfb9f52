"""The columns of a lookahead run's tables. docs/runs.md says what each one means."""

import pyarrow as pa

from duologue.store.tables import MOVES, PRIVACY_AND_WORDS

_TEXT, _INT, _FLOAT = pa.string(), pa.int64(), pa.float64()
_ROLLOUT = pa.struct(
    {
        "turns": MOVES,
        "target_score": _INT,
        "partner_score": _INT,
        "target_reasoning": _TEXT,
        "partner_reasoning": _TEXT,
    }
)

TOMA_TABLES = {
    "contexts": pa.schema(
        {
            "context_id": _TEXT,
            "task_id": _TEXT,
            "scenario_id": _TEXT,
            "episode_id": _TEXT,
            "target_seat": _INT,
            "status": _TEXT,
            "turns": MOVES,
            "unit_id": _TEXT,
            "policy": _TEXT,
            "guidance": _TEXT,
            "observation": _TEXT,
            "seed": _INT,
        }
    ),
    "candidates": pa.schema(
        {
            "context_id": _TEXT,
            "state": _INT,
            "utterance": _INT,
            "mental_state": _TEXT,
            "action_type": _TEXT,
            "argument": _TEXT,
            "score": _FLOAT,
            "target_score": _FLOAT,
            "partner_score": _FLOAT,
            "kept": pa.bool_(),
            "error": _TEXT,
            "rollouts": pa.list_(_ROLLOUT),
            "unit_id": _TEXT,
            "episode_id": _TEXT,
            "turn": _INT,
            "seat": _INT,
            "oracle": pa.bool_(),
            **PRIVACY_AND_WORDS,
            "pruned": pa.bool_(),
        }
    ),
}
