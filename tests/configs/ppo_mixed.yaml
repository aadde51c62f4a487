# PPO on actions that are both continuous and discrete, at a tiny size.
model:
  init_args:
    batch_size: 32
    epochs: 2
    target_kl: 0.001
    learning_rate_schedule: adaptive
    desired_kl: 0.0001
data:
  init_args:
    num_envs: 2
    chunk_steps: 32
    env_id: odd_envs:Gripper-v0
