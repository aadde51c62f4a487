# PPO on the task in lift.py, beside this file.
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 2e-3
    learning_rate_schedule: linear
    epochs: 5
    batch_size: 400
    gamma: 0.92
    gae_lambda: 0.85
    initial_log_std: -0.5
    entropy_weight: 0
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: lift:ArmLift-v0
    num_envs: 64
    chunk_steps: 25
    num_eval_envs: 50
run: {total_steps: 240_000, eval_every: 40_000, eval_episodes: 50}
trainer: {accelerator: cpu}
