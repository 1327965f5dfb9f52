from pathlib import Path
from urllib.request import Request, urlopen

import pytest
import ray
from moto.server import ThreadedMotoServer

from duologue.actors.pools import ActorArguments, actor_pools
from duologue.actors.runner import RunnerSettings
from duologue.actors.sizes import PoolSizes, pool_sizes
from duologue.actors.writer import WRITE_CHECK, Storage, Writer
from duologue.config.schema import ClusterConfig
from duologue.store.folder import Folder
from tests.helpers.faults import live_actors
from tests.helpers.support import built_in_prompts


@pytest.mark.parametrize(
    ("num_in_flight", "num_cores", "has_plugins", "sizes"),
    [
        (5000, 2, False, (2, 0, 0, 1)),
        (100, 512, False, (1, 0, 0, 1)),
        (100, 512, True, (1, 1, 1, 1)),
        (4000, 64, False, (8, 0, 0, 27)),
        (4000, 10, True, (5, 5, 2, 5)),
        (61_440, 1222, False, (123, 0, 0, 384)),
    ],
)
def test_pools_grow_with_the_work_as_far_as_the_cores_allow(
    num_in_flight, num_cores, has_plugins, sizes
):
    assert pool_sizes(ClusterConfig(), num_in_flight, num_cores, has_plugins=has_plugins) == sizes


@pytest.mark.parametrize("given", [{"agents": 1}, {"judges": 1}])
def test_a_job_has_agents_and_judges_if_either_size_is_given(given):
    assert pool_sizes(ClusterConfig(**given), 10, 2) == (1, 1, 1, 1)


def test_a_runner_writes_only_to_the_drivers_own_folder(tmp_path):
    def can_write(name):
        return Writer(Storage([str(tmp_path / name)], [{}])).can_write("job")

    Folder(tmp_path / "shared").write(WRITE_CHECK, b"job")
    Folder(tmp_path / "copy").write(WRITE_CHECK, b"an earlier job")
    assert [can_write(name) for name in ("shared", "copy", "absent")] == [True, False, False]
    assert not (tmp_path / "absent").exists()


@pytest.fixture
def s3():
    """The address of a folder on a real S3 server, and each later request's Authorization."""
    server, signatures = ThreadedMotoServer("127.0.0.1", 0, verbose=False), []
    server.start()
    port, moto = server.get_host_and_port()[1], server._server.app
    urlopen(Request(f"http://127.0.0.1:{port}/keys", method="PUT")).close()

    def recording(environ, respond):
        signatures.append(environ.get("HTTP_AUTHORIZATION", ""))
        return moto(environ, respond)

    server._server.app = recording
    yield (
        f"s3://keys/run?scheme=http&endpoint_override=127.0.0.1:{port}&region=us-east-1",
        signatures,
    )
    server.stop()


async def test_a_runner_has_the_drivers_keys_and_ray_keeps_them_nowhere(
    ray_cluster, s3, monkeypatch
):
    """The cluster was started with other keys, as one that a job attaches to would be."""
    address, signatures = s3
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "DRIVERS-ID")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret := "drivers-secret-key")
    job = ActorArguments(built_in_prompts(), {}, None, RunnerSettings(Storage([address], [{}]), 1))
    async with actor_pools(job, lambda _: PoolSizes(1, 0, 0, 0)) as pools:
        await pools.resize()
        signatures.clear()
        runner = await pools.start_runner(0, "shard")
        assert not live_actors(f"{pools.job}-writer")
        environment = runner.__ray_call__.remote(
            lambda _: ray.get_runtime_context().get_runtime_env_string()
        )
        assert secret not in await environment
    assert signatures
    assert all("Credential=DRIVERS-ID/" in one for one in signatures)
    logs = Path(ray._private.worker._global_node.get_logs_dir_path())
    files = [path for path in logs.rglob("*") if path.is_file()]
    assert files
    assert [path.name for path in files if secret.encode() in path.read_bytes()] == []
