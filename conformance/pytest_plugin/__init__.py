"""The conformance cases as tests of a trainer's own suite. docs/authors/ci.md shows how.

pytest loads this wherever lakit is installed, so it imports the rest of lakit only when a suite asks for it.
It has no assertions for pytest to rewrite: PYTEST_DONT_REWRITE
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import pytest

from lakit.conformance.options import CheckOptions, Word

__all__ = ["ConformanceWarning", "conformance_tests"]

SUMMARY = "lakit_summary"
"""The property by which a suite's first test adds lines to pytest's summary, also under xdist."""


class ConformanceWarning(UserWarning):
    """The trainer breaks a SHOULD."""


@dataclass(frozen=True, kw_only=True)
class Settings(CheckOptions):
    """The options of `lakit check`, with those that name the trainer."""

    trainer: Word | Sequence[Word] = ()
    connect: str | None = None
    trainer_path: Word | None = None
    trainer_module: str | None = None
    transport: str | None = None


def conformance_tests(trainer: Word | Sequence[Word] = (), **flags: Any) -> Callable[[], None]:
    """Assign this to a name in a test module, and pytest collects a test for each case and transport.

    `trainer` is the command. `flags` are the options of `lakit check`, such as `engine="5.6"`,
    `skip=["death.*"]` or `timeout_scale=10`, except for --list and the report files.
    """

    def without_the_plugin() -> None:
        pytest.fail(f"lakit's plugin is not loaded; run pytest with -p {__name__}", pytrace=False)

    vars(without_the_plugin)["lakit_settings"] = Settings(trainer=trainer, **flags)
    return without_the_plugin


_PARSING: dict[str, dict[str, Any]] = {
    "trainer": {"metavar": "COMMAND", "help": "Add the conformance cases for this trainer, as one string."},
    "networks": {"nargs": 4},
    "jobs": {"type": int},
    "timeout_scale": {"type": float},
    **{name: {"action": "append"} for name in ("engine", "config", "only", "skip")},
}
"""The options that are neither a switch nor one word."""
_FOR_EVERY_SUITE = ("jobs", "timeout_scale", "quick")
"""These are about the machine or the moment, so they also override those of `conformance_tests`."""


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("lakit", "conformance of a Learning Agents trainer")
    for field in fields(Settings):
        kind = {"action": "store_true"} if field.default is False else {"metavar": field.name.upper()}
        arguments = {
            "help": f"As `lakit check {_flag(field.name, '')}`.",
            **kind,
            **_PARSING.get(field.name, {}),
        }
        group.addoption(_flag(field.name), default=None, **arguments)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "lakit: a conformance case of lakit")
    given = _given(config)
    if given.keys() & {"trainer", "connect"}:
        from lakit.conformance.pytest_plugin.suite import BAD_SETTINGS, plan

        try:
            plan(Settings(**given))
        except BAD_SETTINGS as error:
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
            from lakit.conformance.pytest_plugin.suite import OptionsModule

            report.result.append(OptionsModule.for_session(collector, Settings(**given)))
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector: pytest.Collector, name: str, obj: object) -> pytest.Collector | None:
    # `type`, since a module can hold proxies that raise on any attribute, and mocks that have them all.
    if type(obj) is not type(conformance_tests) or "lakit_settings" not in vars(obj):
        return None
    from lakit.conformance.pytest_plugin.suite import Trainer

    overrides = {key: value for key, value in _given(collector.config).items() if key in _FOR_EVERY_SUITE}
    node = Trainer.from_parent(
        collector, name=name, settings=replace(vars(obj)["lakit_settings"], **overrides)
    )
    for mark in getattr(obj, "pytestmark", ()):
        node.add_marker(getattr(pytest.mark, mark.name)(*mark.args, **mark.kwargs))
    return node


def pytest_terminal_summary(terminalreporter: Any) -> None:
    reports = [report for group in terminalreporter.stats.values() for report in group]
    properties = [pair for report in reports for pair in getattr(report, "user_properties", ())]
    for text in dict.fromkeys(value for name, value in properties if name == SUMMARY and value):
        terminalreporter.write_line(text)


def _flag(name: str, prefix: str = "lakit-") -> str:
    return f"--{prefix}{name.replace('_', '-')}"


def _given(config: pytest.Config) -> dict[str, Any]:
    values = {field.name: config.getoption(f"lakit_{field.name}") for field in fields(Settings)}
    return {name: value for name, value in values.items() if value is not None}
