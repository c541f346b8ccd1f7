"""lakit's own two ends under every timing: state machines on a virtual clock, and an exhaustive search."""
