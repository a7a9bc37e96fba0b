_target_: levyjax.Schedule
steps: ${preset.steps}
# null keeps the published range, 0.01 to 157.
sigma_min: null
sigma_max: null
spacing: null  # published, geometric, polynomial or flow. null is published.
