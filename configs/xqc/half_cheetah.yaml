# XQC on HalfCheetah, with half the paper's width and batch, for a CPU.
seed_everything: 1
model:
  class_path: rollforge.XQC
  init_args:
    batch_size: 128
    hidden_sizes: [256, 256, 256, 256]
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
  total_steps: 100_000
  eval_every: 5_000
  checkpoint_every: 5_000
  threads: null
