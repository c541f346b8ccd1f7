"""Every ordering of the shared-memory handshakes between the stand-in and lakit's trainer's end.

`explore` runs two parties. A party is a deterministic function of a `Port`, so the answers that it has been
given so far say where it is, and its next access is found by running it again with those answers. A polling
loop would make such histories endless. So a party calls `rest` in each loop, with a value that stands for
its whole state, and histories that rest in the same state become one.

Accesses take effect in program order, as they do on x86 when the compiler keeps that order.

`ShortRun` makes parties of the real code of both ends. Each control is a cell and each region two, so a copy
can be caught half done. No wait times out, so a wait that the engine would give up on shows as a deadlock.
"""

import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lakit.codec import Config, Control, Experience, Method, ProtocolError, Release
from lakit.codec.config import standard_config
from lakit.codec.keys import SETTINGS
from lakit.codec.regions import Region, RegionMap, plan_regions
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.schemas import actions, observations
from lakit.engine.stand_in import EngineCrash
from lakit.engine.stand_in.end import SharedMemoryEnd
from lakit.engine.stand_in.loading import Load, LoadResult
from lakit.engine.stand_in.runs import CloningRun, PPORun, RunState
from lakit.transport import Cause, SessionOptions
from lakit.transport.hub import Hub
from lakit.transport.shared_memory import Attachment, SharedMemoryLink

_History = tuple[Any, ...]
_Access = tuple[Any, ...]
_State = tuple[int, int, tuple[Any, ...]]


class _Pending(BaseException):
    """The party has reached an access for which the history has no answer."""


class Port:
    def __init__(self, history: _History) -> None:
        self._answers = iter(history)
        self._pending: _Access | None = None

    def read(self, cell: Hashable) -> Any:
        """A cell that nobody has written holds 0."""
        return self._access("read", cell)

    def write(self, cell: Hashable, value: Hashable) -> None:
        self._access("write", cell, value)

    def choose(self, what: str) -> bool:
        """Both answers are explored."""
        return bool(self._access("choose", what))

    def rest(self, state: Hashable) -> None:
        self._access("rest", state)

    def _access(self, *access: Any) -> Any:
        for answer in self._answers:
            return answer
        self._pending = self._pending or access  # a `finally` on the way out may try another
        raise _Pending(self._pending)


Party = Callable[[Port], Hashable]
"""One side of an exploration. It returns what it has seen, for the check at the end."""


@dataclass(frozen=True)
class Exploration:
    states: int
    endings: Mapping[tuple[Any, Any], list[str]]
    """Each pair of results that can come about, with a shortest ordering that leads to it."""
    deadlock: list[str] | None
    """An ordering after which the two can no longer both finish."""


class _Machine:
    """A party as numbered positions, each with one access. They are found as they are reached."""

    def __init__(self, party: Party) -> None:
        self._party = party
        self.accesses: list[_Access] = []
        self._histories: list[_History] = []
        self._after: dict[tuple[int, Any], int] = {}
        self._known: dict[_Access, int] = {}
        self._position(())

    def after(self, position: int, answer: Any) -> int:
        if (position, answer) not in self._after:
            self._after[position, answer] = self._position((*self._histories[position], answer))
        return self._after[position, answer]

    def _position(self, history: _History) -> int:
        try:
            access: _Access = ("end", self._party(Port(history)))
        except _Pending as pending:
            (access,) = pending.args
        if access in self._known:
            return self._known[access]
        if access[0] == "rest":
            position = self._position((*history, None))
        else:
            position = len(self.accesses)
            self.accesses.append(access)
            self._histories.append(history)
        if access[0] in ("rest", "end"):
            self._known[access] = position
        return position


def explore(first: Party, second: Party, names: tuple[str, str] = ("engine", "trainer")) -> Exploration:
    machines = _Machine(first), _Machine(second)
    columns: dict[Hashable, int] = {}

    def successors(state: _State) -> Iterator[tuple[int, Any, _State]]:
        *positions, cells = state
        for side, machine in enumerate(machines):
            kind, subject, *value = machine.accesses[positions[side]]
            answers: tuple[Any, ...] = (False, True) if kind == "choose" else () if kind == "end" else (None,)
            written = cells
            if kind in ("read", "write"):
                column = columns.setdefault(subject, len(columns))
                if kind == "read":
                    answers = (cells[column] if column < len(cells) else 0,)
                else:
                    written = _with(cells, column, *value)
            for answer in answers:
                moved = machine.after(state[side], answer)  # type: ignore[arg-type]
                yield side, answer, (state[0], moved, written) if side else (moved, state[1], written)

    start: _State = (0, 0, ())
    came_by: dict[_State, tuple[_State, int, Any] | None] = {start: None}
    before: dict[_State, list[_State]] = defaultdict(list)
    ends, pending = [], deque([start])
    while pending:
        state, finished = pending.popleft(), True
        for side, answer, following in successors(state):
            finished = False
            before[following].append(state)
            if following not in came_by:
                came_by[following] = (state, side, answer)
                pending.append(following)
        if finished:
            ends.append(state)

    def ordering(state: _State) -> list[str]:
        lines = []
        while step := came_by[state]:
            state, side, answer = step
            kind, subject, *value = machines[side].accesses[state[1] if side else state[0]]
            lines.append(f"{names[side]} {kind}s {getattr(subject, 'name', subject)}: {[*value, answer][0]}")
        return lines[::-1]

    can_finish, pending = set(ends), deque(ends)
    while pending:
        for earlier in before[pending.popleft()]:
            if earlier not in can_finish:
                can_finish.add(earlier)
                pending.append(earlier)
    stuck = next((state for state in came_by if state not in can_finish), None)
    results = {(machines[0].accesses[s[0]][1], machines[1].accesses[s[1]][1]): s for s in reversed(ends)}
    endings = {pair: ordering(state) for pair, state in results.items()}
    return Exploration(len(came_by), endings, None if stuck is None else ordering(stuck))


def _with(cells: tuple[Any, ...], column: int, value: Any) -> tuple[Any, ...]:
    """The cells with one changed. Zeros at the end go, so that equal memories compare equal."""
    changed = [*cells, *[0] * (column + 1 - len(cells))]
    changed[column] = value
    while changed and changed[-1] == 0:
        changed.pop()
    return tuple(changed)


EXITED = "the trainer has exited"
REGIONS = "the regions exist"
_LONG_S = 10.0
"""A timeout that is never reached: after a turn or two of a wait, a party rests in a known state."""


class EngineResult(NamedTuple):
    state: str
    """A `RunState`, or "crashed"."""
    loaded: tuple[bytes, ...]
    """Every snapshot that it read, in order."""


class TrainerResult(NamedTuple):
    sound: bool
    """Whether all that it read is what the engine sent, and it ended for a good reason."""
    published: int
    """How many sets it made."""


class _Stopping(Exception):
    pass


class _Cells:
    """`Controls`, regions and a watched process on a port. `record` is all that the party's state can
    depend on: a control that is only looked at again and again is not part of it, and nor is a ping."""

    def __init__(self, port: Port) -> None:
        self.port = port
        self.record: list[Hashable] = []

    def read(self, control: Control) -> int:
        return int(self.port.read(control))

    def write(self, control: Control, value: int) -> None:
        self.port.write(control, value)
        if control is not Control.PingSignal:
            self.record.append((control, value))

    def __call__(self, region: Region) -> Any:
        return _Array(self, region) if region.name else np.empty(region.slot.shape, region.slot.dtype)

    @property
    def alive(self) -> bool:
        return not self.port.read(EXITED)

    def now(self) -> float:
        return 0.0

    def sleep(self, seconds: float) -> None:
        self.pause("in a wait")

    def sleep_turns(self, turn_s: float, most: int) -> int:
        self.sleep(turn_s)
        return 1

    def pause(self, where: str) -> None:
        self.port.rest((where, *self.record))
        if self.port.choose("Stop"):
            raise _Stopping


class _EngineCells(_Cells):
    """Takes the place of the stand-in's `ScriptedMemory`."""

    def __init__(self, port: Port, regions: RegionMap) -> None:
        super().__init__(port)
        self.regions, self.arrays, self.clock = regions, self, self

    def create_regions(self, config: Config) -> None:
        self.port.write(REGIONS, 1)

    def disconnect(self) -> None:
        self.port.write(REGIONS, 0)


class _Array:
    """A region that is always copied whole, in two halves."""

    def __init__(self, cells: _Cells, region: Region) -> None:
        self._cells, self._region = cells, region

    def __setitem__(self, rows: slice, array: Any) -> None:
        data = array.tobytes()
        for half, part in enumerate((data[: len(data) // 2], data[len(data) // 2 :])):
            self._cells.port.write((self._region.name, half), part)

    def __getitem__(self, rows: slice) -> Any:
        return self._region.slot.view(self.tobytes())[rows]

    def tobytes(self) -> bytes:
        size = self._region.slot.nbytes // 2
        data = b"".join(self._cells.port.read((self._region.name, half)) or bytes(size) for half in (0, 1))
        self._cells.record.append(data)
        return data


@dataclass(frozen=True)
class ShortRun:
    """The game can send Stop between any two calls and in any wait. The trainer can complete at any step."""

    method: Method = Method.PPO
    release: Release = DEFAULT_RELEASE
    networks: int = 2
    rounds: int = 2
    """Buffers in PPO, and sets in cloning."""

    @cached_property
    def config(self) -> Config:
        """Has cloning's replay buffer, which needs the fewest regions. More would add no new ordering."""
        schemas = observations.Continuous(1), actions.Null()
        small = standard_config(*schemas, [2] * 3, method=Method.CLONING, max_episodes=1, max_steps=1)
        networks = tuple(replace(small.networks[0], id=index) for index in range(self.networks))
        return replace(small, networks=networks, settings=SETTINGS[self.method][1](), release=self.release)

    @cached_property
    def regions(self) -> RegionMap:
        return plan_regions(self.config, map("region {}".format, itertools.count()).__next__)

    def snapshots(self, number: int) -> tuple[bytes, ...]:
        """The set with this number, 0 being the game's own. Both halves of each snapshot identify it."""
        return tuple(bytes([1 + 16 * number + index]) * 2 for index in range(self.networks))

    def buffer(self, number: int) -> Experience:
        rows = np.frombuffer(bytes([1 + number]) * 4, np.float32).reshape(1, 1)
        starts, lengths = np.zeros(1, np.int32), np.ones(1, np.int32)
        return Experience(
            step_count=1, starts=starts, lengths=lengths, observations=(rows,), actions=(rows[:, :0],)
        )

    def engine(self, port: Port) -> EngineResult:
        cells, loaded = _EngineCells(port, self.regions), []

        def load(data: bytes, initial: bytes) -> Load:
            loaded.append(data)
            return Load(LoadResult.LOADED)

        end = SharedMemoryEnd(cells, self.config, self.snapshots(0), timeout_s=_LONG_S, load_check=load)
        run = PPORun(end) if self.method is Method.PPO else CloningRun(end)
        try:
            if isinstance(run, PPORun):
                run.begin()
                for number in range(self.rounds):
                    if run.training:
                        cells.pause("playing")
                        run.exchange(self.buffer(number))
            else:
                run.begin(self.buffer(0))
                while run.training:
                    cells.pause("between frames")
                    run.poll()
        except _Stopping:
            pass
        except EngineCrash:
            port.write(Control.StopSignal, 1)  # so that the trainer ends too, and this counts as an ending
            return EngineResult("crashed", tuple(loaded))
        run.stop()
        return EngineResult(run.state, tuple(loaded))

    def trainer(self, port: Port) -> TrainerResult:
        cells = _Cells(port)

        def attach() -> Attachment:
            if not port.read(REGIONS):
                raise ProtocolError("the regions are gone")
            return Attachment(self.config, self.regions, cells)

        hub = Hub(cells, SessionOptions(ping_interval=0, admit=lambda run, limits: None))
        link = SharedMemoryLink(cells, attach)
        hub.add(link)
        gathered: list[Experience] = []
        published, completed = 0, False
        while not hub.ending:
            own = (len(gathered), published, completed, link.is_game, link.sending, hub.run is None)
            port.rest((*cells.record, *own))
            hub.step()
            gathered += [delivery.experience for delivery in hub.gather()]
            if hub.ending or completed or not gathered:
                continue
            owed = len(gathered) if self.method is Method.PPO else self.rounds
            if published < owed and port.choose("to finish learning"):
                published += 1
                hub.publish(self.snapshots(published), published)
            if completed := port.choose("Complete"):
                hub.complete()
        port.write(EXITED, 1)
        sound = (
            hub.ending.cause in (Cause.STOPPED, Cause.COMPLETED)
            and (hub.run is None or hub.run.snapshots == self.snapshots(0))
            and gathered == [self.buffer(number) for number in range(len(gathered))]
        )
        return TrainerResult(sound, published)

    def explore(self, trainer: Party | None = None) -> Exploration:
        """Explores lakit's own trainer's end, or another party that returns a `TrainerResult`."""
        return explore(self.engine, trainer or self.trainer)

    def faults(self, exploration: Exploration) -> dict[str, list[str]]:
        """What can go wrong, each with an ordering that shows it."""
        faults = {"deadlock": exploration.deadlock} if exploration.deadlock is not None else {}
        for (engine, trainer), ordering in exploration.endings.items():
            sets = [self.snapshots(number + 1) for number in range(trainer.published)]
            read = [
                engine.loaded[at : at + self.networks] for at in range(0, len(engine.loaded), self.networks)
            ]
            # A cloning trainer may pass over a set when it has a newer one, and Stop may cut a set short.
            whole = all(any(part == made[: len(part)] for made in sets) for part in read)
            for fault, happened in (
                (
                    f"the engine has {engine.state}",
                    engine.state not in (RunState.COMPLETED, RunState.STOPPED),
                ),
                ("the engine reads a torn or wrong network", not whole),
                ("the trainer reads torn data or refuses the game", not trainer.sound),
                ("a network is lost", engine.state == RunState.COMPLETED and read[-1:] != sets[-1:]),
            ):
                if happened:
                    faults.setdefault(fault, ordering)
        return faults
