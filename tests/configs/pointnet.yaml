# The PointNet's pre-training, at a tiny size.
model:
  init_args:
    batch_size: 5
    num_points: 8
data:
  init_args:
    num_envs: 2
    chunk_steps: 5
    env_kwargs:
      train: 2
      test: 1
