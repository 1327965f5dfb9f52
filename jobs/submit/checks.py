"""Reads a config for a cluster, and checks here all that needs neither its files nor its keys."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

from duologue.config.loading import naming, read_extended
from duologue.config.overrides import overridden
from duologue.config.paths import RUN_FOLDER, WEIGHTS
from duologue.config.pipeline import Pipeline, stages_by_name
from duologue.config.references import resolved
from duologue.config.schema import Config
from duologue.data.selection import select_tasks
from duologue.errors import InputError
from duologue.jobs.running.cell import Cell
from duologue.jobs.submit.inputs import named_paths
from duologue.jobs.submit.upload import Upload, with_texts
from duologue.kinds.base import JobKind
from duologue.logs import muted
from duologue.paths import is_within
from duologue.prompts import Prompts
from duologue.store.manifest import for_record

_FROM_ENVIRONMENT = re.compile(r"(?<!\\)\$\{oc\.env:[^{}]*\}")


def whole_config(source: str, overrides: Sequence[str]) -> dict[str, Any]:
    """Plain data that needs no other file. Only a secret is left to the cluster's environment."""

    def from_here(key: str, text: str) -> str:
        if for_record({key: text}) != {key: text}:
            return text
        return _FROM_ENVIRONMENT.sub(
            lambda found: str(resolved({key: found[0]}, source)[key]).replace("${", "\\${"), text
        )

    data = read_extended(source)
    if "stages" in data:
        data["stages"] = stages_by_name(data["stages"], source)
    return with_texts(overridden(data, overrides, source), from_here)


def jobs_in(loaded: Config | Pipeline) -> dict[str, Config]:
    """By what a message about each begins with."""
    if isinstance(loaded, Config):
        return {"": loaded}
    return {f"stages.{name}: ": stage.config for name, stage in loaded.stages.items()}


def check_here(jobs: Mapping[str, Config], upload: Upload, origin: str) -> None:
    """Plans each job that reads only files which are here, or earlier such jobs' output."""
    coming: dict[str, JobKind] = {}
    for prefix, config in jobs.items():
        with (
            naming(f"{origin}: {prefix}"),
            tempfile.TemporaryDirectory(prefix="duologue-check-") as empty,
        ):
            if config.engine == "inline":
                raise InputError("engine: inline would use only one process. Add engine=ray.")
            if config.cluster.address not in (None, "auto"):
                raise InputError(
                    "cluster.address: A submitted job runs where --address says. Remove it."
                )
            unseen = {
                one.key
                for one in named_paths(config)
                if (
                    one.kind is RUN_FOLDER
                    or (one.kind is not WEIGHTS and upload.is_on_cluster(one))
                )
                and not any(is_within(one.path, out) for out in coming)
            }
            if not unseen and not config.KIND.reads_a_run(config):
                with muted():
                    cell = Cell(config.model_copy(update={"out": empty}), coming=dict(coming))
                coming[config.out] = cell.job
                continue
            if "prompts" not in unseen:
                Prompts.load(config.prompts)
            tasks = config.tasks
            if "tasks" in config.model_fields_set and not (
                unseen & {"tasks.source", "tasks.split"} or upload.is_output(tasks.source)
            ):
                select_tasks(tasks, config.seed, game=config.game)
