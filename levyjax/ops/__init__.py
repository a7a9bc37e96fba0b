"""Hot loops, with one signature each. Platform-specific forms are selected here and nowhere else."""
