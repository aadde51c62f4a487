<!-- Strider, rollforge's own biped: 13 kg and 0.95 m, with a torque motor on each of its fourteen joints. -->
<mujoco model="strider">
  <compiler angle="radian"/>
  <default>
    <joint axis="0 1 0" damping="0.1" armature="0.01" frictionloss="0.05"/>
    <geom type="capsule" conaffinity="0" rgba="0.16 0.55 0.75 1"/>
    <motor ctrlrange="-30 30"/>
    <default class="yaw"><joint axis="0 0 1" range="-0.8 0.8"/></default>
    <default class="roll"><joint axis="1 0 0"/></default>
    <default class="motor"><geom type="sphere" rgba="0.2 0.22 0.26 1"/></default>
    <default class="thigh"><geom fromto="0 0 0 0 0 -0.22" size="0.03" mass="0.6"/></default>
    <default class="shin"><geom fromto="0 0 0 0 0 -0.22" size="0.02" mass="0.35" rgba="0.85 0.86 0.88 1"/></default>
    <default class="sole"><geom type="box" pos="0.02 0 -0.028" size="0.085 0.035 0.012" mass="0.2" rgba="0.1 0.1 0.12 1"/></default>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 0.05" conaffinity="1" rgba="0.7 0.7 0.7 1"/>
    <body name="trunk" pos="0 0 0.52">
      <freejoint/>
      <geom fromto="0 -0.05 0.02 0 0.05 0.02" size="0.05" mass="1.5" rgba="0.85 0.86 0.88 1"/>
      <geom type="box" pos="0.01 0 0.18" size="0.055 0.11 0.11" mass="4.2"/>
      <geom class="motor" pos="0.015 0 0.36" size="0.065" mass="0.5"/>
      <body name="left_hip" pos="0 0.075 -0.04">
        <joint name="left_hip_yaw" class="yaw"/>
        <joint name="left_hip_roll" class="roll" range="-0.6 0.6"/>
        <joint name="left_hip_pitch" range="-1.8 1"/>
        <geom class="motor" size="0.042" mass="1"/>
        <geom class="thigh"/>
        <body name="left_shin" pos="0 0 -0.22">
          <joint name="left_knee" range="0 2.3"/>
          <geom class="motor" size="0.034" mass="0.4"/>
          <geom class="shin"/>
          <body name="left_foot" pos="0 0 -0.22">
            <joint name="left_ankle_pitch" range="-0.9 0.7"/>
            <joint name="left_ankle_roll" class="roll" range="-0.4 0.4"/>
            <geom class="motor" size="0.024" mass="0.15"/>
            <geom name="left_sole" class="sole"/>
          </body>
        </body>
      </body>
      <body name="left_arm" pos="0 0.15 0.25">
        <joint name="left_shoulder" range="-2 2"/>
        <geom class="motor" size="0.034" mass="0.3"/>
        <geom fromto="0 0 0 -0.02 0 -0.16" size="0.022" mass="0.25"/>
        <geom fromto="-0.02 0 -0.16 0.08 0 -0.27" size="0.017" mass="0.15" rgba="0.85 0.86 0.88 1"/>
      </body>
      <body name="right_hip" pos="0 -0.075 -0.04">
        <joint name="right_hip_yaw" class="yaw"/>
        <joint name="right_hip_roll" class="roll" range="-0.6 0.6"/>
        <joint name="right_hip_pitch" range="-1.8 1"/>
        <geom class="motor" size="0.042" mass="1"/>
        <geom class="thigh"/>
        <body name="right_shin" pos="0 0 -0.22">
          <joint name="right_knee" range="0 2.3"/>
          <geom class="motor" size="0.034" mass="0.4"/>
          <geom class="shin"/>
          <body name="right_foot" pos="0 0 -0.22">
            <joint name="right_ankle_pitch" range="-0.9 0.7"/>
            <joint name="right_ankle_roll" class="roll" range="-0.4 0.4"/>
            <geom class="motor" size="0.024" mass="0.15"/>
            <geom name="right_sole" class="sole"/>
          </body>
        </body>
      </body>
      <body name="right_arm" pos="0 -0.15 0.25">
        <joint name="right_shoulder" range="-2 2"/>
        <geom class="motor" size="0.034" mass="0.3"/>
        <geom fromto="0 0 0 -0.02 0 -0.16" size="0.022" mass="0.25"/>
        <geom fromto="-0.02 0 -0.16 0.08 0 -0.27" size="0.017" mass="0.15" rgba="0.85 0.86 0.88 1"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor name="left_hip_yaw" joint="left_hip_yaw"/>
    <motor name="left_hip_roll" joint="left_hip_roll"/>
    <motor name="left_hip_pitch" joint="left_hip_pitch"/>
    <motor name="left_knee" joint="left_knee" ctrlrange="-45 45"/>
    <motor name="left_ankle_pitch" joint="left_ankle_pitch" ctrlrange="-20 20"/>
    <motor name="left_ankle_roll" joint="left_ankle_roll" ctrlrange="-12 12"/>
    <motor name="left_shoulder" joint="left_shoulder" ctrlrange="-12 12"/>
    <motor name="right_hip_yaw" joint="right_hip_yaw"/>
    <motor name="right_hip_roll" joint="right_hip_roll"/>
    <motor name="right_hip_pitch" joint="right_hip_pitch"/>
    <motor name="right_knee" joint="right_knee" ctrlrange="-45 45"/>
    <motor name="right_ankle_pitch" joint="right_ankle_pitch" ctrlrange="-20 20"/>
    <motor name="right_ankle_roll" joint="right_ankle_roll" ctrlrange="-12 12"/>
    <motor name="right_shoulder" joint="right_shoulder" ctrlrange="-12 12"/>
  </actuator>
</mujoco>
