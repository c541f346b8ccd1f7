"""Fuzzing, for lakit's own code and for any trainer. See docs/authors/fuzzing.md.

`lakit.fuzz.strategies` and `lakit.fuzz.machines` are for tests. They load Hypothesis, which this does not.
"""

from lakit.fuzz.conversation import Buffer, Conversation

__all__ = ["Buffer", "Conversation"]
