"""Size limits, which are checked before any array is allocated."""

from levyjax.evaluate import MAX_REFERENCE_DRAW_COUNT
from levyjax.pipeline.config.settings import JobSettings

_MAX_LENGTH = 2**20
_MAX_SAMPLE_COUNT = 100_000
_MAX_STEP_COUNT = 1_000_000
_MAX_VALUE_COUNT = 2**31  # Of one array: 8.6 GB in float32.


def check_size_limits(settings: JobSettings) -> None:
    """Raise a ValueError that names the settings if a size, or a product of sizes, exceeds its limit."""
    length, preset, tuning = settings.cell.length, settings.preset, settings.tuning
    limits = {
        "length": (length, _MAX_LENGTH),
        "preset.num_samples": (preset.num_samples, _MAX_SAMPLE_COUNT),
        "preset.steps": (preset.steps, _MAX_STEP_COUNT),
        "preset.num_signals × preset.num_samples × length": (
            preset.num_signals * preset.num_samples * length,
            _MAX_VALUE_COUNT,
        ),
        f"preset.num_signals × {MAX_REFERENCE_DRAW_COUNT} reference draws × length": (
            preset.num_signals * MAX_REFERENCE_DRAW_COUNT * length,
            _MAX_VALUE_COUNT,
        ),
    }
    if isinstance(step_count := settings.schedule.arguments.get("steps"), int):
        limits["schedule.steps"] = step_count, _MAX_STEP_COUNT
    if settings.is_tuned:
        limits["tuning.num_samples"] = tuning.num_samples, _MAX_SAMPLE_COUNT
        value_count = tuning.num_signals * tuning.num_samples * length
        limits["tuning.num_signals × tuning.num_samples × length"] = value_count, _MAX_VALUE_COUNT
    for name, (size, limit) in limits.items():
        if size > limit:
            raise ValueError(f"{name} must be at most {limit:,}, but is {size:,}.")
