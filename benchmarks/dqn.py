"""DQN's defaults, beside Stable-Baselines3 with its Zoo's settings: `python benchmarks/dqn.py`.

Both are evaluated on 10 episodes at the same env steps. The time to a target is the process's CPU time at the
first evaluation that reaches it, with the imports and without the evaluations. Run it again to go on.
"""

import argparse
import json
import math
import time
from pathlib import Path
from typing import Any, NamedTuple

from defaults import EPISODES, cell, cpu_seconds_of

_ZOO = {"learning_rate": 6.3e-4, "batch_size": 128, "buffer_size": 50_000, "learning_starts": 0}
_ZOO |= {"target_update_interval": 250, "train_freq": 4, "gradient_steps": -1}
_ZOO |= {"exploration_fraction": 0.12, "exploration_final_eps": 0.1}
_ZOO_CARTPOLE = {"learning_rate": 2.3e-3, "batch_size": 64, "buffer_size": 100_000, "learning_starts": 1000}
_ZOO_CARTPOLE |= {"target_update_interval": 10, "train_freq": 256, "gradient_steps": 128}
_ZOO_CARTPOLE |= {"exploration_fraction": 0.16, "exploration_final_eps": 0.04}


class Task(NamedTuple):
    env_id: str
    steps: int
    eval_every: int
    target: float
    zoo: dict[str, Any] | None = None
    zoo_steps: int = 100_000


TASKS = {
    "cartpole": Task("CartPole-v1", 40_000, 2_000, 475, _ZOO_CARTPOLE, 50_000),
    "acrobot": Task("Acrobot-v1", 40_000, 2_000, -100, _ZOO),
    "lunar-lander": Task("LunarLander-v3", 200_000, 10_000, 200, _ZOO),
    "inventory": Task("inventory:InventoryLots-v0", 40_000, 10_000, 728_000),
}


class Clock:
    """Notes when an evaluation first reaches a target."""

    def __init__(self, target: float) -> None:
        self._target = target
        self._evaluating = 0.0
        self.reached = math.inf

    def seconds(self) -> float:
        return time.process_time() - self._evaluating

    def note(self, started: float, score: float) -> None:
        self._evaluating += time.process_time() - started
        if score >= self._target:
            self.reached = min(self.reached, self.seconds())


def ours(task: Task, seed: int, folder: Path) -> dict[str, float]:
    import rollforge

    clock, evaluate = Clock(task.target), rollforge.DQN.evaluate

    def timed(*arguments: Any) -> dict[str, float]:
        started, scores = time.process_time(), evaluate(*arguments)
        clock.note(started, scores["eval_return"])
        return scores

    rollforge.DQN.evaluate = timed  # type: ignore[assignment]
    budget = {"run.total_steps": task.steps, "run.eval_every": task.eval_every, "run.dir": folder}
    rollforge.fit(overrides={"model": "DQN", "data.env_id": task.env_id, "seed_everything": seed, **budget})
    reached = clock.reached
    final = rollforge.evaluate(folder / "checkpoints/last.ckpt", EPISODES)
    return {"seconds": reached, "return": final.scores["eval_return"]}


def peer(task: Task, seed: int, most_seconds: float) -> dict[str, float]:
    import gymnasium as gym
    from stable_baselines3 import DQN
    from stable_baselines3.common.evaluation import evaluate_policy

    clock, env = Clock(task.target), gym.make(task.env_id)
    settings = {"policy_kwargs": {"net_arch": [256, 256]}, "seed": seed, "device": "cpu", **(task.zoo or {})}
    model = DQN("MlpPolicy", gym.make(task.env_id), **settings)
    env.reset(seed=seed + 1)

    def goes_on(*_: Any) -> bool:
        if model.num_timesteps % task.eval_every == 0:
            clock.note(time.process_time(), evaluate_policy(model, env, 10, warn=False)[0])
        return clock.reached == math.inf and clock.seconds() < most_seconds

    model.learn(task.zoo_steps, callback=goes_on)
    return {"seconds": clock.reached}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[201, 202, 203])
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks/dqn"))
    parser.add_argument("--patience", type=float, default=3, help="the peer gets this many times our seconds")
    parser.add_argument("--one", type=float, help="make one run here: ours for 0, or the peer's for so long")
    options = parser.parse_args()
    if options.one is not None:
        task, seed, out = TASKS[options.tasks[0]], options.seeds[0], options.out
        result = peer(task, seed, options.one) if options.one else ours(task, seed, out.with_suffix(""))
        out.write_text(json.dumps(result))
        return
    options.out.mkdir(parents=True, exist_ok=True)
    print(
        "| Task | Env steps | Final return | Seconds to the target | Stable-Baselines3's |\n"
        + "|---" * 5
        + "|"
    )
    for name in options.tasks:
        own, theirs = (
            [options.out / f"{name}-{x}-{who}.json" for x in options.seeds] for who in ("ours", "sb3")
        )
        for seed, first, second in zip(options.seeds, own, theirs, strict=True):
            flags = [__file__, "--tasks", name, "--seeds", seed, "--out"]
            if not first.exists():
                cpu_seconds_of(*flags, first, "--one", 0)
            if TASKS[name].zoo and options.patience and not second.exists():
                cpu_seconds_of(
                    *flags, second, "--one", options.patience * json.loads(first.read_text())["seconds"]
                )
        cells = [cell(own, "return"), cell(own, "seconds"), cell(theirs, "seconds")]
        print(f"| {name} | {TASKS[name].steps:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
