"""Speed and accuracy relative to the published method. Run each as `python -m benchmarks.NAME`."""
