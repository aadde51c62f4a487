<!-- An arm of four position servos, and a target that the task moves. -->
<mujoco model="arm">
  <option timestep="0.01" integrator="implicitfast"/>
  <default>
    <joint axis="0 1 0" range="-110 110" armature="0.02"/>
    <geom type="capsule" contype="0" conaffinity="0" rgba="0.93 0.5 0.16 1"/>
    <position kp="60" kv="6" forcerange="-25 25" inheritrange="1"/>
  </default>
  <worldbody>
    <light pos="0.5 -0.5 2" dir="-0.2 0.2 -1"/>
    <camera pos="1.2 -1.2 0.9" xyaxes="1 1.1 0 -0.24 0.22 1"/>
    <geom type="plane" size="1 1 0.1" rgba="0.7 0.72 0.75 1"/>
    <body name="turret">
      <joint name="turn" axis="0 0 1"/>
      <geom type="cylinder" fromto="0 0 0 0 0 0.15" size="0.05" rgba="0.2 0.22 0.26 1"/>
      <body name="upper_arm" pos="0 0 0.15">
        <joint name="shoulder" range="-30 90"/>
        <geom fromto="0 0 0 0 0 0.3" size="0.03"/>
        <body name="forearm" pos="0 0 0.3">
          <joint name="elbow" range="-90 60"/>
          <geom fromto="0 0 0 0.25 0 0" size="0.025"/>
          <body name="hand" pos="0.25 0 0">
            <joint name="wrist"/>
            <geom fromto="0 0 0 0.1 0 0" size="0.018" rgba="0.85 0.86 0.88 1"/>
            <site name="tip" pos="0.1 0 0"/>
          </body>
        </body>
      </body>
    </body>
    <body name="target" mocap="true">
      <geom type="sphere" size="0.03" rgba="0.2 0.8 0.3 0.6"/>
    </body>
  </worldbody>
  <actuator>
    <position name="turn" joint="turn"/>
    <position name="shoulder" joint="shoulder"/>
    <position name="elbow" joint="elbow"/>
    <position name="wrist" joint="wrist"/>
  </actuator>
</mujoco>
