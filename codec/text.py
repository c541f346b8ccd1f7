"""Showing a peer's text."""


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot move the cursor or forge a log line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def hash_text(value: int) -> str:
    """The one spelling of a compatibility hash or a magic number."""
    return f"0x{value & 0xFFFFFFFF:08X}"


def quoted(value: object, width: int = 60) -> str:
    """A value from a peer, short and safe enough to stand in a one-line message."""
    text = repr(value)
    return text if len(text) <= width else text[: width - 3] + "..."
