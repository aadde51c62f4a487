# PPO with a memory and RND, at a tiny size.
model:
  init_args:
    batch_size: 32
    epochs: 2
    actor:
      memory: gru
      memory_size: 8
    sequence_steps: 4
data:
  init_args:
    num_envs: 2
    chunk_steps: 32
trainer:
  callbacks+:
  - class_path: rollforge.RND
    init_args:
      reward_weight: 0.1
      updates_per_step: 0.05
