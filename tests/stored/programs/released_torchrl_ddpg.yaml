# `examples/torchrl_ddpg.yaml`, as it was released.
model:
  class_path: released_torchrl_ddpg.TorchRLDDPG
  init_args: {batch_size: 128, gamma: 0.98}
data:
  class_path: rollforge.ReplayDataModule
  init_args: {env_id: Pendulum-v1, capacity: 100_000, warmup_steps: 500}
run: {total_steps: 10_000, eval_every: 1_000}
trainer: {accelerator: cpu}
