"""Every ordering of two parties' accesses to shared cells.

A party is an ordinary function that gets a `Port`. It is deterministic, so the answers that it has been
given so far say where it is, and its next access is found by running it again with those answers. A polling
loop would make such histories endless. So a party calls `rest` in each loop, with a value that stands for
its whole state, and histories that rest in the same state become one.

Accesses take effect in program order, as they do on x86 when the compiler keeps that order.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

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
        """0 if nobody has written it."""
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
"""Returns what it has seen, for the check at the end."""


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
    """Without zeros at the end, so that equal memories are equal however many columns were known."""
    changed = [*cells, *[0] * (column + 1 - len(cells))]
    changed[column] = value
    while changed and changed[-1] == 0:
        changed.pop()
    return tuple(changed)
