"""JUnit XML, for every command that writes it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal
from xml.etree import ElementTree

from lakit.codec.text import printable


@dataclass(frozen=True)
class JUnitCase:
    classname: str
    name: str
    outcome: Literal["failure", "error", "skipped"] | None = None
    """None for a pass."""
    type: str = ""
    message: str = ""
    text: str = ""
    """The outcome in full. For a pass, it is the test's output."""
    seconds: float | None = None


@dataclass(frozen=True)
class JUnitSuite:
    name: str
    cases: Sequence[JUnitCase]
    properties: Mapping[str, str] = field(default_factory=dict)
    seconds: float | None = None

    def xml(self) -> str:
        """ASCII, with control characters spelled out: XML 1.0 cannot hold most of them at all."""
        outcomes = Counter(case.outcome for case in self.cases)
        totals = {
            "tests": str(len(self.cases)),
            "failures": str(outcomes["failure"]),
            "errors": str(outcomes["error"]),
            **_time(self.seconds),
        }
        root = ElementTree.Element("testsuites", totals)
        suite = _add(root, "testsuite", **totals, skipped=str(outcomes["skipped"]), name=self.name)
        if self.properties:
            properties = _add(suite, "properties")
            for name, value in self.properties.items():
                _add(properties, "property", name=name, value=value)
        for case in self.cases:
            test = _add(suite, "testcase", classname=case.classname, name=case.name, **_time(case.seconds))
            if case.outcome:
                _add(test, case.outcome, case.text, type=case.type, message=case.message)
            elif case.text:
                _add(test, "system-out", case.text)
        ElementTree.indent(root)
        document: bytes = ElementTree.tostring(root, "us-ascii", xml_declaration=True)
        return document.decode() + "\n"


def _add(parent: ElementTree.Element, tag: str, text: str = "", /, **attributes: str) -> ElementTree.Element:
    element = ElementTree.SubElement(
        parent, tag, {key: printable(value) for key, value in attributes.items()}
    )
    element.text = "\n".join(map(printable, text.split("\n"))) or None
    return element


def _time(seconds: float | None) -> dict[str, str]:
    return {} if seconds is None else {"time": f"{seconds:.3f}"}
