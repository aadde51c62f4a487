# DQN, at a tiny size.
model:
  init_args:
    batch_size: 8
    hidden_sizes: [8]
    target_every: 4
data:
  init_args:
    num_envs: 2
    chunk_steps: 5
    warmup_steps: 30
    capacity: 90
