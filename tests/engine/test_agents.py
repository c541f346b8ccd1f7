import numpy as np
import pytest

from lakit.codec import RELEASES, CompletionMode, Method
from lakit.codec.config_json import build_config
from lakit.codec.fit import check_episodes
from lakit.codec.words import MemoryCell
from lakit.engine.agents import prepare
from lakit.engine.environments.builtin import ENVIRONMENTS, make_environment
from lakit.engine.game import GameError
from lakit.engine.networks.forward import evaluate
from lakit.engine.networks.validity import action_problem, observation_problem


def mean_return(episodes):
    return np.mean([episode.total_reward for episode in episodes])


@pytest.mark.parametrize(("name", "gym_id"), [("cartpole", "CartPole-v1"), ("pendulum", "Pendulum-v1")])
def test_the_physics_are_gymnasiums(name, gym_id):
    pytest.importorskip("gymnasium")
    ours, theirs = (make_environment(each, 1, np.random.default_rng(0)) for each in (name, gym_id))
    rng, endings, agent = np.random.default_rng(1), set(), np.arange(1)
    for episode in range(4):
        ours.reset(agent)
        theirs.reset(agent)
        mode = 0
        while not mode:
            theirs._envs[0].unwrapped.state = ours.state[0].copy()
            wild = np.eye(2)[rng.integers(2, size=1)] if name == "cartpole" else rng.normal(size=(1, 1))
            action = ours.expert() if episode % 2 else wild.astype(np.float32)
            (reward, mode), (their_reward, their_mode) = ours.step(action), theirs.step(action)
            np.testing.assert_allclose(ours.observe(), theirs.observe(), atol=1e-5)
            assert (reward, mode) == (pytest.approx(their_reward, abs=1e-5), their_mode)
        endings.add(int(mode[0]))
    assert len(endings) == (2 if name == "cartpole" else 1)


@pytest.mark.parametrize(
    ("name", "untrained", "expert"),
    [("cartpole", 40, 500), ("pendulum", -900, -200), ("memory", 0.6, 1), ("skirmish", 3, 10)],
)
def test_the_expert_wins_and_an_untrained_policy_does_not(name, untrained, expert):
    agents = prepare(name, memory=0, steps=6000)
    assert mean_return(agents.gather()[1]) < untrained
    assert mean_return(agents.gather(expert=True)[1]) >= expert


@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_a_buffer_is_one_that_an_engine_could_send(name):
    agents = prepare(name, memory=4, steps=333, agents=5)
    experience, episodes = agents.gather()
    check_episodes(experience)
    assert (experience.step_count, experience.episode_count) == (333, len(episodes))
    assert not observation_problem(agents.environment.observation_schema, experience.observations[0])
    assert not action_problem(
        agents.environment.action_schema, experience.actions[0], experience.action_modifiers[0]
    )
    assert experience == prepare(name, memory=4, steps=333, agents=5).gather()[0]


def test_each_row_holds_the_memory_from_before_the_policy_ran():
    agents = prepare("memory", memory=3, steps=40)
    experience, _ = agents.gather()
    policy, _, encoder, _ = agents.game.networks.values()
    before = experience.memory_states[0]
    after = evaluate(policy, np.hstack([evaluate(encoder, experience.observations[0]), before]))[:, -3:]
    before, after = before.reshape(10, 4, 3), after.reshape(10, 4, 3)
    assert not before[:, 0].any() and before[:, 1].any()
    np.testing.assert_allclose(before[:, 1:], after[:, :-1], atol=1e-6)
    np.testing.assert_allclose(experience.final_memory_states[0], after[:, -1], atol=1e-6)


def test_the_memory_game_hides_the_answer_when_it_asks():
    experience, _ = prepare("memory", memory=0, steps=400).gather(expert=True)
    assert (experience.observations[0][3::4] == [0, 1]).all()
    assert (experience.actions[0][3::4, 1] == (experience.observations[0][::4, 0] > 0)).all()


def test_the_final_observation_is_from_before_the_reset():
    experience, _ = prepare("cartpole", memory=0, steps=300).gather()
    assert (experience.completion_modes[:-1] == CompletionMode.Terminated).all()
    assert (abs(experience.final_observations[0][:, 2]) > 0.209).all()


@pytest.fixture
def register():
    gymnasium = pytest.importorskip("gymnasium")

    class Echo(gymnasium.Env):
        def __init__(self, space):
            self.observation_space = self.action_space = space

        def reset(self, *, seed=None, options=None):
            return self.observation_space.sample(), {}

        def step(self, action):
            assert self.action_space.contains(action), action
            return action, 1.0, False, False, {}

    def register(space):
        gymnasium.register("Echo-v0", lambda: Echo(space), max_episode_steps=5, disable_env_checker=True)
        return "Echo-v0"

    yield register, gymnasium.spaces
    gymnasium.registry.pop("Echo-v0", None)


@pytest.mark.parametrize("release", ["5.5", "5.7"])
def test_every_kind_of_gymnasium_space(register, release):
    register, spaces = register
    space = spaces.Dict(
        a=spaces.Discrete(3, start=-1),
        b=spaces.Tuple([spaces.MultiBinary([2, 2]), spaces.MultiDiscrete([[2, 3]], start=[[5, 0]])]),
        c=spaces.Box(np.float32([[-np.inf, 0, 2]]), np.float32([[np.inf, np.inf, 3]])),
        d=spaces.Box(0, 9, (), np.int64),
    )
    agents = prepare(register(space), release=RELEASES[release], memory=0, steps=100, agents=2)
    experience, episodes = agents.gather()
    assert {episode.length for episode in episodes} == {5}
    chosen, echoed = experience.actions[0][0::5, :12], experience.observations[0][1::5, :12]
    assert (chosen == echoed).all()

    with pytest.raises(GameError, match="expert_action"):
        prepare("Echo-v0", method=Method.CLONING)
    taken = agents.environment._envs[0].action_space.sample()
    for env in agents.environment._envs:
        env.unwrapped.expert_action = lambda: taken
    agents.environment.step(agents.environment.expert())
    np.testing.assert_allclose(agents.environment.observe()[0], spaces.flatten(space, taken), atol=1e-5)
    taken["a"] = 2
    with pytest.raises(GameError, match="failed in expert_action: 2 is not in Discrete"):
        agents.environment.expert()
    assert (
        type(agents.environment.observation_schema.elements["a"]).__name__ in RELEASES[release].schema_types
    )


def test_a_space_without_a_schema_is_refused(register):
    register, spaces = register
    with pytest.raises(GameError, match="a Text space"):
        prepare(register(spaces.Text(4)))


def played(name, act):
    game, total = make_environment(name, 200, np.random.default_rng(0)), 0
    game.reset(np.arange(200))
    for _ in range(game.LENGTH):
        total += game.step(act(game))[0].mean()
    return total


def test_the_couriers_return_is_r_squared():
    assert played("courier", lambda game: game.expert()) == pytest.approx(1)
    assert played("courier", lambda game: np.tile(game.WIND, (200, 1))) == pytest.approx(0, abs=0.05)


def test_slalom_rewards_only_both_modes():
    assert played("slalom", lambda game: game.expert()) > 0.9
    assert (
        played("slalom", lambda game: game.observe())
        == played("slalom", lambda game: game.observe() + 1)
        == 0
    )


@pytest.mark.parametrize("release", ["5.7", "5.8"])
def test_only_5_8_asks_for_the_statistics_of_raw_units(release):
    text = build_config(prepare("courier", method=Method.CLONING, release=RELEASES[release]).config)
    asked = [b"AutoPerDimension" in text, b'"EmbedNormalizationsInWeights": true' in text]
    assert asked == [release == "5.8"] * 2


@pytest.mark.parametrize(
    ("cell", "memory"), [("NoMemoryCell", 0), ("StandardGRU", 64), ("LearningAgentsGRU", 64)]
)
def test_the_policy_settings_describe_the_policy(cell, memory):
    agents = prepare("courier", method=Method.CLONING, release=RELEASES["5.8"], memory_cell=MemoryCell(cell))
    assert (agents.config.model.memory_cell, agents.config.memory_size) == (cell, memory)
    assert len(agents.try_out()) == 16


def test_flow_matching_plays_chunks_and_refuses_discrete_actions():
    agents = prepare("courier", method=Method.FLOW, settings={"ActionChunkSize": 3})
    assert (agents.config.release.name, agents.game.networks["decoder"].output_size) == ("5.8", 9)
    assert len(agents.try_out()) == 16
    with pytest.raises(GameError, match="only continuous actions"):
        prepare("cartpole", method=Method.FLOW)
