"""The typed settings of a job, and their JSON form in the store."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Self, cast

from levyjax._validation import check_integer, check_seed
from levyjax.pipeline.config.overrides import Override, format_overrides

type Json = bool | int | float | str | Sequence[Json] | Mapping[str, Json] | None

TARGET_KEY = "_target_"
SEARCH_SPACE_KEY, OBJECTIVE_KEY = "_search_", "_objective_"
BUDGET_SPACE_KEY = "_budget_search_"  # Axes that are added or replaced under a budget.
UNUSED = "none"  # The option name of a group that a job does not use.
LEVY_PRIOR_NAME = "levy"
ADDITIVE_NAME, ADDITIVE_TARGET = "additive", "levyjax.likelihoods.Additive"
FITTED_SCHEDULE_TARGET = "levyjax.Schedule.fit"
_MAX_SNR_DB = 300
_UNIMODAL_LIKELIHOODS = [f"levyjax.likelihoods.{name}" for name in ("Clipped", "Poisson", "Quantized")]


@dataclasses.dataclass(frozen=True)
class Component:
    """A class or function to call, as one YAML option describes it.

    Attributes:
        target: The import path of the class or function.
        arguments: Its keyword arguments. A value of None selects the target's default.
    """

    target: str
    arguments: Mapping[str, Json] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_json(cls, group: str, value: Json) -> Self:
        """Read `{"_target_": ..., **arguments}`. `group` names the setting in an error."""
        arguments = dict(check_mapping(group, value))
        target = arguments.pop(TARGET_KEY, None)
        if not isinstance(target, str):
            raise ValueError(f"{group} needs a {TARGET_KEY} with the import path of its class, but got {value!r:.80}.")
        return cls(target, arguments)

    def to_json(self) -> dict[str, Json]:
        """Return `{"_target_": ..., **arguments}`."""
        return {TARGET_KEY: self.target, **self.arguments}

    def with_arguments(self, **arguments: Json) -> Self:
        """Return a copy in which `arguments` are added or replaced."""
        return dataclasses.replace(self, arguments={**self.arguments, **arguments})

    def omit_arguments(self, *names: str) -> Self:
        """Return a copy that lacks the arguments in `names`."""
        retained = {name: value for name, value in self.arguments.items() if name not in names}
        return dataclasses.replace(self, arguments=retained)

    def list_targets(self) -> list[str]:
        """Return `target`, followed by the targets that are nested in `arguments`."""
        return list(iterate_targets(self.to_json()))

    def list_user_packages(self) -> list[str]:
        """Return the top-level packages of the targets, other than levyjax."""
        return sorted({target.partition(".")[0] for target in self.list_targets()} - {"levyjax"})


@dataclasses.dataclass(frozen=True)
class CellSettings:
    """One inverse problem of the benchmark.

    Attributes:
        prior: The prior, without its `increment` argument.
        increment: The law of the prior's increments, or None if the prior takes none.
        operator: The measurement operator.
        noise: The law of the noise without its `scale`, or None if the likelihood takes none.
        length: The number of entries of a signal.
        snr_db: The ratio of the median power of Ax to the noise variance in decibels, or None if it sets no scale.
        test_set: The name of a bundled test set, or None to simulate the test signals.
        likelihood: The likelihood without its `noise` argument, or None for additive noise.
        noise_level: The standard deviation of the noise's Gaussian approximation, or None if it sets no scale.
    """

    prior: Component
    increment: Component | None
    operator: Component
    noise: Component | None
    length: int
    snr_db: float | None
    test_set: str | None = None
    likelihood: Component | None = None
    noise_level: float | None = None

    def __post_init__(self) -> None:
        check_integer("length", self.length)
        if self.noise_level is not None:
            object.__setattr__(self, "noise_level", _as_float("noise_level", self.noise_level))
            if self.noise_level <= 0:
                raise ValueError(f"noise_level must be positive, but got {self.noise_level}.")
        elif self.noise:
            object.__setattr__(self, "snr_db", snr_db := _as_float("snr_db", self.snr_db))
            if abs(snr_db) > _MAX_SNR_DB:
                raise ValueError(f"snr_db must be within ±{_MAX_SNR_DB}, but got {snr_db}.")
        if self.noise and "scale" in self.noise.arguments:
            raise ValueError(
                "noise.scale cannot be set, because it is derived from the noise level. Remove it, and set snr_db or "
                "noise_level."
            )
        if not isinstance(self.test_set, str | None):
            raise TypeError(f"test_set must be null or the name of a test set, but got {self.test_set!r}.")

    @classmethod
    def from_json(cls, value: Mapping[str, Json]) -> Self:
        """Read the cell from a job's settings. Without the key `prior`, the prior is a Lévy process."""
        default_prior = {TARGET_KEY: "levyjax.LevyProcess", "length": value["length"]}
        fields = {
            "prior": Component.from_json("prior", value.get("prior", default_prior)),
            "operator": Component.from_json("operator", value["operator"]),
            **{group: _read_optional_component(value, group) for group in ("increment", "noise", "likelihood")},
            **{name: value.get(name) for name in ("length", "snr_db", "test_set", "noise_level")},
        }
        return build_dataclass(cls, "cell", fields)

    def to_json(self) -> dict[str, Json]:
        """Return the fields, with each component in its JSON form. The last two are omitted if they are None."""
        omitted = [name for name in ("likelihood", "noise_level") if getattr(self, name) is None]
        return {name: _to_json(value) for name, value in vars(self).items() if name not in omitted}

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """The prior's argument `shape` if it has 2 or 3 entries, and otherwise None."""
        shape = self.prior.arguments.get("shape")
        return tuple(cast(Sequence[int], shape)) if is_image_shape(shape) else None

    @property
    def has_separate_modes(self) -> bool:
        """Whether the prior or likelihood may give the posterior separate modes, under which the gap misleads."""
        has_unknown_prior = self.increment is None and self.image_shape is None
        return has_unknown_prior or bool(self.likelihood and self.likelihood.target not in _UNIMODAL_LIKELIHOODS)


@dataclasses.dataclass(frozen=True)
class Preset:
    """The sizes of an evaluation.

    Attributes:
        num_signals: The number of test signals.
        num_samples: The number of draws for each signal.
        steps: The number of diffusion steps.
        tolerance: The tolerance of `lj.posterior` for the gold standard.
    """

    num_signals: int
    num_samples: int
    steps: int
    tolerance: float

    def __post_init__(self) -> None:
        for name in ("num_signals", "num_samples", "steps"):
            check_integer(f"preset.{name}", getattr(self, name))
        if _as_float("preset.tolerance", self.tolerance) <= 0:
            raise ValueError(f"preset.tolerance must be positive, but got {self.tolerance}.")


@dataclasses.dataclass(frozen=True)
class TuningSettings:
    """The arguments of `lj.tune`.

    Attributes:
        search: `"halving"`, `"grid"`, `"random"`, or None for no tuning.
        objective: `"gap"`, `"mse"`, `"energy"` or `"distance"`.
        num_signals: The number of validation signals.
        num_samples: The number of draws for each validation signal.
        num_candidates: The number of candidates of the search `"random"`, or None for the default.
    """

    search: str | None = None
    objective: str = "gap"
    num_signals: int = 100
    num_samples: int = 10
    num_candidates: int | None = None

    def __post_init__(self) -> None:
        for name in ("num_signals", "num_samples"):
            check_integer(f"tuning.{name}", getattr(self, name))


@dataclasses.dataclass(frozen=True)
class JobSettings:
    """Every setting that can affect the result of a job.

    Attributes:
        cell: The inverse problem.
        seed: The seed of the key that `lj.evaluate` and `lj.tune` receive.
        preset: The sizes of the evaluation.
        schedule: The diffusion schedule.
        algorithm: The sampler or estimator, or None for samples that were drawn by another program.
        search_space: The axes of the search, by the name of the algorithm's argument.
        denoiser: The denoiser under test, or None if the algorithm uses none.
        tuning: The arguments of `lj.tune`.
        tuned_with: The denoiser for tuning, or None for the one under test.
        budget: The most denoiser calls for one draw, or None.
    """

    cell: CellSettings
    seed: int
    preset: Preset
    schedule: Component
    algorithm: Component | None = None
    search_space: Mapping[str, Json] = dataclasses.field(default_factory=dict)
    denoiser: Component | None = None
    tuning: TuningSettings = TuningSettings()
    tuned_with: Component | None = None
    budget: int | None = None

    def __post_init__(self) -> None:
        check_seed("seed", self.seed)
        if self.budget is not None:
            check_integer("budget", self.budget)

    @classmethod
    def from_json(cls, value: Mapping[str, Json]) -> Self:
        """Read the result of `to_json`, or the settings in an entry or export of an earlier release."""
        algorithm = _read_optional_component(value, "algorithm")
        search_space = algorithm and algorithm.arguments.get(SEARCH_SPACE_KEY)
        tuning = value.get("tuning") and {"num_candidates": None, **check_mapping("tuning", value["tuning"])}
        fields = {
            "cell": CellSettings.from_json(value),
            "seed": value["seed"],
            "preset": build_dataclass(Preset, "preset", value["preset"]),
            "schedule": Component.from_json("schedule", value["schedule"]),
            "algorithm": algorithm and algorithm.omit_arguments(SEARCH_SPACE_KEY, OBJECTIVE_KEY),
            "search_space": check_mapping(f"algorithm.{SEARCH_SPACE_KEY}", search_space or {}),
            "denoiser": _read_optional_component(value, "denoiser"),
            "tuning": build_dataclass(TuningSettings, "tuning", tuning) if tuning else TuningSettings(),
            "tuned_with": _read_optional_component(value, "tuned_with"),
            "budget": value.get("budget"),
        }
        return build_dataclass(cls, "settings", fields)

    def to_json(self) -> dict[str, Json]:
        """Return the settings in the layout of `conf/sweep.yaml`. `budget` is omitted if it is None."""
        omitted = "cell", "search_space", *["budget"] * (self.budget is None)
        fields = {name: _to_json(value) for name, value in vars(self).items() if name not in omitted}
        if self.algorithm and self.search_space:
            fields["algorithm"] = {**self.algorithm.to_json(), SEARCH_SPACE_KEY: self.search_space}
        return self.cell.to_json() | fields

    @property
    def is_tuned(self) -> bool:
        """Whether the job searches for hyperparameters before it samples."""
        return bool(self.search_space) and self.tuning.search is not None

    @property
    def has_fitted_schedule(self) -> bool:
        """Whether the range of the schedule is derived from the problem."""
        return self.schedule.target == FITTED_SCHEDULE_TARGET

    def drop_unused(self) -> Self:
        """Return a copy without the values that affect no result, so that equivalent jobs compare equal."""
        if not (self.algorithm and self.is_tuned):
            return dataclasses.replace(self, search_space={}, tuning=TuningSettings(), tuned_with=None)
        return dataclasses.replace(
            self,
            algorithm=self.algorithm.omit_arguments(*self.search_space),
            tuned_with=self.denoiser and (self.tuned_with or self.denoiser),
        )


@dataclasses.dataclass(frozen=True)
class OptionNames:
    """The name of the option that a job selects in each config group, or `UNUSED`."""

    prior: str
    increment: str
    operator: str
    noise: str
    algorithm: str
    denoiser: str
    preset: str
    likelihood: str = ADDITIVE_NAME

    @property
    def noise_label(self) -> str:
        """The noise's name if it is additive, and otherwise the likelihood's name with any noise's."""
        names = (self.noise,) if self.likelihood == ADDITIVE_NAME else (self.likelihood, self.noise)
        return "-".join(name for name in names if name != UNUSED)

    def to_json(self) -> dict[str, Json]:
        """Return the names by group, without the default likelihood."""
        return {group: name for group, name in vars(self).items() if (group, name) != ("likelihood", ADDITIVE_NAME)}

    @property
    def prior_label(self) -> str:
        """The increment's name for a Lévy process, and otherwise the prior's name with any increment's."""
        names = (self.increment,) if self.prior == LEVY_PRIOR_NAME else (self.prior, self.increment)
        return "-".join(name for name in names if name != UNUSED)


@dataclasses.dataclass(frozen=True)
class JobSpec:
    """A job's settings, with the names under which tables show it.

    Attributes:
        names: The selected options.
        overrides: The differences from those options that can affect the result, sorted by key.
        settings: The resolved settings.
    """

    names: OptionNames
    overrides: tuple[Override, ...]
    settings: JobSettings

    @classmethod
    def from_json(cls, value: Mapping[str, Json]) -> Self:
        """Read the result of `to_json`."""
        overrides = value["overrides"]
        assert isinstance(overrides, Sequence)
        return cls(
            build_dataclass(
                OptionNames, "names", {"likelihood": ADDITIVE_NAME, **check_mapping("names", value["names"])}
            ),
            tuple(build_dataclass(Override, "overrides", override) for override in overrides),
            JobSettings.from_json(check_mapping("settings", value["settings"])),
        )

    def to_json(self) -> dict[str, Json]:
        """Return the fields in their JSON form."""
        return {
            "names": self.names.to_json(),
            "overrides": [dataclasses.asdict(override) for override in self.overrides],
            "settings": self.settings.to_json(),
        }

    @property
    def label(self) -> str:
        """The option names and the overrides, on one line."""
        names = self.names
        options = names.prior_label, names.operator, names.noise_label, names.algorithm, names.denoiser, names.preset
        return " ".join([*options, format_overrides(self.overrides)]).strip()


@dataclasses.dataclass(frozen=True)
class RuntimeSettings:
    """The settings that affect no result.

    Attributes:
        store: The directory or bucket URL of the store.
        save_every: The number of seconds between saves of finished chunks.
        distributed: Whether several hosts share each job, or the arguments of `jax.distributed.initialize`.
    """

    store: str
    save_every: float
    distributed: bool | Mapping[str, Json]

    def __post_init__(self) -> None:
        if not isinstance(self.store, str) or not self.store:
            raise ValueError(f"store must name a directory or a bucket, but got {self.store!r}. In YAML, quote it.")
        _as_float("save_every", self.save_every)


def is_image_shape(shape: object) -> bool:
    """Return whether the JSON `shape` is a list of 2 or 3 entries."""
    return isinstance(shape, list | tuple) and len(shape) in (2, 3)


def check_mapping(name: str, value: object) -> Mapping[str, Json]:
    """Return `value` if it is a mapping, and otherwise raise a ValueError that names the setting."""
    if not isinstance(value, Mapping):
        raise ValueError(f"{name} must be a mapping of `key: value` pairs, but got {value!r:.80}.")
    return value


def build_dataclass[T](dataclass: type[T], name: str, value: object) -> T:
    """Build `dataclass` from a mapping that has exactly its fields. The dataclass checks the values."""
    fields = check_mapping(name, value)
    expected = [field.name for field in dataclasses.fields(dataclass)]  # type: ignore[arg-type]
    if set(fields) != set(expected):
        raise ValueError(f"{name} must have exactly the keys {expected}, but has {list(fields)}.")
    return dataclass(**fields)


def _read_optional_component(settings: Mapping[str, Json], group: str) -> Component | None:
    value = settings.get(group)
    return None if value in (None, {}) else Component.from_json(group, value)


def _to_json(value: Component | Preset | TuningSettings | Json) -> Json:
    if isinstance(value, Preset | TuningSettings):
        return {name: entry for name, entry in vars(value).items() if (name, entry) != ("num_candidates", None)}
    return value.to_json() if isinstance(value, Component) else value


def _as_float(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite real number, but got {value!r}.")
    return float(value)


def iterate_targets(value: object) -> Iterator[str]:
    """Yield the `_target_` of every mapping in the JSON `value`."""
    if isinstance(value, Mapping):
        if TARGET_KEY in value:
            yield str(value[TARGET_KEY])
        if str(value.get(TARGET_KEY)).startswith("hydra.utils.get_") and "path" in value:
            yield str(value["path"])  # The import path of a function or class that is passed as an argument.
        value = list(value.values())
    if isinstance(value, list | tuple):
        for element in value:
            yield from iterate_targets(element)
