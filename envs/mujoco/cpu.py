"""Tasks on `mujoco.batch`: C MuJoCo on a pool of threads, without Python for each world."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import DATA_FIELDS, MODEL_FIELDS, Batch, SimulationError

from rollforge.envs.base import Array, EnvError, EnvSpec, Step, VectorEnv
from rollforge.envs.errors import CAUGHT, blame
from rollforge.envs.mujoco.log import quiet_mujoco
from rollforge.envs.mujoco.physics import ALL, DIVERGED_SPEED, STATE_FIELDS, Rows
from rollforge.envs.mujoco.rendering import Camera
from rollforge.envs.mujoco.runner import TaskRunner
from rollforge.envs.mujoco.task import MujocoTask

_RESTARTS = slice(mujoco.mjtWarning.mjWARN_BADQPOS.value, mujoco.mjtWarning.mjWARN_BADQACC.value + 1)
"""The warnings with which MuJoCo puts a world back in its initial state."""
_NOT_COMPUTED = {
    "cfrc_ext": "set reads_contact_forces = True on the task",
    "cfrc_int": "add force and torque sensors to the model",
    "cacc": "add an accelerometer to the model",
    "subtree_linvel": "add a subtreelinvel sensor to the model",
    "subtree_angmom": "add a subtreeangmom sensor to the model",
}


@contextlib.contextmanager
def _simulating() -> Iterator[None]:
    try:
        with quiet_mujoco():
            yield
    except SimulationError as error:
        raise EnvError(" ".join(str(error).split())) from error


class BatchPhysics:
    """See `Physics`. Results do not depend on the thread count."""

    xp: Any = np
    device = "cpu"

    def __init__(self, task: MujocoTask, count: int, num_threads: int) -> None:
        self.model, self.count, threads = task.model, count, min(num_threads, count)
        self.description = f"batched MuJoCo, on {threads} thread{'s' * (threads > 1)}"
        # A batch does not compute contact forces. They come from each simulation's own MjData.
        persistent = (
            task.reads_contact_forces or self.model.opt.enableflags & mujoco.mjtEnableBit.mjENBL_SLEEP
        )
        self._batch = Batch(self.model, count, threads, bool(persistent))
        self.fields = {name: self._batch.bind(name) for name in STATE_FIELDS}
        self.restarts, self._scratch = self._batch.warning[:, _RESTARTS, 1], mujoco.MjData(self.model)
        if task.reads_contact_forces:
            self.fields["cfrc_ext"] = np.zeros((count, self.model.nbody, 6))

    def field(self, name: str) -> Array | None:
        if name not in self.fields and name in MODEL_FIELDS:
            self.fields[name] = self._batch.expand(name)
        elif name not in self.fields and name in DATA_FIELDS:
            if remedy := _NOT_COMPUTED.get(name):
                raise EnvError(f"a term reads {name}, which MuJoCo's step does not compute: {remedy}")
            self.fields[name] = self._batch.bind(name)
            self._batch.forward()  # it is empty until a call
        return self.fields.get(name)

    def varied_fields(self) -> list[str]:
        """Return the model's fields of which each world has its own values so far."""
        return [name for name in MODEL_FIELDS if self._batch.expanded(name) is not None]

    def upload(self, array: Array) -> Array:
        return array

    def download(self, array: Array) -> Array:
        return array

    def rows(self, mask: Array) -> Rows | None:
        ids = mask.nonzero()[0]
        return ids if len(ids) else None

    def take(self, array: Array, rows: Rows) -> Array:
        return array.copy() if rows is ALL else array.take(rows, axis=0)

    def put(self, array: Array, rows: Rows, values: Any) -> None:
        array[rows] = values

    def advance(self, substeps: int) -> None:
        """Step every world. Call it within `_simulating`."""
        self._batch.step(None, substeps)
        if (forces := self.fields.get("cfrc_ext")) is not None:
            for i in range(self.count):
                mujoco.mj_rnePostConstraint(self.model, self._batch.get_data(i, self._scratch))
                forces[i] = self._scratch.cfrc_ext

    def step(self, substeps: int) -> Array:
        with _simulating():
            self.advance(substeps)
        speeds = np.abs(self.fields["qvel"])
        if speeds.max() < DIVERGED_SPEED and not np.count_nonzero(self.restarts):
            return np.zeros(self.count, bool)
        return np.asarray(~(speeds.max(1) < DIVERGED_SPEED) | self.restarts.any(1))

    def reset(self, rows: Rows) -> None:
        self._batch.reset(rows, stage=mujoco.mjtStage.mjSTAGE_NONE.value)
        if "cfrc_ext" in self.fields:
            self.fields["cfrc_ext"][rows] = 0.0

    def forward(self, rows: Rows) -> None:
        with _simulating():
            self._batch.forward(rows)

    def cast_rays(
        self, rows: Rows, origins: Array, directions: Array, groups: Sequence[int], ignored: int
    ) -> Array:
        included = np.isin(np.arange(mujoco.mjNGROUP), groups)
        ids = None if rows is ALL else rows
        return np.asarray(self._batch.ray(origins, directions, included, bodyexclude=ignored, ids=ids)[0])

    def set_const(self) -> None:
        with _simulating():
            self._batch.set_const()

    def get_state(self) -> Array:
        return np.asarray(self._batch.state)

    def set_state(self, state: Array) -> None:
        self._batch.state[:] = state


class BatchedMujoco(VectorEnv):
    """A task's worlds on C MuJoCo."""

    def __init__(
        self, task: MujocoTask, spec: EnvSpec, num_envs: int, num_threads: int, keep_info: bool = False
    ) -> None:
        self._physics = physics = BatchPhysics(task, num_envs, num_threads)
        self._keep_info = keep_info
        self.spec = spec
        self.num_envs = num_envs
        self.backend = physics.description
        self.runner = TaskRunner(task, physics, spec.action_size)
        self.frame_rate = 1 / task.dt
        self._camera: Camera | None = None

    def reset(self, seed: int) -> Array:
        return np.asarray(self.runner.reset(seed))

    def step(self, action: Array) -> Step:
        try:
            results, numbers = self.runner.step(np.asarray(action, dtype=np.float32))
        except CAUGHT as error:
            raise blame(error, type(self.runner.task).__name__)  # noqa: B904
        self.runner.report_divergence()
        infos = None
        if self._keep_info:
            rows = zip(*(values.tolist() for values in numbers.values()), strict=True)
            infos = np.array([dict(zip(numbers, row, strict=True)) for row in rows])
        return Step(*results, numbers, infos=infos)

    def in_parts(self) -> Any:
        from rollforge.envs.mujoco.step_parts import TaskStepParts

        is_recorded = self.runner.task.records_terms and not self._keep_info
        return TaskStepParts(self.runner, self._physics, self._guard) if is_recorded else None

    @contextlib.contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            with _simulating():
                yield
        except CAUGHT as error:
            raise blame(error, type(self.runner.task).__name__)  # noqa: B904
        self.runner.report_divergence()

    def set_progress(self, share: float) -> None:
        self.runner.set_progress(share)

    def state_dict(self) -> list[dict[str, Any]]:
        return self.runner.state_dict()

    def load_state_dict(self, state: list[dict[str, Any]]) -> bool:
        return self.runner.load_state_dict(state)

    def render(self) -> Array:
        self._camera = self._camera or Camera(self.runner.task.filmed_model())
        w = self.runner.worlds
        return self._camera.picture(w.qpos[0], w.mocap_pos[0], w.mocap_quat[0])

    def close(self) -> None:
        if self._camera:
            self._camera.close()
        self._camera = None
