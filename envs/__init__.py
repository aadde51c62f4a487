"""Vector envs behind one NumPy interface. Imports no torch, and of rollforge only its errors."""

import gymnasium as gym

ROTATION_ENV = "rollforge.envs.tasks.dexterous.single:RotationEnv"
TASK_ENV = "rollforge.envs.mujoco.single_world:TaskEnv"

gym.register("rollforge/PointMass-v0", "rollforge.envs.tasks.toy:PointMass", max_episode_steps=100)
gym.register("rollforge/Recall-v0", "rollforge.envs.tasks.toy:Recall")
gym.register("rollforge/Catch-v0", "rollforge.envs.tasks.toy:Catch")
gym.register("rollforge/BaitedCorridor-v0", "rollforge.envs.tasks.toy:BaitedCorridor", max_episode_steps=40)
gym.register("rollforge/Aim-v0", "rollforge.envs.tasks.toy:Aim")
gym.register("rollforge/Match-v0", "rollforge.envs.tasks.toy:Match", max_episode_steps=10)
gym.register("rollforge/TicTacToe-v0", "rollforge.envs.tasks.toy:TicTacToe")
gym.register("rollforge/PendulumAngle-v0", "rollforge.envs.tasks.toy:PendulumAngle", max_episode_steps=200)
gym.register("rollforge/Reach-v0", "rollforge.envs.tasks.toy:Reach", max_episode_steps=20)
gym.register("rollforge/Hand-v0", ROTATION_ENV, max_episode_steps=100, kwargs={"kind": "hand"})
gym.register(
    "rollforge/MeasuredHand-v0", ROTATION_ENV, max_episode_steps=100, kwargs={"kind": "measured hand"}
)
gym.register("rollforge/Bars-v0", ROTATION_ENV, max_episode_steps=40, kwargs={"kind": "bars"})
gym.register(
    "rollforge/MeasuredBars-v0", ROTATION_ENV, max_episode_steps=40, kwargs={"kind": "measured bars"}
)
gym.register("rollforge/Spin-v0", ROTATION_ENV, max_episode_steps=20, kwargs={"kind": "spin"})
gym.register("rollforge/RandomPoses-v0", ROTATION_ENV, max_episode_steps=1, kwargs={"kind": "poses"})
gym.register(
    "rollforge/Quadruped-v0", TASK_ENV, kwargs={"task": "rollforge.envs.tasks.legged.quadruped:Quadruped"}
)
gym.register("rollforge/Biped-v0", TASK_ENV, kwargs={"task": "rollforge.envs.tasks.legged.biped:Biped"})
