"""Requeueing under submitit. `tests/pipeline/test_runs.py` runs a whole sweep through its local launcher."""

import signal

import pytest
from submitit.core.job_environment import SignalHandler
from submitit.core.utils import DelayedSubmission, JobPaths, UncompletedJobError

from levyjax.pipeline.cli.launch import requeue_late_preemption

TIMEOUT_MINUTES, SIGNAL_DELAY_SECONDS = 240, 120


class RecordingEnvironment:
    """A submitit job environment that records each requeue."""

    global_rank = 0

    def __init__(self):
        self.countdowns = []

    def _requeue(self, countdown):
        self.countdowns.append(countdown)


@pytest.mark.parametrize(
    ("elapsed_minutes", "expected_exception", "expected_countdowns"),
    [(10, SystemExit, [0]), (200, SystemExit, [0]), (235, SystemExit, [0]), (237, UncompletedJobError, [])],
)
def test_signal_requeues_job_unless_time_limit_is_near(
    tmp_path, elapsed_minutes, expected_exception, expected_countdowns
):
    submission, environment = DelayedSubmission(print), RecordingEnvironment()
    submission.set_timeout(TIMEOUT_MINUTES, max_num_timeout=0)
    handler = SignalHandler(environment, JobPaths(tmp_path, job_id="1"), submission)
    handler._start_time -= 60 * elapsed_minutes
    previous_handler = signal.signal(signal.SIGUSR2, handler.checkpoint_and_try_requeue)
    try:
        requeue_late_preemption(TIMEOUT_MINUTES, SIGNAL_DELAY_SECONDS)
        with pytest.raises(expected_exception):
            signal.raise_signal(signal.SIGUSR2)
    finally:
        signal.signal(signal.SIGUSR2, previous_handler)
    assert environment.countdowns == expected_countdowns
