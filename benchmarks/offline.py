"""Learning from recorded data, beside cloning, d3rlpy and no data. `memory` measures the readers."""

import argparse
import resource
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from inventory import DAYS, LARGEST_ORDER, Inventory
from lightning.pytorch import Callback
from tensordict import TensorDict

import rollforge
from rollforge.common.io.metrics_file import read_metrics
from rollforge.datamodules.demonstrations.files import read_files
from rollforge.datamodules.protocols import TRANSITION
from rollforge.datamodules.transitions import Recording

INVENTORY = {"data.env_id": "inventory:Inventory-v0"}
HOPPER = {"data.env_id": "Hopper-v5"}
PRIOR_TARGET = 2_500


def fit(folder: Path, settings: dict[str, Any], config: str | None = None) -> list[tuple[int, float]]:
    """Train unless that has been done, and return each evaluation's step and return."""
    fixed = {"run.dir": folder, "run.resume": "auto", "trainer.accelerator": "cpu", "trainer.logger": False}
    if not (folder / "summary.json").exists():
        rollforge.fit(config, overrides=settings | fixed | {"trainer.enable_progress_bar": False})
    rows = read_metrics(folder / "metrics.csv")
    return [(int(row["env_steps"]), row["eval_return"]) for row in rows if "eval_return" in row]


def record_shops(path: Path, episodes: int, margin: float, habit: float = 0, noise: float = 0) -> Path:
    """Record the textbook rule. A year's margin is off by up to `habit`, and each order by `noise`."""
    random, env, rows = np.random.default_rng(0), Inventory(), []
    for episode in range(episodes):
        seen, _ = env.reset(seed=10_000 + episode)
        safety = margin + random.uniform(-habit, habit / 4)
        for _ in range(DAYS):
            order = (3 * seen[3:4] + safety - seen[:3].sum() + noise * random.normal()).clip(0, LARGEST_ORDER)
            reached, profit, *_ = env.step(order)
            rows.append((seen, order, profit, reached, episode))
            seen = reached
    names = ("observations", "actions", "rewards", "next_observations", "episode_id")
    arrays: dict[str, Any] = {
        name: np.array(x) for name, x in zip(names, zip(*rows, strict=True), strict=True)
    }
    np.savez(path, **arrays)
    return path


class Recorder(Callback):
    """Keeps every step of a run in an env whose actions go from -1 to 1."""

    def __init__(self) -> None:
        self.chunks: list[TensorDict] = []

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, *_: Any) -> None:
        self.chunks.append(batch.select(*TRANSITION, "truncated").clone())

    def save(self, path: Path) -> None:
        steps: Any = torch.cat(self.chunks, dim=1)
        steps["truncated"][:, -1] = True
        np.savez(path, **steps.reshape(-1).numpy())


class Preload(Callback):
    """Puts a recording into the replay, where fresh steps then outnumber it."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def on_train_start(self, trainer: Any, module: Any) -> None:
        files = read_files(str(self.path), module.data.factory.codec, transitions=True)
        for chunk in Recording(files, module.spec, module.to_env.to_raw).take_chunks():
            module.data.replay.add(chunk)


def record_hopper(out: Path) -> Path:
    """Return the replay of a run of `sac/hopper` that was stopped at a return of 1,500."""
    path = out / "hopper.npz"
    if not path.exists():
        settings: dict[str, Any] = {"run.stop_return": 1_500, "run.eval_every": 5_000, "run.eval_episodes": 3}
        recorder = Recorder()
        fit(out / "recorder", settings | {"trainer.callbacks": [recorder]}, "sac/hopper")
        recorder.save(path)
    return path


def cloning(data: Path, steps: int, share: float = 1.0) -> dict[str, Any]:
    source = {"source": "files", "path": str(data)}
    settings = {"model": "BehaviorCloning", "model.demonstrations": source, "model.best_share": share}
    return settings | {"run.total_steps": steps, "run.eval_every": None}


def iql(options: argparse.Namespace, out: Path) -> Iterator[str]:
    is_hopper, steps = options.env == "hopper", options.steps or 20_000
    data = record_hopper(out) if is_hopper else record_shops(out / "shops.npz", 100, 60, habit=200, noise=40)
    methods = {
        "IQL": {"model": "IQL", "data.path": data, "run.total_steps": steps, "run.eval_every": None},
        "cloning": cloning(data, steps),
        "best-tenth": cloning(data, steps, 0.1),
    }
    for name, settings in methods.items():
        for seed in options.seeds:
            own = settings | (HOPPER if is_hopper else INVENTORY) | {"seed_everything": seed}
            start = time.process_time()
            _, score = fit(out / f"{options.env}-{name}-{seed}", own)[-1]
            yield f"{name}, seed {seed}: {score:,.0f} in {time.process_time() - start:.0f} CPU-seconds"


def fine_tune(options: argparse.Namespace, out: Path) -> Iterator[str]:
    out /= f"margin-{options.margin:g}"
    out.mkdir(exist_ok=True)
    data = record_shops(out / "rule.npz", 20, options.margin)
    for seed in options.seeds:
        common = INVENTORY | {"seed_everything": seed}
        clone = out / f"clone-{seed}"
        fit(clone, cloning(data, 4_000) | common)
        for model in options.models:
            steps = options.steps or {"PPO": 200_000, "SAC": 15_000}[model]
            start = {"model": model, "run.init_from": clone / "checkpoints/last.ckpt"}
            budget = {"run.total_steps": steps, "run.eval_every": steps // 15}
            scores = [score for _, score in fit(out / f"{model}-{seed}", start | common | budget)]
            first, lowest, final = scores[0], min(scores), scores[-1]
            yield f"{model}, seed {seed}: clone {first:,.0f}, lowest {lowest:,.0f}, final {final:,.0f}"


def prior(options: argparse.Namespace, out: Path) -> Iterator[str]:
    data = record_hopper(out)
    budget: dict[str, Any] = {"run.total_steps": options.steps or 100_000, "run.stop_return": PRIOR_TARGET}
    budget |= HOPPER | {"model": "SAC", "run.eval_every": 2_500, "run.eval_episodes": 3}
    methods: dict[str, dict[str, Any]] = {
        "prior": {"data.prior": str(data)},
        "preloaded": {"trainer.callbacks": [Preload(data)]},
        "no-data": {},
    }
    for name, settings in methods.items():
        for seed in options.seeds:
            steps, score = fit(out / f"{name}-{seed}", settings | budget | {"seed_everything": seed})[-1]
            yield f"{name}, seed {seed}: {score:,.0f} at env step {steps:,}"


def door(options: argparse.Namespace, out: Path) -> Iterator[str]:
    """Adroit's door pays only once it is open. `--recording` holds the 25 human episodes of hand_dapg."""
    task = {"model": "SAC", "data.env_id": "gymnasium_robotics:AdroitHandDoorSparse-v1"}
    settings: dict[str, Any] = task | {"data.env_kwargs.max_episode_steps": 300, "run.eval_every": 20_000}
    settings |= {"run.total_steps": options.steps or 200_000, "run.eval_episodes": 20}
    settings |= {"model.n_step": 10, "model.entropy_per_action": -1, "model.gamma": 0.99}
    for name, own in {"prior": {"data.prior": str(options.recording)}, "no-data": {}}.items():
        for seed in options.seeds:
            folder = out / f"door-{name}-{seed}"
            fit(folder, settings | own | {"seed_everything": seed})
            last = folder / "checkpoints/last.ckpt"
            returns = np.array(rollforge.evaluate(last, 50, trust=["gymnasium_robotics"]).returns)
            yield f"{name}, seed {seed}: opens it in {(returns > -29).mean():.0%} of 50 episodes"


def d3rlpy_iql(data: Path, steps: int, seed: int) -> float:
    """Return the score of d3rlpy's IQL on Hopper, at the paper's settings."""
    import d3rlpy
    import gymnasium as gym

    d3rlpy.seed(seed)
    rows, scalers = np.load(data), d3rlpy.preprocessing
    ends = rows["terminated"], rows["truncated"] & ~rows["terminated"]
    dataset = d3rlpy.dataset.MDPDataset(rows["observation"], rows["action"], rows["reward"], *ends)
    learner = d3rlpy.algos.IQLConfig(
        observation_scaler=scalers.StandardObservationScaler(),
        reward_scaler=scalers.ReturnBasedRewardScaler(multiplier=1000.0),
    ).create(device="cpu")
    quiet = d3rlpy.logging.NoopAdapterFactory()
    learner.fit(dataset, steps, steps, logger_adapter=quiet, show_progress=False)
    env = gym.make("Hopper-v5")
    env.reset(seed=seed)
    return float(d3rlpy.metrics.evaluate_qlearning_with_environment(learner, env, 10))


def peer(options: argparse.Namespace, out: Path) -> Iterator[str]:
    data = record_hopper(out)
    for seed in options.seeds:
        start, score = time.process_time(), d3rlpy_iql(data, options.steps or 20_000, seed)
        yield f"d3rlpy, seed {seed}: {score:,.0f} in {time.process_time() - start:.0f} CPU-seconds"


def write_table(path: Path, rows: int) -> None:
    """Write 11 observed numbers, 3 actions and a reward for each row, in episodes of 20."""
    import pyarrow
    import pyarrow.csv
    import pyarrow.parquet

    random, block = np.random.default_rng(0), 100_000
    names = [*(f"obs_{x}" for x in range(11)), *(f"action_{x}" for x in range(3)), "reward"]
    columns = {name: random.random(block, np.float32).round(4) for name in names}
    schema = pyarrow.table(columns | {"episode": np.arange(block)}).schema
    kind = pyarrow.csv.CSVWriter if path.suffix == ".csv" else pyarrow.parquet.ParquetWriter
    with kind(path, schema) as writer:
        for start in range(0, rows, block):
            writer.write_table(pyarrow.table(columns | {"episode": (start + np.arange(block)) // 20}))


def memory(options: argparse.Namespace, out: Path) -> Iterator[str]:
    """Measure how far a run on a large table raises the process's peak, after the same run on a small one."""
    small, rows = 100_000, options.steps or 10_000_000
    for count in (small, rows):
        write_table(path := out / f"{count}.{options.format}", count)
        before = resource.getrusage(resource.RUSAGE_SELF)
        fit(out / f"{options.format}-{count}", {"model": "IQL", "data.path": path, "run.total_steps": 100})
        path.unlink()
    after = resource.getrusage(resource.RUSAGE_SELF)
    size, peak = 4 * 15 * (rows - small), 1024 * (after.ru_maxrss - before.ru_maxrss)
    seconds = after.ru_utime - before.ru_utime
    yield f"{peak / 1e6:,.0f} MB for {size / 1e6:,.0f} MB of float32, in {seconds:.0f} CPU-seconds"


def main() -> None:
    benchmarks = {"iql": iql, "d3rlpy": peer, "fine-tune": fine_tune, "prior": prior, "door": door}
    benchmarks["memory"] = memory
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--env", choices=["inventory", "hopper"], default="inventory", help="for iql")
    parser.add_argument("--models", nargs="+", default=["PPO", "SAC"], help="for fine-tune")
    parser.add_argument("--margin", type=float, default=20, help="the cloned rule's safety stock")
    parser.add_argument("--format", choices=["parquet", "csv"], default="parquet", help="for memory")
    parser.add_argument("--recording", type=Path, help="for door")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--steps", type=int, help="each run's budget, or for memory the table's rows")
    parser.add_argument("--out", type=Path, help="keeps the runs, and skips those that have finished")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        out = options.out or Path(scratch)
        out.mkdir(parents=True, exist_ok=True)
        results = list(benchmarks[options.benchmark](options, out))
    print("", *results, sep="\n")


if __name__ == "__main__":
    main()
