"""A cell of the benchmark: one prior, operator and likelihood, built from their settings."""

import functools
import math
from typing import cast

import levyjax as lj
from levyjax._validation import check_instance
from levyjax.evaluate import noise_level
from levyjax.pipeline.config.settings import ADDITIVE_TARGET, CellSettings, Component, JobSettings, Json
from levyjax.pipeline.datasets import bundled
from levyjax.pipeline.jobs.components import build_component, compute_data_digest
from levyjax.pipeline.store import compute_entry_key
from levyjax.pipeline.store.fingerprint import compute_fingerprint
from levyjax.samplers import gaussian_stand_in

_NOISE_SCALES: dict[str, float] = {}  # By the cell's key. Each takes a million draws, and the jobs of a grid share it.


class Cell:
    """The problem that `settings` describe. Construction checks the settings, and draws nothing.

    Attributes:
        settings: The cell's settings.
        unit_problem: The problem with noise of scale 1.
        prior_key_inputs: The settings and data that determine the prior.
        key_inputs: The settings and data that determine the problem.
    """

    def __init__(self, settings: CellSettings) -> None:
        self.settings = settings
        increment = settings.increment and build_component("increment", settings.increment)
        options = {"increment": increment} if settings.increment else {}
        prior = build_component("prior", settings.prior, **options)
        if check_instance("prior", prior, lj.Prior).length != settings.length:
            raise ValueError(
                f"length is {settings.length}, but the prior has length {prior.length}, from its event_shape "
                f"{tuple(prior.event_shape)}. Set length={prior.length}."
            )
        operator = build_component("operator", settings.operator)
        noise = self._unit_noise = self._build_noise(1.0)
        self.unit_problem = lj.Problem(prior, operator, likelihood=self._build_likelihood(noise))
        prior.check_problem(self.unit_problem)

        values = settings.to_json()
        prior_data = [compute_data_digest(settings.prior, prior), compute_data_digest(settings.increment, increment)]
        other_data = [compute_data_digest(settings.operator, operator), compute_data_digest(settings.noise, noise)]
        if settings.likelihood:
            other_data.append(compute_data_digest(settings.likelihood, self.unit_problem.likelihood))
        self.prior_key_inputs: Json = [values["prior"], values["increment"], *prior_data]
        self.key_inputs: dict[str, Json] = values | {"cell_data": [*prior_data, *other_data]}

    @functools.cached_property
    def problem(self) -> lj.Problem:
        """The problem with noise of scale `noise_scale`."""
        return lj.Problem(
            self.unit_problem.prior, self.unit_problem.operator, likelihood=self._build_likelihood(self.noise)
        )

    @functools.cached_property
    def noise(self) -> lj.Law | None:
        """The law of the noise, or None if the likelihood takes none."""
        return self._build_noise(self.noise_scale)

    @property
    def noise_level(self) -> float:
        """The standard deviation of the Gaussian approximation of `noise`, or NaN if that is None."""
        return math.nan if self.noise is None else float(gaussian_stand_in(self.noise).scale)

    @functools.cached_property
    def noise_scale(self) -> float:
        """The `scale` of the noise that gives the settings' `noise_level` or `snr_db`, or NaN if there is no noise."""
        if self.settings.test_set is not None:
            return bundled.load_test_signals(self.settings).noise_scale
        if self._unit_noise is None:
            return math.nan
        key = compute_entry_key({"settings": self.key_inputs, "code": compute_fingerprint(self.key_inputs)})
        if key not in _NOISE_SCALES:
            level = self.settings.noise_level or noise_level(self.unit_problem, cast(float, self.settings.snr_db))
            _NOISE_SCALES[key] = float(level / gaussian_stand_in(self._unit_noise).scale)
        return _NOISE_SCALES[key]

    def _build_noise(self, scale: float) -> lj.Law | None:
        if self.settings.noise is None:
            return None
        return check_instance("noise", build_component("noise", self.settings.noise, scale=scale), lj.Law)

    def _build_likelihood(self, noise: lj.Law | None) -> lj.Likelihood:
        options = {} if noise is None else {"noise": noise}
        return build_component("likelihood", self.settings.likelihood or Component(ADDITIVE_TARGET), **options)


def build_schedule(settings: JobSettings, cell: Cell) -> lj.Schedule:
    """Build the job's schedule. A fitted one draws from the prior."""
    arguments = [cell.problem] if settings.has_fitted_schedule else []
    return build_component("schedule", settings.schedule, *arguments)


def check_schedule(settings: JobSettings, cell: Cell) -> None:
    """Check the settings of the schedule as far as is possible without fitting it."""
    if settings.has_fitted_schedule:
        build_component("schedule", Component("levyjax.Schedule", {"steps": settings.schedule.arguments.get("steps")}))
    else:
        build_schedule(settings, cell)
