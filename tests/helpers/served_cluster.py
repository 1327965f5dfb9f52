"""On a cluster with metrics on: `duologue serve`, jobs with and without it, and a scrape.

Prints what it saw. A program of its own, since a process can be connected to only one cluster.
"""

import itertools
import json
import os
import shlex
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from duologue.cluster.connection import Cluster

SERVE = """
from benchmarks.scripted_replica import scripted_vllm
from duologue.jobs.cli import main
with scripted_vllm(0):
    main()
"""
JOB = {
    "tasks": {"limit": 24},
    "max_turns": 3,
    "models": {"m": {"backend": "vllm", "model": "scripted", "replicas": 2}},
    "policies": {"p": {"model": "m", "thought": "mental_state"}},
    "judge": {"model": "m"},
}


def through_a_server(folder, address):
    import ray
    from ray import serve

    from benchmarks.scripted_replica import scripted_vllm
    from duologue.jobs.launch import launch
    from tests.helpers.faults import wait_for

    def free_gpus(expected):
        with suppress(AssertionError):
            wait_for(lambda: ray.available_resources().get("GPU", 0) == expected, 30)
        return ray.available_resources().get("GPU", 0)

    def rows(run):
        return run.calls.select("unit_id", "place", "reply").sort("unit_id", "place").rows()

    config = folder / "job.yaml"
    config.write_text(json.dumps(JOB))
    command = [sys.executable, "-c", SERVE, "serve", config, "--port", "0"]
    environment = os.environ | {"RAY_ADDRESS": address}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            next(line for line in server.stdout if line.startswith("duologue run"))
            overrides = shlex.split(server.stdout.readline())
            seen = {"gpus_while_serving": free_gpus(0)}
            served = launch(config, [*overrides, f"out={folder}/served"]).run
        finally:
            server.terminate()
    seen |= {"exit_status": server.returncode, "gpus_after": free_gpus(2)}
    seen["applications_after"] = list(serve.status().applications)
    with scripted_vllm(0):
        direct = launch(config, ["models.m.replicas=1", f"out={folder}/direct"]).run
    replicas = served.calls.select("unit_id", "served_model").unique()
    return seen | {
        "served_rows": rows(served),
        "direct_rows": rows(direct),
        "replicas_of_each_episode": replicas["unit_id"].value_counts()["count"].to_list(),
        "num_replicas_used": replicas["served_model"].n_unique(),
    }


def scraped(folder):
    """The counters of a job that is held at its last call."""
    import ray
    from prometheus_client.parser import text_string_to_metric_families

    import duologue
    from duologue.jobs.running.metrics import tag
    from tests.helpers.faults import wait_for
    from tests.helpers.servers import ScriptedServer, completion, error, prompt_of
    from tests.helpers.support import endpoint_config

    out, may_end = folder / "counted", threading.Event()
    numbers = {"agent": itertools.count(), "judge": itertools.count()}

    def script(body):
        if "connection check" in prompt_of(body):
            return None
        match body["model"], next(numbers[body["model"]]):
            case "agent", 0:
                return completion("No JSON.")
            case "judge", 0:
                return error(400, "maximum context length")
            case "judge", 2:
                may_end.wait(120)
        return None

    def scrape():
        url = f"http://127.0.0.1:{ray.nodes()[0]['MetricsExportPort']}/metrics"
        with build_opener(ProxyHandler({})).open(url) as response:
            families = text_string_to_metric_families(response.read().decode())
        return {
            f"{name.removeprefix('ray_duologue_')} {tags.get('kind') or tags['model']}": value
            for family in families
            for name, tags, value, *_ in family.samples
            if tags.get("run") == tag(str(out))
        }

    def is_held():
        now = scrape()
        wanted = {f"units_{state} judge:judge": 1 for state in ("ok", "failed", "in_flight")}
        return now.items() >= (wanted | {"calls_total judge": 2, "calls_total agent": 7}).items()

    with ScriptedServer() as server, ThreadPoolExecutor(1) as thread:
        server.script = script
        keys = {"max_turns": 2, "concurrency": 1, "action_types": ["speak"]}
        job = thread.submit(duologue.run, endpoint_config(server.url, out, **keys))
        try:
            with suppress(AssertionError):
                wait_for(lambda: time.sleep(0.5) or is_held(), 30)
            return {"metrics": scrape()}
        finally:
            may_end.set()
            job.result()


if __name__ == "__main__":
    cluster = Cluster("local")
    with cluster.settings():
        os.environ.update(RAY_enable_metrics_collection="1", RAY_metrics_report_interval_ms="1000")
        os.environ["PYTHONPATH"] = os.getcwd()  # For the scripted replicas.
        with cluster.connected(num_cpus=4, num_gpus=2):
            import ray

            folder = Path(sys.argv[1])
            seen = through_a_server(folder, ray.get_runtime_context().gcs_address)
            seen |= scraped(folder)
    print(json.dumps(seen))
