"""Fuzzing, for lakit's own code and for any trainer. See docs/authors/fuzzing.md.

The supported names are these and those of `lakit.fuzz.strategies`, which loads Hypothesis as this does not.
"""

from lakit.fuzz.conversation import Buffer, Conversation

__all__ = ["Buffer", "Conversation"]
