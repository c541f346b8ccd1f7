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
from lakit.conformance.judge.findings import Finding
from lakit.conformance.target import Target
from lakit.engine.game import Game
from lakit.fuzz.conversation import Buffer, Conversation
from lakit.fuzz.hostile import HANG
from lakit.fuzz.runner import ConversationRunner, Long, Trial
from lakit.fuzz.shrinking import optional_requirements, shrink, without, without_optional_input
from lakit.fuzz.strategies import conversations
from lakit.fuzz.strategies.games import long_conversation
from lakit.fuzz.traits import TEAM, in_words, traits
from lakit.spec import Level, requirements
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
    conversation: Conversation
    finding: Finding
    requirement: str
    """The finding's requirement or, if only optional input brings it out, the SHOULD for that input."""
    counts: bool
    """Whether this failure fails the run. Otherwise it is a warning."""
    output: str
    smallest: bool
    """Whether shrinking got to its end."""
    confirmed: bool = True
    """False for a finding that rests on a measured time, and has been seen only once."""

    @property
    def words(self) -> str:
        return in_words(self.conversation)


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
                        self.progress.notes.append(
                            f"the trainer refuses a {trial.refused}, so no more are sent"
                        )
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
        (trial,) = self._runner.hold([conversation])
        if trial.refused:
            self.progress.notes.append(f"the trainer refuses a {trial.refused}, so the rest was not sent")
        if self._take(trial):
            self._investigate_all(trial)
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

    def _take(self, trial: Trial) -> bool:
        """Counts a conversation, and returns whether it has a finding that is not known yet."""
        if self._is_unreachable(trial):
            if not self.progress.conversations:
                raise LaunchError(f"cannot reach the trainer {self._campaign.target}: {trial.fatal}")
            self.progress.cut_short = "the trainer did not listen again; start it in a loop"
            return False
        if not self.progress.conversations:
            self._check_that_it_starts(trial)
        self.progress.conversations += 1
        self.progress.buffers += trial.buffers
        return not all(self._is_known(trial, finding) for finding in trial.findings.values())

    def _investigate_all(self, trial: Trial) -> None:
        for finding in sorted(trial.findings.values(), key=lambda f: (_is_optional(f), f.needs_retry)):
            if not self._over and not self._is_known(trial, finding):
                self._investigate(trial, finding)

    def _check_that_it_starts(self, trial: Trial) -> None:
        """A trainer that exits at once, even for the plainest game, has been given nothing to fail on."""
        c = trial.conversation
        if _exited_at_once(trial):
            (plain,) = self._runner.hold([_plain(c.release, c.transport, c.method, c.real_game)])
            if plain.fatal and _exited_at_once(plain):
                reason = ": ".join([plain.fatal.got, *plain.output.splitlines()[-1:]])
                raise LaunchError(f"the trainer never started: {reason}")

    def _steered(self, conversation: Conversation) -> Conversation:
        if not self._campaign.target.command:  # one that refuses a team by exiting would end the search
            conversation = replace(conversation, teams=())
        for keys in self._avoided:
            present = [trait for trait in traits(conversation) if trait.key in keys]
            if len(present) == len(keys):
                conversation = without(conversation, [present[conversation.seed % len(present)]])
        return conversation

    def _is_known(self, trial: Trial, finding: Finding) -> bool:
        keys = {trait.key for trait in traits(trial.conversation)}
        return _signature(trial, finding) in self._muted or (
            _depends_on_input(trial, finding) and any(avoided <= keys for avoided in self._avoided)
        )

    def _investigate(self, trial: Trial, finding: Finding) -> None:
        self.progress.shrinking = finding.requirement
        steps = [(trial, finding)]
        try:
            found = self._shrunk(steps)
        except KeyboardInterrupt:
            certain = [step for step in steps if not step[1].needs_retry]
            failure = self._failure(*(certain or steps)[-1], smallest=False)
            self.progress.failures.append(failure if certain else _unconfirmed(failure))
            raise
        finally:
            self.progress.shrinking = ""
            self._show()
        if found is None:
            self._note_unconfirmed(self._failure(trial, finding, smallest=False))
            return
        trial, finding, smallest = found
        failure = self._failure(trial, finding, smallest)
        keys = {trait.key for trait in traits(trial.conversation)}
        if keys and (_depends_on_input(trial, finding) or trial.conversation.stop):
            self._avoided.append(keys)
        if not keys or not _depends_on_input(trial, finding):
            self._muted.add(_signature(trial, finding))
        reported = [(f.requirement, f.words) for f in self.progress.failures if f.confirmed]
        if (failure.requirement, failure.words) not in reported:
            self.progress.failures.append(failure)
        nothing_works = trial.fatal and not keys and not self._runner.waits
        self._over |= bool(nothing_works) or (failure.counts and not self._campaign.keep_going)
        self._show()

    def _note_unconfirmed(self, failure: Failure) -> None:
        """A busy machine explains a SHOULD that was missed once. A hang may well be a race in the trainer."""
        if not failure.counts or (_is_optional(failure.finding) and failure.requirement != HANG):
            self.progress.notes.append(f"not seen again, so not counted: {failure.finding.got}")
        elif all(other.requirement != failure.requirement for other in self.progress.failures):
            self.progress.failures.append(_unconfirmed(failure))

    def _shrunk(self, steps: list[tuple[Trial, Finding]]) -> tuple[Trial, Finding, bool] | None:
        """The smallest confirmed failure, and whether shrinking got to its end. Each gain joins `steps`.

        Candidates get short timeouts, so one that hangs may only have been slow. A certain finding is
        traded for such a doubtful one only when nothing else makes the conversation smaller.
        """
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
        if not finished:
            self._try_without_optional_input(steps)
        if step := self._confirmed(steps):
            is_last = step[0].conversation is steps[-1][0].conversation
            return *step, finished and is_last and not self._trainer_gone
        # An attached trainer that never listens again has confirmed that it hung.
        return (*steps[0], False) if self._trainer_gone else None

    def _try_without_optional_input(self, steps: list[tuple[Trial, Finding]]) -> None:
        """Optional input that shrinking had no time to remove would turn a broken MUST into a warning."""
        trial, finding = steps[-1]
        required = without_optional_input(trial.conversation)
        if _depends_on_input(trial, finding) and required is not trial.conversation:
            for attempt in self._hold([required]):
                if alike := _alike(attempt, trial, finding):
                    steps.append((attempt, alike))

    def _confirmed(self, steps: list[tuple[Trial, Finding]]) -> tuple[Trial, Finding] | None:
        """The last step that holds. Findings that rest on time have to be seen again, with the full wait."""
        certain = max((index for index, step in enumerate(steps) if not step[1].needs_retry), default=-1)
        doubtful = steps[certain + 1 :]
        places = dict.fromkeys((len(doubtful) - 1, len(doubtful) // 2, 0)) if doubtful else ()
        tried = [doubtful[place] for place in sorted(places, reverse=True)]
        with closing(self._hold([step[0].conversation for step in tried])) as trials:
            for step, again in zip(tried, trials, strict=False):
                if alike := _alike(again, *step):
                    return replace(again, conversation=step[0].conversation), alike
        return steps[certain] if certain >= 0 else None

    def _hold(
        self, batch: Iterable[Conversation], until: float = math.inf, *, hurried: bool = False
    ) -> Generator[Trial, None, None]:
        if self._trainer_gone:
            return
        with closing(self._runner.hold(batch, until=until, hurried=hurried, on_wait=self._show)) as held:
            yield from itertools.takewhile(lambda trial: not self._is_unreachable(trial), held)

    def _is_unreachable(self, trial: Trial) -> bool:
        if not self._campaign.target.command and trial.fatal and trial.fatal.requirement == "LAUNCH-READY":
            self._over = self._trainer_gone = True
        return self._trainer_gone

    def _failure(self, trial: Trial, finding: Finding, smallest: bool) -> Failure:
        requirement = finding.requirement
        if _depends_on_input(trial, finding) and requirement != HANG:
            requirement = next(iter(optional_requirements(trial.conversation)), requirement)
        # Asking for hostile conversations is asking for a verdict on them, though the spec only advises.
        counts = (
            self._campaign.strict or requirement == HANG or requirements()[requirement].level is Level.MUST
        )
        return Failure(trial.conversation, finding, requirement, counts, trial.output, smallest)

    def _show(self) -> None:
        self.progress.seconds = time.monotonic() - self._began
        self._on_progress(self.progress)


def _plain(release: Release, transport: Transport, method: Method, game: Game | None) -> Conversation:
    plain = Conversation(release=release, transport=transport, method=method, real_game=game)
    buffer = Buffer(tuple(game.fitted(Buffer.lengths))) if game else Buffer()
    return plain.with_buffers((buffer,) * (2 if method is Method.PPO else 1)) or plain


def _unconfirmed(failure: Failure) -> Failure:
    return replace(failure, counts=False, confirmed=False)


def _exited_at_once(trial: Trial) -> bool:
    fatal = trial.fatal
    return fatal is not None and fatal.requirement == "LAUNCH-READY" and not fatal.needs_retry


def _is_optional(finding: Finding) -> bool:
    return requirements()[finding.requirement].level is not Level.MUST


def _depends_on_input(trial: Trial, finding: Finding) -> bool:
    return finding is trial.fatal or finding.requirement in _DEPENDS_ON_INPUT


def _alike(attempt: Trial, trial: Trial, finding: Finding) -> Finding | None:
    """The finding of `attempt` that corresponds to `finding`.

    A stream that is out of step ends now in a crash, now in a hang, so all fatal findings correspond.
    """
    found = attempt.findings.get(finding.requirement)
    if found is None and finding is trial.fatal and finding.requirement != HANG:
        found = attempt.fatal
        if found and found.requirement == "LAUNCH-READY" and found.needs_retry:
            return None
    return found


def _signature(trial: Trial, finding: Finding) -> tuple[str, str]:
    last_line = trial.output.rpartition("\n")[2] if finding is trial.fatal else ""
    return finding.requirement, re.sub(r"\d+", "", last_line)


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
    return alignments | {trait.key for trait in traits(conversation) if not trait.key.endswith(TEAM)}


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
