import os

import polars as pl
import pytest
import ray
from msgspec.structs import replace

import duologue
from duologue.cluster.capacity import Gpu
from duologue.config.loading import load_config
from duologue.config.models import VllmModel
from duologue.config.tasks import TasksConfig
from duologue.config.training import TrainConfig
from duologue.data.held_out import EVALUATION, key_of
from duologue.data.selection import select_tasks
from duologue.errors import InputError
from duologue.jobs.launch import launch
from duologue.jobs.running.cell import Cell
from duologue.jobs.train.capacity import place_trials
from duologue.store.adapter import read_adapter
from duologue.store.dataset import ScenarioKey
from duologue.training.examples import Examples
from duologue.training.results import save_checkpoint, store_trial
from duologue.training.trial import Checkpoint, Ended, Progress, Step
from tests.helpers.training import QUICK, STYLE, save_tiny_model, small_talk, write_export

CONVERSATION = {"kind": "conversation", "tasks": {"limit": 2}, "judge": "judge"}
PEFT_FILES = {"adapter_config.json": b'{"peft_type": "LORA"}', "adapter_model.safetensors": b""}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def job(tmp_path, server):
    data = write_export(tmp_path / "data", small_talk())

    def make(base=str(tmp_path), **keys):
        return {
            "job": "train",
            "out": str(tmp_path / "out"),
            "models": {
                "m": {"model": base},
                "judge": {"backend": "openai", "model": "judge", "base_url": server.url},
            },
            "train": {"data": data, "model": "m", **QUICK, **keys},
        }

    return make


def begin(job):
    """The folder as a job leaves it before its first step, and that job's plan."""
    (cell := Cell(load_config(job))).begin({})
    return cell.folder, cell.job.plan


def ending(**result):
    best = Step(step=1, epoch=1.0, loss=1.0, **result)
    return Ended(Progress(1, [best], best), "epochs", PEFT_FILES)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_two_workers_resume_a_grid_and_end_as_one_worker_would(ray_cluster, job, tiny):
    from duologue.training.fit import fit
    from duologue.training.model import prepare_examples

    config = job(tiny, workers=2, batch_size=1, grid={"learning_rate": [0.5, 0.02]})
    folder, plan = begin(config)
    finished, halfway = plan.trials
    examples, reports = prepare_examples(halfway, plan.chats), []
    alone = replace(halfway, config=halfway.config.model_copy(update={"batch_size": 2}))
    fit(alone, examples, None, reports.append)
    checkpoint = [one for one in reports if isinstance(one, Checkpoint)][1]
    checkpoint.progress.steps[1].loss = -1.0
    save_checkpoint(folder, halfway, checkpoint)
    store_trial(folder, finished, ending(held_out_loss=99.0), examples, plan.record)

    duologue.run(config)

    losses = pl.read_parquet(folder.path("losses"))
    assert losses.filter(trial=finished.point.name)["held_out_loss"].to_list() == [99.0]
    resumed, steps = losses.filter(trial=halfway.point.name), reports[-1].progress.steps
    assert resumed["loss"].to_list()[1:] == pytest.approx([-1, *(one.loss for one in steps[2:])])
    assert resumed["held_out_loss"].to_list() == pytest.approx([one.value for one in steps])
    exported = read_adapter(config["out"])
    assert exported.id == read_adapter(folder.path(f"adapters/{halfway.point.name}")).id
    assert (exported.base_model, exported.record.style) == (tiny, STYLE)
    assert len(exported.record.scenarios) == 4
    assert folder.read("loss.svg").startswith(b"<?xml")
    assert not folder.exists("checkpoints")


def test_a_dead_worker_costs_no_checkpoint_and_a_failure_no_other_trial(
    ray_cluster, job, monkeypatch
):
    result = ending(held_out_loss=2.0)

    class Mortal:
        def prepare(self, trial, chats):
            return Examples([], [], 0)

        def train(self, order):
            checkpoint = ray.get(order.checkpoint)
            if order.trial.point.learning_rate == 9:
                order.send(Ended(Progress(), "not_finite", error="Too fast."))
            elif checkpoint:
                order.send(replace(result, best_adapter=checkpoint.best_adapter))
            else:
                order.send(Checkpoint(result.progress, {}, result.best_adapter))
                os._exit(1)

    monkeypatch.setattr("duologue.jobs.train.driver.TrainerActor", Mortal)
    config = job(grid={"learning_rate": [9, 1]})
    assert launch(config).num_failed == 1
    trials = pl.read_parquet(f"{config['out']}/trials").sort("learning_rate")
    assert trials.select("status", "best_value").rows() == [("ok", 2.0), ("failed", None)]
    assert read_adapter(config["out"]).files == PEFT_FILES


def test_the_highest_score_is_exported_and_the_folder_keeps_its_meaning(job, tmp_path):
    config = job(validation=CONVERSATION, grid={"learning_rate": [1, 2, 3]})
    folder, plan = begin(config)
    for trial, score in zip(plan.trials, (5.0, 7.0, 6.0), strict=True):
        store_trial(folder, trial, ending(score=score), Examples([], [], 0), plan.record)
    duologue.run(config)
    assert read_adapter(config["out"]).record.training["learning_rate"] == 2

    with pytest.raises(InputError, match=r"epochs: was 2\.0, is now 5\.0"):
        duologue.run(job(validation=CONVERSATION, epochs=5))
    write_export(tmp_path / "data", small_talk(12))
    with pytest.raises(InputError, match=r"data\.sha256: was"):
        duologue.run(config)


def test_the_model_in_training_converses_and_the_judge_scores_it(job, tiny, server):
    brief = {"max_turns": 2, "max_chars": 8, "thought": {"max_chars": 8}, "min_scored": 0.5}
    config = job(tiny, validation=CONVERSATION | brief | {"checks": 1}, epochs=0.25)
    run = duologue.run(config | {"engine": "inline"})
    assert run["losses"]["score"].is_between(0, 10).to_list() == [True, True]
    assert len(server.prompts("judge")) == 2 * run["losses"]["num_scored"].sum()
    assert {body["temperature"] for body in server.bodies} == {0.7}
    thoughts = run.calls.filter(role="thought")["place"]
    assert {place.split("/")[-3] for place in thoughts} == {"0"}


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"model": "judge"}, "train.model: judge is an endpoint"),
        ({"grid": {"rank": [4]}}, "rank does nothing beside grid.rank"),
        ({"grid": {"learning_rate": [1, 2]}, "validation": "none"}, "A grid needs a validation"),
        ({"validation": {"kind": "none", "patience": 2}}, "Unknown key 'patience'"),
        ({"validation": {"checks": 2, "every_steps": 2}}, "not both"),
        ({"workers": 2, "gpu_fraction": 0.5}, "gpu_fraction is for one worker"),
        ({"validation": CONVERSATION | {"judge": "jugde"}}, "judge.model: .* Did you mean 'judge'"),
        ({"validation": CONVERSATION | {"thought": "plan"}}, "data has thought: mental_state"),
    ],
)
def test_settings_that_cannot_work_are_refused(job, keys, problem):
    with pytest.raises(InputError, match=problem):
        duologue.run(job(**keys))


def test_validation_on_a_training_scenario_is_refused_under_any_id(job, tmp_path):
    task, _ = select_tasks(TasksConfig(), 0).assignments[0]
    renamed = ScenarioKey("another", key_of(task.scenario).text_hash)
    write_export(tmp_path / "data", small_talk(), [renamed])
    with pytest.raises(InputError, match="also in the training data"):
        duologue.run(job(validation=CONVERSATION))


def test_validation_on_an_evaluation_scenario_is_refused(job, monkeypatch):
    selection = select_tasks(TasksConfig(limit=1), 0)
    (task, _), official_id = selection.assignments[0], EVALUATION.read_text().split()[0]
    selection.assignments[0] = replace(task, scenario=replace(task.scenario, id=official_id)), None
    monkeypatch.setattr("duologue.kinds.base.select_tasks", lambda *_: selection)
    with pytest.raises(InputError, match="also in SOTOPIA's evaluation scenarios"):
        duologue.run(job(validation=CONVERSATION))


def place(num_gpus, judge_share=None, **keys):
    judge = judge_share and VllmModel(backend="vllm", model="j", gpu_fraction=judge_share)
    train, hosted = TrainConfig(data="d", model="m", **keys), {"j": judge} if judge else {}
    return place_trials(train, hosted, [Gpu(None)] * num_gpus, 8, is_checked=True)


def test_trials_run_side_by_side_on_the_gpus_that_the_judge_leaves():
    assert place(0) == place(4, device="cpu") == (0, 1)
    assert place(8, workers=2) == (1, 4)
    assert place(8, judge_share=1, workers=2) == (1, 3)
    assert place(2, judge_share=0.7, gpu_fraction=0.3) == (0.3, 4)


@pytest.mark.parametrize(
    ("num_gpus", "keys"),
    [(0, {"device": "gpu"}), (0, {"workers": 9}), (2, {"workers": 3}), (1, {"judge_share": 0.5})],
)
def test_workers_that_can_never_fit_are_refused(num_gpus, keys):
    with pytest.raises(InputError, match="can never fit"):
        place(num_gpus, **keys)


def test_an_adapter_records_its_recipe_and_the_models_that_selected_for_it(job, tmp_path):
    def record(seed=0, **keys):
        return Cell(load_config(job(**keys) | {"seed": seed})).job.plan.record

    first, second = record(), record(seed=1)
    assert (second.recipe, second.seed, first.selected_by) == (first.recipe, 1, ())
    assert record(learning_rate=0.123).recipe != first.recipe
    manifest = tmp_path / "data/data.jsonl.manifest.json"
    sources = '"sources":[{"models":{"target":"small","rollout":"large"}}]'
    manifest.write_text(manifest.read_text().replace('"sources":[]', sources))
    assert record(validation=CONVERSATION).selected_by == ("large", "judge")
