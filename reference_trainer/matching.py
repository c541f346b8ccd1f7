"""Which of several stored runs is a team's own, in whichever order the teams begin."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from lakit.codec import Config
from lakit.transport.admission import asset_names, name_number, subject


class Identity(NamedTuple):
    """What tells a team from others. It can be written into a file's name, since no part is a game's text."""

    assets: str
    """A digest of the networks' names, without generated numbers."""
    subject: str
    """A digest of the method and the schemas."""
    number: int
    """That of a generated name. It changes from Play to Play, but the teams keep their order."""
    first_id: int = 0
    """It orders teams that share a communicator and have the same names. A stored run has none."""

    @classmethod
    def of(cls, config: Config, first_id: int = 0) -> "Identity":
        return cls(_digest(asset_names(config)), _digest(subject(config)), name_number(config), first_id)

    def is_like(self, other: "Identity") -> bool:
        return (self.assets, self.subject) == (other.assets, other.subject)

    def is_same(self, other: "Identity") -> bool:
        return self.is_like(other) and self.number == other.number


def is_plain_case(team: Identity, runs: Mapping[Path, Identity]) -> bool:
    """Whether the team's run is known, whatever other teams are about to begin."""
    alike = [run for run in runs.values() if run.is_like(team)]
    return not runs or (len(alike) == 1 and alike[0].is_same(team))


def own_run(team: Identity, teams: Sequence[Identity], runs: Mapping[Path, Identity]) -> Path | None:
    """The run with the team's names and schemas, or else one with its names that no other team matches.

    `teams` are all those that are looking for their runs, `team` included.
    """
    if any(map(team.is_like, runs.values())):
        return _by_order(team, teams, runs, team.is_like)
    changed = [each for each in teams if not any(map(each.is_like, runs.values()))]
    left = {path: run for path, run in runs.items() if not any(map(run.is_like, teams))}
    return _by_order(team, changed, left, lambda other: other.assets == team.assets)


def _by_order(
    team: Identity, teams: Sequence[Identity], runs: Mapping[Path, Identity], fits: Callable[[Identity], bool]
) -> Path | None:
    rivals = sorted(filter(fits, teams), key=lambda rival: (rival.number, rival.first_id))
    paths = sorted((path for path in runs if fits(runs[path])), key=lambda path: runs[path].number)
    if len(rivals) != len(paths):  # the order alone cannot tell which is missing, so equal numbers go first
        both = {rival.number for rival in rivals} & {runs[path].number for path in paths}
        wanted = {team.number} if team.number in both else None
        rivals = [r for r in rivals if (r.number in wanted if wanted else r.number not in both)]
        paths = [p for p in paths if (runs[p].number in wanted if wanted else runs[p].number not in both)]
    return dict(zip(rivals, paths, strict=False)).get(team)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]
