"""The game's side of one recorded conversation, and the answers that it got. It is read as it is played."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from lakit.artifacts.recording import Damage, Kind, Recording
from lakit.codec import (
    Complete,
    Config,
    ConfigMessage,
    Experience,
    InitialNetwork,
    Message,
    Method,
    Party,
    ProtocolError,
    Release,
    Scalar,
    Tensor,
    TrainedNetwork,
    Transport,
    parse_snapshot,
)
from lakit.codec.config import Teams
from lakit.codec.fit import check_episodes, config_misfits
from lakit.conformance.judge.streams import GameStream, TrainerStream
from lakit.engine.game import Game


@dataclass
class RecordedBuffer:
    """A buffer, and what the trainer made of it."""

    experience: Experience
    before: tuple[Config | InitialNetwork, ...] = ()
    """The teams that began since the last buffer, and the networks that the game sent again."""
    answer: tuple[bytes, ...] | None = None
    """The first set after the buffer. In cloning, the last."""
    sets: int = 0
    completed: bool = False


@dataclass
class RecordedGame:
    """Making one reads the recording once, and raises ProtocolError if it has nothing to play."""

    recording: Recording
    connection: int | None = None
    """Which connection to read. None means the first that has a config."""
    teams: Teams = field(default=Teams(), init=False)
    games: list[Game] = field(default_factory=list, init=False, repr=False)
    """One for each team that began before the last buffer."""
    sends_networks_again: bool = field(default=False, init=False)
    buffers: int = field(default=0, init=False)
    cut: str | None = field(default=None, init=False)
    """Why the rest of the game's side cannot be read, if that is so."""

    def __post_init__(self) -> None:
        networks: dict[int, bytes] = {}
        last: Experience | None = None
        begun = 0
        for message in self._messages(with_trainer=False):
            if isinstance(message, InitialNetwork):
                self.sends_networks_again |= message.network_id in networks
                networks.setdefault(message.network_id, message.snapshot)
            elif isinstance(message, Experience):
                self.buffers, last, begun = self.buffers + 1, message, len(self.teams)
        if self.cut and last and not _adds_up(last):
            self.buffers -= 1  # it was misread, as a buffer of another engine is
        why = f": {self.cut}" if self.cut else ""
        if not self.teams:
            where = "no connection" if self.connection is None else f"no connection {self.connection}"
            raise ProtocolError(f"{where} with a config was recorded{why}")
        for config in self.teams.configs[: max(begun, 1)]:
            if problems := config_misfits(config):
                raise ProtocolError(f"no trainer can learn from the recorded config: {problems[0]}")
            if not (networks.keys() >= set(config.network_ids) and self.buffers):
                raise ProtocolError(f"the recording lacks the game's networks or its first buffer{why}")
            snapshots = tuple(networks[network_id] for network_id in config.network_ids)
            if config.options.mlflow_tracking_uri:  # a recording lacks the password for that server
                config = config.with_settings({"UseMLflow": False})
            self.games.append(Game(config, snapshots, self.recording.limits))
        for network_id, snapshot in networks.items():
            try:
                parse_snapshot(snapshot, self.recording.limits)
            except ProtocolError as error:
                raise ProtocolError(f"the recorded network {network_id} does not parse: {error}") from None

    @property
    def config(self) -> Config:
        """The first team's."""
        return self.teams.configs[0]

    def exchanges(self, *, with_answers: bool = True) -> Iterator[RecordedBuffer]:
        return itertools.islice(self._exchanges(with_answers), self.buffers)

    def losses(self, release: Release, transport: Transport) -> list[str]:
        """What this release and transport cannot carry, by name. A version is made anew, so it is no loss."""
        lost = [*self._buffer_losses(release, transport)]
        lost += dict.fromkeys(loss for game in self.games for loss in game.losses(release))
        if self.sends_networks_again and transport is not Transport.SOCKET:
            lost.append("the networks that the game sent again")
        return lost

    def _buffer_losses(self, release: Release, transport: Transport) -> Iterator[str]:
        carried = {
            name
            for name, field in release.layout(Experience).fields.items()
            if transport is Transport.SOCKET
            or (isinstance(field, Scalar) and field.control is not None)
            or (isinstance(field, Tensor) and field.region)
        }
        layout = self.config.release.layout(Experience)
        dropped = [name for name in layout.fields if name not in carried and name != "version"]
        for number, buffer in enumerate(self.exchanges(with_answers=False) if dropped else (), 1):
            values = layout.unpack(buffer.experience)
            for name in list(dropped):
                if any(map(np.any, values[name] if isinstance(values[name], tuple) else [values[name]])):
                    dropped.remove(name)
                    yield f"the {name.replace('_', ' ')} (first in buffer {number})"

    def _exchanges(self, with_answers: bool) -> Iterator[RecordedBuffer]:
        buffer: RecordedBuffer | None = None
        partial: list[bytes] = []
        before: list[Config | InitialNetwork] = []
        configs, sent = iter(self.teams), set[int]()
        for message in self._messages(with_trainer=with_answers):
            if isinstance(message, Experience):
                if buffer:
                    yield buffer
                buffer, before = RecordedBuffer(message, tuple(before)), []
            elif isinstance(message, ConfigMessage):
                before.append(next(configs))
            elif isinstance(message, InitialNetwork):
                before += [message] if message.network_id in sent else []
                sent.add(message.network_id)
            elif isinstance(message, Complete) and buffer:
                buffer.completed = True
            elif isinstance(message, TrainedNetwork):
                ids = self.teams.config_of(message).network_ids
                partial = [*partial[: ids.index(message.network_id)], message.snapshot]
                if buffer and not buffer.completed and len(partial) == len(ids):
                    buffer.sets += 1
                    if buffer.sets == 1 or self.config.method is not Method.PPO:
                        buffer.answer = tuple(partial)
        if buffer:
            yield buffer

    def _messages(self, *, with_trainer: bool) -> Iterator[Message]:
        recording, release = self.recording, self.recording.read_as
        games: dict[int, GameStream] = {}
        trainer = TrainerStream(release, recording.limits, timed=False)
        try:
            for record in recording.records():
                if record.kind is not Kind.DATA or self.connection not in (None, record.connection):
                    continue
                if record.party is Party.TRAINER:
                    if with_trainer:
                        yield from (piece.message for piece in trainer.feed(record.data))
                    continue
                game = games.setdefault(record.connection, GameStream(release, recording.limits))
                for piece in game.feed(record.data):
                    if teams := game.decoder.teams:
                        self.connection, trainer.decoder.teams = record.connection, teams
                        self.teams = max(self.teams, teams, key=len)
                        trainer.turn = teams.config_of(piece.message)
                        yield piece.message
        except Damage as damage:
            self.cut = str(damage)
        for number, game in games.items():
            is_lost = game.lost_at is not None or (game.decoder.layout and not self.cut)
            if is_lost and self.connection in (None, number):
                loss = game.explain("it ends", option="--recorded-as")  # --engine is what to play as
                self.cut = f"the game's stream lost its place at offset {loss.offset}: {loss.problem}"


def _adds_up(experience: Experience) -> bool:
    try:
        check_episodes(experience)
    except ProtocolError:
        return False
    return True
