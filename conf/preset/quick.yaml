num_signals: 50
num_samples: 10
steps: 100
tolerance: 0.002
_image_:
  num_signals: 20
  tolerance: 0.01
