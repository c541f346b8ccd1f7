"""Where each team's run starts from, and where it is written. No torch.

A sole team writes to the output folder itself. Beside others, each has a subfolder, `team-1` and so on.
With `--continue`, the teams may be those of several trainers. Each then holds a lock file for each of its
teams, named by the team's `Identity`, and they choose their folders one at a time.
"""

import contextlib
import hashlib
import itertools
import json
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from lakit.artifacts.runs import FILE_NAME, checkpoint_file, read_saved_run, team_folder, team_folders
from lakit.codec import Config
from lakit.codec.text import quoted
from lakit.reference_trainer.folder import RUNS, Lock, OutputFolder, new_folder, writing_to
from lakit.reference_trainer.options import Options
from lakit.reference_trainer.origin import Origin
from lakit.reference_trainer.results import SetupError
from lakit.transport import Team
from lakit.transport.roster import asset_names, name_number, subject

log = logging.getLogger("lakit.train")

_CLAIM = re.compile(r"\.lakit-(\w{8})-(\w{8})-([0-9]+)-([0-9]+)")
_TURN_S = 60.0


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


def _is_run_certain(team: Identity, runs: Mapping[Path, Identity]) -> bool:
    """Whether the team's run is known, whatever other teams are about to begin."""
    alike = [run for run in runs.values() if run.is_like(team)]
    return not runs or (len(alike) == 1 and alike[0].is_same(team))


def _own_run(team: Identity, teams: Sequence[Identity], runs: Mapping[Path, Identity]) -> Path | None:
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
        numbers = {each.number for each in (*rivals, *runs.values())}
        wanted = {team.number} if team.number in both else numbers - both
        rivals = [rival for rival in rivals if rival.number in wanted]
        paths = [path for path in paths if runs[path].number in wanted]
    return dict(zip(rivals, paths, strict=False)).get(team)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


class UndecidedError(Exception):
    """The team's run depends on which other teams begin with it."""


class Places:
    """After `open`, `claim` each team that joins. Then, in one `turn`, ask for its origin and its folder."""

    def __init__(self, options: Options) -> None:
        """Reads every run that a team could start from, so that a mistake is found before any game comes."""
        if options.resume:
            from lakit.artifacts.loading import find_run  # only now, or every launch would pay for the import

            found = find_run(Path(options.resume), options.session.limits, log.info)
            options = replace(options, resume=found)
        self._options = options
        self._is_shared = options.continue_run and not options.rank
        """Whether other trainers may have their teams in the output folder too."""
        self._claims: dict[Team, tuple[Identity, Lock | None]] = {}
        self._folders: dict[Team, OutputFolder] = {}
        self._taken: set[Path] = set()
        """The checkpoints that are one team's own, and that a team of this trainer has started from."""
        self._root: OutputFolder | None = None
        """The output folder itself, while this trainer owns it."""
        self._is_new = False
        resumed = next(filter(None, self._resumable()), [])
        sources: Sequence[Path | None] = team_folders(options.init_from)
        self.origins = [Origin(options, run) for run in resumed] or [
            Origin(replace(options, init_from=source)) for source in sources or [options.init_from]
        ]

    def open(self, base: Path | None, task: str) -> None:
        """Without `--output` or `--resume`, a new folder is made under `base`. Raises SetupError."""
        options = self._options
        chosen = options.output or (options.resume and _output_of(Path(options.resume)))
        if chosen:
            self.path = options.own_folder(Path(chosen)).absolute()
        else:
            with writing_to(base or Path()):
                self.path = new_folder(base or Path(), task).absolute()
        self._is_new = not (chosen and os.path.lexists(self.path))
        self._turn = Lock(self.path / ".lakit-turn")
        with self.turn():
            if not self._is_shared:
                self._root = self._open(self.path)
                if self._other_claims():
                    raise self._in_use("other trainers")
            elif not self._is_root_locked():
                self._open(self.path).close()  # which checks and mends what is there

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Keeps the folder's other trainers from choosing their places meanwhile."""
        if not self._is_shared:
            yield
            return
        with writing_to(self.path):
            self._turn.hold(_TURN_S)
        try:
            yield
        finally:
            self._turn.release(remove=False)

    def claim(self, team: Team) -> None:
        """Let other trainers know of this team. Raises SetupError if one of them trains it already."""
        identity = Identity.of(team.run.config, team.first_id)
        lock = Lock(self.path / "-".join([".lakit", *map(str, identity)])) if self._is_shared else None
        if lock and identity not in (claimed for claimed, _ in self._claims.values()):
            with self.turn(), writing_to(self.path):
                if lock.is_taken():
                    raise self._in_use(f"another trainer for the same policy, {quoted(team.name)}")
                lock.hold()
        self._claims[team] = identity, lock

    def give_up(self, team: Team) -> None:
        if lock := self._claims.pop(team)[1]:
            lock.release()

    def origin_of(self, team: Team, *, is_settled: bool) -> Origin:
        """Raises UndecidedError if that depends on other teams, until it `is_settled` which there are."""
        options, sources = self._options, team_folders(self._options.init_from)
        for runs in self._resumable():
            if run := self._match(team, runs, is_settled):
                return Origin(options, run)
        source = self._match(team, sources, is_settled) if sources else options.init_from
        if not source and (options.resume or sources or (self._is_shared and _runs_at(self.path))):
            log.info("no earlier run is that of %s, so it starts with its own networks", quoted(team.name))
        return Origin(replace(options, init_from=source))

    def folder_of(self, team: Team, origin: Origin) -> OutputFolder:
        run = origin.file if origin.resumed else None
        if run and run.parent.absolute() in team_folders(self.path):
            folder = self._open(run.parent.absolute())
        elif (run and self._is_in_place(run)) or self._is_root_free():
            folder = self._root = self._root or self._open(self.path)
        else:
            is_root_used = (self.path / FILE_NAME).exists() or self._is_root_locked()
            folder = self._open(self._free_folder(2 if is_root_used else 1))  # that run will be team-1
        if origin.file and (run or team_folders(self._options.init_from)):
            self._taken.add(origin.file)
        self._folders[team] = folder
        return folder

    def better_place(self, team: Team) -> Path | None:
        """The subfolder that the team's run should move to, once it is no longer the only one."""
        is_at_root = self._folders[team].path == self.path
        has_company = len(self._folders) > 1 or (self._is_shared and team_folders(self.path))
        return self._free_folder(1) if is_at_root and has_company else None

    def has_other_trainers(self) -> bool:
        return self._is_shared and bool(self._claim_files())

    def close(self) -> None:
        for folder in {*self._folders.values(), *filter(None, [self._root])}:
            folder.close()
        for team in list(self._claims):
            self.give_up(team)
        if self._is_shared and not self._other_claims():
            self._turn.is_taken()  # which removes its file
        if self._is_new:
            with contextlib.suppress(OSError):  # unless the folder is empty
                self.path.rmdir()
                if self.path.parent.name == RUNS:
                    self.path.parent.rmdir()

    def _resumable(self) -> Iterator[list[Path]]:
        """The runs in the folder that is continued, and then those that `--resume` names."""
        options = self._options
        if options.continue_run:
            if not options.output:
                raise SetupError("--continue needs --output, the folder that holds the run")
            yield _runs_at(Path(options.output))
        if options.resume:
            named = Path(options.resume)
            folder, output = checkpoint_file(named).parent, _output_of(named)
            if folder != output:  # one team's checkpoint, and the others' latest
                yield [named if team == folder else team for team in team_folders(output)]
            else:  # a run that is missing at the start is an error, which reading it will give
                yield _runs_at(named) or ([] if self._folders else [named])

    def _match(self, team: Team, paths: Sequence[Path], is_settled: bool) -> Path | None:
        """Which of these stored runs is the team's, if any."""
        own = self._claims[team][0]
        others = self._other_claims()
        is_sole = len(self._claims) == 1 and not others
        written = {folder.path for folder in self._folders.values()}
        runs = {}
        for path in paths:
            if checkpoint_file(path) in self._taken or path.absolute() in written:
                continue
            identity = Identity.of(read_saved_run(path, self._options.session.limits).config)
            if not (self._is_shared and self._is_in_place(path) and Lock.of_folder(path).is_taken()):
                runs[path] = identity
            elif owner := next(filter(identity.is_same, others), None):
                others.remove(owner)
            elif identity.is_same(own):
                raise self._in_use(f"another trainer for the same policy, {quoted(team.name)}")
        if not _is_run_certain(own, runs):
            if not is_settled:
                raise UndecidedError
            # A sole team is that of a sole run, or of the one that was named, even if renamed or changed.
            named = [path for path in runs if path == self._options.resume and _output_of(path) != path]
            if is_sole and (named or len(paths) == 1):
                return (named or paths)[0]
        looking = [identity for each, (identity, _) in self._claims.items() if each not in self._folders]
        return _own_run(own, [*looking, *others], runs)

    def _other_claims(self) -> list[Identity]:
        """The teams that other trainers are serving in this folder."""
        return [claim for path, claim in self._claim_files().items() if Lock(path).is_taken()]

    def _claim_files(self) -> dict[Path, Identity]:
        """The other trainers' lock files, which a killed trainer may have left."""
        ours = [identity for identity, lock in self._claims.values() if lock]
        found = ((path, _CLAIM.fullmatch(path.name)) for path in self.path.glob(".lakit-*-*"))
        claims = {path: Identity(m[1], m[2], int(m[3]), int(m[4])) for path, m in found if m}
        return {path: claim for path, claim in claims.items() if claim not in ours}

    def _is_in_place(self, run: Path) -> bool:
        folder = checkpoint_file(run).parent.absolute()
        return bool(self._options.rank) or folder == self.path or folder in team_folders(self.path)

    def _is_root_free(self) -> bool:
        """Whether a new run may have the output folder itself, and set aside what is there."""
        keeps_runs = any(map(self._is_in_place, itertools.chain(*self._resumable())))
        return not (self._folders or keeps_runs or self._is_root_locked())

    def _is_root_locked(self) -> bool:
        return self._root is None and Lock.of_folder(self.path).is_taken()

    def _free_folder(self, first: int) -> Path:
        used = {*team_folders(self.path), *(folder.path for folder in self._folders.values())}
        return next(path for n in itertools.count(first) if (path := team_folder(self.path, n)) not in used)

    def _open(self, folder: Path) -> OutputFolder:
        return OutputFolder(folder, self._options.session.limits, self._options.keep)

    def _in_use(self, user: str) -> SetupError:
        return SetupError(f"cannot write to the output folder {self.path}: it is in use by {user}")


def _runs_at(path: Path) -> list[Path]:
    own = [path] if os.path.lexists(checkpoint_file(path)) else []
    return own + team_folders(path)


def _output_of(run: Path) -> Path:
    """The output folder that a run or a checkpoint is in, which for a team's is that of all the teams."""
    folder = checkpoint_file(run).parent
    return folder.parent if folder in team_folders(folder.parent) else folder
