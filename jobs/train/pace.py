"""A training job's rate and time left, for `duologue status`."""

import time
from collections.abc import Callable, Sequence
from datetime import timedelta

from duologue.jobs.running.activity import Activity
from duologue.jobs.train.progress import TrainingProgress
from duologue.training.trial import Ended, Stepped, Trial

SHOW_INTERVAL_S = 5


class PacedProgress(TrainingProgress):
    """The rate is that of all trials together since the first report, with their validations."""

    def __init__(
        self, activity: Activity, todo: Sequence[Trial], clock: Callable[[], float] = time.monotonic
    ) -> None:
        super().__init__()
        self._activity, self._clock = activity, clock
        # The latest step of each unfinished trial.
        self._reached = {trial.id: 0 for trial in todo}
        self._began: float | None = None
        self._num_steps = 0
        self._shown_at = 0.0

    def stepped(self, trial: Trial, report: Stepped) -> None:
        super().stepped(trial, report)
        self._reached[trial.id], now = report.step.step, self._clock()
        if self._began is None:
            self._began = self._shown_at = now
            return
        self._num_steps += report.step.step > 0
        if self._num_steps and now - self._shown_at >= SHOW_INTERVAL_S:
            self._shown_at, step_s = now, (now - self._began) / self._num_steps
            num_left = sum(report.planned_steps - step for step in self._reached.values())
            self._activity.show_pace(
                f"It trains {60 / step_s:,.1f} steps a minute, with {num_left:,} steps to go in "
                f"{len(self._reached):,} trial(s). Time left: about "
                f"{timedelta(seconds=round(num_left * step_s))}, or less if trials stop early."
            )

    def ended(self, trial: Trial, report: Ended) -> None:
        super().ended(trial, report)
        del self._reached[trial.id]
