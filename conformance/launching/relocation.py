"""The user's command, made to work in another working folder."""

# The tests of os.path never raise, whatever a word holds.
# ruff: noqa: PTH100, PTH110, PTH112, PTH117, PTH119, PTH120, PTH122

import os
import re
from collections.abc import Sequence
from itertools import pairwise

from lakit.codec import quoted

_SEARCH_PATHS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "CLASSPATH")
_PROJECT_VERBS = {"run", "exec", "start"}
"""As in `cargo run` and `npm start`, which look for their project in the working folder."""
_PROJECT_TOOLS = {"make", "just", "npx", "gradle", "gradlew", "mvn"}


def why_not_movable(command: Sequence[str]) -> str:
    """Empty if `moved` gives a command that means the same in any folder."""
    program = os.path.splitext(os.path.basename(command[0]))[0]
    if program in _PROJECT_TOOLS or _PROJECT_VERBS & set(command[1:2]):
        return f"{quoted(program)} looks for its project in the working folder"
    if program == "java" and not {"-jar", "-cp", "-classpath", "--class-path"} & set(command):
        return "java looks for classes in the working folder"
    for before, word, after in zip(command, command[1:], moved(command)[1:], strict=False):
        pieces = re.split(r"""[\s:;,=@"']""", word)
        if (
            before != "-m"
            and word == after
            and not os.path.isabs(word)
            and any(map(_is_relative_path, pieces))
        ):
            return f"lakit cannot tell whether {quoted(word)} holds a relative path; write it in full"
    return ""


def moved(command: Sequence[str]) -> list[str]:
    """With each relative path made absolute, also one in `--option=path`."""
    words = [os.path.abspath(command[0]) if os.path.dirname(command[0]) else command[0]]
    for before, word in pairwise(command):
        option, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
        # The bare name of a folder may as well be a subcommand or a module.
        is_name = os.path.isdir(value) and value.replace("-", "_").isidentifier()
        is_value = bool(option) or before.startswith("-")
        is_path = before != "-m" and _is_relative_path(value) and (is_value or not is_name)
        words.append(option + equals + os.path.abspath(value) if is_path else word)
    return words


def moved_environment(command: Sequence[str]) -> dict[str, str]:
    """The search paths with absolute entries, and our folder where Python would have put it."""
    paths = {name: os.environ[name].split(os.pathsep) for name in _SEARCH_PATHS if os.environ.get(name)}
    if {"-m", "-c"} & set(command):
        paths["PYTHONPATH"] = [os.curdir, *paths.get("PYTHONPATH", ())]
    return {name: os.pathsep.join(map(os.path.abspath, entries)) for name, entries in paths.items()}


def _is_relative_path(text: str) -> bool:
    """Of something that exists, or that could be created in a folder which does."""
    return not os.path.isabs(text) and (os.path.exists(text) or os.path.exists(os.path.dirname(text)))
