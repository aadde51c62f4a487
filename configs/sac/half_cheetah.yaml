# SAC on HalfCheetah, with the paper's widths, LayerNorm critics and a falling learning rate.
seed_everything: 1
model:
  class_path: rollforge.SAC
  init_args:
    learning_rate: 1e-3
    learning_rate_schedule: cosine
    batch_size: 256
    hidden_sizes: [256, 256]
    layer_norm: true
    normalize_observations: true
    target_rate: 0.005
    normalize_rewards: false
    gamma: 0.99
    n_step: 1
    entropy_per_action: -1
data:
  class_path: rollforge.ReplayDataModule
  init_args:
    env_id: HalfCheetah-v5
    capacity: 1e6
    warmup_steps: 5_000
run:
  total_steps: 1e6
  eval_every: 10_000
  checkpoint_every: 50_000
  threads: null
