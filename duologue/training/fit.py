"""Runs one trial on transformers' Trainer, alone or as one worker of a process group."""

import math
import shutil
import tempfile
from collections.abc import Callable, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, Protocol, TypeVar

import torch
import torch.distributed as dist
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments

from duologue.config.training import NoValidation
from duologue.core.questions import Call
from duologue.errors import Failure
from duologue.hashing import derive_seed
from duologue.training.examples import Example, Examples
from duologue.training.loss import collate, summed_loss, token_loss
from duologue.training.model import adapter_files, load_with_adapter
from duologue.training.trial import Checkpoint, Ended, Progress, Report, Step, Stepped, Trial

T = TypeVar("T")
_SCHEDULES = {"cosine": "cosine", "linear": "linear", "constant": "constant_with_warmup"}


class Validate(Protocol):
    """Evaluates the model at a check."""

    def __call__(self, model: Any, check: Step) -> Sequence[Call]:
        """Fill in the check's result, the same on every worker. Gives the calls that it made."""
        ...


def own_share(items: Sequence[T]) -> Sequence[T]:
    return items[_rank() :: dist.get_world_size()] if dist.is_initialized() else items


def from_all_workers(value: T) -> list[T]:
    if not dist.is_initialized():
        return [value]
    values = [value] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def _rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def by_held_out_loss(examples: Sequence[Example], batch_size: int) -> Validate:
    def validate(model: Any, check: Step) -> Sequence[Call]:
        shares = from_all_workers(summed_loss(model, own_share(examples), batch_size))
        check.held_out_loss = sum(loss for loss, _ in shares) / sum(count for _, count in shares)
        return ()

    return validate


def fit(
    trial: Trial,
    examples: Examples,
    validate: Validate | None,
    checkpoint: Checkpoint | None,
    send: Callable[[Report], None],
    on_gpu: bool = False,
) -> None:
    """Trains to the end, from the checkpoint if there is one. The last report is `Ended`."""
    report = send if _rank() == 0 else lambda _: None
    checks = _Checks(trial, validate, checkpoint, report)
    dtype = _dtype(trial.config.dtype, on_gpu)
    with tempfile.TemporaryDirectory(prefix="duologue-train-") as scratch:
        resumed = Path(scratch, "resumed")
        if checkpoint:
            _write(checkpoint.files, resumed)
        try:
            trainer = _AdapterTrainer(
                trial,
                model=load_with_adapter(trial, dtype, checkpoint.files if checkpoint else None),
                args=_arguments(trial, scratch, dtype, on_gpu),
                train_dataset=examples.training,
                data_collator=collate,
                compute_loss_func=token_loss,
                callbacks=[checks],
            )
            trainer.remove_callback(PrinterCallback)
            trainer.train(resume_from_checkpoint=str(resumed) if checkpoint else None)
            report(checks.ending())
        except Failure as failure:
            report(Ended(checks.progress, failure.reason, error=failure.detail))
        except torch.OutOfMemoryError:
            advice = "The GPU is full. Lower batch_size or max_length, or use a larger GPU."
            send(Ended(checks.progress, "out_of_memory", error=advice))
            if dist.is_initialized():
                raise  # Or the other workers would wait for this one.


def _dtype(wanted: str, on_gpu: bool) -> str:
    if wanted != "auto":
        return wanted
    if not on_gpu:
        return "float32"
    return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"


def _arguments(trial: Trial, scratch: str, dtype: str, on_gpu: bool) -> TrainingArguments:
    config = trial.config
    recompute = config.gradient_checkpointing
    return TrainingArguments(
        output_dir=scratch,
        seed=derive_seed(trial.seed, "trainer"),
        data_seed=derive_seed(trial.seed, "order"),
        num_train_epochs=config.epochs,
        per_device_train_batch_size=config.batch_size,
        gradient_accumulation_steps=config.gradient_accumulation,
        learning_rate=trial.point.learning_rate,
        lr_scheduler_type=_SCHEDULES[config.schedule],
        warmup_steps=config.warmup_steps,
        adam_beta1=config.adam_betas[0],
        adam_beta2=config.adam_betas[1],
        adam_epsilon=config.adam_epsilon,
        weight_decay=config.weight_decay,
        max_grad_norm=config.max_grad_norm or 0,
        use_cpu=not on_gpu,
        bf16=dtype == "bfloat16",
        fp16=dtype == "float16",
        activation_checkpointing=on_gpu if recompute is None else recompute,
        activation_checkpointing_kwargs={"use_reentrant": False},
        ddp_find_unused_parameters=False,
        dataloader_pin_memory=on_gpu,
        remove_unused_columns=False,
        logging_steps=1,
        logging_nan_inf_filter=False,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )


class _AdapterTrainer(Trainer):
    def __init__(self, trial: Trial, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._base = trial.base

    def save_model(self, output_dir: str, _internal_call: bool = False) -> None:
        if self.args.should_save:
            _write(adapter_files(self.model, self._base), Path(output_dir))


def _write(files: dict[str, bytes], directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        (directory / Path(name).name).write_bytes(data)


class _Checks(TrainerCallback):
    """Records each step. At a check it validates, keeps the best adapter, and saves or stops."""

    def __init__(
        self,
        trial: Trial,
        validate: Validate | None,
        checkpoint: Checkpoint | None,
        report: Callable[[Report], None],
    ) -> None:
        self.progress = deepcopy(checkpoint.progress) if checkpoint else Progress()
        self._best_adapter = checkpoint.best_adapter if checkpoint else {}
        self._trial, self._validate, self._report = trial, validate, report
        validation = trial.config.validation
        self._patience = None if isinstance(validation, NoValidation) else validation.patience

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any, **_: Any) -> None:
        self.progress.planned_steps = state.max_steps
        self._check_steps = self._trial.check_steps(state.max_steps)
        if self._validate and not self.progress.steps:
            self.progress.steps.append(untrained := Step(step=0, epoch=0.0))
            self._measure(model, untrained)
            self._report(Stepped(untrained, state.max_steps))

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Dropout depends on the step alone, so a checkpoint needs no worker's random state."""
        torch.manual_seed(derive_seed(self._trial.seed, state.global_step, _rank()))

    def on_log(
        self, args: Any, state: Any, control: Any, model: Any, logs: dict[str, float], **_: Any
    ) -> None:
        if "loss" not in logs:
            return
        figures = {name: logs.get(name) for name in ("learning_rate", "loss", "grad_norm")}
        step = Step(step=state.global_step, epoch=state.epoch, **figures)  # type: ignore[arg-type]
        _require_finite(math.isfinite(logs["loss"]), "The loss", step)
        self.progress.steps.append(step)
        if step.step in self._check_steps:
            self._check(model, step)
            control.should_training_stop |= self.progress.misses == self._patience
            control.should_save = not control.should_training_stop
        self._report(Stepped(step, state.max_steps))

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if args.should_save:
            directory = Path(args.output_dir, f"checkpoint-{state.global_step}")
            files = {path.name: path.read_bytes() for path in directory.iterdir()}
            shutil.rmtree(directory)
            files = {name: data for name, data in files.items() if "rng_state" not in name}
            self._report(Checkpoint(deepcopy(self.progress), files, self._best_adapter))

    def ending(self) -> Ended:
        progress = self.progress
        if progress.best is None:
            raise Failure(
                "unscored", "No check scored enough conversations. The table calls says why."
            )
        is_whole = progress.steps[-1].step == progress.planned_steps
        return Ended(progress, "epochs" if is_whole else "patience", self._best_adapter)

    def _check(self, model: Any, step: Step) -> None:
        trained = (weights for weights in model.parameters() if weights.requires_grad)
        _require_finite(all(weights.isfinite().all() for weights in trained), "A weight", step)
        if self._validate:
            self._measure(model, step)
            if self.progress.consider(step):
                self._best_adapter = adapter_files(model, self._trial.base)
        elif step.step == self.progress.planned_steps:
            self.progress.best, self._best_adapter = step, adapter_files(model, self._trial.base)

    def _measure(self, model: Any, step: Step) -> None:
        assert self._validate
        self.progress.calls += self._validate(model.eval(), step)
        _require_finite(math.isfinite(step.held_out_loss or 0), "The held-out loss", step)


def _require_finite(is_finite: bool, subject: str, step: Step) -> None:
    if not is_finite:
        raise Failure(
            "not_finite", f"{subject} is not finite at step {step.step}. Lower the learning rate."
        )
