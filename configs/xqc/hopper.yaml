# XQC on Hopper in 50k steps, with a quarter of the paper's width and half its batch, for a CPU.
seed_everything: 1
model:
  class_path: rollforge.XQC
  init_args:
    learning_rate: 1e-3
    decay_steps: 50_000
    batch_size: 128
    gamma: 0.99  # with the default of 0.995, the policy settles for standing still
    target_rate: 0.02
    hidden_sizes: [128, 128, 128, 128]
    updates_per_step: 2
    normalize_observations: false
data:
  class_path: rollforge.ReplayDataModule
  init_args:
    env_id: Hopper-v5
    capacity: 1e6
    warmup_steps: 5_000
run:
  total_steps: 50_000
  eval_every: 5_000
  checkpoint_every: 5_000
  threads: null
