# PPO, at a tiny size.
model:
  init_args:
    batch_size: 32
    epochs: 2
data:
  init_args:
    num_envs: 2
    chunk_steps: 32
