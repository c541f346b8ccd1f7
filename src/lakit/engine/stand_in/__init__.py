"""The engine stand-in: the game's side of the protocol, faults included. See docs/protocol/stand-in.md.

It runs on a virtual clock against a scripted trainer (`scripted`), which is how the judge finds out what an
editor would have done. `socket_end` and `shm_end` are the engine's calls, and `runs` is the game above them.
"""
