import sys

import pytest

from lakit.processes.command import split_command
from lakit.transport import LaunchError

WINDOWS = sys.platform == "win32"


def test_quotes_keep_a_word_whole_and_no_shell_acts():
    assert split_command(' game "a b" $HOME %PATH% * ; | ') == [
        "game",
        "a b",
        "$HOME",
        "%PATH%",
        "*",
        ";",
        "|",
    ]


@pytest.mark.parametrize("form", ["{}", '"{}"'])
def test_a_programs_path_may_have_spaces_with_or_without_quotes(tmp_path, form):
    (tmp_path / "My").touch()
    (program := tmp_path / "My Game.exe").touch()
    assert split_command(form.format(program)) == [str(program)]
    assert split_command(form.format(program) + ' -map="A B"') == [str(program), "-map=A B"]


@pytest.mark.skipif(not WINDOWS, reason="Windows' rules")
def test_backslashes_and_apostrophes_stay():
    text = r'''"C:\My Games\a.exe" \\host\share D:\O'Neil\ "x\\"'''
    assert split_command(text) == [r"C:\My Games\a.exe", r"\\host\share", "D:\\O'Neil\\", "x\\"]


@pytest.mark.skipif(WINDOWS, reason="Windows closes an open quote")
def test_an_open_quote_is_refused():
    with pytest.raises(LaunchError, match="no closing quotation"):
        split_command("game 'a")
