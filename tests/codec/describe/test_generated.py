"""spec/ holds what the code generates, and `scripts/update_spec.py` notices when it does not."""

import shutil
import subprocess
import sys

import pytest

from lakit.codec import RELEASES
from lakit.codec.describe.diff import RULES
from lakit.codec.describe.export import describe
from lakit.inspection.changes import compare_protocols
from lakit.spec import golden
from tests.paths import ROOT


def update(*arguments):
    command = [sys.executable, "-X", "utf8", ROOT / "scripts" / "update_spec.py", *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8")


def test_nothing_in_spec_is_stale():
    result = update("--check")
    if result.returncode:
        pytest.fail(result.stdout + result.stderr, pytrace=False)


@pytest.mark.parametrize("name", RELEASES)
def test_the_protocol_is_the_committed_one(name):
    changes = compare_protocols("committed", "code", golden.export(name), describe(RELEASES[name]))
    assert not changes.differences, changes.text() + "Meant? Run python scripts/update_spec.py"


def test_stale_files_are_shown_and_then_mended(tmp_path):
    for folder in ("exports", "vectors"):
        shutil.copytree(ROOT / "spec" / folder, tmp_path / folder)
    export, chapter = tmp_path / "exports" / "5.7.json", tmp_path / "chapter.md"
    export.write_bytes(export.read_bytes().replace(b'"RecvPing": 7', b'"RecvPing": 8'))
    (tmp_path / "vectors" / "5.5" / "ping.bin").write_bytes(b"\x08")
    (tmp_path / "vectors" / "stray.bin").write_bytes(b"")
    chapter.write_bytes(b"Before\n<!-- generated: signals -->\nold table\n<!-- end generated -->\nAfter\n")

    result = update("--check", "--spec", tmp_path)
    assert result.returncode == 1
    for words in ('+    "RecvPing": 7', "signal-renumbered", "+000000  07", "stray.bin", "-old table"):
        assert words in result.stdout
    assert b"old table" in chapter.read_bytes()

    assert update("--spec", tmp_path).returncode == 0
    assert update("--check", "--spec", tmp_path).returncode == 0
    text = chapter.read_text(encoding="utf-8")
    assert (
        text.startswith("Before\n")
        and text.endswith("After\n")
        and "| 7 | RecvPing | trainer | Ping |" in text
    )


@pytest.mark.parametrize(
    "text",
    [
        "<!-- generated: sginals -->\n<!-- end generated -->\n",
        "<!-- generated: signals -->\nprose\n<!-- generated: timing -->\n<!-- end generated -->\n",
        "<!-- generated signals -->\n<!-- end generated -->\n",
    ],
    ids=["unknown", "unclosed", "misspelt"],
)
def test_a_broken_block_is_named_and_nothing_is_written(tmp_path, text):
    (tmp_path / "chapter.md").write_bytes(text.encode())
    result = update("--spec", tmp_path)
    assert result.returncode == 1 and result.stderr.startswith("chapter.md: ")
    assert [path.name for path in tmp_path.iterdir()] == ["chapter.md"]


def test_the_spec_names_only_rules_that_exist():
    manual = (ROOT / "spec" / "exports.md").read_text(encoding="utf-8")
    named = [
        line.split("`")[1]
        for line in manual.splitlines()
        if line.startswith("| `") and "-" in line.split("`")[1]
    ]
    assert named and set(named) <= {rule.id for rule in RULES}
