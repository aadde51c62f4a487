<!-- An arm of five position servos with a parallel gripper, and a cube. The hand's frame starts as the world's. -->
<mujoco model="lift">
  <option timestep="0.01" integrator="implicitfast" cone="elliptic" impratio="10"/>
  <default>
    <joint axis="0 1 0" range="-100 100" armature="0.05"/>
    <position kp="300" kv="15" forcerange="-15 15"/>
    <default class="link">
      <geom type="capsule" contype="0" conaffinity="0" density="500" rgba="0.93 0.5 0.16 1"/>
    </default>
    <default class="finger">
      <joint type="slide" range="0 0.045" armature="0.3"/>
      <geom type="box" size="0.015 0.006 0.03" conaffinity="0" friction="1.5" rgba="0.2 0.22 0.26 1"/>
      <position kp="500" kv="25" forcerange="-10 10"/>
    </default>
  </default>
  <worldbody>
    <light pos="0.5 -0.5 2" dir="-0.2 0.2 -1"/>
    <camera pos="1 -0.7 0.55" xyaxes="1 1.1 0 -0.26 0.24 1"/>
    <geom type="plane" size="1 1 0.1" rgba="0.7 0.72 0.75 1"/>
    <body name="turret" childclass="link" gravcomp="1">
      <joint name="turn" axis="0 0 1"/>
      <geom type="cylinder" fromto="0 0 0 0 0 0.15" size="0.05" rgba="0.2 0.22 0.26 1"/>
      <body name="upper_arm" pos="0 0 0.15" gravcomp="1">
        <joint name="shoulder"/>
        <geom fromto="0 0 0 0.12 0 0.22" size="0.03"/>
        <body name="forearm" pos="0.12 0 0.22" gravcomp="1">
          <joint name="elbow"/>
          <geom fromto="0 0 0 0.23 0 -0.14" size="0.025"/>
          <body name="hand" pos="0.23 0 -0.14" gravcomp="1">
            <joint name="wrist"/>
            <joint name="twist" axis="0 0 1"/>
            <geom fromto="0 0 0 0 0 -0.05" size="0.02"/>
            <geom type="box" pos="0 0 -0.06" size="0.02 0.06 0.01"/>
            <site name="grip" pos="0 0 -0.115" size="0.003"/>
            <body name="left" pos="0 0.006 -0.1" childclass="finger" gravcomp="1">
              <joint name="left" axis="0 1 0"/>
              <geom/>
            </body>
            <body name="right" pos="0 -0.006 -0.1" childclass="finger" gravcomp="1">
              <joint name="right" axis="0 -1 0"/>
              <geom/>
            </body>
          </body>
        </body>
      </body>
    </body>
    <body name="cube" pos="0.35 0 0.02">
      <freejoint name="cube"/>
      <geom type="box" size="0.02 0.02 0.02" mass="0.08" rgba="0.2 0.6 0.9 1"/>
    </body>
  </worldbody>
  <actuator>
    <position name="turn" joint="turn"/>
    <position name="shoulder" joint="shoulder"/>
    <position name="elbow" joint="elbow"/>
    <position name="wrist" joint="wrist"/>
    <position name="twist" joint="twist"/>
    <position name="left" joint="left" class="finger"/>
    <position name="right" joint="right" class="finger"/>
  </actuator>
</mujoco>
