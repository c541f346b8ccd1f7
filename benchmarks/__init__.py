"""Benchmarks: `python -m benchmarks --help`. See docs/measurements.md."""
