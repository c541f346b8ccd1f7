"""Whether a config, its networks and its experience belong together. A problem names both values."""

from collections.abc import Iterator, Sequence

import numpy as np

from lakit.codec.config import Config
from lakit.codec.errors import FitError, ProtocolError
from lakit.codec.schemas import actions
from lakit.codec.schemas.nodes import walk_nodes
from lakit.codec.snapshot.files import build_snapshot
from lakit.codec.snapshot.layers import Snapshot
from lakit.codec.text import printable
from lakit.codec.wire import Experience
from lakit.codec.words import CompletionMode, Method


def config_misfits(config: Config) -> list[str]:
    """What keeps this config from being trained by its method."""
    try:
        return list(_config_misfits(config))
    except ProtocolError as error:
        return [str(error)]


def misfits(config: Config, snapshots: Sequence[Snapshot]) -> list[str]:
    """What keeps a config and its networks, in id order, from being trained together.

    Extra networks are not trained, so `snapshots` may leave them out.
    """
    if problems := config_misfits(config):
        return problems
    if len(snapshots) not in (len(config.roles), len(config.networks)):
        return [f"{len(snapshots)} networks were given; the config declares {len(config.networks)}"]
    trained = enumerate(snapshots[: len(config.roles)])
    return [problem for i, snapshot in trained for problem in network_misfits(config, i, snapshot)]


def check_fit(config: Config, snapshots: Sequence[Snapshot]) -> None:
    if problems := misfits(config, snapshots):
        raise FitError("; ".join(problems))


def network_misfits(config: Config, position: int, snapshot: Snapshot) -> list[str]:
    """What keeps the network at this position of a set from filling its role. The config itself must fit."""
    observation, action, memory = config.observation_schema, config.action_schema, config.memory_size

    def with_memory(what: str, size: int) -> tuple[int, str]:
        return size + memory, f"the {what} has {size} and the memory {memory}"

    def plain(what: str, size: int) -> tuple[int, str]:
        return size, f"the {what} has {size}"

    encoded = with_memory("encoded observation", observation.encoded_size)
    chunk = plain("chunk of actions", config.chunk_size * action.vector_size)
    noisy = f"the encoded observation has {observation.encoded_size}, the actions {chunk[0]} and the time 1"
    ends = {
        "denoiser": ((observation.encoded_size + chunk[0] + 1, noisy), chunk),
        "policy": (encoded, with_memory("encoded action", action.encoded_size)),
        "critic": (encoded, plain("value of a state", 1)),
        "encoder": (
            plain("Observations stream", observation.vector_size),
            plain("observation schema's encoding", observation.encoded_size),
        ),
        "decoder": (
            plain("action schema's encoding", action.encoded_size),
            plain("action schema's distribution", action.distribution_size),
        ),
    }
    if config.method is Method.FLOW:
        ends["decoder"] = (chunk, chunk)
    role = config.roles[position]
    problems = [
        f"the {role} {verb} {size} values; {reason}"
        for verb, size, (wanted, reason) in zip(
            ("takes", "gives"), (snapshot.input_size, snapshot.output_size), ends[role], strict=True
        )
        if size != wanted
    ]
    size, declared = len(build_snapshot(snapshot)), config.networks[position].size
    if size != declared:
        problems.append(f"the {role}'s snapshot has {size} bytes; its MaxByteNum is {declared}")
    return problems


def check_episodes(experience: Experience) -> None:
    """Episodes must lie end to end over all the steps, and each must have ended."""
    lengths = experience.lengths.astype(np.int64)
    if (lengths < 0).any():
        first = int(np.argmax(lengths < 0))
        raise FitError(f"episode {first} has the length {lengths[first]}", path="Experience.lengths")
    starts = np.cumsum(lengths) - lengths
    if (starts != experience.starts).any():
        first = int(np.argmax(starts != experience.starts))
        problem = f"episode {first} starts at {experience.starts[first]}, but follows {starts[first]} steps"
        raise FitError(problem, path="Experience.starts")
    if lengths.sum() != experience.step_count:
        problem = f"the episodes have {lengths.sum()} steps; the step count is {experience.step_count}"
        raise FitError(problem, path="Experience.lengths")
    if experience.completion_modes is not None:
        modes = experience.completion_modes
        wrong = (modes != CompletionMode.Truncated) & (modes != CompletionMode.Terminated)
        if wrong.any():
            first = int(np.argmax(wrong))
            problem = f"episode {first} ends in mode {modes[first]}, neither Truncated (1) nor Terminated (2)"
            raise FitError(problem, path="Experience.completion_modes")


def _config_misfits(config: Config) -> Iterator[str]:
    if problem := config.release.why_not(config.method):
        yield problem
    if len(config.networks) < len(config.roles):
        needed = f"{len(config.roles)} networks ({', '.join(config.roles)})"
        yield f"{config.method} needs {needed}; the config declares {len(config.networks)}"
    observation, action = config.observation_schema, config.action_schema
    buffer = config.replay_buffers[0]
    for name, streams, size, source in (
        ("Observations", buffer.observations, observation.vector_size, "the observation schema's VectorSize"),
        ("Actions", buffer.actions, action.vector_size, "the action schema's VectorSize"),
        (
            "ActionModifiers",
            buffer.action_modifiers,
            action.modifier_size,
            "the action schema's ModifierSize",
        ),
        ("Rewards", buffer.rewards, 1, "the width of a reward"),
    ):
        if streams and streams[0].width != size:
            yield f"the {name} stream has {streams[0].width} values; {source} is {size}"
    if config.memory_size < 0:
        yield f"MemoryStateNum is {config.memory_size}; it must be at least 0"
    if config.method is Method.FLOW:
        for path, node in walk_nodes(action):
            if isinstance(node, actions.Union):
                name = printable(path) or "the action"
                yield f"{config.method} has no place for a union's flags; {name} is an {node.type_name}"
    if config.method is Method.PPO:
        for name, present in (
            ("a Rewards stream", buffer.rewards),
            ("HasCompletions", buffer.has_completions),
            ("HasFinalObservations", buffer.has_final_observations),
            ("HasFinalMemoryStates", buffer.has_final_memory_states or not config.memory_size),
        ):
            if not present:
                yield f"PPO needs {name}; replay buffer {buffer.id} is declared without"
