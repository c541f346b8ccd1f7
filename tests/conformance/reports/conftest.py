import pytest

from lakit.conformance.reports import shells


@pytest.fixture(autouse=True)
def one_shell_everywhere(monkeypatch):
    monkeypatch.setattr(shells, "current_shell", lambda: shells.Shell.POSIX)
    monkeypatch.setattr(shells, "lakit_program", lambda: ["lakit"])
