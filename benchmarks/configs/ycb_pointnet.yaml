# Pre-training on the 33 training objects of a folder of YCB meshes, scored on 10 more.
model:
  class_path: rollforge.PointNetPretraining
  init_args:
    learning_rate: 2e-3
    halve_every: 80_000
    batch_size: 64
    class_weight: 0.8
    num_points: 128
    feature_size: 128
data:
  class_path: rollforge.DatasetDataModule
  init_args:
    env_id: rollforge/RandomPoses-v0
    env_kwargs: {train: available, test: available}
    num_envs: 33
    chunk_steps: 128
run:
  total_steps: 320_000
  eval_every: 80_000
  eval_episodes: 100
trainer:
  accelerator: cpu
