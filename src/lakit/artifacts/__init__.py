"""Every file that users have: find it, tell its kind, and read it.

`folders` says which files a folder stands for. `kinds` has the table that tells a file's kind and names its
reader. A reader returns an `Artifact`, which offers the config, the networks or the recorded play that the
file holds. `loading` and `offline` put those together for commands, and `lakit.inspection` describes them.

A new kind of file takes a subclass of `source.Artifact` and a row in `kinds.KINDS`.
"""
