# SAC with a memory and targets of two steps, at a tiny size.
model:
  init_args:
    batch_size: 8
    updates_per_step: 0.2
    n_step: 2
    hidden_sizes: [8]
    actor: {memory_size: 4}
    sequence_steps: 4
data:
  init_args:
    env_kwargs: {max_episode_steps: 15}
    num_envs: 2
    chunk_steps: 5
    warmup_steps: 30
    capacity: 90
