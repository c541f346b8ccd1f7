"""Every file that users have: find it, tell its kind, and read it.

`folders` says which files a folder stands for. `kinds` has the table that tells a file's kind and names its
reader. A reader returns an `Artifact`, which offers whatever it holds of a config, networks and recorded
play. `loading` and `offline` put those together for the commands, and `lakit.inspection` describes them.

A new kind of file takes a subclass of `source.Artifact` and a row in `kinds.KINDS`.
"""
