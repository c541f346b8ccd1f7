"""Putting the reference trainer into an Unreal project, and checking that set-up. Nothing here imports torch.

`lakit_trainer` is the module that goes into the project, and `project` writes and reads it there. `launch`
starts it as the engine would, and `doctor` reports on that launch and on the rest of the machine.
"""
