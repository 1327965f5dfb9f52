"""What a training job says while it runs."""

import time
from collections.abc import Callable, Sequence
from datetime import timedelta

from duologue.config.training import TrainConfig
from duologue.jobs.running.activity import Activity
from duologue.logs import log
from duologue.training.examples import Examples
from duologue.training.trial import Checkpoint, Ended, Scored, Step, Stepped, Trial

# A step that is not a check is shown only after this much silence.
QUIET_S = 30
PACE_INTERVAL_S = 5


class TrainingProgress:
    """Logs each trial's steps, and gives `duologue status` the rate and the time left."""

    def __init__(
        self, activity: Activity, todo: Sequence[Trial], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._activity, self._clock = activity, clock
        # The latest step of each unfinished trial.
        self._reached = {trial.id: 0 for trial in todo}
        self._began: float | None = None
        self._num_steps = 0
        self._warned: set[tuple[str, str]] = set()
        self._last_said = self._shown_at = clock()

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
        if self._began is None and warmup >= planned:
            log.info(
                f"Warning: a trial has {planned} step(s) and train.warmup_steps is {warmup}, so "
                "the learning rate never reaches its peak."
            )
        self._reached[trial.id], now = step.step, self._clock()
        if step.step in {0, *trial.check_steps(planned)} or now - self._last_said > QUIET_S:
            log.info(f"{trial.point.name}: step {step.step:,}/{planned:,}, {_figures(step)}.")
            self._last_said = now
        if self._began is None:
            self._began = self._shown_at = now
            return
        self._num_steps += step.step > 0
        if self._num_steps and now - self._shown_at >= PACE_INTERVAL_S:
            # Of all trials together since the first report, with their validations.
            self._shown_at, step_s = now, (now - self._began) / self._num_steps
            num_left = sum(planned - reached for reached in self._reached.values())
            self._activity.show_pace(
                f"It trains {60 / step_s:,.1f} steps a minute, with {num_left:,} steps to go in "
                f"{len(self._reached):,} trial(s). Time left: about "
                f"{timedelta(seconds=round(num_left * step_s))}, or less if trials stop early."
            )

    def scored(self, trial: Trial, report: Scored) -> None:
        """Says once for each trial that a reward is missing, and once that no reply is valid."""
        errors = [one.error for one in report.rewards if one.error]
        missing = [one.error for one in report.rewards if one.reward is None]
        if missing:
            kind, warning = "missing", f"a reward is missing, and is left out: {missing[0]}"
        elif errors and len(errors) == len(report.rewards):
            kind = "invalid"
            warning = (
                f"no reply at step {report.step:,} was a valid move ({errors[0]}). A small model "
                "needs SFT first, and then train.adapter."
            )
        else:
            return
        if (trial.id, kind) not in self._warned:
            self._warned.add((trial.id, kind))
            log.warning(f"{trial.point.name}: {warning}")

    def ended(self, trial: Trial, report: Ended) -> None:
        self._reached.pop(trial.id, None)
        name, best = trial.point.name, report.progress.best
        if report.error or not best:
            log.info(f"{name}: failed. {report.error}")
            return
        how = "stopped early" if report.stop_reason == "patience" else "finished"
        log.info(f"{name}: {how}, keeping step {best.step:,}.")
        before = report.progress.steps[0].merit
        if before is not None and best.merit is not None and best.merit <= before:
            log.info(f"Warning: {name} never validated better than before its first step.")


def _figures(step: Step) -> str:
    named = {"loss": step.loss, "margin": step.margin, "reward": step.reward}
    named |= {"held-out loss": step.held_out_loss, "validation score": step.score}
    figures = [f"{name} {value:.4f}" for name, value in named.items() if value is not None]
    if step.num_scored is not None:
        too_few = ", which is too few" if step.score is None else ""
        figures.append(f"{step.num_scored} scored{too_few}")
    return ", ".join(figures)
