"""Changes as text, JSON and JUnit XML. `old` and `new` name what was compared."""

import json
from collections.abc import Sequence

from lakit.codec.text import printable
from lakit.conformance.diff.changes import Change
from lakit.conformance.diff.rules import Compatibility
from lakit.conformance.junit import JUnitCase, JUnitSuite

_HEADINGS = {
    Compatibility.BOTH: "Breaks old trainers and old engines",
    Compatibility.OLD_TRAINERS: "Breaks old trainers",
    Compatibility.OLD_ENGINES: "Breaks old engines",
    Compatibility.COMPATIBLE: "Compatible",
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
    cases = [_junit_case(change) for change in changes] or [JUnitCase("protocol", "no changes")]
    return JUnitSuite(f"lakit spec diff {_title(old, new)}", cases).xml()


def _junit_case(change: Change) -> JUnitCase:
    rule = change.rule
    if not change.breaks:
        return JUnitCase(rule.id, change.path)
    text = f"{_HEADINGS[rule.verdict]}. {rule.purpose}"
    return JUnitCase(rule.id, change.path, "failure", rule.verdict, change.message, text)


def _title(old: str, new: str) -> str:
    return printable(f"{old} -> {new}")
