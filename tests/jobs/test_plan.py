"""`duologue plan` against real runs of each kind, played in this process."""

import asyncio
import json
import random
from collections import Counter
from pathlib import Path

import polars as pl
import pytest

import duologue
from benchmarks.mock_endpoint import fill
from duologue.config.loading import load, load_config
from duologue.core.cases import TEXT_CHARS, THOUGHT_CHARS, Case
from duologue.core.model import ChatReply, Delivery
from duologue.core.services import Services
from duologue.errors import InputError
from duologue.jobs.estimate.counting import CHECK
from duologue.jobs.estimate.stages import estimate
from duologue.jobs.estimate.usage import Use
from duologue.jobs.running.cell import Cell
from duologue.store.folder import Folder
from duologue.store.pipeline import write_stages
from duologue.training.conversations import converse
from duologue.training.rollouts import Rollouts
from tests.helpers.local_jobs import run_locally
from tests.helpers.steering import HashEmbedder
from tests.helpers.support import character, invoke, write_config
from tests.helpers.training import small_talk, write_export

MODELS = {"m": {"backend": "local", "model": "tiny"}}
GOAL = {"model": "m", "dimensions": ["goal"]}
THINKER = {"model": "m", "thought": "mental_state"}
WORDS = ("apple", "brook", "cedar", "dunes", "ember")


class Writer:
    """Writes texts of the usual length, one reply at a time, and counts 4 characters a token.

    It spoils its first `rejected` tries at each question, and leaves with a chance of `leaving`.
    """

    def __init__(self, rejected=0, leaving=0, score=5):
        self.rejected, self.leaving, self.score, self.tries = rejected, leaving, score, Counter()

    async def deliver(self, request):
        return Delivery(self.reply(request))

    def reply(self, request):
        rng, question = random.Random(request.seed), request.prompt.split("\n\nYour last reply")[0]
        self.tries[question] += 1
        if self.tries[question] % (self.rejected + 1):
            text = ""
        elif request.schema.text:
            text = json.dumps(self.value(json.loads(request.schema.text), rng))
        else:
            text = self.value({"type": "string"}, rng, THOUGHT_CHARS)
        tokens = {"prompt_tokens": len(request.prompt) // 4, "completion_tokens": len(text) // 4}
        return ChatReply(text, **tokens)

    def value(self, schema, rng, chars=TEXT_CHARS):
        if schema.get("type") == "object":
            return {name: self.value(one, rng) for name, one in schema["properties"].items()}
        if "leave" in schema.get("enum", ()) and rng.random() < self.leaving:
            return "leave"
        if schema.get("type") == "integer":
            return min(self.score, schema["maximum"])
        if schema.get("type") == "string" and "enum" not in schema:
            return " ".join(rng.choices(WORDS, k=chars // 6))[: schema.get("maxLength")]
        return fill(schema, schema, rng, 0)


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    """A source that is quicker to read than the bundled one."""
    names = [character(mark, mark).name for mark in "AB"]
    scenarios = [
        {"id": f"s{n}", "scenario": f"Scene {n}. " * 20 * n, "goals": ["Win it.", "Keep it."]}
        for n in (1, 2)
    ]
    source = {
        "characters": [{"id": one, "first_name": one, "last_name": "Reyes"} for one in names],
        "relationships": [{"relationship": "friend", "characters": names}],
        "scenarios": [one | {"relationship": "friend"} for one in scenarios],
        "tasks": [{"scenario": one["id"], "characters": names} for one in scenarios],
    }
    return {"source": write_config(tmp_path_factory.mktemp("tasks") / "tasks.json", source)}


def plan(out, **keys):
    return estimate({"out": str(out), "models": MODELS} | keys, ())


def planned(count, case):
    return {role: use for (_, role), use in count.use[case].items() if role != CHECK}


def calls_of(uses):
    return {role: round(use.calls) for role, use in uses.items()}


def used(out, kinds=None):
    run, sums = duologue.open_run(out), pl.col("prompt_tokens", "completion_tokens").sum()
    own = run.units.filter(pl.col("kind").is_in(list(kinds)) if kinds else True)
    calls = run.calls.join(own, on="unit_id", how="semi")
    rows = calls.group_by("role").agg(pl.len(), sums).rows()
    return {role: Use(*figures) for role, *figures in rows}


def assert_bounds(stage, case, out):
    bound, real = planned(stage.whole, case), used(out, stage.whole.units)
    assert real
    for role, use in real.items():
        for figure, most in zip(use.parts, bound[role].parts, strict=True):
            assert figure <= round(most), role


def plan_and_run(out, model, **keys):
    (stage,) = plan(out, **keys)
    assert not out.exists()
    run_locally(out, model, **keys)
    assert_bounds(stage, Case.RETRIED if model.rejected else Case.MOST, out)
    return stage


def steered(kind, **keys):
    return THINKER | {"controller": {"kind": kind, "evaluator": GOAL} | keys}


def rivals(tasks, **keys):
    return {
        "tasks": tasks | {"limit": 1},
        "policies": {
            "a": steered("opro", optimiser="m", population=2, samples=2),
            "b": steered("promptbreeder", optimiser="m", every=2, placement="whole_persona"),
            "c": steered("evoprompt", optimiser="m", every=2, loop="released"),
        },
        "pairings": [["a", "b"], ["c", "a"]],
        "judge": [GOAL, GOAL | {"name": "apart", "per_seat": True}],
        "metrics": {"sif": "m", "goal_curve": {"model": "m", "samples": 2}},
        "max_turns": 7,
    } | keys


@pytest.mark.parametrize("order", ["round-robin", "simultaneous"])
def test_calls_are_exact_and_tokens_near_when_the_assumptions_hold(tmp_path, tasks, order):
    stage = plan_and_run(tmp_path / "run", Writer(), **rivals(tasks, order=order))
    real, expected = used(tmp_path / "run"), planned(stage.whole, Case.EXPECTED)
    assert set(real) == {"agent", "thought", "evaluator", "optimiser", "judge", "rater"}
    # This server gives one of two ratings at a time, which only the bound allows for.
    assert real.pop("rater").calls == planned(stage.whole, Case.MOST)["rater"].calls
    for role, use in real.items():
        assert expected[role].calls == pytest.approx(use.calls)
        assert expected[role].parts == pytest.approx(
            use.parts, rel=0.3 if role == "optimiser" else 0.1
        )


@pytest.mark.parametrize("env", [{"order": "random"}, {"end_on_leave": False}], ids=str)
def test_a_seat_that_gets_more_than_half_of_the_turns_is_bounded(tmp_path, tasks, env):
    policies = {
        "a": steered("opro", optimiser="m", population=2, samples=1),
        "b": {"model": "m", "prompt": "toma"},
    }
    keys = {"tasks": tasks | {"limit": 1}, "policies": policies, "pairings": [["a", "b"]]}
    keys |= {"max_turns": 6, "repeats": 8, "seed": 2} | env
    stage = plan_and_run(tmp_path / "run", Writer(leaving=0.3 * ("order" not in env)), **keys)
    calls = duologue.open_run(tmp_path / "run").calls
    most = calls.group_by("role", "unit_id").len().group_by("role").agg(pl.max("len"))
    each = {role: count / 8 for role, count in calls_of(planned(stage.whole, Case.MOST)).items()}
    assert dict(most.rows())["thought"] > 3
    assert all(count <= each[role] for role, count in most.rows())
    assert each["agent"] == 6


def test_rejected_replies_reach_the_bound_with_retries(tmp_path, tasks):
    keys = rivals(tasks, pairings=[["b", "c"]], max_turns=5)
    stage = plan_and_run(tmp_path / "run", Writer(rejected=2), **keys)
    real = calls_of(used(tmp_path / "run"))
    assert real == calls_of(planned(stage.whole, Case.RETRIED))
    assert real == {role: 3 * n for role, n in calls_of(planned(stage.whole, Case.MOST)).items()}


def test_a_folder_with_results_gives_the_whole_and_what_is_left(tmp_path, tasks):
    keys = {"tasks": tasks, "max_turns": 2, "judge": GOAL}
    run_locally(tmp_path / "run", Writer(), **keys)
    files = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    more = keys | {"repeats": 3, "judge": [GOAL, GOAL | {"name": "new"}]}
    (stage,) = plan(tmp_path / "run", **more)
    assert stage.whole.units == {"play": 6, "judge:m": 6, "judge:new": 6}
    assert stage.left.units == {"play": 4, "judge:m": 4, "judge:new": 6}
    assert calls_of(planned(stage.left, Case.MOST)) == {"agent": 8, "judge": 10}
    assert not plan(tmp_path / "run", **keys)[0].left.use[Case.RETRIED]
    with pytest.raises(InputError, match="would not have given"):
        plan(tmp_path / "run", **keys | {"max_turns": 3})
    assert files == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}


def test_the_bound_holds_for_a_run_whose_units_failed_and_were_run_again(tmp_path, tasks):
    keys = {"tasks": tasks, "max_turns": 1}
    for model in (Writer(rejected=99), Writer(rejected=2)):
        run_locally(tmp_path / "run", model, **keys)
    assert used(tmp_path / "run")["agent"].calls == 12
    assert_bounds(plan(tmp_path / "run", **keys)[0], Case.RETRIED, tmp_path / "run")


@pytest.mark.parametrize("rejected", [0, 2])
def test_lookahead(tmp_path, tasks, rejected):
    search = {"target": "m", "contexts": 2, "context_turns": 1, "horizon": 3, "utterances": 1}
    keys = {"job": "lookahead", "tasks": tasks, "lookahead": search | {"rollouts": 2}}
    stage = plan_and_run(tmp_path / "run", Writer(rejected), **keys)
    case = Case.RETRIED if rejected else Case.EXPECTED
    assert calls_of(used(tmp_path / "run")) == calls_of(planned(stage.whole, case))


@pytest.mark.parametrize(
    ("variant", "model"),
    [("dsi", Writer(rejected=2)), ("negotiation", Writer()), ("simple", Writer())],
)
def test_corpus(tmp_path, tasks, variant, model):
    corpus = {"expert": "m", "variant": variant, "native_turns": 2, "samples": 2, "max_attempts": 2}
    keys = {"job": "corpus", "tasks": tasks | {"limit": 1}, "corpus": corpus, "max_turns": 9}
    stage = plan_and_run(tmp_path / "run", model, **keys)
    assert used(tmp_path / "run").keys() == planned(stage.whole, Case.MOST).keys()


def test_later_stages_are_bounded_before_their_inputs_exist(tmp_path, tasks):
    out, source = tmp_path / "loop", tasks["source"]
    scenarios = {"writer": "m", "count": 2, "topics": ["rent"], "pairs": 1, "similarity": 1}
    written, played = {"source": f"{out}/write"}, f"{out}/play"
    stages = {
        "write": {"job": "scenarios", "scenarios": scenarios | {"avoid": [], "characters": source}},
        "play": {"tasks": written, "policies": {"a": THINKER}, "max_turns": 3, "judge": GOAL},
        "again": {"job": "judge", "source": played, "judge": GOAL, "metrics": {"sif": "m"}},
        "labels": {"job": "label", "label": {"model": "m"}},
        "ahead": {"job": "lookahead", "lookahead": {"target": "m", "source": played, "horizon": 1}},
        "data": {"job": "export", "export": {"source": f"{out}/ahead"}},
    }
    stages["again"]["judge"] = GOAL | {"name": "other"}
    before = plan(out, stages=stages)
    assert [one.awaits for one in before] == [
        [],
        ["write"],
        ["play"],
        ["again", "play"],
        ["play"],
        ["ahead"],
    ]
    assert not out.exists()

    write_stages(Folder(out), list(stages))
    for stage, (name, keys) in zip(before[:-1], stages.items(), strict=False):
        run_locally(out / name, Writer(score=9), **keys)
        if name == "write":
            config = load({"out": str(out / name), "models": MODELS} | keys)
            cell = Cell(config)
            cell.job.wrap_up(Services(HashEmbedder(), None))
        assert_bounds(stage, Case.MOST, out / name)

    after = plan(out, stages=stages)
    for early, late in zip(before[:-1], after, strict=False):
        assert late.whole.units <= early.whole.units
        assert (late.awaits, late.left.units.total()) == ([], 0)
        assert_bounds(late, Case.MOST, out / late.name)
    assert (before[-1].notes, after[-1].notes) == (
        ["Writes at most 24 examples."],
        ["Writes 24 examples."],
    )


def test_training_counts_the_conversations_of_every_check(tmp_path, tasks):
    validation = {"kind": "conversation", "tasks": tasks, "judge": "m", "max_turns": 3}
    train = {"data": write_export(tmp_path / "data", small_talk(20)), "model": "m", "epochs": 2.5}
    train |= {"validation": validation | {"every_steps": 3}, "grid": {"rank": [2, 4]}}
    keys = {"job": "train", "train": train}
    (stage,) = plan(tmp_path / "out", **keys)
    assert "at most 8 steps" in stage.notes[-1]

    config = load_config({"out": str(tmp_path / "out"), "models": MODELS} | keys)
    training, model = Cell(config).job.plan, Writer()
    setup, num_checks = training.conversations, 1 + len(training.trials[0].check_steps(8))
    generate, limits = (
        lambda asked: list(map(model.reply, asked)),
        {"max_tries": 3, "batch_size": 8},
    )
    rollouts = Rollouts("m", generate, {"m": model}, training.prompts, **limits)
    asyncio.run(converse(setup.judge, setup.plays, rollouts, 0))
    real = Counter(call.role for call in rollouts.calls)
    assert calls_of(planned(stage.whole, Case.MOST)) == {
        role: count * num_checks * 2 for role, count in real.items()
    }


def test_a_surrogate_is_fitted_on_a_run_without_a_call(tmp_path, tasks):
    keys = {"tasks": tasks, "policies": {"a": steered("exp3")}, "max_turns": 4}
    run_locally(tmp_path / "run", Writer(), **keys)
    (stage,) = plan(tmp_path / "run", job="surrogate", cluster={"surrogate": {"device": "gpu"}})
    assert (stage.notes[-1], stage.gpus.fewest) == ("Fits on 4 rewarded steps.", 1)
    assert not stage.whole.use[Case.RETRIED]


def vllm(**keys):
    return {"backend": "vllm", "model": "big"} | keys


@pytest.mark.parametrize(
    ("keys", "at_once", "fewest"),
    [
        ({"pairings": "self"}, 7, 4),
        ({"pairings": "all"}, 7, 6),
        ({"cluster": {"check_capacity": False}}, 7, 7),
        ({"metrics": {"sif": {}}}, 7, 4),
        ({"metrics": {"sif": {}}, "embedder": {"device": "gpu"}}, 8, 5),
    ],
    ids=str,
)
def test_gpus_all_at_once_and_in_waves(tmp_path, tasks, keys, at_once, fewest):
    models = {"a": vllm(tensor_parallel_size=2, replicas=2), "b": vllm(replicas=2), "m": vllm()}
    models["unused"] = vllm(replicas=50)
    policies = {name: {"model": name} for name in "ab"}
    job = {"tasks": tasks, "models": models, "policies": policies, "judge": GOAL, "max_turns": 3}
    assert plan(tmp_path / "run", **job | keys)[0].gpus[:2] == (at_once, fewest)


def test_a_replicas_gpus_are_named_together(tmp_path, tasks):
    models = {"m": vllm(tensor_parallel_size=4, replicas=3)}
    (stage,) = plan(tmp_path / "run", tasks=tasks, models=models, max_turns=1)
    assert stage.gpus.holders == ["3 x 4 GPU for models.m"]


def test_gpus_of_trials_and_their_judge(tmp_path, tasks):
    train = {"data": write_export(tmp_path / "data", small_talk()), "model": "m", "workers": 2}
    train |= {"validation": {"kind": "conversation", "tasks": tasks, "judge": "judge"}}
    keys = {"job": "train", "train": train | {"grid": {"rank": [2, 4, 8]}}}
    (stage,) = plan(tmp_path / "out", **keys, models={"m": vllm(), "judge": vllm()})
    assert stage.gpus[:2] == (7, 3)


def test_the_command_prices_what_it_can_and_needs_no_key(tmp_path, tasks, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.chdir(tmp_path)
    priced = {"backend": "openai", "model": "x", "price": {"prompt": 0, "completion": 10}}
    job = {
        "tasks": tasks,
        "models": {"m": {"backend": "openai", "model": "y"}, "paid": priced},
        "policies": {"plain": {"model": "paid", "max_tokens": 1000}},
        "judge": GOAL,
        "repeats": 250_000,
        "grid": {"max_turns": [10, 190]},
    }
    config = write_config(tmp_path / "job.json", job)
    lines = [" ".join(line.split()) for line in invoke("plan", config).output.splitlines()]
    assert "Units: play 1,000,000, judge:m 1,000,000" in lines
    # 100 million replies of 1,000 tokens, and the preflight check.
    assert any(line.endswith("1,000,000.01 + unknown") for line in lines)
    assert any("OPENAI_API_KEY holds no key" in line for line in lines)
    assert list(tmp_path.iterdir()) == [Path(config)]
    with pytest.raises(InputError, match=r"job\.json: .*models\.m\.price: Missing"):
        invoke("plan", config, "budget.money=5")


@pytest.mark.parametrize("preset", ["toma/demo", "omega/demo"])
def test_a_whole_loop_plans_from_nothing(tmp_path, preset):
    stages = estimate(preset, [f"out={tmp_path}/out"])
    assert all(stage.awaits for stage in stages[1:])
    assert next(one for one in stages if one.name == "train").whole.units == {"train": 1}


def printed_grid(tmp_path, tasks, grid):
    job = {"out": str(tmp_path / "out"), "tasks": tasks, "models": MODELS, "max_turns": 1}
    job |= {"policies": {"a": {"model": "m"}}, "grid": grid}
    output = invoke("plan", write_config(tmp_path / "job.json", job)).output
    return [" ".join(line.split()) for line in output.splitlines()]


def test_a_small_grid_lists_each_run_folder_and_each_variant(tmp_path, tasks):
    lines = printed_grid(tmp_path, tasks, {"max_turns": [1, 3], "policies.a.temperature": [0, 1]})
    assert {"episodes+max_turns-1 4 4 4", "episodes+max_turns-3 4 4 12"} <= set(lines)
    first = lines.index("2 variants of the policy a:")
    assert lines[first + 1 : first + 3] == ["a+temperature-0", "a+temperature-1"]


@pytest.mark.parametrize(
    ("keys", "what"),
    [
        # Cells that differ in concurrency run one after another.
        (("concurrency", "seed"), "run folders, such as episodes+concurrency-1+seed-1"),
        (("policies.a.max_tokens", "policies.a.max_chars"), "variants of the policy a"),
    ],
)
def test_a_large_grid_is_given_by_its_values(tmp_path, tasks, keys, what):
    lines = printed_grid(tmp_path, tasks, dict.fromkeys(keys, (1, 2, 3, 4, 5, 6)))
    assert any(line.startswith(f"36 {what}") for line in lines)
    for key in (key.rpartition(".")[2] for key in keys):
        assert ", ".join(f"{key}-{value}" for value in range(1, 7)) in lines
    assert "Units: play 72" in lines
    assert len(lines) < 40
