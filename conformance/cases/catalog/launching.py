"""The command line and the process."""

import ipaddress

import psutil

from lakit.conformance.cases.case import SOCKET, Catalog, Setup, Turn, converse, flat
from lakit.conformance.cases.catalog.config import WIDE_TEXT
from lakit.conformance.judge import Unsupported, events
from lakit.conformance.probe import SocketProbe

catalog = Catalog()

catalog.case(
    "launch.empty-argument",
    "LAUNCH-ARGUMENTS",
    "the engine's command line with logging off",
    Setup(flat(1, 1, 0), memory=1, logging=False, any_game=True),
    needs_process=True,
)(converse)

catalog.case(
    "launch.path-spaces",
    "LAUNCH-PATHS",
    "a project folder with spaces and brackets",
    Setup(flat(7, 3, 0), memory=5, folder="Unreal Projects/My Game (2) [old]", any_game=True),
    needs_process=True,
)(converse)

catalog.case(
    "launch.path-accents",
    "LAUNCH-PATHS",
    "a project folder with accents and other scripts",
    Setup(flat(2, 0, 7), memory=2, folder="Zoë/Игра-ゲーム", any_game=True),
    needs_process=True,
    control=WIDE_TEXT,  # the folder is named in a config file, which is then UTF-16
)(converse)


@catalog.case(
    "launch.address",
    "SEC-ADDRESS",
    "a loopback address to listen on",
    transports=SOCKET,
    turn=Turn.ALONE,
    needs_process=True,
)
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
