"""The columns of what `job: label` stores."""

import pyarrow as pa

_TEXT, _INT = pa.string(), pa.int64()
_OF_A_SEAT = {
    #: A hash that tells the source runs apart, since their episode ids can be equal.
    "source_id": _TEXT,
    "episode_id": _TEXT,
    "seat": _INT,
    #: The seat's policy.
    "policy": _TEXT,
}
_COLUMNS = {
    #: One row for each scenario.
    "scenario_types": {
        "scenario_id": _TEXT,
        #: As the model gave it, before any edit of yours.
        "scenario_type": _TEXT,
        #: The model's reasoning.
        "reasoning": _TEXT,
    },
    #: One row for each sentence of a mental state.
    "sentences": _OF_A_SEAT
    | {
        "turn": _INT,
        #: Its text.
        "sentence": _TEXT,
        #: Belief, desire, intention, emotion, knowledge or other.
        "dimension": _TEXT,
        #: 0 for the thinker's own mind, 1 for the partner's, 2 for what the partner thinks of
        #: the thinker's.
        "order": _INT,
    },
    #: One row for each seat that succeeded or failed.
    "explanations": _OF_A_SEAT
    | {
        #: Success or failure.
        "outcome": _TEXT,
        #: The model's account of it.
        "explanation": _TEXT,
    },
    #: One row for each label that the model merged the explanations into.
    "reason_labels": {
        #: Success or failure.
        "outcome": _TEXT,
        #: Its name.
        "label": _TEXT,
        #: What it covers.
        "description": _TEXT,
    },
    #: One row for each explained seat and set of labels.
    "reasons": _OF_A_SEAT
    | {
        #: Success or failure.
        "outcome": _TEXT,
        #: A hash of the labels on offer.
        "label_set": _TEXT,
        #: The 1 to 3 that apply.
        "labels": pa.list_(_TEXT),
        #: The model's reasoning.
        "reasoning": _TEXT,
    },
}
LABEL_TABLES = {
    name: pa.schema(columns | {"error": _TEXT, "unit_id": _TEXT})
    for name, columns in _COLUMNS.items()
}
