"""Example programs, and examples of a custom sampler and a PyTorch adapter."""
