"""The search for conversations on which a trainer fails.

1. `supply` draws conversations from a seed, and puts those first that combine traits in new ways. Each gets a
   launch of its own, several at a time, and the judge watches as in any other command.
2. Their outcomes are taken in the order drawn, so that a seed always gives the same first failure. A new
   finding pauses the search, and its conversation is shrunk with shortened timeouts.
3. A finding that rests on a measured time must then be seen again, with the full wait.
4. The search goes on after a warning, or with `keep_going`. Later conversations lose one of the traits that a
   known failure needs, and so get past it. A finding that no trait accounts for is ignored from then on.
   A conversation in which the trainer has cleanly refused a team is held again without it, as are later ones.
"""

import itertools
import math
import os
import re
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from random import Random

import hypothesis
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from lakit.codec import Method, Release, Transport
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.conformance.judge.findings import Finding, Verdict, verdict_on
from lakit.conformance.probe.base import Outcome
from lakit.conformance.target import Target
from lakit.engine.game import Game
from lakit.fuzz.conversation import Buffer, Conversation
from lakit.fuzz.hostile import HANG
from lakit.fuzz.runner import ConversationRunner, Trial
from lakit.fuzz.shrinking import optional_requirements, shrink, without, without_optional_input
from lakit.fuzz.strategies import conversations
from lakit.fuzz.strategies.games import long_conversation
from lakit.fuzz.traits import TEAM, in_words, trait_keys, traits
from lakit.spec import Level
from lakit.transport import LaunchError

_FIRST_LONG, _LONG_EVERY = 24, 8
"""Long conversations begin after this many others, once the common traits have been tried in pairs."""
_DEPENDS_ON_INPUT = ("REPLY-FINITE", "REPLY-HEADER", "REPLY-HASH", "REPLY-MODEL", "REPLY-STRUCTURE")
"""Findings that leave the conversation going, yet can come of a trait that the trainer may lack."""
_DRAWN, _KEPT = 48, 24
"""How many conversations are drawn at a time, and how many of them are held."""
_BYTES_PER_DRAW = 8192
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
    """How many conversations to hold, if the time lasts. With a limit there are no long conversations."""
    shrink_seconds: float = 120.0
    wide: bool = False
    hostile: bool = False
    strict: bool = False
    keep_going: bool = False
    jobs: int = field(default_factory=lambda: min(max(os.cpu_count() or 1, 3), 8))
    timeout_scale: float = 1.0
    game: Game | None = None
    """The user's own game, which has this release and method."""
    replay: Conversation | None = None
    """The one conversation to hold in place of a search. `replaying` sets it."""

    def replaying(self, conversation: Conversation) -> "Campaign":
        return replace(
            self,
            replay=conversation,
            release=conversation.release,
            transport=conversation.transport,
            method=conversation.method,
            shrink_seconds=0,
            keep_going=True,
            jobs=1,
        )


@dataclass(frozen=True)
class Failure:
    """One finding, with the conversation that brings it out."""

    conversation: Conversation
    finding: Finding
    is_fatal: bool = False
    output: str = ""
    strict: bool = False
    smallest: bool = False
    """Whether shrinking got to its end."""
    confirmed: bool = True
    """False for a finding that rests on a measured time, and has been seen only once."""

    @property
    def depends_on_input(self) -> bool:
        return self.is_fatal or self.finding.requirement in _DEPENDS_ON_INPUT

    @property
    def requirement(self) -> str:
        """The finding's requirement or, if only optional input brings it out, the SHOULD for that input."""
        own = self.finding.requirement
        optional = optional_requirements(self.conversation) if self.depends_on_input and own != HANG else []
        return optional[0] if optional else own

    @property
    def counts(self) -> bool:
        """Whether this failure fails the run. Asking for hostile input is asking for a verdict on hangs."""
        verdict = verdict_on(self.requirement, strict=self.strict or self.requirement == HANG)
        return self.confirmed and verdict is Verdict.FAIL

    @property
    def words(self) -> str:
        return in_words(self.conversation)

    @property
    def signature(self) -> tuple[str, str]:
        last_line = self.output.rpartition("\n")[2] if self.is_fatal else ""
        return self.finding.requirement, re.sub(r"\d+", "", last_line)

    def seen_in(self, outcome: Outcome, conversation: Conversation) -> "Failure | None":
        """The corresponding failure of another conversation, if it has one.

        A stream that is out of step ends now in a crash, now in a hang, so all fatal findings correspond.
        """
        found, fatal = outcome.findings.get(self.finding.requirement), outcome.fatal
        was_slow_to_start = fatal and fatal.requirement == "LAUNCH-READY" and fatal.needs_retry
        if self.is_fatal and self.finding.requirement != HANG and not was_slow_to_start:
            found = found or fatal
        return Failure(conversation, found, found is fatal, outcome.output, self.strict) if found else None


@dataclass
class Progress:
    conversations: int = 0
    buffers: int = 0
    seconds: float = 0.0
    shrinking: str = ""
    """The requirement of the failure that is being shrunk."""
    failures: list[Failure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    cut_short: str = ""
    """Why the search ended before its time, if not for a failure."""


def run_campaign(campaign: Campaign, on_progress: Callable[[Progress], object] = lambda _: None) -> Progress:
    """`on_progress` is called several times a second, always with the object that is returned in the end.
    After Ctrl-C while a failure is shrunk, its last call has the smallest failure so far.

    Raises LaunchError for a trainer that cannot be started or reached at all.
    """
    search = _Search(campaign, on_progress)
    with threadpool_limits(1):
        if campaign.replay:
            search.replay(campaign.replay)
        else:
            search.run()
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
        """A new finding ends the conversations under way. They begin again afterwards, steered around it."""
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
            with closing(self._runner.hold(planned, until=until, on_wait=self._show)) as trials:
                for trial in trials:
                    if trial.refused and {trial.refused} not in self._avoided:
                        self._avoided.append({trial.refused})
                        self._note(f"the trainer refuses a {trial.refused}, so no more are sent")
                        break
                    if not trial.is_long:
                        next(untaken)
                    if self._take(trial) or self._over:
                        break
                else:
                    break
            found_at = time.monotonic()
            self._investigate_all(trial)
            until += time.monotonic() - found_at  # or shrinking a warning could use up the search
        self._show()

    def replay(self, conversation: Conversation) -> None:
        (trial,) = self._runner.hold([Trial(conversation)])
        if trial.refused:
            self._note(f"the trainer refuses a {trial.refused}, so the rest was not sent")
        if self._take(trial):
            self._investigate_all(trial)
        self._show()

    def _planned(self, ahead: _Numbered, plain: Conversation, until: float) -> Iterator[Trial]:
        campaign = self._campaign
        has_long_ones = campaign.most is None and campaign.method is Method.PPO
        for number, conversation in ahead:
            if number >= self._runner.jobs and time.monotonic() >= until:
                return
            yield Trial(self._steered(conversation))
            is_turn = number >= _FIRST_LONG and number % _LONG_EVERY == 0
            if has_long_ones and is_turn and time.monotonic() < until:
                long = long_conversation(plain, Random(f"{campaign.seed} long {number}"))
                yield Trial(self._steered(long), is_long=True)

    def _take(self, trial: Trial) -> bool:
        """Counts a conversation, and returns whether it has a finding that is not known yet."""
        if self._is_unreachable(trial):
            if not self.progress.conversations:
                raise LaunchError(f"cannot reach the trainer {self._campaign.target}: {trial.outcome.fatal}")
            self.progress.cut_short = "the trainer did not listen again; start it in a loop"
            return False
        if not self.progress.conversations:
            self._check_that_it_starts(trial)
        self.progress.conversations += 1
        self.progress.buffers += trial.outcome.buffers
        return not all(map(self._is_known, self._failures(trial)))

    def _failures(self, trial: Trial) -> list[Failure]:
        """MUSTs come first, and among them those that are certain."""
        found, strict = trial.outcome, self._campaign.strict
        findings = sorted(found.findings.values(), key=lambda f: (f.level is not Level.MUST, f.needs_retry))
        return [Failure(trial.conversation, f, f is found.fatal, found.output, strict) for f in findings]

    def _check_that_it_starts(self, trial: Trial) -> None:
        """A trainer that exits at once, even for the plainest game, has been given nothing to fail on."""
        c = trial.conversation
        if _exit_at_once(trial):
            (plain,) = self._runner.hold([Trial(_plain(c.release, c.transport, c.method, c.real_game))])
            if how := _exit_at_once(plain):
                reason = ": ".join([how, *plain.outcome.output.splitlines()[-1:]])
                raise LaunchError(f"the trainer never started: {reason}")

    def _steered(self, conversation: Conversation) -> Conversation:
        if not self._campaign.target.command:  # one that refuses a team by exiting would end the search
            conversation = replace(conversation, teams=())
        for keys in self._avoided:
            present = [trait for trait in traits(conversation) if trait.key in keys]
            if len(present) == len(keys):
                conversation = without(conversation, [present[conversation.seed % len(present)]])
        return conversation

    def _is_known(self, failure: Failure) -> bool:
        keys = trait_keys(failure.conversation)
        is_avoided = failure.depends_on_input and any(avoided <= keys for avoided in self._avoided)
        return is_avoided or failure.signature in self._muted

    def _investigate_all(self, trial: Trial) -> None:
        for failure in self._failures(trial):
            if not (self._over or self._is_known(failure)):
                self._investigate(failure)

    def _investigate(self, first: Failure) -> None:
        self.progress.shrinking, steps = first.finding.requirement, [first]
        try:
            if failure := self._shrunk(steps):
                self._keep(failure)
            else:
                self._keep_unconfirmed(first)
        except KeyboardInterrupt:
            certain = [step for step in steps if not step.finding.needs_retry]
            self.progress.failures.append(certain[-1] if certain else replace(steps[-1], confirmed=False))
            raise
        finally:
            self.progress.shrinking = ""
            self._show()

    def _keep(self, failure: Failure) -> None:
        keys = trait_keys(failure.conversation)
        if keys and (failure.depends_on_input or failure.conversation.stop):
            self._avoided.append(keys)
        if not keys or not failure.depends_on_input:
            self._muted.add(failure.signature)
        reported = [(f.requirement, f.words) for f in self.progress.failures if f.confirmed]
        if (failure.requirement, failure.words) not in reported:
            self.progress.failures.append(failure)
        nothing_works = failure.is_fatal and not keys and not self._runner.waits
        self._over |= nothing_works or (failure.counts and not self._campaign.keep_going)

    def _keep_unconfirmed(self, failure: Failure) -> None:
        """A busy machine explains a SHOULD that was missed once. A hang may well be a race in the trainer."""
        if not failure.counts or (failure.finding.level is not Level.MUST and failure.requirement != HANG):
            self._note(f"not seen again, so not counted: {failure.finding.got}")
        elif all(other.requirement != failure.requirement for other in self.progress.failures):
            self.progress.failures.append(replace(failure, confirmed=False))

    def _shrunk(self, steps: list[Failure]) -> Failure | None:
        """The smallest failure that is confirmed, if any is. Each gain joins `steps`.

        Candidates get short timeouts, so one that hangs may only have been slow. A certain finding is
        traded for such a doubtful one only when nothing else makes the conversation smaller.
        """
        until = time.monotonic() + self._campaign.shrink_seconds
        passed_over = False

        def first_failing(candidates: Iterable[Conversation]) -> Conversation | None:
            nonlocal passed_over
            with closing(self._attempts(candidates, until, hurried=True)) as attempts:
                for candidate, outcome in attempts:
                    found = steps[-1].seen_in(outcome, candidate)
                    if found and found.finding.needs_retry and not (steps[-1].finding.needs_retry or trading):
                        passed_over = True
                    elif found:
                        steps.append(found)
                        return candidate
            return None

        for trading in (False, True):
            if passed_over or not trading:
                _, finished = shrink(steps[-1].conversation, first_failing, until=until)
        # Optional input that there was no time to remove would turn a broken MUST into a warning.
        last, required = steps[-1], without_optional_input(steps[-1].conversation)
        if not finished and last.depends_on_input and required is not last.conversation:
            steps += filter(None, (last.seen_in(outcome, c) for c, outcome in self._attempts([required])))
        if failure := self._confirmed(steps):
            is_last = failure.conversation is steps[-1].conversation
            return replace(failure, smallest=finished and is_last and not self._trainer_gone)
        # An attached trainer that never listens again has confirmed that it hung.
        return steps[0] if self._trainer_gone else None

    def _confirmed(self, steps: list[Failure]) -> Failure | None:
        """The last step that holds. Findings that rest on time have to be seen again, with the full wait."""
        certain = max((index for index, step in enumerate(steps) if not step.finding.needs_retry), default=-1)
        doubtful = steps[certain + 1 :]
        places = {len(doubtful) - 1, len(doubtful) // 2, 0} if doubtful else ()
        tried = [doubtful[place] for place in sorted(places, reverse=True)]
        with closing(self._attempts(step.conversation for step in tried)) as attempts:
            for step, (conversation, outcome) in zip(tried, attempts, strict=False):
                if again := step.seen_in(outcome, conversation):
                    return again
        return steps[certain] if certain >= 0 else None

    def _attempts(
        self, batch: Iterable[Conversation], until: float = math.inf, *, hurried: bool = False
    ) -> Generator[tuple[Conversation, Outcome], None, None]:
        """Each conversation with its outcome, for as long as the trainer can be reached."""
        batch, ahead = itertools.tee(() if self._trainer_gone else batch)
        held = self._runner.hold(map(Trial, ahead), until=until, hurried=hurried, on_wait=self._show)
        with closing(held):
            for trial, conversation in zip(held, batch, strict=False):
                if self._is_unreachable(trial):
                    return
                yield conversation, trial.outcome

    def _is_unreachable(self, trial: Trial) -> bool:
        fatal = trial.outcome.fatal
        if not self._campaign.target.command and fatal and fatal.requirement == "LAUNCH-READY":
            self._over = self._trainer_gone = True
        return self._trainer_gone

    def _note(self, words: str) -> None:
        self.progress.notes.append(words)

    def _show(self) -> None:
        self.progress.seconds = time.monotonic() - self._began
        self._on_progress(self.progress)


def _plain(release: Release, transport: Transport, method: Method, game: Game | None) -> Conversation:
    plain = Conversation(release=release, transport=transport, method=method, real_game=game)
    buffer = Buffer(tuple(game.fitted(Buffer.lengths))) if game else Buffer()
    return plain.with_buffers((buffer,) * (2 if method is Method.PPO else 1)) or plain


def _exit_at_once(trial: Trial) -> str:
    """How the trainer has exited before it was ready, or "" if it has not."""
    fatal = trial.outcome.fatal
    return fatal.got if fatal and fatal.requirement == "LAUNCH-READY" and not fatal.needs_retry else ""


def supply(strategy: st.SearchStrategy[Conversation], seed: int) -> Iterator[Conversation]:
    """An endless, seeded stream of conversations.

    A launch costs far more than a draw, so each batch yields only the conversations that add the most new
    pairs: two traits together, or one trait without another.
    """
    covered: set[tuple[str, ...]] = set()
    for batch in itertools.count():
        drawn = _draw(strategy, f"{seed} {batch}")
        keys = [_keys(conversation) for conversation in drawn]
        # Rare traits, such as single settings, would crowd out the kinds of fault that are common.
        common = {key for key in set().union(*keys) if sum(key in own for own in keys) > len(drawn) // 8}
        pairs = [_pairs(own, common) for own in keys]
        for _ in range(min(_KEPT, len(drawn))):
            best = max(range(len(drawn)), key=lambda index: len(pairs[index] - covered))
            covered |= pairs.pop(best)
            yield drawn.pop(best)


def _keys(conversation: Conversation) -> set[str]:
    alignments = {f"alignment {len(buffer.lengths) % 4}" for buffer in conversation.buffers}
    # Most trainers refuse teams, so a conversation has to earn its place without them.
    return alignments | {key for key in trait_keys(conversation) if not key.endswith(TEAM)}


def _pairs(own: set[str], common: set[str]) -> set[tuple[str, ...]]:
    pairs = {(a, b, str(b in own)) for a in own & common for b in common}
    return {*pairs, *((key,) for key in own)}


def _draw(strategy: st.SearchStrategy[Conversation], seed: str) -> list[Conversation]:
    """Draws a batch from our own random bytes.

    Left to itself, Hypothesis mixes in constants from whatever modules are loaded, so a seed would draw other
    conversations in another program.
    """
    drawn: list[Conversation] = []

    @hypothesis.settings(database=None)
    @hypothesis.given(strategy)
    def collect(conversation: Conversation) -> None:
        drawn.append(conversation)

    random = Random(seed)
    for _ in range(_DRAWN):
        collect.hypothesis.fuzz_one_input(random.randbytes(_BYTES_PER_DRAW))  # type: ignore[attr-defined]
    return drawn
