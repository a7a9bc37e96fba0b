"""Reject submitted samples whose score would describe a mistake in the file and not the sampler.

Inaccurate samples are always scored: each check needs positive evidence of its cause. Samples have the shape
(signals, draws, d), and draws that are not finite are ignored.
"""
