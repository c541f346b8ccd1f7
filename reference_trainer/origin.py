"""What a run starts from, and whether a game can be trained from there. No torch."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from lakit.artifacts.runs import FILE_NAME, checkpoint_file, team_folders
from lakit.artifacts.settings import (
    GAME_TABLE,
    MLFLOW_KEY,
    game_settings,
    read_settings,
    saved_settings,
    without_secrets,
)
from lakit.codec import Config, FitError, Limits, Method, ProtocolError
from lakit.codec.config import standard_config
from lakit.codec.keys import write_object
from lakit.codec.releases import UE_5_8
from lakit.codec.schemas import actions, observations
from lakit.codec.schemas.elements import changed_schema
from lakit.codec.snapshot.layers import non_finite_weights, structure_difference
from lakit.codec.text import hash_text, printable, quoted
from lakit.codec.words import ROLES
from lakit.files import blamed
from lakit.reference_trainer.checkpoint import DEFAULT_PRESET, PRESETS, Checkpoint, read_checkpoint
from lakit.reference_trainer.options import Options
from lakit.reference_trainer.results import SetupError
from lakit.reference_trainer.transfer import carry_over, carry_over_snapshots
from lakit.transport import Run
from lakit.transport.roster import asset_names

log = logging.getLogger("lakit.train")

_LARGEST_BATCH = 1 << 24
_MOST_CHANGES_NAMED = 20


class Origin:
    """The user's choices, joined with the run that is resumed or whose weights are taken.

    It is made before the trainer listens, so that a mistake is found before any game comes. Of two values
    for one setting the later counts: the game's, the checkpoint's `--set`, an edit to the run's
    settings.toml, and the present options.
    """

    def __init__(self, options: Options, resume: Path | None = None) -> None:
        self.options, self._limits = options, options.session.limits
        self.file: Path | None = None
        """The checkpoint that the run starts from."""
        self.resumed: Checkpoint | None = None
        self.notes: list[str] = []
        """What to tell the user at the start."""
        self.changes: list[str] = []
        """After `admit`, how the game differs from the one of the earlier run."""
        self.mlflow_address = ""
        """After `admit`, the MLflowTrackingUri to use, with its password. Empty for MLflow's default."""
        self.demonstrations = [Path(path).resolve() for path in options.demonstrations]
        self._carry_over: Callable[[Checkpoint], tuple[Checkpoint, list[str]]] | None = None
        self._overrides: dict[str, object] = {}
        self._earlier: dict[str, Any] = {"preset": DEFAULT_PRESET, "normalize": False, "self-play": False}
        """The options that hold unless they are given now, by their names in settings.toml."""
        if resume:
            self._resume(resume)
        elif options.init_from:
            self._take_weights(Path(options.init_from))
        self._overrides |= options.settings
        _check_overrides(self._overrides)
        _check_learner(options, self.resumed)
        self.self_play: bool = options.self_play or self._earlier["self-play"]
        self.is_trained = bool(self.resumed.updates if self.resumed else self._carry_over)

    def is_in(self, folder: Path) -> bool:
        """Whether the run continues the one in `folder` from its latest checkpoint."""
        if not (self.resumed and self.file):
            return False
        own = self.options.own_folder(self.file.parent) / self.file.name
        return own.resolve() == (folder / FILE_NAME).resolve()

    def admit(self, game: Run, *, trust_game: bool) -> Checkpoint:
        """The state to train from, which holds no password. Raises ProtocolError to refuse the game.

        The game's config and networks are known to fit each other.
        """
        options, state = self.options, Checkpoint(game.config, game.snapshots, limits=self._limits)
        if self.resumed:
            _check_resumable(state, self.resumed)
        _check_batches(config := game.config.with_settings(self._overrides))
        if config.model != game.config.model:
            raise ProtocolError(
                "the shape of the networks is the game's to decide, and --set cannot change it"
            )
        self.mlflow_address = self._choose_mlflow_address(game.config, trust_game)
        public = {MLFLOW_KEY: without_secrets(self.mlflow_address)}
        state = replace(
            self.resumed or state,
            # Narrowed to the engine's 32 bits, as they are stored, so that settings.toml repeats the run.
            config=config.with_settings(write_object(config.settings) | public),
            overrides={key: public.get(key, value) for key, value in self._overrides.items()},
            preset=options.preset or self._earlier["preset"],
            normalize=options.normalize or self._earlier["normalize"],
            learner=options.learner or "",
            self_play=self.self_play and config.method is Method.PPO,
        )
        if self.resumed:
            self.changes = list(_changes(self.resumed, state))
        elif self._carry_over:
            state, carried = self._carry_over(state)
            self.changes = [f"from {options.init_from}, {note}" for note in carried]
        return state

    def recorded_options(self, state: Checkpoint) -> dict[str, object]:
        """The options for settings.toml, as they really apply."""
        recorded = {**self.options.recorded, "normalize": state.normalize, "self-play": state.self_play}
        recorded["demonstrations"] = list(map(str, self.demonstrations)) or None
        if not state.learner:
            recorded["preset"] = state.preset
        if self.resumed:  # the run's first weights came from wherever its first start took them
            recorded["init-from"] = self._earlier.get("init-from")
        return {name: value for name, value in recorded.items() if value is not None}

    def _choose_mlflow_address(self, config: Config, trust_game: bool) -> str:
        games = config.options.mlflow_tracking_uri
        if MLFLOW_KEY in self._overrides:
            chosen = str(self._overrides[MLFLOW_KEY])
            # A stored address has lost its password, which the game or the environment may still have.
            others = (os.environ.get("MLFLOW_TRACKING_URI", ""), games)
            return next((other for other in others if other != without_secrets(other) == chosen), chosen)
        if trust_game or self.options.allow_remote_mlflow:
            return games
        if games and config.with_settings(self._overrides).options.use_mlflow:
            log.warning(
                "the game's MLflowTrackingUri is ignored, since games on other machines can connect; "
                "--allow-remote-mlflow uses it"
            )
        return ""

    def _take_weights(self, path: Path) -> None:
        """`path` is that of `--init-from`. A checkpoint has more to give than its networks."""
        from lakit.artifacts.kinds import identify  # only now, since every launch would pay for the import
        from lakit.artifacts.loading import load_networks

        paths = [path] if os.path.lexists(path) else list(map(Path, str(path).split(os.pathsep)))
        with blamed("read", paths[0]):
            is_run = len(paths) == 1 and identify(path, self._limits) in ("run", "checkpoint")
        if not is_run:
            found = load_networks(paths, self._limits, log.info)
            self._carry_over = partial(carry_over_snapshots, found.by_role, found.config)
            return
        self.file = checkpoint_file(path)
        source = read_checkpoint(self.file, self._limits)
        self._carry_over = partial(carry_over, source)
        # No preset had any part in a run of cloning, or of a user's learner.
        if source.config.method is Method.PPO and not source.learner:
            self._earlier["preset"] = source.preset

    def _resume(self, run: Path) -> None:
        options = self.options
        self.file = file = checkpoint_file(run)
        self.resumed = resumed = read_checkpoint(file, self._limits)
        self._overrides |= resumed.overrides
        self._earlier = {
            "preset": resumed.preset,
            "normalize": resumed.normalize,
            "self-play": resumed.self_play,
        }
        if path := saved_settings(file.parent):
            output = options.output
            if not output or run in team_folders(output):
                output = file.parent
            if self.is_in(options.own_folder(Path(output))):
                self._take_edits(path, resumed)
            self.demonstrations = self.demonstrations or _saved_demonstrations(path)
        self.notes.append(f"resuming from update {resumed.updates} of {file}")
        for flag, given in (("--init-from", options.init_from), ("--resume", options.resume)):
            if given and Path(given).resolve() not in (file.resolve(), *file.resolve().parents[:2]):
                self.notes.append(f"the run in {file.parent} goes on, so {flag} {given} is not used")

    def _take_edits(self, path: Path, resumed: Checkpoint) -> None:
        """A setting in the run's settings.toml that differs from its checkpoint's has been edited."""
        saved = self._earlier = self._earlier | read_settings(path)
        if saved["preset"] not in PRESETS:
            raise SetupError(
                f"{path}: preset is {quoted(saved['preset'])}, but must be {' or '.join(PRESETS)}"
            )
        for flag in ("normalize", "self-play"):
            if not isinstance(saved[flag], bool):
                raise SetupError(f"{path}: {flag} is {quoted(saved[flag])}, but must be true or false")
        if not isinstance(table := saved.get(GAME_TABLE, {}), dict):
            raise SetupError(f"{path}: {GAME_TABLE} must be a table of the game's settings")
        stored = game_settings(resumed.config.with_settings(resumed.overrides), also=table)
        edits = {key: value for key, value in table.items() if value != stored.get(key)}
        try:
            resumed.config.with_settings(edits)
        except ProtocolError as error:
            raise SetupError(f"{path}: {error}") from None
        self._overrides |= edits


def check_weights(game: Run, limits: Limits) -> None:
    """Raises ProtocolError to refuse the game, so that weights that are not finite are never sent back."""
    for role, network in Checkpoint(game.config, game.snapshots, limits=limits).networks.items():
        if paths := non_finite_weights(network):
            raise ProtocolError(f"the game's {role} has weights that are not finite", path=paths[0])


def blank_config(method: Method) -> Config:
    """A config with every setting of `method` and no game, on which `--set` values can be tried."""
    sizes = [0] * len(ROLES[method])
    return standard_config(observations.Null(), actions.Null(), sizes, method=method, release=UE_5_8)


def _check_overrides(overrides: Mapping[str, object]) -> None:
    """Raises SetupError unless the `--set` values suit some method. Only the game will tell which."""
    configs, problems = map(blank_config, ROLES), []
    for config in sorted(configs, key=lambda c: len(overrides.keys() - write_object(c.settings).keys())):
        try:
            return _check_batches(config.with_settings(overrides))
        except ProtocolError as error:
            problems.append(error)
    raise SetupError(f"cannot change the settings: {problems[0]}")


def _check_learner(options: Options, resumed: Checkpoint | None) -> None:
    if options.learner:
        module, _, name = options.learner.partition(":")
        if not all(part.isidentifier() for part in (*module.split("."), *name.split("."))):
            raise SetupError(f"the learner must be named as module:NAME, not {quoted(options.learner)}")
    elif resumed and resumed.learner and not options.preset:
        raise SetupError(
            f"this run used --learner {printable(resumed.learner)}; "
            "name it again, or choose a --preset to go on with PPO"
        )


def _saved_demonstrations(path: Path) -> list[Path]:
    """The recordings that the settings file at `path` names."""
    saved = read_settings(path).get("demonstrations", [])
    paths = [path.parent / str(entry) for entry in (saved if isinstance(saved, list) else [saved])]
    if missing := next((entry for entry in paths if not os.path.lexists(entry)), None):
        raise SetupError(
            f"the run's recording {printable(str(missing))} is gone; "
            f"name its new place with --demonstrations, or remove it from {path}"
        )
    return paths


def _changes(resumed: Checkpoint, state: Checkpoint) -> Iterator[str]:
    """A resumed run follows the present settings, and the log says which of them are new."""
    if asset_names(resumed.config) != asset_names(state.config):
        old, new = (quoted(each.config.networks[0].name) for each in (resumed, state))
        yield f"the networks were renamed, or are another team's: {new} goes on with the run of {old}"
    before = {"the preset": resumed.preset, **game_settings(resumed.config)}
    now = {"the preset": state.preset, **game_settings(state.config, also=before)}
    for key, value in before.items():
        if now[key] != value:
            yield f"{key} is now {now[key]}; the checkpoint had {value}"
    if state.scales and state.preset == "standard" and state.config.method is Method.PPO:
        yield "the run goes on standardising, with or without --normalize, since its networks hold statistics"


def _check_batches(config: Config) -> None:
    for key, value in write_object(config.settings).items():
        if key.endswith("BatchSize") and value > _LARGEST_BATCH:
            raise ProtocolError(f"{key} is {value}, but must be at most {_LARGEST_BATCH}")


def _check_resumable(game: Checkpoint, resumed: Checkpoint) -> None:
    if resumed.config.method is not game.config.method:
        raise FitError(
            f"the game asks for {game.config.method}; the checkpoint is of {resumed.config.method}"
        )
    if changed := changed_schema(resumed.config, game.config, _MOST_CHANGES_NAMED):
        side, how = changed
        raise FitError(
            f"the game's {side} are not those of the checkpoint: {how}; "
            "--init-from starts a new run from its weights"
        )
    theirs = game.networks
    for role, ours in resumed.networks.items():
        if found := structure_difference(ours, theirs[role]):
            raise FitError(f"the game's {role} is not built like the checkpoint's: {found}")
        if theirs[role].compatibility_hash != ours.compatibility_hash:
            raise FitError(
                f"the game's {role} has the compatibility hash {hash_text(theirs[role].compatibility_hash)}; "
                f"the checkpoint's has {hash_text(ours.compatibility_hash)}"
            )
