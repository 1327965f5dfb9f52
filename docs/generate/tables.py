"""The page of a run folder's files and columns.

A `#:` comment above a key of a dict describes the table or the column of that name. A field of a
nested column needs none if that column's comment names it, or says "as in" another column.
"""

import ast
import inspect
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from types import ModuleType

import pyarrow as pa
from msgspec import Struct, structs

from docs.generate.source import MISSING, member_doc, paragraphs, table
from duologue.data import export
from duologue.data.ratings import stored as ratings
from duologue.methods.also import tables as also
from duologue.methods.labels import tables as labels
from duologue.methods.omega import tables as omega
from duologue.methods.toma import tables as toma
from duologue.store import manifest, readings, training_tables
from duologue.store import tables as core

LAYOUT = """```
run.json           what was run, and how much of it is done
episodes/ scores/ calls/ units/ ...   a folder of Parquet files for each table
readings.parquet   throughput and load over time
job-error.log      why the latest job stopped, if an error stopped it
report.html        what duologue report wrote
prompts/           the templates that were used, by hash
journal/           replies of unfinished units; gone when the run is complete
people/ sheets/    people's ratings, and the keys of blinded sheets
surrogates/        what job: surrogate saved
adapter/           job: train's best adapter; adapters/ has each trial's
checkpoints/       the state of unfinished training trials
loss.svg           the training curves
```"""
SHARED_COLUMNS = {
    "unit_id": "The unit that wrote the row. A unit is one piece of work that is stored and "
    "retried as a whole, such as playing an episode or judging it. A play's id is its "
    "`episode_id`.",
    "episode_id": "Joins to `episodes`.",
    "task_id": "Joins to `tasks`.",
    "scenario_id": "The task's scenario.",
    "repeat": "Which of the `repeats`, from 0.",
    "seat": "Counts from 0.",
    "turn": "Counts from 0.",
    "error": "What failed, in words. Null if nothing did.",
}
TASKS = (
    "One row for each task. **Its texts hold what only the judge may see**, so never paste them "
    "into a player's prompt."
)
GROUPS = {
    also: "Controllers",
    toma: "Lookahead and search",
    omega: "SOTOPIA-Ω",
    labels: "Labels",
    training_tables: "Training",
}


def page() -> Iterator[str]:
    yield "# Run folders and tables"
    yield "[Resume a run and read its tables](../how-to/runs.md) shows how to open these."
    yield LAYOUT
    yield "## `run.json`"
    yield _of_struct(manifest.Manifest, "Key")
    yield "## Columns that many tables have"
    yield table(("Column", "Meaning"), ((f"`{k}`", v) for k, v in SHARED_COLUMNS.items()))
    yield "## Episodes and calls"
    schemas = core.unit_tables()
    yield from _tables(core, {name: schemas.pop(name) for name in core.CORE_TABLES})
    yield from _table(core, "tasks", TASKS, core.TASKS)
    for module, heading in GROUPS.items():
        yield f"## {heading}"
        yield from _tables(module, {name: schemas.pop(name) for name in _comments(module, schemas)})
    yield from (f"`{name}`: {MISSING}" for name in schemas)
    yield "## Exported training data"
    yield from _tables(export, {name: export.schema_of(name) for name in export._TEXT_COLUMNS})
    yield "## Other files"
    yield from _table(ratings, ratings.FILE, "One row for each rater's answer.", ratings._RATINGS)
    yield f"### `{readings.FILE}`"
    yield from paragraphs(readings.Reading.__doc__)
    yield _of_struct(readings.Reading, "Column")


def _of_struct(cls: type[Struct], header: str) -> str:
    fields = structs.fields(cls)
    rows = ((f"`{one.encode_name}`", member_doc(cls, one.name) or MISSING) for one in fields)
    return table((header, "Meaning"), rows)


def _tables(module: ModuleType, schemas: Mapping[str, pa.Schema]) -> Iterator[str]:
    comments = _comments(module, schemas)
    for name, schema in schemas.items():
        yield from _table(module, name, comments.get(name, MISSING), schema)


def _table(module: ModuleType, name: str, summary: str, schema: pa.Schema) -> Iterator[str]:
    yield f"### `{name}`"
    rows = dict(_columns(module, list(schema)))
    shared = ", ".join(f"`{column}`" for column, meaning in rows.items() if not meaning)
    yield summary + f" It has {shared} and these:" * bool(shared)
    yield table(("Column", "Meaning"), ((f"`{k}`", v) for k, v in rows.items() if v))


def _columns(
    module: ModuleType, fields: list[pa.Field], path: str = "", parent: str = ""
) -> Iterator[tuple[str, str]]:
    """Each column's dotted name and its meaning, which is empty for a shared one."""
    names = [field.name for field in fields]
    comments = _comments(core, names) | _comments(module, names)
    for field in fields:
        if f"`{field.name}`" in parent:
            continue
        meaning = comments.get(field.name, "" if field.name in SHARED_COLUMNS else MISSING)
        yield path + field.name, meaning
        item = field.type.value_type if pa.types.is_list(field.type) else field.type
        if pa.types.is_struct(item) and "as in `" not in meaning:
            yield from _columns(module, list(item), f"{path}{field.name}.", meaning)


def _comments(module: ModuleType, names: Collection[str]) -> dict[str, str]:
    """From the dicts that these names were joined from. Where two would fit, the larger counts."""
    parts = sorted((one for one in _dicts(module) if one.keys() <= set(names)), key=len)
    return {name: comment for part in parts for name, comment in part.items() if comment}


@cache
def _dicts(module: ModuleType) -> list[dict[str, str]]:
    """For each dict that the source writes out, the comment above each of its keys."""
    source = inspect.getsource(module)
    lines = [line.strip() for line in source.splitlines()]

    def above(number: int) -> str:
        line = lines[number - 2]
        return f"{above(number - 1)}{line[2:]}" if line.startswith("#:") else ""

    def comment(key: ast.Constant) -> str:
        starts_line = lines[key.lineno - 1].startswith(f'"{key.value!s}"')
        return above(key.lineno).strip() if starts_line else ""

    return [
        {str(key.value): comment(key) for key in node.keys if isinstance(key, ast.Constant)}
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Dict)
    ]
