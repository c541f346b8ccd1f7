"""Judges what a game sends, whether it is live or recorded."""

import codecs
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lakit.codec import (
    Config,
    Experience,
    FitError,
    InitialNetwork,
    Limits,
    Message,
    Method,
    ProtocolError,
    SchemaEntry,
    Stop,
    Stream,
    check_episodes,
    config_misfits,
    network_misfits,
    parse_snapshot,
)
from lakit.codec.snapshot import non_finite_weights, walk_layers
from lakit.conformance.networks import action_problem, modifier_problem, observation_problem
from lakit.conformance.probe import Finding

_MISLEARNS = "a trainer learns something else than what was played"
_REFUSES = "a trainer refuses the game, or dies"
_FLOATS = (
    "observations",
    "actions",
    "action_modifiers",
    "memory_states",
    "rewards",
    "final_observations",
    "final_memory_states",
)


class GameJudge:
    def __init__(self, limits: Limits) -> None:
        self.findings: dict[str, Finding] = {}
        """The first of each requirement."""
        self.config: Config | None = None
        self.snapshots: dict[int, bytes] = {}
        self.sound_snapshots: dict[int, bytes] = {}
        """Those that parse."""
        self.buffers = 0
        self.stopped = False
        self._limits = limits
        self._config_fits = False
        self._has_two_configs = False
        """What follows is sized by the second, so it cannot be held against the first."""

    @property
    def has_begun(self) -> bool:
        """Whether the config and all the networks have come."""
        return self.config is not None and len(self.snapshots) == len(self.config.networks)

    def record(self, finding: Finding) -> None:
        self.findings.setdefault(finding.requirement, finding)

    def take_config(self, config: Config, socket_json: bytes | None = None) -> None:
        if self.config or self.stopped:
            self._out_of_order("a config came after " + ("Stop" if self.stopped else "the first"))
        if self.config:
            self._has_two_configs = True
            return
        self.config = config
        if socket_json is not None and not _is_plain_utf8(socket_json):
            self._note(
                "ENGINE-CONFIG", "UTF-8", "the config is not UTF-8 without a byte-order mark", _REFUSES
            )
        if not config.has_trainer_config:
            self._note("ENGINE-CONFIG", "a trainer config", "the config has no TrainerMethod", _REFUSES)
        problems = config_misfits(config)
        self._config_fits = not problems
        if problems:
            self._note("ENGINE-CONFIG-FIT", "sizes that agree", problems[0], _REFUSES)

    def take(self, message: Message) -> None:
        """Anything but the config."""
        if self.stopped:
            self._out_of_order(f"{type(message).__name__} came after Stop")
        if isinstance(message, Stop):
            self.stopped = True
        elif self.config and isinstance(message, InitialNetwork):
            self._take_network(self.config, message)
        elif self.config and isinstance(message, Experience):
            self._take_buffer(self.config, message)

    def _note(self, requirement: str, expected: str, got: str, consequence: str) -> None:
        self.record(Finding(requirement, expected, got, consequence))

    def _out_of_order(self, got: str) -> None:
        self._note("ENGINE-ORDER", "the config, the networks in id order, then buffers", got, _REFUSES)

    def _take_network(self, config: Config, network: InitialNetwork) -> None:
        if self._has_two_configs:
            return
        network_id = network.network_id
        if self.has_begun:
            self._out_of_order(f"network {network_id} came again after the whole set")
        elif network_id != len(self.snapshots):
            self._out_of_order(f"network {network_id} came where network {len(self.snapshots)} was due")
        self.snapshots[network_id] = network.snapshot
        if problem := next(self._network_problems(config, network), None):
            self._note("ENGINE-NETWORKS", "a network that fits its role", problem, _REFUSES)

    def _network_problems(self, config: Config, network: InitialNetwork) -> Iterator[str]:
        name = f"network {network.network_id}"
        try:
            snapshot = parse_snapshot(network.snapshot, self._limits)
        except ProtocolError as error:
            yield f"{name} does not parse: {error}"
            return
        self.sound_snapshots[network.network_id] = network.snapshot
        if self._config_fits:
            yield from network_misfits(config, network.network_id, snapshot)
        for path in non_finite_weights(snapshot):
            yield f"{name} has a NaN or an infinity in {path}"
        for path, layer in walk_layers(snapshot):
            if layer.kind > config.release.highest_layer_kind:
                yield f"{name} has a {layer.kind.name} layer at {path}, which {config.release.name} lacks"

    def _take_buffer(self, config: Config, experience: Experience) -> None:
        self.buffers += 1
        if not self.has_begun:
            self._out_of_order(f"experience came where network {len(self.snapshots)} was due")
        if config.method is Method.CLONING and self.buffers > 1:
            self._out_of_order("a second buffer came in a cloning run")
        if self._has_two_configs:
            return
        for requirement, expected, problem in _buffer_problems(config, experience):
            self._note(requirement, expected, f"in buffer {self.buffers}, {problem}", _MISLEARNS)


def echo_finding(number: int, echoed: int, expected: int | None) -> Finding:
    wanted = "the version of the last network" if expected is None else f"version {expected}"
    got = f"buffer {number} echoes version {echoed} in place of {wanted}"
    return Finding("ENGINE-VERSION", wanted, got, "the stock trainer drops the buffer, or dies")


def unanswered_finding(number: int, *, after_complete: bool = False) -> Finding:
    if after_complete:
        got = f"buffer {number} came after Complete"
        return Finding("ENGINE-COMPLETE", "the end of training", got, "no trainer answers it")
    got = f"buffer {number} came before buffer {number - 1} was answered"
    return Finding("ENGINE-WAITS", "a game that waits for a set", got, "it was played with stale networks")


def _is_plain_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return not data.startswith(codecs.BOM_UTF8) and b"\0" not in data


def _buffer_problems(config: Config, experience: Experience) -> Iterator[tuple[str, str, str]]:
    tiled = "episodes that lie end to end"
    try:
        check_episodes(replace(experience, completion_modes=None))
    except FitError as error:
        yield "ENGINE-EPISODES", tiled, error.problem
    if (empty := experience.lengths == 0).any():
        yield "ENGINE-EPISODES", tiled, f"episode {int(empty.argmax())} has no steps"
    nothing = np.zeros(0, np.int32)
    try:
        check_episodes(replace(experience, starts=nothing, lengths=nothing, step_count=0))
    except FitError as error:
        yield "ENGINE-COMPLETION", "Truncated or Terminated", error.problem
    for kind in _FLOATS:
        for rows in getattr(experience, kind):
            if (bad := ~np.isfinite(rows)).any():
                row, column = np.unravel_index(bad.argmax(), bad.shape)
                where = f"row {row}, column {column} of the {kind.replace('_', ' ')}"
                yield "ENGINE-FINITE", "finite numbers", f"{where} is {rows[row, column]}"
                return  # the rules below would only repeat it
    yield from _vector_problems(config, experience)


def _vector_problems(config: Config, experience: Experience) -> Iterator[tuple[str, str, str]]:
    buffer = config.replay_buffers[experience.buffer_id]
    for name, arrays in (("", experience.observations), ("final ", experience.final_observations)):
        for _, schema, rows in _described(buffer.observations, arrays, config.observation_schemas):
            if problem := observation_problem(schema, rows):
                yield "ENGINE-OBSERVATIONS", "what the schema can pack", f"{name}observations, {problem}"
    masks = {}
    for index, schema, rows in _described(
        buffer.action_modifiers, experience.action_modifiers, config.action_schemas, lambda s: s.modifier_size
    ):
        if problem := modifier_problem(schema, rows):
            yield "ENGINE-MODIFIERS", "what the schema can pack", f"action modifiers, {problem}"
        else:
            masks[index, id(schema)] = rows
    for index, schema, rows in _described(buffer.actions, experience.actions, config.action_schemas):
        modifiers = masks.get((index, id(schema)))
        # Absent modifiers are made up as zeros, and a schema can ask for any number of those.
        affordable = modifiers is not None or schema.modifier_size <= 64 * schema.vector_size
        if affordable and (problem := action_problem(schema, rows, modifiers)):
            yield "ENGINE-ACTIONS", "an action that can be sampled", f"actions, {problem}"


def _described(
    streams: Sequence[Stream],
    arrays: Sequence[Any],
    schemas: Sequence[SchemaEntry[Any]],
    width: Callable[[Any], int] = lambda schema: schema.vector_size,
) -> Iterator[tuple[int, Any, Any]]:
    """Each array that has values, and a schema of its width."""
    by_id = {entry.id: entry.schema for entry in schemas}
    for index, (stream, rows) in enumerate(zip(streams, arrays, strict=False)):
        schema = by_id.get(stream.schema_id) if stream.schema_id is not None else None
        if schema is not None and rows.size and rows.shape[1] == width(schema):
            yield index, schema, rows
