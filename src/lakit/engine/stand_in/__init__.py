"""The engine stand-in: the game's side of the protocol, faults included. See docs/protocol/stand-in.md.

The judge replays a trainer's side into it, to find out what an editor would have done. `scripted` holds that
trainer and a virtual clock, `end` has the engine's calls on each transport, `loading` what becomes of a
network that arrives, and `runs` the game above them.
"""


class EngineCrash(Exception):
    """An assertion fails, which closes the editor. The message says why."""


class EngineFreeze(Exception):
    """The game thread would stay blocked for good, or for longer than the caller will wait."""
