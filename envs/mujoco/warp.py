"""Tasks on MuJoCo Warp, whose worlds stay on the learner's device. **Only its CPU path has been run.**"""

import copy
import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any

import array_api_compat.torch
import mujoco
import mujoco_warp as mjw
import numpy as np
import torch
import warp as wp
from mujoco.batch import DATA_FIELDS, MODEL_FIELDS
from torch import Tensor

from rollforge.common.errors import require
from rollforge.envs.backends.tensors import TensorEnv, TensorStep
from rollforge.envs.base import Array, EnvError, EnvSpec
from rollforge.envs.mujoco.physics import ALL, DIVERGED_SPEED, STATE_FIELDS, Rows
from rollforge.envs.mujoco.runner import TaskRunner
from rollforge.envs.mujoco.task import MujocoTask

_STATE = mujoco.mjtState.mjSTATE_INTEGRATION.value
_FAULTS = int(mjw.OverflowType.ALL & ~(mjw.OverflowType.ITERATIONS | mjw.OverflowType.LS_ITERATIONS))
"""Bad numbers, and buffers that were too small for a world's contacts."""
_GROUPS = wp.types.vector(mujoco.mjNGROUP, float)
_PER_WORLD = {
    each.name for each in dataclasses.fields(mjw.Model) if getattr(each.type, "shape", ())[:1] == ("*",)
}


class WarpPhysics:
    """See `Physics`. Its rows are a mask, so every world is computed and the chosen ones are kept.

    Args:
        varied: The model's fields of which each world needs its own values.
    """

    xp = array_api_compat.torch

    def __init__(self, task: MujocoTask, count: int, device: torch.device, varied: Collection[str]) -> None:
        self.model = task.model
        self.count = count
        self.device = device
        self.description = f"MuJoCo Warp, on {device}"
        self._reads_contact_forces = task.reads_contact_forces
        self._varied = _PER_WORLD & set(varied)
        self._fields: dict[str, Tensor] = {}
        self._rays: dict[str, list[Any]] = {}
        self._graphs: dict[str, Any] = {}
        model, self._shapes = task.model, mujoco.MjData(task.model)
        wp.config.log_level = wp.LOG_WARNING
        self._device = wp.get_device(str(device) if device.type == "cuda" else "cpu")
        with self._scope():
            try:
                self._m = mjw.put_model(model, dict.fromkeys(self._varied, count))
            except (NotImplementedError, ValueError) as error:
                raise EnvError(f"MuJoCo Warp cannot simulate this model: {error}") from error
            # This mode is slower on a GPU, so it follows `trainer.deterministic`, as PyTorch does.
            self._m.opt.deterministic = self._device.is_cuda and torch.are_deterministic_algorithms_enabled()
            self._m.opt.warn_overflow = False
            rows = model.njmax if model.njmax > 0 else 64 + 4 * model.nv + 256 * bool(model.nhfield)
            self._d = mjw.make_data(model, count, model.nconmax if model.nconmax > 0 else None, njmax=rows)
            self._resetting = wp.zeros(count, dtype=bool)
            self._state = wp.zeros((count, mujoco.mj_stateSize(model, _STATE)), dtype=float)
        self._overflow, self._mask = self._view(self._d.overflow), self._view(self._resetting)

    def _scope(self) -> Any:
        """Queue Warp's work behind PyTorch's."""
        if self._device.is_cuda:
            return wp.ScopedStream(wp.stream_from_torch(self.device), sync_enter=False)
        return wp.ScopedDevice(self._device)

    def _view(self, array: Any) -> Tensor:
        return wp.to_torch(array) if array.size else torch.zeros(array.shape, device=self.device)

    def _run(self, name: str, work: Callable[[], None]) -> None:
        """On a GPU, the first call loads the kernels and captures a graph, which later calls launch."""
        with self._scope():
            wp.capture_launch(self._graphs[name]) if name in self._graphs else work()
        if self._device.is_cuda and name not in self._graphs:
            wp.synchronize_device(self._device)
            with wp.ScopedDevice(self._device), wp.ScopedCapture() as capture:
                work()
            self._graphs[name] = capture.graph

    def field(self, name: str) -> Tensor | None:
        if name not in self._fields and name in DATA_FIELDS | MODEL_FIELDS:
            is_data = name in DATA_FIELDS
            require(
                hasattr(self._d, name) if is_data else name in self._varied,
                f"a term uses {name}, which MuJoCo Warp does not have for each world",
            )
            own, like = (self._d, self._shapes) if is_data else (self._m, self.model)
            self._fields[name] = self._view(getattr(own, name)).view(
                self.count, *np.shape(getattr(like, name))
            )
        return self._fields.get(name)

    def upload(self, array: Array) -> Tensor:
        return torch.tensor(array, dtype=torch.float32 if array.dtype.kind == "f" else None).to(self.device)

    def download(self, array: Tensor) -> Array:
        return array.numpy(force=True)

    def rows(self, mask: Tensor) -> Rows:
        return mask

    def take(self, array: Tensor, rows: Rows) -> Tensor:
        return array.clone()

    def put(self, array: Tensor, rows: Rows, values: Any) -> None:
        if rows is ALL:
            array.copy_(values)
        elif isinstance(values, Tensor):
            array.copy_(torch.where(rows.view(-1, *[1] * (array.ndim - 1)), values, array))
        else:
            array.masked_fill_(rows.view(-1, *[1] * (array.ndim - 1)), values)

    def step(self, substeps: int) -> Tensor:
        def work() -> None:
            for _ in range(substeps):
                mjw.step(self._m, self._d)
            if self._reads_contact_forces:
                mjw.rne_postconstraint(self._m, self._d)

        self._overflow.zero_()
        self._run("step", work)
        speeds = self.field("qvel")
        assert speeds is not None
        return ~(speeds.abs() < DIVERGED_SPEED).all(1) | (self._overflow & _FAULTS).bool()

    def reset(self, rows: Rows) -> None:
        self._mask.copy_(rows)
        self._run("reset", lambda: mjw.reset_data(self._m, self._d, self._resetting))
        if (forces := self._fields.get("cfrc_ext")) is not None:
            self.put(forces, rows, 0.0)

    def _derived(self) -> dict[str, Tensor]:
        """Return a copy of each computed field that is in use. Warp's calls compute them in every world."""
        names = self._fields.keys() & DATA_FIELDS - STATE_FIELDS
        return {name: self._fields[name].clone() for name in names}

    def forward(self, rows: Rows) -> None:
        before = self._derived()
        self._run("forward", lambda: mjw.forward(self._m, self._d))
        for name, values in before.items():  # as on C MuJoCo, only a step gives contact forces
            self.put(self._fields[name], ALL if name == "cfrc_ext" else ~rows, values)

    def cast_rays(
        self, rows: Rows, origins: Tensor, directions: Tensor, groups: Sequence[int], ignored: int
    ) -> Tensor:
        count = origins.shape[1]
        name = f"{count} rays at {groups} but {ignored}"
        if name not in self._rays:
            with self._scope():
                kinds = (wp.vec3, wp.vec3, float, int, wp.vec3)
                buffers = [wp.zeros((self.count, count), dtype=kind) for kind in kinds]
                self._rays[name] = [wp.full(count, ignored, dtype=int), *buffers]
        excluded, starts, ways, distances, *unread = self._rays[name]
        self._view(starts).copy_(origins)
        self._view(ways).copy_(directions)

        def work() -> None:
            included = _GROUPS(*(float(group in groups) for group in range(mujoco.mjNGROUP)))
            mjw.kinematics(self._m, self._d)
            mjw.rays(self._m, self._d, starts, ways, included, True, excluded, distances, *unread)

        before = self._derived()
        self._run(name, work)
        for field, values in before.items():
            self._fields[field].copy_(values)
        return self._view(distances).clone()

    def set_const(self) -> None:
        with self._scope():
            mjw.set_const(self._m, self._d)

    def get_state(self) -> Array:
        with self._scope():
            mjw.get_state(self._m, self._d, self._state, _STATE)
        return self.download(self._view(self._state)).astype(np.float64)

    def set_state(self, state: Array) -> None:
        self._view(self._state).copy_(self.upload(state))
        with self._scope():
            mjw.set_state(self._m, self._d, self._state, _STATE)


class _ModelOnDevice:
    """An MjModel whose arrays of floats are tensors, so that a term can mix them with the worlds' values."""

    def __init__(self, physics: WarpPhysics) -> None:
        self._physics = physics

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._physics.model, name)
        is_floats = isinstance(value, np.ndarray) and value.dtype.kind == "f"
        return vars(self).setdefault(name, self._physics.upload(value) if is_floats else value)


def _uploaded(value: Any, physics: WarpPhysics) -> Any:
    """Return an array of numbers as a tensor, also within a named tuple."""
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(_uploaded(each, physics) for each in value)
    return physics.upload(value) if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" else value


class WarpEnvs(TensorEnv):
    """A task's worlds on MuJoCo Warp."""

    def __init__(
        self, task: MujocoTask, spec: EnvSpec, num_envs: int, device: str, varied: Collection[str]
    ) -> None:
        self.spec = spec
        self.num_envs = num_envs
        self.device = torch.device(device)
        physics, task = WarpPhysics(task, num_envs, self.device, varied), copy.copy(task)
        vars(task).update({name: _uploaded(x, physics) for name, x in vars(task).items()})
        task.model = _ModelOnDevice(physics)
        self.runner = TaskRunner(task, physics, spec.action_size)
        self.backend = physics.description

    def reset_tensors(self, seed: int) -> Tensor:
        return torch.as_tensor(self.runner.reset(seed))

    def step_tensors(self, action: Tensor) -> TensorStep:
        results, numbers = self.runner.step(action)
        return TensorStep(*results, numbers)

    def set_progress(self, share: float) -> None:
        self.runner.set_progress(share)

    def state_dict(self) -> list[dict[str, Any]]:
        self.runner.report_divergence()
        return self.runner.state_dict()

    def load_state_dict(self, state: list[dict[str, Any]]) -> bool:
        return self.runner.load_state_dict(state)

    def close(self) -> None:
        self.runner.report_divergence()
