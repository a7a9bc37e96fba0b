defaults:
  - _self_
  - denoiser: gibbs  # Before the prior, which may select another.
  - prior: levy
  - increment: student1
  - operator: denoising
  - likelihood: additive
  - noise: gauss
  - algorithm: diffpir
  - denoiser@tuned_with: null
  - schedule: fitted
  - preset: quick
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

length: 64
snr_db: 25.0
noise_level: null  # The standard deviation of the noise. It replaces snr_db, unless that is overridden.
seed: 0
store: results  # A directory, or a bucket: gs://... or s3://...
save_every: 2.0  # Seconds between saves of finished chunks.
distributed: false  # true, or the arguments of jax.distributed.initialize, to share each job among several hosts.
test_set: null  # null simulates the test signals from the seed; leaderboard-1 and leaderboard-2 are bundled.
budget: null  # The most denoiser calls and Jacobian products for one draw. It replaces preset.steps.

tuning:
  # halving, grid or random always tunes, and null never does. auto is random under a budget. Otherwise it uses the
  # values of tuned.yaml if they were tuned for this problem and schedule, and else tunes by halving.
  search: auto
  # mse, gap, energy or distance. auto is distance under a budget. Otherwise it is the algorithm's _objective_, or else
  # gap. If the posterior may have separate modes it is energy, because the gap rewards omitting modes.
  objective: auto
  num_signals: 100
  num_samples: 10
  num_candidates: null  # Of the search random. null is 32.

# The denoiser for tuning. null is the one under test; denoiser@tuned_with=learned selects another.
tuned_with: null

# In any file, an _image_ block applies if the prior has a shape of two or three entries.
_image_:
  length: ${product:${prior.shape}}
  noise_level: 0.05

hydra:
  output_subdir: null  # The store holds each job's settings.
  help:
    template: |
      Score diffusion posterior samplers against the true posterior.

        levyjax sweep increment=laplace,student1 operator=fourier algorithm=diffpir algorithm.rho=0.1

      Commas make a grid. If no algorithm is selected, cdps, diffpir and dpnp all run.

      == Groups (group=option) ==
      $APP_CONFIG_GROUPS
      == Settings (name=value) ==
      length=64  prior.shape=[32,32]  snr_db=25  noise_level  seed=0  store=results  test_set  budget
      schedule.sigma_min  schedule.sigma_max  schedule.spacing
      preset.num_signals  preset.num_samples  preset.steps  preset.tolerance
      tuning.search=auto  tuning.objective  tuning.num_signals  tuning.num_samples  tuning.num_candidates
      denoiser@tuned_with
      save_every=2  distributed=false  hydra/launcher=submitit_slurm
      and any argument of a selected option, such as increment.scale or denoiser.sweeps.

      --cfg job prints them all. --config-dir adds a directory of your own options, and --config-name selects a
      primary config in it.
