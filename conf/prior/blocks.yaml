# A wavelet tree whose draws are piecewise constant.
defaults:
  - override /denoiser@_global_.denoiser: exact
_target_: levyjax.WaveletTree.from_preset
name: blocks
shape: [32, 32]
