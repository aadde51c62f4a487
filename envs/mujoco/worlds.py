"""What a task's terms read and write. `B` is the number of worlds."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rollforge.common.errors import require
from rollforge.envs.base import EnvError
from rollforge.envs.mujoco.physics import ALL, STATE_FIELDS, Physics, Rows

if TYPE_CHECKING:
    from rollforge.envs.mujoco.contacts import Contact
    from rollforge.envs.mujoco.streams import Streams

_STORED = ("physics", "generator", "seed")
"""What a checkpoint has beside the variables."""
_ADDRESSES = {"qpos": "qposadr", "qvel": "dofadr", "data": "adr"}


class Worlds:
    """A batch of simulations, with the field names of MjData and MjModel and a batch axis first.

    Any other attribute that a term sets is a variable, [B, ...]. Variables are part of a checkpoint, and
    start each episode at 0. `action`, `previous_action` and `steps` always exist.
    """

    xp: Any
    """NumPy, or its counterpart for PyTorch under MuJoCo Warp."""
    count: int
    run_progress: Any
    """The share of the run's budget that is spent, as an array of no axes. In evaluation it is 1."""
    _physics: Physics
    _streams: "Streams"
    _rows: Rows
    _whole: "Worlds | None"
    _variables: dict[str, None]
    _follows_state: bool
    _moving_dofs: dict[int, Any]

    def __init__(
        self,
        physics: Physics,
        streams: "Streams",
        run_progress: Any,
        rows: Rows = ALL,
        whole: "Worlds | None" = None,
    ) -> None:
        count = physics.count if whole is None else len(physics.take(whole.steps, rows))
        vars(self).update(xp=physics.xp, count=count, _physics=physics, _streams=streams, _rows=rows)
        vars(self).update(_whole=whole, _variables=whole._variables if whole else {}, _follows_state=False)
        vars(self).update(run_progress=run_progress, _moving_dofs=whole._moving_dofs if whole else {})

    def __getattr__(self, name: str) -> Any:
        if self._follows_state and _is_derived(self, name):  # never kept, since the next line may change it
            _catch_up(self)
            return self._physics.take(getattr(self._whole, name), self._rows)
        if self._whole:
            values = self._physics.take(getattr(self._whole, name), self._rows)
        elif (values := self._physics.field(name)) is None:
            raise AttributeError(f"{name} is neither a field of MuJoCo nor a variable that a term has set")
        vars(self)[name] = values
        return values

    def __setattr__(self, name: str, values: Any) -> None:
        if name in self._variables and getattr(values, "ndim", False):
            self.__dict__[name] = self.xp.asarray(values, copy=True)
        elif name in STATE_FIELDS:
            getattr(self, name)[...] = values
        elif name not in self._variables and self._physics.field(name) is not None:
            if not hasattr(self._physics.model, name):
                raise EnvError(f"MuJoCo computes {name}, so a term cannot set it")
            getattr(self, name)[...] = values
        elif not getattr(values, "ndim", 0):
            like = getattr(self, name) if name in self._variables else self.zeros()
            self._keep(name, self.xp.full_like(like, values))
        else:
            self._keep(name, self.xp.asarray(values, copy=True))

    def _keep(self, name: str, values: Any) -> None:
        if name not in self._variables:
            if len(values) != self.count or hasattr(Worlds, name) or name in (*vars(self), *_STORED):
                raise EnvError(f"the variable {name} needs a row for each world, and a name that is free")
            shape, whole = (self._physics.count, *values.shape[1:]), self._whole or self
            vars(whole)[name] = self.xp.zeros(shape, dtype=values.dtype, device=self._physics.device)
            self._variables[name] = None
        vars(self)[name] = values

    def zeros(self, *shape: int) -> Any:
        """Return zeros, [B, *shape]."""
        return self.xp.zeros((self.count, *shape), device=self._physics.device)

    def uniform(self, low: Any, high: Any, *shape: int) -> Any:
        """Return random numbers between `low` and `high`, [B, *shape]."""
        drawn = self._streams.random(self._rows, math.prod(shape))
        return low + (high - low) * drawn.reshape(self.count, *shape)

    def normal(self, *shape: int) -> Any:
        """Return standard normal numbers, [B, *shape]."""
        return self._streams.normal(self._rows, math.prod(shape)).reshape(self.count, *shape)

    def body(self, name: str | int) -> Any:
        """Return one body's part of the fields, as MjData does: `w.body("hand").xpos` is [B, 3]."""
        return _Element(self, "body", name)

    def geom(self, name: str | int) -> Any:
        return _Element(self, "geom", name)

    def site(self, name: str | int) -> Any:
        return _Element(self, "site", name)

    def joint(self, name: str | int) -> Any:
        """It has `qpos` and `qvel`."""
        return _Element(self, "joint", name)

    def sensor(self, name: str | int) -> Any:
        """It has `data`."""
        return _Element(self, "sensor", name)

    def contact_between(self, first: str, second: str) -> "Contact":
        """Return whether two bodies or geoms of the task's `contacts` touch, and the force on the first."""
        from rollforge.envs.mujoco.contacts import read_contact

        return read_contact(self._physics.model, self.sensordata, first, second)

    def cast_rays(
        self,
        origins: Any,
        directions: Any,
        limit: float,
        groups: Sequence[int] = range(6),
        ignore: str | None = None,
    ) -> Any:
        """Return the distance along each ray to the first geom, [B, R], or `limit` if that is less.

        Args:
            origins: In the world's frame. It and `directions` broadcast to [B, R, 3].
            directions: In the world's frame, and of any length.
            limit: The range in metres.
            groups: The geom groups that rays can hit.
            ignore: A body whose own geoms they pass through.
        """
        xp = self.xp
        if self._follows_state:
            commit(self)
        directions = directions / xp.linalg.vector_norm(directions, axis=-1, keepdims=True)
        origins, directions, _ = xp.broadcast_arrays(origins, directions, self.zeros(1, 3))
        ignored = -1 if ignore is None else self.body(ignore).id
        distances = self._physics.cast_rays(self._rows, origins, directions, tuple(groups), ignored)
        return xp.where(distances < 0, limit, xp.clip(distances, None, limit))


def variables_of(worlds: Worlds) -> dict[str, Any]:
    """Return the variables of all worlds, and not of a draft."""
    return {name: vars(worlds)[name] for name in worlds._variables}


def model_fields_of(worlds: Worlds) -> list[str]:
    """Return the fields of the model that have been read or written through `worlds`."""
    return [
        name
        for name in vars(worlds)
        if name not in worlds._variables and hasattr(worlds._physics.model, name)
    ]


def reads_derived_fields(part: Worlds) -> bool:
    """Return whether a field that MuJoCo computes from the state has been read through a draft."""
    return any(_is_derived(part, name) for name in vars(part))


def touches_positions(part: Worlds) -> bool:
    """Return whether terms may have moved something through a draft."""
    return not vars(part).keys().isdisjoint(("qpos", "mocap_pos", "mocap_quat"))


def _is_derived(worlds: Worlds, name: str) -> bool:
    physics = worlds._physics
    if name in STATE_FIELDS or name in worlds._variables or hasattr(physics.model, name):
        return False
    return physics.field(name) is not None


def _catch_up(part: Worlds) -> None:
    """Compute the fields that follow from the state which terms have given a draft so far."""
    commit(part)
    part._physics.forward(part._rows)


def draft(whole: Worlds, rows: Rows, follows_state: bool = False) -> Worlds:
    """Return a copy of some worlds. What terms write to it takes effect with `commit`.

    With `follows_state`, a field that MuJoCo computes is brought up to date whenever it is read.
    """
    part = type(whole)(whole._physics, whole._streams, whole.run_progress, rows, whole)
    vars(part)["_follows_state"] = follows_state
    return part


def commit(part: Worlds) -> None:
    for name, values in vars(part).items():
        if name in STATE_FIELDS:
            part._physics.put(getattr(part._whole, name), part._rows, values)
        elif name in part._variables:
            part._physics.put(vars(part._whole)[name], part._rows, values)
        elif type(values) is np.ndarray and hasattr(part._physics.model, name):
            is_unchanged = np.array_equal(values, getattr(part._whole, name)[part._rows])
            require(is_unchanged, f"{name} is part of the model, so only a term.randomization can change it")


def lineage(model: Any, body: int) -> list[int]:
    """Return the bodies from the world's child down to `body`."""
    return [*lineage(model, int(model.body_parentid[body])), body] if body else []


class _Element:
    def __init__(self, worlds: Worlds, kind: str, name: str | int) -> None:
        try:
            vars(self).update(_worlds=worlds, _kind=kind, _view=getattr(worlds._physics.model, kind)(name))
        except (KeyError, IndexError) as error:
            raise EnvError(f"the model has no {kind} {name!r}: {error.args[0]}") from error

    @property
    def id(self) -> int:
        return int(self._view.id)

    @property
    def jacobian(self) -> Any:
        """[B, 6, nv], which takes `qvel` to its velocity and then its angular one, in the world's frame."""
        require(self._kind in ("body", "geom", "site"), f"a {self._kind} has no Jacobian")
        w, model = self._worlds, self._worlds._physics.model
        body = self.id if self._kind == "body" else int(self._view.bodyid[0])
        if body not in w._moving_dofs:
            w._moving_dofs[body] = w._physics.upload(1.0 * np.isin(model.dof_bodyid, lineage(model, body)))
        # MuJoCo has each degree of freedom's motion, turn first, about the centre of mass of its whole tree.
        motions = w.cdof * w._moving_dofs[body][:, None]
        lever = self.xpos - w.subtree_com[:, int(model.body_rootid[body])]
        turns = motions[..., :3]
        return w.xp.concat([motions[..., 3:] + w.xp.linalg.cross(turns, lever[:, None]), turns], axis=2).mT

    def __getattr__(self, name: str) -> Any:
        worlds, view = self._worlds, self._view
        if self._kind in ("joint", "sensor") and name in _ADDRESSES:
            start = int(getattr(view, _ADDRESSES[name])[0])
            size = (
                int(view.dim[0]) if name == "data" else len(view.qpos0 if name == "qpos" else view.armature)
            )
            return getattr(worlds, self._field(name))[:, start : start + size]
        return getattr(worlds, self._field(name))[:, view.id]

    def _field(self, name: str) -> str:
        if self._kind in ("joint", "sensor") and name in _ADDRESSES:
            return "sensordata" if name == "data" else name
        field = f"{self._kind}_{name}".replace("joint_", "jnt_")
        return name if self._kind == "body" and not hasattr(self._worlds._physics.model, field) else field

    def __setattr__(self, name: str, values: Any) -> None:
        if _is_derived(self._worlds, self._field(name)):
            raise EnvError(f"MuJoCo computes {self._field(name)}, so a term cannot set it")
        getattr(self, name)[...] = values
