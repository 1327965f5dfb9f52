import json

import msgspec
import pytest
import safetensors.torch
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from duologue.config.models import LocalModel
from duologue.config.training import PROJECTIONS
from duologue.core.model import ChatRequest, Sampling, Schema
from duologue.errors import InputError
from duologue.serving.local_engine import LocalEngine
from duologue.serving.lora import matrices_for_vllm
from duologue.store.adapter import CONFIG, WEIGHTS, read_adapter
from duologue.training.chats import read_training_data
from duologue.training.fit import fit
from duologue.training.model import adapter_files, prepare_examples
from duologue.training.trainers import SftTrainer
from duologue.training.trial import Checkpoint, Ended
from tests.helpers.training import (
    make_trial,
    save_tiny_gemma,
    save_tiny_model,
    small_talk,
    write_export,
)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="module")
def examples(tiny, tmp_path_factory):
    """12 to train on, which make 3 steps an epoch, and 4 held out."""
    chats = read_training_data(write_export(tmp_path_factory.mktemp("data"), small_talk())).chats
    return prepare_examples(make_trial(tiny), chats)


def train(trial, examples, validate=None, checkpoint=None):
    """The checkpoints as they would be read back from a folder, and the ending."""
    reports = []
    with pytest.MonkeyPatch.context() as patched:
        if validate:
            patched.setattr(SftTrainer, "validate", staticmethod(validate))
        fit(trial, examples, checkpoint, reports.append)
    assert isinstance(reports[-1], Ended)
    stored = [msgspec.msgpack.encode(one) for one in reports if isinstance(one, Checkpoint)]
    return [msgspec.msgpack.decode(data, type=Checkpoint) for data in stored], reports[-1]


def scoring(scores, seen, trial):
    def validate(model, check):
        check.score, seen[check.step] = scores[check.step], adapter_files(model, trial.base)

    return validate


def test_training_stops_after_three_misses_and_keeps_the_best_weights(tiny, examples):
    trial, seen = make_trial(tiny, epochs=3, validation={"every_steps": 1}), {}
    validate = scoring([9.0, 6.0, 6.5, 6.5, 6.2, 6.4, 10.0], seen, trial)
    checkpoints, ended = train(trial, examples, validate)
    assert (ended.stop_reason, ended.progress.steps[-1].step) == ("patience", 5)
    assert ended.progress.best.step == 2
    assert ended.best_adapter == seen[2] != seen[5]
    assert train(trial, examples, validate, checkpoints[3])[1] == ended


def test_a_resumed_trial_ends_exactly_as_an_undisturbed_one(tiny, examples):
    trial = make_trial(tiny, epochs=3, dropout=0.3, validation={"every_steps": 2})
    checkpoints, ended = train(trial, examples)
    assert [one.progress.steps[-1].step for one in checkpoints] == [2, 4, 6, 8]
    assert (ended.stop_reason, ended.progress.best.step) == ("epochs", 9)
    within_an_epoch, between_epochs = checkpoints[1:3]
    for checkpoint in (within_an_epoch, between_epochs):
        assert train(trial, examples, None, checkpoint)[1] == ended


def test_peft_loads_the_adapter_and_transformers_agrees_on_its_loss(tiny, examples, tmp_path):
    _, ended = train(make_trial(tiny, batch_size=3), examples)
    for name, data in ended.best_adapter.items():
        (tmp_path / name).write_bytes(data)
    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tiny), tmp_path)
    total = count = 0
    for ids, first_target, *_ in examples.held_out:
        labels = torch.tensor([[-100] * first_target + ids[first_target:].tolist()])
        loss = model(input_ids=torch.tensor([ids.tolist()]), labels=labels).loss.item()
        total, count = total + loss * (len(ids) - first_target), count + len(ids) - first_target
    assert ended.progress.best.held_out_loss == pytest.approx(total / count, rel=1e-5)
    assert total / count < ended.progress.steps[0].held_out_loss - 0.1


def test_accumulation_and_recomputing_give_the_losses_of_one_large_batch(tiny, examples):
    def losses(**keys):
        _, ended = train(make_trial(tiny, validation="none", epochs=1, **keys), examples)
        assert ended.progress.best.step == 3
        return [step.loss for step in ended.progress.steps]

    assert losses(batch_size=1, gradient_accumulation=4, gradient_checkpointing=True) == (
        pytest.approx(losses(batch_size=4, gradient_accumulation=1), rel=1e-4)
    )


def test_a_loss_that_is_not_finite_fails_the_trial(tiny, examples):
    _, ended = train(make_trial(tiny, learning_rate=1e30, validation="none"), examples)
    assert (ended.stop_reason, ended.best_adapter) == ("not_finite", {})


def test_a_trial_that_no_check_scored_fails(tiny, examples):
    trial = make_trial(tiny)
    _, ended = train(trial, examples, scoring([5.0, None, None, None], {}, trial))
    assert (ended.stop_reason, ended.best_adapter) == ("unscored", {})


def test_a_target_that_the_model_lacks_is_refused(tiny):
    with pytest.raises(InputError, match=r"no inner linear layer 'v_prj'. Did you mean 'v_proj'"):
        prepare_examples(make_trial(tiny, target_modules=["q_proj", "v_prj"]), [])


@pytest.fixture(scope="module")
def gemma(tmp_path_factory):
    return save_tiny_gemma(tmp_path_factory.mktemp("gemma"))


@pytest.mark.parametrize("targets", [PROJECTIONS, "all-linear"])
def test_only_the_language_model_is_tuned_and_its_adapter_is_served(
    gemma, examples, targets, tmp_path
):
    trial = make_trial(gemma, target_modules=targets, validation="none", learning_rate=0.2)
    _, ended = train(trial, examples)
    weights = safetensors.torch.load(ended.best_adapter[WEIGHTS])
    assert len(weights) == 2 * len(PROJECTIONS)
    # A matrix B that is still zero got no gradient, which stops data-parallel training.
    assert all(".language_model." in name and matrix.any() for name, matrix in weights.items())

    for name, data in ended.best_adapter.items():
        (tmp_path / name).write_bytes(data)
    adapter = read_adapter(str(tmp_path))
    matrices_for_vllm(adapter, gemma)
    engine = LocalEngine(LocalModel(backend="local", model=gemma), adapters=[adapter])
    base, tuned = engine.generate(
        [
            ChatRequest(
                "Is it 2 o'clock?", Schema("prose", ""), "", Sampling(0, None, 4, id), 0, ""
            )
            for id in (None, adapter.id)
        ]
    )
    assert base.content != tuned.content


def test_a_layer_that_only_the_vision_tower_has_is_refused(gemma):
    with pytest.raises(InputError, match="no inner linear layer 'fc1'"):
        prepare_examples(make_trial(gemma, target_modules=["q_proj", "fc1"]), [])


def test_a_checkpoint_with_matrices_in_the_vision_tower_resumes(gemma, examples, monkeypatch):
    trial = make_trial(gemma, validation={"kind": "none", "checks": 2})
    with monkeypatch.context() as patched:
        patched.setattr("duologue.training.model._language_model_prefix", lambda _: "")
        checkpoints, ended = train(trial, examples)
    assert any("vision" in name for name in safetensors.torch.load(ended.best_adapter[WEIGHTS]))
    assert train(trial, examples, None, checkpoints[0])[1] == ended


def test_a_text_only_models_adapter_lists_its_targets_by_name(tiny, examples):
    _, ended = train(make_trial(tiny, validation="none", epochs=0.3), examples)
    assert json.loads(ended.best_adapter[CONFIG])["target_modules"] == list(PROJECTIONS)
