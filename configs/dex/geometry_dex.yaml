# The hand on 85 objects, with geometry-dex's settings. They are built in until mesh_folder is given.
seed_everything: 125
model:
  class_path: rollforge.DDPG
  init_args:
    learning_rate: 0.001281
    critic_learning_rate: 0.000884
    batch_size: 256
    samples_per_step: 22.966  # 44 updates in each cycle
    gamma: 0.98
    target_rate: 0.05
    reward_range: [-1, 0]
    min_observation_std: 0.01
    sees_achieved_goal: false
    action_penalty: 1
    action_noise: 0.2
    random_action_ratio: 0.3
    hidden_sizes: [768, 768, 768]
    observation_limit: 200
    normalized_limit: 5
    point_cloud:
      num_points: 128
      feature_size: 512
      finetune: false
data:
  class_path: rollforge.HindsightDataModule
  init_args:
    env_id: rollforge/Hand-v0
    env_kwargs: {train: reference, test: reference, mesh_folder: null}
    num_envs: 425
    chunk_steps: 100
    strategy: future
    goals_per_step: 4
    capacity: 1e6
    total_capacity: 1e7
    warmup_steps: 0
    num_eval_envs: 570
run:
  total_steps: 1.7e9  # 40,000 cycles
  eval_every: 2_125_000  # 50 cycles
  eval_episodes: 570
  checkpoint_every: 2_125_000
  log_every: 42_500
  threads: null
  tf32: true
