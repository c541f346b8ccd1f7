"""Judges one recorded conversation: the trainer's replies, and what shows only in both sides together.

What the game sends is judged by `engine_check.content`, as it is in `lakit check-engine`.
"""

import bisect
from dataclasses import replace

from lakit.codec import (
    NO_VERSION,
    Complete,
    Config,
    Experience,
    Limits,
    Message,
    Method,
    Party,
    Ping,
    Stop,
    TrainedNetwork,
)
from lakit.conformance.engine_check.content import GameJudge, echo_finding, unanswered_finding
from lakit.conformance.probe import Finding, judge_snapshot
from lakit.conformance.probe.findings import FAILS

PAUSE_S = 0.03
"""A shorter gap between two reads can be the proxy's own wait for a core."""
_RELEASE_S = 5.0
_FLOOD_PINGS, _FLOOD_S = 500, 1.0


class Judge:
    """Give it events in the order of time. Without times that order is a guess, and is not relied on."""

    def __init__(self, limits: Limits, *, timed: bool, has_trainer: bool = True) -> None:
        self.game = GameJudge(limits)
        self.findings = self.game.findings
        """The first of each requirement."""
        self.in_step = has_trainer
        """Whether both streams are understood, so that one can be held against the other."""
        self.sets = self.completes = 0
        self._timed = timed
        self._now = self._heard_at = self._set_ended_at = self._completed_at = 0.0
        self._left: set[Party] = set()
        self._partial: list[int] = []
        self._queued = False
        self._in_last_snapshot: set[str] = set()
        self._idle_pings = 0
        self._version: int | None = None
        self._sets_with: dict[int, list[int]] = {}
        """For each version, the numbers of the sets that ended with it."""
        self._echoed_set = 0
        self._echoes: list[int] = []

    def tick(self, at: float) -> None:
        """Time has passed, and whatever the trainer sent before has been given."""
        self._now, config = at, self.game.config
        if not config or not self.in_step or self._left or self.game.stopped:
            return
        timing, silence = config.release.timing, at - self._heard_at
        if self.completes:
            if self._is_reading_on(config) and at - self._completed_at > _RELEASE_S:
                got = f"{_RELEASE_S:g} s after Complete the connection was still open, with no more of them"
                self._note("END-RELEASE", "a Complete for each network", got, "the editor stays frozen")
        elif self._is_waiting or self._partial:
            got = f"the trainer was silent for {silence:.1f} s after buffer {self.game.buffers}"
            if silence > timing.default_timeout_s:
                self._note("TIME-SILENCE", "a Ping or an answer", got, f"{FAILS}, or the editor crashes")
            elif silence > (2.0 if timing.signal_timeout_s else 1.0):
                self._note("TIME-PING", "more pings", got, "on a slower machine the game would time out")

    def heard_trainer(self, *, between_messages: bool) -> None:
        pause, self._heard_at = self._now - self._heard_at, self._now
        config = self.game.config
        if config and self.in_step and between_messages and self._partial and pause > PAUSE_S:
            got = f"set {self.sets + 1} pauses for {1000 * pause:.0f} ms before network {len(self._partial)}"
            if self._queued and config.release.timing.drains_queue:
                self._note("SOCK-QUEUE", "no pause", f"the queued {got}", f"if the drain meets it, {FAILS}")
            else:
                self._note("SOCK-SET-WHOLE", "no pause", got, "a trainer that dies there leaves a mixed set")

    def take(self, message: Message) -> None:
        if isinstance(message, TrainedNetwork):
            self._on_network(message)
        elif isinstance(message, Ping):
            self._on_ping()
        elif isinstance(message, Complete):
            self._on_complete()
        else:
            self.game.take(message)
            if isinstance(message, Experience):
                self._on_buffer(message)
            elif isinstance(message, Stop):
                self._left.add(Party.ENGINE)

    def leave(self, party: Party) -> None:
        """Only the first to go can be at fault."""
        if not self._left and self.game.config and self.in_step and not self.completes:
            if party is Party.TRAINER:
                got = f"the trainer left without Complete, after buffer {self.game.buffers}"
                self._note("REPLY-EACH", "an answer", got, FAILS)
            elif self.game.has_begun:
                got = f"the game left without Stop after buffer {self.game.buffers}"
                self._note("ENGINE-STOP", "Stop", got, "the trainer takes it for a crash")
        self._left.add(party)

    def excuse_last_snapshot(self) -> None:
        """Its bytes were out of step, which explains whatever was wrong inside it."""
        for requirement in self._in_last_snapshot:
            self.findings.pop(requirement, None)

    def finish(self) -> None:
        """Judges what had to wait for the totals."""
        if self._timed or not self.in_step:
            return
        for number, version in enumerate(self._echoes, 1):
            self._judge_answered(number, version)
        if self._is_ppo and self.sets > self.game.buffers:
            self._note_queued()

    @property
    def _is_ppo(self) -> bool:
        return self.game.config is not None and self.game.config.method is Method.PPO

    @property
    def _is_waiting(self) -> bool:
        return self._is_ppo and self.sets < self.game.buffers

    def _is_reading_on(self, config: Config) -> bool:
        reads_on = self._is_waiting and config.release.timing.reads_on_after_failure
        return reads_on and self.completes < len(config.networks)

    def _note(self, requirement: str, expected: str, got: str, consequence: str) -> None:
        self.game.record(Finding(requirement, expected, got, consequence))

    def _on_buffer(self, experience: Experience) -> None:
        self._heard_at = self._completed_at = self._now
        if not self._timed:
            self._echoes.append(experience.version)
        elif self.in_step:
            self._judge_answered(self.game.buffers, experience.version)

    def _judge_answered(self, number: int, version: int) -> None:
        """Each buffer uses up a set at least, so it echoes a later one than the buffer before."""
        assert self.game.config
        if self._is_ppo and self.sets < number - 1:
            self.game.record(unanswered_finding(number, after_complete=self.completes > 0))
        elif number == 1 or not self._is_ppo:
            if number == 1 and version != NO_VERSION:
                self.game.record(echo_finding(number, version, NO_VERSION))
        elif "version" in self.game.config.release.layout(Experience).fields:
            candidates = self._sets_with.get(version, [])
            index = bisect.bisect_right(candidates, self._echoed_set)
            if index < len(candidates):
                self._echoed_set = candidates[index]
            else:
                self.game.record(echo_finding(number, version, self._version if self._timed else None))

    def _on_ping(self) -> None:
        config = self.game.config
        if self.completes:
            if config and self._is_reading_on(config):
                self._note(
                    "END-LAST-WORD", "only Complete", "a Ping came after Complete", "the editor stays frozen"
                )
        elif config and self._timed and self.in_step and self._is_ppo and not self._is_waiting:
            got = f"a Ping came while the game played, after set {self.sets}"
            self._note("SOCK-PING-WAITING", "no Ping", got, "it lies unread, and can turn Stop into a reset")
            self._idle_pings += self.sets > 0 and self._now - self._set_ended_at < _FLOOD_S
            if self._idle_pings > _FLOOD_PINGS and config.release.timing.drains_queue:
                got = f"over {_FLOOD_PINGS} pings came in the second after set {self.sets}"
                self._note(
                    "SOCK-PING-FLOOD", "no Ping", got, "the drain goes on, and the editor stays frozen"
                )

    def _on_complete(self) -> None:
        if not self.completes:
            self._completed_at = self._now
            if self._partial:
                got = f"Complete came after {len(self._partial)} networks of set {self.sets + 1}"
                self._note("END-BETWEEN-SETS", "a whole set", got, "the game is left with a mixed set")
        self.completes += 1

    def _on_network(self, network: TrainedNetwork) -> None:
        config = self.game.config
        assert config
        if self.completes:
            if self._is_reading_on(config) or not self._is_ppo:
                got = f"network {network.network_id} came after Complete"
                self._note(
                    "END-LAST-WORD", "only Complete", got, "the game never gets it, or crashes on the id"
                )
            return
        if not self._partial:
            self._queued = self._is_ppo and not self._is_waiting
        self._partial.append(network.version)
        known = set(self.findings)
        if sent := self.game.sound_snapshots.get(network.network_id):
            for finding in judge_snapshot(config, network.network_id, sent, network.snapshot)[1]:
                self.game.record(replace(finding, got=f"in set {self.sets + 1}, {finding.got}"))
        self._in_last_snapshot = set(self.findings) - known
        if len(self._partial) == len(config.networks):
            self._on_set()

    def _on_set(self) -> None:
        versions, self._partial = self._partial, []
        self.sets += 1
        if len(set(versions)) > 1 or (self._version is not None and versions[0] < self._version):
            got = f"set {self.sets} has the versions {versions[:8]}, after {self._version}"
            self._note("REPLY-VERSION", "one version, never falling", got, "the echo no longer tells the set")
        self._version, self._set_ended_at, self._idle_pings = versions[-1], self._now, 0
        self._sets_with.setdefault(versions[-1], []).append(self.sets)
        if self._queued and self._timed and self.in_step:
            self._note_queued()

    def _note_queued(self) -> None:
        got = f"set {self.sets} came after only {self.game.buffers} buffers"
        self._note(
            "REPLY-ONCE", "a set for each buffer", got, "it answers a later buffer, or trips the drain"
        )
