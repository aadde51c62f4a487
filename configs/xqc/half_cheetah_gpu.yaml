# XQC on HalfCheetah at the paper's size, which needs a GPU.
seed_everything: 1
model:
  class_path: rollforge.XQC
  init_args:
    batch_size: 256
    hidden_sizes: [512, 512, 512, 512]
    learning_rate: 3e-4
    updates_per_step: 2
    target_rate: 0.005
    normalize_observations: false
data:
  class_path: rollforge.ReplayDataModule
  init_args:
    env_id: HalfCheetah-v5
    capacity: 1e6
    warmup_steps: 5_000
run:
  total_steps: 1e6
  eval_every: 10_000
  checkpoint_every: 50_000
  threads: null
  tf32: true
