"""The columns of what `job: label` stores. docs/analyses.md says what each one means."""

import pyarrow as pa

_TEXT, _INT = pa.string(), pa.int64()
_OF_A_SEAT = {"source_id": _TEXT, "episode_id": _TEXT, "seat": _INT, "policy": _TEXT}
_COLUMNS = {
    "scenario_types": {"scenario_id": _TEXT, "scenario_type": _TEXT, "reasoning": _TEXT},
    "sentences": _OF_A_SEAT | {"turn": _INT, "sentence": _TEXT, "dimension": _TEXT, "order": _INT},
    "explanations": _OF_A_SEAT | {"outcome": _TEXT, "explanation": _TEXT},
    "reason_labels": {"outcome": _TEXT, "label": _TEXT, "description": _TEXT},
    "reasons": _OF_A_SEAT
    | {"outcome": _TEXT, "label_set": _TEXT, "labels": pa.list_(_TEXT), "reasoning": _TEXT},
}
LABEL_TABLES = {
    name: pa.schema(columns | {"error": _TEXT, "unit_id": _TEXT})
    for name, columns in _COLUMNS.items()
}
