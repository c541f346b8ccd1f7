"""Whole conversations, and the games and buffers in them."""

from collections.abc import Iterable
from dataclasses import replace
from random import Random
from typing import Any, TypeVar

from hypothesis import strategies as st

from lakit.codec import Experience, Method, Release, Transport, parse_snapshot
from lakit.codec.keys import EMBED_KEY, SETTINGS, RunOptions, keys_of
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.schemas import actions, observations
from lakit.codec.schemas.nodes import ACTIVATIONS
from lakit.codec.words import ROLES, MemoryCell
from lakit.engine.game import Game
from lakit.fuzz.conversation import (
    ENDINGS,
    MOST_STEPS,
    PACINGS,
    REWARDS,
    SPOILABLE,
    STOPS,
    Buffer,
    Conversation,
    Team,
)
from lakit.fuzz.hostile import malformations
from lakit.fuzz.strategies.values import action_schemas, observation_schemas, seeds

T = TypeVar("T")

_ASSET_NAMES = ("Network", "Policy", "Decoder", "DA_Critic_2", "Política", "符号器", "Критик_🎮")
_FOLDERS = ("My Project", "Projét", "ゲーム")
_EPISODE_LIMITS = (9, 12, 8, 17, 33, 1, 2, 3, 5, 260)
_STEPS_PER_EPISODE = (9, 6, 2, 1, 24)
_MOST_STEPS = 2500
"""The steps in all the buffers of a conversation together, unless one buffer alone has more."""
_MOST_BUFFERS = 24
_LONG_BUFFERS = 5000
_LEAST_LEARNING = {"IterationsPerGather": 1, "PolicyWindow": 2}
_VARIED_IN_ANY_GAME = ("opening", "crlf", "folder", "logging", "unknown_keys", "stop", "malformed", "seed")

# Values to try for a setting, besides the ends of its range.
_BESIDES_BOUNDS: dict[str, tuple[Any, ...]] = {
    "IterationNum": (1, 5, 13),
    "PolicyWindow": (2, 16),
    "Window": (2, 16),
    "TrimEpisodeStartStepNum": (1, 3),
    "TrimEpisodeEndStepNum": (1, 9),
    "ObservationNoiseScale": (0.1,),
    "EpsilonClip": (1,),
    "AdvantageMin": (-10,),
    "Seed": (2**31 - 1,),
}


@st.composite
def conversations(
    draw: st.DrawFn,
    release: Release = DEFAULT_RELEASE,
    transport: Transport = Transport.SOCKET,
    method: Method = Method.PPO,
    *,
    wide: bool = False,
    hostile: bool = False,
    game: Game | None = None,
) -> Conversation:
    """What a stock game sends. `wide` adds what custom engine code or a shipping build can send.

    With `hostile`, one in two ends in something malformed. With a `game`, only what it could vary does.
    """
    plain = Conversation(release=release, transport=transport, method=method)
    pacings = PACINGS if transport is Transport.SOCKET else PACINGS[:1]

    def seldom(usual: T, unusual: st.SearchStrategy[T], one_in: int) -> T:
        return draw(unusual) if draw(st.sampled_from(range(one_in))) == one_in - 1 else usual

    observation = _not_empty(observation_schemas(release, wide=wide), observations.Continuous)
    action = _not_empty(
        action_schemas(release, wide=wide, unions=method is not Method.FLOW), actions.Continuous
    )
    count = len(ROLES[method])
    conversation = replace(
        plain,
        observation=seldom(draw(observation), st.just(observations.Null()), 16),
        action=draw(action),
        memory=draw(st.sampled_from((plain.memory, 0, 0, 1, 3, 7, 64))),
        hidden_size=seldom(plain.hidden_size, st.sampled_from((1, 3, 17, 64)), 3),
        hidden_layers=seldom(plain.hidden_layers, st.sampled_from((2, 3)), 4),
        activation=seldom(plain.activation, st.sampled_from(ACTIVATIONS), 4),
        names=seldom((), st.tuples(*[st.sampled_from(_ASSET_NAMES)] * count), 2),
        settings=seldom({}, _settings(release, method), 2),
        opening=draw(st.sampled_from(pacings)),
        crlf=draw(st.booleans()),
        folder=seldom(plain.folder, st.sampled_from(_FOLDERS), 4),
        stop=seldom("", st.sampled_from(STOPS[1:]), 4),
        seed=draw(seeds()),
    )
    if method is Method.FLOW:
        conversation = replace(conversation, memory=plain.memory)  # flow matching has no memory
    elif conversation.memory and MemoryCell.GRU in release.memory_cells:
        conversation = replace(conversation, gru=seldom(False, st.just(True), 4))
    if wide:
        widths = st.lists(st.integers(0, 3), min_size=1, max_size=2).map(tuple)
        conversation = replace(
            conversation,
            action=seldom(conversation.action, st.just(actions.Null()), 12),
            logging=seldom(True, st.just(False), 6),
            unknown_keys=seldom(False, st.just(True), 4),
            extra_streams=seldom((), widths, 4) if method is Method.PPO else (),
        )
    if hostile and draw(st.booleans()):
        conversation = replace(
            conversation, malformed=draw(st.sampled_from(malformations(transport))), stop=""
        )
    if game:
        varied = {name: getattr(conversation, name) for name in _VARIED_IN_ANY_GAME}
        settings = {key: value for key, value in conversation.settings.items() if key != "ActionChunkSize"}
        conversation = replace(plain, **varied, settings=settings, real_game=game)
    conversation = draw(_with_buffers(conversation, pacings, wide))
    if method is Method.PPO and not conversation.malformed:
        conversation = replace(conversation, teams=_teams(conversation))
    # A trainer that was given nothing to learn from may exit with a failure, even after Stop.
    if method is Method.PPO and not _begins_with_something_to_learn(conversation):
        return replace(conversation, stop="")
    return conversation


def _teams(conversation: Conversation) -> tuple[Team, ...]:
    """One game in four has further teams. A launched trainer has only one set of shared-memory controls."""
    random = Random(repr(conversation.buffers))
    return tuple(
        Team(
            shared=conversation.transport is not Transport.SOCKET or random.random() < 0.6,
            mirrored=random.random() < 0.5,
            begins=random.choice((0, random.randrange(len(conversation.buffers)))),
            pace=(random.randint(1, 3), *random.choices((0, 0, 1, 2), k=random.randrange(4))),
        )
        for _ in range(random.choice((0,) * 9 + (1, 1, 2)))
    )


def _begins_with_something_to_learn(conversation: Conversation) -> bool:
    first = conversation.buffers[0]
    trimmed = sum(int(str(value)) for key, value in conversation.settings.items() if key.startswith("Trim"))
    return first.rewards == "random" and not first.non_finite and max(first.lengths, default=0) > trimmed + 1


def long_conversation(plain: Conversation, random: Random) -> Conversation:
    """Thousands of small PPO buffers, each drawn on its own, in a game that costs a trainer little."""
    max_episodes = random.randint(4, 9)
    max_steps = random.randint(2 * max_episodes, 4 * max_episodes)
    if game := plain.real_game:
        max_episodes, max_steps = _within(game, max_episodes, max_steps)
    else:
        plain = replace(
            plain,
            observation=observations.Continuous(random.randint(1, 9)),
            action=actions.Continuous(random.randint(1, 9)),
            memory=random.choice((0, 1, plain.memory)),
        )
    # Any other pacing waits for acknowledgements or pauses, for longer than such a buffer takes to learn.
    pacings = ("joined", "fields", "split") if plain.transport is Transport.SOCKET else PACINGS[:1]
    buffers = tuple(
        _buffer(random, _full_lengths(random, max_episodes, max_steps, None), _seldom(random, pacings, 0.02))
        for _ in range(_LONG_BUFFERS)
    )
    return replace(
        plain,
        settings=_LEAST_LEARNING,
        max_episodes=max_episodes,
        max_steps=max_steps,
        buffers=buffers,
        seed=random.randrange(2**31),
    )


def sample_games(release: Release = DEFAULT_RELEASE, method: Method = Method.PPO) -> st.SearchStrategy[Game]:
    """A trainable config with the networks that the engine builds for it."""
    return conversations(release, method=method).map(Conversation.game)


@st.composite
def experiences(draw: st.DrawFn, game: Game) -> Experience:
    """A full buffer, as the game's own networks would play it."""
    (entry,) = game.config.replay_buffers
    seed = draw(seeds())
    episodes = entry.max_episodes if game.config.method is not Method.PPO else None
    lengths = _full_lengths(Random(seed), entry.max_episodes, entry.max_steps, episodes)
    return Buffer(lengths, seed=seed).played(game, [parse_snapshot(data) for data in game.snapshots])


def _not_empty(schemas: st.SearchStrategy[Any], continuous: type) -> st.SearchStrategy[Any]:
    flat: st.SearchStrategy[Any] = st.builds(continuous, st.integers(1, 9))
    return flat | schemas.map(lambda schema: schema if schema.vector_size else continuous(1))


def _settings(release: Release, method: Method) -> st.SearchStrategy[dict[str, object]]:
    """Up to four settings, each at an end of its range."""
    choices: list[tuple[str, object]] = [
        ("Device", name) for name in keys_of(RunOptions)["Device"].choices[1:]
    ]
    if method is not Method.PPO and EMBED_KEY not in release.config.absent_keys:
        choices.append((EMBED_KEY, True))
    if method is Method.FLOW:
        choices += [("ActionChunkSize", size) for size in (2, 16)]
    settings: type = SETTINGS[method][1]
    for name, key in keys_of(settings).items():
        values: list[object] = [not key.default] if key.type is bool else [key.least or 0, key.most]
        if name == "IterationNum":
            values = []  # at 0 there is nothing to judge
        if name not in release.config.absent_keys:
            values += _BESIDES_BOUNDS.get(name, ())
            choices += [(name, value) for value in values if value is not None and value != key.default]
    return st.lists(st.sampled_from(choices), min_size=1, max_size=4).map(dict)


@st.composite
def _with_buffers(
    draw: st.DrawFn, conversation: Conversation, pacings: tuple[str, ...], wide: bool
) -> Conversation:
    max_episodes = draw(st.sampled_from(_EPISODE_LIMITS))
    max_steps = max_episodes * draw(st.sampled_from(_STEPS_PER_EPISODE)) + draw(st.integers(0, 3))
    if game := conversation.real_game:
        # The engine's buffers are full. Smaller ones, in every other conversation, allow many more rounds.
        if conversation.method is Method.PPO and draw(st.booleans()):
            max_episodes = max_steps = MOST_STEPS
        max_episodes, max_steps = _within(game, max_episodes, max_steps)
    # Hundreds of lengths, each drawn on its own, would exhaust what Hypothesis allows one example.
    random = Random(draw(seeds()))
    if conversation.method is not Method.PPO:
        counts: list[int | None] = [max_episodes]
    else:
        counts = [None] * max(2, min(_MOST_BUFFERS, _MOST_STEPS // max_steps))

    buffers = tuple(
        _buffer(
            random,
            _full_lengths(random, max_episodes, max_steps, count),
            _seldom(random, pacings, 0.5 if count else 0.25),
            is_recording=bool(count),
            wide=wide,
        )
        for count in counts
    )
    if wide and conversation.method is Method.PPO and random.random() < 0.25:
        buffers = (*buffers[:-1], Buffer(()), buffers[-1])
    return replace(conversation, max_episodes=max_episodes, max_steps=max_steps, buffers=buffers)


def _within(game: Game, episodes: int, steps: int) -> tuple[int, int]:
    """Limits that are no higher than these, and that the user's game can reach."""
    if game.config.method is Method.PPO:
        declared = game.config.replay_buffers[0]
        episodes, steps = min(episodes, declared.max_episodes), min(steps, declared.max_steps)
    steps = min(steps, game.most_steps, MOST_STEPS)
    return min(episodes, steps), steps


def _buffer(
    random: Random, lengths: tuple[int, ...], pacing: str, *, is_recording: bool = False, wide: bool = False
) -> Buffer:
    return Buffer(
        lengths,
        pacing,
        rewards="random" if is_recording else _seldom(random, REWARDS, 0.2),
        endings="mixed" if is_recording else _seldom(random, ENDINGS, 0.2),
        non_finite=_seldom(random, ("", *SPOILABLE[: 2 if is_recording else None]), 0.03 * wide),
        seed=random.randrange(2**31),
    )


def _seldom(random: Random, choices: Iterable[str], chance: float) -> str:
    usual, *others = choices
    return random.choice(others) if others and random.random() < chance else usual


def _full_lengths(random: Random, max_episodes: int, max_steps: int, episodes: int | None) -> tuple[int, ...]:
    """Episodes that reach one of the limits, or `episodes` of them that reach the limit on steps."""
    most = min(max_episodes, max_steps)
    steps = max_steps
    if episodes is None:
        # Few long episodes take long to play, so a large buffer has many.
        episodes = random.randint(min(most, 1 + max_steps // 400), most)
        if most == max_episodes and random.random() < 0.3:
            episodes, steps = most, random.choice((most, random.randint(most, max_steps)))
    if random.random() < 0.5:
        ends = [*sorted(random.sample(range(1, steps), episodes - 1)), steps]
        return tuple(end - start for start, end in zip([0, *ends], ends, strict=False))
    lengths = [(steps + index) // episodes for index in range(episodes)]
    if episodes > 1 and random.random() < 0.5:  # a single step, first or last
        lengths[1:2], lengths[0] = [lengths[0] + lengths[1] - 1], 1
    return tuple(lengths[:: random.choice((1, -1))])
