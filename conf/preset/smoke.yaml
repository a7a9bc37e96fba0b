# @package _global_
# Checks that a job runs. It never tunes, and its scores are not meaningful.
preset: {num_signals: 4, num_samples: 4, steps: 10, tolerance: 0.05}
tuning: {search: null}
