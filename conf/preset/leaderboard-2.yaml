# @package _global_
# The protocol of the leaderboard, on its bundled test signals. The report adds the bundled scores to its tables.
defaults:
  - override /denoiser: exact
test_set: leaderboard-2
budget: 100
preset: {num_signals: 100, num_samples: 5, steps: 100, tolerance: 0.002}
tuning: {search: random, num_signals: 64, num_samples: 2, num_candidates: 20}
_image_:
  preset: {num_signals: 30, tolerance: 0.01}
  tuning: {num_signals: 32}
