# PPO on Hopper, tuned for the return at 1M steps.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 3e-4
    learning_rate_schedule: linear
    gamma: 0.995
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
