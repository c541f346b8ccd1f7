"""The conformance cases as tests of a trainer's own suite. docs/authors/ci.md shows how.

pytest loads this wherever lakit is installed, so it imports the rest of lakit only when a suite asks for it.
It has no assertions for pytest to rewrite: PYTEST_DONT_REWRITE
"""

from collections.abc import Callable, Generator, Sequence
from typing import Any

import pytest

from lakit.conformance.pytest_plugin.settings import ConformanceWarning, Settings, Word

__all__ = ["ConformanceWarning", "conformance_tests"]


def conformance_tests(trainer: Word | Sequence[Word] = (), **flags: Any) -> Callable[[], None]:
    """Assign this to a name in a test module, and pytest collects a test for each case and transport.

    `trainer` is the command, and `flags` are those of `lakit check`: connect, trainer_path, trainer_module,
    engine, transport, method, config, networks, only, skip, strict, learning, soak, known_failures, jobs and
    timeout_scale.
    """

    def without_the_plugin() -> None:
        pytest.fail(f"lakit's plugin is not loaded; run pytest with -p {__name__}", pytrace=False)

    vars(without_the_plugin)["lakit_settings"] = Settings(trainer, **flags)
    return without_the_plugin


_OPTIONS: dict[str, dict[str, Any]] = {
    "trainer": {"metavar": "COMMAND", "help": "Add the conformance cases for this trainer, as one string."},
    "connect": {"metavar": "HOST:PORT", "help": "Add them for a trainer that is already listening."},
    "trainer_path": {"metavar": "DIR", "help": "The custom trainer folder, among the engine's arguments."},
    "trainer_module": {"metavar": "NAME", "help": "The module, among the engine's arguments."},
    "engine": {
        "metavar": "RELEASE",
        "action": "append",
        "help": "5.5 to 5.8, all, or a fork as module:NAME. Repeatable.",
    },
    "config": {"metavar": "PATH", "action": "append", "help": "Check against this game."},
    "networks": {"metavar": "FILE", "nargs": 4, "help": "Its policy, critic, encoder and decoder."},
    "transport": {"metavar": "socket|shm", "help": "Use only this transport."},
    "method": {"metavar": "ppo|cloning|flow", "help": "The training method."},
    "strict": {"action": "store_true", "help": "A broken SHOULD fails too."},
    "learning": {"action": "store_true", "help": "Add the cases that judge what is learned."},
    "soak": {"action": "store_true", "help": "Add the cases that take minutes."},
    "known_failures": {"metavar": "FILE", "help": "Cases that are expected to fail."},
    "jobs": {"metavar": "N", "type": int, "help": "How many trainers run at once."},
    "timeout_scale": {"metavar": "FACTOR", "type": float, "help": "Multiply every time limit."},
}
_FOR_EVERY_SUITE = ("jobs", "timeout_scale")
"""These are about the machine, so they also override those of `conformance_tests`."""


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("lakit", "conformance of a Learning Agents trainer")
    for name, arguments in _OPTIONS.items():
        group.addoption(_flag(name), default=None, **arguments)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "lakit: a conformance case of lakit")
    given = _given(config)
    if given.keys() & {"trainer", "connect"}:
        from lakit.conformance.pytest_plugin.suite import SettingsError, invocations_from

        try:
            invocations_from(Settings(**given))
        except SettingsError as error:
            raise pytest.UsageError(f"lakit: {error}") from None
    elif stray := [name for name in given if name not in _FOR_EVERY_SUITE]:
        raise pytest.UsageError(f"{_flag(stray[0])} goes with --lakit-trainer or --lakit-connect")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if isinstance(collector, pytest.Session):
        given = _given(collector.config)
        if given.keys() & {"trainer", "connect"}:
            from lakit.conformance.pytest_plugin.items import OptionsModule

            report.result.append(OptionsModule.for_session(collector, Settings(**given)))
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector: pytest.Collector, name: str, obj: object) -> pytest.Collector | None:
    # `type`, since a module can hold proxies that raise on any attribute, and mocks that have them all.
    if type(obj) is not type(conformance_tests) or "lakit_settings" not in vars(obj):
        return None
    from lakit.conformance.pytest_plugin.items import Suite

    overrides = {key: value for key, value in _given(collector.config).items() if key in _FOR_EVERY_SUITE}
    settings = Settings(**{**vars(vars(obj)["lakit_settings"]), **overrides})
    suite = Suite.from_parent(collector, name=name, settings=settings)
    for mark in getattr(obj, "pytestmark", ()):
        suite.add_marker(getattr(pytest.mark, mark.name)(*mark.args, **mark.kwargs))
    return suite


def _flag(name: str) -> str:
    return f"--lakit-{name.replace('_', '-')}"


def _given(config: pytest.Config) -> dict[str, Any]:
    values = {name: config.getoption(f"lakit_{name}") for name in _OPTIONS}
    return {name: value for name, value in values.items() if value is not None}
