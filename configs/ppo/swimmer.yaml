# PPO on Swimmer, tuned for the best return at 1M steps.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 6e-4
    learning_rate_schedule: linear
    batch_size: 256
    gamma: 0.9999
    gae_lambda: 0.98
    initial_log_std: 0
    normalize_values: false  # with a gamma so near 1, the scale feeds back on itself
    reward_scale: 0.05
    epochs: 10
    entropy_weight: 0
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: Swimmer-v5
    num_envs: 16
    chunk_steps: 256
run:
  total_steps: 1e6
  eval_every: 100_000
trainer:
  accelerator: cpu
