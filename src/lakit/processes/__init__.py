"""Running another program, and leaving none of its processes behind, however lakit ends.

`command` turns a user's text into a program and its arguments. `child.ChildProcess` starts that and keeps the
tail of its output. `tree` finds and kills all that it has started, even if lakit itself is killed, and
`registry` closes what is still open on Ctrl-C or at exit.
"""
