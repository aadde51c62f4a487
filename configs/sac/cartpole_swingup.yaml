# SAC on DeepMind Control's cartpole swing-up, through Shimmy. It needs `pip install '.[dm-control]'`
seed_everything: 1
model:
  class_path: rollforge.SAC
  init_args:
    learning_rate: 2e-3
    batch_size: 128
    updates_per_step: 1
    n_step: 2
    target_rate: 0.02
    temperature: 0.1
    hidden_sizes: [64, 64]
    layer_norm: true
    normalize_observations: false
    normalize_rewards: false
    gamma: 0.99
    entropy_per_action: -1
data:
  class_path: rollforge.ReplayDataModule
  init_args:
    env_id: dm_control/cartpole-swingup-v0
    wrappers:  # so an env step is 8 of the simulator's, and an episode has 125
      - {wrapper: gymnasium.wrappers.RepeatAction, num_repeats: 8}
    capacity: 100_000
    warmup_steps: 1_000
run:
  total_steps: 15_000
  eval_every: 7_500
  log_every: 1_000
trainer:
  accelerator: cpu
