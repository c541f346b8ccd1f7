"""One rule for each requirement on a game that a conversation's events can decide.

A requirement that a game copes with some input has no rule. A game breaks it by leaving after that input.
"""

import codecs
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lakit.codec import Config, ConfigMessage, Control, Experience, FitError, InitialNetwork, Party, Snapshot
from lakit.codec.config import SchemaEntry, Stream
from lakit.codec.fit import check_episodes, config_misfits, network_misfits
from lakit.codec.order import State
from lakit.codec.snapshot.files import SNAPSHOT_MAGIC
from lakit.codec.snapshot.layers import non_finite_weights, walk_layers
from lakit.codec.words import NO_VERSION
from lakit.conformance.judge import events
from lakit.conformance.judge.conversation import Conversation
from lakit.conformance.judge.rules import Answered, Echo, Got, OutOfOrder, Rules, Step
from lakit.engine.networks.validity import action_problem, modifier_problem, observation_problem

rule = Rules()

_PACKED = "what the schema can pack"


@rule("ENGINE-CONFIG", "a whole config, in UTF-8", ConfigMessage, Config)
def _config(c: Conversation, step: ConfigMessage | Config) -> Got:
    if isinstance(step, Config):
        return None if step.has_trainer_config else "the config has no TrainerMethod"
    is_wrong = c.on_socket and not _is_plain_utf8(step.json)
    return "the config is not UTF-8 without a byte-order mark" if is_wrong else None


@rule("ENGINE-CONFIG-FIT", "sizes that agree", Config)
def _fit(c: Conversation, config: Config) -> Got:
    return next(iter(config_misfits(config)), None)


@rule("ENGINE-NETWORKS", "a network that fits its role", InitialNetwork)
def _networks(c: Conversation, network: InitialNetwork) -> Got:
    assert c.config
    network_id, snapshot = network.network_id, c.parse(network.snapshot)
    if not isinstance(snapshot, Snapshot):
        return f"network {network_id} does not parse: {snapshot}"
    problems = []
    if c.config.role_of(network_id) and not config_misfits(c.config):
        problems += network_misfits(c.config, c.config.network_ids.index(network_id), snapshot)
    problems += [
        f"network {network_id} has a NaN or an infinity in {at}" for at in non_finite_weights(snapshot)
    ]
    problems += [
        f"network {network_id} has a {layer.kind.name} layer at {path}, which {c.engine.name} lacks"
        for path, layer in walk_layers(snapshot)
        if not c.engine.has_layer_kind(layer.kind)
    ]
    return next(iter(problems), None)


_ORDER = (OutOfOrder, InitialNetwork, events.Word, Step.GAME_LEFT)


@rule("ENGINE-ORDER", "the config, the networks in id order, then buffers", *_ORDER, fatal=True)
def _order(c: Conversation, step: object) -> Got:
    due = f"where network {c.team.due} was due"
    match step:
        case OutOfOrder(problem):
            return problem
        case InitialNetwork(network_id) if network_id != c.team.due and not c.has_begun:
            return f"network {network_id} came {due}"
        case events.Word(Party.ENGINE, Control.NetworkId, found) if found != c.team.due:
            return f"NetworkId was {found} {due}"
        case events.Word(Party.ENGINE, Control.ExperienceSignal) if not c.has_begun:
            return f"ExperienceSignal was raised {due}"
        case Step.GAME_LEFT if c.config and c.state is State.CONFIGURED and c.in_step:
            return None if c.game.decoder.layout else f"{c.ending.game_left} {due}"
    return None


rule.by_loss("ENGINE-SIZES", "the sizes that the config gives")


def _content(requirement: str, expected: str) -> Callable[[Callable[[Config, Experience], Any]], object]:
    """Decorates a function that gives what is wrong in a buffer."""

    def add(problem_of: Callable[[Config, Experience], Any]) -> object:
        def decide(c: Conversation, buffer: Answered) -> Got:
            problem = c.config and problem_of(c.config, buffer.experience)
            return f"in buffer {buffer.number}, {problem}" if problem else None

        return rule(requirement, expected, Answered)(decide)

    return add


@_content("ENGINE-EPISODES", "episodes that lie end to end")
def _episodes(config: Config, experience: Experience) -> str | None:
    empty = np.flatnonzero(experience.lengths == 0)
    problem = _episode_problem(replace(experience, completion_modes=None))
    return problem or (f"episode {empty[0]} has no steps" if len(empty) else None)


@_content("ENGINE-COMPLETION", "Truncated or Terminated")
def _completion(config: Config, experience: Experience) -> str | None:
    nothing = np.zeros(0, np.int32)
    return _episode_problem(replace(experience, starts=nothing, lengths=nothing, step_count=0))


def _episode_problem(experience: Experience) -> str | None:
    try:
        check_episodes(experience)
    except FitError as error:
        return error.problem
    return None


@rule("ENGINE-FINITE", "finite numbers", Experience)
def _finite(c: Conversation, buffer: Experience) -> Got:
    return c.team.non_finite and f"there is {c.team.non_finite}"


@_content("ENGINE-OBSERVATIONS", _PACKED)
def _observations(config: Config, experience: Experience) -> str | None:
    streams = config.replay_buffer(experience.buffer_id).observations
    for name, arrays in (("", experience.observations), ("final ", experience.final_observations)):
        for _, schema, rows in _described(streams, arrays, config.observation_schemas):
            if problem := observation_problem(schema, rows):
                return f"{name}observations, {problem}"
    return None


@_content("ENGINE-MODIFIERS", _PACKED)
def _modifiers(config: Config, experience: Experience) -> str | None:
    problems = (modifier_problem(schema, rows) for _, schema, rows in _masks(config, experience))
    return next((f"action modifiers, {problem}" for problem in problems if problem), None)


@_content("ENGINE-ACTIONS", "an action that can be sampled")
def _actions(config: Config, experience: Experience) -> str | None:
    masks = {(i, id(s)): rows for i, s, rows in _masks(config, experience) if not modifier_problem(s, rows)}
    streams = config.replay_buffer(experience.buffer_id).actions
    for index, schema, rows in _described(streams, experience.actions, config.action_schemas):
        modifiers = masks.get((index, id(schema)))
        # Absent modifiers are made up as zeros, and a schema can ask for any number of those.
        affordable = modifiers is not None or schema.modifier_size <= 64 * schema.vector_size
        if affordable and (problem := action_problem(schema, rows, modifiers)):
            return f"actions, {problem}"
    return None


@rule("ENGINE-VERSION", "the version of the last network", Echo)
def _version(c: Conversation, echo: Echo) -> Got:
    if not c.on_socket or "version" not in c.engine.layout(Experience).fields or _is_early(c, echo):
        return None
    got = f"buffer {echo.buffer} echoes version {echo.version}"
    if echo.buffer == 1:
        return f"{got} in place of {NO_VERSION}" if echo.version != NO_VERSION else None
    last = f" in place of {c.version}" if c.timed and c.sets else ""
    return got + last if c.is_ppo and not echo.is_matched else None


@rule("ENGINE-WAITS", "a game that waits for a set", Echo, fatal=True)
def _waits(c: Conversation, echo: Echo) -> Got:
    if _is_early(c, echo) and not c.ending.completes:
        return f"buffer {echo.buffer} came before buffer {echo.buffer - 1} was answered"
    return None


def _is_early(c: Conversation, echo: Echo) -> bool:
    """Whether the buffer before this one has had no set."""
    return c.is_ppo and c.sets < echo.buffer - 1


@rule("ENGINE-QUEUE", "the version of the last set", Experience)
def _queue(c: Conversation, buffer: Experience) -> Got:
    if c.reply.drained and buffer.version == (older := c.versions.sent[-1 - c.reply.drained]) < c.version:
        return f"after the sets {older} and {c.version} in one piece, the game echoed version {older}"
    return None


@rule("ENGINE-COMPLETE", "a clean end", Echo, Step.GAME_LEFT, fatal=True)
def _complete(c: Conversation, step: object) -> Got:
    if not c.ending.completes:
        return None
    if isinstance(step, Echo):
        late = _is_early(c, step) or (c.timed and c.drains and c.state is State.COMPLETED)
        return f"buffer {step.buffer} came after Complete" if late else None
    # A game that is not waiting plays on meanwhile, so its user can have stopped it.
    was_answer = State.COMPLETED in c.time.marks and c.is_ppo and not c.reply.partial
    was_in_time = c.timed and c.time.last_silence <= c.timeout
    failed = c.state is State.STOPPED and was_answer and was_in_time and c.in_step
    return f"after Complete, {c.ending.game_left}" if failed or events.Abandoned in c.time.marks else None


@rule("ENGINE-STOP", "Stop", Step.GAME_LEFT, Experience)
def _stop(c: Conversation, step: object) -> Got:
    if not c.in_step or not c.timed:
        return None
    if step is Step.GAME_LEFT:
        silently = c.has_begun and not c.ending.completes and c.state is not State.STOPPED
        return f"{c.ending.game_left} after buffer {c.buffers}, with no Stop" if silently else None
    magic = SNAPSHOT_MAGIC.to_bytes(4, "little")
    if c.team.sets and not c.team.sets[-1].queued and any(s[:4] != magic for s in c.team.sets[-1].snapshots):
        return "after a snapshot with a wrong magic number, the game played on"
    return None


def _is_plain_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return not data.startswith(codecs.BOM_UTF8) and b"\0" not in data


def _masks(config: Config, experience: Experience) -> Iterator[tuple[int, Any, Any]]:
    streams = config.replay_buffer(experience.buffer_id).action_modifiers
    return _described(streams, experience.action_modifiers, config.action_schemas, lambda s: s.modifier_size)


def _described(
    streams: Sequence[Stream],
    arrays: Sequence[Any],
    schemas: Sequence[SchemaEntry[Any]],
    width: Callable[[Any], int] = lambda schema: schema.vector_size,
) -> Iterator[tuple[int, Any, Any]]:
    """Each array that has values, all finite, and a schema of its width."""
    by_id = {entry.id: entry.schema for entry in schemas}
    for index, (stream, rows) in enumerate(zip(streams, arrays, strict=False)):
        schema = by_id.get(stream.schema_id) if stream.schema_id is not None else None
        if schema is not None and rows.size and rows.shape[1] == width(schema) and np.isfinite(rows).all():
            yield index, schema, rows
