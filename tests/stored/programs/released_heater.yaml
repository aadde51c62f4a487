# `examples/heater.yaml`, as it was released.
model:
  class_path: rollforge.PPO
  init_args: {learning_rate: 1e-3, batch_size: 256, gamma: 0.8}
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: released_heater:ReleasedHeater-v0
    env_kwargs: {leak: 0.1}
    num_envs: 32
    chunk_steps: 30
run: {total_steps: 15_000, eval_every: 5_000}
trainer: {accelerator: cpu}
