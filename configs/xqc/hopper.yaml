# XQC on Hopper, with half the paper's width and batch, for a CPU.
seed_everything: 1
model:
  class_path: rollforge.XQC
  init_args:
    batch_size: 128
    hidden_sizes: [256, 256, 256, 256]
data:
  class_path: rollforge.ReplayDataModule
  init_args:
    env_id: Hopper-v5
    capacity: 1e6
    warmup_steps: 5_000
run:
  total_steps: 100_000
  eval_every: 5_000
  checkpoint_every: 5_000
  threads: null
