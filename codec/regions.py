"""Shared memory: the regions that a config calls for, their names, and experience inside them.

The regions are the tensors of the experience layout, sized for the maximum counts. Its scalars travel in
the controls. So a field is declared once for both transports.
"""

import base64
import re
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lakit.codec.config import Config, Teams
from lakit.codec.config_json import REGIONS_KEY, Document
from lakit.codec.errors import ProtocolError
from lakit.codec.keys import expect, member
from lakit.codec.text import quoted
from lakit.codec.wire import DTYPES, Count, Experience, Scalar, Scope, Slot, Streams, Tensor
from lakit.codec.words import Control

_NO_GUID = uuid.UUID(int=0)


def region_name(guid: uuid.UUID, platform: str = sys.platform) -> str:
    """How the engine spells a GUID. macOS allows only short names."""
    if platform == "darwin":
        return base64.urlsafe_b64encode(guid.bytes).decode().rstrip("=")
    return "{" + str(guid).upper() + "}"


def new_region_name() -> str:
    return region_name(uuid.uuid4())


def object_name(name: str, platform: str = sys.platform) -> str:
    """The operating system's name for a region. A name that could lead to a file is refused."""
    if not re.fullmatch(r"[A-Za-z0-9{}_-]{1,64}", name):
        raise ProtocolError(f"{quoted(name)} is not the name of a shared-memory region")
    return name if platform == "win32" else "/" + name


@dataclass(frozen=True)
class Region:
    name: str | None
    """None for an array of no bytes, which has no region."""
    slot: Slot


@dataclass(frozen=True)
class RegionMap:
    networks: Mapping[int, Region]
    """By network id."""
    buffers: Mapping[int, Mapping[str, tuple[Region, ...]]]
    """By replay buffer id, the regions of each experience field."""

    def __or__(self, other: "RegionMap") -> "RegionMap":
        """The regions of two teams that share a communicator."""
        return RegionMap({**self.networks, **other.networks}, {**self.buffers, **other.buffers})

    def __iter__(self) -> Iterator[Region]:
        yield from self.networks.values()
        for buffer in self.buffers.values():
            for regions in buffer.values():
                yield from regions


Arrays = Callable[[Region], NDArray[Any]]
"""Gives the whole array that a region holds."""


def plan_regions(config: Config, new_name: Callable[[], str] = new_region_name) -> RegionMap:
    """Fresh names for everything that the engine would create."""

    def region(slot: Slot) -> Region:
        return Region(new_name() if slot.nbytes else None, slot)

    return RegionMap(
        dict(zip(config.network_ids, map(region, _network_slots(config)), strict=True)),
        {
            buffer_id: {
                name: tuple(map(region, slots)) for name, _, slots in _buffer_slots(config, buffer_id)
            }
            for buffer_id in config.buffer_ids
        },
    )


def regions_document(config: Config | Teams, regions: RegionMap, platform: str = sys.platform) -> Document:
    """The object that lists the regions' names. A later team's file lists the earlier teams' too."""
    nothing = region_name(_NO_GUID, platform)
    buffers = []
    for buffer_id, buffer in regions.buffers.items():
        node: Document = {}
        for name, field, _ in _buffer_slots(config, buffer_id):
            names = [region.name or nothing for region in buffer[name]]
            node[field.region] = names if isinstance(field, Streams) else next(iter(names), nothing)
        buffers.append(node)
    networks = [{"NetworkId": i, "Guid": region.name or nothing} for i, region in regions.networks.items()]
    return {"NetworkGuids": networks, "ReplayBuffers": buffers}


def read_regions(config: Config) -> RegionMap:
    """The regions of a config that was read from shared-memory files, without those of earlier teams."""
    document = member(config.document, REGIONS_KEY, dict)
    if (count := expect(document.get("ProcessNum", 1), int, "ProcessNum")) != 1:
        raise ProtocolError(
            f"regions shared by {count} games are not supported; the engine's own classes use 1",
            path="ProcessNum",
        )
    guids = {}
    for node in member(document, "NetworkGuids", list):
        node = expect(node, dict, "NetworkGuids")
        guids[member(node, "NetworkId", int, "NetworkGuids")] = member(node, "Guid", str, "NetworkGuids")
    first = config.first_network_id
    networks = _named([guids[i] for i in sorted(guids) if i >= first], _network_slots(config), "NetworkGuids")
    nodes = member(document, "ReplayBuffers", list, REGIONS_KEY)
    if len(nodes) != (count := max(config.buffer_ids, default=-1) + 1):
        raise ProtocolError(f"regions are listed for {len(nodes)} replay buffers; the config has {count}")
    buffers = {}
    for buffer_id in config.buffer_ids:  # an entry has no id but its position
        path = f"{REGIONS_KEY}.ReplayBuffers[{buffer_id}]"
        node, buffer = expect(nodes[buffer_id], dict, path), {}
        for name, field, slots in _buffer_slots(config, buffer_id):
            if not slots:
                names = []
            elif isinstance(field, Streams):
                names = member(node, field.region, list, path)
            else:
                names = [member(node, field.region, str, path)]
            buffer[name] = _named(names, slots, f"{path}.{field.region}")
        buffers[buffer_id] = buffer
    return RegionMap(dict(zip(config.network_ids, networks, strict=True)), buffers)


def read_experience(
    config: Config | Teams, regions: RegionMap, arrays: Arrays, control: Callable[[Control], int]
) -> Experience:
    """The buffer that the controls announce, copied: the game reuses its regions."""
    layout = config.release.layout(Experience)
    values: dict[str, Any] = {}
    scope = Scope(config, values)
    for name, field in layout.fields.items():
        if isinstance(field, Scalar) and field.control is not None:
            try:
                values[name] = field.join([np.array(control(field.control))], scope)
            except ProtocolError as error:
                error.path = f"the control {getattr(field.control, 'name', field.control)}"
                raise
        elif isinstance(field, Tensor) and field.region:
            views = [arrays(r)[: field.rows(scope)] for r in regions.buffers[values["buffer_id"]][name]]
            values[name] = field.join([view.copy() for view in views], scope)
    experience = layout.pack(values)
    assert isinstance(experience, Experience)
    return experience


def write_experience(
    config: Config | Teams, regions: RegionMap, arrays: Arrays, experience: Experience
) -> dict[Control, int]:
    """Fill the first rows of each region, leaving the rest as it is. Returns the controls to set."""
    layout = config.release.layout(Experience)
    values = layout.unpack(experience)
    scope = Scope(config, values)
    controls = {}
    for name, field in layout.fields.items():
        if isinstance(field, Scalar) and field.control is not None:
            controls[field.control] = values[name]
        elif isinstance(field, Tensor) and field.region:
            targets = regions.buffers[experience.buffer_id][name]
            for region, (_, array) in zip(targets, field.split(name, values[name], scope), strict=True):
                arrays(region)[: len(array)] = array
    return controls


def _network_slots(config: Config) -> list[Slot]:
    return [Slot(f"network {network.id}", DTYPES["u8"], (network.size,)) for network in config.networks]


def _buffer_slots(config: Config | Teams, buffer_id: int) -> Iterator[tuple[str, Tensor, list[Slot]]]:
    values = {"buffer_id": buffer_id}
    scope = Scope(config, values)
    for name, field in config.release.layout(Experience).fields.items():
        if isinstance(field, Count):
            values[name] = field.bound(scope)
        elif isinstance(field, Tensor) and field.region:
            yield name, field, field.slots(name, scope)


def _named(names: list[Any], slots: list[Slot], path: str) -> tuple[Region, ...]:
    if len(names) != len(slots):
        raise ProtocolError(f"{len(names)} regions are named where the config needs {len(slots)}", path=path)
    return tuple(
        Region(expect(name, str, path) if slot.nbytes else None, slot)
        for name, slot in zip(names, slots, strict=True)
    )
