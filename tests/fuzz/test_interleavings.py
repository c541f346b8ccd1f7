"""Every ordering of the shared-memory handshakes."""

import os

import pytest

from lakit.codec import RELEASES, Control, Method
from tests.fuzz.machines.interleavings import EXITED, ShortRun, TrainerResult, explore

NETWORKS = 4 if os.environ.get("LAKIT_PROFILE") == "long" else 2


@pytest.mark.parametrize(
    ("method", "release"), [(Method.PPO, "5.7"), (Method.PPO, "5.5"), (Method.CLONING, "5.7")]
)
def test_our_trainers_end_is_safe_in_every_ordering(method, release):
    run = ShortRun(method, RELEASES[release], NETWORKS)
    exploration = run.explore()
    assert run.faults(exploration) == {}
    ends = {(engine.state, trainer.published) for engine, trainer in exploration.endings}
    assert ends >= {("stopped", 0), ("stopped", 2), ("completed", 0), ("completed", 1)}


def by_hand(run, flaw):
    """One set and then Complete, straight from the spec but for the flaw."""

    class Stopped(Exception):
        pass

    def trainer(port):
        def wait(control, value, place):
            while port.rest(place) or port.read(control) != value:
                if port.read(Control.StopSignal):
                    raise Stopped

        def fill(index):
            for half in (0, 1):
                port.write((run.regions.networks[index].name, half), run.snapshots(1)[index][:1])

        try:
            wait(Control.ConfigSignal, 1, "config")
            for index in range(run.networks):
                port.write(Control.NetworkSignal, 1)
                wait(Control.NetworkSignal, 0, ("asking", index))
            wait(Control.ExperienceSignal, 1, "buffer")
            port.write(Control.ExperienceSignal, 0)
            for index in range(run.networks):
                wait(Control.NetworkSignal, 0, ("offering", index))
                steps = {
                    "region": lambda index=index: fill(index),
                    "id": lambda index=index: port.write(Control.NetworkId, index),
                    "signal": lambda: port.write(Control.NetworkSignal, 1),
                }
                for name in sorted(steps, key=lambda name: flaw == f"{name} last"):
                    steps[name]()
            if flaw != "completes early":
                wait(Control.NetworkSignal, 0, "last network")
            port.write(Control.CompleteSignal, 1)
            if flaw != "exits at once":
                wait(Control.CompleteSignal, 0, "completing")
        except Stopped:
            pass
        port.write(EXITED, 1)
        return TrainerResult(sound=True, published=1)

    return trainer


@pytest.mark.parametrize(
    ("flaw", "fault"),
    [
        (None, None),
        ("region last", "the engine reads a torn or wrong network"),
        ("id last", "the engine has crashed"),
        ("completes early", "a network is lost"),
        ("exits at once", "the engine has failed"),
    ],
)
def test_each_race_of_the_spec_is_found(flaw, fault):
    run = ShortRun()
    faults = run.faults(run.explore(by_hand(run, flaw)))
    assert fault in faults if fault else not faults


def test_the_exit_race_lies_between_two_looks_of_the_engine():
    run = ShortRun()
    ordering = run.faults(run.explore(by_hand(run, "exits at once")))["the engine has failed"]
    looks = [
        line for line in ordering[: ordering.index(f"engine reads {EXITED}: 1")] if "engine reads" in line
    ]
    assert looks[-2:] == ["engine reads NetworkSignal: 0", "engine reads CompleteSignal: 0"]


def test_two_parties_that_wait_for_each_other_are_a_deadlock():
    def party(mine, theirs):
        def polite(port):
            port.write(mine, 1)
            while port.rest("waiting") or port.read(theirs):
                pass
            port.write(mine, 0)

        return polite

    exploration = explore(party("a", "b"), party("b", "a"), ("first", "second"))
    assert exploration.deadlock == ["first writes a: 1", "second writes b: 1"]
    assert list(exploration.endings) == [(None, None)]


def test_every_result_of_a_lost_update_is_found():
    def count(port):
        port.write("n", port.read("n") + 1)
        return port.read("n")

    assert set(explore(count, count).endings) == {(1, 1), (1, 2), (2, 1), (2, 2)}
