"""What `lakit fuzz` does: generated conversations against a trainer, shrunk to the plainest that fails."""
