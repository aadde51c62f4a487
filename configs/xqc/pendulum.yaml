# XQC on Pendulum, with small networks.
seed_everything: 1
model:
  class_path: rollforge.XQC
  init_args:
    learning_rate: 2e-3
    batch_size: 64
    updates_per_step: 1
    target_rate: 0.02
    hidden_sizes: [64, 64]
data:
  class_path: rollforge.ReplayDataModule
  init_args:
    env_id: Pendulum-v1
    capacity: 100_000
    warmup_steps: 500
run:
  total_steps: 5_000
  eval_every: 500
  log_every: 500
trainer:
  accelerator: cpu
