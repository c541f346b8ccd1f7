"""Fuzzing, for any trainer and for lakit's own code. See docs/authors/fuzzing.md.

A `conversation` is a game's side of one launch, as plain data, and `hostile` has the ways to spoil one.
`strategies` draws conversations and their parts with Hypothesis, and is the only supported import.
`search` is what `lakit fuzz` does with them: it holds them through `runner`, and makes a failure plainer by
`shrinking` away its `traits`. `report` shows the result, and saves each failure as a `reproduction`.
"""
