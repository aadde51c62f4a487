# SAC with a GRU, on a pendulum whose velocity is hidden.
seed_everything: 1
model:
  class_path: rollforge.SAC
  init_args:
    gamma: 0.98
    hidden_sizes: [64, 64]
    actor: {memory: gru, memory_size: 32}
    n_step: 1
    entropy_per_action: -1
data:
  class_path: rollforge.ReplayDataModule
  init_args:
    env_id: rollforge/PendulumAngle-v0
    capacity: 100_000
run:
  total_steps: 20_000
  eval_every: 5_000
trainer:
  accelerator: cpu
