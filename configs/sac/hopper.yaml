# SAC on Hopper in 100k steps, with LayerNorm critics and two updates per step.
seed_everything: 1
model:
  class_path: rollforge.SAC
  init_args:
    learning_rate: 1e-3
    learning_rate_schedule: cosine
    batch_size: 120
    updates_per_step: 2
    target_rate: 0.02
    gamma: 0.995
    target_entropy: -1.5
    max_grad_norm: 100
    hidden_sizes: [64, 64]
    layer_norm: true
    normalize_observations: true
    normalize_rewards: false
    n_step: 1
data:
  class_path: rollforge.ReplayDataModule
  init_args:
    env_id: Hopper-v5
    chunk_steps: 25
    capacity: 1e6
    warmup_steps: 5_000
run:
  total_steps: 100_000
  eval_every: 10_000
  checkpoint_every: 10_000
  log_every: 1_000
