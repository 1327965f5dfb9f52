"""DPO, GRPO and rounds, on a tiny model."""

import itertools
import subprocess
import sys
import threading
from pathlib import Path

import polars as pl
import pytest

import duologue
from duologue.analysis.rounds import rounds_blocks, wording_of
from duologue.analysis.study import Study
from duologue.errors import InputError, RunError
from duologue.store.adapter import read_adapter
from tests.helpers.faults import wait_for
from tests.helpers.games import random_player
from tests.helpers.servers import prompt_of
from tests.helpers.support import inline_config, invoke, write_config
from tests.helpers.training import save_byte_model, write_rows

ROOT = Path(__file__).parents[2]
QUICK = {"rank": 4, "alpha": 8, "learning_rate": 0.03, "warmup_steps": 0, "schedule": "constant"}
QUICK |= {"batch_size": 4, "gradient_accumulation": 1}
PAIRS = [{"prompt": f"{n}?", "chosen": "yes", "rejected": f"no {n}"} for n in range(10)]
PROMPTS = [{"prompt": f"{n}?"} for n in range(10)]
REWARDS = """
def letters(rollout):
    return sum(one.isascii() and one.isalpha() for one in rollout.reply) / 6

async def asked(rollout):
    return len(await rollout.ask("Rate " + ascii(rollout.reply))) % 2 + letters(rollout)
"""
GRPO = {"method": "grpo", "reward": "rewards:letters", "max_tokens": 6, "num_generations": 4}


@pytest.fixture(scope="module")
def byte_model(tmp_path_factory):
    return save_byte_model(tmp_path_factory.mktemp("bytes"))


@pytest.fixture
def job(tmp_path, monkeypatch, byte_model, server):
    monkeypatch.chdir(tmp_path)
    Path("rewards.py").write_text(REWARDS)

    def make(out, rows, **keys):
        judge = {"backend": "openai", "model": "judge", "base_url": server.url}
        data = write_rows(Path(f"{out}.jsonl"), rows)
        return {
            "job": "train",
            "engine": "inline",
            "out": out,
            "models": {"m": {"backend": "local", "model": byte_model}, "judge": judge},
            "train": {"data": data, "model": "m", **QUICK, **keys},
        }

    return make


def log_ratio(model, adapter, prompt, reply):
    """How much more likely the adapter makes the reply, by peft and transformers alone."""
    import torch
    from peft import PeftModel
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    tuned = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(model), adapter)
    head, tail = (tokenizer.encode(text) for text in (f"u:{prompt}<end>a:", f"{reply}<end>"))
    batch = {
        "input_ids": torch.tensor([head + tail]),
        "labels": torch.tensor([[-100] * len(head) + tail]),
    }
    with tuned.disable_adapter():
        before = tuned(**batch).loss.item()
    return (before - tuned(**batch).loss.item()) * len(tail)


def test_dpo_raises_the_margin_and_goes_on_from_an_adapter_as_its_reference(job, byte_model):
    losses = duologue.run(job("first", PAIRS, method="dpo"))["losses"]
    assert losses["held_out_loss"][0] == pytest.approx(0.6931, abs=1e-3)
    assert losses["margin"][1] == 0 < 1 < losses["margin"][-1]
    assert losses["held_out_loss"][-1] < 0.4
    chosen, rejected = (log_ratio(byte_model, "first/adapter", "3?", x) for x in ("yes", "no 3"))
    assert chosen - rejected > 10

    keys = {"method": "dpo", "adapter": "first", "learning_rate": 1e-9, "epochs": 0.5}
    again = duologue.run(job("second", PAIRS, **keys))["losses"]
    assert again["held_out_loss"][0] == pytest.approx(0.6931, abs=1e-3)
    assert log_ratio(byte_model, "second/adapter", "3?", "yes") == pytest.approx(chosen, abs=1e-3)
    with pytest.raises(InputError, match=r"train.rank: first has 4, which it keeps"):
        duologue.run(job("third", PAIRS, **keys, rank=2))


def test_grpo_raises_a_planted_reward_but_not_when_the_rewards_are_shuffled(job):
    def gain(out, shuffle):
        reward = {"function": "rewards:letters", "shuffle": shuffle}
        keys = {"reward": reward, "epochs": 25, "num_generations": 8, "batch_size": 8, "beta": 0}
        validation = {"checks": 1, "samples": 64, "held_out": 0.2}
        run = duologue.run(job(out, PROMPTS, **GRPO | keys, validation=validation))
        before, after = run["losses"]["score"].drop_nulls()
        rewards = (
            run["rewards"]
            .filter(held_out=False)
            .group_by("step")
            .agg(pl.mean("reward"))
            .sort("step")
        )
        assert rewards["reward"].to_list() == pytest.approx(run["losses"]["reward"][1:].to_list())
        return after - before

    assert gain("planted", False) > 0.2 > 0.1 > gain("shuffled", True)


def test_a_reward_that_fails_is_missing_and_a_trial_with_none_fails(job):
    def seldom(rollout):
        return 1 if rollout.reply[:1] > "Z" else None

    keys = GRPO | {"validation": "none", "epochs": 2, "beta": 0}
    run = duologue.run(job("some", PROMPTS, **keys | {"reward": seldom}))
    assert set(run["rewards"]["reward"]) == {1, None}
    # Had the missing ones counted as 0, the others would have had an advantage.
    assert run["losses"]["grad_norm"].max() < 1e-6
    run = duologue.run(job("none", PROMPTS, **keys | {"reward": lambda rollout: None}))
    assert run["trials"]["status", "stop_reason", "num_steps"].row(0) == ("failed", "unscored", 2)


def asking(job, out):
    reward = {"function": "rewards:asked", "model": "judge"}
    return job(out, PROMPTS, **GRPO | {"reward": reward}, epochs=3, validation={"every_steps": 3})


def test_grpo_stops_at_its_budget_and_goes_on_without_paying_twice(job, server):
    whole = duologue.run(asking(job, "whole"))
    assert len(server.prompts("judge")) == whole.calls.height
    server.bodies.clear()
    config = asking(job, "run") | {"budget": {"tokens": 10 * whole.calls.height * 3 // 4}}
    for _ in range(2):
        with pytest.raises(RunError, match=r"budget.tokens is used up"):
            duologue.run(config)
    assert len(server.prompts("judge")) < whole.calls.height
    run = duologue.run(config, {"budget.tokens": None})
    assert len(server.prompts("judge")) == run.calls.height == whole.calls.height
    assert run["rewards"].equals(whole["rewards"])
    assert read_adapter("run").id == read_adapter("whole").id


@pytest.mark.slow
@pytest.mark.parametrize("method", ["dpo", "grpo"])
def test_training_resumes_after_kill_9_to_the_same_weights(job, server, method):
    def config(out):
        if method == "grpo":
            return asking(job, out)
        tasks = {"kind": "conversation", "tasks": {"limit": 1}, "judge": "judge", "max_turns": 1}
        validation = tasks | {"every_steps": 2, "max_chars": 4, "patience": None}
        return job(out, PAIRS, method="dpo", validation=validation)

    whole = duologue.run(config("whole"))
    last, numbers = len(server.prompts("judge")) * 4 // 5, itertools.count(1)
    reached, killed = threading.Event(), threading.Event()

    def script(body):
        if "connection check" not in prompt_of(body) and next(numbers) == last:
            reached.set()
            killed.wait(60)

    server.script = script
    file = write_config(Path("job.yaml"), config("run"))
    with subprocess.Popen([sys.executable, "-m", "duologue", "run", file]) as process:
        try:
            wait_for(reached.is_set)
        finally:
            process.kill()
    killed.set()
    assert list(Path("run/checkpoints").glob("*.msgpack"))
    run = duologue.run(file)
    assert run["losses"].equals(whole["losses"])
    assert read_adapter("run").id == read_adapter("whole").id


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_trl_itself_trains_on_every_format(job, server, byte_model, suffix):
    import trl
    from datasets import load_dataset

    server.script = random_player
    game = {"environment": {"kind": "casino", "talk": False}, "judge": None, "repeats": 6}
    duologue.run(inline_config(server.url, "run", **game))
    trainers = {
        "sft": (trl.SFTTrainer, trl.SFTConfig, {"max_length": None}),
        "dpo": (trl.DPOTrainer, trl.DPOConfig, {"max_length": None}),
        "grpo": (
            trl.GRPOTrainer,
            trl.GRPOConfig,
            {"max_completion_length": 4, "num_generations": 2},
        ),
    }
    for format, (trainer, settings, keys) in trainers.items():
        invoke("export", "run", "--format", format, "--out", file := f"{format}.{suffix}")
        kind = suffix.removesuffix("l")
        rows = load_dataset(kind, data_files=file, split="train", cache_dir="cache")
        assert {"episode_id", "score"} <= set(rows.column_names)
        step = {"max_steps": 1, "per_device_train_batch_size": 2, "save_strategy": "no"}
        arguments = settings("trl", use_cpu=True, bf16=False, report_to="none", **step | keys)
        rewards = [lambda history, **_: [1.0, 0.0]] * (format == "grpo")
        made = trainer(byte_model, *rewards, args=arguments, train_dataset=rows)
        before = made.model.lm_head.weight.clone()
        made.train()
        assert (made.model.lm_head.weight - before).abs().max() > 0


@pytest.mark.parametrize(
    ("rows", "keys", "problem"),
    [
        (PAIRS, {}, "is data for dpo. .*set train.method: dpo"),
        (PROMPTS, {"method": "dpo"}, "line 1: has no chosen"),
        ([PAIRS[0] | {"rejected": "yes"}], {"method": "dpo"}, "are the same reply"),
        (PAIRS, {"method": "dpo", "num_generations": 4}, "does nothing with method: dpo"),
        (PROMPTS, {"method": "grpo"}, "reward: Missing"),
        (PROMPTS, GRPO | {"reward": "judge"}, "line 1: has no history"),
        (PROMPTS, GRPO | {"reward": "rules"}, "Only a game has rules"),
        (PROMPTS, GRPO | {"validation": "loss"}, "use reward"),
        (PROMPTS, GRPO | {"batch_size": 16}, "a step takes 16 prompts, and there are 9"),
        (PROMPTS, GRPO | {"max_length": 5}, "with max_tokens more it is over 5. Lower"),
        ([{"prompt": "?", "history": "{}"}], GRPO, "line 1: history: is not as"),
        (PAIRS, {"method": "dpo", "adapter": "nowhere"}, "train.adapter: nowhere holds no"),
    ],
)
def test_what_cannot_be_trained_is_refused(job, rows, keys, problem):
    with pytest.raises(InputError, match=problem):
        duologue.run(job("out", rows, **keys))


def test_each_round_goes_on_from_the_last_adapter_and_the_report_shows_them(job, byte_model):
    learner = {"model": "m", "max_chars": 12, "adapter": "${round.adapter}"}
    train = {"data": "${stages.data.out}", "model": "m", "adapter": "${round.adapter}"}
    validation = {"kind": "conversation", "checks": 1, "judge": "rules", "max_chars": 4}
    validation |= {"tasks": {"split": "test", "limit": 2}, "partner": {"agent": "threshold"}}
    config = {
        "engine": "inline",
        "out": "loop",
        "environment": "casino",
        "max_turns": 2,
        "models": {"m": {"backend": "local", "model": byte_model}},
        "policies": {"script": {"agent": "conceder"}},
        "pairings": {"against": "script"},
        "rounds": {
            "count": 1,
            "stages": {
                "play": {
                    "seed": "${round.number}",
                    "tasks": {"split": "train", "limit": 2},
                    "policies": {"learner": learner},
                },
                "data": {"export": {"source": "${stages.play.out}", "top": 0.5}},
                "tune": {"train": train | QUICK | {"epochs": 1, "validation": validation}},
            },
            "evaluate": {"tasks": {"split": "test", "limit": 3}, "policies": {"learner": learner}},
        },
    }
    duologue.run(config)
    first_round = Path("loop/play-1/units").stat().st_mtime_ns
    assert duologue.run(config, ["rounds.count=2"]).path == "loop/evaluate-2"
    assert Path("loop/play-1/units").stat().st_mtime_ns == first_round

    def served(stage):
        names = duologue.open_run(f"loop/{stage}").calls["served_model"].unique()
        return [id for id in (first.id, second.id) if id in names.item()]

    first, second = (read_adapter(f"loop/tune-{number}") for number in (1, 2))
    stages = ("evaluate-0", "play-1", "evaluate-1", "play-2", "evaluate-2")
    assert list(map(served, stages)) == [[], [], [first.id], [first.id], [second.id]]
    assert second.record.training["settings"]["adapter"] == first.id
    assert set(first.record.scenarios) < set(second.record.scenarios)

    study = Study.open(["loop"])
    assert set(study.panels[0].seats["run"]) == set(stages[::2])
    assert Study.open(["loop/play-1", "loop"]).panels[0].seats["run"].n_unique() == 4
    _, table = rounds_blocks(study)
    for number, row in enumerate(table.frame.rows(named=True)):
        run = duologue.open_run(f"loop/evaluate-{number}")
        own = run.episodes.select("episode_id", seat="tested_seat").join(
            run.scores, ["episode_id", "seat"]
        )
        assert (row["Round"], row["Points"]) == (number, pytest.approx(own["score"].mean()))
    points = table.frame["Points"]
    assert table.frame["Gain"][1:].to_list() == pytest.approx((points[1:] - points[0]).to_list())
    invoke("report", "loop")
    assert "Points by round" in Path("loop/report.html").read_text()


def test_a_grid_inside_the_rounds_is_refused():
    tune = {"train": {"data": "none", "model": "m"}}
    for grid, own in (({"rounds.count": [1, 2]}, {}), ({}, {"grid": {"train.epochs": [1, 2]}})):
        with pytest.raises(InputError, match="Move the key to the top level"):
            duologue.run({"grid": grid, "rounds": {"count": 2, "stages": {"tune": tune | own}}})


def test_length_repetition_and_the_goals_words_are_counted():
    texts = ["I want the red car.", "I want the blue one, please!"]
    assert wording_of(texts, "Get the red car") == (5.5, 100 / 7, 100 / 7)
    assert wording_of(["No."], "Win") == (1, None, None)


def test_the_sdpo_example_pairs_replies_at_the_turn_that_went_wrong(job, server, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    server.script = random_player
    policies = {"learner": {"model": "agent", "thought": "plan"}, "partner": {"model": "agent"}}
    retry = {"model": "judge", "learner": "learner", "partner": "partner", "below": 11}
    keys = {"policies": policies, "retry": retry, "tasks": {"limit": 2}, "action_types": ["speak"]}
    run = duologue.run(inline_config(server.url, "run", job="examples.sdpo:Retry", **keys))
    assert run.episodes.height == 4 * 6
    options = ("--format", "dpo", "--policy", "learner", "--variant", "utterance")
    invoke("export", "run", *options, "--out", "pairs.jsonl")
    pairs = pl.read_ndjson("pairs.jsonl").join(run.episodes, on="episode_id")
    places = ["task_id", "seat", "turn"]
    assert sorted(pairs[places].rows()) == sorted(run["faults"][places].rows())
    assert all(turn["thought"] for turns in pairs.filter(seat=0)["turns"] for turn in turns[::2])
