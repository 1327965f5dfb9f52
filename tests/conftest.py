import gc
import os
from pathlib import Path

import pytest

import duologue
from benchmarks.harness import mock_endpoint
from duologue.cluster.connection import Cluster
from duologue.logs import copied_to
from tests.helpers.faults import long_job, results
from tests.helpers.servers import ScriptedServer

# The tests of one of these run in the same process, so that it is built once.
COSTLY_FIXTURES = ("undisturbed", "engine", "tiny", "trained", "looked", "made", "_played")
LONGEST_FILES = ("test_deaths.py", "test_local.py", "test_train.py", "test_also.py")
LONGEST_FILES += ("test_placement.py", "test_installing.py")


def pytest_configure():
    # For the local S3 server. Set before Ray starts, so that no worker looks for real credentials.
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true", AWS_ACCESS_KEY_ID="test", AWS_SECRET_ACCESS_KEY="test"
    )
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    # Or torch's idle threads spin, and take the core that the other test process needs.
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
    # Serve's controller outlives each job here, and at its usual pace takes a twentieth of a core.
    os.environ["RAY_SERVE_CONTROL_LOOP_INTERVAL_S"] = "0.25"
    try:
        from hypothesis import settings
    except ImportError:  # The vLLM environment has no use for it.
        return
    settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
    settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The longest tests first, so that the two test processes end together."""
    for item in items:
        if shared := [name for name in COSTLY_FIXTURES if name in item.fixturenames]:
            item.add_marker(pytest.mark.xdist_group(shared[0]))
    items.sort(
        key=lambda item: (
            # Slow tests with a cluster of their own run before the shared one sets its variables.
            "ray_cluster" in item.fixturenames or not item.get_closest_marker("slow"),
            item.path.name not in LONGEST_FILES,
            "ray_cluster" not in item.fixturenames,
            item.path.name,
        )
    )


def pytest_collection_finish():
    # Or each full pass of the collector walks through torch, transformers and Ray.
    gc.freeze()


@pytest.fixture(scope="session")
def ray_cluster():
    """One private cluster for all tests."""
    cluster = Cluster("local")
    with cluster.settings(), cluster.connected(num_cpus=4, num_gpus=0):
        yield


@pytest.fixture(scope="session")
def mock_url():
    with mock_endpoint("--latency-ms", "1") as url:
        yield url


@pytest.fixture(scope="session")
def undisturbed(ray_cluster, tmp_path_factory):
    """The results of `long_job` when nothing goes wrong."""
    out = tmp_path_factory.mktemp("undisturbed")
    with ScriptedServer() as running:
        duologue.run(long_job(running.url, out, concurrency=100))
    return results(out)


@pytest.fixture
def logged():
    """The messages that Duologue logs during the test."""
    with copied_to((messages := []).append):
        yield messages


@pytest.fixture
def server():
    with ScriptedServer() as running:
        yield running


@pytest.fixture(scope="session")
def sotopia_data():
    folder = os.environ.get("DUOLOGUE_SOTOPIA_DATA")
    if not folder:
        pytest.skip("DUOLOGUE_SOTOPIA_DATA does not name the real data")
    return Path(folder).absolute()
