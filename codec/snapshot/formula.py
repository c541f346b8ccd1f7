"""Sizes and rules as text, so that one statement of them serves the reader, the spec and the exports."""

from collections.abc import Mapping
from typing import Any

_FUNCTIONS = {"__builtins__": {}, "sum": sum, "max": max}


class Formula:
    """A Python expression over a layer's fields, such as `max(SubLayerInputSizes) + N`.

    The text only ever comes from lakit's own table of kinds. A peer supplies the numbers alone.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self._code = compile(text, "<formula>", "eval")
        self.names: tuple[str, ...] = tuple(name for name in self._code.co_names if name[0].isupper())
        """The fields that it reads."""

    def __call__(self, fields: Mapping[str, Any]) -> int:
        return int(eval(self._code, _FUNCTIONS, fields))

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"Formula({self.text!r})"
