"""A recorded game as another release or transport would send it, and what that would lose."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lakit.codec import (
    Config,
    Experience,
    Release,
    Scalar,
    Tensor,
    Transport,
)
from lakit.codec.config_json import config_document
from lakit.codec.keys import RunOptions, keys_of
from lakit.conformance.recording.recorded_game import RecordedGame


def losses(recorded: RecordedGame, release: Release, transport: Transport) -> list[str]:
    """What this release and transport cannot carry, by name. A version is made anew, so it is no loss."""
    lost = [*_buffer_losses(recorded, release, transport)]
    lost += dict.fromkeys(loss for game in recorded.games for loss in game.losses(release))
    if recorded.sends_networks_again and transport is not Transport.SOCKET:
        lost.append("the networks that the game sent again")
    return lost


def translate_experience(experience: Experience, config: Config) -> Experience:
    """`config` is the translated one. Modifiers of zeros mean none."""
    streams = config.replay_buffer(experience.buffer_id).action_modifiers
    if len(streams) == len(experience.action_modifiers):
        return experience
    zeros = tuple(np.zeros((experience.step_count, stream.width), np.float32) for stream in streams)
    return replace(experience, action_modifiers=zeros)


def restore_keys(document: dict[str, Any], recorded: Config, release: Release) -> None:
    """Give a config object that lakit has written the recorded keys that lakit does not know."""
    unknown = _missing(recorded.document, config_document(recorded))
    key = recorded.release.config.trainer_key
    trainer = unknown.pop(key, {}) if key else {k: unknown.pop(k) for k in list(unknown) if "Settings" in k}
    if release is not recorded.release:  # it has its own place for these
        for node in (unknown, trainer, *(value for value in trainer.values() if isinstance(value, dict))):
            for name in keys_of(RunOptions):
                node.pop(name, None)
    if "Networks" in document:
        _add(document, unknown)
    if "TrainerMethod" in (target := document.get(release.config.trainer_key or "", document)):
        _add(target, trainer)


def _missing(theirs: Mapping[Any, Any], ours: Mapping[Any, Any]) -> dict[Any, Any]:
    """The part of `theirs` that `ours` lacks. Inside a list, the keys are indices."""
    found = {}
    for key, value in theirs.items():
        if key not in ours:
            found[key] = value
        elif inner := _missing(_members(value), _members(ours[key])):
            found[key] = inner
    return found


def _add(node: Any, additions: Mapping[Any, Any]) -> None:
    members = _members(node)
    for key, value in additions.items():
        if key in members:
            _add(members[key], _members(value))
        elif isinstance(node, dict) and not any(isinstance(inner, int) for inner in _keys(value)):
            node[key] = value


def _keys(node: Any) -> list[Any]:
    return list(node) if isinstance(node, dict) else []


def _members(node: Any) -> Mapping[Any, Any]:
    return node if isinstance(node, dict) else dict(enumerate(node)) if isinstance(node, list) else {}


def _buffer_losses(recorded: RecordedGame, release: Release, transport: Transport) -> Iterator[str]:
    carried = {
        name
        for name, field in release.layout(Experience).fields.items()
        if transport is Transport.SOCKET
        or (isinstance(field, Scalar) and field.control is not None)
        or (isinstance(field, Tensor) and field.region)
    }
    layout = recorded.config.release.layout(Experience)
    dropped = [name for name in layout.fields if name not in carried and name != "version"]
    for number, buffer in enumerate(recorded.exchanges(with_answers=False) if dropped else (), 1):
        values = layout.unpack(buffer.experience)
        for name in list(dropped):
            if any(map(np.any, values[name] if isinstance(values[name], tuple) else [values[name]])):
                dropped.remove(name)
                yield f"the {name.replace('_', ' ')} (first in buffer {number})"
