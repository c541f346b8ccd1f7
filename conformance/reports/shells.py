"""Writing a command so that the user can paste it into their shell."""

import contextlib
import functools
import os
import re
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path

import psutil

from lakit.codec.text import printable


class Shell(StrEnum):
    POSIX = "sh"
    CMD = "cmd"
    POWERSHELL = "powershell"
    """Windows PowerShell 5.1."""
    PWSH = "pwsh"
    """PowerShell 7.3 and later."""


_PROGRAMS = {"bash": Shell.POSIX, "zsh": Shell.POSIX, **{shell.value: shell for shell in Shell}}


@functools.cache
def current_shell() -> Shell:
    """On Windows, the nearest shell among our parents."""
    if os.name != "nt":
        return Shell.POSIX
    with contextlib.suppress(psutil.Error):
        for parent in psutil.Process().parents():
            if shell := _PROGRAMS.get(parent.name().lower().removesuffix(".exe")):
                return shell
    return Shell.CMD


def lakit_command(arguments: Sequence[str]) -> str:
    """A lakit command for the user to paste."""
    return join_command([*lakit_program(), *arguments])


@functools.cache
def lakit_program() -> list[str]:
    """`lakit` if that starts this very installation. A game's own Python is seldom on the PATH."""
    found = shutil.which("lakit")
    if found and Path(found).resolve().parent == Path(sysconfig.get_path("scripts")).resolve():
        return ["lakit"]
    return [sys.executable, "-m", "lakit"]


def join_command(words: Sequence[str], shell: Shell | None = None) -> str:
    """One line of printable text, which `shell` splits into `words` again."""
    shell = shell or current_shell()
    if shell is Shell.POSIX:
        return " ".join(map(_for_posix, words))
    if shell is Shell.CMD:
        return " ".join(map(_for_cmd, words))
    line = " ".join(_for_powershell(word, legacy=shell is Shell.POWERSHELL) for word in words)
    return f"& {line}" if line.startswith(("'", '"')) else line  # a string alone would only be printed


def _for_posix(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    plain = (chr(b) if 32 <= b < 127 and b not in b"'\\!" else f"\\{b:03o}" for b in os.fsencode(word))
    return f"$'{''.join(plain)}'"


def _for_cmd(word: str) -> str:
    if re.fullmatch(r"[\w./\\:{}*?+@-]+", word):
        return word
    # Quotes do not stop cmd from expanding %NAME%, and a caret works only outside them. A doubled quote
    # keeps cmd inside the quotes, which \" would not. No line of cmd can hold a control character.
    parts = (re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", part) for part in printable(word).split("%"))
    return "^%".join(f'"{part}"' for part in parts)


def _for_powershell(word: str, *, legacy: bool) -> str:
    # PowerShell cuts a bare -a.b or -a:b in two.
    if re.fullmatch(r"-[\w-]*|[\w./\\][\w./\\:-]*", word):
        return word
    if legacy:  # it hands a program the text as it is, in quotes if there is a space
        word = re.sub(r'(\\*)"', r'\1\1\\"', word) or '""'
        if re.search(r"\s", word):
            word = re.sub(r"(\\+)\Z", r"\1\1", word)
    if word.isprintable():
        return "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", word) + "'"
    escaped = re.sub('[`$"“”„]', r"`\g<0>", word)
    return '"' + "".join(c if c.isprintable() else f"$([char]{ord(c)})" for c in escaped) + '"'
