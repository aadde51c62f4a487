# A user's off-policy algorithm, at a tiny size.
model:
  init_args:
    batch_size: 16
    updates_per_step: 0.5
data:
  init_args:
    warmup_steps: 40
    capacity: 90
