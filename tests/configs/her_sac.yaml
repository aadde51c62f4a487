# SAC with hindsight, at a tiny size.
model:
  init_args:
    batch_size: 16
    hidden_sizes: [16]
data:
  class_path: rollforge.HindsightDataModule
  init_args:
    warmup_steps: 40
    chunk_steps: 10
    capacity: 1000
    env_id: rollforge/Reach-v0
run:
  threads: 1
