"""A release's protocol as data, and what is made from that data. docs/protocol/changes.md has the format."""

from lakit.codec.describe.dissector import wireshark_dissector
from lakit.codec.describe.export import FORMAT, Export, describe, format_json
from lakit.codec.describe.json_schema import config_json_schema

__all__ = ["FORMAT", "Export", "config_json_schema", "describe", "format_json", "wireshark_dissector"]
