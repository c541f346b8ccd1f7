"""The shapes, contents and sizes of buffers."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from lakit.codec import CompletionMode, Experience, Method, PPOSettings
from lakit.codec.keys import keys_of
from lakit.codec.regions import Region
from lakit.conformance.cases.case import IMITATION, PPO, SHARED_MEMORY, Catalog, Setup, Turn, flat
from lakit.conformance.probe.base import EPISODES, Probe
from lakit.conformance.probe.holdings import Holdings
from lakit.conformance.probe.shm_probe import SharedMemoryProbe
from lakit.engine.buffers import with_episodes
from lakit.engine.game import QUICK_SETTINGS, OtherGameNeeded

catalog = Catalog()

_LONG_EPISODE = 66_000
_SHAPES = Setup(flat(3, 1, 2), memory=5, max_episodes=301, max_steps=2003, any_game=True)
_buffers = partial(catalog.case, setup=_SHAPES, turn=Turn.ANY, methods=PPO)
"""Decorates a script that only sends buffers. All of these share a launch."""


def _send_each(probe: Probe, shapes: Iterable[Sequence[int]]) -> None:
    for lengths in shapes:
        probe.exchange(probe.buffer(lengths))
    probe.exchange()  # bytes that the last buffer left unread show here


@_buffers("experience.alignment", "EXP-ALIGNMENT", "buffers of 1 to 17 episodes")
def alignment(probe: Probe) -> None:
    _send_each(probe, [[5 + n % 3] * n for n in range(1, 18)])


@_buffers(
    "experience.one-step", "EXP-COUNTS", "episodes of one step: first, last, in the middle, and nothing else"
)
def one_step(probe: Probe) -> None:
    _send_each(probe, [(1, 9, 8), (9, 8, 1), (9, 1, 1, 8), [1] * 20])


def filling(steps: int, max_episodes: int, length: int) -> list[int]:
    """Episodes of this length, or longer if there would be too many. The last has the steps that are left."""
    length = max(length, math.ceil(steps / max(max_episodes, 1)))
    return [min(length, steps - start) for start in range(0, steps, length)]


def endings(experience: Experience) -> NDArray[np.uint8]:
    """The completion modes of a PPO buffer, to be changed in place."""
    assert experience.completion_modes is not None
    return experience.completion_modes


def _limits(probe: Probe) -> tuple[int, int]:
    """The most episodes and the most steps that a buffer can have."""
    declared = probe.config.replay_buffers[0]
    return min(declared.max_episodes, declared.max_steps), declared.max_steps


@_buffers("experience.full-of-episodes", "EXP-COUNTS", "MaxEpisodeNum episodes")
def full_of_episodes(probe: Probe) -> None:
    episodes, steps = _limits(probe)
    fewer = map(probe.game.fitted, ([2] * 256, [2] * 128))
    _send_each(probe, [[min(2, steps // episodes)] * episodes, *fewer])


@_buffers(
    "experience.full-of-steps",
    "EXP-COUNTS",
    "MaxStepNum steps, in long episodes and with MaxEpisodeNum of them",
)
def full_of_steps(probe: Probe) -> None:
    episodes, steps = _limits(probe)
    even = [steps // episodes] * (episodes - 1)
    _send_each(probe, [filling(steps, episodes, 512), [*even, steps - sum(even)]])


@_buffers("experience.short", "EXP-SHORT", "buffers of 5, 4, 3, 2 and 1 steps, with a window of 4")
def short(probe: Probe) -> None:
    _send_each(probe, [(5,), (2, 2), (3,), (1, 1), (1,)])


_FEWEST_BUFFERS, _MOST_BUFFERS = 70, 270
_LOOKS = 1500
"""How often to look at an offer at its very instant. A race shows only while both sides have a core."""
_QUICK_S = 0.25
"""A trainer gets all the buffers only if its quickest answer, which load hardly affects, is below this."""


@catalog.script(turn=Turn.ANY, methods=PPO)
def many_buffers(probe: Probe) -> None:
    holdings, quickest = Holdings(probe, 10), math.inf
    if isinstance(probe, SharedMemoryProbe):
        probe.looks = _LOOKS
    for n in range(_FEWEST_BUFFERS):
        experience, began = probe.buffer([3 + n % 7] * (2 + n % 2)), probe.now()
        probe.exchange(experience)
        quickest = min(quickest, probe.now() - began)
        holdings.note()
    if quickest > _QUICK_S:
        probe.evidence.append(f"only {_FEWEST_BUFFERS} buffers were sent, since each takes {quickest:.1f} s")
    for n in range(_FEWEST_BUFFERS, _MOST_BUFFERS if quickest <= _QUICK_S else 0):
        if n % 10 == 0:  # playing takes longer than the answer
            experience = probe.buffer(probe.game.fitted([5, 6]))
        probe.hurry(experience)
        holdings.note()
    holdings.report(with_memory=False)
    if isinstance(probe, SharedMemoryProbe):
        probe.looks = 0


_MANY = "270 buffers that grow and shrink, or 70 if each answer takes over 0.25 s"
many_buffers.case("experience.many-rounds", "REPLY-EACH", _MANY)
many_buffers.case("experience.leaks", "TIME-GROWTH", _MANY, needs_process=True)
many_buffers.case(
    "shm.offer-instant",
    "SHM-OFFER",
    "buffers, reading NetworkId at the instant that NetworkSignal is raised",
    transports=SHARED_MEMORY,
)


@_buffers("experience.cut", "EXP-COUNTS", "full buffers whose last episode is cut, down to one step")
def cut(probe: Probe) -> None:
    episodes, steps = _limits(probe)
    for last in (min(43, steps), 1):
        experience = probe.buffer([*filling(steps - last, episodes - 1, 40), last])
        endings(experience)[-1] = CompletionMode.Truncated
        probe.exchange(experience)


@_buffers(
    "experience.uniform",
    "REPLY-FINITE",
    "buffers whose rewards are all 0, all alike or huge, and whose episodes all end alike",
)
def uniform(probe: Probe) -> None:
    terminated, truncated = CompletionMode.Terminated, CompletionMode.Truncated
    for reward, ending in ((0, terminated), (-1, truncated), (1e4, terminated)):
        experience = probe.buffer()
        experience.rewards[0][:], endings(experience)[:] = reward, ending
        probe.exchange(experience)


@_buffers(
    "shm.stale-rows",
    "SHM-ROWS",
    "buffers with NaN and impossible episodes in the rows after them",
    transports=SHARED_MEMORY,
)
def stale_rows(probe: SharedMemoryProbe) -> None:
    def poison(region: Region) -> None:
        array = probe.arrays(region)
        array[:] = np.nan if array.dtype.kind == "f" else np.iinfo(array.dtype).max

    probe.stale = poison
    _send_each(probe, [(20, 30), (7,)])
    probe.stale = None


@_buffers(
    "experience.extreme",
    "EXP-MAGNITUDE",
    "a penalty of -10,000 among rewards of 0.002, and then rewards around 1e19",
)
def extreme(probe: Probe) -> None:
    """Rewards around 1e19 overflow a float32 when they are squared."""
    for scale, worst in ((0.002, -1e4), (1e19, -3e19)):
        experience = probe.buffer()
        experience.rewards[0][:] *= scale
        experience.rewards[0][3] = worst
        probe.exchange(experience)
    probe.exchange()  # a ruined optimiser shows only now


@_buffers("experience.empty", "EXP-EMPTY", "a buffer with no episodes", optional_input=True)
def empty(probe: Probe) -> None:
    _send_each(probe, [(8, 8), ()])


@_buffers(
    "experience.non-finite",
    "EXP-NON-FINITE",
    "a NaN, and then an infinity, in each array of floats but the modifiers",
    methods=PPO + IMITATION,
)
def non_finite(probe: Probe) -> None:
    names = (
        "rewards",
        "observations",
        "actions",
        "memory_states",
        "final_observations",
        "final_memory_states",
    )
    spoiled = [(name, 0, np.nan) for name in names]
    spoiled += [(name, -1, np.inf * (-1) ** i) for i, name in enumerate(names)]
    if probe.config.method is not Method.PPO:  # only one buffer can be sent
        spoiled = [("observations", 0, np.inf)]
    for name, place, value in spoiled:
        experience = probe.buffer()
        if experience.completion_modes is not None:
            experience.completion_modes[3:] = CompletionMode.Truncated  # so that their final rows count
        rows = next(iter(getattr(experience, name)), np.zeros((0, 0)))[3:]
        free = np.argwhere((rows != 0) & (rows != 1))  # flags and absent children are the engine's to write
        if not len(free):
            continue
        rows[tuple(free[place])] = value
        probe.exchange(experience)
        if "EXP-NON-FINITE" in probe.judge.findings:
            return
    if not probe.seen.team.buffers:
        raise OtherGameNeeded("it needs continuous values, and this game sends none")


catalog.ordinary("experience.no-memory", "EXP-NO-MEMORY", "a policy without memory", Setup(memory=0))

catalog.ordinary(
    "experience.wide",
    "EXP-WIDTHS",
    "33,000 observations, 260 actions and a memory of 258",
    Setup(flat(33_000, 257, 3), memory=258, max_episodes=len(EPISODES), max_steps=sum(EPISODES)),
)

_LARGE = [100] * 1499 + [77]
_MANY_EPISODES = 33_000


@catalog.case(
    "experience.large",
    "EXP-COUNTS",
    "a buffer of 150,000 steps and 30 MB, and in PPO one of 33,000 episodes",
    Setup(flat(40, 2, 0), max_episodes=_MANY_EPISODES, max_steps=150_000, recording=_LARGE),
)
def large(probe: Probe) -> None:
    probe.thresholds.answer_s *= 4
    probe.exchange(probe.buffer(_LARGE))
    if probe.config.method is Method.PPO:
        _send_each(probe, [[1] * _MANY_EPISODES])


def repeated(probe: Probe, lengths: Sequence[int], times: int) -> Experience:
    """A buffer that repeats these episodes, which is far quicker than playing them all."""
    return with_episodes(probe.buffer(lengths), [*range(len(lengths))] * times)


def _one_episode(probe: Probe) -> Experience:
    if reason := probe.game.misfit([_LONG_EPISODE]):
        raise OtherGameNeeded(reason)
    pieces = repeated(probe, [10] * 10, _LONG_EPISODE // 100)
    return replace(
        pieces,
        starts=pieces.starts[:1],
        lengths=np.array([_LONG_EPISODE], np.int32),
        completion_modes=None if pieces.completion_modes is None else pieces.completion_modes[-1:],
        final_observations=tuple(rows[-1:] for rows in pieces.final_observations),
        final_memory_states=tuple(rows[-1:] for rows in pieces.final_memory_states),
    )


@catalog.case(
    "recording.one-episode",
    "EXP-COUNTS",
    "a recording of one episode of 66,000 steps",
    Setup(recording=(_LONG_EPISODE,)),
    methods=IMITATION,
)
def long_recording(probe: Probe) -> None:
    probe.exchange(_one_episode(probe))


def _recording(id: str, requirement: str, sends: str, lengths: Sequence[int]) -> None:
    add = catalog.case(id, requirement, sends, Setup(recording=lengths), methods=IMITATION)
    add(lambda probe: probe.exchange(probe.buffer(lengths)))


_recording("recording.one-step", "EXP-COUNTS", "a recording of 301 episodes of one step", [1] * 301)
_recording("recording.short", "EXP-SHORT", "a recording of 3 steps, with a window of 4", (2, 1))


DEFAULT_SETTINGS = {
    name: getattr(PPOSettings(), key.attribute)
    for name, key in keys_of(PPOSettings).items()
    if name in QUICK_SETTINGS[Method.PPO]
}
_LARGEST_GAME = Setup(
    flat(1009, 30, 3),
    memory=128,
    max_episodes=1000,
    max_steps=16_384,
    ppo=DEFAULT_SETTINGS,
    networks={"hidden_size": 256, "hidden_layers": 3, "perturbation": 0.0},
)


@catalog.case(
    "experience.largest-game",
    "EXP-COUNTS",
    "the default settings, 1,009 observations, 3 layers of 256, and 16,384 steps from 320 agents",
    _LARGEST_GAME,
    methods=PPO,
    turn=Turn.ALONE,
)
def largest_game(probe: Probe) -> None:
    """A real gather of this size takes minutes, so this waits only until the trainer is seen to ping."""
    if probe.sample(repeated(probe, [51, 51, 51, 51, 52], 64)):
        probe.sample(probe.buffer())


@catalog.case(
    "experience.long-episode",
    "EXP-COUNTS",
    "one episode of 66,000 steps, in a buffer that has room for no other",
    Setup(max_episodes=1, max_steps=_LONG_EPISODE),
    methods=PPO,
)
def long_episode(probe: Probe) -> None:
    if probe.sample(_one_episode(probe)):
        probe.exchange(probe.buffer([9]))
