"""The Lévy process prior, with its Gibbs kernels and its exact denoiser."""
