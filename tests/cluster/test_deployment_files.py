import re
import shlex
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

from duologue.config.loading import load
from tests.helpers.presets import SIZES
from tests.helpers.stand_ins import parsed

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def manifest(name):
    documents = yaml.safe_load_all((ROOT / "cluster" / name).read_text())
    return {one["kind"]: one for one in documents}


@pytest.mark.parametrize("name", ["raycluster.yaml", "rayjob.yaml"])
def test_a_manifests_nodes_are_closed_to_strangers_and_match_the_project(name):
    kinds = manifest(name)
    spec = kinds["RayJob"]["spec"]["rayClusterSpec"] if "RayJob" in kinds else None
    spec = spec or kinds["RayCluster"]["spec"]
    policy, claim = kinds["NetworkPolicy"]["spec"], manifest("volume.yaml")["PersistentVolumeClaim"]
    assert f"ray[serve,train]=={spec['rayVersion']}" in PROJECT["project"]["dependencies"]
    assert spec["authOptions"] == {"mode": "token"}
    assert spec["headGroupSpec"]["serviceType"] == "ClusterIP"
    own, others = policy["ingress"]
    assert own == {"from": [{"podSelector": policy["podSelector"]}]}
    assert [one["port"] for one in others["ports"]] == [parsed([])["dashboard_port"]]
    for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
        parsed(f"--{key}={value}" for key, value in group["rayStartParams"].items())
        assert group["template"]["metadata"]["labels"] == policy["podSelector"]["matchLabels"]
        pod = group["template"]["spec"]
        (container,) = pod["containers"]
        assert container["image"] == f"duologue:{PROJECT['project']['version']}"
        written = {one["name"]: one["value"] for one in container["env"] if "value" in one}
        assert (written["RAY_AUTH_MODE"], written["RAY_USAGE_STATS_ENABLED"]) == ("token", "0")
        assert not [key for key in written if re.search("TOKEN|KEY", key)]
        mounts = {one["mountPath"]: one["name"] for one in container["volumeMounts"]}
        volumes = {one["name"]: one for one in pod["volumes"]}
        shared = volumes[mounts[container["workingDir"]]]["persistentVolumeClaim"]
        assert shared["claimName"] == claim["metadata"]["name"]


@pytest.mark.parametrize("name", ["raycluster.yaml", "rayjob.yaml"])
def test_each_pod_copies_rays_logs_to_the_volume_before_it_is_deleted(name, tmp_path):
    kinds = manifest(name)
    spec = kinds.get("RayJob", kinds.get("RayCluster"))["spec"]
    assert not spec.get("ttlSecondsAfterFinished"), "it would keep the GPUs idle"
    spec = spec.get("rayClusterSpec", spec)
    logs = tmp_path / "tmp/ray/session_1/logs"
    (logs / "serve").mkdir(parents=True)
    (logs / "serve/replica.log").write_text("CUDA out of memory")
    (tmp_path / "tmp/ray/session_latest").symlink_to(logs.parent)
    for pod, group in enumerate((spec["headGroupSpec"], *spec["workerGroupSpecs"])):
        (container,) = group["template"]["spec"]["containers"]
        *shell, line = container["lifecycle"]["preStop"]["exec"]["command"]
        line = re.sub(r"(?<=[ \"])/", f"{tmp_path}/", line)
        subprocess.run([*shell, line], env={"HOSTNAME": f"pod{pod}"}, check=True)
        kept = tmp_path / container["workingDir"].lstrip("/") / f"ray-logs/pod{pod}"
        assert (kept / "serve/replica.log").read_text() == "CUDA out of memory"


def test_the_rayjobs_config_loads_fills_its_gpus_and_writes_to_the_volume():
    kinds = manifest("rayjob.yaml")
    job, config_map = kinds["RayJob"]["spec"], kinds["ConfigMap"]
    *command, path = shlex.split(job["entrypoint"])
    head = job["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]
    (container,) = head["containers"]
    mounts = {one["mountPath"]: one["name"] for one in container["volumeMounts"]}
    source = {"name": mounts[str(Path(path).parent)], "configMap": config_map["metadata"]}
    assert command == ["duologue", "run"]
    assert source in head["volumes"]
    keys = yaml.safe_load(config_map["data"][Path(path).name])
    assert Path(load(keys).out).is_relative_to(container["workingDir"])
    (workers,) = job["rayClusterSpec"]["workerGroupSpecs"]
    limits = workers["template"]["spec"]["containers"][0]["resources"]["limits"]
    assert workers["replicas"] * int(limits["nvidia.com/gpu"]) == SIZES[keys["extends"]]


def test_the_image_is_built_from_the_packages_and_nothing_else():
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    rules = [line for line in lines if not line.startswith("#")]
    links = [one.name for one in (ROOT / "duologue").iterdir() if one.is_symlink()]
    needed = {"pyproject.toml", PROJECT["project"]["readme"], "duologue", *links}
    assert rules[0] == "*"
    assert {rule[1:] for rule in rules if rule.startswith("!")} == needed
