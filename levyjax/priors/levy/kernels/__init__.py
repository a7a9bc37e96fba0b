"""Gibbs kernels for the posterior of a Lévy process, one for each kind of operator.

Every law is a mixture of Gaussians, and a latent variable selects the component of one jump or of one measurement's
noise. Given all latents, the posterior of the signal is Gaussian. A sweep (`sweep.Sweep`) has three stages:

1. Update each latent given its jump or its residual (`state`).
2. Apply Metropolis moves to the latents, which cross between modes that stages 1 and 3 alone would not connect.
3. Draw the whole signal from its Gaussian conditional.

Stages 2 and 3 depend on the operator, and `selection` chooses among these implementations:

| Sweep | Operator | Stage 2 | Stage 3 |
|---|---|---|---|
| `direct` | Identity or mask | Swaps, `collapsed` | Kalman filter, O(d) |
| `dense` | Any, as a matrix | `block_moves`, `relocation` | Elimination, O(d³) (`dense_solver`) |
| `matrix_free` | Any, for long signals | None | Conjugate gradients |
| `windows` | Convolution, for long signals | As `dense`, in each window | As `dense`, in each window |
| `augmented` | Any | Those of the sweeps that it includes | As `direct`, given a noisy copy of the signal |

A site is an index into the d jumps, and jump 0 is the first sample. There are m measurements.
"""
