"""The memory of a preset's full replay: `python benchmarks/replay_memory.py PRESET` (Linux)."""

import argparse
import tempfile
from pathlib import Path

import psutil
import torch

from rollforge import ReplayDataModule
from rollforge.cli.settings import config_from
from rollforge.common.io import stored_file
from rollforge.datamodules.collector import Collector


def peak_bytes() -> int:
    line = next(x for x in Path("/proc/self/status").read_text().splitlines() if x.startswith("VmHWM"))
    return int(line.split()[1]) * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset")
    config = config_from(["--config", parser.parse_args().preset, "--data.chunk_steps=100"])
    policy, data, *_ = config.build()
    assert isinstance(data, ReplayDataModule), "that preset has no replay"
    policy.attach(data)
    chunk, _ = Collector(data.make_envs(data.num_envs), seed=0).collect(policy, data.chunk_steps)
    for name in set(data.fields) - set(chunk.keys()):  # no reward pipeline adds them here
        chunk[name] = torch.zeros_like(chunk["reward"])
    empty = psutil.Process().memory_info().rss
    for _ in range(data.capacity // data.chunk_size + 1):
        data.accept(chunk)
    full = psutil.Process().memory_info().rss
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "replay.pt"
        stored_file.save(data.replay_state_dict(), path)
        print(f"replay: {(full - empty) / 1e6:.0f} MB in memory, {path.stat().st_size / 1e6:.0f} MB on disk")
    print(f"peak while saving: {(peak_bytes() - full) / 1e6:.0f} MB more")


if __name__ == "__main__":
    main()
