"""A Shadow Hand, palm up, that must turn an object to a goal about z. `B` envs."""

import importlib.util
import itertools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer
from mujoco.batch import Batch, SimulationError
from trimesh.transformations import quaternion_matrix

from rollforge.envs.base import Array, EnvError
from rollforge.envs.mujoco.log import quiet_mujoco
from rollforge.envs.mujoco.rendering import choose_opengl
from rollforge.envs.tasks.dexterous.objects import ObjectSet
from rollforge.envs.tasks.dexterous.rotation import RotationEnvs, RotationTask, yaw_quaternion


def scene_path() -> Path:
    package = importlib.util.find_spec("gymnasium_robotics")  # only its files are used
    if not (package and package.origin):
        raise EnvError("the hand needs an extra: in the checkout, run pip install '.[hand]'")
    return Path(package.origin).parent / "envs" / "assets" / "hand" / "manipulate_block.xml"


def compile_hand(objects: ObjectSet, index: int, visual: bool = False, hull: int = -1) -> mujoco.MjModel:
    """Return a model whose last joint is the object's. If `visual`, a ghost that shows the goal follows.

    With `hull`, the object collides as a hull of at most that many vertices.
    """
    name, mesh = objects.names[index], objects.meshes[index]
    with quiet_mujoco():
        scene = mujoco.MjSpec.from_file(str(scene_path()))
        scene.delete(scene.geom("object_hidden"))
        scene.compiler.discardvisual = not visual
        if not visual:
            scene.delete(scene.body("target"))
        if name != "block" or not objects.built_in:  # the scene's own object is that block
            scene.add_mesh(
                name="object", uservert=mesh.vertices.ravel(), userface=mesh.faces.ravel(), maxhullvert=hull
            )
            for geom_name, opacity in (("object", 1.0), ("target", 0.5))[: 1 + visual]:
                geom = scene.geom(geom_name)
                geom.type, geom.meshname = mujoco.mjtGeom.mjGEOM_MESH, "object"
                geom.material, geom.rgba = "", (0.9, 0.4, 0.1, opacity)
        try:
            return scene.compile()
        except ValueError as error:
            cause = " ".join(str(error).split())
            raise EnvError(f"MuJoCo cannot use {name}, of the {objects.origin}: mend it ({cause})") from error


def compile_fast_hand(objects: ObjectSet, index: int) -> mujoco.MjModel:
    """Return a model with five times the time step and a coarser hull, but the object's own inertia."""
    exact, model = compile_hand(objects, index), compile_hand(objects, index, hull=64)
    for name in ("mass", "inertia", "ipos", "iquat"):
        getattr(model, f"body_{name}")[:] = getattr(exact, f"body_{name}")
    model.opt.timestep *= 5
    model.opt.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


STEP_SECONDS, SETTLING_STEPS = 0.04, 10
_JOINTS, _LOWEST_START, _TRIES = 24, 0.04, 20
_CAMERA = {"lookat": np.array([1.06, 0.9, 0.17]), "distance": 0.45, "azimuth": 90.0, "elevation": -45.0}
_DIVERGENCES = [
    getattr(mujoco.mjtWarning, f"mjWARN_BAD{name}").value for name in ("QPOS", "QVEL", "QACC", "CTRL")
]


class HandEnvs(RotationEnvs):
    """One batch of simulations per object, since a batch has one model. Threads do not change results."""

    observation_size, goal_size, action_size = 61, 7, 20

    def __init__(self, task: RotationTask, objects: Array, threads: int) -> None:
        super().__init__(task, objects, threads)
        threads = min(threads, self.num_envs)
        self.backend = f"batched MuJoCo, on {threads} thread{'s' * (threads > 1)}, with {task.objects.origin}"
        self._members = {index: np.flatnonzero(objects == index) for index in np.unique(objects).tolist()}
        compile_model = compile_fast_hand if task.settings.physics == "fast" else compile_hand
        for index in self._members.keys() - task.models.keys():
            task.models[index] = compile_model(task.objects, index)
        inner = -(-threads // len(self._members))
        self._batches = {
            index: Batch(task.models[index], len(ids), min(inner, len(ids)))
            for index, ids in self._members.items()
        }
        self._pool = ThreadPoolExecutor(min(threads, len(self._batches)))
        self._model = task.models[int(objects[0])]
        self._renderer: Any = None
        self.states, self._qpos, self._qvel = (self._by_env(name) for name in ("state", "qpos", "qvel"))

    def _by_env(self, field: str) -> list[Array]:
        rows = {index: iter(getattr(batch, field)) for index, batch in self._batches.items()}
        return [next(rows[index]) for index in self.objects.tolist()]

    def _simulate(self, chosen: Array, action: Array, steps: int) -> None:
        """Step the envs that a mask has chosen."""
        low, high = self._model.actuator_ctrlrange.T
        control = (high + low) / 2 + action * (high - low) / 2

        def run(index: int) -> None:
            batch, ids = self._batches[index], self._members[index]
            rows, name = np.flatnonzero(chosen[ids]), self.spec.tasks[index]
            if not len(rows):
                return
            batch.ctrl[rows] = control[ids[rows]]
            try:
                batch.step(rows, nstep=steps * round(STEP_SECONDS / self._model.opt.timestep))
            except SimulationError as error:
                raise EnvError(f"the simulation of {name} failed: {error}") from error
            if batch.warning[:, _DIVERGENCES, 1].any():  # MuJoCo has reset it without a word
                raise EnvError(f"the simulation of {name} diverged. Nothing was learned from it")

        with quiet_mujoco():
            list((self._pool.map if len(self._batches) > 1 else map)(run, self._batches))

    def place(self, ids: Array) -> None:
        waiting = np.isin(np.arange(self.num_envs), ids)
        for tries in itertools.count():
            if not waiting.any():
                break
            if tries == _TRIES:
                name = self.spec.tasks[self.objects[waiting][0]]
                raise EnvError(f"{name} fell from the hand at {_TRIES} starts in a row: leave it out")
            for index, members in self._members.items():
                if waiting[members].any():
                    rows = np.flatnonzero(waiting[members])
                    self._batches[index].reset(rows, stage=mujoco.mjtStage.mjSTAGE_NONE.value)
            for i in np.flatnonzero(waiting):
                self._qpos[i][-4:] = yaw_quaternion(self.generators[i].uniform(-np.pi, np.pi))
                self._qpos[i][-7:-4] += self.generators[i].normal(0, 0.005, 3)
            self._simulate(waiting, np.zeros((self.num_envs, self.action_size)), SETTLING_STEPS)
            waiting &= self.sense()[:, -5] <= _LOWEST_START
        for i in ids:
            self.goals[i, :3] = self._qpos[i][-7:-4]
            self.goals[i, 3:] = yaw_quaternion(self.generators[i].uniform(-np.pi, np.pi))

    def advance(self, action: Array) -> None:
        self._simulate(np.ones(self.num_envs, bool), action, 1)

    def sense(self) -> Array:
        """The joints' angles and speeds, then the object's velocity, position and orientation."""
        position = np.stack(self._qpos)
        return np.concatenate([position[:, :_JOINTS], np.stack(self._qvel), position[:, _JOINTS:]], axis=1)

    def ghost(self) -> Array:
        """Return the pose of the first env's object at its goal."""
        return np.asarray(self.goals[0])

    def render(self) -> Array:
        """Draw the hand, and beside it a ghost of the object at its goal."""
        if self._renderer is None:
            choose_opengl()
            model = compile_hand(self.task.objects, int(self.objects[0]), visual=True)
            self._renderer = MujocoRenderer(model, mujoco.MjData(model), _CAMERA, 320, 320)
        model, data, goal = self._renderer.model, self._renderer.data, self.ghost()
        data.qpos[:] = [*self._qpos[0], goal[0] + 0.15, *goal[1:]]
        mujoco.mj_kinematics(model, data)
        mujoco.mj_camlight(model, data)
        return np.asarray(self._renderer.render("rgb_array"))

    def close(self) -> None:
        self._pool.shutdown()
        if self._renderer:
            self._renderer.close()


class MeasuredHandEnvs(HandEnvs):
    """The observation begins with the object's size and inertia, which shows what knowing shape is worth."""

    observation_size = HandEnvs.observation_size + 13

    def __init__(self, task: RotationTask, objects: Array, threads: int) -> None:
        super().__init__(task, objects, threads)
        bodies = [task.models[index].body("object") for index in objects]
        sides = [task.objects.meshes[index].extents for index in objects]
        self._sizes = np.column_stack([sides, [body.mass for body in bodies]])
        axes = _matrices(np.array([body.iquat for body in bodies]))
        self._inertias = axes * np.array([body.inertia / body.mass for body in bodies])[:, None] @ axes.mT

    def sense(self) -> Array:
        """The inertia is for a unit of mass, in the world's frame and in square decimetres."""
        sensed = super().sense()
        turn = _matrices(sensed[:, -4:])
        inertias = (100 * turn @ self._inertias @ turn.mT).reshape(-1, 9)
        return np.concatenate([self._sizes, inertias, sensed], axis=1)


def _matrices(quaternions: Array) -> Array:
    return np.stack([quaternion_matrix(each)[:3, :3] for each in quaternions])
