# @package _global_
defaults:
  - override /denoiser: exact
preset: {num_signals: 200, num_samples: 20, steps: 100, tolerance: 0.002}
tuning: {search: halving, num_signals: 100, num_samples: 10}
