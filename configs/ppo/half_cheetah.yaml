# PPO on HalfCheetah, tuned for the best return at 1M steps.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 2e-4
    learning_rate_schedule: linear
    batch_size: 128
    gamma: 0.98
    gae_lambda: 0.9
    initial_log_std: -1.4
    hidden_sizes: [128, 128]
    activation: relu
    epochs: 10
    entropy_weight: 0
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: HalfCheetah-v5
    num_envs: 16
    chunk_steps: 64
run:
  total_steps: 1e6
  eval_every: 100_000
trainer:
  accelerator: cpu
