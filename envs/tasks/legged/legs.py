"""Finding a robot's legs from its shape alone, whatever their parts are called."""

from typing import Any, NamedTuple

import mujoco
import numpy as np

from rollforge.envs.base import Array
from rollforge.envs.mujoco.worlds import lineage
from rollforge.envs.tasks.legged.scene import Scene, counted, label

_NUMERALS = {2: "two", 4: "four"}
OTHER_KINDS = {2: "A robot on four legs needs ppo/quadruped", 4: "A robot on two legs needs ppo/biped"}


class Leg(NamedTuple):
    joints: list[int]
    """Its own actuated joints, from the hip down."""
    geoms: list[int]
    """Those that may be its foot."""
    body: int
    tip: Array
    """The leg's end, in the frame of `body`."""

    def end(self, data: Any) -> Array:
        return np.asarray(data.xpos[self.body] + data.xmat[self.body].reshape(3, 3) @ self.tip)

    def length(self, data: Any, joints: list[int] | None = None) -> float:
        """Return the length of the links from joint to joint, and on to the leg's end."""
        points = [*data.xanchor[joints or self.joints], self.end(data)]
        return float(np.linalg.norm(np.diff(points, axis=0), axis=1).sum())

    def reach(self, model: Any, data: Any, target: Array, frame: Array | None) -> None:
        """Move the joints, within their ranges, until the leg ends at `target` with its body in `frame`."""
        places, dofs = model.jnt_qposadr[self.joints], model.jnt_dofadr[self.joints]
        low, high = joint_ranges(model)[self.joints].T
        jacobian, length = np.zeros((6, model.nv)), self.length(data)
        weights = np.repeat([1 / length, 0.0 if frame is None else 0.3], 3)
        for _ in range(30):
            mujoco.mj_kinematics(model, data)
            mujoco.mj_comPos(model, data)
            mujoco.mj_jac(model, data, jacobian[:3], jacobian[3:], self.end(data), self.body)
            now = data.xmat[self.body].reshape(3, 3)
            turn = np.cross(now.T, (now if frame is None else frame).T).sum(0) / 2
            miss, slope = (
                weights * np.append(target - self.end(data), turn),
                weights[:, None] * jacobian[:, dofs],
            )
            step = np.linalg.solve(slope.T @ slope + 1e-3 * np.eye(len(dofs)), slope.T @ miss)
            data.qpos[places] = (data.qpos[places] + step.clip(-0.2, 0.2)).clip(low, high)
        mujoco.mj_kinematics(model, data)


def joint_ranges(model: Any) -> Array:
    """Return the lowest and the highest position of each joint, [njnt, 2]. It may be infinite."""
    return np.where(model.jnt_limited[:, None], model.jnt_range, [-np.inf, np.inf])


def actuated_joints(model: Any) -> dict[int, list[int]]:
    """Return the actuators of each hinge or slide joint that has any, in the order of the actuators."""
    found: dict[int, list[int]] = {}
    on_joints = (mujoco.mjtTrn.mjTRN_JOINT.value, mujoco.mjtTrn.mjTRN_JOINTINPARENT.value)
    for actuator, joint in enumerate(model.actuator_trnid[:, 0].tolist()):
        if (
            model.actuator_trntype[actuator] in on_joints
            and model.jnt_type[joint] >= mujoco.mjtJoint.mjJNT_SLIDE.value
        ):
            found.setdefault(joint, []).append(actuator)
    return found


def _solid_geoms(model: Any, bodies: list[int]) -> list[int]:
    solid = (model.geom_contype | model.geom_conaffinity) != 0
    solid[[*model.pair_geom1, *model.pair_geom2]] = True
    return list(np.flatnonzero(solid & np.isin(model.geom_bodyid, bodies)).tolist())


def _below(model: Any, body: int) -> list[int]:
    return [each for each in range(model.nbody) if body in lineage(model, each)]


def _tip(model: Any, data: Any, geoms: list[int], joint: int) -> tuple[int, Array]:
    """Return the centre of the geoms' end that is farthest from a joint, in the frame of its body."""
    ends = []
    for geom in geoms:
        center, half = model.geom_aabb[geom].reshape(2, 3)
        along = np.eye(3)[half.argmax()] * np.ptp(half)
        frame = data.geom_xmat[geom].reshape(3, 3)
        ends += [(geom, data.geom_xpos[geom] + frame @ (center + side * along)) for side in (1, -1)]
    geom, end = max(ends, key=lambda each: np.linalg.norm(each[1] - data.xanchor[joint]))
    body = int(model.geom_bodyid[geom])
    return body, data.xmat[body].reshape(3, 3).T @ (end - data.xpos[body])


def _limbs(scene: Scene, data: Any, ends: list[tuple[int, list[int]]]) -> list[Leg]:
    """Return those of the chains to some bodies that have two actuated joints of their own."""
    model, actuated = scene.model, actuated_joints(scene.model)
    chains = [
        [j for j in sorted(actuated) if model.jnt_bodyid[j] in lineage(model, body)] for body, _ in ends
    ]
    limbs = []
    for chain, (body, geoms) in zip(chains, ends, strict=True):
        own = [joint for joint in chain if sum(joint in other for other in chains) == 1]
        if len(own) >= 2:
            tip = _tip(model, data, geoms, own[-1]) if geoms else (body, np.zeros(3))
            limbs.append(Leg(own, geoms, *tip))
    return limbs


def _named_feet(scene: Scene, names: Any, count: int) -> list[tuple[int, list[int]]]:
    model, ends = scene.model, []
    scene.require(
        isinstance(names, list | tuple) and len({*map(str, names)}) == len(names) == count,
        f"feet must be a list of {_NUMERALS[count]} geoms or bodies, but is {names!r}",
    )
    for name in map(str, names):
        geom, body = (
            mujoco.mj_name2id(model, kind, name)
            for kind in (mujoco.mjtObj.mjOBJ_GEOM, mujoco.mjtObj.mjOBJ_BODY)
        )
        scene.require(max(geom, body) >= 0, f"feet names {name!r}, which is none of its geoms or bodies")
        ends.append(
            (model.geom_bodyid[geom], [geom])
            if geom >= 0
            else (body, _solid_geoms(model, _below(model, body)))
        )
    return ends


def find_legs(scene: Scene, feet: Any, count: int) -> list[Leg]:
    """Return the legs that end in `feet`, or else the `count` limbs that reach lowest."""
    model, data, actuated = scene.model, mujoco.MjData(scene.model), actuated_joints(scene.model)
    scene.require(actuated, "no joint has an actuator. Add a <motor> or a <position> for each joint of a leg")
    mujoco.mj_kinematics(model, data)
    driven = set(model.jnt_bodyid[list(actuated)].tolist())
    last = [body for body in sorted(driven) if driven.isdisjoint(_below(model, body)[1:])]
    ends = [(body, _solid_geoms(model, _below(model, body))) for body in last]
    limbs = _limbs(scene, data, ends if feet is None else _named_feet(scene, feet, count))
    found = f"it has {counted(len(limbs), 'limb')} with two or more actuated joints"
    numeral, other_kind = _NUMERALS.get(count, count), OTHER_KINDS.get(count, "")
    scene.require(len(limbs) >= count, f"{found}, and {numeral} are needed. {other_kind}")
    if len(limbs) > count:  # such as an arm, a neck or a tail
        for qpos in (*scene.keyframes.values(), model.qpos0):
            data.qpos = qpos
            mujoco.mj_kinematics(model, data)
            limbs.sort(key=lambda limb: limb.end(data)[2])
            leg, other = limbs[count - 1 : count + 1]
            if is_clear := other.end(data)[2] - leg.end(data)[2] > 0.2 * leg.length(data):
                break
        scene.require(
            is_clear,
            f"{found}, and over {numeral} are as low as legs. If {numeral} are its legs, set feet. "
            f"{other_kind}",
        )
    for leg in limbs[:count]:
        name = label(model.body(leg.body))
        scene.require(
            leg.geoms, f"the end of a leg, the body {name}, has no geom that collides. Give it a foot"
        )
    return sorted(limbs[:count], key=lambda leg: leg.joints)
