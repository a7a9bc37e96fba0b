"""The hidden Markov tree on the wavelet coefficients of an image."""
