"""Files of bipeds, written in the many ways in which people write them."""

import random
from pathlib import Path

import numpy as np

FACINGS = {"x": (1, 0), "-x": (-1, 0), "y": (0, 1), "-y": (0, -1)}
AXES = {"y": (0, 0, 1), "r": (1, 0, 0), "p": (0, 1, 0)}


def write(folder, size=1.0, hips="yrp", ankles="pr", facing="x", sole="box", bird=False, arms=True, seed=0):
    """Write a robot of about 30 kg times `size` cubed, with straight legs and no keyframe.

    `hips` and `ankles` give the joints' order by yaw, roll and pitch. `seed` orders the legs and actuators,
    and turns some axes round. Side `i` has the knee `k{i}` and ends in the body `f{i}`, and 0 is the left.
    """
    rng, (c, s), mass, joints = random.Random(seed), FACINGS[facing], size**3, []

    def vector(x, y, z, scale=size):
        return f"{scale * (c * x - s * y)} {scale * (s * x + c * y)} {scale * z}"

    def joint(name, axis, limits=(-60, 60)):
        joints.append(name)
        sign = rng.choice([1, -1])
        low, high = np.sort(sign * np.array(limits))
        return f'<joint name="{name}" axis="{vector(*AXES[axis], sign)}" range="{low} {high}"/>'

    def rod(kilograms, length=0.3):
        ends = f"0 0 0 {vector(0, 0, -0.8 * length)}"
        return f'<geom type="capsule" size="{0.03 * size}" fromto="{ends}" mass="{kilograms * mass}"/>'

    def foot():
        if sole == "box":
            half = " ".join(str(abs(float(x))) for x in vector(0.1, 0.04, 0.01).split())
            return f'<geom type="box" pos="{vector(0.03, 0, -0.04)}" size="{half}" mass="{0.6 * mass}"/>'
        corners = (vector(x, y, -0.04) for x in (-0.07, 0.13) for y in (-0.04, 0.04))
        return "".join(f'<geom pos="{x}" size="{0.01 * size}" mass="{0.15 * mass}"/>' for x in corners)

    def side(i):
        y, knee = 1 - 2 * i, (-130, 2) if bird else (-2, 130)
        leg = f"""<body pos="{vector(0, 0.1 * y, -0.1)}">{"".join(joint(f"h{i}{x}", x) for x in hips)}{rod(4)}
            <body pos="{vector(0, 0, -0.3)}">{joint(f"k{i}", "p", knee)}{rod(2)}
              <body name="f{i}" pos="{vector(0, 0, -0.3)}">
                {"".join(joint(f"a{i}{x}", x) for x in ankles)}{foot()}
            </body></body></body>"""
        if not arms:
            return leg
        return f"""{leg}<frame pos="{vector(0, 0.2 * y, 0)}"><body pos="{vector(0, 0, 0.35)}" euler="0 0 0">
            {joint(f"s{i}", "p")}{rod(1, 0.2)}
            <body name="hand{i}" pos="{vector(0, 0, -0.2)}">{joint(f"e{i}", "p")}{rod(0.5, 0.2)}
            </body></body></frame>"""

    limbs, torque = "".join(map(side, rng.sample([0, 1], 2))), 120 * size**4
    motors = "".join(
        f'<motor joint="{x}" ctrlrange="-{torque} {torque}"/>' for x in rng.sample(joints, len(joints))
    )
    text = f"""<mujoco><default><geom conaffinity="0"/><joint armature="{0.01 * size**5}"/></default>
        <worldbody><geom type="plane" size="0 0 1" conaffinity="1"/>
          <body pos="{vector(0, 0, 1)}"><freejoint/>
            <geom pos="{vector(0, 0, 0.15)}" size="{0.12 * size}" mass="{14 * mass}"/>{limbs}
          </body></worldbody>
        <actuator>{motors}</actuator>{'<sensor><jointpos joint="e0"/></sensor>' if arms else ""}</mujoco>"""
    Path(folder, "robot.xml").write_text(text)
    return Path(folder, "robot.xml")


def write_urdf(folder):
    """Write a robot with five joints in a leg, a waist, and no actuators or free joint."""
    parts = []

    def link(name, mass, shape='<sphere radius="0.03"/>', place="0 0 0"):
        moments = " ".join(f'i{x}{x}="{0.005 * mass}"' for x in "xyz") + ' ixy="0" ixz="0" iyz="0"'
        parts.append(f"""<link name="{name}"><inertial><mass value="{mass}"/><inertia {moments}/></inertial>
            <collision><origin xyz="{place}"/><geometry>{shape}</geometry></collision></link>""")

    def joint(parent, child, place, axis, low=-1):
        parts.append(f"""<joint name="{child}_joint" type="revolute"><parent link="{parent}"/>
            <child link="{child}"/><origin xyz="{place}"/><axis xyz="{axis}"/>
            <limit lower="{low}" upper="2" effort="80" velocity="30"/></joint>""")

    link("pelvis", 4), link("chest", 8), joint("pelvis", "chest", "0 0 0.25", "0 0 1")
    for side, y in (("l", 0.1), ("r", -0.1)):
        chain = ["pelvis", *(f"{side}{i}" for i in range(5))]
        places = [f"0 {y} -0.08", "0 0 -0.03", "0 0 -0.03", "0 0 -0.28", "0 0 -0.28"]
        for i, axis in enumerate(["0 0 1", "1 0 0", "0 1 0", "0 1 0", "0 1 0"]):
            link(chain[i + 1], 1, *(['<box size="0.2 0.05 0.02"/>', "0.03 0 -0.04"] if i == 4 else []))
            joint(chain[i], chain[i + 1], places[i], axis, 0 if i == 3 else -1)
    Path(folder, "walker.urdf").write_text(f'<robot name="walker">{"".join(parts)}</robot>')
    return Path(folder, "walker.urdf")
