"""The Lévy process prior, which connects its distribution to its kernels and its exact denoiser."""

from jaxtyping import Array, Float

from levyjax._validation import IntegerInput, Scalar, check_instance, check_integer
from levyjax.diffusion.problem_scales import PriorScales
from levyjax.interfaces import ExactDenoiser, Kernel, SweepCounts
from levyjax.laws import Law, check_continuous_law
from levyjax.mcmc import ChainMethod
from levyjax.priors.levy.kernels.selection import select_kernel
from levyjax.priors.levy.kernels.single_chain import DenoisingKernel, LevyKernel, build_stacked_kernel
from levyjax.priors.levy.lattice.posteriors import GaussianDenoiser, LatticeDenoiser
from levyjax.priors.levy.methods import select_method
from levyjax.priors.levy.model import LevyModel
from levyjax.priors.levy.nonlinear import selection as nonlinear
from levyjax.priors.levy.scales import measure_levy_scales
from levyjax.priors.levy.sweep_counts import get_default_sweep_counts
from levyjax.problem import Problem


class LevyProcess(LevyModel):
    """The running sum of independent jumps: x[i] = x[i − 1] + u[i], with x[−1] = 0.

    Args:
        increment: The law of each jump u[i].
        length: The number of samples of a signal.
        initial: The law of the first sample, if it is not `increment`.

    Raises:
        TypeError: If `increment` or `initial` is not a `Law`, or `length` is not an integer.
        ValueError: If `length` is below 1, or `initial` has an atom.
    """

    def __init__(self, increment: Law, length: IntegerInput, initial: Law | None = None) -> None:
        self.increment = check_instance("increment", increment, Law)
        self.length = check_integer("length", length)
        self.initial = None if initial is None else check_continuous_law("initial", initial)

    def build_kernel(self, problem: Problem, y: Float[Array, " m"]) -> Kernel:
        """Build the kernel given `y`. Under additive noise, it alternates between latent variances and the signal."""
        if not problem.likelihood.is_additive:
            return nonlinear.build_nonlinear_kernel(problem, y)
        return LevyKernel(select_kernel(problem).sweep(problem, y))

    def measure_scales(self) -> PriorScales:
        """Return the magnitudes for `Schedule.fit`, in units of the scale of the jump law."""
        return measure_levy_scales(self)

    def check_problem(self, problem: Problem) -> None:
        """Raise ValueError if `length` exceeds the limit of the kernel for `problem`."""
        self.get_working_set_size(problem)

    def get_working_set_size(self, problem: Problem) -> int:
        """Return the working set size of the kernel for the operator and the likelihood of `problem`."""
        if not problem.likelihood.is_additive:
            return nonlinear.get_nonlinear_working_set_size(problem)
        return select_kernel(problem).working_set_size

    def select_chain_method(self, problem: Problem, default: ChainMethod) -> ChainMethod:
        """Choose tempered chains if the posterior can have separate modes, and plain Gibbs chains otherwise."""
        if not problem.likelihood.is_additive:
            return nonlinear.select_nonlinear_method(problem, default)
        return select_method(problem, default)

    def build_conditional_kernel(
        self, problem: Problem, y: Float[Array, " m"], noisy: Float[Array, " d"], sigma: Scalar
    ) -> Kernel:
        """Build the Gibbs kernel for x given `y` and `noisy`. It supports any additive noise."""
        return build_stacked_kernel(problem, y, noisy, sigma)

    def build_denoising_kernel(self, problem: Problem, noisy: Float[Array, " d"]) -> Kernel:
        """Build the O(length) Gibbs kernel, with collapsed moves for heavy tails."""
        return DenoisingKernel(problem, noisy)

    def get_sweep_counts(self) -> SweepCounts:
        """Return chain lengths that depend on the kind of jump law and on σ relative to its scale."""
        return get_default_sweep_counts(self)

    def build_exact_denoiser(self, tolerance: float | None) -> ExactDenoiser:
        """Build a Kalman smoother for Gaussian laws, and otherwise message passing on a lattice to `tolerance`."""
        return GaussianDenoiser() if self.is_gaussian else LatticeDenoiser(self, tolerance)
