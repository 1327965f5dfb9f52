"""Expands a config's plain data into one job, or into the stages of a pipeline or a grid.

A grid over a policy's setting stays within a run. Any other has a run folder for each value, in
each stage that the value reaches.
"""

import re
from collections.abc import Sequence
from itertools import product
from typing import Any

from duologue import registry
from duologue.config.axes import Axis, cells_of, flat_grid, read_axes, refuse_overrides, set_value
from duologue.config.overrides import plain
from duologue.config.pipeline import (
    SHARED_KEYS,
    Pipeline,
    PipelineConfig,
    Stage,
    overlay,
    stage_inputs,
    stage_keys,
    stage_of,
    stages_by_name,
)
from duologue.config.references import resolved
from duologue.config.schema import Config, validate_config
from duologue.config.variants import path_in, with_variants
from duologue.errors import InputError, suggest
from duologue.store.folder import join_path
from duologue.validation import validate

Keys = dict[str, Any]


def expand(data: Keys, overrides: Sequence[str], origin: str) -> Config | Pipeline:
    grid = flat_grid(data.get("grid"), (), origin)
    if data.get("stages") is not None:
        data["stages"] = stages_by_name(data["stages"], origin)
        for name, stage in data["stages"].items():
            grid = flat_grid(stage.pop("grid", None), ("stages", name), origin) | grid
    data["grid"], axes = grid, read_axes(grid, origin)
    refuse_overrides(axes, overrides, origin)
    if data.get("stages") is None:
        data.pop("stages", None)
        if all(axis.policy_key for axis in axes):
            keys = resolved(data, origin)
            axes = read_axes(keys.pop("grid", None), origin)
            return validate_config(_varied({"": keys}, axes, origin)[""], origin)
        job = data.pop("job", None) or "episodes"
        kind = registry.kind_named(job, origin)
        is_in_place = kind.works_in_place and not data.get("source")
        data["stages"] = {"episodes" if is_in_place else kind.name: {"job": job}}
    return _Grid(data, origin).pipeline()


class _Grid:
    def __init__(self, data: Keys, origin: str) -> None:
        self._data, self._origin = data, origin
        self._out = str(resolved(data, origin, only="out")["out"])
        every = read_axes(data.get("grid"), origin)
        for key in (axis.key for axis in every if axis.key.startswith("stages.")):
            if (name := key.split(".")[1]) not in data["stages"]:
                raise InputError(
                    f"{origin}: grid.{key}: No such stage. {suggest(name, data['stages'])}"
                )
        self._axes = [axis for axis in every if not axis.policy_key]
        self._cells = cells_of(self._axes, origin)

    def pipeline(self) -> Pipeline:
        origin, axes_of = self._origin, self._axes_by_stage()
        stages: dict[str, Stage] = {}
        for cell in self._cells:
            names = {
                stage: stage + "".join(cell[index] for index in sorted(indices))
                for stage, indices in axes_of.items()
            }
            data, keys = self._resolve(self._axes, cell, names)
            for stage, inputs in stage_inputs(keys, origin).items():
                if (name := names[stage]) not in stages:
                    config = validate_config(keys[stage], f"{origin}: stage {name}")
                    stages[name] = Stage(config, frozenset(names[one] for one in inputs))
        own = {key: data[key] for key in PipelineConfig.model_fields if key in data}
        settings, order = validate(PipelineConfig, own, origin), list(axes_of)
        in_order = sorted(stages, key=lambda name: order.index(stage_of(name)))
        pipeline = Pipeline(
            settings.out, {name: stages[name] for name in in_order}, settings.max_failed
        )
        _check_judges_and_budget(pipeline, self._axes, origin)
        return pipeline

    def _resolve(
        self, varied: Sequence[Axis], cell: Sequence[str], names: dict[str, str]
    ) -> tuple[Keys, dict[str, Keys]]:
        """One cell's data, and its stages' keys, with each stage writing to the folder named."""
        data, origin = plain(self._data), self._origin
        for axis, value in zip(varied, cell, strict=True):
            _inherit(data, axis.key)
            set_value(data, axis.key, axis, value, origin)
        for stage, name in names.items():
            data["stages"][stage]["out"] = join_path(self._out.replace("${", "\\${"), name)
        data = resolved(data, origin) if "${" in str(data) else plain(data)  # OmegaConf is slow.
        # The other keys still decide the variants' names. Their values would only take time.
        grid = data.pop("grid") | {axis.key: [None] for axis in varied}
        axes = [axis for axis in read_axes(grid, origin) if axis.policy_key]
        return data, _varied(stage_keys(data, origin), axes, origin)

    def _axes_by_stage(self) -> dict[str, set[int]]:
        """For each stage, the axes that change its keys or its inputs."""
        base_names = {name: name for name in self._data["stages"]}
        axes_of: dict[str, set[int]] = {name: set() for name in base_names}
        if not self._axes:
            return axes_of
        axes = [axis.widened() for axis in self._axes]
        cells = list(product(*(axis.values for axis in axes)))
        keys = {cell: self._resolve(axes, cell, base_names)[1] for cell in cells}
        inputs = [stage_inputs(stages, self._origin) for stages in keys.values()]
        for stage, indices in axes_of.items():
            for index, first in enumerate(cells[0]):
                if any(
                    stages[stage] != keys[(*cell[:index], first, *cell[index + 1 :])][stage]
                    for cell, stages in keys.items()
                ):
                    indices.add(index)
            indices.update(*(axes_of[one] for some in inputs for one in some[stage]))
        for index, axis in enumerate(self._axes):
            if not any(index in some for some in axes_of.values()):
                raise InputError(
                    f"{self._origin}: grid.{axis.key}: No job reads it. If a stage sets it "
                    "itself, vary it there, as stages.NAME.KEY."
                )
        return axes_of


def _inherit(data: Keys, key: str) -> None:
    """Copies a shared section into the stage that varies it, whose entry would replace it whole."""
    if found := re.match(r"stages\.([^.]+)\.([^.]+)\.", key):
        stage, section = data["stages"][found[1]], found[2]
        if section in data:
            stage[section] = plain(overlay(data, stage)[section])


def _varied(stages: dict[str, Keys], axes: Sequence[Axis], origin: str) -> dict[str, Keys]:
    """Each job of episodes with the variants of its policies."""
    varied, unused = dict(stages), {axis.key for axis in axes}
    for name, keys in stages.items():
        policies = keys.get("policies")
        if registry.kind_named(keys.get("job"), origin).reads_policies and isinstance(
            policies, dict
        ):
            own = [one for one in axes if one.policy_key and one.policy_key[0] in (None, name)]
            varied[name] = with_variants(keys, own, origin)
            unused -= {
                axis.key
                for axis in own
                if any(
                    path_in(str(one), axis, policies)
                    for one in policies
                    if policies[one] is not None
                )
            }
    if unused:
        raise InputError(
            f"{origin}: grid.{min(unused)}: Names no policy that plays. Add it under policies."
        )
    return varied


def _check_judges_and_budget(pipeline: Pipeline, axes: Sequence[Axis], origin: str) -> None:
    for axis in axes:
        found = re.match(r"(?:stages\.([^.]+)\.)?(judge|metrics)\b", axis.key)
        stages = pipeline.stages.items()
        if found and all(
            one.config.job == "episodes"
            for name, one in stages
            if found[1] in (None, stage_of(name))
        ):
            raise InputError(
                f"{origin}: grid.{axis.key}: Would play every episode again for each value. List "
                "several judges under judge instead."
            )
    batches = pipeline.batches()
    for stage in (stage_of(batch[0]) for batch in batches):
        own = [pipeline.stages[batch[0]].config for batch in batches if stage_of(batch[0]) == stage]
        if len(own) > 1 and any(one.budget.tokens or one.budget.money for one in own):
            keys = ", ".join(sorted(SHARED_KEYS - {"job"}))
            raise InputError(
                f"{origin}: budget: Cells that differ in one of {keys} run apart, and cannot "
                "share it. Remove it, or vary a policy's model instead."
            )
