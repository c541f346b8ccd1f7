"""Names that an earlier release exported, and where each is now. New code does not use them.

A package that has such names ends with `__getattr__ = released_names(__name__)`.
"""

import pkgutil
from collections.abc import Callable
from typing import Any

MOVED: dict[str, dict[str, str]] = {
    "lakit.codec": {},
    "lakit.transport": {},
    "lakit.reference_trainer": {},
    "lakit.conformance": {},
    "lakit.fuzz": {},
}
"""For each package, its old names and their places, as `module:name`."""


def released_names(package: str) -> Callable[[str], Any]:
    def look_up(name: str) -> Any:
        if name not in MOVED[package]:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return pkgutil.resolve_name(MOVED[package][name])

    return look_up
