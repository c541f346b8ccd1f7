"""What is in users' files and what is wrong with them, in words. `lakit.artifacts` has read them.

`files` has a table of the function that describes each kind, and puts their reports together.
"""
