# PPO on Pendulum: continuous actions, solved in seconds.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 2e-3
    learning_rate_schedule: linear
    epochs: 10
    batch_size: 256
    gamma: 0.95
    gae_lambda: 0.9
    entropy_weight: 0
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: Pendulum-v1
    num_envs: 16
    chunk_steps: 128
run:
  total_steps: 120_000
trainer:
  accelerator: cpu
