"""Windows' default limit on the length of a path, enforced on any system by an audit hook.

Use `with windows_path_limit() as refused:` in this process, or run `[*LAKIT, "train", ...]` as a child.
"""

import contextlib
import errno
import os
import sys

LONGEST_FILE = 259
LONGEST_FOLDER = 247  # CreateDirectory leaves room for an 8.3 name

LAKIT = (sys.executable, __file__)
"""The `lakit` command, under the limit."""

# How many of each event's first arguments are paths.
_PATH_COUNTS = {"os.rename": 2, "os.link": 2, "shutil.copyfile": 2} | dict.fromkeys(
    ("open", "os.mkdir", "os.remove", "os.rmdir", "os.listdir", "os.scandir", "os.chmod", "sqlite3.connect"),
    1,
)
_active = []  # a hook cannot be removed, so it acts only while this holds a list of refused paths


def _refuse_long_paths(event, arguments):
    if not _active or event not in _PATH_COUNTS:
        return
    for argument in arguments[: _PATH_COUNTS[event]]:
        if isinstance(argument, str | bytes | os.PathLike):
            path = os.path.abspath(os.fsdecode(argument))  # noqa: PTH100
            if len(path) > (LONGEST_FOLDER if event == "os.mkdir" else LONGEST_FILE):
                _active[-1].append(path)
                raise OSError(errno.ENAMETOOLONG, "The filename or extension is too long", path)


sys.addaudithook(_refuse_long_paths)


@contextlib.contextmanager
def windows_path_limit():
    """Yields the list of refused paths, which shows a refusal that the code under test has swallowed."""
    _active.append(refused := [])
    try:
        yield refused
    finally:
        _active.pop()


def folder_of_length(parent, length):
    """A new folder inside `parent` whose absolute path has exactly `length` characters."""
    folder = parent / ("p" * (length - len(str(parent)) - 1))
    assert len(str(folder)) == length, f"{parent} is already too long"
    folder.mkdir()
    return folder


if __name__ == "__main__":
    del sys.path[0]  # the test packages there have the names of lakit's source folders
    from lakit.cli import main

    with windows_path_limit():
        main()
