"""The columns of a training run's tables. docs/training.md says what each one means."""

import pyarrow as pa

_TEXT, _INT, _FLOAT = pa.string(), pa.int64(), pa.float64()

TRAINING_TABLES: dict[str, pa.Schema] = {
    "trials": pa.schema(
        {
            "trial": _TEXT,
            "learning_rate": _FLOAT,
            "rank": _INT,
            "alpha": _INT,
            "status": _TEXT,
            "stop_reason": _TEXT,
            "error": _TEXT,
            "num_steps": _INT,
            "planned_steps": _INT,
            "metric": _TEXT,
            "initial_value": _FLOAT,
            "best_value": _FLOAT,
            "best_step": _INT,
            "num_examples": _INT,
            "num_held_out": _INT,
            "num_too_long": _INT,
            "unit_id": _TEXT,
        }
    ),
    "losses": pa.schema(
        {
            "trial": _TEXT,
            "step": _INT,
            "epoch": _FLOAT,
            "learning_rate": _FLOAT,
            "loss": _FLOAT,
            "grad_norm": _FLOAT,
            "held_out_loss": _FLOAT,
            "score": _FLOAT,
            "num_scored": _INT,
            "unit_id": _TEXT,
            "margin": _FLOAT,
            "reward": _FLOAT,
            "kl": _FLOAT,
        }
    ),
    "rewards": pa.schema(
        {
            "trial": _TEXT,
            "step": _INT,
            "held_out": pa.bool_(),
            "episode_id": _TEXT,
            "seat": _INT,
            "turn": _INT,
            "reply": _TEXT,
            "reward": _FLOAT,
            "error": _TEXT,
            "unit_id": _TEXT,
        }
    ),
}
