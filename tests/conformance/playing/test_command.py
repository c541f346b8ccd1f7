import json
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from lakit import cli
from lakit.artifacts.offline import load_job
from lakit.cli import run
from lakit.codec import RELEASES, Transport, build_snapshot
from lakit.codec.config_json import build_config
from lakit.codec.regions import new_region_name
from lakit.codec.words import METHODS
from lakit.conformance.launch import TrainerLaunch
from lakit.conformance.playing import Iteration, PlayResult, play
from lakit.conformance.target import MINIMAL_TRAINER, REFERENCE_TRAINER, Target
from lakit.engine.agents import prepare
from lakit.processes.child import ChildProcess
from lakit.processes.tree import is_alive
from lakit.transport.memory import region_exists
from tests.conformance.recording.support import ENGINE, opening, save
from tests.processes.test_child import until

MINIMAL = ["--", *MINIMAL_TRAINER.command]
SMALL = ["--steps", "100", "--iterations", "2"]
PATIENT = ["--timeout", "120"]
ROLES = ("policy", "critic", "encoder", "decoder")


def faulty(fault):
    return (sys.executable, str(Path(__file__).with_name("faulty.py")), fault, "{port}")


@pytest.fixture
def lakit_play(capsys, tmp_path):
    def call(*arguments):
        file = tmp_path / "out.json"
        code = run(["play", "--json", str(file), *map(str, arguments)])
        return code, capsys.readouterr().err, json.loads(file.read_text()) if file.exists() else None

    return call


@pytest.mark.parametrize("transport", Transport)
@pytest.mark.parametrize("release", RELEASES)
def test_every_release_plays_on_both_transports(lakit_play, release, transport):
    code, errors, result = lakit_play(
        "skirmish", "--engine", release, "--transport", transport, *SMALL, *PATIENT, *MINIMAL
    )
    assert code == 0, errors
    assert (result["format"], result["ending"]) == (1, "stopped")
    has_version = release != "5.5" and transport is Transport.SOCKET
    assert [it["version"] for it in result["iterations"]] == ([0, 32] if has_version else [-1, -1])
    assert all(it["turnaround_s"] > 0 and 0 < it["mean_return"] < 10 for it in result["iterations"])


@pytest.mark.parametrize("transport", Transport)
@pytest.mark.parametrize(
    ("options", "count"), [(["--set", "IterationNum=32"], 2), (["--method", "cloning"], 1)]
)
def test_complete_ends_the_run(lakit_play, transport, options, count):
    code, errors, result = lakit_play(
        "memory", "--steps", 50, "--transport", transport, *options, *PATIENT, *MINIMAL
    )
    assert code == 0, errors
    assert (result["ending"], len(result["iterations"])) == ("completed", count)


@pytest.mark.parametrize(
    ("folder", "config", "suffix", "options", "release"),
    [
        ("ue56-seek", "config-merged.json", "model", [], "5.6"),
        ("ue56-seek", "config-merged.json", "model", ["--engine", "5.5", "--transport", "shm"], "5.5"),
        ("ue55-plane", "config.json", "snapshot", ["--transport", "shm"], "5.5"),
        ("ue55-plane", "config.json", "snapshot", ["--engine", "5.7"], "5.7"),
        ("ue55-plane", "config.json", "snapshot", ["--method", "cloning"], "5.5"),
    ],
)
def test_a_real_games_files(real_files, capsys, folder, config, suffix, options, release):
    networks = [str(real_files / folder / f"{role}.{suffix}.bin") for role in ROLES]
    files = ["--config", str(real_files / folder / config), "--networks", *networks]
    assert run(["play", "random", *files, *options, *SMALL, *PATIENT, *MINIMAL]) == 0
    assert f"engine {release}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("fault", "options", "words"),
    [
        ("order", [], "the editor crashes: the engine expected network 0 and got 3"),
        ("old", [], "this looks like 5.5 framing; try --engine 5.5"),
        ("none", ["--engine", "5.5"], "this looks like 5.7 framing"),
        ("nan", [], "root.Layers[4].Weights; none during PPO training, which never evaluates the critic"),
        ("stray", [], "the byte 99 came in place of network 0"),
        ("stray", ["--method", "cloning"], "the byte 99 came between two messages; the game polls for ever"),
        ("dies", ["--method", "cloning"], "out of cheese"),
    ],
)
def test_a_faulty_trainer_fails_the_run_in_a_sentence(lakit_play, fault, options, words):
    code, errors, result = lakit_play("memory", *SMALL, *PATIENT, *options, "--", *faulty(fault))
    assert (code, result["ending"]) == (1, "failed")
    assert words in errors and "Traceback" not in errors


def test_a_dying_trainer_leaves_its_output_and_the_iterations_so_far(lakit_play):
    code, errors, result = lakit_play("memory", *SMALL, *PATIENT, "--", *faulty("dies-later"))
    assert (code, len(result["iterations"])) == (1, 1)
    assert "[red]out of cheese\\x1b[2J" in errors


def test_a_broken_must_fails_a_run_that_went_on(lakit_play):
    code, errors, result = lakit_play("memory", *SMALL, *PATIENT, "--", *faulty("hash"))
    assert (code, len(result["iterations"]), errors.count("FAIL REPLY-HASH")) == (1, 2, 1)
    assert [finding["requirement"] for finding in result["findings"]] == ["REPLY-HASH"]
    assert errors.endswith("the trainer has broken REPLY-HASH\n")


@pytest.mark.parametrize(("options", "code"), [([], 0), (["--strict"], 1)])
def test_a_broken_should_fails_only_with_strict(lakit_play, options, code):
    found, _, result = lakit_play("memory", *options, *SMALL, *PATIENT, "--", *faulty("versions"))
    assert (found, [finding["requirement"] for finding in result["findings"]]) == (code, ["REPLY-VERSION"])


def test_a_silence_that_play_puts_up_with_is_still_a_broken_must():
    stock = RELEASES["5.7"]
    hasty = replace(stock.fork("hasty"), timing=replace(stock.timing, signal_timeout_s=0.1))
    result = play(prepare("memory", steps=20, release=hasty), Target(faulty("slow")), iterations=1)
    assert (result.problem, len(result.iterations)) == ("", 1)
    assert [(f.requirement, f.level) for f in result.outcome.findings.values()] == [("TIME-SILENCE", "MUST")]


def test_a_launched_trainer_may_end_the_run_once_it_has_learnt_enough(lakit_play):
    code, errors, result = lakit_play("memory", *SMALL, *PATIENT, "--", *faulty("has-enough"))
    assert (code, result["ending"]) == (0, "completed"), errors
    assert "REPLY-EACH" not in errors


def test_an_attached_trainer_that_sends_only_complete_has_not_served_the_game():
    with TrainerLaunch(Target(faulty("refuses"))) as launch:
        result = play(prepare("memory", steps=20), Target(connect=launch.address), timeout_s=120)
    assert result.problem == "the trainer ended training without sending any networks"


def test_after_its_first_networks_a_trainer_has_only_the_engines_timeout():
    stock = RELEASES["5.7"]
    hasty = replace(stock.fork("hasty"), timing=replace(stock.timing, signal_timeout_s=0.01))
    result = play(prepare("memory", steps=20, release=hasty), Target(faulty("hangs")))
    assert len(result.iterations) == 1
    assert result.problem.startswith(
        "TIME-SILENCE: nothing came for 0.01 s after buffer 2; the editor crashes"
    )


def test_pings_do_not_hold_the_game_for_ever():
    result = play(prepare("memory", steps=20), Target(faulty("pings")), timeout_s=120, max_wait_s=0.5)
    assert "buffer 2 had no answer after 0.5 s; the editor stays frozen" in result.problem


@pytest.mark.parametrize("transport", Transport)
@pytest.mark.parametrize(
    ("code", "timeout", "words"),
    [("raise SystemExit(5)", 120, "5"), ("import time; time.sleep(600)", 0.1, "0.1 s")],
)
def test_a_trainer_that_does_not_start(lakit_play, transport, code, timeout, words):
    status, _, result = lakit_play(
        "memory", "--transport", transport, "--timeout", timeout, "--", sys.executable, "-S", "-c", code
    )
    assert status == 1
    assert (f"code {words}" if timeout > 1 else words) in result["problem"].replace("code was", "code")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["cartpol"], "did you mean cartpole?"),
        (["cartpole", "--set", "PolicyWindo=1"], "did you mean PolicyWindow?"),
        (["cartpole", "--steps", "2000000000"], "above the limit"),
        (["cartpole", "--timeout", "nan"], "seconds"),
        (["cartpole", "--connect", "nowhere"], "HOST:PORT"),
        (["cartpole", "--connect", "127.0.0.1:1", "--transport", "shm"], "only with --transport socket"),
        (["cartpole", "--connect", "127.0.0.1:1", "--", "trainer"], "not both"),
        (["cartpole", "--controls-guid", "x"], "go together"),
        (["cartpole", "--json", "no/such/folder.json"], "cannot write"),
        (["cartpole", "--", "no-such-trainer"], "no such program"),
        (["random", "--config", __file__], "this is not a config"),
        (["random", "--networks", *[__file__] * 4], "this is not a config"),
    ],
)
def test_bad_input_gets_one_sentence(lakit_play, arguments, words):
    code, errors, result = lakit_play(*arguments)
    assert (code, result, errors.count("\n")) == (2, None, 1)
    assert words in errors


def test_networks_that_do_not_fit_the_config_are_refused(lakit_play, tmp_path):
    (tmp_path / "config.json").write_bytes(build_config(prepare("cartpole").config))
    for role, network in prepare("pendulum").game.networks.items():
        (tmp_path / role).write_bytes(build_snapshot(network))
    code, errors, _ = lakit_play(
        "random", "--config", tmp_path / "config.json", "--networks", *(tmp_path / role for role in ROLES)
    )
    assert code == 2
    assert "the encoder takes 3 values; the Observations stream has 4" in errors


@pytest.mark.parametrize(("options", "release"), [([], "5.5"), (["--engine", "5.7"], "5.7")])
def test_a_recordings_config_is_read_as_its_own_release(tmp_path, capsys, options, release):
    game = prepare("cartpole", release=RELEASES["5.5"], memory=0).game
    path = save(tmp_path / "run.lakit", (ENGINE, opening(game)))
    assert run(["play", "random", "--config", str(path), *options, *SMALL, *PATIENT, *MINIMAL]) == 0
    assert f"engine {release}" in capsys.readouterr().out


def test_attaching_to_controls_that_a_trainer_created(lakit_play, tmp_path):
    guid = new_region_name()
    with ChildProcess(
        [*MINIMAL_TRAINER.command, "Task", "SharedMemory", str(tmp_path), "-c", "-g", guid]
    ) as trainer:
        try:
            until((tmp_path / "Configs").exists)
            attach = ["--controls-guid", guid, "--config-path", tmp_path / "Configs"]
            code, errors, result = lakit_play("memory", *attach, *SMALL, *PATIENT)
            assert (code, len(result["iterations"])) == (0, 2), errors
        finally:
            trainer.wait(120)
    assert not region_exists(guid)


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_an_interrupt_leaves_only_the_results(tmp_path, monkeypatch):
    (temp := tmp_path / "temp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temp))
    options = [
        "--transport",
        "shm",
        "--steps",
        "50",
        "--iterations",
        "99999",
        "--json",
        str(tmp_path / "out.json"),
    ]
    command = [sys.executable, "-m", "lakit", "play", "memory", *options, *PATIENT, *MINIMAL]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as game:
        try:
            assert all(game.stdout.readline() for _ in range(3))
            (trainer,) = psutil.Process(game.pid).children()
            guid = trainer.cmdline()[-1]
        finally:
            game.send_signal(signal.SIGTERM)
            game.communicate()
    assert game.returncode == 130
    assert not (is_alive(trainer) or region_exists(guid) or list(temp.iterdir()))
    assert json.loads((tmp_path / "out.json").read_text())["iterations"]


@pytest.mark.parametrize(("release", "fixture"), [("5.5", "stock_55"), ("5.6", "stock_56")])
def test_a_stock_trainer_learns(request, release, fixture):
    target = Target((sys.executable, str(request.getfixturevalue(fixture))))
    settings = {
        "PolicyWindow": 1,
        "PolicyBatchSize": 256,
        "CriticBatchSize": 256,
        "CriticWarmupIterations": 1,
        "LearningRatePolicy": 1e-3,
    }
    setup = prepare("cartpole", release=RELEASES[release], memory=0, steps=3000, settings=settings)
    result = play(setup, target, iterations=4, timeout_s=300)
    assert not result.problem, result.outcome.output
    assert result.iterations[-1].mean_return > 2 * result.iterations[0].mean_return


@pytest.mark.parametrize("options", [("--method", "flow"), ("--method", "cloning", "--engine", "5.7")])
def test_a_job_is_exported_as_the_file_communicator_would(tmp_path, options):
    arguments = ["play", "courier", *options, "--steps", "100", "--export", str(tmp_path)]
    assert cli.run(arguments) == 0
    job = load_job([tmp_path])
    assert (job.config.method, job.recording.step_count) == (METHODS[options[1]], 100)
    assert cli.run(["inspect", str(tmp_path)]) == 0
    assert cli.run(arguments) == 2  # it replaces nothing


def test_a_line_says_when_the_task_is_first_solved(monkeypatch, capsys):
    def scripted(setup, target, transport, on_iteration, **_):
        for mean_return in (20, 480, 400, 500):
            on_iteration(Iteration(mean_return, mean_return, 1, 1, 0, 0, 0))
        return PlayResult([Iteration(500, 500, 1, 1, 0, 0, 0)])

    monkeypatch.setattr("lakit.cli.trainer_options.default_target", lambda: REFERENCE_TRAINER)
    monkeypatch.setattr("lakit.cli.play.play", scripted)
    assert run(["play", "cartpole"]) == 0
    rows = capsys.readouterr().out.splitlines()
    assert [index for index, row in enumerate(rows) if row.startswith("Solved after")] == [4]


def test_a_launched_trainers_own_warnings_are_passed_on(lakit_play):
    program = "print('lakit: warning: Speed is constant', flush=True); import runpy; "
    program += "runpy.run_module('lakit.conformance.minimal', run_name='__main__')"
    code, errors, _ = lakit_play("cartpole", *SMALL, *PATIENT, "--", sys.executable, "-c", program)
    assert (code, errors) == (0, "lakit: the trainer warns: Speed is constant\n")


@pytest.mark.parametrize("interrupted", [False, True])
def test_what_a_launched_trainer_saves_on_stop_is_kept(lakit_play, tmp_path, monkeypatch, interrupted):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    program = (
        "import atexit, pathlib, runpy, sys\n"
        "atexit.register(pathlib.Path(sys.argv[-1], 'policy.bin').write_text, 'learnt')\n"
        "runpy.run_module('lakit.conformance.minimal', run_name='__main__')"
    )
    monkeypatch.chdir(tmp_path)
    if interrupted:
        monkeypatch.setattr("lakit.conformance.playing._Match._report", interrupt)
    code, _, _ = lakit_play("memory", *SMALL, *PATIENT, "--", sys.executable, "-c", program)
    assert code == (130 if interrupted else 0)
    assert [path.read_text() for path in tmp_path.glob("lakit-output/play/*/policy.bin")] == ["learnt"]
