"""Whether a game can be trained, and the state that its run starts from. No torch."""

import importlib.util
import logging
import sys
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice

from lakit.codec import Config, FitError, Limits, ProtocolError, parse_snapshot
from lakit.codec.config import standard_config
from lakit.codec.keys import write_object
from lakit.codec.releases import UE_5_8
from lakit.codec.schemas import actions, observations
from lakit.codec.schemas.elements import schema_differences
from lakit.codec.snapshot.layers import non_finite_weights, structure_difference
from lakit.codec.text import hash_text, printable, quoted
from lakit.codec.words import ROLES
from lakit.reference_trainer.checkpoint import Checkpoint
from lakit.reference_trainer.options import Options
from lakit.reference_trainer.results import SetupError
from lakit.transport import Run

log = logging.getLogger("lakit.train")

_LARGEST_BATCH = 1 << 24
_MOST_CHANGES_NAMED = 20
_INIT_FROM = "--init-from starts a new run from its weights"


def check_overrides(overrides: Mapping[str, object]) -> None:
    """Find a mistake now, although only the game will tell which method the settings are for."""
    configs = [
        standard_config(observations.Null(), actions.Null(), [0] * len(roles), method=method, release=UE_5_8)
        for method, roles in ROLES.items()
    ]
    problems = []
    for config in sorted(configs, key=lambda c: len(overrides.keys() - write_object(c.settings).keys())):
        try:
            return _check_batches(config.with_settings(overrides))
        except ProtocolError as error:
            problems.append(error)
    raise SetupError(f"cannot change the settings: {problems[0]}")


def check_learner(options: Options, resumed: Checkpoint | None) -> None:
    """As far as that goes without importing it, which would load torch before the trainer listens."""
    if options.learner:
        module, _, name = options.learner.partition(":")
        if not all(part.isidentifier() for part in (*module.split("."), *name.split("."))):
            raise SetupError(f"the learner must be named as module:NAME, not {quoted(options.learner)}")
        if (package := module.partition(".")[0]) not in sys.modules and not importlib.util.find_spec(package):
            raise SetupError(f"cannot load the learner {options.learner}: there is no module {package}")
    elif resumed and resumed.learner and not options.preset:
        raise SetupError(
            f"this run used --learner {printable(resumed.learner)}; "
            "name it again, or choose a --preset to go on with PPO"
        )


def check_game(run: Run, limits: Limits, overrides: Mapping[str, object], resumed: Checkpoint | None) -> None:
    """Raises ProtocolError to refuse it. Its config and networks are known to fit each other."""
    if resumed and resumed.config.method is not run.config.method:
        raise FitError(f"the game asks for {run.config.method}; the checkpoint is of {resumed.config.method}")
    _check_batches(config := run.config.with_settings(overrides))
    if config.model != run.config.model:
        raise ProtocolError("the shape of the networks is the game's to decide, and --set cannot change it")
    for role, data in zip(run.config.roles, run.snapshots, strict=True):
        if paths := non_finite_weights(parse_snapshot(data, limits)):
            raise ProtocolError(f"the game's {role} has weights that are not finite", path=paths[0])
    if resumed:
        _check_resumable(Checkpoint(run.config, run.snapshots, limits=limits), resumed)


def starting_state(
    run: Run, limits: Limits, overrides: Mapping[str, object], resumed: Checkpoint | None
) -> Checkpoint:
    """A resumed run follows the game's present settings, so that they can be changed along the way."""
    config = run.config.with_settings(overrides)
    if resumed is None:
        return Checkpoint(config, run.snapshots, overrides=overrides, limits=limits)
    absent = resumed.config.release.config.absent_keys
    before, now = write_object(resumed.config.settings, absent), write_object(config.settings, absent)
    for key in before:
        if before[key] != now[key]:
            log.info("%s is now %g; the checkpoint had %g", key, now[key], before[key])
    return replace(resumed, config=config, overrides=overrides, limits=limits)


def _check_batches(config: Config) -> None:
    for key, value in write_object(config.settings).items():
        if key.endswith("BatchSize") and value > _LARGEST_BATCH:
            raise ProtocolError(f"{key} is {value}, but must be at most {_LARGEST_BATCH}")


def _check_resumable(game: Checkpoint, resumed: Checkpoint) -> None:
    for kind, new, old in (
        ("observations", game.config.observation_schema, resumed.config.observation_schema),
        ("actions", game.config.action_schema, resumed.config.action_schema),
    ):
        if changes := list(islice(schema_differences(old, new), _MOST_CHANGES_NAMED)):
            raise FitError(
                f"the game's {kind} are not those of the checkpoint: {'; '.join(changes)}; {_INIT_FROM}"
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
