# One policy spins built-in objects whose shape decides how they drift. It pre-trains its PointNet first.
seed_everything: 1
model:
  class_path: rollforge.DDPG
  init_args:
    batch_size: 4
    updates_per_chunk: 40
    reward_range: [-1, 0]
    observation_limit: 200
    min_observation_std: 0.01
    sees_achieved_goal: false
    action_penalty: 0.1
    hidden_sizes: [64, 64]
    point_cloud:
      num_points: 32
      feature_size: 64
      pretraining:
        model: {init_args: {learning_rate: 1e-3, halve_every: null, batch_size: 64}}
        data: {init_args: {chunk_steps: 80}}
        run: {total_steps: 38_400, eval_every: 12_800}
data:
  class_path: rollforge.HindsightDataModule
  init_args:
    env_id: rollforge/Spin-v0
    env_kwargs: {train: 16, test: 8}
    num_envs: 16
    chunk_steps: 20
    capacity: 10_000
    warmup_steps: 0
    num_eval_envs: 240
run:
  total_steps: 16_000
  eval_every: 3_200
  eval_episodes: 240
trainer:
  accelerator: cpu
