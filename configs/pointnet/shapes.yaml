# Pre-training of a small PointNet, on built-in tall and flat objects.
seed_everything: 1
model:
  class_path: rollforge.PointNetPretraining
  init_args:
    learning_rate: 1e-3
    halve_every: null
    batch_size: 64
    num_points: 32
    feature_size: 64
data:
  class_path: rollforge.DatasetDataModule
  init_args:
    env_id: rollforge/RandomPoses-v0
    env_kwargs:
      train: [tall-000, flat-001, tall-002, flat-003, tall-004, flat-005, tall-006, flat-007,
              tall-008, flat-009, tall-010, flat-011, tall-012, flat-013, tall-014, flat-015]
      test: [tall-1000, flat-1001, tall-1002, flat-1003, tall-1004, flat-1005, tall-1006, flat-1007]
    num_envs: 16
    chunk_steps: 80
run:
  total_steps: 38_400
  eval_every: 12_800
  eval_episodes: 50
trainer:
  accelerator: cpu
