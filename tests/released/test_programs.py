"""The programs that the manual shows keep working."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lakit.codec import RELEASES, Decoder, Experience, Party, Scalar, encode
from lakit.conformance.playing import play
from lakit.conformance.pytest_plugin import conformance_tests
from lakit.conformance.target import Target
from lakit.engine.agents import prepare
from lakit.fuzz import strategies as fuzz
from lakit.spec import golden
from lakit.transport import Session, SessionOptions


def play_two_buffers(session, **settings):
    setup = prepare("cartpole", memory=0, steps=64, settings={"PolicyWindow": 1, **settings})
    try:
        return play(setup, Target(connect=("127.0.0.1", int(session.place.split(":")[1]))), iterations=2)
    except BaseException:
        session.interrupt()
        raise


def test_a_session_with_an_algorithm_of_ones_own():
    steps = []
    with ThreadPoolExecutor() as pool, Session(["Socket", "127.0.0.1:0"], SessionOptions()) as session:
        game = pool.submit(play_two_buffers, session)
        run = session.start()
        for version, deliveries in enumerate(session):
            steps += [
                (d.experience.step_count, d.age, len(d.played_by.snapshots)) for d in deliveries if d.game
            ]
            session.publish(run.snapshots, version)
    assert steps == [(64, 0, 4)] * 2 and session.ending.cause and session.ending.reason and session.tally
    assert not game.result().problem and game.result().iterations[-1].mean_return > 0


@pytest.mark.slow
def test_the_reference_trainer_with_a_callback(tmp_path):
    from lakit.reference_trainer import Options, Trainer, read_checkpoint

    def watch(report):
        report.metrics["mine/buffers"] = len(report.deliveries)
        report.finish = report.metrics.get("experience/avg_reward_sum", 0) > 0

    options = Options(threads=1, output=tmp_path, session=SessionOptions())
    trainer = Trainer(["Socket", "127.0.0.1:0"], options, callbacks=[watch])
    small = {
        "IterationsPerGather": 1,
        "CriticWarmupIterations": 0,
        "PolicyBatchSize": 8,
        "CriticBatchSize": 8,
    }
    with ThreadPoolExecutor() as pool:
        pool.submit(play_two_buffers, trainer.session, **small)
        outcome = trainer.run()
    checkpoint = read_checkpoint(outcome.folder)
    assert checkpoint.updates == 1 and checkpoint.config.action_schema and checkpoint.networks["policy"]
    assert outcome.cause and outcome.reason and outcome.checkpoint and outcome.buffers
    assert trainer.folder == tmp_path


@settings(max_examples=3)
@given(st.data(), fuzz.configs(least=1))
def test_a_reader_under_the_strategies(data, config):
    sent = data.draw(fuzz.messages(config, Experience))
    decoder = Decoder(Party.ENGINE, config)
    pieces = data.draw(fuzz.splits(b"".join(encode(sent, config))))
    (read,) = [message for piece in pieces for message in decoder.feed(piece)]
    decoder.finish()
    assert read.step_count == sent.step_count


def test_a_fork():
    stock = RELEASES["5.7"]
    layout = stock.layout(Experience).adding("level_id" / Scalar("i32"), after="buffer_id")
    assert stock.fork("studio").with_layout(layout).layout(Experience) is layout


def test_the_golden_vectors():
    messages = [vector for vector in golden.vectors("5.7") if vector.kind == "message" and vector.meaning]
    assert messages and all(vector.files["message"] for vector in messages) and golden.export("5.7")


def test_the_keywords_of_a_pytest_suite():
    texts = ["connect", "trainer_path", "trainer_module", "engine", "transport", "known_failures"]
    others = {
        "only": ["reply.*"],
        "skip": [],
        "strict": True,
        "learning": False,
        "jobs": 1,
        "timeout_scale": 2,
    }
    assert callable(conformance_tests([sys.executable], method="cloning", **dict.fromkeys(texts), **others))
