import numpy as np
import pytest

from lakit.codec import FitError, Method, ProtocolError, parse_snapshot
from lakit.codec.fit import check_episodes, check_fit, config_misfits, misfits
from lakit.codec.order import Event, State, next_state
from lakit.codec.schemas import actions, observations
from lakit.engine.game import build_sample_game
from tests.codec import samples
from tests.codec.samples import stream


def game(width=17, moves=2, **options):
    sample = build_sample_game(
        observations.Continuous(width), actions.Continuous(moves), **{"memory": 3, **options}
    )
    return sample.config, [parse_snapshot(snapshot) for snapshot in sample.snapshots]


@pytest.mark.parametrize("method", [Method.PPO, Method.CLONING])
def test_matching_networks_fit(method):
    assert misfits(*game(method=method)) == []


@pytest.mark.parametrize(
    ("other", "problem"),
    [
        ({"width": 18}, "the encoder takes 17 values; the Observations stream has 18"),
        ({"width": 18}, "the encoder gives 17 values; the observation schema's encoding has 18"),
        ({"memory": 4}, "the critic takes 20 values; the encoded observation has 17 and the memory 4"),
        ({"moves": 3}, "the policy gives 7 values; the encoded action has 6 and the memory 3"),
        ({"moves": 3}, "the decoder gives 4 values; the action schema's distribution has 6"),
        ({"hidden_size": 16}, "bytes; its MaxByteNum is"),
        ({"method": Method.CLONING}, "4 networks were given; the config declares 3"),
    ],
)
def test_a_misfit_names_both_sides(other, problem):
    with pytest.raises(FitError, match=problem):
        check_fit(game(**other)[0], game()[1])


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (
            {"Observations": [stream("O", 3)]},
            "the Observations stream has 3 values; the observation schema's VectorSize is 2",
        ),
        (
            {"ActionModifiers": [stream("M", 1)]},
            "the ActionModifiers stream has 1 values; the action schema's ModifierSize is 3",
        ),
        ({"Rewards": [stream("R", 2)]}, "the Rewards stream has 2 values; the width of a reward is 1"),
        (
            {"Actions": [stream("A", 9)]},
            "the Actions stream has 9 values; the action schema's VectorSize is 1",
        ),
        ({"Observations": []}, "the config declares no Observations stream"),
        ({"Actions": []}, "the config declares no Actions stream"),
        (
            {"Actions": [stream("A", 1, SchemaId=4)]},
            "the Actions stream names schema 4, which Schemas.Actions does not have",
        ),
        ({"Rewards": []}, "PPO needs a Rewards stream; replay buffer 0 is declared without"),
        *(
            ({key: False}, f"PPO needs {key}; replay buffer 0 is declared without")
            for key in ("HasCompletions", "HasFinalObservations", "HasFinalMemoryStates")
        ),
    ],
)
def test_a_config_that_disagrees_with_itself(change, problem):
    assert config_misfits(samples.config(**change)) == [problem]


@pytest.mark.parametrize(
    ("starts", "lengths", "modes", "words"),
    [
        ([0, 2], [1, 1], [1, 1], "episode 1 starts at 2, but follows 1 steps"),
        ([0, 3], [3, -1], [1, 1], "episode 1 has the length -1"),
        ([0, 1], [1, 2], [1, 1], "the episodes have 3 steps; the step count is 2"),
        ([0, 1], [1, 1], [2, 0], "episode 1 ends in mode 0"),
    ],
)
def test_episodes_must_tile_the_steps(starts, lengths, modes, words):
    check_episodes(samples.experience())
    with pytest.raises(FitError, match=words):
        check_episodes(
            samples.experience(
                starts=np.array(starts), lengths=np.array(lengths), completion_modes=np.array(modes)
            )
        )


def test_a_cloning_game_sends_one_buffer():
    assert next_state(Method.PPO, State.PLAYING, Event.EXPERIENCE) is State.WAITING
    with pytest.raises(ProtocolError, match="the engine sent experience where only Stop can come"):
        next_state(
            Method.CLONING, next_state(Method.CLONING, State.PLAYING, Event.EXPERIENCE), Event.EXPERIENCE
        )


@pytest.mark.parametrize("before", [[], [Event.SET], [Event.SET, Event.EXPERIENCE]])
def test_a_complete_sent_while_the_game_plays_answers_its_next_buffer(before):
    state = State.PLAYING
    for event in (*before, Event.COMPLETE, Event.COMPLETE, Event.EXPERIENCE):
        state = next_state(Method.PPO, state, event)
    assert state is State.COMPLETED
    for event in (Event.EXPERIENCE, Event.PING, Event.SET):
        with pytest.raises(ProtocolError):
            next_state(Method.PPO, state, event)
