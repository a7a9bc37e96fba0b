"""Random small problems with separate modes, and their posterior moments by sums in NumPy."""

import itertools

import numpy as np
from scipy import stats

import levyjax as lj

LENGTH = 8


def sum_over_assignments(matrix, y, jump_means, jump_variances, noise_variances, log_priors):
    """Return the mean and variance, given one row for each assignment of Gaussians to the jumps and the noise."""
    design = matrix @ np.tri(matrix.shape[1])
    cross_covariance = jump_variances[:, :, None] * design.T
    covariance = design @ cross_covariance + noise_variances[:, :, None] * np.eye(len(y))
    cholesky, residual = np.linalg.cholesky(covariance), y - jump_means @ design.T
    solved = np.linalg.solve(cholesky, np.concatenate([residual[..., None], cross_covariance.cumsum(1).mT], axis=2))
    whitened, gain = solved[..., 0], solved[..., 1:]
    log_weights = log_priors - (whitened**2 / 2 + np.log(np.diagonal(cholesky, axis1=1, axis2=2))).sum(1)
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    means = jump_means.cumsum(1) + np.einsum("nm,nmd->nd", whitened, gain)
    mean = weights @ means
    return mean, weights @ (jump_variances.cumsum(1) - (gain**2).sum(1) + (means - mean) ** 2)


def list_assignments(component_count, length):
    return np.array(list(itertools.product(range(component_count), repeat=length)))


def draw_log_uniform(generator, low, high):
    return float(np.exp(generator.uniform(np.log(low), np.log(high))))


def draw_operator(generator, kind):
    if kind == "gap":
        start = generator.integers(1, 4)
        return lj.Mask(np.delete(np.arange(LENGTH), range(start, start + 4)), LENGTH)
    if kind == "matrix":
        return lj.Matrix(np.vstack([generator.normal(size=(5, LENGTH)) / 3, np.zeros((3, LENGTH))]))
    kernel = stats.norm.pdf(np.arange(-3, 4), scale=generator.uniform(0.5, 1.5))
    return lj.Matrix(lj.Convolution(kernel / kernel.sum(), LENGTH).as_matrix())


def add_spike(generator, jumps, height):
    """With probability 1/2, set two adjacent jumps to ±`height`, so that they cancel."""
    if generator.random() < 0.5:
        start = generator.integers(len(jumps) - 1)
        jumps[start : start + 2] = generator.choice([-1, 1]) * height * np.array([1, -1])
    return jumps


def draw_mixture_jumps(generator, operator_kind):
    operator, rare_weight = draw_operator(generator, operator_kind), draw_log_uniform(generator, 0.005, 0.2)
    weights, locs = np.array([1 - 2 * rare_weight, rare_weight, rare_weight]), np.array([0.0, 1.0, -1.0])
    scale, noise_scale = draw_log_uniform(generator, 0.005, 0.1), draw_log_uniform(generator, 0.005, 0.1)
    matrix = np.asarray(operator.as_matrix(), float)
    jumps = add_spike(generator, generator.choice(locs, LENGTH, p=weights), 1) + scale * generator.normal(size=LENGTH)
    y = np.float32(matrix @ jumps.cumsum() + noise_scale * generator.normal(size=len(matrix)))
    assignments = list_assignments(3, LENGTH)
    variances = np.full(assignments.shape, scale**2), np.full((len(assignments), len(y)), noise_scale**2)
    prior = lj.LevyProcess(lj.GaussianMixture(weights, locs, [scale] * 3), LENGTH)
    moments = sum_over_assignments(matrix, y, locs[assignments], *variances, np.log(weights)[assignments].sum(1))
    return lj.Problem(prior, operator, lj.Gauss(noise_scale)), y, *moments


def draw_outliers(generator, operator_kind):
    operator, rare_weight = draw_operator(generator, operator_kind), draw_log_uniform(generator, 0.01, 0.2)
    weights = np.array([1 - rare_weight, rare_weight])
    scales = np.array([draw_log_uniform(generator, 0.002, 0.1), draw_log_uniform(generator, 3, 300)])
    matrix = np.asarray(operator.as_matrix(), float)
    noise = generator.choice(scales, len(matrix), p=weights) * generator.normal(size=len(matrix))
    y = np.float32(matrix @ generator.normal(size=LENGTH).cumsum() + noise)
    assignments = list_assignments(2, len(y))
    ones = np.ones((len(assignments), LENGTH))
    moments = sum_over_assignments(
        matrix, y, 0 * ones, ones, scales[assignments] ** 2, np.log(weights)[assignments].sum(1)
    )
    noise_law = lj.GaussianMixture(weights, [0.0, 0.0], scales)
    return lj.Problem(lj.LevyProcess(lj.Gauss(1.0), LENGTH), operator, noise_law), y, *moments


def draw_sparse_jumps(generator, operator_kind):
    """Enumerate every support. The variances of its Laplace jumps are integrated on 256 Sobol points."""
    operator, p = draw_operator(generator, operator_kind), draw_log_uniform(generator, 0.02, 0.3)
    matrix, noise_scale = np.asarray(operator.as_matrix(), float), draw_log_uniform(generator, 0.001, 0.1)
    jumps = add_spike(
        generator, (generator.random(LENGTH) < p) * generator.laplace(size=LENGTH), generator.exponential()
    )
    y = np.float32(matrix @ jumps.cumsum() + noise_scale * generator.normal(size=len(matrix)))
    proposal = stats.gamma(0.7, scale=4)
    slab = proposal.ppf(stats.qmc.Sobol(LENGTH, rng=generator).random(256))
    active = list_assignments(2, LENGTH)[:, None]
    log_slab = np.log(p) + stats.expon.logpdf(slab, scale=2) - proposal.logpdf(slab)
    variances, log_priors = (active * slab).reshape(-1, LENGTH), np.where(active, log_slab, np.log1p(-p)).sum(2).ravel()
    noise_variances = np.full((len(variances), len(y)), noise_scale**2)
    moments = sum_over_assignments(matrix, y, 0 * variances, variances, noise_variances, log_priors)
    return lj.Problem(lj.LevyProcess(lj.BernoulliLaplace(p), LENGTH), operator, lj.Gauss(noise_scale)), y, *moments


def draw_dip(generator, length=14):
    """Offset one to three samples, which may be two sparse jumps or outliers, and run forward–backward on a grid."""
    p, scale, df = draw_log_uniform(generator, 0.005, 0.1), draw_log_uniform(generator, 2, 20), generator.uniform(2, 8)
    y, start = generator.standard_t(df, length).clip(-5, 5), generator.integers(2, length - 5)
    y[start : start + generator.integers(1, 4)] -= draw_log_uniform(generator, 6, 40)
    y, grid = np.float32(y), np.linspace(-70, 30, 1001)
    transition = p * stats.laplace.pdf(grid[:, None] - grid, scale=scale) * (grid[1] - grid[0])
    transition += (1 - p) * np.eye(len(grid))
    likelihoods = stats.t.pdf(y[:, None] - grid, df)
    forward, backward = [stats.norm.pdf(grid, 0, 10) * likelihoods[0]], [np.ones_like(grid)]
    for index in range(1, length):
        forward.append(likelihoods[index] * (transition @ forward[-1]))
        backward.append(transition @ (likelihoods[-index] * backward[-1]))
    marginals = np.array(forward) * backward[::-1]
    marginals /= marginals.sum(1, keepdims=True)
    mean = marginals @ grid
    prior = lj.LevyProcess(lj.BernoulliLaplace(p, scale), length, initial=lj.Gauss(10.0))
    return lj.Problem(prior, lj.Identity(length), lj.StudentT(df)), y, mean, marginals @ grid**2 - mean**2


# Each function returns a problem, y, and the posterior's mean and variance.
PROBLEM_GENERATORS = {
    "mixture jumps, blur": lambda generator: draw_mixture_jumps(generator, "blur"),
    "mixture jumps, gap": lambda generator: draw_mixture_jumps(generator, "gap"),
    "mixture jumps, matrix": lambda generator: draw_mixture_jumps(generator, "matrix"),
    "sparse jumps, blur": lambda generator: draw_sparse_jumps(generator, "blur"),
    "sparse jumps, gap": lambda generator: draw_sparse_jumps(generator, "gap"),
    "sparse jumps, matrix": lambda generator: draw_sparse_jumps(generator, "matrix"),
    "outliers, blur": lambda generator: draw_outliers(generator, "blur"),
    "dip or outliers": draw_dip,
}
