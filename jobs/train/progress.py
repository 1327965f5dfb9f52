"""What a training job says while it runs."""

import time

from duologue.config.training import TrainConfig
from duologue.logs import log
from duologue.training.examples import Examples
from duologue.training.trial import Checkpoint, Ended, Step, Stepped, Trial

# A step that is not a check is shown only after this much silence.
QUIET_S = 30


class TrainingProgress:
    def __init__(self) -> None:
        self._last_said = time.monotonic()
        self._has_stepped = False

    def begin(self, examples: Examples, train: TrainConfig, gpus: float, num_at_once: int) -> None:
        held_out = f", with {len(examples.held_out):,} more held out" if examples.held_out else ""
        log.info(
            f"Training on {len(examples.training):,} example(s){held_out}: {num_at_once} trial(s) "
            f"at a time, each with {train.workers} {'GPU' if gpus else 'CPU'} worker(s)."
        )
        if examples.num_too_long:
            log.info(
                f"Warning: {examples.num_too_long:,} example(s) are left out, being longer than "
                "train.max_length or the model's window."
            )

    def starting(self, trial: Trial, checkpoint: Checkpoint | None) -> None:
        if checkpoint:
            log.info(f"{trial.point.name}: resuming at step {checkpoint.progress.steps[-1].step}.")

    def stepped(self, trial: Trial, report: Stepped) -> None:
        step, planned, warmup = report.step, report.planned_steps, trial.config.warmup_steps
        if not self._has_stepped and warmup >= planned:
            log.info(
                f"Warning: a trial has {planned} step(s) and train.warmup_steps is {warmup}, so "
                "the learning rate never reaches its peak."
            )
        self._has_stepped, now = True, time.monotonic()
        if step.step in {0, *trial.check_steps(planned)} or now - self._last_said > QUIET_S:
            log.info(f"{trial.point.name}: step {step.step:,}/{planned:,}, {_figures(step)}.")
            self._last_said = now

    def ended(self, trial: Trial, report: Ended) -> None:
        name, best = trial.point.name, report.progress.best
        if report.error or not best:
            log.info(f"{name}: failed. {report.error}")
            return
        how = "stopped early" if report.stop_reason == "patience" else "finished"
        log.info(f"{name}: {how}, keeping step {best.step:,}.")
        before = report.progress.steps[0].merit
        if before is not None and best.merit is not None and best.merit <= before:
            log.info(f"Warning: {name} never validated better than the untrained model.")


def _figures(step: Step) -> str:
    named = {"loss": step.loss, "held-out loss": step.held_out_loss, "score": step.score}
    figures = [f"{name} {value:.4f}" for name, value in named.items() if value is not None]
    if step.num_scored is not None:
        too_few = ", which is too few" if step.score is None else ""
        figures.append(f"{step.num_scored} conversation(s) scored{too_few}")
    return ", ".join(figures)
