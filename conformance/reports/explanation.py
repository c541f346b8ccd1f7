"""One entry in full, for the terminal, JUnit and pytest."""

import textwrap
from collections.abc import Iterator

from lakit.codec.text import printable
from lakit.conformance.cases.results import Entry
from lakit.conformance.judge.findings import plain_text

LABEL_WIDTH = 11


def explain(entry: Entry, width: int = 100) -> str:
    """Plain, printable text."""
    return "\n".join(f"{label:<{LABEL_WIDTH}}{text}".rstrip() for label, text in labelled_lines(entry, width))


def labelled_lines(entry: Entry, width: int) -> Iterator[tuple[str, str]]:
    """A line that continues another has no label. Output and the command are never wrapped."""
    cited = [
        ("seen as" if index else "rule", f"{rule.id} ({rule.level}): {plain_text(rule.text)}")
        for index, rule in enumerate(entry.cited)
    ]
    for label, text in entry.account() + cited:
        lines = textwrap.wrap(
            text, max(width - LABEL_WIDTH, 30), break_long_words=False, break_on_hyphens=False
        )
        for index, line in enumerate(lines):
            yield "" if index else label, line
    # The bar keeps a trainer's line from passing for ours, or for a command to a CI system.
    for index, line in enumerate(entry.output_lines()):
        yield "" if index else entry.output_label, f"| {line}"
    if entry.rerun:
        yield "rerun", printable(entry.rerun)


def headline(entry: Entry) -> str:
    return printable(f"{entry.id} on {entry.place}" + (f": {entry.message}" if entry.message else ""))
