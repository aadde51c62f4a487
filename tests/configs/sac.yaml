# SAC, at a tiny size.
model:
  init_args:
    batch_size: 16
    hidden_sizes: [16]
    updates_per_step: 0.75
data:
  init_args:
    warmup_steps: 40
    chunk_steps: 10
    capacity: 1000
run:
  threads: 1
