"""Runs one trial on its method's trainer, alone or as one worker of a process group."""

import math
import shutil
import tempfile
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from transformers import PrinterCallback, TrainerCallback

from duologue.config.training import NoValidation
from duologue.errors import Failure
from duologue.hashing import derive_seed
from duologue.training.examples import Examples
from duologue.training.model import adapter_files, load_with_adapter
from duologue.training.trainers import Scoring, SftTrainer, trainer_arguments, write_files
from duologue.training.trial import Checkpoint, Ended, Progress, Report, Step, Stepped, Trial
from duologue.training.workers import rank

_FIGURES = ("learning_rate", "loss", "grad_norm", "reward", "kl")


def fit(
    trial: Trial,
    examples: Examples,
    checkpoint: Checkpoint | None,
    send: Callable[[Report], None],
    scoring: Scoring | None = None,
    on_gpu: bool = False,
) -> None:
    """Trains to the end, from the checkpoint if there is one. The last report is `Ended`."""
    report = send if rank() == 0 else lambda _: None
    checks = _Checks(trial, checkpoint, report)
    dtype = _dtype(trial.config.dtype, on_gpu)
    with tempfile.TemporaryDirectory(prefix="duologue-train-") as scratch:
        resumed = Path(scratch, "resumed")
        if checkpoint:
            write_files(checkpoint.files, resumed)
        try:
            model = load_with_adapter(trial, dtype, checkpoint.files if checkpoint else None)
            arguments = trainer_arguments(trial, scratch, dtype, on_gpu)
            trainer = _trainer_class(trial.config.method)(
                trial, examples, scoring, model, arguments
            )
            checks.validate = trainer.validate if trial.config.held_out else None
            if trial.config.validation.kind == "conversation":
                assert scoring
                checks.validate = scoring.converse
            trainer.add_callback(checks)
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


def _trainer_class(method: str) -> Any:
    """TRL takes seconds to import, and SFT does not need it."""
    if method == "sft":
        return SftTrainer
    from duologue.training.trl_trainers import DpoTrainer, GrpoTrainer

    return DpoTrainer if method == "dpo" else GrpoTrainer


def _dtype(wanted: str, on_gpu: bool) -> str:
    if wanted != "auto":
        return wanted
    if not on_gpu:
        return "float32"
    return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"


class _Checks(TrainerCallback):
    """Records each step. At a check it validates, keeps the best adapter, and saves or stops."""

    def __init__(
        self, trial: Trial, checkpoint: Checkpoint | None, report: Callable[[Report], None]
    ) -> None:
        self.validate: Callable[[Any, Step], None] | None = None
        self.progress = deepcopy(checkpoint.progress) if checkpoint else Progress()
        self._best_adapter = checkpoint.best_adapter if checkpoint else {}
        self._trial, self._report = trial, report
        validation = trial.config.validation
        self._patience = None if isinstance(validation, NoValidation) else validation.patience

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any, **_: Any) -> None:
        self.progress.planned_steps = state.max_steps
        self._check_steps = self._trial.check_steps(state.max_steps)
        if self.validate and not self.progress.steps:
            self.progress.steps.append(untrained := Step(step=0, epoch=0.0))
            self._measure(model, untrained)
            self._report(Stepped(untrained, state.max_steps))

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Dropout depends on the step alone, so a checkpoint needs no worker's random state."""
        torch.manual_seed(derive_seed(self._trial.seed, state.global_step, rank()))

    def on_log(
        self, args: Any, state: Any, control: Any, model: Any, logs: dict[str, float], **_: Any
    ) -> None:
        if "loss" not in logs:
            return
        figures = {name: logs.get(name) for name in _FIGURES} | {
            "margin": logs.get("rewards/margins")
        }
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
                "unscored", "No check had enough scores. The tables calls and rewards say why."
            )
        is_whole = progress.steps[-1].step == progress.planned_steps
        return Ended(progress, "epochs" if is_whole else "patience", self._best_adapter)

    def _check(self, model: Any, step: Step) -> None:
        trained = (weights for weights in model.parameters() if weights.requires_grad)
        _require_finite(all(weights.isfinite().all() for weights in trained), "A weight", step)
        if self.validate:
            self._measure(model, step)
            if self.progress.consider(step):
                self._best_adapter = adapter_files(model, self._trial.base)
        elif step.step == self.progress.planned_steps:
            self.progress.best, self._best_adapter = step, adapter_files(model, self._trial.base)

    def _measure(self, model: Any, step: Step) -> None:
        assert self.validate
        self.validate(model.eval(), step)
        _require_finite(math.isfinite(step.held_out_loss or 0), "The held-out loss", step)


def _require_finite(is_finite: bool, subject: str, step: Step) -> None:
    if not is_finite:
        raise Failure(
            "not_finite", f"{subject} is not finite at step {step.step}. Lower the learning rate."
        )
