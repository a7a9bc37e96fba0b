"""Denoisers: the two oracles, which delegate to the prior, and the learned network."""
