# The test bed of MCGDiff (Cardoso et al., 2024): 25 modes at (8i, 8j, 8i, 8j, ...) for i, j in -2..2, with identity
# covariances and equal weights.
_target_: levyjax.pipeline.config.factories.build_mixture_grid
length: ${length}
modes_per_axis: 5
spacing: 8.0
