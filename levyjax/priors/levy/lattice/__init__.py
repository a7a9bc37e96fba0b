"""The exact denoiser of a Lévy process, by forward-backward sums on a lattice.

Given `noisy = x + σ n`, the samples of x form a hidden Markov chain whose transition density is the jump law. If each
sample is restricted to nodes of a common spacing, the forward-backward algorithm gives the posterior mean, the
covariance, the log density and exact draws. A transition depends only on the difference of two nodes, so it is a
product with a Toeplitz matrix.

Terms:

- A *site* is an index into the d samples. A *path* has one *node* per site. A *cell* is one spacing.
- A law's *weights* replace its density on the lattice. They are quadrature weights, accurate even for an atom or a
  *peak* that is narrower than a cell (`peaks`, `quadrature`). They are tabulated once per prior, for a geometric
  sequence of spacings that a *spacing index* selects from (`weights`, `tabulated_prior`).
- A *window* is the range of consecutive nodes of one site (`windows`). Its size is dynamic, and `dispatch` groups the
  signals by it.

The windowed method (`refinement`) repeats these steps for each signal:

1. Run the forward-backward algorithm in the current windows (`messages`, `sums`). The first windows are coarse.
2. Estimate the discretization error from the messages, and check for underflow and for probability at the ends of the
   windows. Stop if the result is within the tolerance.
3. Fit new windows to the posterior, at a finer spacing.

Signals for which that fails go to `fallback`, which is slower, but works in logs and can cover several distant modes.
`posteriors` combines both methods.
"""
