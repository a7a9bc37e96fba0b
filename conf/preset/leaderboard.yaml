# @package _global_
# The first 100 test signals of `standard`, which are bundled. The report adds the bundled scores to its tables.
# The bundled scores were computed with the published schedule.
defaults:
  - override /denoiser: exact
  - override /schedule: published
test_set: leaderboard-1
preset: {num_signals: 100, num_samples: 20, steps: 100, tolerance: 0.002}
tuning: {search: halving, objective: gap, num_signals: 64, num_samples: 8}
