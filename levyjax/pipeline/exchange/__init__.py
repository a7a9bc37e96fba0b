"""Export cells for samplers in any framework, and score the samples that they return."""
