"""Plays a recorded game to a trainer, and compares its networks with the recorded ones."""

import contextlib
import functools
import operator
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lakit.codec import Config, InitialNetwork, Method, ProtocolError, Release, Transport, parse_snapshot
from lakit.codec.config_json import config_document
from lakit.codec.keys import RunOptions, keys_of
from lakit.codec.snapshot.layers import structure_difference, walk_arrays
from lakit.conformance.converse import converse
from lakit.conformance.judge.state import ReceivedSet
from lakit.conformance.probe.base import MAX_WAIT_S, Outcome, Player, Probe
from lakit.conformance.probe.socket_probe import SocketProbe
from lakit.conformance.recording.recorded_game import RecordedBuffer, RecordedGame
from lakit.conformance.target import Target
from lakit.engine.game import experience_as_release

FORMAT = 1


@dataclass(frozen=True)
class Distance:
    """How far a replayed set is from the recorded one."""

    value: float
    """The largest |replayed - recorded| / max(1, |recorded|) of any weight. Infinite if none can be given."""
    place: str = ""


@dataclass(frozen=True)
class Exchange:
    episodes: int
    steps: int
    answer: str
    """`set` or `Complete`."""
    turnaround_s: float
    distance: Distance | None = None
    """None if the answer was not compared with a recorded one."""

    def to_json(self) -> dict[str, Any]:
        distance = self.distance.value if self.distance and self.distance.value < np.inf else None
        return {**vars(self), "distance": distance}


@dataclass
class Replay:
    """Making one raises an InputError if the release or the transport would lose something."""

    recorded: RecordedGame
    release: Release
    transport: Transport = Transport.SOCKET
    tolerance: float | None = None
    """With None, the replies are judged but not compared with the recorded ones."""
    timeout_s: float | None = None
    """How long to wait for a silent trainer. None means as long as the engine would."""
    max_wait_s: float = MAX_WAIT_S
    """How long an answer may take, pings or not."""
    exchanges: list[Exchange] = field(default_factory=list, init=False)
    differences: list[str] = field(default_factory=list, init=False)
    outcome: Outcome = field(default_factory=Outcome, init=False)

    def __post_init__(self) -> None:
        for game in self.recorded.games:
            game.as_release(self.release)  # which refuses a release that cannot run the game
        if lost := self.recorded.losses(self.release, self.transport):
            raise ProtocolError(
                f"engine {self.release.name} over {self.transport} cannot carry this recording: "
                f"it would lose {', '.join(lost)}"
            )
        if self.tolerance is not None and not any(map(self._is_comparable, self.recorded.exchanges())):
            cloning = self.recorded.config.method is not Method.PPO
            needed = "cloning that ran to Complete" if cloning else "an answer of the trainer"
            raise ProtocolError(f"there is nothing to compare with: the recording does not hold {needed}")

    def run(self, target: Target, on_exchange: Callable[[Exchange], object] = lambda e: None) -> None:
        """Fills the last three fields. Raises LaunchError for a trainer that cannot be started at all."""
        recorded = self.recorded

        def script(probe: Probe) -> None:
            probe.set_patience(self.timeout_s, self.max_wait_s)
            probe.thresholds.may_end_early = True
            with probe.until_exit():
                for buffer in recorded.exchanges():
                    for sent in buffer.before:
                        self._send(probe, sent)
                    player = probe.players[recorded.teams.index_of(buffer.experience)]
                    self.exchanges.append(self._exchange(player, buffer))
                    on_exchange(self.exchanges[-1])
                    if probe.seen.ending.completes or not probe.seen.is_ppo:
                        break

        game = recorded.games[0].as_release(self.release)
        self.outcome = converse(target, game, script, transport=self.transport)

    def passed(self, strict: bool = False) -> bool:
        return not (self.outcome.failures(strict) or self.outcome.trainer_failure or self.differences)

    def to_json(self, strict: bool) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "passed": self.passed(strict),
            "release": self.release.name,
            "transport": self.transport,
            "tolerance": self.tolerance,
            "cut": self.recorded.cut,
            "exchanges": [exchange.to_json() for exchange in self.exchanges],
            "findings": [finding.to_json() for finding in self.outcome.findings.values()],
            "differences": self.differences,
            "trainer_failure": self.outcome.trainer_failure,
        }

    def _is_comparable(self, buffer: RecordedBuffer) -> bool:
        """When a cloning trainer sends its sets is a matter of timing, so only the final one is compared."""
        if self.recorded.config.method is not Method.PPO:
            return buffer.completed and buffer.answer is not None
        return buffer.completed or buffer.answer is not None

    def _send(self, probe: Probe, sent: Config | InitialNetwork) -> None:
        """Begins a team, or sends a network again."""
        if isinstance(sent, InitialNetwork):
            assert isinstance(probe, SocketProbe)
            probe.send(sent)
            return
        probe.edit = lambda document: restore_keys(document, sent, self.release)
        if probe.begun:
            probe.join(self.recorded.games[len(probe.players)].as_release(self.release), shared=True)
        probe.players[-1].begin()

    def _exchange(self, player: Player, buffer: RecordedBuffer) -> Exchange:
        experience, sets = experience_as_release(buffer.experience, player.config), player.team.sets
        player.send_experience(experience)
        began = time.perf_counter()
        answer = player.await_answer()
        if player.config.method is not Method.PPO:
            while answer and (buffer.completed or len(sets) < buffer.sets) and player.await_answer():
                pass
            answer = sets[-1] if sets else None
        kind, seconds = "set" if answer else "Complete", time.perf_counter() - began
        exchange = Exchange(experience.episode_count, experience.step_count, kind, seconds)
        if self.tolerance is None or not self._is_comparable(buffer):
            return exchange
        found = _compare(player.config, buffer, answer)
        if found.value > self.tolerance:
            self.differences.append(f"buffer {player.probe.seen.buffers}: {found.place}")
        return replace(exchange, distance=found)


def restore_keys(document: dict[str, Any], recorded: Config, release: Release) -> None:
    """Gives a config object that lakit has written the recorded keys that lakit does not know.

    In shared memory it is called for each config file, and a key goes into the file that has its neighbours.
    """
    old_key, new_key = recorded.release.config.trainer_key, release.config.trainer_key
    trainer = document.get(new_key, document) if new_key else document
    for path, value in _unknown_keys(recorded.document, config_document(recorded)):
        if path[0] == old_key if old_key else "Settings" in path[0]:
            root, path, neighbour = trainer, path[1:] if old_key else path, "TrainerMethod"
        else:
            root, neighbour = document, "Networks"
        has_moved = release is not recorded.release and len(path) <= 2 and path[-1] in keys_of(RunOptions)
        if neighbour in root and not has_moved:
            with contextlib.suppress(LookupError):  # this release lacks the object that held the key
                functools.reduce(operator.getitem, path[:-1], root).setdefault(path[-1], value)


def _unknown_keys(
    theirs: Any, ours: Any, path: tuple[Any, ...] = ()
) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """The path and value of each key in the JSON `theirs` that `ours` lacks."""
    if isinstance(theirs, list) and isinstance(ours, list):
        for index, (their, our) in enumerate(zip(theirs, ours, strict=False)):
            yield from _unknown_keys(their, our, (*path, index))
    elif isinstance(theirs, dict) and isinstance(ours, dict):
        for key, value in theirs.items():
            if key in ours:
                yield from _unknown_keys(value, ours[key], (*path, key))
            else:
                yield (*path, key), value


def _compare(config: Config, buffer: RecordedBuffer, answer: ReceivedSet | None) -> Distance:
    if answer and buffer.answer:
        pairs = zip(config.network_ids, buffer.answer, answer.snapshots, strict=True)
        found = [_between(config.name_of(i), old, new) for i, old, new in pairs if old != new]
        return max(found, key=lambda each: each.value, default=Distance(0.0))
    if answer or buffer.answer:
        now, was = ("a set", "Complete") if answer else ("Complete", "a set")
        return Distance(np.inf, f"the answer is {now}, and was {was}")
    return Distance(0.0)


def _between(name: str, recorded: bytes, replayed: bytes) -> Distance:
    try:
        old, new = parse_snapshot(recorded), parse_snapshot(replayed)
    except ProtocolError as error:
        return Distance(np.inf, f"one version of {name} does not parse: {error}")
    if difference := structure_difference(old, new):
        return Distance(np.inf, f"in {name}, {difference}")
    if old.compatibility_hash != new.compatibility_hash:
        return Distance(np.inf, f"{name} has another compatibility hash")
    worst = Distance(0.0)
    for (path, was), (_, now) in zip(walk_arrays(old), walk_arrays(new), strict=True):
        with np.errstate(invalid="ignore"):
            a, b = was.astype(np.float64).ravel(), now.astype(np.float64).ravel()
            errors = np.abs(b - a) / np.maximum(1, np.abs(a))
        errors[np.isnan(errors)] = np.inf
        errors[(a == b) | (np.isnan(a) & np.isnan(b))] = 0
        if errors.size and errors[at := int(errors.argmax())] > worst.value:
            place = f"value {at} of {name}'s {path} is {b[at]:.9g}, and was {a[at]:.9g}"
            worst = Distance(float(errors[at]), place)
    return worst
