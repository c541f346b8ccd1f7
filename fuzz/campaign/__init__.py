"""What `lakit fuzz` does: generated conversations against a trainer, shrunk to the plainest that fails."""

from lakit.aliases import released_names

__getattr__ = released_names(__name__)
