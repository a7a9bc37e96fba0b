# @package _global_
defaults:
  - override /denoiser: exact
  - override /schedule: published
preset: {num_signals: 1000, num_samples: 50, steps: 1000, tolerance: 0.002}
tuning: {search: halving, objective: mse, num_signals: 1000, num_samples: 10}
