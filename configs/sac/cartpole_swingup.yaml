# SAC on DeepMind Control's cartpole swing-up, through Shimmy. It needs `pip install '.[dm-control]'`
seed_everything: 1
model:
  class_path: rollforge.SAC
  init_args:
    learning_rate: 2e-3
    batch_size: 128
    updates_per_step: 0.5
    n_step: 5
    target_rate: 0.02
    temperature: 0.1
    hidden_sizes: [64, 64]
    layer_norm: true
data:
  class_path: rollforge.ReplayDataModule
  init_args:
    env_id: dm_control/cartpole-swingup-v0
    capacity: 100_000
    warmup_steps: 2_000
run:
  total_steps: 100_000
  eval_every: 25_000
  log_every: 5_000
trainer:
  accelerator: cpu
