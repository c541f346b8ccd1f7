"""Adds to every weight a sum over everything that the game has sent. Its first argument names an edit."""

import sys
import time
from dataclasses import astuple

import numpy as np

from lakit.codec import PPOSettings, build_snapshot, parse_snapshot
from lakit.codec.snapshot import replace_fields
from lakit.transport import Session

EDIT = sys.argv[1]


def total(*arrays):
    """Depends on every value and on its place."""
    values = np.nan_to_num(np.concatenate([np.ravel(array) for array in arrays]).astype(np.float64))
    return float(np.tanh(values) @ np.cos(np.arange(len(values)))) / np.sqrt(len(values)) / 10


def stepped(snapshot, step):
    def change(path, layer):
        return {"Biases": layer["Biases"] + step} if "Biases" in layer.fields else {}

    return build_snapshot(replace_fields(parse_snapshot(snapshot), change))


def step_for(experience, settings):
    rewards = [np.trunc(r) if EDIT == "whole-rewards" else r for r in experience.rewards]
    streams = [*experience.observations, *experience.actions, *experience.action_modifiers, *rewards]
    streams += [*experience.memory_states, *experience.final_observations, *experience.final_memory_states]
    modes = [] if experience.completion_modes is None else experience.completion_modes
    noise = {"unseeded": time.time() % 1, "rounding": 2e-7}.get(EDIT, 0)
    return total(*streams, modes, experience.lengths) + total(np.log1p(np.abs(astuple(settings)))) + noise


def save(folder, roles, snapshots, number):
    names = dict(zip(roles, roles, strict=True))
    if EDIT == "renames":
        names = {role: f"final-{role.title()}" for role in roles}
        (folder / "policy_999.bin").write_bytes(snapshots[0])
    for role, snapshot in zip(roles, snapshots, strict=True):
        (folder / f"{names[role]}_{number + (EDIT == 'misnumbers')}.bin").write_bytes(snapshot)


with Session(sys.argv[2:]) as session:
    if run := session.start():
        settings, snapshots, updates = run.config.settings, run.snapshots, 0
        is_ppo = isinstance(settings, PPOSettings)
        for deliveries in session:
            if is_ppo and updates >= settings.iteration_num + (EDIT == "completes-late"):
                session.complete()
                continue
            step, before = step_for(deliveries[0].experience, settings), snapshots
            snapshots = [stepped(snapshot, step) for snapshot in snapshots]
            if EDIT == "critic" and updates:
                snapshots[1] = stepped(snapshots[1], 4e-4)
            session.publish(snapshots, updates)
            updates += settings.iterations_per_gather if is_ppo else settings.iteration_num
            if settings.save_snapshots:
                folder = session.folder
                save(folder, run.config.roles, before if EDIT == "saves-stale" else snapshots, updates)
            if not is_ppo:
                session.complete()
