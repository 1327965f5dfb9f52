import json
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import yaml

from duologue.config.loading import load_config
from duologue.errors import InputError
from duologue.jobs.serve.client_config import ClientConfig
from duologue.jobs.serve.job import KEY_VARIABLE, serve
from duologue.jobs.serve.models import read_jobs, read_jobs_leniently, served_models
from duologue.store.adapter import CONFIG, WEIGHTS, read_adapter

URL = "http://127.0.0.1:8000/v1"
MODELS = {
    "m": {"backend": "vllm", "model": "org/base", "price": {"prompt": 1, "completion": 2}},
    "far": {"backend": "openai", "model": "far", "base_url": URL},
}


@pytest.fixture
def adapter(tmp_path):
    peft = {"peft_type": "LORA", "base_model_name_or_path": "org/base"}
    (tmp_path / CONFIG).write_text(json.dumps(peft))
    (tmp_path / WEIGHTS).write_text("weights")
    return str(tmp_path)


def client_for(keys):
    served = served_models(read_jobs_leniently(keys, ()))
    client = ClientConfig(served, {"base_url": URL}, dict.fromkeys(served.config.models, 7))
    return client, client.overrides(partial(read_jobs, keys))


def test_the_overrides_and_the_lines_lead_each_policy_to_its_own_weights(adapter):
    policies = {"base": {"model": "m"}, "tuned": {"model": "m", "adapter": adapter}}
    keys = {"models": MODELS, "policies": policies, "grid": {"policies.*.temperature": [0, 1]}}
    client, overrides = client_for(keys)
    later = load_config(keys, overrides)
    id = read_adapter(adapter).id
    assert [later.models[policy.model].model for policy in later.policies.values()] == (
        ["org/base"] * 2 + [f"org/base+{id}"] * 2
    )
    assert (later.models["m"].max_seats, later.models["m"].price.completion) == (7, 2)
    written = load_config(yaml.safe_load(client.lines()) | {"policies": {"p": {"model": "m"}}})
    assert written.models == {name: one for name, one in later.models.items() if name != "far"}
    assert [probe.sampling.adapter for probe in client.served.demand.samples] == [None, id]


def test_an_expert_s_helpers_stay_on_the_base(adapter):
    corpus = {"expert": {"model": "m", "adapter": adapter}}
    keys = {"job": "corpus", "models": MODELS, "corpus": corpus}
    cast = load_config(keys, client_for(keys)[1]).corpus.players()
    assert (cast.rater.model, cast.restyler.model) == ("m", "m")
    assert cast.expert.model.startswith("m-")


def test_a_list_of_models_is_enough_and_twins_go_by_their_own_names():
    twins = {"old": {"model": "org/base", "revision": "v1"}, "new": {"model": "org/base"}}
    client, overrides = client_for({"models": twins})
    assert [one["model"] for one in client.sections()["models"].values()] == ["old", "new"]
    assert not client.served.embeds
    assert overrides is None


@pytest.mark.parametrize(
    ("keys", "is_served"),
    [
        ({"policies": {"p": {"model": "m", "controller": {"kind": "also", "evaluator": "m"}}}}, 1),
        ({"embedder": "org/own"}, 1),
        ({"embedder": {"backend": "openai", "model": "e", "base_url": URL}}, 0),
        ({}, 0),
    ],
)
def test_the_embedder_is_served_if_it_is_used_or_named(keys, is_served):
    keys = {"models": {"m": MODELS["m"]}, **keys}
    client, overrides = client_for(keys)
    assert ("embedder" in client.sections()) == is_served
    assert any(override.startswith("embedder=") for override in overrides) == is_served


def test_no_overrides_are_given_where_a_stage_would_undo_them():
    own = {"models": {"m": MODELS["m"]}}
    assert client_for(own | {"stages": {"one": {}, "two": {"seed": 1}}})[1]
    assert client_for({"stages": {"one": own}})[1] is None


def test_mistakes_are_found_before_ray_starts(adapter, tmp_path, monkeypatch):
    monkeypatch.setattr("duologue.jobs.serve.job.ready_models", None)
    monkeypatch.delenv(KEY_VARIABLE, raising=False)
    path = tmp_path / "job.yaml"
    path.write_text(yaml.safe_dump({"models": MODELS, "policies": {"p": {"model": "m"}}}))

    def refusal(*overrides, host="127.0.0.1", port=0):
        with pytest.raises(InputError) as raised:
            serve(str(path), overrides, host, port)
        return str(raised.value)

    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert "--port: cannot listen" in refusal(port=busy.getsockname()[1])
    assert f"needs a key. Set one with export {KEY_VARIABLE}" in refusal(host="0.0.0.0")
    assert "Did you mean 'replicas'" in refusal("models.m.replica=2")
    assert "job.yaml: models: Nothing to serve" in refusal("models.m=null", "policies.p.model=far")
    assert "Differs between stages" in refusal("grid={models.m.replicas: [1, 2]}")
    other_base = ("models.m.model=org/other", f"policies.p.adapter={adapter}")
    assert "was trained with model org/base" in refusal(*other_base)
    monkeypatch.setenv(KEY_VARIABLE, "short")
    assert "at least 20" in refusal()


@pytest.mark.slow
def test_a_job_runs_through_a_server_on_a_cluster_and_its_counters_are_scraped(tmp_path):
    command = [sys.executable, "-m", "tests.helpers.served_cluster", str(tmp_path)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    seen = json.loads(done.stdout.splitlines()[-1])

    assert seen["served_rows"] == seen["direct_rows"] != []
    assert set(seen["replicas_of_each_episode"]) == {1}
    assert seen["num_replicas_used"] == 2
    assert (seen["gpus_while_serving"], seen["gpus_after"], seen["exit_status"]) == (0, 2, 130)
    assert seen["applications_after"] == []

    assert seen["metrics"] == {
        "units_planned play": 3,
        "units_ok play": 3,
        "units_failed play": 0,
        "units_in_flight play": 0,
        "units_planned judge:judge": 3,
        "units_ok judge:judge": 1,
        "units_failed judge:judge": 1,
        "units_in_flight judge:judge": 1,
        "calls_total agent": 7,
        "rejected_replies_total agent": 1,
        "prompt_tokens_total agent": 49,
        "completion_tokens_total agent": 21,
        "calls_total judge": 2,
        "prompt_tokens_total judge": 7,
        "completion_tokens_total judge": 3,
    }
