# PPO on Walker2d, tuned for the best return at 1M steps.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 4e-4
    learning_rate_schedule: linear
    batch_size: 128
    gamma: 0.99
    gae_lambda: 0.95
    initial_log_std: -0.7
    epochs: 10
    entropy_weight: 0
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: Walker2d-v5
    num_envs: 16
    chunk_steps: 128
run:
  total_steps: 1e6
  eval_every: 100_000
trainer:
  accelerator: cpu
