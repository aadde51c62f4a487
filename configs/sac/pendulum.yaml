# SAC on Pendulum, with small networks.
seed_everything: 1
model:
  class_path: rollforge.SAC
  init_args:
    learning_rate: 1e-3
    batch_size: 128
    gamma: 0.98
    target_rate: 0.01
    hidden_sizes: [64, 64]
    layer_norm: false
    n_step: 1
    entropy_per_action: -1
data:
  class_path: rollforge.ReplayDataModule
  init_args:
    env_id: Pendulum-v1
    capacity: 100_000
    warmup_steps: 500
run:
  total_steps: 10_000
  eval_every: 500
  log_every: 500
trainer:
  accelerator: cpu
