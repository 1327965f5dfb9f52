"""A config with `stages`: several jobs in order, which share its other keys."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from duologue import registry
from duologue.config.schema import Config
from duologue.errors import InputError
from duologue.validation import Checked, Number, Text

# What one set of models and actors is started with.
SHARED_KEYS = {
    "job",
    "engine",
    "models",
    "embedder",
    "prompts",
    "max_tries",
    "concurrency",
    "budget",
    "cluster",
}


class PipelineConfig(Checked):
    out: Text
    stages: dict[str, Any]
    max_failed: Annotated[Number, Field(ge=0, le=1)] = 0.05


class Stage(NamedTuple):
    """One job of a pipeline."""

    config: Config
    # The earlier stages whose outputs it names.
    inputs: frozenset[str]


class Pipeline(NamedTuple):
    """Jobs that run in order, each in a folder under `out`."""

    out: str
    stages: dict[str, Stage]
    max_failed: float

    def users_of(self, name: str) -> list[Config]:
        return [stage.config for stage in self.stages.values() if name in stage.inputs]

    def batches(self) -> list[list[str]]:
        """The stages' names in order, with the cells that can share models and actors together."""
        batches: dict[tuple[str, str], list[str]] = {}
        for name, (config, _) in self.stages.items():
            shared = config.model_dump_json(include=SHARED_KEYS)
            batches.setdefault((stage_of(name), shared), []).append(name)
        return list(batches.values())


def stage_of(cell: str) -> str:
    return cell.partition("+")[0]


def overlay(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """Sections are joined one level deep, so a model or a policy is replaced as a whole."""
    joined = {
        key: base[key] | value
        for key, value in own.items()
        if isinstance(value, dict)
        and isinstance(base.get(key), dict)
        and value.get("backend", base[key].get("backend")) == base[key].get("backend")
    }
    return base | own | joined


def stages_by_name(stages: Any, origin: str) -> dict[str, dict[str, Any]]:
    """From a mapping, or a list of stages that each have a `name`. One set to null is left out."""
    if isinstance(stages, list) and all(isinstance(one, dict) and "name" in one for one in stages):
        named = {str(one["name"]): {k: v for k, v in one.items() if k != "name"} for one in stages}
        if len(named) < len(stages):
            raise InputError(f"{origin}: stages: Two have one name. Give each its own.")
        stages = named
    stages = (
        {k: v for k, v in stages.items() if v is not None} if isinstance(stages, dict) else None
    )
    if not stages:
        raise InputError(f"{origin}: stages: Should map each stage's name to its keys.")
    for name, stage in stages.items():
        if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name)):
            raise InputError(
                f"{origin}: stages: A name is a letter, then up to 63 letters, digits, _ and -."
            )
        if not isinstance(stage, dict):
            raise InputError(f"{origin}: stages.{name}: Should be a mapping of keys to values.")
        if "out" in stage:
            raise InputError(
                f"{origin}: stages.{name}.out: A stage writes to OUT/{name}. Remove it."
            )
    return stages


def job_of(name: str, own: dict[str, Any]) -> Any:
    """Without `job`, a stage is of the kind whose section or name it has."""
    built_in = registry.built_in_kinds().items()
    sections = (key for key, kind in built_in if kind.Settings and not kind.section)
    return own.get("job") or next((one for one in sections if one in (*own, name)), "episodes")


def stage_keys(data: dict[str, Any], origin: str) -> dict[str, dict[str, Any]]:
    """Each stage's own keys, over those that the stages share."""
    if data.get("job"):
        raise InputError(f"{origin}: job: Does nothing beside stages. Move it into a stage.")
    common = {key: value for key, value in data.items() if key not in PipelineConfig.model_fields}
    built_in = registry.built_in_kinds()
    jobs = {name: job_of(name, own) for name, own in data["stages"].items()}
    kinds = {
        name: registry.kind_named(job, f"{origin}: stage {name}") for name, job in jobs.items()
    }
    of_one_kind = {
        one.section_key() for one in (*built_in.values(), *kinds.values()) if one.Settings
    }
    stages = {}
    for name, own in data["stages"].items():
        kind = kinds[name]
        unread = of_one_kind - {kind.section_key()}
        unread |= set() if kind.shares_budget(overlay(common, own)) else {"budget"}
        shared = {key: value for key, value in common.items() if key not in unread}
        stages[name] = overlay(shared, own) | {"job": jobs[name]}
    return stages


def stage_inputs(stages: dict[str, dict[str, Any]], origin: str) -> dict[str, frozenset[str]]:
    """For each stage, those whose outputs it names."""
    inputs: dict[str, frozenset[str]] = {}
    for name, keys in stages.items():
        texts = set(_texts({key: value for key, value in keys.items() if key != "out"}))
        named = frozenset(
            other
            for other, stage in stages.items()
            if any(f"{text}/".startswith(f"{stage['out']}/") for text in texts)
        )
        if later := sorted(named - inputs.keys()):
            raise InputError(
                f"{origin}: stages.{name}: Names the output of {later[0]}, which does not come "
                "before it. Reorder them."
            )
        inputs[name] = named
    return inputs


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
