# XQC with hindsight, on goals that are rotations, at a tiny size.
model:
  init_args:
    batch_size: 16
    hidden_sizes: [16]
    updates_per_step: 0.5
    goal_as_turn: true
data:
  class_path: rollforge.HindsightDataModule
  init_args:
    warmup_steps: 40
    chunk_steps: 10
    capacity: 1000
    env_id: rollforge/Spin-v0
run:
  threads: 1
