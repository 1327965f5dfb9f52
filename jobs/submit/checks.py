"""Reads a config for a cluster, and checks here all that needs neither its files nor its keys."""

import re
import tempfile
from collections.abc import Sequence
from typing import Any

from duologue.config.loading import read_extended
from duologue.config.overrides import overridden
from duologue.config.pipeline import Pipeline, stages_by_name
from duologue.config.references import resolved
from duologue.config.schema import Config
from duologue.data.selection import select_tasks
from duologue.errors import InputError
from duologue.jobs.launch import PLANNERS
from duologue.jobs.pipeline.checks import check_wiring
from duologue.jobs.running.cell import Cell
from duologue.jobs.submit.inputs import RUN, WEIGHTS, named_paths
from duologue.jobs.submit.upload import Upload, with_texts
from duologue.prompts import Prompts
from duologue.store.manifest import for_record
from duologue.training.chats import read_training_data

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


def check_here(config: Config, loaded: Config | Pipeline, upload: Upload) -> None:
    if config.cluster.address not in (None, "auto"):
        raise InputError("cluster.address: A submitted job runs where --address says. Remove it.")
    if isinstance(loaded, Pipeline):
        check_wiring(config, loaded)
    unseen = {
        one.key
        for one in named_paths(config)
        if one.kind is RUN or (one.kind is not WEIGHTS and upload.is_on_cluster(one))
    }
    if not unseen and config.job in ("episodes", "lookahead", "corpus", "scenarios"):
        with tempfile.TemporaryDirectory(prefix="duologue-check-") as empty:
            rehearsal = config.model_copy(update={"out": empty})
            Cell(rehearsal, PLANNERS[config.job], lambda: None, lambda _: None)
        return
    if "prompts" not in unseen:
        Prompts.load(config.prompts)
    if config.job in ("episodes", "corpus") and not unseen & {"tasks.source", "tasks.split"}:
        select_tasks(config.tasks, config.seed)
    if config.job == "train" and config.train and "train.data" not in unseen:
        read_training_data(config.train.data)
