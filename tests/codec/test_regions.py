import uuid
from dataclasses import replace

import numpy as np
import pytest

from lakit.codec import Control, ProtocolError
from lakit.codec.regions import (
    object_name,
    plan_regions,
    read_experience,
    read_regions,
    region_name,
    regions_document,
    write_experience,
)
from lakit.codec.releases import DEFAULT_RELEASE
from tests.codec import samples

GUID = uuid.UUID("fbfffe00-0011-2233-4455-66778899aabb")
NOTHING = "{00000000-0000-0000-0000-000000000000}"
CONFIG = samples.config()


def memory(regions):
    return {region: np.full(region.slot.shape, 99, region.slot.dtype) for region in regions}.__getitem__


def test_names_on_each_platform():
    assert (
        region_name(GUID, "win32") == region_name(GUID, "linux") == "{FBFFFE00-0011-2233-4455-66778899AABB}"
    )
    assert region_name(GUID, "darwin") == "-__-AAARIjNEVWZ3iJmquw"
    assert [object_name("{A}", platform) for platform in ("win32", "linux", "darwin")] == [
        "{A}",
        "/{A}",
        "/{A}",
    ]


@pytest.mark.parametrize("name", ["", "../x", "Global\\x", "a\0", "x" * 65])
def test_a_name_cannot_reach_anything_else(name):
    with pytest.raises(ProtocolError, match="not the name"):
        object_name(name)


def test_the_controls_are_ten_integers():
    controls = DEFAULT_RELEASE.controls_layout.parse(np.arange(10, dtype="<i4").tobytes())
    assert (
        controls.ExperienceSignal,
        controls.CompleteSignal,
        controls.PingSignal,
        controls.ReplayBufferId,
    ) == (2, 5, 7, 9)


def test_regions_are_sized_for_the_maximum_counts():
    assert [region.slot.nbytes for region in plan_regions(CONFIG)] == [
        30,
        31,
        32,
        33,
        16,
        16,
        4,
        32,
        48,
        48,
        24,
        72,
        72,
        24,
    ]


def test_absent_and_empty_arrays_have_no_region():
    config = samples.config(
        HasCompletions=False, HasFinalObservations=False, MemoryStates=[samples.stream("M", 0)]
    )
    regions = plan_regions(config)
    document = regions_document(config, regions, "linux")
    [names] = document["ReplayBuffers"]
    assert (names["EpisodeCompletionModesGuid"], names["EpisodeFinalObservationsGuids"]) == (NOTHING, [])
    assert names["MemoryStatesGuids"] == names["EpisodeFinalMemoryStatesGuids"] == [NOTHING]
    assert read_regions(replace(config, document={"SharedMemory": document})) == regions


def test_experience_fills_only_the_first_rows():
    regions = plan_regions(CONFIG)
    arrays = memory(regions)
    controls = write_experience(CONFIG, regions, arrays, samples.experience())
    assert controls == {
        Control.ReplayBufferId: 0,
        Control.ExperienceEpisodeNum: 1,
        Control.ExperienceStepNum: 2,
    }
    rewards = arrays(regions.buffers[0]["rewards"][0])
    assert rewards.ravel().tolist() == [23, 24, 99, 99, 99, 99]
    found = read_experience(CONFIG, regions, arrays, controls.get)
    rewards[:] = 0
    assert found == samples.experience(version=-1)


@pytest.mark.parametrize(("control", "value"), [(Control.ExperienceStepNum, 7), (Control.ReplayBufferId, -1)])
def test_a_control_out_of_bounds_is_named(control, value):
    regions = plan_regions(CONFIG)
    with pytest.raises(ProtocolError, match=f"{value}.*the control {control.name}"):
        read_experience(CONFIG, regions, memory(regions), lambda c: value if c is control else 0)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda d: d["NetworkGuids"].pop(), "3 regions are named where the config needs 4"),
        (lambda d: d["ReplayBuffers"].pop(), "listed for 0 replay buffers"),
        (lambda d: d["ReplayBuffers"][0].pop("RewardsGuids"), "RewardsGuids is missing"),
        (lambda d: d.update(ProcessNum=2), "shared by 2 games"),
    ],
)
def test_a_wrong_list_of_regions_is_refused(change, words):
    document = regions_document(CONFIG, plan_regions(CONFIG))
    change(document)
    with pytest.raises(ProtocolError, match=words):
        read_regions(replace(CONFIG, document={"SharedMemory": document}))
