"""The columns of `steps`."""

import pyarrow as pa

_TEXT, _INT, _FLOAT = pa.string(), pa.int64(), pa.float64()

ALSO_TABLES = {
    #: One row for each choice of a strategy by a controller.
    "steps": pa.schema(
        {
            "episode_id": _TEXT,
            "seat": _INT,
            #: Counts from 0 for each seat.
            "step": _INT,
            #: The choice was made before this turn.
            "turn": _INT,
            #: The chosen strategy's number. An optimiser can rewrite arms, so group by `strategy`.
            "arm": _INT,
            #: Its name.
            "strategy": _TEXT,
            #: Its family.
            "family": _TEXT,
            #: Its text.
            "text": _TEXT,
            #: Each arm's chance of being chosen.
            "probabilities": pa.list_(_FLOAT),
            #: The surrogate's predicted reward for each arm, made before this step's reward.
            "predictions": pa.list_(_FLOAT),
            #: What arms are ranked by: ALSO's smoothed scores, INSTINCT's bounds, EXP3's log
            #: weights, or fitness.
            "scores": pa.list_(_FLOAT),
            #: Strategies that an optimiser added at this step.
            "num_written": _INT,
            #: The rewarded steps so far.
            "num_samples": _INT,
            #: The epochs of the surrogate's fit.
            "epochs": _INT,
            #: The mean squared error in the last of them.
            "loss": _FLOAT,
            #: From 0 to 1. Null for a last step, without an evaluator, or if it failed.
            "reward": _FLOAT,
            #: The evaluator read the turns before this one.
            "reward_turn": _INT,
            #: Each `dimension` and `score` behind the reward.
            "reward_scores": pa.list_(pa.struct({"dimension": _TEXT, "score": _INT})),
            #: Why the evaluator failed.
            "reward_error": _TEXT,
            #: The version of a shared surrogate that the step used.
            "surrogate_version": _INT,
            #: The rewarded steps that this version was fitted on.
            "samples_seen": _INT,
            #: The episodes that those came from.
            "episodes_seen": _INT,
            "unit_id": _TEXT,
        }
    )
}
