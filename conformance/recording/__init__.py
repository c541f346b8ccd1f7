"""Recording conversations, reading them and playing them back. See docs/protocol/recording.md."""

from lakit.artifacts.recording import Recording, open_recording
from lakit.conformance.recording.replay import Replay, ReplayResult
from lakit.conformance.recording.script import Script
from lakit.conformance.recording.transcript import Transcript, transcribe

__all__ = ["Recording", "Replay", "ReplayResult", "Script", "Transcript", "open_recording", "transcribe"]
