# PPO on the env in heater.py, beside this file.
model:
  class_path: rollforge.PPO
  init_args: {learning_rate: 1e-3, epochs: 10, batch_size: 256, gamma: 0.8}
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: heater:Heater-v0
    env_kwargs: {leak: 0.1}
    num_envs: 32
    chunk_steps: 30
run: {total_steps: 15_000, eval_every: 5_000}
trainer: {accelerator: cpu}
