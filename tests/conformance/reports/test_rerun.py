import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lakit.codec import RELEASES
from lakit.conformance.reports.shells import Shell, join_command
from lakit.conformance.target import Target
from tests.conformance.reports.building import WRONG_ID, check_run, result

AWKWARD = [
    *(
        "",
        "a b",
        "{address}",
        "reply.*",
        "it's",
        "‘q’",
        "$HOME",
        "`id`",
        "%PATH%",
        "50%",
        "a&b|c>d^(e)",
        "a;b,c=d",
    ),
    *(
        "C:\\My Game\\",
        "C:\\dir\\",
        'say "hi" & go',
        'x\\"y',
        "-Dx.y=1",
        "-a:b",
        "--",
        "@a",
        "#a",
        "Zoë",
        "1.10",
    ),
]


OURS = RELEASES["5.7"].fork("ours")


def rerun(run, **rest):
    return run.with_rerun(next(iter(run.checks)), result("reply.order", "fail", "shm", **rest)).rerun


def test_it_carries_all_that_the_verdict_depends_on():
    target = Target(("python", "my train.py"), trainer_path=Path("Python"), trainer_module="mine")
    options = {"engine": "5.6", "method": "cloning", "only": "re*", "strict": True, "timeout_scale": 2.5}
    assert rerun(check_run(target=target, fail_fast=True, **options), after=("reply.each",)) == (
        "lakit check --only reply.each --only reply.order --transport shm --engine 5.6 --method cloning "
        "--strict --timeout-scale 2.5 --trainer-path Python --trainer-module mine -- python 'my train.py'"
    )


def test_a_fork_is_named_as_the_user_named_it():
    assert f"--engine {__name__}:OURS" in rerun(check_run(engine=f"{__name__}:OURS"))


def test_an_attached_trainer_is_attached_again():
    assert rerun(check_run(target=Target(connect=("127.0.0.1", 5000)))).endswith(" --connect 127.0.0.1:5000")


def test_the_list_is_named_only_where_it_is_what_fails_the_case(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("known.txt").touch()
    listed = check_run(known_failures="known.txt")
    assert "--known-failures known.txt" in rerun(listed)
    assert "--known-failures" not in rerun(listed, finding=WRONG_ID)


@pytest.mark.parametrize(
    ("shell", "line"),
    [
        (Shell.CMD, r'"C:\My Game\t.exe" {port} "" "a&b" "50"^%"" "x""y" "a b\\"'),
        (Shell.POWERSHELL, r"""& 'C:\My Game\t.exe' '{port}' '""' 'a&b' '50%' 'x\"y' 'a b\\'"""),
        (Shell.PWSH, r"""& 'C:\My Game\t.exe' '{port}' '' 'a&b' '50%' 'x"y' 'a b\'"""),
    ],
)
def test_quoting_for_windows(shell, line):
    assert join_command(["C:\\My Game\\t.exe", "{port}", "", "a&b", "50%", 'x"y', "a b\\"], shell) == line


@pytest.mark.parametrize("name", ["bash", "cmd", "powershell", "pwsh"])
def test_a_real_shell_gives_the_words_back(name, tmp_path):
    program = shutil.which(name)
    if not program or (name == "bash" and os.name == "nt"):
        pytest.skip(f"{name} is not installed")
    script = tmp_path / "echo words.py"
    script.write_text("import json, sys; print(json.dumps(sys.argv[1:]))")
    words = AWKWARD if name == "cmd" else [*AWKWARD, "two\nlines\x1b[0m 'é!$x"]
    line = join_command([sys.executable, str(script), *words], Shell("sh" if name == "bash" else name))
    assert line.isprintable()
    if name in ("bash", "cmd"):
        command = [program, "-c", line] if name == "bash" else f'"{program}" /d /s /c "{line}"'
    else:
        (tmp_path / "line.ps1").write_text(line, encoding="utf-8-sig")
        command = [program, "-NoProfile", "-ExecutionPolicy", "Bypass", "-File", tmp_path / "line.ps1"]
    assert json.loads(subprocess.run(command, capture_output=True, check=True).stdout) == words
