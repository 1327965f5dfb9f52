"""What each stage of a cluster preset puts on the GPUs, without the data that planning needs."""

import re
from typing import NamedTuple

from duologue.cluster.capacity import Gpu
from duologue.config.loading import load, preset_names
from duologue.config.models import EndpointModel
from duologue.config.schema import Config
from duologue.jobs.running.models import EMBEDDER, SURROGATE, section_of

GPUS_PER_NODE = 8
SIZES = {
    name: int(found[1]) for name in preset_names() if (found := re.search(r"/(\d+)-gpu", name))
}


class Stage(NamedTuple):
    config: Config
    hosted: dict
    with_adapters: set


def gpus_of(num_gpus):
    return [Gpu(None, node=str(index // GPUS_PER_NODE)) for index in range(num_gpus)]


def stages_of(preset, *overrides):
    """Those that host a model or train one."""
    loaded = load(preset, overrides)
    is_one_job = isinstance(loaded, Config)
    configs = (
        {"episodes": loaded} if is_one_job else {k: v.config for k, v in loaded.stages.items()}
    )
    stages = {name: _stage(config) for name, config in configs.items()}
    return {name: one for name, one in stages.items() if one.hosted or one.config.train}


def _stage(config):
    plays = config.job == "episodes"
    sections = ("policies", "judge", "metrics") if plays else config.job
    used = [
        name
        for key, name in config.model_users()
        if key.startswith(sections) and key != "train.model"
    ]
    hosted = {
        section_of(name): config.models[name]
        for name in used
        if not isinstance(config.models[name], EndpointModel)
    }
    policies = config.policies.values() if plays else ()
    if any(one.controller and one.controller.kind == "also" for one in policies):
        hosted |= {EMBEDDER: config.embedder, SURROGATE: config.cluster.surrogate}
    elif plays and any(judge.uses_embedder for judge in config.judges()):
        hosted[EMBEDDER] = config.embedder
    return Stage(config, hosted, {section_of(one.model) for one in policies if one.adapter})
