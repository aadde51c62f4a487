# PPO on Humanoid, tuned for the best return at 1M steps.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 3e-4
    learning_rate_schedule: linear
    batch_size: 256
    epochs: 5
    gamma: 0.98
    gae_lambda: 0.9
    initial_log_std: -1.2
    hidden_sizes: [128, 128]
    entropy_weight: 0
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: Humanoid-v5
    env_kwargs: {include_cfrc_ext_in_observation: false}  # they were always 0 in the peers' -v3
    num_envs: 16
    chunk_steps: 256
run:
  total_steps: 1e6
  eval_every: 100_000
trainer:
  accelerator: cpu
