"""A release's protocol as data, and what is made from that data. docs/protocol/changes.md has the format."""
