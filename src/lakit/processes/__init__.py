"""Running another program, and leaving none of its processes behind, however lakit ends.

`child.ChildProcess` starts a command and keeps the tail of its output. `tree` finds and kills all that it has
started, `registry` closes what is still open on Ctrl-C or at exit, and `watchdog` does so if lakit is killed.
`command` splits a command that a user has written as one text.
"""
