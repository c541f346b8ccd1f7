import numpy as np

from lakit.codec import CompletionMode
from lakit.codec.fit import check_episodes
from lakit.engine.buffers import ReplayBuffer
from tests.engine.stand_in.scripts import tiny_config

RUNNING, TRUNCATED, TERMINATED = CompletionMode


def fill(endings, limit=512, **sizes):
    """Agent a sees 100a + t at tick t, and its memory is the negative of that."""
    buffer = ReplayBuffer(tiny_config(memory_size=1, **sizes).replay_buffers[0], len(endings[0]), limit)
    for tick, modes in enumerate(endings):
        seen = 100.0 * np.arange(len(modes))[:, None] + tick
        rows = {"observations": seen, "memory_states": -seen, "rewards": np.ones_like(seen)}
        buffer.record(
            rows, np.array(modes), {"final_observations": seen + 1, "final_memory_states": -seen - 1}
        )
    return buffer


def test_the_cut_episode_is_truncated_but_keeps_its_final_observation():
    buffer = fill([[RUNNING] * 3] * 2 + [[TERMINATED] * 3], max_steps=4)
    assert buffer.full
    experience = buffer.experience()
    check_episodes(experience)
    assert experience.observations[0].ravel().tolist() == [0, 1, 2, 100]
    assert experience.completion_modes.tolist() == [TERMINATED, TRUNCATED]
    assert experience.final_observations[0].ravel().tolist() == [3, 103]
    assert experience.final_memory_states[0].ravel().tolist() == [-3, -103]
    assert buffer.episodes == [(3, 3, TERMINATED)] * 2


def test_an_episode_that_just_fits_keeps_its_mode():
    assert fill([[RUNNING], [TERMINATED]], max_steps=2).experience().completion_modes.tolist() == [TERMINATED]


def test_a_buffer_is_also_full_by_episodes():
    buffer = fill([[TRUNCATED] * 3], max_episodes=2)
    assert buffer.full
    assert buffer.experience().observations[0].ravel().tolist() == [0, 100]


def test_the_step_limit_truncates_unless_the_game_terminates_then():
    experience = fill([[RUNNING]] * 79 + [[TERMINATED]] + [[RUNNING]] * 5, limit=40).experience()
    assert experience.lengths.tolist() == [40, 40]
    assert experience.completion_modes.tolist() == [TRUNCATED, TERMINATED]
    assert experience.memory_states[0].ravel().tolist() == [-t for t in range(80)]
