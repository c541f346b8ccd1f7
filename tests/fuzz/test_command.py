"""`lakit fuzz` against real processes."""

import contextlib
import io
import itertools
import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from lakit.cli import run
from lakit.codec import RELEASES, Method, Transport
from lakit.codec.schemas.observations import Null
from lakit.conformance.launch import ReservedPort
from lakit.conformance.reports.terminal import Terminal
from lakit.conformance.target import MINIMAL_TRAINER, Target
from lakit.fuzz.conversation import Buffer, Conversation
from lakit.fuzz.hostile import malformations
from lakit.fuzz.report import report_campaign
from lakit.fuzz.runner import ConversationRunner, Trial, has_repaid_its_launch
from lakit.fuzz.search import Campaign, run_campaign
from tests.fuzz.test_shrinking import SAMPLE

PLAIN_TRAINER = Path(__file__).with_name("plain_trainer.py")
UNHURRIED = ("--seed", "1", "--seconds", "900", "--shrink-seconds", "900")
"""These runs end by their count of conversations, so that the machine's speed plays no part."""


def trainer(*faults, port="{port}"):
    return (sys.executable, "-S", str(PLAIN_TRAINER), str(port), *faults)


def reproduce(campaign, conversation):
    return run_campaign(campaign.replaying(conversation))


@pytest.fixture
def fuzz(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def fuzz(*arguments):
        return run(["fuzz", *map(str, arguments)]), "".join(capsys.readouterr())

    return fuzz


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("alignment", r"\b3 episodes of 8 steps"),
        ("zero-width", r"^memory width 0, 1 episode of 8 steps$"),
        ("one-step", r"^a 1-step episode, 2 episodes"),
        ("split-read", r"split into pieces"),
        ("non-ascii", r"non-ASCII.*, 1 episode of 8 steps$"),
        ("repeated-name", r"^a repeated network name, networks named [^,]*, 1 episode of 8 steps$"),
    ],
)
def test_a_fault_is_found_shrunk_and_saved(fuzz, tmp_path, fault, words):
    code, text = fuzz(*UNHURRIED, "--conversations", 12, "--", *trainer(fault))
    assert code == 1
    (file,) = (tmp_path / "lakit-output" / "fuzz").iterdir()
    said = json.loads(file.read_bytes())["words"]
    assert re.search(words, said)
    assert said in " ".join(text.split())
    assert f"--replay {file.relative_to(tmp_path)}" in text.replace('"', "")
    assert fuzz("--replay", file, "--", *trainer())[0] == 0
    if fault in ("one-step", "non-ascii"):  # the others take a wait, or a trainer that is on time
        assert fuzz("--replay", file, "--", *trainer(fault))[0] == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [("--hostile", "--wide"), ("--engine", "5.5"), ("--engine", "5.8", "--method", "cloning")]
)
def test_a_sound_trainer_gets_no_finding_and_nothing_is_left(fuzz, tmp_path, options):
    code, text = fuzz(*UNHURRIED, "--conversations", 6, "--strict", *options, "--", *trainer())
    assert (code, list(tmp_path.iterdir())) == (0, [])
    assert re.search(
        r"^Held 6 conversations and \d+ buffers.\s+(Not tried: .*\s+)?Passed: ", text, re.MULTILINE
    )


@pytest.mark.slow
@pytest.mark.parametrize("method", Method)
def test_our_own_transport_gets_no_finding_in_shared_memory(method):
    campaign = Campaign(
        MINIMAL_TRAINER, transport=Transport.SHARED_MEMORY, method=method, seconds=900, most=3
    )
    progress = run_campaign(campaign)
    assert (progress.conversations, progress.failures) == (3, [])


@pytest.mark.parametrize("transport", Transport)
def test_every_malformation_can_be_sent_and_survived(transport):
    target = Target(trainer()) if transport is Transport.SOCKET else MINIMAL_TRAINER
    batch = [Conversation(transport=transport, malformed=name) for name in malformations(transport)]
    trials = ConversationRunner(target, 3, 1.0).hold(map(Trial, batch))
    assert [trial.outcome.findings for trial in trials] == [{}] * len(batch)


def test_a_fault_that_takes_many_buffers_is_found_by_a_long_conversation(monkeypatch):
    monkeypatch.setattr("lakit.fuzz.search._FIRST_LONG", 0)
    monkeypatch.setattr("lakit.fuzz.runner.has_repaid_its_launch", lambda answers: False)
    progress = run_campaign(Campaign(Target(trainer("wears-out")), seconds=900, shrink_seconds=0, jobs=1))
    (failure,) = progress.failures
    assert (progress.conversations, progress.buffers) == (2, 2 + 41)
    assert len(failure.conversation.buffers) == 42


def test_a_long_conversation_ends_once_it_has_repaid_its_launch(monkeypatch):
    monkeypatch.setattr("lakit.fuzz.runner.has_repaid_its_launch", lambda answers: len(answers) == 2)
    conversation = Conversation(buffers=(Buffer(),) * 3)
    trials = ConversationRunner(Target(trainer()), 1, 1.0).hold(
        [Trial(conversation, True), Trial(conversation)]
    )
    assert [(trial.is_long, trial.outcome.buffers) for trial in trials] == [(True, 2), (False, 3)]


@pytest.mark.parametrize(
    ("launch_s", "buffer_s", "seconds"),
    [(2, 0.02, 80), (0.1, 0.005, 2), (4, 1.5, 11.5)],
    ids=["slow to start", "quick to start", "slow for each buffer"],
)
def test_a_long_conversation_is_longest_where_a_launch_costs_many_buffers(launch_s, buffer_s, seconds):
    answers = []
    for at in itertools.count(launch_s, buffer_s):
        answers.append(at)
        if has_repaid_its_launch(answers):
            break
    assert answers[-1] == pytest.approx(seconds, rel=0.01)


def test_trials_come_in_order_and_those_under_way_are_ended():
    slow, quick, hanging = Conversation(buffers=(Buffer(),) * 9), Conversation(), Conversation(memory=0)
    runner = ConversationRunner(Target(trainer("zero-width")), 3, timeout_scale=1000)
    with contextlib.closing(runner.hold(map(Trial, [slow, quick, hanging]))) as trials:
        assert [next(trials).outcome.buffers, next(trials).outcome.buffers] == [9, 1]
    left = psutil.process_iter(["ppid", "cmdline"])
    assert not any(p.info["ppid"] == os.getpid() and "zero-width" in (p.info["cmdline"] or ()) for p in left)


def test_in_a_hurry_an_idle_trainer_is_not_waited_for(monkeypatch):
    monkeypatch.setattr("lakit.fuzz.runner._TIMES_THE_USUAL", 1000)
    runner = ConversationRunner(Target(trainer("zero-width")), 1, timeout_scale=10)
    runner.waits.append(0.5)
    (trial,) = runner.hold([Trial(Conversation(memory=0))], hurried=True)
    assert (trial.outcome.fatal.got, trial.outcome.fatal.needs_retry) == (
        "nothing came for 1 s after buffer 1",
        True,
    )


@pytest.mark.slow
def test_a_hang_on_malformed_input_fails_the_run():
    impatient = replace(RELEASES["5.7"], timing=replace(RELEASES["5.7"].timing, default_timeout_s=3))
    conversation = Conversation(release=impatient, malformed="buffer-cut")
    (failure,) = reproduce(Campaign(Target(trainer("spins-at-the-end"))), conversation).failures
    assert (failure.requirement, failure.counts) == ("SEC-BOUNDS", True)


@pytest.mark.slow
@pytest.mark.parametrize(("options", "code", "verdict"), [((), 0, "WARN"), (("--strict",), 1, "FAIL")])
def test_a_broken_should_is_reported_once_and_fails_only_when_strict(fuzz, options, code, verdict):
    result = fuzz(*UNHURRIED, "--conversations", 3, *options, "--", *trainer("falling-version"))
    assert (result[0], re.findall(r"(?s)(\w+) fuzz.\d+ on.*?rule +(\S+) \(SHOULD\)", result[1])) == (
        code,
        [(verdict, "REPLY-VERSION")],
    )


def test_a_crash_on_what_only_a_should_asks_for_is_a_warning():
    campaign = Campaign(Target(trainer("no-observations")))
    (failure,) = reproduce(campaign, Conversation(observation=Null(), buffers=(Buffer(),))).failures
    assert (failure.requirement, failure.counts) == ("CONFIG-STREAMS", False)


def test_a_crash_that_does_not_need_the_optional_input_fails_even_with_no_time_to_shrink():
    conversation = Conversation(unknown_keys=True).with_buffers((Buffer((1, 8)),))
    (failure,) = reproduce(Campaign(Target(trainer("one-step"))), conversation).failures
    assert (failure.requirement, failure.counts) == ("REPLY-EACH", True)


@pytest.mark.slow
def test_a_hang_that_does_not_come_again_is_a_warning_with_its_reproduction(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    campaign = Campaign(Target(trainer("hangs-once")), most=1, shrink_seconds=0, timeout_scale=0.3)
    report = report_campaign(campaign, Terminal(io.StringIO()), tmp_path / "found")
    (result,) = report.results
    assert report.conclusion == "Passed, with warnings" and "it happened once" in result.case.sends
    assert len(list((tmp_path / "found").iterdir())) == 1


@pytest.mark.slow
def test_a_search_is_no_pass_if_an_attached_trainer_leaves_after_one_conversation(tmp_path):
    with contextlib.closing(ReservedPort()) as port, subprocess.Popen(trainer(port=port.number)) as process:
        campaign = Campaign(Target(connect=("127.0.0.1", port.number)), seconds=900, timeout_scale=0.2)
        try:
            report = report_campaign(campaign, Terminal(io.StringIO()), tmp_path)
        finally:
            process.kill()
    assert (report.verdict, report.conclusion) == ("fail", "Incomplete")
    assert "did not listen again" in report.cut_short


@pytest.mark.slow
def test_keep_going_finds_each_fault_once(fuzz):
    faulty = trainer("one-step", "non-ascii")
    code, text = fuzz(*UNHURRIED, "--conversations", 9, "--keep-going", "--", *faulty)
    assert code == 1
    assert text.count("sent       a 1-step episode") == 1
    assert "non-ASCII" in text


@pytest.mark.parametrize(
    "options", [("--seconds", 900, "--keep-going"), ("--transport", "shm"), ("--replay", SAMPLE)]
)
def test_a_trainer_that_never_starts_is_bad_input(fuzz, tmp_path, options):
    code, text = fuzz(*options, "--", sys.executable, "-S", "missing.py")
    assert (code, list(tmp_path.iterdir())) == (2, [])
    assert re.search(r"^lakit: the trainer never started.*can't open file.*missing.py", text, re.MULTILINE)


def test_an_interrupt_while_shrinking_saves_the_smallest_failure_so_far(fuzz, tmp_path, monkeypatch):
    def shrink_once(conversation, first_failing, **options):
        assert first_failing([Conversation().with_buffers((Buffer((1, 8, 8)),))])
        raise KeyboardInterrupt

    monkeypatch.setattr("lakit.fuzz.search.shrink", shrink_once)
    code, text = fuzz(*UNHURRIED, "--conversations", 3, "--", *trainer("one-step"))
    (file,) = (tmp_path / "lakit-output" / "fuzz").iterdir()
    assert code == 130 and "Interrupted: 1 fail" in text
    assert json.loads(file.read_bytes())["words"].endswith("3 episodes of 1+8+8 steps")


@pytest.mark.slow
def test_an_attached_trainer_is_fuzzed_and_left_running(fuzz):
    with contextlib.closing(ReservedPort()) as port:
        process = subprocess.Popen(trainer("serves-on", "one-step", port=port.number))
        try:
            code, text = fuzz(*UNHURRIED, "--conversations", 6, "--connect", f"127.0.0.1:{port.number}")
            assert process.poll() is None
        finally:
            process.kill()
            process.wait()
    assert code == 1
    assert "sent       a 1-step episode" in text


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (("--seconds", "nan"), "not at least 0"),
        (("--replay", PLAIN_TRAINER), "not JSON"),
        (("--replay", SAMPLE, "--seed", 1), "--seed has no use"),
        (("--replay", "newer.json"), "format 2"),
        (("--output", "newer.json/inside"), "cannot write to"),
        (("--engine", "5.4"), "5.4"),
    ],
)
def test_bad_input_is_named(fuzz, tmp_path, arguments, problem):
    (tmp_path / "newer.json").write_text('{"format": 2, "conversation": {}}')
    code, text = fuzz(*arguments, "--", *trainer())
    assert code == 2
    assert problem in text


def test_it_writes_the_reports_of_check(fuzz, tmp_path):
    conversation = {"max_episodes": 2, "max_steps": 9, "buffers": [{"lengths": [1, 8]}]}
    short = {"format": 1, "engine": "5.7", "conversation": conversation}
    (tmp_path / "short.json").write_text(json.dumps(short))
    for faults, code, verdict in [((), 0, "pass"), (("one-step",), 1, "fail")]:
        files = ("--json", "a.json", "--junit", "a.xml", "--html", "a.html")
        assert fuzz("--replay", "short.json", *files, "--", *trainer(*faults))[0] == code
        assert [c["verdict"] for c in json.loads((tmp_path / "a.json").read_bytes())["cases"]] == [verdict]


def test_the_stock_trainer_dies_on_a_short_buffer(stock_56):
    conversation = Conversation(release=RELEASES["5.6"]).with_buffers((Buffer((2,)),))
    progress = reproduce(Campaign(Target((sys.executable, stock_56))), conversation)
    assert [failure.counts for failure in progress.failures if "window" in failure.words] == [True]
