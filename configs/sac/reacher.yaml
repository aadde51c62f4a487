# SAC on Reacher: mbsac/reacher without its world model.
seed_everything: 1
model:
  class_path: rollforge.SAC
  init_args:
    learning_rate: 4e-3
    batch_size: 120
    updates_per_step: 2
    gamma: 0.95
    target_rate: 0.02
    temperature: 0.02
    hidden_sizes: [64, 64]
    layer_norm: true
    normalize_observations: true
    normalize_rewards: false
    n_step: 1
    entropy_per_action: -1
data:
  class_path: rollforge.ReplayDataModule
  init_args:
    env_id: Reacher-v5
    capacity: 100_000
    warmup_steps: 500
run:
  total_steps: 3_000
  eval_every: 500
  eval_episodes: 50
  log_every: 500
trainer:
  accelerator: cpu
