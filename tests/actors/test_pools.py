from pathlib import Path
from urllib.request import Request, urlopen

import pytest
import ray
from moto.server import ThreadedMotoServer

from duologue.actors.pools import PoolSizes, actor_pools, pool_sizes
from duologue.config.schema import ClusterConfig
from duologue.store.folder import Folder
from tests.helpers.support import built_in_prompts


@pytest.mark.parametrize(
    ("num_in_flight", "num_cores", "uses_serve", "sizes"),
    [
        (5000, 2, True, (1, 1, 1, 1)),
        (100, 512, True, (1, 0, 0, 1)),
        (101, 512, True, (1, 1, 1, 1)),
        (4000, 64, False, (8, 8, 2, 27)),
        (1024, 64, True, (3, 7, 2, 7)),
    ],
)
def test_pools_grow_with_the_work_as_far_as_the_cores_allow(
    num_in_flight, num_cores, uses_serve, sizes
):
    assert pool_sizes(ClusterConfig(), num_in_flight, num_cores, uses_serve=uses_serve) == sizes


@pytest.mark.parametrize("given", [{"runners": 1}, {"agents": 1}, {"judges": 1}])
def test_a_small_job_has_every_pool_if_a_size_is_given(given):
    assert pool_sizes(ClusterConfig(**given), 10, 2, uses_serve=False) == (1, 1, 1, 1)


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


def test_the_writer_has_the_drivers_keys_and_ray_keeps_them_nowhere(ray_cluster, s3, monkeypatch):
    """The cluster was started with other keys, as one that a job attaches to would be."""
    address, signatures = s3
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "DRIVERS-ID")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret := "drivers-secret-key")
    job = (PoolSizes(0, 0, 0, 0), built_in_prompts(), {}, None, [Folder(address)], {}, 1)
    with actor_pools(*job, uses_serve=False) as pools:
        environment = pools.writer.__ray_call__.remote(
            lambda _: ray.get_runtime_context().get_runtime_env_string()
        )
        assert secret not in ray.get(environment)
    assert signatures
    assert all("Credential=DRIVERS-ID/" in one for one in signatures)
    logs = Path(ray._private.worker._global_node.get_logs_dir_path())
    files = [path for path in logs.rglob("*") if path.is_file()]
    assert files
    assert [path.name for path in files if secret.encode() in path.read_bytes()] == []
