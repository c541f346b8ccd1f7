"""Events in, findings out. recording/test_transcript.py has a conversation for most of the rules."""

import struct
from dataclasses import replace

import numpy as np
import pytest

from lakit.codec import Control, InitialNetwork, Party, Stop, TrainedNetwork
from lakit.conformance.cases.measuring import explain_misreading, misreadings
from lakit.conformance.judge import events
from lakit.conformance.judge.judging import Judge
from lakit.conformance.judge.trainer_rules import rule
from tests.conformance.engine_check.games import buffer_of, small_game
from tests.conformance.recording.support import networks, nudged, opening, wire

ENGINE, TRAINER = Party
GAME = small_game("5.6")
BUFFER, SET = (
    events.Data(ENGINE, wire(GAME, buffer_of(GAME))),
    events.Data(TRAINER, wire(GAME, *networks(GAME))),
)
PING, COMPLETE = events.Data(TRAINER, b"\7"), events.Data(TRAINER, b"\5")
SOCKET = [events.Started(False, True, False), events.Connected(), events.Data(ENGINE, opening(GAME))]
SHM = [
    events.Started(True, True, False),
    events.Written(ENGINE, GAME.config),
    events.Word(ENGINE, Control.ConfigSignal, 1),
]
for pair in enumerate(GAME.snapshots):
    SHM += [
        events.Word(TRAINER, Control.NetworkSignal, 1),
        events.Written(ENGINE, InitialNetwork(*pair)),
        events.Word(ENGINE, Control.NetworkSignal, 0),
    ]


def judged(*script, parties=(TRAINER,), game=GAME):
    """A number lets that many quiet seconds pass."""
    judge, now = Judge(parties, game.config.release), 0.0
    for step in script:
        now += step if isinstance(step, float) else 0
        judge.take(now, events.Quiet() if isinstance(step, float) else step)
    return {finding.requirement: finding.consequence for finding in judge.conclude()}


def shm_round(critic):
    yield from (events.Written(ENGINE, buffer_of(GAME)), events.Word(ENGINE, Control.ExperienceSignal, 1))
    yield events.Word(TRAINER, Control.ExperienceSignal, 0)
    for network_id, snapshot in enumerate(GAME.snapshots):
        yield events.Offered(network_id, critic if network_id == 1 else snapshot)
        yield events.Word(ENGINE, Control.NetworkSignal, 0)


def with_word(snapshot, offset, value):
    return snapshot[:offset] + struct.pack("<I", value) + snapshot[offset + 4 :]


def test_one_ping_after_complete_is_a_broken_must():
    assert judged(*SOCKET, BUFFER, COMPLETE, PING, *[COMPLETE] * 3).keys() == {"END-LAST-WORD"}


@pytest.mark.parametrize(("per_second", "floods"), [(400, True), (200, False)])
def test_a_flood_of_pings_is_told_by_its_rate(per_second, floods):
    found = judged(*SOCKET, BUFFER, SET, *[1 / per_second, PING] * 2 * per_second)
    assert found.keys() == {"SOCK-PING-WAITING"} | ({"SOCK-PING-FLOOD"} if floods else set())


def test_one_ping_may_cross_the_set():
    assert judged(*SOCKET, BUFFER, SET, 0.01, PING, 5.0) == {}


def test_complete_while_the_game_plays_answers_its_next_buffer():
    script = [*SOCKET, BUFFER, SET, 1.0, *[COMPLETE] * 4, 60.0, BUFFER, events.Closed(ENGINE)]
    assert judged(*script, parties=Party).keys() <= {"ENGINE-VERSION"}  # BUFFER echoes no version


@pytest.mark.parametrize(
    ("settings", "reward", "is_late"),
    [
        ({}, 0, True),
        ({"TrimEpisodeStartStepNum": 1}, 0, True),
        ({"TrimEpisodeStartStepNum": 1, "TrimEpisodeEndStepNum": 1}, 0, False),
        ({"PolicyWindow": 6}, 0, False),
        ({}, np.nan, False),
    ],
)
def test_only_buffers_that_can_be_learnt_from_count_towards_complete(settings, reward, is_late):
    game = replace(GAME, config=GAME.config.with_settings({"IterationNum": 1, **settings}))
    buffer = buffer_of(game)  # its longest episode has 6 steps
    buffer.rewards[0][0] = reward
    rounds = [events.Data(ENGINE, wire(game, buffer)), SET] * 10
    found = judged(*SOCKET[:2], events.Data(ENGINE, opening(game)), *rounds)
    assert found.keys() == ({"END-ITERATIONS"} if is_late else set())


def test_time_for_which_the_trainer_was_held_up_does_not_count():
    assert judged(*SOCKET, BUFFER, events.HeldUp(11.0), 12.0, SET) == {}
    assert judged(*SOCKET, BUFFER, 12.0, SET).keys() == {"TIME-SILENCE"}


def test_silence_on_the_third_buffer_crashes_the_editor_with_no_later_set():
    found = judged(*SOCKET, BUFFER, SET, BUFFER, SET, BUFFER, 0.5, PING, 10.5)
    assert (
        found["TIME-SILENCE"].startswith("the editor crashes after 40 s")
        or "after 41 s" in found["TIME-SILENCE"]
    )


def test_a_set_that_comes_late_meets_the_wrong_id():
    assert "expected network 1 and got 0" in judged(*SOCKET, BUFFER, 15.0, SET)["TIME-SILENCE"]


def test_a_short_model_length_in_the_critic_fails_the_next_set_without_a_crash():
    critic = with_word(GAME.snapshots[1], 20, len(GAME.snapshots[1]) - 28)
    assert judged(*SHM, *shm_round(critic))["REPLY-HEADER"].startswith("training fails at buffer 2")


@pytest.mark.parametrize("critic", [nudged(GAME.snapshots[1], np.nan), with_word(GAME.snapshots[1], 8, 99)])
def test_a_faulty_critic_does_nothing_during_training(critic):
    answer = [
        TrainedNetwork(i, critic if i == 1 else snapshot, 0) for i, snapshot in enumerate(GAME.snapshots)
    ]
    for script in ([*SOCKET, BUFFER, events.Data(TRAINER, wire(GAME, *answer))], [*SHM, *shm_round(critic)]):
        assert list(judged(*script).values()) == [
            "none during PPO training, which never evaluates the critic"
        ]


@pytest.mark.parametrize(("network_id", "role"), [(0, "policy"), (2, "encoder"), (3, "decoder")])
@pytest.mark.parametrize("offset", [8, 12])
def test_wrong_sizes_in_a_header_stall_the_game_for_good(network_id, role, offset):
    answer = [
        TrainedNetwork(i, with_word(snapshot, offset, 99) if i == network_id else snapshot, 0)
        for i, snapshot in enumerate(GAME.snapshots)
    ]
    round = [BUFFER, events.Data(TRAINER, wire(GAME, *answer))]
    for later in ([], [BUFFER, events.Exited(1)]):  # a game would never send that second buffer
        effect = judged(*SOCKET, *round, *later)["REPLY-HEADER"]
        assert effect.startswith("no agent acts again") and role in effect


@pytest.mark.parametrize("release", ["5.5", "5.6", "5.7", "5.8"])
@pytest.mark.parametrize("fault", [11.0, events.Closed(TRAINER)], ids=["silence", "hang-up"])
def test_silence_or_a_hang_up_crashes_every_editor_from_5_6(release, fault):
    game = small_game(release)
    begun = [events.Started(False, False, False), events.Connected(), events.Data(ENGINE, opening(game))]
    [effect] = judged(*begun, events.Data(ENGINE, wire(game, buffer_of(game))), fault, game=game).values()
    assert effect.startswith("training fails" if release == "5.5" else "the editor crashes")


@pytest.mark.parametrize(
    ("requirement", "over_socket", "in_memory"),
    [
        ("END-STOP", events.Data(ENGINE, wire(GAME, Stop())), events.Word(ENGINE, Control.StopSignal, 1)),
        ("END-DEATH", events.Died(), events.Died()),
    ],
)
def test_a_trainer_that_lingers_holds_a_port_only_over_a_socket(requirement, over_socket, in_memory):
    assert "port" in judged(*SOCKET, over_socket, 6.0)[requirement]
    assert "port" not in judged(*SHM, in_memory, 6.0)[requirement]


def test_a_trainer_that_has_exited_with_an_error_holds_nothing():
    effect = judged(*SOCKET, events.Data(ENGINE, wire(GAME, Stop())), events.Exited(1))["END-STOP"]
    assert "port" not in effect and "memory" not in effect


def test_the_effect_of_a_late_fault_is_replayed_from_its_own_round():
    found = judged(*SOCKET, *[BUFFER, SET] * 50, BUFFER, events.Exited(1))
    assert found["REPLY-EACH"].startswith("training fails at buffer 51")


def test_nothing_but_a_reaction_is_owed_for_malformed_input():
    malformed = [*SOCKET, events.Malformed("junk", evident=True)]
    assert judged(*malformed, events.Data(TRAINER, b"oops"), 20.0) == {}
    assert judged(*malformed, 20.0).keys() == {"SEC-BOUNDS"}


def test_a_requirement_has_only_one_rule():
    with pytest.raises(AssertionError, match="has a rule already"):
        rule("REPLY-ORDER", "")(lambda c, step: None)


def test_a_misreading_is_named_by_the_length_that_it_gives():
    experience = buffer_of(GAME)
    size = len(wire(GAME, experience))
    assert any("skips rewards[0]" in guess for guess in misreadings(GAME.config, experience)[size - 44])
    assert "pads completion_modes (offset 41)" in explain_misreading(GAME.config, experience, size + 1, True)
    assert explain_misreading(GAME.config, experience, 17, False).endswith("at offset 17, in step_count")


def test_an_answer_over_shared_memory_is_a_reaction_to_malformed_input():
    answer = list(shm_round(GAME.snapshots[1]))[3:]
    assert judged(*SHM, events.Malformed("junk", evident=True), *answer, 20.0) == {}
