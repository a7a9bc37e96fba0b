"""Migrations that are applied on reading to the metadata that earlier versions wrote. No file is rewritten."""

# The import paths that stores, exports and bundled data of 0.3.0 and earlier record under `_target_`.
MOVED_TARGETS = {
    "experiments.parts.gaussian_blur": "levyjax.pipeline.config.factories.build_gaussian_blur",
    "experiments.parts.repeated_mask": "levyjax.pipeline.config.factories.build_periodic_mask",
    "experiments.parts.fourier_bands": "levyjax.pipeline.config.factories.build_fourier_bands",
    "experiments.parts.noise_with_outliers": "levyjax.pipeline.config.factories.build_outlier_noise",
    "experiments.networks.pretrained": "levyjax.pipeline.pretrained",
    "experiments.networks.Untrained": "levyjax.pipeline.jobs.networks.NetworkSpec",
}


def migrate_targets[T](value: T) -> T:
    """Return a copy of the JSON `value` in which each `_target_` in `MOVED_TARGETS` has its current import path."""
    if isinstance(value, list):
        return [migrate_targets(element) for element in value]  # type: ignore[return-value]
    if not isinstance(value, dict):
        return value
    migrated = {key: migrate_targets(element) for key, element in value.items()}
    if isinstance(target := migrated.get("_target_"), str):
        migrated["_target_"] = MOVED_TARGETS.get(target, target)
    return migrated  # type: ignore[return-value]
