import re

import duologue
from benchmarks.scripted_replica import scripted_vllm
from duologue.cluster.capacity import Gpu
from duologue.store.manifest import Counts
from tests.helpers.support import endpoint_config


def test_the_cells_of_a_grid_run_together_and_keep_their_own_results(
    ray_cluster, server, tmp_path, capsys
):
    policies = {name: {"model": "agent"} for name in ("plain", "partner")}
    grid = {"max_turns": [2, 3], "policies.plain.temperature": [0, 1]}
    keys = {"policies": policies, "pairings": {"against": "partner"}, "grid": grid}
    duologue.run(endpoint_config(server.url, tmp_path, **keys))
    assert capsys.readouterr().err.count("Using a running Ray cluster.") == 1
    for turns in (2, 3):
        run = duologue.open_run(tmp_path / f"episodes+max_turns-{turns}")
        assert run.counts == dict.fromkeys(["play", "judge:judge"], Counts(12, 12, 0, 0))
        assert run.episodes["num_turns"].to_list() == [turns] * 12
        assert run.calls.height == 12 * (turns + 1)
        assert set(run.episodes.select("tested_seat", "policy_0", "policy_1").rows()) == {
            row
            for name in ("plain+temperature-0", "plain+temperature-1")
            for row in ((0, name, "partner"), (1, "partner", name))
        }


def test_models_that_do_not_fit_together_come_in_waves(ray_cluster, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("duologue.jobs.running.models.cluster_gpus", lambda _: [Gpu(None)])
    with scripted_vllm(latency_s=0) as model:
        run = duologue.run(
            {
                "out": tmp_path,
                "tasks": {"limit": 2},
                "max_turns": 2,
                "models": dict.fromkeys(["judge", "player"], model | {"device": "gpu"}),
                "policies": {name: {"model": name} for name in ("judge", "player")},
                "pairings": [["player", "player"]],
                "judge": {"model": "judge"},
            }
        )
    assert re.findall(r"This wave has (.*)\.", capsys.readouterr().err) == ["player", "judge"]
    assert run.counts == dict.fromkeys(["play", "judge:judge"], Counts(2, 2, 0, 0))
