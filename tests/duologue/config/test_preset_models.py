"""Which models the presets use, and how an override reaches them."""

from functools import cache

import pytest

from duologue.config.loading import load, preset_names, read_extended
from duologue.config.schema import Config
from duologue.errors import InputError

RETIRED = {
    "google/gemini-2.0-flash-lite-001",
    "gpt-5-mini",
    "gpt-3.5-turbo",
    "gpt-4-0613",
    "mosaicml/mpt-30b-chat",
}


@cache
def jobs_of(preset, *overrides):
    loaded = load(preset, ["out=unused", *overrides])
    return (
        [loaded] if isinstance(loaded, Config) else [one.config for one in loaded.stages.values()]
    )


def models_of(preset, *overrides):
    return {one.model for job in jobs_of(preset, *overrides) for one in job.models.values()}


@pytest.mark.parametrize("preset", sorted({*preset_names()} - {"laptop"}))  # It is only a base.
def test_one_override_replaces_a_model_in_every_stage_and_alias(preset):
    """Only an entry that a preset writes out is overridden, and no two of those are one model."""
    written = {
        name: entry["model"]
        for name, entry in read_extended(preset).get("models", {}).items()
        if not entry["model"].startswith("${")
    }
    overrides = [f"models.{name}.model=new-{name}" for name in written]
    assert models_of(preset, *overrides) == {f"new-{name}" for name in written}
    used = {name for job in jobs_of(preset, *overrides) for _, name in job.model_users()}
    models = [written[name] for name in used & written.keys()]
    assert len(set(models)) == len(models)
    assert not models_of(preset) & RETIRED


@pytest.mark.parametrize("size", ["1-gpu", "16-gpus", "64-gpus"])
def test_a_stage_that_resizes_a_model_keeps_its_revision_and_chat_template(size):
    overrides = ("models.target.revision=r", "models.target.chat_template_kwargs={thinks: false}")
    for job in jobs_of(f"toma/{size}", *overrides):
        target = job.models["target"]
        assert (target.revision, target.chat_template_kwargs) == ("r", {"thinks": False})


def test_alsos_player_and_evaluator_can_still_be_changed_apart():
    (job,) = jobs_of("also/main", "models.deepseek.model=other")
    assert job.models["agent"].model == "deepseek/deepseek-v3.2"


def test_a_substitute_goes_by_its_own_name():
    (job,) = jobs_of("sotopia-matrix")
    playing = {
        one.name: job.models[one.model].model for pair in job.paired_policies() for one in pair
    }
    assert playing == {
        "terra": "gpt-6.1-terra",
        "luna": "gpt-6-luna",
        "llama-2": "meta-llama/Llama-2-70b-chat-hf",
        "qwen-32b": "Qwen/Qwen2.5-32B-Instruct",
    }
    assert job.judge[0].label == "terra"
    assert ("dsi", "luna") in jobs_of("omega/pipeline")[-1].pairings
    (varied,) = jobs_of("sotopia-matrix", "grid={policies.gpt-4.model: [gpt-4, mpt]}")
    assert list(varied.policies)[:2] == ["terra+model-terra", "terra+model-qwen-32b"]


@pytest.mark.parametrize("name", ["gpt-3.5", "luna"])
def test_an_override_reaches_a_substitute_by_either_name(name):
    overrides = (f"models.{name}.max_concurrency=9", f"policies.{name}.max_tokens=7")
    job = jobs_of("omega/pipeline", *overrides)[-1]
    luna = job.models["luna"]
    assert (luna.model, luna.max_concurrency, job.policies["luna"].max_tokens) == (
        "gpt-6-luna",
        9,
        7,
    )
    assert luna.extra_body == {"reasoning_effort": "none"}

    other = jobs_of("omega/pipeline", f"models.{name}.model=other")[-1].models[name]
    assert (other.model, other.extra_body) == ("other", {})


@pytest.mark.parametrize(
    "override",
    [
        "substitutes=null",
        "substitutes.terra=null",
        "models.gpt-5-mini.base_url=http://localhost/v1",
    ],
)
def test_the_original_comes_back_under_its_name(override):
    (job,) = jobs_of("toma/base", override)
    assert job.judge[0].label == job.models[job.judge[0].model].model == "gpt-5-mini"


@pytest.mark.parametrize("override", ["substitutes=3", "substitutes.terra=x", "substitutes.a.b=1"])
def test_a_malformed_substitute_is_refused(override):
    with pytest.raises(InputError, match=r"toma/base.*substitutes.*Should"):
        load("toma/base", [override])
