"""Pieces of Markdown."""

from collections.abc import Iterable, Sequence


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A column that is empty in every row is left out."""
    cells = [[str(cell).replace("|", "\\|") for cell in row] for row in rows]
    kept = [i for i in range(len(headings)) if any(row[i] for row in cells)]
    head, *body = ("| " + " | ".join(row[i] for i in kept) + " |" for row in [headings, *cells])
    return "\n".join([head, "|---" * len(kept) + "|", *body])


def fenced(language: str, text: str) -> str:
    return f"```{language}\n{text.rstrip()}\n```"


def code(*words: object) -> str:
    return ", ".join(f"`{word}`" for word in words)
