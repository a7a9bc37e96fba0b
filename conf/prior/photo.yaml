# A wavelet tree that was fitted to photographs in [-1, 1]. Its draws look like cloudy textures.
defaults:
  - override /denoiser@_global_.denoiser: exact
_target_: levyjax.WaveletTree.from_preset
name: photo
shape: [32, 32]
