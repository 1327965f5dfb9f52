"""Steered jobs on real Ray and Serve, with the real surrogate."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from ray import serve
from typer.testing import CliRunner

import duologue
from duologue.config.loading import load_config
from duologue.errors import InputError
from duologue.jobs.cli import app
from duologue.jobs.running.cell import Cell
from duologue.methods.also.surrogate.saved import read_saved
from tests.helpers.faults import actor_process, at_requests
from tests.helpers.servers import ScriptedServer, prompt_of
from tests.helpers.steering import TINY, shared_samples
from tests.helpers.support import endpoint_config

pytestmark = pytest.mark.usefixtures("ray_cluster")

ALSO = {"kind": "also", "evaluator": "judge", "surrogate": TINY}


def steered_job(url, out, **controllers):
    policies = {name: {"model": "agent", "controller": one} for name, one in controllers.items()}
    embedder = {"backend": "openai", "model": "embedder", "base_url": url}
    return endpoint_config(
        url, out, tasks={"limit": 8}, max_turns=6, policies=policies, embedder=embedder
    )


@pytest.fixture(scope="module")
def trained(ray_cluster, tmp_path_factory):
    """Twin policies and three others. A controller and the surrogate were killed meanwhile."""
    out, sizes = tmp_path_factory.mktemp("trained"), {}

    def note_batches_and_kill():
        (name,) = (name for name in serve.status().applications if name.endswith("surrogate"))
        sizes.update(serve.get_app_handle(name).batch_sizes.remote().result())
        actor_process("SurrogateReplica").kill()

    with ScriptedServer() as server:
        server.script = at_requests(
            {150: lambda: actor_process("-controller-0").kill(), 280: note_batches_and_kill}
        )
        config = steered_job(
            server.url,
            out,
            also=ALSO,
            twin=ALSO,
            shared={"kind": "also", "evaluator": "judge", "shared": True},
            instinct={"kind": "instinct", "evaluator": "judge", "width": 4},
            opro={"kind": "opro", "evaluator": "judge", "optimiser": "agent", "population": 2},
        )
        duologue.run(config)
        sent = [prompt_of(body) for body in server.bodies if "messages" in body]
        server.script = lambda body: None
        fit = {"policies": ["also"], "surrogate": TINY}
        duologue.run(config | {"job": "surrogate", "fit": fit, "engine": "inline"})
        yield config, sent, sizes


def test_every_step_is_stored_and_no_death_changes_one(trained):
    config, _, sizes = trained
    run = duologue.open_run(config["out"])
    steps = pl.read_parquet(f"{config['out']}/steps").join(run.episodes, on="episode_id")
    assert (
        steps.group_by("policy_0").agg(pl.len(), pl.col("reward").count()).drop("policy_0").rows()
        == [(48, 32)] * 5
    )
    also, twin = (
        steps.filter(policy_0=name).sort("task_id", "turn").select("arm", "predictions", "reward")
        for name in ("also", "twin")
    )
    assert also.equals(twin)
    assert also["predictions"].count() == 32
    assert max(sizes) > 5


def test_a_shared_surrogate_outlives_its_replica(trained):
    """A replica that began from nothing would number its samples from 0 again."""
    samples = shared_samples(duologue.open_run(trained[0]["out"]))
    assert len(samples) == len({(one["surrogate"], one["number"]) for one in samples}) == 32


def test_show_and_status_tell_the_steps_and_rebuild_every_prompt(trained):
    config, sent, _ = trained
    out, run = config["out"], duologue.open_run(config["out"])
    for policy in ("also", "instinct", "opro"):
        episode = run.episodes.filter(policy_0=policy)["episode_id"][0]
        shown = CliRunner().invoke(app, ["show", out, episode, "--prompts"]).stdout
        prompts = [part.split("=====\n")[1] for part in shown.split("\n----- Reply")[:-1]]
        assert len(prompts) == run.calls.filter(unit_id=episode).height + 1
        assert set(prompts) <= set(sent)
    assert CliRunner().invoke(app, ["show", out, episode]).stdout.count("Strategy: ") == 6
    assert ["also", "48", "32", "0"] in [
        line.split()[:4] for line in CliRunner().invoke(app, ["status", out]).stdout.splitlines()
    ]


def transfer_job(trained, out):
    config = trained[0]
    path = f"{config['out']}/surrogates/surrogate.safetensors"
    return path, steered_job(
        config["embedder"]["base_url"],
        out,
        frozen={"kind": "also", "transfer": {"path": path, "mode": "zero_shot"}},
        tuned={
            "kind": "also",
            "evaluator": "judge",
            "transfer": {"path": path, "mode": "fine_tune"},
        },
    )


def test_a_saved_surrogate_predicts_from_the_first_step_and_warns_of_its_own_scenarios(
    trained, tmp_path, capsys
):
    path, config = transfer_job(trained, tmp_path)
    assert read_saved(path).training.num_samples == {0: 16, 1: 16}
    run = duologue.run(config, ["tasks.limit=1"])
    assert "policy frozen was trained on 1 of this job's scenarios" in capsys.readouterr().err
    steps = run.steps.join(run.episodes, on="episode_id").sort("turn")
    frozen, tuned = steps.filter(policy_0="frozen"), steps.filter(policy_0="tuned")
    assert frozen["predictions"][:2].equals(tuned["predictions"][:2])
    assert not np.allclose(frozen["predictions"][2], tuned["predictions"][2])
    assert (frozen["epochs"].to_list(), tuned["epochs"].to_list()) == ([0] * 6, [0, 0, 3, 3, 3, 3])
    assert run.calls.filter(role="evaluator").height == 4


def test_a_surrogate_is_refused_where_it_would_mislead(trained, tmp_path):
    path, config = transfer_job(trained, tmp_path / "run")
    unseen = load_config(config, ["tasks={scenarios: [missing-film-credit]}"])
    assert not Cell(unseen.model_copy(update={"out": str(tmp_path / "unseen")})).job.warnings
    with pytest.raises(
        InputError, match=r"another embedder's vectors .*was \"embedder\", is now \"other\""
    ):
        duologue.run(config, ["embedder.model=other"])
    with pytest.raises(InputError, match=r"fit.name: .* Choose another name"):
        duologue.run(trained[0] | {"job": "surrogate"})

    whole = Path(path).read_bytes()
    for data, message in (
        (whole[:-9], "cut short"),
        (whole[:-4] + bytes(4), "has changed"),
        (b"", "cut short"),
    ):
        (tmp_path / "spoilt").write_bytes(data)
        with pytest.raises(InputError, match=rf"transfer.path: .*spoilt: .*{message}"):
            duologue.run(config, [f"policies.frozen.controller.transfer.path={tmp_path}/spoilt"])


@pytest.mark.parametrize(
    ("override", "difference"),
    [
        ("policies.also.controller.eta=5", "controller.rule.selection.eta: was 10"),
        ("policies.also.controller.strategies=small", "controller.arms"),
        ("embedder.model=other", "also.model.embedder.model"),
        ("policies.also.controller.evaluator=agent", "also.model.evaluator.model"),
    ],
)
def test_a_changed_controller_is_a_change_of_experiment(trained, override, difference):
    with pytest.raises(InputError, match=difference):
        duologue.run(trained[0], [override])
