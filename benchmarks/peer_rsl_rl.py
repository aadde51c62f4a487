"""`ppo/quadruped` beside rsl_rl's PPO, by turns: `python benchmarks/peer_rsl_rl.py [MJCF]`.

Both get the same worlds, networks, rollouts and minibatches. All runs stay alive on one core and take short
turns, so a machine's drift hits them alike. Rates are per CPU second.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from types import SimpleNamespace
from typing import Any

import torch
from by_turns import HERE, Turns, rate_of, take_turn
from tensordict import TensorDict

from rollforge.common.io.config_files import read_config
from rollforge.envs.factories.selection import factory_for

PRESET, TURN_STEPS = "ppo/quadruped", 12_288


class PeerEnvs:
    """Our worlds, as rsl_rl's `VecEnv`."""

    device, cfg = "cpu", None

    def __init__(self, model: str | None, data: dict[str, Any]) -> None:
        self._envs = envs = factory_for(data["env_id"], {"model": model}).make(data["num_envs"])
        self.num_envs, self.num_actions, self.env_steps = envs.num_envs, envs.spec.action_size, 0
        self.max_episode_length, self._observation = envs.spec.max_episode_steps, envs.reset(1)

    def get_observations(self) -> TensorDict:
        spec, flat = self._envs.spec, torch.as_tensor(self._observation, dtype=torch.float32)
        return TensorDict({each.name: spec.group(flat, each.name) for each in spec.groups}, [self.num_envs])

    def step(self, actions: torch.Tensor) -> tuple[Any, ...]:
        step = self._envs.step(actions.clamp(-1, 1).numpy())
        self._observation, self.env_steps = step.observation, self.env_steps + self.num_envs
        ended, cut = map(torch.from_numpy, (step.terminated | step.truncated, step.truncated))
        return self.get_observations(), torch.from_numpy(step.reward).float(), ended, {"time_outs": cut}


def train_peer(model: str | None, compile_mode: str | None) -> None:
    from rsl_rl.runners import OnPolicyRunner

    torch.set_num_threads(1)
    torch.manual_seed(1)
    ours, data = (read_config(PRESET)[section]["init_args"] for section in ("model", "data"))
    network = {"class_name": "MLPModel", "hidden_dims": ours["hidden_sizes"], "obs_normalization": True}
    network |= {"activation": "swish"}
    noise = {"class_name": "GaussianDistribution", "init_std": 0.4, "std_type": "log"}
    algorithm = {
        "class_name": "PPO",
        "num_learning_epochs": ours["epochs"],
        "num_mini_batches": data["num_envs"] * data["chunk_steps"] // ours["batch_size"],
        "lam": ours["gae_lambda"],
        **{name: ours[name] for name in ("gamma", "learning_rate", "max_grad_norm")},
        **{"schedule": "fixed", "entropy_coef": 0.0, "use_clipped_value_loss": False},
    }
    config = {
        "num_steps_per_env": data["chunk_steps"],
        "obs_groups": {"actor": ["sensors"], "critic": ["sensors", "privileged"]},
        "algorithm": algorithm,
        "actor": network | {"distribution_cfg": noise},
        "critic": network,
        "torch_compile_mode": compile_mode,
    }
    envs, turns = PeerEnvs(model, data), Turns(TURN_STEPS, TURN_STEPS)
    runner, progress = OnPolicyRunner(envs, config), SimpleNamespace(datamodule=envs, should_stop=False)

    def after_iteration(*_: Any) -> None:
        turns.on_train_batch_end(progress)
        if progress.should_stop:
            sys.exit()

    runner.iteration_callbacks.append(after_iteration)
    runner.learn(10**6)


def compare(model: str | None, turns: int) -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    ours = [str(HERE.parent / "train.py"), "fit", f"--config={PRESET}", "--run.eval_every=null"]
    ours += ["--run.eval_episodes=1", "--trainer.callbacks+=by_turns.Turns"]
    ours += [f"--trainer.callbacks.{name}={TURN_STEPS}" for name in ("steps", "skipped")]
    ours += [f"--data.env_kwargs.model={model}"] * bool(model)
    peer = [__file__, *[str(model)] * bool(model), "--peer"]
    with tempfile.TemporaryDirectory() as folder:
        commands = {
            "rollforge": [*ours, f"--run.dir={folder}"],
            "rsl_rl": [*peer, "eager"],
            "rsl_rl, compiled": [*peer, "default"],
        }
        runs, environment = {}, os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        for name, command in commands.items():
            runs[name] = subprocess.Popen(
                [sys.executable, *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env=environment,
            )
            rate_of(runs[name])  # start-up and compiling
        rounds = [{name: take_turn(run) for name, run in runs.items()} for _ in range(turns)]
        for run in runs.values():
            run.communicate()
    for name in runs:
        low, middle, high = statistics.quantiles([each[name] / each["rsl_rl"] for each in rounds], n=4)
        rate = f"{statistics.median(each[name] for each in rounds):,.0f} env steps per CPU second"
        print(f"{name}: {rate}, {middle:.2f} times rsl_rl's (quartiles {low:.2f} and {high:.2f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", help="by default, rollforge's own robot")
    parser.add_argument("--turns", type=int, default=15)
    parser.add_argument("--peer", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer:
        train_peer(options.model, None if options.peer == "eager" else options.peer)
    else:
        compare(options.model, options.turns)
