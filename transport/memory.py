"""Named shared memory on each platform.

`multiprocessing.shared_memory` will not do: before Python 3.13 it removes a region at exit even when it
only attached to it, which pulls the controls from under the game.
"""

import contextlib
import itertools
import mmap
import os
import sys
from collections.abc import Iterable
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from lakit.codec import Control, ProtocolError, Release
from lakit.codec.regions import Region, object_name
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.wire import Slot
from lakit.codec.words import NO_ID

if sys.platform == "win32":
    import _winapi

    def _map(name: str, size: int, create: bool) -> mmap.mmap:
        if create:
            return mmap.mmap(-1, size, tagname=name)
        # mmap would silently create a missing region, so hold the real one open meanwhile.
        handle = _winapi.OpenFileMapping(_winapi.FILE_MAP_READ, False, name)
        try:
            return mmap.mmap(-1, size, tagname=name)
        finally:
            _winapi.CloseHandle(handle)

    def _remove(name: str) -> None:
        """Windows removes a region when its last handle closes."""

else:
    import _posixshmem  # type: ignore[import-not-found]

    def _map(name: str, size: int, create: bool) -> mmap.mmap:
        descriptor = _posixshmem.shm_open(name, os.O_RDWR | (os.O_CREAT | os.O_EXCL if create else 0), 0o600)
        try:
            if create:
                _reserve(descriptor, size + -size % mmap.PAGESIZE)
            elif (found := os.fstat(descriptor).st_size) < size:
                raise OSError(f"it has {found} bytes where the config needs {size}")
            return mmap.mmap(descriptor, size)
        except BaseException:
            if create:
                _remove(name)
            raise
        finally:
            os.close(descriptor)

    def _reserve(descriptor: int, size: int) -> None:
        os.ftruncate(descriptor, size)
        if sys.platform == "linux":
            os.posix_fallocate(descriptor, 0, size)  # a full /dev/shm is an error here, or a SIGBUS later

    def _remove(name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            _posixshmem.shm_unlink(name)


def region_exists(name: str) -> bool:
    try:
        _map(object_name(name), 1, create=False).close()
    except OSError:
        return False
    return True


def remove_region(name: str) -> None:
    """Remove a region that a killed process has left behind."""
    _remove(object_name(name))


class SharedArrays:
    """Regions as numpy arrays; call it with a region to get its array. Only their creator removes them.

    Creating raises OSError. Attaching raises ProtocolError, since a peer named the regions.
    """

    def __init__(self, regions: Iterable[Region], *, create: bool = False) -> None:
        self._arrays: dict[Region, NDArray[Any]] = {}
        self._created: list[str] = []
        try:
            for region in regions:
                if region.name is not None:
                    self._arrays[region] = self._open(region.name, region.slot, create)
        except BaseException:
            self.close()
            raise

    def __call__(self, region: Region) -> NDArray[Any]:
        return np.empty(region.slot.shape, region.slot.dtype) if region.name is None else self._arrays[region]

    def close(self) -> None:
        """A mapping goes when its last view does, so a view that someone still holds stays valid."""
        self._arrays.clear()
        while self._created:
            _remove(self._created.pop())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open(self, name: str, slot: Slot, create: bool) -> NDArray[Any]:
        try:
            mapping = _map(object_name(name), slot.nbytes, create)
        except OSError as error:
            if create:
                raise
            reason = "it does not exist" if isinstance(error, FileNotFoundError) else error.strerror or error
            raise ProtocolError(
                f"cannot open the shared-memory region {name} ({slot.name}): {reason}"
            ) from None
        if create:
            self._created.append(object_name(name))
        return slot.view(memoryview(mapping))


class Controls(Protocol):
    """The control words. Each call is one access, so a test can interleave the two sides at will."""

    def read(self, control: Control) -> int: ...

    def write(self, control: Control, value: int) -> None: ...


def reset_controls(controls: Controls) -> None:
    """Set the controls as the engine does when it creates them or attaches to them."""
    for control in Control:
        controls.write(control, NO_ID if control in (Control.NetworkId, Control.ReplayBufferId) else 0)


class SharedControls:
    def __init__(self, name: str, release: Release = DEFAULT_RELEASE, *, create: bool = False) -> None:
        self.name = name
        self._index = {control: index for index, control in enumerate(release.controls)}
        region = Region(name, Slot("controls", np.dtype("<i4"), (len(release.controls),)))
        self._memory = SharedArrays([region], create=create)
        self._words = self._memory(region)
        if create:
            reset_controls(self)

    def read(self, control: Control) -> int:
        return int(self._words[self._index[control]])

    def write(self, control: Control, value: int) -> None:
        self._words[self._index[control]] = value

    def read_at_signal(self, signal: Control, control: Control, looks: int) -> int | None:
        """Spin until `signal` is raised, and return `control` at that instant. None after `looks` tries."""
        flag, index = self._index[signal], self._index[control]
        with memoryview(self._words.view(np.int32).data) as words:  # several times quicker than numpy
            for _ in itertools.repeat(None, looks):
                if words[flag]:
                    return words[index]
        return None

    def close(self) -> None:
        self._words = self._words.copy()
        self._memory.close()
