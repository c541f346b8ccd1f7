"""How much a peer or a file can make us hold."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    """Each is far above real use. Input past one is refused before anything is allocated for it."""

    config_bytes: int = 16 << 20
    nesting: int = 100
    """How deep a schema or a layer tree may be."""
    snapshot_bytes: int = 1 << 30
    buffer_bytes: int = 8 << 30
    """The size of one buffer of experience."""


DEFAULT_LIMITS = Limits()
