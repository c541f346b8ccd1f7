"""Starting a trainer as the engine does. `target.Target` names it, and `launch.TrainerLaunch` starts it.

A trainer that cannot be started at all is a `lakit.transport.LaunchError`.
"""
