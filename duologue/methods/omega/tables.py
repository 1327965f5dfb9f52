"""The columns of a corpus, written scenarios and the metrics. docs/omega.md explains them."""

import pyarrow as pa

_TEXT, _INT, _FLOAT, _FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()
_SAMPLE = pa.struct(
    dict.fromkeys(("goal_1", "goal_2", "forecast_1", "forecast_2", "has_more"), _INT)
)
_RATING = {
    "current": _FLOAT,
    "predicted": _FLOAT,
    "gap": _FLOAT,
    "spent": _FLAG,
    "samples": pa.list_(_SAMPLE),
}
_MATTERS = pa.list_(pa.struct({"matter": _TEXT, "why": _TEXT, "value": _INT, "weight": _INT}))
_TRACE = pa.struct(
    {
        "turn": _INT,
        "seat": _INT,
        "strategy": _TEXT,
        "rating": pa.struct(_RATING),
        "step": _INT,
        "proposal": _TEXT,
        "reasoning": pa.list_(pa.struct({"part": _TEXT, "text": _TEXT})),
        "own_list": _MATTERS,
        "other_list": _MATTERS,
        "utility": _FLOAT,
        "utility_in_range": _FLAG,
        "speech": _TEXT,
        "restyled": _FLAG,
    }
)
_OF_A_METRIC = {"episode_id": _TEXT, "judge": _TEXT}
_COLUMNS = {
    "attempts": {
        "episode_id": _TEXT,
        "task_id": _TEXT,
        "repeat": _INT,
        "attempt": _INT,
        "verdict": _TEXT,
        "accepted": _FLAG,
        "kept": _FLAG,
        "entry_turn": _INT,
        "final_score": _FLOAT,
        "trace": pa.list_(_TRACE),
    },
    "drafts": {
        "scenario_id": _TEXT,
        "number": _INT,
        "topic": _TEXT,
        "examples": pa.list_(_TEXT),
        "scenario": _TEXT,
        "goals": pa.list_(_TEXT),
        "relationship": _TEXT,
    },
    "sif": _OF_A_METRIC
    | {"seat": _INT, "version": _TEXT, "num_actions": _INT, "num_unreadable": _INT}
    | dict.fromkeys(("diversity", "relevance", "sif"), _FLOAT),
    "actions": _OF_A_METRIC
    | {
        "seat": _INT,
        "turn": _INT,
        "similarity": _FLOAT,
        "relevant": _INT,
        "reasoning": _TEXT,
        "error": _TEXT,
    },
    "ratings": _OF_A_METRIC | {"turn": _INT} | _RATING,
    "deadlocks": _OF_A_METRIC
    | {
        "version": _TEXT,
        "deadlock_turn": _INT,
        "recovered": _FLAG,
        "final": _FLOAT,
        "gain": _FLOAT,
    },
}
OMEGA_TABLES = {name: pa.schema(columns | {"unit_id": _TEXT}) for name, columns in _COLUMNS.items()}
