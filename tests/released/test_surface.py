"""A program written against the last release still finds its names, arguments, flags and ids.

`names.txt` has a line for each public name: `Name(arguments); member; method(arguments)`. To rename one,
add the old name to `lakit.aliases`.
"""

import dataclasses
import importlib
import inspect
import re
from functools import reduce
from pathlib import Path

import pytest

from tests.released import pin

HERE = Path(__file__).parent
NAMES = {
    module: lines.splitlines()
    for module, lines in re.findall(r"^\[(.+)\]\n((?:.+\n)*)", (HERE / "names.txt").read_text(), re.MULTILINE)
}
WORDS = dict(line.split(":", 1) for line in (HERE / "words.txt").read_text().splitlines())


def signature_of(text):
    scope = {}
    exec(f"def function{text.replace('=', '=None')}: ...", scope)
    return inspect.signature(scope["function"])


def call_breaks(released, present):
    """Why a call that the released signature took would now fail or mean something else."""
    old, new = signature_of(released).parameters.values(), signature_of(present)
    by_place = [p.name for p in old if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    only_place = [p.name for p in old if p.kind is p.POSITIONAL_ONLY]
    by_name = [p for p in old if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    calls = [
        (by_place, [p.name for p in old if p.kind is p.KEYWORD_ONLY]),
        (only_place, [p.name for p in by_name]),
        (only_place, [p.name for p in by_name if p.default is p.empty]),
    ]
    for positional, keywords in calls:
        try:
            bound = new.bind(*positional, **dict.fromkeys(keywords)).arguments
        except TypeError as error:
            return str(error)
        for name, given in bound.items():
            if name in by_place and given not in (name, None):
                return f"{name} is now in the place of {given}"
    for kind in (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD):
        if any(p.kind is kind for p in old) and not any(p.kind is kind for p in new.parameters.values()):
            return f"it no longer takes {kind.description} arguments"
    return None


def has_member(owner, name):
    if hasattr(owner, name):
        return True
    if dataclasses.is_dataclass(owner) and name in [field.name for field in dataclasses.fields(owner)]:
        return True
    ours = [base for base in getattr(owner, "__mro__", ()) if base.__module__.startswith("lakit")]
    return any(re.search(rf"\bself\.{name}(:.+)? = ", inspect.getsource(base)) for base in ours)


def breaks(module, line):
    (name, released), *members = (re.match(r"([\w.]+)(.*)", entry).groups() for entry in line.split("; "))
    try:
        first, *rest = name.split(".")
        value = reduce(getattr, rest, getattr(__import__(module, fromlist=[first]), first))
    except AttributeError:
        yield f"{name} is gone"
        return
    if released and (why := call_breaks(released, pin.arguments(value) or "()")):
        yield f"{name}{released}: {why}"
    for member, released in members:
        if not has_member(value, member):
            yield f"{name}.{member} is gone"
        elif released:
            present = pin.arguments(getattr(value, member, None), method=pin.is_method(value, member))
            if why := call_breaks(released, present or "()"):
                yield f"{name}.{member}{released}: {why}"


@pytest.mark.parametrize("module", NAMES)
def test_released_names_take_their_released_arguments(module):
    importlib.import_module(module)
    found = [problem for line in NAMES[module] for problem in breaks(module, line)]
    assert not found, "\n".join(found)


def test_released_flags_and_ids_remain():
    present = pin.words()
    missing = {kind: set(words.split()) - set(present[kind]) for kind, words in WORDS.items()}
    assert {kind: words for kind, words in missing.items() if words} == {}


@pytest.mark.parametrize("present", ["(a, b=)", "(a, b=, c=)", "(a=, b=, *, c=)", "(a, new=, *, b=)"])
def test_a_signature_may_grow(present):
    assert call_breaks("(a, b=)", present) is None


@pytest.mark.parametrize("present", ["(a)", "(a, b)", "(a, c=)", "(a, *, b=)", "(b=, a=)", "(a, b=, *, c)"])
def test_a_signature_that_refuses_or_misreads_an_old_call_is_a_break(present):
    assert call_breaks("(a, b=)", present)
