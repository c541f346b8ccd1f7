"""The command line and the process."""

import contextlib
import ipaddress
from collections.abc import Callable
from dataclasses import replace

import psutil

from lakit.codec import Stop, build_snapshot, parse_snapshot
from lakit.conformance.cases.case import (
    SOCKET,
    Catalog,
    Setup,
    Turn,
    complete_ordinary_conversation,
    ordinary_conversation,
)
from lakit.conformance.cases.catalog.config import WIDE_TEXT
from lakit.conformance.cases.catalog.timing import await_start
from lakit.conformance.converse import open_probe
from lakit.conformance.judge import events
from lakit.conformance.judge.findings import Broken, Unsupported
from lakit.conformance.probe.base import Probe
from lakit.conformance.probe.socket_probe import SocketProbe
from lakit.conformance.target import why_not_movable
from lakit.engine.game import Game

catalog = Catalog(needs_process=True)

catalog.ordinary(
    "launch.empty-argument",
    "LAUNCH-ARGUMENTS",
    "the engine's command line with logging off",
    Setup(memory=1, launch={"logging": False}, any_game=True),
)
catalog.ordinary(
    "launch.path-spaces",
    "LAUNCH-PATHS",
    "a project folder with spaces and brackets",
    Setup(launch={"folder": "Unreal Projects/My Game (2) [old]"}),
)
catalog.ordinary(
    "launch.path-accents",
    "LAUNCH-PATHS",
    "a project folder with accents and other scripts",
    Setup(launch={"folder": "Zoë/Игра-ゲーム"}),
    control=WIDE_TEXT,  # the folder is named in a config file, which is then UTF-16
)
catalog.ordinary(
    "launch.path-long",
    "LAUNCH-PATHS",
    "a project folder of 700 characters (on Windows, paths of nearly 260) with punctuation, "
    "and a task's name with a space",
    Setup(launch={"folder": "O'Neil & Co, 100%s #1 {v=2.0}", "long_path": True, "task": "Stage 2.b"}),
)
catalog.ordinary(
    "launch.task-name", "LAUNCH-TRANSPORT", "a task that is named Socket", Setup(launch={"task": "Socket"})
)


@catalog.case(
    "launch.working-folder",
    "LAUNCH-WORKING-FOLDER",
    "a launch in the engine's folder, with the relative paths of the command made absolute",
    Setup(launch={"elsewhere": True}),
    turn=Turn.NONE,
)
def working_folder(probe: Probe) -> None:
    if why := why_not_movable(probe.launch.target.command):
        raise Unsupported(why)
    complete_ordinary_conversation(probe)


_SAVING = {"SaveSnapshots": True}


@catalog.script(Setup(ppo=_SAVING, cloning=_SAVING, launch={"new_project": True}), turn=Turn.ALONE)
def plays(probe: Probe) -> None:
    """A trainer that is killed leaves locks behind, and one that is stopped leaves what it saves."""
    await_start(probe)  # or the config's files would make the folders before it looks for them
    ordinary_conversation(probe)
    probe.confirmed.add("LAUNCH-FOLDERS")
    _play_again(probe, "is killed", probe.game, _until_stop)
    _play_again(probe, "has been stopped", _edited(probe.game), ordinary_conversation)


def _until_stop(probe: Probe) -> None:
    ordinary_conversation(probe)
    if isinstance(probe, SocketProbe):
        with contextlib.suppress(Broken):  # it may have completed, and left
            probe.send(Stop())  # and no close, so that the trainer's end of the connection is the first to go
    else:
        probe.send_stop()
    assert probe.launch.process
    probe.launch.process.wait(2)


def _edited(game: Game) -> Game:
    """The game with new hashes, as after a change of schema. A trainer that resumes returns the old ones."""
    networks = map(parse_snapshot, game.snapshots)
    changed = (
        replace(network, compatibility_hash=network.compatibility_hash ^ 0xFFFF) for network in networks
    )
    return replace(game, snapshots=tuple(map(build_snapshot, changed)))


def _play_again(first: Probe, after: str, game: Game, script: Callable[[Probe], None]) -> None:
    first.seen.timeline.add(None, f"the trainer {after}, and the next Play launches it again")
    first.launch.restart()
    first.terminate()
    probe = open_probe(first.launch, game, timeout_scale=first.timeout_scale, keep_log=first.log is not None)
    outcome = probe.perform(script)
    if outcome.findings and not first.judge.findings:
        first.log = probe.log  # a recording holds one conversation
    for moment in outcome.timeline:
        first.seen.timeline.add(moment.party, moment.what, moment.size, moment.count)
    for finding in outcome.findings.values():
        finding = replace(finding, got=f"in the Play after a trainer that {after}, {finding.got}")
        first.judge.record(finding)
        if outcome.fatal and outcome.fatal.requirement == finding.requirement:
            raise Broken(finding)


plays.case("launch.first-play", "LAUNCH-FOLDERS", "folders that do not exist yet, with snapshots on")
plays.case(
    "launch.next-play",
    "LAUNCH-AGAIN",
    "two more Plays at once on the same port and project, the last with other networks",
)

_OTHER_HOST = "127.100.200.250"


@catalog.case(
    "launch.other-address",
    "LAUNCH-READY",
    f"the address {_OTHER_HOST}, and a port above 32,767",
    Setup(launch={"host": _OTHER_HOST}),
    turn=Turn.NONE,
    transports=SOCKET,
)
def other_address(probe: SocketProbe) -> None:
    complete_ordinary_conversation(probe)
    assert probe.launch.address
    if probe.launch.address[0] != _OTHER_HOST:
        why = "the command has no {address}, or the system lacks it"
        probe.evidence.append(f"only the port was unusual: {why}")


@catalog.case("launch.address", "SEC-ADDRESS", "a loopback address to listen on", transports=SOCKET)
def address(probe: SocketProbe) -> None:
    probe.connect()
    assert probe.launch.process and probe.launch.address
    port = probe.launch.address[1]
    try:
        root = psutil.Process(probe.launch.process.pid)
        sockets = [
            s for process in (root, *root.children(recursive=True)) for s in process.net_connections("tcp")
        ]
    except psutil.Error as error:
        raise Unsupported(f"the trainer's sockets cannot be listed: {error}") from None
    listeners = [s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN and s.laddr.port == port]
    for ip in listeners:
        probe.observe(events.Listening(ip, ipaddress.ip_address(ip).is_loopback))
    if not listeners:
        raise Unsupported("no listener of the trainer's can be seen once a game has connected")
