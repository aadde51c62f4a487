# PPO on Hopper, tuned to reach a return of 3000 early.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 5e-4
    learning_rate_schedule: linear
    gamma: 0.99  # at 0.995, some seeds learn to stand still and never leave
    gae_lambda: 0.97
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: Hopper-v5
    num_envs: 8
    chunk_steps: 256
run:
  total_steps: 1e6
trainer:
  accelerator: cpu
