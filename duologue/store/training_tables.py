"""The columns of a training run's tables."""

import pyarrow as pa

_TEXT, _INT, _FLOAT = pa.string(), pa.int64(), pa.float64()

TRAINING_TABLES: dict[str, pa.Schema] = {
    #: One row for each trial, which is one combination of `train.grid`.
    "trials": pa.schema(
        {
            #: Its name, such as `lr0.0001-r32-a128`.
            "trial": _TEXT,
            #: The peak learning rate.
            "learning_rate": _FLOAT,
            #: LoRA's rank.
            "rank": _INT,
            #: LoRA's alpha.
            "alpha": _INT,
            #: `ok` or `failed`.
            "status": _TEXT,
            #: `epochs` or `patience`. After a failure, `not_finite`, `out_of_memory` or `unscored`.
            "stop_reason": _TEXT,
            "error": _TEXT,
            #: Optimiser steps taken.
            "num_steps": _INT,
            #: The steps without early stopping.
            "planned_steps": _INT,
            #: What validation measures: `held_out_loss`, `score` or null.
            "metric": _TEXT,
            #: The metric before training.
            "initial_value": _FLOAT,
            #: The metric of the adapter that was kept.
            "best_value": _FLOAT,
            #: The step of that adapter.
            "best_step": _INT,
            #: Examples trained on.
            "num_examples": _INT,
            #: Examples held out.
            "num_held_out": _INT,
            #: Examples dropped for their length.
            "num_too_long": _INT,
            "unit_id": _TEXT,
        }
    ),
    #: One row for each optimiser step. A trial's rows appear when it ends.
    "losses": pa.schema(
        {
            #: The trial's name.
            "trial": _TEXT,
            #: Step 0 is the validation before training.
            "step": _INT,
            #: Epochs so far.
            "epoch": _FLOAT,
            #: At this step.
            "learning_rate": _FLOAT,
            #: For SFT, in nats per target token.
            "loss": _FLOAT,
            #: Before clipping.
            "grad_norm": _FLOAT,
            #: Null except at a validation.
            "held_out_loss": _FLOAT,
            #: The mean score or reward. Null except at a validation.
            "score": _FLOAT,
            #: How many scores that mean covers.
            "num_scored": _INT,
            "unit_id": _TEXT,
            #: For DPO: `beta` times the chosen reply's gain in log-probability, less the rejected
            #: one's.
            "margin": _FLOAT,
            #: For GRPO: the mean of the rewards that are not missing.
            "reward": _FLOAT,
            #: For GRPO: the distance from the reference model.
            "kl": _FLOAT,
        }
    ),
    #: One row for each reply that GRPO drew.
    "rewards": pa.schema(
        {
            #: The trial's name.
            "trial": _TEXT,
            #: The optimiser step.
            "step": _INT,
            #: Whether it was drawn for validation.
            "held_out": pa.bool_(),
            "episode_id": _TEXT,
            "seat": _INT,
            "turn": _INT,
            #: Its text.
            "reply": _TEXT,
            #: Null if the reward failed. An invalid reply gets the lowest reward.
            "reward": _FLOAT,
            "error": _TEXT,
            "unit_id": _TEXT,
        }
    ),
}
