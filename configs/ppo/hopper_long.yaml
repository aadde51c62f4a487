# PPO on Hopper, for a return above 3,500. `ppo/hopper` is steadier, but settles for a slower gait.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 6e-4
    learning_rate_schedule: linear
    gamma: 0.99
    gae_lambda: 0.95
    batch_size: 128
    entropy_weight: 0.01
    epochs: 10
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: Hopper-v5
    num_envs: 16
    chunk_steps: 128
run:
  total_steps: 3e6
  eval_every: 100_000
trainer:
  accelerator: cpu
