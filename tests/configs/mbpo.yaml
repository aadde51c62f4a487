# SAC on imagined transitions, at a tiny size.
model:
  init_args:
    batch_size: 16
    hidden_sizes: [16]
    updates_per_step: 1
data:
  init_args:
    warmup_steps: 40
    chunk_steps: 10
    capacity: 1000
run:
  threads: 1
trainer:
  callbacks:
  - init_args:
      hidden_sizes: [16]
      batch_size: 16
      max_epochs: 2
      fit_every: 30
      horizons: [1, 3]
      horizon_steps: [50, 150]
      imagination:
        rollouts: 50
