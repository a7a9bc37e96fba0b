_target_: levyjax.Schedule.fit
steps: ${preset.steps}
# null derives that end of the range from the problem.
sigma_min: null
sigma_max: null
spacing: null  # published, geometric, polynomial or flow. null is published.
