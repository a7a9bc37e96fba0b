# The bundled results of denoiser=learned for laplace, student1 and bernoulli_laplace.
_target_: levyjax.pipeline.pretrained
test_set: leaderboard-1
