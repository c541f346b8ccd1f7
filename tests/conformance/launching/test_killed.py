"""What is left after `kill -9` of lakit itself."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from lakit.conformance.launch import ScratchFolder, _clear_abandoned
from lakit.processes.tree import is_alive
from lakit.transport.memory import region_exists
from tests.processes.test_child import until

# One child leaves the session, and the other drops the environment.
TRAINER = """
import os, subprocess, sys, time
sleep = [sys.executable, "-S", "-c", "import time; time.sleep(600)"]
children = subprocess.Popen(sleep, start_new_session=True), subprocess.Popen(sleep, env={})
print(os.getpid(), *(child.pid for child in children))
time.sleep(600)
"""
OWNER = """
import json, sys, time
from lakit.codec import Transport
from lakit.codec.config import standard_config
from lakit.codec.schemas import actions, observations
from lakit.conformance.target import Target
from lakit.conformance.launch import TrainerLaunch
launch = TrainerLaunch(Target((sys.executable, "-S", "-c", sys.argv[1])), transport=Transport.SHARED_MEMORY)
regions, _ = launch.create_regions(standard_config(observations.Continuous(1), actions.Continuous(1), [9]*4))
while len(pids := launch.process.output_tail().split()) < 3:
    time.sleep(0.01)
print(json.dumps([pids, [launch.controls.name, *(r.name for r in regions if r.name)]]), flush=True)
time.sleep(600)
"""


@pytest.mark.skipif(os.name == "nt", reason="Windows ends a job and frees its regions by itself")
def test_the_trainers_end_and_the_next_run_clears_the_rest(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (mine := tmp_path / "lakit-mine").mkdir()
    with subprocess.Popen([sys.executable, "-c", OWNER, TRAINER], stdout=subprocess.PIPE) as owner:
        try:
            pids, regions = json.loads(owner.stdout.readline())
            trainers = [psutil.Process(int(pid)) for pid in pids]
            with ScratchFolder():
                assert all(map(region_exists, regions)) and len(list(tmp_path.iterdir())) == 3
        finally:
            owner.kill()
    until(lambda: not any(map(is_alive, trainers)))
    _clear_abandoned.cache_clear()
    with ScratchFolder():
        assert not any(map(region_exists, regions))
    assert list(Path(tmp_path).iterdir()) == [mine]
