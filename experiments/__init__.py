"""Entry points for a clone, such as `python -m experiments.sweep`. The wheel does not include them."""
