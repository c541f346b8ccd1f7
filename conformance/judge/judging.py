"""The judge: it gives each step of a conversation to the rules, and keeps what they find."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

from lakit.codec import Limits, Party, Release, TrainedNetwork
from lakit.codec.errors import DEFAULT_LIMITS
from lakit.conformance.judge import engine_rules, events, trainer_rules
from lakit.conformance.judge.conversation import Conversation
from lakit.conformance.judge.effects import Excerpt
from lakit.conformance.judge.findings import Finding, breach
from lakit.conformance.judge.rules import Breach, Returned, Rule, Step
from lakit.conformance.judge.streams import Loss
from lakit.conformance.judge.thresholds import Thresholds
from lakit.spec import requirements

RULES = {Party.TRAINER: trainer_rules.rule, Party.ENGINE: engine_rules.rule}


class Judge:
    """Judges `parties` in one conversation. Call `take` with each event in order, and then `conclude`."""

    def __init__(
        self,
        parties: Collection[Party],
        release: Release | None = None,
        limits: Limits = DEFAULT_LIMITS,
        thresholds: Thresholds | None = None,
        *,
        timed: bool = True,
    ) -> None:
        self.conversation = Conversation(release, limits, thresholds or Thresholds(), timed)
        self.findings: dict[str, Finding] = {}
        """The first finding for each requirement. Only `conclude` works out their effects."""
        self.fatal: Finding | None = None
        """Why the conversation cannot go on. A command that goes on all the same clears it."""
        self._rules = {name: rule for party in parties for name, rule in RULES[party].items()}
        self._rules_at = defaultdict[type | Step, list[Rule]](list)
        for rule in self._rules.values():
            for kind in rule.steps:
                self._rules_at[kind].append(rule)
        self._excerpt = Excerpt(self.conversation)
        self._replayed: set[str] = set()
        self._in_last_snapshot: set[str] = set()

    def take(self, at: float, event: events.Event) -> None:
        self._apply(self.conversation.take(at, event))
        self._excerpt.take(event, keep=bool(self._replayed))
        if isinstance(event, events.Reading) and not event.is_right:
            got = f"{event.what} is {event.value:.3g} and should be {event.expected}"
            self.record(breach(event.requirement, event.expected, got))

    def record(self, finding: Finding) -> None:
        if self.findings.setdefault(finding.requirement, finding) is finding:
            self.conversation.timeline.add(None, f"{finding.requirement}: {finding.got}")

    def conclude(self) -> list[Finding]:
        """Runs the rules that wait for the end, and replays the effects. The conversation may go on."""
        self._apply(self.conversation.finish())
        replayed, self._replayed = self._replayed & self.findings.keys(), set()
        # A command may let an early Complete pass, but it has still ended the run.
        broken_off = bool(self.fatal or (self.conversation.ending.completes and "REPLY-EACH" in replayed))
        if replayed and (effect := self._excerpt.effect(broken_off=broken_off)):
            for requirement in replayed:
                finding = self.findings[requirement]
                words = effect.words if effect.is_certain else f"{effect.words}; {finding.consequence}"
                self.findings[requirement] = replace(finding, consequence=words)
        self.fatal = self.fatal and self.findings.get(self.fatal.requirement, self.fatal)
        return list(self.findings.values())

    def _apply(self, steps: Iterable[object]) -> None:
        for step in steps:
            if isinstance(step, Loss):
                self._lose(step)
            elif isinstance(step, TrainedNetwork):
                self._in_last_snapshot.clear()
            for rule in self._rules_at[step if isinstance(step, Step) else type(step)]:
                if got := rule.decide(self.conversation, step):
                    self._find(rule, step, Breach(got) if isinstance(got, str) else got)

    def _lose(self, loss: Loss) -> None:
        if loss.requirement in ("REPLY-LENGTH", "SOCK-PING-BETWEEN"):
            for requirement in self._in_last_snapshot:  # that snapshot's bytes were shifted
                self.findings.pop(requirement, None)
        if rule := self._rules.get(loss.requirement):
            where = f"the {loss.party}'s stream lost its place at offset {loss.offset}: "
            self._find(
                rule, loss, Breach(where + loss.problem if self.conversation.on_socket else loss.problem)
            )

    def _find(self, rule: Rule, step: object, found: Breach) -> None:
        c, requirement = self.conversation, rule.requirement
        fatal = rule.fatal or isinstance(step, Loss)
        if not fatal and c.engine.base not in requirements()[requirement].releases:
            return
        timed = rule.timed or isinstance(step, events.Quiet)
        finding = breach(requirement, found.expected or rule.expected, found.got, timed=timed)
        if found.effect:
            finding = replace(finding, consequence=found.effect)
        # After malformed input a trainer only must not hang, but any fatal finding ends the conversation.
        if not c.ending.malformed or requirement == "SEC-BOUNDS" or requirement.startswith("ENGINE"):
            if isinstance(step, Loss):
                self.findings.pop(requirement, None)
            elif isinstance(step, TrainedNetwork | Returned) and requirement not in self.findings:
                self._in_last_snapshot.add(requirement)
            if rule.replayed and not self._excerpt.is_cut:
                self._replayed.add(requirement)
            self.record(finding)
        if fatal:
            self.fatal = self.fatal or finding
