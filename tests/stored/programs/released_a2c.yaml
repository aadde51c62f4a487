# `examples/a2c.yaml`, as it was released.
model:
  class_path: released_a2c.A2C
data:
  class_path: rollforge.RolloutDataModule
  init_args: {env_id: CartPole-v1, num_envs: 16, chunk_steps: 16}
run: {total_steps: 40_000, eval_every: 10_000}
trainer: {accelerator: cpu}
