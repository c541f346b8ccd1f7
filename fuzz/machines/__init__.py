"""lakit's own two ends under every timing: state machines on a virtual clock, and an exhaustive search."""

from lakit.aliases import released_names

__getattr__ = released_names(__name__)
