"""Make an archive of tiny run folders with the rollforge that is on the path, and note what it did with them.

    PYTHONPATH=FOLDER_ABOVE_A_RELEASE python tests/stored/freeze.py tests/stored/format-3.tar.xz

Each release adds an archive, which never changes afterwards. `format-2` is from commit 777ef41, and
`format-3` from d107422. The flags below are those that both of them take.
"""

import contextlib
import inspect
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import gymnasium as gym
import numpy as np
import torch
from lightning.pytorch import Trainer
from torch.utils._pytree import tree_map

import rollforge
from rollforge.cli.main import run

PROGRAMS = Path(__file__).resolve().with_name("programs")
MODULES = sorted(path.stem for path in PROGRAMS.glob("*.py"))

QUIET = "--run.eval_episodes 1 --run.total_steps 120 --run.threads 1 --trainer.accelerator cpu"
QUICK = f"{QUIET} --trainer.logger false --model.compile false"
SHORT = "--data.env_kwargs.max_episode_steps 20"
OWN = f"{QUICK} --data.num_envs 2 --data.chunk_steps 10"
PPO = f"{OWN} --data.chunk_steps 30 --model.batch_size 30 --model.epochs 2 --model.hidden_sizes [8]"
REPLAY = f"{OWN} --data.chunk_steps 5 --data.warmup_steps 40 --data.capacity 100 --model.batch_size 16"
SAC = f"{REPLAY} --model.hidden_sizes [8] --model.updates_per_step 0.25"
R2D2 = (
    f"{SAC} --data.burn_in 2 --data.length 6 --data.period 3 --model.batch_size 3 "
    "--model.updates_per_step 0.15 --model.lstm_size 8 --model.target_every 2 --model.n_step 2"
)
GOALS = f"{OWN} --data.capacity 40 --model.batch_size 8 --model.hidden_sizes [8] --model.updates_per_chunk 2"
WORLD = (
    "--trainer.callbacks.hidden_sizes [8] --trainer.callbacks.batch_size 16 --trainer.callbacks.max_epochs 2 "
    "--trainer.callbacks.fit_every 30 --trainer.callbacks.horizons [1,3] "
    "--trainer.callbacks.horizon_steps [50,150] --model.updates_per_step 1"
)
OBJECTS = '--data.env_kwargs {"train":2,"test":1,"max_episode_steps":7}'
CLOUD = (
    "--model.point_cloud.num_points 8 --model.point_cloud.feature_size 8 --model.point_cloud.pretraining "
    '{"run":{"total_steps":32,"eval_episodes":1},"data":{"init_args":{"chunk_steps":8}},'
    '"model":{"init_args":{"batch_size":8}}}'
)
TREX = (
    f"--config trex/point_mass {PPO} --trainer.callbacks.pairs 128 --trainer.callbacks.hidden_sizes [8] "
    "--trainer.callbacks.pairs_per_step 1 --trainer.callbacks.demonstrations.episodes 1 "
    '--trainer.callbacks.demonstrations.demonstrator {"run":{"total_steps":60}}'
)
TEACHER = (
    "--trainer.callbacks RankedReward --trainer.callbacks.hidden_sizes [8] --trainer.callbacks.queries "
    '{"labels":24,"per_round":4,"every":50,"clip_steps":3,"candidates":2,"updates_per_label":1}'
)
ATARI = '{"frameskip":8,"frame_stack":4,"screen_size":42,"max_episode_steps":25}'
DOT = (
    "--data.env_id released_hooks:ReleasedDot-v0 --data.wrappers "
    '[{"wrapper":"gymnasium.wrappers.FrameStackObservation","stack_size":3}]'
)
PENDULUM = f"--data ReplayDataModule --data.env_id Pendulum-v1 {SHORT}"

RUNS = {
    "ppo": f"--config ppo/pendulum {PPO} {SHORT} --run.keep_every 60",
    "ppo_h": f"--config ppo_h/hopper {PPO} --data.env_id Pendulum-v1 {SHORT} "
    "--model.h_term.window_steps 4 --model.h_term.min_steps 50",
    "ppo_rnd": f"--config ppo/pendulum {PPO} {SHORT} --trainer.callbacks+ RND "
    "--trainer.callbacks.hidden_sizes [8] --trainer.callbacks.reward_weight 0.1 "
    "--trainer.callbacks.updates_per_step 0.05",
    "ppo_pixels": f"--config ppo/catch {PPO} --model.conv_channels [4]",
    "hopper": f"--config ppo/hopper {PPO}",
    "sac": f"--config sac/pendulum {SAC} {SHORT}",
    "mbpo": f"--config mbpo/pendulum {SAC} {SHORT} {WORLD} --trainer.callbacks.imagination.rollouts 20",
    "mbsac": f"--config mbsac/pendulum {SAC} {SHORT} {WORLD}",
    "r2d2": f"--config r2d2/cartpole {R2D2}",
    "r2d2_pixels": f"--config r2d2/catch {R2D2} --model.conv_channels [4]",
    "ngu": f"--config ngu/corridor {R2D2} --data.env_id CartPole-v1",
    "ddpg": f"--model DDPG {PENDULUM} {GOALS} --data.warmup_steps 20",
    "her": f"--config her/reach {GOALS}",
    "her_sac": f"--config sac/pendulum {SAC} --data HindsightDataModule --data.env_id rollforge/Reach-v0",
    "dex": f"--config dex/shapes {GOALS} {OBJECTS} {CLOUD} --model.point_cloud.finetune true",
    "trex": TREX,
    "a2c": f"--model released_a2c.A2C --data RolloutDataModule --data.env_id CartPole-v1 {OWN}",
    "heater": f"--model PPO --data RolloutDataModule --data.env_id released_heater:ReleasedHeater-v0 {PPO} "
    "--trainer.callbacks released_thrift.Thrift",
    "ranks": f"--config sac/pendulum {SAC} {SHORT} --trainer.devices 2",
}
LATER_RUNS = {
    "hooks": f"--config sac/pendulum {SAC} {SHORT} --trainer.callbacks released_hooks.EveryHook",
    "ppo_memory": f"--config ppo/recall {PPO} --model.actor.memory_size 8 --model.sequence_steps 5 "
    "--model.learning_rate_schedule adaptive",
    "ppo_masks": f"--config ppo/tic_tac_toe {PPO}",
    "ppo_choices": f"--config ppo/match {PPO}",
    "quadruped": f"--config ppo/quadruped {PPO} --data.env_kwargs.max_episode_steps 40",
    "arm": f"--model PPO --data RolloutDataModule --data.env_id released_arm:ReleasedArm-v0 {PPO}",
    "sac_frames": f"--config sac/pendulum {SAC} {DOT} --model.n_step 2 --data.capacity 120 "
    "--run.total_steps 180 --model.actor.encoders.observation released_eye.Eye "
    "--model.critic.encoders.observation released_eye.Eye",
    "sac_camera": f"--config sac/aim {SAC} --model.actor.encoders.camera released_eye.Eye",
    "xqc": f"--config xqc/pendulum {SAC} {SHORT}",
    "her_xqc": f"--config xqc/pendulum {SAC} --data HindsightDataModule --data.env_id rollforge/Spin-v0 "
    "--model.goal_as_turn true",
    "atari": f"--config ngu/montezuma_cpu {R2D2} --data.env_kwargs {ATARI} --model.conv_channels [4] "
    '--trainer.callbacks [{"class_path":"Coverage"}] --model.arms 1',
    "td3": f"--model released_td3.TD3 {PENDULUM} {REPLAY} --model.n_step 3 --model.updates_per_step 0.25",
    "teacher": f"--config sac/pendulum {SAC} {SHORT} {TEACHER} --trainer.callbacks.teacher TrueReturnTeacher",
    "person": f"--config ppo/pendulum {PPO} {SHORT} {TEACHER} --trainer.callbacks.teacher PersonTeacher "
    "--trainer.callbacks.teacher.show plot --run.total_steps 60",
    "bc": f"--config bc/hopper {OWN} --data.env_id Pendulum-v1 {SHORT} --model.updates_per_step 0.1 "
    '--model.hidden_sizes [8] --model.demonstrations {"source":"files","path":"hops","stride":null}',
}
"""What format 2's release did not have."""
JOBS = f"--config ppo/pendulum {PPO} {SHORT} --jobs 1"
SWEEP = f"sweep {JOBS} --run.dir sweep --seeds 1 2"
SEARCH = f"search {JOBS} --run.dir search --space model.learning_rate=log:1e-4:1e-2 --seeds 1 --fresh_seeds 9"


def command(line):
    with contextlib.redirect_stdout(io.StringIO()):
        assert run(line.split()) == 0, line


def fit(name, flags):
    """Train, and return the transitions that the run collected in this process."""
    line, chunks, step = f"fit {flags} --run.dir {name}", [], rollforge.Algorithm.training_step

    def watch(algorithm, chunk):
        chunks.append(chunk.select("observation", "action", "next_observation").flatten(0, -1).clone())
        return step(algorithm, chunk)

    if "--trainer.devices 2" in flags:
        subprocess.run(
            [sys.executable, Path(rollforge.__file__).with_name("train.py"), *line.split()], check=True
        )
        return {}
    with mock.patch.object(rollforge.Algorithm, "training_step", watch):
        command(line)
    return torch.cat(chunks).to_dict() if "--data.warmup_steps" in flags else {}


def as_tensors(value):
    return tree_map(
        lambda leaf: torch.as_tensor(np.array(leaf)), dict(value) if isinstance(value, dict) else value
    )


def behaviour(checkpoint):
    """Return inputs for a checkpoint's policy and for its export, with what each made of them."""
    policy = rollforge.load_policy(checkpoint, MODULES)
    space = policy._algorithm.data.factory.spaces[0]
    space.seed(0)
    observations = [space.sample() for _ in range(4)]
    actions = [as_tensors(policy.act(each, 0.5)) for each in observations]
    trust = " ".join(f"--run.trust {name}" for name in MODULES)
    command(f"export --ckpt_path {checkpoint} --out policy.pt2 {trust}")
    program = torch.export.load("policy.pt2")
    Path("policy.pt2").unlink()
    inputs = [random_like(each) for each in program.example_inputs[0]]
    outputs = [each.detach() for each in program.module()(*inputs)]
    return {"observations": [*map(as_tensors, observations)], "actions": actions, "export": [inputs, outputs]}


def random_like(example):
    shape = (3, *example.shape[1:])
    if example.dtype == torch.uint8:
        return torch.randint(256, shape, dtype=torch.uint8)
    return torch.randn(shape).to(example) if example.is_floating_point() else torch.ones(shape).to(example)


def answer_a_round(name):
    """Leave one round that a person has scored, and a later one that still waits."""
    scores = "".join(f"clip-0{index},{index % 3}\n" for index in range(1, 5))
    Path(name, "rankings/round-001/ranking.csv").write_text(f"clip,score\n{scores}")
    command(f"fit --ckpt_path {name}/checkpoints/last.ckpt --run.total_steps 120")


def stop_before_the_reward(name):
    """Leave a run that has its demonstrations, and has yet to fit its reward."""
    train = Trainer.fit

    def stop(trainer, model, *arguments, **settings):
        if not isinstance(model, rollforge.Algorithm):
            raise KeyboardInterrupt
        return train(trainer, model, *arguments, **settings)

    with mock.patch.object(Trainer, "fit", stop), contextlib.suppress(KeyboardInterrupt):
        run(f"fit {TREX} --run.dir {name}".split())


def defaults():
    """Return the plain defaults of each class, and of each built-in task that is a class."""

    def of(owner):
        found = {name: each.default for name, each in inspect.signature(owner).parameters.items()}
        return {name: x for name, x in found.items() if isinstance(x, int | float | str | tuple | None)}

    tasks = {
        name: gym.envs.registration.load_env_creator(each.kwargs["task"])
        for name, each in gym.registry.items()
        if name.startswith("rollforge/") and "task" in each.kwargs
    }
    classes = {name: of(getattr(rollforge, name)) for name in rollforge._CLASSES}
    return {"classes": classes, "envs": {name: of(task) for name, task in tasks.items()}}


def make_all():
    is_later = hasattr(rollforge, "XQC")
    Path("expected").mkdir()
    for name, flags in (RUNS | LATER_RUNS if is_later else RUNS).items():
        print(name, flush=True)
        if name == "bc":
            command("collect --ckpt_path ppo/checkpoints/last.ckpt --episodes 2 --out hops")
        transitions = fit(name, flags)
        if name == "person":
            answer_a_round(name)
        expected = behaviour(f"{name}/checkpoints/last.ckpt") | {"transitions": transitions}
        torch.save(expected, f"expected/{name}.pt")
    stop_before_the_reward("trex_stage")
    command(SWEEP)
    if is_later:
        command(f"{SEARCH} --trials 2")
    notes = {"sweep": SWEEP, "search": SEARCH, "defaults": defaults()}
    Path("expected/notes.json").write_text(json.dumps(notes, indent=1))


def pack(folder, archive):
    """Leave out what names this machine, and the PointNet's pre-training, which takes 3 MB."""
    for path in (*folder.rglob("tensorboard"), folder / "dex/pointnet/checkpoints"):
        shutil.rmtree(path)
    files = [path for path in sorted(folder.rglob("*")) if path.is_file()]
    with tarfile.open(archive, "w:xz", preset=9) as packed:
        for path in (each for each in files if each.suffix != ".log" or each.name == "study.log"):
            data = path.read_bytes()
            for place in (folder, PROGRAMS.parents[2], Path(rollforge.__file__).parent, sys.prefix):
                assert os.fsencode(place) not in data, f"{path} names {place}"
            entry = tarfile.TarInfo(path.relative_to(folder).as_posix())
            entry.size = len(data)
            packed.addfile(entry, io.BytesIO(data))


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    sys.path.append(str(PROGRAMS))
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        make_all()
        pack(Path(scratch), target)
