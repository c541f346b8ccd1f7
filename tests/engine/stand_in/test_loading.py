import struct

import numpy as np
import pytest

from lakit.codec import RELEASES, Snapshot, build_snapshot
from lakit.codec.config import standard_config
from lakit.codec.schemas import actions, observations
from lakit.codec.snapshot import Layer, LayerKind
from lakit.conformance.judge.streams import framing_hint
from lakit.engine.networks.building import build_critic, build_policy
from lakit.engine.stand_in import EngineCrash
from lakit.engine.stand_in.end import Response, SocketEnd
from lakit.engine.stand_in.loading import LoadResult, engine_load_check
from lakit.engine.stand_in.scripted import ScriptedSocket, VirtualClock

GOOD = build_snapshot(build_critic(3, memory_size=0, hidden_size=20))
check = engine_load_check(RELEASES["5.7"])


def patched(offset, value, data=GOOD):
    return data[:offset] + struct.pack("<I", value) + data[offset + 4 :]


def smaller():
    return build_snapshot(build_critic(3, memory_size=0, hidden_size=2)).ljust(len(GOOD), b"\0")


@pytest.mark.parametrize(
    ("data", "verdict", "playable"),
    [
        pytest.param(GOOD, LoadResult.LOADED, True, id="unchanged"),
        pytest.param(GOOD[:24], LoadResult.REFUSED, False, id="no model"),
        pytest.param(patched(0, 1), LoadResult.REFUSED, False, id="magic"),
        pytest.param(patched(4, 2), LoadResult.REFUSED, False, id="version"),
        pytest.param(patched(8, 4), LoadResult.HARMFUL, False, id="input size"),
        pytest.param(patched(12, 2), LoadResult.HARMFUL, False, id="output size"),
        pytest.param(build_snapshot(build_critic(4)), LoadResult.HARMFUL, False, id="another network"),
        pytest.param(patched(16, 5), LoadResult.HARMFUL, True, id="hash"),
        pytest.param(patched(20, len(GOOD) - 23), LoadResult.CRASH, False, id="model too long"),
        pytest.param(patched(20, len(GOOD) - 28), LoadResult.SHRUNK, True, id="last weight cut off"),
        pytest.param(patched(20, 100), LoadResult.CRASH, False, id="layers cut off"),
        pytest.param(smaller(), LoadResult.SHRUNK, True, id="smaller model"),
        pytest.param(patched(20, len(GOOD) - 24, smaller()), LoadResult.LOADED, True, id="bytes left over"),
        pytest.param(patched(24, 1), LoadResult.IGNORED, False, id="model magic"),
        pytest.param(patched(28, 2), LoadResult.IGNORED, False, id="model version"),
        pytest.param(patched(32, 0), LoadResult.CRASH, False, id="layer kind 0"),
        pytest.param(GOOD[:-4] + np.float32("nan").tobytes(), LoadResult.HARMFUL, False, id="NaN"),
    ],
)
def test_what_the_engine_makes_of_a_snapshot(data, verdict, playable):
    load = check(data, GOOD)
    assert (load.verdict, load.snapshot is not None) == (verdict, playable)
    assert bool(load.reason) == (verdict is not LoadResult.LOADED)


def test_a_layer_kind_from_a_later_release_crashes():
    gru = build_snapshot(build_policy(2, 2, memory_size=2, hidden_size=2, gru=True))
    verdicts = [engine_load_check(RELEASES[name])(gru, gru).verdict for name in ("5.6", "5.7")]
    assert verdicts == [LoadResult.CRASH, LoadResult.LOADED]


def receiving(*snapshots, release="5.7", header=b"\3" + bytes(8)):
    schemas = observations.Continuous(3), actions.Continuous(1)
    config = standard_config(*schemas, [len(GOOD)] * 4, release=RELEASES[release])
    trainer = ScriptedSocket(VirtualClock())
    trainer.trainer_writes(b"".join(header + data for data in snapshots))
    return SocketEnd(trainer, config, [GOOD] * 4)


def test_after_a_wrong_model_magic_later_weights_are_not_picked_up():
    end = receiving(patched(24, 1), GOOD[:-4] + np.float32(5).tobytes())
    assert [end.receive_network(0), end.receive_network(0)] == [Response.Success] * 2
    assert end.loaded.snapshots[0] == GOOD


def test_a_smaller_model_crashes_the_next_transfer():
    end = receiving(smaller(), GOOD)
    assert end.receive_network(0) is Response.Success
    with pytest.raises(EngineCrash, match="no longer has its size"):
        end.receive_network(0)


@pytest.mark.parametrize(
    ("ours", "header", "theirs"), [("5.7", b"\7\3" + bytes(4), "5.5"), ("5.5", b"\3" + bytes(8), "5.7")]
)
def test_another_releases_framing_is_recognised(ours, header, theirs):
    end = receiving(GOOD, release=ours, header=header)
    assert end.receive_network(0) is not Response.Success
    assert (
        framing_hint(header + GOOD, RELEASES[ours])
        == f"this looks like {theirs} framing; try --engine {theirs}"
    )


@pytest.mark.parametrize(
    "data", [b"", b"\7\7", b"\5", b"HTTP/1.1 400", b"\3" + bytes(60), b"\3" + bytes(8) + GOOD]
)
def test_no_guess_without_evidence(data):
    assert framing_hint(data, RELEASES["5.6"]) == ""


@pytest.mark.parametrize(
    ("least", "most", "result"), [(-np.inf, np.inf, "LOADED"), (np.inf, np.inf, "HARMFUL")]
)
def test_a_clamp_may_leave_a_side_open(least, most, result):
    clamp = Layer(LayerKind.Clamp, {"Size": 1, "MinValues": [least], "MaxValues": [most]})
    data = build_snapshot(Snapshot.of(clamp))
    assert check(data, data).verdict.name == result
