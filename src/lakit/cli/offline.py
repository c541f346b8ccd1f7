"""The files that `lakit train --offline` is given."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from lakit.cli.terminal import say
from lakit.codec import Config, Method, Snapshot, build_snapshot
from lakit.codec.words import ROLES
from lakit.engine.networks.building import networks_for, policy_hash
from lakit.inspection.inputs import read_config, read_networks
from lakit.transport import SessionOptions
from lakit.transport.offline import OfflineJob, find_parts, open_job, read_records


def read_job(
    paths: Sequence[Path], configs: Sequence[Path], networks: Sequence[Path] | None, options: SessionOptions
) -> OfflineJob:
    def build(config: Config) -> list[bytes]:
        built = networks_for(config, limits)
        hashes = _hashes(config, [file for path in paths for file in find_parts(path)[1]])
        if unknown := [role for role in built if role not in hashes]:
            say(
                f"warning: the game's hash for its {' and '.join(unknown)} is not known, so it may refuse "
                "the result when it is next set up; --networks starts from its own"
            )
        return [
            build_snapshot(replace(n, compatibility_hash=hashes.get(role, 0))) for role, n in built.items()
        ]

    limits = options.limits
    return open_job(
        paths,
        config=read_config(configs, limits, options.release, say) if configs else None,
        snapshots=_in_id_order(read_networks(networks, limits)) if networks else build,
        limits=limits,
        release=options.release,
    )


def _in_id_order(networks: Mapping[str, Snapshot]) -> list[bytes]:
    return [build_snapshot(networks[role]) for role in next(r for r in ROLES.values() if {*r} == {*networks})]


def _hashes(config: Config, record_files: Sequence[Path]) -> dict[str, int]:
    """An encoder's and a decoder's are those of their schemas, which a record has."""
    hashes = {}
    if config.method is Method.CLONING:
        sizes = config.memory_size, config.observation_schema.encoded_size, config.action_schema.encoded_size
        hashes["policy"] = policy_hash(*sizes)
    if record := next((record for file in record_files for record in read_records(file)), None):
        hashes |= {"encoder": record.observation_hash, "decoder": record.action_hash}
    return hashes
