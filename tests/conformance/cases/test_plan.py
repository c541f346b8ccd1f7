"""Cases share launches, and each still gets the verdict that it would get alone."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from operator import or_

import pytest

from lakit.codec import RELEASES, Transport
from lakit.conformance.cases.case import Setup
from lakit.conformance.cases.plan import plan_launches
from lakit.conformance.cases.runner import run_check
from lakit.conformance.probe.shm_probe import SharedMemoryProbe
from lakit.conformance.target import Target
from tests.conformance.cases.faults import CATCHES
from tests.conformance.cases.trainers import (
    SOURCE,
    TIMEOUT_SCALE,
    check,
    check_of,
    faulty,
    not_passed,
    verdicts,
)

SOCKET = {"transports": (Transport.SOCKET,)}
EVERY_RUN = [
    check_of(release=r, transports=(t,), method=m)
    for r in RELEASES.values()
    for m in r.methods
    for t in Transport
]


def scripts_of(selection):
    return list(dict.fromkeys(case.script for case, _ in selection.cases))


def launches_of(selection):
    return plan_launches(scripts_of(selection), selection.method)


def test_each_script_is_on_one_launch_whose_setups_agree():
    for selection in EVERY_RUN:
        launches = launches_of(selection)
        assert sorted(id(s) for launch in launches for s in launch) == sorted(map(id, scripts_of(selection)))
        for launch in launches:
            reduce(or_, (script.setup for script in launch))


def test_a_default_check_has_a_launch_for_each_ending_and_few_more():
    assert [len(launches_of(check_of(transports=(transport,)))) for transport in Transport] == [21, 21]


def test_the_cases_of_a_launch_share_one_again_when_only_they_are_chosen():
    for selection in EVERY_RUN:
        for launch in launches_of(selection):
            in_the_catalog = [script for script in scripts_of(selection) if script in launch]
            assert plan_launches(in_the_catalog, selection.method) == [launch]


def test_setups_are_joined_key_by_key_and_never_override_each_other():
    first = Setup(memory=0, ppo={"Seed": 0}, launch={"task": "A"})
    both = first | Setup(newline="B", ppo={"GaeLambda": 1})
    assert (both.memory, both.newline, both.launch) == (0, "B", {"task": "A"})
    assert both.ppo == {"Seed": 0, "GaeLambda": 1}
    with pytest.raises(ValueError, match="both 0 and 1"):
        first | Setup(ppo={"Seed": 1})


def test_a_failure_goes_to_the_later_case_whose_setup_caused_it():
    results = check("no-convolutions", "complete.sent", "schema.newer-layers", **SOCKET)
    assert [(r.case.id, r.verdict, r.after) for r in results] == [
        ("schema.newer-layers", "fail", ()),
        ("complete.sent", "pass", ()),
    ]


def check_with_a_fault_only_in(folder, fault, *only):
    code = (
        f"import runpy, sys; sys.argv.insert(1, {fault!r} if {folder!r} in sys.argv[-1] else 'none');"
        f"runpy.run_path({str(SOURCE)!r}, run_name='__main__')"
    )
    target = Target((sys.executable, "-S", "-c", code))
    return run_check(check_of(target, only=only, **SOCKET, timeout_scale=TIMEOUT_SCALE))


@pytest.mark.slow
def test_a_fault_that_needs_two_setups_names_both():
    results = check_with_a_fault_only_in(
        "My Game", "flat-schemas-only", "launch.path-spaces", "schema.every-type"
    )
    assert [(r.case.id, r.verdict, r.after) for r in results] == [
        ("launch.path-spaces", "pass", ()),
        ("schema.every-type", "fail", ("launch.path-spaces",)),
    ]


@pytest.mark.slow
def test_optional_input_fails_no_case_that_shares_its_launch():
    only = ("launch.path-spaces", "config.unknown-keys", "schema.every-type")
    assert not_passed(check_with_a_fault_only_in("My Game", "strict-keys", *only)) == {}


def test_the_long_waits_are_cut_short_when_the_plain_conversation_breaks_off():
    found = verdicts(check("byte-too-many", "reply.length", "timing.l*", **SOCKET, timeout_scale=1))
    assert (found.pop(("reply.length", "socket")), set(found.values())) == ("fail", {"skipped"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "sign"),
    [
        ("silent", "waiting for the answer to buffer 1"),
        ("nan-weight", "in set 1, the decoder has"),
    ],
)
def test_the_first_sign_of_trouble_is_shown_before_its_verdict(fault, sign):
    lines = []
    check(fault, "reply.finite", **SOCKET, on_progress=lines.append)
    assert lines[0].startswith(f"the plain conversation on socket: {sign}")


def on_its_shared_launch(catch):
    """The verdicts of the case, and the other cases of its launch that fail there but pass alone."""
    found, blamed = [], []
    for transport in catch.transports:
        selection = {"transports": (transport,), "method": catch.method, "release": RELEASES[catch.release]}
        chosen = check_of(**selection).cases
        rows = [
            [c.id for c, _ in chosen if c.script in launch] for launch in launches_of(check_of(**selection))
        ]
        results = check(catch.fault, *next(ids for ids in rows if catch.case in ids), **selection)
        [own] = [r for r in results if r.case.id == catch.case]
        if own.verdict == "skipped":  # by luck, the plain conversation can meet a race first
            own = next((r for r in results if r.broken == own.case.requirement), own)
        found.append((own.verdict, own.case.level, own.after))
        blamed += [r.case.id for r in results if r.after]
    return found, blamed


@pytest.mark.slow
@pytest.mark.skipif(os.environ.get("LAKIT_PROFILE") != "long", reason="it takes minutes: LAKIT_PROFILE=long")
def test_no_fault_is_hidden_or_passed_on_by_a_shared_launch():
    with ThreadPoolExecutor(6) as pool:
        outcomes = dict(zip(CATCHES, pool.map(on_its_shared_launch, CATCHES), strict=True))
    hidden = {
        catch: found
        for catch, (found, _) in outcomes.items()
        if any(verdict != ("fail" if level == "MUST" else "warn") for verdict, level, _ in found)
    }
    assert hidden == {}
    passed_on = {catch.fault for catch, (_, blamed) in outcomes.items() if blamed}
    # Any case can meet these two, by its place on the launch or by luck.
    assert passed_on <= {"dies-after-20-rounds", "signals-just-first"}


def test_a_quick_check_has_five_launches_no_long_wait_and_the_basics_of_learning():
    for transport in Transport:
        quick = check_of(transports=(transport,), quick=True)
        assert len(launches_of(quick)) == 5
        assert max(script.seconds for script in scripts_of(quick)) <= 1
        assert {"learning.weights", "learning.direction"} <= {case.id for case, _ in quick.cases}


def test_a_quick_check_keeps_the_numbers_of_a_baseline_but_for_the_long_run():
    whole, quick = (
        set(check_of(only=("baseline.*",), write_baseline="any", quick=q).cases) for q in (False, True)
    )
    assert [case.id for case, _ in whole - quick] == ["baseline.decay"]


@pytest.mark.slow
def test_the_caller_is_told_when_only_long_waits_are_left():
    results, moments = [], []
    only = ("launch.address", "timing.late-config")
    run_check(
        check_of(faulty("none"), only=only, timeout_scale=0.2, **SOCKET),
        results.append,
        on_waiting=lambda: moments.append(len(results)),
    )
    assert (moments, len(results)) == ([1], 2)


@pytest.mark.slow
def test_a_script_does_not_inherit_the_slow_pace_of_the_one_before(monkeypatch):
    paces, send_stop = [], SharedMemoryProbe.send_stop
    monkeypatch.setattr(SharedMemoryProbe, "send_stop", lambda p: (paces.append(p.leisure), send_stop(p)))
    check("none", "reply.each", "stop.inside-set", transports=(Transport.SHARED_MEMORY,))
    assert set(paces) == {0}
