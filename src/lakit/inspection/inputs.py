"""A real game's config and networks, from the files that a command is given."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from lakit.artifacts.archive import ZIP_MAGIC, read_saved_run
from lakit.artifacts.recording import is_recording, open_recording, stream_sender
from lakit.codec import Config, FitError, Limits, Method, ProtocolError, Release, Snapshot
from lakit.codec.config_json import parse_config_files, parse_document
from lakit.codec.snapshot import LayerKind
from lakit.codec.snapshot.files import read_network
from lakit.codec.snapshot.layers import walk_layers
from lakit.codec.text import printable
from lakit.codec.words import ROLES
from lakit.conformance.recording.transcript import transcribe
from lakit.files import blamed, read_file, read_rest
from lakit.inspection.editor_log import EditorLog, is_log
from lakit.inspection.folders import configs_in, is_config_file, logs_in
from lakit.inspection.matching import role_in_name
from lakit.inspection.report import Source

T = TypeVar("T")


def read_config(
    paths: Sequence[Path], limits: Limits, release: Release | None, tell: Callable[[str], object]
) -> Config:
    """The config in whatever `--config` was given: its file or files, a project, a `Configs` folder, an
    export, a run's output or checkpoint, a recording, or an editor's log.

    Of several the newest is taken, and `tell` is given a sentence that names it. `release` matters only if
    it is a fork, whose config may have a shape of its own. Raises FileError or ProtocolError.
    """
    fork = release if release and release.base != release.name else None
    if len(paths) > 1:
        return _parse(paths, [read_file(path, limits.config_bytes) for path in paths], limits, fork)
    path = paths[0].parent if paths[0].suffix.lower() == ".uproject" and paths[0].is_file() else paths[0]
    with blamed("read", path):
        found = _in_folder(path, limits, fork) if path.is_dir() else _in_file(path, limits, fork)
    if found is None:
        raise ProtocolError(
            f"{path} holds no config. A log has one only if the stock trainer printed it, and a project "
            "only after a Play that trained; a run's output always has one"
        )
    if found.among > 1:
        tell(printable(f"using the newest of {found.among} configs: {found.place}"))
    elif path.is_dir():
        tell(printable(f"using the config in {found.place}"))
    return found.config


def is_game(path: Path, limits: Limits) -> bool:
    """Whether it is for `read_config`, going by its looks. Raises FileError."""
    with blamed("read", path):
        if path.is_dir() or path.suffix.lower() == ".uproject":
            return True
        if not path.is_file():
            return False
        with path.open("rb") as stream:
            head = Source(path, stream).head
        is_stored = head.startswith(ZIP_MAGIC) or is_recording(head) or stream_sender(head) or is_log(head)
        return bool(is_stored) or is_config_file(path, limits)


class _Found(NamedTuple):
    config: Config
    place: str
    among: int = 1
    """How many there were to choose from."""


def _in_folder(folder: Path, limits: Limits, fork: Release | None) -> _Found | None:
    if configs := configs_in(folder, limits):
        return _Found(read_config(configs[0], limits, fork, str), str(configs[0][0]), len(configs))
    return next(filter(None, (_in_log_file(log, limits, fork) for log in logs_in(folder))), None)


def _in_file(path: Path, limits: Limits, fork: Release | None) -> _Found | None:
    with path.open("rb") as stream:
        source = Source(path, stream)
        if source.head.startswith(ZIP_MAGIC):
            return _Found(read_saved_run(path, limits).config, str(path))
        if is_recording(source.head) or stream_sender(source.head):
            return _naming([path], _in_recording, path, limits, fork)
        if is_log(source.head):
            return _naming([path], _in_log, source, limits, fork)
        contents = read_rest(stream, limits.config_bytes, source.head)
    return _Found(_parse([path], [contents], limits, fork), str(path))


def _in_log_file(path: Path, limits: Limits, fork: Release | None) -> _Found | None:
    with path.open("rb") as stream:
        return _naming([path], _in_log, Source(path, stream), limits, fork)


def _in_log(source: Source, limits: Limits, fork: Release | None) -> _Found | None:
    log = EditorLog(source.chunks(), limits)
    if (play := log.last_with_config) and (config := play.config(limits, fork)):
        return _Found(config, f"{source.path}, Play {play.number} at line {play.line}", log.config_count)
    return None


def _in_recording(path: Path, limits: Limits, fork: Release | None) -> _Found | None:
    conversations = transcribe(open_recording([path], fork, limits)).conversations
    found = [_Found(c.config, f"{path}, connection {c.number}") for c in conversations if c.config]
    return found[-1]._replace(among=len(found)) if found else None


def _parse(paths: Sequence[Path], contents: Sequence[bytes], limits: Limits, fork: Release | None) -> Config:
    for path, data in zip(paths, contents, strict=True):
        _naming([path], parse_document, data, limits)
    return _naming(paths, parse_config_files, contents, limits, fork)


def read_networks(paths: Sequence[Path], limits: Limits) -> dict[str, Snapshot]:
    """By role, from three or four files in any order. A `-` stands for no critic.

    The order that was given holds if it fits, unless names or memory cells speak against it. It also holds
    if none fits, for the caller to say why.
    """
    if len(paths) == 4 and str(paths[1]) == "-":
        paths = [paths[0], *paths[2:]]
    roles = ROLES[Method.PPO if len(paths) == 4 else Method.CLONING]
    snapshots = [_naming([p], read_network, read_file(p, limits.snapshot_bytes), limits) for p in paths]
    if len(paths) != len(roles):
        raise FitError("give a whole set of networks: the files POLICY [CRITIC] ENCODER DECODER")
    for order in itertools.permutations(ROLES[Method.FLOW]) if len(paths) == 3 else ():
        networks = dict(zip(order, snapshots, strict=True))
        agreed = all(role_in_name(path) in (None, role) for path, role in zip(paths, order, strict=True))
        if agreed and _is_flow(networks):
            return networks
    ranks = {}
    for order in itertools.permutations(roles):
        networks = dict(zip(order, snapshots, strict=True))
        if (memory := _memory_size(networks)) is not None:
            named = [role_in_name(path) == role for path, role in zip(paths, order, strict=True)]
            reasons = all(named), _has_cell(networks["policy"]) or not memory, order == roles
            if any(reasons):
                ranks[order] = *reasons, sum(named)
    best = [order for order, rank in ranks.items() if rank == max(ranks.values())] or [roles]
    if len(best) > 1:
        raise FitError(f"these networks fit together in several ways; give them as {', '.join(roles)}")
    return dict(zip(best[0], snapshots, strict=True))


def _memory_size(networks: Mapping[str, Snapshot]) -> int | None:
    """None if the networks do not fit together in these roles."""
    policy, critic = networks["policy"], networks.get("critic")
    memory = policy.input_size - networks["encoder"].output_size
    if critic and (critic.input_size, critic.output_size) != (policy.input_size, 1):
        return None
    return memory if 0 <= memory == policy.output_size - networks["decoder"].input_size else None


def _is_flow(networks: Mapping[str, Snapshot]) -> bool:
    denoiser, decoder = networks["denoiser"], networks["decoder"]
    takes_all = denoiser.input_size == networks["encoder"].output_size + decoder.input_size + 1
    return takes_all and denoiser.output_size == decoder.input_size == decoder.output_size


def _has_cell(network: Snapshot) -> bool:
    return any(layer.kind in (LayerKind.MemoryCell, LayerKind.GRUCell) for _, layer in walk_layers(network))


def _naming(paths: Sequence[Path], parse: Callable[..., T], *arguments: object) -> T:
    try:
        return parse(*arguments)
    except ProtocolError as error:
        raise ProtocolError(f"{', '.join(map(str, paths))}: {error}") from None
