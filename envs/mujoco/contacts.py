"""Contacts between named bodies or geoms, read through MuJoCo's contact sensors on either back end."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import mujoco

from rollforge.envs.base import EnvError

_FOUND_AND_FORCE = 0b11
_NET_FORCE = 3


class Contact(NamedTuple):
    """All contacts between two things, in each of `B` worlds."""

    touching: Any
    """[B], whether there is any."""
    force: Any
    """[B, 3], the net force that the second exerts on the first, in the world's frame."""


def _sensor_name(first: str, second: str) -> str:
    return f"contact of {first} with {second}"


def _kind_of(spec: Any, name: str) -> Any:
    if spec.geom(name) is not None:
        return mujoco.mjtObj.mjOBJ_GEOM
    if spec.body(name) is None:
        raise EnvError(f"contacts names {name!r}, which is none of the model's geoms or bodies")
    return mujoco.mjtObj.mjOBJ_BODY


def add_contact_sensors(spec: Any, pairs: Iterable[tuple[str, str]]) -> None:
    for first, second in pairs:
        spec.add_sensor(
            name=_sensor_name(first, second),
            type=mujoco.mjtSensor.mjSENS_CONTACT,
            objtype=_kind_of(spec, first),
            objname=first,
            reftype=_kind_of(spec, second),
            refname=second,
            intprm=[_FOUND_AND_FORCE, _NET_FORCE, 1],
        )


def read_contact(model: Any, sensordata: Any, first: str, second: str) -> Contact:
    """Return a declared pair's contact, in either order. A sensor has the force on its second object."""
    for names, sign in (((first, second), -1.0), ((second, first), 1.0)):
        sensor = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_SENSOR, _sensor_name(*names))
        if sensor >= 0:
            start = int(model.sensor_adr[sensor])
            return Contact(sensordata[:, start] > 0, sign * sensordata[:, start + 1 : start + 4])
    raise EnvError(
        f"pass contacts=[({first!r}, {second!r})] to MujocoTask's constructor, to read that contact"
    )
