"""What the engine does with networks and schemas, in numpy.

`building` puts the default networks together from `blocks`, `forward` evaluates any network, `sampling` draws
actions from its output, and `validity` tells whether the engine could have produced given rows.
"""
