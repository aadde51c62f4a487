# The hand points a bar's long axis at a goal. Only the point cloud tells where that axis lies.
seed_everything: 1
model:
  class_path: rollforge.DDPG
  init_args:
    batch_size: 16
    samples_per_step: 32
    gamma: 0.96
    reward_range: [-1, 0]
    observation_limit: 200
    min_observation_std: 0.01
    sees_achieved_goal: false
    action_penalty: 1
    hidden_sizes: [256, 256, 256]
    goal_as_turn: true
    point_cloud:
      num_points: 16
      feature_size: 128
      unit: 0.05
      frame: goal
      pretraining:
        model: {init_args: {learning_rate: 1e-3, halve_every: null, batch_size: 64}}
        data: {init_args: {chunk_steps: 160}}
        run: {total_steps: 38_400, eval_every: 12_800}
data:
  class_path: rollforge.HindsightDataModule
  init_args:
    env_id: rollforge/Bars-v0
    env_kwargs: {train: 8, test: 4}
    num_envs: 8
    chunk_steps: 20
    capacity: 100_000
    warmup_steps: 0
    num_eval_envs: 60
run:
  total_steps: 100_000
  eval_every: 50_000
  eval_episodes: 600
  log_every: 10_000
  threads: null
