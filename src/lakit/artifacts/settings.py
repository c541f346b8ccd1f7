"""A settings file: the options of `lakit train` by their names, and the game's settings in a table."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from lakit.codec import Config, ProtocolError
from lakit.codec.keys import write_object
from lakit.codec.text import quoted
from lakit.files import read_file

FORMAT = 1
NAMES = ("settings.toml", "lakit-settings.toml")
"""The second is for a folder in which the user has a settings.toml of their own."""
GAME_TABLE = "set"
HEADER = b"# Written by lakit, again at every start. `lakit train --settings` reads a copy of it.\n"

_LARGEST = 1 << 20


def read_settings(path: Path) -> dict[str, Any]:
    """Raises FileError or ProtocolError."""
    try:
        document = tomllib.loads(read_file(path, _LARGEST).decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ProtocolError(f"{path} is not UTF-8 text, as TOML has to be; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        hint = "; put a Windows path in 'single quotes'" * (
            "Unescaped" in str(error) or "hex value" in str(error)
        )
        raise ProtocolError(f"{path} is not TOML: {error}{hint}") from None
    if (found := document.pop("format", FORMAT)) != FORMAT:
        raise ProtocolError(f"{path} has format {quoted(found)}, and this lakit reads format {FORMAT}")
    return document


def saved_settings(folder: Path) -> Path | None:
    """The file that a run wrote there."""
    for path in (folder / name for name in NAMES):
        if path.is_file():
            with path.open("rb") as file:
                if HEADER.strip() in file.readline(2 * len(HEADER)):
                    return path
    return None


def game_settings(config: Config) -> dict[str, Any]:
    """Those that its release has. A float gets the shortest digits of the engine's 32-bit number."""
    written = write_object(config.settings, config.absent_keys) | {"Device": config.options.device}
    return {k: float(str(np.float32(v))) if isinstance(v, float) else v for k, v in written.items()}


def build_settings(options: Mapping[str, object], config: Config) -> bytes:
    document = {"format": FORMAT, **options, GAME_TABLE: game_settings(config)}
    return HEADER + tomli_w.dumps(document).encode(errors="replace")
