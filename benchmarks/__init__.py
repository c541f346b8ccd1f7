"""Benchmarks: `python -m benchmarks --help`. See docs/performance.md."""
