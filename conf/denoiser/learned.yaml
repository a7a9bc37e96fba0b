# Trained into the store when a job first needs it. null takes the library's default.
_target_: levyjax.pipeline.jobs.networks.NetworkSpec
steps: null
batch_size: null
learning_rate: null
channels: null
seed: 0
_image_:
  steps: 2000  # The default takes many hours on a CPU.
