"""The search: hold conversations, shrink each that fails, and make sure of it before it is reported."""

import itertools
import math
import os
import re
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from random import Random

from threadpoolctl import threadpool_limits

from lakit.codec import Method, Release, Transport
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.conformance.judge.findings import Finding, Verdict
from lakit.conformance.launching.target import Target
from lakit.conformance.reports.results import BaseCase, Result
from lakit.engine.game import Game
from lakit.fuzz.campaign.runner import ConversationRunner, Long, Trial
from lakit.fuzz.campaign.shrinking import optional_requirements, shrink, without
from lakit.fuzz.campaign.supply import supply
from lakit.fuzz.campaign.traits import in_words, traits
from lakit.fuzz.conversation import Buffer, Conversation
from lakit.fuzz.hostile import HANG
from lakit.fuzz.strategies import conversations
from lakit.fuzz.strategies.games import long_conversation
from lakit.spec import Level, requirements
from lakit.transport import LaunchError

_FIRST_LONG, _LONG_EVERY = 24, 8
"""The first long conversation waits until the common faults have been tried, alone and in pairs."""
_DEPENDS_ON_INPUT = ("REPLY-FINITE", "REPLY-HEADER", "REPLY-HASH", "REPLY-MODEL", "REPLY-STRUCTURE")
"""Findings that leave the conversation going, yet can come of a trait that the trainer may lack."""
_Numbered = Iterator[tuple[int, Conversation]]


@dataclass(frozen=True)
class Campaign:
    target: Target
    release: Release = DEFAULT_RELEASE
    transport: Transport = Transport.SOCKET
    method: Method = Method.PPO
    seed: int = 0
    seconds: float = 60.0
    most: int | None = None
    """How many conversations to hold, if the time lasts. It rules out long ones, which end by time."""
    shrink_seconds: float = 120.0
    wide: bool = False
    hostile: bool = False
    strict: bool = False
    keep_going: bool = False
    jobs: int = field(default_factory=lambda: min(max(os.cpu_count() or 1, 3), 8))
    timeout_scale: float = 1.0
    game: Game | None = None
    """A user's own. It is of this release and method."""


@dataclass(frozen=True)
class Failure:
    conversation: Conversation
    finding: Finding
    requirement: str
    """The finding's own, or the SHOULD that alone asks for what the conversation needs in order to fail."""
    counts: bool
    """Whether it makes the run fail."""
    output: str
    smallest: bool
    """Whether shrinking got to its end."""

    @property
    def words(self) -> str:
        return in_words(self.conversation)

    def result(self, number: int) -> Result:
        """For a report, in which this is the failure with that number."""
        cited = dict.fromkeys(trait.requirement for trait in traits(self.conversation) if trait.requirement)
        related = [id for id in cited if id != self.requirement]
        if not self.smallest:
            sent = f"{self.words} (not shrunk to the end)"
        else:
            sent = f"{self.words} (see also {', '.join(related)})" if related else self.words
        return Result(
            BaseCase(f"fuzz.{number}", self.requirement, sent),
            self.conversation.transport,
            Verdict.FAIL if self.counts else Verdict.WARN,
            str(self.finding),
            finding=self.finding,
            output=self.output,
        )


@dataclass
class Progress:
    conversations: int = 0
    buffers: int = 0
    seconds: float = 0.0
    shrinking: str = ""
    """The requirement of the failure that is being shrunk."""
    failures: list[Failure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def run_campaign(campaign: Campaign, on_progress: Callable[[Progress], object] = lambda _: None) -> Progress:
    """`on_progress` is called several times a second, always with the object that is returned in the end.
    After Ctrl-C while a failure is shrunk, its last call has the smallest failure so far.

    Raises LaunchError for a trainer that cannot be started or reached at all.
    """
    search = _Search(campaign, on_progress)
    with threadpool_limits(1):
        search.run()
    return search.progress


def reproduce(campaign: Campaign, conversation: Conversation) -> Progress:
    """Hold one conversation as it is."""
    search = _Search(replace(campaign, shrink_seconds=0, keep_going=True, jobs=1), lambda _: None)
    search.replay(conversation)
    return search.progress


class _Search:
    def __init__(self, campaign: Campaign, on_progress: Callable[[Progress], object]) -> None:
        self.progress = Progress()
        self._campaign, self._on_progress = campaign, on_progress
        self._runner = ConversationRunner(campaign.target, campaign.jobs, campaign.timeout_scale)
        self._began = time.monotonic()
        self._over = self._trainer_gone = False
        self._avoided: list[set[str]] = []
        """The traits of each known failure. Later conversations lose one of them, to get past it."""
        self._muted: set[tuple[str, str]] = set()
        """The signatures of known failures that no trait accounts for."""

    def run(self) -> None:
        """A new finding ends the conversations behind it. They begin again afterwards, steered around it."""
        campaign = self._campaign
        shapes = (campaign.release, campaign.transport, campaign.method)
        plain = _plain(*shapes, campaign.game)
        drawn = supply(
            conversations(*shapes, wide=campaign.wide, hostile=campaign.hostile, game=campaign.game),
            campaign.seed,
        )
        # A launched trainer first gets the plain conversation. An attached one may only live for one.
        first = [plain, next(drawn)] if campaign.target.command else [next(drawn)]
        untaken: _Numbered = enumerate(itertools.islice(itertools.chain(first, drawn), campaign.most))
        until = time.monotonic() + campaign.seconds  # the first draw, which is slow, is not counted
        while not self._over:
            untaken, ahead = itertools.tee(untaken)
            planned = self._planned(ahead, plain, until)
            with closing(self._runner.hold(planned, until=until, on_wait=self._show)) as outcomes:
                for outcome in outcomes:
                    if not outcome.is_long:
                        next(untaken)
                    if self._take(outcome) or self._over:
                        break
                else:
                    break
            found_at = time.monotonic()
            self._investigate_all(outcome)
            until += time.monotonic() - found_at  # or shrinking a warning could use up the search
        self._show()

    def replay(self, conversation: Conversation) -> None:
        (outcome,) = self._runner.hold([conversation])
        if self._take(outcome):
            self._investigate_all(outcome)
        self._show()

    def _planned(self, ahead: _Numbered, plain: Conversation, until: float) -> Iterator[Conversation | Long]:
        campaign = self._campaign
        has_long_ones = campaign.most is None and campaign.method is Method.PPO
        for number, conversation in ahead:
            if number >= self._runner.jobs and time.monotonic() >= until:
                return
            yield self._steered(conversation)
            is_turn = number >= _FIRST_LONG and number % _LONG_EVERY == 0
            if has_long_ones and is_turn and time.monotonic() < until:
                yield Long(self._steered(long_conversation(plain, Random(f"{campaign.seed} long {number}"))))

    def _take(self, outcome: Trial) -> bool:
        """Counts it. Returns whether it has a finding that is not known yet."""
        if self._is_unreachable(outcome):
            if not self.progress.conversations:
                raise LaunchError(f"cannot reach the trainer {self._campaign.target}: {outcome.fatal}")
            self.progress.notes.append("the trainer did not listen again, so the search ended early")
            return False
        if not self.progress.conversations:
            self._check_that_it_starts(outcome)
        self.progress.conversations += 1
        self.progress.buffers += outcome.buffers
        return not all(self._is_known(outcome, finding) for finding in outcome.findings.values())

    def _investigate_all(self, outcome: Trial) -> None:
        for finding in sorted(outcome.findings.values(), key=lambda f: (_is_optional(f), f.needs_retry)):
            if not self._over and not self._is_known(outcome, finding):
                self._investigate(outcome, finding)

    def _check_that_it_starts(self, outcome: Trial) -> None:
        """A trainer that exits at once, even for the plainest game, has been given nothing to fail on."""
        c = outcome.conversation
        if _exited_at_once(outcome):
            (plain,) = self._runner.hold([_plain(c.release, c.transport, c.method, c.real_game)])
            if plain.fatal and _exited_at_once(plain):
                reason = ": ".join([plain.fatal.got, *plain.output.splitlines()[-1:]])
                raise LaunchError(f"the trainer never started: {reason}")

    def _steered(self, conversation: Conversation) -> Conversation:
        for keys in self._avoided:
            present = [trait for trait in traits(conversation) if trait.key in keys]
            if len(present) == len(keys):
                conversation = without(conversation, [present[conversation.seed % len(present)]])
        return conversation

    def _is_known(self, outcome: Trial, finding: Finding) -> bool:
        keys = {trait.key for trait in traits(outcome.conversation)}
        return _signature(outcome, finding) in self._muted or (
            _depends_on_input(outcome, finding) and any(avoided <= keys for avoided in self._avoided)
        )

    def _investigate(self, outcome: Trial, finding: Finding) -> None:
        self.progress.shrinking = finding.requirement
        steps = [(outcome, finding)]
        try:
            found = self._shrunk(steps)
        except KeyboardInterrupt:
            certain = [step for step in steps if not step[1].needs_retry]
            self.progress.failures.append(self._failure(*(certain or steps)[-1], smallest=False))
            if not certain:
                self.progress.notes.append("this failure rests on time, and has not been seen a second time")
            raise
        finally:
            self.progress.shrinking = ""
            self._show()
        if found is None:
            self.progress.notes.append(f"not seen again, so not counted: {finding.got}")
            return
        outcome, finding, smallest = found
        failure = self._failure(outcome, finding, smallest)
        keys = {trait.key for trait in traits(outcome.conversation)}
        if keys and (_depends_on_input(outcome, finding) or outcome.conversation.stop):
            self._avoided.append(keys)
        if not keys or not _depends_on_input(outcome, finding):
            self._muted.add(_signature(outcome, finding))
        if all(
            (f.requirement, f.words) != (failure.requirement, failure.words) for f in self.progress.failures
        ):
            self.progress.failures.append(failure)
        nothing_works = outcome.fatal and not keys and not self._runner.waits
        self._over |= bool(nothing_works) or (failure.counts and not self._campaign.keep_going)
        self._show()

    def _shrunk(self, steps: list[tuple[Trial, Finding]]) -> tuple[Trial, Finding, bool] | None:
        """Candidates get short timeouts, so one that hangs may only have been slow. A certain finding is
        traded for such a one only when nothing else makes it smaller. Each gain is added to `steps`."""
        until = time.monotonic() + self._campaign.shrink_seconds
        passed_over = False

        def first_failing(candidates: Iterable[Conversation]) -> Conversation | None:
            nonlocal passed_over
            candidates, ahead = itertools.tee(candidates)
            with closing(self._hold(ahead, until, hurried=True)) as attempts:
                for attempt, candidate in zip(attempts, candidates, strict=False):
                    alike = _alike(attempt, *steps[-1])
                    if alike and alike.needs_retry and not (steps[-1][1].needs_retry or trading):
                        passed_over = True
                    elif alike:
                        steps.append((replace(attempt, conversation=candidate), alike))
                        return candidate
            return None

        for trading in (False, True):
            if passed_over or not trading:
                _, finished = shrink(steps[-1][0].conversation, first_failing, until=until)
        if step := self._confirmed(steps):
            return (
                *step,
                finished and step[0].conversation is steps[-1][0].conversation and not self._trainer_gone,
            )
        # An attached trainer that never listens again has confirmed that it hung.
        return (*steps[0], False) if self._trainer_gone else None

    def _confirmed(self, steps: list[tuple[Trial, Finding]]) -> tuple[Trial, Finding] | None:
        """The last step that holds. Findings that rest on time have to be seen again, with the full wait."""
        certain = max((index for index, step in enumerate(steps) if not step[1].needs_retry), default=-1)
        doubtful = steps[certain + 1 :]
        places = dict.fromkeys((len(doubtful) - 1, len(doubtful) // 2, 0)) if doubtful else ()
        tried = [doubtful[place] for place in sorted(places, reverse=True)]
        with closing(self._hold([step[0].conversation for step in tried])) as outcomes:
            for step, again in zip(tried, outcomes, strict=False):
                if alike := _alike(again, *step):
                    return replace(again, conversation=step[0].conversation), alike
        return steps[certain] if certain >= 0 else None

    def _hold(
        self, batch: Iterable[Conversation], until: float = math.inf, *, hurried: bool = False
    ) -> Generator[Trial, None, None]:
        if self._trainer_gone:
            return
        with closing(self._runner.hold(batch, until=until, hurried=hurried, on_wait=self._show)) as held:
            yield from itertools.takewhile(lambda outcome: not self._is_unreachable(outcome), held)

    def _is_unreachable(self, outcome: Trial) -> bool:
        if (
            not self._campaign.target.command
            and outcome.fatal
            and outcome.fatal.requirement == "LAUNCH-READY"
        ):
            self._over = self._trainer_gone = True
        return self._trainer_gone

    def _failure(self, outcome: Trial, finding: Finding, smallest: bool) -> Failure:
        requirement = finding.requirement
        if _depends_on_input(outcome, finding) and requirement != HANG:
            requirement = next(iter(optional_requirements(outcome.conversation)), requirement)
        # Asking for hostile conversations is asking for a verdict on them, though the spec only advises.
        counts = (
            self._campaign.strict or requirement == HANG or requirements()[requirement].level is Level.MUST
        )
        return Failure(outcome.conversation, finding, requirement, counts, outcome.output, smallest)

    def _show(self) -> None:
        self.progress.seconds = time.monotonic() - self._began
        self._on_progress(self.progress)


def _plain(release: Release, transport: Transport, method: Method, game: Game | None) -> Conversation:
    plain = Conversation(release=release, transport=transport, method=method, real_game=game)
    buffer = Buffer(tuple(game.fitted(Buffer.lengths))) if game else Buffer()
    return plain.with_buffers((buffer,) * (2 if method is Method.PPO else 1)) or plain


def _exited_at_once(outcome: Trial) -> bool:
    fatal = outcome.fatal
    return fatal is not None and fatal.requirement == "LAUNCH-READY" and not fatal.needs_retry


def _is_optional(finding: Finding) -> bool:
    return requirements()[finding.requirement].level is not Level.MUST


def _depends_on_input(outcome: Trial, finding: Finding) -> bool:
    return finding is outcome.fatal or finding.requirement in _DEPENDS_ON_INPUT


def _alike(attempt: Trial, outcome: Trial, finding: Finding) -> Finding | None:
    """A stream that is out of step ends now in a crash, now in a hang, so all fatal findings are alike."""
    found = attempt.findings.get(finding.requirement)
    if found is None and finding is outcome.fatal and finding.requirement != HANG:
        found = attempt.fatal
        if found and found.requirement == "LAUNCH-READY" and found.needs_retry:
            return None
    return found


def _signature(outcome: Trial, finding: Finding) -> tuple[str, str]:
    last_line = outcome.output.rpartition("\n")[2] if finding is outcome.fatal else ""
    return finding.requirement, re.sub(r"\d+", "", last_line)
