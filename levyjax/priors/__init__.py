"""Priors whose posteriors and diffusion scores can be computed."""
