"""What the docs mention exists: links, files, flags and Python names."""

import pkgutil
import re

import click
import pytest

from tests.paths import ROOT
from tests.released.surface import commands, words

PAGES = [
    *ROOT.glob("*.md"),
    *ROOT.glob("spec/*.md"),
    *ROOT.glob("docs/**/*.md"),
    *ROOT.glob("examples/*/*.md"),
]
FOLDERS = "benchmarks|codec|conformance|docs|examples|fuzz|reference_trainer|scripts|spec|src|tests|transport"
ENGINE_FLAGS = {"--batch-size", "--max-batch-size", "--min-batch-size", "--nne-cpu-path"}
BENCHMARK_FLAGS = {"--kit", "--other", "--ours", "--task"}
FLAG = r"(?<![\w-])--[a-z][\w-]*"
QUOTED_GAME = r'--game "([^"]*)"'

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def code(page):
    """Each line of a fenced block, and each span between backquotes."""
    parts = page.read_text(encoding="utf-8").split("```")
    spans = [span.replace("\n", " ") for prose in parts[::2] for span in re.findall(r"`([^`]+)`", prose)]
    return spans + [line for block in parts[1::2] for line in block.splitlines()]


def command_lines(page):
    """The page's code, with each quoted `--game` command as a line of its own."""
    for line in code(page):
        yield re.sub(QUOTED_GAME, "--game", line)
        yield from re.findall(QUOTED_GAME, line)


@pytest.fixture(scope="module")
def shown_flags():
    """By command. Hidden flags are old names, which the docs must not teach."""
    return {
        path: {"--help"}.union(
            *(
                p.opts + p.secondary_opts
                for p in command.params
                if isinstance(p, click.Option) and not p.hidden
            )
        )
        for path, command in commands()
    }


@each_page
def test_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    for target, anchor in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"#\s]*)#?([^)"\s]*)[)"]', text):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}, target


@each_page
def test_named_files_exist(page):
    named = re.findall(rf"(?<![\w/.-])(?:{FOLDERS})/[\w/.-]*", "\n".join(code(page)))
    assert [path for path in named if not (ROOT / path).exists() and "c-trainer/c-" not in path] == []


@each_page
def test_flags_exist(page, shown_flags):
    anywhere = set().union(*shown_flags.values(), words()["pytest"], ENGINE_FLAGS, BENCHMARK_FLAGS)
    paths = "|".join(sorted(shown_flags.keys() - {"lakit"}, key=len, reverse=True))
    for line in command_lines(page):
        own = line.split(" -- ")[0].split("  # ")[0]
        if called := re.search(rf"({paths}) (.*)", own):
            assert set(re.findall(FLAG, called[2])) <= shown_flags[called[1]] | ENGINE_FLAGS, line
        elif own.startswith("--") and page.name != "CHANGELOG.md":
            assert set(re.findall(FLAG, own)) <= anywhere, line


@each_page
def test_python_names_exist(page):
    text = "\n".join(code(page))
    names = re.findall(rf"\blakit\.(?:{FOLDERS})\b[\w.]*\w", text)
    for module, imported in re.findall(r"^from (lakit[\w.]*) import (.+)", text, re.MULTILINE):
        names += [f"{module}.{name.split()[0]}" for name in imported.split(",")]
    for name in names:
        pkgutil.resolve_name(name)


def test_the_source_points_to_pages_that_exist():
    for path in (path for folder in FOLDERS.split("|") for path in (ROOT / folder).rglob("*.py")):
        for page in re.findall(r"\bdocs/[\w/-]+\.md", path.read_text(encoding="utf-8")):
            assert (ROOT / page).exists(), path


def test_every_page_is_in_the_readme():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    pages = [page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/**/*.md")]
    assert [page for page in pages if f"({page})" not in readme] == []
