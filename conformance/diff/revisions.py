"""An export that an earlier lakit wrote, as this one would write it.

What lakit has since learnt about a stock release is no change of the user's protocol. So wherever a stored
export agrees with what lakit then said about its base release, it gets what lakit says now.
"""

import json
from importlib.resources import files
from typing import Any

from lakit.codec import RELEASES
from lakit.codec.describe.export import Export, describe

_ABSENT = object()


def corrected(export: Export) -> Export:
    base = str(export["release"].get("base"))
    if "revision" in export or base not in RELEASES:
        return export
    then = json.loads(files(__package__).joinpath("revision-1.json").read_bytes())[base]
    merged: Export = _merged(export, then, describe(RELEASES[base]))
    return merged


def _merged(own: Any, then: Any, now: Any) -> Any:
    if own == then:
        return now
    if not all(isinstance(node, dict) for node in (own, then, now)):
        return own
    members = {key: _merged(*(node.get(key, _ABSENT) for node in (own, then, now))) for key in own | now}
    return {key: value for key, value in members.items() if value is not _ABSENT}
