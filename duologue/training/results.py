"""What a training run keeps in its folder: checkpoints, adapters and the rows of its tables."""

import time
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from typing import Any

import msgspec
import polars as pl
import pyarrow as pa

from duologue.errors import InputError
from duologue.store import adapter
from duologue.store.adapter import AdapterRecord
from duologue.store.folder import Folder
from duologue.store.parts import PartWriter
from duologue.store.snapshot import Snapshot, damaged
from duologue.store.tables import unit_tables
from duologue.training.examples import Examples
from duologue.training.trial import Checkpoint, Ended, Files, Rewarded, Scored, Trial

CHECKPOINTS, ADAPTERS = "checkpoints", "adapters"
METRICS = {"loss": "held_out_loss", "reward": "score", "conversation": "score", "none": None}
# The config comes last, since it is what marks a folder as an adapter.
_ADAPTER_FILES = (adapter.WEIGHTS, adapter.RECORD, adapter.CONFIG)


def save_checkpoint(folder: Folder, trial: Trial, checkpoint: Checkpoint) -> None:
    """As one file, which replaces the last one whole."""
    folder.write(_checkpoint_name(trial), msgspec.msgpack.encode(checkpoint))


def load_checkpoint(folder: Folder, trial: Trial) -> Checkpoint | None:
    if not folder.exists(name := _checkpoint_name(trial)):
        return None
    try:
        return msgspec.msgpack.decode(folder.read(name), type=Checkpoint)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(
            f"{folder.label}/{name} is damaged ({error}). Delete it to start that trial again."
        ) from None


def delete_checkpoint(folder: Folder, trial: Trial) -> None:
    folder.delete(_checkpoint_name(trial))
    folder.delete_directory(_journal_name(trial))
    if not folder.names(CHECKPOINTS):
        folder.delete_directory(CHECKPOINTS)


def _checkpoint_name(trial: Trial) -> str:
    return f"{CHECKPOINTS}/{trial.point.name}.msgpack"


def _journal_name(trial: Trial) -> str:
    return f"{CHECKPOINTS}/{trial.point.name}"


def append_to_journal(folder: Folder, trial: Trial, scored: Scored) -> None:
    """Calls are paid for, so they are stored at once, and not only with the next checkpoint."""
    name = f"{_journal_name(trial)}/{scored.step:09d}-{time.time_ns()}.msgpack"
    folder.write(name, msgspec.msgpack.encode(scored))


def read_journal(folder: Folder, trial: Trial, after_step: int = -1) -> Iterator[Scored]:
    """In the order of their steps, and then of their writing."""
    for name in folder.names(directory := _journal_name(trial)):
        try:
            if int(name.partition("-")[0]) > after_step:
                yield msgspec.msgpack.decode(folder.read(f"{directory}/{name}"), type=Scored)
        except (msgspec.DecodeError, ValueError) as error:
            raise InputError(
                f"{folder.label}/{directory}/{name} is damaged ({error}). Delete it to go on."
            ) from None


def _rewards(journal: Iterable[Scored]) -> Iterator[list[Rewarded]]:
    for _, of_step in groupby(journal, lambda one: one.step):
        yield from {one.place: one.rewards for one in of_step}.values()


def store_trial(
    folder: Folder, trial: Trial, ended: Ended, examples: Examples, record: AdapterRecord
) -> None:
    """The adapter, then the rows that make the trial count. Only then does its checkpoint go."""
    name, progress = trial.point.name, ended.progress
    row = _trial_row(trial, ended, examples)
    if not ended.error:
        described = msgspec.structs.replace(record, training=record.training | row)
        files = {adapter.RECORD: msgspec.json.format(msgspec.json.encode(described)) + b"\n"}
        _write_adapter(folder, f"{ADAPTERS}/{name}", ended.best_adapter | files)
    earlier = Snapshot(folder).units.filter(unit_id=trial.id).rows(named=True)
    unit = {
        "kind": trial.kind,
        "status": row["status"],
        "reason": ended.stop_reason if ended.error else None,
        "error": ended.error,
        "earlier_errors": [
            error
            for one in earlier
            for error in (*one["earlier_errors"], f"{one['reason']}: {one['error']}")
        ],
    }
    calls = (one.calls for one in read_journal(folder, trial))
    tables: dict[str, Iterable[Any]] = {
        "trials": [[row]],
        "losses": [progress.steps],
        "calls": chain([progress.calls], calls),
        "rewards": _rewards(read_journal(folder, trial)),
        "units": [[unit]],
    }

    def pieces(table: str) -> Iterator[pa.Table]:
        for rows in tables[table]:
            own = [one | {"trial": name, "unit_id": trial.id} for one in msgspec.to_builtins(rows)]
            yield pa.Table.from_pylist(own, unit_tables()[table])

    PartWriter(folder).commit({table: pieces(table) for table in tables})
    delete_checkpoint(folder, trial)


def _trial_row(trial: Trial, ended: Ended, examples: Examples) -> dict[str, Any]:
    steps, best = ended.progress.steps, None if ended.error else ended.progress.best
    return {
        "trial": trial.point.name,
        **trial.point._asdict(),
        "status": "failed" if ended.error else "ok",
        "stop_reason": ended.stop_reason,
        "error": ended.error,
        "num_steps": steps[-1].step if steps else 0,
        "planned_steps": ended.progress.planned_steps,
        "metric": METRICS[trial.config.validation.kind],
        "initial_value": steps[0].value if steps else None,
        "best_value": best.value if best else None,
        "best_step": best.step if best else None,
        "num_examples": len(examples.training),
        "num_held_out": len(examples.held_out),
        "num_too_long": examples.num_too_long,
    }


def ranked_trials(snapshot: Snapshot) -> pl.DataFrame:
    """The best first, and the failed last. A tie goes to the smaller adapter."""
    value = pl.col("best_value")
    cost = pl.when(metric="score").then(-value).otherwise(value)
    order = (pl.col("status") != "ok", cost, "rank", "alpha", "learning_rate")
    return snapshot.scan("trials").sort(order).collect()


def export_adapter(folder: Folder, trial_name: str) -> None:
    directory = f"{ADAPTERS}/{trial_name}"
    files = _read_adapter(folder, directory)
    if len(files) < len(_ADAPTER_FILES):
        raise damaged(folder, directory, "a file is missing")
    if _read_adapter(folder, adapter.DIRECTORY) != files:
        _write_adapter(folder, adapter.DIRECTORY, files)


def _read_adapter(folder: Folder, directory: str) -> Files:
    paths = {name: f"{directory}/{name}" for name in _ADAPTER_FILES}
    return {name: folder.read(path) for name, path in paths.items() if folder.exists(path)}


def _write_adapter(folder: Folder, directory: str, files: Files) -> None:
    folder.delete(f"{directory}/{adapter.CONFIG}")
    for name in _ADAPTER_FILES:
        folder.write(f"{directory}/{name}", files[name])
