<!-- Terrier, rollforge's own quadruped: 11 kg, with a torque motor on each of its twelve joints. -->
<mujoco model="terrier">
  <compiler angle="radian"/>
  <default>
    <joint axis="0 1 0" damping="0.1" armature="0.01" frictionloss="0.05"/>
    <geom type="capsule" conaffinity="0" rgba="0.93 0.5 0.16 1"/>
    <motor ctrlrange="-20 20"/>
    <default class="roll"><joint axis="1 0 0" range="-0.8 0.8"/></default>
    <default class="pitch"><joint range="-1.2 2.8"/></default>
    <default class="knee"><joint range="-2.7 -0.4"/></default>
    <default class="motor"><geom type="cylinder" size="0.042" mass="0.55" rgba="0.2 0.22 0.26 1"/></default>
    <default class="thigh"><geom fromto="0 0 0 0 0 -0.2" size="0.02" mass="0.25"/></default>
    <default class="shin"><geom fromto="0 0 0 0 0 -0.2" size="0.011" mass="0.12" rgba="0.85 0.86 0.88 1"/></default>
    <default class="foot"><geom type="sphere" pos="0 0 -0.21" size="0.022" mass="0.04" rgba="0.1 0.1 0.12 1"/></default>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 0.05" conaffinity="1" rgba="0.7 0.7 0.7 1"/>
    <body name="trunk" pos="0 0 0.45">
      <freejoint/>
      <geom type="box" size="0.2 0.06 0.045" mass="4.6"/>
      <geom fromto="0.2 0 0.03 0.255 0 0.075" size="0.028" mass="0.1" rgba="0.2 0.22 0.26 1"/>
      <geom type="box" pos="0.28 0 0.095" size="0.05 0.04 0.028" mass="0.25"/>
      <geom fromto="-0.2 0 0.035 -0.26 0 0.11" size="0.008" mass="0.01" rgba="0.2 0.22 0.26 1"/>
      <body name="front_left_hip" pos="0.175 0.055 0">
        <joint name="front_left_roll" class="roll"/>
        <geom class="motor" fromto="0 0.01 0 0 0.05 0"/>
        <body name="front_left_thigh" pos="0 0.07 0">
          <joint name="front_left_pitch" class="pitch"/>
          <geom class="motor" fromto="0 -0.018 0 0 0.018 0"/>
          <geom class="thigh"/>
          <body name="front_left_shin" pos="0 0 -0.2">
            <joint name="front_left_knee" class="knee"/>
            <geom class="shin"/>
            <geom name="front_left_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="front_right_hip" pos="0.175 -0.055 0">
        <joint name="front_right_roll" class="roll"/>
        <geom class="motor" fromto="0 -0.01 0 0 -0.05 0"/>
        <body name="front_right_thigh" pos="0 -0.07 0">
          <joint name="front_right_pitch" class="pitch"/>
          <geom class="motor" fromto="0 -0.018 0 0 0.018 0"/>
          <geom class="thigh"/>
          <body name="front_right_shin" pos="0 0 -0.2">
            <joint name="front_right_knee" class="knee"/>
            <geom class="shin"/>
            <geom name="front_right_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="hind_left_hip" pos="-0.175 0.055 0">
        <joint name="hind_left_roll" class="roll"/>
        <geom class="motor" fromto="0 0.01 0 0 0.05 0"/>
        <body name="hind_left_thigh" pos="0 0.07 0">
          <joint name="hind_left_pitch" class="pitch"/>
          <geom class="motor" fromto="0 -0.018 0 0 0.018 0"/>
          <geom class="thigh"/>
          <body name="hind_left_shin" pos="0 0 -0.2">
            <joint name="hind_left_knee" class="knee"/>
            <geom class="shin"/>
            <geom name="hind_left_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="hind_right_hip" pos="-0.175 -0.055 0">
        <joint name="hind_right_roll" class="roll"/>
        <geom class="motor" fromto="0 -0.01 0 0 -0.05 0"/>
        <body name="hind_right_thigh" pos="0 -0.07 0">
          <joint name="hind_right_pitch" class="pitch"/>
          <geom class="motor" fromto="0 -0.018 0 0 0.018 0"/>
          <geom class="thigh"/>
          <body name="hind_right_shin" pos="0 0 -0.2">
            <joint name="hind_right_knee" class="knee"/>
            <geom class="shin"/>
            <geom name="hind_right_foot" class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor name="front_left_roll" joint="front_left_roll"/>
    <motor name="front_left_pitch" joint="front_left_pitch"/>
    <motor name="front_left_knee" joint="front_left_knee" ctrlrange="-30 30"/>
    <motor name="front_right_roll" joint="front_right_roll"/>
    <motor name="front_right_pitch" joint="front_right_pitch"/>
    <motor name="front_right_knee" joint="front_right_knee" ctrlrange="-30 30"/>
    <motor name="hind_left_roll" joint="hind_left_roll"/>
    <motor name="hind_left_pitch" joint="hind_left_pitch"/>
    <motor name="hind_left_knee" joint="hind_left_knee" ctrlrange="-30 30"/>
    <motor name="hind_right_roll" joint="hind_right_roll"/>
    <motor name="hind_right_pitch" joint="hind_right_pitch"/>
    <motor name="hind_right_knee" joint="hind_right_knee" ctrlrange="-30 30"/>
  </actuator>
  <keyframe>
    <key name="home" qpos="0 0 0.295 1 0 0 0  0 0.87 -1.69  0 0.87 -1.69  0 0.87 -1.69  0 0.87 -1.69"/>
  </keyframe>
</mujoco>
