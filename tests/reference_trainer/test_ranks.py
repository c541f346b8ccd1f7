"""Several ranks over gloo, against one trainer with all of their games."""

import contextlib
import re
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from lakit.codec import Method
from lakit.conformance.launch import ReservedPort
from lakit.reference_trainer import SetupError, TrainingError, read_checkpoint
from lakit.reference_trainer.options import Rank
from lakit.reference_trainer.results import Fate
from lakit.transport import SessionOptions
from lakit.transport.launch import Launch
from tests.reference_trainer.support import PATIENCE, Game, Running, experience, start, until

LENGTHS = [(5, 1, 7), (2,)]
"""Of each game's episodes. The second has so few rows that some batches have none of them."""
LIVELY = {"CriticWarmupIterations": 1, "UseGradNormMaxClipping": True, "AdvantageMin": -1}


@pytest.fixture(autouse=True)
def port(monkeypatch):
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    if sys.platform == "linux":
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    with contextlib.closing(ReservedPort()) as reserved:
        monkeypatch.setenv("MASTER_PORT", str(reserved.number))
        yield reserved.number


@contextlib.contextmanager
def two_ranks(folder, **options):
    with contextlib.ExitStack() as stack:
        # A port for each pair: the last pair's store listens until this process has collected it.
        reserved = stack.enter_context(contextlib.closing(ReservedPort()))
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("MASTER_PORT", str(reserved.number))
        yield [stack.enter_context(Running(folder, rank=Rank(i, 2, i), **options)) for i in range(2)]


def play(games, seed, after_each=lambda: None, **given):
    for index, game in enumerate(games):
        game.send(experience(game.config, LENGTHS[index], seed=seed + 10 * index, **(given if index else {})))
        after_each()
    return [(game.receive(), game.version) for game in games]


def train(ranks, states, seeds):
    games = [rank.join(state) for rank, state in zip(ranks, states, strict=True)]
    answers = [play(games, seed) for seed in seeds]
    games[1].stop()
    outcomes = [ranks[1].outcome()]
    games[0].stop()
    return answers, [ranks[0].outcome(), *outcomes]


@pytest.mark.parametrize(("memory", "normalize"), [(0, False), (2, False), (0, True)])
def test_two_ranks_learn_what_one_trainer_with_both_games_does(tmp_path, memory, normalize):
    states = [start(memory=memory, seed=seed, Seed=seed, **LIVELY) for seed in range(2)]
    with two_ranks(tmp_path / "two", preset="standard", normalize=normalize) as ranks:
        answers, outcomes = train(ranks, states, range(3))
    assert all(first == second for first, second in answers)
    assert [first[1] for first, _ in answers] == [0, 2, 4]

    together = SessionOptions(min_batch=2, gather_deadline=PATIENCE)
    with Running(tmp_path / "one", session=together, preset="standard", normalize=normalize) as one:
        games, sent = [one.join(state) for state in states], []

        def in_order():
            sent.append(None)
            until(lambda: one.trainer.session.tally.received == len(sent))

        for seed in range(3):
            play(games, seed, in_order)
        until(lambda: len(one.reports) == 3)
    expected = one.reports[-1]
    for rank, outcome in zip(ranks, outcomes, strict=True):
        assert (outcome.checkpoint.updates, outcome.checkpoint.steps) == (6, expected.checkpoint.steps)
        for name, array in expected.checkpoint.arrays.items():
            np.testing.assert_allclose(outcome.checkpoint.arrays[name], array, 2e-3, 2e-5, err_msg=name)
        for tag, values in expected.per_update.items():
            assert rank.reports[-1].per_update[tag] == pytest.approx(values, rel=2e-3, abs=1e-5), tag
    assert [outcome.folder for outcome in outcomes] == [tmp_path / "two", tmp_path / "two" / "rank-1"]


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["standard", "fast"])
def test_a_resumed_run_gives_the_same_bytes(tmp_path, preset):
    states = [start()] * 2
    with two_ranks(tmp_path / "whole", preset=preset) as ranks:
        whole, _ = train(ranks, states, range(2))
    with two_ranks(tmp_path / "parts", preset=preset) as ranks:
        _, (stopped, _) = train(ranks, states, [0])
    with two_ranks(None, resume=tmp_path / "parts") as ranks:
        (last,), _ = train(ranks, [stopped.checkpoint] * 2, [1])
    assert last == whole[1]
    assert last[0] == last[1]
    assert not list(tmp_path.glob("parts/**/earlier*"))


def test_an_overflow_on_one_rank_is_rolled_back_on_all(tmp_path):
    with two_ranks(tmp_path) as ranks:
        games = [rank.join(start()) for rank in ranks]
        good = play(games, 0)
        assert play(games, 1, observations=np.full((2, 3), 3e38)) == good
        first, second = play(games, 2)
        assert first == second != good[0]
        for rank in ranks:
            until(lambda rank=rank: len(rank.reports) == 3)
            assert [r.fates[0] for r in rank.reports] == [Fate.LEARNT, Fate.ROLLED_BACK, Fate.LEARNT]


def test_a_rank_whose_games_stop_ends_the_others_in_good_order(tmp_path):
    with two_ranks(tmp_path) as ranks:
        games = [rank.join(start()) for rank in ranks]
        play(games, 0)
        games[1].stop()
        games[0].send(experience(games[0].config))
        outcome = ranks[0].outcome()
    assert outcome.reason == "rank 1 has ended: the game sent Stop"
    assert read_checkpoint(tmp_path).updates == 2


def test_ranks_whose_games_differ_say_how(tmp_path):
    with two_ranks(tmp_path) as ranks:
        games = [rank.join(start(PolicyWindow=3 + index)) for index, rank in enumerate(ranks)]
        games[0].send(experience(games[0].config))
        for rank, error in zip(ranks, (TrainingError, SetupError), strict=True):
            with pytest.raises(error, match=r"rank 1 differs from that of rank 0: .*PolicyWindow is 4"):
                rank.outcome()


def test_cloning_is_refused(tmp_path):
    with Running(tmp_path, rank=Rank(0, 2)) as running:
        running.join(start(Method.CLONING))
        with pytest.raises(SetupError, match="only PPO"):
            running.outcome()


def test_the_environment_names_the_rank(monkeypatch):
    assert Rank.from_environment() is None
    for name, value in {"RANK": "5", "WORLD_SIZE": "8", "LOCAL_RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    assert Rank.from_environment().launch(Launch(port=4000)).port == 4001
    monkeypatch.setenv("WORLD_SIZE", "5")
    with pytest.raises(SetupError, match="RANK is 5"):
        Rank.from_environment()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="torchrun needs libuv, which torch lacks on Windows")
def test_under_torchrun_a_lost_rank_ends_the_run_with_a_checkpoint(tmp_path, port):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    trainer = ["-m", "lakit", "train", "--output", tmp_path, "--checkpoint-interval=1000"]
    command = [sys.executable, *torchrun, f"--master-port={port}", *trainer, "Socket", "127.0.0.1:0"]
    lines, ranks = [], []
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as launcher:
        reader = threading.Thread(target=lambda: [lines.append(line) for line in launcher.stdout])
        reader.start()
        try:

            def places():
                return re.findall(r"listening on ([\d.]+:\d+)", "".join(lines))

            until(lambda: len(places()) == 2 or launcher.poll() is not None)
            ranks = psutil.Process(launcher.pid).children()
            games = [Game(place, start()) for place in places()]
            play(games, 0)
            first, second = play(games, 1)
            assert first == second
            next(rank for rank in ranks if rank.environ().get("RANK") == "1").kill()
            with contextlib.suppress(OSError):
                games[0].send(experience(games[0].config))
            assert launcher.wait(PATIENCE) != 0
        finally:
            for process in [*ranks, launcher]:
                with contextlib.suppress(psutil.Error, OSError):
                    process.kill()
            reader.join(PATIENCE)
    assert read_checkpoint(tmp_path).snapshots == first[0]
    assert "another rank was lost" in "".join(lines)
    assert f"saved update 4 in {tmp_path}" in "".join(lines)


def test_on_windows_the_ranks_do_not_ask_for_libuv(tmp_path, monkeypatch):
    import torch.distributed

    def store_without_libuv(*arguments, use_libuv=True, **options):
        assert not use_libuv
        return real(*arguments, use_libuv=False, **options)

    real = torch.distributed.TCPStore
    monkeypatch.setattr(torch.distributed, "TCPStore", store_without_libuv)
    monkeypatch.setattr("lakit.reference_trainer.ranks.sys", SimpleNamespace(platform="win32"))
    with two_ranks(tmp_path) as ranks:
        ((first, second),), _ = train(ranks, [start()] * 2, [0])
    assert first == second


def test_a_rank_that_ends_while_the_ranks_meet_ends_the_others_in_good_order(tmp_path, monkeypatch):
    from lakit.reference_trainer.ranks import GlooGroup, RankEndedError

    def meet(group, own):
        raise RankEndedError("rank 1 has ended: the game sent Stop")

    monkeypatch.setattr(GlooGroup, "meet", meet)
    with Running(tmp_path, rank=Rank(0, 2)) as running:
        assert running.join(start()).receive() is None
        assert running.outcome().reason == "rank 1 has ended: the game sent Stop"
