"""A user's game as the editor runs it. Every other case shortens its updates."""

from lakit.codec import Method
from lakit.conformance.cases.case import Catalog, Setup, Turn
from lakit.conformance.cases.catalog.experience import filling
from lakit.conformance.cases.catalog.timing import LONG_S
from lakit.conformance.judge import Unsupported
from lakit.conformance.probe import Probe
from lakit.engine.games.real import RealGame

catalog = Catalog()

_BUFFERS = 2
_EPISODE_STEPS = 200


@catalog.script(Setup(unchanged=True), turn=Turn.ALONE, seconds=LONG_S)
def unchanged(probe: Probe) -> None:
    """A real update can take minutes, so it is watched for a little longer than the engine's timeout."""
    seen, limits = probe.seen, probe.config.replay_buffers[0]
    assert isinstance(probe.game, RealGame)
    steps = min(limits.max_steps, probe.game.most_steps)
    lengths = filling(steps, limits.max_episodes, _EPISODE_STEPS)
    probe.evidence.append(f"a buffer has {steps} steps")
    patience = seen.timeout * 1.2
    sets = 0

    def is_answered() -> bool:
        return len(seen.sets) > sets or bool(seen.completes)

    for _ in range(_BUFFERS if seen.is_ppo else 1):
        sets = len(seen.sets)
        probe.send_experience(probe.buffer(lengths))
        began = probe.clock.now()
        if not probe.wait_until(is_answered, patience):
            if sets:
                return
            probe.confirmed |= {"TIME-SILENCE", "TIME-PING"}
            raise Unsupported("the trainer was still busy with its first update; `lakit play` waits for that")
        probe.await_answer()
        probe.evidence.append(f"an answer took {probe.clock.now() - began:.1f} s")
        if seen.completes or probe.clock.now() - began > patience / 4:
            return


_UNCHANGED = "the game's own settings, and full buffers"
unchanged.case("game.own-settings", "CONFIG-SETTINGS", _UNCHANGED)
unchanged.case("game.in-time", "TIME-SILENCE", _UNCHANGED)
unchanged.case("game.pings", "TIME-PING", _UNCHANGED, methods=(Method.PPO,))
