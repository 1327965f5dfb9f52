"""What the trainers of all methods share, and the one for SFT."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from transformers import Trainer, TrainingArguments

from duologue.hashing import derive_seed
from duologue.training.examples import Examples
from duologue.training.loss import collate, summed_loss, token_loss
from duologue.training.model import adapter_files
from duologue.training.rewards import Drawn
from duologue.training.trial import Files, Step, Trial
from duologue.training.workers import from_all_workers, own_share

_SCHEDULES = {"cosine": "cosine", "linear": "linear", "constant": "constant_with_warmup"}


class Scoring(Protocol):
    """A worker's way to the job's models, for rewards and for validation by conversation."""

    def converse(self, model: Any, check: Step) -> None:
        """Fills in the check's score, the same on every worker."""
        ...

    def reward(
        self, model: Any, replies: Sequence[Drawn], step: int, *, held_out: bool = False
    ) -> list[float | None]: ...


def trainer_arguments(trial: Trial, scratch: str, dtype: str, on_gpu: bool) -> dict[str, Any]:
    config = trial.config
    recompute = config.gradient_checkpointing
    return dict(  # noqa: C408
        output_dir=scratch,
        seed=derive_seed(trial.seed, "trainer"),
        data_seed=derive_seed(trial.seed, "order"),
        num_train_epochs=config.epochs,
        per_device_train_batch_size=config.batch_size,
        per_device_eval_batch_size=config.batch_size,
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
        gradient_checkpointing=False,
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


def write_files(files: Files, directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        (directory / Path(name).name).write_bytes(data)


class SavesAdapter:
    """Makes a trainer's checkpoint hold the adapter in training, and no reference adapter."""

    trial: Trial
    model: Any
    args: Any

    def save_model(self, output_dir: str, _internal_call: bool = False) -> None:
        if self.args.should_save:
            write_files(adapter_files(self.model, self.trial.base), Path(output_dir))


class SftTrainer(SavesAdapter, Trainer):
    """Minimises the cross-entropy of the replies."""

    def __init__(
        self, trial: Trial, examples: Examples, _: object, model: Any, arguments: dict[str, Any]
    ) -> None:
        self.trial, self._held_out = trial, examples.held_out
        super().__init__(
            model,
            TrainingArguments(**arguments),
            train_dataset=examples.training,
            data_collator=collate,
            compute_loss_func=token_loss,
        )

    def validate(self, model: Any, check: Step) -> None:
        own = summed_loss(model, own_share(self._held_out), self.trial.config.batch_size)
        losses, counts = zip(*from_all_workers(own), strict=True)
        check.held_out_loss = sum(losses) / sum(counts)
