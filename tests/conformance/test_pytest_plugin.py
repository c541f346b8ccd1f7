import contextlib
import subprocess
import sys

import pytest

import lakit.conformance.pytest_plugin.suite  # noqa: F401 (or pytester would import numpy anew for each run)
from lakit.conformance.launch import ReservedPort
from tests.conformance.cases.test_own_game import rover, save
from tests.conformance.cases.test_own_game import trainer as one_game_trainer
from tests.conformance.reports.trainers import Trainer

pytest_plugins = ["pytester"]

PLUGIN = "lakit.conformance.pytest_plugin"


@pytest.fixture
def run(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # the same, installed or not
    return lambda *arguments: pytester.runpytest_inprocess("-p", PLUGIN, "-ra", *arguments)


@pytest.fixture
def suite(pytester):
    def suite(kind, prelude="", **flags):
        trainer = Trainer(pytester.path, kind)
        call = f"conformance_tests({trainer.command!r}, **{flags!r})"
        pytester.makepyfile(test_it=f"from {PLUGIN} import conformance_tests\n{prelude}\ntest_kit = {call}")
        return trainer

    return suite


def test_importing_it_adds_only_itself():
    code = (
        f"import sys, pytest; before = set(sys.modules); import {PLUGIN}; print(*set(sys.modules) - before)"
    )
    added = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert sorted(added) == [
        "lakit",
        "lakit.conformance",
        "lakit.conformance.options",
        PLUGIN,
    ]


def test_it_is_inert_unless_asked(pytester, run):
    pytester.makepyfile("""
        import sys
        from unittest.mock import Mock
        thing = Mock()
        def test_own(): assert "lakit.conformance.cases" not in sys.modules
    """)
    pytester.runpytest_subprocess("-p", PLUGIN).assert_outcomes(passed=1)


@pytest.mark.slow
def test_the_tests_that_k_keeps_share_a_launch(suite, run):
    trainer = suite("sound")
    outcomes = run("-k", "socket and (reply.order or reply.hash or REPLY-HEADER)").parseoutcomes()
    assert outcomes.keys() == {"passed", "deselected"} and outcomes["passed"] == 3
    assert len(trainer.launches()) == 1


def test_only_what_is_selected_runs_on_each_transport(suite, run):
    trainer = suite("sound")
    tests = ("launch.path-spaces[socket]", "launch.empty-argument[shm]")
    run(*(f"test_it.py::test_kit::{test}" for test in tests)).assert_outcomes(passed=2)
    assert sorted(("Socket" in words, "" in words) for words in trainer.launches().values()) == [
        (False, True),
        (True, False),
    ]


def test_a_failure_is_explained_and_what_depends_on_it_is_skipped(suite, run):
    suite("dead", only=["launch.ready", "config.large"], transport="socket")
    result = run()
    result.assert_outcomes(failed=1, skipped=1)
    result.stdout.fnmatch_lines(
        ["rule *LAUNCH-READY*", "output *| no GPU <found>", "rerun * --only launch.ready *"]
    )


@pytest.mark.slow
def test_a_broken_should_warns_and_a_known_failure_is_an_xfail(pytester, suite, run):
    pytester.makefile(".txt", known="stop.waiting")
    suite("grumpy", only=["stop.playing", "stop.waiting"], transport="socket", known_failures="known.txt")
    result = run()
    result.assert_outcomes(passed=1, xfailed=1, warnings=1)
    result.stdout.fnmatch_lines(["*ConformanceWarning: stop.playing?socket?: *"])


@pytest.mark.slow
def test_workers_of_xdist_share_one_run(suite, run):
    pytest.importorskip("xdist")
    trainer = suite("sound", only=["reply.order", "reply.hash", "reply.header"], transport="socket")
    result = run("-p", "xdist.plugin", "-n", "2", "-v")
    result.assert_outcomes(passed=3)
    assert "[gw0]" in result.stdout.str() and "[gw1]" in result.stdout.str()
    assert len(trainer.launches()) == 1


def test_options_alone_add_the_cases_after_the_authors_fixtures(pytester, run):
    trainer = Trainer(pytester.path, "picky")
    trainer.script.rename("source")
    pytester.makeconftest(f"""
        import os, pytest
        @pytest.fixture(scope="module", autouse=True)
        def build(): os.rename("source", {trainer.script.name!r})
    """)
    command = " ".join(f'"{word}"' for word in trainer.command)
    result = run(
        f"--lakit-trainer={command}", "--lakit-transport=socket", "-k", "empty-argument or path-spaces"
    )
    assert result.parseoutcomes().items() >= {"passed": 1, "failed": 1}.items()
    result.stdout.fnmatch_lines(["FAILED lakit::check::launch.empty-argument?socket?*"])


def test_marks_apply_and_nothing_is_launched_for_skipped_tests(pytester, run):
    pytester.makepyfile(f"""
        import pytest
        from {PLUGIN} import conformance_tests
        test_kit = pytest.mark.skip(reason="later")(conformance_tests("absent", only="reply.order"))
        test_absent = conformance_tests("absent", only="reply.order", transport="shm")
    """)
    result = run("--strict-markers", "-m", "lakit")
    result.assert_outcomes(skipped=2, errors=1)
    result.stdout.fnmatch_lines(["cannot start 'absent': there is no such program"])


def test_a_suite_that_judges_nothing_is_an_error_and_the_summary_says_what_was_not_tried(run):
    with contextlib.closing(ReservedPort()) as port:
        result = run(f"--lakit-connect=127.0.0.1:{port.number}", "--lakit-only=launch.ready")
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["no case could be judged*", "lakit::check: Not tried: shared memory*"])


def test_bad_settings_get_one_sentence(suite, run):
    suite("sound", only="nothing.*")
    run().stdout.fnmatch_lines(["lakit: test_kit: 'nothing.?' matches no case*"])
    for arguments in (["--lakit-strict"], ["--lakit-trainer=x", "--lakit-timeout-scale=0.5"]):
        assert run(*arguments).ret == pytest.ExitCode.USAGE_ERROR


def test_without_the_plugin_the_suite_fails_instead_of_vanishing(pytester, suite, run):
    suite("sound")
    result = pytester.runpytest_inprocess()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*plugin is not loaded*"])


@pytest.mark.slow
def test_a_game_is_checked_on_each_of_several_engines(pytester, run):
    config, networks = rover()
    save(config, networks, pytester.path)
    flags = {
        "config": "game.json",
        "networks": [f"{role}.bin" for role in networks],
        "engine": ["5.5", "5.6"],
    }
    flags |= {"transport": "socket", "only": ["config.crlf", "schema.edges"]}
    call = f"conformance_tests({one_game_trainer('only', config)[1:]!r}, **{flags!r})"
    pytester.makepyfile(test_it=f"from {PLUGIN} import conformance_tests\ntest_kit = {call}")
    result = run("-rps")
    result.assert_outcomes(passed=2, skipped=2)
    result.stdout.fnmatch_lines(["PASSED *test_kit::5.5::config.crlf*", "*other schemas*"])


@pytest.mark.slow
def test_a_baseline_is_written_by_one_test_and_makes_its_findings_known(suite, run):
    flags = {"only": "launch.empty-argument", "transport": "socket"}
    suite("picky", write_baseline="b.json", **flags)
    written = run()
    written.assert_outcomes(passed=1)
    written.stdout.fnmatch_lines(["Wrote b.json, with 1 verdict*"])
    suite("picky", baseline="b.json", **flags)
    run().assert_outcomes(xfailed=1)
