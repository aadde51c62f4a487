# PPO on the task in arm.py, beside this file.
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 2e-3
    learning_rate_schedule: linear
    epochs: 5
    batch_size: 400
    gamma: 0.85
    gae_lambda: 0.8
    initial_log_std: -1.0
    entropy_weight: 0
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: arm:ArmReach-v0
    env_kwargs:
      randomization: {mass: [0.8, 1.2], gains: [0.9, 1.1]}
    num_envs: 64
    chunk_steps: 25
    num_eval_envs: 100
run: {total_steps: 120_000, eval_every: 40_000, eval_episodes: 100}
trainer: {accelerator: cpu}
