"""Simulated tempering (Marinari and Parisi, 1992) of the latents, for posteriors that have separate modes.

Given the latents z, the model is linear and Gaussian, so the signal is integrated out and the chain runs on z and an
inverse temperature β. Its target is p(z) b(z)^(1 − β) p(y | z)^β, times a weight for each level of β. At β = 1 that is
the posterior. At β = 0 it is the prior times the boost b, a bias that makes rare mixture components and far tails
common, so that the chain proposes the modes that need them.

One sweep (`rounds`) has these steps:

1. Factorize the Gaussian model at the current latents (`marginal`): by Kalman filters under a mask (`direct`), and by a
   Cholesky factorization otherwise (`dense`).
2. Draw the level of β given the latents. `ladder` defines the levels, and adapts their weights between rounds.
3. Draw the signal given the latents. It is a posterior sample if β = 1.
4. Propose a new latent for every site (`proposals`, `boost`), and accept the proposals by a Gibbs step on one pair of
   adjacent sites at a time (`pairs`, `tableau`), so that a jump can move to its neighbour.
"""
