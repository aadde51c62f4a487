# PPO on a reward that is learned from ranked demonstrations, at a tiny size.
model:
  init_args:
    batch_size: 32
    epochs: 2
data:
  init_args:
    num_envs: 2
    chunk_steps: 32
trainer:
  callbacks:
  - init_args:
      pairs: 128
      pairs_per_step: 1
      demonstrations:
        episodes: 2
        demonstrator:
          run:
            total_steps: 64
