"""The columns of a corpus, written scenarios and the metrics."""

import pyarrow as pa

_TEXT, _INT, _FLOAT, _FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()
_SAMPLE = pa.struct(
    dict.fromkeys(("goal_1", "goal_2", "forecast_1", "forecast_2", "has_more"), _INT)
)
_RATING = {
    #: The goal score now, as a mean over both seats and the samples.
    "current": _FLOAT,
    #: The same, predicted for a few turns on.
    "predicted": _FLOAT,
    #: The mean distance between the two seats' scores.
    "gap": _FLOAT,
    #: Whether any sample found nothing more to say.
    "spent": _FLAG,
    #: For each: `goal_1`, `goal_2`, `forecast_1`, `forecast_2` and `has_more`.
    "samples": pa.list_(_SAMPLE),
}
_MATTERS = pa.list_(pa.struct({"matter": _TEXT, "why": _TEXT, "value": _INT, "weight": _INT}))
_TRACE = pa.struct(
    {
        "turn": _INT,
        "seat": _INT,
        #: `native`, `simple`, `negotiation`, `closing` or `forced_leave`.
        "strategy": _TEXT,
        #: The rating after this turn, as in `ratings`.
        "rating": pa.struct(_RATING),
        #: The negotiation's step, from 1 to 4.
        "step": _INT,
        #: `present`, `revise` or `confirm`.
        "proposal": _TEXT,
        #: Each `part` of the expert's thinking, and its `text`.
        "reasoning": pa.list_(pa.struct({"part": _TEXT, "text": _TEXT})),
        #: The seat's interests, each with `matter`, `why`, `value` and `weight`.
        "own_list": _MATTERS,
        #: Its guess at the partner's, as in `own_list`.
        "other_list": _MATTERS,
        #: Computed from `own_list`. Nothing depends on it.
        "utility": _FLOAT,
        #: Whether that is from 0 to 100.
        "utility_in_range": _FLAG,
        #: What the expert said, before restyling.
        "speech": _TEXT,
        #: Whether restyling worked.
        "restyled": _FLAG,
    }
)
_OF_A_METRIC = {
    "episode_id": _TEXT,
    #: The metric's name.
    "judge": _TEXT,
}
_COLUMNS = {
    #: One row for each attempt at a corpus task. Each is also a row of `episodes`.
    "attempts": {
        "episode_id": _TEXT,
        "task_id": _TEXT,
        "repeat": _INT,
        #: Counts from 0.
        "attempt": _INT,
        #: `passed`, `low_score`, `unfinished` or `failed`.
        "verdict": _TEXT,
        #: Whether the variant's filter accepted it.
        "accepted": _FLAG,
        #: Whether it is in the corpus. This differs from `accepted` only with `keep_best`.
        "kept": _FLAG,
        #: The turn at which the negotiation began.
        "entry_turn": _INT,
        #: The last rating's `current`. Null if turns were played after it.
        "final_score": _FLOAT,
        #: A list with an entry for each turn.
        "trace": pa.list_(_TRACE),
    },
    #: One row for each scenario that `job: scenarios` wrote, kept or not.
    "drafts": {
        "scenario_id": _TEXT,
        #: Its place in the order of drafts.
        "number": _INT,
        #: The topic that the writer was given.
        "topic": _TEXT,
        #: The ids of the scenarios that it was shown.
        "examples": pa.list_(_TEXT),
        #: The situation.
        "scenario": _TEXT,
        #: Each seat's goal.
        "goals": pa.list_(_TEXT),
        #: The relationship that it was written for.
        "relationship": _TEXT,
    },
    #: S-IF, with one row for each episode and seat.
    "sif": _OF_A_METRIC
    | {
        "seat": _INT,
        #: The version of our definition, `duologue-1`.
        "version": _TEXT,
        #: The seat's actions, without passes and leaves.
        "num_actions": _INT,
        #: Relevance verdicts that could not be read.
        "num_unreadable": _INT,
        #: S_div. Null with under two actions.
        "diversity": _FLOAT,
        #: S_rel. Null with no verdict.
        "relevance": _FLOAT,
        #: Their mean. Null if either is.
        "sif": _FLOAT,
    },
    #: One row for each action that S-IF read.
    "actions": _OF_A_METRIC
    | {
        "seat": _INT,
        "turn": _INT,
        #: Its highest cosine with an earlier action of the seat.
        "similarity": _FLOAT,
        #: 1 if it works towards the seat's goal, else 0.
        "relevant": _INT,
        #: The judge's reasoning.
        "reasoning": _TEXT,
        "error": _TEXT,
    },
    #: The goal curve, with one row for each episode and turn.
    "ratings": _OF_A_METRIC | {"turn": _INT} | _RATING,
    #: One row for each episode that has a goal curve.
    "deadlocks": _OF_A_METRIC
    | {
        #: The version of our definition, `duologue-1`.
        "version": _TEXT,
        #: The first turn at which it was deadlocked.
        "deadlock_turn": _INT,
        #: Whether its last rating reached `recovery`.
        "recovered": _FLAG,
        #: Its last rating.
        "final": _FLOAT,
        #: The rise since `baseline_turn`. Null if it ended sooner.
        "gain": _FLOAT,
    },
}
OMEGA_TABLES = {name: pa.schema(columns | {"unit_id": _TEXT}) for name, columns in _COLUMNS.items()}
