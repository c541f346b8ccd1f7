"""A settings file: the options of `lakit train` by their names, and the game's settings in a table."""

import re
import tomllib
from collections.abc import Collection, Mapping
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
MLFLOW_KEY = "MLflowTrackingUri"
WINDOWS_PATH_ADVICE = "put a Windows path in 'single quotes'"
HEADER = b"# Written by lakit, again at every start. `lakit train --settings` reads a copy of it.\n"

_LARGEST = 1 << 20
# A database's password may hold a slash or an @, so after `user:` everything up to the last @ counts.
_CREDENTIALS = re.compile(r"(?<=://)[^/:@]*:.*@|(?<=://)[^/]*@|^[^/\\:]{2,}:(?!/).*@")
_SECRET_PARAMETER = re.compile("pass|pwd|secret|token|key|sig|auth|cred|odbc_connect", re.IGNORECASE)


def read_settings(path: Path) -> dict[str, Any]:
    """Raises FileError or ProtocolError."""
    try:
        document = tomllib.loads(read_file(path, _LARGEST).decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ProtocolError(f"{path} is not UTF-8 text, as TOML has to be; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        is_backslash = "Unescaped" in str(error) or "hex value" in str(error)  # tomllib has one error type
        hint = f"; {WINDOWS_PATH_ADVICE}" if is_backslash else ""
        raise ProtocolError(f"{path} is not TOML: {error}{hint}") from None
    if (found := document.pop("format", FORMAT)) != FORMAT:
        raise ProtocolError(f"{path} has format {quoted(found)}, and this lakit reads format {FORMAT}")
    return document


def saved_settings(folder: Path) -> Path | None:
    """The settings file that a run wrote into `folder`, known by its first line."""
    for path in (folder / name for name in NAMES):
        if path.is_file():
            with path.open("rb") as file:
                # A file that was saved as UTF-16 must be found too, so that it is refused and not ignored.
                if HEADER.strip() in file.readline(4 * len(HEADER)).replace(b"\0", b""):
                    return path
    return None


def without_secrets(address: str) -> str:
    """A URI without its user and password, and without parameters such as `token`."""
    place, _, query = _CREDENTIALS.sub("", address).partition("?")
    kept = "&".join(part for part in query.split("&") if not _SECRET_PARAMETER.search(part.partition("=")[0]))
    return f"{place}?{kept}" if kept else place


def game_settings(config: Config, also: Collection[str] = ()) -> dict[str, Any]:
    """The settings of the config's release and those in `also`, by their keys. Passwords are left out."""
    return shown_settings(config.settings, config.options, absent=config.absent_keys - set(also))


def shown_settings(*records: Any, absent: Collection[str] = ()) -> dict[str, Any]:
    """The values in a config's records of settings, by their keys, as a user may see and store them."""
    settings = {key: value for record in records for key, value in write_object(record, absent).items()}
    if MLFLOW_KEY in settings:
        settings[MLFLOW_KEY] = without_secrets(settings[MLFLOW_KEY])
    # The shortest digits of the engine's 32-bit number: 0.1, and not 0.10000000149.
    return {k: float(str(np.float32(v))) if isinstance(v, float) else v for k, v in settings.items()}


def build_settings(options: Mapping[str, object], config: Config, overrides: Collection[str] = ()) -> bytes:
    document = {"format": FORMAT, **options, GAME_TABLE: game_settings(config, also=overrides)}
    return HEADER + tomli_w.dumps(document).encode(errors="replace")
