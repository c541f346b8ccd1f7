"""Changes as text, JSON and JUnit XML. `old` and `new` name what was compared."""

import json
from collections.abc import Sequence
from xml.etree import ElementTree

from lakit.codec.text import printable
from lakit.conformance.diff.changes import Change
from lakit.conformance.diff.rules import Verdict

_HEADINGS = {
    Verdict.BOTH: "Breaks old trainers and old engines",
    Verdict.OLD_TRAINERS: "Breaks old trainers",
    Verdict.OLD_ENGINES: "Breaks old engines",
    Verdict.COMPATIBLE: "Compatible",
}


def text_report(old: str, new: str, changes: Sequence[Change]) -> str:
    lines = []
    for verdict, heading in _HEADINGS.items():
        own = [change for change in changes if change.rule.verdict is verdict]
        if own:
            lines.append(heading)
            for rule in dict.fromkeys(change.rule for change in own):
                lines.append(f"  {rule.id}: {rule.purpose}")
                lines += [f"    {change.path}: {change.message}" for change in own if change.rule is rule]
            lines.append("")
    breaking = sum(change.breaks for change in changes)
    total = f"{breaking} breaking, {len(changes) - breaking} compatible" if changes else "no changes"
    return "\n".join([*lines, f"{_title(old, new)}: {total}", ""])


def json_report(old: str, new: str, changes: Sequence[Change]) -> str:
    entries = [
        {
            "rule": change.rule.id,
            "verdict": change.rule.verdict,
            "path": change.path,
            "kind": change.edit.kind,
            "before": change.edit.before,
            "after": change.edit.after,
            "message": change.message,
        }
        for change in changes
    ]
    breaking = any(change.breaks for change in changes)
    report = {"format": 1, "old": old, "new": new, "breaking": breaking, "changes": entries}
    return json.dumps(report, indent=2) + "\n"


def junit_report(old: str, new: str, changes: Sequence[Change]) -> str:
    """A test for each change. With none there is one that passes: some CI systems refuse an empty suite."""
    counts = {
        "tests": str(len(changes) or 1),
        "failures": str(sum(change.breaks for change in changes)),
        "errors": "0",
    }
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name=f"lakit spec diff {_title(old, new)}")
    for change in changes:
        case = ElementTree.SubElement(suite, "testcase", classname=change.rule.id, name=change.path)
        if change.breaks:
            failure = ElementTree.SubElement(
                case, "failure", type=change.rule.verdict, message=change.message
            )
            failure.text = f"{_HEADINGS[change.rule.verdict]}. {change.rule.purpose}"
    if not changes:
        ElementTree.SubElement(suite, "testcase", classname="protocol", name="no changes")
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "us-ascii", xml_declaration=True)
    return document.decode() + "\n"


def _title(old: str, new: str) -> str:
    return printable(f"{old} -> {new}")
