# PPO on Hopper, tuned for the best return at 1M steps.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 6e-4
    learning_rate_schedule: linear
    gamma: 0.993  # some seeds settle for standing still at 0.995, and for a dive at 0.99
    gae_lambda: 0.97
    batch_size: 128
    entropy_weight: 0.004
    epochs: 10
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: Hopper-v5
    num_envs: 16
    chunk_steps: 128
run:
  total_steps: 1e6
trainer:
  accelerator: cpu
