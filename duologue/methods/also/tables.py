"""The columns of `steps`. docs/runs.md says what each one means."""

import pyarrow as pa

_TEXT, _INT, _FLOAT = pa.string(), pa.int64(), pa.float64()

ALSO_TABLES = {
    "steps": pa.schema(
        {
            "episode_id": _TEXT,
            "seat": _INT,
            "step": _INT,
            "turn": _INT,
            "arm": _INT,
            "strategy": _TEXT,
            "family": _TEXT,
            "text": _TEXT,
            "probabilities": pa.list_(_FLOAT),
            "predictions": pa.list_(_FLOAT),
            "scores": pa.list_(_FLOAT),
            "num_written": _INT,
            "num_samples": _INT,
            "epochs": _INT,
            "loss": _FLOAT,
            "reward": _FLOAT,
            "reward_turn": _INT,
            "reward_scores": pa.list_(pa.struct({"dimension": _TEXT, "score": _INT})),
            "reward_error": _TEXT,
            "surrogate_version": _INT,
            "samples_seen": _INT,
            "episodes_seen": _INT,
            "unit_id": _TEXT,
        }
    )
}
