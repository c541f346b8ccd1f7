"""The soak, with its counts and pauses scaled down."""

import pytest

from lakit.conformance.cases.catalog import timing as soak
from lakit.conformance.cases.check import all_cases
from tests.conformance.cases.faults import SOAK_CATCHES, SOCKET
from tests.conformance.cases.trainers import check, check_of, not_passed

SOAK = {"transports": SOCKET, "soak": True}


@pytest.fixture(autouse=True)
def scaled_down(monkeypatch):
    for name, value in {
        "FEWEST_BUFFERS": 90,
        "MOST_BUFFERS": 90,
        "CONFIG_PAUSE_S": 1,
        "PLAY_PAUSE_S": 9,
    }.items():
        monkeypatch.setattr(soak, name, value)


@pytest.mark.slow
@pytest.mark.parametrize("catch", SOAK_CATCHES, ids=lambda catch: catch.fault)
def test_the_fault_is_caught_by_its_case(catch):
    [result] = check(catch.fault, catch.case, **SOAK)
    assert (result.verdict in ("fail", "warn"), result.broken) == (True, result.case.requirement)
    assert catch.says in result.message


@pytest.mark.slow
def test_a_sound_trainer_passes_and_progress_is_shown():
    lines = []
    assert not_passed(check("none", "soak.*", **SOAK, strict=True, on_progress=lines.append)) == {}
    assert "soak.buffers on socket: 1 buffers, of 90 to 90" in lines


def test_every_case_catches_a_fault():
    assert {case.id for case in all_cases() if case.script.option == "soak"} == {
        catch.case for catch in SOAK_CATCHES
    }


def test_it_runs_only_when_asked_for_by_its_option_or_by_name():
    def soaks(*only):
        return any(case.script.option == "soak" for case, _ in check_of(only=only).cases)

    assert (soaks(), soaks("*"), soaks("soak.*"), soaks("reply.each", "soak.*")) == (False, False, True, True)
