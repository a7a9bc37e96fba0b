"""The stage that gives a cell's test signals and their true posteriors."""

import jax
import jax.numpy as jnp
import numpy as np

from levyjax.evaluate import Evaluation, count_reference_draws
from levyjax.metrics import Truth
from levyjax.pipeline.config.settings import CellSettings, JobSettings
from levyjax.pipeline.datasets import bundled
from levyjax.pipeline.jobs.cell import Cell
from levyjax.pipeline.jobs.stage import ProgressCallback, Stage, ignore_progress
from levyjax.pipeline.store import Arrays, Store

_SIGNAL_FIELDS = ("x", "mean", "variance", "samples")
_MAX_STORED_IMAGE_DRAWS = 64


def count_stored_draws(cell: CellSettings) -> int:
    """Return the number of reference draws that the store keeps for each signal of `cell`."""
    draw_count = count_reference_draws(cell.length)
    return min(draw_count, _MAX_STORED_IMAGE_DRAWS) if cell.image_shape else draw_count


class GoldStandard(Stage):
    """Stores `Evaluation.compute_truth`, which all algorithms on a cell share. Its signals are flat."""

    directory = "truth"
    whole_packages = False  # It outlasts an edit of a sampler that is in the package of a user's prior.

    def __init__(self, settings: JobSettings, cell: Cell) -> None:
        self._cell, self._seed = cell, settings.seed
        self._signal_count, self._tolerance = settings.preset.num_signals, settings.preset.tolerance
        if (test_set := settings.cell.test_set) is not None:
            available = len(bundled.load_test_signals(settings.cell, settings.seed).x)
            if self._signal_count > available:
                raise ValueError(
                    f"preset.num_signals is {self._signal_count}, but the test set {test_set} has {available} signals. "
                    "For more, set test_set=null."
                )
        sizes = {"num_signals": self._signal_count, "tolerance": self._tolerance}
        super().__init__({**cell.key_inputs, "seed": self._seed, **sizes})

    @property
    def evaluation(self) -> Evaluation:
        """The stages of `lj.evaluate` for this cell and seed."""
        return Evaluation(jax.random.key(self._seed), self._cell.problem)

    def load_signals(self) -> tuple[jax.Array, jax.Array]:
        """Return the test signals and their measurements, from the bundled test set or by simulation."""
        if self._cell.settings.test_set is None:
            return self.evaluation.simulate_signals(self._signal_count)
        x, y, _ = bundled.load_test_signals(self._cell.settings, self._seed)
        return jnp.asarray(x[: self._signal_count], float), jnp.asarray(y[: self._signal_count], float)

    def fetch(self, store: Store, progress: ProgressCallback = ignore_progress) -> Truth:
        """Return the result from `store`, after computing it if it is absent."""

        def compute_arrays() -> Arrays:
            progress("gold standard", 0)
            truth = self.evaluation.compute_truth(
                *self.load_signals(),
                tolerance=self._tolerance,
                progress=lambda signal_count: progress("gold standard", signal_count / self._signal_count),
            )
            draw_count, stored_count = truth.samples.shape[1], count_stored_draws(self._cell.settings)
            if stored_count < draw_count:  # Evenly spaced draws represent every chain.
                truth = truth._replace(samples=truth.samples[:, np.arange(stored_count) * draw_count // stored_count])
            flatten_signals = self._cell.unit_problem.prior.flatten_signals
            return truth._asdict() | {name: flatten_signals(getattr(truth, name)) for name in _SIGNAL_FIELDS}

        return Truth(**self._fetch_arrays(store, compute_arrays))
