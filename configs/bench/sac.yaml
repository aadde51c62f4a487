# SAC at the settings that benchmarks/speed.py gives every library.
seed_everything: 1
model:
  class_path: rollforge.SAC
  init_args:
    learning_rate: 3e-4
    batch_size: 256
    updates_per_step: 1
    hidden_sizes: [256, 256]
    learn_temperature: true
    compile: true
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
    num_envs: 1
    capacity: 1e6
    warmup_steps: 300
run:
  total_steps: 3_000
  eval_every: null
  checkpoint_every: null
  threads: null
trainer:
  accelerator: cpu
