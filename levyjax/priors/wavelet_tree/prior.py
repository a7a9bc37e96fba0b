"""The public wavelet tree, which connects the model to its denoiser, its kernels and its fit."""

from typing import TYPE_CHECKING

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from levyjax._validation import ArrayInput, Scalar, ShapeInput
from levyjax.interfaces import ExactDenoiser, Kernel, SweepCounts
from levyjax.mcmc import ChainMethod
from levyjax.operators import Identity
from levyjax.operators.svd import build_implicit_svd
from levyjax.priors.wavelet_tree.chains import MAX_DENSE_LENGTH, select_augmented_method
from levyjax.priors.wavelet_tree.denoising import TreeDenoiser, TreePosterior
from levyjax.priors.wavelet_tree.fitting import fit_tree
from levyjax.priors.wavelet_tree.kernel import AugmentedKernel
from levyjax.priors.wavelet_tree.majorant import IsotropicMajorant
from levyjax.priors.wavelet_tree.model import WaveletTreeModel
from levyjax.priors.wavelet_tree.nonlinear import NonlinearTreeKernel, select_nonlinear_method
from levyjax.priors.wavelet_tree.presets import build_preset_parameters
from levyjax.problem import Problem

MAX_POSTERIOR_LENGTH = 3 * 256 * 256
_DENOISING_SWEEP_COUNT = 100


class WaveletTree(WaveletTreeModel):
    """A hidden Markov tree on the wavelet coefficients of an image (Crouse, Nowak and Baraniuk, 1998).

    The transform is PyWavelets' `wavedec2(x, wavelet, "periodization", level=len(scales))`, after an orthonormal
    DCT-II along the channels. A node is a level and a location. Its three orientations, in all channels, share one
    hidden state. Given the state k, each coefficient of DCT channel c is N(0, (channel_scales[c] · scales[level, k])²).

    The denoiser is exact and takes O(pixels). `levyjax.posterior` supports any operator up to 4,096 entries (64 × 64),
    and operators with an implicit SVD up to 3 × 256 × 256.

    Args:
        shape: The shape of an image: (height, width) or (channels, height, width). Both sides must be multiples of
            2**levels.
        wavelet: The name of an orthonormal wavelet of PyWavelets, such as "haar" or "db2".
        scales: The standard deviation of each state, of shape (levels, states), from coarse to fine. It may be 0.
        root_probs: The probability of each state on the coarsest level.
        transition_probs: Of shape (levels − 1, states, states). A child of a node in state i, on level l, is in state j
            with probability `transition_probs[l, i, j]`.
        approximation_scale: The standard deviation of the approximation coefficients.
        channel_scales: A positive factor for each DCT channel. The default is 1.

    Raises:
        TypeError: If an argument has the wrong type.
        ValueError: If the shapes are inconsistent, `wavelet` is not orthonormal, a scale is negative, there are more
            than 32 states, or probabilities are negative or do not sum to 1.
    """

    if TYPE_CHECKING:  # Otherwise mypy derives a constructor from the fields.
        __init__ = WaveletTreeModel.__init__

    @classmethod
    def from_preset(cls, name: str, shape: ShapeInput = (32, 32)) -> "WaveletTree":
        """Return a bundled tree for images with values of about −1 to 1.

        Args:
            name: "photo" is fitted to photographs, though its draws look like cloudy textures. The draws of "blocks"
                are piecewise constant.
            shape: The shape of an image, with sides that are multiples of a power of two, which is at least 2 and at
                least 1/16 of the shorter side. "photo" has 1 or 3 channels.

        Raises:
            ValueError: If `name` is unknown, or `shape` is not supported.
        """
        return cls(**build_preset_parameters(name, shape))

    def fit_parameters(self, signals: ArrayInput, fixed: set[str]) -> "WaveletTree":
        """Run EM from this tree, for `levyjax.fit`. It stops at a gain of 1e-6 nats per entry, or 300 iterations.

        Scales and probabilities of 0 stay 0. Other scales are at least 0.001 of the pixels' standard deviation, and
        other probabilities at least 1e-5.

        Args:
            signals: Noise-free images of shape `(..., *shape)`.
            fixed: The names of the parameters that keep their values.

        Raises:
            ValueError: If `signals` has the wrong shape, is constant or has probability 0, or `fixed` is invalid.
        """
        return fit_tree(self, signals, fixed)

    def build_kernel(self, problem: Problem, y: Float[Array, " m"]) -> Kernel:
        """Build the over-relaxed augmentation kernel, or under the identity a kernel of independent draws.

        Under a likelihood that is not additive noise, build a Hamiltonian kernel.
        """
        self.check_problem(problem)
        if _is_nonlinear(problem):
            return NonlinearTreeKernel(problem, y)
        if type(problem.operator) is Identity:
            return self.build_denoising_kernel(problem, y)
        return self._build_augmented_kernel(problem, y)

    def check_problem(self, problem: Problem) -> None:
        """Raise ValueError if `problem` has additive noise that is not Gaussian, or exceeds its operator's limit."""
        if problem.likelihood.is_additive and not problem.likelihood.is_gaussian:
            raise ValueError(
                f"The posterior of a WaveletTree requires Gaussian noise, but got {problem.likelihood!r:.80}. "
                "Use noise=Gauss(scale)."
            )
        if self.length > MAX_POSTERIOR_LENGTH:
            raise ValueError(
                f"The posterior of a WaveletTree supports at most {MAX_POSTERIOR_LENGTH:,} entries (3 × 256 × 256), "
                f"but shape {self.shape} has {self.length:,}. Split the image into tiles."
            )
        is_large = self.length > MAX_DENSE_LENGTH and not _is_nonlinear(problem)
        if is_large and eqx.filter_eval_shape(build_implicit_svd, problem.operator, self.scales.dtype) is None:
            raise ValueError(
                f"Under this {type(problem.operator).__name__}, the posterior of a WaveletTree supports at most "
                f"{MAX_DENSE_LENGTH:,} entries (64 × 64), but shape {self.shape} has {self.length:,}. Larger "
                "images need an operator with an implicit SVD: Mask, Blur, Downsample or FourierLines."
            )

    def get_working_set_size(self, problem: Problem) -> int:
        """Return a size that gives chunks of enough chains to amortize reading the dense matrices of `problem`."""
        return min(self.length, 1024) if self.length <= MAX_DENSE_LENGTH else self.length

    def select_chain_method(self, problem: Problem, default: ChainMethod) -> ChainMethod:
        """Optimize the kernel for `problem`, anneal the chains, and monitor the state counts."""
        if _is_nonlinear(problem):
            return select_nonlinear_method(problem, default)
        return default if type(problem.operator) is Identity else select_augmented_method(problem, default)

    def build_conditional_kernel(
        self, problem: Problem, y: Float[Array, " m"], noisy: Float[Array, " d"], sigma: Scalar
    ) -> Kernel:
        """Build the kernel for x given `y` and `noisy` = x + `sigma` · noise."""
        self.check_problem(problem)
        if _is_nonlinear(problem):
            return super().build_conditional_kernel(problem, y, noisy, sigma)  # It raises ValueError.
        return self._build_augmented_kernel(problem, y, (noisy, sigma))

    def build_denoising_kernel(self, problem: Problem, noisy: Float[Array, " d"]) -> Kernel:
        """Build a kernel that draws exact, independent samples."""
        noise = problem.likelihood.approximate_noise()
        return TreePosterior(self, noisy - noise.loc, noise.scale).build_kernel()

    def get_sweep_counts(self) -> SweepCounts:
        """Return 100 sweeps, which are independent draws of the states, and no burn-in."""
        zeros = jnp.zeros(2, int)
        return SweepCounts(jnp.array([1.0, 10.0]), zeros, zeros + _DENOISING_SWEEP_COUNT, zeros)

    def build_exact_denoiser(self, tolerance: float | None) -> ExactDenoiser:
        """Build the closed-form denoiser, which ignores `tolerance`."""
        return TreeDenoiser()

    def _build_augmented_kernel(
        self, problem: Problem, y: Float[Array, " m"], noisy_copy: tuple[Array, Scalar] | None = None
    ) -> Kernel:
        majorant = IsotropicMajorant(self, problem.operator, problem.likelihood.approximate_noise().scale)
        return AugmentedKernel(problem, y, majorant, noisy_copy=noisy_copy)


def _is_nonlinear(problem: Problem) -> bool:
    return not (problem.likelihood.is_gaussian or problem.likelihood.is_additive)
