"""The locomotion tasks on `mujoco.batch`: Gymnasium's numbers, without its Python per env."""

from types import SimpleNamespace
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch

from rollforge.envs.base import Array, EnvSpec, Step, VectorEnv, pack, unpack
from rollforge.envs.tasks.locomotion import Task


class BatchedMujoco(VectorEnv):
    """All simulations as rows of one array. Results do not depend on the thread count."""

    def __init__(self, task: Task, spec: EnvSpec, num_envs: int, num_threads: int) -> None:
        self.spec, self.num_envs, self._task = spec, num_envs, task
        model, threads = task.model, min(num_threads, num_envs)
        self.backend = f"batched MuJoCo, on {threads} thread{'s' * (threads > 1)}"
        # A batch does not compute contact forces. They come from each simulation's own MjData.
        self._batch = Batch(model, num_envs, threads, persistent=task.needs_contact_forces)
        self._scratch = mujoco.MjData(model)
        self._data = SimpleNamespace(
            cfrc_ext=np.zeros((num_envs, model.nbody, 6)),
            **{field: self._batch.bind(field) for field in ("qpos", "qvel", "ctrl", *task.derived_fields)},
        )
        self._dt = model.opt.timestep * task.settings.frame_skip
        self._limit = spec.max_episode_steps or np.inf
        self._elapsed = np.zeros(num_envs, dtype=np.int64)
        # Body positions lag the state by a substep, so they cannot be rebuilt from it on restore.
        self._position = np.zeros(num_envs)
        self._generators = [np.random.default_rng(0) for _ in range(num_envs)]

    def _observe(self) -> Array:
        return np.concatenate([part.reshape(self.num_envs, -1) for part in self._task.observe(self._data)], 1)

    def _restart(self, ids: Array) -> None:
        model, scale = self._task.model, self._task.settings.reset_noise_scale
        self._batch.reset(ids, stage=mujoco.mjtStage.mjSTAGE_NONE.value)
        for i in ids:
            generator = self._generators[i]
            self._data.qpos[i] = model.qpos0 + generator.uniform(-scale, scale, model.nq)
            if self._task.normal_velocity_noise:
                self._data.qvel[i] = scale * generator.standard_normal(model.nv)
            else:
                self._data.qvel[i] = generator.uniform(-scale, scale, model.nv)
        self._batch.forward(ids)
        self._data.cfrc_ext[ids] = 0.0
        self._elapsed[ids] = 0
        self._position[ids] = self._task.position(self._data)[ids]

    def reset(self, seed: int) -> Array:
        self._generators = [np.random.default_rng(seed + i) for i in range(self.num_envs)]
        self._restart(np.arange(self.num_envs))
        return self._observe()

    def _simulate(self, action: Array) -> None:
        self._data.ctrl[:] = action
        self._batch.step(nstep=self._task.settings.frame_skip)
        if self._task.needs_contact_forces:
            for i in range(self.num_envs):
                mujoco.mj_rnePostConstraint(self._task.model, self._batch.get_data(i, self._scratch))
                self._data.cfrc_ext[i] = self._scratch.cfrc_ext

    def step(self, action: Array) -> Step:
        task, settings, data = self._task, self._task.settings, self._data
        action = np.asarray(action, dtype=np.float32)
        self._simulate(action)
        before, self._position = self._position, task.position(data)
        healthy = task.healthy(data)
        reward = (
            settings.forward_reward_weight * ((self._position - before) / self._dt)
            + settings.healthy_reward * healthy
            - task.cost(data, action)
        )
        self._elapsed += 1
        terminated = ~healthy & bool(settings.terminate_when_unhealthy)
        truncated = self._elapsed >= self._limit
        observation = next_observation = self._observe()
        info = {"distance": data.qpos[:, 0].copy()}
        ended = (terminated | truncated).nonzero()[0]
        if len(ended):
            self._restart(ended)
            observation = self._observe()
        return Step(next_observation, reward, terminated, truncated, observation, info)

    def state_dict(self) -> list[dict[str, Any]]:
        return [
            {
                "physics": pack(self._batch.state[i]),
                "position": float(self._position[i]),
                "elapsed": int(self._elapsed[i]),
                "generator": self._generators[i].bit_generator.state,
            }
            for i in range(self.num_envs)
        ]

    def load_state_dict(self, state: list[dict[str, Any]]) -> bool:
        if len(state) != self.num_envs or state[0].get("physics", {}).get("shape") != [self._batch.nstate]:
            return False
        for i, env in enumerate(state):
            self._batch.state[i] = unpack(env["physics"])
            self._position[i], self._elapsed[i] = env["position"], env["elapsed"]
            self._generators[i].bit_generator.state = env["generator"]
        return True
