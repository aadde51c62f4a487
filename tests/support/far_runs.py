"""Runs commands on the pretend device, in a process of its own: one line of JSON in, and one out."""

import contextlib
import io
import json
import os
import sys
import traceback

import captures
import far
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torchrl.envs import EnvBase

from rollforge.cli.main import run
from rollforge.common import devices
from rollforge.datamodules.collector import Collector
from rollforge.modules.compile.step import Compiled, Updater
from rollforge.modules.core.algorithm import Algorithm


@contextlib.contextmanager
def waiting(place):
    before, far.now.no_waiting = far.now.no_waiting, place
    try:
        yield
    finally:
        far.now.no_waiting = before


def update(updater, call=Updater.__call__, **arguments):
    with waiting("an update"):
        call(updater, **arguments)
    if learning:
        far.now.no_waiting = "the time between two updates"


def training_step(algorithm, chunk):
    def learn(chunk):
        assert {values.device for values in chunk.values()} == {far.FAR}
        learning.append(True)
        try:
            with waiting(None):
                type(algorithm).learn(algorithm, chunk)
        finally:
            learning.clear()

    assert far.torch.are_deterministic_algorithms_enabled()
    algorithm.learn = learn
    step(algorithm, chunk)
    if hasattr(algorithm.data, "replay") and algorithm.data.replay.can_sample:
        seen["replay"] = algorithm.data.replay.sample((1,), far.torch.Generator())["observation"].device.type


def advance(collector, policy, explore, call=Collector._advance):
    if not collector.device:
        return call(collector, policy, explore)
    seen["envs"] = collector.envs.device.type
    with waiting("a step of envs on the device" if seen["envs"] == "far" else None):
        return call(collector, policy, explore)


def maybe_reset(env, data, call=EnvBase.maybe_reset):
    with waiting(None):  # TorchRL reads whether any episode has ended
        return call(env, data)


def build(*arguments, call=Compiled._build):
    with waiting(None):  # checking a new graph takes a few
        return call(*arguments)


learning, seen, step = [], {}, Algorithm.training_step
SingleDeviceStrategy.root_device = far.FAR
CPUAccelerator.setup_device = lambda *_: None
devices.generator_on = lambda device: far.seeded_generator
Updater.__call__, Algorithm.training_step, Compiled._build = update, training_step, build
Collector._advance, EnvBase.maybe_reset = advance, maybe_reset

for line in sys.stdin:
    job, output = json.loads(line), io.StringIO()
    os.chdir(job["folder"])
    os.environ["TEST_SIGNAL"] = job["signal"]
    vars(far.now).update(free_bytes=job["free_bytes"], uploaded_bytes=0, replays=0)
    seen.clear()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output), far.Factories():
        try:
            command, *flags = job["arguments"]
            if command == "fit":
                status = run(job["arguments"])
            else:
                status = getattr(captures, command)(far.FAR, *flags) or 0
        except (Exception, far.Waited):
            status = 1
            traceback.print_exc(-6)
    print(json.dumps({"status": status, "output": output.getvalue(), **vars(far.now), **seen}), flush=True)
