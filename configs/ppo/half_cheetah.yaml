# PPO on HalfCheetah.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 2e-4
    learning_rate_schedule: linear
    batch_size: 128
    gamma: 0.99
    gae_lambda: 0.95
    initial_log_std: -1.2
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: HalfCheetah-v5
    num_envs: 8
    chunk_steps: 256
run:
  total_steps: 1e6
  eval_every: 50_000
trainer:
  accelerator: cpu
