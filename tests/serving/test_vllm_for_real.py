"""Real vLLM on its Ray executor, with one logical GPU that is really the CPU: `make test-vllm`."""

import asyncio
import json
import os
import re
import tempfile
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pytest
from msgspec import structs

import duologue
from benchmarks.cpu_vllm import ONE_LOGICAL_GPU
from duologue.agents.seat_questions import action_schema
from duologue.config.models import LocalModel
from duologue.core.model import ChatRequest, Sampling, Schema
from duologue.errors import ModelError
from duologue.serving import hosting
from duologue.serving.local_engine import LocalEngine
from duologue.serving.serve_backend import ServeBackend
from duologue.store.adapter import read_adapter
from duologue.store.folder import Folder
from duologue.store.readings import read_readings
from duologue.threads import run_async
from tests.helpers.adapters import SMOL, prose, random_adapter, unlike_adapters
from tests.helpers.support import command, invoke, write_config
from tests.helpers.tiny_models import tiny_llama, tiny_qwen3_5
from tests.helpers.training import save_byte_model, write_rows

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(1500)]


@pytest.fixture(autouse=True)
def logical_gpu(monkeypatch):
    for name, value in ONE_LOGICAL_GPU.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def while_hosted(monkeypatch):
    """Has the next job call a function with its back ends, once their engines are up."""

    def install(check):
        hosted = hosting.hosted

        @contextmanager
        def hosted_and_checked(*args, **kwargs):
            with hosted(*args, **kwargs) as backends:
                check({name: ServeBackend(one.application) for name, one in backends.items()})
                yield backends

        monkeypatch.setattr(hosting, "hosted", hosted_and_checked)

    return install


def gpus_of_ray_workers():
    """What each worker of vLLM's Ray executor holds. The other executors start no actor."""
    import ray
    from ray._private.state import state
    from ray.core.generated.gcs_pb2 import ActorTableData

    table = state._connect_and_get_accessor().get_actor_table(None, "ALIVE")
    workers = [one for one in map(ActorTableData.FromString, table) if "vllm_Worker" in one.name]
    assert ray.available_resources().get("GPU", 0) == 0
    return [
        max(amount for name, amount in one.required_resources.items() if name.startswith("GPU"))
        for one in workers
    ]


@pytest.fixture
def config(tmp_path):
    data = os.environ.get("DUOLOGUE_SOTOPIA_DATA")
    model = {
        "backend": "vllm",
        "model": SMOL,
        # Less than the judge's prompt plus its max_tokens, which the replica must cope with.
        "engine_kwargs": {"enforce_eager": True, "max_model_len": 4096, "dtype": "float32"},
    }
    job = {
        "out": str(tmp_path / "run"),
        "tasks": {
            "source": str(Path(data, "export")) if data else "sotopia",
            "split": "hard",
            "limit": 1,
        },
        "models": {"smol": model},
        "policies": {"plain": {"model": "smol", "max_chars": 120}},
        "judge": {"model": "smol", "max_chars": 30},
        "max_turns": 4,
        "action_types": ["speak"],
    }
    return write_config(tmp_path / "vllm.json", job)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("models.smol.engine_kwargs.max_model_length=9", "Did you mean 'max_model_len'?"),
        ("models.smol.tensor_parallel_size=3", "the cluster can never fit it"),
    ],
)
def test_what_cannot_work_is_refused_rather_than_awaited(config, override, message):
    finished = command("run", config, override)
    assert finished.returncode == 2
    assert message in finished.stderr


def unpacked_adapters():
    return set(Path(tempfile.gettempdir()).glob("duologue-ray-*/duologue-adapters-*"))


async def check_adapters(backend, a, b):
    """Greedy replies in float32, which must be those that transformers and peft give."""
    # Longer than a block of the prefix cache.
    prompt = "The sea was calm that night. " * 30 + "Tell a story."
    requests = [prose(adapter, prompt, max_tokens=6) for adapter in (None, a.id, b.id)]
    alone = [await backend.complete(one) for one in requests]
    mixed = await asyncio.gather(*map(backend.complete, requests))
    print(*alone, *mixed, sep="\n")
    expected = LocalEngine(LocalModel(backend="local", model=SMOL), "cpu", [a, b]).generate(
        requests
    )
    assert len({reply.content for reply in expected}) == 3
    for replies in (alone, mixed):
        assert [one.content.strip() for one in replies] == [one.content.strip() for one in expected]
        assert [one.served_model for one in replies] == [SMOL, f"{SMOL}+{a.id}", f"{SMOL}+{b.id}"]
    # None reuses what another adapter cached, and each reuses its own.
    assert not any(reply.cached_tokens for reply in alone)
    assert all(reply.cached_tokens for reply in mixed)

    two = structs.replace(requests[0], sampling=Sampling(1.0, None, 6, n=2))
    reply = await backend.complete(two)
    assert reply.content != reply.others[0].content

    bounded = await backend.complete(prose(max_chars=7, max_tokens=20))
    assert (len(bounded.content), bounded.finish_reason) == (7, "stop")
    with pytest.raises(ModelError, match="without the adapter 'other'"):
        await backend.complete(prose("other"))


async def check_quotation_marks(backend):
    """xgrammar would end the string at the first of them."""
    text = {"type": "string", "minLength": 1, "maxLength": 40}
    schema = {"type": "object", "properties": {"text": text}, "required": ["text"]}
    line = json.dumps({"text": 'She said "no".'})
    prompt = f"{line}\n" * 6 + "Repeat the line above exactly."
    request = ChatRequest(prompt, Schema.of("quote", schema), "", Sampling(0, None, 60), 0, "unit")
    assert '"no"' in json.loads((await backend.complete(request)).content)["text"]


def test_a_base_and_its_adapters_play_real_tasks_on_a_whole_gpu(config, tmp_path, while_hosted):
    a, b = unlike_adapters(tmp_path / "adapters")
    others = unpacked_adapters()

    @while_hosted
    def _(backends):
        assert unpacked_adapters() - others
        assert gpus_of_ray_workers() == [1]
        run_async(check_adapters(backends["models.smol"], a, b))
        run_async(check_quotation_marks(ServeBackend(backends["models.smol"].application)))

    player = "model: smol, max_chars: 120"
    thought = "thought: {kind: mental_state, max_chars: 60}"
    run = duologue.run(
        config,
        [
            f"policies.tuned={{{player}, adapter: {tmp_path / 'adapters/a'}}}",
            f"policies.thinker={{{player}, adapter: {tmp_path / 'adapters/b'}, {thought}}}",
            "pairings=[[tuned, plain], [plain, thinker]]",
        ],
    )
    assert unpacked_adapters() <= others
    assert run.episodes.select("status", "num_turns").rows() == [("ok", 4)] * 2
    assert run.scores.height == 28
    assert set(run.calls["served_model"]) == {SMOL, f"{SMOL}+{a.id}", f"{SMOL}+{b.id}"}
    thoughts = run.episodes["turns"].explode().struct["thought"].drop_nulls()
    assert len(thoughts) == 2
    assert thoughts.str.len_chars().is_between(1, 60).all()
    print(run.calls.select("place", "role", "prompt_tokens", "cached_tokens", "completion_tokens"))
    second_moves = run.calls.filter(pl.col("place").str.contains("^[23]/"))
    assert second_moves["cached_tokens"].min() > 0

    readings = read_readings(Folder(run.path))
    assert readings["requests_running"].max() >= 1
    assert 0 < readings["kv_cache_usage"].max() < 1
    assert 0 < readings["prefix_hit_rate"].max() <= 1
    assert readings["completion_tokens_per_s"].max() > 0


def test_two_models_share_a_gpu_and_an_adapter_under_another_prefix_is_applied(
    config, tmp_path, while_hosted
):
    """peft trains Qwen3.5 under `model.layers`, and vLLM serves it under `language_model`."""
    qwen, llama = tiny_qwen3_5(tmp_path / "qwen"), tiny_llama(tmp_path / "llama")
    adapter = random_adapter(tmp_path / "adapter", targets=("o_proj", "down_proj"), base=qwen)

    async def replies(backend):
        return [(await backend.complete(prose(one))).content for one in (None, adapter.id)]

    @while_hosted
    def _(backends):
        assert sorted(gpus_of_ray_workers()) == [0.25, 0.75]
        base, tuned = run_async(replies(backends["models.qwen"]))
        assert base != tuned

    engine = "backend: vllm, engine_kwargs: {enforce_eager: true}"
    run = duologue.run(
        config,
        [
            f"models.smol={{{engine}, model: {llama}, gpu_fraction: 0.25}}",
            f"models.qwen={{{engine}, model: {qwen}, gpu_fraction: 0.75}}",
            "models.qwen.engine_kwargs.language_model_only=true",
            "models.qwen.engine_kwargs.enable_chunked_prefill=true",
            f"policies.tuned={{model: qwen, max_chars: 20, adapter: {tmp_path / 'adapter'}}}",
            # Its cache needs chunked prefill, which on a CPU cannot draw with a seed.
            "policies.tuned.temperature=0",
            "pairings=[[tuned, plain]]",
            "judge=null",
        ],
    )
    assert run.episodes.select("status", "num_turns").rows() == [("ok", 4)]
    assert set(run.calls["served_model"]) == {llama, f"{qwen}+{adapter.id}"}


def test_an_engine_that_fails_shows_its_own_error_and_leaves_its_log(config, tmp_path, monkeypatch):
    """The error arises in the engine's own process, and Serve hears only that it failed."""
    monkeypatch.delenv("VLLM_CPU_KVCACHE_SPACE")
    model = f"models.smol.model={tiny_llama(tmp_path / 'llama')}"
    failed = command("run", config, model, "models.smol.engine_kwargs.kv_cache_memory_bytes=500000")
    print(failed.stderr)
    assert failed.returncode == 1
    assert re.search(r"models.smol failed to load: ValueError: .*KV cache", failed.stderr)
    assert "KV cache" in command("status", tmp_path / "run").stdout
    assert "Traceback" in (tmp_path / "run" / "job-error.log").read_text()


def test_round_two_is_served_round_twos_weights(tmp_path, monkeypatch):
    """The evaluation is greedy, so transformers and peft must give each round's very words."""
    monkeypatch.chdir(tmp_path)
    base = tiny_llama(tmp_path / "tiny")
    engine = {"enforce_eager": True, "max_model_len": 2048, "dtype": "float32"}
    learner = {"model": "m", "max_chars": 24, "adapter": "${round.adapter}"}
    train = {"model": "m", "rank": 8, "alpha": 32, "learning_rate": 0.02, "warmup_steps": 0}
    train |= {"epochs": 2, "gradient_accumulation": 1, "validation": "none", "device": "cpu"}
    tune = train | {"data": "${stages.data.out}", "adapter": "${round.adapter}"}
    stages = {
        "play": {"seed": "${round.number}", "tasks": {"limit": 2}, "max_turns": 2},
        "data": {"export": {"source": "${stages.play.out}"}},
        "tune": {"train": tune},
    }
    config = {
        "out": "loop",
        "models": {"m": {"backend": "vllm", "model": base, "engine_kwargs": engine}},
        "action_types": ["speak"],
        "rounds": {"count": 2, "stages": stages},
    }
    stages["play"]["policies"] = {"learner": learner}
    greedy = {"learner": learner | {"temperature": 0}}
    stages["greedy"] = {"tasks": {"limit": 1}, "max_turns": 1, "policies": greedy}
    duologue.run(config)

    adapters = [read_adapter(f"loop/tune-{number}") for number in (1, 2)]
    served = {
        stage: duologue.open_run(f"loop/{stage}").calls["served_model"].unique().item()
        for stage in ("play-1", "play-2", "greedy-2")
    }
    assert list(served.values()) == [base, *(f"{base}+{one.id}" for one in adapters)]
    invoke("export", "loop/greedy-2", "--out", "said.jsonl")
    prompt, said = (
        one["content"] for one in json.loads(Path("said.jsonl").read_text())["messages"]
    )
    local = LocalEngine(LocalModel(backend="local", model=base), "cpu", adapters)
    schema = action_schema(("speak",), 24)
    asked = [ChatRequest(prompt, schema, "", Sampling(0, None, 99, x.id), 0, "") for x in adapters]
    first, second = (json.loads(one.content)["argument"].strip() for one in local.generate(asked))
    print(said, first, second, sep="\n")
    assert json.loads(said)["argument"] == second != first


def test_grpo_draws_its_replies_with_vllm_from_the_latest_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rewards.py").write_text("def letters(r):\n    return sum(map(str.isalpha, r.reply))\n")
    data = write_rows(Path("prompts.jsonl"), [{"prompt": f"{n}?"} for n in range(8)])
    train = {"method": "grpo", "data": data, "model": "m", "reward": "rewards:letters"}
    train |= {"use_vllm": True, "device": "cpu", "max_tokens": 6, "validation": "none", "beta": 0}
    train |= {"learning_rate": 0.003, "warmup_steps": 0, "epochs": 20, "batch_size": 8}
    train |= {"gradient_accumulation": 1, "rank": 8, "alpha": 16, "schedule": "constant"}
    model = {"backend": "vllm", "model": save_byte_model(tmp_path / "bytes", 128)}
    run = duologue.run({"job": "train", "out": "run", "models": {"m": model}, "train": train})
    rewards = run["losses"].sort("step")["reward"]
    print(rewards.to_list())
    assert rewards[-3:].mean() > rewards[:3].mean() + 1
