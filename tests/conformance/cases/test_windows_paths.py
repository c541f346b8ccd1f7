"""`check` on a system with Windows' limit on paths, and cases that a machine cannot set up."""

import tempfile

import pytest

from lakit.codec import RELEASES, Transport
from lakit.conformance import launch
from lakit.conformance.cases.runner import run_check
from lakit.files import WINDOWS_MAX_PATH
from lakit.transport import LaunchError
from tests.conformance.cases.trainers import check, check_of, verdicts
from tests.windows_paths import LONGEST_FILE, folder_of_length, windows_path_limit

SHM = {"transports": (Transport.SHARED_MEMORY,)}


@pytest.mark.parametrize(("release", "temporary"), [("5.7", None), ("5.5", 99), ("5.8", 200)])
def test_the_cases_with_the_longest_paths_fit(tmp_path_factory, monkeypatch, release, temporary):
    folder = tmp_path_factory.mktemp("t")
    monkeypatch.setattr(
        tempfile, "tempdir", str(folder_of_length(folder, temporary) if temporary else folder)
    )
    # As on Windows, with no attempt at a longer path.
    monkeypatch.setattr(launch, "longest_path", lambda parent: WINDOWS_MAX_PATH)
    with windows_path_limit() as refused:
        chosen = check_of(release=RELEASES[release], only=("launch.path-[ls]*",), **SHM)
        results = run_check(chosen)
    assert (set(verdicts(results).values()), len(results), refused) == ({"pass"}, 2, [])


def test_a_system_that_refuses_long_paths_gets_windows_limit(tmp_path):
    with windows_path_limit():
        assert launch.longest_path(tmp_path) == LONGEST_FILE
    assert not list(tmp_path.iterdir())


def test_a_case_that_cannot_be_set_up_is_skipped_and_spares_those_that_share_its_launch(monkeypatch):
    monkeypatch.setattr(launch, "longest_path", lambda parent: 700)
    with windows_path_limit():
        results = check("none", "launch.path-long", "schema.edges", **SHM)
    assert verdicts(results) == {("launch.path-long", "shm"): "skipped", ("schema.edges", "shm"): "pass"}
    assert any("this machine cannot set it up" in result.message for result in results)


def test_a_machine_that_can_set_nothing_up_ends_the_run(monkeypatch):
    monkeypatch.setattr(launch, "_TRIES", 0)
    with pytest.raises(LaunchError, match="free port"):
        check("none", "schema.edges", transports=(Transport.SOCKET,))
