"""The engine stand-in as a small game, with faults to switch on."""

import contextlib
import socket
import threading
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from lakit.codec import (
    RELEASES,
    ConfigMessage,
    Control,
    InitialNetwork,
    Method,
    Transport,
    encode,
    parse_snapshot,
)
from lakit.codec.config_json import build_config
from lakit.codec.schemas import actions, observations
from lakit.conformance.engine_check.cases import select_cases
from lakit.conformance.engine_check.peers import Options, SharedMemoryPeer, SocketPeer
from lakit.conformance.engine_check.runner import EngineCheck
from lakit.conformance.launch import TrainerLaunch
from lakit.conformance.target import Target
from lakit.engine.game import build_sample_game
from lakit.engine.stand_in import EngineCrash
from lakit.engine.stand_in.end import Response, SharedMemoryEnd, SocketEnd
from lakit.engine.stand_in.runs import CloningRun, PPORun
from lakit.transport.launch import Launch
from tests.stand_in import RealMemory, RealSocket

OBSERVATION = observations.And(
    {"Senses": observations.Continuous(3), "Held": observations.Set(2, observations.Continuous(1))}
)
ACTION = actions.And({"Move": actions.Continuous(2), "Choice": actions.DiscreteExclusive(3)})
QUICK = Options(wait_s=60, timeout_s=0.2, reaction_s=60)


def small_game(release="5.7", method=Method.PPO):
    return build_sample_game(OBSERVATION, ACTION, release=RELEASES[release], method=method, memory=2)


def buffer_of(sample, seed=0):
    networks = [parse_snapshot(snapshot) for snapshot in sample.snapshots]
    return sample.play(networks, (4, 1, 6), np.random.default_rng(seed))


@dataclass
class Fault:
    case: str
    end: type = object
    """Mixed into the stand-in's end."""
    buffer: object = None
    """Changes each buffer in place."""
    sample: object = None
    transports: tuple = tuple(Transport)
    check: dict = field(default_factory=dict)


NO_FAULT = Fault("")


def play(end, experience, buffers=20):
    with contextlib.suppress(EngineCrash), contextlib.ExitStack() as stack:
        stack.callback(end.terminate)
        if end.config.method is not Method.PPO:
            run = CloningRun(end)
            run.begin(experience)
            while run.training:
                run.poll() or threading.Event().wait(0.005)
        else:
            run = PPORun(end)
            run.begin()
            for _ in range(buffers):
                if not run.training or not run.exchange(experience):
                    break
            run.stop()
        return run.state


def check_game(
    folder: Path, transport, fault=NO_FAULT, *, release="5.7", method=Method.PPO, buffers=20, **how
):
    """Gives the check, its results by id, and how the game's run ended."""
    sample = small_game(release, method)
    experience = buffer_of(sample)
    if fault.buffer:
        experience = fault.buffer(experience) or experience
    if fault.sample:
        sample = fault.sample(sample)
    how = {"risky": True, "skip": (), "options": QUICK, **fault.check, **how}
    game = (sample.config, sample.snapshots)
    with contextlib.ExitStack() as stack:
        if transport is Transport.SOCKET:
            peer = SocketPeer(Launch(port=0), how["options"])
            wire = RealSocket(socket.create_connection(peer.listener.getsockname()))
            end = type("End", (fault.end, SocketEnd)[fault.end is object :], {})(wire, *game, max_wait_s=60)
        else:
            peer = SharedMemoryPeer(Launch(transport, folder=folder, create_controls=True), how["options"])
            guid, configs = (switch.partition("=")[2] for switch in peer.game_switches[1:])
            target = Target(controls_guid=guid, config_path=Path(configs))
            launch = stack.enter_context(TrainerLaunch(target, sample.config.release, transport))
            kind = type("End", (fault.end, SharedMemoryEnd)[fault.end is object :], {})
            end = kind(RealMemory(launch), *game, max_wait_s=60)
        ending = []
        thread = threading.Thread(target=lambda: ending.append(play(end, experience, buffers)), daemon=True)
        thread.start()
        check = EngineCheck(peer, select_cases(transport, (), how["skip"]), how["risky"])
        results = {result.case.id: result for result in check.run().results}
        thread.join(60)
    return check, results, ending[0]


class SendsUtf16:
    def send_config(self):
        return self.send(ConfigMessage(build_config(self.config).decode().encode("utf-16")))


class SendsHalfAConfig:
    def send_config(self):
        return self.send(ConfigMessage(build_config(self.config)[:-20]))


class WritesNoFiles:
    def send_config(self):
        self.trainer.create_regions(self.config, edit=dict.clear)
        self.trainer.write(Control.ConfigSignal, 1)
        self.timeout_s = 0.05
        return Response.Success


class SwapsNetworks:
    def send_network(self, network_id):
        other = {1: 2, 2: 1}.get(network_id, network_id)
        self.timeout_s = 10 if network_id < 2 else 0.05
        return super().send_network(other)


class SkipsANetwork:
    def send_network(self, network_id):
        return Response.Success if network_id == 3 else super().send_network(network_id)


class RepeatsANetwork:
    def send_network(self, network_id):
        self.send(InitialNetwork(0, self.loaded.snapshots[0]))
        return super().send_network(network_id)


class PadsEachBuffer:
    def send_experience(self, experience):
        self.trainer.connection.sendall(b"".join([*encode(experience, self.config), b"\0\0\0"]))
        return Response.Success


class FramesAs55:
    def send_experience(self, experience):
        self.trainer.connection.sendall(b"".join(encode(experience, self.config, RELEASES["5.5"])))
        return Response.Success


class DiesInABuffer:
    def send_experience(self, experience):
        self.trainer.connection.sendall(b"".join(encode(experience, self.config))[:-4])
        raise EngineCrash


class OverstatesSteps:
    def send_experience(self, experience):
        self.trainer.write(Control.ReplayBufferId, 0)
        self.trainer.write(Control.ExperienceStepNum, self.config.replay_buffers[0].max_steps + 1)
        self.trainer.write(Control.ExperienceSignal, 1)
        return Response.Success


class CountsSets:
    def send_experience(self, experience):
        self.count = getattr(self, "count", -2) + 1
        return self.send(replace(experience, version=self.count))


class SendsTwoBuffers:
    def send_experience(self, experience):
        self.trainer.connection.sendall(b"".join(encode(experience, self.config)) * 2)
        return Response.Success


class CrashesOnANetwork:
    def _load(self, network_id, data):
        raise EngineCrash


class RefusesNetworks:
    def _load(self, network_id, data):
        self.send_stop()
        raise EngineCrash


class KnowsNoPing:
    def _read_signal(self, network_id, *, queued):
        response = super()._read_signal(network_id, queued=queued)
        if self.pings:
            raise EngineCrash
        return response


class StopsAtAPing:
    def _load(self, network_id, data):
        return Response.Unexpected if self.pings else super()._load(network_id, data)

    def receive_networks(self):
        return self.receive_in_turn()


class TrustsOneRead:
    """Expects a network to be all there once its signal is."""

    def _read_network(self, network_id):
        size = 8 + self.config.networks[network_id].size
        try:
            waiting = len(self.trainer.connection.recv(size, socket.MSG_PEEK))
        except BlockingIOError:
            waiting = 0
        if waiting < size:
            raise EngineCrash
        return super()._read_network(network_id)


class TiresOfPings:
    """Pings do not restart its wait. Like the engine it counts, and reads no clock: a Ping is 0.1 s."""

    def receive_networks(self):
        self.pings = 0
        return super().receive_networks()

    def __setattr__(self, name, value):
        if name == "pings" and value > 3:
            raise EngineCrash
        super().__setattr__(name, value)


class NeverDrains:
    _has_queue = False


class StopsAtComplete:
    def terminate(self):
        if not getattr(self, "has_stopped", False):
            self.has_stopped = True
            self.send_stop()
        super().terminate()


class IgnoresComplete:
    def receive_networks(self):
        reception = super().receive_networks()
        if reception.outcome is Response.Completed and not getattr(self, "has_ignored", False):
            self.has_ignored = True
            self.timeout_s = 0.5
            return replace(reception, responses=())
        return reception


class LeavesWithoutStop:
    def send_stop(self):
        return Response.Success


class LoadsAnything:
    def _load(self, network_id, data):
        return Response.Success


def setting(field_name, index, value):
    def change(experience):
        array = getattr(experience, field_name)
        (array[0] if isinstance(array, tuple) else array)[index] = value

    return change


def picks_a_masked_option(experience):
    experience.actions[0][3, 2:] = (1, 0, 0)
    experience.action_modifiers[0][3] = (1, 0, 0, 0, 0, 0, 1, 1, 0, 0)


def empty_episode(experience):
    return replace(experience, starts=np.int32([0, 5, 5]), lengths=np.int32([5, 0, 6]))


def wrong_schema(sample):
    entry = replace(sample.config.observation_schemas[0], schema=observations.Continuous(2))
    return replace(sample, config=replace(sample.config, observation_schemas=(entry,)))


def critic_for_policy(sample):
    first, second, *rest = sample.config.networks
    networks = (replace(first, size=second.size), second, *rest)
    return replace(
        sample,
        config=replace(sample.config, networks=networks),
        snapshots=(sample.snapshots[1], *sample.snapshots[1:]),
    )


_SOCKET, _SHM = (Transport.SOCKET,), (Transport.SHARED_MEMORY,)
_OTHER_ENDING = {"skip": ["end.complete", "ping.*", "set.*"]}
_LONG_PINGS = {"skip": ["ping.skipped"], "options": replace(QUICK, timeout_s=30)}
_CONTENT = {"skip": ["ping.*", "set.*"]}

FAULTS = {
    "utf-16 config": Fault("config.text", SendsUtf16, transports=_SOCKET, check=_CONTENT),
    "half a config": Fault("config.text", SendsHalfAConfig, transports=_SOCKET),
    "no config files": Fault("config.text", WritesNoFiles, transports=_SHM),
    "wrong schema": Fault("config.fit", sample=wrong_schema, check=_CONTENT),
    "critic for policy": Fault("config.networks", sample=critic_for_policy, check=_CONTENT),
    "swapped networks": Fault("message.order", SwapsNetworks),
    "missing network": Fault("message.order", SkipsANetwork, transports=_SOCKET),
    "repeated network": Fault("message.order", RepeatsANetwork, transports=_SOCKET),
    "padded buffer": Fault("message.sizes", PadsEachBuffer, transports=_SOCKET),
    "5.5 framing": Fault("message.sizes", FramesAs55, transports=_SOCKET),
    "short buffer": Fault("message.sizes", DiesInABuffer, transports=_SOCKET),
    "too many steps": Fault("message.sizes", OverstatesSteps, transports=_SHM),
    "gap between episodes": Fault("buffer.episodes", buffer=setting("starts", 1, 5), check=_CONTENT),
    "empty episode": Fault("buffer.episodes", buffer=empty_episode, check=_CONTENT),
    "running episode": Fault("buffer.completion", buffer=setting("completion_modes", 2, 0), check=_CONTENT),
    "nan reward": Fault("buffer.finite", buffer=setting("rewards", 7, np.nan), check=_CONTENT),
    "half a flag": Fault("buffer.observations", buffer=setting("observations", (2, -1), 0.5), check=_CONTENT),
    "masked option": Fault("buffer.actions", buffer=picks_a_masked_option, check=_CONTENT),
    "half a mask": Fault("buffer.modifiers", buffer=setting("action_modifiers", (0, 0), 0.5), check=_CONTENT),
    "counts sets": Fault("buffer.version", CountsSets, transports=_SOCKET),
    "does not wait": Fault("set.waits", SendsTwoBuffers, transports=_SOCKET),
    "crashes on a network": Fault("set.plain", CrashesOnANetwork, transports=_SOCKET),
    "refuses a network": Fault("set.plain", RefusesNetworks, transports=_SHM),
    "knows no ping": Fault("ping.skipped", KnowsNoPing, transports=_SOCKET),
    "stops at a ping": Fault("ping.skipped", StopsAtAPing, transports=_SHM),
    "short read": Fault("set.split", TrustsOneRead, transports=_SOCKET),
    "tires of pings": Fault("ping.restarts", TiresOfPings, transports=_SOCKET, check=_LONG_PINGS),
    "no drain": Fault("set.queued", NeverDrains, transports=_SOCKET),
    "stop after complete": Fault("end.complete", StopsAtComplete, check=_CONTENT),
    "ignores complete": Fault("end.complete", IgnoresComplete, check=_CONTENT),
    "no stop": Fault("end.stop", LeavesWithoutStop, transports=_SOCKET, check=_OTHER_ENDING),
    "loads anything": Fault("end.stop", LoadsAnything, check=_OTHER_ENDING),
}
