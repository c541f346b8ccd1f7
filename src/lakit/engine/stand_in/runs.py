"""What a game does with each response, in a PPO run and in a cloning run."""

from enum import StrEnum

from lakit.codec import Config, Experience
from lakit.codec.order import completes_needed
from lakit.engine.stand_in import EngineCrash
from lakit.engine.stand_in.end import EngineEnd, Reception, Response
from lakit.engine.stand_in.loading import Load


class RunState(StrEnum):
    NEW = "new"
    TRAINING = "training"
    COMPLETED = "completed"
    FAILED = "failed"
    STOPPED = "stopped"


class _Run:
    """One team's run. A further team on the same communicator gives the config from `end.add_team`."""

    def __init__(self, end: EngineEnd, config: Config | None = None) -> None:
        self.end, self.config = end, config or end.teams.configs[0]
        self.state = RunState.NEW
        self.reason = ""
        """Why the run failed."""

    @property
    def training(self) -> bool:
        return self.state is RunState.TRAINING

    @property
    def loads(self) -> dict[str, Load | None]:
        """For each role, what became of the last snapshot that arrived."""
        ids = zip(self.config.roles, self.config.network_ids, strict=False)
        return {role: self.end.loaded.loads[network_id] for role, network_id in ids}

    def use_networks(self) -> list[str]:
        """The game's next step with the loaded networks. Returns what goes wrong short of a crash.

        The critic is left out: a game never evaluates it while it trains.
        """
        problems = []
        for role, load in self.loads.items():
            if load and load.snapshot is None and load.reason and role != "critic":
                problems.append(f"the {role} is faulty: {load.reason}")
                if load.crashes_in_use:
                    raise EngineCrash(problems[-1])
        return problems

    def stop(self) -> None:
        """The user ends training. The game does not wait for the trainer."""
        if self.training:
            self._finish(RunState.STOPPED, send_stop=True)

    def _introduce(self) -> bool:
        self.state, self.end.config = RunState.TRAINING, self.config
        if not self._sent(self.end.send_config(), send_stop=False):
            return False
        networks = self.config.networks
        return all(self._sent(self.end.send_network(network.id), send_stop=False) for network in networks)

    def _sent(self, response: Response, *, send_stop: bool) -> bool:
        if response is not Response.Success:
            self._finish(RunState.FAILED, self.end.reason, send_stop=send_stop)
        return self.training

    def _received(self, reception: Reception, *, complete_anywhere: bool) -> bool:
        outcome = reception.outcome
        if outcome is Response.Completed and (complete_anywhere or reception.responses[0] is outcome):
            self._finish(RunState.COMPLETED, send_stop=False)
        elif outcome is Response.NetworkSignalTimeout:
            self.state, self.reason = RunState.FAILED, reception.reason
            raise EngineCrash(f"{reception.reason}, and the engine asserts when it reports that timeout")
        elif outcome is not Response.Success:
            self._finish(RunState.FAILED, reception.reason, send_stop=True)
        return self.training

    def _finish(self, state: RunState, reason: str = "", *, send_stop: bool) -> None:
        self.state, self.reason = state, reason
        if send_stop:
            self.end.send_stop()
        self.end.terminate()


class PPORun(_Run):
    """Each call returns whether training goes on; `state` says how it ended."""

    def begin(self) -> bool:
        return self._introduce()

    def exchange(self, experience: Experience) -> bool:
        """Send a full buffer, and block until the networks are back."""
        self.end.config = self.config
        # An engine that stops at the first failure looks for Complete only in the policy's place.
        anywhere = completes_needed(self.config) > 1
        is_sent = self._sent(self.end.send_experience(experience), send_stop=True)
        return is_sent and self._received(self.end.receive_networks(), complete_anywhere=anywhere)


class CloningRun(_Run):
    """A run of cloning or flow matching: the game sends one recording, and then polls in each frame."""

    def begin(self, recording: Experience) -> bool:
        """Returns whether training has begun."""
        return self._introduce() and self._sent(self.end.send_experience(recording), send_stop=False)

    def poll(self) -> bool:
        """One frame. Returns whether a set of networks was loaded in it."""
        self.end.config = self.config
        return self.end.is_waiting() and self._received(self.end.receive_in_turn(), complete_anywhere=False)
