"""The engine's end of the protocol: its stand-in, its networks in numpy, and games for it to play."""
