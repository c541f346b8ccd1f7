"""A user's command: splitting it into words, and finding its program. No shell ever sees it."""

import codecs
import contextlib
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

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


def find_program(name: str, search_path: str | None = None) -> str:
    """The file that a shell would run. Raises LaunchError with what to change."""
    found = _with_windows_extension(name) or shutil.which(name, path=search_path)
    if found and not (sys.platform == "win32" and found.lower().endswith(".py")):
        if not (reason := _first_line_problem(found)):
            return found
    elif not os.path.isfile(name):  # noqa: PTH113 (Path.is_file raises for a name that is too long)
        reason = "there is no such program"
        if " " in name:
            reason += "; give the command as separate words, without quotes around the whole"
    elif name.lower().endswith(".py"):
        reason = "it is a script; put python before it"
    elif os.access(name, os.X_OK):
        reason = f"it is not on the PATH; write .{os.sep}{name}"
    else:
        reason = "it is not executable"
    raise LaunchError(f"cannot start {quoted(name, 200)}: {reason}")


def _with_windows_extension(name: str) -> str | None:
    """`.\\trainer.exe` for `.\\trainer`. Before Python 3.12, `shutil.which` does so only for a bare name."""
    if sys.platform != "win32" or not os.path.dirname(name):  # noqa: PTH120 (Path drops a leading dot)
        return None
    extensions = (os.environ.get("PATHEXT") or ".COM;.EXE;.BAT;.CMD").lower().split(";")
    return next((name + ext for ext in extensions if ext and os.path.isfile(name + ext)), None)  # noqa: PTH113


def _first_line_problem(program: str) -> str | None:
    """A fault in a script's `#!` line, which the system would report only as "no such file"."""
    if sys.platform == "win32":
        return None
    line = b""
    with contextlib.suppress(OSError), Path(program).open("rb") as file:
        line = file.readline(256)
    if line.startswith(codecs.BOM_UTF8 + b"#!"):
        return "a byte-order mark stands before its #!; save it without one"
    words = os.fsdecode(line[2:]).split() if line.startswith(b"#!") else []
    if words and line.endswith(b"\r\n") and "-S" not in words:  # `env -S` takes a CR for a space
        return "its first line ends in CRLF, as on Windows; save it with LF line ends"
    if words and not shutil.which(words[0]):
        return f"its first line names {quoted(words[0], 200)}, and there is no such program"
    return None
