import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lakit import cli
from lakit.artifacts.runs import RANGES, RETURN
from lakit.inspection.files import inspect_files
from tests.reference_trainer.support import Running, experience, start

TESTS = Path(__file__).parents[1]
HTML = '<img src=x onerror="alert(1)"></td>$\\frac$ 速'


def write_run(folder, returns=(1, 5, 3), threads=1, more=()):
    """The sample has a file of each format, as a run wrote it."""
    shutil.copytree(Path(__file__).with_name("samples") / "run-1", folder)
    shutil.copy(TESTS / "reference_trainer" / "samples" / "checkpoint-1.zip", folder / "checkpoint.zip")
    settings = (folder / "settings.toml").read_text()
    (folder / "settings.toml").write_text(settings.replace("threads = 1", f"threads = {threads}"))
    ranges = json.loads((folder / RANGES).read_text())
    ranges["observations"][0]["element"] = HTML
    (folder / RANGES).write_text(json.dumps(ranges))
    events = [
        {"event": "start", "method": "PPO"},
        *({"event": "gather", "updates": n, "gathers": n, RETURN: r} for n, r in enumerate(returns, 1)),
        {"event": "diagnosis", "code": "observation-scale", "element": HTML, "message": f"{HTML} is large"},
        *more,
    ]
    lines = (json.dumps({"format": 1, "time": n, **event}) for n, event in enumerate(events))
    (folder / "metrics.jsonl").write_text("\n".join(lines) + '\n{"format": 1, "ev')
    return folder


def details(path):
    return inspect_files([path]).to_json()["files"][0]


def test_a_run_says_how_it_went(tmp_path):
    found = details(write_run(tmp_path / "run"))
    assert found["metrics"][RETURN] == {"first": 1, "lowest": 1, "highest": 5, "last": 3}
    assert (found["kind"], found["updates"], found["ending"], found["findings"]) == ("run", 3, None, [])
    assert (found["diagnoses"][0]["element"], found["settings"]["--threads"]) == (HTML, 1)


def test_a_later_start_outdates_diagnoses_and_updates_that_were_lost(tmp_path):
    again = {"event": "start", "method": "PPO"}, {"event": "gather", "updates": 1, RETURN: 2}
    found = details(write_run(tmp_path / "run", more=again))
    assert (found["metrics"][RETURN]["highest"], found["diagnoses"][0]["current"]) == (2, False)


def test_a_failure_and_a_damaged_file_are_findings_and_the_rest_is_read(tmp_path):
    folder = write_run(tmp_path / "run", more=[{"event": "end", "cause": "failed", "reason": "no memory"}])
    (folder / "checkpoint.zip").write_bytes(b"PK")
    damaged, failed = (found := details(folder))["findings"]
    assert "damaged" in damaged and "no memory" in failed and found["observations"]


def test_the_files_of_the_first_release_are_read():
    assert details(TESTS / "released" / "samples" / "metrics.jsonl")["metrics"]
    assert details(TESTS / "reference_trainer" / "samples" / "checkpoint-1.zip")["updates"]


def test_reading_a_run_loads_neither_torch_nor_matplotlib(tmp_path):
    program = "import sys, lakit.cli as c; c.run(sys.argv[1:]); "
    program += "sys.exit(len({'torch', 'matplotlib'} & {*sys.modules}))"
    command = [sys.executable, "-c", program, "inspect", write_run(tmp_path / "run")]
    assert "observation-scale" in subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_the_page_needs_matplotlib_and_spares_other_files(tmp_path, monkeypatch, capsys):
    run = write_run(tmp_path / "run")
    assert cli.run(["inspect", str(run), "--html", str(run / "metrics.jsonl")]) == 2
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert cli.run(["inspect", str(run), "--html", str(tmp_path / "page.html")]) == 2
    err = capsys.readouterr().err
    assert "does not replace it" in err and ".[plot]" in err


@pytest.mark.slow
def test_the_page_draws_two_runs_and_shows_a_name_as_text(tmp_path, browser):
    pytest.importorskip("matplotlib")
    runs = write_run(tmp_path / "a" / "run"), write_run(tmp_path / "b" / "run", range(2000), threads=2)
    assert cli.run(["inspect", *map(str, runs), "--html", str(tmp_path / "page.html")]) == 0
    browser.get((tmp_path / "page.html").as_uri())

    def texts(selector):
        return [element.text for element in browser.find_elements("css selector", selector)]

    assert browser.execute_script("return [...document.images].map(i => i.naturalWidth > 0)") == [True]
    assert texts("#runs th") == ["a/run", "b/run"]
    assert texts("#settings td") == ["--threads", "1", "2"]
    assert texts(".ranges td")[0] == HTML and HTML in texts(".diagnoses li")[0]
    assert browser.get_log("browser") == []


def test_an_ordinary_end_beyond_the_checkpoint_is_a_finding(tmp_path):
    end = {"event": "end", "cause": "interrupted", "reason": "SIGTERM", "updates": 8}
    found = details(write_run(tmp_path / "run", more=[end]))
    assert (found["saved_updates"], found["findings"]) == (
        4,
        ["update 8 is not on the disk, which has update 4"],
    )


def test_runs_are_compared_in_one_table(tmp_path):
    def gathers(*returns):
        return [
            {"event": "gather", "updates": n, "steps": 100 * n, RETURN: r} for n, r in enumerate(returns, 1)
        ]

    fell = write_run(tmp_path / "fell", (), more=gathers(0, 9, 10, 11, 1, 2, 3))
    rose = write_run(tmp_path / "rose", (), threads=2, more=gathers(0, 6, 6, 6))
    inspection = inspect_files([fell, rose])
    compared = inspection.to_json()["comparison"]
    spread = pytest.approx((2 / 3) ** 0.5)
    assert compared["settings"] == {"--threads": [1, 2]}
    assert compared["runs"][0]["final"] == {
        "mean": 2,
        "std": spread,
        "gathers": 3,
        "steps": 700,
        "seconds": 8,
    }
    assert compared["runs"][0]["best"] == {
        "mean": 10,
        "std": spread,
        "gathers": 3,
        "steps": 400,
        "seconds": 5,
    }
    lines = [" ".join(line.split()) for line in inspection.to_text().splitlines()]
    assert {"fell rose", "Final return 2 +/- 0.816 6 +/- 0", "Steps 700 400", "--threads 1 2"} <= set(lines)
    assert any(line.startswith("rose ends best") for line in lines)


def test_a_run_without_returns_or_with_a_loss_is_compared_but_not_ranked(tmp_path):
    losses = [{"event": "gather", "updates": n, "loss/loss": x} for n, x in enumerate((9, 1, 1, 1, 5))]
    runs = (
        write_run(tmp_path / "a", ()),
        write_run(tmp_path / "b", (), more=losses),
        write_run(tmp_path / "c"),
    )
    inspection = inspect_files(runs)
    assert [run["best"] and run["best"]["mean"] for run in inspection.to_json()["comparison"]["runs"]] == [
        None,
        1,
        3,
    ]
    assert "end best" not in inspection.to_text() and "ends best" not in inspection.to_text()


@pytest.mark.slow
def test_a_broken_game_stands_out_live_and_afterwards(tmp_path, caplog):
    caplog.set_level("INFO", "lakit")
    with Running(tmp_path) as running:
        sound, broken = running.join(start()), running.join(start())
        for _ in range(6):
            sound.send(experience(sound.config, (4, 4, 4), rewards=[1] * 12))
            broken.play(lengths=(4, 4, 4), rewards=[0.25] * 12)
            sound.receive()
        name = f"127.0.0.1:{broken.socket.getsockname()[1]}"
    assert f"1 ({name})" in caplog.text and f"{name} earns a return of 1 where" in caplog.text
    assert [
        (game["buffers"], game["return"])
        for game in sorted(details(tmp_path)["games"], key=lambda game: game["return"])
    ] == [(6, 1), (6, 4)]
    marked = [
        line.split()[0] for line in inspect_files([tmp_path]).to_text().splitlines() if "stood out" in line
    ]
    assert marked == [name]
