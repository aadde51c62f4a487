# PPO on Humanoid, tuned for the best return at 1M steps.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 4e-4
    learning_rate_schedule: linear
    batch_size: 512
    epochs: 6
    gamma: 0.99
    gae_lambda: 0.8
    initial_log_std: -0.7  # with less noise, it often learns only to topple slowly, and never takes a step
    hidden_sizes: [256, 256]
    activation: relu
    entropy_weight: 0
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: Humanoid-v5
    env_kwargs: {include_cfrc_ext_in_observation: false}  # they were always 0 in the peers' -v3
    num_envs: 32
    chunk_steps: 256
run:
  total_steps: 1e6
  eval_every: 100_000
trainer:
  accelerator: cpu
