"""The smallest conforming trainer: `python -m lakit.conformance.minimal`. It learns nothing."""
