# SAC on a camera beside a joint reading.
seed_everything: 1
model:
  class_path: rollforge.SAC
  init_args:
    learning_rate: 2e-3
    learning_rate_schedule: linear
    batch_size: 64
    updates_per_step: 0.25
    gamma: 0.5
    target_rate: 0.02
    temperature: 0.05
    hidden_sizes: [64, 64]
    layer_norm: false
    normalize_observations: false
    normalize_rewards: false
    n_step: 1
    entropy_per_action: -1
data:
  class_path: rollforge.ReplayDataModule
  init_args:
    env_id: rollforge/Aim-v0
    num_envs: 4
    capacity: 10_000
    warmup_steps: 400
    num_eval_envs: 100
run:
  total_steps: 3_200
  eval_every: 1_600
  eval_episodes: 200
trainer:
  accelerator: cpu
