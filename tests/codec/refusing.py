"""Checking that an error names its cause and its place."""

import copy

import pytest

from lakit.codec import ProtocolError

STRANGE = 1e300
"""A value that no key of a config takes."""


def refusal(function, *arguments, **options):
    with pytest.raises((ProtocolError, ValueError)) as caught:
        function(*arguments, **options)
    return str(caught.value)


def places(node, steps=()):
    """The keys and indices that lead to each value inside a JSON value."""
    for step in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield (*steps, step)
        yield from places(node[step], (*steps, step))


def spelled(steps):
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).lstrip(".")


def changed(document, steps, *value):
    """A copy with that value at that place, or without the place if none is given."""
    parent = result = copy.deepcopy(document)
    for step in steps[:-1]:
        parent = parent[step]
    if value:
        (parent[steps[-1]],) = value
    else:
        del parent[steps[-1]]
    return result
