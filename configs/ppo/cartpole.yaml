# PPO on CartPole: discrete actions, solved in seconds.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 1e-3
    learning_rate_schedule: linear
    epochs: 10
    batch_size: 256
    gamma: 0.99
    gae_lambda: 0.95
    entropy_weight: 0
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: CartPole-v1
    num_envs: 16
    chunk_steps: 64
run:
  total_steps: 50_000
  eval_every: 10_000
trainer:
  accelerator: cpu
