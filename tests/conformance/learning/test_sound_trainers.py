"""Sound trainers pass whatever they choose, and one that learns nothing does not."""

import sys

import pytest

from lakit.codec import RELEASES, Method, Transport
from lakit.conformance.cases.check import all_cases
from lakit.conformance.judge.findings import Verdict
from lakit.conformance.target import MINIMAL_TRAINER, Target
from lakit.spec import requirements
from tests.conformance.learning.checking import check, check_textbook
from tests.conformance.learning.textbook import Style


def not_passed(results):
    assert results
    return {
        case: result.message
        for case, result in results.items()
        if result.verdict is not Verdict.PASS and "a trainer that lakit launches" not in result.message
    }


@pytest.mark.slow
@pytest.mark.parametrize("method", Method)
def test_a_textbook_trainer_passes(method):
    assert (
        not_passed(check_textbook(method=method, release=RELEASES["5.7" if method is Method.PPO else "5.8"]))
        == {}
    )


@pytest.mark.slow
def test_other_sound_choices_pass_too():
    style = Style(
        log_ratio=True, centred=False, clamped=False, absolute_error=True, warm_up=True, cut="keep the row"
    )
    assert not_passed(check_textbook(style=style)) == {}


def test_a_trainer_may_drop_the_whole_of_a_cut_episode():
    assert (
        not_passed(check_textbook(style=Style(cut="drop the episode"), only=["learning.cut-episode"])) == {}
    )


@pytest.mark.slow
def test_the_oldest_release_has_no_masks_or_named_actions():
    only = ["learning.inclusive", "learning.named", "learning.masks"]
    results = check_textbook(only=only, release=RELEASES["5.5"])
    assert {case: result.verdict for case, result in results.items()} == {"learning.inclusive": Verdict.PASS}


@pytest.mark.slow
@pytest.mark.parametrize("method", Method)
def test_a_trainer_that_echoes_the_networks_fails(method):
    results = check(
        MINIMAL_TRAINER, method=method, release=RELEASES["5.8"], transport=Transport.SHARED_MEMORY
    )
    # An echo is the right answer at a rate of 0, and has no steps whose age or size could be judged.
    spared = ("learning.imitation-rate", "learning.up-to-date", "learning.clip")
    for case, result in results.items():
        if case in spared or not result.case.script.option:
            assert result.verdict in (Verdict.PASS, Verdict.UNSUPPORTED), case
            continue
        assert result.verdict is Verdict.FAIL, case
        assert "unchanged" in result.message


def test_the_stock_trainer_fails_only_for_its_known_bugs(stock_56):
    results = check(Target((sys.executable, stock_56)), release=RELEASES["5.6"])
    assert set(not_passed(results)) == {
        "learning.last-row",
        "learning.trim-successor",
        "learning.or-inclusive",
    }


def test_every_requirement_of_the_chapter_has_a_case():
    chapter = {id for id, requirement in requirements().items() if requirement.chapter == "learning.md"}
    about_learning = [case for case in all_cases() if case.id.startswith(("learning.", "baseline."))]
    assert chapter <= {case.requirement for case in about_learning}
