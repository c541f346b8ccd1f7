"""A command that a user has written as one text, split into its words. No shell ever sees it."""

import os
import re
import shlex
import sys

from lakit.codec.text import quoted
from lakit.transport import LaunchError


def split_command(text: str) -> list[str]:
    """Splits as this system does. The program's path needs no quotes, even if it has spaces.

    Raises LaunchError.
    """
    text = text.strip()
    if not text or "\0" in text:
        raise LaunchError(f"{quoted(text)} is not a command")
    for space in reversed(list(re.finditer(r"\s|$", text))):
        if os.path.isfile(program := os.path.expanduser(text[: space.start()])):  # noqa: PTH111, PTH113
            return [program, *_split("program " + text[space.end() :].lstrip())[1:]]
    return _split(text)


if sys.platform == "win32":
    import ctypes

    def _split(text: str) -> list[str]:
        to_words = ctypes.WinDLL("shell32").CommandLineToArgvW
        to_words.restype = ctypes.POINTER(ctypes.c_wchar_p)
        count = ctypes.c_int()
        words = to_words(ctypes.c_wchar_p(text), ctypes.byref(count))
        try:
            return list(words[: count.value])
        finally:
            ctypes.WinDLL("kernel32").LocalFree(words)

else:

    def _split(text: str) -> list[str]:
        try:
            return shlex.split(text)
        except ValueError as error:
            raise LaunchError(f"cannot split the command into words: {str(error).lower()}") from None
