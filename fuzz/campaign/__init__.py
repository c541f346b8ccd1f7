"""What `lakit fuzz` does: generated conversations against a trainer, shrunk to the plainest that fails."""

from lakit.fuzz.campaign.reproduction import build_reproduction, parse_reproduction
from lakit.fuzz.campaign.search import Campaign, Failure, Progress, reproduce, run_campaign

__all__ = [
    "Campaign",
    "Failure",
    "Progress",
    "build_reproduction",
    "parse_reproduction",
    "reproduce",
    "run_campaign",
]
