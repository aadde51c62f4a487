"""What `learning.py` runs.

In a flag, {suite} is the suite's folder, {seed} the run's seed, and {meshes} the folder of `--meshes`.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

from rollforge.common.io.config_files import read_config


class Arm(NamedTuple):
    flags: list[str]
    target: float | None = None
    """The evaluation return that `steps_to_target` looks for."""


class Suite(NamedTuple):
    arms: dict[str, Arm]
    columns: tuple[str, ...]
    seeds: tuple[int, ...] = (1, 2, 3)


def arm(preset: str, flags: str = "", target: float | None = None) -> Arm:
    return Arm(["--config", preset, *flags.split()], target)


def own_config(name: str, flags: str = "") -> Arm:
    return arm(str(Path(__file__).resolve().parent / "configs" / f"{name}.yaml"), flags)


ON_MESHES = "--data.env_kwargs.mesh_folder {meshes}"


def aim(algorithm: str) -> dict[str, Arm]:
    """Each control has one of the two inputs."""
    preset = f"{algorithm}/aim"
    return {algorithm: arm(preset)} | {
        f"{algorithm}-{group}": arm(preset, f"--model.actor.inputs [{group}] --model.critic.inputs [{group}]")
        for group in ("camera", "joint")
    }


def control(preset: str, callback: str, target: float | None = None, **changes: Any) -> Arm:
    """Swap a preset's callback for a control of the tests, with the same settings but for `changes`."""
    settings = read_config(preset)["trainer"]["callbacks"][0]["init_args"] | changes
    callbacks = json.dumps([{"class_path": f"controls.{callback}", "init_args": settings}])
    return Arm(["--config", preset, "--trainer.callbacks", callbacks], target)


def only_callback(preset: str, index: int, **changes: Any) -> Arm:
    callback = read_config(preset)["trainer"]["callbacks"][index]
    callbacks = json.dumps([callback | {"init_args": callback["init_args"] | changes}])
    return Arm(["--config", preset, "--trainer.callbacks", callbacks])


MBSAC_ONLY = ("return_lambda", "critic_targets")


def without_model(preset: str, updates_per_step: int, target: float) -> Arm:
    """SAC with every setting of a model-based preset, but for the model."""
    config = read_config(preset)
    settings = {k: v for k, v in config["model"]["init_args"].items() if k not in MBSAC_ONLY}
    model = {"class_path": "rollforge.SAC", "init_args": settings | {"updates_per_step": updates_per_step}}
    flags = [
        f"--{name}={json.dumps(section)}" for name, section in (("model", model), ("data", config["data"]))
    ]
    flags += [f"--run.{name}={value}" for name, value in config["run"].items()]
    return Arm([*flags, "--trainer.accelerator", "cpu"], target)


SAME_EPISODES = {"source": "files", "path": "{suite}/trex/seed{seed}/demonstrations", "rank_by": "order"}
"""T-REX's controls take the real run's demonstrations, budget and offset."""
ON_SAME_EPISODES = f"--trainer.callbacks.demonstrations {json.dumps(SAME_EPISODES, separators=(',', ':'))}"
DEFAULT_REWARD: dict[str, Any] = {"teacher": None, "spread_penalty": "auto", "activation": "relu"}
DEFAULT_REWARD |= {"learning_rate": 1e-3, "weight_penalty": 0, "pairs": 60_000}
BEYOND_DEMOS = ("eval_return", "eval_distance", "best_demo_return", "times_best_demo")
WARNING = ("reward_excess", "reward_spread_ratio", "reward_exploited")


def constant_reward(preset: str) -> Arm:
    return control(preset, "ConstantReward", demonstrations=SAME_EPISODES, pairs=1, teacher=None)


def cloning(env_id: str, *flags: str) -> Arm:
    episodes = f"--model.demonstrations={json.dumps(SAME_EPISODES)}"
    return Arm(["--config=bc/hopper", f"--data.env_id={env_id}", episodes, *flags])


SHUFFLED = "--model controls.ShuffledAdvantagePPO"
SAME_ENCODER = "--model.point_cloud.encoder {suite}/cloud/seed{seed}/pointnet/checkpoints/last.ckpt"
CURVE = ("eval_return", "steps_to_target", "mean_of_curve", "wall_seconds")
STEADY = ("last_three", *CURVE)
"""For tasks whose returns swing. The score is the mean of the last three evaluations."""
HALF_AS_LONG = "--run.total_steps 50000 --run.eval_every 5000"
BF16 = "--trainer.precision bf16-mixed"
ON_REACH = (
    "--data HindsightDataModule --data.env_id rollforge/Reach-v0 --data.num_envs 16 --data.warmup_steps 1600 "
    "--model.updates_per_step 0.2 --run.total_steps 25600 --run.eval_every 3200 --run.eval_episodes 100"
)

SUITES = {
    "ppo": Suite(
        {
            "cartpole": arm("ppo/cartpole", target=475),
            "cartpole-shuffled": arm("ppo/cartpole", SHUFFLED, 475),
            "pendulum": arm("ppo/pendulum", target=-250),
            "pendulum-shuffled": arm("ppo/pendulum", SHUFFLED, -250),
            "hopper": arm("ppo/hopper", "--run.stop_return 3000", 3000),
            "hopper-shuffled": arm(
                "ppo/hopper", f"{SHUFFLED} --run.total_steps 3e5 --run.eval_every 1e5", 3000
            ),
        },
        ("eval_return", "env_steps", "steps_to_target", "wall_seconds"),
    ),
    "model-pendulum": Suite(
        {
            "mbpo": arm("mbpo/pendulum", target=-250),
            "mbsac": arm("mbsac/pendulum", target=-250),
            "sac-1-update": without_model("mbpo/pendulum", 1, -250),
            "sac-2-updates": without_model("mbsac/pendulum", 2, -250),
            "sac-5-updates": without_model("mbpo/pendulum", 5, -250),
            "mbpo-simulator": control("mbpo/pendulum", "TruePendulum", -250, max_epochs=1),
            "mbsac-simulator": control("mbsac/pendulum", "TruePendulum", -250, max_epochs=1),
            "mbpo-shuffled": control("mbpo/pendulum", "ShuffledWorldModel", -250),
            "mbsac-shuffled": control("mbsac/pendulum", "ShuffledWorldModel", -250),
        },
        STEADY,
    ),
    "model-reacher": Suite(
        {
            "mbsac": arm("mbsac/reacher"),
            "mbsac-real-targets": arm("mbsac/reacher", "--model.critic_targets real"),
            "sac": arm("sac/reacher"),
            "sac-10-updates": arm("sac/reacher", "--model.updates_per_step 10"),
        },
        ("eval_return", "mean_of_curve"),
        seeds=(201, 202, 203, 204, 205),
    ),
    "model-hopper": Suite(
        {"mbsac": arm("mbsac/hopper", target=2500), "sac": arm("sac/hopper", target=2500)},
        STEADY,
        seeds=(201, 202, 203, 204),
    ),
    "mbpo-hopper": Suite(
        {"mbpo": arm("mbpo/hopper", target=2000), "sac": without_model("mbpo/hopper", 4, 2000)},
        STEADY,
        seeds=(201, 202, 203),
    ),
    "xqc-small": Suite(
        {
            "pendulum": arm("xqc/pendulum", target=-250),
            "reach": arm("xqc/pendulum", ON_REACH),
            "reach-no-hindsight": arm("xqc/pendulum", f"{ON_REACH} --data.strategy none"),
        },
        ("last_three", "steps_to_target", "eval_success"),
        seeds=(201, 202, 203),
    ),
    "bf16": Suite(
        {
            "sac": arm("sac/reacher"),
            "sac-bf16": arm("sac/reacher", BF16),
            "xqc": arm("xqc/pendulum"),
            "xqc-bf16": arm("xqc/pendulum", BF16),
        },
        ("eval_return", "last_three"),
        seeds=(201, 202, 203),
    ),
    "xqc": Suite(
        {
            "hopper": arm("xqc/hopper", HALF_AS_LONG, 2000),
            "half_cheetah": arm("xqc/half_cheetah", HALF_AS_LONG, 5000),
            "hopper-bf16": arm("xqc/hopper", f"{HALF_AS_LONG} {BF16}", 2000),
            "half_cheetah-bf16": arm("xqc/half_cheetah", f"{HALF_AS_LONG} {BF16}", 5000),
            "sac-hopper": arm("sac/hopper", HALF_AS_LONG, 2000),
            "sac-half_cheetah": arm("sac/half_cheetah", HALF_AS_LONG, 5000),
        },
        STEADY,
        seeds=(201, 202, 203),
    ),
    "memory-and-pixels": Suite(
        {
            "r2d2-memory": arm("r2d2/memory"),
            "r2d2-memory-no-recurrence": arm("r2d2/memory", "--model.recurrent false"),
            "r2d2-catch": arm("r2d2/catch"),
            "ppo-catch": arm("ppo/catch"),
            "ppo-catch-shuffled": arm("ppo/catch", SHUFFLED),
        },
        ("eval_success",),
    ),
    "pong": Suite(
        {"ppo": arm("ppo/pong"), "plain-pixels": arm("ppo/pong", "--model.standardize_pixels false")},
        ("eval_return", "wall_seconds"),
        seeds=(201, 202, 203),
    ),
    "swingup": Suite(
        {
            "sac": arm("sac/cartpole_swingup", target=750),
            "untrained": arm("sac/cartpole_swingup", "--run.total_steps 10 --run.eval_every null"),
        },
        ("eval_return",),
        seeds=(201, 202, 203),
    ),
    "vector": Suite(
        {
            "cartpole": arm("ppo/cartpole_vector", target=475),
            "shuffled": arm("ppo/cartpole_vector", SHUFFLED, 475),
        },
        ("eval_return", "steps_to_target"),
    ),
    "aim": Suite(aim("ppo") | aim("sac"), ("eval_success",), seeds=(201, 202, 203)),
    "choices": Suite(
        {
            "match": arm("ppo/match"),
            "match-joint": arm("ppo/match", "--data.joint_choices true"),
            "tic-tac-toe": arm("ppo/tic_tac_toe"),
        },
        ("eval_return", "eval_success"),
        seeds=(201, 202, 203),
    ),
    "ppo-memory": Suite(
        {
            "pendulum": arm("ppo/pendulum_angle"),
            "pendulum-no-memory": arm("ppo/pendulum_angle", "--model.actor.memory none"),
        },
        ("eval_return",),
        seeds=(204, 205, 206),
    ),
    "sac-memory": Suite(
        {
            "pendulum": arm("sac/pendulum_angle", target=-300),
            "pendulum-no-memory": arm("sac/pendulum_angle", "--model.actor.memory none", -300),
        },
        ("eval_return", "steps_to_target", "wall_seconds"),
        seeds=(201, 202, 203),
    ),
    "popgym": Suite(
        {
            "memory": own_config("repeat_previous"),
            "no-memory": own_config("repeat_previous", "--model.actor.memory none"),
        },
        ("eval_return",),
        seeds=(201, 202, 203),
    ),
    "corridor": Suite(
        {
            "ngu": arm("ngu/corridor"),
            "no-bonus": arm("ngu/corridor", "--model.beta 0"),
            "ppo": arm("ppo/corridor"),
            "ppo-no-bonus": arm("ppo/corridor", "--trainer.callbacks.reward_weight 0"),
        },
        ("eval_return", "eval_success_explore", "eval_success_exploit"),
    ),
    "minigrid": Suite(
        {
            "ngu": arm("ngu/minigrid"),
            "episodic-only": only_callback("ngu/minigrid", 0),
            "rnd-only": only_callback("ngu/minigrid", 1, form="excess"),  # a lone multiplier pays every step
            "no-bonus": arm("ngu/minigrid", "--model.beta 0"),
        },
        ("eval_success", "eval_success_explore", "wall_seconds"),
    ),
    "montezuma": Suite(
        {"ngu": arm("ngu/montezuma_cpu"), "no-bonus": arm("ngu/montezuma_cpu", "--model.beta 0")},
        ("rooms_visited", "cells_visited", "positions_visited", "eval_return", "eval_return_explore"),
        seeds=(201, 202, 203, 204),
    ),
    "reach": Suite(
        {"hindsight": arm("her/reach"), "no-hindsight": arm("her/reach", "--data.strategy none")},
        ("eval_success",),
    ),
    "pointnet": Suite(
        {
            "pointnet": arm("pointnet/shapes"),
            "unrelated-cloud": arm("pointnet/shapes", "--model controls.UnrelatedCloud"),
        },
        ("eval_degrees_held_out", "eval_accuracy"),
    ),
    "shapes": Suite(
        {
            "cloud": arm("dex/shapes"),
            "no-cloud": arm("dex/shapes", "--model.point_cloud null"),
            "wrong-cloud": arm("dex/shapes", f"--model controls.WrongCloud {SAME_ENCODER}"),
        },
        ("eval_success", "eval_success_held_out"),
    ),
    "block": Suite(
        {"hindsight": arm("dex/block_z"), "no-hindsight": arm("dex/block_z", "--data.strategy none")},
        ("eval_success", "eval_return", "wall_seconds"),
        seeds=(201, 202),
    ),
    "bars": Suite(
        {
            "cloud": arm("dex/bars"),
            "no-cloud": arm("dex/bars", "--model.point_cloud null"),
            "told": arm("dex/bars", "--model.point_cloud null --data.env_id rollforge/MeasuredBars-v0"),
        },
        ("eval_success", "eval_success_held_out", "wall_seconds"),
        seeds=(201, 202),
    ),
    "ycb-pointnet": Suite(
        {"pointnet": own_config("ycb_pointnet", ON_MESHES)},
        ("eval_accuracy", "eval_degrees", "eval_degrees_held_out"),
    ),
    "ycb": Suite(
        {
            "blind": arm("dex/ycb", ON_MESHES),
            "told": arm("dex/ycb", f"{ON_MESHES} --data.env_id rollforge/MeasuredHand-v0"),
        },
        ("eval_success", "eval_success_held_out", "wall_seconds"),
        seeds=(201, 202),
    ),
    "trex-hopper": Suite(
        {
            "trex": arm("trex/hopper"),
            "constant-reward": constant_reward("trex/hopper"),
            "cloning": cloning("Hopper-v5"),
        },
        (*BEYOND_DEMOS, *WARNING),
        seeds=tuple(range(401, 421)),
    ),
    "trex-half_cheetah": Suite(
        {
            "trex": arm("trex/half_cheetah"),
            "cloning": cloning("HalfCheetah-v5"),
            "constant-reward": constant_reward("trex/half_cheetah"),
            "true-reward": arm("trex/half_cheetah", "--trainer.callbacks null"),
        },
        ("untrained_return", *BEYOND_DEMOS, "reward_rank_correlation"),
        seeds=(201, 202, 203),
    ),
    "trex-reacher": Suite(
        {
            "trex": arm("trex/reacher"),
            "labels-at-start": arm(
                "trex/reacher", f"{ON_SAME_EPISODES} --trainer.callbacks.queries.per_round 300"
            ),
            "no-teacher": control(
                "trex/reacher", "RankedReward", demonstrations=SAME_EPISODES, **DEFAULT_REWARD
            ),
            "no-teacher-network": control(
                "trex/reacher", "RankedReward", demonstrations=SAME_EPISODES, **DEFAULT_REWARD, form="network"
            ),
            "cloning": cloning("Reacher-v5", "--run.eval_episodes=50"),
            "true-reward": arm("trex/reacher", "--trainer.callbacks null"),
        },
        ("untrained_return", "eval_return", "best_demo_return", "reward_labels", *WARNING),
        seeds=(201, 202, 203),
    ),
    "trex-pendulum": Suite(
        {"trex": arm("trex/pendulum")},
        ("untrained_return", "eval_return", "reward_labels", "reward_query_steps", *WARNING),
        seeds=(201, 202, 203),
    ),
}
