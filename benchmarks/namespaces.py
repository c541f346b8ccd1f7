"""Linux network namespaces that stand in for other machines. The host's own network is left alone."""

import contextlib
import subprocess
import uuid
from collections.abc import Iterator
from dataclasses import dataclass

import click


@dataclass(frozen=True)
class Place:
    prefix: tuple[str, ...]
    """Goes before a command, to run it there."""
    trainer_host: str


@contextlib.contextmanager
def places(remote: int) -> Iterator[list[Place]]:
    """The trainer's place, and `remote` others, each with a virtual cable to it."""
    if not remote:
        yield [Place((), "127.0.0.1")]
        return
    names = [f"lakit-{uuid.uuid4().hex[:8]}" for _ in range(remote + 1)]
    with contextlib.ExitStack() as stack:
        for name in names:
            _ip(f"netns add {name}")
            stack.callback(_ip, f"netns delete {name}")
            _ip(f"-n {name} link set lo up")
        hosts = ["127.0.0.1"]
        for number, name in enumerate(names[1:]):
            network = f"198.18.{number}"  # set aside for benchmarks
            _ip(f"-n {names[0]} link add game{number} type veth peer name trainer netns {name}")
            for side, device, host in ((names[0], f"game{number}", 1), (name, "trainer", 2)):
                _ip(f"-n {side} address add {network}.{host}/24 dev {device}")
                _ip(f"-n {side} link set {device} up")
            hosts.append(f"{network}.1")
        yield [Place(("ip", "netns", "exec", name), host) for name, host in zip(names, hosts, strict=True)]


def _ip(arguments: str) -> None:
    try:
        subprocess.run(["ip", *arguments.split()], check=True, capture_output=True, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        why = getattr(error, "stderr", str(error)).strip()
        raise click.ClickException(
            f"`ip {arguments}` failed ({why}); namespaces need Linux, iproute2 and root. Try --namespaces 0"
        ) from None
