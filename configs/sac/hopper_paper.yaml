# SAC on Hopper, with the paper's networks and rates, and a learned temperature.
seed_everything: 1
model:
  class_path: rollforge.SAC
  init_args:
    learning_rate: 3e-4
    batch_size: 256
    hidden_sizes: [256, 256]
    target_rate: 0.005
    layer_norm: false
    normalize_observations: false
    normalize_rewards: false
    gamma: 0.99
    n_step: 1
    entropy_per_action: -1
data:
  class_path: rollforge.ReplayDataModule
  init_args:
    env_id: Hopper-v5
    capacity: 1e6
    warmup_steps: 5_000
run:
  total_steps: 1e6
  eval_every: 10_000
  checkpoint_every: 50_000
  threads: null
