"""The denoisers of a job. A network is either bundled, or trained into the store when a job first needs it."""

import dataclasses

import equinox as eqx
import jax

import levyjax as lj
from levyjax._validation import check_instance, check_seed
from levyjax.denoisers import learned
from levyjax.denoisers.learned.checkpoints import TrainingDirectory
from levyjax.denoisers.learned.training import check_trainable_prior
from levyjax.pipeline.config.settings import Component, Json
from levyjax.pipeline.datasets import bundled
from levyjax.pipeline.jobs.cell import Cell
from levyjax.pipeline.jobs.components import build_component
from levyjax.pipeline.jobs.stage import ProgressCallback
from levyjax.pipeline.store import Store, compute_digest
from levyjax.pipeline.store.backends import WorkingDirectory
from levyjax.pipeline.store.fingerprint import compute_fingerprint
from levyjax.samplers import Algorithm
from levyjax.samplers.run import check_components

_PRETRAINED_LENGTH = 64


class NetworkSpec:
    """What `denoiser=learned` builds: the description of a network, which `resolve_denoiser` trains.

    Args:
        prior: The Lévy process or image prior to train on.
        seed: The seed of the training.
        **training: The fields of `learned.Training`.
    """

    def __init__(self, prior: lj.Prior, seed: int = 0, **training: Json) -> None:
        check_trainable_prior("prior", prior)
        self.prior, self.seed = prior, check_seed("denoiser.seed", seed)
        self.training = learned.Training(**training)  # type: ignore[arg-type]

    def compute_directory_name(self, cell: Cell) -> str:
        """Return the training directory. Its key covers only the network's own code, so most upgrades retain it."""
        modules = "denoisers.learned", "laws", "priors.levy.model", "priors.wavelet_tree.model"
        code = compute_fingerprint(cell.prior_key_inputs, *modules, whole_packages=False)
        key = compute_digest([cell.prior_key_inputs, dataclasses.asdict(self.training), self.seed, code])
        return f"networks/{key}"

    def count_remaining_steps(self, directory: WorkingDirectory | None) -> int:
        """Return the number of training steps after the latest checkpoint in `directory`."""
        return self.training.steps - (TrainingDirectory(directory.path).get_latest_step() if directory else 0)


def build_denoiser(
    group: str, component: Component | None, algorithm: Algorithm, cell: Cell
) -> lj.Denoiser | NetworkSpec | None:
    """Build the denoiser of `algorithm`, or return None if it uses none, and check both against the cell."""
    if not isinstance(algorithm, Algorithm):
        check_instance("algorithm", algorithm, lj.Sampler)
    denoiser = None
    if component and algorithm.uses_denoiser:
        denoiser = build_component(group, component, cell.unit_problem.prior)
    if not isinstance(denoiser, NetworkSpec):
        check_components(algorithm, denoiser, cell.unit_problem)
    return denoiser


def resolve_denoiser(
    denoiser: lj.Denoiser | NetworkSpec | None, cell: Cell, store: Store, progress: ProgressCallback
) -> lj.Denoiser | None:
    """Return `denoiser`, or the trained network if it is a `NetworkSpec`. Training resumes from `store`."""
    if not isinstance(denoiser, NetworkSpec):
        return denoiser
    name = denoiser.compute_directory_name(cell)
    with store.hold_lock(name), store.open_working_directory(name) as directory:
        if directory and TrainingDirectory(directory.path).is_corrupt():
            directory.quarantine()
        remaining_step_count = denoiser.count_remaining_steps(directory)

        def publish_checkpoint(step_count: int) -> None:
            if directory:
                directory.publish()
            progress("training", step_count / remaining_step_count)

        return learned.train(
            jax.random.key(denoiser.seed),
            denoiser.prior,
            **dataclasses.asdict(denoiser.training),
            folder=directory.path if directory else None,
            progress=publish_checkpoint,
        )


def pretrained(prior: lj.LevyProcess, test_set: str = "leaderboard-1") -> lj.Denoiser:
    """Load the bundled network for `prior`, which `denoiser=learned` trained with its default settings.

    Args:
        prior: A Lévy process of length 64 with the increment `laplace`, `student1` or `bernoulli_laplace`.
        test_set: The name of the bundled data set.

    Raises:
        ValueError: If no network is bundled for `prior`.
    """
    increments = {
        "laplace": lj.Laplace(1.0),
        "student1": lj.StudentT(1.0),
        "bernoulli_laplace": lj.BernoulliLaplace(0.1, 1.0),
    }
    for name, increment in increments.items():
        if eqx.tree_equal(prior, lj.LevyProcess(increment, _PRETRAINED_LENGTH)):
            return learned.load_weights(bundled.get_verified_file(test_set, f"network-{name}.npz"))
    raise ValueError(
        f"Networks are bundled only for the increments {', '.join(increments)}, with their default parameters and "
        f"length={_PRETRAINED_LENGTH}. Use denoiser=learned."
    )
