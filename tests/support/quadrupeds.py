"""MJCF files of quadrupeds, written in the many ways in which people write them."""

import math
import random
from pathlib import Path

FEET = {
    "sphere": 'type="sphere" size="{r}"',
    "capsule": 'type="capsule" size="{r}" fromto="0 0 {long} 0 0 0"',
    "box": 'type="box" size="{r} {r} {r}"',
    "mesh": 'type="mesh" mesh="pad"',
}
ACTUATORS = {
    "motor": '<motor joint="{joint}" ctrlrange="-{torque} {torque}"/>',
    "geared": '<motor joint="{joint}" gear="-{torque}" ctrlrange="-1 1"/>',
    "position": '<position joint="{joint}" kp="{torque}" kv="{kv}" forcerange="-{torque} {torque}"/>',
    "filtered": '<general joint="{joint}" dyntype="filter" dynprm="0.01" forcerange="-{torque} {torque}"/>',
}
CORNERS = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
OCTAHEDRON = "v 1 0 0\nv -1 0 0\nv 0 1 0\nv 0 -1 0\nv 0 0 1\nv 0 0 -1\n"
OCTAHEDRON += "f 1 3 5\nf 3 2 5\nf 2 4 5\nf 4 1 5\nf 3 1 6\nf 2 3 6\nf 4 2 6\nf 1 4 6\n"


def write(
    folder,
    size=1.0,
    foot="sphere",
    actuator="motor",
    keyframe=True,
    floor=True,
    knee_range="-2.7 2.7",
    sideways=False,
    tail=False,
    ball=False,
    included=False,
    corners=CORNERS,
    torque=30.0,
    seed=0,
):
    """Write a robot of 10 kg times `size` cubed, whose legs and actuators come in an order set by `seed`.

    Leg `i` has the joints `j{i}a`, `j{i}b` and `j{i}c`, and ends in the body `pad{i}`. No geom has a name.
    """
    rng, link, mass, torque = random.Random(seed), 0.2 * size, size**3, torque * size**4
    order = rng.sample(range(len(corners)), len(corners))

    def vector(x, y, z):
        return f"{-y} {x} {z}" if sideways else f"{x} {y} {z}"

    def leg(i):
        rod = f'<geom type="capsule" size="{0.01 * size}" fromto="0 0 0 0 0 {-0.8 * link}"'
        rod += f' mass="{0.3 * mass}"/>'
        pad = FEET[foot].format(r=0.025 * size, long=0.1 * size)
        return f"""<body pos="{vector(0.18 * size * corners[i][0], 0.11 * size * corners[i][1], 0)}">
            <joint name="j{i}a" axis="{vector(1, 0, 0)}" range="-0.7 0.7"/>
            <joint name="j{i}b" axis="{vector(0, 1, 0)}"/>{rod}
            <body pos="0 0 {-link}"><joint name="j{i}c" axis="{vector(0, 1, 0)}" range="{knee_range}"/>{rod}
              <body name="pad{i}" pos="0 0 {-link}"><geom {pad} mass="{0.05 * mass}"/></body>
            </body></body>"""

    link_of_tail = f'<geom type="sphere" size="{0.02 * size}" pos="0 0 {0.1 * size}" mass="{0.1 * mass}"/>'
    extra = (
        f"""<body pos="0 0 {0.1 * size}"><joint name="t1" axis="1 0 0"/><joint name="t2" axis="0 1 0"/>
        {link_of_tail}</body>"""
        * tail
    )
    joints = [f"j{i}{part}" for i in order for part in "abc"] + ["t1", "t2"] * tail
    actuators = [
        ACTUATORS[actuator].format(joint=joint, torque=torque, kv=torque / 50)
        for joint in rng.sample(joints, len(joints))
    ]
    angles = "0 0.8 -1.6 " * len(corners) + "0 0" * tail
    key = f'<key name="crouched" qpos="{"1 0 1 1 0 0 0" * ball} 0 0 {link * math.sqrt(2)} 1 0 0 0 {angles}"/>'
    scenery = '<geom type="plane" size="5 5 1" pos="0 0 -0.5"/>' * floor
    scenery += '<body name="ball"><freejoint/><geom size="0.1"/></body><geom type="box" size="1 1 1"/>' * ball
    body = f"""<compiler angle="radian" meshdir="meshes"/>
        <default><joint damping="{0.5 * size**4.5}"/><geom conaffinity="0"/></default>
        <asset><mesh name="pad" file="pad.obj" scale="{f"{0.03 * size} " * 3}"/></asset>
        <worldbody>{scenery.replace("<geom", '<geom conaffinity="1"')}
          <body pos="0 0 {3 * link}"><freejoint/>
            <geom type="box" size="{0.12 * size} {0.12 * size} {0.04 * size}" mass="{7.4 * mass}"/>
            {"".join(map(leg, order))}{extra}
          </body></worldbody>
        <actuator>{"".join(actuators)}</actuator><keyframe>{key * keyframe}</keyframe>"""
    folder = Path(folder)
    (folder / "meshes").mkdir(parents=True, exist_ok=True)
    (folder / "meshes/pad.obj").write_text(OCTAHEDRON)
    if included:
        (folder / "part.xml").write_text(f"<mujoco>{body}</mujoco>")
        body = '<include file="part.xml"/>'
    (folder / "robot.xml").write_text(f"<mujoco>{body}</mujoco>")
    return folder / "robot.xml"


def write_urdf(folder):
    """Write a ROS package with a robot whose massless root holds its trunk, and whose feet are meshes."""

    def link(name, mass, shape, z=0):
        moments = " ".join(f'i{x}{x}="{0.003 * mass}"' for x in "xyz") + ' ixy="0" ixz="0" iyz="0"'
        return f"""<link name="{name}"><inertial><mass value="{mass}"/><inertia {moments}/></inertial>
            <visual><geometry><mesh filename="package://dog_description/meshes/skin.dae"/></geometry></visual>
            <collision><origin xyz="0 0 {z}"/><geometry>{shape}</geometry></collision></link>"""

    def joint(parent, child, place, axis="0 1 0", limits=(-1, 2), kind="revolute"):
        return f"""<joint name="{child}_joint" type="{kind}"><parent link="{parent}"/><child link="{child}"/>
            <origin xyz="{place}"/><axis xyz="{axis}"/>
            <limit lower="{limits[0]}" upper="{limits[1]}" effort="23" velocity="30"/></joint>"""

    ball = '<sphere radius="0.02"/>'
    pad = '<mesh filename="package://dog_description/meshes/pad.obj" scale="0.02 0.02 0.02"/>'
    parts = ['<link name="root"/>', link("trunk", 5, '<box size="0.3 0.1 0.1"/>')]
    parts.append(joint("root", "trunk", "0 0 0", kind="fixed"))
    for i, (x, y) in enumerate(CORNERS):
        parts += [link(f"hip{i}", 0.4, ball), link(f"thigh{i}", 0.5, ball), link(f"shin{i}", 0.2, pad, -0.2)]
        parts.append(joint("trunk", f"hip{i}", f"{0.2 * x} {0.1 * y} 0", "1 0 0", (-0.7, 0.7)))
        parts.append(joint(f"hip{i}", f"thigh{i}", "0 0 0"))
        parts.append(joint(f"thigh{i}", f"shin{i}", "0 0 -0.2", limits=(-2.6, -0.5)))
    for name in ("urdf", "meshes"):
        (folder / name).mkdir()
    (folder / "meshes/pad.obj").write_text(OCTAHEDRON)
    (folder / "urdf/dog.urdf").write_text(f'<robot name="dog">{"".join(parts)}</robot>')
    return folder / "urdf/dog.urdf"
