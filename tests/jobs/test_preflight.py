"""The requests that try each model before any work, over real HTTP and with no Ray."""

import json
import time

import pytest

import duologue
from duologue.config.loading import load, load_config
from duologue.core.model import ChatReply
from duologue.errors import InputError, RunError
from duologue.jobs.pipeline.checks import check_endpoints
from duologue.jobs.pipeline.planning import plan_stages
from duologue.jobs.running.cell import Cell
from duologue.jobs.running.max_tokens import max_tokens_keys
from duologue.jobs.running.preflight import check_embedding_endpoint, check_models
from duologue.jobs.running.work import demand_of
from duologue.logs import copied_to
from duologue.serving.endpoint import Endpoint
from duologue.store.folder import Folder
from tests.helpers.local_jobs import run_locally
from tests.helpers.servers import AzureServer, completion, error, prompt_of, valid_reply
from tests.helpers.support import act, built_in_prompts, endpoint_config, inline_config
from tests.helpers.training import small_talk, write_export

THINKING = {"plain": {"model": "agent", "thought": {"max_tokens": 300}}}


def samples_of(config, coming=None):
    return demand_of([Cell(config, coming=coming)]).samples


def check_pipeline(pipeline):
    check_endpoints(pipeline, plan_stages(pipeline))


async def check(keys, backend=None):
    """Gives what was said, and the back ends."""
    config, said = load_config(keys), []
    backends = {
        name: backend if backend and name == "agent" else Endpoint(name, model)
        for name, model in config.models.items()
    }
    samples = samples_of(config)
    with copied_to(said.append):
        await check_models(backends, config, samples, built_in_prompts())
    return said, backends


def having_spent(tokens, content, finish_reason="length", **message):
    status, body = completion(content, finish_reason, **message)
    body["usage"]["completion_tokens"] = tokens
    return status, body


def only(model, reply):
    return lambda body: reply if body["model"] == model else None


async def test_a_model_that_behaves_is_asked_once_for_each_kind_of_request(server, tmp_path):
    said, _ = await check(endpoint_config(server.url, tmp_path, policies=THINKING))
    assert sorted(body["max_tokens"] for body in server.bodies) == [300, 1024, 4096]
    assert said == []


@pytest.mark.parametrize(
    "reply",
    [
        completion(None, "length", reasoning_content="The user wants"),
        having_spent(1024, ""),
        having_spent(1024, '{"action_type": "spe'),
        having_spent(200, None, "stop"),
        completion("<think>The user wants", "length"),
        completion("<think>The user wants"),
        completion('<think>Done.</think>{"action', "length"),
        error(400, "Could not finish because max_tokens or model output limit was reached."),
    ],
)
async def test_reasoning_that_leaves_no_answer_stops_the_check(server, tmp_path, reply):
    server.script = only("agent", reply)
    with pytest.raises(InputError, match=r"models\.agent failed its preflight check") as refused:
        await check(endpoint_config(server.url, tmp_path, policies=THINKING))
    assert (
        "policies.plain.thought.max_tokens (now 300) and policies.plain.max_tokens (now 1024)"
        in str(refused.value)
    )
    assert "models.agent.extra_body" in str(refused.value)


async def test_reasoning_whose_tag_the_template_opened_is_told_from_rambling(server, tmp_path):
    def reasoning(body):
        if body["max_tokens"] == 300:
            return completion("The user wants", "length")
        return None if "response_format" in body else completion(ending)

    server.script, config = reasoning, endpoint_config(server.url, tmp_path, policies=THINKING)
    ending = "The user wants brevity.</think>Yes."
    with pytest.raises(InputError, match=r"Raise policies.plain.thought.max_tokens \(now 300\) by"):
        await check(config)
    ending = "The user wants more and more."
    (warning,), _ = await check(config)
    assert "If units fail as truncated, raise policies.plain.thought.max_tokens" in warning


@pytest.mark.parametrize(
    "slip", [completion(None, "length"), completion('{"a', "length"), completion("Hello.")]
)
async def test_two_bad_replies_change_nothing(server, tmp_path, slip):
    server.script = lambda body: slip if body["seed"] < 2 else None
    said, _ = await check(endpoint_config(server.url, tmp_path))
    assert said == []
    assert all("response_format" in body for body in server.bodies)


async def test_reasoning_that_fits_draws_a_warning_only_if_the_limit_is_low(server, tmp_path):
    server.script = only("agent", having_spent(400, act(), "stop"))
    (warning,), _ = await check(endpoint_config(server.url, tmp_path))
    assert "reasons before it answers" in warning
    roomy = {"plain": {"model": "agent", "max_tokens": 8000}}
    assert (await check(endpoint_config(server.url, tmp_path, policies=roomy)))[0] == []


class Hosted:
    """A hosted model that writes a character for each token."""

    def __init__(self, prose, json):
        self.texts, self.limits = {False: prose, True: json}, []

    async def complete(self, request):
        text, limit = self.texts[bool(request.schema.text)], request.sampling.max_tokens
        self.limits.append(limit)
        return ChatReply(text[:limit], "length" if len(text) > limit else "stop")

    async def close(self):
        pass


async def test_a_hosted_model_gets_its_real_limit_only_where_it_may_be_reasoning(server, tmp_path):
    config = endpoint_config(server.url, tmp_path, policies=THINKING)
    config["models"]["agent"] = {"backend": "vllm", "model": "qwen"}
    said, _ = await check(config, plain := Hosted("Yes.", act()))
    assert (said, plain.limits) == ([], [300, 2])

    reasoning = "<think>" + "Hm. " * 100
    with pytest.raises(InputError, match=r"thought.max_tokens \(now 300\) by.*chat_template_kw"):
        await check(config, Hosted(reasoning, f"{reasoning}</think>{act()}"))
    with pytest.raises(InputError, match=r"Raise policies.plain.max_tokens \(now 1024\)"):
        await check(config, Hosted("Yes.", reasoning * 9))


CONTROLLED = {"kind": "opro", "evaluator": "m", "optimiser": "m", "population": 2}
VALIDATION = {"kind": "conversation", "judge": "m", "tasks": {"limit": 1}}


@pytest.mark.parametrize(
    ("keys", "sections"),
    [
        (
            {"judge": [{"model": "m"}, {"model": "m", "name": "b", "max_tokens": 9}]},
            ["judge.0", "judge.1", "policies.m"],
        ),
        (
            {"metrics": {"sif": "m", "goal_curve": "m"}},
            ["metrics.sif", "metrics.goal_curve", "policies.m"],
        ),
        (
            {"policies": {"p": {"model": "m", "controller": CONTROLLED}}},
            ["policies.p", "policies.p.controller.evaluator", "policies.p.controller.optimiser"],
        ),
        (
            {"job": "lookahead", "lookahead": {"target": "m", "contexts": 1}},
            ["lookahead.thought", "lookahead.target", "lookahead.judge"],
        ),
        (
            {"job": "corpus", "corpus": {"expert": "m"}},
            ["corpus.expert", "corpus.rater", "corpus.restyler"],
        ),
        ({"job": "label", "label": {"model": "m"}}, ["label"]),
        (
            {"job": "train", "train": {"data": "data", "model": "m", "validation": VALIDATION}},
            ["train.validation.judge"],
        ),
    ],
)
def test_every_kind_of_question_names_its_setting(tmp_path, monkeypatch, keys, sections):
    base = {"models": {"m": {"model": "x"}}, "tasks": {"limit": 1}}
    config = load_config(base | keys | {"out": str(tmp_path / "out")})
    write_export(tmp_path / "data", small_talk())
    monkeypatch.chdir(tmp_path)
    played = load_config(base | {"out": str(tmp_path / "played"), "judge": {"model": "m"}})
    samples = samples_of(config, {played.out: Cell(played).job})
    named = {key for one in samples for key in max_tokens_keys(config, one)}
    assert named == {f"{section}.max_tokens" for section in sections}


def ignoring_response_format(body):
    """Follows a schema only if the prompt holds it."""
    prompt = prompt_of(body)
    if "{" not in prompt:
        return completion("Connected.")
    schema = json.JSONDecoder().raw_decode(prompt[prompt.index('{"type":"object"') :])[0]
    return valid_reply(body | {"response_format": {"json_schema": {"schema": schema}}})


def test_a_server_that_ignores_response_format_gets_the_schema_in_its_prompts(server, tmp_path):
    server.script = lambda body: (
        ignoring_response_format(body) if body["model"] == "judge" else None
    )
    run = duologue.run(inline_config(server.url, tmp_path, max_turns=1))
    assert run.counts["judge:judge"].ok == 3
    calls = run.calls.select("model", "status", "schema_in_prompt").unique().sort("model")
    assert calls.rows() == [("agent", "ok", False), ("judge", "ok", True)]


async def test_a_schema_that_does_not_help_in_the_prompt_stays_out_of_it(server, tmp_path):
    server.script = only("agent", completion("Connected."))
    (warning,), backends = await check(endpoint_config(server.url, tmp_path))
    assert "did not follow the JSON schema" in warning
    assert not backends["agent"].ignores_schema


@pytest.fixture
def azure(monkeypatch, tmp_path):
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", AzureServer.KEY)
    with AzureServer() as server:
        config = endpoint_config(server.url, tmp_path)
        for model in config["models"].values():
            model["api_key_env"] = "AZURE_OPENAI_API_KEY"
        yield server, config | {"embedder": config["models"]["agent"]}


async def test_azure_takes_a_key_and_a_deployment_and_says_how_long_to_wait(azure):
    (server, config), times = azure, []

    def throttling_once(body):
        if "messages" in body and body["model"] == "agent":
            times.append(time.monotonic())
            return error(429, "Wait", retry_after_ms="400") if len(times) == 1 else None
        return None

    server.script = throttling_once
    assert (await check(config))[0] == []
    await check_embedding_endpoint(load_config(config).embedder)
    assert times[1] - times[0] >= 0.4


async def test_mistakes_with_azure_are_explained(azure, monkeypatch):
    _, config = azure
    config["models"]["judge"]["model"] = "gpt-4"
    with pytest.raises(InputError, match=r"models.judge.model .* the name of your deployment"):
        await check(config)
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "another")
    with pytest.raises(InputError, match="api_key_env and the key in it"):
        await check(config)
    for path in ("/", "/openai/deployments/judge/chat/completions?api-version=2024-10-21"):
        with pytest.raises(InputError, match=r"give https://x.openai.azure.com/openai/v1, with"):
            load_config(config, [f"models.judge.base_url=https://x.openai.azure.com{path}"])


@pytest.fixture
def pipeline(server, tmp_path):
    """Every kind of stage, each with an endpoint that no other uses."""
    names = ["writer", "agent", "judge", "labeller", "target", "expert", "checker", "unused"]
    endpoint = {"backend": "openai", "base_url": server.url}
    validation = VALIDATION | {"judge": "checker"}
    written = {"source": "${stages.scenarios.out}"}
    return {
        "out": str(tmp_path / "out"),
        "models": {name: endpoint | {"model": name} for name in names}
        | {"base": {"model": str(tmp_path)}},
        "embedder": endpoint | {"model": "embedder"},
        "policies": {"plain": {"model": "agent"}, "idle": {"model": "unused"}},
        "pairings": [["plain", "plain"]],
        "stages": {
            "scenarios": {
                "scenarios": {"writer": "writer", "topics": ["rent"], "count": 1, "avoid": []}
            },
            "play": {"tasks": written, "grid": {"max_turns": [2, 4]}},
            "again": {"tasks": {"limit": 1}},
            "score": {"job": "judge", "source": "${stages.again.out}", "judge": {"model": "judge"}},
            "label": {"label": {"model": "labeller", "num_reasons": 2}},
            "corpus": {"tasks": written, "corpus": {"expert": "expert"}},
            "lookahead": {"lookahead": {"source": "${stages.again.out}", "target": "target"}},
            "data": {"export": {"source": "${stages.lookahead.out}"}},
            "train": {
                "train": {"data": "${stages.data.out}", "model": "base", "validation": validation}
            },
        },
    }


def test_a_pipeline_sends_each_request_of_each_stage_once(server, pipeline):
    check_pipeline(load(pipeline))
    used = {*pipeline["models"], "embedder"} - {"unused", "base"}
    assert {body["model"] for body in server.bodies} == used
    assert len({json.dumps(body) for body in server.bodies}) == len(server.bodies)


@pytest.mark.parametrize(
    ("model", "reply", "kind", "message"),
    [
        ("checker", error(404, "Retired"), InputError, "stages.train: models.checker .*Retired"),
        ("embedder", error(401, "No"), InputError, "stages.scenarios: embedder failed"),
        ("judge", completion(None, "length"), InputError, r"stages.score: (?s:.*)Raise judge.max_"),
        ("expert", error(402, "Pay"), RunError, "stages.corpus: models.expert failed"),
    ],
)
def test_a_later_stages_bad_endpoint_starts_nothing(
    server, pipeline, tmp_path, model, reply, kind, message
):
    server.script = only(model, reply)
    with pytest.raises(kind, match=message):
        duologue.run(pipeline)
    assert Folder(pipeline["out"]).names() == ["job-error.log"] * (kind is RunError)


def test_a_later_stages_missing_weights_start_nothing(pipeline, monkeypatch):
    monkeypatch.setattr("ray.is_initialized", lambda: False)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    with pytest.raises(InputError, match=r"stages.train: models.base.model: .* is not a folder"):
        check_pipeline(load(pipeline, ["models.base.model=no/such/folder"]))


def test_a_finished_stage_and_finished_players_are_not_checked(server, tmp_path):
    model = {"backend": "openai", "model": "retired", "base_url": server.url}
    keys = {"models": {"m": model}, "tasks": {"limit": 1}, "max_turns": 1}
    for stage in ("done", "unjudged"):
        run_locally(tmp_path / stage, **keys)
    keys["models"]["new"] = model | {"model": "new"}
    keys |= {"out": str(tmp_path), "policies": {"m": {"model": "m"}}}
    stages = {"done": {}, "unjudged": {"judge": {"model": "new"}}}
    check_pipeline(load(keys | {"stages": stages}))
    assert [body["model"] for body in server.bodies] == ["new"]
