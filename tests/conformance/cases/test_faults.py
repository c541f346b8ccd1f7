"""Every case is able to fail, and fails for the reason that it is there for."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from lakit.codec import RELEASES, Method
from lakit.conformance.cases import Verdict, all_cases
from lakit.spec import Level
from tests.conformance.cases.faults import CATCHES, SOCKET
from tests.conformance.cases.trainers import SOURCE, check


@pytest.fixture(scope="module")
def outcomes(request):
    """Most of these only wait, so those that are asked for run side by side."""
    items = [
        item
        for item in request.session.items
        if "outcomes" in item.fixturenames and item.module is request.module
    ]
    with ThreadPoolExecutor(8) as pool:
        yield {
            c: pool.submit(
                check,
                c.fault,
                c.case,
                selection={"transports": c.transports, "method": c.method, "release": RELEASES[c.release]},
            )
            for c in (item.callspec.params["catch"] for item in items)
        }


@pytest.mark.slow
@pytest.mark.parametrize("catch", CATCHES, ids=lambda c: f"{c.fault}/{c.case}/{c.method}")
def test_the_fault_is_caught_by_its_case(outcomes, catch):
    results = outcomes[catch].result()
    assert [result.transport for result in results] == list(catch.transports)
    for result in results:
        assert result.verdict is (Verdict.FAIL if result.case.level is Level.MUST else Verdict.WARN), result
        assert catch.says in result.message
        if len(result.case.script.cases) > 1 and result.case.requirement != "TIME-PATIENCE":
            assert result.finding.requirement == result.case.requirement, result.message


def test_a_trainer_that_does_not_clone_is_not_failed_for_that():
    chosen = {"transports": SOCKET, "release": RELEASES["5.8"], "learning": True}
    results = check("ppo-only", "cloning.memory-width", "learning.raw-units", selection=chosen)
    assert [result.verdict for result in results] == [Verdict.UNSUPPORTED] * 2


def test_the_memory_key_is_named_although_the_plain_conversation_fails():
    chosen = {"transports": SOCKET, "release": RELEASES["5.8"], "method": Method.CLONING}
    results = check("reads-memory-key", "reply.each", "cloning.memory-width", selection=chosen)
    assert (results[-1].verdict, results[-1].broken) == (Verdict.FAIL, "CLONE-MEMORY")


def test_every_case_catches_a_fault():
    assert {case.id for case in all_cases() if not case.learning} == {catch.case for catch in CATCHES}


def test_every_fault_has_a_case():
    calls = re.findall(r'\b(?:on|crash_if)\(((?:"[a-z0-9-]+"(?:, )?)+)', SOURCE.read_text())
    switches = {name for call in calls for name in re.findall(r'"(.+?)"', call)}
    assert len(switches) > 70
    assert switches <= {catch.fault for catch in CATCHES}
