"""`--write-baseline` and `--baseline`, with a trainer whose answers depend on all that it is sent."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.cli.test_check import SOCKET, check, verdicts  # noqa: F401 (a fixture)
from tests.conformance.cases.trainers import faulty

# ruff: noqa: F811

SOURCE = Path(__file__).with_name("summing_trainer.py")
SAMPLE = Path(__file__).with_name("baseline-1.json")
"""Of the unedited trainer, with `--transport socket --only "baseline.*"`."""
MEMORY = ("--only", "baseline.memory", *SOCKET)


def summing(edit="none", source=SOURCE):
    return "--", sys.executable, source, edit


@pytest.mark.slow
def test_the_sample_of_format_1_still_holds_so_no_fixed_buffer_has_changed(check):
    code, out, _ = check("--only", "baseline.*", *SOCKET, "--baseline", SAMPLE, *summing())
    assert code == 0 and "Passed: 7 pass" in out, out


@pytest.mark.parametrize("edit", ["rounding", "renames"])
def test_a_harmless_edit_passes_from_another_path(check, tmp_path, edit):
    moved = shutil.copy(SOURCE, tmp_path / "edited.py")
    code, out, _ = check(*MEMORY, "--baseline", SAMPLE, *summing(edit, moved))
    assert code == 0 and "Passed: 1 pass" in out, out


@pytest.mark.parametrize(
    ("edit", "case", "words"),
    [
        (
            "whole-rewards",
            "plain",
            "buffer 3, which adds fractional rewards, the policy differs first at root.",
        ),
        ("critic", "memory", "the critic differs first at root.Layers[0].Biases, by 4.0e-04"),
        ("saves-stale", "memory", "the saved critic_12.bin differs first at"),
        ("misnumbers", "memory", "critic_12.bin was not saved; for the critic there is critic_13.bin"),
        ("completes-late", "memory", "networks came in place of Complete"),
    ],
)
def test_a_faulty_edit_fails_and_the_report_says_where(check, edit, case, words):
    code, out, _ = check("--only", f"baseline.{case}", *SOCKET, "--baseline", SAMPLE, *summing(edit))
    assert code == 1 and words in " ".join(out.split()), out
    assert ("the same networks as before" in " ".join(out.split())) == ("saved" in words)
    assert "--baseline" in out.partition("rerun")[2]


@pytest.mark.slow
def test_numbers_that_do_not_repeat_are_not_stored(check):
    code, out, _ = check(*MEMORY, "--write-baseline", "b.json", *summing("unseeded"))
    assert code == 0 and "do not repeat" in out and "1 verdict and no numbers" in out
    code, out, _ = check(*MEMORY, "--baseline", "b.json", *summing("unseeded"))
    assert code == 1 and "the baseline has no numbers for it" in out and "Nothing was judged" in out


@pytest.mark.slow
def test_cloning_is_compared_with_the_method_of_the_baseline(check):
    assert check(*MEMORY, "--method", "cloning", "--write-baseline", "b.json", *summing())[0] == 0
    assert check(*MEMORY, "--baseline", "b.json", *summing())[0] == 0
    assert check(*MEMORY, "--baseline", "b.json", *summing("saves-stale"))[0] == 1


@pytest.mark.slow
def test_the_report_has_only_what_differs(check):
    cases = ("--only", "reply.version", "--only", "reply.structure", *SOCKET, "--json", "out.json")
    old, new = (("--", *faulty(fault).command) for fault in ("mixed-versions", "other-activation"))
    assert check(*cases, "--strict", "--write-baseline", "b.json", *old)[0] == 0

    code, out, _ = check(*cases, "--baseline", "b.json", *old)
    assert (code, verdicts()["reply.version", "socket"]) == (0, "known-failure")
    assert "reply." not in out.split("\n", 2)[2]

    code, out, _ = check(*cases, "--baseline", "b.json", *new)
    assert code == 1 and "FAIL reply.structure" in out and "mended reply.version" in out


def changed(**keys):
    return json.dumps(json.loads(SAMPLE.read_bytes()) | keys).encode()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda: SAMPLE.read_bytes()[:500], "is not a baseline, or is damaged"),
        (lambda: b'{"format": 1}', "is not a baseline"),
        (lambda: changed(format=2), "of format 2, and this lakit reads 1"),
        (lambda: changed(networks={"sizes": [4], "zlib": [""]}), "is damaged"),
        (lambda: changed(engines={"5.7": {"verdicts": {"a": "odd"}, "numbers": {}}}), "is damaged"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused(check, spoil, words):
    Path("b.json").write_bytes(spoil())
    code, _, err = check("--baseline", "b.json", "--list")
    assert code == 2 and words in err


def test_the_cases_are_listed_without_a_baseline_only_if_they_are_named(check):
    code, out, _ = check("--list", "--only", "baseline.*")
    assert code == 0 and "baseline.plain" in out
    assert "baseline.plain" not in check("--list")[1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_baseline_reads_as_windows_saves_it(check, encoding):
    Path("b.json").write_text(SAMPLE.read_text(), encoding, newline="\r\n")
    code, out, _ = check("--baseline", "b.json", "--list")
    assert code == 0 and "baseline.plain" in out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--baseline", SAMPLE, "--engine", "5.6"), "on engine 5.7, and this check is of"),
        (("--baseline", SAMPLE, "--method", "cloning"), "change --method or --engine"),
        (("--baseline", SAMPLE, "--write-baseline", "b.json"), "does not go with --baseline"),
        (("--write-baseline", "b.json", "--json", "b.json"), "named twice"),
        (("--only", "baseline.*"), "these cases need --baseline or --write-baseline"),
    ],
)
def test_options_that_do_not_go_together_are_refused(check, arguments, words):
    code, _, err = check(*arguments, *summing())
    assert code == 2 and words in err


@pytest.mark.slow
@pytest.mark.parametrize(("engine", "method"), [("5.5", "ppo"), ("5.8", "cloning"), ("5.8", "flow")])
def test_the_richest_runs_suit_other_engines_and_methods(check, engine, method):
    cases = ("--only", "baseline.losses", "--only", "baseline.trained", *SOCKET)
    code, out, _ = check(
        *cases, "--engine", engine, "--method", method, "--write-baseline", "b.json", *summing()
    )
    assert code == 0 and "the numbers of 2 of them" in out, out
