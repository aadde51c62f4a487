# R2D2 on Catch, from pixels alone.
seed_everything: 1
model:
  class_path: rollforge.R2D2
  init_args:
    learning_rate: 1e-3
    target_every: 25
    target_rate: 1
    eval_epsilon: 0
    hidden_sizes: [64]
    lstm_size: 64
    conv_channels: [8, 16]
    batch_size: 16
    updates_per_step: 0.05
    gamma: 0.9
    n_step: 2
    epsilon: 0.6
    epsilon_spread: 3
    normalize_observations: false
    normalize_rewards: false
data:
  class_path: rollforge.SequenceDataModule
  init_args:
    env_id: rollforge/Catch-v0
    num_envs: 16
    chunk_steps: 10
    capacity: 20_000
    warmup_steps: 500
    burn_in: 0
    length: 7
    period: 7
    num_eval_envs: 100
run:
  total_steps: 64_000
  eval_every: 4_000
  eval_episodes: 100
trainer:
  accelerator: cpu
