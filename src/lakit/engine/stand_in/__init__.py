"""The engine stand-in: the game's side of the protocol, quirks included. See docs/protocol/stand-in.md."""
