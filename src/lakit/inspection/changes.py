"""What changed between two protocols or between two games, as text, JSON and JUnit XML."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from lakit.artifacts.settings import game_settings
from lakit.codec import Config, FitError
from lakit.codec.describe.diff import Compatibility, compare
from lakit.codec.describe.export import Export
from lakit.codec.fit import config_misfits
from lakit.codec.keys import write_object
from lakit.codec.schemas.elements import element_changes
from lakit.codec.schemas.nodes import walk_nodes
from lakit.codec.text import printable
from lakit.conformance.reports.formats import JUnitCase, junit_xml

_VERDICTS = {
    Compatibility.BOTH: "Breaks old trainers and old engines",
    Compatibility.OLD_TRAINERS: "Breaks old trainers",
    Compatibility.OLD_ENGINES: "Breaks old engines",
    Compatibility.COMPATIBLE: "Compatible",
}
_PARTS = ("observations", "actions", "networks", "settings")
_RENUMBERED_IN_5_6 = {"And", "OrExclusive", "OrInclusive", "Array", "Set"}


@dataclass(frozen=True)
class Difference:
    """One change, in each form that a report needs."""

    heading: str
    group: str
    """A line that stands once above related changes, or nothing."""
    line: str
    entry: dict[str, Any]
    """The change in the JSON report."""
    test: JUnitCase
    """A failure if the change breaks something, and skipped once that has been accepted."""

    @property
    def breaks(self) -> bool:
        return self.test.outcome == "failure"

    @property
    def accepted(self) -> bool:
        return self.test.outcome == "skipped"


@dataclass(frozen=True)
class Comparison:
    """`old` and `new` are the names of what was compared."""

    old: str
    new: str
    differences: Sequence[Difference]

    @property
    def breaks(self) -> bool:
        return any(difference.breaks for difference in self.differences)

    def accepting(self, entries: Sequence[object]) -> Self:
        """The comparison in which breaks that an earlier JSON report lists no longer count."""
        listed = [entry for entry in entries if isinstance(entry, dict)]

        def judged(difference: Difference) -> Difference:
            if difference.breaks and any(difference.entry.items() <= e.items() for e in listed):
                return replace(difference, test=replace(difference.test, outcome="skipped"))
            return difference

        return replace(self, differences=[judged(difference) for difference in self.differences])

    def text(self) -> str:
        lines = []
        for heading in (*_VERDICTS.values(), *map(str.title, _PARTS)):
            if section := [d for d in self.differences if d.heading == heading]:
                lines += [heading, *_section(section), ""]
        return "".join(f"{printable(line)}\n" for line in (*lines, *self._summary()))

    def json(self) -> str:
        changes = [d.entry | {"accepted": True} if d.accepted else d.entry for d in self.differences]
        report = {"format": 1, "old": self.old, "new": self.new, "breaking": self.breaks, "changes": changes}
        return json.dumps(report, indent=2) + "\n"

    def junit(self) -> str:
        # Some CI systems refuse a suite with no tests.
        tests = [difference.test for difference in self.differences] or [JUnitCase("diff", "no changes")]
        return junit_xml(f"lakit spec diff {self.old} -> {self.new}", tests)

    def _summary(self) -> Iterator[str]:
        breaking = sum(difference.breaks for difference in self.differences)
        accepted = sum(difference.accepted for difference in self.differences)
        total = f"{breaking} breaking, {len(self.differences) - breaking - accepted} compatible"
        if accepted:
            total += f", {accepted} accepted"
        if not breaking:
            yield "Layouts and tables were compared, but not what their values mean."
        yield f"{self.old} -> {self.new}: {total if self.differences else 'no changes'}"


@dataclass(frozen=True)
class _GameComparison(Comparison):
    has_settings: bool

    def _summary(self) -> Iterator[str]:
        parts = {d.entry["part"] for d in self.differences if d.breaks or d.accepted}
        if not self.has_settings:
            yield "Settings and engine releases were not compared, because a trainer config is missing."
        if not parts:
            yield "A config does not show the scale of an element, so scales were not compared."
        yield f"{self.old} -> {self.new}: trained networks {'no longer' if parts else 'still'} fit"
        if parts and "networks" not in parts:
            yield "`lakit train --init-from RUN` carries their weights over by element name."


def compare_protocols(old_name: str, new_name: str, old: Export, new: Export) -> Comparison:
    differences = []
    for change in compare(old, new):
        rule, heading = change.rule, _VERDICTS[change.rule.verdict]
        entry = {
            "rule": rule.id,
            "verdict": rule.verdict,
            "path": change.path,
            "kind": change.kind,
            "before": change.before,
            "after": change.after,
            "message": change.message,
        }
        test = JUnitCase(rule.id, change.path)
        if change.breaks:
            reason = f"{heading}. {rule.purpose}"
            test = JUnitCase(rule.id, change.path, "failure", rule.verdict, change.message, reason)
        line = f"{change.path}: {change.message}"
        differences.append(Difference(heading, f"{rule.id}: {rule.purpose}", line, entry, test))
    return Comparison(old_name, new_name, differences)


def compare_games(old_name: str, new_name: str, old: Config, new: Config) -> Comparison:
    """A change breaks if networks that were trained for `old` do not fit `new`."""
    for which, config in (("old", old), ("new", new)):
        if problems := config_misfits(config):
            raise FitError(f"the {which} config: {'; '.join(problems)}")
    differences = [
        _game_difference(part, kind, path or None, message)
        for part, schemas in (
            ("observations", (old.observation_schema, new.observation_schema)),
            ("actions", (old.action_schema, new.action_schema)),
        )
        for kind, path, message in element_changes(*schemas)
    ]
    # A config shows hidden layers only in its snapshots' sizes, which a changed schema moves as well.
    before, after = (_network_shape(config, with_sizes=not differences) for config in (old, new))
    differences += _changed_values("networks", before, after)
    if _hashes_change(old, new):
        message = "5.5 and later engines hash these schemas differently, so set-up refuses the saved networks"
        differences.append(_game_difference("networks", "changed", None, message))
    has_settings = old.has_trainer_config and new.has_trainer_config
    if has_settings:
        differences += _changed_values("settings", _settings(old), _settings(new))
    return _GameComparison(old_name, new_name, differences, has_settings)


def _section(differences: Sequence[Difference]) -> Iterator[str]:
    for group in dict.fromkeys(difference.group for difference in differences):
        if group:
            yield f"  {group}"
        indent = "    " if group else "  "
        for difference in differences:
            if difference.group == group:
                yield indent + difference.line + (" (accepted)" if difference.accepted else "")


def _game_difference(part: str, kind: str, element: str | None, message: str) -> Difference:
    breaks = part != "settings"
    entry = {"part": part, "kind": kind, "element": element, "message": message, "breaks": breaks}
    failure = JUnitCase(part, message, "failure", kind, "trained networks no longer fit")
    return Difference(part.title(), "", message, entry, failure if breaks else JUnitCase(part, message))


def _network_shape(config: Config, *, with_sizes: bool) -> dict[str, object]:
    shape: dict[str, object] = {"the network that acts": config.roles[0], "the memory": config.memory_size}
    if config.model:
        shape |= write_object(config.model, ["MemoryStateSize", "InitialEncodedActionScale"])
    if with_sizes:
        named = zip(config.roles, config.networks, strict=True)
        shape |= {f"the {role}'s size in bytes": network.size for role, network in named}
    return shape


def _hashes_change(old: Config, new: Config) -> bool:
    """5.6 renumbered the container nodes, and a node's number goes into the compatibility hash."""
    types = {
        node.type_name for root in (old.observation_schema, old.action_schema) for _, node in walk_nodes(root)
    }
    return (old.release.base == "5.5") != (new.release.base == "5.5") and bool(types & _RENUMBERED_IN_5_6)


def _settings(config: Config) -> dict[str, object]:
    return {"the method": config.method.value, "the engine": config.release.name, **game_settings(config)}


def _changed_values(part: str, before: dict[str, object], after: dict[str, object]) -> Iterator[Difference]:
    for name, was in before.items():
        if after.get(name, was) != was:
            yield _game_difference(part, "changed", None, f"{name} is {after[name]} where it was {was}")
