"""`scoring: expected` in whole jobs, against a server whose judge has planted beliefs."""

import json
import math
import re
import socket

import polars as pl
import pytest
from msgspec import structs

import duologue
from benchmarks.expected_scores import errors_against_logits
from duologue.config.judges import JudgeConfig
from duologue.config.loading import load
from duologue.config.models import EndpointModel, LocalModel
from duologue.config.rewards import RewardConfig
from duologue.core.episode import Episode
from duologue.errors import InputError
from duologue.jobs.running.preflight import preflight_request
from duologue.judging.dimensions import SOTOPIA_EVAL
from duologue.judging.judging import Judging
from duologue.serving.api import Api, RequestQueue, ServedModel
from duologue.serving.endpoint import Endpoint
from duologue.serving.local_engine import LocalEngine
from tests.helpers.ratings import Found, write_public_ratings
from tests.helpers.servers import completion, error, prompt_of
from tests.helpers.support import (
    ScriptedModel,
    built_in_prompts,
    inline_config,
    invoke,
    make_judge,
    make_task,
    run_here,
    write_config,
)
from tests.helpers.tiny_models import tiny_llama

EXPECTED = {"model": "judge", "scoring": "expected"}
# The judge believes in the highest score, the lowest and the second lowest, such as 10, 0 and 1.
BELIEFS = ((0.5, 0.3, 0.2), (0.2, 0.1, 0.7))


def truth(seat, low=0, high=10, step=1):
    return sum(p * one for p, one in zip(BELIEFS[seat], (high, low, low + step), strict=True))


def believer(body):
    """Finds the letters of its scores in the prompt, as a model must."""
    if not body.get("logprobs"):
        return None
    legends = dict(re.findall(r'\(key "(\w+)".*\nLetters: (.*)', prompt_of(body)))
    tokens = []

    def write(text, top=None):
        listed = [{"token": k, "logprob": math.log(p)} for k, p in (top or {text: 1}).items()]
        tokens.append(
            next(one for one in listed if one["token"] == text) | {"top_logprobs": listed}
        )

    def fill(rules, seat):
        for number, (key, inner) in enumerate(rules["properties"].items()):
            write(f'{"," if number else "{"}"{key}":')
            if "enum" not in inner:
                fill(inner, number % 2)
                continue
            scores = {k: float(v) for k, v in re.findall(r"(\w) = ([^,]+)", legends.get(key, ""))}
            ranked = sorted(scores, key=scores.get) or inner["enum"]
            top = dict.fromkeys(ranked[:2], 0)
            for letter, p in zip((ranked[-1], *ranked[:2]), BELIEFS[seat], strict=True):
                top[letter] = top.get(letter, 0) + p
            write('"'), write(max(top, key=top.get), top), write('"')
        write("}")

    fill(body["response_format"]["json_schema"]["schema"], 0)
    status, reply = completion("".join(one["token"] for one in tokens))
    reply["choices"][0]["logprobs"] = {"content": tokens}
    return status, reply


@pytest.fixture
def config(server, tmp_path):
    server.script = believer
    return inline_config(server.url, tmp_path / "run", tasks={"limit": 2}, max_turns=2)


def test_planted_scores_are_found_beside_those_of_a_reasoning_judge(config, server, tmp_path):
    before = duologue.run(config).scores
    assert before["score"].dtype == pl.Int64
    assert not any("logprobs" in body for body in server.bodies)

    run = duologue.run(config | {"judge": [config["judge"], EXPECTED]})
    assert run.scores.filter(judge="judge")["score"].sum() == before["score"].sum()
    found = run.scores.filter(judge="judge-expected")
    assert found.height == 2 * 2 * 7
    for seat, name, score in found.select("seat", "dimension", "score").rows():
        assert score == pytest.approx(truth(seat, SOTOPIA_EVAL[name].low, SOTOPIA_EVAL[name].high))

    row = Found(run.path).row("judge-agreement", Dimension="SEC")
    assert (row["Second"], row["Second mean"]) == ("judge-expected", pytest.approx(-6.05))
    shown = invoke("show", run.path, found["episode_id"][0], "--prompts").stdout
    assert "Letters: A = -10, B = -9" in shown
    assert "5.2 goal" in invoke("show", run.path, found["episode_id"][0]).stdout
    out = tmp_path / "out.jsonl"
    invoke("export", run.path, "--format", "sotopia", "--judge", "judge-expected", "--out", out)
    assert json.loads(out.read_text().splitlines()[0])["rewards"][0]["goal"] == pytest.approx(5.2)
    with pytest.raises(InputError, match="scoring"):
        duologue.run(config | {"judge": EXPECTED | {"name": "judge"}})


def test_other_ranges_have_letters_too(config):
    ranges = {"bel": (0, 1), "likert": (1, 5), "percent": (0, 100), "share": (-0.5, 0.5)}
    own = [
        {"name": name, "low": low, "high": high, "rubric": "So.", "fractional": name == "share"}
        for name, (low, high) in ranges.items()
    ]
    judge = EXPECTED | {"dimensions": ["believability", *own], "per_seat": True}
    scores = duologue.run(config | {"judge": judge}).scores
    assert dict(scores.select("dimension", "score").rows()) == pytest.approx(
        {"believability": 5.2, "bel": 0.7, "likert": 3.2, "percent": 52, "share": 0.02}
    )


def test_an_audit_compares_it_with_people(config, tmp_path):
    path = write_config(tmp_path / "config.json", config | {"judge": EXPECTED})
    ratings = write_public_ratings(tmp_path / "human_eval")
    assert invoke("audit", path, "--ratings", ratings, "--out", tmp_path / "audit").exit_code == 0
    row = Found(tmp_path / "audit").row(
        "audit-difference", Judge="judge-expected", Dimension="GOAL"
    )
    assert row["Judge's mean"] == pytest.approx((truth(0) + truth(1)) / 2)
    assert row["People's mean"] == 1.75


def test_an_evaluator_and_the_judges_of_rollouts_keep_their_fractions(config, tmp_path):
    policies = {
        "steered": {"model": "agent", "controller": {"kind": "random", "evaluator": EXPECTED}},
        "ahead": {"model": "agent", "search": {"samples": 2, "horizon": 1, "judge": EXPECTED}},
    }
    run = duologue.run(config | {"policies": policies, "judge": None, "max_turns": 3})
    steps, candidates = (pl.read_parquet(f"{run.path}/{one}") for one in ("steps", "candidates"))
    assert steps.filter(seat=0)["reward"].drop_nulls().to_list() == pytest.approx([0.52] * 2)
    assert steps["reward_scores"].drop_nulls()[0][-1]["score"] == pytest.approx(5.2)
    assert candidates["score"].unique().to_list() == pytest.approx([5.2])

    lookahead = {"source": str(run.path), "target": "agent", "judge": EXPECTED}
    keys = {"job": "lookahead", "out": str(tmp_path / "ahead"), "lookahead": lookahead}
    duologue.run({"engine": "inline", "models": config["models"]} | keys)
    rollouts = pl.read_parquet(tmp_path / "ahead/candidates")["rollouts"].explode().struct.unnest()
    assert rollouts["target_score"].unique().to_list() == pytest.approx([5.2])


class Halved:
    async def score(self, episode):
        return [{"goal": seat["goal"]["score"] / 2} for seat in await episode.ask_model()]


def test_a_class_may_pass_on_the_fractions(config):
    judge = EXPECTED | {"kind": f"{__name__}:Halved", "dimensions": ["goal"]}
    scores = duologue.run(config | {"judge": judge}).scores.filter(seat=0, judge="Halved-expected")
    assert scores["score"].to_list() == pytest.approx([2.6] * 2)


@pytest.mark.parametrize(
    "refusal", [None, error(400, "Unknown field."), error(403, "You may not request that.")]
)
def test_a_server_without_log_probabilities_is_refused_before_any_play(config, server, refusal):
    server.script = lambda body: refusal if "logprobs" in body else None
    with pytest.raises(InputError, match=r"(?s)models\.judge .*no_logprobs.*Remove scoring"):
        duologue.run(config | {"judge": EXPECTED})
    assert server.prompts("agent") == server.prompts("judge") == []


def test_too_few_log_probabilities_draw_a_warning_before_any_play(config, server, logged):
    def script(body):
        found = believer(body)
        for token in found[1]["choices"][0]["logprobs"]["content"] if found else ():
            del token["top_logprobs"][2:]
        return found

    server.script = script
    assert duologue.run(config | {"judge": EXPECTED}).scores.is_empty()
    assert any("listed too few log-probabilities" in one for one in logged)


def test_a_bad_key_is_still_called_one(config, server):
    server.script = lambda body: error(401, "Wrong key.") if body["model"] == "judge" else None
    with pytest.raises(InputError, match="api_key_env"):
        duologue.run(config | {"judge": EXPECTED})


def test_a_reply_without_them_is_never_a_score(config, server):
    server.script = lambda body: believer(body) if "connection check" in prompt_of(body) else None
    run = duologue.run(config | {"judge": EXPECTED})
    assert run.scores.is_empty()
    assert set(run.calls.filter(role="judge")["status"]) == {"no_logprobs"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"judge": EXPECTED | {"max_chars": 50}}, "max_chars does nothing"),
        ({"judge": {"kind": "a:B", "scoring": "expected"}}, "scoring does nothing without model"),
        ({"judge": EXPECTED | {"model": "rules"}, "environment": "casino"}, "no log-probabilities"),
        ({"judge": EXPECTED | {"scoring": "mean"}}, "scoring.*'expected'"),
    ],
)
def test_keys_that_cannot_go_with_it_are_refused(config, keys, message):
    with pytest.raises(InputError, match=message):
        load(config | keys)


def test_the_default_is_not_in_a_training_s_recipe():
    dumps = [RewardConfig(judge=one).model_dump()["judge"] for one in ("judge", EXPECTED)]
    assert [one.get("scoring") for one in dumps] == [None, "expected"]
    assert JudgeConfig(**dumps[1] | {"prompt": "toma"}).build().scoring == "expected"


@pytest.fixture(scope="module")
def tiny_judge(tmp_path_factory):
    return tiny_llama(tmp_path_factory.mktemp("tiny"))


def test_the_local_back_end_gives_the_expectation_of_its_logits(config, tiny_judge, tmp_path):
    config["models"]["judge"] = {"backend": "local", "model": tiny_judge, "device": "cpu"}
    config |= {"tasks": {"limit": 1}, "judge": EXPECTED | {"temperature": 0.5}}
    planned = invoke("plan", write_config(tmp_path / "config.json", config)).stdout
    (written,) = duologue.run(config).calls.filter(role="judge")["completion_tokens"]
    errors, of_letters = zip(*errors_against_logits(tmp_path / "run", tiny_judge), strict=True)
    assert len(errors) == 14
    assert max(errors) < 1e-4 < 1 < max(of_letters)
    expected, most = re.search(r"judge +judge .* (\d+) +(\d+)\s*$", planned, re.M).groups()
    assert (int(expected), most) == (pytest.approx(written, rel=0.1), "256")


async def test_it_works_through_duologue_serve_and_is_replayed_from_the_journal(tiny_judge):
    engine = LocalEngine(LocalModel(backend="local", model=tiny_judge))

    class Replica:
        async def complete(self, request):
            return engine.generate([request])[0]

    judge, episode = make_judge(scoring="expected", dimensions=["secret"]), Episode(make_task())
    request = preflight_request(judge.question(episode), built_in_prompts())
    api = Api({"m": ServedModel(Replica(), RequestQueue(1, 60))}, {}, "")
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
    client = Endpoint("m", EndpointModel(backend="openai", model="m", base_url=url))
    async with api.listening(listener):
        reply = await client.complete(request)
        await client.close()
    assert reply.logprobs == engine.generate([request])[0].logprobs != ()

    unit = Judging(judge, "episode", episode, 0)
    first = await run_here(unit, ScriptedModel(structs.replace(reply, logprobs=()), reply))
    again = await run_here(unit, unasked := ScriptedModel(), journalled=first.calls)
    assert [call.status for call in first.calls] == ["no_logprobs", "ok"]
    assert (again.result.rows()["scores"], unasked.requests) == (first.result.rows()["scores"], [])
