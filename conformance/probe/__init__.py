"""A patient game on a real socket or real shared memory. `lakit.conformance.converse` opens one.

The engine stand-in fails exactly when the engine would, which is often a matter of luck. A probe sends
what an engine sends, reads whatever comes, and gives each event to the judge. It judges nothing itself.
"""
