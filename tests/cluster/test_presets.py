import math

import pytest

from duologue.cluster.capacity import num_workers
from duologue.cluster.waves import Placement
from duologue.config.models import VllmModel
from duologue.jobs.estimate.memory import Fit, Replica
from duologue.jobs.train.capacity import place_trials
from tests.helpers.architectures import PUBLISHED, write_model
from tests.helpers.presets import SIZES, gpus_of, stages_of

GPU_MEMORY_GB = 80
LARGEST_TARGET = "meta-llama/Llama-3.1-8B-Instruct"


def assert_memory_suffices(model, folder):
    local = model.model_copy(update={"model": write_model(folder, PUBLISHED[model.model])})
    assert Replica.of(local, GPU_MEMORY_GB).fit() is Fit.YES, model
    assert ("kv_cache_memory_bytes" in model.engine_kwargs) == (model.gpu_fraction < 1)


def recipe(train):
    """What decides an adapter, other than the data and the point of the grid."""
    factors = {"batch_size", "gradient_accumulation", "workers"}
    others = train.model_dump(exclude=factors | {"data", "gpu_fraction", "grid", "learning_rate"})
    return others, math.prod(getattr(train, key) for key in factors)


def test_each_paper_has_each_size():
    assert sorted((name.split("/")[0], size) for name, size in SIZES.items()) == [
        (paper, size) for paper in ("also", "omega", "toma") for size in (1, 16, 64)
    ]


@pytest.mark.parametrize(("preset", "num_gpus"), SIZES.items())
def test_each_stage_takes_all_the_gpus_in_one_wave(preset, num_gpus, tmp_path):
    gpus, paper = gpus_of(num_gpus), preset.split("/")[0]
    overrides = [f"models.target.model={LARGEST_TARGET}"] * (paper == "toma")
    for config, hosted, with_adapters in stages_of(preset, *overrides).values():
        placed = Placement(hosted, gpus, with_adapters)
        assert placed.fits(frozenset(hosted))
        taken = sum(share * num_workers(hosted[name]) for name, share in placed.shares.items())
        if train := config.train:
            trials = place_trials(train, hosted, gpus, 0, is_checked=True)
            taken += min(trials.num_at_once, len(train.points())) * train.workers * trials.gpus
            original = stages_of(f"{paper}/pipeline")["train"].config.train
            assert recipe(train) == recipe(original)
            assert original.points()[0] in train.points()
        assert taken == pytest.approx(num_gpus)
        if overrides:
            assert config.models["target"].model == LARGEST_TARGET
        for model in hosted.values():
            if isinstance(model, VllmModel):
                assert_memory_suffices(model, tmp_path)
        # Ray may put two shares on two GPUs, and leave too few whole ones for the others.
        assert num_gpus == 1 or set(placed.shares.values()) <= {0, 1}
