import json
import re
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest

import duologue
from duologue.store.manifest import Counts
from tests.helpers.presets import SIZES, stages_of

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900), pytest.mark.xdist_group("many_nodes")]


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logical-gpus")
    command = [sys.executable, "-m", "tests.helpers.logical_gpus", folder]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "seen.json").read_text()) | {"folder": folder, "said": done.stderr}


def test_each_stage_of_each_preset_reserves_every_gpu_and_then_frees_it(seen):
    assert seen["stages"] == {
        f"{preset} {stage}": [0, num_gpus]
        for preset, num_gpus in SIZES.items()
        for stage in stages_of(preset)
    }


def test_a_replica_with_adapters_that_is_wider_than_every_node_is_refused(seen):
    assert "16 GPU(s), 8 on its largest node" in seen["refusal"]


def test_three_models_and_a_judge_take_turns_on_two_gpus(seen):
    *playing, judging = re.findall(r"This wave has (.*)\.", seen["said"])
    assert (sorted(playing), judging) == (["a, b", "a, c", "b, c"], "judge")
    run = duologue.open_run(seen["folder"] / "waves")
    assert run.counts == dict.fromkeys(["play", "judge:judge"], Counts(18, 18, 0, 0))
    assert set(run.episodes.select("policy_0", "policy_1").rows()) == set(product("abc", repeat=2))
    assert set(run.scores["episode_id"]) == set(run.episodes["episode_id"])
    assert seen["free_after_waves"] == 2
