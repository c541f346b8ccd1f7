"""From settings to a check, and one run of it for all of its tests."""

import contextlib
import json
import os
import shlex
import signal
import sqlite3
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from lakit.codec import Transport
from lakit.codec.errors import InputError
from lakit.codec.releases import find_release
from lakit.codec.text import quoted
from lakit.codec.words import METHODS
from lakit.conformance.cases import (
    Case,
    Check,
    KnownFailures,
    Selection,
    Verdict,
    all_cases,
    read_known_failures,
    run_check,
)
from lakit.conformance.launching.target import Target
from lakit.conformance.pytest_plugin.settings import Settings, Word
from lakit.conformance.reports import Invocation, explain
from lakit.conformance.reports.checks import MOST_TIMEOUT_SCALE, CheckRun
from lakit.files import FileError
from lakit.inspection.game_files import selections_for
from lakit.transport import LaunchError
from lakit.transport.launch import parse_address

Outcomes = dict[str, tuple[str, str, str]]
"""The verdict, the message and the explanation, by the name of the test."""


class SettingsError(Exception):
    """What `lakit check` would refuse as bad usage."""


def name_of(case: Case, transport: Transport) -> str:
    return f"{case.id}[{transport}]"


def invocations_from(settings: Settings) -> list[Invocation]:
    """One for each engine that has cases. The program is not looked for yet: a fixture may still build it."""
    try:
        target = _target(settings)
        if settings.method is not None and settings.method not in METHODS:
            raise ValueError(f"the method is ppo, cloning or flow, not {quoted(settings.method)}")
        if settings.transport not in (None, *target.transports):
            allowed = " or ".join(target.transports)
            raise ValueError(f"the transport of this trainer is {allowed}, not {quoted(settings.transport)}")
        if not 1 <= settings.timeout_scale <= MOST_TIMEOUT_SCALE:
            raise ValueError(
                f"the timeout scale is from 1 to {MOST_TIMEOUT_SCALE}, not {settings.timeout_scale:g}"
            )
        if settings.jobs is not None and settings.jobs < 1:
            raise ValueError(f"the number of jobs is at least 1, not {settings.jobs}")
        base = Selection(
            transports=(Transport(settings.transport),) if settings.transport else target.transports,
            only=_several(settings.only),
            skip=_several(settings.skip),
            learning=settings.learning,
            soak=settings.soak,
        )
        selections = selections_for(
            base,
            {name: None if name == "all" else find_release(name) for name in _several(settings.engine or ())},
            METHODS[settings.method] if settings.method else None,
            [Path(path) for path in _several(settings.config)],
            [Path(path) for path in _several(settings.networks)],
        )
        known = (
            read_known_failures(Path(settings.known_failures)) if settings.known_failures else KnownFailures()
        )
        known.check_against(all_cases())
        check = Check(target, base, settings.strict, known, timeout_scale=settings.timeout_scale)
        check, listed = replace(check, jobs=settings.jobs or check.jobs), str(settings.known_failures or "")
        run = CheckRun([Invocation(replace(check, selection=s), n, listed) for n, s in selections.items()])
    except (ValueError, InputError, FileError) as error:
        raise SettingsError(str(error)) from None
    return run.invocations


def run_tests(
    invocation: Invocation, wanted: Collection[tuple[Case, Transport]], fail_fast: bool
) -> Outcomes:
    outcomes: Outcomes = {}
    try:
        for selection in _selections(invocation.check.selection, wanted):
            with _sigterm_as_interrupt():
                results = run_check(replace(invocation.check, selection=selection, fail_fast=fail_fast))
            for result in results:
                text = explain(invocation.entry(result))
                outcomes[name_of(result.case, result.transport)] = (
                    result.verdict.value,
                    result.message,
                    text,
                )
    except LaunchError as error:
        return {name_of(*pair): (Verdict.ERROR.value, str(error), "") for pair in wanted}
    return outcomes


def once_among_processes(file: Path, key: str, run: Callable[[], Outcomes]) -> Outcomes:
    """The first to come runs, and the others wait for its outcomes.

    SQLite is the standard library's one lock that works on every system and goes with a process that dies.
    """
    with contextlib.closing(sqlite3.connect(file, timeout=0.5, isolation_level=None)) as shared:
        _insist(shared, "BEGIN EXCLUSIVE")
        shared.execute("CREATE TABLE IF NOT EXISTS runs (key, outcomes)")
        if row := shared.execute("SELECT outcomes FROM runs WHERE key = ?", (key,)).fetchone():
            return {name: tuple(outcome) for name, outcome in json.loads(row[0]).items()}
        outcomes = run()
        shared.execute("INSERT INTO runs VALUES (?, ?)", (key, json.dumps(outcomes)))
        _insist(shared, "COMMIT")
        return outcomes


def _insist(database: sqlite3.Connection, statement: str) -> None:
    while True:  # in short waits, which Ctrl-C can break
        try:
            database.execute(statement)
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise


def _selections(whole: Selection, wanted: Collection[tuple[Case, Transport]]) -> list[Selection]:
    """Exactly the tests that pytest has kept: in one run, unless the transports have different cases."""

    def narrowed(*transports: Transport) -> Selection:
        return replace(whole, transports=transports, only=tuple(c.id for c, t in wanted if t in transports))

    transports = [transport for transport in Transport if any(t is transport for _, t in wanted)]
    together = narrowed(*transports)
    return [together] if set(together.cases()) == set(wanted) else [narrowed(t) for t in transports]


@contextlib.contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    """A CI system that cancels the job would otherwise leave trainers and regions behind."""
    in_main = threading.current_thread() is threading.main_thread()
    with contextlib.ExitStack() as undo:
        if in_main and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            undo.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)
        yield


def _target(settings: Settings) -> Target:
    command = _words(settings.trainer)
    if bool(command) == bool(settings.connect):
        raise ValueError("name the trainer with a command or with connect, and not with both")
    target = Target(command, parse_address(settings.connect) if settings.connect else None)
    path = Path(settings.trainer_path) if settings.trainer_path else None
    if (path or settings.trainer_module) and (not command or target.placeholders):
        raise ValueError("the trainer path and module need a launched command without placeholders")
    if path and not path.is_dir():
        raise ValueError(f"the trainer path {path} is not a folder")
    return replace(target, trainer_path=path, trainer_module=settings.trainer_module)


def _words(trainer: Word | Sequence[Word]) -> tuple[str, ...]:
    if isinstance(trainer, os.PathLike):
        return (os.fspath(trainer),)
    if not isinstance(trainer, str):
        return tuple(map(str, trainer))
    lexer = shlex.shlex(trainer, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if os.name == "nt":  # a backslash is part of a path there
        lexer.escape = ""
    try:
        return tuple(lexer)
    except ValueError:
        raise ValueError(f"the command {quoted(trainer, 200)} has a quote that is not closed") from None


def _several(given: object) -> tuple[str, ...]:
    return (
        tuple(map(str, given))
        if isinstance(given, Iterable) and not isinstance(given, str)
        else (str(given),)
    )
