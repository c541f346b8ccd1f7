"""Whole runs in this process, with games on real sockets."""

import runpy
import socket
import threading
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from lakit.codec import Method, ProtocolError, build_snapshot, parse_snapshot
from lakit.codec.snapshot import replace_fields
from lakit.codec.snapshot.layers import non_finite_weights
from lakit.reference_trainer import SetupError, TrainingError, read_checkpoint
from lakit.reference_trainer.algorithms.ppo import PPO
from lakit.reference_trainer.results import Fate
from lakit.transport import Cause, SessionOptions
from tests.paths import ROOT
from tests.reference_trainer.algorithms.test_ppo import CPU, learn
from tests.reference_trainer.support import (
    PATIENCE,
    Game,
    Running,
    experience,
    lines,
    play_through,
    start,
    until,
)

PATIENT = SessionOptions(gather_deadline=600)


def fates(outcome):
    return {fate.value: count for fate, count in outcome.buffers.items() if count}


@pytest.fixture
def gate(monkeypatch):
    """Each gather waits for a release before it learns, and shows that it has begun."""
    gate, learn = threading.Semaphore(0), PPO.learn
    gate.begun = []

    def held(self, rollout):
        gate.begun.append(rollout.players)
        while not gate.acquire(timeout=0.01):
            self.heartbeat()
        return learn(self, rollout)

    monkeypatch.setattr(PPO, "learn", held)
    return gate


def test_whole_gathers_run_until_iteration_num_and_complete_answers_one_more(tmp_path):
    with Running(tmp_path) as running:
        game = running.join(start(IterationNum=5))
        versions = [game.version for seed in range(3) if game.play(seed=seed)]
        assert (versions, game.play()) == ([0, 2, 4], None)
        game.socket.close()
        outcome = running.outcome()
    assert (outcome.cause, fates(outcome)) == (Cause.COMPLETED, {"learnt": 3, "declined": 1})
    assert read_checkpoint(tmp_path).snapshots == game.snapshots


def test_the_same_seed_gives_the_same_bytes(tmp_path):
    runs = [
        play_through(tmp_path / str(i), start(Seed=seed), [0, 1])[0] for i, seed in enumerate([-1, -1, 2])
    ]
    assert runs[0] == runs[1] != runs[2]
    assert (tmp_path / "0/checkpoint.zip").read_bytes() == (tmp_path / "1/checkpoint.zip").read_bytes()


def test_the_users_settings_win_over_the_games(tmp_path):
    state, frozen = start(), {"LearningRatePolicy": "0", "LearningRateCritic": 0}
    assert play_through(tmp_path, state, [0], settings=frozen)[0] == [state.snapshots]


@pytest.mark.parametrize(
    ("frozen", "unchanged"),
    [("LearningRatePolicy", ["policy", "decoder"]), ("LearningRateCritic", ["critic"])],
)
def test_each_rate_moves_its_own_networks_and_the_encoder(tmp_path, frozen, unchanged):
    state = start(**{frozen: 0})
    (answer,), _ = play_through(tmp_path, state, [0])
    same = [role for role, a, b in zip(state.config.roles, state.snapshots, answer, strict=True) if a == b]
    assert same == unchanged


def test_a_wrong_setting_is_found_before_any_game_comes(tmp_path):
    with pytest.raises(SetupError, match="did you mean PolicyWindow"):
        Running(tmp_path / "out", settings={"PolicyWindwo": 1})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("state", "settings", "words"),
    [
        (start(), {"Window": 4}, "PPO has no setting 'Window'"),
        (start(PolicyBatchSize=2**30), {}, "PolicyBatchSize is 1073741824, but must be at most"),
    ],
)
def test_a_game_that_cannot_be_trained_is_refused(tmp_path, state, settings, words):
    with Running(tmp_path / "out", settings=settings) as running:
        running.join(state)
        outcome = running.outcome()
    assert outcome.cause is Cause.REFUSED
    assert words in outcome.reason
    assert not list(tmp_path.iterdir())


def test_non_finite_first_weights_are_refused_and_so_never_sent_back(tmp_path):
    state = start()
    ruined = replace_fields(
        state.networks["critic"],
        lambda _, layer: {"Biases": layer["Biases"] * np.nan} if "Biases" in layer.fields else {},
    )
    snapshots = (state.snapshots[0], build_snapshot(ruined), *state.snapshots[2:])
    with Running(tmp_path) as running:
        running.join(replace(state, snapshots=snapshots))
        assert "the game's critic has weights that are not finite" in running.outcome().reason


def test_accidents_cost_one_buffer_each_and_are_all_counted(tmp_path, caplog):
    state = start(TrimEpisodeStartStepNum=1)
    with Running(tmp_path) as running:
        port = int(running.trainer.session.place.rpartition(":")[2])
        for junk in (b"", b"GET / HTTP/1.1\r\n\r\n"):
            with socket.create_connection(("127.0.0.1", port)) as probe:
                probe.sendall(junk)
        game = running.join(state)
        first = game.play()
        empty = experience(state.config, [])
        assert game.play(empty) == first
        assert game.play(lengths=[1, 1]) == first
        assert game.play(rewards=[np.nan] * 13) == first
        assert game.play(rewards=[3e38] * 13) == first
        assert game.play(seed=1) != first
        game.stop()
        outcome = running.outcome()
    assert fates(outcome) == {"learnt": 2, "empty": 1, "unusable": 2, "rolled_back": 1}
    assert lines(tmp_path, "end")[0]["buffers"] == outcome.buffers
    assert outcome.checkpoint.updates == 4
    for words in ("is left after trimming", "2 in the reward", "rolled back"):
        assert words in caplog.text


def test_a_non_finite_episode_is_as_if_it_had_not_been_sent(tmp_path, caplog):
    state = start()
    spoilt = experience(state.config, [5, 1, 7])
    clean = replace(
        spoilt,
        step_count=6,
        **{name: getattr(spoilt, name)[:2] for name in ("starts", "lengths", "completion_modes")},
        **{
            name: (streams[0][: 2 if name.startswith("final") else 6],)
            for name, streams in vars(spoilt).items()
            if isinstance(streams, tuple)
        },
    )
    spoilt.observations[0][9, 1] = np.inf
    answers = []
    for sent in (spoilt, clean):
        with Running(tmp_path / str(len(answers))) as running:
            answers.append(running.join(state).play(sent))
    assert answers[0] == answers[1] != state.snapshots
    assert "left out 1 of 3 episodes" in caplog.text
    assert "at Target (column 1)" in caplog.text


def test_a_roll_back_restores_the_weights_and_the_optimisers(tmp_path):
    _, before = play_through(tmp_path / "before", start(), [0], preset="standard")
    with Running(tmp_path / "after", preset="standard") as running:
        game = running.join(start())
        game.play(seed=0)
        game.play(rewards=[3e38] * 13)
        random_state = until(lambda: running.reports[1:])[0].checkpoint.random_state
        answer = game.play(seed=1)
    learner = PPO(replace(before.checkpoint, random_state=random_state), CPU)
    learn(learner, experience(learner.config, seed=1))
    assert learner.commit(before.checkpoint).snapshots == answer


@pytest.mark.parametrize("rate", [1e20, 3e38])
def test_weights_that_explode_are_never_sent(tmp_path, rate):
    state = start(LearningRatePolicy=rate, IterationsPerGather=1)
    with Running(tmp_path) as running:
        game = running.join(state)
        assert [game.play(seed=seed) for seed in range(2)] == [state.snapshots] * 2
    assert lines(tmp_path, "end")[0]["buffers"]["rolled_back"] == 2


def test_stop_during_an_update_keeps_the_last_whole_gather(tmp_path, gate):
    with Running(tmp_path, checkpoint_interval=600) as running:
        game = running.join(start())
        gate.release(2)
        answers = [game.play(seed=seed) for seed in range(2)]
        game.send(experience(game.config))
        until(lambda: len(gate.begun) == 3)
        game.stop()
        outcome = running.outcome()
    assert (outcome.cause, fates(outcome)) == (Cause.STOPPED, {"learnt": 2, "unfinished": 1})
    assert read_checkpoint(tmp_path).snapshots == answers[-1]


def test_an_endless_update_gives_way_to_a_lost_game(tmp_path):
    with Running(tmp_path) as running:
        game = running.join(start(IterationsPerGather=10**9))
        game.send(experience(game.config))
        until(lambda: running.trainer.session.tally.gathered)
        game.socket.close()
        assert running.outcome().cause is Cause.LOST


def test_a_stuck_learner_lets_its_game_go(tmp_path):
    release = threading.Event()
    with Running(tmp_path, callbacks=[lambda report: release.wait(PATIENCE)]) as running:
        game = running.join(start())
        first = game.play()
        # Only now, so that a slow machine cannot reach the limit sooner.
        running.trainer.session._hub.options = SessionOptions(stall_limit=0.05)
        assert game.play() is None
        game.socket.close()
        release.set()
        assert running.outcome().cause is Cause.STALLED
    assert read_checkpoint(tmp_path).snapshots == first


def test_a_gather_takes_one_buffer_from_each_game(tmp_path):
    with Running(tmp_path, session=PATIENT) as running:
        games = [running.join(start(seed=seed)) for seed in range(3)]
        for seed, game in enumerate(games):
            game.send(experience(game.config, seed=seed))
        assert len({game.receive() for game in games}) == 1
        (report,) = until(lambda: running.reports)
    assert (report.fates, report.checkpoint.steps) == ([Fate.LEARNT] * 3, 39)
    assert report.metrics["experience/stale_fraction"] == pytest.approx(2 / 3)


@pytest.mark.parametrize(("gathers_missed", "fate"), [(2, Fate.LEARNT), (3, Fate.OUTDATED)])
def test_a_slow_game_is_learnt_from_up_to_the_staleness_bound(tmp_path, gate, gathers_missed, fate):
    gate.release(10)
    with Running(tmp_path, session=SessionOptions(gather_deadline=0), max_staleness=2) as running:
        fast, slow = running.join(start()), running.join(start())
        for seed in range(gathers_missed):
            fast.play(seed=seed)
        assert (slow.play() == fast.snapshots) == (fate is Fate.OUTDATED)
        report = until(lambda: running.reports[gathers_missed:])[0]
    assert report.fates == [fate]
    assert lines(tmp_path)[-1]["deliveries"][0]["fate"] == fate
    if fate is Fate.LEARNT:
        ((_, player),) = gate.begun[-1]
        assert tuple(map(build_snapshot, player.values())) == start().snapshots


def test_a_game_with_another_config_is_refused_and_the_run_goes_on(tmp_path, caplog):
    with Running(tmp_path) as running:
        game = running.join(start())
        running.games.append(Game(running.trainer.session.place, start(GaeLambda=0.5)))
        until(lambda: "GaeLambda is 0.5" in caplog.text)
        assert game.play()


def test_with_keep_waiting_a_game_can_crash_and_come_back(tmp_path):
    with Running(tmp_path, session=SessionOptions(keep_waiting=True)) as running:
        game = running.join(start())
        trained = game.play()
        game.socket.close()
        until(lambda: running.trainer.session.tally.left)
        game = running.join(start(seed=5))
        assert game.play() == trained
        assert game.play() != trained
        running.trainer.session.interrupt()
        assert fates(running.outcome()) == {"learnt": 2, "outdated": 1}


def test_work_is_saved_when_the_last_game_goes_even_if_the_trainer_waits_on(tmp_path):
    with Running(tmp_path, session=SessionOptions(keep_waiting=True), checkpoint_interval=600) as running:
        game = running.join(start())
        answers = [game.play(seed=seed) for seed in range(2)]
        game.stop()
        until(lambda: read_checkpoint(tmp_path).snapshots == answers[-1])


def test_asynchronous_games_play_on_up_to_their_lead(tmp_path, gate):
    state = start()
    with Running(tmp_path, session=SessionOptions(lead=1), max_staleness=1) as running:
        game = running.join(state)
        assert game.play(seed=0) == state.snapshots
        until(lambda: gate.begun)
        game.send(experience(state.config, seed=1))
        until(lambda: running.trainer.session.tally.received == 2)
        gate.release()
        assert game.receive() == until(lambda: running.reports)[0].checkpoint.snapshots
        gate.release()
        report = until(lambda: running.reports[1:])[0]
    assert (report.fates, report.metrics["experience/stale_fraction"]) == ([Fate.LEARNT], 1)


def test_the_example_callback_adds_a_metric(tmp_path):
    example = runpy.run_path(str(ROOT / "examples/metric_callback.py"))
    play_through(tmp_path, start(), [0], callbacks=[example["add_terminated_share"]])
    assert lines(tmp_path)[0]["game/terminated_share"] == pytest.approx(1 / 3)


def test_a_callback_can_complete_the_run(tmp_path):
    with Running(tmp_path, callbacks=[lambda report: setattr(report, "finish", True)]) as running:
        game = running.join(start())
        assert (bool(game.play()), game.play()) == (True, None)


def test_a_failing_callback_loses_no_work(tmp_path):
    def fail(report):
        assert report.checkpoint.gathers < 2

    with Running(tmp_path, callbacks=[fail], checkpoint_interval=600) as running:
        game = running.join(start())
        game.play()
        game.send(experience(game.config))
        with pytest.raises(AssertionError):
            running.outcome()
    assert (read_checkpoint(tmp_path).updates, lines(tmp_path, "end")[0]["cause"]) == (4, "failed")


def clone(output, state, **options):
    with Running(output, **options) as running:
        game = running.join(state)
        versions = []
        game.send(experience(state.config))
        while game.receive():
            versions.append(game.version)
        game.socket.close()
        return versions, game.snapshots, running.outcome()


def test_cloning_sends_its_last_networks_and_then_complete(tmp_path):
    versions, snapshots, outcome = clone(tmp_path, start(Method.CLONING))
    assert (versions[-1], outcome.cause, fates(outcome)) == (13, Cause.COMPLETED, {"learnt": 1})
    assert snapshots == outcome.checkpoint.snapshots != start(Method.CLONING).snapshots
    assert not any(non_finite_weights(parse_snapshot(snapshot)) for snapshot in snapshots)


def test_cloning_publishes_by_the_clock_and_that_changes_no_byte(tmp_path, monkeypatch):
    results = []
    for seconds in (0, 600):
        monkeypatch.setattr("lakit.reference_trainer.loops._ROUND_S", seconds)
        results.append(clone(tmp_path / str(seconds), start(Method.CLONING)))
    assert results[0][1] == results[1][1]
    assert ([outcome.checkpoint.gathers for *_, outcome in results], results[1][0]) == ([13, 1], [13])


def test_cloning_stops_for_each_numbered_snapshot(tmp_path):
    clone(tmp_path, start(Method.CLONING, SaveSnapshots=True, IterationsPerSnapshot=5))
    names = {path.stem for path in tmp_path.glob("Snapshots/policy_*")}
    assert names == {"policy_5", "policy_10", "policy_13", "policy_latest"}


def test_cloning_resumes_exactly(tmp_path):
    whole = clone(tmp_path / "whole", start(Method.CLONING))[1]
    clone(tmp_path / "parts", start(Method.CLONING, IterationNum=6))
    assert clone(None, start(Method.CLONING), resume=tmp_path / "parts")[1] == whole


def test_cloning_adds_a_later_games_recording_once(tmp_path):
    state = start(Method.CLONING, IterationNum=10**9)
    with Running(tmp_path, session=SessionOptions(gather_deadline=0)) as running:
        for seed in (0, 1, 1):
            running.join(state).send(experience(state.config, seed=seed))
        until(lambda: sum(len(report.fates) for report in running.reports) == 3)
        assert running.reports[-1].checkpoint.steps == 26


@pytest.mark.parametrize(
    ("settings", "streams", "error", "words"),
    [
        ({}, {"observations": [np.nan] * 13}, ProtocolError, "no episode that can be learnt from"),
        ({"LearningRate": 1e38}, {}, TrainingError, "not finite in 10 tries in a row"),
    ],
)
def test_cloning_that_cannot_work_ends_with_the_reason(tmp_path, settings, streams, error, words):
    state = start(Method.CLONING, **settings)
    with Running(tmp_path) as running:
        assert running.join(state).play(**streams) is None
        with pytest.raises(error, match=words):
            running.outcome()
    assert read_checkpoint(tmp_path).snapshots == state.snapshots


def test_a_column_that_is_never_finite_ends_training_with_its_name(tmp_path):
    state = start()
    spoilt = experience(state.config)
    spoilt.observations[0][:, 2] = np.nan
    with Running(tmp_path) as running:
        game = running.join(state)
        assert all(game.play(buffer) for buffer in [*[spoilt] * 9, None, *[spoilt] * 9])
        assert game.play(spoilt) is None
        game.socket.close()
        with pytest.raises(TrainingError, match=r"10 buffers in a row.* at Target \(column 2\)"):
            running.outcome()


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)"), "out of memory; lower"),
        (MemoryError(), "out of memory; lower"),
        (RuntimeError("CUDA error: unspecified launch failure\nSearch for…"), "the GPU failed"),
    ],
)
def test_a_failure_of_the_machine_is_one_sentence_and_the_logs_last_line(tmp_path, monkeypatch, error, words):
    monkeypatch.setattr(PPO, "learn", Mock(side_effect=error))
    with Running(tmp_path) as running:
        game = running.join(start())
        assert game.play() is None
        game.socket.close()
        with pytest.raises(TrainingError, match=words):
            running.outcome()
    assert f"failed: {words}" in (tmp_path / "train.log").read_text().splitlines()[-1]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that cannot use CUDA")
def test_a_gpu_that_torch_lists_but_cannot_use_gives_way_to_the_cpu(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    (answer,), _ = play_through(tmp_path, start(Device="GPU"), [0])
    assert answer != start().snapshots
    assert "cannot compute on the GPU" in caplog.text
